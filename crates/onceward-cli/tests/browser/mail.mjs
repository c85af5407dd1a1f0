// A mailed link, in a browser that has never signed in. The link is the argument.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { audit, launch, press, sees } from "../../../../scripts/node/browser.mjs";

const link = process.argv[2];
const browser = await launch();
after(() => browser.close());

test("the link approves its request, and then opens nothing", async () => {
  const page = await browser.open();
  await page.goto(link);
  for (const words of ["First desk", "59.00", "account-1", "daily"]) await sees(page, words);
  await audit(page, "mail-request");
  await press(page, "Approve");
  await sees(page, "Your answer is recorded");
  assert.equal(await page.getByRole("button", { name: "Approve" }).count(), 0);
  await audit(page, "mail-answered");
  browser.expectStatuses();

  await page.goto(link);
  await sees(page, "This link no longer works");
  await audit(page, "mail-spent");
  await page.goto(new URL("/", link).href);
  assert.equal(new URL(page.url()).pathname, "/sign-in");
  browser.expectStatuses(410);
});
