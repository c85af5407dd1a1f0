//! A thread's events: a page of them, or a live stream.

use std::convert::Infallible;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::{HeaderMap, header};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use onceward::store::MAX_PAGE;
use onceward::{Thread, ThreadId, Update};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::params::{Param, Size};
use crate::extract::{Id, Query};
use crate::problem::{Code, Problem};
use crate::service::{Caller, Follow, Result};
use crate::wire::{self, Page};

pub(super) const STREAM: &str = "text/event-stream";

/// A stream outlives its token by no more than this. The client connects again and loses nothing.
const STREAM_LIFE: Duration = Duration::from_mins(15);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Range {
    /// Only the events after this `seq`.
    #[schemars(with = "i64", range(min = -1))]
    after: Param<Start>,
    /// The size of the page: at most 500, which is the default.
    #[schemars(with = "Size")]
    limit: Param<Size>,
    /// The `next` of the page before.
    #[schemars(with = "String")]
    cursor: Param<Start>,
}

/// The first `seq` to give, parsed from the one before it.
struct Start(u64);

impl FromStr for Start {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let start = text
            .parse::<i64>()
            .ok()
            .and_then(|after| u64::try_from(after.saturating_add(1)).ok());
        start.map(Self).ok_or("expected the `seq` of an event")
    }
}

pub(super) async fn read(
    caller: Caller,
    Id(id): Id<ThreadId>,
    Query(range): Query<Range>,
    headers: HeaderMap,
) -> Result<Response> {
    let thread = caller.thread(id).await?;
    let start = last_event_id(&headers)?
        .or(range.cursor.0)
        .or(range.after.0);
    let start = start.map_or(0, |start| start.0).min(thread.trace().len());
    let mut accepted = headers
        .get_all(header::ACCEPT)
        .iter()
        .filter_map(|value| value.to_str().ok());
    if accepted.any(|types| types.contains(STREAM)) {
        let follow = caller.follow(caller.stream_slot()?, &thread, start);
        Ok(live(id, follow))
    } else {
        Ok(Json(page(
            &caller,
            &thread,
            start,
            range.limit.0.map_or(MAX_PAGE, |size| size.0),
        ))
        .into_response())
    }
}

fn last_event_id(headers: &HeaderMap) -> Result<Option<Start>> {
    let Some(value) = headers
        .get("last-event-id")
        .filter(|value| !value.is_empty())
    else {
        return Ok(None);
    };
    let start = value.to_str().unwrap_or_default().parse();
    start
        .map(Some)
        .map_err(|fault| Problem::new(Code::InvalidParameter, format!("Last-Event-ID: {fault}")))
}

fn page(caller: &Caller, thread: &Thread, start: u64, size: u32) -> Page<wire::Event> {
    let view = caller.view(thread);
    let mut items = Vec::new();
    let mut bytes = 0;
    for event in thread.trace().since(start).take(size as usize) {
        let event = wire::Event::new(thread.id(), view.event(event));
        bytes += wire::size_of(&event);
        items.push(event);
        if bytes > wire::PAGE_BYTES {
            break;
        }
    }
    let end = start + items.len() as u64;
    let next = (end < thread.trace().len()).then(|| (end - 1).to_string());
    Page { items, next }
}

fn live(thread: ThreadId, follow: Follow) -> Response {
    let messages = stream::unfold(Some(follow), move |follow| async move {
        let mut follow = follow?;
        Some(match follow.next().await? {
            Ok(update) => (message(thread, update), Some(follow)),
            Err(problem) => (
                named(&json!({"type": "error", "problem": problem.to_json()})),
                None,
            ),
        })
    });
    // The comment gets the headers through a proxy that waits for a first byte.
    let opening = stream::iter([sse::Event::default().comment("open")]);
    let messages = opening
        .chain(messages)
        .take_until(tokio::time::sleep(STREAM_LIFE))
        .map(Ok::<_, Infallible>);
    (
        [("x-accel-buffering", "no")],
        Sse::new(messages).keep_alive(KeepAlive::new()),
    )
        .into_response()
}

fn message(thread: ThreadId, update: Update) -> sse::Event {
    match update {
        Update::Event(event) => {
            let seq = event.seq.to_string();
            named(&json!(wire::Event::new(
                thread,
                Arc::unwrap_or_clone(event)
            )))
            .id(seq)
        }
        Update::Delta(text) => named(&json!({"type": "delta", "text": text})),
        Update::Reset => named(&json!({"type": "reset"})),
        Update::Progress { call, message, .. } => named(
            &json!({"type": "progress", "call_id": call.map(|call| call.to_string()), "message": message}),
        ),
        Update::Stopped(state) => named(&json!({"type": "stopped", "state": state.as_str()})),
        _ => sse::Event::default().comment("skipped"),
    }
}

fn named(data: &Value) -> sse::Event {
    sse::Event::default()
        .event(data["type"].as_str().unwrap_or("message"))
        .data(data.to_string())
}
