// Lists a fleet's nodes. A silent one has no samples, just as an idle one has none, so the button
// says how many there are before it is pressed.

import { el, fill, messageOf, part } from "./dom.js";
import { formatCount, formatDuration, formatPercent, formatRange, secondsOf } from "./format.js";
import { ratio } from "./measure.js";

/**
 * @typedef {{nodes: number, silent_nodes: number}} Fleet
 *
 * @typedef {object} FleetNode
 * @property {string} name
 * @property {string} version
 * @property {string} heard
 * @property {boolean} is_silent
 * @property {number} lag_seconds
 * @property {number} lost
 * @property {number} recorded
 */

/** More rows than this would only slow the browser. The field above them finds the rest. */
const MAX_NODE_ROWS = 300;
/** A window is sent within seconds of its end, unless its node has a backlog. */
const NOTABLE_LAG_SECONDS = 30;

export class Nodes {
  /** @type {FleetNode[]} */
  #nodes = [];

  /** @param {() => Promise<FleetNode[]>} read @param {(name: string) => void} choose */
  constructor(read, choose) {
    this.choose = choose;
    part("nodes-search").addEventListener("input", () => this.#draw());
    part("nodes-button").addEventListener("click", async () => {
      fill(part("nodes-table"), "Reading the nodes…");
      try {
        this.#nodes = (await read()).sort((a, b) => concernOf(b) - concernOf(a));
        this.#draw();
      } catch (error) {
        fill(part("nodes-table"), messageOf(error));
      }
    });
  }

  /** @param {Fleet | null} fleet */
  count(fleet) {
    const silent = fleet?.silent_nodes ?? 0;
    part("nodes-button").hidden = !fleet;
    part("nodes-button").classList.toggle("warn", silent > 0);
    fill(part("nodes-button"), silent ? `Nodes: ${formatCount(silent)} silent` : "Nodes");
  }

  #draw() {
    const search = /** @type {HTMLInputElement} */ (part("nodes-search")).value.trim();
    const found = this.#nodes.filter(({ name }) =>
      name.toLowerCase().includes(search.toLowerCase()),
    );
    const titles = ["Node", "State", "Last heard from", "Lag", "Lost in the last hour", "Version"];
    const head = el("thead", "", el("tr", "", ...titles.map((title) => el("th", "", title))));
    const rows = found.slice(0, MAX_NODE_ROWS).map((node) => this.#row(node));
    const unlisted = found.length - rows.length;
    fill(
      part("nodes-table"),
      el("p", "faint", `${formatCount(found.length, "node")} of the last 24 hours`),
      el("table", "", head, el("tbody", "", ...rows)),
      unlisted > 0 && el("p", "faint", `Type a name to find the other ${formatCount(unlisted)}.`),
    );
  }

  /** @param {FleetNode} node */
  #row(node) {
    const { lost, recorded } = node;
    const name = el("button", "plain name", node.name);
    name.addEventListener("click", () => {
      part("nodes").hidePopover();
      this.choose(node.name);
    });
    const state = stateOf(node);
    const cells = [
      name,
      el("span", state === "reporting" ? "" : "badge warn", state),
      formatRange(secondsOf(node.heard)),
      formatDuration(node.lag_seconds),
      lost ? `${formatCount(lost)} (${formatPercent(100 * ratio(lost, lost + recorded))})` : "none",
      node.version || "not sent",
    ];
    return el("tr", "", ...cells.map((cell) => el("td", "", cell)));
  }
}

/** @param {FleetNode} node */
function stateOf({ is_silent, lag_seconds }) {
  if (is_silent) return "silent";
  return lag_seconds > NOTABLE_LAG_SECONDS ? "catching up" : "reporting";
}

/** The nodes that need looking at come first. @param {FleetNode} node */
function concernOf(node) {
  return 2 * ["reporting", "catching up", "silent"].indexOf(stateOf(node)) + Number(node.lost > 0);
}
