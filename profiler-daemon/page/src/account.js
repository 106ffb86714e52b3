// What the profile covers, and what became of every tick in its range. Losses and cut stacks are
// always on the line itself; the reasons are a click away.

import { button, el, fill, keepingFocus, part } from "./dom.js";
import { formatCount, formatDuration, formatPercent, formatRange, secondsOf } from "./format.js";
import { ratio } from "./measure.js";
import { divisorOf, unitOf } from "./unit.js";

/** @import { Answer } from "./daemon.js" */
/** @import { Ledger } from "./profile.js" */

/** Skipped ticks are an estimate, so a smaller part of all ticks is shown only in the ledger. */
const NOTABLE_SKIPS = 0.01;

/** @param {Record<string, number>} reasons */
const sumOfReasons = (reasons) => Object.values(reasons).reduce((a, b) => a + b, 0);

/** @param {Answer | null} answer */
export function showAccount(answer) {
  const sides = answer?.data.sides ?? [];
  const titles = sides.length > 1 ? ["Selection", "Base"] : [""];
  const lines = sides.map(({ start, seconds, ledger, rows }, at) => {
    const range = answer?.summaries[at]?.range;
    const when = range
      ? formatRange(secondsOf(range.since), secondsOf(range.until))
      : `From ${formatRange(secondsOf(start))}`;
    const [samples, value] = [2, 3].map((column) =>
      rows.reduce((sum, row) => sum + row[column], 0),
    );
    const unit = unitOf(answer?.data ?? { event: "", unit: "" });
    const rate = `${unit.format(ratio(value, divisorOf(unit, seconds)))} ${unit.name}`.trim();
    const total = unit.perSecond === 1 ? `${formatCount(value)} in all, ${rate}` : rate;
    const [lost, cut] = [ledger.lost, ledger.walks.cut].map(sumOfReasons);
    const [skipped, throttled] = [ledger.missed_ticks, ledger.throttled_ticks];
    /** @param {number} count @param {number} whole @param {string} what */
    const verdict = (count, whole, what) => {
      const text = count
        ? `${formatCount(count)} ${what} (${formatPercent(100 * ratio(count, whole))})`
        : `none ${what}`;
      return button(count ? "badge warn" : "badge", () => part("ledger").showPopover(), text);
    };
    return el(
      "div",
      "",
      titles[at] && el("span", `side ${titles[at].toLowerCase()}`, titles[at]),
      (range || seconds > 0) && el("span", "range", when),
      answer?.data.event !== "cpu-clock" && el("span", "strong", answer?.data.event),
      el("span", "samples strong", formatCount(samples, "sample")),
      (range || seconds > 0) && el("span", "", `${total} over ${formatDuration(seconds)}`),
      el(
        "span",
        "verdicts",
        verdict(lost, ledger.recorded + lost, "lost"),
        verdict(cut, ledger.recorded, "cut"),
        skipped >= NOTABLE_SKIPS * ledger.fired &&
          skipped > 0 &&
          verdict(skipped, ledger.fired + skipped, "ticks skipped"),
        throttled > 0 && verdict(throttled, ledger.fired + throttled, "ticks throttled"),
        ledger.multiplexed > 0 && verdict(ledger.multiplexed, ledger.recorded, "scaled"),
      ),
    );
  });
  keepingFocus(part("account"), () => fill(part("account"), ...lines));
  fill(part("ledger-tables"), ...sides.map(({ ledger }, at) => ledgerTable(ledger, titles[at])));
}

/** @param {Ledger} ledger @param {string} title */
function ledgerTable(ledger, title) {
  const { fired, recorded, idle, out_of_scope, lost, missed_ticks, throttled_ticks, walks } =
    ledger;
  /** @param {number} depth @param {string} name @param {number} count */
  const row = (depth, name, count) => {
    return el("tr", `depth-${depth}`, el("th", "", name), el("td", "", formatCount(count)));
  };
  /** @param {number} depth @param {string} name @param {Record<string, number>} reasons */
  const withReasons = (depth, name, reasons) => {
    const sorted = Object.entries(reasons).sort((a, b) => b[1] - a[1]);
    return [
      row(depth, name, sumOfReasons(reasons)),
      ...sorted.map(([why, count]) => row(depth + 1, why, count)),
    ];
  };
  return el(
    "table",
    "figures",
    title && el("caption", "strong", title),
    row(0, "Ticks fired", fired),
    row(1, "Recorded", recorded),
    row(2, "Whole stacks", walks.whole),
    row(2, "In the kernel only", walks.kernel_only),
    ...withReasons(2, "Cut, under [truncated]", walks.cut),
    row(1, "Idle", idle),
    row(1, "Out of scope", out_of_scope),
    ...withReasons(1, "Lost", lost),
    row(0, "Ticks the kernel skipped (estimate)", missed_ticks),
    throttled_ticks > 0 && row(0, "Ticks given up for --max-cpu", throttled_ticks),
    ledger.multiplexed > 0 && row(0, "Scaled, as counters were multiplexed", ledger.multiplexed),
  );
}
