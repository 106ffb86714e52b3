// Shows one answer: as a graph, a table and a panel, or as the reason why there is nothing.
//
// Each thing is made again only when what it depends on has changed.

import { showAccount } from "./account.js";
import { button, el, fill, part } from "./dom.js";
import { Flame } from "./flame.js";
import { formatCount, formatPercent, formatRange, literalPattern, secondsOf } from "./format.js";
import { Layout } from "./layout.js";
import { Measure } from "./measure.js";
import { showNeighbours } from "./neighbours.js";
import { Profile } from "./profile.js";
import { Table } from "./table.js";
import { NO_PICK } from "./view.js";

/** @import { Answer } from "./daemon.js" */
/** @import { Child } from "./dom.js" */
/** @import { Entry } from "./profile.js" */
/** @import { Source } from "./source.js" */
/** @import { Navigate, View } from "./view.js" */

/**
 * `make`, run only when its arguments differ from the last.
 * @template {unknown[]} Arguments
 * @template Result
 * @param {(...given: Arguments) => Result} make
 * @returns {(...given: Arguments) => Result}
 */
function remembering(make) {
  /** @type {{given: Arguments, result: Result} | undefined} */
  let last;
  return (...given) => {
    if (!last?.given.every((one, at) => one === given[at]))
      last = { given, result: make(...given) };
    return last.result;
  };
}

/** @param {Profile} profile @param {boolean} absolute */
const measureFor = (profile, absolute) => new Measure(profile, absolute);

/** @param {Profile} profile @param {Measure} measure @param {boolean} invert */
const layoutFor = (profile, measure, invert) =>
  new Layout(invert ? profile.inverted() : profile.root, measure);

/**
 * The text is sought as it stands and as a pattern, and its case counts only if it has a capital.
 * @param {Profile} profile
 * @param {string} text
 */
function searchFor(profile, text) {
  if (!text) return { found: null, entries: profile.rows, sum: null };
  const patterns = [literalPattern(text), text].flatMap((source) => {
    try {
      return new RegExp(source, text === text.toLowerCase() ? "i" : "");
    } catch {
      return [];
    }
  });
  const found = new Set(
    profile.symbols.slice(1).filter(({ name }) => patterns.some((p) => p.test(name))),
  );
  const functions = profile.rows.filter(({ symbol, frames }) => {
    return found.has(symbol) || (symbol.pattern && frames.some((it) => found.has(it.symbol)));
  });
  const entries = [...profile.programsAmong(found), ...functions];
  return { found, entries, sum: profile.through(found) };
}

/** Such as "1 program, 2 functions". @param {Entry[]} entries */
function countFound(entries) {
  const programs = entries.filter(({ symbol }) => symbol.kind === "process").length;
  const counts = Object.entries({ program: programs, function: entries.length - programs });
  return counts.flatMap(([noun, count]) => (count ? formatCount(count, noun) : [])).join(", ");
}

export class Results {
  #profile = remembering((/** @type {Answer} */ answer) => new Profile(answer.data));
  #measure = remembering(measureFor);
  #layout = remembering(layoutFor);
  #search = remembering(searchFor);
  #account = remembering(showAccount);
  #neighbours = remembering(showNeighbours);

  /** @param {Navigate} navigate @param {Source} source */
  constructor(navigate, source) {
    this.source = source;
    this.navigate = navigate;
    this.flame = new Flame(navigate);
    this.table = new Table(navigate);
  }

  /** @param {Answer} answer @param {View} view @param {string[]} warnings */
  show(answer, view, warnings) {
    const profile = this.#profile(answer);
    const absolute = view.measure ? view.measure === "cores" : answer.data.absolute;
    const measure = this.#measure(profile, absolute && !answer.sharesOnly);
    // The selection's notes include those of the base.
    const [own] = answer.summaries;
    const isEmpty = measure.width(profile.root.total) === 0;
    const notes = [...warnings, ...answer.data.notes, ...(isEmpty ? [] : (own?.notes ?? []))];
    if (profile.sides.length > 1 && !measure.compares && !isEmpty) {
      notes.push("The base has no samples, so the selection is shown alone.");
    }
    fill(part("notes"), ...notes.map((note) => el("p", "", note)));
    this.#account(answer);
    fill(part("measure-cores"), measure.unit.title);
    part("measures").hidden = profile.sides.length < 2 || Boolean(answer.sharesOnly);
    part("key").hidden = !measure.compares;
    if (isEmpty) return this.#showEmpty(answer, view);

    part("message").hidden = true;
    part("panes").hidden = false;
    part("panes").dataset.show = view.show;
    part("panes").classList.toggle("compares", measure.compares);
    part("panes").classList.toggle("waits", measure.hasWaits);
    const { found, entries, sum } = this.#search(profile, view.search);
    const matched =
      sum &&
      `${countFound(entries)}, ${formatPercent(measure.percent(sum))} of ${answer.data.event === "cpu-clock" ? "samples" : "the total"}`;
    fill(part("matched"), sum?.isEmpty ? "No match" : matched);
    this.#neighbours(profile, measure, view.function, this.navigate, this.source);
    this.table.show(entries, measure, view);
    this.flame.show(this.#layout(profile, measure, view.invert), view.zoom, found);
  }

  /** @param {string} why @param {View} view @param {() => void} retry */
  showError(why, view, retry) {
    this.#account(null);
    fill(part("notes"));
    const actions = [button("", retry, "Try again"), this.#clearFilters(view)];
    this.#showMessage("error", "This cannot be shown", [why], actions);
  }

  /** @param {Answer} answer @param {View} view */
  #showEmpty({ summaries: [summary], hints }, view) {
    const lines = [...(summary?.notes ?? hints ?? [])];
    const actions = [this.#clearFilters(view)];
    if (summary?.kept) {
      const [since, until] = [summary.kept.since, summary.kept.until].map(secondsOf);
      lines.push(`History covers ${formatRange(since, until)}.`);
      const all = { ...NO_PICK, since: String(Math.floor(since)), until: "" };
      actions.push(button("", () => this.navigate(all), "Show all history"));
    }
    this.#showMessage("empty", "No samples", lines, actions);
  }

  /** @param {View} view */
  #clearFilters({ where, baseWhere, focus, ignore }) {
    const clear = () => this.navigate({ where: [], baseWhere: [], focus: [], ignore: [] });
    return (
      [where, baseWhere, focus, ignore].some((list) => list.length > 0) &&
      button("", clear, "Clear the filters")
    );
  }

  /** @param {string} kind @param {string} title @param {string[]} lines @param {Child[]} actions */
  #showMessage(kind, title, lines, actions) {
    const message = part("message");
    fill(
      message,
      el("h2", "", title),
      ...lines.map((line) => el("p", "", line)),
      el("div", "actions", ...actions),
    );
    fill(part("matched"));
    message.className = kind;
    message.hidden = false;
    part("panes").hidden = true;
    part("reset-zoom").hidden = true;
  }
}
