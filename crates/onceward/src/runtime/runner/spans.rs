//! Spans, named by the OpenTelemetry conventions for generative AI. They carry no content: no
//! prompt, argument, business key or error message.

use tracing::field::Empty;
use tracing::{Span, info_span};

use crate::model::Model;
use crate::trace::{AttemptEnd, CallId, EffectRecord, Fold, ModelOutput};

pub(super) fn turn(fold: &Fold) -> Span {
    let agent = fold.agent();
    info_span!(
        "invoke_agent",
        otel.name = %format_args!("invoke_agent {agent}"),
        gen_ai.operation.name = "invoke_agent",
        gen_ai.agent.name = agent,
        gen_ai.conversation.id = %fold.thread,
        onceward.turn = fold.trace.turn(),
    )
}

pub(super) fn model(model: &Model) -> Span {
    info_span!(
        "chat",
        otel.name = %format_args!("chat {}", model.name()),
        otel.kind = "client",
        gen_ai.operation.name = "chat",
        gen_ai.request.model = model.name(),
        gen_ai.response.model = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        "error.type" = Empty,
    )
}

pub(super) fn tool(name: &str, call: Option<CallId>) -> Span {
    info_span!(
        "execute_tool",
        otel.name = %format_args!("execute_tool {name}"),
        gen_ai.operation.name = "execute_tool",
        gen_ai.tool.name = name,
        gen_ai.tool.call.id = call.map(display),
        "error.type" = Empty,
    )
}

pub(super) fn attempt(effect: &EffectRecord, number: u32) -> Span {
    let name = effect
        .intent()
        .tool
        .as_deref()
        .or(effect.first().origin())
        .unwrap_or_default();
    info_span!(
        "execute_tool",
        otel.name = %format_args!("execute_tool {name}"),
        gen_ai.operation.name = "execute_tool",
        gen_ai.tool.name = name,
        gen_ai.tool.call.id = effect.first().call.map(display),
        onceward.effect.id = %effect.id(),
        onceward.effect.kind = effect.intent().action.kind,
        onceward.attempt.number = number,
        onceward.attempt.end = Empty,
    )
}

pub(super) fn look_up(effect: &EffectRecord) -> Span {
    info_span!("look_up", onceward.effect.id = %effect.id(), onceward.effect.kind = effect.intent().action.kind)
}

pub(super) fn record_reply(output: &ModelOutput) {
    Span::current()
        .record("gen_ai.response.model", output.model.as_deref())
        .record("gen_ai.usage.input_tokens", output.usage.input_tokens)
        .record("gen_ai.usage.output_tokens", output.usage.output_tokens);
}

pub(super) fn record_end(end: AttemptEnd) {
    Span::current().record("onceward.attempt.end", end.as_str());
}

pub(super) fn record_error(kind: &str) {
    Span::current().record("error.type", kind);
}
