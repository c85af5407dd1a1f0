//! What the services' books must show once every trip has ended. The agency itself watches for repeats.

use onceward::Catalog;
use onceward::store::BudgetQuery;
use onceward::testing::internals::Recorded;
use onceward::trace::{Alarm, Cancelled, EffectRecord, EffectState, Outcome, Subcall};

use super::Checked;
use crate::plan::Trips;
use crate::trip::{Agency, Deal, STEPS, Status, TRIP};
use crate::world::World;

pub async fn all(world: &World, plan: Trips, threads: &[Recorded]) -> Checked {
    for thread in threads {
        let agency = world.agency.lock();
        let checked = one_trip(&agency, plan, thread, threads);
        checked.map_err(|fault| format!("t{}: {fault}", thread.number))?;
    }
    budget_is_exact(world, plan, threads).await
}

fn effect_of(thread: &Recorded, kind: &str) -> Option<EffectRecord> {
    let mut effects = thread.effects().into_iter();
    effects.find(|effect| effect.intent().action.kind == kind)
}

fn is_left(effect: &EffectRecord) -> bool {
    effect.alarms().any(|alarm| alarm.left)
}

fn one_trip(agency: &Agency, plan: Trips, thread: &Recorded, threads: &[Recorded]) -> Checked {
    let is_own = |deal: &&Deal| deal.thread == thread.id();
    let deals: Vec<_> = agency.deals.iter().filter(is_own).collect();
    let Some(trip) = effect_of(thread, TRIP) else {
        ensure!(deals.is_empty(), "{deals:?} belong to no sequence");
        return Ok(());
    };
    let is_approved = !plan.has_gate || !trip.intent().approvers.is_empty();
    ensure!(is_approved, "the trip was not approved");
    order_is_kept(thread)?;
    let is_booked = trip.state() == EffectState::Done;
    for step in STEPS {
        let Some(effect) = effect_of(thread, step) else {
            ensure!(
                !is_booked || was_done_elsewhere(step, &trip, threads),
                "the trip is done, and nobody did its {step}"
            );
            continue;
        };
        let made: Vec<_> = deals.iter().filter(|deal| deal.tool == step).collect();
        if effect.alarms().any(|alarm| !alarm.left) {
            continue;
        }
        let stands = made.iter().any(|deal| agency.stands(deal));
        let is_done = effect.state() == EffectState::Done;
        let has_bounced = made.iter().any(|deal| deal.status == Status::Bounced);
        if has_bounced && (effect.is_undone() || is_left(&effect)) {
            continue;
        }
        let is_disputed = is_left(&effect) && undo_has_alarm(thread, step);
        ensure!(
            stands == is_done || is_disputed,
            "its {step} is {}, and the books show {made:?}",
            effect.state()
        );
        ensure!(
            !is_done || is_booked || is_left(&effect),
            "the trip is off, and its {step} stands with no alarm"
        );
        let is_borrowed = is_already_done(&effect) && was_done_elsewhere(step, &trip, threads);
        ensure!(
            is_done || !is_booked || is_borrowed || was_undone_by_staff(&effect),
            "the trip is done without its {step}"
        );
    }
    Ok(())
}

/// Its attempts came to nothing, and by then another effect had its key.
fn is_already_done(effect: &EffectRecord) -> bool {
    let outcome = effect.result().map(|result| result.outcome);
    outcome == Some(Outcome::AlreadyDone)
}

fn undo_has_alarm(thread: &Recorded, step: &str) -> bool {
    let is_it = |undo: &EffectRecord| undo.intent().action.kind == format!("cancel_{step}");
    let mut undos = thread.effects().into_iter().filter(is_it);
    undos.any(|undo| undo.alarms().next().is_some())
}

fn was_undone_by_staff(effect: &EffectRecord) -> bool {
    let mut events = effect.events();
    events.any(|event| event.get::<Subcall>().is_some() && event.actor.is_some())
}

/// A step that a done trip took as already done stands, unless staff or the service took it back.
fn was_done_elsewhere(step: &str, trip: &EffectRecord, threads: &[Recorded]) -> bool {
    let planned = trip.intent().action.steps.iter().find(|it| it.tool == step);
    let key = planned.map(|it| it.action.key.as_str()).unwrap_or_default();
    let mut others = threads.iter().filter_map(|other| effect_of(other, step));
    others.any(|effect| {
        let is_kept = effect.state() == EffectState::Done || was_undone_by_staff(&effect);
        is_kept && (key.is_empty() || effect.intent().action.key == key)
    })
}

/// Steps go forward until a cancel, and the sequence's own undos go back. A step that turns out to be done
/// after all is undone whenever that is learnt.
fn order_is_kept(thread: &Recorded) -> Checked {
    let mut is_cancelled = false;
    let mut last_undone = None;
    let mut done_late = Vec::new();
    for event in thread.trace().iter() {
        let alarm = event.get::<Alarm>().filter(|alarm| alarm.takes_key_back);
        done_late.extend(
            alarm
                .filter(|_| last_undone.is_some())
                .map(|alarm| alarm.effect),
        );
        is_cancelled |= event.get::<Cancelled>().is_some();
        let Some(subcall) = event.get::<Subcall>().filter(|_| event.actor.is_none()) else {
            continue;
        };
        if subcall.step.is_some() {
            let is_off = is_cancelled || last_undone.is_some();
            ensure!(!is_off, "{event} began after the trip was off");
            continue;
        }
        if done_late.contains(&subcall.effect) {
            continue;
        }
        let tool = event.origin().unwrap_or_default();
        let index = STEPS.iter().position(|step| tool.ends_with(step));
        ensure!(
            last_undone.is_none() || index < last_undone,
            "{event} is out of order"
        );
        last_undone = index;
    }
    Ok(())
}

async fn budget_is_exact(world: &World, plan: Trips, threads: &[Recorded]) -> Checked {
    let trips = threads.iter().filter_map(|thread| effect_of(thread, TRIP));
    let expected = trips
        .filter(|trip| trip.state() == EffectState::Done)
        .count() as u64;
    let catalog = Catalog::new(world.database.store());
    let counts = catalog.budgets(BudgetQuery::new()).await;
    let counts = counts.map_err(|error| error.to_string())?.items;
    let used: u64 = counts.iter().map(|count| count.used).sum();
    ensure!(
        used == expected,
        "the budget holds {used} trips of {expected}"
    );
    ensure!(used <= plan.limit, "{used} trips passed the limit");
    Ok(())
}
