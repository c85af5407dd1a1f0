//! `/v1/graph/invoke`, `/stream` and `/stop`.

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use onceward::trace::{Event, Input, Queued, RequestRecord, RequestState};
use onceward::{State, Thread};
use serde_json::{Value, json};

use super::chunks::Chunks;
use super::envelope::{self, Client, Reply};
use super::parse::{self, Call, Granularity, Wants};
use super::shapes;
use crate::extract::JsonBody;
use crate::problem::{Code, Problem};
use crate::protocols::conversation::{Ending, latest_input, request_of, turn_requests};
use crate::protocols::{named, run};
use crate::service::{Caller, NewTurn, Result};

/// A write that is durable.
struct Begun {
    thread: Thread,
    /// The `seq` of the input.
    from: u64,
    is_new_thread: bool,
}

pub(super) async fn invoke(
    Client(caller): Client,
    headers: HeaderMap,
    body: Result<JsonBody<Value>>,
) -> Reply {
    let call = parse::call(&body?.0)?;
    let granularity = call.granularity;
    let Begun {
        thread,
        from,
        is_new_thread,
    } = begin(&caller, &headers, call).await?;
    let (thread, ending) = run::settle(&caller, thread).await?;
    let trace = thread.trace();
    let thread_id = shapes::thread_id(&thread);
    if let Ending::Failed(message) = &ending {
        let details = json!([{"loc": ["thread_id"], "msg": thread_id, "type": "turn_failed"}]);
        let body = envelope::error("TURN_FAILED", message, details);
        return Ok((StatusCode::INTERNAL_SERVER_ERROR, Json(body)).into_response());
    }
    // The reply to an answer starts with the turn's own message too.
    let is_queued = trace
        .get(from)
        .is_some_and(|event| event.get::<Queued>().is_some());
    let opener = trace
        .this_turn()
        .next()
        .filter(|event| event.seq < from && !is_queued);
    let opener = opener.and_then(|event| shapes::message(trace, event));
    let has_context = granularity >= Granularity::Partial;
    let mut meta = json!({"is_new_thread": is_new_thread, "thread_id": thread_id});
    if thread.queue().next().is_some() {
        meta["queued"] = thread.queue().count().into();
    }
    Ok(envelope::ok(json!({
        "messages": opener.into_iter().chain(shapes::messages(trace, from)).collect::<Vec<_>>(),
        "state": (granularity == Granularity::Full).then(|| shapes::state(&thread, &ending)),
        "context": has_context.then(|| shapes::messages(trace, 0).collect::<Vec<_>>()),
        "summary": shapes::summary(trace).filter(|_| has_context),
        "meta": meta,
    })))
}

pub(super) async fn stream(
    Client(caller): Client,
    headers: HeaderMap,
    body: Result<JsonBody<Value>>,
) -> Reply {
    let call = parse::call(&body?.0)?;
    let granularity = call.granularity;
    let slot = caller.stream_slot()?;
    let Begun {
        thread,
        from,
        is_new_thread,
    } = begin(&caller, &headers, call).await?;
    let chunks = Chunks {
        run_id: envelope::random_id(),
        is_new_thread,
        granularity,
        from,
    };
    Ok(run::stream(caller, slot, thread, from, chunks, &[]))
}

pub(super) async fn stop(Client(caller): Client, body: Result<JsonBody<Value>>) -> Reply {
    let thread = super::threads::find(&caller, &parse::stop(&body?.0)?).await?;
    let was_over = matches!(
        thread.state(),
        State::Idle | State::Finished | State::Cancelled
    );
    caller.cancel(thread.id()).await?;
    Ok(envelope::ok(if was_over {
        json!({"ok": true, "running": false, "reason": "not-running"})
    } else {
        json!({"ok": true, "running": true})
    }))
}

async fn begin(caller: &Caller, headers: &HeaderMap, call: Call) -> Result<Begun> {
    let key = headers
        .get("idempotency-key")
        .and_then(|key| key.to_str().ok());
    match call.wants {
        Wants::Turn {
            written,
            max_steps,
            on_busy,
        } => {
            let existing = match &call.thread_id {
                Some(name) => named::find(caller, name).await?,
                None => None,
            };
            let turn = NewTurn {
                name: call.thread_id,
                max_steps,
                on_busy,
                ..NewTurn::default()
            };
            let thread = named::open_turn(caller, existing.as_ref(), None, written, turn).await?;
            let first_try = key.and_then(|key| thread.input_with_key(key));
            let from = first_try.map_or_else(|| latest_input(thread.trace()), |input| input.seq);
            Ok(Begun {
                thread,
                from,
                is_new_thread: existing.is_none(),
            })
        }
        Wants::Resume {
            interrupt_id,
            answer,
        } => {
            let name = call
                .thread_id
                .ok_or_else(|| nothing("`config.thread_id` names no thread"))?;
            let thread = named::find_asking(caller, &name, interrupt_id.as_deref()).await?;
            let thread = thread.ok_or_else(|| nothing("there is no such thread"))?;
            let request = chosen(&thread, interrupt_id.as_deref())?;
            let state = caller.request(request.id()).await?.0.state();
            // Only a key tells a retry from a second answer.
            if state != RequestState::Open && key.is_none() {
                return Err(nothing(&format!("the request is {state} already")));
            }
            resume(caller, &request, answer).await
        }
    }
}

async fn resume(caller: &Caller, request: &RequestRecord, answer: Option<Value>) -> Result<Begun> {
    let thread = match answer {
        Some(answer) => caller.answer(request.id(), answer).await,
        None => caller.dismiss(request.id()).await,
    };
    let thread = thread.map_err(|problem| problem.within("/resume"))?;
    let answers = |event: &&Event| {
        event
            .get::<Input>()
            .is_some_and(|input| input.request == Some(request.tag))
    };
    let mut since = thread.trace().since(request.event().seq + 1);
    let from = if request.id().thread() == thread.id() {
        since
            .rfind(answers)
            .map_or(thread.trace().len(), |event| event.seq)
    } else {
        // The answer is in the sub-agent's thread.
        request.event().seq + 1
    };
    drop(since);
    Ok(Begun {
        thread,
        from,
        is_new_thread: false,
    })
}

/// The request that an answer is for. It is never guessed, so that a retry cannot approve the next one.
fn chosen(thread: &Thread, interrupt_id: Option<&str>) -> Result<RequestRecord> {
    if let Some(id) = interrupt_id {
        let wrong = || {
            Problem::new(
                Code::Closed,
                "`interrupt_id` names no request of this thread",
            )
        };
        return id
            .parse()
            .ok()
            .and_then(|id| request_of(thread, id))
            .ok_or_else(wrong);
    }
    let mut requests = turn_requests(thread);
    match (requests.next(), requests.next()) {
        (Some(only), None) => Ok(only),
        (None, _) => Err(nothing("the turn has asked nothing")),
        _ => Err(Problem::new(
            Code::Closed,
            "the turn has had several requests: send `interrupt_id`",
        )),
    }
}

fn nothing(why: &str) -> Problem {
    Problem::new(Code::Closed, format!("there is nothing to resume: {why}"))
}
