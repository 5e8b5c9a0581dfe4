// Holds what the user has chosen, and keeps the graph, the table and the lines around them in step with it.

/** So many callers of the zoomed box are named above the graph. */
const CRUMBS = 5;

/** @typedef {Shape & {path: number[]}} View What Back returns to. */

class App {
  /** @param {Profile} profile */
  constructor(profile) {
    this.profile = profile;
    /** @type {View} */
    this.view = {
      event: profile.firstEvent, choice: null, inverted: profile.reverse,
      showsInlined: true, showsCommands: true, merged: ALL, path: [],
    };
    /** @type {View[]} */
    this.history = [];
    this.side = profile.events[profile.firstEvent].totals[AFTER] > 0 || !profile.scale ? AFTER : BEFORE;
    this.icicle = profile.icicle;
    /** @type {Uint8Array | null} The functions that the search has found. */
    this.found = null;
    /** The function that is chosen in the table. */
    this.picked = ALL;
    this.tree = new Tree(profile, this.view);
    this.table = new FunctionTable({ pick: (func) => this.pick(func), merge: (func) => this.merge(func) });
    this.graph = new Graph(profile, this.makeScene());
  }

  /** @param {Partial<View>} change */
  go(change) {
    this.history.push(this.view);
    this.enter({ ...this.view, ...change });
  }

  back() {
    const view = this.history.pop();
    if (view) this.enter(view);
  }

  /** @param {View} view */
  enter(view) {
    const shape = /** @type {const} */ (["event", "choice", "inverted", "showsInlined", "showsCommands", "merged"]);
    if (shape.some((key) => view[key] !== this.view[key])) this.tree = new Tree(this.profile, view);
    this.view = view;
    this.show();
  }

  /** @param {Box} box */
  zoom(box) {
    if (box !== this.graph.scene.zoom) this.go({ path: box.path() });
  }

  /** @param {number} func */
  merge(func) {
    if (func === ALL) return;
    this.picked = ALL;
    this.go({ merged: func, path: [func] });
    this.graph.frame.focus();
  }

  toggleInlined() {
    const { showsInlined, merged, path } = this.view;
    /** @type {(func: number) => boolean} */
    const stays = (func) => !this.profile.functions[func]?.isInlined;
    if (!stays(this.picked)) this.picked = ALL;
    this.go({ showsInlined: !showsInlined, merged: stays(merged) ? merged : ALL, path: path.filter(stays) });
  }

  /** @param {number} func */
  pick(func) {
    this.picked = func;
    this.show();
  }

  /** @param {string} query */
  search(query) {
    inputById("search").value = query;
    this.found = query ? search(this.profile.functions, query) : null;
    this.pick(ALL);
  }

  /** Undoes one thing: what stands out, or else the zoom. */
  escape() {
    if (this.picked !== ALL) this.pick(ALL);
    else if (this.found) this.search("");
    else if (this.view.path.length > 0 || this.view.merged !== ALL) this.go({ path: [], merged: ALL });
  }

  /** @returns {Scene} */
  makeScene() {
    const { profile, view, tree, side, picked, icicle } = this;
    const measure = new Measure(profile.events[view.event], profile.scale, side);
    let marked = this.found;
    if (picked !== ALL) marked = new Uint8Array(profile.functions.length).fill(1, picked, picked + 1);
    return { tree, zoom: tree.find(view.path, side), measure, marked, icicle };
  }

  show() {
    const scene = this.makeScene();
    this.showControls(scene);
    this.showCrumbs(scene);
    this.showMatches(scene);
    if (!byId("functions").hidden) this.table.show(scene, this.found);
    this.table.highlight(this.picked);
    this.graph.show(scene);
    this.showStatus(this.graph.cursor);
    byId("tooltip").hidden = true;
  }

