// Adds up the stacks of a box by function.

/** @type {WeakMap<Stacks["frames"], ReturnType<typeof outline>>} */
const OUTLINES = new WeakMap();

/**
 * For each stack: how many frames it shares with the one before it, the function that it counts for, and its innermost.
 * @param {Profile} profile
 */
function outline({ stacks: { frames, start, own, count }, sites }) {
  const [shared, ownFunc, leafFunc] = [0, 0, 0].map(() => new Uint32Array(count));
  for (let stack = 0, other = 0; stack < count; other = start[stack++]) {
    const root = start[stack], end = start[stack + 1], most = Math.min(root - other, end - root);
    if (root === end) continue;
    while (shared[stack] < most && frames[root + shared[stack]] === frames[other + shared[stack]]) shared[stack]++;
    ownFunc[stack] = sites.func[frames[end - 1 - own[stack]]];
    leafFunc[stack] = sites.func[frames[end - 1]];
  }
  return { shared, ownFunc, leafFunc };
}

/** @param {Profile} profile */
function outlineOf(profile) {
  const known = OUTLINES.get(profile.stacks.frames) ?? outline(profile);
  OUTLINES.set(profile.stacks.frames, known);
  return known;
}

/**
 * Four sums for each function. Recursion counts once. As in `report`, a sample in inlined code is the own of the
 * function around it; `inlinedSelf` has it once more.
 * @param {Tree} tree
 * @param {Box} box
 */
function functionSums(tree, box) {
  const { stacks, functions } = tree.profile, members = tree.stacksOf(box), isMember = new Uint8Array(stacks.count);
  const [self, inlinedSelf, total] = [0, 0, 0].map(() => new Float64Array(4 * functions.length));
  for (let at = 0; at < members.length; at++) isMember[members[at]] = 1;
  addOwn(tree, isMember, self, inlinedSelf);
  for (const side of [AFTER, BEFORE]) if (box.weights[side + 1] > 0) addTotals(tree, isMember, side, total);
  return { self, inlinedSelf, total };
}

/**
 * @param {Tree} tree
 * @param {Uint8Array} isMember
 * @param {Float64Array} self
 * @param {Float64Array} inlinedSelf
 */
function addOwn({ profile, partition: { first, length, step } }, isMember, self, inlinedSelf) {
  const { start, count, weights, own: inward } = profile.stacks, { ownFunc, leafFunc } = outlineOf(profile);
  for (let stack = 0; stack < count; stack++) {
    if (!isMember[stack]) continue;
    const low = step > 0 ? first[stack] : first[stack] - length[stack] + 1, high = low + length[stack];
    const leaf = start[stack + 1] - 1, own = leaf - inward[stack];
    if (own >= low && own < high) for (let at = 0; at < 4; at++) self[4 * ownFunc[stack] + at] += weights[4 * stack + at];
    if (own < leaf && leaf < high) for (let at = 0; at < 4; at++) inlinedSelf[4 * leafFunc[stack] + at] += weights[4 * stack + at];
  }
}

/**
 * Neighbours share most of their frames, so only the others are looked at: a function's total is what the running sum
 * gains while the function is on the path.
 * @param {Tree} tree
 * @param {Uint8Array} isMember
 * @param {number} side
 * @param {Float64Array} total
 */
function addTotals({ profile, partition: { first, length, step } }, isMember, side, total) {
  const { stacks: { frames, start, weights, count }, sites: { func: funcOf }, functions } = profile, { shared } = outlineOf(profile);
  /** The functions that count on the path, each with its depth and the running sum before it. */
  const [path, depths, isOnPath] = [0, 0, 0].map(() => new Int32Array(functions.length)), before = new Float64Array(2 * functions.length);
  let period = 0, samples = 0, size = 0, common = 0;
  // One more, without frames, ends the path.
  for (let stack = 0; stack <= count; stack++) {
    const isEnd = stack === count, own = Math.min(stack, count - 1);
    common = isEnd ? 0 : Math.min(common, shared[own]);
    if (!isEnd && (!isMember[own] || weights[4 * own + side + 1] === 0)) continue;
    const root = start[own], low = step > 0 ? first[own] : first[own] - length[own] + 1, high = isEnd ? root : low + length[own];
    common = Math.min(common, high - root);
    while (size > 0 && depths[size - 1] >= common) {
      const func = path[--size];
      isOnPath[func] = 0;
      total[4 * func + side] += period - before[2 * size];
      total[4 * func + side + 1] += samples - before[2 * size + 1];
    }
    for (let frame = Math.max(low, root + common); frame < high; frame++) {
      const func = funcOf[frames[frame]];
      if (isOnPath[func]) continue;
      isOnPath[func] = 1;
      before[2 * size] = period;
      before[2 * size + 1] = samples;
      depths[size] = frame - root;
      path[size++] = func;
    }
    common = high - root;
    period += weights[4 * own + side];
    samples += weights[4 * own + side + 1];
  }
}
