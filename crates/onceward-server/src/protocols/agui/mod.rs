//! AG-UI 1.0.

mod events;
mod parse;

use axum::Router;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::post;
use onceward::trace::{RequestId, RequestState};
use onceward::{OnBusy, Thread};
use serde_json::{Value, json};

use super::body::Written;
use super::conversation::{latest_input, request_of, turn_start};
use super::{named, run};
use crate::app::App;
use crate::extract::{Id, JsonBody};
use crate::problem::{Code, Problem};
use crate::service::{Caller, NewTurn, Result};
use events::Events;
use parse::{Entry, Input};

pub(super) fn routes() -> Router<App> {
    Router::new().route("/ag-ui/{agent}", post(run_agent))
}

async fn run_agent(
    caller: Caller,
    Id(agent): Id<String>,
    JsonBody(body): JsonBody<Value>,
) -> Result<Response> {
    caller.agent(&agent)?;
    let mut input = parse::input(&body)?;
    let slot = caller.stream_slot()?;
    let events = Events::new(
        input.thread_id.clone(),
        input.run_id.clone(),
        std::mem::take(&mut input.history),
    );
    let mut opening = vec![events.started()];

    let first_answer = input
        .resume
        .first()
        .map(|entry| entry.interrupt_id.as_str());
    let mut thread = named::find_asking(&caller, &input.thread_id, first_answer).await?;
    if thread
        .as_ref()
        .is_some_and(|thread| thread.opened().agent != agent && thread.agent() != agent)
    {
        return Err(
            Problem::new(Code::NameTaken, "this thread belongs to another agent").at("/threadId"),
        );
    }
    let asked_at = answer(&caller, &mut thread, &input.resume).await?;

    if let Some((key, written)) = new_words(thread.as_ref(), &input, asked_at.is_some()) {
        if let Some(answered) =
            thread.take_if(|_| asked_at.is_some() && input.on_busy != Some(OnBusy::Cancel))
        {
            thread = Some(run::settle(&caller, answered).await?.0);
        }
        let name = Some(input.thread_id);
        let model = input.model;
        let turn = NewTurn {
            name,
            model,
            on_busy: input.on_busy,
            ..NewTurn::default()
        };
        match named::open_turn(
            &caller.idempotent(&key),
            thread.as_ref(),
            Some(&agent),
            written,
            turn,
        )
        .await
        {
            Ok(opened) => {
                if opened.queue().next().is_some() {
                    let queued = json!({"queued": opened.queue().count()});
                    opening.push(json!({"type": "CUSTOM", "name": "onceward.message_queued", "value": queued}));
                }
                thread = Some(opened);
            }
            // The answers stand, and the client must learn what came of them.
            Err(problem) if asked_at.is_some() => {
                opening.push(
                    json!({"type": "CUSTOM", "name": "onceward.message_refused", "value": problem.to_json()}),
                );
            }
            Err(problem) => return Err(problem),
        }
    }
    let Some(thread) = thread else {
        opening.push(events.finished(json!({"type": "success"})));
        return Ok(run::respond::<Events>(
            run::frames::<Events>(&opening).into(),
        ));
    };
    let from = asked_at.unwrap_or_else(|| {
        // Turns that came from the queue since the user's last message may be news to the client.
        turn_start(thread.trace()).min(latest_input(thread.trace()))
    });
    Ok(run::stream(caller, slot, thread, from, events, &opening))
}

/// Records the answers, and gives the `seq` of the oldest request that they name.
async fn answer(
    caller: &Caller,
    thread: &mut Option<Thread>,
    entries: &[Entry],
) -> Result<Option<u64>> {
    let mut known = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        match entry
            .interrupt_id
            .parse()
            .ok()
            .and_then(|id| request_of(thread.as_ref()?, id))
        {
            Some(request) => known.push((index, request, entry.answer.clone())),
            None if entry.answer.is_none() => {}
            None => {
                let problem = Problem::new(Code::Closed, "this names no request of the thread");
                return Err(problem.at(format!("/resume/{index}/interruptId")));
            }
        }
    }
    let asked_at = known
        .iter()
        .map(|(_, request, _)| request.event().seq)
        .min();
    for (index, request, answer) in known {
        // One key from a header could not serve several answers.
        let caller = caller.idempotent(
            &json!(["ag-ui", request.id().to_string(), answer.is_some(), answer]).to_string(),
        );
        let answered = match answer {
            Some(answer) => caller.answer(request.id(), answer).await,
            // A client must name every interrupt that it was shown, also one that is over.
            None if !is_open(thread.as_ref(), request.id()) => continue,
            None => match caller.dismiss(request.id()).await {
                Err(problem) if problem.status() == StatusCode::CONFLICT => continue,
                dismissed => dismissed,
            },
        };
        *thread =
            Some(answered.map_err(|problem| problem.within(&format!("/resume/{index}/payload")))?);
    }
    Ok(asked_at)
}

fn is_open(thread: Option<&Thread>, id: RequestId) -> bool {
    let request = thread.and_then(|thread| thread.request(id));
    request.is_some_and(|request| request.state() == RequestState::Open)
}

/// What the user has written that the thread has not had yet, with its key.
fn new_words(
    thread: Option<&Thread>,
    input: &Input,
    has_answers: bool,
) -> Option<(String, Written)> {
    let is_old = |(key, written): &(String, Written)| {
        thread.is_some_and(|thread| {
            // A turn that was opened elsewhere, or under another id, has no such key.
            let opened_turn =
                || thread.trace().input::<Value>() == Some(written.clone().into_input(None));
            thread.input_with_key(key).is_some() || has_answers && opened_turn()
        })
    };
    let first_new = input
        .last_words
        .iter()
        .rposition(is_old)
        .map_or(0, |old| old + 1);
    let new = input.last_words[first_new..].iter().cloned();
    new.reduce(|(_, earlier), (key, later)| (key, earlier.join(later)))
}
