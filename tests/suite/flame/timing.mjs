// For the benchmark: prints the milliseconds that a page takes to open, and to answer the slowest of some drags.
// Usage: timing.mjs BROWSER PAGE RUNS

import { Browser } from "./browser.mjs";

const DRAGS = [[0.02, 0.98], [0.1, 0.6], [0.45, 0.5]];

/** Resolves when the frame after the next release of the mouse has been drawn. */
const WATCH = `window.answered = new Promise((done) => addEventListener("pointerup", ({ timeStamp }) =>
  requestAnimationFrame(() => setTimeout(() => done(performance.now() - timeStamp))), { once: true })), 0`;

const [program, file, runs] = process.argv.slice(2), browser = await Browser.launch(program);
const openings = [], drags = DRAGS.map(() => []);
for (let run = 0; run < Number(runs); run++) {
  await browser.open(file);
  openings.push(await browser.evaluate("performance.now()"));
  for (const [number, [from, to]] of DRAGS.entries()) {
    await browser.evaluate(WATCH);
    await browser.drag(from, to);
    drags[number].push(await browser.evaluate("answered"));
    if (await browser.evaluate(`document.querySelector("#range").value`) === "") throw new Error("the drag chose nothing");
    await browser.press("Z");
    await browser.settle();
  }
}
await browser.close();
console.log(Math.min(...openings), Math.max(...drags.map((times) => Math.min(...times))));
