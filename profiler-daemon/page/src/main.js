// Joins the parts. A change goes into the URL, and the page is then made to match the URL.

import { Asker } from "./asker.js";
import { showChanges } from "./changes.js";
import { Controls } from "./controls.js";
import {
  Daemon,
  SignedOut,
  choicesQuestion,
  explainQuestion,
  profileQuestion,
  timelineQuestion,
} from "./daemon.js";
import { el, fill, messageOf, part, typedPart } from "./dom.js";
import { Embedded } from "./embedded.js";
import { Filters } from "./filters.js";
import { printable } from "./format.js";
import { withMatcher, writeMatcher } from "./matchers.js";
import { Nodes } from "./nodes.js";
import { withoutOwnThreads } from "./own-threads.js";
import { isSealed, pinned } from "./pin.js";
import { pointerReleased } from "./pointer.js";
import { Results } from "./results.js";
import { Source } from "./source.js";
import { Timeline } from "./timeline.js";
import { addressOf, changed, readView, takeToken } from "./view.js";

/** @import { Change } from "./changes.js" */
/** @import { Answer, Status } from "./daemon.js" */
/** @import { Navigate, View } from "./view.js" */

const POLL_MS = 1000;
/** Live calls the page stale once an answer has taken this long. */
const OVERDUE_MS = 8000;
const TOAST_MS = 4000;
/** Live looks for changes no more often, since that reads the whole range. */
const EXPLAIN_MS = 60_000;

class Page {
  /** @type {Answer | Error | null} */
  #answer = null;
  /** The question that it answers. */
  #answered = "";
  /** @type {Status | null} */
  #status = null;
  /** Goes up to have the same questions asked again. */
  #round = 0;
  /** How many windows had been sealed when this round began. @type {number | undefined} */
  #windows;
  #profiles = new Asker(part("results"));
  #timelines = new Asker(part("timeline"));
  #choices = new Asker(part("by"));
  #explanations = new Asker(part("changes"));
  /** @type {Change[]} */
  #changes = [];
  #toast = 0;

  /** @param {Daemon | Embedded} source */
  constructor(source) {
    this.source = source;
    /** @type {Navigate} */
    this.navigate = (change, how) => {
      const view = readView();
      const address = addressOf(changed(view, change));
      if (address === addressOf(view)) return;
      history[how === "replace" ? "replaceState" : "pushState"](null, "", address);
      this.#render();
    };
    this.results = new Results(
      this.navigate,
      new Source((name) => source.source(this.#asked(readView()), name)),
    );
    this.nodes = new Nodes(
      async () => (source instanceof Daemon ? source.nodes() : []),
      (name) =>
        this.navigate({ where: withMatcher(readView().where, writeMatcher("node", "=", name)) }),
    );
    this.timeline = new Timeline(this.navigate);
    this.controls = new Controls(this.navigate, () => this.timeline.chart);
    this.filters = /** @type {const} */ (["where", "baseWhere"]).map((field) => {
      return new Filters(field, (view) => source.labels(view), this.navigate);
    });
    document.body.classList.toggle("file", source instanceof Embedded);
    addEventListener("popstate", () => this.#render());
  }

  /** @param {string | null} token */
  async start(token) {
    const { source } = this;
    if (source instanceof Embedded) {
      document.body.classList.toggle("has-base", source.hasBase);
      this.controls.offerEventsOfFile(source.profiles.map(({ event }) => event));
      this.#name(source.node);
      return this.#open();
    }
    part("refresh").addEventListener("click", () => this.#reload(source));
    part("link").addEventListener("click", () => this.#copyLink());
    part("download").addEventListener("click", () => this.#download(source));
    part("sign-in").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#enter(source, typedPart("token", HTMLInputElement).value.trim());
    });
    await this.#enter(source, token);
    for (;;) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      await this.#follow(source);
    }
  }

  /** @param {Daemon} daemon @param {string | null} token */
  async #enter(daemon, token) {
    try {
      if (token !== null) await daemon.signIn(token);
    } catch (error) {
      const wrong = "That is not this daemon's token, or the link has expired or was used.";
      if (error instanceof SignedOut) return this.#askForToken(wrong);
      return this.#askForToken(messageOf(error), token ?? "");
    }
    if ((await this.#readStatus(daemon)) instanceof SignedOut) return this.#askForToken();
    this.#open();
  }

  /** Returns the status, or why there is none. @param {Daemon} daemon @returns {Promise<Status | Error>} */
  async #readStatus(daemon) {
    const status = await daemon.status().catch((/** @type {Error} */ error) => error);
    await pointerReleased();
    if (status instanceof Error) return status;
    this.#status = status;
    this.#name(status.node);
    this.nodes.count(status.fleet);
    return status;
  }

  /** Asks everything again, the daemon's warnings too. @param {Daemon} daemon */
  async #reload(daemon) {
    this.#choices.forget();
    this.#refresh();
    await this.#readStatus(daemon);
    this.#show(readView());
  }

  /** @param {string} problem @param {string} token One that could not be tried, and so is kept. */
  #askForToken(problem = "", token = "") {
    part("app").hidden = true;
    part("sign-in").hidden = false;
    fill(part("sign-in-problem"), problem);
    typedPart("token", HTMLInputElement).value = token;
    part("token").focus();
  }

  /** @param {string} node */
  #name(node) {
    document.title = node ? `${node} · profiler` : "profiler";
    part("node").textContent = printable(node);
  }

