//! The work that is under way in a run: at most one piece for each site.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::future::{AbortHandle, Abortable};
use tokio::sync::mpsc;
use tracing::Instrument;

use super::Place;
use super::gate::Intended;
use crate::context::Stop;
use crate::effect::report::Ended;
use crate::effect::{Ending, OnCancel};
use crate::runtime::host::Host;
use crate::tool::Job;
use crate::trace::{Body, Site, Tag, Timestamp, ToolOutput};

pub(super) enum Done {
    Step(Result<Vec<Body>, Stop>),
    Call(Result<ToolOutput, Stop>),
    Intended(Job, Result<Box<Intended>, Stop>),
    Attempt(Ended),
    /// With a time no later than its start.
    LookUp(Timestamp, Ending),
}

pub(super) struct Work {
    pub(super) place: Place,
    pub(super) attempt: Option<InFlight>,
    /// Tells this piece from an earlier one at its site, whose result may still arrive.
    id: u64,
    /// `None` once it is done.
    abort: Option<AbortHandle>,
}

#[derive(Clone, Copy)]
pub(super) struct InFlight {
    pub(super) effect: Tag,
    pub(super) number: u32,
    pub(super) on_cancel: OnCancel,
}

impl Work {
    pub(super) fn is_done(&self) -> bool {
        self.abort.is_none()
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.abort.iter().for_each(AbortHandle::abort);
    }
}

type Arrival = (Site, u64, Done);

pub(super) struct Works {
    host: Arc<dyn Host>,
    by_site: BTreeMap<Site, Work>,
    done: VecDeque<Arrival>,
    /// Made for the first piece that has to wait.
    channel: Option<(
        mpsc::UnboundedSender<Arrival>,
        mpsc::UnboundedReceiver<Arrival>,
    )>,
    next_id: u64,
}

impl Works {
    pub(super) fn new(host: Arc<dyn Host>) -> Self {
        Self {
            host,
            by_site: BTreeMap::new(),
            done: VecDeque::new(),
            channel: None,
            next_id: 0,
        }
    }

    /// Work that ends without waiting costs no task. Other work gets one, so that it goes on while the
    /// runner commits.
    pub(super) fn start(
        &mut self,
        place: &Place,
        attempt: Option<InFlight>,
        span: tracing::Span,
        work: impl Future<Output = Done> + Send + 'static,
    ) {
        self.next_id += 1;
        let (site, id, mut work) = (place.site, self.next_id, Box::pin(work.instrument(span)));
        let abort = match work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(done) => {
                self.done.push_back((site, id, done));
                None
            }
            Poll::Pending => {
                let sender = self
                    .channel
                    .get_or_insert_with(mpsc::unbounded_channel)
                    .0
                    .clone();
                let (abort, registration) = AbortHandle::new_pair();
                self.host.spawn(Box::pin(async move {
                    if let Ok(done) = Abortable::new(work, registration).await {
                        let _ = sender.send((site, id, done));
                    }
                }));
                Some(abort)
            }
        };
        self.by_site.insert(
            site,
            Work {
                place: place.clone(),
                attempt,
                id,
                abort,
            },
        );
    }

    pub(super) fn has(&self, site: Site) -> bool {
        self.by_site.contains_key(&site)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_site.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.by_site.len()
    }

    /// Drops the other work, and returns the attempts among it.
    pub(super) fn stop_unless(&mut self, keep: impl Fn(Site, &Work) -> bool) -> Vec<InFlight> {
        self.collect();
        self.by_site
            .extract_if(.., |site, work| !keep(*site, work))
            .filter_map(|(_, work)| work.attempt)
            .collect()
    }

    pub(super) fn take_done(&mut self) -> Option<(Place, Done)> {
        self.collect();
        while let Some((site, id, done)) = self.done.pop_front() {
            if self.by_site.get(&site).is_some_and(|work| work.id == id) {
                return self
                    .by_site
                    .remove(&site)
                    .map(|work| (work.place.clone(), done));
            }
        }
        None
    }

    /// Returns when some work is done.
    pub(super) async fn wait(&mut self) {
        if let (true, Some((_, receiver))) = (self.done.is_empty(), &mut self.channel)
            && let Some(arrival) = receiver.recv().await
        {
            self.arrive(arrival);
        }
    }

    fn collect(&mut self) {
        while let Some(arrival) = self
            .channel
            .as_mut()
            .and_then(|(_, receiver)| receiver.try_recv().ok())
        {
            self.arrive(arrival);
        }
    }

    fn arrive(&mut self, arrival: Arrival) {
        if let Some(work) = self
            .by_site
            .get_mut(&arrival.0)
            .filter(|work| work.id == arrival.1)
        {
            work.abort = None;
            self.done.push_back(arrival);
        }
    }
}
