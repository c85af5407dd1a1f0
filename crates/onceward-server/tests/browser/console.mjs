// Drives the servers of tests/it/console.rs: two nodes on one store under a prefix, and an empty one.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { audit, press, sees } from "../../../../scripts/node/browser.mjs";
import {
  api,
  browser,
  emptyServer,
  heading,
  otherNode,
  page,
  pay,
  sent,
  show,
  signIn,
  start,
  stateOf,
  url,
} from "./rig.mjs";

test("OIDC leads back to the wanted page, and the session holds on another node", async () => {
  await page.goto(`${url}/threads?state=failed`);
  await audit(page, "sign-in");
  await page.getByRole("link", { name: "company account" }).click();
  await press(page, "Continue");
  await sees(page, "access_denied");
  browser.expectStatuses(403);
  await page.getByRole("link", { name: "company account" }).click();
  await page.getByLabel("Login").fill("finance-operator-7");
  await press(page, "Continue");
  await page.waitForURL(`${url}/threads?state=failed`);
  await page.goto(otherNode);
  await sees(page, "finance-operator-7@shop.example");
  await sees(page, "finance, operator");
});

test("every page says so when it is empty", async () => {
  const own = await signIn("operator-1", emptyServer);
  const pages = {
    "": "Nothing is waiting",
    doubt: "Nothing is in doubt",
    threads: "No threads yet",
    effects: "No effects yet",
  };
  for (const [path, words] of Object.entries({
    ...pages,
    overview: "Nothing in this range",
    playground: "Chat with",
  })) {
    await own.goto(`${emptyServer}/${path}`);
    await sees(own, words);
    await audit(own, `empty-${path}`);
  }
  await press(own, "Sign out");
  await own.goto(emptyServer);
  await own.getByLabel("access token").fill("wrong");
  await press(own, "Sign in");
  await sees(own, "The token is not valid");
  browser.expectStatuses(401);
  await own.close();
});

test("a request arrives live, and three are approved, rejected and edited by keyboard", async () => {
  await page.goto(url);
  await sees(page, "Nothing is waiting");
  const threads = [await pay("a1")];
  await heading("Pay order a1?");
  threads.push(await pay("a2"), await pay("a3"));
  await sees(page, "3 waiting");
  await sees(page, "Please pay order a1.");
  await audit(page, "inbox");
  const keys = async (...all) => {
    await page.waitForLoadState();
    for (const key of all) await (key.includes(" ") ? page.keyboard.type(key) : page.keyboard.press(key));
  };
  await keys("a", "Control+Enter");
  await heading("Pay order a2?");
  await sees(page, "You approved");
  await keys("r", "Not our order", "Control+Enter");
  await heading("Pay order a3?");
  await keys("e", "4", "0", "0");
  await sees(page, "That is 4.00");
  await audit(page, "edit");
  await keys("Control+Enter");
  await sees(page, "Nothing is waiting");
  assert.deepEqual(await Promise.all(threads.map((thread, at) => sent(thread, `a${at + 1}`))), [["4900"], [], ["400"]]);
  assert.match((await api("customer-1", `/threads/${threads[1].id}`)).answer, /Not our order/);
});

test("an amount past 2^53 shows and edits exactly, and a refused edit keeps its text", async () => {
  const thread = await pay("exact", "9007199254740993");
  await show(thread);
  await sees(page, "90,071,992,547,409.93");
  await page.keyboard.press("e");
  const amount = page.getByLabel("Amount in cents");
  assert.equal(await amount.inputValue(), "9007199254740993");
  for (const [typed, fault] of [
    ["12.50", "write a whole number"],
    ["0", "minimum"],
  ]) {
    await amount.fill(typed);
    await press(page, "Approve with changes");
    await sees(page, fault);
    assert.equal(await amount.inputValue(), typed);
  }
  browser.expectStatuses(422, 422);
  await amount.fill("9007199254740995");
  await sees(page, "90,071,992,547,409.95");
  await press(page, "Approve with changes");
  assert.deepEqual(await sent(thread, "exact"), ["9007199254740995"]);
});

