// The flame graph, the table and the panel of callers and callees.

import assert from "node:assert/strict";
import {
  cli,
  descendTo,
  namesOf,
  press,
  rowsOf,
  samplesInTop,
  samplesOf,
  scene,
  settled,
  textOf,
  viewOf,
  visit,
} from "./browser.js";
import { assertMarkupIsText } from "./shop.js";

/** @import { Page } from "playwright-core" */

const PARSING = { where: "comm=shop", from: scene.parsing[0], to: scene.parsing[1] };

/** @param {Page} page @param {string} selector */
async function boxOf(page, selector) {
  return (await page.locator(selector).boundingBox()) ?? assert.fail(`${selector} is hidden`);
}

/** The colour of the graph's first row. @param {Page} page */
function rootColour(page) {
  return page.locator("canvas").evaluate((/** @type {HTMLCanvasElement} */ canvas) => {
    return [...(canvas.getContext("2d")?.getImageData(200, 2, 1, 1).data ?? [])];
  });
}

/** @type {import("./browser.js").Tests} */
export const graph = {
  async "a frame has a tooltip with its line, and a click zooms in a way that back undoes"(page) {
    await visit(page, PARSING);
    await descendTo(page, "parse");
    const [frame, graph] = [await boxOf(page, "#flame-cursor"), await boxOf(page, "canvas")];
    assert.ok(frame.width > 0.6 * graph.width && frame.width < 0.95 * graph.width);
    await page.locator("#search").focus();
    await page.mouse.move(frame.x + 20, frame.y + 8);
    const tooltip = /^parse\n.*shop\.c:\d+\nnative, application code, .*\/shop\nTotal.*samples/;
    assert.match(await textOf(page, "#tooltip"), tooltip);
    await page.mouse.click(frame.x + 20, frame.y + 8);
    const widthOfParse = async () => {
      await page.mouse.move(frame.x + 30, frame.y + 8, { steps: 2 });
      return (await boxOf(page, "#flame-cursor")).width;
    };
    assert.equal(await widthOfParse(), Math.round(graph.width) - 1);
    await page.goBack();
    assert.equal(await widthOfParse(), frame.width);
    await page.goForward();
    await page.reload();
    await settled(page);
    assert.equal(await widthOfParse(), Math.round(graph.width) - 1);
    assert.equal(await textOf(page, "#neighbours h2"), "parse");
  },

  async "keys walk, zoom and invert the graph"(page) {
    await visit(page, PARSING);
    await descendTo(page, "parse");
    await press(page, "ArrowRight", "Enter");
    assert.equal(viewOf(page).get("function"), "render");
    await press(page, "Backspace");
    assert.equal(viewOf(page).get("function"), "serve");
    await press(page, "Escape");
    assert.equal(viewOf(page).get("zoom"), null);
    await press(page, "i", "Home");
    for (const name of ["parse", "serve", "main"]) {
      await press(page, "ArrowDown");
      assert.equal(await textOf(page, "#tooltip .name"), name);
    }
  },

  async "the table agrees with top, sorts, and leads to callers and callees"(page) {
    await visit(page, PARSING);
    const range = ["--since", PARSING.from, "--until", PARSING.to];
    const top = JSON.parse(cli("top", "--json", "--where=comm=shop", "-n3", ...range)).functions;
    const rows = await rowsOf(page);
    for (const { name, self, total } of top) {
      const expected = [self, total].flatMap((sum) => [
        `${sum.percent.toFixed(2)}%`,
        sum.cores.toFixed(3),
      ]);
      assert.deepEqual(
        rows.find((row) => row[4] === name),
        [...expected, name],
      );
    }
    assert.equal(rows[0][4], "parse");
    await page.getByRole("button", { name: "Total" }).click();
    assert.ok((await namesOf(page)).slice(0, 5).includes("main"));
    await page.getByRole("button", { name: "Function" }).click();
    const names = await namesOf(page);
    assert.deepEqual(names, [...names].sort());
    await press(page, "Enter");
    assert.equal(viewOf(page).get("sort"), "-name");
    await press(page, "Tab", "ArrowDown", "Enter");
    assert.equal(await textOf(page, "#neighbours h2"), (await namesOf(page))[1]);

    await page.locator("#search").fill("^copy$");
    await page.getByText("1 function, ").waitFor();
    await page.locator("#table tbody tr").click();
    assert.deepEqual((await namesOf(page, ".callers")).sort(), ["parse", "render"]);
    await page.locator(".callers").getByText("render").click();
    assert.deepEqual(await rowsOf(page, ".callers"), [["100%", "serve"]]);
    assert.equal((await namesOf(page, ".callees"))[0], "copy");
    await page.getByRole("button", { name: "Hide its stacks" }).click();
    await settled(page);
    await page.locator("#table tbody tr").click();
    assert.deepEqual(await namesOf(page, ".callers"), ["parse"]);
  },

  async "the graph follows a search and the colour scheme, and fits a narrow window"(page) {
    await visit(page, PARSING);
    const light = await rootColour(page);
    await press(page, "/");
    await page.keyboard.type("^(parse|render)$");
    await page.getByText("2 functions, ").waitFor();
    assert.deepEqual(await namesOf(page), ["parse", "render"]);
    assert.notDeepEqual(await rootColour(page), light);
    await page.emulateMedia({ colorScheme: "dark" });
    await page.setViewportSize({ width: 400, height: 800 });
    await page.locator("canvas:not([width^='8'],[width^='9'])").waitFor();
    assert.ok(light[0] > 160 && (await rootColour(page))[0] < 96);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 400);
  },

  async "hidden stacks stay hidden when more are, and a link with both keeps them so"(page) {
    await visit(page, PARSING);
    const flags = ["--where=comm=shop", "--since", PARSING.from, "--until", PARSING.to];
    for (const name of ["render", "copy"]) {
      await page.locator("#table").getByText(name, { exact: true }).click();
      await page.getByRole("button", { name: "Hide its stacks" }).click();
      flags.push(`--ignore=^${name}$`);
      assert.deepEqual(await samplesOf(page), [samplesInTop(...flags)]);
    }
    await page.reload();
    await settled(page);
    const names = await namesOf(page);
    assert.ok(names[0] === "parse" && !names.includes("render") && !names.includes("copy"));
    await page.getByLabel("Remove ignore:^render$").click();
    assert.deepEqual(viewOf(page).getAll("ignore"), ["^copy$"]);
  },

  async "the panel says over which programs it sums, and a search finds programs"(page) {
    await visit(page, { from: PARSING.from, to: PARSING.to, function: "serve" });
    assert.equal(await textOf(page, "#neighbours .summed"), "Summed over 2 programs.");
    assert.deepEqual(await namesOf(page, ".programs"), ["shop", "steady"]);
    await page.locator(".programs").getByText("steady").click();
    await settled(page);
    assert.equal(viewOf(page).get("where"), "comm=steady");
    assert.equal(await page.locator("#neighbours .summed").count(), 0);
    await page.goBack();
    await page.locator("#search").fill("^steady$");
    await page.locator("#matched", { hasText: /^1 program, [\d.]+%/ }).waitFor();
    assert.deepEqual(await namesOf(page), ["steady"]);
    await page.locator("#table tbody tr").click();
    assert.equal(viewOf(page).get("where"), "comm=steady");
  },

  async "Reset zoom shows only while the graph is zoomed, and keys work with Caps Lock"(page) {
    await visit(page, PARSING);
    await descendTo(page, "parse");
    await press(page, "Enter");
    assert.ok(await page.locator("#reset-zoom").isVisible());
    await press(page, "F");
    await page.keyboard.type("comm=steady\n");
    await settled(page);
    assert.equal(viewOf(page).get("where"), "comm=steady");
    assert.ok(await page.locator("#reset-zoom").isHidden());
  },

  async "a function named <script> stays text"(page) {
    await visit(page, { where: "comm=<b>bold", from: scene.markup[0], to: scene.markup[1] });
    await assertMarkupIsText(page);
  },

  async "a graph of 100,000 frames takes no more work than fits the window"(page, context) {
    const answer = page.waitForResponse("**/page/profile?*");
    await visit(page, { where: "comm=maze" });
    const frames = (await (await answer).json()).data.tree.nodes.length;
    assert.ok(frames >= 100_000, `${frames} frames`);
    const graph = await boxOf(page, "#flame");
    // With eight ways at each call, frames are soon narrower than a pixel.
    const crowd = page.locator("#tooltip", { hasText: "too narrow" });
    for (let row = 6; !(await crowd.isVisible()); row++) {
      assert.ok(row < 16, "no block of narrow frames describes itself");
      await page.mouse.move(graph.x + 1, graph.y + 19 * row + 9);
      await page.evaluate(() => new Promise(requestAnimationFrame));
    }
    const work = await page.evaluate(() => {
      let rectangles = 0;
      const { fillRect } = CanvasRenderingContext2D.prototype;
      /** @type {typeof fillRect} @this {CanvasRenderingContext2D} */
      CanvasRenderingContext2D.prototype.fillRect = function (x, y, width, height) {
        rectangles++;
        fillRect.call(this, x, y, width, height);
      };
      const flame = /** @type {HTMLElement} */ (document.getElementById("flame"));
      const key = (/** @type {string} */ key) =>
        flame.dispatchEvent(new KeyboardEvent("keydown", { key }));
      const steps = {
        move: () => Array(9).fill("ArrowDown").forEach(key),
        zoom: () => key("Enter"),
        reset: () => key("Escape"),
        scroll: () => flame.dispatchEvent(new Event("scroll")),
        search: () => {
          history.pushState(null, "", `${location.hash}&search=turn_b`);
          dispatchEvent(new Event("popstate"));
        },
        invert: () => document.getElementById("invert")?.click(),
      };
      return Object.entries(steps).map(([name, step]) => {
        const start = performance.now();
        rectangles = 0;
        step();
        return { name, rectangles, milliseconds: Math.round(performance.now() - start) };
      });
    });
    context.diagnostic(`${frames} frames: ${JSON.stringify(work)}`);
    for (const { name, rectangles } of work) {
      // Rows are 19 pixels high, and frames at least 2 wide.
      const most = name === "move" ? 0 : (graph.width / 2) * (graph.height / 19 + 2);
      assert.ok(
        rectangles <= most && (name === "move" || rectangles > 0),
        `${name}: ${rectangles}`,
      );
    }
    assert.ok((await page.locator("*").count()) < 2000);
  },
};
