//! `/v1/threads` and what is under it.

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use onceward::Thread;
use onceward::action::AGENT;
use onceward::store::{MAX_PAGE, ThreadQuery};
use onceward::trace::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::envelope::{Client, Reply, ok};
use super::shapes;
use crate::extract::{Id, Query};
use crate::problem::{Code, Problem};
use crate::protocols::conversation::Ending;
use crate::protocols::named;
use crate::service::{Caller, Result};

const MAX_LIMIT: usize = 1000;
/// The store has no offsets and no search, so a list reads from its start.
const MAX_READ: usize = 20_000;

#[derive(Deserialize)]
pub(super) struct Window {
    #[serde(default)]
    search: String,
    #[serde(default)]
    offset: usize,
    limit: Option<std::num::NonZeroUsize>,
}

pub(super) async fn find(caller: &Caller, name: &str) -> Result<Thread> {
    named::find(caller, name)
        .await?
        .ok_or_else(|| Problem::not_found("thread"))
}

fn describe(id: String, owner: &str, updated_at: Timestamp) -> Value {
    json!({"thread_id": id, "thread_name": null, "user_id": owner, "metadata": null, "updated_at": updated_at.to_string()})
}

pub(super) async fn list(Client(caller): Client, window: Result<Query<Window>>) -> Reply {
    let Window {
        search,
        offset,
        limit,
    } = window?.0;
    let end = offset.saturating_add(limit.map_or(100, |limit| limit.get().min(MAX_LIMIT)));
    if end > MAX_READ {
        let detail =
            format!("this list ends at {MAX_READ} threads; /api/v1/threads pages through all");
        return Err(Problem::new(Code::InvalidParameter, detail).into());
    }
    let mut threads = Vec::new();
    let mut cursor = None;
    let search = search.to_lowercase();
    for _ in 0..MAX_READ / MAX_PAGE as usize {
        let page = caller
            .threads(
                Some(caller.user.id()),
                ThreadQuery::new()
                    .top_level(true)
                    .limit(MAX_PAGE)
                    .after(cursor),
            )
            .await?;
        for row in page.items.into_iter().filter(|row| row.agent != AGENT) {
            let id = row.name.unwrap_or_else(|| row.id.to_string());
            if id.to_lowercase().contains(&search) {
                threads.push(describe(id, &row.owner, row.updated_at));
            }
        }
        cursor = page.next;
        if cursor.is_none() || threads.len() >= end {
            break;
        }
    }
    Ok(ok(
        json!({"threads": threads.into_iter().take(end).skip(offset).collect::<Vec<_>>()}),
    ))
}

pub(super) async fn one(Client(caller): Client, name: Result<Id<String>>) -> Reply {
    let thread = find(&caller, &name?.0).await?;
    let updated_at = thread
        .trace()
        .iter()
        .next_back()
        .map_or(thread.now(), |event| event.time);
    let thread = describe(
        shapes::thread_id(&thread),
        &thread.opened().owner,
        updated_at,
    );
    Ok(ok(json!({"thread_data": {"thread": thread}})))
}

pub(super) async fn state(Client(caller): Client, name: Result<Id<String>>) -> Reply {
    let thread = find(&caller, &name?.0).await?;
    Ok(ok(
        json!({"state": shapes::state(&thread, &Ending::of(&thread, &caller.view(&thread)))}),
    ))
}

pub(super) async fn messages(
    Client(caller): Client,
    name: Result<Id<String>>,
    window: Result<Query<Window>>,
) -> Reply {
    let Window {
        search,
        offset,
        limit,
    } = window?.0;
    let thread = find(&caller, &name?.0).await?;
    let search = search.to_lowercase();
    let says = |message: &Value| {
        let text = message["content"][0]["text"].as_str().unwrap_or_default();
        text.to_lowercase().contains(&search)
    };
    let found = shapes::messages(thread.trace(), 0)
        .filter(says)
        .skip(offset);
    Ok(ok(
        json!({"messages": found.take(limit.map_or(usize::MAX, Into::into)).collect::<Vec<_>>()}),
    ))
}

pub(super) async fn message(
    Client(caller): Client,
    path: std::result::Result<Path<Vec<String>>, PathRejection>,
) -> Reply {
    let Ok([.., name, id]) = path.as_ref().map(|path| path.as_slice()) else {
        return Err(Problem::not_found("message").into());
    };
    let thread = find(&caller, name).await?;
    let message = shapes::messages(thread.trace(), 0).find(|message| message["message_id"] == *id);
    Ok(ok(message.ok_or_else(|| Problem::not_found("message"))?))
}

pub(super) async fn delete(Client(caller): Client, name: Result<Id<String>>) -> Reply {
    caller.delete(find(&caller, &name?.0).await?.id()).await?;
    Ok(ok(
        json!({"success": true, "message": "The thread is deleted", "data": true}),
    ))
}
