// Uses the pages that flame.rs has written into the current folder. Usage: node checks.mjs BROWSER

import assert from "node:assert/strict";

import * as ofGraph from "./graph_checks.mjs";
import * as ofNames from "./name_checks.mjs";
import { browser } from "./reading.mjs";
import * as ofTime from "./time_checks.mjs";

try {
  for (const check of Object.values({ ...ofGraph, ...ofNames, ...ofTime })) {
    try {
      await check();
      assert.deepEqual(browser.complaints.splice(0), []);
    } catch (error) {
      console.log(`${check.name} failed: ${error.stack}`);
    }
  }
  await browser.evaluate(`console.error("a complaint")`);
  while (browser.complaints.length === 0) await browser.settle();
  console.log("all checks have run");
} finally {
  await browser.close();
}
