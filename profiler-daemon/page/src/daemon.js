// Asks the server that sent the page. Addresses are relative, so a proxy may add a prefix.

import { hidesOwnThreads } from "./own-threads.js";

/** @import { View } from "./view.js" */
/** @import { Explanation } from "./changes.js" */
/** @import { Fleet, FleetNode } from "./nodes.js" */
/** @import { SourceFile } from "./source.js" */
/** @import { PageData } from "./profile.js" */

/**
 * These are messages of profiler.proto, as `--json` prints them.
 * @typedef {{since: string, until: string}} TimeRange
 * @typedef {{samples: number, per_second: number, percent: number}} Amount
 * @typedef {{event: string, unit: string, total: Amount, range: TimeRange, kept: TimeRange | null, notes: string[]}} Summary
 * @typedef {{start: string, sampled_seconds: number, total: Amount, series: Amount[], lost: number, peak: Amount, peak_seconds: number}} Step
 * @typedef {{summary: Summary, step_seconds: number, series: string[], steps: Step[]}} Steps
 * @typedef {{key: string, values: {value: string, amount: {percent: number}}[]}} Label
 *
 * `stale` says why no new samples are arriving, if none are.
 * @typedef {{node: string, windows: number, warnings: string[], stale: string | null, fleet: Fleet | null}} Status
 *
 * The events that a range has, and the keys of its labels.
 * @typedef {{events: string[], keys: string[]}} Choices
 *
 * A file has no summaries, gives its own hints on why it has no samples, and may lack the times
 * that a comparison of rates needs.
 * @typedef {{data: PageData, summaries: Summary[], hints?: string[], sharesOnly?: boolean}} Answer
 */

/** The other half of the session's cookie: see src/server/page/session.rs. */
const KEY_ITEM = "profiler-key";
/** For what a running daemon answers at once. A stopped one accepts a request and says nothing. */
const QUICK_ANSWER_MS = 5000;
/** Signing in is not tried again, and the host may be overloaded just when its profile is wanted. */
const SIGN_IN_MS = 60_000;

export class SignedOut extends Error {}

export class Daemon {
  #key = "";

  /** Trades the token for a session, and does not keep it. @param {string} token */
  async signIn(token) {
    if (!/^[!-~]+$/.test(token)) throw new SignedOut();
    const signal = AbortSignal.timeout(SIGN_IN_MS);
    const reply = await this.#get("session", [], signal, { authorization: `Bearer ${token}` });
    this.#key = await reply.text();
    try {
      localStorage.setItem(KEY_ITEM, this.#key);
    } catch {
      // Where storage is turned off, the session lasts as long as this tab.
    }
  }

  /** @returns {Promise<Status>} */
  async status() {
    return (await this.#get("status", [], AbortSignal.timeout(QUICK_ANSWER_MS))).json();
  }

  /** @returns {Promise<FleetNode[]>} */
  async nodes() {
    return (await this.#get("nodes", [], null)).json();
  }

  /** @param {View} view */
  hidesOwnThreads(view) {
    return hidesOwnThreads(view, view.event);
  }

  /** @param {View} view @param {AbortSignal} signal @returns {Promise<Choices>} */
  async choices(view, signal) {
    return (await this.#get("choices", choicesQuestion(view), signal)).json();
  }

  /** @param {View} view @param {AbortSignal} signal @returns {Promise<Answer>} */
  async profile(view, signal) {
    return (await this.#get("profile", profileQuestion(view), signal)).json();
  }

  /** @param {View} view @param {AbortSignal} signal @returns {Promise<Steps>} */
  async timeline(view, signal) {
    return (await this.#get("timeline", timelineQuestion(view), signal)).json();
  }

  /** @param {View} view @param {AbortSignal} signal @returns {Promise<Explanation>} */
  async explain(view, signal) {
    return (await this.#get("explain", explainQuestion(view), signal)).json();
  }

  /** @param {View} view @param {string} name @returns {Promise<SourceFile[]>} */
  async source(view, name) {
    const question = [...selectionOf(view), ["function", name]];
    return (await (await this.#get("source", question, null)).json()).files;
  }

  /** @param {View} view @returns {Promise<Label[]>} */
  async labels(view) {
    return (await this.#get("labels", selectionOf(view), null)).json();
  }

  /** With the number of samples on both of its sides. @param {View} view */
  async pprof(view) {
    const absolute = view.measure === "cores" ? [["absolute", "1"]] : [];
    const reply = await this.#get("pprof", [...profileQuestion(view), ...absolute], null);
    return { file: await reply.blob(), samples: Number(reply.headers.get("x-samples")) };
  }

  /**
   * @param {string} route
   * @param {string[][]} parameters
   * @param {AbortSignal | null} signal
   * @param {Record<string, string>} [headers]
   */
  async #get(route, parameters, signal, headers) {
    const address = `page/${route}?${new URLSearchParams(parameters)}`;
    const options = { signal, headers: { "x-page-key": this.#storedKey(), ...headers } };
    const reply = await fetch(address, options).catch((cause) => {
      throw new Error("The daemon does not answer. Is it running, and any tunnel open?", { cause });
    });
    if (reply.status === 401) throw new SignedOut();
    if (!reply.ok) throw new Error((await reply.text()).trim() || `Error ${reply.status}`);
    return reply;
  }

  /** Another tab may have signed in since. */
  #storedKey() {
    try {
      return localStorage.getItem(KEY_ITEM) ?? this.#key;
    } catch {
      return this.#key;
    }
  }
}

/** @param {View} view */
function selectionOf({ event, since, until, from, to, where, focus, ignore }) {
  const range = from && to ? { since: from, until: to } : { since, until };
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const offset = String(-60 * new Date().getTimezoneOffset());
  const parameters = Object.entries({ ...range, event, zone, offset, where, focus, ignore });
  return parameters.flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
}

/** All of a view that its profile depends on. @param {View} view */
export function profileQuestion(view) {
  const base = [
    ["compare", "1"],
    ["base-since", view.baseFrom],
    ["base-until", view.baseTo],
    ...view.baseWhere.map((matcher) => ["base-where", matcher]),
  ];
  return [...selectionOf(view), ["frames", view.frames], ...(view.compare ? base : [])];
}

/** All of a view that its choices depend on. @param {View} view */
export function choicesQuestion(view) {
  return selectionOf({ ...view, from: "", where: [], focus: [], ignore: [] });
}

/** All of a view that the marks on its timeline depend on. @param {View} view */
export function explainQuestion(view) {
  return selectionOf({ ...view, from: "" });
}

/** All of a view that its timeline depends on. @param {View} view */
export function timelineQuestion(view) {
  return [...explainQuestion(view), ["by", view.by]];
}
