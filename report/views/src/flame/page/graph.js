// Places the boxes of a tree, scrolls them, and finds the one under the mouse or beside the cursor.

/** Boxes of fewer CSS pixels are drawn together as one. */
const NARROWEST = 0.5;
/** So many rows are laid out beyond those in sight. */
const ROWS_AHEAD = 200;
/** A box that takes more than this of the width belongs to the trunk. */
const TRUNK = 0.8;

/**
 * What a graph shows.
 * @typedef {object} Scene
 * @property {Tree} tree
 * @property {Box} zoom
 * @property {Measure} measure
 * @property {Uint8Array | null} marked The functions that stand out.
 * @property {boolean} icicle
 */

class Graph {
  /**
   * @param {Profile} profile
   * @param {Scene} scene
   */
  constructor(profile, scene) {
    this.frame = byId("graph");
    this.painter = new Painter(/** @type {HTMLCanvasElement} */ (byId("canvas")), profile);
    this.scene = scene;
    /** @type {Placed[][]} For each depth, from left to right. */
    this.rows = [];
    this.isLaidOutFully = true;
    /** The pixels that are scrolled out of sight on the side of the root. */
    this.offset = 0;
    /** What that was when it came to this zoom. */
    this.firstOffset = 0;
    /** The box that the keyboard is at. */
    this.cursor = scene.zoom;
    this.showsCursor = false;
    /** @type {Placed | undefined} */
    this.hovered = undefined;
    /** @type {Map<Placed, number>} For runs of narrow boxes, the part that leads to a match. */
    this.matching = new Map();

    new ResizeObserver(() => this.refresh()).observe(this.frame);
    this.frame.addEventListener("scroll", () => {
      const { scrollTop, scrollHeight, clientHeight } = this.frame;
      this.offset = Math.max(0, this.scene.icicle ? scrollTop : scrollHeight - clientHeight - scrollTop);
      if (this.isLaidOutFully || this.lastRowInSight() < this.rows.length) this.paint();
      else this.refresh();
    });
  }

  /** @param {Scene} scene */
  show(scene) {
    const hasMoved = scene.zoom !== this.scene.zoom || this.rows.length === 0;
    this.scene = scene;
    if (hasMoved) {
      this.cursor = scene.zoom;
      // The end of a long trunk stays in sight, and the rest of the room goes to its branches.
      const trunk = this.endOfTrunk().depth;
      this.offset = trunk * ROW < this.frame.clientHeight / 3 ? 0 : Math.max(0, trunk - 3) * ROW;
    }
    this.refresh();
    if (hasMoved) this.firstOffset = Math.round(this.offset);
  }

  /** @param {number} offset */
  scrollTo(offset) {
    this.offset = offset;
    this.refresh();
  }

  endOfTrunk() {
    const { tree, zoom, measure: { side } } = this.scene;
    for (let box = zoom; ; ) {
      const next = tree.children(box).find((child) => child.weights[side] > TRUNK * zoom.weights[side]);
      if (!next) return box;
      box = next;
    }
  }

  lastRowInSight() {
    return Math.ceil((this.offset + this.frame.clientHeight) / ROW);
  }

  refresh() {
    const { frame } = this, { tree, zoom, icicle } = this.scene, width = frame.clientWidth;
    this.layOut(width);
    const rows = this.isLaidOutFully ? this.rows.length : tree.deepest(zoom) + 1;
    const height = Math.max(rows * ROW, frame.clientHeight), slack = height - frame.clientHeight;
    byId("extent").style.height = rows * ROW > frame.clientHeight ? `${height}px` : "100%";
    // A scroll bar has come or gone.
    if (frame.clientWidth !== width) this.layOut(frame.clientWidth);
    this.offset = Math.min(this.offset, slack);
    frame.scrollTop = icicle ? this.offset : slack - this.offset;
    this.paint();
  }

