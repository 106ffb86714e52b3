// Runs every test in one tab, since a new window costs Chromium more than most tests do. A test
// starts signed out, and fails on any script error or breach of the page's policy.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { chromium } from "playwright-core";

// Most need the shop's phases. A scene without those names its own suite.
const suites = process.argv[2]
  ? [process.argv[2]]
  : ["access", "graph", "ranges", "sharing", "files", "names"];
/** @type {import("./browser.js").Tests} */
const tests = {};
for (const suite of suites) Object.assign(tests, (await import(`./${suite}.js`))[suite]);

const candidates = (process.env.PATH ?? "").split(":").map((folder) => join(folder, "chromium"));
const browser = await chromium.launch({
  executablePath: candidates.find(existsSync) ?? assert.fail("there is no chromium on PATH"),
  args: ["--disable-gpu", "--disable-quic"],
});
// The zone is unlike the daemon's, so that a time read in the wrong one shows.
const page = await browser.newPage({ timezoneId: "Asia/Kathmandu" });
// As in the other tests, only a hang reaches it. It is just under what page.rs allows for a test.
page.setDefaultTimeout(100_000);
/** @type {string[]} */
const errors = [];
page.on("pageerror", (error) => errors.push(String(error.stack)));
page.on("console", (line) => {
  if (/Security Policy|Trusted/.test(line.text())) errors.push(line.text());
});
for (const [name, body] of Object.entries(tests)) {
  await test(name, async (context) => {
    await page.goto("about:blank");
    await page.unrouteAll();
    await page.context().clearCookies();
    await page.context().setOffline(false);
    await page.emulateMedia({ colorScheme: "light" });
    await page.setViewportSize({ width: 1400, height: 900 });
    await page.mouse.move(0, 0);
    try {
      await body(page, context);
    } finally {
      assert.deepEqual(errors.splice(0), []);
    }
  });
}
await browser.close();
