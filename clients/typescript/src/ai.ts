// Onceward's tools for the Vercel AI SDK, versions 6 and 7.
import { jsonSchema, type JSONValue, type ModelMessage, type Tool, type ToolSet } from "ai";
import type {
  Action,
  ActionState,
  CallOptions,
  Client,
  Submission,
  Tool as Served,
} from "./client.js";
import { OncewardError } from "./error.js";
import {
  isAtTheEnd,
  isResumed,
  type Pause,
  pausesIn,
  type ToolPart,
  withAnswers,
} from "./messages.js";

export interface ToolkitOptions {
  /** The conversation, ticket or job. Within it, equal calls are one action. */
  scope: string;
  /** JSON for keys and templates, which the model cannot change. */
  metadata?: Record<string, unknown>;
  /** Your words for the approver. */
  note?: string;
  /** The tools to offer. The default is all of the server's. */
  only?: readonly string[];
  /** With false, the run goes on while an action waits, and the model is told that it does. */
  pause?: boolean;
  /** Hears of each error, since none is thrown into the run. The default is `console.error`. */
  onError?: (error: unknown) => void;
}

/** What the model reads. */
export interface ToolResult {
  /** The action's state; or `not_submitted` if there is no action; or `unknown` if Onceward did not say. */
  state: ActionState | "not_submitted" | "unknown";
  text: string;
  action_id?: string;
  data?: unknown;
}

const UNKNOWN: ToolResult = {
  state: "unknown",
  text:
    "It is not known yet whether this action is done. Do not try it another way. " +
    "Calling this tool again with the same arguments is safe, and tells how it stands.",
};

/** The action may have been done and erased since, so this cannot say that nothing happened. */
const NOT_WAITING: ToolResult = {
  state: "unknown",
  text:
    "This call was not waiting for approval, so resuming it started nothing. Do not try it another way. " +
    "If it is needed, call this tool again with the same arguments, which is safe.",
};

/** How long a resume waits for an action that was approved a moment ago. */
const RUNNING_WAIT_MS = 10_000;

/** The codes with which a first submission is refused for what the model wrote. */
const BAD_CALL = new Set(["invalid_input", "invalid_body", "invalid_json", "body_too_large"]);

/** The tools of one conversation, and the means to resume it after an approval. */
export class Toolkit {
  /** For `generateText`, `streamText` or an agent. */
  readonly tools: ToolSet;
  readonly #client: Client;
  readonly #options: ToolkitOptions;

  /** Asks the server for its tools. */
  static async load(client: Client, options: ToolkitOptions): Promise<Toolkit> {
    if (!options.scope) {
      throw new TypeError("a toolkit needs a scope, such as the conversation's id");
    }
    const served = await client.tools();
    const names = served.map((tool) => tool.name);
    const missing = options.only?.find((name) => !names.includes(name));
    if (missing !== undefined) {
      const message = `the server has no tool ${missing}. It has: ${names.join(", ")}`;
      throw new OncewardError(message, { code: "unknown_tool" });
    }
    const offered = served.filter((tool) => options.only?.includes(tool.name) ?? true);
    return new Toolkit(client, options, offered);
  }