  /** @param {number} width */
  layOut(width) {
    const { tree, zoom, measure: { side } } = this.scene, scale = width / zoom.weights[side];
    const limit = Math.max(this.lastRowInSight(), zoom.depth) + ROWS_AHEAD;
    this.rows = zoom.lineage().map((box) => [{ box, x: 0, width }]);
    this.hovered = undefined;
    this.matching.clear();
    for (let row = this.rows[zoom.depth]; row.length > 0 && this.rows.length < limit; ) {
      /** @type {Placed[]} */
      const next = [];
      for (const parent of row.filter((placed) => !placed.narrow)) {
        const narrow = [];
        let x = parent.x, rest = 0;
        for (const box of tree.children(parent.box).filter((child) => child.weights[side] > 0)) {
          const size = box.weights[side] * scale;
          if (size >= NARROWEST) {
            next.push({ box, x, width: size });
            x += size;
          } else {
            narrow.push(box);
            rest += size;
          }
        }
        if (narrow.length > 0) next.push({ box: parent.box, x, width: rest, narrow });
      }
      if (next.length > 0) this.rows.push(next);
      row = next;
    }
    this.isLaidOutFully = this.rows.length < limit;
  }

  /** @param {number} depth */
  top(depth) {
    const fromRoot = depth * ROW - this.offset;
    return this.scene.icicle ? fromRoot : this.frame.clientHeight - ROW - fromRoot;
  }

  paint() {
    const { painter } = this, { measure, marked, zoom } = this.scene;
    painter.clear(this.frame.clientWidth, this.frame.clientHeight);
    const outlined = [], end = Math.min(this.lastRowInSight(), this.rows.length);
    for (let depth = Math.floor(this.offset / ROW); depth < end; depth++) {
      const y = this.top(depth);
      for (const placed of this.rows[depth]) {
        const isMatch = marked?.[placed.box.func] === 1, isFaded = !isMatch && (marked !== null || depth < zoom.depth);
        if (placed.narrow) painter.narrow(placed, y, this.matchingPart(placed));
        else painter.box(placed, y, measure, { isMatch, isFaded });
        const isCursor = this.showsCursor && placed.box === this.cursor && !placed.narrow;
        if (isCursor || placed === this.hovered) outlined.push({ placed, y });
      }
    }
    for (const { placed, y } of outlined) painter.outline(placed, y);
  }

  /** @param {Placed} placed */
  matchingPart(placed) {
    const { tree, marked, measure: { side } } = this.scene;
    if (marked && !this.matching.has(placed)) {
      let part = 0, whole = 0;
      for (const box of placed.narrow ?? []) {
        part += tree.matching(box, marked, box.depth)[side];
        whole += box.weights[side];
      }
      this.matching.set(placed, part / whole);
    }
    return this.matching.get(placed) ?? 0;
  }

  /** @param {MouseEvent} mouse */
  under({ offsetX, offsetY }) {
    const fromRoot = this.scene.icicle ? offsetY : this.frame.clientHeight - offsetY;
    const row = this.rows[Math.floor((fromRoot + this.offset) / ROW)] ?? [];
    return row.find(({ x, width }) => offsetX >= x && offsetX < x + width);
  }

  /** @param {Placed | undefined} placed */
  hover(placed) {
    if (placed === this.hovered) return;
    this.hovered = placed;
    this.painter.canvas.style.cursor = placed ? "pointer" : "";
    this.paint();
  }

  /** @param {Box | null | undefined} box */
  moveTo(box) {
    this.cursor = box ?? this.cursor;
    this.showsCursor = true;
    const near = this.cursor.depth * ROW;
    this.offset = Math.max(Math.min(this.offset, near), near + ROW - this.frame.clientHeight);
    this.refresh();
  }

  /**
   * The boxes of a row, with those too narrow to draw, which the keyboard can still reach.
   * @param {number} depth
   */
  boxesAt(depth) {
    return (this.rows[depth] ?? []).flatMap((placed) => placed.narrow ?? [placed.box]);
  }

  /** @param {number} step -1 for left, 1 for right. */
  moveSideways(step) {
    const row = this.boxesAt(this.cursor.depth);
    this.moveTo(row[row.indexOf(this.cursor) + step]);
  }

  /** @param {boolean} isUp */
  moveVertically(isUp) {
    const { cursor } = this;
    if (!this.showsCursor && cursor.depth * ROW < this.offset) this.moveTo(this.endOfTrunk());
    else if (isUp === this.scene.icicle) this.moveTo(cursor.parent);
    else this.moveTo(this.boxesAt(cursor.depth + 1).find((box) => box.parent === cursor));
  }
}
