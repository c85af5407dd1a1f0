// Loads the tests' npm packages, from wherever scripts/node-tools has put them.
import assert from "node:assert/strict";
import { createRequire } from "node:module";

const folder = process.env.ONCEWARD_TEST_NODE_MODULES;
assert(folder, "run this under scripts/node-tools");

export const mcpPath = (path) => `${folder}/@modelcontextprotocol/${path}`;
export const mcp = (name) => createRequire(`${folder}/`)(`@modelcontextprotocol/${name}`);
