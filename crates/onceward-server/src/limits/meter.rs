//! The counters behind the limits. Each node always counts for itself, so losing Redis loses only what
//! other nodes counted.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use onceward::User;
use onceward::trace::{Body, Event, Opened, Usage};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Account;

const READS_AT_ONCE: u32 = 4;
const LARGE_CALLS_AT_ONCE: u32 = 16;
/// Past this many in a minute, all further addresses share one count.
const MAX_ADDRESSES: usize = 10_000;
const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_hours(24);

/// The model tokens that an event cost.
pub(crate) fn usage(event: &Event) -> Usage {
    match &event.body {
        Body::ModelOutput(output) => output.usage,
        Body::Summary(summary) => summary.usage,
        _ => Usage::default(),
    }
}

/// A tenant and a user.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Who(String, String);

impl Who {
    fn of(user: &User) -> Self {
        Self(user.tenant().to_owned(), user.id().to_owned())
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.0.len(), self.0, self.1)
    }
}

/// A count within the current minute or day.
pub(crate) struct Count {
    pub(crate) total: u64,
    pub(crate) resets_in: Duration,
}

/// The counts of the current period.
#[derive(Default)]
struct Window(Mutex<(u64, HashMap<Who, u64>)>);

impl Window {
    /// Returns the period's number with the count.
    fn add(&self, length: Duration, who: &Who, amount: u64) -> (u64, Count) {
        let now = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs();
        let number = now / length.as_secs();
        let elapsed = now % length.as_secs();
        let mut window = self.0.lock();
        if window.0 < number {
            *window = (number, HashMap::new());
        }
        let total = window.1.entry(who.clone()).or_default();
        *total = total.saturating_add(amount);
        (
            number,
            Count {
                total: *total,
                resets_in: length - Duration::from_secs(elapsed),
            },
        )
    }
}

/// A semaphore for each user who holds or awaits a slot.
#[derive(Clone, Default)]
struct Slots(Arc<Mutex<HashMap<Who, Arc<Semaphore>>>>);

impl Slots {
    async fn wait(&self, who: Who, size: u32) -> Slot {
        let (mut slot, semaphore) = self.queue(who, size);
        slot.permit = semaphore.acquire_owned().await.ok();
        slot
    }

    fn queue(&self, who: Who, size: u32) -> (Slot, Arc<Semaphore>) {
        let size = (size as usize).min(Semaphore::MAX_PERMITS);
        let semaphore = self
            .0
            .lock()
            .entry(who.clone())
            .or_insert_with(|| Semaphore::new(size).into())
            .clone();
        (
            Slot {
                slots: self.clone(),
                who,
                permit: None,
            },
            semaphore,
        )
    }
}

/// Is given back when it is dropped.
pub(crate) struct Slot {
    slots: Slots,
    who: Who,
    permit: Option<OwnedSemaphorePermit>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.permit = None;
        let mut slots = self.slots.0.lock();
        if slots
            .get(&self.who)
            .is_some_and(|semaphore| Arc::strong_count(semaphore) == 1)
        {
            slots.remove(&self.who);
        }
    }
}

#[derive(Default)]
pub(crate) struct Meter {
    calls: Window,
    tokens: Window,
    streams: Slots,
    starts: Slots,
    reads: Slots,
    large_calls: Slots,
    /// Calls with no valid token, by address.
    strangers: Window,
    accounts: Mutex<HashMap<Who, Weak<Account>>>,
    unread: Arc<AtomicUsize>,
    #[cfg(feature = "redis")]
    redis: Option<super::shared::Redis>,
}

impl Meter {
    #[cfg(feature = "redis")]
    pub(crate) fn with_redis(url: &str) -> Result<Self, crate::SetupError> {
        Ok(Self {
            redis: Some(super::shared::Redis::new(url)?),
            ..Self::default()
        })
    }

    /// Counts a call.
    pub(crate) async fn call(&self, user: &User) -> Count {
        let who = Who::of(user);
        let (minute, own) = self.calls.add(MINUTE, &who, 1);
        let all = self.share(format!("calls:{minute}:{who}"), 1, MINUTE).await;
        Count {
            total: own.total.max(all),
            ..own
        }
    }

