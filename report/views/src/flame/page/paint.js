// Paints boxes on the canvas, and the legend that explains them.

/** The height of a row, in CSS pixels. */
const ROW = 19;
const FONT = "12px system-ui, sans-serif";
/** The text on a coloured box, in light and dark alike. */
const DARK_INK = "#1c1e21";

/**
 * A box at its place. With `narrow`, it stands for those children of `box`, each too narrow to draw.
 * @typedef {{box: Box, x: number, width: number, narrow?: Box[]}} Placed
 */

class Painter {
  /**
   * @param {HTMLCanvasElement} canvas
   * @param {Profile} profile
   */
  constructor(canvas, profile) {
    this.canvas = canvas;
    this.profile = profile;
    this.context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    this.theme = Painter.readTheme();
    this.stripes = this.makeStripes();
  }

  static readTheme() {
    const style = getComputedStyle(document.documentElement);
    const [ink, faint, plain, narrow, match, accent] =
      ["ink", "faint", "plain", "narrow", "match", "accent"].map((name) => style.getPropertyValue(`--${name}`));
    return { ink, faint, plain, narrow, match, accent, inlinedAlpha: Number(style.getPropertyValue("--inlined-alpha")) };
  }

  makeStripes() {
    const tile = Object.assign(document.createElement("canvas"), { width: 8, height: 8 });
    const context = /** @type {CanvasRenderingContext2D} */ (tile.getContext("2d"));
    context.strokeStyle = "#ffffff60";
    context.lineWidth = 2;
    context.stroke(new Path2D("M-4 4l8-8M-4 12l16-16M4 12l8-8"));
    return /** @type {CanvasPattern} */ (this.context.createPattern(tile, "repeat"));
  }

  /**
   * @param {number} width
   * @param {number} height
   */
  clear(width, height) {
    blankCanvas(this.canvas, width, height).textBaseline = "middle";
    this.theme = Painter.readTheme();
  }

  /**
   * The edges of a box on whole pixels of the screen, with a gap to the next one if there is room.
   * @param {Placed} placed
   * @param {number} y
   * @returns {[number, number, number, number]}
   */
  static edges({ x, width }, y) {
    /** @type {(length: number) => number} */
    const snap = (length) => Math.round(length * devicePixelRatio) / devicePixelRatio;
    const left = snap(x), right = snap(x + width - (width > 3 ? 1 : 0));
    return [left, snap(y), Math.max(right - left, 1 / devicePixelRatio), snap(ROW - 1)];
  }

  /**
   * @param {Placed} placed
   * @param {number} y
   * @param {Measure} measure
   * @param {{isMatch: boolean, isFaded: boolean}} emphasis
   */
  box(placed, y, measure, { isMatch, isFaded }) {
    const { context, theme } = this, { functions } = this.profile, { scale } = measure, { box } = placed;
    const func = box.func === ALL ? null : functions[box.func], change = measure.realChange(box.weights);
    let colour = func && !func.isCommand && !scale ? func.colour : null;
    if (scale && change) {
      colour = (change > 0 ? scale.grew : scale.shrank)[scale.steps.filter((step) => Math.abs(change) >= step).length];
    } else if (isMatch) {
      colour = theme.match;
    }
    const edges = Painter.edges(placed, y), [left, top, width, height] = edges;
    // In a comparison the shade is a figure, so it must not pale.
    context.globalAlpha = isFaded ? 0.3 : func?.isInlined && !scale ? theme.inlinedAlpha : 1;
    context.fillStyle = colour ?? theme.plain;
    context.fillRect(...edges);
    if (func?.isKernel) {
      context.fillStyle = this.stripes;
      context.fillRect(...edges);
    }
    if (func?.isInlined && width > 3) {
      context.strokeStyle = colour ? "#0007" : theme.faint;
      context.setLineDash([2, 2]);
      context.strokeRect(left + 0.5, top + 0.5, width - 1, height - 1);
    }
    context.globalAlpha = isFaded ? 0.8 : 1;
    if (width < 22) return;
    context.font = func?.isInlined ? `italic ${FONT}` : FONT;
    context.fillStyle = colour && !isFaded ? DARK_INK : theme.ink;
    const arrow = change > 0 ? "▲ " : change < 0 ? "▼ " : "";
    const figure = change ? measure.changeText(box.weights) : percentText(measure.share(box.weights));
    this.caption(arrow + (func?.label ?? "all"), arrow + (func?.brief ?? "all"), figure, edges);
  }

