// Holds what the user has chosen, and keeps the timeline, the graph, the table and the lines around them in step with it.

/** So many callers of the zoomed box are named above the graph. */
const CRUMBS = 5;
/** Browsers limit how often the address may change, so typing and scrolling reach it after this many milliseconds. */
const ADDRESS_DELAY = 150;

/**
 * Remembers the last result of some work, for as long as its keys stay the same.
 * @template T
 */
class Latest {
  constructor() {
    /** @type {{keys: unknown[], value: T} | null} */
    this.last = null;
  }

  /**
   * @param {unknown[]} keys
   * @param {() => T} work
   */
  get(keys, work) {
    if (!this.last?.keys.every((key, at) => key === keys[at])) this.last = { keys, value: work() };
    return /** @type {T} */ (this.last?.value);
  }
}

class App {
  /** @param {Profile} profile */
  constructor(profile) {
    this.profile = profile;
    this.view = viewAt(profile, location.hash);
    /** @type {{shaped: Latest<Profile>, timed: Latest<ReturnType<typeof weighed>>, partition: Latest<Partition>, tree: Latest<Tree>, found: Latest<Uint8Array | null>, marked: Latest<Uint8Array | null>}} */
    this.latest = { shaped: new Latest(), timed: new Latest(), partition: new Latest(), tree: new Latest(), found: new Latest(), marked: new Latest() };
    /** @type {Tour | null} */
    this.tour = null;
    this.addressTimer = 0;
    /** @type {DetailActions} */
    const actions = { pick: (func) => this.adjust({ picked: func }), merge: (func) => this.merge(func), add: (rule) => this.addRule(rule) };
    this.table = new FunctionTable(actions);
    this.details = new Details(actions);
    this.timeline = profile.clock && new Timeline(profile, profile.clock, (change) => this.go(change));
    this.graph = new Graph(profile, this.makeScene());
  }

  /**
   * Takes a step that Back undoes.
   * @param {Partial<View>} change
   */
  go(change) {
    this.saveAddress();
    this.view = { ...this.view, ...change, scroll: [] };
    writeAddress(addressOf(this.view, firstView(this.profile)), true);
    this.show();
  }

  /** @param {Partial<View>} change */
  adjust(change) {
    this.view = { ...this.view, ...change };
    this.show();
    this.saveAddressSoon();
  }

  saveAddress() {
    clearTimeout(this.addressTimer);
    const scroll = [this.graph.offset, byId("functions").scrollTop].map(Math.round);
    const isAtStart = scroll[1] === 0 && scroll[0] === this.graph.firstOffset;
    writeAddress(addressOf({ ...this.view, scroll: isAtStart ? [] : scroll }, firstView(this.profile)), false);
  }

  saveAddressSoon() {
    clearTimeout(this.addressTimer);
    this.addressTimer = setTimeout(() => this.saveAddress(), ADDRESS_DELAY);
  }

  followAddress() {
    clearTimeout(this.addressTimer);
    this.view = viewAt(this.profile, location.hash);
    this.show();
    const [offset, tableTop = 0] = this.view.scroll;
    this.graph.scrollTo(offset ?? this.graph.firstOffset);
    this.table.scrollTo(tableTop);
  }

  /** @param {Box} box */
  zoom(box) {
    if (box !== this.graph.scene.zoom) this.go({ path: box.path(), picked: ALL });
  }

  /** @param {number} func */
  merge(func) {
    if (func === ALL) return;
    this.go({ merged: func, path: [func], picked: ALL });
    this.graph.frame.focus();
  }

  /** @param {Rule} rule */
  addRule(rule) {
    const { rules, query } = this.view, others = rules.filter((old) => old.kind !== rule.kind || old.value !== rule.value || old.verb !== rule.verb);
    this.go({ rules: [...others, rule], query: rule.kind === "pattern" ? "" : query, picked: ALL, merged: ALL, path: [] });
    this.graph.frame.focus();
  }

  toggleInlined() {
    const { showsInlined, merged, path, picked } = this.view;
    /** @type {(func: number) => boolean} */
    const stays = (func) => !this.profile.functions[func]?.isInlined;
    this.go({ showsInlined: !showsInlined, picked: stays(picked) ? picked : ALL, merged: stays(merged) ? merged : ALL, path: path.filter(stays) });
  }

  /** Undoes one thing: what stands out, or else the zoom, or else the range. */
  escape() {
    const { picked, query, path, merged, range } = this.view;
    if (picked !== ALL) this.adjust({ picked: ALL });
    else if (query) this.adjust({ query: "" });
    else if (path.length > 0 || merged !== ALL) this.go({ path: [], merged: ALL });
    else if (range) this.go({ range: null, baseline: null });
  }

