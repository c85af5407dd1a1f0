//! The bank, the network in front of it, and its books: the truth that the checkers read.

use std::sync::Arc;
use std::time::Duration;

use onceward::trace::EffectId;
use onceward::{EffectError, Found, StepError};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::agents::Order;
use crate::deed::{self, Deed};
use crate::fault::Fault;
use crate::history::Intended;
use crate::plan::{Deploy, Service, UNBOUNDED};
use crate::world::World;

/// Every request that left a process. A payment's receipt is its place in this list.
pub type Books = Vec<Entry>;

#[derive(Clone)]
pub struct Entry {
    /// What must happen at most once, in the shop's words and not the runtime's.
    pub action: String,
    pub order: Order,
    pub service: usize,
    /// The idempotency key. A deploy that declares nothing sends it as a mere reference.
    pub reference: String,
    pub deploy: Deploy,
    pub intent: Intended,
    pub sent_at: Duration,
    pub status: Status,
    /// When it landed, and when look-ups begin to show it.
    pub landed: Option<(Duration, Duration)>,
    /// The sender got the reply that it is paid.
    pub was_heard: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    OnItsWay,
    /// Dropped, turned away, or answered from the memory of its key.
    Void,
    Pending,
    Paid,
    Declined,
}

type Reply = Result<usize, EffectError>;
/// A request's receipt, and its reply to come.
pub type Sent = (usize, oneshot::Receiver<Reply>);

/// Sends a request. It goes on its way whatever becomes of the sender.
pub fn send(world: &Arc<World>, entry: Entry) -> Sent {
    let mut books = world.books.lock();
    let (sender, receiver) = oneshot::channel();
    let receipt = books.len();
    let Intended {
        process,
        thread,
        attempt,
        ..
    } = &entry.intent;
    world.tell(|| {
        format!(
            "p{process} sends r{receipt}: t{thread} attempt {attempt}, {} {:?}",
            entry.action, entry.order
        )
    });
    books.push(entry.clone());
    let bank = world.clone();
    world.errand(async move {
        let service = &bank.plan.services[entry.service];
        let longest = if entry.deploy.declares_nothing {
            UNBOUNDED
        } else {
            service.longest_delay
        };
        sleep(if bank.strikes(Fault::Delayed) {
            bank.dice.up_to(longest)
        } else {
            bank.dice.ms(0, 30)
        })
        .await;
        let reply = land(&bank, service, receipt);
        bank.tell(|| {
            format!(
                "r{receipt} lands: {:?}, {reply:?}",
                bank.books.lock()[receipt].status
            )
        });
        sleep(bank.dice.ms(0, bank.dice.of([30, 30, 1000]))).await;
        match garble(&bank, reply) {
            Some(reply) => drop(sender.send(reply)),
            None => drop(sender),
        }
    });
    (receipt, receiver)
}

fn garble(world: &World, reply: Option<Reply>) -> Option<Reply> {
    match reply? {
        _ if world.strikes(Fault::BankReplyLost) => None,
        _ if world.strikes(Fault::Error500) => Some(Err(EffectError::unknown("500"))),
        Ok(_) if world.strikes(Fault::Unreadable) => {
            Some(Err(EffectError::done_but_unreadable("garbled")))
        }
        reply => Some(reply),
    }
}

