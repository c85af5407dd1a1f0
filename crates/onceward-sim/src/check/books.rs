//! The bank's books against the promise, and the recorded results against the books.

use std::collections::BTreeMap;

use onceward::testing::internals::Recorded;
use onceward::trace::{AttemptRecord, EffectRecord, EffectResult, EffectState, KnownBy, Outcome};

use super::Checked;
use crate::agents::Order;
use crate::bank::{Entry, Status};
use crate::history::{History, WriteOff};
use crate::world::World;

/// The decisions that came after this request's intent, and said that it does not count.
fn write_offs<'a>(history: &'a History, entry: &'a Entry) -> impl Iterator<Item = &'a WriteOff> {
    history
        .write_offs
        .iter()
        .filter(|off| off.effect == entry.intent.effect && off.serial > entry.intent.serial)
}

/// Between two payments of one action lies a recorded decision that the first does not count.
pub fn nothing_twice(world: &World) -> Checked {
    let (books, history) = (world.books.lock(), world.history.lock());
    let paid = || {
        books
            .iter()
            .enumerate()
            .filter(|(_, entry)| entry.status == Status::Paid)
    };
    for (receipt, first) in paid() {
        world.count("bank: paid");
        let later = paid().filter(|(_, other)| {
            other.action == first.action && other.intent.serial > first.intent.serial
        });
        for (other, second) in later {
            let is_decided =
                write_offs(&history, first).any(|off| off.serial < second.intent.serial);
            ensure!(
                is_decided,
                "paid twice: {}, by r{receipt} and r{other}",
                first.action
            );
            world.count("bank: paid again after a recorded decision");
        }
    }
    for (receipt, entry) in books.iter().enumerate() {
        let is_early = |off: &WriteOff| !off.is_release && off.at + world.plan.skew < entry.sent_at;
        ensure!(
            !write_offs(&history, entry).any(is_early),
            "r{receipt} was sent after it was declared not done"
        );
    }
    Ok(())
}

/// A second key rarely shows as a second payment, since the first try must have been called failed by mistake.
pub fn an_action_has_one_key(world: &World) -> Checked {
    let mut keys = BTreeMap::new();
    for (receipt, entry) in world.books.lock().iter().enumerate() {
        let first = keys.entry(entry.action.clone());
        ensure!(
            *first.or_insert_with(|| entry.intent.key.clone()) == entry.intent.key,
            "r{receipt} has another key than an earlier {}",
            entry.action
        );
    }
    Ok(())
}

pub fn results_agree(world: &World, thread: &Recorded, threads: &[Recorded]) -> Checked {
    thread
        .effects()
        .iter()
        .try_for_each(|effect| effect_agrees(world, thread, effect))?;
    let skipped = thread
        .trace()
        .by_type::<EffectResult>()
        .filter(|result| matches!(result.outcome, Outcome::AlreadyDone | Outcome::Conflict));
    for result in skipped {
        let (number, outcome) = (thread.number, result.outcome);
        let action = result
            .action
            .as_ref()
            .ok_or("a result that skips an action does not name it")?;
        // Each effect that counts as done is held against the books by itself.
        let explains = |other: &Recorded, effect: &EffectRecord| {
            let done = &effect.intent().action;
            (&other.opened().tenant, &done.kind, &done.key)
                == (&thread.opened().tenant, &action.kind, &action.key)
                && (done.args == action.args) == (outcome == Outcome::AlreadyDone)
                && matches!(effect.state(), EffectState::Done | EffectState::Released)
                && (result.data.is_null() || other.opened().owner == thread.opened().owner)
        };
        let is_true = threads
            .iter()
            .any(|other| other.effects().iter().any(|effect| explains(other, effect)));
        ensure!(
            is_true,
            "t{number} was told {outcome} of {}, which no done effect explains",
            action.key
        );
    }
    Ok(())
}

fn effect_agrees(world: &World, thread: &Recorded, effect: &EffectRecord) -> Checked {
    let (books, history, fleet) = (world.books.lock(), world.history.lock(), world.fleet.lock());
    let (number, intent) = (thread.number, effect.intent());
    let result = effect
        .result()
        .ok_or_else(|| format!("t{number} has an effect with no result"))?;
    let is_paid =
        |entry: &Entry| entry.status == Status::Paid && entry.reference == intent.idempotency_key();
    if result.outcome == Outcome::Done && result.known_by != KnownBy::Person {
        let is_true = match result.data::<usize>() {
            Some(receipt) => books.get(receipt).is_some_and(is_paid),
            None => books.iter().any(is_paid),
        };
        ensure!(
            is_true,
            "t{number} recorded {} as done, and the bank did not pay it",
            intent.action.key
        );
    }
    let admits_payment =
        result.outcome == Outcome::Done || effect.alarms().any(|alarm| alarm.takes_key_back);
    for (receipt, entry) in books
        .iter()
        .enumerate()
        .filter(|(_, entry)| entry.intent.effect == effect.id())
    {
        let account = if entry.deploy.other_account {
            "account-2"
        } else {
            "account-1"
        };
        let is_as_intended = intent
            .action
            .args::<Order>()
            .is_ok_and(|order| order == entry.order)
            && intent.action.target.as_deref() == Some(account)
            && intent.idempotency_key() == entry.reference;
        ensure!(
            is_as_intended,
            "r{receipt} differs from the first intent of its effect"
        );
        let could_report =
            !fleet.members[entry.intent.process].process.is_dead() && !thread.is_erased;
        let is_ended = |attempt: &AttemptRecord| {
            attempt.number == entry.intent.attempt && attempt.end.is_some()
        };
        ensure!(
            !(entry.was_heard && could_report) || effect.attempts().iter().any(is_ended),
            "a living worker heard that r{receipt} is paid, and did not record that"
        );
        if admits_payment {
            continue;
        }
        ensure!(
            entry.status != Status::Paid || write_offs(&history, entry).next().is_some(),
            "t{number} recorded {} with no alarm, and the bank paid r{receipt}",
            result.outcome
        );

        ensure!(
            !(entry.was_heard && could_report),
            "a living worker heard that r{receipt} is paid, and no alarm says so"
        );
    }
    Ok(())
}
