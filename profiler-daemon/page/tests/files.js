// The page standing alone, as record, export and diff write it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import {
  cli,
  descendTo,
  namesOf,
  press,
  samplesInTop,
  samplesOf,
  scene,
  settled,
  textOf,
} from "./browser.js";
import { PHASES, assertMarkupIsText, assertSameAsDiff } from "./shop.js";

/** @import { Page } from "playwright-core" */

/** @param {Page} page @param {string} file */
async function open(page, file) {
  await page.context().setOffline(true);
  await page.goto(`file://${file}`);
  await settled(page);
}

/** @type {import("./browser.js").Tests} */
export const files = {
  async "a recording opens from a file, and its names stay text"(page) {
    await open(page, scene.recorded);
    assert.ok(await page.locator("#timeline").isHidden());
    await assertMarkupIsText(page);
  },

  async "a wait is the self time of the same function as in the recording's table"(page) {
    for (const events of ["-e off-cpu", "-e off-cpu -e cpu-clock"].map((it) => it.split(" "))) {
      const file = join(scene.folder, `waits-${events.length}.html`);
      const flags = ["record", ...events, "-o", file, "--", "sleep", "0.5"];
      const lines = execFileSync(scene.profiler, flags, { encoding: "utf8" }).split("\n");
      const first = lines[lines.findIndex((line) => line.endsWith("  FUNCTION")) + 1];
      await open(page, file);
      assert.equal((await namesOf(page))[0], first.split("  ").at(-1));
      // Half a million microseconds, in a few waits.
      assert.ok((await samplesOf(page))[0] < 1000);
      assert.match(await textOf(page, "#account"), /\d threads over/);
    }
  },

  async "a recording's waits have their number and their mean length"(page) {
    const file = join(scene.folder, "naps.html");
    const naps = ["perl", "-e", "select(undef, undef, undef, 0.2) for 1..3"];
    const flags = ["record", "-e", "off-cpu", "-o", file, "--", ...naps];
    const lines = execFileSync(scene.profiler, flags, { encoding: "utf8" }).split("\n");
    const first = lines[lines.findIndex((line) => line.endsWith("  FUNCTION")) + 1];
    const [waits, mean] = first.trim().split(/ +/).slice(4, 6);
    await open(page, file);
    const cells = await page.locator("#table tbody tr").first().locator("td").allTextContents();
    assert.deepEqual([cells[4], cells[5].replace(" ", "")], [waits, mean]);
    assert.equal(waits, "3");
  },

  async "events of different units each have their own graph"(page) {
    const file = join(scene.folder, "units.html");
    const events = ["-e", "off-cpu", "-e", "page-faults"];
    execFileSync(scene.profiler, ["record", ...events, "-o", file, "--", "sleep", "0.1"]);
    await open(page, file);
    assert.match(await textOf(page, "#account"), /off-cpu[^]*\d threads over/);
    await page.locator("#event").selectOption("page-faults");
    await settled(page);
    assert.match(await textOf(page, "#account"), /page-faults[^]*\d in all/);
  },

  async "a function's hottest line is summed over all of its callers"(page) {
    const source = readFileSync(new URL("../../../tests/programs/shop.c", import.meta.url), "utf8");
    const line = source.split("\n").findIndex((text) => text.includes("// Hottest in all")) + 1;
    await open(page, `${scene.lines}#function=restock&invert=1`);
    assert.match(await textOf(page, "#neighbours .place"), new RegExp(`shop\\.c:${line}$`));
    await descendTo(page, "restock");
    assert.match(await textOf(page, "#tooltip .place"), new RegExp(`shop\\.c:${line}$`));
  },

  async "an export compares by label, and takes a name as it is shown"(page) {
    const file = join(scene.folder, "labels.html");
    const range = ["--since", scene.parsing[0], "--until", scene.markup[1]];
    cli("export", "-o", file, ...range);
    await open(page, `${file}#where=comm%3Dshop`);
    await page.click("#compare");
    await page.locator("#baseWhere-input").fill("comm=steady");
    await press(page, "Enter");
    const expected = ["shop", "steady"].map((comm) =>
      samplesInTop(...range, `--where=comm=${comm}`),
    );
    assert.deepEqual(await samplesOf(page), expected);
    for (const name of ["do_syscall_64_[k]", "[truncated]"]) {
      await page.goto("about:blank");
      await open(page, `${file}#focus=${name}`);
      const [samples] = await samplesOf(page);
      assert.ok(samples > 0 && samples === samplesInTop(...range, `--focus=${name}`), name);
    }
  },

  async "an export filters as the daemon does, and keeps its view in the URL"(page) {
    const file = join(scene.folder, "export.html");
    const range = ["--since", scene.parsing[0], "--until", scene.rendering[1]];
    cli("export", "-o", file, ...range);
    await open(page, file);
    assert.deepEqual(await samplesOf(page), [samplesInTop(...range)]);
    await press(page, "f");
    for (const [typed, flag] of [
      ["comm=~sh.p", "--where=comm=~sh.p"],
      ["focus:copy", "--focus=copy"],
      ["focus:serve|main", "--focus=serve|main"],
      ["ignore:^render$", "--ignore=^render$"],
    ]) {
      await page.keyboard.type(`${typed}\n`);
      range.push(flag);
      assert.deepEqual(await samplesOf(page), [samplesInTop(...range)], typed);
    }
    await page.reload();
    assert.deepEqual(await samplesOf(page), [samplesInTop(...range)]);
    await descendTo(page, "copy");
    assert.match(await textOf(page, "#tooltip"), /shop\.c:\d+/);
    await press(page, "f");
    await page.keyboard.type("comm=nginx\n");
    await page.getByText(/values of comm are.*"shop"/).waitFor();
  },

  async "a diff opens in its measure"(page) {
    const file = join(scene.folder, "diff.html");
    cli("diff", "--absolute", "-o", file, ...PHASES);
    await open(page, file);
    await assertSameAsDiff(page, true);
    await page.getByRole("button", { name: "Shares" }).click();
    await assertSameAsDiff(page, false);
  },
};
