// Regular expressions whose time grows only with the length of a name. The browser's own backtrack, and can take hours.
// They are left to check the syntax, and to match single characters.

/** Counted repeats can make a short pattern enormous. */
const MOST_STEPS = 5000;
/** The cache of states starts over beyond this many. */
const MOST_STATES = 2000;
const TOKEN = /\\(?:x[\da-fA-F]{2}|u[\da-fA-F]{4}|.)|\[(?:\\.|[^\\\]])*\]|\((?:\?:)?|(?:[*+?]|\{\d+(?:,\d*)?\})\??|./gs;

/**
 * @typedef {{id: number, takes?: RegExp, anchor?: string, next: Step[]}} Step One without either is a fork.
 * @typedef {(next: Step) => Step} Piece Gives the steps that match a part of the pattern, and then go on to `next`.
 * @typedef {{steps: Step[], last: string, moves: Map<number, State>}} State `last` is a character like the one before.
 */

/** @type {(character: string) => boolean} */
const isOfWord = (character) => /\w/.test(character);

class Pattern {
  /**
   * It throws if `source` is no pattern, or looks around or back.
   * @param {string} source
   * @param {string} flags
   */
  constructor(source, flags) {
    this.flags = new RegExp(source, flags).flags;
    this.tokens = [...(source.match(TOKEN) ?? [])].reverse();
    this.count = 0;
    this.goal = this.step({ next: [] });
    this.entry = this.alternatives()(this.goal);
    /** @type {Map<string, State>} */
    this.states = new Map();
    /** @type {State} */
    this.matched = { steps: [], last: "", moves: new Map() };
  }

  /**
   * @param {Omit<Step, "id">} step
   * @returns {Step}
   */
  step(step) {
    if (this.count === MOST_STEPS) throw new RangeError("the pattern is too large");
    return { ...step, id: this.count++ };
  }

  /** @returns {Piece} */
  alternatives() {
    /** @type {Piece[][]} */
    const branches = [[]];
    for (let token = this.tokens.pop(); token !== undefined && token !== ")"; token = this.tokens.pop()) {
      if (token === "|") branches.push([]);
      else branches[branches.length - 1].push(this.repeated(this.atom(token)));
    }
    return (next) => this.step({ next: branches.map((pieces) => pieces.reduceRight((rest, piece) => piece(rest), next)) });
  }

  /**
   * @param {string} token
   * @returns {Piece}
   */
  atom(token) {
    if (token.startsWith("(")) return this.alternatives();
    if (["^", "$", "\\b", "\\B"].includes(token)) return (next) => this.step({ anchor: token, next: [next] });
    if (/^\\[1-9k]/.test(token)) throw new SyntaxError("the pattern refers back");
    const takes = new RegExp(token, this.flags);
    return (next) => this.step({ takes, next: [next] });
  }

  /**
   * @param {Piece} piece
   * @returns {Piece}
   */
  repeated(piece) {
    const [, sign, from, comma, to] = /^(?:([*+?])|\{(\d+)(,?)(\d*)\})/.exec(this.tokens.at(-1) ?? "") ?? [];
    if (!sign && !from) return piece;
    this.tokens.pop();
    const least = sign ? Number(sign === "+") : Number(from);
    const most = sign === "?" ? 1 : sign || (comma && !to) ? Infinity : Number(to || from);
    return (next) => {
      let first = next;
      if (most === Infinity) {
        first = this.step({ next: [next] });
        first.next.push(piece(first));
      }
      for (let count = least; count < most && most < Infinity; count++) first = this.step({ next: [piece(first), next] });
      for (let count = 0; count < least; count++) first = piece(first);
      return first;
    };
  }

  /**
   * @param {Step[]} steps
   * @param {string} last
   */
  state(steps, last) {
    const key = `${last}${steps.map((step) => step.id).sort()}`, state = this.states.get(key) ?? { steps, last, moves: new Map() };
    this.states.set(key, state);
    return state;
  }

  /**
   * @param {State} state
   * @param {string} character Empty at the end of the text.
   */
  move({ steps, last }, character) {
    const isEdge = isOfWord(last) !== isOfWord(character);
    /** @type {Record<string, boolean>} */
    const holds = { "^": last === "", $: character === "", "\\b": isEdge, "\\B": !isEdge };
    const reached = new Set([this.entry, ...steps]), ahead = new Set();
    for (const { takes, anchor, next } of reached) {
      const set = takes ? character && takes.test(character) && ahead : (!anchor || holds[anchor]) && reached;
      if (set) next.forEach((step) => set.add(step));
    }
    return reached.has(this.goal) ? this.matched : this.state([...ahead], isOfWord(character) ? "a" : " ");
  }

  /** @param {string} text */
  test(text) {
    if (this.states.size > MOST_STATES) this.states.clear();
    let state = this.state([], "");
    for (let at = 0; at <= text.length && state !== this.matched; at++) {
      const code = at < text.length ? text.charCodeAt(at) : -1;
      let next = state.moves.get(code);
      if (!next) state.moves.set(code, (next = this.move(state, text.charAt(at))));
      state = next;
    }
    return state === this.matched;
  }
}
