// The graph, the table, the keys and comparisons.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { ROW, browser, colour, goBack, point, search, shows, table, tooltip } from "./reading.mjs";

export async function mouseZoomsAndGoesBack() {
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
  await goBack(() => browser.click("#back"));
  await shows("#crumbs", "all › main › eval");
}

export async function searchCountsEachSampleOnce() {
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

export async function keysReachEverything() {
  await browser.open("before.html");
  await browser.press("ArrowUp", "ArrowUp", "ArrowRight", "Enter");
  await shows("#crumbs", "all › main › eval");
  await goBack(() => browser.press("Backspace"));
  await browser.press("i", "ArrowUp");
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

export async function tableSortsAndPointsIntoTheGraph() {
  await browser.open("before.html");
  const names = async () => (await table()).map((row) => row[4]).join(" ");
  await browser.click("#columns th:nth-child(3)");
  assert.equal(await names(), "main hash parse eval old()");
  await browser.click("#columns th:nth-child(5)");
  assert.equal(await names(), "eval hash main old() parse");
  await browser.click("#rows tr");
  await shows("#matches", "Matched: 30.00%, 3,000 samples");
}

export async function canvasFollowsTheWindow() {
  await browser.open("before.html");
  await browser.resize(720, 600, 2);
  await browser.until(`document.querySelector("#canvas").width === 2 * (720 - 24)`);
  assert.match(await tooltip(0.7, 2), /^eval/);
  await browser.resize(1200, 800, 1);
}

export async function figuresAreThoseOfReport() {
  const events = (file) => JSON.parse(readFileSync(file, "utf8")).events.filter((event) => event.samples > 0);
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
  const samples = (name) => rows.find((row) => row.comm === name).samples;
  await browser.press("t");
  await browser.type("first");
  await browser.press("Enter");
  assert.match(await browser.text("#status"), new RegExp(`^all\\s*: .*, ${samples("first name")} samples`));
  await browser.press("t");
  await browser.type("second name (tid");
  await browser.click("#choices button");
  assert.match(await browser.text("#status"), new RegExp(`^all\\s*: .*, ${samples("first name") + samples("second name")} samples`));
}

export async function inlinedFramesCanBeHidden() {
  await browser.open("real.html");
  const all = await table(), real = all.filter((row) => !row[0].startsWith("("));
  assert.match(await browser.text("#rows"), /inlined/);
  await browser.press("l");
  assert.doesNotMatch(await browser.text("#rows"), /inlined/);
  assert.deepEqual(await table(), real);
}

export async function commandsCanBeJoined() {
  await browser.open("real.html");
  assert.match(await tooltip(0.1, 1), /command/);
  const functions = await table();
  await browser.press("g");
  assert.doesNotMatch(await tooltip(0.1, 1), /command/);
  assert.deepEqual(await table(), functions);
}

export async function namesStayText() {
  const names = readFileSync("names.txt", "utf8").split("\n");
  await browser.open("names.html");
  await shows("#title", names.join(" "));
  assert.deepEqual((await table()).map((row) => row[4]).sort(), [...names].sort());
  for (const [index, name] of [...names].sort().entries()) {
    assert.ok((await tooltip((index + 0.5) / names.length, 2)).startsWith(`${name} Total`), name);
  }
  assert.equal(await browser.evaluate("document.images.length"), 0);
}

export async function deepStacksScroll() {
  await browser.open("deep.html");
  const { top, left } = await browser.bounds("#graph");
  await browser.clickAt({ x: left + 50, y: top + ROW / 2 });
  await shows("#status", "tip: 100.00%, 7 samples");
  await browser.evaluate(`new Promise((done) => Object.assign(document.querySelector("#graph"), { onscroll: () => done(), scrollTop: 1e6 }))`);
  assert.match(await tooltip(0.5, 0), /^all/);
}

export async function backKeepsTheScrollPosition() {
  const position = () => browser.evaluate(`document.querySelector("#graph").scrollTop`);
  await browser.open("deep.html");
  await browser.evaluate(`new Promise((done) => Object.assign(document.querySelector("#graph"), { onscroll: () => done(), scrollTop: 5000 }))`);
  await browser.press("i");
  await browser.evaluate(`document.querySelector("#graph").scrollTop = 0`);
  await goBack(() => browser.press("Backspace"));
  assert.equal(await position(), 5000);
}

export async function keysWorkAfterTheEventMenu() {
  await browser.open("real.html");
  await browser.page.focus("#event");
  await browser.page.select("#event", "1");
  await browser.press("i");
  assert.equal(await browser.evaluate(`document.querySelector("#invert").getAttribute("aria-pressed")`), "true");
}

export async function differenceTellsChangeFromNoise() {
  await browser.open("difference.html");
  assert.match(await tooltip(0.3, 2), /^parse Before 60\.00%.* After 60\.50%.* \+0\.50 points, within sampling noise/);
  assert.match(await tooltip(0.8, 2), /^eval Before 30\.00%.* After 39\.50%.* Change 1\.32× the cost, \+9\.50 points Self/);
  const [noise, grown] = [await colour(0.3, 2), await colour(0.7, 2)];
  assert.ok(Math.abs(noise[0] - noise[2]) < 20 && grown[0] > grown[2] + 100, `${noise} ${grown}`);
  assert.match(await tooltip(0.95, 2), /^eval/);
  await shows("#vanished", "Show what vanished: 10.00% of before");
  await browser.click("#vanished");
  const vanished = await colour(0.95, 2);
  assert.ok(vanished[2] > vanished[0] + 100, `${vanished}`);
  assert.match(await tooltip(0.95, 2), /^old\(\) Before 10\.00%.* After 0\.00%/);
  assert.deepEqual((await table()).find((row) => row[6] === "old()")?.slice(0, 3), ["−10.00", "10.00%", "0.00%"]);
}

export async function emptyProfileSaysSo() {
  await browser.open("empty.html");
  await shows("#message", "There are no samples to draw.");
  assert.match(await browser.text("#warnings"), /no sample passes the filters/);
}
