import { OncewardError } from "./error.js";
import { backoff, type Call, type ClientOptions, Http, sleep } from "./http.js";
import type { components, operations } from "./schema.js";

type Schemas = components["schemas"];
type Reply<Name extends "list_tools" | "propose_action" | "answer_request"> =
  operations[Name]["responses"][200]["content"]["application/json"];

/** One tool call that Onceward protects, as it stood when it was read. */
export type Action = Schemas["SubmittedAction"];
export type ActionState = Action["state"];
export type Submission = operations["submit_action"]["requestBody"]["content"]["application/json"];
export type Tool = Reply<"list_tools">["items"][number];

export interface CallOptions {
  /** Ends the call with the signal's reason. What was recorded stands, and goes on. */
  signal?: AbortSignal | undefined;
}

export interface WaitOptions extends CallOptions {
  /** After this long the action is returned as it stands. Without it, the wait has no end. */
  timeoutMs?: number | undefined;
}

/** How long a write waits for its action to stop running. */
const WRITE_WAIT_MS = 10_000;
/** Shorter than the idle limits of common proxies. */
const POLL_WAIT_MS = 25_000;
const SHORTEST_POLL_MS = 250;

/** Submits actions to an Onceward server, and follows them. */
export class Client {
  readonly #http: Http;

  constructor(options: ClientOptions) {
    this.#http = new Http(options);
  }

  /** The tools that can be submitted. */
  async tools({ signal }: CallOptions = {}): Promise<Tool[]> {
    const call: Call = { method: "GET", path: "/tools", signal };
    const page = await this.#http.send<Reply<"list_tools">>(call);
    return page.items;
  }

  /**
   * Submits an action, and returns it once it stops running, or after 10 seconds.
   * The same tool, arguments and scope are one action, so a repeat only reads it.
   */
  async submit(body: Submission, { signal }: CallOptions = {}): Promise<Action> {
    return this.#action({ method: "POST", path: "/actions", body, waitMs: WRITE_WAIT_MS, signal });
  }

  /**
   * As {@link submit}, if the action needs a person or exists already.
   * Otherwise it starts nothing, and returns null.
   */
  async propose(body: Submission, { signal }: CallOptions = {}): Promise<Action | null> {
    const call: Call = { method: "POST", path: "/actions/propose", body, signal };
    const { action } = await this.#http.send<Reply<"propose_action">>(call);
    return action ? this.#withWholeUrl(action) : null;
  }

  /** The action as it stands. */
  async action(id: string, { signal }: CallOptions = {}): Promise<Action> {
    return this.#action({ method: "GET", path: pathOf("actions", id), signal });
  }

  /**
   * Waits until the action is over, through approval and recovery.
   * Once it has read the action, it outlasts any outage of the server.
   */
  async wait(id: string, { timeoutMs = Infinity, signal }: WaitOptions = {}): Promise<Action> {
    if (!(timeoutMs >= 0)) {
      throw new RangeError("timeoutMs must be 0 or more");
    }
    const end = performance.now() + timeoutMs;
    const timeLeft = () => Math.max(end - performance.now(), 0);
    let action = await this.action(id, { signal });
    let failures = 0;
    while (!action.over && timeLeft() > 0) {
      const began = performance.now();
      const waitMs = Math.min(timeLeft(), POLL_WAIT_MS);
      let pauseMs: number;
      try {
        const path = pathOf("actions", id);
        action = await this.#action({ method: "GET", path, waitMs, signal, retryForMs: 0 });
        failures = 0;
        // A server that is shutting down replies at once.
        pauseMs = action.over ? 0 : SHORTEST_POLL_MS - (performance.now() - began);
      } catch (error) {
        if (!(error instanceof OncewardError && error.isTransient)) {
          throw error;
        }
        pauseMs = backoff(failures++);
      }
      if (pauseMs > 0) {
        await sleep(Math.min(pauseMs, timeLeft()), signal);
      }
    }
    return action;
  }

  /** Withdraws an action. What was sent already stays sent, so read the state that this returns. */
  async cancel(id: string, options: CallOptions = {}): Promise<Action> {
    return this.#change(id, "cancel", options);
  }

  /** Starts an action anew. Unless it certainly did not happen, this fails with `cannot_retry`. */
  async retry(id: string, options: CallOptions = {}): Promise<Action> {
    return this.#change(id, "retry", options);
  }

  /**
   * Answers a request, as with `{ approved: true }`.
   * It is for an approver's own client: never give an agent a token that can do this.
   */
  async answer(requestId: string, answer: unknown, { signal }: CallOptions = {}): Promise<void> {
    await this.#http.send<Reply<"answer_request">>({
      method: "POST",
      path: `${pathOf("requests", requestId)}/answer`,
      body: { answer },
      idempotencyKey: crypto.randomUUID(),
      signal,
    });
  }

  /** The key makes a resend after a lost reply a repeat, and not a second change. */
  async #change(id: string, verb: "cancel" | "retry", { signal }: CallOptions): Promise<Action> {
    return this.#action({
      method: "POST",
      path: `${pathOf("actions", id)}/${verb}`,
      waitMs: WRITE_WAIT_MS,
      idempotencyKey: crypto.randomUUID(),
      signal,
    });
  }

  async #action(call: Call): Promise<Action> {
    return this.#withWholeUrl(await this.#http.send<Action>(call));
  }

  #withWholeUrl(action: Action): Action {
    return { ...action, url: this.#http.absolute(action.url) };
  }
}

/** An id such as `..` would lead to another route. */
function pathOf(collection: "actions" | "requests", id: string): string {
  if (!/^\w[\w.-]*$/.test(id)) {
    const message = `${JSON.stringify(id)} is not an id`;
    throw new OncewardError(message, { code: "not_found" });
  }
  return `/${collection}/${id}`;
}
