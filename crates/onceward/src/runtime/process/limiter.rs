//! Bounds on what runs at once, shared in turn among tenants and then among their users.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Host;
use crate::trace::{Site, ThreadId, Timestamp};

/// Past this, one owner's further work has no ticket, and a worker comes back to it.
const MAX_WAITING_PER_OWNER: usize = 10_000;
const MAX_WAITING: usize = 100_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    ModelCalls,
    /// Plain steps, and an `intend` that may only lead to a request.
    Steps,
    /// Reads of threads that take more than one page.
    LongReads,
    Tool(String),
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Capacity {
    pub(crate) at_once: u32,
    /// The least time between two starts.
    pub(crate) gap: Duration,
    /// An owner gets no more than is left free, and a tenant no more than seven times that. Without this,
    /// every demand weighs the same.
    pub(crate) keeps_room: bool,
}

impl Capacity {
    pub(crate) fn shared(at_once: u32) -> Self {
        Self {
            at_once,
            gap: Duration::ZERO,
            keeps_room: true,
        }
    }
}

/// Who wants a permit, and for what. One owner's work is served in the order of `place`.
pub(crate) struct Demand<'a> {
    pub(crate) tenant: &'a str,
    pub(crate) owner: &'a str,
    pub(crate) place: (Timestamp, ThreadId, Site),
    pub(crate) weight: u32,
    /// Somebody's call waits for it, so it gets a ticket however long the line is.
    pub(crate) is_awaited: bool,
}

/// Gives a permit in its turn. It ends in an error if the same work has lined up again.
pub(crate) type Ticket = oneshot::Receiver<Permit>;

pub(crate) enum Entry {
    Now(Permit),
    Later(Ticket),
    LineIsFull,
}

pub(crate) struct Limiters {
    host: Arc<dyn Host>,
    by_resource: Mutex<BTreeMap<Resource, Arc<Limiter>>>,
}

impl Limiters {
    pub(super) fn new(host: Arc<dyn Host>) -> Self {
        Self {
            host,
            by_resource: Mutex::default(),
        }
    }

    pub(crate) fn enter(&self, resource: &Resource, capacity: Capacity, demand: &Demand) -> Entry {
        let mut by_resource = self.by_resource.lock();
        let limiter = match by_resource.get(resource) {
            Some(limiter) => limiter.clone(),
            None => {
                let limiter = Arc::new(Limiter {
                    host: self.host.clone(),
                    line: Mutex::default(),
                });
                by_resource.insert(resource.clone(), limiter.clone());
                limiter
            }
        };
        drop(by_resource);
        limiter.enter(capacity, demand)
    }
}

struct Limiter {
    host: Arc<dyn Host>,
    line: Mutex<Line>,
}

#[derive(Default)]
struct Line {
    capacity: Capacity,
    used: u32,
    waiting: usize,
    tenants: BTreeMap<String, Tenant>,
    last_served: String,
    next_start: Option<Instant>,
    has_timer: bool,
}

#[derive(Default)]
struct Tenant {
    used: u32,
    owners: BTreeMap<String, Owner>,
    last_served: String,
}

#[derive(Default)]
struct Owner {
    used: u32,
    waiting: BTreeMap<(Timestamp, ThreadId, Site), (u32, oneshot::Sender<Permit>)>,
}

/// Is given back when it is dropped.
pub(crate) struct Permit {
    limiter: Arc<Limiter>,
    tenant: String,
    owner: String,
    weight: u32,
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut line = self.limiter.line.lock();
        line.change_use(&self.tenant, &self.owner, |used| used - self.weight);
        let has_waiters = line.waiting > 0;
        drop(line);
        if has_waiters {
            self.limiter.serve();
        }
    }
}

