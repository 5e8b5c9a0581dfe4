// The quotients of two events in each function, such as instructions per cycle.

/** @typedef {{ratio: Ratio, valueOf: (func: number) => number | null}} RatioColumn */

/**
 * Of the functions' own samples in the box that is zoomed into, as in ratios.rs.
 * @param {Scene} scene
 * @param {View} view
 * @returns {RatioColumn[]}
 */
function ratioColumns({ tree: { profile }, zoom, measure }, view) {
  /** @type {Map<number, Float64Array | null>} */
  const known = new Map();
  /** @param {number} event */
  const selfOf = (event) => {
    if (!known.has(event)) {
      const tree = new Tree(profile, new Partition(profile, { ...view, event }), event), box = tree.find(zoom.path(), AFTER);
      known.set(event, box.depth === zoom.depth ? functionSums(tree, box).self : null);
    }
    return known.get(event);
  };
  return (measure.scale ? [] : profile.ratios).map((ratio) => {
    const [part, whole] = [ratio.part, ratio.whole].map(selfOf);
    /** @param {number} func */
    const valueOf = (func) => {
      const isSound = whole && whole[4 * func + AFTER + 1] >= profile.fewestForRatio && whole[4 * func + AFTER] > 0;
      return isSound ? (ratio.factor * (part?.[4 * func + AFTER] ?? 0)) / whole[4 * func + AFTER] : null;
    };
    return { ratio, valueOf };
  });
}
