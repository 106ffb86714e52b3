// All that is known of one frame or function, for the tooltip and the panel.

import { el } from "./dom.js";
import { formatCount, formatMeanWait, formatPercent } from "./format.js";

/** @import { Measure } from "./measure.js" */
/** @import { Entry, Name, Site, Sum } from "./profile.js" */

/**
 * The source line with the most samples, and the kind and the file of the code.
 * @param {{symbol: Name, site: Site}} frame
 */
export function placeOf({ symbol, site }) {
  const source = site.file && (site.line ? `${site.file}:${site.line}` : site.file);
  const kind = symbol.kind === "user" && site.owner && `${site.language}, ${site.owner} code`;
  const file = site.inlined ? `inlined, in ${site.module}` : site.module;
  const module = site.module && [kind, file].filter(Boolean).join(", ");
  const lines = [source, module, symbol.kind === "marker" ? explainMarker(symbol.name) : ""];
  return lines.filter(Boolean).map((line) => el("div", "place", line));
}

/** @param {string} name */
function explainMarker(name) {
  if (name === "[truncated]") return "The walk of these stacks stopped before it reached the root.";
  if (name === "[…]") return "Stands for frames that the page has no room for.";
  return name.startsWith("[lost: ")
    ? "These samples were counted, but their stacks were lost."
    : "";
}

/** @param {Pick<Entry, "own" | "total">} entry @param {Measure} measure */
export function figuresOf({ own, total }, measure) {
  const row = (/** @type {string} */ title, /** @type {Sum} */ sum) => {
    const cells = measure.compares ? changeCells(sum, measure) : amountCells(sum, measure);
    return el("tr", "", el("th", "", title), ...cells);
  };
  return el("table", "figures", row("Total", total), !own.isEmpty && row("Self", own));
}

/** @param {Sum} sum @param {Measure} measure */
function amountCells(sum, measure) {
  return [
    el("td", "strong", formatPercent(measure.percent(sum))),
    el("td", "", `${measure.unit.format(measure.rate(sum))} ${measure.unit.name}`),
    ...(measure.unit.perSecond === 1 ? [el("td", "", `${formatCount(sum.value)} in all`)] : []),
    el("td", "", formatCount(sum.samples, "sample")),
    ...(sum.waits
      ? [el("td", "", `${formatCount(sum.waits, "wait")} of ${formatMeanWait(sum)}`)]
      : []),
  ];
}

/** @param {Sum} sum @param {Measure} measure */
function changeCells(sum, measure) {
  const { own, base, growth, noise, isNoise } = measure.change(sum);
  const unit = measure.absolute ? ` ${measure.unit.name}` : "";
  return [
    el("td", "", `${measure.format(base)} → ${measure.format(own)}${unit}`),
    el("td", `strong ${measure.trend(sum)}`, measure.formatGrowth(growth)),
    el("td", "", `${isNoise ? "within noise" : "noise"} ${measure.formatNoise(noise)}`),
  ];
}
