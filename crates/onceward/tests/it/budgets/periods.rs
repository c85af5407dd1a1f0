//! Periods, by the database's clock.

use onceward::action::{ActionState, Actions};
use onceward::budget::Period;
use onceward::store::BudgetQuery;
use onceward::testing::internals::Database;
use onceward::testing::{FakeBank, Fault};
use onceward::trace::Timestamp;
use onceward::{Catalog, Tool};
use serde_json::json;
use tokio::time::sleep;

use super::{approve, cents_up_to, finance_from, refund, refunds, used};
use crate::actions::{answer, unattended};
use crate::desk::{HOUR, MINUTE};

fn starting_at(time: &str, tool: Tool) -> Catalog {
    let time: jiff::Timestamp = time.parse().unwrap();
    let database = Database::starting_at(Timestamp::from_unix_ms(time.as_millisecond()));
    let catalog = Catalog::new(database.store());
    catalog.actions(Actions::new().tool(tool)).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_new_count_starts_with_the_period_and_not_a_minute_before() {
    // Each start is that of a period, which lasts so many hours.
    for (period, zone, start, hours) in [
        (Period::Day, "UTC", "2026-03-01T00:00Z", 24),
        (Period::Month, "UTC", "2028-02-01T00:00Z", 29 * 24),
        (Period::Month, "Asia/Tokyo", "2026-11-30T15:00Z", 31 * 24),
        (Period::Day, "America/New_York", "2026-03-08T05:00Z", 23),
        (Period::Day, "America/New_York", "2026-11-01T04:00Z", 25),
        (Period::Week, "Europe/Paris", "2026-03-22T23:00Z", 167),
    ] {
        let budget = cents_up_to(100).period(period).time_zone(zone);
        let catalog = starting_at(start, refunds(&FakeBank::new()).budget(budget));
        refund(&catalog, "first", 100).await;
        sleep(hours * HOUR - MINUTE).await;
        let mut late = refund(&catalog, "late", 1).await;
        assert_eq!(late.state(), ActionState::Refused, "{start}");
        sleep(MINUTE).await;
        assert_eq!(late.retry().await.unwrap(), ActionState::Done, "{start}");

        assert_eq!(used(&catalog, "total").await, [1, 100]);
        let current = catalog.budgets(BudgetQuery::new().current(true)).await;
        assert_eq!(current.unwrap().items.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_amount_is_charged_when_it_is_sent_and_goes_back_to_that_day() {
    let bank = FakeBank::new();
    let budget = cents_up_to(1000).period(Period::Day);
    let tool = refunds(&bank).approval(finance_from(900)).budget(budget);
    let catalog = starting_at("2026-03-31T23:30Z", tool);
    let mut waiting = refund(&catalog, "waiting", 900).await;
    bank.fail_next(Fault::LoseRequest);
    let mut lost = refund(&catalog, "lost", 700).await;

    unattended(&catalog, &mut lost, HOUR).await;
    assert_eq!(approve(&mut waiting).await, ActionState::Done);
    assert_eq!(used(&catalog, "total").await, [900, 700]);
    answer(&mut lost, json!({"outcome": "failed"})).await;
    assert_eq!(used(&catalog, "total").await, [900, 0]);
}
