// The pane beside the table: one function's full name, its callers, and its source with the cost of each line.

/** So many callers are listed. */
const CALLERS_LISTED = 8;
/** So many lines are shown before the first that has samples, and after the last. */
const LINES_AROUND = 3;

/**
 * @typedef {{pick: (func: number) => void, merge: (func: number) => void, add: (rule: Rule) => void}} DetailActions
 * @typedef {{self: Weights, total: Weights, lastStack: number}} Cost
 */

/**
 * The cost of each of a function's sites, and of each site that calls it. A stack counts once for each.
 * @param {Scene} scene
 * @param {number} func
 */
function costsOf({ tree, zoom }, func) {
  const { stacks, sites } = tree.profile, { frames, start } = stacks;
  /** @type {Map<number, Cost>[]} */
  const [lines, callers] = [new Map(), new Map()];
  /** @type {(costs: Map<number, Cost>, key: number, stack: number) => Cost} */
  const add = (costs, key, stack) => {
    let cost = costs.get(key);
    if (!cost) costs.set(key, (cost = { self: noWeights(), total: noWeights(), lastStack: -1 }));
    if (cost.lastStack !== stack) stacks.addTo(stack, cost.total);
    cost.lastStack = stack;
    return cost;
  };
  const isInlined = tree.profile.functions[func].isInlined;
  for (const stack of tree.stacksOf(zoom)) {
    const leaf = start[stack + 1] - 1, own = leaf - stacks.own[stack];
    for (let frame = start[stack]; frame <= leaf; frame++) {
      if (sites.func[frames[frame]] !== func) continue;
      const cost = add(lines, frames[frame], stack);
      if (frame === own || (isInlined && frame === leaf)) stacks.addTo(stack, cost.self);
      if (frame > start[stack]) add(callers, frames[frame - 1], stack);
    }
  }
  return { lines, callers };
}

/**
 * @param {Rule["kind"]} kind
 * @param {string} value
 * @param {(rule: Rule) => void} add
 */
function ruleButtons(kind, value, add) {
  const meanings = {
    focus: "Keep only the samples that have it in their stacks",
    hide: "Leave it out, and count its own samples for its callers",
    collapse: kind === "function" ? "Let it take the place of all that it calls" : "Keep only the frames by which it is entered",
  };
  return VERBS.map((verb) => {
    const made = button(() => add({ verb, kind, value }), verb[0].toUpperCase() + verb.slice(1));
    return Object.assign(made, { className: `${verb} ${kind}`, title: meanings[verb] });
  });
}

class Details {
  /** @param {DetailActions} actions */
  constructor(actions) {
    this.actions = actions;
    /** @type {unknown[]} What it shows now. */
    this.subject = [];
  }

  /**
   * @param {Scene} scene
   * @param {number} func
   */
  show(scene, func) {
    const pane = byId("details"), { actions } = this, subject = [scene.zoom, scene.measure.side, func];
    const about = scene.tree.profile.functions[func];
    pane.hidden = !about || about.isCommand;
    if (pane.hidden || subject.every((part, at) => part === this.subject[at])) return;
    this.subject = subject;
    const { lines, callers } = costsOf(scene, func);
    const merge = Object.assign(button(() => actions.merge(func), "Merge"), { title: "Merge all its calls (m)" });
    const ofLibrary = about.binary ? [element("span", "faint", about.binary), ...ruleButtons("library", about.binary, actions.add)] : [];
    pane.replaceChildren(
      element("h2", "", element("bdi", "", about.full)),
      element("div", "actions", element("span", "", ...ruleButtons("function", String(func), actions.add), merge), element("span", "", ...ofLibrary)),
      ...this.listCallers(scene, callers),
      ...Details.listSource(scene, lines),
    );
    pane.scrollTop = 0;
  }

  /**
   * @param {Scene} scene
   * @param {Map<number, Cost>} costs
   */
  listCallers({ tree, measure }, costs) {
    const { functions, sites, files } = tree.profile, { side } = measure;
    const sorted = [...costs].sort((a, b) => b[1].total[side] - a[1].total[side] || a[0] - b[0]);
    const rows = sorted.slice(0, CALLERS_LISTED).map(([site, { total }]) => {
      const caller = functions[sites.func[site]], file = files[sites.file[site]];
      const name = Object.assign(button(() => this.actions.pick(sites.func[site]), ...nameWithTags(caller)), { title: caller.full });
      return element("div", "", Details.share(measure, total), name, element("span", "faint", file ? `${file.name}:${sites.line[site]}` : ""));
    });
    const rest = sorted.length - CALLERS_LISTED;
    if (rest > 0) rows.push(element("div", "faint", `and ${COUNT_FORMAT.format(rest)} more: Merge and Inverted show them all`));
    return rows.length > 0 ? [element("h3", "", "Called by"), element("div", "callers", ...rows)] : [];
  }

  /**
   * @param {Scene} scene
   * @param {Map<number, Cost>} costs
   */
  static listSource({ tree, measure }, costs) {
    const { sites, files, comparison } = tree.profile;
    /** @type {Map<number, Map<number, Cost>>} */
    const byFile = new Map();
    for (const [site, cost] of [...costs].sort((a, b) => b[1].total[measure.side] - a[1].total[measure.side])) {
      if (sites.file[site] >= 0) byFile.set(sites.file[site], (byFile.get(sites.file[site]) ?? new Map()).set(sites.line[site], cost));
    }
    const absence = comparison ? "A comparison of two recordings has no lines." : "It has no lines: build it with -g, or install its debug symbols.";
    if (byFile.size === 0) return [element("p", "faint", absence)];
    return [...byFile].flatMap(([number, lines]) => {
      const { name, note, lines: texts } = files[number], shown = new Set(lines.keys());
      const [first, last] = [Math.min(...shown), Math.max(...shown)];
      for (const line of Object.keys(texts).map(Number)) {
        if (line >= first - LINES_AROUND && line <= last + LINES_AROUND) shown.add(line);
      }
      const rows = [...shown].sort((a, b) => a - b).map((line) => {
        const cost = lines.get(line), figures = [cost?.self, cost?.total].map((weights) => Details.share(measure, weights));
        const text = element("code", "", line === 0 ? "(code that the compiler made up)" : texts[line] ?? "");
        return element("div", line > first && !shown.has(line - 1) ? "after-gap" : "", ...figures, element("span", "faint", String(line)), text);
      });
      const head = element("div", "faint", element("span", "share", "Self"), element("span", "share", "Total"));
      return [element("h3", "", name), ...(note ? [element("p", "note", note)] : []), element("div", "source", head, ...rows)];
    });
  }

  /**
   * @param {Measure} measure
   * @param {Weights | undefined} weights
   */
  static share(measure, weights) {
    if (!weights?.some(Boolean)) return element("span", "share");
    const cell = Object.assign(element("span", "share", percentText(measure.share(weights))), { title: measure.brief(weights) });
    cell.style.setProperty("--share", `${measure.share(weights)}%`);
    return cell;
  }
}
