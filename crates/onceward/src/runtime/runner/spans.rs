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
        onceward.turn = i64::from(fold.trace.turn()),
        otel.status_code = Empty,
        "error.type" = Empty,
    )
}

pub(super) fn model(model: &Model) -> Span {
    info_span!(
        "chat",
        otel.name = %format_args!("chat {}", model.id),
        otel.kind = "client",
        gen_ai.operation.name = "chat",
        gen_ai.provider.name = Empty,
        gen_ai.request.model = &*model.id,
        gen_ai.response.model = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.usage.cache_creation.input_tokens = Empty,
        otel.status_code = Empty,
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
        otel.status_code = Empty,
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
        onceward.attempt.number = i64::from(number),
        onceward.attempt.end = Empty,
        otel.status_code = Empty,
        "error.type" = Empty,
    )
}

pub(super) fn look_up(effect: &EffectRecord) -> Span {
    info_span!("look_up", onceward.effect.id = %effect.id(), onceward.effect.kind = effect.intent().action.kind)
}

pub(super) fn record_reply(output: &ModelOutput) {
    // OTLP's integers are signed, and a `u64` would be exported as a string.
    let count = |tokens: u64| i64::try_from(tokens).unwrap_or(i64::MAX);
    let usage = output.usage;
    Span::current()
        .record("gen_ai.response.model", output.model.as_deref())
        .record("gen_ai.usage.input_tokens", count(usage.input_tokens))
        .record("gen_ai.usage.output_tokens", count(usage.output_tokens))
        .record(
            "gen_ai.usage.cache_read.input_tokens",
            count(usage.cached_tokens),
        )
        .record(
            "gen_ai.usage.cache_creation.input_tokens",
            count(usage.cache_write_tokens),
        );
}

/// A model that answers names its provider itself, since it may be a fallback.
pub(super) fn record_unanswered(model: &Model) {
    Span::current().record("gen_ai.provider.name", model.provider_name);
}

pub(super) fn record_end(end: AttemptEnd) {
    Span::current().record("onceward.attempt.end", end.as_str());
    if matches!(
        end,
        AttemptEnd::Refused | AttemptEnd::NotTaken | AttemptEnd::Unknown
    ) {
        record_error(end.as_str());
    }
}

/// A span that went well keeps its status unset, as the conventions ask.
pub(super) fn record_error(kind: &str) {
    Span::current()
        .record("error.type", kind)
        .record("otel.status_code", "error");
}
