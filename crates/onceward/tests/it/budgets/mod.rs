//! What holds across actions: budgets, rejections, the age of an approval, and audit values.

mod asking;
mod audit;
mod counting;
#[cfg(feature = "unstable-internals")]
mod periods;
mod rejections;

use onceward::action::{Action, ActionState, Submission};
use onceward::store::BudgetQuery;
use onceward::testing::FakeBank;
use onceward::{Approval, Budget, Catalog, Recovery, Tool};
use serde_json::json;

use crate::actions::{answer, submit};
use crate::desk::{Pay, order};

fn refunds(bank: &FakeBank) -> Tool {
    Pay::new(bank, Recovery::ask).tool()
}

fn cents_up_to(limit: u64) -> Budget {
    Budget::new("total", limit).amount("args.cents")
}

fn finance_from(cents: u64) -> Approval {
    Approval::by("finance").when(move |action| action.args["cents"].as_u64() >= Some(cents))
}

async fn refund(catalog: &Catalog, id: &str, cents: u64) -> Action {
    submit(catalog, Submission::new("refund", order(id, cents))).await
}

async fn approve(action: &mut Action) -> ActionState {
    answer(action, json!({"approved": true})).await
}

/// What each count of this budget holds, newest first.
async fn used(catalog: &Catalog, name: &str) -> Vec<u64> {
    let counts = catalog.budgets(BudgetQuery::new().name(name)).await;
    counts.unwrap().items.iter().map(|row| row.used).collect()
}
