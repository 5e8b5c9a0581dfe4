// Visits the boxes that match a search, the heaviest first, however narrow they are.

/** Going back from the first match leads no further than this. */
const MOST_MATCHES = 1000;
/** A match is shown at a zoom where it has at least this part of the width. */
const LEAST_PART_IN_SIGHT = 0.01;

class Tour {
  /** @param {Scene} scene */
  constructor({ tree, zoom, marked, measure: { side } }) {
    this.tree = tree;
    this.marked = marked;
    this.side = side;
    /** The box that it stays within, and the one that it has zoomed to. */
    this.base = zoom;
    this.zoom = zoom;
    this.deepest = tree.deepestMatches(zoom, marked ?? new Uint8Array());
    /** Boxes that are matches or lead to some, the heaviest last. A box is no heavier than its caller. */
    this.open = [zoom];
    /** @type {Box[]} */
    this.found = [];
    this.at = -1;
  }

  /** @param {Scene} scene */
  goesOnIn({ tree, zoom, marked, measure }) {
    return tree === this.tree && zoom === this.zoom && marked === this.marked && measure.side === this.side;
  }

  /** @param {number} count */
  find(count) {
    const { tree, open, side, deepest } = this;
    while (this.found.length < count) {
      const box = open.pop();
      if (!box) return;
      if (this.marked?.[box.func]) this.found.push(box);
      const children = tree.children(box).filter((child) => child.weights[side] > 0);
      open.push(...children.filter((child) => tree.stacksOf(child).some((stack) => deepest[stack] >= child.depth)).reverse());
      open.sort((a, b) => a.weights[side] - b.weights[side]);
    }
  }

  /**
   * Gives the match, and leaves `zoom` at a box from which it can be seen.
   * @param {number} step -1 for the previous match, 1 for the next.
   * @returns {Box | undefined}
   */
  step(step) {
    const isWrapping = step < 0 && this.at <= 0;
    this.find(isWrapping ? MOST_MATCHES : this.at + 2);
    this.at = isWrapping ? this.found.length - 1 : (this.at + step) % Math.max(this.found.length, 1);
    const match = this.found.at(this.at), callers = match?.lineage().slice(this.base.depth) ?? [];
    this.zoom = callers.find((box) => box.weights[this.side] * LEAST_PART_IN_SIGHT <= (match?.weights[this.side] ?? 0)) ?? this.base;
    return match;
  }
}
