// Reads the names and stacks that page.rs has put into the page.
"use strict";

/**
 * @typedef {[number, number, number, number]} Weights The period and the samples, and then those of "before".
 * @typedef {{name: string, isTime: boolean, totals: Weights}} SampledEvent
 * @typedef {{command: string, task: {pid: number, tid: number, name: string, process: string} | null}} Thread
 * @typedef {{steps: number[], grew: string[], shrank: string[], noise: number}} Scale
 *
 * @typedef {object} Description
 * @property {string} title
 * @property {boolean} icicle
 * @property {boolean} reverse
 * @property {Scale | null} scale Only a comparison has one.
 * @property {[string, string]} legend A colour of user code, and one of the kernel.
 * @property {SampledEvent[]} events
 * @property {number} firstEvent
 * @property {[string, string, string, string, string][]} functions
 * @property {Thread[]} threads
 * @property {string[]} warnings
 * @property {number} stackCount
 * @property {number} frameCount
 *
 * @typedef {ReturnType<typeof describeFunction>} Func
 * @typedef {Omit<Description, "functions"> & {functions: Func[], stacks: Stacks}} Profile
 */

/** Where the period of each side is in Weights. Its samples follow it. */
const AFTER = 0, BEFORE = 2;

/** A column for each fact about a stack. */
class Stacks {
  /** @param {Description} description */
  constructor({ stackCount, frameCount }) {
    this.count = 0;
    /** The functions of all stacks, each stack from its root to its leaf. */
    this.frames = new Uint32Array(frameCount);
    /** Where each stack starts in `frames`, and where the last one ends. */
    this.start = new Uint32Array(stackCount + 1);
    this.event = new Uint32Array(stackCount);
    /** AFTER or BEFORE. */
    this.side = new Uint8Array(stackCount);
    this.thread = new Uint32Array(stackCount);
    /** How many of the innermost frames are inlined. */
    this.inlined = new Uint32Array(stackCount);
    this.samples = new Float64Array(stackCount);
    this.period = new Float64Array(stackCount);
  }

  /** @param {Uint8Array} bytes */
  addBlock(bytes) {
    const { frames, start } = this;
    let at = 0;
    const next = () => {
      let byte = bytes[at++], number = byte & 127;
      // Shifts would stop at 32 bits.
      for (let scale = 128; byte > 127; scale *= 128) {
        byte = bytes[at++];
        number += (byte & 127) * scale;
      }
      return number;
    };
    while (at < bytes.length) {
      const stack = this.count++, shared = next(), rest = next();
      this.event[stack] = next();
      this.side[stack] = next() ? BEFORE : AFTER;
      this.thread[stack] = next();
      this.inlined[stack] = next();
      this.samples[stack] = next();
      this.period[stack] = next();
      let end = start[stack];
      for (let frame = 0; frame < shared; frame++) frames[end++] = frames[start[stack - 1] + frame];
      for (let frame = 0; frame < rest; frame++) frames[end++] = next();
      start[stack + 1] = end;
    }
  }

  /**
   * Adds a stack to the four sums that begin at `at`.
   * @param {number} stack
   * @param {Weights | Float64Array} sums
   */
  addTo(stack, sums, at = 0) {
    sums[at + this.side[stack]] += this.period[stack];
    sums[at + this.side[stack] + 1] += this.samples[stack];
  }
}

/** @param {Description["functions"][number]} entry */
function describeFunction([name, short, binary, colour, marks]) {
  const [isCommand, isKernel, isInlined] = [marks.includes("c"), marks.includes("k"), marks.includes("i")];
  return { name, short: short || name, binary, colour, isCommand, isKernel, isInlined };
}

/** @param {Element} block */
async function inflate(block) {
  const text = atob(block.textContent ?? ""), bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const inflater = new DecompressionStream("deflate"), writer = inflater.writable.getWriter();
  const [buffer] = await Promise.all([new Response(inflater.readable).arrayBuffer(), writer.write(bytes), writer.close()]);
  return new Uint8Array(buffer);
}

/** @returns {Promise<Profile>} */
async function readProfile() {
  /** @type {Description} */
  const description = JSON.parse(byId("description").textContent ?? "");
  const stacks = new Stacks(description);
  for (const block of await Promise.all(Array.from(document.querySelectorAll(".stacks"), inflate))) {
    stacks.addBlock(block);
  }
  return { ...description, functions: description.functions.map(describeFunction), stacks };
}
