//! Threads by the ids that clients choose.

use onceward::trace::RequestId;
use onceward::{Thread, ThreadId};

use super::body::Written;
use crate::problem::Code;
use crate::service::{Caller, NewTurn, Result};

async fn read(caller: &Caller, id: ThreadId) -> Result<Option<Thread>> {
    match caller.thread(id).await {
        Err(problem) if problem.code == Code::NotFound => Ok(None),
        read => read.map(Some),
    }
}

/// The caller's thread of this name, or else a thread that they may see and whose own id this is.
pub(super) async fn find(caller: &Caller, name: &str) -> Result<Option<Thread>> {
    match (read(caller, caller.thread_named(name)).await?, name.parse()) {
        (None, Ok(id)) => read(caller, id).await,
        (named, _) => Ok(named),
    }
}

/// As [`find`], for an answer. An approver knows the thread by its owner's name for it.
pub(super) async fn find_asking(
    caller: &Caller,
    name: &str,
    request: Option<&str>,
) -> Result<Option<Thread>> {
    if let Some(id) = request.and_then(|id| id.parse::<RequestId>().ok())
        && let Some(asking) = read(caller, id.thread()).await?
        && let Some(thread) = root_of(caller, asking).await?
        && thread.opened().name.as_deref() == Some(name)
    {
        return Ok(Some(thread));
    }
    find(caller, name).await
}

async fn root_of(caller: &Caller, thread: Thread) -> Result<Option<Thread>> {
    match thread.parent() {
        Some(parent) => read(caller, parent.root).await,
        None => Ok(Some(thread)),
    }
}

/// Opens a turn on the `existing` thread, or on a new one that gets the turn's name.
pub(super) async fn open_turn(
    caller: &Caller,
    existing: Option<&Thread>,
    agent: Option<&str>,
    written: Written,
    turn: NewTurn,
) -> Result<Thread> {
    let reader = existing.map(Thread::agent).or(agent);
    let reader = reader
        .or(caller.app.default_agent.as_deref())
        .and_then(|name| caller.agent(name).ok());
    let turn = NewTurn {
        input: written.into_input(reader.map(|agent| &agent.input)),
        ..turn
    };
    let id = match (existing, &turn.name) {
        (Some(thread), _) => thread.id(),
        (None, name) => match (caller.start(agent, turn.clone()).await, name) {
            // Another call has just opened it.
            (Err(problem), Some(name)) if problem.code == Code::NameTaken => {
                let thread = caller.thread(caller.thread_named(name)).await?;
                if agent.is_some_and(|agent| agent != thread.opened().agent) {
                    return Err(problem);
                }
                thread.id()
            }
            (started, _) => return started,
        },
    };
    caller.send(id, NewTurn { name: None, ..turn }).await
}
