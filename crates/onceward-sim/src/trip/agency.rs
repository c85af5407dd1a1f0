//! Services with no idempotency keys: each request that arrives makes a deal.

use std::sync::Arc;
use std::time::Duration;

use onceward::testing::internals::Recorded;
use onceward::trace::EffectRecord;
use onceward::{
    Attempt, Context, Effect, EffectError, Found, Intent, LookUp, News, Recovery, StepError,
    ThreadId,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::TENANT;
use crate::deed::user;
use crate::fault::Fault;
use crate::fleet;
use crate::plan::Trips;
use crate::world::World;

/// The services' books. A deal's place in them is its id.
#[derive(Default)]
pub struct Agency {
    pub deals: Vec<Deal>,
}

#[derive(Clone, Debug)]
pub struct Deal {
    pub id: usize,
    pub tool: &'static str,
    pub key: String,
    pub idempotency_key: String,
    pub thread: ThreadId,
    /// The booking that it cancels.
    pub undoes: Option<usize>,
    pub status: Status,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Pending,
    Done,
    Failed,
    /// It was done, and failed later.
    Bounced,
}

impl Agency {
    /// Whether it is done or pending, and no cancellation of it is done.
    pub fn stands(&self, deal: &Deal) -> bool {
        let cancels = |other: &Deal| other.undoes == Some(deal.id) && other.status == Status::Done;
        matches!(deal.status, Status::Pending | Status::Done) && !self.deals.iter().any(cancels)
    }

    /// The newest deal for this key that is done or pending.
    pub(super) fn live(&self, idempotency_key: &str) -> Option<&Deal> {
        self.deals.iter().rfind(|deal| {
            deal.idempotency_key == idempotency_key
                && matches!(deal.status, Status::Pending | Status::Done)
        })
    }

    fn fault_of(&self, new: &Deal) -> Option<String> {
        let is_twin = |other: &&Deal| match new.undoes {
            Some(_) => other.undoes == new.undoes,
            None => other.tool == new.tool && other.key == new.key,
        };
        let mut twins = self.deals.iter().filter(is_twin);
        if let Some(twin) = twins.find(|twin| self.stands(twin)) {
            return Some(format!("{new:?} repeats {twin:?}"));
        }
        let is_unsettled_step = |other: &&Deal| {
            other.thread == new.thread && other.undoes.is_none() && other.status == Status::Pending
        };
        let pending = self.deals.iter().find(is_unsettled_step)?;
        Some(format!("{new:?} was sent while {pending:?} was pending"))
    }
}

pub(super) struct Service {
    pub(super) world: Arc<World>,
    pub(super) process: usize,
    pub(super) name: &'static str,
    pub(super) plan: Trips,
}

impl Service {
    fn is_undo(&self) -> bool {
        self.name.starts_with("cancel")
    }

    fn receive(&self, args: &Value, attempt: &Attempt) -> Result<Value, EffectError> {
        let world = &self.world;
        if world.strikes(Fault::Busy) {
            return Err(EffectError::not_taken("busy"));
        }
        if world.strikes(Fault::Dropped) {
            return Err(EffectError::unknown("no reply"));
        }
        if world.strikes_at(Fault::Declined, 600) {
            return Err(EffectError::refused("sold out"));
        }
        let is_pending = world.strikes(Fault::Accepted);
        let mut agency = world.agency.lock();
        let booking = args["booking"].as_u64().map(|id| id as usize);
        let deal = Deal {
            id: agency.deals.len(),
            tool: self.name,
            key: attempt.key().to_owned(),
            idempotency_key: attempt.idempotency_key().to_owned(),
            thread: attempt.turn().thread_id(),
            undoes: booking.filter(|_| self.is_undo()),
            status: if is_pending {
                Status::Pending
            } else {
                Status::Done
            },
        };
        world.tell(|| format!("the agency makes {deal:?}"));
        if let Some(fault) = agency.fault_of(&deal) {
            world.violate(fault);
        }
        agency.deals.push(deal.clone());
        drop(agency);
        let handle = json!({"id": deal.id});
        world.errand(follow_through(world.clone(), deal));
        if is_pending {
            return Err(EffectError::pending(handle));
        }
        Ok(handle)
    }
}

impl Effect for Service {
    type Args = Value;
    type Output = Value;

    async fn intend(&self, cx: &Context) -> Result<Intent<Value>, StepError> {
        let intent = Intent::new(cx.args()?);
        if self.name == "hotel" && self.plan.shares_hotel {
            return Ok(intent.key("room-1"));
        }
        Ok(intent)
    }

    async fn perform(&self, args: Value, attempt: &Attempt) -> Result<Value, EffectError> {
        let world = &self.world;
        let reply = self.receive(&args, attempt);
        if world.strikes(Fault::KillInFlight) {
            fleet::kill(world, self.process);
        } else if world.strikes(Fault::FreezeInFlight) {
            fleet::freeze(world, self.process);
        }
        sleep(world.dice.ms(1, 800)).await;
        if world.strikes(Fault::BankReplyLost) {
            return Err(EffectError::unknown("the reply was lost"));
        }
        reply
    }

    fn recovery(&self) -> Recovery<Self> {
        let recovery = if self.plan.has_look_ups {
            Recovery::look_up().settle(Duration::from_millis(100))
        } else {
            Recovery::ask()
        };
        recovery.pending_limit(Duration::from_secs(30))
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(2)
    }
}

impl LookUp for Service {
    async fn look_up(&self, _: Value, attempt: &Attempt) -> Result<Found<Value>, StepError> {
        if self.world.strikes(Fault::LookUpFails) {
            return Err("the look-up failed".into());
        }
        let agency = self.world.agency.lock();
        Ok(match agency.live(attempt.idempotency_key()) {
            Some(deal) if deal.status == Status::Done => Found::Done(json!({"id": deal.id})),
            Some(_) => Found::Pending,
            None if attempt.pending().is_null() => Found::Absent,
            None => Found::Refused("it failed".to_owned()),
        })
    }
}

/// Ends a pending deal or lets a done one bounce, and sends the webhooks.
async fn follow_through(world: Arc<World>, deal: Deal) {
    let dice = &world.dice;
    let pause = || sleep(dice.ms(0, dice.of([50, 6000])));
    let set = |status| {
        world.tell(|| format!("deal {} is {status:?}", deal.id));
        world.agency.lock().deals[deal.id].status = status;
    };
    let notify = |is_done| {
        for _ in 0..dice.between(1, 2) {
            world.errand(webhook(world.clone(), deal.clone(), is_done));
        }
    };
    if deal.status == Status::Pending {
        pause().await;
        let is_done = dice.one_in(2);
        set(if is_done {
            Status::Done
        } else {
            Status::Failed
        });
        return notify(is_done);
    }
    if world.strikes(Fault::Webhook) {
        notify(true);
    }
    let bounces_one_in = if has_stale_news(&world) { 4 } else { 30 };
    if deal.undoes.is_none() && dice.one_in(bounces_one_in) {
        pause().await;
        set(Status::Bounced);
        notify(false);
    }
}

/// It is sent until a process has taken it, and may come before the reply or after a later one.
async fn webhook(world: Arc<World>, deal: Deal, is_done: bool) {
    let dice = &world.dice;
    let mut news = if is_done {
        News::done(json!({"id": deal.id}))
    } else {
        News::failed("it failed")
    };
    // A success with no reference cannot be told from an earlier try's, which the guarantees exclude.
    let is_named = is_done || !has_stale_news(&world) || dice.one_in(2);
    let reference = is_named.then(|| deal.id.to_string());
    if let Some(reference) = &reference {
        news = news.reference(reference);
    }
    sleep(dice.ms(0, dice.of([0, 300, 10_000]))).await;
    if has_stale_news(&world) && dice.one_in(2) {
        wait_for_next_request(&world, &deal).await;
    }
    while let Some(effect) = addressee(&world, &deal, &reference).filter(|_| !world.is_violated()) {
        let (member, catalog) = fleet::any(&world);
        let catalog = catalog.by(user("reporter-1", TENANT));
        let tell = async {
            let mut thread = catalog.thread(effect.id().thread()).await?;
            thread.hear(effect.id(), news.clone()).await
        };
        if let Some(Ok(_)) = member.process.run(tell).await {
            return;
        }
        sleep(dice.ms(100, 3000)).await;
    }
}

fn has_stale_news(world: &World) -> bool {
    world.plan.trips.is_some_and(|trips| trips.has_stale_news)
}

/// Gives up after half a minute.
async fn wait_for_next_request(world: &World, deal: &Deal) {
    let is_next =
        |other: &Deal| other.id > deal.id && other.idempotency_key == deal.idempotency_key;
    for _ in 0..60 {
        if world.agency.lock().deals.iter().any(is_next) {
            return;
        }
        sleep(Duration::from_millis(500)).await;
    }
}

/// As the server finds it: by the reference, or else the newest with the idempotency key.
fn addressee(world: &World, deal: &Deal, reference: &Option<String>) -> Option<EffectRecord> {
    let threads = world.database.threads();
    let effects = threads.iter().flat_map(Recorded::effects);
    let with_key = effects.filter(|it| it.intent().idempotency_key() == deal.idempotency_key);
    with_key.max_by_key(|effect| {
        let is_named = reference.is_some() && effect.reference() == *reference;
        (is_named, effect.events().next().map(|first| first.time))
    })
}
