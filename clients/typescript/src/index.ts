export { Client } from "./client.js";
export type { Action, ActionState, CallOptions, Submission, Tool, WaitOptions } from "./client.js";
export { OncewardError } from "./error.js";
export type { ClientOptions } from "./http.js";
export type { components, operations, paths } from "./schema.js";
