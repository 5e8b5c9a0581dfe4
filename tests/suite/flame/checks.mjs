// Uses the pages that flame.rs has written into the current folder. Usage: node checks.mjs CHROMIUM

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { Browser } from "./browser.mjs";

/** As in paint.js. */
const ROW = 19;
const browser = await Browser.launch(process.argv[2]);

/**
 * A point in the graph, while its root is at the bottom.
 * @param {number} across From 0 to 1.
 * @param {number} depth
 */
async function point(across, depth) {
  const { left, width, bottom } = await browser.bounds("#canvas");
  return { x: left + across * width, y: bottom - (depth + 0.5) * ROW };
}

/** @type {(across: number, depth: number) => Promise<string>} */
async function tooltip(across, depth) {
  await browser.hover(await point(across, depth));
  return (await browser.text("#tooltip")).replace(/\s+/g, " ");
}

/** @type {(across: number, depth: number) => Promise<number[]>} */
function colour(across, depth) {
  // Through a copy, because Chromium complains when one canvas is read twice.
  return browser.evaluate(`((canvas, copy) => {
    copy.drawImage(canvas, -Math.round(${across} * canvas.width), ${(depth + 1) * ROW - 2} - canvas.height);
    return [...copy.getImageData(0, 0, 1, 1).data];
  })(document.querySelector("#canvas"), new OffscreenCanvas(1, 1).getContext("2d"))`);
}

/** @type {() => Promise<string[][]>} */
const table = () => browser.evaluate(`[...document.querySelectorAll("#rows tr")].map((row) =>
  [...row.cells].slice(0, -1).map((cell) => (cell.querySelector("bdi") ?? cell).textContent))`);

/** @type {(selector: string, expected: string) => Promise<void>} */
const shows = async (selector, expected) => assert.equal((await browser.text(selector)).replace(/\s+/g, " "), expected);

/** @param {string} query */
async function search(query) {
  await browser.press("/");
  await browser.type(query);
}

async function mouseZoomsAndGoesBack() {
  await browser.open("before.html");
  assert.match(await tooltip(0.3, 2), /^parse Total 60\.00%, 6,000 samples Self 10\.00%, 1,000 samples$/);
  assert.match(await tooltip(0.7, 2), /^eval Total 30\.00%/);
  assert.equal(await tooltip(0.95, 3), "");
  await browser.clickAt(await point(0.7, 2));
  await shows("#crumbs", "all › main › eval");
  assert.match(await tooltip(0.1, 3), /^eval Total 20\.00%.* Zoom 66\.67%$/);
  assert.deepEqual((await table()).map((row) => row[4]), ["hash", "eval", "main"]);
  await browser.click("#crumbs button:nth-of-type(2)");
  await shows("#crumbs", "all › main");
  await browser.click("#back");
  await shows("#crumbs", "all › main › eval");
}

async function searchCountsEachSampleOnce() {
  await browser.open("before.html");
  const plain = await colour(0.7, 2);
  for (const [query, matches] of [
    ["eval", "Matched: 30.00%, 3,000 samples"],
    ["^(parse|hash)$", "Matched: 80.00%, 8,000 samples"],
    ["old(", "Matched: 10.00%, 1,000 samples"],
    ["((", "No match"],
    ["EVAL", "No match"],
    ["^ev", "Matched: 30.00%, 3,000 samples"],
  ]) {
    await search(query);
    await shows("#matches", matches);
    await browser.click("#title");
  }
  assert.notDeepEqual(await colour(0.7, 2), plain);
  assert.deepEqual(await table(), [["10.00%", "1,000", "30.00%", "3,000", "eval", ""]]);
  await browser.press("n", "n");
  await shows("#status", "eval: 20.00%, 2,000 samples");
  await browser.press("Escape");
  assert.deepEqual(await colour(0.7, 2), plain);
}

async function keysReachEverything() {
  await browser.open("before.html");
  await browser.press("ArrowUp", "ArrowUp", "ArrowRight", "Enter");
  await shows("#crumbs", "all › main › eval");
  await browser.press("Backspace", "i", "ArrowUp");
  await shows("#status", "hash: 70.00%, 7,000 samples");
  await browser.press("u", "ArrowDown");
  await shows("#status", "parse: 50.00%, 5,000 samples");
  // Past the six headings, to the first row.
  await browser.press("i", ...Array(7).fill("Tab"));
  await shows("#matches", "Matched: 70.00%, 7,000 samples");
  await browser.press("Enter");
  await shows("#crumbs", "all › all calls of hash");
  await shows("#status", "hash: 70.00%, 7,000 samples");
  await browser.press("?");
  assert.match(await browser.text("#keys"), /Zoom into a box/);
  await browser.press("Escape");
  await shows("#keys", "");
  const paper = () => browser.evaluate("getComputedStyle(document.body).backgroundColor"), light = await paper();
  await browser.press("d");
  assert.notEqual(await paper(), light);
}

async function tableSortsAndPointsIntoTheGraph() {
  await browser.open("before.html");
  const names = async () => (await table()).map((row) => row[4]).join(" ");
  await browser.click("#columns th:nth-child(3)");
  assert.equal(await names(), "main hash parse eval old()");
  await browser.click("#columns th:nth-child(5)");
  assert.equal(await names(), "eval hash main old() parse");
  await browser.click("#rows tr");
  await shows("#matches", "Matched: 30.00%, 3,000 samples");
}

async function canvasFollowsTheWindow() {
  await browser.resize(700, 600, 2);
  await browser.until(`document.querySelector("#canvas").width === 2 * (700 - 24)`);
  assert.match(await tooltip(0.7, 2), /^eval/);
  await browser.resize(1200, 800, 1);
}

