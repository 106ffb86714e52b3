// Answers from the profile in a stand-alone file, filtering as the daemon would.

import { compileMatchers, compilePattern, parseMatcher } from "./matchers.js";
import { ratio } from "./measure.js";

/** @import { Answer, Label } from "./daemon.js" */
/** @import { PageData } from "./profile.js" */
/** @import { View } from "./view.js" */

const VALUES_NAMED = 10;

export class Embedded {
  /** @param {PageData} data */
  constructor(data) {
    this.data = data;
  }

  /** The host, if every sample is of one. */
  get node() {
    const nodes = new Set(this.data.labels.flatMap((labels) => labels.node ?? []));
    return nodes.size === 1 ? [...nodes][0] : "";
  }

  /** @param {View} view @returns {Promise<Answer>} */
  async profile(view) {
    const sides = this.#filtered(view);
    const hints = sides[0].rows.length ? [] : await this.#whyEmpty(view);
    return { data: { ...this.data, sides }, summaries: [], hints };
  }

  /** @param {View} view */
  async #whyEmpty(view) {
    if (!this.data.sides[0].rows.length)
      return [
        this.data.event === "cpu-clock"
          ? "Nothing ran on a CPU for long enough to be sampled."
          : "The event had no sample.",
      ];
    const labels = await this.labels({ ...view, where: [], focus: "", ignore: "" });
    const keys = new Set(view.where.map((matcher) => parseMatcher(matcher)?.key));
    const hints = [...keys].map((key) => {
      const values = labels.find((label) => label.key === key)?.values;
      const named = values?.slice(0, VALUES_NAMED).map(({ value }) => `"${value}"`);
      return named
        ? `The largest values of ${key} are ${named.join(", ")}.`
        : `There is no label ${key}. There are: ${labels.map((l) => l.key).join(", ") || "none"}.`;
    });
    return ["No sample passes the filters.", ...hints];
  }

  /** @param {View} view @returns {Promise<Label[]>} */
  async labels(view) {
    const bySet = this.data.labels.map(() => 0);
    let total = 0;
    for (const [, set, , value] of this.#filtered(view)[0].rows) {
      if (set < bySet.length) bySet[set] += value;
      total += value;
    }
    /** @type {Map<string, Map<string, number>>} */
    const keys = new Map();
    this.data.labels.forEach((labels, set) => {
      for (const [key, value] of bySet[set] ? Object.entries(labels) : []) {
        const values = keys.get(key) ?? new Map();
        keys.set(key, values.set(value, (values.get(value) ?? 0) + bySet[set]));
      }
    });
    return [...keys].sort().map(([key, sums]) => {
      const values = [...sums].sort((a, b) => b[1] - a[1]);
      const row = (/** @type {[string, number]} */ [value, sum]) => {
        return { value, amount: { percent: 100 * ratio(sum, total) } };
      };
      return { key, values: values.map(row) };
    });
  }

  /** @param {View} view */
  #filtered({ where, focus, ignore }) {
    if (!where.length && !focus && !ignore) return this.data.sides;
    const passes = compileMatchers(where);
    const sets = (this.data.labels.length ? this.data.labels : [{}]).map(passes);
    const focused = focus ? this.#reaches("focus", focus) : null;
    const ignored = ignore ? this.#reaches("ignore", ignore) : null;
    // Nothing is known of a lost sample, so no filter can be said to keep it.
    const lost = this.#reaches("lost", "^\\[lost: ");
    return this.data.sides.map((side) => {
      const rows = side.rows.filter(([node, set]) => {
        return sets[set] && focused?.[node] !== false && !ignored?.[node] && !lost[node];
      });
      return { ...side, rows };
    });
  }

  /** For each node, whether a function on the way to it matches. @param {string} what @param {string} source */
  #reaches(what, source) {
    const { strings, symbols, nodes } = this.data.tree;
    const pattern = compilePattern(`${what} "${source}"`, source);
    const matches = symbols.map(([at, kind]) => {
      const name = strings[at];
      const bare = kind === "kernel" && pattern.test(name.replace(/_\[k\]$/, ""));
      return kind !== "process" && (bare || pattern.test(name));
    });
    const reached = [false];
    for (const [parent, symbol] of nodes) reached.push(reached[parent] || matches[symbol]);
    return reached;
  }
}