    pub(crate) async fn tokens_today(&self, user: &User) -> Count {
        let who = Who::of(user);
        let (day, own) = self.tokens.add(DAY, &who, 0);
        Count {
            total: own
                .total
                .max(self.share(format!("tokens:{day}:{who}"), 0, DAY).await),
            ..own
        }
    }

    /// Charges an event's tokens to its thread's owner.
    pub(crate) fn observe(self: &Arc<Self>, opened: &Opened, event: &Event) {
        let tokens = usage(event).total();
        if tokens > 0 {
            let who = Who(opened.tenant.clone(), opened.owner.clone());
            let meter = self.clone();
            let (day, _) = self.tokens.add(DAY, &who, tokens);
            let amount = i64::from(u32::try_from(tokens).unwrap_or(u32::MAX));
            tokio::spawn(async move {
                meter
                    .share(format!("tokens:{day}:{who}"), amount, DAY)
                    .await
            });
        }
    }

    /// One of the user's `limit` places for an open stream, if any is free.
    pub(crate) fn stream(&self, user: &User, limit: u32) -> Option<Slot> {
        let (mut slot, semaphore) = self.streams.queue(Who::of(user), limit);
        slot.permit = Some(semaphore.try_acquire_owned().ok()?);
        Some(slot)
    }

    /// Waits until the user has few enough reads under way, so that a flood of them delays nobody else.
    pub(crate) async fn read(&self, user: &User) -> Slot {
        self.reads.wait(Who::of(user), READS_AT_ONCE).await
    }

    /// As [`read`](Self::read), for a call with a large body.
    pub(crate) async fn large_call(&self, user: &User) -> Slot {
        self.large_calls
            .wait(Who::of(user), LARGE_CALLS_AT_ONCE)
            .await
    }

    pub(crate) fn account(&self, user: &User) -> Arc<Account> {
        let who = Who::of(user);
        let mut accounts = self.accounts.lock();
        if let Some(account) = accounts.get(&who).and_then(Weak::upgrade) {
            return account;
        }
        if accounts.len() == accounts.capacity() {
            accounts.retain(|_, account| account.strong_count() > 0);
        }
        let account = Arc::new(Account::new(self.unread.clone()));
        accounts.insert(who, Arc::downgrade(&account));
        account
    }

    /// Counts a call with no valid token.
    pub(crate) fn stranger(&self, address: Option<IpAddr>) -> Count {
        let is_crowded = self.strangers.0.lock().1.len() >= MAX_ADDRESSES;
        let address = address
            .filter(|_| !is_crowded)
            .map(|address| address.to_string());
        let who = Who(String::new(), address.unwrap_or_default());
        self.strangers.add(MINUTE, &who, 1).1
    }

    /// Runs `start` while no other turn of this user starts on this node. It is told how many are
    /// starting on other nodes, which the store may not show yet.
    pub(crate) async fn starting<F: Future>(
        &self,
        user: &User,
        start: impl FnOnce(u64) -> F,
    ) -> F::Output {
        let who = Who::of(user);
        let key = format!("starting:{who}");
        let _slot = self.starts.wait(who, 1).await;
        let starting = self.share(key.clone(), 1, Duration::from_secs(10)).await;
        let result = start(starting.saturating_sub(1)).await;
        if starting > 0 {
            self.share(key, -1, Duration::from_secs(10)).await;
        }
        result
    }

    /// Adds to a counter of all nodes, and returns its total, or 0 if that is not to be had.
    #[cfg_attr(
        not(feature = "redis"),
        allow(unused_variables, reason = "nothing is shared")
    )]
    async fn share(&self, key: String, amount: i64, life: Duration) -> u64 {
        #[cfg(feature = "redis")]
        if let Some(redis) = &self.redis {
            return redis.add(&key, amount, life).await.unwrap_or(0);
        }
        0
    }
}
