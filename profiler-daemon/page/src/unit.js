// What an event's values come to for each second sampled: cores, threads or a rate. Bytes stay so.

import { formatBytes, formatCores } from "./format.js";

/**
 * @typedef {object} Unit
 * @property {string} name What follows a figure.
 * @property {string} title
 * @property {number} perSecond The value that makes 1 of it in a second, or 0 if it is no rate.
 * @property {(rate: number) => string} format
 * @property {boolean} [hasWeights] Whether one row's samples can be worth far more than another's.
 * @property {boolean} [isReadWhole] Whether it has no sampling noise.
 */

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @type {Unit} */
const BYTES = { name: "", title: "Bytes", perSecond: 0, format: formatBytes, hasWeights: true };

/** The mean size over the time sampled. @type {Unit} */
const RESIDENT = {
  name: "",
  title: "Bytes",
  perSecond: 1 / 1024,
  format: formatBytes,
  isReadWhole: true,
};

/** What values are divided by, to be in the unit. @param {Unit} unit @param {number} seconds */
export const divisorOf = (unit, seconds) => (unit.perSecond ? seconds * unit.perSecond : 1);

/** @param {string} event Several, where a file has joined them. */
export function includesWaiting(event) {
  return event.split(", ").some((one) => ["wall", "off-cpu", "run-queue"].includes(one));
}

/** @param {{event: string, unit: string}} source @returns {Unit} */
export function unitOf({ event, unit }) {
  if (unit === "bytes") return BYTES;
  if (unit === "kibibyte_seconds") return RESIDENT;
  if (unit !== "nanoseconds")
    return { name: "per second", title: "Rate", perSecond: 1, format: COMPACT.format };
  const [name, title] = includesWaiting(event) ? ["threads", "Threads"] : ["cores", "Cores"];
  const hasWeights = event === "off-cpu" || event === "run-queue";
  return { name, title, perSecond: 1e9, format: formatCores, hasWeights };
}
