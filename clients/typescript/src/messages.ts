// Where an AI SDK conversation is paused. A browser may have written any of these messages.
import type { ModelMessage, ToolCallPart } from "ai";

/** A tool call that has an approval request, and no result. */
export interface Pause {
  call: ToolCallPart;
  approvalId: string;
  /** The index of the message that holds the request. */
  at: number;
}

type Part = Exclude<ModelMessage["content"], string>[number];

function partsOf(message: ModelMessage | undefined): Part[] {
  return message === undefined || typeof message.content === "string" ? [] : message.content;
}

/** A denial is the SDK's or the browser's word, so it is no result. */
function isDenial(part: Part): boolean {
  return part.type === "tool-result" && part.output.type === "execution-denied";
}

/** The tool messages that follow a message. Providers reuse call ids, so no later one counts. */
function repliesTo(messages: readonly ModelMessage[], at: number): ModelMessage[] {
  const replies: ModelMessage[] = [];
  for (let next = messages[++at]; next?.role === "tool"; next = messages[++at]) {
    replies.push(next);
  }
  return replies;
}

export function pausesIn(messages: readonly ModelMessage[]): Pause[] {
  const pauses: Pause[] = [];
  for (const [at, message] of messages.entries()) {
    if (message.role !== "assistant") {
      continue;
    }
    const open = new Map<string, ToolCallPart>();
    for (const part of partsOf(message)) {
      if (part.type === "tool-call") {
        open.set(part.toolCallId, part);
      }
    }
    for (const part of repliesTo(messages, at).flatMap(partsOf)) {
      if (part.type === "tool-result" && !isDenial(part)) {
        open.delete(part.toolCallId);
      }
    }
    for (const part of partsOf(message)) {
      if (part.type !== "tool-approval-request") {
        continue;
      }
      const call = open.get(part.toolCallId);
      if (call) {
        pauses.push({ call, approvalId: part.approvalId, at });
        open.delete(part.toolCallId);
      }
    }
  }
  return pauses;
}

/** Whether the SDK runs this call because the last message approves it, and not because a model made it. */
export function isResumed(messages: readonly ModelMessage[], toolCallId: string): boolean {
  const answered = new Set<string>();
  for (const part of partsOf(messages.at(-1))) {
    if (part.type === "tool-approval-response") {
      answered.add(part.approvalId);
    }
  }
  const asksForIt = (part: Part) =>
    part.type === "tool-approval-request" &&
    part.toolCallId === toolCallId &&
    answered.has(part.approvalId);
  return answered.size > 0 && messages.flatMap(partsOf).some(asksForIt);
}

/** Whether nothing but tool messages follows the pause. The SDK resumes only such a one. */
export function isAtTheEnd(messages: readonly ModelMessage[], { at }: Pause): boolean {
  return at + repliesTo(messages, at).length === messages.length - 1;
}

export type ToolPart = Extract<ModelMessage, { role: "tool" }>["content"][number];

/** The messages, with each pause's answer replaced by the part that is given for it. */
export function withAnswers(
  messages: readonly ModelMessage[],
  answers: ReadonlyMap<Pause, ToolPart>,
): ModelMessage[] {
  const changed: ModelMessage[] = [];
  for (let at = 0; at < messages.length; at++) {
    changed.push(...messages.slice(at, at + 1));
    const here = [...answers].filter(([pause]) => pause.at === at);
    if (here.length === 0) {
      continue;
    }
    const isReplaced = (part: ToolPart) =>
      here.some(([pause]) =>
        part.type === "tool-result"
          ? part.toolCallId === pause.call.toolCallId
          : part.approvalId === pause.approvalId,
      );
    // One message for all, since the SDK reads approvals only from the last.
    const replies = repliesTo(messages, at);
    const parts = replies.flatMap((reply) => (reply.role === "tool" ? reply.content : []));
    const kept = parts.filter((part) => !isReplaced(part));
    changed.push({ role: "tool", content: [...kept, ...here.map(([, part]) => part)] });
    at += replies.length;
  }
  return changed;
}