  private constructor(client: Client, options: ToolkitOptions, offered: Served[]) {
    this.#client = client;
    this.#options = { ...options };
    this.tools = Object.fromEntries(offered.map((tool) => [tool.name, this.#tool(tool)]));
  }

  /** The actions on which these messages are paused, as they stand now. Some may be over. */
  async paused(messages: readonly ModelMessage[], options: CallOptions = {}): Promise<Action[]> {
    const actions: Action[] = [];
    for (const { call } of this.#pauses(messages)) {
      const submission = this.#submission(call.toolName, call.input);
      const action = await this.#client.propose(submission, options);
      if (action) {
        actions.push(action);
      }
    }
    return actions;
  }

  /**
   * The messages to go on with. The model then reads how each paused action stands at Onceward.
   * Any approval or denial of these tools that the messages hold is ignored.
   */
  async resume(
    messages: readonly ModelMessage[],
    options: CallOptions = {},
  ): Promise<ModelMessage[]> {
    const answers = new Map<Pause, ToolPart>();
    for (const pause of this.#pauses(messages)) {
      const { approvalId, call } = pause;
      if (isAtTheEnd(messages, pause)) {
        // Only a wake-up. The SDK then runs the tool, and streams its result to any UI.
        answers.set(pause, { type: "tool-approval-response", approvalId, approved: true });
        continue;
      }
      // The user has written since, and the SDK refuses a call that has no result.
      const { toolCallId, toolName } = call;
      const result = await this.#read(this.#submission(toolName, call.input), options);
      const output = { type: "json", value: { ...result } as JSONValue } as const;
      answers.set(pause, { type: "tool-result", toolCallId, toolName, output });
    }
    return withAnswers(messages, answers);
  }

  #pauses(messages: readonly ModelMessage[]): Pause[] {
    return pausesIn(messages).filter(({ call }) => Object.hasOwn(this.tools, call.toolName));
  }

  #tool({ name, description, parameters }: Served): Tool<unknown, ToolResult> {
    return {
      description,
      inputSchema: jsonSchema(parameters as Parameters<typeof jsonSchema>[0]),
      // eslint-disable-next-line @typescript-eslint/no-deprecated -- the one hook that both versions have
      needsApproval: async (args, { messages, toolCallId }) => {
        // Version 6 asks again on a resume, and takes a no for a denial.
        if (isResumed(messages, toolCallId)) {
          return true;
        }
        return this.#options.pause !== false && this.#mustPause(this.#submission(name, args));
      },
      execute: async (args, { messages, toolCallId, abortSignal: signal }) => {
        const submission = this.#submission(name, args);
        return isResumed(messages, toolCallId)
          ? this.#read(submission, { signal })
          : this.#submit(submission, { signal });
      },
    };
  }

  #submission(tool: string, args: unknown): Submission {
    const { scope, metadata, note } = this.#options;
    return { tool, args, scope, metadata: metadata ?? null, note: note ?? null };
  }

  /** The SDK may ask this of a call that it never runs, so this starts nothing that needs no person. */
  async #mustPause(submission: Submission): Promise<boolean> {
    try {
      const action = await this.#client.propose(submission);
      return action !== null && !action.over;
    } catch (error) {
      // `execute` comes next, and puts the error into words if it meets it too.
      if (!isBadCall(error)) {
        this.#report(error);
      }
      return false;
    }
  }

  async #submit(submission: Submission, options: CallOptions): Promise<ToolResult> {
    try {
      return resultOf(await this.#client.submit(submission, options));
    } catch (error) {
      options.signal?.throwIfAborted();
      this.#report(error);
      if (isBadCall(error)) {
        return { state: "not_submitted", text: `The call was not accepted: ${error.message}` };
      }
      return UNKNOWN;
    }
  }

  /** For a call that comes from the messages. It may be forged, so it must not start an action that has no gate. */
  async #read(submission: Submission, options: CallOptions): Promise<ToolResult> {
    try {
      const action = await this.#client.propose(submission, options);
      if (action?.state === "running") {
        const wait = { ...options, timeoutMs: RUNNING_WAIT_MS };
        return resultOf(await this.#client.wait(action.id, wait));
      }
      return action ? resultOf(action) : NOT_WAITING;
    } catch (error) {
      options.signal?.throwIfAborted();
      this.#report(error);
      // Even a refusal says nothing of the action, which an earlier deploy may have accepted.
      return UNKNOWN;
    }
  }

  #report(error: unknown): void {
    (this.#options.onError ?? console.error)(error);
  }
}

function isBadCall(error: unknown): error is OncewardError {
  return error instanceof OncewardError && BAD_CALL.has(error.code);
}

function resultOf({ id, state, text, data }: Action): ToolResult {
  return data === null ? { action_id: id, state, text } : { action_id: id, state, text, data };
}
