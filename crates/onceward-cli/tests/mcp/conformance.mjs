// Runs the MCP conformance suite's command line, on Node.js 20 too.
//
// The suite imports `globSync`, which came with Node.js 22, and its server scenarios never call it.
import fs from "node:fs";
import { register } from "node:module";
import { pathToFileURL } from "node:url";
import { mcpPath } from "./packages.mjs";

const suite = pathToFileURL(fs.realpathSync(mcpPath("conformance/dist/index.js"))).href;
const inline = (source) => `data:text/javascript,${encodeURIComponent(source)}`;

if (!fs.globSync) {
  const standIn = inline(`export * from "node:fs"; export { default } from "node:fs"; export const globSync = null;`);
  const hooks = `export const resolve = (name, context, next) =>
    next(name === "fs" && context.parentURL === ${JSON.stringify(suite)} ? ${JSON.stringify(standIn)} : name, context);`;
  register(inline(hooks));
}
await import(suite);
