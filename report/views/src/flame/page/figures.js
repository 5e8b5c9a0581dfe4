// Shares, times and changes, as numbers and as text.

const COUNT_FORMAT = new Intl.NumberFormat("en-US");

/** @returns {Weights} */
const noWeights = () => [0, 0, 0, 0];

/** @type {(sums: Float64Array, index: number) => Weights} */
const weightsAt = (sums, index) => [sums[4 * index], sums[4 * index + 1], sums[4 * index + 2], sums[4 * index + 3]];

/** @type {(part: number, whole: number) => number} */
const percent = (part, whole) => (whole ? (100 * part) / whole : 0);

/** @type {(weights: Weights, side: number) => number} */
const meanPeriod = (weights, side) => weights[side] / Math.max(weights[side + 1], 1);

/** @type {(share: number) => string} */
const percentText = (share) => (share > 0 && share < 0.005 ? "<0.01%" : `${share.toFixed(2)}%`);

/** @type {(count: number, noun: string) => string} */
const counted = (count, noun) => `${COUNT_FORMAT.format(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} nanoseconds */
function timeText(nanoseconds) {
  /** @type {[number, string][]} */
  const units = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]];
  const unit = units.find(([scale]) => nanoseconds >= scale);
  return unit ? `${(nanoseconds / unit[0]).toFixed(2)} ${unit[1]}` : `${nanoseconds} ns`;
}

/** @param {number} bytes */
function sizeText(bytes) {
  /** @type {[number, string][]} */
  const units = [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"]];
  const unit = units.find(([scale]) => bytes >= scale);
  return unit ? `${(bytes / unit[0]).toFixed(2)} ${unit[1]}` : counted(bytes, "byte");
}

/**
 * How two sides are compared. The cost of before is multiplied by `stretch`, where it was over another length of time.
 * @typedef {Scale & {byCost: boolean, stretch: number}} Comparison
 */

/** Puts weights in proportion to the totals of one event. */
class Measure {
  /**
   * @param {SampledEvent} event
   * @param {Comparison | null} scale
   * @param {number} side The one whose widths are drawn.
   */
  constructor(event, scale, side) {
    this.event = event;
    this.scale = scale;
    this.side = side;
  }

  /** What a change in cost is measured against: the total before, unless nothing ran then. */
  get whole() {
    return this.event.totals[BEFORE] || this.event.totals[AFTER] / (this.scale?.stretch ?? 1);
  }

  /** @param {Weights} weights */
  share(weights, side = this.side) {
    return percent(weights[side], this.event.totals[side]);
  }

  /** @param {Weights} weights */
  amount(weights, side = this.side) {
    const period = weights[side], samples = counted(weights[side + 1], "sample");
    if (this.event.quantity !== "count") return `${samples}, ${(this.event.quantity === "time" ? timeText : sizeText)(period)}`;
    return period === weights[side + 1] ? samples : `${samples}, ${counted(period, "event")}`;
  }

  /** @param {Weights} weights */
  text(weights, side = this.side) {
    return `${percentText(this.share(weights, side))}, ${this.amount(weights, side)}`;
  }

  /**
   * In percentage points: for a cost, of the total before.
   * @param {Weights} weights
   */
  change(weights) {
    if (this.scale?.byCost) return percent(weights[AFTER] / this.scale.stretch - weights[BEFORE], this.whole);
    return this.share(weights, AFTER) - this.share(weights, BEFORE);
  }

  /**
   * Of the change, as in diff/measure.rs.
   * @param {Weights} weights
   */
  variance(weights) {
    const { totals } = this.event, [, after, , before] = totals;
    if (this.scale?.byCost) {
      const periods = [AFTER, BEFORE].map((side) => this.event.grain ?? Math.max(meanPeriod(weights, side), meanPeriod(totals, side)));
      const { stretch } = this.scale, pooled = (weights[AFTER] + weights[BEFORE]) / (1 + stretch);
      return percent(pooled, this.whole) * percent(periods[0] / stretch + periods[1], this.whole);
    }
    const pooled = (this.share(weights, AFTER) * after + this.share(weights, BEFORE) * before) / (after + before);
    return pooled * (100 - pooled) * (1 / after + 1 / before);
  }

  /**
   * The change, or 0 if it is noise.
   * @param {Weights} weights
   */
  realChange(weights) {
    const change = this.change(weights);
    return this.scale && Math.abs(change) > this.scale.noise * Math.sqrt(this.variance(weights)) ? change : 0;
  }

  /** @param {Weights} weights */
  changeText(weights) {
    const points = this.change(weights);
    return `${points < 0 ? "−" : "+"}${Math.abs(points).toFixed(2)}`;
  }

  /**
   * One line, which in a comparison has both sides.
   * @param {Weights} weights
   */
  brief(weights) {
    if (!this.scale) return this.text(weights);
    const [before, after] = [BEFORE, AFTER].map((side) => percentText(this.share(weights, side)));
    return `${before} → ${after}, ${this.verdict(weights)}`;
  }

  /** @param {Weights} weights */
  verdict(weights) {
    const hasRatio = this.scale?.byCost && weights[BEFORE] > 0;
    const stretch = this.scale?.stretch ?? 1, times = weights[AFTER] / stretch / weights[BEFORE];
    const ratio = hasRatio ? `${times.toFixed(2)}× the cost${stretch === 1 ? "" : " per second"}, ` : "";
    return `${ratio}${this.changeText(weights)} points${this.realChange(weights) ? "" : ", within sampling noise"}`;
  }
}
