// Turns sums into percent and rates, and compares a selection with its base.
//
// The arithmetic is that of src/query/diff.rs, so the page and `profiler diff` agree on what is
// noise. It is repeated here because a file compares whatever is filtered, with no server.

import { formatPercent } from "./format.js";
import { divisorOf } from "./unit.js";

/** @import { Profile, Sum } from "./profile.js" */

const STANDARD_ERRORS = 3;

/** @param {number} top @param {number} bottom */
export const ratio = (top, bottom) => (bottom > 0 ? top / bottom : 0);

export class Measure {
  /** @param {Profile} profile @param {boolean} absolute Whether to compare rates, not shares. */
  constructor({ root, sides, unit }, absolute) {
    const whole = root.total;
    const values = [whole.value, whole.baseValue];
    const samples = [whole.samples, whole.baseSamples];
    this.absolute = absolute;
    this.unit = unit;
    this.values = values;
    this.hasWaits = whole.waits > 0;
    this.times = sides.map((side) => divisorOf(unit, side.seconds));
    this.divisors = absolute ? this.times : values;
    /** A side with nothing to divide by cannot be compared. */
    this.compares = sides.length === 2 && this.divisors.every((divisor) => divisor > 0);
    this.thinnings = sides.map((side) => side.thinning);
    /** What one sample of each side is worth. */
    this.grains = sides.map((side, at) => {
      const mean = Math.floor(ratio(values[at], samples[at])) || side.period;
      const sample = unit.isReadWhole ? 0 : mean;
      return ratio(sample + side.thinning, this.divisors[at]);
    });
  }

  /** @param {Sum} sum */
  percent(sum) {
    return 100 * ratio(sum.value, this.values[0]);
  }

  /** @param {Sum} sum */
  rate(sum) {
    return ratio(sum.value, this.times[0]);
  }

  /** A comparison adds both sides, so that what has gone still has a width. @param {Sum} sum */
  width(sum) {
    if (!this.compares) return sum.value;
    return sum.value / this.divisors[0] + sum.baseValue / this.divisors[1];
  }

  /** In percent of the total, or in the unit. @param {Sum} sum */
  change(sum) {
    const [divisor, baseDivisor] = this.divisors;
    const unit = this.absolute ? 1 : 100;
    const own = unit * ratio(sum.value, divisor);
    const base = unit * ratio(sum.baseValue, baseDivisor);
    const pooled = ratio(sum.value + sum.baseValue, divisor + baseDivisor);
    const spread = this.absolute ? pooled : pooled * Math.max(1 - pooled, 0);
    const grains = this.unit.hasWeights ? this.#grainsOfRow(sum, pooled) : this.grains;
    const grain = grains.reduce((a, b) => a + b);
    const noise = unit * (STANDARD_ERRORS * Math.sqrt(spread * grain) + Math.max(...grains));
    return { own, base, growth: own - base, noise, isNoise: Math.abs(own - base) <= noise };
  }

  /** A side without samples in the row goes by the other. @param {Sum} sum @param {number} pooled */
  #grainsOfRow(sum, pooled) {
    const means = [ratio(sum.value, sum.samples), ratio(sum.baseValue, sum.baseSamples)];
    return this.grains.map((grain, at) => {
      const mean = Math.floor(means[at] || means[1 - at]);
      const own = mean ? ratio(mean + this.thinnings[at], this.divisors[at]) : grain;
      return this.absolute ? own : own + pooled * (grain - own);
    });
  }

  /** One side of a change. @param {number} amount */
  format(amount) {
    return this.absolute ? this.unit.format(amount) : formatPercent(amount);
  }

  /** A growth, with its sign. @param {number} growth */
  formatGrowth(growth) {
    return (growth < 0 ? "−" : "+") + this.#formatChange(Math.abs(growth));
  }

  /** @param {number} noise */
  formatNoise(noise) {
    return `±${this.#formatChange(noise)}`;
  }

  /** @param {number} size */
  #formatChange(size) {
    if (this.absolute && this.unit.perSecond <= 1) return this.unit.format(size);
    return size.toFixed(this.absolute ? 3 : 2);
  }

  /** The class that colours a change. @param {Sum} sum */
  trend(sum) {
    const { growth, isNoise } = this.change(sum);
    return isNoise ? "noise" : growth > 0 ? "grew" : "shrank";
  }
}