  /** @param {Scene} scene */
  showControls({ measure }) {
    const { view, side } = this, { name, totals } = measure.event;
    const amounts = measure.scale ? [BEFORE, AFTER] : [AFTER];
    byId("summary").textContent = `${name}: ${amounts.map((each) => measure.amount(totals, each)).join(" → ")}`;
    byId("threads").textContent = `${view.choice?.label ?? "All threads"} ▾`;
    inputById("event").value = String(view.event);
    inputById("commands").checked = view.showsCommands;
    inputById("back").disabled = this.history.length === 0;
    const pressed = {
      invert: view.inverted, inlined: view.showsInlined, icicle: this.icicle,
      before: side === BEFORE, after: side === AFTER, list: !byId("functions").hidden,
    };
    for (const [id, isOn] of Object.entries(pressed)) byId(id).setAttribute("aria-pressed", String(isOn));
  }

  /** @param {Scene} scene */
  showCrumbs({ zoom }) {
    const { merged, inverted } = this.view, callers = zoom.lineage().slice(1);
    const named = callers.slice(-CRUMBS).flatMap((box) => {
      const { name, short } = this.profile.functions[box.func];
      const prefix = merged === ALL || box.depth > 1 ? "" : inverted ? "all callers of " : "all calls of ";
      return ["›", Object.assign(button(() => this.zoom(box), prefix + short), { title: name })];
    });
    const all = button(() => this.go({ path: [], merged: ALL }), "all");
    byId("crumbs").replaceChildren(all, callers.length > CRUMBS ? "› … " : "", ...named);
  }

  /** @param {Scene} scene */
  showMatches({ tree, zoom, measure, marked }) {
    let text = "";
    if (marked) {
      const weights = tree.matching(tree.root, marked), { side } = measure;
      text = weights.some(Boolean) ? `Matched: ${measure.brief(weights)}` : "No match";
      if (weights.some(Boolean) && zoom !== tree.root) {
        text += `; ${percentText(percent(tree.matching(zoom, marked)[side], zoom.weights[side]))} of the zoom`;
      }
    }
    byId("matches").textContent = text;
  }

  /** @param {Box} box */
  nameOf(box) {
    return box.func === ALL ? ["all"] : nameWithTags(this.profile.functions[box.func]);
  }

  /** @param {Box} box */
  showStatus(box) {
    const { measure } = this.graph.scene;
    const figures = box.weights.some(Boolean) ? measure.brief(box.weights) : "no samples: go back, or choose other threads";
    byId("status").replaceChildren(element("b", "", ...this.nameOf(box)), `: ${figures}`);
  }

  /**
   * The lines of a tooltip.
   * @param {Placed} placed
   */
  describe({ box, narrow }) {
    const { measure, zoom, tree } = this.graph.scene, { weights } = box;
    /** @type {(label: string, text: Node | string) => HTMLElement} */
    const line = (label, text) => element("div", "", element("span", "faint", label), " ", text);
    if (narrow) {
      const sum = noWeights();
      for (const child of narrow) child.weights.forEach((weight, index) => (sum[index] += weight));
      const heading = element("b", "", `${counted(narrow.length, "function")}, too narrow to draw`);
      return [heading, line("Total", measure.brief(sum)), line("Click", "to zoom into the widest")];
    }
    const binary = this.profile.functions[box.func]?.binary;
    const lines = [element("b", "", ...this.nameOf(box)), ...(binary ? [line("Binary", binary)] : [])];
    if (measure.scale) {
      lines.push(line("Before", measure.text(weights, BEFORE)), line("After", measure.text(weights, AFTER)));
      lines.push(line("Change", element("span", classOfChange(measure.realChange(weights)), measure.verdict(weights))));
    } else {
      lines.push(line("Total", measure.text(weights)));
    }
    const own = tree.own(box);
    if (!this.view.inverted && own.some(Boolean)) lines.push(line("Self", measure.brief(own)));
    if (zoom.depth > 0 && box.depth > zoom.depth) {
      lines.push(line("Zoom", percentText(percent(weights[measure.side], zoom.weights[measure.side]))));
    }
    return lines;
  }
}
