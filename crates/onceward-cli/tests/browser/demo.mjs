// A newcomer's first minute with `onceward demo`, whose binary is the argument.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { after, afterEach, test } from "node:test";
import { audit, launch, press, sees } from "../../../../scripts/node/browser.mjs";

const demo = spawn(process.argv[2], ["demo", "--port", "0"], { env: {}, stdio: ["ignore", "pipe", "inherit"] });
process.on("exit", () => demo.kill());
const [line] = await once(createInterface(demo.stdout), "line");
const [url] = /http:\/\/127\.0\.0\.1:\d+/.exec(line);
const browser = await launch();
const page = await browser.open();

after(async () => {
  demo.kill();
  await browser.close();
});
afterEach(() => browser.expectStatuses());

async function approve(question, fault) {
  await page.goto(url);
  await page.getByRole("link", { name: question }).click();
  await press(page, fault);
  await sees(page, "Now approve a payment");
  await press(page, "Approve");
}

async function books(order) {
  await page.goto(`${url}/bank`);
  return page
    .locator("tr", { hasText: `order ${order}` })
    .locator(".badge")
    .allInnerTexts();
}

test("a lost reply is recovered by a look-up", async () => {
  await page.goto(url);
  await sees(page, "7 waiting");
  await audit(page, "demo-inbox");
  await approve("Refund $49.00 for order 1042?", "Lose the reply");
  await sees(page, "A look-up found that the service did it");
  assert.deepEqual(await books(1042), ["Booked, reply lost"]);
});

test("a lost request asks a person, who sends it again", async () => {
  await approve("Refund $25.00 for order 1043?", "Lose the request");
  await page.getByRole("link", { name: "Follow the effect" }).click();
  await page.getByLabel("Send it again").check();
  await audit(page, "demo-doubt");
  await press(page, "Record decision");
  await sees(page, "Done, by the service's reply");
  assert.deepEqual(await books(1043), ["Booked", "Never arrived"]);
});

test("a delayed request is not sent again, and settles when it arrives", async () => {
  await approve("Charge $72.50 for order 1045?", "Delay the request");
  await sees(page, "A report says that the service did it");
  assert.deepEqual(await books(1045), ["Booked late"]);
  await audit(page, "demo-bank");
});

test("the stand-in model reads what is typed, and a repeat pays nothing", async () => {
  const say = async (words) => {
    await page.getByLabel("Message", { exact: true }).fill(words);
    await press(page, "Send");
  };
  await page.goto(`${url}/playground`);
  await say("I would like a refund of $12.34");
  await sees(page, "Which order is it?");
  await say("It is 1048");
  await sees(page, "Refund $12.34 for order 1048?");
  await audit(page, "demo-playground");
  await press(page, "Approve");
  await sees(page, "The bank booked $12.34");
  await say("Refund $12.34 of order 1048");
  await sees(page, "so I did not send it again");
  await page.getByRole("link", { name: "Timeline" }).click();
  await audit(page, "demo-thread");
  assert.deepEqual(await books(1048), ["Booked"]);
});

test("an action from outside shows its budget, and is paid", async () => {
  await page.goto(url);
  await page.getByRole("link", { name: "Refund $29.50 for order 1049?" }).click();
  await sees(page, "daily_refund_cents");
  await press(page, "Approve");
  await sees(page, "Done");
  assert.deepEqual(await books(1049), ["Booked"]);
});

test("an exchange whose item is sold out takes its refund back", async () => {
  await page.goto(url);
  await page.getByRole("link", { name: "Exchange for a cheaper item" }).click();
  await press(page, "Approve");
  await sees(page, "sold out");
  await audit(page, "demo-undone");
  assert.deepEqual(await books(1052), ["Booked", "Booked"]);
});
