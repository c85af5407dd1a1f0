//! Delivering a thread's outbox: starts and cancels to its children, and its news to its parent.
//!
//! Each letter is outside input to its thread, and changes nothing there if it comes again.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use tracing::Span;

use super::Runner;
use super::leased::{Draft, Flow};
use super::place::Place;
use super::work::{Done, Purpose, Task};
use crate::model::BACKGROUND_OUTCOME;
use crate::runtime::engine::{Access, Engine};
use crate::runtime::error::Error;
use crate::runtime::input::{self, Command, NewThread, Submit};
use crate::runtime::journal::Journal;
use crate::runtime::options::Run;
use crate::runtime::process::patiently;
use crate::store::Erasure;
use crate::submission::{self, ActionRecord, ActionState, Submitted};
use crate::trace::{Body, Delivered, Fold, Input, Phase, Queued, Site, ThreadId, ToolOutput};

const LETTERS_AT_ONCE: usize = 64;
const RETRY: Duration = Duration::from_secs(2);
const ERASED: &str = "An equal call was made earlier, and nothing was sent again. Its record is erased, so it may \
                      have been done. Do not try it another way.";

/// Records a command, and runs its thread. It is passed in, since it lives in the room that runs this one.
pub(crate) type Execute =
    fn(Access, Journal, Command) -> BoxFuture<'static, Result<Journal, Error>>;

/// The way to other threads.
pub(crate) struct Post {
    access: Access,
    execute: Execute,
}

impl Post {
    pub(crate) fn new(engine: &Engine, execute: Execute) -> Self {
        Self {
            access: Access::new(engine.clone(), Run::Background),
            execute,
        }
    }

    async fn send(&self, journal: Journal, command: Command) -> Result<Journal, Error> {
        (self.execute)(self.access.clone(), journal, command).await
    }

    pub(crate) async fn tell_parent(&self, fold: &Arc<Fold>) -> Result<(), Error> {
        let Some(parent) = fold.parent().filter(|_| fold.has_news_for_parent()) else {
            return Ok(());
        };
        let process = self.access.process();
        let _turn = process.mailboxes.turn(parent.thread).await;
        // An erased thread and a new one may share a name, and the cache may have either.
        let is_parent = |journal: &Journal| journal.fold.opened().nonce == parent.nonce;
        let mut journal = Journal::for_write(process, parent.thread).await?;
        if !is_parent(&journal) {
            journal = Journal::read(process, parent.thread).await?;
        }
        if !is_parent(&journal) {
            return Err(Error::UnknownThread);
        }
        self.send(journal, Command::HearChild(fold.clone())).await?;
        Ok(())
    }

    async fn tell_child(&self, fold: &Fold, thread: ThreadId) -> Result<(), Error> {
        let Some(child) = fold.child(thread) else {
            return Ok(());
        };
        let limits = fold.trace.opening_of(child.event().turn);
        let limits = limits.and_then(|event| event.get::<Input>());
        let input = Input {
            value: child.start().input.clone(),
            max_steps: limits.and_then(|input| input.max_steps),
            max_output_tokens: limits.and_then(|input| input.max_output_tokens),
            ..Input::default()
        };
        let command = Command::StartChild {
            input,
            is_called_off: child.is_called_off(),
        };
        let journal = NewThread::open_child(&self.access, fold, child).await?;
        self.send(journal, command).await.map(drop)
    }

    async fn deliver(&self, fold: &Arc<Fold>) -> Result<(), Error> {
        let children: BTreeSet<_> = fold.letters().map(|child| child.start().thread).collect();
        if !children.is_empty() && self.has_lost_root(fold).await? {
            return self.end_orphan(fold).await;
        }
        let letters = stream::iter(children).map(|thread| self.tell_child(fold, thread));
        let mut results: Vec<_> = letters.buffer_unordered(LETTERS_AT_ONCE).collect().await;
        match self.tell_parent(fold).await {
            Err(Error::UnknownThread) => results.push(self.end_orphan(fold).await),
            told => results.push(told),
        }
        // An erased thread needs no letter.
        results.retain(|result| !matches!(result, Err(Error::UnknownThread)));
        results.into_iter().collect()
    }

    async fn has_lost_root(&self, fold: &Fold) -> Result<bool, Error> {
        let Some(parent) = fold.parent() else {
            return Ok(false);
        };
        let store = self.access.process().backend();
        let root = patiently(|| store.read(parent.root, 0, Some(0))).await?;
        let is_own_child = parent.thread == parent.root;
        Ok(root.is_none_or(|root| is_own_child && root.row.nonce != parent.nonce))
    }

    /// An erasure takes the root last, and misses a thread that starts after that. So that one erases itself.
    async fn end_orphan(&self, fold: &Fold) -> Result<(), Error> {
        loop {
            let journal = self.cancel_orphan(fold.thread).await?;
            if journal.fold.has_open_effects() || !self.has_lost_root(fold).await? {
                return Ok(());
            }
            let (process, nonce) = (self.access.process(), fold.opened().nonce);
            if process.erase(fold.thread, nonce, journal.saved()).await? == Erasure::Done {
                return Ok(());
            }
        }
    }