  #open() {
    typedPart("token", HTMLInputElement).value = "";
    part("sign-in").hidden = true;
    part("app").hidden = false;
    this.#refresh();
  }

  #refresh() {
    this.#round++;
    this.#windows = this.#status?.windows;
    this.#render();
  }

  /** The view with the filter that it implies. @param {View} view */
  #asked(view) {
    return this.source.hidesOwnThreads(view) ? withoutOwnThreads(view) : view;
  }

  #render() {
    const { source, timeline } = this;
    const view = this.#asked(readView());
    this.#profiles.ask(
      [this.#round, profileQuestion(view)],
      (signal) => source.profile(view, signal),
      (answer) => {
        [this.#answer, this.#answered] = [answer, String(profileQuestion(view))];
        if (answer instanceof SignedOut) return this.#askForToken();
        this.#show(readView());
        if (source instanceof Daemon && !(answer instanceof Error)) this.#offerChoices(source);
      },
    );
    if (source instanceof Daemon) {
      this.#timelines.ask(
        [this.#round, timelineQuestion(view)],
        (signal) => source.timeline(view, signal),
        (answer) => {
          fill(part("plot-error"), answer instanceof Error && answer.message);
          if (!(answer instanceof Error)) timeline.draw(answer, view);
          showChanges(this.#changes, timeline.chart, this.navigate);
          this.#markChanges(source, view);
          this.#show(readView());
        },
      );
    }
    this.#show(readView());
  }

  /** It waits for the timeline, so that it holds up no other answer. @param {Daemon} daemon @param {View} view */
  #markChanges(daemon, view) {
    const round = view.live ? Math.floor(Date.now() / EXPLAIN_MS) : this.#round;
    this.#explanations.ask(
      [round, explainQuestion(view)],
      (signal) => daemon.explain(view, signal),
      (answer) => {
        this.#changes = answer instanceof Error ? [] : answer.changes;
        showChanges(this.#changes, this.timeline.chart, this.navigate);
      },
    );
  }

  /** Offers the range's events and labels. @param {Daemon} daemon */
  #offerChoices(daemon) {
    const view = readView();
    this.#choices.ask(
      choicesQuestion(view),
      (signal) => daemon.choices(view, signal),
      (choices) => {
        // After a failure, or before there are samples, the next profile has them asked for again.
        if (choices instanceof Error || choices.keys.length === 0) this.#choices.forget();
        if (choices instanceof Error) return;
        this.controls.offerEvents(choices.events);
        this.controls.offerKeys(choices.keys);
      },
    );
  }

  /** @param {View} view */
  #show(view) {
    const answer = this.#answer instanceof Error ? null : this.#answer;
    if (!view.live) fill(part("stale"));
    this.controls.show(view, answer?.data.absolute ?? false);
    for (const filters of this.filters) filters.show(view, this.source.hidesOwnThreads(view));
    this.timeline.mark(view, answer?.summaries[1]);
    if (answer) this.results.show(answer, view, this.#status?.warnings ?? []);
    else if (this.#answer) {
      const { source } = this;
      const retry = () => (source instanceof Daemon ? this.#reload(source) : this.#refresh());
      this.results.showError(messageOf(this.#answer), view, retry);
    }
  }

  /** Asks again once a window has been sealed: when live, or until the daemon has a first one. @param {Daemon} daemon */
  async #follow(daemon) {
    const isWanted = readView().live || this.#windows === 0;
    if (!isWanted || document.hidden || part("app").hidden) return;
    const status = await this.#readStatus(daemon);
    if (status instanceof SignedOut) return this.#askForToken();
    const askers = [this.#profiles, this.#timelines];
    const isOverdue = askers.some(({ waited }) => waited > OVERDUE_MS);
    const trouble = status instanceof Error ? status.message : status.stale;
    const why = trouble ?? (isOverdue ? "The latest answer is slow to come." : "");
    const notice = why && readView().live ? `This data is stale. ${why}` : "";
    if (notice !== part("stale").textContent) fill(part("stale"), notice);
    if (trouble || askers.some(({ isBusy }) => isBusy)) return;
    if (this.#status?.windows !== this.#windows) this.#refresh();
  }

  /** What is on screen, once that is the answer to what the controls say. */
  async #pin() {
    const question = () => String(profileQuestion(this.#asked(readView())));
    // The question also changes with the UTC offset, and then nothing is asked.
    while (this.#profiles.isBusy && this.#answered !== question()) {
      this.#tell("Waiting for the profile…");
      await this.#profiles.done;
    }
    fill(part("toast"));
    if (!this.#answer || this.#answer instanceof Error) throw new Error("no profile is shown.");
    const { summaries } = this.#answer;
    return { view: pinned(readView(), summaries, this.timeline.chart), summaries };
  }

  async #copyLink() {
    try {
      const { view, summaries } = await this.#pin();
      this.navigate(view);
      const where = await toClipboard(location.href);
      const what = summaries.every(isSealed)
        ? "It holds exactly these samples, and no token."
        : "Its range is still being sampled, so it will show more later.";
      this.#tell(`The link is ${where}. ${what}`);
    } catch (error) {
      this.#tell(`Nothing was copied: ${messageOf(error)}`);
    }
  }

  /** @param {Daemon} daemon */
  async #download(daemon) {
    try {
      const { view, summaries } = await this.#pin();
      const { file, samples } = await daemon.pprof(this.#asked(view));
      const link = el("a", "");
      link.href = URL.createObjectURL(file);
      link.download = view.compare ? "diff.pb.gz" : "profile.pb.gz";
      link.click();
      setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
      if (samples === summaries.reduce((sum, { total }) => sum + total.samples, 0)) return;
      // A node has pushed its backlog, or retention has deleted windows.
      this.navigate(view);
      this.#refresh();
      this.#tell("History has changed in this range. The page is being updated to match the file.");
    } catch (error) {
      if (error instanceof SignedOut) this.#askForToken();
      else this.#tell(`Nothing was downloaded: ${messageOf(error)}`);
    }
  }

  /** @param {string} text */
  #tell(text) {
    fill(part("toast"), text);
    clearTimeout(this.#toast);
    this.#toast = window.setTimeout(() => fill(part("toast")), TOAST_MS);
  }
}

/** Says where the link is to be found. A page without TLS has no clipboard. @param {string} link */
async function toClipboard(link) {
  try {
    await navigator.clipboard.writeText(link);
    return "copied";
  } catch {
    return "in the address bar";
  }
}

const embeddedProfiles = [...document.querySelectorAll('script[type="application/json"]')].map(
  (element) => JSON.parse(element.textContent ?? ""),
);
new Page(embeddedProfiles.length ? new Embedded(embeddedProfiles) : new Daemon()).start(
  takeToken(),
);
