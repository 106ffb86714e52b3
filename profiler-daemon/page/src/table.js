// The table of functions. It holds a page of rows at a time, however many functions there are.

import { button, el, fill, keepingFocus, part, titled } from "./dom.js";
import { formatCount, formatMeanWait, formatPercent } from "./format.js";
import { hottestSite } from "./lines.js";
import { withProgram } from "./matchers.js";
import { ratio } from "./measure.js";
import { readView } from "./view.js";

/** @import { Measure } from "./measure.js" */
/** @import { Entry, Name } from "./profile.js" */
/** @import { Navigate, View } from "./view.js" */

/**
 * @typedef {object} Column
 * @property {string} id
 * @property {string} title
 * @property {string} hint
 * @property {(entry: Entry) => number} rank
 * @property {(entry: Entry) => boolean} [isNoise] Such rows come last, in either order.
 * @property {(entry: Entry) => HTMLElement} cell
 */

const PAGE_ROWS = 100;

/** Of the function's own time, as in `profiler top`. @type {Column[]} */
const WAIT_COLUMNS = [
  {
    id: "waits",
    title: "Waits",
    hint: "How many times the function itself waited",
    rank: ({ own }) => own.waits,
    cell: ({ own }) => el("td", "", formatCount(own.waits)),
  },
  {
    id: "mean",
    title: "Mean",
    hint: "How long one of those waits took on average",
    rank: ({ own }) => ratio(own.value, own.waits),
    cell: ({ own }) => el("td", "", formatMeanWait(own)),
  },
];

export class Table {
  /** @type {{entries: Entry[], measure: Measure, sort: string} | null} */
  #shown = null;
  #rows = PAGE_ROWS;
  #chosen = "";
  /** @type {Map<Name, HTMLElement>} */
  #buttons = new Map();

