//! One stream of a thread's recorded events and passing news.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use tokio::sync::broadcast::error::TryRecvError;

use crate::runtime::error::Error;
use crate::runtime::journal::{decode, missing};
use crate::runtime::process::hub::{Listener, News, Passing};
use crate::runtime::process::{Mark, Position, Process, Watcher, patiently};
use crate::trace::{Body, CallId, Event, Fold, ModelOutput, State, ThreadId};

const PAGE: u32 = 256;
const MAX_WAITING_NEWS: usize = 4096;

/// News of a thread.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Update {
    /// A durable event. These come in order, with no gap and no repeat.
    Event(Arc<Event>),
    /// More text of the reply that a model is writing. Deltas may be missing: the event has it all.
    Delta(String),
    /// Drop the deltas since the last event.
    Reset,
    /// A message from running work.
    #[non_exhaustive]
    Progress {
        /// The call that it comes from, if it is a tool's.
        call: Option<CallId>,
        /// The message.
        message: String,
    },
    /// Every event so far has been given, and the thread is not running. More may follow later.
    Stopped(State),
}

/// Follows a thread, wherever it runs. A slow or dropped listener never slows the thread.
///
/// ```
/// use onceward::{Error, State, Thread, Update};
///
/// async fn print_replies(thread: &Thread) -> Result<State, Error> {
///     let mut updates = thread.updates(0);
///     loop {
///         match updates.next().await? {
///             Update::Delta(text) => print!("{text}"),
///             Update::Stopped(state) => return Ok(state),
///             _ => {}
///         }
///     }
/// }
/// ```
pub struct Updates {
    process: Arc<Process>,
    thread: ThreadId,
    nonce: u64,
    listener: Listener,
    watcher: Watcher,
    /// The `seq` of the next event to give.
    next: u64,
    events: VecDeque<Arc<Event>>,
    news: VecDeque<Passing>,
    /// The state after this many events.
    stop: Option<(u64, State)>,
    told_stop: Option<(u64, State)>,
    /// Deltas from before this many events belong to a reply that is over.
    reply_ended: u64,
    drafting: bool,
    /// The thread has at least this many events.
    known: u64,
    /// Only the store can say where the thread stands.
    must_read: bool,
}

impl Updates {
    pub(super) fn new(process: Arc<Process>, fold: &Fold, next: u64) -> Self {
        let (listener, draft) = process.hub.listen(fold.thread);
        Self {
            watcher: process.recent.watch(fold.thread),
            process,
            thread: fold.thread,
            nonce: fold.opened().nonce,
            listener,
            next,
            events: VecDeque::new(),
            news: draft.into_iter().collect(),
            stop: None,
            told_stop: None,
            reply_ended: 0,
            drafting: false,
            known: fold.trace.len(),
            must_read: true,
        }
    }

    /// Waits for the next update. It is safe to drop this call and to call again, also after a store
    /// error. Once the thread is deleted it gives [`Error::UnknownThread`].
    pub async fn next(&mut self) -> Result<Update, Error> {
        loop {
            self.take_news();
            if let Some(update) = self.ready() {
                return Ok(update);
            }
            if self.take_cached() {
                continue;
            }
            if self.must_read || self.next < self.known {
                self.read().await?;
                continue;
            }
            tokio::select! {
                biased;
                passing = self.listener.receiver.recv() => self.receive(passing.ok()),
                mark = self.watcher.changed() => match mark {
                    Mark::Unknown => {}
                    Mark::At(position) if position.nonce == self.nonce => self.note(position),
                    Mark::At(_) | Mark::Gone => self.must_read = true,
                },
            }
        }
    }

    fn ready(&mut self) -> Option<Update> {
        while let Some(Passing { after, news }) =
            self.news.pop_front_if(|passing| passing.after <= self.next)
        {
            match news {
                News::Text(text) if after >= self.reply_ended => {
                    self.drafting = true;
                    return Some(Update::Delta(text));
                }
                News::Reset if std::mem::take(&mut self.drafting) => return Some(Update::Reset),
                News::Progress(call, message) => return Some(Update::Progress { call, message }),
                News::Text(_) | News::Reset => {}
            }
        }
        if let Some(event) = self.events.pop_front() {
            if matches!(
                event.body,
                Body::ModelOutput(_) | Body::Failure(_) | Body::Cancelled(_)
            ) {
                if std::mem::take(&mut self.drafting) && event.get::<ModelOutput>().is_none() {
                    self.events.push_front(event);
                    return Some(Update::Reset);
                }
                self.reply_ended = event.seq + 1;
            }
            self.next = event.seq + 1;
            return Some(Update::Event(event));
        }
        let stop = self
            .stop
            .take_if(|stop| stop.0 <= self.next)
            .filter(|stop| self.known <= self.next && Some(*stop) != self.told_stop)?;
        self.told_stop = Some(stop);
        Some(Update::Stopped(stop.1))
    }

    /// It may hold the deltas that go before the next event.
    fn take_news(&mut self) {
        loop {
            match self.listener.receiver.try_recv() {
                Ok(passing) => self.receive(Some(passing)),
                Err(TryRecvError::Lagged(_)) => self.receive(None),
                Err(_) => return,
            }
        }
    }

    /// `None` says that some was lost.
    fn receive(&mut self, passing: Option<Passing>) {
        match passing.filter(|_| self.news.len() < MAX_WAITING_NEWS) {
            Some(passing) => self.news.push_back(passing),
            // A reply with a hole in it would mislead.
            None => {
                let (after, news) = (self.next, News::Reset);
                self.news = [Passing { after, news }].into();
            }
        }
    }

    fn note(&mut self, position: Position) {
        if position.events >= self.known {
            self.known = position.events;
            self.stop = position.stopped().map(|state| (position.events, state));
        }
    }

    /// One event at a time, so that a listener who stalls holds no more than that.
    fn take_cached(&mut self) -> bool {
        let cached = self.process.recent.cache.get(self.thread);
        let cached = cached
            .filter(|cached| cached.nonce() == Some(self.nonce) && self.next < cached.events());
        let Some(cached) = cached else {
            return false;
        };
        self.known = self.known.max(cached.events());
        self.events
            .push_back(cached.fold.trace.shared(self.next).clone());
        true
    }

    async fn read(&mut self) -> Result<(), Error> {
        let store = self.process.backend();
        let page = patiently(|| store.read(self.thread, self.next, Some(PAGE))).await?;
        let page = page.filter(|page| page.row.nonce == self.nonce);
        let page = page.ok_or(Error::UnknownThread)?;
        if page.events.is_empty() && self.next < page.row.events.max(self.known) {
            return Err(missing(self.thread, self.next).into());
        }
        let rows = page.events.iter().zip(self.next..);
        let decoded = rows.map(|(row, seq)| decode(self.thread, row, seq).map(Arc::new));
        self.events = decoded.collect::<Result<_, _>>()?;
        self.note(Position::of(&page));
        self.must_read = false;
        Ok(())
    }
}

impl fmt::Debug for Updates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Updates")
            .field("thread", &self.thread)
            .field("next", &self.next)
            .finish_non_exhaustive()
    }
}
