// Choosing samples: the timeline, filters, comparisons, following and downloading.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import {
  cli,
  descendTo,
  press,
  samplesInTop,
  samplesOf,
  scene,
  settled,
  textOf,
  viewOf,
  visit,
} from "./browser.js";
import { PHASES, assertSameAsDiff } from "./shop.js";

/** @import { Page } from "playwright-core" */

/** @param {Page} page @param {number} from @param {number} to As parts of the timeline's width. */
async function drag(page, from, to) {
  const { x, y, width } = (await page.locator("#plot").boundingBox()) ?? assert.fail();
  await page.mouse.move(x + from * width, y + 30);
  await page.mouse.down();
  await page.mouse.move(x + to * width, y + 30, { steps: 3 });
  await page.mouse.up();
}

/** What top counts in a range of the URL. @param {Page} page */
function samplesInPick(page, prefix = "") {
  const [since, until] = ["from", "to"].map(
    (end) => viewOf(page).get(prefix + end) ?? assert.fail(end),
  );
  return samplesInTop("--since", since, "--until", until);
}

const BOTH_PHASES = { since: scene.parsing[0], until: scene.rendering[1] };

/** @type {import("./browser.js").Tests} */
export const ranges = {
  async "an event that counts shows its count, and no cores"(page) {
    await visit(page, BOTH_PHASES);
    await page.locator("#event").selectOption("page-faults");
    const range = ["--since", BOTH_PHASES.since, "--until", BOTH_PHASES.until];
    const { total } = JSON.parse(cli("top", "--json", "--event=page-faults", ...range)).summary;
    assert.deepEqual(await samplesOf(page), [total.samples]);
    assert.equal(viewOf(page).get("event"), "page-faults");
    const shown = await textOf(page, "#app");
    assert.ok(total.value > 0 && shown.includes(`${total.value.toLocaleString("en")} in all`));
    assert.doesNotMatch(shown, /cores/i);
  },

  async "a drag picks a range, and with Shift a base"(page) {
    await visit(page, BOTH_PHASES);
    const [all] = await samplesOf(page);
    await drag(page, 0.98, 0.5);
    const [picked] = await samplesOf(page);
    assert.equal(picked, samplesInPick(page));
    assert.ok(picked > 0 && picked < all);
    await page.keyboard.down("Shift");
    await drag(page, 0.01, 0.4);
    await page.keyboard.up("Shift");
    assert.deepEqual(await samplesOf(page), [picked, samplesInPick(page, "base-")]);
    await page.goBack();
    await page.click("#zoom-in");
    assert.deepEqual(await samplesOf(page), [picked]);
    assert.equal(viewOf(page).get("from"), null);
    await page.click("#zoom-out");
    assert.ok((await samplesOf(page))[0] > picked);
  },

  async "keys pick a range and a base"(page) {
    await visit(page, BOTH_PHASES);
    await press(page, "t", "End", "Shift+ArrowLeft", "Shift+ArrowLeft", "Enter");
    assert.equal(Number(viewOf(page).get("to")) - Number(viewOf(page).get("from")), 3);
    await press(page, "Home", "Shift+ArrowRight", "b");
    assert.deepEqual(await samplesOf(page), [samplesInPick(page), samplesInPick(page, "base-")]);
    await press(page, "Escape");
    assert.equal(viewOf(page).get("from"), null);
  },

  async "typed times are in the zone that the page shows"(page) {
    await visit(page, BOTH_PHASES);
    const [all] = await samplesOf(page);
    const [since, until] = await Promise.all(["#since", "#until"].map((id) => page.inputValue(id)));
    assert.match(since, /^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d$/);
    assert.ok((await textOf(page, "#account .range")).startsWith(since));
    await press(page, "c");
    await page.getByLabel("Start of the base").fill("1h");
    await page.getByLabel("End of the base").fill("now");
    await page.getByLabel("Start of the base").fill(since);
    await page.getByLabel("End of the base").fill(until);
    await press(page, "Enter");
    assert.equal(viewOf(page).get("base-from"), since);
    assert.equal((await samplesOf(page))[1], all);
  },

  async "filters complete keys and values, and the legend sets one"(page) {
    await visit(page, BOTH_PHASES);
    await press(page, "f", "c", "o", "m");
    await page.getByRole("option", { name: /^focus:com\s/ }).waitFor();
    await press(page, "ArrowDown", "Enter", "s", "h");
    await page.locator("#where-list li:only-child", { hasText: "comm=shop" }).waitFor();
    await press(page, "ArrowDown", "Enter");
    const flags = ["--where=comm=shop", "--since", BOTH_PHASES.since, "--until", BOTH_PHASES.until];
    assert.deepEqual(await samplesOf(page), [samplesInTop(...flags)]);
    await page.keyboard.type("focus:^copy$\n");
    assert.deepEqual(await samplesOf(page), [samplesInTop(...flags, "--focus=^copy$")]);
    await page.getByLabel("Remove comm=shop").click();
    assert.equal(viewOf(page).get("where"), null);
    await page.locator("#by").selectOption("exe");
    await page.locator("#legend button", { hasText: "/shop" }).click();
    assert.match(viewOf(page).get("where") ?? "", /^exe=.*\/shop$/);
  },

  async "a comparison agrees with diff, and downloads as one"(page) {
    const [[from, to], [baseFrom, baseTo]] = [scene.rendering, scene.parsing];
    await visit(page, {
      where: "comm=shop",
      from,
      to,
      compare: "1",
      "base-from": baseFrom,
      "base-to": baseTo,
    });
    await assertSameAsDiff(page, false);
    await descendTo(page, "main");
    assert.match(await textOf(page, "#tooltip"), /Total.*→.*within noise/);
    await page.getByRole("button", { name: "Cores", exact: true }).click();
    await assertSameAsDiff(page, true);

    const [download] = await Promise.all([page.waitForEvent("download"), page.click("#download")]);
    const top = execFileSync(scene.pprof, ["-top", "-symbolize=none", await download.path()]);
    assert.match(String(top), /^ *-\d.* parse$/m);
    assert.match(String(top), /^ *\d.* render$/m);

    await page.locator("#baseWhere-input").fill("comm=none");
    await press(page, "Enter");
    assert.deepEqual(await samplesOf(page), [samplesInTop(...PHASES.slice(0, 5)), 0]);
    assert.equal(await page.getByText(/In the base: Values of comm.*"shop"/).count(), 1);
    await page.getByRole("button", { name: "Shares" }).click();
    assert.match(await textOf(page, "#notes"), /The base has no samples/);
  },

  async "a label for the base puts both sides on one range"(page) {
    await visit(page, { ...BOTH_PHASES, where: "comm=shop" });
    await press(page, "c");
    assert.notEqual(viewOf(page).get("base-from"), null);
    await page.locator("#baseWhere-input").fill("comm=steady");
    await press(page, "Enter");
    const range = ["--since", BOTH_PHASES.since, "--until", BOTH_PHASES.until];
    const expected = ["shop", "steady"].map((comm) =>
      samplesInTop(...range, `--where=comm=${comm}`),
    );
    assert.deepEqual(await samplesOf(page), expected);
  },

  async "waiting leaves the profiler's own threads out until they are asked for"(page) {
    await visit(page, { ...BOTH_PHASES, event: "off-cpu", search: "^(profiler.*|steady)$" });
    const programs = () => page.locator("#table .process").allTextContents();
    assert.deepEqual(await programs(), ["steady"]);
    await page.getByLabel(/^Remove comm!~profiler/).click();
    await settled(page);
    assert.deepEqual((await programs()).sort(), ["profiler", "profiler-child", "steady"]);
    await page.goBack();
    await page.locator("#where-input").fill("comm=profiler");
    await press(page, "Enter");
    await settled(page);
    assert.deepEqual(await programs(), ["profiler"]);
  },

  async "waits have their numbers, and resident memory is in bytes by service"(page) {
    await visit(page, { ...BOTH_PHASES, event: "off-cpu", where: "comm=profiler" });
    await page.getByRole("button", { name: "Waits" }).click();
    await settled(page);
    const cells = () => page.locator("#table tbody tr").first().locator("td").allTextContents();
    assert.match((await cells()).slice(4, 6).join(" of "), /^[1-9][\d,]* of [\d.]+ [µm]?s$/);
    await visit(page, { event: "rss", where: "comm=profiler" });
    assert.match((await cells()).join("|"), /^100%\|\d+\.\d MiB\|.*\|profiler$/);
  },

  async "Zoom out widens a young daemon's timeline, and a series keeps its colour"(page) {
    await visit(page);
    const colour = () => page.locator("#legend button:text-is('steady') i").getAttribute("class");
    const sampledFrom = () =>
      page.locator("#chart .sampled").evaluate((/** @type {SVGPathElement} */ path) => {
        return path.getBBox().x;
      });
    const before = await colour();
    assert.equal(await sampledFrom(), 0);
    await page.click("#zoom-out");
    await settled(page);
    assert.ok((await sampledFrom()) > 0.3);
    await page.locator("#legend button:text-is('steady')").click();
    await settled(page);
    assert.equal(await colour(), before);
  },
};
