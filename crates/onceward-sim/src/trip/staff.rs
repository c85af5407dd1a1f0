//! The operators of the seeds that book trips. They look at the services' books, and never guess.

use std::sync::Arc;

use onceward::testing::internals::Recorded;
use onceward::trace::{EffectId, EffectRecord, EffectState, RequestRecord};
use onceward::{Catalog, Error};
use serde_json::{Value, json};

use super::Status;
use crate::deed::user;
use crate::fault::Fault;
use crate::fleet;
use crate::world::World;

#[derive(Clone, Copy, Debug)]
enum Chore {
    Undo,
    Acknowledge,
}

/// The answer about an effect in doubt, or `None` while it cannot be known.
pub fn verdict(world: &World, request: &RequestRecord) -> Option<Value> {
    let id = request.effect()?;
    let threads = world.database.threads();
    let mut effects = threads.iter().flat_map(Recorded::effects);
    let effect = effects.find(|effect| effect.id() == id)?;
    if effect.doubt_deadline() >= Some(world.database.now()) {
        return None;
    }
    match world.agency.lock().live(&effect.intent().idempotency_key()) {
        Some(deal) if deal.status == Status::Pending => None,
        Some(deal) => Some(json!({"outcome": "done", "data": {"id": deal.id}})),
        None => Some(json!({"outcome": world.dice.of(["retry", "failed"])})),
    }
}

pub fn undo_something(world: &Arc<World>, thread: &Recorded) {
    if let Some(effect) = world.dice.pick(&thread.effects())
        && effect.state() == EffectState::Done
        && world.strikes(Fault::Release)
    {
        for _ in 0..world.dice.between(1, 2) {
            world.errand(act(world.clone(), thread.clone(), effect.id(), Chore::Undo));
        }
    }
}

pub fn acknowledge_alarms(world: &Arc<World>, thread: &Recorded) {
    for effect in thread.effects().iter().filter(|it| it.has_open_alarm()) {
        if is_pending(world, effect) {
            continue;
        }
        reverse_unrecorded(world, effect);
        world.errand(act(
            world.clone(),
            thread.clone(),
            effect.id(),
            Chore::Acknowledge,
        ));
    }
}

/// Until a deal has ended, the books cannot say whether its step happened.
fn is_pending(world: &World, effect: &EffectRecord) -> bool {
    let agency = world.agency.lock();
    let deal = agency.live(&effect.intent().idempotency_key());
    deal.is_some_and(|deal| deal.status == Status::Pending)
}

/// An undo would cancel the recorded deal. So if another stands in its place, they reverse that by hand.
fn reverse_unrecorded(world: &World, effect: &EffectRecord) {
    let mut agency = world.agency.lock();
    let deal = agency.live(&effect.intent().idempotency_key());
    let deal = deal.filter(|deal| deal.thread == effect.id().thread());
    let (Some(id), Some(recorded)) = (deal.map(|deal| deal.id), effect.reference()) else {
        return;
    };
    if effect.state() == EffectState::Done && recorded != id.to_string() {
        agency.deals[id].status = Status::Bounced;
        world.tell(|| format!("an operator reverses deal {id} by hand"));
    }
}

async fn act(world: Arc<World>, thread: Recorded, id: EffectId, chore: Chore) {
    let (member, catalog) = fleet::any(&world);
    let catalog = catalog.by(user("operator-1", &thread.opened().tenant));
    let told = member.process.run(carry_out(&catalog, id, chore)).await;
    world.tell(|| format!("an operator asked for {chore:?} of {id}, and got {told:?}"));
}

async fn carry_out(catalog: &Catalog, id: EffectId, chore: Chore) -> Result<(), Error> {
    let mut thread = catalog.thread(id.thread()).await?;
    match chore {
        Chore::Undo => thread.undo(id, "the customer asked").await?,
        Chore::Acknowledge => thread.acknowledge(id, "checked").await?,
    };
    Ok(())
}