fn land(world: &Arc<World>, service: &Service, receipt: usize) -> Option<Reply> {
    let (mut books, now) = (world.books.lock(), world.now());
    books[receipt].status = Status::Void;
    if world.strikes(Fault::Dropped) {
        return None;
    } else if world.strikes(Fault::Busy) {
        return Some(Err(EffectError::not_taken("429")));
    } else if world.strikes(Fault::DoorRefusal) {
        return Some(Err(EffectError::refused("401")));
    }
    let entry = &books[receipt];
    let has_key = |other: &Entry| {
        other.is_under(&entry.reference, entry.deploy)
            && !other.deploy.declares_nothing
            && !entry.deploy.declares_nothing
    };
    let first = books
        .iter()
        .enumerate()
        .filter(|(_, other)| has_key(other))
        .filter_map(|(at, other)| Some((other.landed?.0, at)))
        .max();
    match first {
        Some((landed, first)) if now < landed + service.key_memory => {
            world.count("bank: answered from its memory of the key");
            if books[first].order != entry.order {
                world.violate(format_args!(
                    "r{receipt} has the idempotency key of r{first}, and other arguments"
                ));
            }
            return Some(reply_for(&books[first], first, EffectError::refused_key));
        }
        Some(_) if !service.key_memory.is_zero() => world.count("bank: had forgotten the key"),
        _ => {}
    }
    let lag = if world.strikes(Fault::Lag) {
        world.dice.up_to(service.longest_lag)
    } else {
        Duration::ZERO
    };
    let entry = &mut books[receipt];
    entry.landed = Some((now, now + lag));
    entry.status = match () {
        () if world.strikes(Fault::Declined) => Status::Declined,
        () if world.strikes(Fault::Accepted) => Status::Pending,
        () => Status::Paid,
    };
    world.errand(follow_up(world.clone(), receipt, entry.intent.effect));
    Some(reply_for(entry, receipt, EffectError::refused))
}

fn reply_for(entry: &Entry, receipt: usize, refusal: fn(&'static str) -> EffectError) -> Reply {
    match entry.status {
        Status::Paid => Ok(receipt),
        Status::Pending => Err(EffectError::pending(receipt)),
        _ => Err(refusal("declined")),
    }
}

/// Finishes what is pending, and may send webhooks.
async fn follow_up(world: Arc<World>, receipt: usize, effect: EffectId) {
    if world.books.lock()[receipt].status == Status::Pending {
        sleep(world.dice.ms(100, 30_000)).await;
        let status = world
            .dice
            .of([Status::Paid, Status::Paid, Status::Declined]);
        world.books.lock()[receipt].status = status;
        world.tell(|| format!("r{receipt} is {status:?}"));
    }
    while world.strikes(Fault::Webhook) {
        sleep(world.dice.ms(0, world.dice.of([100, 30_000]))).await;
        let entry = world.books.lock()[receipt].clone();
        let deed = match (entry.status, verdict(&world, &entry.reference)) {
            (Status::Paid, _) => Deed::ReportDone(effect, receipt),
            (_, Some(None)) => Deed::ReportFailed(effect),
            _ => continue,
        };
        deed::act(&world, effect.thread(), "bank", deed).await;
    }
}

/// What someone who sees everything says of an idempotency key: its receipt, or that it has none.
/// They say nothing while a request is undecided.
pub fn verdict(world: &World, reference: &str) -> Option<Option<usize>> {
    let books = world.books.lock();
    let find = |status| {
        books
            .iter()
            .position(|entry| entry.reference == reference && entry.status == status)
    };
    let is_undecided = find(Status::OnItsWay).or(find(Status::Pending)).is_some();
    find(Status::Paid)
        .map(Some)
        .or((!is_undecided).then_some(None))
}

pub async fn look_up(
    world: &World,
    reference: &str,
    deploy: Deploy,
) -> Result<Found<usize>, StepError> {
    let began = (reference.to_owned(), world.serial());
    world.history.lock().look_ups.push(began);
    sleep(world.dice.ms(0, 30)).await;
    if world.strikes(Fault::LookUpFails) {
        return Err("503".into());
    }
    let find = |status| {
        let shows = |entry: &Entry| {
            entry
                .landed
                .is_some_and(|(_, shows_at)| shows_at <= world.now())
        };
        world.books.lock().iter().position(|entry| {
            entry.is_under(reference, deploy) && entry.status == status && shows(entry)
        })
    };
    let found = (find(Status::Paid).map(Found::Done))
        .or(find(Status::Pending).map(|_| Found::Pending))
        .or(find(Status::Declined).map(|_| Found::Refused("declined".to_owned())))
        .unwrap_or(Found::Absent);
    world.tell(|| format!("a look-up of {reference:.8} finds {found:?}"));
    // A slow reply tells of the past.
    sleep(world.dice.ms(0, world.dice.of([30, 30, 3000]))).await;
    Ok(found)
}

impl Entry {
    fn is_under(&self, reference: &str, deploy: Deploy) -> bool {
        self.reference == reference && self.deploy.other_account == deploy.other_account
    }
}
