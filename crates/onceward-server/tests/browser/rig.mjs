// The browser, the provider and the calls that the tests in console.mjs share.
import assert from "node:assert/strict";
import { after, afterEach } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { launch, press } from "../../../../scripts/node/browser.mjs";
import { startProvider } from "./provider.mjs";

export const [url, otherNode, emptyServer] = process.argv.slice(2);
export const provider = await startProvider(`${url}/sign-in/callback`);
console.log(`issuer ${provider.issuer}`);
export const browser = await launch();
export const page = await browser.open();

after(async () => {
  await browser.close();
  provider.close();
});
afterEach(() => browser.expectStatuses());

// Each token is its user's id.
export async function api(token, path, body) {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const reply = await fetch(`${url}/api/v1${path}`, {
    method: body ? "POST" : "GET",
    headers,
    body: JSON.stringify(body),
  });
  assert(reply.ok, await reply.clone().text());
  return reply.json();
}

export const start = (input, agent = "billing") => api("customer-1", "/threads?wait=60s", { agent, input });
export const pay = (order, cents = 4900, words = `Please pay order ${order}.`, memo = "teapot") =>
  start(`${words}\npay {"order": "${order}", "amount_cents": ${cents}, "memo": ${JSON.stringify(memo)}}`);
export const show = (thread, on = page) => on.goto(`${url}/requests/${thread.requests[0].id}`);
export const heading = (name) => page.getByRole("heading", { name }).waitFor();
export const stateOf = async (thread) => (await api("operator-1", `/requests/${thread.requests[0].id}`)).state;

/** The amounts of the attempts that reached the service, once the thread has finished. */
export async function sent(thread, order) {
  for (let tries = 0; (await api("operator-1", `/threads/${thread.id}`)).state !== "finished"; tries++) {
    assert(tries < 600, "the thread never finished");
    await sleep(100);
  }
  const lines = (await (await fetch(new URL("/sent", url))).text()).split("\n").map((line) => line.split(" "));
  return lines.filter(([key]) => key === `pay-${order}`).map(([, cents]) => cents);
}

export async function signIn(token, at = url, options = {}) {
  const own = await browser.open(options);
  await own.goto(at);
  await own.getByLabel("access token").fill(token);
  await press(own, "Sign in");
  return own;
}
