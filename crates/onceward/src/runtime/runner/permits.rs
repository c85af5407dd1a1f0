//! The permits of a run. Work starts only with one, and work that gets none waits in line as a row.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;

use super::Runner;
use super::place::Place;
use crate::runtime::process::limiter::{Capacity, Demand, Entry, Permit, Resource, Ticket};
use crate::tool::Throttle;
use crate::trace::Site;

const STEPS_AT_ONCE: u32 = 1024;
const CALLS_OF_ONE_TOOL: u32 = 512;
/// A thread takes one more permit for each such part of its size, so permits bound memory too.
const BYTES_PER_PERMIT: u64 = 256 << 10;
/// A ticket wakes the thread in its turn. These times are for a process that has died, or has no room.
const SHORTEST_SNOOZE: Duration = Duration::from_secs(2);
const LONGEST_SNOOZE: Duration = Duration::from_secs(30);

/// What a piece of work needs a permit for.
#[derive(Clone, Copy)]
pub(super) enum Need {
    ModelCall,
    Step,
    /// The tool or the effect at its place.
    Tool(Throttle),
}

#[derive(Default)]
pub(crate) struct Permits {
    held: BTreeMap<Site, (Resource, Arc<Permit>)>,
    tickets: BTreeMap<Site, (Resource, Ticket)>,
    /// A worker's slot. It is given back with the first permit, which bounds the run from then on.
    slot: Option<Box<dyn Send + Sync>>,
}

impl Permits {
    pub(crate) fn in_place_of(slot: impl Send + Sync + 'static) -> Self {
        Self {
            slot: Some(Box::new(slot)),
            ..Self::default()
        }
    }

    pub(crate) fn has_tickets(&self) -> bool {
        !self.tickets.is_empty()
    }

    pub(super) fn held_sites(&self) -> impl Iterator<Item = Site> {
        self.held.keys().copied()
    }

    /// Whether this site has lined up for its tool, or has had its turn.
    pub(super) fn is_for_tool(&self, site: Site) -> bool {
        let held = self.held.get(&site).map(|(resource, _)| resource);
        let awaited = self.tickets.get(&site).map(|(resource, _)| resource);
        matches!(held.or(awaited), Some(Resource::Tool(_)))
    }

    /// A permit returns when the run and the task that shares it have both let go.
    pub(super) fn share(&self, site: Site) -> Option<Arc<Permit>> {
        self.held.get(&site).map(|(_, permit)| permit.clone())
    }

    pub(super) fn keep_only(&mut self, is_in_use: impl Fn(Site) -> bool) {
        self.held.retain(|site, _| is_in_use(*site));
    }

    pub(super) fn give_back(&mut self, site: Site) {
        self.held.remove(&site);
    }

    pub(super) fn leave_lines(&mut self) {
        self.tickets.clear();
    }

    /// What is left when the run has ended.
    pub(super) fn into_tickets(self) -> Self {
        Self {
            tickets: self.tickets,
            ..Self::default()
        }
    }

    /// Waits until a ticket has had its turn, and gives its site. It gives none if another run of the thread has
    /// taken its place in line. That site stays snoozed, or the two runs would push each other out without end.
    pub(crate) async fn next_turn(&mut self) -> Option<Site> {
        std::future::poll_fn(|cx| {
            let mut tickets = self.tickets.iter_mut();
            let ready = tickets.find_map(|(site, (_, ticket))| match Pin::new(ticket).poll(cx) {
                Poll::Ready(permit) => Some((*site, permit)),
                Poll::Pending => None,
            });
            let Some((site, permit)) = ready else {
                return Poll::Pending;
            };
            let (Some((resource, _)), Ok(permit)) = (self.tickets.remove(&site), permit) else {
                return Poll::Ready(None);
            };
            self.held.insert(site, (resource, Arc::new(permit)));
            Poll::Ready(Some(site))
        })
        .await
    }

    pub(crate) fn has_permit(&self) -> bool {
        !self.held.is_empty()
    }
}

impl Runner<'_> {
    /// Whether the work at this place may start now. If not, it is in line, and its site is snoozed.
    pub(super) fn admit(&mut self, place: &Place, need: Need) -> bool {
        // A stand-in has no rate to respect.
        if self.engine.deploy.stand_ins.is_some() {
            return true;
        }
        let site = place.site;
        let Some((resource, capacity)) = self.bound_on(place, need) else {
            return true;
        };
        let is_same = |known: Option<&Resource>| known == Some(&resource);
        if is_same(self.permits.held.get(&site).map(|held| &held.0)) {
            return true;
        }
        self.permits.give_back(site);
        let fold = self.thread.fold();
        let since = fold.trace.at(self.thread.len() - 1).time;
        if !is_same(self.permits.tickets.get(&site).map(|ticket| &ticket.0)) {
            let demand = Demand {
                tenant: &fold.opened().tenant,
                owner: &fold.opened().owner,
                place: (since, fold.thread, site),
                weight: 1 + (self.thread.bytes() / BYTES_PER_PERMIT) as u32,
                is_awaited: self.thread.is_awaited(),
            };
            match self
                .engine
                .process
                .limiters
                .enter(&resource, capacity, &demand)
            {
                Entry::Now(permit) => {
                    self.permits.slot = None;
                    self.permits.tickets.remove(&site);
                    self.permits.held.insert(site, (resource, Arc::new(permit)));
                    return true;
                }
                Entry::Later(ticket) => drop(self.permits.tickets.insert(site, (resource, ticket))),
                Entry::LineIsFull => {}
            }
        }
        let snooze = self.thread.now().since(since) / 2;
        self.thread
            .snooze(site, snooze.clamp(SHORTEST_SNOOZE, LONGEST_SNOOZE));
        false
    }

    /// A caller who waits for the run bounds their own work, so only declared limits apply to it.
    fn bound_on(&self, place: &Place, need: Need) -> Option<(Resource, Capacity)> {
        let tool = || Resource::Tool(place.job_name(self.thread.fold()).to_owned());
        match need {
            Need::Tool(throttle) if throttle != Throttle::default() => {
                let capacity = Capacity {
                    at_once: throttle.concurrency.unwrap_or(CALLS_OF_ONE_TOOL),
                    gap: throttle.gap,
                    keeps_room: throttle.concurrency.is_none(),
                };
                Some((tool(), capacity))
            }
            _ if self.thread.is_awaited() => None,
            Need::Tool(_) => Some((tool(), Capacity::shared(CALLS_OF_ONE_TOOL))),
            Need::Step => Some((Resource::Steps, Capacity::shared(STEPS_AT_ONCE))),
            Need::ModelCall => Some((
                Resource::ModelCalls,
                Capacity::shared(self.engine.deploy.model_calls),
            )),
        }
    }

    /// Wakes each site whose turn has come.
    pub(super) fn collect_permits(&mut self) {
        while self.permits.has_tickets()
            && let Some(turn) = self.permits.next_turn().now_or_never()
        {
            self.take_turn(turn);
        }
    }

    pub(super) fn take_turn(&mut self, turn: Option<Site>) {
        if let Some(site) = turn {
            self.thread.wake(site);
        }
    }
}
