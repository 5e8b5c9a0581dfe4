// Focus, hide, collapse and fold, with the meanings that reshape.rs gives the flags of those names.

const VERBS = /** @type {const} */ (["focus", "hide", "collapse"]);

/**
 * @typedef {{verb: typeof VERBS[number], kind: "function" | "library" | "pattern", value: string}} Rule
 * @typedef {{rules: Rule[], foldsRecursion: boolean, showsInlined: boolean, inlinedSelf: boolean}} Reshape
 */

/**
 * @param {Func[]} functions
 * @param {Rule} rule
 */
function functionsOf(functions, { kind, value }) {
  const found = kind === "pattern" ? search(functions, value) : null;
  /** @type {(func: Func, number: number) => boolean} */
  const fits = (func, number) => (found ? found[number] === 1 : kind === "library" ? func.binary === value : String(number) === value);
  // Nothing may pass a cut stack off as a whole one.
  return functions.map((func, number) => !func.isCommand && func.name !== "[cut stack]" && fits(func, number));
}

/**
 * @param {Func[]} functions
 * @param {Rule} rule
 */
function ruleText(functions, { verb, kind, value }) {
  return `${verb} ${kind === "function" ? functions[Number(value)].label : kind === "pattern" ? `/${value}/` : value}`;
}

/**
 * What the rules say of each function.
 * @param {Func[]} functions
 * @param {Rule[]} rules
 */
function traitsOf(functions, rules) {
  const [isHidden, swallows, run] = VERBS.map(() => new Uint32Array(functions.length));
  /** @type {boolean[][]} */
  const focuses = [];
  rules.forEach((rule, place) => {
    const fitting = functionsOf(functions, rule);
    if (rule.verb === "focus") focuses.push(fitting);
    const column = rule.verb === "hide" ? isHidden : rule.kind === "function" ? swallows : run;
    fitting.forEach((fits, func) => fits && rule.verb !== "focus" && (column[func] ||= place + 1));
  });
  return { focuses, isHidden, swallows, run };
}

/**
 * @param {Profile} profile
 * @param {Reshape} reshape
 * @returns {Stacks}
 */
function reshaped({ stacks, functions, sites }, { rules, foldsRecursion, showsInlined, inlinedSelf }) {
  if (rules.length === 0 && !foldsRecursion && showsInlined && !inlinedSelf) return stacks;
  const { focuses, isHidden, swallows, run } = traitsOf(functions, rules), { count } = stacks;
  const { frames, start, own } = new Stacks({ stackCount: count, frameCount: stacks.frames.length }, sites.func.length);
  const isInlined = Uint8Array.from(functions, (func) => Number(func.isInlined));
  const mayFold = Uint8Array.from(functions, (func) => Number(foldsRecursion && !func.isUnnamed));
  /** For each function, its place in `kept` when it was last there. */
  const depths = new Uint32Array(functions.length);
  /** @type {(frame: number) => number} */
  const funcAt = (frame) => sites.func[stacks.frames[frame]];
  /** @type {(focus: boolean[], from: number, to: number) => boolean} */
  const has = (focus, from, to) => {
    while (from < to && !focus[funcAt(from)]) from++;
    return from < to;
  };
  /** @type {number[]} Places in the old frames. */
  const kept = [];
  for (let stack = 0, end = 0; stack < count; start[++stack] = end) {
    let from = stacks.start[stack], size = 0;
    const to = stacks.start[stack + 1], oldOwn = to - 1 - stacks.own[stack];
    if (from === to || !focuses.every((focus) => has(focus, from, to))) continue;
    if (functions[funcAt(from)].isCommand) frames[end++] = stacks.frames[from++];
    for (let frame = from; frame < to; frame++) {
      const func = funcAt(frame);
      // In a comparison, a function that is inlined only in some places stays.
      if (isHidden[func] || (!showsInlined && isInlined[func] && frame !== oldOwn)) continue;
      if (run[func] && size > 0 && run[funcAt(kept[size - 1])] === run[func]) continue;
      if (mayFold[func] && depths[func] < size && funcAt(kept[depths[func]]) === func) size = depths[func];
      depths[func] = size;
      kept[size++] = frame;
      if (swallows[func]) break;
    }
    let place = size - 1;
    while (place > 0 && kept[place] !== oldOwn && (kept[place] > oldOwn || isInlined[funcAt(kept[place])])) place--;
    while (inlinedSelf && place + 1 < size && isInlined[funcAt(kept[place + 1])]) place++;
    own[stack] = size - 1 - place;
    for (let at = 0; at < size; at++) frames[end++] = stacks.frames[kept[at]];
    if (size === 0) frames[end++] = sites.func.length - 1;
  }
  return stacks.with({ frames, start, own });
}
