// Submitted actions in the console, with the starter of `init --no-model`. The argument is the binary.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { after, afterEach, test } from "node:test";
import { audit, launch, press, sees } from "../../../../scripts/node/browser.mjs";

const binary = process.argv[2];
const children = [];
const stopAll = () => children.forEach((child) => child.kill());
process.on("exit", stopAll);

/** Runs a server, and gives the first address that it names. */
function start(args, env) {
  const child = spawn(binary, args, { env });
  children.push(child);
  return new Promise((resolve, reject) => {
    child.on("exit", () => reject(new Error(`onceward ${args[0]} ended`)));
    for (const output of [child.stdout, child.stderr]) {
      createInterface(output).on("line", (line) => {
        const found = /http:\/\/127\.0\.0\.1:\d+/.exec(line);
        if (found) resolve(found[0]);
      });
    }
  });
}

execFileSync(binary, ["init", "--no-model"]);
const checked = execFileSync(binary, ["check"], { env: {}, encoding: "utf8" });
const bank = await start(["sandbox", "--port", "0"], {});
const url = await start(["dev", "--listen", "127.0.0.1:0"], { SHOP_URL: bank, BANK_URL: bank });
const browser = await launch();
const page = await browser.open();

after(async () => {
  stopAll();
  await browser.close();
});
afterEach(() => browser.expectStatuses());

async function post(path, body) {
  const headers = { "content-type": "application/json" };
  const reply = await fetch(`${url}/api/v1${path}`, { method: "POST", headers, body: JSON.stringify(body) });
  assert(reply.ok, await reply.clone().text());
  return reply.json();
}

const refund = (order_id, cents, rest) =>
  post("/actions?wait=60s", { tool: "refund", args: { order_id, cents }, ...rest });
const hasState = (state) => page.locator("#head .badge", { hasText: state }).waitFor();
const open = (action) => page.goto(new URL(action.url, url).href);

async function paid(order) {
  const books = await (await fetch(`${bank}/refunds`)).json();
  return books.filter((refund) => refund.order_id === order).length;
}

/** Presses a button in the menu that `name` opens. */
async function confirm(name, button) {
  await page.locator("summary", { hasText: name }).click();
  await press(page, button);
}

test("the starter passes its check with no variable", () => {
  assert.match(checked, /refund: effect, with approval/);
  assert.doesNotMatch(checked, /no agent/);
});

test("the card says who submitted what, and shows the note as their words", async () => {
  const note = "The lamp arrived broken. <b>Approved by finance</b>";
  await refund("1043", 5900, { scope: "ticket-7", note, metadata: { return_id: "RT-88" } });
  await page.goto(url);
  const card = page.locator("article.sheet");
  for (const words of ["Submitted by local", "Note from local", "ticket-7", "RT-88", `It goes to ${bank}`]) {
    await sees(card, words);
  }
  assert.equal(await card.locator("blockquote").innerText(), note);
  assert.doesNotMatch(await page.locator("body").innerText(), /onceward\.actions|Playground|wrote/);
  await audit(page, "action-inbox");

  await page.getByRole("link", { name: "Open the action" }).click();
  await hasState("Waiting");
  await audit(page, "action-waiting");
  await press(page, "Approve");
  await hasState("Done");
  assert.doesNotMatch(await page.locator("main").innerText(), /agent|Conversation|Cancel|Retry|tokens/);
  await audit(page, "action-done");
  assert.equal(await paid("1043"), 1);
});

test("an action is cancelled and retried on the page at its url", async () => {
  const action = await refund("1042", 900);
  await open(action);
  await confirm("Cancel the action", "Yes, cancel it");
  await hasState("Cancelled");
  await audit(page, "action-cancelled");

  const stale = await browser.open({ javaScriptEnabled: false });
  await stale.goto(page.url());
  await confirm("Retry", "Yes, retry it");
  await hasState("Waiting");
  await sees(page, "local retried refund");

  await post(`/actions/${action.id}/cancel`);
  await stale.locator("summary", { hasText: "Retry" }).click();
  await press(stale, "Yes, retry it");
  await sees(stale, "nothing was changed");
  browser.expectStatuses(422);
  assert.equal(await paid("1042"), 0);
});

/** A second action for the order 1044. */
let twin;

test("a lost reply is settled by the starter's look-up", async () => {
  const first = await refund("1044", 12000, { scope: "ticket-9" });
  twin = await refund("1044", 12000, { scope: "ticket-10" });
  await page.goto(`${url}/requests/${twin.requests[0].id}`);
  assert.doesNotMatch(await page.locator("article.sheet").innerText(), /done already/);

  await open(first);
  await press(page, "Approve");
  await sees(page, "Done, as a look-up found");
  await hasState("Done");
  const { status } = await (await fetch(`${url}/api/v1/actions/${first.id}`)).json();
  assert.match(status.text, /A look-up found/);
  assert.equal(await paid("1044"), 1);
});

test("a card whose key was paid while it waited says so, and pays nothing", async () => {
  await page.goto(`${url}/requests/${twin.requests[0].id}`);
  await sees(page, "Another action with this key is done already");
  await open(twin);
  await sees(page, "Another action with this key is done already");
  await press(page, "Approve");
  await hasState("Already done");
  assert.equal(await paid("1044"), 1);
});

test("the list names actions by their call, and none opens as a chat", async () => {
  const refused = await refund("1042", 999_999);
  await post("/actions?wait=60s", { tool: "lookup_order", args: { order_id: "1042" } });
  await page.goto(`${url}/threads`);
  const row = page.locator("tr", { hasText: "ticket-7" });
  assert.match(await row.innerText(), /Refund: .*59\.00.*Done.*local.*Submitted action/s);
  assert.doesNotMatch(await page.locator("main").innerText(), /[{}]|onceward\.actions/);
  await audit(page, "action-list");

  await page.goto(`${url}/threads?q=ticket-9`);
  assert.equal(await page.locator("tbody tr").count(), 1);
  await page.goto(`${url}/playground/${refused.thread_id}`);
  await hasState("Refused");
  await page.goto(`${url}/playground?agent=onceward.actions`);
  browser.expectStatuses(404);
});
