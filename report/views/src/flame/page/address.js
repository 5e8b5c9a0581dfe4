// Keeps the view in the page's address, so that Back, a reload and a link all return to it.

/**
 * All that the user has chosen.
 * @typedef {ReturnType<typeof firstView>} View
 */

/** @param {Profile} profile */
function firstView({ firstEvent, reverse, icicle, events, comparison }) {
  return {
    event: firstEvent,
    side: events[firstEvent].totals[AFTER] > 0 || !comparison ? AFTER : BEFORE,
    /** @type {number[]} None stands for all. */
    threads: [],
    range: /** @type {Span | null} */ (null),
    /** What the range is compared with. */
    baseline: /** @type {Span | null} */ (null),
    /** The part of the timeline that is in sight. */
    window: /** @type {Span | null} */ (null),
    /** @type {Rule[]} */
    rules: [],
    foldsRecursion: false,
    showsInlined: true,
    inlinedSelf: false,
    showsCommands: true,
    inverted: reverse,
    icicle,
    /** The function that every stack begins at, or ALL. */
    merged: ALL,
    /** @type {number[]} The functions that lead to the zoomed box. */
    path: [],
    query: "",
    /** The function that is chosen in the table. */
    picked: ALL,
    /** @type {number[]} How far the graph and the table are scrolled, or nothing for where they start by themselves. */
    scroll: [],
  };
}

/**
 * @param {View} view
 * @param {View} first
 */
function addressOf(view, first) {
  const fields = new URLSearchParams();
  for (const [key, value] of Object.entries(view)) {
    if (key === "rules" || JSON.stringify(value) === JSON.stringify(first[/** @type {keyof View} */ (key)])) continue;
    const isSpan = ["range", "baseline", "window"].includes(key);
    fields.set(key, isSpan ? spanText(/** @type {Span} */ (value)) : Array.isArray(value) ? value.join(".") : String(value));
  }
  for (const { verb, kind, value } of view.rules) fields.append(verb, `${kind}:${value}`);
  return `#${String(fields).replaceAll("%2C", ",").replaceAll("%3A", ":")}`;
}

/**
 * What the address gets wrong stays as it is at first.
 * @param {Profile} profile
 * @param {string} address
 * @returns {View}
 */
function viewAt(profile, address) {
  const fields = new URLSearchParams(address.slice(1)), view = firstView(profile), functions = profile.functions.length;
  /** @type {(text: string | null, limit: number) => number[]} */
  const numbers = (text, limit) => (text?.split(".") ?? []).filter((word) => /^\d+$/.test(word) && Number(word) < limit).map(Number);
  for (const key of /** @type {const} */ (["foldsRecursion", "showsInlined", "inlinedSelf", "showsCommands", "inverted", "icicle"])) {
    if (fields.has(key)) view[key] = fields.get(key) === "true";
  }
  for (const key of /** @type {const} */ (["range", "baseline", "window"])) view[key] = parseSpan(fields.get(key) ?? "", profile.clock);
  for (const [key, text] of fields) {
    const verb = VERBS.find((known) => known === key), [, kind, value] = /^(function|library|pattern):(.*)$/s.exec(text) ?? [];
    const isSound = kind === "function" ? numbers(value, functions).join() === value : kind;
    if (verb && isSound && value) view.rules.push({ verb, kind: /** @type {Rule["kind"]} */ (kind), value });
  }
  return {
    ...view,
    event: numbers(fields.get("event"), profile.events.length)[0] ?? view.event,
    side: fields.has("side") ? (fields.get("side") === String(BEFORE) ? BEFORE : AFTER) : view.side,
    threads: numbers(fields.get("threads"), profile.threads.length),
    merged: numbers(fields.get("merged"), functions)[0] ?? ALL,
    path: numbers(fields.get("path"), functions),
    query: fields.get("query") ?? "",
    picked: numbers(fields.get("picked"), functions)[0] ?? ALL,
    scroll: numbers(fields.get("scroll"), Infinity),
  };
}

/**
 * @param {string} address
 * @param {boolean} isNewStep Whether Back returns to the address before.
 */
function writeAddress(address, isNewStep) {
  try {
    if (isNewStep) history.pushState(stepsTaken() + 1, "", address);
    else history.replaceState(stepsTaken(), "", address);
  } catch {
    // Browsers refuse an address that changes too often, and one within a sandbox. The page works without it.
  }
}

/** How often Back stays in this page. */
const stepsTaken = () => Number(history.state) || 0;
