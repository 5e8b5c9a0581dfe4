// Finds the functions that a query means.

/** @type {WeakMap<Func, string>} All its names, without spaces. */
const haystacks = new WeakMap();

/** @type {(func: Func) => string[]} */
const namesOf = (func) => [...new Set([func.name, func.full, func.label, func.brief])];

/**
 * Text that some name holds is taken as it stands, so that `[unknown]` and `operator()` need no escapes. Spaces do
 * not count in it, and case counts only if the query has capitals.
 * @param {Func[]} functions
 * @param {string} query
 */
function search(functions, query) {
  const isExact = query !== query.toLowerCase(), text = query.replace(/\s/g, "");
  /** @type {(fits: (func: Func) => boolean) => Uint8Array} */
  const mark = (fits) => {
    const marked = Uint8Array.from(functions, (func) => Number(!func.isCommand && fits(func)));
    // A command would bring all of its samples into the share, so it matches only if no function does.
    return marked.includes(1) ? marked : Uint8Array.from(functions, (func) => Number(func.isCommand && fits(func)));
  };
  const literal = mark((func) => {
    const names = haystacks.get(func) ?? namesOf(func).map((name) => name.replace(/\s/g, "")).join("\n");
    haystacks.set(func, names);
    return (isExact ? names : names.toLowerCase()).includes(text);
  });
  if (literal.includes(1)) return literal;
  try {
    const pattern = new Pattern(query.trim(), isExact ? "" : "i");
    return mark((func) => namesOf(func).some((name) => pattern.test(name)));
  } catch {
    return literal;
  }
}