impl Limiter {
    fn enter(self: &Arc<Self>, capacity: Capacity, demand: &Demand) -> Entry {
        let heaviest = if capacity.keeps_room {
            capacity.at_once / 4
        } else {
            1
        };
        let weight = demand.weight.min(heaviest).max(1);
        let (sender, mut ticket) = oneshot::channel();
        let mut line = self.line.lock();
        line.capacity = capacity;
        let is_long = line.waiting >= MAX_WAITING;
        let tenant = line.tenants.entry(demand.tenant.to_owned()).or_default();
        let owner = tenant.owners.entry(demand.owner.to_owned()).or_default();
        // Whoever has nothing in line gets a ticket, so that others cannot crowd them out.
        let is_full =
            owner.waiting.len() >= MAX_WAITING_PER_OWNER || is_long && !owner.waiting.is_empty();
        if is_full && !demand.is_awaited && !owner.waiting.contains_key(&demand.place) {
            return Entry::LineIsFull;
        }
        if owner
            .waiting
            .insert(demand.place, (weight, sender))
            .is_none()
        {
            line.waiting += 1;
        }
        drop(line);
        self.serve();
        match ticket.try_recv() {
            Ok(permit) => Entry::Now(permit),
            Err(_) => Entry::Later(ticket),
        }
    }

    /// Gives out all the permits that can be given now.
    fn serve(self: &Arc<Self>) {
        let mut granted = Vec::new();
        let mut line = self.line.lock();
        while let Some((tenant, owner)) = line.whose_turn() {
            if let Some(time) = line.next_start.filter(|time| *time > Instant::now()) {
                if !std::mem::replace(&mut line.has_timer, true) {
                    self.host.spawn(Box::pin(self.clone().serve_at(time)));
                }
                break;
            }
            if let Some((weight, sender)) = line.take_first(&tenant, &owner) {
                let limiter = self.clone();
                let permit = Permit {
                    limiter,
                    tenant,
                    owner,
                    weight,
                };
                granted.push((sender, permit));
            }
        }
        drop(line);
        for (sender, permit) in granted {
            // One that nobody wants any more is dropped here, and so goes to the next.
            let _ = sender.send(permit);
        }
    }

    async fn serve_at(self: Arc<Self>, time: Instant) {
        tokio::time::sleep_until(time).await;
        self.line.lock().has_timer = false;
        self.serve();
    }
}

/// The entries after `last`, and then the others.
fn in_turn<'a, T>(
    map: &'a BTreeMap<String, T>,
    last: &str,
) -> impl Iterator<Item = (&'a String, &'a T)> {
    let later = map.range::<str, _>((Excluded(last), Unbounded));
    later.chain(map.range::<str, _>((Unbounded, Included(last))))
}

impl Line {
    fn whose_turn(&self) -> Option<(String, String)> {
        let free = self.capacity.at_once.saturating_sub(self.used);
        if self.waiting == 0 || free == 0 {
            return None;
        }
        let fits = |used: u32, share: u32| !self.capacity.keeps_room || used < share;
        let tenants = in_turn(&self.tenants, &self.last_served);
        for (name, tenant) in
            tenants.filter(|(_, tenant)| fits(tenant.used, free.saturating_mul(7)))
        {
            let mut owners = in_turn(&tenant.owners, &tenant.last_served);
            let found =
                owners.find(|(_, owner)| !owner.waiting.is_empty() && fits(owner.used, free));
            if let Some((owner, _)) = found {
                return Some((name.clone(), owner.clone()));
            }
        }
        None
    }

    /// Takes this owner's first waiter out of the line, and counts its permit unless it has left.
    fn take_first(&mut self, name: &str, owner: &str) -> Option<(u32, oneshot::Sender<Permit>)> {
        let tenant = self.tenants.get_mut(name)?;
        let (_, (weight, sender)) = tenant.owners.get_mut(owner)?.waiting.pop_first()?;
        self.waiting -= 1;
        if sender.is_closed() {
            self.change_use(name, owner, |used| used);
            return None;
        }
        owner.clone_into(&mut tenant.last_served);
        name.clone_into(&mut self.last_served);
        self.change_use(name, owner, |used| used + weight);
        if !self.capacity.gap.is_zero() {
            self.next_start = Some(Instant::now() + self.capacity.gap);
        }
        Some((weight, sender))
    }

    /// It also forgets those who use nothing and wait for nothing.
    fn change_use(&mut self, name: &str, owner_name: &str, change: impl Fn(u32) -> u32) {
        self.used = change(self.used);
        let Some(tenant) = self.tenants.get_mut(name) else {
            return;
        };
        tenant.used = change(tenant.used);
        if let Some(owner) = tenant.owners.get_mut(owner_name) {
            owner.used = change(owner.used);
            if owner.used == 0 && owner.waiting.is_empty() {
                tenant.owners.remove(owner_name);
            }
        }
        if tenant.owners.is_empty() {
            self.tenants.remove(name);
        }
    }
}