test("an update keeps a half-filled form, and tells of someone else's decision", async () => {
  const first = await pay("b1");
  await page.goto(url);
  await page.keyboard.press("r");
  await page.keyboard.type("Half a");
  const second = await pay("b2");
  await sees(page, "2 waiting");
  await page.keyboard.type(" thought");
  assert.equal(await page.getByLabel("Reason").inputValue(), "Half a thought");
  await api("finance-2", `/requests/${first.requests[0].id}/answer`, { answer: { approved: true } });
  await sees(page, "Someone else just decided this");
  await heading("Pay order b1?");
  assert.equal(await page.getByRole("button", { name: "Approve" }).count(), 0);
  await audit(page, "decided");

  // With no script there is no update, so the answer comes too late.
  const plain = await signIn("finance-1", url, { javaScriptEnabled: false });
  await plain.locator("summary", { hasText: "Reject" }).click();
  await plain.getByLabel("Reason").pressSequentially("Too late\n");
  assert.equal(await stateOf(second), "open");
  await api("finance-2", `/requests/${second.requests[0].id}/answer`, { answer: { approved: false } });
  await press(plain, "Confirm rejection");
  await sees(plain, "Your answer was not recorded");
  await sees(plain, "finance-2 rejected it");
  assert.equal((await plain.getByLabel("Reason").inputValue()).trim(), "Too late");
  browser.expectStatuses(409);
  assert.deepEqual(await sent(second, "b2"), []);
  await plain.close();
});

const PROSE = "just a claim, a joke.\nAre we sure? a \na\n\nj a\nr no\ne 1\nk a \t \t\n";
const answer = (thread, approved) =>
  api("finance-2", `/requests/${thread.requests[0].id}/answer`, { answer: { approved } });
const votesOf = async (thread) => (await api("operator-1", `/requests/${thread.requests[0].id}`)).votes;

/** Types as a person does, through whatever pages the keys lead to. */
async function typeProse(words) {
  for (const key of words) {
    await page.keyboard.type(key).catch(() => {});
    await sleep(10);
  }
  await page.waitForLoadState();
}

test("sentences typed while a request is decided, expires or is cancelled answer nothing, and are kept", async () => {
  const others = [await pay("other1"), await pay("other2")];
  const endings = {
    decided: (thread) => answer(thread, false),
    cancelled: (thread) => api("customer-1", `/threads/${thread.id}/cancel`, {}),
    brief: () => {},
  };
  for (const [order, end] of Object.entries(endings)) {
    const thread = await pay(order);
    await show(thread);
    await page.keyboard.press("r");
    let typed = "It is ";
    await page.keyboard.type(typed);
    await end(thread);
    while (!(await page.getByText("Not recorded.").isVisible())) {
      assert(typed.length < 3000, "the page never told of the ending");
      typed += "just a claim ";
      await page.keyboard.type("just a claim ", { delay: 40 });
    }
    await page.keyboard.type("and a joke.\n");
    await page.keyboard.press("Control+Enter");
    assert.equal(await page.getByLabel("Reason").inputValue(), `${typed}and a joke.`);
    assert(page.url().endsWith(thread.requests[0].id));
    await audit(page, `unsent-${order}`);
    await page.getByRole("heading", { name: `Pay order ${order}?` }).click();
    await typeProse("just a joke, kept as it is\n");
    assert.equal(await page.getByLabel("Reason").inputValue(), `${typed}and a joke.`);
    await typeProse(`\t${PROSE}`);
    assert.deepEqual(await votesOf(thread).then((votes) => votes.filter(({ user }) => user !== "finance-2")), []);
  }

  // The same from every place that can have the focus.
  const places = [[], ["a"], ["e"], ["r"], ["r", "Tab"], ["e", "Tab", "Tab"]];
  for (const keys of places) {
    for (const words of ["\n \n", PROSE]) {
      await show(others[0]);
      for (const key of keys) await page.keyboard.press(key);
      await typeProse(words);
    }
  }
  for (const other of others) {
    assert.deepEqual(await votesOf(other), []);
    await answer(other, false);
  }
});

