// An AI SDK agent whose model is a script.
import assert from "node:assert/strict";
import { generateText, type ModelMessage, stepCountIs, streamText, type ToolSet } from "ai";
import { convertArrayToReadableStream, MockLanguageModelV3 } from "ai/test";
import type { ToolResult } from "onceward/ai";

type Generated = Awaited<ReturnType<MockLanguageModelV3["doGenerate"]>>;
type Prompt = Parameters<MockLanguageModelV3["doGenerate"]>[0]["prompt"];
type Call = Extract<Generated["content"][number], { type: "tool-call" }>;

const usage = {
  inputTokens: { total: 1, noCache: 1, cacheRead: 0, cacheWrite: 0 },
  outputTokens: { total: 1, text: 1, reasoning: 0 },
};

export function call(toolName: string, args: object, toolCallId = "call-1"): Call {
  return { type: "tool-call", toolCallId, toolName, input: JSON.stringify(args) };
}

export class Agent {
  messages: ModelMessage[] = [{ role: "user", content: "Please refund my order." }];
  /** The tools' results in the model's latest prompt. */
  told: ToolResult[] = [];
  /** What the model gives as the reason for the end of a reply with calls. */
  finishReason: Generated["finishReason"]["unified"] = "tool-calls";
  readonly #tools: ToolSet;
  readonly #model: MockLanguageModelV3;

  /** The model makes each list of calls in one reply. After the last it calls nothing. */
  constructor(tools: ToolSet, ...script: Call[][]) {
    const reply = (prompt: Prompt) => {
      this.told = resultsIn(prompt);
      const content = script.shift() ?? [];
      const unified = content.length > 0 ? this.finishReason : "stop";
      return { content, finishReason: { unified, raw: undefined }, usage, warnings: [] };
    };
    this.#tools = tools;
    this.#model = new MockLanguageModelV3({
      doGenerate: ({ prompt }) => Promise.resolve(reply(prompt)),
      doStream: ({ prompt }) => {
        const { content, finishReason } = reply(prompt);
        const finish = { type: "finish", finishReason, usage } as const;
        return Promise.resolve({ stream: convertArrayToReadableStream([...content, finish]) });
      },
    });
  }

  get states(): string[] {
    return this.told.map((result) => result.state);
  }

  async run(how: "generate" | "stream" = "generate"): Promise<void> {
    const { messages } = this;
    const options = { model: this.#model, tools: this.#tools, messages, stopWhen: stepCountIs(5) };
    const result: object = how === "stream" ? streamText(options) : await generateText(options);
    this.messages = [...messages, ...(await newMessagesOf(result))];
  }
}

/** Version 7 has them in `responseMessages`, and version 6 in `response`. */
async function newMessagesOf(result: object): Promise<ModelMessage[]> {
  if ("responseMessages" in result) {
    return (await result.responseMessages) as ModelMessage[];
  }
  assert("response" in result);
  const response = (await result.response) as { messages: ModelMessage[] };
  return response.messages;
}

function resultsIn(prompt: Prompt): ToolResult[] {
  const parts = prompt.flatMap((message) => (message.role === "tool" ? message.content : []));
  const outputs = parts.flatMap((part) => (part.type === "tool-result" ? [part.output] : []));
  return outputs.map((output) => {
    assert(output.type === "json", `the model got an error or a denial: ${JSON.stringify(output)}`);
    return output.value as unknown as ToolResult;
  });
}
