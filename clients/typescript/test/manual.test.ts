// Runs the blocks of the TypeScript page as one program. `scripts/typescript check` checks their types.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import * as sdk from "ai";
import { AGENT_TOKEN, openShop, variable } from "./harness.js";

const PAGE = join(variable("ONCEWARD_TEST_PACKAGE"), "../../docs/how-to/typescript.md");

/** The names that the page leaves to the reader. The model asks for a refund that needs approval. */
const GIVEN = `
import { MockLanguageModelV3 } from "ai/test";
const input = JSON.stringify({ order_id: "1042", cents: 4900 });
const model = new MockLanguageModelV3({
  doGenerate: async () => ({
    content: [{ type: "tool-call", toolCallId: "call-1", toolName: "refund", input }],
    finishReason: { unified: "tool-calls" },
    usage: { inputTokens: {}, outputTokens: {} },
    warnings: [],
  }),
});
const chatId = "chat-1";
const ownTools = {};
let messages = [{ role: "user", content: "Refund order 1042." }];
`;

test("the page's client is paid once, and its agent pauses", async (context) => {
  const shop = await openShop(context);
  // The page submits this same action, and so does not have to wait for a person.
  const args = { order_id: "1043", cents: 5900 };
  const action = await shop.client.submit({ tool: "refund", args, scope: "ticket-7" });
  await shop.decide(action, { approved: true });

  const blocks = readFileSync(PAGE, "utf8").matchAll(/```ts\n(.*?)```/gs);
  let program = Array.from(blocks, ([, code]) => code).join("");
  program = program.replaceAll("https://agents.example", shop.url);
  if (!("isStepCount" in sdk)) {
    // As the page says to do for version 6.
    program = program.replaceAll("responseMessages", "response.messages");
  }
  const { stdout } = await promisify(execFile)(
    process.execPath,
    ["--input-type=module", "-e", `${GIVEN}${program}console.log(paused[0].state);`],
    { env: { ONCEWARD_TOKEN: AGENT_TOKEN } },
  );
  assert.match(stdout, /^done .*\nwaiting\n$/s);
  assert.deepEqual(await shop.paid(), [5900]);
});
