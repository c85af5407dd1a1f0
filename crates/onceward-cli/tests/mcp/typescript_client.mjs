// As python_client.py, with the official TypeScript clients.
import assert from "node:assert/strict";
import { mcp } from "./packages.mjs";

const server = JSON.parse(process.argv[3]);
const identity = { name: "test", version: "1.0.0" };
const _meta = { "onceward/scope": "ticket-7" };
const charge = { name: "charge", arguments: { order: "1043", cents: 900 }, _meta };
const report = (action) => console.log(JSON.stringify(action));

function actionOf(result) {
  assert.equal(result.isError, false, JSON.stringify(result));
  return result.structuredContent;
}

async function connect(client, { StreamableHTTPClientTransport }, { StdioClientTransport }) {
  const requestInit = { headers: server.headers };
  const transport = server.url
    ? new StreamableHTTPClientTransport(new URL(server.url), { requestInit })
    : new StdioClientTransport(server);
  await client.connect(transport);
  const { tools } = await client.listTools();
  assert.deepEqual(
    tools.map((tool) => tool.name),
    ["charge", "get_action", "retry_action"],
  );
}

async function until(client, id, isThere) {
  for (;;) {
    const action = actionOf(await client.callTool({ name: "get_action", arguments: { id } }));
    if (isThere(action)) return action;
  }
}

/** Version 1, which speaks protocol 2025-11-25. It can show links. */
async function sdk() {
  const { Client } = mcp("sdk/client/index.js");
  const client = new Client(identity, { capabilities: { elicitation: { url: {} } } });
  const links = [];
  client.setRequestHandler(mcp("sdk/types.js").ElicitRequestSchema, ({ params }) => {
    links.push(params.url);
    return { action: "accept" };
  });
  await connect(client, mcp("sdk/client/streamableHttp.js"), mcp("sdk/client/stdio.js"));
  const { id, url } = actionOf(await client.callTool(charge));
  report(await until(client, id, (action) => action.state === "waiting"));
  await until(client, id, (action) => action.over);
  report(actionOf(await client.callTool(charge)));
  assert.deepEqual(links, server.url ? [] : [url]);
  await client.close();
}

/** Version 2, with protocol 2026-07-28 and tasks. */
async function tasks() {
  const extension = new (mcp("client/ext/tasks").TasksClientExtension)();
  const options = { versionNegotiation: { mode: { pin: "2026-07-28" } }, extensions: [extension] };
  const client = new (mcp("client").Client)(identity, options);
  await connect(client, mcp("client"), mcp("client/stdio"));
  const { kind, task } = await extension.callTool(charge);
  assert.equal(kind, "task");
  report(await until(client, task.taskId, (action) => action.state === "waiting"));
  const ended = await extension.waitFor(task.taskId, { pollIntervalMs: 100 });
  assert.equal(actionOf(ended.result).state, "done");
  report(actionOf((await extension.callTool(charge)).result));
  await client.close();
}

await { sdk, tasks }[process.argv[2]]();
