//! One stream of a thread's recorded events and passing news.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::runtime::error::Error;
use crate::runtime::journal::decode;
use crate::runtime::process::hub::{Listener, Live, News, Passing};
use crate::runtime::process::{Process, patiently};
use crate::store::Snapshot;
use crate::trace::{Body, CallId, Event, Fold, ModelOutput, State, ThreadId};

/// How soon a listener sees an event that another process recorded.
const POLL: Duration = Duration::from_millis(200);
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
    poll_at: Instant,
}

impl Updates {
    pub(super) fn new(process: Arc<Process>, fold: &Fold, next: u64) -> Self {
        let (listener, draft) = process.hub.listen(fold.thread);
        Self {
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
            poll_at: Instant::now(),
        }
    }

    /// Waits for the next update. It is safe to drop this call and to call again, also after a store
    /// error. Once the thread is deleted it gives [`Error::UnknownThread`].
    pub async fn next(&mut self) -> Result<Update, Error> {
        loop {
            if let Some(update) = self.ready() {
                return Ok(update);
            }
            let is_due = self.poll_at <= Instant::now();
            if is_due && self.listener.receiver.is_empty() {
                self.poll().await?;
                continue;
            }
            match tokio::time::timeout_at(self.poll_at, self.listener.receiver.recv()).await {
                Ok(Ok(live)) => self.receive(live),
                Ok(Err(_)) => {
                    // It fell behind, and a reply with a hole in it would mislead.
                    self.news = [Passing {
                        after: self.next,
                        news: News::Reset,
                    }]
                    .into();
                    self.poll_at = Instant::now();
                }
                Err(_) => {}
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
            .take()
            .filter(|stop| stop.0 <= self.next && Some(*stop) != self.told_stop)?;
        self.told_stop = Some(stop);
        Some(Update::Stopped(stop.1))
    }

    fn receive(&mut self, live: Live) {
        match live {
            Live::Passing(passing) if self.news.len() < MAX_WAITING_NEWS => {
                if passing.after > self.next && self.news.is_empty() {
                    self.poll_at = Instant::now();
                }
                self.news.push_back(passing);
            }
            Live::Passing(_) => {}
            // A namesake of the erased thread that this follows.
            Live::Recorded { nonce, .. } if nonce != self.nonce => self.poll_at = Instant::now(),
            Live::Recorded {
                events, stopped, ..
            } => match events.last() {
                Some(last) if last.seq < self.next => {}
                Some(last) if events[0].seq <= self.next => {
                    self.events.extend(
                        events
                            .iter()
                            .filter(|event| event.seq >= self.next)
                            .cloned(),
                    );
                    self.stop = stopped.map(|state| (last.seq + 1, state));
                }
                _ => self.poll_at = Instant::now(),
            },
        }
    }

    async fn poll(&mut self) -> Result<(), Error> {
        let store = self.process.backend();
        let snapshot = patiently(|| store.read(self.thread, self.next, Some(PAGE))).await?;
        let Snapshot { row, events, now } = snapshot
            .filter(|read| read.row.nonce == self.nonce)
            .ok_or(Error::UnknownThread)?;
        // What arrived here meanwhile may hold the deltas that go before these events.
        let mut missed_events = false;
        while let Ok(live) = self.listener.receiver.try_recv() {
            match live {
                Live::Passing(_) => self.receive(live),
                Live::Recorded { .. } => missed_events = true,
            }
        }
        let decoded = events
            .iter()
            .zip(self.next..)
            .map(|(row, seq)| decode(self.thread, row, seq).map(Arc::new));
        self.events = decoded.collect::<Result<_, _>>()?;
        let is_leased = row.epoch.is_some() && row.due_at > Some(now);
        self.stop = (row.state != State::Running && !is_leased).then_some((row.events, row.state));
        let may_have_more = missed_events || events.len() == PAGE as usize;
        self.poll_at = Instant::now() + if may_have_more { Duration::ZERO } else { POLL };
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