async function figuresAreThoseOfReport() {
  /** @type {(file: string) => {name: string, samples: number, period: number, rows: any[]}[]} */
  const events = (file) => JSON.parse(readFileSync(file, "utf8")).events.filter((/** @type {any} */ event) => event.samples > 0);
  /** @type {(text: string) => number} */
  const number = (text) => Number(text.replace(/[,%]/g, ""));
  await browser.open("real.html");
  assert.equal(events("functions.json").length, 2);
  for (const event of events("functions.json")) {
    if (!(await browser.text("#summary")).startsWith(event.name)) await browser.press("e");
    assert.match(await browser.text("#summary"), new RegExp(`^${event.name}: ${event.samples} samples, [\\d.]+ m?s$`));
    const rows = await table(), expected = event.rows.filter((row) => row.dso === "threads" && !row.sym.startsWith("0x"));
    for (const name of ["</script><!--a;b", "\\x1b[31m\\xff#hash"]) assert.ok(expected.some((row) => row.sym === name), name);
    for (const row of expected) {
      const cells = rows.find(([self, , , , name, binary]) => binary === row.dso && row.sym === (self.startsWith("(") ? `${name} (inlined)` : name));
      assert.ok(cells, row.sym);
      assert.equal(number(cells[3]), row.children_samples, row.sym);
      assert.ok(Math.abs(number(cells[2]) - (100 * row.children_period) / event.period) < 0.006, row.sym);
      assert.equal(cells[0].startsWith("(") ? 0 : number(cells[1]), row.samples, row.sym);
    }
  }
  const { rows } = events("commands.json")[1];
  /** @type {(name: string) => number} */
  const samples = (name) => rows.find((row) => row.comm === name).samples;
  await browser.press("t");
  await browser.type("first");
  await browser.press("Enter");
  assert.match(await browser.text("#status"), new RegExp(`^all: .*, ${samples("first name")} samples`));
  await browser.press("t");
  await browser.type("second name (tid");
  await browser.click("#choices button");
  assert.match(await browser.text("#status"), new RegExp(`^all: .*, ${samples("first name") + samples("second name")} samples`));
}

async function inlinedFramesCanBeHidden() {
  await browser.open("real.html");
  const all = await table(), real = all.filter((row) => !row[0].startsWith("("));
  assert.match(await browser.text("#rows"), /inlined/);
  await browser.press("l");
  assert.doesNotMatch(await browser.text("#rows"), /inlined/);
  assert.deepEqual(await table(), real);
}

async function commandsCanBeJoined() {
  await browser.open("real.html");
  assert.match(await tooltip(0.1, 1), /command/);
  const functions = await table();
  await browser.press("g");
  assert.doesNotMatch(await tooltip(0.1, 1), /command/);
  assert.deepEqual(await table(), functions);
}

async function namesStayText() {
  const names = readFileSync("names.txt", "utf8").split("\n");
  await browser.open("names.html");
  await shows("#title", names.join(" "));
  assert.deepEqual((await table()).map((row) => row[4]).sort(), [...names].sort());
  for (const [index, name] of [...names].sort().entries()) {
    assert.ok((await tooltip((index + 0.5) / names.length, 2)).startsWith(`${name} Total`), name);
  }
  assert.equal(await browser.evaluate("document.images.length"), 0);
}

async function deepStacksScroll() {
  await browser.open("deep.html");
  const { top, left } = await browser.bounds("#graph");
  await browser.clickAt({ x: left + 50, y: top + ROW / 2 });
  await shows("#status", "tip: 100.00%, 7 samples");
  await browser.evaluate(`new Promise((done) => Object.assign(document.querySelector("#graph"), { onscroll: () => done(), scrollTop: 1e6 }))`);
  assert.match(await tooltip(0.5, 0), /^all/);
}

async function differenceTellsChangeFromNoise() {
  await browser.open("difference.html");
  assert.match(await tooltip(0.3, 2), /^parse Before 60\.00%.* After 60\.50%.* \+0\.50 points, within sampling noise/);
  assert.match(await tooltip(0.8, 2), /^eval Before 30\.00%.* After 39\.50%.* Change 1\.32× the cost, \+9\.50 points Self/);
  const [noise, grown] = [await colour(0.3, 2), await colour(0.7, 2)];
  assert.ok(Math.abs(noise[0] - noise[2]) < 20 && grown[0] > grown[2] + 100, `${noise} ${grown}`);
  assert.match(await tooltip(0.95, 2), /^eval/);
  await browser.press("b");
  const vanished = await colour(0.95, 2);
  assert.ok(vanished[2] > vanished[0] + 100, `${vanished}`);
  assert.match(await tooltip(0.95, 2), /^old\(\) Before 10\.00%.* After 0\.00%/);
  assert.deepEqual((await table()).find((row) => row[6] === "old()")?.slice(0, 3), ["−10.00", "10.00%", "0.00%"]);
}

async function emptyProfileSaysSo() {
  await browser.open("empty.html");
  await shows("#message", "There are no samples to draw.");
  assert.match(await browser.text("#warnings"), /no sample passes the filters/);
}

try {
  for (const check of [
    mouseZoomsAndGoesBack, searchCountsEachSampleOnce, keysReachEverything, tableSortsAndPointsIntoTheGraph,
    canvasFollowsTheWindow, figuresAreThoseOfReport, namesStayText, deepStacksScroll, emptyProfileSaysSo,
    inlinedFramesCanBeHidden, commandsCanBeJoined, differenceTellsChangeFromNoise,
  ]) {
    await check();
    assert.deepEqual(browser.complaints, [], check.name);
  }
  await browser.evaluate(`console.error("a complaint")`);
  assert.equal(browser.complaints.length, 1, "complaints are heard");
  console.log("all checks passed");
} finally {
  await browser.close();
}