test("a click does not land on a button that has just appeared or moved", async () => {
  const [first, second] = [await pay("click1"), await pay("click2")];
  const own = await signIn("finance-1");
  // Time stands still in this window, so every click comes at once after the change.
  await own.clock.install();
  await own.clock.pauseAt(Date.now() + 60_000);
  const clickApprove = async () => {
    const { x, y } = await own.getByRole("button", { name: "Approve", exact: true }).boundingBox();
    await own.mouse.click(x + 10, y + 10);
  };
  await show(first, own);
  await own.clock.runFor(800);
  await clickApprove();
  await own.getByRole("heading", { name: "Pay order click2?" }).waitFor();
  await own.waitForLoadState();
  await clickApprove();
  await own.clock.runFor(800);

  // An update takes a line away, which pulls the button up.
  await own.evaluate(() =>
    document
      .querySelector("#head")
      .before(Object.assign(document.createElement("p"), { textContent: "Gone at the next update" })),
  );
  await own.evaluate(() => refresh());
  await own.getByText("Gone at the next update").waitFor({ state: "detached" });
  await clickApprove();
  assert.deepEqual(await sent(first, "click1"), ["4900"]);
  assert.deepEqual(await votesOf(second), []);
  await own.clock.runFor(800);
  await clickApprove();
  assert.deepEqual(await sent(second, "click2"), ["4900"]);
  // Closing a window while it navigates can hang.
  await sees(own, "Nothing is waiting");
  await own.close();
});

test("a quorum counts two people, and the owner is not one of them", async () => {
  const thread = await pay("big");
  const owner = await signIn("customer-1");
  await sees(owner, "This waits for someone with the role finance");
  assert.doesNotMatch(await owner.content(), /Ceramic teapot|In doubt<\/a>|>Approve</);
  await show(thread);
  await press(page, "Approve");
  await sees(page, "It waits for more votes");
  await audit(page, "quorum");
  const second = await signIn("finance-2");
  await sees(second, "1 of 2 votes");
  await press(second, "Approve");
  assert.deepEqual(await sent(thread, "big"), ["4900"]);
  await sees(second, "You approved");
  await Promise.all([owner.close(), second.close()]);
});

test("only a signed-in POST from the console's own page decides", async () => {
  const thread = await pay("guarded");
  await show(thread);
  const action = `${url}/requests/${thread.requests[0].id}/answer`;
  const form = { decision: "approve", csrf: await page.locator("[name=csrf]").first().inputValue() };
  const status = async (reply) => (await reply).status();
  assert.equal(await status(page.request.get(`${action}?${new URLSearchParams(form)}`)), 405);
  assert.equal(await status(page.request.post(action, { form: { ...form, csrf: "stale" } })), 403);
  assert.equal(await status(page.request.post(action, { form, headers: { origin: emptyServer } })), 403);
  assert.equal(await status(page.request.get(`${url}/api/v1/requests`)), 401);
  const unsigned = await fetch(action, { method: "POST", body: new URLSearchParams(form), redirect: "manual" });
  assert.equal(unsigned.headers.get("location"), "/ops/sign-in");
  assert.match(unsigned.headers.get("content-security-policy"), /default-src 'none'.*frame-ancestors 'none'/);
  for (const token of ["customer-2", "legal-1", "stranger"]) {
    const headers = { authorization: `Bearer ${token}` };
    for (const path of [`requests/${thread.requests[0].id}`, `threads/${thread.id}`, `threads/${thread.id}/stream`]) {
      assert.equal((await fetch(`${url}/${path}`, { headers })).status, 404, `${token} at ${path}`);
    }
  }
  assert.equal(await stateOf(thread), "open");
  await page.request.post(action, { form });
  assert.deepEqual(await sent(thread, "guarded"), ["4900"]);
});

test("markup, escapes and invisible controls stay visible text", async () => {
  const odd = `<img src=x onerror=alert(1)> \u001b[31m \u202egnp.exe \u200b =SUM(A1) ${"W".repeat(90)}`;
  const thread = await pay("odd", 100, odd, odd);
  const echo = await start(odd);
  const paths = [`requests/${thread.requests[0].id}`, `threads/${thread.id}`, `threads/${echo.id}`, "threads"];
  for (const [at, path] of paths.entries()) {
    await page.goto(`${url}/${path}`);
    await sees(page, "<img src=x onerror=alert(1)> U+001B[31m U+202Egnp.exe U+200B =SUM(A1)");
    assert.equal(await page.locator("main img").count(), 0);
    // eslint-disable-next-line no-control-regex -- it looks for a raw escape on purpose
    assert.doesNotMatch(await page.content(), /[\u001b\u202e\u200b]/);
    if (at < 2) await audit(page, `odd-${at}`);
  }
  await show(thread);
  await page.keyboard.press("e");
  await page.getByLabel("Amount in cents").fill("99");
  await press(page, "Approve with changes");
  assert.deepEqual(await sent(thread, "odd"), ["99"]);
  const { votes } = await api("operator-1", `/requests/${thread.requests[0].id}`);
  assert.doesNotMatch(JSON.stringify(votes), /memo/);
});

