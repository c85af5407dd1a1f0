//! Where a service can be looked up, nobody's word is taken that a payment did not happen.

use onceward::testing::internals::Recorded;
use onceward::trace::{AttemptEnd, EffectRecord, KnownBy, Outcome};

use super::Checked;
use crate::bank::{Entry, Status};
use crate::history::Intended;
use crate::world::World;

/// No effect is first sent while a look-up shows an earlier payment of its action.
pub fn earlier_payments_are_seen(world: &World) -> Checked {
    let books = world.books.lock();
    let history = world.history.lock();
    if history.write_offs.iter().any(|off| off.is_release) {
        return Ok(());
    }
    for (receipt, entry) in books.iter().enumerate() {
        if entry.intent.attempt > 1 || !world.plan.services[entry.service].look_up {
            continue;
        }
        let shows_already = |earlier: &Entry| {
            earlier.action == entry.action
                && earlier.status == Status::Paid
                && earlier.deploy.other_account == entry.deploy.other_account
                && earlier
                    .landed
                    .is_some_and(|(_, shows_at)| shows_at < entry.intent.at)
        };
        ensure!(
            !books.iter().any(shows_already),
            "r{receipt} was sent while the bank showed an earlier payment of {}",
            entry.action
        );
    }
    Ok(())
}

/// A key is used again only after a look-up of its last claim, whether or not that would have found a payment.
pub fn earlier_claims_are_looked_for(world: &World, threads: &[Recorded]) -> Checked {
    let books = world.books.lock();
    let history = world.history.lock();
    if history.write_offs.iter().any(|off| off.is_release) {
        return Ok(());
    }
    let tenant = |intent: &Intended| &threads[intent.thread].opened().tenant;
    for (receipt, entry) in books.iter().enumerate() {
        let intent = &entry.intent;
        if intent.attempt > 1 || !world.plan.services[entry.service].look_up {
            continue;
        }
        let last_claim = history.intents.iter().rfind(|other| {
            let has_key = other.key == intent.key && tenant(other) == tenant(intent);
            has_key && other.attempt == 1 && other.serial < intent.serial
        });
        let is_its_request = |other: &&Entry| {
            last_claim.is_some_and(|claim| claim.effect == other.intent.effect)
                && other.deploy.other_account == entry.deploy.other_account
        };
        let Some(earlier) = books.iter().find(is_its_request) else {
            continue;
        };
        let is_look_back = |(reference, serial): &(String, u64)| {
            *reference == earlier.reference && *serial > intent.serial
        };
        ensure!(
            history.look_ups.iter().any(is_look_back),
            "r{receipt} claimed a key again, with no look-up of its last claim"
        );
    }
    Ok(())
}

/// Between a person's `failed` and its result lies a look-up, if the deploy has one for the effect.
pub fn write_offs_are_checked(world: &World, thread: &Recorded) -> Checked {
    let history = world.history.lock();
    let fleet = world.fleet.lock();
    for effect in thread
        .effects()
        .iter()
        .filter(|effect| could_be_checked(effect))
    {
        let id = effect.id();
        let first = history.intents.iter().find(|intent| intent.effect == id);
        let answered = history
            .called_failed
            .iter()
            .rfind(|(effect, _)| *effect == id);
        let settled = history
            .write_offs
            .iter()
            .rfind(|off| off.effect == id && !off.is_release);
        let (Some(first), Some((_, answered)), Some(settled)) = (first, answered, settled) else {
            return Err(format!(
                "t{} has a failed effect that nobody called failed",
                thread.number
            ));
        };
        let sender = fleet.members[first.process].deploy;
        let settler = fleet.members[settled.process].deploy;
        if sender.is_renamed != settler.is_renamed || sender.other_account != settler.other_account
        {
            continue;
        }
        let reference = effect.intent().idempotency_key();
        let is_between = |(looked_for, serial): &(String, u64)| {
            *looked_for == reference && (*answered..settled.serial).contains(serial)
        };
        ensure!(
            history.look_ups.iter().any(is_between),
            "t{} took a person's word that {} failed, with no look-up",
            thread.number,
            effect.intent().action.key
        );
    }
    Ok(())
}

fn could_be_checked(effect: &EffectRecord) -> bool {
    let is_written_off = effect.result().is_some_and(|result| {
        result.outcome == Outcome::Failed && result.known_by == KnownBy::Person
    });
    let did_nothing = |end| matches!(end, Some(AttemptEnd::NotTaken | AttemptEnd::Refused));
    let may_have_landed = effect
        .attempts()
        .iter()
        .any(|attempt| !did_nothing(attempt.end));
    is_written_off && may_have_landed && effect.intent().recovery.look_up
}
