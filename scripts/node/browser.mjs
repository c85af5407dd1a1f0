// What the browser tests share. With ONCEWARD_TEST_SCREENSHOTS set to a folder, they leave pictures there.
import assert from "node:assert/strict";
import axe from "axe-core";
import { chromium } from "playwright-core";

export { default as Provider } from "oidc-provider";

const WIDE = { width: 1360, height: 860 };
const NARROW = { width: 375, height: 760 };

export async function launch() {
  const executablePath = process.env.ONCEWARD_TEST_CHROMIUM;
  assert(executablePath, "run this under scripts/with-chromium");
  const quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"];
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic", ...quiet] });
  const faults = [];

  /** A new person's window. What it logs as an error, and any call beyond loopback, is a fault. */
  async function open(options = {}) {
    const context = await browser.newContext({ viewport: WIDE, locale: "en-GB", ...options });
    context.setDefaultTimeout(60_000);
    await context.route(
      (url) => url.hostname !== "127.0.0.1",
      (route) => {
        faults.push(`a call to ${route.request().url()}`);
        return route.abort();
      },
    );
    const page = await context.newPage();
    page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
    page.on("pageerror", (error) => faults.push(error.message));
    return page;
  }

  /** Chromium logs each page whose status is an error, so a test names those that it expects. */
  function expectStatuses(...statuses) {
    const seen = faults.splice(0).map((fault) => Number(/with a status of (\d+)/.exec(fault)?.[1]) || fault);
    assert.deepEqual(seen, statuses);
  }

  return { open, expectStatuses, close: () => browser.close() };
}

export const sees = (page, text) => page.getByText(text).filter({ visible: true }).first().waitFor();
export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

/** The links and controls that are too low for a finger. */
function smallTargets() {
  const targets = [...document.querySelectorAll("#frame :is(a, button, summary, select, input:not(label *))")];
  const isLow = (target) => target.checkVisibility() && target.getBoundingClientRect().height < 30;
  return targets.filter(isLow).map((target) => target.outerHTML.slice(0, 200));
}

/** No serious finding of axe-core, no sideways scrolling and no small target: wide in light, and narrow in dark. */
export async function audit(page, name) {
  const folder = process.env.ONCEWARD_TEST_SCREENSHOTS;
  await page.waitForLoadState();
  await page.evaluate(axe.source);
  for (const [viewport, colorScheme] of [
    [NARROW, "dark"],
    [WIDE, "light"],
  ]) {
    await page.setViewportSize(viewport);
    await page.emulateMedia({ colorScheme });
    if (folder)
      await page.screenshot({ path: `${folder}/${name}-${colorScheme}.png`, fullPage: true, caret: "initial" });
    const { violations } = await page.evaluate(() => window.axe.run({ resultTypes: ["violations"] }));
    const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
    assert.deepEqual(
      serious.map(({ id, nodes }) => `${name}, ${colorScheme}: ${id} in ${nodes[0].html}`),
      [],
    );
    const overflow = await page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
    assert(overflow <= 0, `${name} is ${overflow}px too wide for ${viewport.width}px`);
    if (viewport === NARROW) assert.deepEqual(await page.evaluate(smallTargets), [], `${name} has small targets`);
  }
}
