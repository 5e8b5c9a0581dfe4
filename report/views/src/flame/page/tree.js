// Merges stacks into a tree. A box finds its children only when they are asked for, so the work follows
// what is drawn, and not the size of the profile.

/** The function of the root. */
const ALL = -1;

class Box {
  /**
   * @param {number} func
   * @param {Box | null} parent
   */
  constructor(func, parent) {
    this.func = func;
    this.parent = parent;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    /** Its stacks are this part of the tree's `order`. */
    this.start = 0;
    this.end = 0;
    this.weights = noWeights();
    /** @type {Box[] | null} */
    this.children = null;
  }

  /** The boxes from the root to this one. */
  lineage() {
    const boxes = [];
    for (let box = /** @type {Box | null} */ (this); box; box = box.parent) boxes.push(box);
    return boxes.reverse();
  }

  /** The functions that lead to it from the root. */
  path() {
    return this.lineage().slice(1).map((box) => box.func);
  }
}

/**
 * Which stacks a tree holds, and from where it reads them.
 * @typedef {object} Shape
 * @property {number} event
 * @property {Choice | null} choice
 * @property {boolean} inverted
 * @property {boolean} showsInlined
 * @property {boolean} showsCommands
 * @property {number} merged The function that every stack begins at, or ALL.
 */

class Tree {
  /**
   * @param {Profile} profile
   * @param {Shape} shape
   */
  constructor(profile, { event, choice, inverted, showsInlined, showsCommands, merged }) {
    const stacks = showsInlined ? profile.stacks : profile.stacks.withoutInlined(profile.functions);
    const { frames, start, count } = stacks;
    this.profile = { ...profile, stacks };
    this.totals = profile.events[event].totals;
    this.step = inverted ? -1 : 1;
    /** For each stack, where in `frames` the tree begins to read it, and how many frames it reads. */
    this.first = new Uint32Array(count);
    this.length = new Uint32Array(count);
    this.order = new Uint32Array(count);
    this.spare = new Uint32Array(count);
    /** While a box is being split: the child of each stack, and for each function one more than its child. */
    this.childOfStack = new Uint32Array(count);
    this.childOfFunction = new Uint32Array(profile.functions.length);
    this.root = new Box(ALL, null);

    const threads = choice && new Set(choice.threads);
    for (let stack = 0; stack < count; stack++) {
      if (stacks.event[stack] !== event || (threads && !threads.has(stacks.thread[stack]))) continue;
      const end = start[stack + 1], isCommandLeftOut = !showsCommands && profile.functions[frames[start[stack]]].isCommand;
      let length = end - start[stack] - Number(isCommandLeftOut), first = inverted ? end - 1 : end - length;
      for (; merged !== ALL && length > 0 && frames[first] !== merged; length--) first += this.step;
      if (length === 0) continue;
      this.first[stack] = first;
      this.length[stack] = length;
      this.order[this.root.end++] = stack;
      stacks.addTo(stack, this.root.weights);
    }
  }

  /**
   * Heaviest first, by both sides together, so that boxes keep their order from before to after.
   * @param {Box} box
   */
  children(box) {
    if (box.children) return box.children;
    const { order, spare, first, length, step, childOfStack, childOfFunction, totals } = this;
    const { stacks } = this.profile, { depth, start, end } = box;
    /** @type {Box[]} */
    const children = [];
    for (let at = start; at < end; at++) {
      const stack = (spare[at] = order[at]);
      if (length[stack] <= depth) continue;
      const func = stacks.frames[first[stack] + step * depth];
      childOfFunction[func] ||= children.push(new Box(func, box));
      const child = children[(childOfStack[at] = childOfFunction[func] - 1)];
      child.end++;
      stacks.addTo(stack, child.weights);
    }
    let free = start;
    for (const child of children) {
      const size = child.end;
      child.start = child.end = free;
      free += size;
      childOfFunction[child.func] = 0;
    }
    for (let at = start; at < end; at++) {
      const stack = spare[at];
      order[length[stack] <= depth ? free++ : children[childOfStack[at]].end++] = stack;
    }
    /** @type {(child: Box) => number} */
    const size = ({ weights }) => percent(weights[AFTER], totals[AFTER]) + percent(weights[BEFORE], totals[BEFORE]);
    box.children = children.sort((a, b) => size(b) - size(a) || a.func - b.func);
    return box.children;
  }

