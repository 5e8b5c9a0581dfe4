// Reads the names, stacks and times that page.rs and blocks.rs have put into the page.
"use strict";

/**
 * @typedef {[number, number, number, number]} Weights The period and the samples, and then those of "before".
 * @typedef {{name: string, quantity: "time" | "bytes" | "count", totals: Weights, grain: number | null}} SampledEvent
 * @typedef {{pid: number, tid: number, name: string, process: string, line: string | null}} Task
 * @typedef {{command: string, task: Task | null}} Thread
 * @typedef {{steps: number[], grew: string[], shrank: string[], noise: number}} Scale
 * @typedef {{name: string, part: number, whole: number, factor: number, isShare: boolean}} Ratio One event over another.
 * @typedef {{tick: number}} Clock Times are nanoseconds from the first sample.
 * @typedef {{name: string, note: string | null, lines: Record<number, string>}} SourceFile
 *
 * @typedef {object} Description
 * @property {string} title
 * @property {boolean} icicle
 * @property {boolean} reverse
 * @property {string[]} filters
 * @property {Scale} scale
 * @property {"cost" | "share" | null} comparison What two profiles are compared by.
 * @property {Clock | null} clock
 * @property {[string, string, string]} legend A colour of user code, of the kernel, and of waits.
 * @property {SampledEvent[]} events
 * @property {number} firstEvent
 * @property {Ratio[]} ratios
 * @property {number} fewestForRatio So many samples of the event below the line give one.
 * @property {string[][]} functions
 * @property {number[]} sites
 * @property {SourceFile[]} files
 * @property {Thread[]} threads
 * @property {string[]} warnings
 * @property {number} stackCount
 * @property {number} frameCount
 * @property {number} spellCount
 *
 * @typedef {ReturnType<typeof describeFunction>} Func
 * @typedef {{func: Uint32Array, file: Int32Array, line: Uint32Array}} Sites A site is a function at one of its lines.
 * @typedef {Omit<Description, "functions" | "sites"> & {functions: Func[], sites: Sites, stacks: Stacks, spells: Spells}} Profile
 */

/** Where the period of each side is in Weights. Its samples follow it. */
const AFTER = 0, BEFORE = 2;

/** A column for each fact about a stack. One without frames was filtered out, and counts only in the totals. */
class Stacks {
  /**
   * @param {{stackCount: number, frameCount: number}} sizes
   * @param {number} siteCount
   */
  constructor({ stackCount, frameCount }, siteCount) {
    this.count = 0;
    /** The sites of all stacks, each stack from its root to its leaf. */
    this.frames = siteCount <= 1 << 16 ? new Uint16Array(frameCount) : new Uint32Array(frameCount);
    /** Where each stack starts in `frames`, and where the last one ends. */
    this.start = new Uint32Array(stackCount + 1);
    this.event = new Uint32Array(stackCount);
    this.thread = new Uint32Array(stackCount);
    /** How many frames are further in than the one that its samples count for. */
    this.own = new Uint32Array(stackCount);
    this.isWait = new Uint8Array(stackCount);
    /** Four for each stack. */
    this.weights = new Float64Array(4 * stackCount);
  }

  /**
   * @param {Partial<Stacks>} columns
   * @returns {Stacks}
   */
  with(columns) {
    return Object.assign(new Stacks({ stackCount: 0, frameCount: 0 }, 0), this, columns);
  }

  /**
   * @param {number} stack
   * @param {Weights | Float64Array} sums
   */
  addTo(stack, sums, at = 0) {
    const { weights } = this, own = 4 * stack;
    sums[at] += weights[own];
    sums[at + 1] += weights[own + 1];
    sums[at + 2] += weights[own + 2];
    sums[at + 3] += weights[own + 3];
  }
}

/** When the samples of each stack fell. A spell is those of one tick, or with no samples one wait that spans ticks. */
class Spells {
  /** @param {{stackCount: number, spellCount: number}} sizes */
  constructor({ stackCount, spellCount }) {
    /** Where each stack's are, and where the last one's end. */
    this.first = new Uint32Array(stackCount + 1);
    this.time = new Float64Array(spellCount);
    this.period = new Float64Array(spellCount);
    this.samples = new Uint32Array(spellCount);
    /** Those of the stacks in the latest range. Fresh memory for each drag would take longer than the sums. */
    this.weights = new Float64Array(spellCount > 0 ? 4 * stackCount : 0);
  }
}

