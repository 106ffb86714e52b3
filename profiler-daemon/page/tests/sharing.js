// A link, a download and the screen hold the same samples; and what Live does to the screen.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import {
  assertLiveTellsOfHang,
  cli,
  press,
  samplesInTop,
  samplesOf,
  scene,
  settled,
  viewOf,
  visit,
} from "./browser.js";

/** @import { Page } from "playwright-core" */

/** Waits until the daemon has sealed windows that the page has not seen. */
async function moreWindows() {
  const sealed = () => JSON.parse(cli("status", "--json")).windows;
  for (const goal = sealed() + 2; sealed() < goal;) {
    await new Promise((resolve) => setTimeout(resolve, 200));
  }
}

/**
 * The selection's samples as pprof reads them, then those of any base. The file has the base
 * scaled, so that is counted in the range that was asked for.
 * @param {Page} page
 */
async function samplesInDownload(page) {
  const [request, download] = await Promise.all([
    page.waitForRequest("**/page/pprof?*"),
    page.waitForEvent("download"),
    page.click("#download"),
  ]);
  const raw = execFileSync(scene.pprof, ["-raw", "-symbolize=none", await download.path()]);
  const rows = [...String(raw).matchAll(/^ *(\d+) +\d+: [\d ]+$/gm)];
  const own = rows.reduce((sum, [, count]) => sum + Number(count), 0);
  const asked = new URL(request.url()).searchParams;
  const base = ["since", "until"].map((end) => `--${end}=${asked.get(`base-${end}`)}`);
  return asked.has("compare") ? [own, samplesInTop("--where=comm=steady", ...base)] : [own];
}

/** @type {import("./browser.js").Tests} */
export const sharing = {
  async "a download and a link that are made later hold what is on screen, on both sides"(page) {
    /** @type {Record<string, string>[]} */
    const views = [{}, { since: "6s", compare: "1" }, { compare: "1", "base-from": "8s" }];
    for (const view of views) {
      await page.goto("about:blank");
      await visit(page, { where: "comm=steady", ...view });
      const shown = await samplesOf(page);
      await moreWindows();
      assert.deepEqual(await samplesInDownload(page), shown);
      await page.click("#link");
      await page.getByText("exactly these samples").waitFor();
      await page.reload();
      assert.deepEqual(await samplesOf(page), shown);
    }
  },

  async "a download that finds history changed says so, and the page follows"(page) {
    // A node's history does not change on demand, so the page is told of one sample less.
    await page.route("**/page/profile?*", async (route) => {
      const json = await (await route.fetch()).json();
      json.summaries[0].total.samples--;
      await route.fulfill({ json });
    });
    await visit(page, { where: "comm=steady", since: "6s" });
    await page.unrouteAll();
    const samples = await samplesInDownload(page);
    await page.getByText("History has changed").waitFor();
    assert.deepEqual(await samplesOf(page), samples);
  },

  async "a link that is asked for while the page loads waits for the profile"(page) {
    await visit(page, { where: "comm=steady", since: "6s" });
    /** @type {(value?: unknown) => void} */
    let answer = () => {};
    const answered = new Promise((resolve) => (answer = resolve));
    await page.route("**/page/profile?*", (route) => answered.then(() => route.continue()));
    await page.locator("#preset").selectOption("1h");
    await page.click("#link");
    await page.getByText("Waiting for the profile").waitFor();
    assert.equal(viewOf(page).get("since"), "1h");
    answer();
    await page.getByText("exactly these samples").waitFor();
    assert.ok(Number(viewOf(page).get("since")) <= Number(scene.parsing[0]));
  },

  async "live follows new windows, loses no click to a redraw, and ends with a link"(page) {
    await visit(page, { where: "comm=steady" });
    await press(page, "l");
    for (let round = 0; round < 2; round++) {
      const [before] = await samplesOf(page);
      await page.waitForFunction((before) => {
        return (
          Number(document.querySelector("#account .samples")?.textContent?.replace(/\D/g, "")) >
          before
        );
      }, before);
    }
    await page.locator("#table tbody tr").first().hover();
    await page.mouse.down();
    await moreWindows();
    await page.mouse.up();
    await page.waitForURL(/function=/);
    await page.click("#link");
    await page.waitForURL(/until=/);
    assert.equal(viewOf(page).get("live"), null);
    assert.match(viewOf(page).get("until") ?? "", /^[\d.]+$/);
  },

  async "a link is copied after the UTC offset has changed"(page) {
    await visit(page, { where: "comm=steady" });
    await settled(page);
    await page.evaluate(() => (Date.prototype.getTimezoneOffset = () => 60));
    await page.click("#link");
    await page.getByText("exactly these samples").waitFor();
  },

  async "live says that its data is stale while the daemon is stopped"(page, context) {
    await visit(page, { where: "comm=steady" });
    await assertLiveTellsOfHang(page, context, /stale.*The daemon does not answer/);
  },
};
