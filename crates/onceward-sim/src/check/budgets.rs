//! The budget against the bank's books, and its counts against the effects.

use std::collections::BTreeMap;

use onceward::Catalog;
use onceward::store::{BudgetQuery, MAX_PAGE};
use onceward::testing::internals::Recorded;
use onceward::trace::{EffectState, Event};

use super::Checked;
use super::approvals::{card_before, first_intents, order_in};
use crate::bank::Status;
use crate::history::Intended;
use crate::plan::Cap;
use crate::world::World;

const HOUR_MS: i64 = 3_600_000;

/// Tenant, order and the start of the hour.
type Count = (String, Option<String>, Option<i64>);

fn count_of(cap: Cap, thread: &Recorded, intent: &Event) -> Result<Count, String> {
    let order = order_in(intent)?.order.to_string();
    let hour = intent.time.unix_ms() / HOUR_MS * HOUR_MS;
    let tenant = thread.opened().tenant.clone();
    Ok((
        tenant,
        cap.is_per_order.then_some(order),
        cap.is_hourly.then_some(hour),
    ))
}

/// Whether the bank paid this effect, and nobody had said by then that the payment does not count.
fn is_paid_by(world: &World, earlier: &Intended, serial: u64) -> bool {
    let (books, history) = (world.books.lock(), world.history.lock());
    let is_written_off = |sent: &Intended| {
        let mut of_effect = history
            .write_offs
            .iter()
            .filter(|off| off.effect == sent.effect);
        of_effect.any(|off| sent.serial < off.serial && off.serial < serial)
    };
    books.iter().any(|entry| {
        entry.intent.effect == earlier.effect
            && entry.status == Status::Paid
            && !is_written_off(&entry.intent)
    })
}

/// An action fits beside all that the bank paid for earlier ones, unless its approvers saw that it does not.
pub fn no_limit_is_passed(world: &World, threads: &[Recorded]) -> Checked {
    let Some(cap) = world.plan.budget else {
        return Ok(());
    };
    let firsts = first_intents(world, threads);
    for (place, (intent, thread, event)) in firsts.iter().enumerate() {
        let count = count_of(cap, thread, event)?;
        let mut sum = order_in(event)?.amount_cents;
        for (earlier, its_thread, its_event) in &firsts[..place] {
            if count_of(cap, its_thread, its_event)? == count
                && is_paid_by(world, earlier, intent.serial)
            {
                sum += order_in(its_event)?.amount_cents;
            }
        }
        let card = card_before(thread, event);
        let was_allowed = cap.asks && card.is_some_and(|card| card.budgets[0].is_over());
        ensure!(
            sum <= cap.limit || was_allowed,
            "t{} took the bank's sum for {count:?} to {sum}, past the limit of {}",
            thread.number,
            cap.limit
        );
    }
    let mut cards = threads.iter().flat_map(Recorded::requests);
    ensure!(
        cap.asks || cards.all(|card| card.budgets.iter().all(|shown| !shown.is_over())),
        "someone was asked to approve what the budget would refuse"
    );
    Ok(())
}

/// Once all is settled, each count is the sum of its effects that are done or have an open alarm, erased or not.
pub async fn counts_are_exact(world: &World, threads: &[Recorded]) -> Checked {
    let Some(cap) = world.plan.budget else {
        return Ok(());
    };
    let mut expected = BTreeMap::<Count, u64>::new();
    for (intent, thread, event) in first_intents(world, threads) {
        let effects = thread.effects();
        let effect = effects.iter().find(|effect| effect.id() == intent.effect);
        let effect = effect.ok_or("an intent has no effect")?;
        let counts = match effect.state() {
            EffectState::Done => true,
            EffectState::Released => false,
            _ => effect.has_open_alarm(),
        };
        let sum = expected.entry(count_of(cap, thread, event)?).or_default();
        if counts {
            *sum += order_in(event)?.amount_cents;
        }
    }
    let catalog = Catalog::new(world.database.store());
    let page = catalog.budgets(BudgetQuery::new().limit(MAX_PAGE)).await;
    let mut stored = BTreeMap::new();
    for row in page.map_err(|error| error.to_string())?.items {
        let hour = row.period.map(|period| period.start.unix_ms());
        stored.insert((row.tenant, row.per, hour), row.used);
    }
    ensure!(
        stored == expected,
        "the counts are {stored:?}, and the effects sum to {expected:?}"
    );
    Ok(())
}
