// Long names, source, and the actions that reshape stacks, on a C++ program.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { agreesWith, browser, clickRow, point, search, shows, table, tooltip } from "./reading.mjs";

const INSERT = "Table::insert [Order]";

export async function shortNamesAndOverloadsAreThoseOfReport() {
  await browser.open("long.html");
  await agreesWith("long.txt");
  assert.equal((await table()).filter((row) => row[4].startsWith("shop::parse(")).length, 2);
  await browser.press("o");
  await agreesWith("inlined-self.txt");
}

export async function ratiosAreThoseOfReport() {
  await browser.open("ratios.html");
  const shown = await table(), { rows } = JSON.parse(readFileSync("ratios.json", "utf8")).events[0];
  for (const name of ["first", "second"]) {
    assert.equal(shown.find((row) => row[5] === name)[4], rows.find((row) => row.sym === name).ratios.insn_per_cycle.toFixed(2));
  }
}

export async function selfIsTheSameInTooltipAndTable() {
  await browser.open("long.html");
  await clickRow(INSERT);
  await browser.press("Enter");
  const [self, samples] = (await table()).find((row) => row[4] === INSERT);
  assert.ok((await tooltip(0.5, 1)).includes(`Self ${self}, ${samples} samples`), await tooltip(0.5, 1));
}

export async function aFunctionShowsItsSourceAndCallers() {
  await browser.open("long.html");
  await clickRow(INSERT);
  assert.match(await browser.text("#details h2"), /^shop::Table<std::map<.*shop::Order.*>::insert\(int\)$/);
  assert.match(await browser.text(".callers"), /^[\d.]+%\s+main\s+long_names\.cc:40$/);
  await clickRow("shop::touch");
  const hot = (await browser.text(".source")).match(/([\d.]+)%\s+[\d.]+%\s+18\s.*the hot line/);
  assert.ok(parseFloat(hot[1]) > 75, hot[0]);
}

export async function actionsEqualTheFlags() {
  for (const [name, button, report] of [
    ["shop::walk", "focus.function", "focus.txt"],
    ["shop::walk", "hide.function", "hide.txt"],
    ["main", "collapse.function", "collapse.txt"],
    ["main", "hide.library", "library.txt"],
  ]) {
    await browser.open("long.html");
    await clickRow(name);
    await browser.click(`#details .${button}`);
    await agreesWith(report);
  }
  await browser.click("#rules button");
  await agreesWith("long.txt");
  await search("Table.*insert");
  await browser.click("#matched .hide");
  await agreesWith("pattern.txt");
  await browser.open("before.html");
  await browser.press("r");
  assert.match(await tooltip(0.7, 3), /^hash Total 20\.00%/);
}

export async function searchFindsWhatIsShown() {
  await browser.open("long.html");
  for (const query of ["Table::insert", " Table::insert ", "::insert$"]) {
    await search(query);
    assert.match(await browser.text("#matches"), /^Matched: [\d.]+%, 600 samples$/, query);
    await browser.click("#title");
  }
  await browser.open("search.html");
  await search(".*.*.*.*.*foo");
  await shows("#matches", "No match");
  await browser.click("#title");
  await search("needle");
  for (const [key, samples] of [["Enter", "900"], ["n", "30"], ["n", "1"]]) {
    await browser.press(key);
    assert.match(await browser.text("#status"), new RegExp(`^needle\\s*: .*, ${samples} samples?$`));
  }
}

export async function nothingIsPushedOutOrOverprinted() {
  for (const width of [1200, 640, 390]) {
    await browser.resize(width, 800, 1);
    await browser.open("search.html");
    await browser.clickAt(await point(0.3, 2));
    for (const selector of ["#status > span", "#status b", "#rows td.number", "#rows td.name", "#search"]) {
      const { left, right } = await browser.bounds(selector);
      assert.ok(left >= 0 && right <= width && right - left > 50, `${selector} at ${width}: ${left} to ${right}`);
    }
    await browser.open("long.html");
    await clickRow(INSERT);
    const clashes = await browser.evaluate(`((boxes) => boxes.flatMap(([one, a]) => boxes.filter(([other, b]) => one < other
      && Math.min(a.right, b.right) > Math.max(a.left, b.left) + 1 && Math.min(a.bottom, b.bottom) > Math.max(a.top, b.top) + 1)
      .map(([other]) => one + " " + other)))([...document.querySelectorAll("header > *, nav > *, footer > *, #spans, #graph, #bottom > *")]
      .map((each) => [each.id, each.getBoundingClientRect()]))`);
    assert.deepEqual([clashes, await browser.evaluate("document.documentElement.scrollWidth <= innerWidth")], [[], true], `at ${width}`);
  }
  await browser.resize(1200, 800, 1);
}

export async function filtersAreNamed() {
  await browser.open("filtered.html");
  await shows("#filters", "Made with --hide shop::walk");
}