  /**
   * Follows a path for as long as `side` has it.
   * @param {number[]} path
   * @param {number} side
   */
  find(path, side) {
    let box = this.root;
    for (const func of path) {
      const child = this.children(box).find((other) => other.func === func && other.weights[side] > 0);
      if (!child) break;
      box = child;
    }
    return box;
  }

  /**
   * The weights of the stacks that end in a box.
   * @param {Box} box
   */
  own(box) {
    const weights = noWeights();
    for (const stack of this.stacksOf(box)) {
      if (this.length[stack] === box.depth) this.profile.stacks.addTo(stack, weights);
    }
    return weights;
  }

  /** @param {Box} box */
  stacksOf(box) {
    return this.order.subarray(box.start, box.end);
  }

  /** @param {Box} box */
  deepest(box) {
    return this.stacksOf(box).reduce((most, stack) => Math.max(most, this.length[stack]), 0);
  }

  /**
   * The weights of a box's stacks that have a marked function at `depth` or beyond. Each counts once.
   * @param {Box} box
   * @param {Uint8Array} marked
   */
  matching(box, marked, depth = 1) {
    const { order, first, length, step } = this, { stacks } = this.profile, weights = noWeights();
    for (let at = box.start; at < box.end; at++) {
      const stack = order[at];
      let frame = depth - 1;
      while (frame < length[stack] && !marked[stacks.frames[first[stack] + step * frame]]) frame++;
      if (frame < length[stack]) stacks.addTo(stack, weights);
    }
    return weights;
  }

  /**
   * Four sums for each function, over the stacks of a box. Recursion counts once. As in `report`, a
   * sample in inlined code is the own of the function around it; `inlinedSelf` has it once more.
   * @param {Box} box
   */
  functionSums(box) {
    const { stacks, functions } = this.profile, { frames, start } = stacks, { order, first, length, step } = this;
    const [self, inlinedSelf, total] = [0, 0, 0].map(() => new Float64Array(4 * functions.length));
    const lastSeen = new Int32Array(functions.length).fill(-1);
    for (let at = box.start; at < box.end; at++) {
      const stack = order[at], leaf = start[stack + 1] - 1, real = leaf - stacks.inlined[stack];
      const side = stacks.side[stack], period = stacks.period[stack], samples = stacks.samples[stack];
      for (let frame = first[stack], left = length[stack]; left > 0; left--, frame += step) {
        const func = frames[frame], slot = 4 * func + side;
        const own = frame === real ? self : frame === leaf ? inlinedSelf : null;
        if (own) {
          own[slot] += period;
          own[slot + 1] += samples;
        }
        if (lastSeen[func] !== stack) {
          total[slot] += period;
          total[slot + 1] += samples;
        }
        lastSeen[func] = stack;
      }
    }
    return { self, inlinedSelf, total };
  }
}

/**
 * Marks the functions that a query means. Text that some name holds is taken as it stands, so that
 * `[unknown]` and `operator()` need no escapes. Case counts only if the query has capitals.
 * @param {Func[]} functions
 * @param {string} query
 */
function search(functions, query) {
  const isExact = query !== query.toLowerCase();
  /** @type {(fits: (name: string) => boolean) => Uint8Array} */
  const mark = (fits) => {
    const marked = Uint8Array.from(functions, (func) => Number(!func.isCommand && fits(func.name)));
    // A command would bring all of its samples into the share, so it matches only if no function does.
    return marked.includes(1) ? marked : Uint8Array.from(functions, (func) => Number(fits(func.name)));
  };
  const literal = mark((name) => (isExact ? name : name.toLowerCase()).includes(query));
  if (literal.includes(1)) return literal;
  try {
    const pattern = new RegExp(query, isExact ? "" : "i");
    return mark((name) => pattern.test(name));
  } catch {
    return literal;
  }
}
