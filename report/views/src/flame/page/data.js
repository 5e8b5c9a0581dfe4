// Reads the names and stacks that page.rs has put into the page.
"use strict";

/**
 * @typedef {[number, number, number, number]} Weights The period and the samples, and then those of "before".
 * @typedef {{name: string, isTime: boolean, totals: Weights, grain: number | null}} SampledEvent
 * @typedef {{command: string, task: {pid: number, tid: number, name: string, process: string} | null}} Thread
 * @typedef {{steps: number[], grew: string[], shrank: string[], noise: number, byCost: boolean}} Scale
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
  /** @param {{stackCount: number, frameCount: number}} sizes */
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
   * The same stacks without their inlined frames.
   * @param {Func[]} functions
   * @returns {Stacks}
   */
  withoutInlined(functions) {
    const { count } = this, { frames, start, inlined } = new Stacks({ stackCount: count, frameCount: this.frames.length });
    for (let stack = 0, end = 0; stack < count; stack++) {
      const real = this.start[stack + 1] - 1 - this.inlined[stack];
      for (let frame = this.start[stack]; frame < this.start[stack + 1]; frame++) {
        if (frame !== real && functions[this.frames[frame]].isInlined) continue;
        frames[end++] = this.frames[frame];
        // In a comparison, a function that is inlined only in some places stays.
        if (frame > real) inlined[stack]++;
      }
      start[stack + 1] = end;
    }
    return Object.assign(new Stacks({ stackCount: 0, frameCount: 0 }), this, { frames, start, inlined });
  }

  /**
   * @param {number} stack
   * @param {Weights} weights
   */
  addTo(stack, weights) {
    const side = this.side[stack];
    weights[side] += this.period[stack];
    weights[side + 1] += this.samples[stack];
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
