// Weighs the parts of a partition, which makes them the boxes of a graph.

class Box {
  /**
   * @param {Part} part
   * @param {Box | null} parent
   * @param {Weights} weights
   */
  constructor(part, parent, weights) {
    this.part = part;
    this.func = part.func;
    this.depth = part.depth;
    this.parent = parent;
    this.weights = weights;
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

class Tree {
  /**
   * @param {Profile} profile With the partition's stacks, and any weights.
   * @param {Partition} partition No earlier tree of it may be used any more.
   * @param {number} event
   */
  constructor(profile, partition, event) {
    this.profile = profile;
    this.partition = partition;
    this.totals = profile.events[event].totals;
    this.sums = partition.sums;
    this.addUp(partition.whole);
    this.root = new Box(partition.whole, null, this.weigh(partition.whole));
  }

  /** @param {Part} part */
  addUp({ start, end }) {
    const { sums } = this, { order } = this.partition, { weights } = this.profile.stacks;
    for (let at = start; at < end; at++) {
      const own = 4 * order[at], sum = 4 * at;
      sums[sum + 4] = sums[sum] + weights[own];
      sums[sum + 5] = sums[sum + 1] + weights[own + 1];
      sums[sum + 6] = sums[sum + 2] + weights[own + 2];
      sums[sum + 7] = sums[sum + 3] + weights[own + 3];
    }
  }

  /**
   * @param {Part} part
   * @returns {Weights}
   */
  weigh({ start, end }) {
    const { sums } = this, from = 4 * start, to = 4 * end;
    return [sums[to] - sums[from], sums[to + 1] - sums[from + 1], sums[to + 2] - sums[from + 2], sums[to + 3] - sums[from + 3]];
  }

  /**
   * Heaviest first, by both sides together, so that boxes keep their order from before to after.
   * @param {Box} box
   */
  children(box) {
    if (box.children) return box.children;
    const { totals } = this, isNew = !box.part.parts, parts = box.part.parts ?? this.partition.split(box.part);
    if (isNew && parts.length > 0 && parts[0].end < box.part.end) this.addUp(box.part);
    const children = parts.map((part) => new Box(part, box, this.weigh(part))).filter(({ weights }) => weights[AFTER + 1] + weights[BEFORE + 1] > 0);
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
   * The weights of the stacks that count for a box, as in `functionSums`.
   * @param {Box} box
   */
  own(box) {
    const { stacks } = this.profile, self = noWeights(), inlinedSelf = noWeights();
    for (const stack of box.depth > 0 ? this.stacksOf(box) : []) {
      const inward = stacks.start[stack + 1] - 1 - (this.partition.first[stack] + this.partition.step * (box.depth - 1));
      if (inward === stacks.own[stack]) stacks.addTo(stack, self);
      else if (inward === 0) stacks.addTo(stack, inlinedSelf);
    }
    return { self, inlinedSelf };
  }

  /**
   * Those that have samples.
   * @param {Box} box
   */
  stacksOf({ part: { start, end } }) {
    const { sums } = this, { order } = this.partition, members = new Uint32Array(end - start);
    let count = 0;
    for (let at = start; at < end; at++) {
      if (sums[4 * at + 5] > sums[4 * at + 1] || sums[4 * at + 7] > sums[4 * at + 3]) members[count++] = order[at];
    }
    return members.subarray(0, count);
  }

  /** @param {Box} box */
  deepest(box) {
    const { length } = this.partition, members = this.stacksOf(box);
    let most = 0;
    for (let at = 0; at < members.length; at++) most = Math.max(most, length[members[at]]);
    return most;
  }

  /**
   * The weights of a box's stacks that have a marked function at `depth` or beyond. Each counts once.
   * @param {Box} box
   * @param {Uint8Array} marked
   */
  matching(box, marked, depth = 1) {
    const { first, length, step } = this.partition, { stacks, sites } = this.profile, weights = noWeights();
    for (const stack of this.stacksOf(box)) {
      let frame = depth - 1;
      while (frame < length[stack] && !marked[sites.func[stacks.frames[first[stack] + step * frame]]]) frame++;
      if (frame < length[stack]) stacks.addTo(stack, weights);
    }
    return weights;
  }

  /**
   * For each stack of a box, the depth of its last marked function, or 0.
   * @param {Box} box
   * @param {Uint8Array} marked
   */
  deepestMatches(box, marked) {
    const { first, length, step } = this.partition, { stacks, sites } = this.profile, depths = new Uint32Array(stacks.count);
    for (const stack of this.stacksOf(box)) {
      let depth = length[stack];
      while (depth > 0 && !marked[sites.func[stacks.frames[first[stack] + step * (depth - 1)]]]) depth--;
      depths[stack] = depth;
    }
    return depths;
  }
}