  /**
   * @param {Placed} placed
   * @param {number} y
   * @param {number} matching The part of it that leads to a match, from 0 to 1.
   */
  narrow(placed, y, matching) {
    if (placed.width < NARROWEST && matching === 0) return;
    const { context, theme } = this, edges = Painter.edges(placed, y), [left, top, width, height] = edges;
    context.globalAlpha = 1;
    context.fillStyle = theme.narrow;
    context.fillRect(...edges);
    context.fillStyle = theme.match;
    if (matching > 0) context.fillRect(left, top, Math.max(1, width * matching), height);
    context.font = FONT;
    context.fillStyle = theme.faint;
    if (width > 50) this.caption(`${COUNT_FORMAT.format(placed.narrow?.length ?? 0)} more`, "…", "", edges);
  }

  /**
   * As much as fits: the name and the figure, the name, the short name, or the start of that.
   * @param {string} name
   * @param {string} short
   * @param {string} figure
   * @param {[number, number, number, number]} edges
   */
  caption(name, short, figure, [left, top, width, height]) {
    const { context } = this, room = width - 7, middle = top + height / 2 + 1;
    /** @type {(text: string) => number} */
    const measure = (text) => context.measureText(text).width;
    let text = name.length < room / 2 && measure(name) <= room ? name : short;
    const whole = text;
    for (let length = text.length, used = measure(text); used > room && length > 1; used = measure(text)) {
      length = Math.max(1, Math.min(length - 1, Math.floor((length * room) / used)));
      text = `${whole.slice(0, length)}…`;
    }
    context.fillText(text, left + 4, middle);
    if (text === whole && measure(text) + measure(figure) + 16 < room) {
      context.globalAlpha *= 0.7;
      context.fillText(figure, left + width - 4 - measure(figure), middle);
    }
  }

  /**
   * @param {Placed} placed
   * @param {number} y
   */
  outline(placed, y) {
    const { context } = this, [left, top, width, height] = Painter.edges(placed, y);
    context.globalAlpha = 1;
    context.setLineDash([]);
    context.lineWidth = 2;
    context.strokeStyle = this.theme.ink;
    context.strokeRect(left + 1, top + 1, Math.max(width - 2, 0), height - 2);
  }
}

/**
 * @param {Profile} profile
 * @param {Comparison | null} scale
 */
function showLegend({ legend, functions, events }, scale) {
  /** @type {(colour: string, text: string, pattern?: string) => (HTMLElement | string)[]} */
  const entry = (colour, text, pattern = "") => {
    const swatch = element("i", pattern);
    swatch.style.backgroundColor = colour;
    return [swatch, text];
  };
  const plain = "var(--plain)", [user, kernel] = scale ? [plain, plain] : legend;
  let entries = [entry(user, "user")];
  if (scale) {
    const [small, large] = scale.steps, sizes = [`<${small}`, `${small}–${large}`, `${large}+ points of ${scale.byCost ? "cost" : "share"}`];
    entries = [
      ...scale.shrank.map((colour, step) => entry(colour, `▼ ${sizes[step]}`)).reverse(),
      entry(plain, "noise"),
      ...scale.grew.map((colour, step) => entry(colour, `▲ ${sizes[step]}`)),
    ];
  }
  if (!scale && events.some(({ name }) => /^(offcpu-|wall-clock)/.test(name))) entries.push(entry(legend[2], "waiting"));
  if (functions.some((func) => func.isKernel)) entries.push(entry(kernel, "kernel", "kernel"));
  if (functions.some((func) => func.isInlined)) entries.push(entry(user, "inlined", "inlined"));
  byId("legend").replaceChildren(...entries.flat());
}
