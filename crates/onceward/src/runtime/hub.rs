//! Carries news of threads to their listeners in this process. It never waits for a listener.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;

use crate::model::{Delta, Deltas};
use crate::trace::{CallId, Event, State, ThreadId};

/// A listener that falls further behind reads the store instead, and loses only deltas.
const BACKLOG: usize = 1024;

#[derive(Clone, Debug)]
pub(super) enum Live {
    /// With the thread's nonce, and its state if it stopped running with them.
    Recorded(u64, Arc<[Arc<Event>]>, Option<State>),
    Passing(Passing),
}

/// News that is never stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Passing {
    /// It comes after this many events.
    pub(super) after: u64,
    pub(super) news: News,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum News {
    Text(String),
    Reset,
    Progress(Option<CallId>, String),
}

#[derive(Default)]
pub(super) struct Hub {
    threads: Mutex<HashMap<ThreadId, Channel>>,
    #[cfg(feature = "redis")]
    pub(super) relay: std::sync::OnceLock<super::relay::Relay>,
}

#[derive(Default)]
struct Channel {
    sender: Option<broadcast::Sender<Live>>,
    listeners: usize,
    /// The reply being written, for a listener who joins in the middle of it.
    draft: Option<(u64, String)>,
}

impl Hub {
    pub(super) fn send(&self, thread: ThreadId, live: impl FnOnce() -> Live) {
        if let Some(sender) = self
            .threads
            .lock()
            .get(&thread)
            .and_then(|channel| channel.sender.as_ref())
        {
            let _ = sender.send(live());
        }
    }

    pub(super) fn pass(&self, thread: ThreadId, passing: Passing) {
        #[cfg(feature = "redis")]
        self.relay
            .get()
            .inspect(|relay| relay.publish(thread, &passing));
        self.change(thread, |channel| {
            match (&passing.news, &mut channel.draft) {
                (News::Text(more), Some((after, text))) if *after == passing.after => {
                    text.push_str(more)
                }
                (News::Text(text), draft) => *draft = Some((passing.after, text.clone())),
                (News::Reset, draft) => *draft = None,
                (News::Progress(..), _) => {}
            }
            channel
                .sender
                .iter()
                .for_each(|sender| drop(sender.send(Live::Passing(passing.clone()))));
        });
    }

    /// Where a model call sends its text. Its draft is forgotten when the last clone is dropped.
    pub(super) fn deltas(self: &Arc<Self>, thread: ThreadId, after: u64) -> Deltas {
        let draft = Draft(self.clone(), thread);
        Deltas::to(move |delta| {
            let news = match delta {
                Delta::Text(text) => News::Text(text.to_owned()),
                Delta::Reset => News::Reset,
            };
            draft.pass(Passing { after, news });
        })
    }

    pub(super) fn listen(self: &Arc<Self>, thread: ThreadId) -> (Listener, Option<Passing>) {
        self.change(thread, |channel| {
            channel.listeners += 1;
            let receiver = channel
                .sender
                .get_or_insert_with(|| broadcast::Sender::new(BACKLOG))
                .subscribe();
            let draft = channel.draft.clone().map(|(after, text)| Passing {
                after,
                news: News::Text(text),
            });
            (
                Listener {
                    hub: self.clone(),
                    thread,
                    receiver,
                },
                draft,
            )
        })
    }

    fn change<T>(&self, thread: ThreadId, change: impl FnOnce(&mut Channel) -> T) -> T {
        let mut threads = self.threads.lock();
        let channel = threads.entry(thread).or_default();
        #[cfg(feature = "redis")]
        let had_listeners = channel.listeners > 0;
        let result = change(channel);
        #[cfg(feature = "redis")]
        if let Some(relay) = self
            .relay
            .get()
            .filter(|_| had_listeners != (channel.listeners > 0))
        {
            relay.listeners_changed(thread);
        }
        if channel.listeners == 0 {
            channel.sender = None;
            if channel.draft.is_none() {
                threads.remove(&thread);
            }
        }
        result
    }
}

#[cfg(feature = "redis")]
impl Hub {
    pub(super) fn listened(&self) -> Vec<ThreadId> {
        self.threads
            .lock()
            .iter()
            .filter(|(_, channel)| channel.listeners > 0)
            .map(|(thread, _)| *thread)
            .collect()
    }

    pub(super) fn is_listened(&self, thread: ThreadId) -> bool {
        self.threads
            .lock()
            .get(&thread)
            .is_some_and(|channel| channel.listeners > 0)
    }
}

struct Draft(Arc<Hub>, ThreadId);

impl Draft {
    fn pass(&self, passing: Passing) {
        self.0.pass(self.1, passing);
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.0.change(self.1, |channel| channel.draft = None);
    }
}

pub(super) struct Listener {
    hub: Arc<Hub>,
    thread: ThreadId,
    pub(super) receiver: broadcast::Receiver<Live>,
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.hub
            .change(self.thread, |channel| channel.listeners -= 1);
    }
}
