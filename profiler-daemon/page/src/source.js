// Shows a function's time by line, with the text of those lines where it can be had: from the
// server's debuginfod, or from a folder that the user picks. That folder never leaves the browser.

import { el, fill, part, typedPart } from "./dom.js";
import { formatPercent } from "./format.js";
import { linesOf } from "./lines.js";
import { barCell } from "./table.js";

/** @import { Entry } from "./profile.js" */

/**
 * A message of profiler.proto, as `--json` prints it.
 * @typedef {{path: string, origin: string, lines: {line: number, text: string}[]}} SourceFile
 *
 * @typedef {{origin: string, lines: Map<number, string>, isExcerpt?: boolean}} Quote
 */

/** The lines that are shown above and below one that has samples. */
const CONTEXT_LINES = 6;
const MOST_SOURCE_FILES = 4;
const MOST_SOURCE_BYTES = 16 << 20;

export class Source {
  #folder = typedPart("source-folder", HTMLInputElement);
  /** @type {Entry | null} */
  #entry = null;
  /** @type {SourceFile[]} */
  #served = [];
  /** Goes up with each drawing, so that a slow one does not replace a later one. */
  #drawing = 0;

  /** @param {(name: string) => Promise<SourceFile[]>} ask What the server has of a function. */
  constructor(ask) {
    this.ask = ask;
    this.#folder.addEventListener("change", () => this.#draw());
  }

  /** @param {Entry} entry */
  async open(entry) {
    [this.#entry, this.#served] = [entry, []];
    fill(part("source-name"), entry.symbol.name);
    part("source").showPopover();
    await this.#draw();
    const served = await this.ask(entry.symbol.name).catch(() => []);
    if (this.#entry !== entry) return;
    this.#served = served.filter(({ origin }) => origin);
    await this.#draw();
  }

  async #draw() {
    const [entry, drawing] = [this.#entry, ++this.#drawing];
    if (!entry) return;
    const files = [...linesOf(entry.frames)].slice(0, MOST_SOURCE_FILES);
    const sections = files.map(async ([path, percents]) => {
      return listing(path, percents, await this.#quote(path, entry.symbol.name));
    });
    const drawn = await Promise.all(sections);
    if (drawing === this.#drawing) fill(part("source-files"), ...drawn);
  }

  /** The text, or why there is none. @param {string} path @param {string} name @returns {Promise<Quote | string>} */
  async #quote(path, name) {
    const served = this.#served.find((file) => file.path === path);
    if (served) {
      const lines = new Map(served.lines.map(({ line, text }) => [line, text]));
      return { origin: served.origin, lines, isExcerpt: true };
    }
    const files = [...(this.#folder.files ?? [])];
    if (files.length === 0) return "For the text, choose the folder that has the source.";
    const [best, next] = alike(files, withPackage(path, name));
    if (!best) return "No file of the chosen folder is this one.";
    const origin = best.file.webkitRelativePath;
    if (next?.common === best.common)
      return `Both ${origin} and ${next.file.webkitRelativePath} may be this file. Choose a folder with only one.`;
    if (best.file.size > MOST_SOURCE_BYTES) return `${origin} is too large.`;
    const text = await best.file.text().catch(() => null);
    if (text === null) return `${origin} has changed since it was chosen. Choose its folder again.`;
    return { origin, lines: new Map(text.split(/\r?\n/).map((line, at) => [at + 1, line])) };
  }
}

/** A JVM knows only a file's name. Its folders are those of the class's package. @param {string} path @param {string} name */
function withPackage(path, name) {
  return path.includes("/") ? path.split("/") : [...name.split(".").slice(0, -2), path];
}

/** As `profiler source` finds them: by the ends of their paths, the likeliest first. @param {File[]} files @param {string[]} wanted */
function alike(files, wanted) {
  const all = files.flatMap((file) => {
    const parts = file.webkitRelativePath.split("/").slice(1);
    const most = Math.min(parts.length, wanted.length);
    let common = 0;
    while (common < most && parts.at(-1 - common) === wanted.at(-1 - common)) common++;
    return common >= 2 || common === most ? [{ file, common }] : [];
  });
  return all.sort((a, b) => b.common - a.common);
}

/** @param {string} path @param {Map<number, {total: number, own: number}>} percents @param {Quote | string} found */
function listing(path, percents, found) {
  const sampled = [...percents.keys()];
  const isOther =
    typeof found !== "string" &&
    !found.isExcerpt &&
    !sampled.every((line) => found.lines.has(line));
  const quote = typeof found === "string" || isOther ? null : found;
  const near = (/** @type {number} */ line) => {
    return Array.from({ length: 2 * CONTEXT_LINES + 1 }, (_, at) => line - CONTEXT_LINES + at);
  };
  const around = sampled.flatMap(near).filter((line) => quote?.lines.has(line));
  const numbers = [...new Set([...sampled, ...around])].sort((a, b) => a - b);
  const rows = numbers.map((line, at) => {
    const { own = 0, total = 0 } = percents.get(line) ?? {};
    const cells = [own, total].map((it) => (it ? barCell(formatPercent(it), it) : el("td", "")));
    const text = quote?.lines.get(line)?.replaceAll("\t", "    ");
    const classes = quote && numbers[at - 1] < line - 1 ? "after-gap" : "";
    return el("tr", classes, ...cells, el("td", "faint", String(line)), el("td", "text", text));
  });
  const other = "The file that was found is shorter than this one, so it is another version.";
  const note = quote
    ? `The text is from ${quote.origin}.`
    : typeof found === "string"
      ? found
      : other;
  const head = el("tr", "", ...["Self", "Total", "Line", ""].map((title) => el("th", "", title)));
  return el(
    "section",
    "",
    el("h3", "", path),
    el("p", "faint", note),
    el("table", "", el("thead", "", head), el("tbody", "", ...rows)),
  );
}
