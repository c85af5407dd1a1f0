//! Threads and their turns.

use axum::Json;
use axum::extract::OriginalUri;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use onceward::store::{Cursor, ThreadQuery, ThreadRow};
use onceward::{State, ThreadId};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::params::{Moment, Name, Param, Size, Wait};
use crate::extract::{Id, JsonBody, Query};
use crate::problem::Code;
use crate::service::{Caller, NewTurn, Result};
use crate::wire::{self, Page};

const CONCURRENT_READS: usize = 4;

/// A thread's first turn.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewThread {
    /// It may be left out where the server has a default.
    agent: Option<String>,
    /// It must fit the agent's input schema. Most agents take a string.
    input: Value,
    /// One of the agent's models.
    model: Option<String>,
    /// Up to 16 KiB that keys, templates and prompts can read in every turn, and that no model can change.
    metadata: Option<Map<String, Value>>,
    limits: Option<TurnLimits>,
}

/// A thread's next turn.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewInput {
    /// It must fit the agent's input schema.
    input: Value,
    /// One of the agent's models.
    model: Option<String>,
    on_busy: Option<OnBusy>,
    limits: Option<TurnLimits>,
}

/// What to do if the last turn is under way. `queue` records the input, and it opens a turn when the thread is
/// free. The default is the agent's, which is `refuse` unless it says otherwise.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum OnBusy {
    Refuse,
    Cancel,
    Queue,
}

impl From<OnBusy> for onceward::OnBusy {
    fn from(on_busy: OnBusy) -> Self {
        match on_busy {
            OnBusy::Refuse => Self::Refuse,
            OnBusy::Cancel => Self::Cancel,
            OnBusy::Queue => Self::Queue,
        }
    }
}

/// Each can lower the server's limit, and never raises it.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TurnLimits {
    #[schemars(range(max = u32::MAX))]
    steps_per_turn: Option<std::num::NonZeroU32>,
    #[schemars(range(max = u32::MAX))]
    max_output_tokens: Option<std::num::NonZeroU32>,
}

