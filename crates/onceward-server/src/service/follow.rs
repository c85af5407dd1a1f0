//! Waiting for a thread, and following it live.

use std::sync::Arc;
use std::time::Duration;

use onceward::trace::{EffectId, StepState};
use onceward::{Error, Thread, Update, Updates};

use super::{Caller, Result, View};
use crate::app::Drain;
use crate::limits::Slot;
use crate::problem::{Code, Problem};

/// A thread's updates as one caller may see them. It takes one of their places for open streams.
pub(crate) struct Follow {
    updates: Updates,
    view: View,
    drain: Drain,
    _slot: Slot,
}

impl Follow {
    /// `None` once the server drains. It is safe to drop this call and to call again.
    pub(crate) async fn next(&mut self) -> Option<Result<Update>> {
        let update = tokio::select! {
            biased;
            () = self.drain.begun() => return None,
            update = self.updates.next() => update,
        };
        Some(update.map_err(Problem::from).map(|update| match update {
            Update::Event(event) => {
                self.view.note(&event);
                Update::Event(Arc::new(self.view.event(&event)))
            }
            other => other,
        }))
    }
}

impl Caller {
    /// One of the caller's places for an open stream. Take it before a write whose reply is a stream.
    pub(crate) fn stream_slot(&self) -> Result<Slot> {
        let limit = self.app.limits.streams_per_user;
        let refusal = || {
            Problem::new(
                Code::TooManyStreams,
                format!("you have {limit} streams open: close one"),
            )
        };
        self.app.meter.stream(&self.user, limit).ok_or_else(refusal)
    }

    /// Follows a thread from the event at `seq` on.
    pub(crate) fn follow(&self, slot: Slot, thread: &Thread, seq: u64) -> Follow {
        Follow {
            updates: thread.updates(seq),
            view: self.view(thread),
            drain: self.app.drain.clone(),
            _slot: slot,
        }
    }

    /// The thread once it stops running, the time is up, or the server drains. The write before this is
    /// durable, so a failed read is no error: the thread is returned as it was last seen.
    pub(crate) async fn wait(&self, thread: Thread, limit: Duration) -> Thread {
        let until = async |thread: &mut Thread| thread.wait().await.map(drop);
        self.wait_until(thread, limit, until).await
    }

    /// As [`wait`](Self::wait), until this effect's undo is over, pending, in doubt or waiting for a person.
    pub(crate) async fn wait_for_undo(
        &self,
        thread: Thread,
        id: EffectId,
        limit: Duration,
    ) -> Thread {
        let until = async |thread: &mut Thread| until_undo_stops(thread, id).await;
        self.wait_until(thread, limit, until).await
    }

    async fn wait_until(
        &self,
        mut thread: Thread,
        limit: Duration,
        until: impl AsyncFnOnce(&mut Thread) -> std::result::Result<(), Error>,
    ) -> Thread {
        let Some(_held) = self
            .account
            .hold(thread.bytes())
            .filter(|_| !limit.is_zero())
        else {
            return thread;
        };
        tokio::select! {
            _ = until(&mut thread) => return thread,
            () = tokio::time::sleep(limit) => {}
            () = self.app.drain.begun() => {}
        }
        let _ = tokio::time::timeout(Duration::from_secs(2), thread.refresh()).await;
        thread
    }
}

async fn until_undo_stops(thread: &mut Thread, id: EffectId) -> std::result::Result<(), Error> {
    let has_stopped = |thread: &Thread| {
        let state = thread.effect(id).and_then(|done| thread.undo_state(&done));
        matches!(
            state,
            None | Some(StepState::Waiting | StepState::Pending | StepState::InDoubt)
        )
    };
    thread.wait_until(has_stopped).await
}
