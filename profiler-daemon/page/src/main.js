// Joins the parts. A change goes into the URL, and the page is then made to match the URL.

import { Controls } from "./controls.js";
import { Daemon, SignedOut, profileQuestion, timelineQuestion } from "./daemon.js";
import { el, fill, messageOf, part, typedPart } from "./dom.js";
import { Embedded } from "./embedded.js";
import { Filters } from "./filters.js";
import { secondsOf } from "./format.js";
import { Results } from "./results.js";
import { Timeline } from "./timeline.js";
import { addressOf, readView, takeToken } from "./view.js";

/** @import { Answer, Status } from "./daemon.js" */
/** @import { Navigate, View } from "./view.js" */

const POLL_MS = 1000;
const TOAST_MS = 4000;

/** Asks one question at a time. An answer to an earlier one is never shown. */
class Asker {
  #question = "";
  #controller = new AbortController();
  isBusy = false;

  /** @param {HTMLElement} region What is out of date while an answer is awaited. */
  constructor(region) {
    this.region = region;
  }

  /**
   * @template T
   * @param {unknown} question
   * @param {(signal: AbortSignal) => Promise<T>} get
   * @param {(answer: T | Error) => void} show
   */
  async ask(question, get, show) {
    if (JSON.stringify(question) === this.#question) return;
    this.#question = JSON.stringify(question);
    this.#controller.abort();
    const { signal } = (this.#controller = new AbortController());
    this.#setBusy(true);
    const answer = await get(signal).catch((e) =>
      e instanceof Error ? e : new Error(messageOf(e)),
    );
    if (signal.aborted) return;
    this.#setBusy(false);
    show(answer);
  }

  /** @param {boolean} isBusy */
  #setBusy(isBusy) {
    this.isBusy = isBusy;
    this.region.ariaBusy = String(isBusy);
  }
}

class Page {
  /** @type {Answer | Error | null} */
  #answer = null;
  /** @type {Status | null} */
  #status = null;
  /** Goes up to have the same questions asked again. */
  #round = 0;
  #profiles = new Asker(part("results"));
  #timelines = new Asker(part("timeline"));
  #toast = 0;
  #knowsKeys = false;

  /** @param {Daemon | Embedded} source */
  constructor(source) {
    this.source = source;
    /** @type {Navigate} */
    this.navigate = (change, how) => {
      const view = readView();
      const address = addressOf({ ...view, ...change });
      if (address === addressOf(view)) return;
      history[how === "replace" ? "replaceState" : "pushState"](null, "", address);
      this.#render();
    };
    this.results = new Results(this.navigate);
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
    if (source instanceof Embedded) return this.#open(source.node);
    part("refresh").addEventListener("click", () => this.#reload(source));
    part("link").addEventListener("click", () => this.#copyLink());
    part("download").addEventListener("click", () => this.#download(source));
    part("sign-in").addEventListener("submit", (event) => {
      event.preventDefault();
      const input = typedPart("token", HTMLInputElement);
      this.#enter(source, input.value.trim());
      input.value = "";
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
      this.#status = await daemon.status();
    } catch (error) {
      if (error instanceof SignedOut) return this.#askForToken(token !== null);
    }
    this.#open(this.#status?.node ?? "");
    await this.#learnKeys(daemon);
  }

  /** Until there have been samples to learn them from. @param {Daemon} daemon */
  async #learnKeys(daemon) {
    if (this.#knowsKeys) return;
    const labels = await daemon.labels(readView()).catch(() => []);
    this.#knowsKeys = labels.length > 0;
    this.controls.offerKeys(labels.map(({ key }) => key));
  }

  /** Asks everything again, the daemon's warnings too. @param {Daemon} daemon */
  async #reload(daemon) {
    this.#refresh();
    this.#status = await daemon.status().catch(() => this.#status);
    this.#show(readView());
    await this.#learnKeys(daemon);
  }

  /** @param {boolean} wasWrong */
  #askForToken(wasWrong) {
    part("app").hidden = true;
    part("sign-in").hidden = false;
    part("wrong-token").hidden = !wasWrong;
    part("token").focus();
  }

  /** @param {string} node */
  #open(node) {
    document.title = node ? `${node} · profiler` : "profiler";
    fill(part("node"), node);
    part("sign-in").hidden = true;
    part("app").hidden = false;
    this.#refresh();
  }

  #refresh() {
    this.#round++;
    this.#render();
  }

  #render() {
    const { source, timeline } = this;
    const view = readView();
    this.#profiles.ask(
      [this.#round, profileQuestion(view)],
      (signal) => source.profile(view, signal),
      (answer) => {
        if (answer instanceof SignedOut) return this.#askForToken(false);
        this.#answer = answer;
        this.#show(readView());
      },
    );
    if (source instanceof Daemon) {
      this.#timelines.ask(
        [this.#round, timelineQuestion(view)],
        (signal) => source.timeline(view, signal),
        (answer) => {
          fill(part("plot-error"), answer instanceof Error && answer.message);
          if (!(answer instanceof Error)) timeline.draw(answer, view);
          this.#show(readView());
        },
      );
    }
    this.#show(view);
  }

  /** @param {View} view */
  #show(view) {
    const answer = this.#answer instanceof Error ? null : this.#answer;
    this.controls.offerEvents(this.#status?.other_ledgers.map(({ event }) => event) ?? []);
    this.controls.show(view, answer?.data.absolute ?? false);
    for (const filters of this.filters) filters.show(view);
    this.timeline.mark(view, answer?.summaries[1]);
    if (answer) this.results.show(answer, view, this.#status?.warnings ?? []);
    else if (this.#answer)
      this.results.showError(messageOf(this.#answer), view, () => this.#refresh());
  }

  /** Asks again once a window has been sealed: when live, or until the daemon has a first one. @param {Daemon} daemon */
  async #follow(daemon) {
    const isWanted = readView().live || this.#status?.windows === 0;
    const isBusy = this.#profiles.isBusy || this.#timelines.isBusy;
    if (!isWanted || isBusy || document.hidden || part("app").hidden) return;
    const before = this.#status;
    this.#status = await daemon.status().catch(() => null);
    if (this.#status?.windows === before?.windows) return;
    this.#refresh();
    await this.#learnKeys(daemon);
  }

  /** With the range as times, so that the link shows the same tomorrow. */
  async #copyLink() {
    const [summary] = this.#answer instanceof Error ? [] : (this.#answer?.summaries ?? []);
    const { chart } = this.timeline;
    const shown = readView().from && chart ? [chart.since, chart.until] : null;
    const range = shown ?? (summary && [summary.range.since, summary.range.until].map(secondsOf));
    if (range) this.navigate({ since: String(range[0]), until: String(range[1]), live: false });
    try {
      await navigator.clipboard.writeText(location.href);
      this.#tell("Copied. The link has this exact range, and no token.");
    } catch {
      this.#tell("The address bar now has a link to this exact range.");
    }
  }

  /** @param {Daemon} daemon */
  async #download(daemon) {
    const view = readView();
    try {
      const link = el("a", "");
      link.href = URL.createObjectURL(await daemon.pprof(view));
      link.download = view.compare ? "diff.pb.gz" : "profile.pb.gz";
      link.click();
      setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
    } catch (error) {
      if (error instanceof SignedOut) this.#askForToken(false);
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

const embeddedData = document.getElementById("data")?.textContent;
new Page(embeddedData ? new Embedded(JSON.parse(embeddedData)) : new Daemon()).start(takeToken());