  /** @param {Navigate} navigate */
  constructor(navigate) {
    this.navigate = navigate;
    part("table").addEventListener("keydown", (event) => {
      const buttons = [...this.#buttons.values()];
      const at = buttons.findIndex((one) => one === event.target);
      const move = { ArrowDown: 1, ArrowUp: -1, PageDown: 15, PageUp: -15 }[event.key];
      if (at < 0 || !move) return;
      event.preventDefault();
      buttons[Math.min(Math.max(at + move, 0), buttons.length - 1)].focus();
    });
  }

  /** @param {Entry[]} entries @param {Measure} measure @param {View} view */
  show(entries, measure, { sort, function: chosen }) {
    const before = this.#shown;
    this.#shown = { entries, measure, sort };
    this.#chosen = chosen;
    if (before?.entries !== entries || before.measure !== measure || before.sort !== sort) {
      if (before?.sort !== sort) part("table").scrollTop = 0;
      this.#draw();
    } else this.#mark();
  }

  #draw() {
    if (!this.#shown) return;
    const { entries, measure, sort } = this.#shown;
    const columns = measure.compares ? changeColumns(measure) : amountColumns(measure, entries);
    if (measure.hasWaits) columns.push(...WAIT_COLUMNS);
    const asked = sort.replace(/^-/, "");
    const by = asked === "name" ? null : (columns.find(({ id }) => id === asked) ?? columns[0]);
    const [id, reversed] = [by?.id ?? "name", sort.startsWith("-")];
    const ranked = entries.map((entry) => {
      // The programs that a search has found come first.
      const group = entry.symbol.kind === "process" ? 0 : by?.isNoise?.(entry) ? 2 : 1;
      return { entry, rank: by?.rank(entry) ?? 0, group };
    });
    ranked.sort((a, b) => b.rank - a.rank || (a.entry.symbol.name < b.entry.symbol.name ? -1 : 1));
    if (reversed) ranked.reverse();
    ranked.sort((a, b) => a.group - b.group);

    const headings = [...columns, { id: "name", title: "Function", hint: "Sort by name" }].map(
      (column) => {
        const next = column.id === id && !reversed ? `-${id}` : column.id;
        const heading = el(
          "th",
          "",
          button("plain", () => this.navigate({ sort: next }), column.title),
        );
        if (column.id === id) heading.ariaSort = reversed === !by ? "descending" : "ascending";
        return titled(heading, column.hint);
      },
    );
    this.#buttons.clear();
    const rows = ranked.slice(0, this.#rows).map(({ entry }) => this.#row(entry, columns));
    const left = entries.length - rows.length;
    const more = () => {
      this.#rows += 4 * PAGE_ROWS;
      this.#draw();
      [...this.#buttons.values()][rows.length]?.focus();
    };
    keepingFocus(part("table"), () => {
      fill(
        part("table"),
        el("table", "", el("thead", "", el("tr", "", ...headings)), el("tbody", "", ...rows)),
        left > 0 && button("plain more", more, `Show more of the other ${formatCount(left)}`),
        rows.length === 0 && el("p", "more", "No function or program matches the search."),
      );
    });
    this.#mark();
  }

  /** @param {Entry} entry @param {Column[]} columns */
  #row(entry, columns) {
    const { name, kind } = entry.symbol;
    const label = titled(el("button", `plain name ${kind}`, name), name);
    this.#buttons.set(entry.symbol, label);
    const { file, module } = hottestSite(entry.frames);
    const place = el("span", "place", (file || module).split("/").at(-1));
    const last = el("td", "", el("div", "", label, titled(place, file || module)));
    const row = el("tr", "", ...columns.map(({ cell }) => cell(entry)), last);
    row.addEventListener("click", () => {
      if (kind === "process") this.navigate({ where: withProgram(readView().where, name) });
      else this.navigate({ function: name === this.#chosen ? "" : name });
    });
    return row;
  }

  /** Only one row is a stop for the Tab key; the arrows lead to the others. */
  #mark() {
    const rows = [...this.#buttons];
    const chosen = rows.find(([{ name, kind }]) => name === this.#chosen && kind !== "process");
    for (const row of rows) {
      const [, label] = row;
      label.tabIndex = row === (chosen ?? rows[0]) ? 0 : -1;
      label.closest("tr")?.classList.toggle("chosen", row === chosen);
    }
  }
}

/** A number over a bar. @param {string} text @param {number} percent */
export function barCell(text, percent) {
  const cell = el("td", "bar", text);
  cell.style.setProperty("--share", `${percent}%`);
  return cell;
}

/** @param {Measure} measure @param {Entry[]} entries @returns {Column[]} */
function amountColumns(measure, entries) {
  const sums = /** @type {const} */ ([
    ["own", "self", "Self", "In the function itself"],
    ["total", "total", "Total", "In the function and in all that it calls"],
  ]);
  return sums.flatMap(([sum, id, title, hint]) => {
    const rank = (/** @type {Entry} */ entry) =>
      entry[sum].value + ratio(entry.total.value, measure.values[0]);
    const most = entries.reduce((most, entry) => Math.max(most, entry[sum].value), 0);
    /** @type {Column["cell"]} */
    const share = (entry) => {
      return titled(
        barCell(formatPercent(measure.percent(entry[sum])), 100 * ratio(entry[sum].value, most)),
        formatCount(entry[sum].samples, "sample"),
      );
    };
    /** @type {Column["cell"]} */
    const rate = (entry) => el("td", "faint", measure.unit.format(measure.rate(entry[sum])));
    const { name, title: unit } = measure.unit;
    return [
      { id, title, hint, rank, cell: share },
      {
        id: `${id}-cores`,
        title: unit.toLowerCase(),
        hint: `${hint} (${name || "bytes"})`,
        rank,
        cell: rate,
      },
    ];
  });
}

/** Those of `profiler diff`, and the change in total time. @param {Measure} measure @returns {Column[]} */
function changeColumns(measure) {
  const unit = measure.absolute ? measure.unit.name : "percent of the total";
  /** @param {"growth" | "noise" | "base" | "own"} field */
  const ranking = (field) => (/** @type {Entry} */ entry) => measure.change(entry.own)[field];
  /** @param {"base" | "own"} side */
  const amount = (side) => (/** @type {Entry} */ entry) => {
    return el("td", "", measure.format(ranking(side)(entry)));
  };
  /** @param {"own" | "total"} sum */
  const change = (sum) => (/** @type {Entry} */ entry) => {
    const { growth, isNoise } = measure.change(entry[sum]);
    return el(
      "td",
      measure.trend(entry[sum]),
      (isNoise ? "~ " : "") + measure.formatGrowth(growth),
    );
  };
  return [
    {
      id: "change",
      title: "Δ Self",
      hint: `The change in the function itself (${unit}). ~ marks one within sampling noise, and those come last.`,
      rank: ranking("growth"),
      isNoise: ({ own }) => measure.change(own).isNoise,
      cell: change("own"),
    },
    {
      id: "noise",
      title: "Noise",
      hint: "The most that sampling alone is likely to give, either way",
      rank: ranking("noise"),
      cell: ({ own }) => el("td", "faint", measure.formatNoise(measure.change(own).noise)),
    },
    {
      id: "base",
      title: "Base",
      hint: `The function itself in the base (${unit})`,
      rank: ranking("base"),
      cell: amount("base"),
    },
    {
      id: "selected",
      title: "Selected",
      hint: `The function itself in the selection (${unit})`,
      rank: ranking("own"),
      cell: amount("own"),
    },
    {
      id: "total",
      title: "Δ Total",
      hint: `The change in the function and all that it calls (${unit})`,
      rank: ({ total }) => measure.change(total).growth,
      isNoise: ({ total }) => measure.change(total).isNoise,
      cell: change("total"),
    },
  ];
}