test("any other request gets a form made from its schema", async () => {
  const thread = await start("My grinder is broken.\nquote");
  await show(thread);
  await page.getByLabel("Price in cents").fill("0");
  await page.getByLabel("No", { exact: true }).check();
  await page.getByLabel("Ready").selectOption("Next week");
  await audit(page, "question");
  await press(page, "Send answer");
  await sent(thread);
  const { answer } = await api("customer-1", `/threads/${thread.id}`);
  assert.deepEqual(JSON.parse(answer.replace("The tool said: ", "")), {
    price_cents: 0,
    ready: "next_week",
    urgent: false,
  });
});

async function inDoubt(order, agent) {
  const thread = await start(`pay {"order": "${order}", "amount_cents": 700}`, agent);
  await page.goto(`${url}/doubt`);
  await page.locator(".queue a", { hasText: `pay-${order}` }).click();
  await sees(page, "What does the service show?");
  const [effect] = (await api("operator-1", `/effects?key=pay-${order}`)).items;
  await sees(page, effect.idempotency_key);
  return { thread, effect };
}

async function settle(choice) {
  await page.getByLabel(choice).check();
  await page.getByLabel("What you saw").fill("Checked the books");
  await press(page, "Record decision");
  await page.locator(".timeline").getByText("Checked the books").first().waitFor();
}

test("an effect in doubt is settled in each of three ways; an alarm and a release follow", async () => {
  const early = await inDoubt("doubt1", "patient");
  await sees(page, "the connection was reset");
  await sees(page, "A look-up found nothing");
  assert(await page.getByLabel("Send it again").isDisabled());
  await audit(page, "doubt");
  await typeProse("a note that missed its field\n");
  await page.keyboard.press("Control+Enter");
  await settle("It was done");
  assert.deepEqual(await sent(early.thread, "doubt1"), ["700"]);

  const again = await inDoubt("doubt2");
  await settle("Send it again");
  assert.deepEqual(await sent(again.thread, "doubt2"), ["700", "700"]);

  const failed = await inDoubt("doubt3");
  await settle("It was not done");
  assert.deepEqual(await sent(failed.thread, "doubt3"), ["700"]);
  await api("reporter-1", `/effects/${failed.effect.id}/report`, { outcome: "done" });
  await sees(page, "Alarm: it was reported as done");
  const csrf = await page.locator("[name=csrf]").first().inputValue();
  const form = { csrf, alarms: "0", reason: "About an earlier alarm" };
  const stale = await page.request.post(`${url}/effects/${failed.effect.id}/acknowledge`, { form });
  assert.match(await stale.text(), /Another alarm was raised/);
  await page.getByText("Release the key").click();
  await page.getByLabel("Why is the key released?").fill("It bounced");
  await audit(page, "alarm");
  await press(page, "Release");
  await sees(page, "Key released");
});

test("the hold stops sending until it is lifted", async () => {
  await page.goto(`${url}/doubt`);
  await press(page, "Hold all sending");
  await sees(page, "Nothing is being sent");
  const thread = await pay("held");
  await show(thread);
  await press(page, "Approve");
  await sees(page, "You approved");
  await page.goto(`${url}/threads/${thread.id}`);
  await sees(page, "Waiting for the hold to be lifted");
  await page.getByRole("link", { name: "Go to the switch" }).click();
  await press(page, "Lift the hold");
  assert.deepEqual(await sent(thread, "held"), ["4900"]);
});

