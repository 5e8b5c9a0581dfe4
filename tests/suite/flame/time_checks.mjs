// The timeline, on ten minutes with one spike.

import assert from "node:assert/strict";

import { agreesWith, browser, goBack, pixels, shows, table } from "./reading.mjs";

/** As in timeline.js. */
const TRACK = 18;

const range = (id = "range") => browser.evaluate(`document.querySelector("#${id}").value`);

async function typeRange(id, text) {
  await browser.click(`#${id}`);
  await browser.holding("Control", () => browser.press("a"));
  await browser.type(text);
  await browser.press("Enter");
}

/** Where the first track is more than half as high as at its highest, in shares of its width. */
async function peak() {
  const width = await browser.evaluate(`document.querySelector("#activity").width`), data = await pixels("#activity", 0, 0, width, TRACK);
  const heights = Array.from({ length: width }, (_, x) => Array.from({ length: TRACK }).filter((_, y) => data[4 * (y * width + x) + 3] > 0).length);
  const isHigh = (height) => height > Math.max(...heights) / 2;
  return [heights.findIndex(isHigh) / width, (heights.findLastIndex(isHigh) + 1) / width];
}

export async function aSpikeIsFoundAndIsolated() {
  await browser.open("spike.html");
  assert.ok((await table()).find((row) => row[4] === "in_renamed_thread")[0].startsWith("0."));
  for (const margin of [0.004, 0.004, 0]) {
    const [from, to] = await peak();
    await browser.drag(from - margin, to + margin);
    await browser.press("z");
  }
  const [self, samples, , , name] = (await table())[0];
  assert.deepEqual([name, samples], ["in_renamed_thread", "50"], await range());
  assert.ok(parseFloat(self) > 80, self);
  await browser.press("Z", "Z");
  assert.equal(await range(), "");
}

export async function aRangeIsThatOfReport() {
  await browser.open("spike.html");
  await typeRange("range", "412s,412.32s");
  await agreesWith("range.txt");
  await browser.open("spike.html", "#range=412000ms,412.32");
  await agreesWith("range.txt");
}

export async function rangesAreCompared() {
  await browser.open("spike.html");
  await typeRange("range", "412s,413s");
  await browser.holding("Shift", () => browser.drag(0.1, 0.2));
  assert.match(await range("baseline"), /^(59|60)[\d.]*s,1(19|20)[\d.]*s$/);
  await typeRange("baseline", "100s,102s");
  const rows = await table();
  assert.deepEqual([rows[0][6], ...rows[0].slice(0, 3)], ["in_renamed_thread", "+62.50", "0.00%", "38.46%"]);
  assert.equal(rows.find((row) => row[6] === "in_plain_thread")[0], "~ +0.00");
}

export async function threadsArePickedAloneTogetherOrByPool() {
  const track = (name) => browser.click(`#names ::-p-text(${name})`);
  await browser.open("spike.html");
  await track("worker-* ×3");
  await shows("#status", "all: 75.03%, 36,050 samples, 36.05 s");
  await browser.click("#names button.opener");
  await track("worker-1");
  await shows("#status", "all: 24.97%, 12,000 samples, 12.00 s");
  await browser.holding("Control", () => track("worker-2"));
  await shows("#threads", "2 threads ▾");
  await shows("#status", "all: 50.05%, 24,050 samples, 24.05 s");
}

export async function waitsAreInTheTimeline() {
  await browser.open("waits.html");
  const width = await browser.evaluate(`document.querySelector("#activity").width`), data = await pixels("#activity", 0, TRACK - 2, width, 1);
  const hues = Array.from({ length: width }, (_, x) => Math.sign(data[4 * x] - data[4 * x + 2]));
  assert.ok(hues.includes(1) && hues.includes(-1), "both warm and cool");
}

export async function theAddressHoldsTheView() {
  const view = async () => [await range(), await browser.text("#crumbs"), await browser.text("#threads"), await table()];
  await browser.open("spike.html");
  const first = await view();
  await browser.drag(0.5, 0.8);
  const second = await view();
  await browser.press("i", "ArrowUp", "Enter");
  const third = await view(), hash = await browser.evaluate("location.hash");
  assert.notDeepEqual(third, second);
  await browser.page.reload();
  await browser.settle();
  assert.deepEqual(await view(), third);
  await goBack(() => browser.evaluate("history.go(-2)"));
  assert.deepEqual(await view(), second);
  await goBack(() => browser.click("#back"));
  assert.deepEqual(await view(), first);
  await browser.open("spike.html", hash);
  assert.deepEqual(await view(), third);
  await browser.open("spike.html", "#range=x&path=9999.-1&event=7&threads=a&focus=function:1e9&picked=%ff");
  assert.deepEqual(await view(), first);
}
