// The table of the functions in the zoomed box.

/** So many rows are made at first. More come as the table is scrolled, because each costs every drag time. */
const ROWS_PER_PAGE = 25;

/**
 * @typedef {{number: number, func: Func, self: Weights, total: Weights, isSelfInlined: boolean}} Entry
 *
 * @typedef {object} Column
 * @property {string} title
 * @property {string} kind Its class in the style sheet.
 * @property {(entry: Entry) => number | string} key
 * @property {(entry: Entry, cell: HTMLElement) => void} fill
 */

/**
 * @param {Measure} measure
 * @param {RatioColumn[]} ratios
 * @returns {Column[]}
 */
function tableColumns(measure, ratios) {
  /** @type {(title: string, part: "self" | "total", side: number) => Column} */
  const share = (title, part, side) => ({
    title,
    kind: measure.scale ? "number minor" : "number",
    key: (entry) => entry[part][side],
    fill(entry, cell) {
      const value = measure.share(entry[part], side), isRepeated = part === "self" && entry.isSelfInlined;
      cell.append(isRepeated ? `(${percentText(value)})` : percentText(value));
      cell.title = measure.amount(entry[part], side) + (isRepeated ? "; also in the function it is inlined into" : "");
      cell.style.setProperty("--share", `${value}%`);
    },
  });
  /** @type {(title: string, part: "self" | "total") => Column} */
  const change = (title, part) => ({
    title,
    kind: "number",
    // Noise comes after every real change.
    key: (entry) => Math.abs(measure.change(entry[part])) + (measure.realChange(entry[part]) ? 1e9 : 0),
    fill(entry, cell) {
      const real = measure.realChange(entry[part]);
      cell.append(element("span", classOfChange(real), (real ? "" : "~ ") + measure.changeText(entry[part])));
      cell.title = measure.verdict(entry[part]);
    },
  });
  /** @type {(part: "self" | "total") => Column} */
  const samples = (part) => ({
    title: "Samples",
    kind: "number minor",
    key: (entry) => entry[part][AFTER + 1],
    fill: (entry, cell) => cell.append(element("span", "faint", COUNT_FORMAT.format(entry[part][AFTER + 1]))),
  });
  /** @type {(part: "self" | "total") => Column} */
  const bytes = (part) => ({
    title: "Bytes",
    kind: "number minor",
    key: (entry) => entry[part][AFTER],
    fill: (entry, cell) => cell.append(element("span", "faint", sizeText(entry[part][AFTER]))),
  });
  /** @type {(column: RatioColumn) => Column} */
  const quotient = ({ ratio, valueOf }) => ({
    title: ratio.name.replaceAll("_", " "),
    kind: "number",
    key: (entry) => valueOf(entry.number) ?? -1,
    fill: (entry, cell) => cell.append(valueOf(entry.number)?.toFixed(2).concat(ratio.isShare ? "%" : "") ?? ""),
  });
  const amount = measure.event.quantity === "bytes" ? bytes : samples;
  const figures = measure.scale
    ? [change("Δ Self", "self"), share("Before", "self", BEFORE), share("After", "self", AFTER),
      change("Δ Total", "total"), share("Before", "total", BEFORE), share("After", "total", AFTER)]
    : [share("Self", "self", AFTER), amount("self"), share("Total", "total", AFTER), amount("total")];
  return [
    ...figures,
    ...ratios.map(quotient),
    {
      title: "Function",
      kind: "name",
      key: ({ func }) => func.label,
      fill({ func }, cell) {
        cell.append(element("div", "", ...nameWithTags(func)));
        cell.title = func.full;
      },
    },
    { title: "Binary", kind: "binary", key: ({ func }) => func.binary, fill: ({ func }, cell) => cell.append(func.binary) },
  ];
}

class FunctionTable {
  /** @param {DetailActions} actions */
  constructor(actions) {
    this.actions = actions;
    /** @type {Column[]} */
    this.columns = [];
    /** @type {Entry[]} */
    this.entries = [];
    /** @type {RatioColumn[]} */
    this.ratios = [];
    /** @type {Box | null} What `entries` is about. */
    this.box = null;
    /** @type {Uint8Array | null} */
    this.filter = null;
    this.sortedBy = 0;
    this.isFlipped = false;
    this.limit = ROWS_PER_PAGE;
    this.picked = ALL;
    byId("more").addEventListener("click", () => {
      this.limit *= 4;
      this.fill();
    });
    new IntersectionObserver((seen) => seen.at(-1)?.isIntersecting && this.extend(), { root: byId("functions") }).observe(byId("more"));
  }

