// One tab of a headless Chromium or Firefox. NODE_PATH must lead to puppeteer-core.

import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

const puppeteer = createRequire(import.meta.url)("puppeteer-core");

export class Browser {
  /** @param {"chromium" | "firefox-esr"} program */
  static async launch(program) {
    const executablePath = execFileSync("which", [program], { encoding: "utf8" }).trim();
    const args = ["--disable-gpu", "--disable-quic", ...(process.getuid() === 0 ? ["--no-sandbox"] : [])];
    const kind = program === "chromium" ? { browser: "chrome", pipe: true, args } : { browser: "firefox" };
    const browser = await puppeteer.launch({ executablePath, timeout: 120_000, ...kind });
    const made = new Browser(browser, await browser.newPage());
    await made.resize(1200, 800, 1);
    return made;
  }

  constructor(browser, page) {
    this.browser = browser;
    this.page = page;
    this.address = "";
    /** Whatever pages have logged, thrown or asked the network for. */
    this.complaints = [];
    page.setDefaultTimeout(120_000);
    page.on("console", (message) => this.complaints.push(message.text()));
    page.on("pageerror", (error) => this.complaints.push(String(error.stack ?? error)));
    page.on("dialog", (dialog) => this.complaints.push(dialog.message()) && dialog.dismiss());
    page.on("request", (request) => {
      const address = request.url().split("#")[0];
      // Firefox draws the marker of a <details> with a font of its own, which it loads from such an address.
      if (address !== this.address && address !== "about:blank" && !address.startsWith("data:")) this.complaints.push(request.url());
    });
  }

  evaluate(expression) {
    return this.page.evaluate(expression);
  }

  async until(condition) {
    await this.page.waitForFunction(condition, { polling: 5 });
  }

  /** Waits until the page has been drawn. */
  async settle() {
    await this.until(`document.body?.getAttribute("aria-busy") === "false"`);
    await this.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))");
  }

  async open(file, hash = "") {
    this.address = pathToFileURL(resolve(file)).href;
    await this.page.goto("about:blank");
    await this.page.goto(this.address + hash);
    await this.settle();
  }

  async resize(width, height, deviceScaleFactor) {
    await this.page.setViewport({ width, height, deviceScaleFactor });
  }

  /** The text that a user sees in an element. */
  text(selector) {
    return this.page.$eval(selector, (found) => (found.checkVisibility() ? found.innerText : ""));
  }

  bounds(selector) {
    return this.page.$eval(selector, (found) => found.getBoundingClientRect().toJSON());
  }

  async hover({ x, y }) {
    await this.page.mouse.move(x, y);
  }

  async clickAt({ x, y }) {
    await this.page.mouse.click(x, y);
  }

  async click(selector) {
    await this.page.click(selector);
  }

  /** Over the first track of the timeline, between two shares of its width. */
  async drag(from, to) {
    const { left, top, width } = await this.bounds("#activity"), { mouse } = this.page;
    await mouse.move(left + from * width, top + 9);
    await mouse.down();
    await mouse.move(left + to * width, top + 9);
    await mouse.up();
  }

  async holding(key, action) {
    await this.page.keyboard.down(key);
    await action();
    await this.page.keyboard.up(key);
  }

  async press(...keys) {
    for (const key of keys) await this.page.keyboard.press(key);
  }

  async type(text) {
    await this.page.keyboard.type(text);
  }

  async close() {
    await this.browser.close();
  }
}
