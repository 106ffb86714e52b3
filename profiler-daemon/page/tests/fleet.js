// The page of `profiler serve`, for the nodes old-1, old-2, a canary that started late, and one that
// has gone.

import assert from "node:assert/strict";
import {
  assertLiveTellsOfHang,
  cli,
  rowsOf,
  samplesInTop,
  samplesOf,
  settled,
  textOf,
  visit,
} from "./browser.js";

/** Up to when every node has delivered. */
const until = process.argv[3];

/** @type {import("./browser.js").Tests} */
export const fleet = {
  async "a canary is compared with the rest by the cores of one node"(page) {
    const base = { compare: "1", "base-where": "track!~canary|gone", measure: "cores" };
    await visit(page, { until, where: "track=canary", ...base });
    const expected = [["canary"], ["old-1", "old-2"]].map((nodes) => {
      let [value, seconds] = [0, 0];
      for (const node of nodes) {
        const { summary } = JSON.parse(
          cli("top", "--json", `--where=node=${node}`, "--until", until),
        );
        value += summary.total.value;
        seconds += summary.sampled_seconds;
      }
      return (value / seconds / 1e9).toFixed(3);
    });
    const account = await textOf(page, "#account");
    assert.deepEqual(account.match(/[\d.]+(?= cores)/g), expected);
    assert.match(await textOf(page, "#notes"), /per node.*has 1 .*base has 2/);
  },

  async "events and labels are offered, also after an outage at the start"(page) {
    await page.route(/page\/(?!session|status)/, (route) => route.abort());
    await visit(page, { until });
    await page.unrouteAll();
    await page.getByRole("button", { name: "Try again" }).click();
    await settled(page);
    await page.locator("#by").selectOption("track");
    await page.locator("#legend button", { hasText: "canary" }).waitFor();
    await page.locator("#event").selectOption("page-faults");
    assert.deepEqual(await samplesOf(page), [
      samplesInTop("--event=page-faults", "--until", until),
    ]);
  },

  async "the nodes are listed, the silent one first, and a click selects one"(page) {
    await visit(page, { until });
    await page.getByRole("button", { name: "Nodes: 1 silent" }).click();
    await page.locator("#nodes tbody").waitFor();
    const rows = await rowsOf(page, "#nodes");
    const version = JSON.parse(cli("status", "--json")).version;
    assert.deepEqual(rows.map(([name]) => name).sort(), ["canary", "gone", "old-1", "old-2"]);
    const [name, state, , , lost, release] = rows[0];
    assert.deepEqual([name, state, lost, release], ["gone", "silent", "none", version]);
    await page.getByLabel("Find a node").fill("CAN");
    await page.locator("#nodes tbody button").click();
    await page.waitForURL(/canary/);
    assert.deepEqual(await samplesOf(page), [
      samplesInTop("--where=node=canary", "--until", until),
    ]);
  },

  async "live says that its data is stale while ClickHouse hangs"(page, context) {
    await visit(page);
    await assertLiveTellsOfHang(page, context, /stale.*ClickHouse does not answer/);
  },
};
