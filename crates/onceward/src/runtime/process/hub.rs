//! Carries deltas and progress to a thread's listeners in this process. It never waits for a listener.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;

use crate::model::{Delta, Deltas};
use crate::trace::{CallId, ThreadId};

/// A listener that falls further behind loses deltas.
const BACKLOG: usize = 1024;

/// News that is never stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Passing {
    /// It comes after this many events.
    pub(crate) after: u64,
    pub(crate) news: News,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum News {
    Text(String),
    Reset,
    Progress(Option<CallId>, String),
}

#[derive(Default)]
pub(crate) struct Hub {
    threads: Mutex<HashMap<ThreadId, Channel>>,
    #[cfg(feature = "redis")]
    pub(crate) relay: std::sync::OnceLock<Relay>,
}

/// The way to other processes' listeners.
#[cfg(feature = "redis")]
pub(crate) struct Relay {
    pub(super) outgoing: tokio::sync::mpsc::Sender<(ThreadId, Passing)>,
    /// Threads that got their first listener or lost their last.
    pub(super) changed: tokio::sync::mpsc::UnboundedSender<ThreadId>,
}

#[derive(Default)]
struct Channel {
    sender: Option<broadcast::Sender<Passing>>,
    listeners: usize,
    /// The reply being written, for a listener who joins in the middle of it.
    draft: Option<(u64, String)>,
}

impl Hub {
    /// Passes on news from another process.
    #[cfg(feature = "redis")]
    pub(super) fn send(&self, thread: ThreadId, passing: Passing) {
        let threads = self.threads.lock();
        if let Some(sender) = threads.get(&thread).and_then(|it| it.sender.as_ref()) {
            let _ = sender.send(passing);
        }
    }

    pub(crate) fn pass(&self, thread: ThreadId, passing: Passing) {
        #[cfg(feature = "redis")]
        if let Some(relay) = self.relay.get() {
            let _ = relay.outgoing.try_send((thread, passing.clone()));
        }
        self.change(thread, |channel| {
            match (&passing.news, &mut channel.draft) {
                (News::Text(more), Some((after, text))) if *after == passing.after => {
                    text.push_str(more)
                }
                (News::Text(text), draft) => *draft = Some((passing.after, text.clone())),
                (News::Reset, draft) => *draft = None,
                (News::Progress(..), _) => {}
            }
            if let Some(sender) = &channel.sender {
                let _ = sender.send(passing);
            }
        });
    }

    /// Where a model call sends its text. Its draft is forgotten when the last clone is dropped.
    pub(crate) fn deltas(self: &Arc<Self>, thread: ThreadId, after: u64) -> Deltas {
        let draft = Draft(self.clone(), thread);
        Deltas::to(move |delta| {
            let news = match delta {
                Delta::Text(text) => News::Text(text.to_owned()),
                Delta::Reset => News::Reset,
            };
            draft.pass(Passing { after, news });
        })
    }

    pub(crate) fn listen(self: &Arc<Self>, thread: ThreadId) -> (Listener, Option<Passing>) {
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
        if let Some(relay) = self.relay.get()
            && had_listeners != (channel.listeners > 0)
        {
            let _ = relay.changed.send(thread);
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
    pub(crate) fn listened(&self) -> Vec<ThreadId> {
        self.threads
            .lock()
            .iter()
            .filter(|(_, channel)| channel.listeners > 0)
            .map(|(thread, _)| *thread)
            .collect()
    }

    pub(crate) fn is_listened(&self, thread: ThreadId) -> bool {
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

pub(crate) struct Listener {
    hub: Arc<Hub>,
    thread: ThreadId,
    pub(crate) receiver: broadcast::Receiver<Passing>,
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.hub
            .change(self.thread, |channel| channel.listeners -= 1);
    }
}