/** LEB128 numbers. */
class Numbers {
  /**
   * @param {Uint8Array} bytes
   * @param {number} at
   */
  constructor(bytes, at) {
    this.bytes = bytes;
    this.at = at;
  }

  next() {
    let byte = this.bytes[this.at++], number = byte & 127;
    // Shifts would stop at 32 bits.
    for (let scale = 128; byte > 127; scale *= 128) {
      byte = this.bytes[this.at++];
      number += (byte & 127) * scale;
    }
    return number;
  }
}

/**
 * @param {Uint8Array} bytes
 * @param {Profile} profile
 */
function addBlock(bytes, { stacks, spells, clock, sites }) {
  const heads = new Numbers(bytes, 0), [headLength, frameLength] = [heads.next(), heads.next()], end = heads.at + headLength;
  const calls = new Numbers(bytes, end), times = new Numbers(bytes, end + frameLength);
  const { frames, start } = stacks, facts = new Float64Array(7);
  /** @type {number[][]} For the root and then for each site. */
  const followers = new Array(sites.func.length + 1);
  while (heads.at < end) {
    const stack = stacks.count++, shared = heads.next(), rest = heads.next();
    for (let changed = heads.next(), fact = 0; changed > 0; changed >>= 1, fact++) {
      if (changed & 1) facts[fact] = heads.next();
    }
    const side = facts[1] ? BEFORE : AFTER, kind = facts[4], samples = facts[5], mean = facts[6];
    stacks.event[stack] = facts[0];
    stacks.thread[stack] = facts[2];
    stacks.own[stack] = facts[3];
    stacks.isWait[stack] = kind >> 1;
    stacks.weights[4 * stack + side] = samples * mean + heads.next();
    stacks.weights[4 * stack + side + 1] = samples;

    let at = start[stack];
    for (let frame = 0; frame < shared; frame++) frames[at++] = frames[start[stack - 1] + frame];
    for (let frame = 0; frame < rest; frame++) {
      const known = (followers[at > start[stack] ? frames[at - 1] + 1 : 0] ??= []), place = calls.next();
      if (place === known.length) known.push(calls.next());
      frames[at++] = known[place];
    }
    start[stack + 1] = at;

    let spell = spells.first[stack];
    for (let left = samples, tick = 0; clock && left > 0; spell++) {
      tick += times.next();
      const count = (spells.samples[spell] = kind & 1 ? 1 : times.next());
      spells.period[spell] = kind & 1 ? mean : times.next();
      spells.time[spell] = tick * clock.tick + (count ? 0 : times.next());
      left -= count || 1;
    }
    spells.first[stack + 1] = spell;
  }
}

/** @param {string[]} entry */
function describeFunction([name, label, brief, parameters, binary, colour, marks]) {
  const [isCommand, isKernel, isInlined, isUnnamed] = [..."ckiu"].map((letter) => marks.includes(letter));
  return { name, label: label || name, brief: brief || name, full: name + parameters, binary, colour, isCommand, isKernel, isInlined, isUnnamed };
}

/**
 * The last one is of the function that follows the page's own.
 * @param {Description} description
 * @returns {Sites}
 */
function describeSites({ sites, functions }) {
  const count = sites.length / 3, func = new Uint32Array(count + 1), file = new Int32Array(count + 1), line = new Uint32Array(count + 1);
  for (let site = 0, last = 0; site < count; site++) {
    func[site] = last += sites[3 * site];
    file[site] = sites[3 * site + 1] - 1;
    line[site] = sites[3 * site + 2];
  }
  [func[count], file[count]] = [functions.length, -1];
  return { func, file, line };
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
  const description = JSON.parse(new TextDecoder().decode(await inflate(byId("description"))));
  const allHidden = ["[hidden]", "", "", "", "", description.legend[0], ""];
  const functions = [...description.functions, allHidden].map(describeFunction), sites = describeSites(description);
  const profile = { ...description, functions, sites, stacks: new Stacks(description, sites.func.length), spells: new Spells(description) };
  for (const block of await Promise.all(Array.from(document.querySelectorAll(".stacks"), inflate))) addBlock(block, profile);
  return profile;
}
