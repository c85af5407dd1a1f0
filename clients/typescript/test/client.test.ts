import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Client, type Submission } from "onceward";
import {
  AGENT_TOKEN,
  losingReplies,
  openShop,
  ORDER_WITH_LOST_REPLY,
  variable,
} from "./harness.js";

function refund(cents: unknown, order = "1043"): Submission {
  return { tool: "refund", args: { order_id: order, cents }, scope: "ticket-7" };
}

test("the types come from the spec that the server serves", async (context) => {
  const shop = await openShop(context);
  const headers = { authorization: `Bearer ${AGENT_TOKEN}` };
  const served = await fetch(`${shop.url}/api/v1/openapi.json`, { headers });
  const kept = join(variable("ONCEWARD_TEST_PACKAGE"), "../../crates/onceward-server/openapi.json");
  assert.deepEqual(await served.json(), JSON.parse(readFileSync(kept, "utf8")));
});

test("equal submissions whose replies are lost open one card, and pay once", async (context) => {
  const shop = await openShop(context);
  const submit = () => shop.connect({ fetch: losingReplies(2) }).submit(refund(5900));
  const [action, ...others] = await Promise.all([submit(), submit(), submit()]);
  assert(others.every((other) => other.id === action.id));
  assert.equal(action.state, "waiting");
  assert(action.url.startsWith(`${shop.url}/`));

  const over = shop.client.wait(action.id);
  await shop.decide(action, { approved: true });
  assert.equal((await over).state, "done");
  assert.equal((await submit()).state, "done");
  assert.deepEqual(await shop.paid(), [5900]);
});

test("a wait outlasts a killed server", async (context) => {
  const shop = await openShop(context);
  const action = await shop.client.submit(refund(5900));
  let restarted: Promise<void> | undefined;
  const killsOnce: typeof fetch = async (url, init) => {
    if (!restarted && new Request(url).url.includes("wait=")) {
      await shop.kill();
      restarted = shop.restart().then(() => shop.decide(action, { approved: true }));
      throw new TypeError("fetch failed");
    }
    return fetch(url, init);
  };
  const over = await shop.connect({ fetch: killsOnce, retryForMs: 0 }).wait(action.id);
  await restarted;
  assert.equal(over.state, "done");
  assert.deepEqual(await shop.paid(), [5900]);
});

test("a wait ends with its time or its signal, and the action goes on", async (context) => {
  const shop = await openShop(context);
  const { id } = await shop.client.submit(refund(5900));
  assert.equal((await shop.client.wait(id, { timeoutMs: 50 })).state, "waiting");
  const signal = AbortSignal.timeout(50);
  await assert.rejects(shop.client.wait(id, { signal }), { name: "TimeoutError" });
  assert.equal((await shop.client.action(id)).state, "waiting");
});

test("doubt and a refusal are states, and doubt cannot be retried", async (context) => {
  const shop = await openShop(context);
  assert.equal((await shop.client.submit(refund(5, "none"))).state, "refused");
  const doubt = await shop.client.submit(refund(5, ORDER_WITH_LOST_REPLY));
  assert.deepEqual([doubt.state, doubt.over], ["in_doubt", false]);
  await assert.rejects(shop.client.retry(doubt.id), { code: "cannot_retry", status: 409 });
  assert.deepEqual(await shop.paid(), [5]);
});

test("a cancel and a retry whose replies are lost each happen once", async (context) => {
  const shop = await openShop(context);
  const { id } = await shop.client.submit(refund(5900));
  const flaky = () => shop.connect({ fetch: losingReplies(1) });
  assert.equal((await flaky().cancel(id)).state, "cancelled");
  const again = await flaky().retry(id);
  assert.deepEqual([again.id, again.state, again.requests.length], [id, "waiting", 1]);
});

test("a call that is refused names its cause, and is not repeated", async (context) => {
  const shop = await openShop(context);
  let calls = 0;
  const client = shop.connect({
    fetch: (url, init) => {
      calls++;
      return fetch(url, init);
    },
  });
  const bad = { name: "OncewardError", code: "invalid_input", path: "/args/cents" };
  await assert.rejects(client.submit(refund("59")), bad);
  await assert.rejects(client.submit({ tool: "wire", args: {} }), { code: "unknown_tool" });
  assert.equal(calls, 2);

  for (const cents of [NaN, Infinity, 2 ** 53, 1n]) {
    await assert.rejects(client.submit(refund(cents)), /cannot be sent exactly/);
  }
  await assert.rejects(client.action(".."), /is not an id/);
  assert.equal(calls, 2);

  await assert.rejects(shop.connect({ token: undefined }).tools(), { code: "unauthenticated" });
  await assert.rejects(shop.connect({ token: "a\nb" }).tools(), /only visible ASCII/);
  for (const url of ["127.0.0.1:8000", "http://user:secret@127.0.0.1", `${shop.url}?a=1`]) {
    assert.throws(() => new Client({ url }), /url must be like/);
  }
});

test("a proxy's faults are retried up to the limit, and its pages are no replies", async () => {
  const attempts = async (status: number, headers: Record<string, string> = {}) => {
    let calls = 0;
    const proxy = () => {
      const reply = ++calls === 1 ? { status, headers } : { status: 404 };
      return Promise.resolve(new Response("<html>", reply));
    };
    const client = new Client({ url: "http://127.0.0.1", fetch: proxy });
    await assert.rejects(client.submit(refund(5)), { code: "bad_reply" });
    return calls;
  };
  assert.equal(await attempts(502), 2);
  assert.equal(await attempts(429), 2);
  assert.equal(await attempts(429, { "retry-after": "3600" }), 1);
  assert.equal(await attempts(302), 1);
  assert.equal(await attempts(200), 1);

  const down = () => Promise.resolve(new Response("<html>", { status: 502 }));
  const impatient = new Client({ url: "http://127.0.0.1", retryForMs: 300, fetch: down });
  await assert.rejects(impatient.tools(), { code: "bad_reply", status: 502 });
});