  /** @param {number} step -1 for the previous match, 1 for the next. */
  visitMatch(step) {
    const tour = (this.tour = this.tour?.goesOnIn(this.graph.scene) ? this.tour : new Tour(this.graph.scene)), from = tour.zoom;
    const match = tour.step(step);
    if (tour.zoom !== from) this[from === tour.base ? "go" : "adjust"]({ path: tour.zoom.path() });
    this.graph.moveTo(match);
  }

  /** The profile with the stacks that the rules make. */
  get shaped() {
    const { profile, view } = this, keys = [JSON.stringify(view.rules), view.foldsRecursion, view.showsInlined, view.inlinedSelf];
    return this.latest.shaped.get(keys, () => ({ ...profile, stacks: reshaped(profile, view) }));
  }

  /** The functions that the search has found. */
  get found() {
    const { query } = this.view;
    return this.latest.found.get([query], () => (query.trim() ? search(this.profile.functions, query) : null));
  }

  /** @returns {Scene} */
  makeScene() {
    const { profile, view, latest, shaped, found } = this, { range, picked, icicle } = view, baseline = range && view.baseline;
    const timed = latest.timed.get([spanText(range), spanText(baseline)], () => weighed(profile, { range, baseline }));
    const shape = [shaped, view.event, view.threads.join(), view.inverted, view.showsCommands, view.merged];
    const partition = latest.partition.get(shape, () => new Partition(shaped, view));
    const weigh = () => new Tree({ ...shaped, events: timed.events, stacks: shaped.stacks.with({ weights: timed.weights }) }, partition, view.event);
    const tree = latest.tree.get([partition, timed], weigh);
    const marked = latest.marked.get([found, picked], () => (picked === ALL ? found : new Uint8Array(profile.functions.length).fill(1, picked, picked + 1)));
    const stretch = range && baseline ? (range[1] - range[0]) / (baseline[1] - baseline[0]) : 1;
    const scale = profile.comparison || baseline ? { ...profile.scale, byCost: profile.comparison !== "share", stretch } : null;
    const measure = new Measure(timed.events[view.event], scale, scale ? view.side : AFTER);
    return { tree, zoom: tree.find(view.path, measure.side), measure, marked, icicle };
  }

  show() {
    const scene = this.makeScene(), { picked } = this.view;
    this.showControls(scene);
    this.showRules();
    this.showCrumbs(scene);
    this.showMatches(scene);
    showLegend(this.profile, scene.measure.scale);
    if (!byId("bottom").hidden) {
      this.table.show(scene, this.found, this.view);
      this.details.show(scene, picked === ALL ? scene.zoom.func : picked);
    }
    this.table.highlight(picked);
    this.timeline?.show(this.shaped, this.view, scene.marked);
    this.graph.show(scene);
    this.showStatus(this.graph.cursor);
    this.showVanished(scene);
    byId("tooltip").hidden = true;
  }

  /** @param {Scene} scene */
  showControls({ measure }) {
    const { view } = this, { name, totals } = measure.event, { side } = measure;
    const amounts = measure.scale ? [BEFORE, AFTER] : [AFTER];
    byId("summary").textContent = `${name}: ${amounts.map((each) => measure.amount(totals, each)).join(" → ")}`;
    byId("threads").textContent = `${choiceText(this.profile, view.threads)} ▾`;
    const values = { event: String(view.event), search: view.query, range: spanText(view.range), baseline: spanText(view.baseline) };
    for (const [id, value] of Object.entries(values)) if (inputById(id).value !== value) inputById(id).value = value;
    inputById("commands").checked = view.showsCommands;
    const disabled = { back: stepsTaken() === 0, compare: !view.range, closer: !view.range, whole: !view.range && !view.window };
    for (const [id, isOff] of Object.entries(disabled)) inputById(id).disabled = isOff;
    byId("sides").hidden = !measure.scale;
    byId("baseline").hidden = !view.range || !view.baseline;
    const pressed = {
      invert: view.inverted, inlined: view.showsInlined, icicle: view.icicle, fold: view.foldsRecursion, own: view.inlinedSelf,
      before: side === BEFORE, after: side === AFTER, list: !byId("bottom").hidden, time: !byId("timeline").hidden, compare: false,
    };
    for (const [id, isOn] of Object.entries(pressed)) byId(id).setAttribute("aria-pressed", String(isOn));
  }

