// Numbers, times and names as people read them. Times are in the browser's zone.

const WHOLE_NUMBER = new Intl.NumberFormat("en");
const UNPRINTABLE = /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu;

/** Spells out the characters that would hide or reorder text. @param {string} text */
export function printable(text) {
  return text.replace(UNPRINTABLE, (c) => `\\u{${c.charCodeAt(0).toString(16)}}`);
}

/** @param {number} count @param {string} [noun] */
export function formatCount(count, noun) {
  return WHOLE_NUMBER.format(count) + (noun ? ` ${noun}${count === 1 ? "" : "s"}` : "");
}

/** Never rounds a part to nothing or to everything. @param {number} percent */
export function formatPercent(percent) {
  if (percent > 0 && percent < 0.005) return "<0.01%";
  if (percent >= 99.995 && percent < 100) return ">99.99%";
  return `${percent.toFixed(percent === 0 || percent === 100 ? 0 : 2)}%`;
}

/** @param {number} cores */
export function formatCores(cores) {
  if (cores > 0 && cores < 0.0005) return "<0.001";
  return cores.toFixed(cores === 0 ? 0 : cores < 10 ? 3 : 1);
}

/** @param {number} bytes */
export function formatBytes(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  const unit = ["B", "KiB", "MiB", "GiB", "TiB"][power];
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${unit}`;
}

/** @param {number} seconds */
export function formatDuration(seconds) {
  if (seconds < 10) return `${Number(seconds.toFixed(1))} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Number((seconds / 60).toFixed(1))} min`;
  return `${Number((seconds / 3600).toFixed(1))} h`;
}

/** The mean length of some waits, to three digits. @param {{value: number, waits: number}} sum */
export function formatMeanWait({ value, waits }) {
  if (waits === 0) return "–";
  const power = Math.min(Math.max(Math.floor(Math.log10(value / waits) / 3), 1), 3);
  const figure = value / waits / 1000 ** power;
  return `${figure.toFixed(figure < 10 ? 2 : figure < 100 ? 1 : 0)} ${["µs", "ms", "s"][power - 1]}`;
}

/** Unix seconds. @param {string} rfc3339 */
export function secondsOf(rfc3339) {
  return Date.parse(rfc3339) / 1000;
}

/** Unix seconds as text, since a number would round the nanoseconds. @param {string} rfc3339 */
export function exactSeconds(rfc3339) {
  const fraction = /\.\d+/.exec(rfc3339)?.[0] ?? "";
  return secondsOf(rfc3339.replace(fraction, "")) + fraction;
}

/** Whether a time of the view is in Unix seconds, as the page writes them. @param {string} time */
export const isUnixTime = (time) => /^\d{9,10}(\.\d+)?$/.test(time);

/** @param {number} number */
const twoDigits = (number) => String(number).padStart(2, "0");

/** @param {number} time Unix seconds. */
export function formatDate(time) {
  const date = new Date(time * 1000);
  return [date.getFullYear(), date.getMonth() + 1, date.getDate()].map(twoDigits).join("-");
}

/** @param {number} time Unix seconds. */
export function formatClock(time) {
  const date = new Date(time * 1000);
  return [date.getHours(), date.getMinutes(), date.getSeconds()].map(twoDigits).join(":");
}

/** A time of the view, for a field: Unix seconds are spelled out. @param {string} time */
export function spellTime(time) {
  const seconds = isUnixTime(time) ? Number(time) : null;
  return seconds ? `${formatDate(seconds)} ${formatClock(seconds)}` : time;
}

/** With the date and the zone. @param {number} since @param {number} [until] */
export function formatRange(since, until) {
  const parts = new Intl.DateTimeFormat("en", { timeZoneName: "short" }).formatToParts(since * 1e3);
  const zone = parts.find((part) => part.type === "timeZoneName")?.value ?? "";
  const start = `${formatDate(since)} ${formatClock(since)}`;
  if (until === undefined) return `${start} ${zone}`;
  const day = formatDate(until) === formatDate(since) ? "" : `${formatDate(until)} `;
  return `${start} – ${day}${formatClock(until)} ${zone}`;
}

/** FNV-1a. @param {string} text */
export function hashOf(text) {
  let hash = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  return hash >>> 0;
}

/** A pattern for exactly this text, in JavaScript's syntax and in Rust's. @param {string} text */
export function literalPattern(text) {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
}

/** The name without what is in brackets: template and call arguments. @param {string} name */
export function withoutArguments(name) {
  let [depth, kept] = [0, ""];
  for (const c of name) {
    if (c === "<" || c === "(") depth++;
    else if (depth > 0 && (c === ">" || c === ")")) depth--;
    else if (depth === 0) kept += c;
  }
  return depth === 0 && /^\w/.test(kept) ? kept : name;
}
