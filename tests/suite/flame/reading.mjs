// Starts the browser that the command line names, and reads its page as a user would.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { Browser } from "./browser.mjs";

/** As in paint.js. */
export const ROW = 19;
export const browser = await Browser.launch(process.argv[2]);

/** A point in the graph, while its root is at the bottom. `across` is from 0 to 1. */
export async function point(across, depth) {
  const { left, width, bottom } = await browser.bounds("#canvas");
  return { x: left + across * width, y: bottom - (depth + 0.5) * ROW };
}

export async function tooltip(across, depth) {
  await browser.hover(await point(across, depth));
  return (await browser.text("#tooltip")).replace(/\s+/g, " ");
}

/** Through a copy, because Chromium complains when one canvas is read twice. */
export function pixels(selector, left, top, width, height) {
  return browser.evaluate(`((canvas, copy) => {
    copy.drawImage(canvas, -(${left}), -(${top}));
    return [...copy.getImageData(0, 0, ${width}, ${height}).data];
  })(document.querySelector("${selector}"), new OffscreenCanvas(${width}, ${height}).getContext("2d"))`);
}

export const colour = (across, depth) =>
  pixels("#canvas", `Math.round(${across} * canvas.width)`, `canvas.height - ${(depth + 1) * ROW - 2}`, 1, 1);

export const table = () => browser.evaluate(`[...document.querySelectorAll("#rows tr")].map((row) =>
  [...row.cells].slice(0, -1).map((cell) => (cell.querySelector("bdi") ?? cell).textContent))`);

export const shows = async (selector, expected) => assert.equal((await browser.text(selector)).replace(/\s+/g, " ").replace(" :", ":"), expected);

export async function search(query) {
  await browser.press("/");
  await browser.type(query);
}

/** Going back takes the browser a moment. */
export async function goBack(action) {
  await browser.evaluate(`void (window.wentBack = new Promise((done) => addEventListener("popstate", () => done(), { once: true })))`);
  await action();
  await browser.evaluate("window.wentBack");
}

const showAllRows = () => browser.evaluate(`for (const more = document.getElementById("more"); !more.hidden;) more.click()`);

export async function clickRow(name) {
  await showAllRows();
  const rows = await table(), at = rows.findIndex((row) => row.includes(name));
  assert.ok(at >= 0, `${name} in ${rows.join("\n")}`);
  await browser.click(`#rows tr:nth-child(${at + 1}) td`);
}

/** The table has the named rows of a text report that was made with `--children -n`, with the same figures. */
export async function agreesWith(report) {
  const fields = [...readFileSync(report, "utf8").matchAll(/^ +(?:([\d.]+%) +)?([\d.]+%) +(\d+) +\[\.\] (?!0)(.*?)(?: \(inlined\))? *$/gm)];
  assert.ok(fields.length > 0, report);
  const expected = fields.map(([, total, self, samples, name]) => `${name} ${self} ${samples} ${total ?? self}`);
  await showAllRows();
  const found = (await table()).filter((row) => !/^(0x|\[unknown)/.test(row[4])).map(([self, samples, total, , name]) =>
    `${name} ${self.startsWith("(") ? "0.00% 0" : `${self} ${samples.replaceAll(",", "")}`} ${total}`);
  assert.deepEqual(found.sort(), expected.sort(), report);
}
