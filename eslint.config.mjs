// For the tests' scripts. The TypeScript package has settings of its own, and lends its ESLint.
import { createRequire } from "node:module";

const require = createRequire(new URL("clients/typescript/package.json", import.meta.url));

export default [
  require("@eslint/js").configs.recommended,
  // They mix Node.js with code that runs in a page, so no list of globals fits.
  { rules: { "no-undef": "off" } },
];