  /** Keeps the focus on its row. */
  extend() {
    const focused = Array.from(byId("rows").children).findIndex((row) => row === document.activeElement);
    byId("more").click();
    /** @type {HTMLElement | undefined} */ (byId("rows").children[focused])?.focus({ preventScroll: true });
  }

  /**
   * @param {Scene} scene
   * @param {Uint8Array | null} filter
   * @param {View} view
   */
  show(scene, filter, view) {
    const { tree, zoom, measure } = scene;
    if (zoom === this.box && filter === this.filter) return;
    if (zoom !== this.box) {
      const { self, inlinedSelf, total } = functionSums(tree, zoom);
      this.entries = tree.profile.functions.flatMap((func, number) => {
        if (func.isCommand || total[4 * number + AFTER + 1] + total[4 * number + BEFORE + 1] === 0) return [];
        const isSelfInlined = func.isInlined && !weightsAt(self, number).some(Boolean);
        const own = weightsAt(isSelfInlined ? inlinedSelf : self, number);
        return [{ number, func, self: own, total: weightsAt(total, number), isSelfInlined }];
      });
      this.ratios = ratioColumns(scene, view);
    }
    this.box = zoom;
    this.filter = filter;
    const old = this.columns.map(({ title }) => title).join();
    this.columns = tableColumns(measure, this.ratios);
    this.limit = ROWS_PER_PAGE;
    if (old !== this.columns.map(({ title }) => title).join()) this.makeHeadings();
    // Before the rows change, or it would lay them out once more.
    byId("functions").scrollTop = 0;
    this.fill();
  }

  /** @param {number} top */
  scrollTo(top) {
    const pane = byId("functions");
    while (pane.scrollHeight - pane.clientHeight < top && !byId("more").hidden) byId("more").click();
    pane.scrollTop = top;
  }

  makeHeadings() {
    [this.sortedBy, this.isFlipped] = [0, false];
    const headings = this.columns.map(({ title, kind }, index) => {
      const sort = () => {
        this.isFlipped = index === this.sortedBy && !this.isFlipped;
        this.sortedBy = index;
        this.fill();
      };
      return element("th", kind, button(sort, title));
    });
    byId("columns").replaceChildren(element("tr", "", ...headings, element("th", "action")));
  }

  fill() {
    const { key, kind } = this.columns[this.sortedBy], sign = kind.startsWith("number") === this.isFlipped ? 1 : -1;
    const keyed = this.entries.filter(({ number }) => this.filter?.[number] ?? true).map((entry) => ({ entry, key: key(entry) }));
    keyed.sort((a, b) => sign * (Number(a.key > b.key) - Number(a.key < b.key)) || b.entry.total[AFTER] - a.entry.total[AFTER]);
    byId("columns").querySelectorAll("th").forEach((heading, index) => {
      heading.setAttribute("aria-sort", index !== this.sortedBy ? "none" : sign > 0 ? "ascending" : "descending");
    });
    const rows = document.createDocumentFragment();
    keyed.slice(0, this.limit).forEach(({ entry }, index) => rows.append(this.makeRow(entry, index === 0)));
    byId("rows").replaceChildren(rows);
    byId("more").hidden = keyed.length <= this.limit;
    byId("more").textContent = `Show more of ${counted(keyed.length, "function")}`;
    this.highlight(this.picked);
  }

  /**
   * @param {Entry} entry
   * @param {boolean} isFirst Tab stops at the first row only, and arrows lead on from there.
   */
  makeRow(entry, isFirst) {
    const cells = this.columns.map(({ kind, fill }) => {
      const cell = element("td", kind);
      fill(entry, cell);
      return cell;
    });
    const merge = () => this.actions.merge(entry.number), merger = button(merge, "Merge");
    merger.title = "Merge all calls of this function (m)";
    merger.tabIndex = -1;
    const row = element("tr", "", ...cells, element("td", "action", merger));
    row.tabIndex = isFirst ? 0 : -1;
    row.dataset.func = String(entry.number);
    row.addEventListener("focus", () => this.actions.pick(entry.number));
    row.addEventListener("click", () => this.actions.pick(entry.number));
    row.addEventListener("dblclick", merge);
    row.addEventListener("keydown", (press) => {
      const neighbour = press.key === "ArrowDown" ? row.nextSibling : press.key === "ArrowUp" ? row.previousSibling : null;
      if (neighbour instanceof HTMLElement) neighbour.focus();
      else if (press.key === "Enter" || press.key === "m") merge();
      else if (!press.key.startsWith("Arrow")) return;
      press.preventDefault();
    });
    return row;
  }

  /** @param {number} func */
  highlight(func) {
    this.picked = func;
    for (const row of byId("rows").querySelectorAll("tr")) {
      row.setAttribute("aria-selected", String(row.dataset.func === String(func)));
    }
  }
}