test("the playground streams, cancels, resumes and answers inline", async () => {
  const say = async (words) => {
    await page.getByLabel("Message", { exact: true }).fill(words);
    await press(page, "Send");
  };
  await page.goto(`${url}/playground?agent=billing`);
  await say("stall <b>half\u202e a reply");
  await page.locator("#draft", { hasText: "<b>half[U+202E] a reply" }).waitFor();
  const form = { csrf: await page.locator("[name=csrf]").first().inputValue(), turn: "0" };
  const stale = await page.request.post(`${page.url().replace("playground", "threads")}/cancel`, { form });
  assert.match(await stale.text(), /nothing was cancelled/);
  await page.getByText("Cancel the turn").click();
  await press(page, "Yes, cancel it");
  await sees(page, "The turn was cancelled");
  await say("fail");
  await sees(page, "no credit");
  await press(page, "Resume");
  await sees(page, "You said: fail");

  await page.goto(`${url}/playground?agent=desk`);
  await say("May I?");
  await page.getByLabel("Yes").check();
  await audit(page, "playground");
  await press(page, "Send answer");
  await sees(page, "Confirmed.");
  await page.getByRole("link", { name: "Timeline" }).click();
  await page.getByRole("img", { name: /passed through: intake, approve, confirm$/ }).waitFor();
  await sees(page, "finance-operator-7@shop.example answered");
  await audit(page, "thread");
});

test("a colleague who signed in at the provider is shown by name", async () => {
  const thread = await pay("named");
  await show(thread);
  await press(page, "Approve");
  await sent(thread, "named");
  const colleague = await signIn("finance-2");
  await show(thread, colleague);
  await sees(colleague, "finance-operator-7@shop.example approved it");
  await colleague.close();
});

test("text outlasts another form's answer, the hold, and the end of a sign-in", async () => {
  const own = await signIn("operator-1", url, { timezoneId: "Asia/Kathmandu" });
  const message = own.getByLabel("Message", { exact: true });
  await own.goto(`${url}/playground?agent=desk`);
  await message.fill(`May I?${"\nPlease.".repeat(80)}`);
  await press(own, "Send");
  await own.getByLabel("Yes").check();
  const cancel = await own.getByText("Cancel the turn").boundingBox();
  assert(cancel.y > 0 && cancel.y < own.viewportSize().height, "Cancel has scrolled away");
  await message.fill("And one more thing");
  await press(own, "Send answer");
  await sees(own, "Confirmed.");
  assert.equal(await message.inputValue(), "And one more thing");
  await press(own, "Send");
  await own.getByLabel("Yes").waitFor();
  assert.equal(await message.inputValue(), "");
  await own.getByText("Cancel the turn").click();
  await press(own, "Yes, cancel it");
  await sees(own, "The turn was cancelled");

  const thread = await start('pay {"order": "doubt-kept", "amount_cents": 700}', "patient");
  await own.goto(`${url}/doubt`);
  await own.locator(".queue a", { hasText: "pay-doubt-kept" }).click();
  const note = own.getByLabel("What you saw");
  await note.fill("Half a thought");
  await press(own, "Hold all sending");
  await press(own, "Lift the hold");
  await own.getByRole("button", { name: "Hold all sending" }).waitFor();
  assert.equal(await note.inputValue(), "Half a thought");

  // This is too long for the cookie that carries a form through a sign-in.
  const long = "It is in the books. ".repeat(190).trim();
  await note.fill(long);
  await own.getByLabel("It was done").check();
  await own.context().clearCookies({ name: "onceward-session" });
  await press(own, "Record decision");
  await sees(own, "Not recorded.");
  await own.getByLabel("access token").fill("operator-1");
  await press(own, "Sign in");
  await sees(own, "Check this page");
  await own.waitForLoadState();
  assert.equal(await note.inputValue(), long);
  await audit(own, "lapsed");
  await own.getByLabel("It was done").check();
  await press(own, "Record decision");
  assert.deepEqual(await sent(thread, "doubt-kept"), ["700"]);

  // That zone is 5:45 ahead, so a plot in local time has no whole hour.
  await own.goto(`${url}/overview`);
  assert.match(await own.locator("text[data-clock]").first().textContent(), /:45$/);
  await own.close();
});