fn turn(input: Value, model: Option<String>, limits: Option<TurnLimits>) -> NewTurn {
    let TurnLimits {
        steps_per_turn,
        max_output_tokens,
    } = limits.unwrap_or_default();
    let max_steps = steps_per_turn.map(Into::into);
    let max_output_tokens = max_output_tokens.map(Into::into);
    NewTurn {
        input,
        model,
        max_steps,
        max_output_tokens,
        ..NewTurn::default()
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Filter {
    /// Only this user's.
    #[schemars(with = "String")]
    owner: Param<Name>,
    /// Only this agent's.
    #[schemars(with = "String")]
    agent: Param<Name>,
    /// Only those in this state.
    #[schemars(with = "wire::ThreadState")]
    state: Param<State>,
    /// Only those below this thread, which is at the top of its tree.
    #[schemars(with = "String", extend("format" = "uuid"))]
    root_id: Param<ThreadId>,
    /// Only those with no parent, or only the others.
    #[schemars(with = "bool")]
    top_level: Param<bool>,
    /// Only those with actions that need nobody's answer and that no service has taken, or only the others.
    #[schemars(with = "bool")]
    unsent: Param<bool>,
    /// Only those that were opened at or after this time: RFC 3339, or a date in UTC.
    #[schemars(with = "String")]
    since: Param<Moment>,
    /// Only those that were opened before this time.
    #[schemars(with = "String")]
    until: Param<Moment>,
    /// The size of the page: 50 by default, and at most 500.
    #[schemars(with = "Size")]
    limit: Param<Size>,
    /// The `next` of the page before.
    #[schemars(with = "String")]
    cursor: Param<Cursor>,
}

pub(super) async fn reply(
    caller: &Caller,
    thread: onceward::Thread,
    wait: Wait,
) -> Json<wire::Thread> {
    let thread = caller.wait(thread, wait.limit()).await;
    Json(wire::Thread::new(&thread, &caller.view(&thread)))
}

pub(super) async fn start(
    caller: Caller,
    OriginalUri(uri): OriginalUri,
    Query(wait): Query<Wait>,
    JsonBody(NewThread {
        agent,
        input,
        model,
        metadata,
        limits,
    }): JsonBody<NewThread>,
) -> Result<impl IntoResponse> {
    let turn = NewTurn {
        metadata: metadata.map(checked_metadata).transpose()?,
        ..turn(input, model, limits)
    };
    let started = caller.start(agent.as_deref(), turn).await;
    let thread = started.map_err(|problem| problem.within("/input"))?;
    let location = [(header::LOCATION, format!("{}/{}", uri.path(), thread.id()))];
    Ok((
        StatusCode::CREATED,
        location,
        reply(&caller, thread, wait).await,
    ))
}

/// The runtime checks it too, but its fault would pass for one of the input's.
fn checked_metadata(metadata: Map<String, Value>) -> Result<Value> {
    let checked = onceward::json::metadata(Some(metadata.into()), None);
    Ok(checked.map_err(onceward::Error::InvalidInput)?.into())
}

pub(super) async fn send(
    caller: Caller,
    Id(id): Id<ThreadId>,
    Query(wait): Query<Wait>,
    JsonBody(NewInput {
        input,
        model,
        on_busy,
        limits,
    }): JsonBody<NewInput>,
) -> Result<Json<wire::Thread>> {
    let turn = NewTurn {
        on_busy: on_busy.map(Into::into),
        ..turn(input, model, limits)
    };
    let thread = caller
        .send(id, turn)
        .await
        .map_err(|problem| problem.within("/input"))?;
    Ok(reply(&caller, thread, wait).await)
}

pub(super) async fn read(
    caller: Caller,
    Id(id): Id<ThreadId>,
    Query(wait): Query<Wait>,
) -> Result<Json<wire::Thread>> {
    Ok(reply(&caller, caller.thread(id).await?, wait).await)
}

pub(super) async fn resume(
    caller: Caller,
    Id(id): Id<ThreadId>,
    Query(wait): Query<Wait>,
) -> Result<Json<wire::Thread>> {
    Ok(reply(&caller, caller.resume(id).await?, wait).await)
}

pub(super) async fn cancel(
    caller: Caller,
    Id(id): Id<ThreadId>,
    Query(wait): Query<Wait>,
) -> Result<Json<wire::Thread>> {
    Ok(reply(&caller, caller.cancel(id).await?, wait).await)
}

pub(super) async fn delete(caller: Caller, Id(id): Id<ThreadId>) -> Result<StatusCode> {
    caller.delete(id).await.map(|()| StatusCode::NO_CONTENT)
}

pub(super) async fn delete_user(caller: Caller, Id(user): Id<String>) -> Result<StatusCode> {
    caller
        .delete_user(&user)
        .await
        .map(|_| StatusCode::NO_CONTENT)
}

pub(super) async fn list(
    caller: Caller,
    Query(filter): Query<Filter>,
) -> Result<Json<Page<wire::Thread>>> {
    let mut query = ThreadQuery::new().after(filter.cursor.0);
    query = filter.agent.apply(query, ThreadQuery::agent);
    query = filter.state.apply(query, ThreadQuery::state);
    query = filter.root_id.apply(query, ThreadQuery::root);
    query = filter.top_level.apply(query, ThreadQuery::top_level);
    query = filter.unsent.apply(query, ThreadQuery::unsent);
    query = filter.since.apply(query, |query, time| query.since(time.0));
    query = filter.until.apply(query, |query, time| query.until(time.0));
    query = filter.limit.apply(query, |query, size| query.limit(size.0));
    let owner = filter.owner.0.map(String::from);
    let rows = caller.threads(owner.as_deref(), query).await?;

    let cursors: Vec<_> = rows.items.iter().map(ThreadRow::cursor).collect();
    let mut reads = stream::iter(rows.items)
        .map(|row| listed(&caller, row))
        .buffered(CONCURRENT_READS);
    let mut next = rows.next;
    let mut items = Vec::new();
    let mut bytes = 0;
    for (index, cursor) in cursors.iter().enumerate() {
        let thread = reads.next().await.transpose()?.flatten();
        bytes += wire::size_of(&thread);
        items.extend(thread);
        if bytes > wire::PAGE_BYTES && index + 1 < cursors.len() {
            next = Some(cursor.clone());
            break;
        }
    }
    let next = next.map(|next| next.to_string());
    Ok(Json(Page { items, next }))
}

/// `None` if it was deleted meanwhile.
async fn listed(caller: &Caller, row: ThreadRow) -> Result<Option<wire::Thread>> {
    match caller.thread(row.id).await {
        Ok(thread) => Ok(Some(wire::Thread::new(&thread, &caller.view(&thread)))),
        Err(problem) if problem.code == Code::NotFound => Ok(None),
        Err(problem) if problem.code == Code::Internal => Ok(Some(wire::Thread::unreadable(row))),
        Err(problem) => Err(problem),
    }
}