    async fn cancel_orphan(&self, thread: ThreadId) -> Result<Journal, Error> {
        let mut journal = Journal::read(self.access.process(), thread).await?;
        let access = Access::new(self.access.engine.clone(), Run::Queue);
        input::write(&access, &mut journal, &Command::Cancel).await?;
        Ok(journal)
    }
}

/// Submits a background action, and says what the model is told of it. With `may_retry`, a repeat starts it
/// anew if the thread has been told that it did not happen, unless a person rejected it.
pub(super) async fn submit(
    post: &Post,
    fold: &Fold,
    thread: ThreadId,
    submitted: Arc<Submitted>,
    may_retry: bool,
) -> Result<ToolOutput, Error> {
    let child = fold.child(thread).ok_or(Error::UnknownAction)?;
    let journal = NewThread::open_child(&post.access, fold, child).await?;
    let submit = Command::Submit(Submit::new(submitted));
    let journal = match post.send(journal, submit).await {
        // An erasure that stopped halfway has taken the action, and left this thread.
        Err(Error::UnknownThread) => return Ok(ToolOutput::text(ERASED)),
        sent => sent?,
    };
    let mut action = ActionRecord::latest(&journal.fold).ok_or(Error::UnknownAction)?;

    let is_told = child
        .told_outcome()
        .is_some_and(|told| told.turn == action.last_turn);
    let has_failed = action.state().is_not_done() && action.state() != ActionState::Rejected;
    if may_retry
        && is_told
        && (has_failed || action.status.is_released)
        && submission::why_no_retry(&journal.fold, &action).is_none()
    {
        let journal = post.send(journal, Command::RetryAction(action.id)).await?;
        action = ActionRecord::latest(&journal.fold).ok_or(Error::UnknownAction)?;
    }
    let text = action.status.text();
    Ok(ToolOutput::text(if action.state().is_over() {
        format!("An equal call was made earlier, and nothing was sent again. Its outcome: {text}")
    } else {
        format!(
            "This action is not done yet: it runs in the background, and may wait for a person. Its outcome will \
             come as a result of `{BACKGROUND_OUTCOME}`, and from nowhere else. Do not try it another way."
        )
    }))
}

impl Runner<'_> {
    pub(super) fn post(&self) -> Post {
        Post::new(self.engine, self.execute)
    }

    pub(super) async fn deliver(&mut self, place: &Place) -> Flow {
        // Invariant 2.
        self.thread.save().await?;
        let (post, fold) = (self.post(), self.thread.saved_fold());
        let task = Task::new(Span::current(), async move {
            let delivered = post.deliver(&fold).await;
            Done::Delivery(delivered.map(|()| fold.trace.len()))
        });
        self.start(place, task.with_purpose(Purpose::Delivery));
        Ok(())
    }

    pub(super) fn finish_delivery(&mut self, place: &Place, delivered: Result<u64, Error>) {
        match delivered {
            Ok(until) => self
                .thread
                .record(place, Draft::Result(Body::Delivered(Delivered { until }))),
            Err(error) => {
                tracing::warn!(%error, "a thread could not reach its parent or a child");
                self.thread.snooze(place.site, RETRY);
            }
        }
    }

    pub(super) fn open_queued(&mut self) {
        let fold = self.thread.fold();
        let first = fold.queue.front().map(|seq| fold.trace.at(*seq));
        let Some((event, Some(Queued { input }))) = first.map(|event| (event, event.get())) else {
            return;
        };
        let input = Input {
            queued: Some(event.seq),
            ..input.clone()
        };
        let site = Site {
            turn: fold.trace.turn() + 1,
            ..Site::BETWEEN_TURNS
        };
        let place = Place { site, origin: None };
        self.thread
            .record_for(event.actor.clone(), &place, Body::Input(input));
    }

    /// Whether a thread above this one is cancelled or erased, and its letter has not come yet. Then it cancels
    /// this one, so that nothing is sent after a cancel has been acknowledged.
    pub(super) async fn cancel_if_abandoned(&mut self) -> Flow<bool> {
        let mut below = self.thread.saved_fold();
        if self.thread.fold().phase != Phase::Open {
            return Ok(false);
        }
        while let Some(parent) = below.parent().filter(|parent| !parent.background) {
            let above = self.thread.read_other(parent.thread).await?;
            let above = above.map(|journal| journal.stored.fold).filter(|above| {
                let child = above.child(below.thread);
                // It may have been cancelled, and have said so, since it was read.
                child.is_some_and(|child| !child.is_called_off() && !child.has_ended())
            });
            match above {
                Some(above) => below = above,
                None => {
                    if let Err(error) = self.post().cancel_orphan(self.thread.fold().thread).await {
                        tracing::warn!(%error, "an abandoned thread could not be cancelled");
                    }
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