test("the inbox goes on when the thread at hand is deleted", async () => {
  const [doomed, other] = [await pay("doomed"), await pay("survivor")];
  await page.goto(url);
  await heading("Pay order doomed?");
  const headers = { authorization: "Bearer customer-1" };
  assert((await fetch(`${url}/api/v1/threads/${doomed.id}`, { method: "DELETE", headers })).ok);
  await heading("This request is not there");
  await audit(page, "gone");
  await page.getByRole("link", { name: "Next request" }).click();
  await heading("Pay order survivor?");
  await answer(other, false);
});

test("a tree of agents, a queue and a background action", async () => {
  const root = await start("below refund 1042 2500", "front");
  await api("customer-1", `/threads/${root.id}/inputs`, { input: "over", on_busy: "queue" });
  await page.goto(`${url}/threads/${root.id}`);
  await sees(page, "Queued until this turn is over");
  await audit(page, "tree");
  await show(root);
  await audit(page, "tree-card");
  await page.getByRole("link", { name: "Open the conversation" }).click();
  await press(page, "Approve");
  await sees(page, "Goodbye.");
  await audit(page, "tree-over");
  await page.locator("#tree").getByRole("link", { name: "shop" }).click();
  await sees(page, "A sub-agent of");
  await audit(page, "tree-child");

  const owner = await signIn("customer-1");
  await owner.goto(`${url}/playground?agent=shop`);
  await owner.getByLabel("Message", { exact: true }).fill("later 1043 1200");
  await press(owner, "Send");
  await sees(owner, "the chat goes on meanwhile");
  await audit(owner, "background");
  await page.goto(url);
  await press(page, "Approve");
  await sees(owner, "Onceward told the agent");
  await audit(owner, "background-over");
  await owner.close();
});

test("a sequence shows its steps and their undo, and a budget its use", async () => {
  const thread = await start("trip 7 84", "shop");
  await show(thread);
  await sees(page, "Step 2 of 2: Book hotel");
  await audit(page, "sequence-card");
  await press(page, "Approve");
  await sees(page, "The sequence did not go through");
  await audit(page, "sequence-receipt");
  await page.goto(`${url}/threads/${thread.id}`);
  await sees(page, "It was done, and then undone");
  await audit(page, "sequence-thread");
  await page.getByRole("heading", { name: "Steps of" }).getByRole("link").click();
  await audit(page, "sequence-effect");
  await page.goto(`${url}/budgets`);
  await page.locator("tr", { hasText: "order for 1042" }).getByText("2,500").waitFor();
  await audit(page, "budgets");
});

test("effects of one kind are settled together, but for one that is unticked", async () => {
  const inDoubt = (order) => start(`pay {"order": "${order}", "amount_cents": 700}`, "patient");
  const threads = [await inDoubt("doubt-all1"), await inDoubt("doubt-all2")];
  await page.goto(`${url}/doubt`);
  await page.locator(".queue a", { hasText: "Needs a decision" }).nth(1).waitFor();
  await audit(page, "doubt-kinds");
  await page.getByRole("link", { name: "Look up or settle all" }).click();
  await page.locator("tr", { hasText: "doubt-all2" }).getByRole("checkbox").uncheck();
  await page.getByLabel("It was done").check();
  await audit(page, "doubt-all");
  await press(page, "Settle the ticked effects");
  await sees(page, "recorded for 1 of 1 effect");
  await audit(page, "doubt-settled");
  assert.deepEqual(await sent(threads[0], "doubt-all1"), ["700"]);
  assert.equal((await api("operator-1", `/threads/${threads[1].id}`)).in_doubt.length, 1);
});

test("lists are searched, and the overview counts", async () => {
  const search = async (path, words) => {
    await page.goto(`${url}/${path}`);
    await audit(page, path);
    await page.getByRole("searchbox").fill(words);
    await press(page, "Filter");
    await page.waitForURL(/q=/);
    return page.locator("tbody td:first-child").allInnerTexts();
  };
  assert.deepEqual(await search("effects", "doubt-all"), ["pay-doubt-all2", "pay-doubt-all1"]);
  assert.deepEqual(await search("threads", "GRINDER broken"), ["My grinder is broken. quote\n2,468 tokens"]);
  await page.goto(`${url}/overview`);
  assert.match(await page.getByRole("link", { name: "Alarms" }).innerText(), /Alarms\s+1\s/);
  await page.getByRole("img", { name: "Time to a decision" }).waitFor();
  await audit(page, "overview");
});
