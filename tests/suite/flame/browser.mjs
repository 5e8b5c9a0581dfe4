// Drives one tab of headless Chromium through the DevTools protocol, on a pair of pipes.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

const FLAGS = [
  "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
  "--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--remote-debugging-pipe",
  "--user-data-dir=chromium", ...(process.getuid?.() === 0 ? ["--no-sandbox"] : []),
];
const KEY_CODES = new Map([
  ["Backspace", 8], ["Tab", 9], ["Enter", 13], ["Escape", 27],
  ["ArrowLeft", 37], ["ArrowUp", 38], ["ArrowRight", 39], ["ArrowDown", 40],
]);
const COMPLAINTS = ["Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded", "Page.javascriptDialogOpening"];

export class Browser {
  /** @param {string} program */
  constructor(program) {
    this.child = spawn(program, FLAGS, { stdio: ["ignore", "ignore", "inherit", "pipe", "pipe"] });
    this.input = /** @type {import("node:stream").Writable} */ (this.child.stdio[3]);
    /** @type {Map<number | string, (message: any) => void>} By the id of a command, or the name of an event. */
    this.waiting = new Map();
    this.lastId = 0;
    /** @type {string | undefined} */
    this.session = undefined;
    this.address = "";
    /** @type {string[]} Whatever pages have logged, thrown or asked the network for. */
    this.complaints = [];
    let rest = "";
    /** @type {import("node:stream").Readable} */ (this.child.stdio[4]).setEncoding("utf8").on("data", (text) => {
      const messages = (rest + text).split("\0");
      rest = messages.pop() ?? "";
      for (const message of messages) this.receive(JSON.parse(message));
    });
  }

  /** @param {string} program */
  static async launch(program) {
    const browser = new Browser(program);
    const { targetId } = await browser.send("Target.createTarget", { url: "about:blank" });
    browser.session = (await browser.send("Target.attachToTarget", { targetId, flatten: true })).sessionId;
    for (const domain of ["Page", "Runtime", "Log", "Network"]) await browser.send(`${domain}.enable`);
    await browser.send("Emulation.setFocusEmulationEnabled", { enabled: true });
    await browser.resize(1200, 800, 1);
    return browser;
  }

  /** @param {{id?: number, method: string, params: any}} message */
  receive(message) {
    const { id, method, params } = message;
    const isRequest = method === "Network.requestWillBeSent" && ![this.address, "data:,"].includes(params.request.url);
    if (isRequest || COMPLAINTS.includes(method)) this.complaints.push(JSON.stringify(message));
    this.waiting.get(id ?? method)?.(message);
    this.waiting.delete(id ?? method);
  }

  /**
   * @param {string} method
   * @param {object} params
   * @returns {Promise<any>}
   */
  async send(method, params = {}) {
    const id = ++this.lastId, answer = new Promise((done) => this.waiting.set(id, done));
    this.input.write(`${JSON.stringify({ id, method, params, sessionId: this.session })}\0`);
    const { error, result } = await answer;
    if (error) throw new Error(`${method}: ${error.message}`);
    return result;
  }

  /** @param {string} expression */
  async evaluate(expression) {
    const { result, exceptionDetails } = await this.send("Runtime.evaluate", { expression, awaitPromise: true, returnByValue: true });
    if (exceptionDetails) throw new Error(`${expression}: ${result.description}`);
    return result.value;
  }

  /** @param {string} condition */
  async until(condition) {
    await this.evaluate(`new Promise((done) => { const poll = () => (${condition}) ? done() : setTimeout(poll, 5); poll(); })`);
  }

  /** @param {string} file */
  async open(file) {
    const loaded = new Promise((done) => this.waiting.set("Page.loadEventFired", done));
    this.address = pathToFileURL(resolve(file)).href;
    await this.send("Page.navigate", { url: this.address });
    await loaded;
    await this.until(`document.body.getAttribute("aria-busy") === "false"`);
    await this.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))");
  }

  /**
   * @param {number} width
   * @param {number} height
   * @param {number} deviceScaleFactor
   */
  async resize(width, height, deviceScaleFactor) {
    await this.send("Emulation.setDeviceMetricsOverride", { width, height, deviceScaleFactor, mobile: false });
  }

  /**
   * The text that a user sees in an element.
   * @param {string} selector
   * @returns {Promise<string>}
   */
  text(selector) {
    return this.evaluate(`((found) => found.checkVisibility() ? found.innerText : "")(document.querySelector(${JSON.stringify(selector)}))`);
  }

  /**
   * @param {string} selector
   * @returns {Promise<{left: number, top: number, bottom: number, width: number, height: number}>}
   */
  bounds(selector) {
    return this.evaluate(`document.querySelector(${JSON.stringify(selector)}).getBoundingClientRect().toJSON()`);
  }

  /** @param {{x: number, y: number}} point */
  async hover(point) {
    await this.send("Input.dispatchMouseEvent", { type: "mouseMoved", ...point });
  }

  /** @param {{x: number, y: number}} point */
  async clickAt(point) {
    for (const type of ["mousePressed", "mouseReleased"]) {
      await this.send("Input.dispatchMouseEvent", { type, button: "left", clickCount: 1, ...point });
    }
  }

  /** @param {string} selector */
  async click(selector) {
    const { left, top, width, height } = await this.bounds(selector);
    await this.clickAt({ x: left + width / 2, y: top + height / 2 });
  }

  /** @param {string[]} keys */
  async press(...keys) {
    for (const key of keys) {
      const text = key === "Enter" ? "\r" : key.length === 1 ? key : undefined;
      const facts = { key, windowsVirtualKeyCode: KEY_CODES.get(key) };
      await this.send("Input.dispatchKeyEvent", { type: "keyDown", text, ...facts });
      await this.send("Input.dispatchKeyEvent", { type: "keyUp", ...facts });
    }
  }

  /** @param {string} text */
  async type(text) {
    await this.send("Input.insertText", { text });
  }

  /** Chromium ends when its pipe does. */
  async close() {
    this.input.end();
    await once(this.child, "exit");
  }
}