  showRules() {
    const { rules } = this.view;
    byId("rules").replaceChildren(...rules.map((rule) => {
      const remove = () => this.go({ rules: rules.filter((other) => other !== rule) });
      return Object.assign(button(remove, element("bdi", "", ruleText(this.profile.functions, rule)), " ×"), { title: "Undo this" });
    }));
  }

  /** @param {Scene} scene */
  showCrumbs({ zoom }) {
    const { merged, inverted } = this.view, callers = zoom.lineage().slice(1);
    const named = callers.slice(-CRUMBS).flatMap((box) => {
      const { full, brief } = this.profile.functions[box.func];
      const prefix = merged === ALL || box.depth > 1 ? "" : inverted ? "all callers of " : "all calls of ";
      return ["›", Object.assign(button(() => this.zoom(box), prefix + brief), { title: full })];
    });
    const all = button(() => this.go({ path: [], merged: ALL }), "all");
    byId("crumbs").replaceChildren(all, callers.length > CRUMBS ? "› … " : "", ...named);
  }

  /** @param {Scene} scene */
  showMatches({ tree, zoom, measure, marked }) {
    const weights = marked && tree.matching(tree.root, marked), { side } = measure, { query, picked } = this.view;
    let text = !weights ? "" : weights.some(Boolean) ? `Matched: ${measure.brief(weights)}` : "No match";
    if (marked && weights?.some(Boolean) && zoom !== tree.root) {
      text += `; ${percentText(percent(tree.matching(zoom, marked)[side], zoom.weights[side]))} of the zoom`;
    }
    byId("matches").textContent = text;
    const isOfSearch = picked === ALL && weights?.some(Boolean);
    byId("matched").replaceChildren(...(isOfSearch ? ruleButtons("pattern", query.trim(), (rule) => this.addRule(rule)) : []));
  }

  /**
   * Widths are those of one side, so what only the other has is not drawn.
   * @param {Scene} scene
   */
  showVanished({ zoom, measure }) {
    const isAfter = measure.scale && measure.side === AFTER;
    let gone = 0;
    for (const { box } of isAfter ? this.graph.rows.slice(zoom.depth).flat().filter((placed) => !placed.narrow) : []) {
      for (const child of box.children ?? []) gone += child.weights[AFTER + 1] === 0 ? child.weights[BEFORE] : 0;
    }
    byId("vanished").hidden = gone === 0;
    byId("vanished").textContent = `Show what vanished: ${percentText(percent(gone, measure.event.totals[BEFORE]))} of before`;
  }

  /** @param {Box} box */
  showStatus(box) {
    const { measure } = this.graph.scene, func = this.profile.functions[box.func];
    const figures = box.weights.some(Boolean) ? measure.brief(box.weights) : "no samples: go back, or choose other threads or times";
    byId("status").replaceChildren(element("b", "", ...(func ? nameWithTags(func) : ["all"])), element("span", "", `: ${figures}`));
  }

  /**
   * The lines of a tooltip.
   * @param {Placed} placed
   */
  describe({ box, narrow }) {
    const { measure, zoom, tree } = this.graph.scene, { weights } = box, func = this.profile.functions[box.func];
    /** @type {(label: string, text: Node | string) => HTMLElement} */
    const line = (label, text) => element("div", "", element("span", "faint", label), " ", text);
    if (narrow) {
      const sum = noWeights();
      for (const child of narrow) child.weights.forEach((weight, index) => (sum[index] += weight));
      const heading = element("b", "", `${counted(narrow.length, "function")}, too narrow to draw`);
      return [heading, line("Total", measure.brief(sum)), line("Click", "to zoom into the widest")];
    }
    const lines = [element("b", "", ...(func ? nameWithTags(func) : ["all"]))];
    if (func?.binary) lines.push(line("Binary", func.binary));
    if (measure.scale) {
      lines.push(line("Before", measure.text(weights, BEFORE)), line("After", measure.text(weights, AFTER)));
      lines.push(line("Change", element("span", classOfChange(measure.realChange(weights)), measure.verdict(weights))));
    } else {
      lines.push(line("Total", measure.text(weights)));
    }
    const { self, inlinedSelf } = tree.own(box);
    if (self.some(Boolean)) lines.push(line("Self", measure.brief(self)));
    else if (func?.isInlined && inlinedSelf.some(Boolean)) lines.push(line("Self", `(${measure.brief(inlinedSelf)})`));
    if (zoom.depth > 0 && box.depth > zoom.depth) {
      lines.push(line("Zoom", percentText(percent(weights[measure.side], zoom.weights[measure.side]))));
    }
    if (func && func.full !== func.label) lines.push(element("div", "faint full", func.full));
    return lines;
  }
}
