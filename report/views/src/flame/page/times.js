// Ranges of time, and the weights that fall into them.

/** @typedef {[number, number]} Span Its end is not part of it. */

/** @type {Record<string, number>} */
const TIME_UNITS = { "": 1e9, s: 1e9, ms: 1e6, us: 1e3, µs: 1e3, ns: 1 };

/**
 * As `--time` takes it.
 * @param {Span | null} span
 */
const spanText = (span) => span?.map((time) => `${time / 1e9}s`).join(",") ?? "";

/**
 * @param {Span} span
 * @param {Clock} clock
 * @returns {Span}
 */
function onTicks([from, to], { tick }) {
  const first = Math.floor(from / tick);
  return [first * tick, Math.max(Math.ceil(to / tick), first + 1) * tick];
}

/**
 * @param {string} text
 * @param {Clock | null} clock
 */
function parseSpan(text, clock) {
  const ends = text.toLowerCase().split(/[,–]/).map((end) => {
    const [, number, unit] = /^\s*([\d.]+)\s*(\S*)\s*$/.exec(end) ?? [];
    return Math.round(Number(number) * TIME_UNITS[unit]);
  });
  return clock && ends.length === 2 && ends[0] < ends[1] ? onTicks([ends[0], ends[1]], clock) : null;
}

/**
 * From the first spell to the end of the last.
 * @param {Spells} spells
 * @param {Clock} clock
 */
function extentOf({ time, period, samples }, clock) {
  let from = Infinity, to = 0;
  for (let spell = 0; spell < time.length; spell++) {
    from = Math.min(from, time[spell]);
    to = Math.max(to, time[spell] + (samples[spell] ? clock.tick : period[spell]));
  }
  return onTicks([from, to], clock);
}

/**
 * The weights of each stack and the totals of each event, as `--time` would make them. Of a wait, only its part counts.
 * @param {Profile} profile
 * @param {{range: Span | null, baseline: Span | null}} spans
 */
function weighed({ stacks, spells, events }, { range, baseline }) {
  if (!range) return { weights: stacks.weights, events };
  const totals = events.map(noWeights);
  spells.weights.fill(0);
  addSpells(stacks, spells, range, AFTER, totals);
  if (baseline) addSpells(stacks, spells, baseline, BEFORE, totals);
  return { weights: spells.weights, events: events.map((event, number) => ({ ...event, totals: totals[number] })) };
}

/**
 * @param {Stacks} stacks
 * @param {Spells} spells
 * @param {Span} span
 * @param {number} side
 * @param {Weights[]} totals
 */
function addSpells({ count: stackCount, event }, { first, time, period, samples, weights }, [from, to], side, totals) {
  const sums = new Float64Array(2 * totals.length);
  for (let stack = 0; stack < stackCount; stack++) {
    let sum = 0, count = 0;
    for (let spell = first[stack], end = first[stack + 1]; spell < end && time[spell] < to; spell++) {
      const part = samples[spell] ? period[spell] : Math.min(time[spell] + period[spell], to) - Math.max(time[spell], from);
      if (samples[spell] ? time[spell] < from : part <= 0) continue;
      sum += part;
      count += samples[spell] || 1;
    }
    sums[2 * event[stack]] += weights[4 * stack + side] = sum;
    sums[2 * event[stack] + 1] += weights[4 * stack + side + 1] = count;
  }
  totals.forEach((total, number) => total.splice(side, 2, sums[2 * number], sums[2 * number + 1]));
}
