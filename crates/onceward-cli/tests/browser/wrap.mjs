// `onceward mcp -- COMMAND` around the MCP project's memory server. The binary is the argument.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, rmSync } from "node:fs";
import { after, test } from "node:test";
import { audit, launch, press, sees } from "../../../../scripts/node/browser.mjs";
import { mcp, mcpPath } from "../mcp/packages.mjs";

const binary = process.argv[2];
const memory = `${process.cwd()}/memory.jsonl`;
const env = { XDG_STATE_HOME: `${process.cwd()}/state`, MEMORY_FILE_PATH: memory };
const args = ["mcp", "--repeatable", "read_graph", "--", process.execPath, mcpPath("server-memory/dist/index.js")];
const entities = [{ name: "Order 1043", entityType: "order", observations: ["costs ${PRICE}"] }];
const browser = await launch();
after(() => browser.close());

/** All that has reached the client: messages, and the server's stderr. */
let heard = "";

async function start(t) {
  const client = new (mcp("sdk/client/index.js").Client)({ name: "test", version: "1.0.0" });
  const { StdioClientTransport } = mcp("sdk/client/stdio.js");
  const transport = new StdioClientTransport({ command: binary, args, env, stderr: "pipe" });
  transport.stderr.on("data", (text) => (heard += text));
  transport.onmessage = (message) => (heard += JSON.stringify(message));
  await client.connect(transport);
  t.after(() => client.close());
  const call = async (name, values) => {
    const result = await client.callTool({ name, arguments: values });
    assert.equal(result.isError, false, JSON.stringify(result));
    let action = result.structuredContent;
    while (action.state === "running") action = await call("get_action", { id: action.id });
    return action;
  };
  return { client, call };
}

test("a call waits in the console until it is approved, across a restart", async (t) => {
  const first = await start(t);
  const { tools } = await first.client.listTools();
  assert(tools.some((tool) => tool.name === "create_entities" && tool.inputSchema.properties.entities));
  assert.deepEqual((await first.call("read_graph", {})).data.entities, []);
  const { id, state } = await first.call("create_entities", { entities });
  assert.equal(state, "waiting");
  await first.client.close();

  const { call } = await start(t);
  let action = await call("create_entities", { entities });
  assert.deepEqual([action.id, action.state], [id, "waiting"]);

  // The client knows the console's address, and can do nothing there.
  const { origin } = new URL(action.url);
  const body = JSON.stringify({ answer: { approved: true } });
  const answered = await fetch(`${origin}/api/v1/requests/${action.requests[0].id}/answer`, { method: "POST", body });
  assert.equal(answered.status, 401);
  const page = await browser.open();
  await page.goto(`${origin}/sign-in/link?token=wrong`);
  browser.expectStatuses(401);
  await page.goto(action.url);
  await sees(page, "onceward mcp --link");
  await audit(page, "mcp-sign-in");
  assert(!existsSync(memory));

  const links = execFileSync(binary, ["mcp", "--link"], { env, encoding: "utf8" }).trim().split("\n");
  assert.equal(links.length, 1);
  const [link] = links[0].split(" ");
  await page.goto(link);
  await page.getByRole("link", { name: "create_entities" }).first().click();
  await sees(page, "Order 1043");
  await audit(page, "mcp-request");
  await press(page, "Approve");
  while (!action.over) action = await call("get_action", { id });
  assert.equal(action.state, "done");
  assert.match(readFileSync(memory, "utf8"), /Order 1043/);
  assert.deepEqual((await call("read_graph", {})).data.entities, entities);

  rmSync(memory);
  assert.equal((await call("create_entities", { entities })).state, "done");
  assert(!existsSync(memory), "a repeat reaches the server");
  assert(heard.includes("listening") && heard.includes(id));
  assert(!heard.includes(new URL(link).searchParams.get("token")), "the client has seen the token");
  browser.expectStatuses();
});
