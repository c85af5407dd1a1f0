// The real binary: `onceward serve`, in front of the bank of `onceward sandbox`.
import assert from "node:assert/strict";
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { TestContext } from "node:test";
import { type Action, Client, type ClientOptions } from "onceward";

export function variable(name: "ONCEWARD_TEST_BINARY" | "ONCEWARD_TEST_PACKAGE"): string {
  const value = process.env[name];
  assert(value, "run the tests with scripts/typescript");
  return value;
}

export const AGENT_TOKEN = "agent-token-for-tests-0123456789abcdef";
const FINANCE_TOKEN = "finance-token-for-tests-0123456789abcdef";

/** Refunds have no business key, so that nothing but the action's identity prevents a second one. */
const CONFIG = `
[[auth.tokens]]
token = "${AGENT_TOKEN}"
user = "support-agent"

[[auth.tokens]]
token = "${FINANCE_TOKEN}"
user = "finance-1"
roles = ["finance"]

[actions]
tools = ["lookup_order", "refund"]

[tools.lookup_order]
kind = "repeatable"
description = "Look up an order."
parameters = { type = "object", properties = { order_id = { type = "string" } }, required = ["order_id"] }
request = { method = "GET", url = "\${BANK_URL}/orders/{{ args.order_id }}" }

[tools.refund]
kind = "effect"
description = "Refund an order."
parameters = { type = "object", properties = { order_id = { type = "string" }, cents = { type = "integer" } }, required = ["order_id", "cents"] }
request = { method = "POST", url = "\${BANK_URL}/refunds", json = { order_id = "{{ args.order_id }}", cents = "{{ args.cents }}" } }
approval = { role = "finance", when = "args.cents > 100" }
`;

/** The sandbox pays this order's refunds, and loses its reply. */
export const ORDER_WITH_LOST_REPLY = "1044";

interface Server {
  url: string;
  kill(): Promise<void>;
}

/** A folder and servers that last as long as the test. */
export class Workspace {
  readonly folder = mkdtempSync(join(tmpdir(), "onceward-"));
  readonly #children: ChildProcess[] = [];

  constructor(context: TestContext) {
    context.after(async () => {
      await Promise.all(this.#children.map(kill));
      rmSync(this.folder, { recursive: true });
    });
  }

  async start(args: string[], env: Record<string, string> = {}): Promise<Server> {
    const child = spawn(variable("ONCEWARD_TEST_BINARY"), args, { cwd: this.folder, env });
    this.#children.push(child);
    const url = await new Promise<string>((resolve, reject) => {
      const lines: string[] = [];
      child.on("close", () => {
        reject(new Error(lines.join("\n")));
      });
      for (const output of [child.stdout, child.stderr]) {
        createInterface(output).on("line", (line) => {
          lines.push(line);
          const found = /http:\/\/127\.0\.0\.1:\d+/.exec(line);
          if (found) {
            resolve(found[0]);
          }
        });
      }
    });
    return { url, kill: () => kill(child) };
  }
}

async function kill(child: ChildProcess): Promise<void> {
  if (child.exitCode === null && child.signalCode === null) {
    child.kill("SIGKILL");
    await once(child, "exit");
  }
}

/** The cents of each refund that a sandbox has paid. */
export async function paidBy(bank: string): Promise<number[]> {
  const reply = await fetch(`${bank}/refunds`);
  const books = (await reply.json()) as { cents: number }[];
  return books.map((refund) => refund.cents);
}

export async function openShop(context: TestContext) {
  const workspace = new Workspace(context);
  writeFileSync(join(workspace.folder, "onceward.toml"), CONFIG);
  const bank = await workspace.start(["sandbox", "--port", "0"]);
  const serve = (address: string) =>
    workspace.start(["serve", "--listen", address], { BANK_URL: bank.url });
  let server = await serve("127.0.0.1:0");
  const { url } = server;
  const connect = (options: Partial<ClientOptions> = {}) =>
    new Client({ url, token: AGENT_TOKEN, ...options });
  const finance = connect({ token: () => Promise.resolve(FINANCE_TOKEN) });
  return {
    url,
    connect,
    client: connect(),
    paid: () => paidBy(bank.url),
    kill: () => server.kill(),
    async restart() {
      server = await serve(new URL(url).host);
    },
    async decide(action: Action | undefined, answer: { approved: boolean; reason?: string }) {
      const request = action?.requests[0];
      assert(request, "the action has an open request");
      await finance.answer(request.id, answer);
    },
  };
}

/** A network that delivers each HTTP request, and loses the first replies. */
export function losingReplies(count: number): typeof fetch {
  let lost = 0;
  return async (url, init) => {
    const reply = await fetch(url, init);
    if (lost++ < count) {
      await reply.text();
      throw new TypeError("fetch failed");
    }
    return reply;
  };
}
