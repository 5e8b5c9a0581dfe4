// Sorts stacks into the boxes of a tree, whatever they weigh, so that another range of time finds that work done. A part
// is split only when it is asked for, so the work follows what is drawn, and not the size of the profile.

/** The function of the root. */
const ALL = -1;

/**
 * The stacks that begin with the same `depth` functions. They are a run of the partition's `order`.
 * @typedef {{func: number, depth: number, start: number, end: number, parts: Part[] | null}} Part
 */

class Partition {
  /**
   * @param {Profile} profile
   * @param {View} view It says which stacks take part, and from where they are read.
   */
  constructor(profile, { event, threads, inverted, showsCommands, merged }) {
    const { stacks } = profile, { frames, start, count } = stacks, funcOf = profile.sites.func;
    this.profile = profile;
    this.step = inverted ? -1 : 1;
    /** For each stack, where in `frames` it is first read, and how many frames are. */
    this.first = new Uint32Array(count);
    this.length = new Uint32Array(count);
    this.order = new Uint32Array(count);
    this.spare = new Uint32Array(count);
    /** During a split: the part of each stack, and for each function one more than its part. */
    this.partOfStack = new Uint32Array(count);
    this.partOfFunction = new Uint32Array(profile.functions.length);
    /** For the latest tree: at each place in `order`, the weights of all stacks before it. */
    this.sums = new Float64Array(4 * count + 4);
    /** @type {Part} */
    this.whole = { func: ALL, depth: 0, start: 0, end: 0, parts: null };

    const isChosen = new Uint8Array(profile.threads.length).fill(Number(threads.length === 0));
    for (const thread of threads) isChosen[thread] = 1;
    for (let stack = 0; stack < count; stack++) {
      const end = start[stack + 1];
      if (stacks.event[stack] !== event || !isChosen[stacks.thread[stack]] || start[stack] === end) continue;
      const isCommandLeftOut = !showsCommands && profile.functions[funcOf[frames[start[stack]]]].isCommand;
      let length = end - start[stack] - Number(isCommandLeftOut), first = inverted ? end - 1 : end - length;
      for (; merged !== ALL && length > 0 && funcOf[frames[first]] !== merged; length--) first += this.step;
      if (length === 0) continue;
      this.first[stack] = first;
      this.length[stack] = length;
      this.order[this.whole.end++] = stack;
    }
  }

  /**
   * Changes `order` within that part alone.
   * @param {Part} whole
   */
  split(whole) {
    const { order, spare, first, length, step, partOfStack, partOfFunction } = this;
    const { frames } = this.profile.stacks, funcOf = this.profile.sites.func, { depth, start, end } = whole;
    /** @type {Part[]} */
    const parts = [];
    for (let at = start; at < end; at++) {
      const stack = (spare[at] = order[at]);
      if (length[stack] <= depth) continue;
      const func = funcOf[frames[first[stack] + step * depth]];
      partOfFunction[func] ||= parts.push({ func, depth: depth + 1, start: 0, end: 0, parts: null });
      parts[(partOfStack[at] = partOfFunction[func] - 1)].end++;
    }
    let free = start;
    for (const part of parts) {
      const size = part.end;
      part.start = part.end = free;
      free += size;
      partOfFunction[part.func] = 0;
    }
    for (let at = start; at < end; at++) {
      const stack = spare[at];
      order[length[stack] <= depth ? free++ : parts[partOfStack[at]].end++] = stack;
    }
    return (whole.parts = parts);
  }
}
