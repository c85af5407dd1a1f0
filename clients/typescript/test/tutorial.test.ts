// Runs the tutorial's programs as the page has them, on free ports.
import assert from "node:assert/strict";
import { execFile, execFileSync, spawn } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { promisify } from "node:util";
import * as sdk from "ai";
import { paidBy, variable, Workspace } from "./harness.js";

const PAGE = join(variable("ONCEWARD_TEST_PACKAGE"), "../../docs/tutorials/protect-your-agent.md");
const isVersion7 = "isStepCount" in sdk;

/** Each program on the page starts with a comment that names its file. */
function writePrograms(bank: string, server: string): void {
  const page = readFileSync(PAGE, "utf8");
  for (const [, name = "", program = ""] of page.matchAll(/```js\n\/\/ (\S+)\n(.*?)```/gs)) {
    const here = program
      .replaceAll("http://127.0.0.1:8420", bank)
      .replaceAll("http://127.0.0.1:8000", server);
    // As the page says to do for version 6.
    writeFileSync(
      name,
      isVersion7 ? here : here.replaceAll("responseMessages", "response.messages"),
    );
  }
}

test("the tutorial's agent pays twice, and then once", async (context) => {
  const workspace = new Workspace(context);
  const onceward = (...args: string[]) =>
    execFileSync(variable("ONCEWARD_TEST_BINARY"), args, {
      cwd: workspace.folder,
      env: {},
      encoding: "utf8",
    });
  const node = (...args: string[]) => promisify(execFile)(process.execPath, args);
  onceward("init", "--no-model");
  const bank = await workspace.start(["sandbox", "--port", "0"]);
  const urls = { SHOP_URL: bank.url, BANK_URL: bank.url };
  const server = await workspace.start(["dev", "--listen", "127.0.0.1:0"], urls);
  writePrograms(bank.url, server.url);

  await node("agent.mjs");
  assert.deepEqual(await paidBy(bank.url), [4900, 4900]);

  const agent = spawn(process.execPath, ["protected.mjs"], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  context.after(() => agent.kill());
  const lines: string[] = [];
  for await (const line of createInterface(agent.stdout)) {
    lines.push(line);
    if (line.startsWith("Approve it at")) {
      const listed = onceward("requests", "--json", "--url", server.url);
      const [request] = JSON.parse(listed) as [{ id: string }];
      onceward("approve", request.id, "--url", server.url);
    }
  }
  assert.match(lines.join("\n"), /^Approve it at http:\S+\nThe tool said: .*"state":"done".*$/);
  assert.deepEqual(await paidBy(bank.url), [4900, 4900, 5900]);

  const again = await node("protected.mjs");
  assert.match(again.stdout, /^The tool said: .*"state":"done"/);
  assert.deepEqual(await paidBy(bank.url), [4900, 4900, 5900]);
});
