//! Actions: tool calls from outside.

mod identity;
mod late_news;
mod outcomes;
mod proposals;

use std::time::Duration;

use onceward::action::{Action, ActionState, Actions, Submission};
use onceward::testing::FakeBank;
use onceward::{Approval, Catalog, Recovery, Store, Tool};
use serde_json::Value;

use crate::desk::{Pay, order, staff};

/// A refund with no business key, so that only the action's identity stands in a repeat's way.
fn keyless(bank: &FakeBank) -> Pay {
    Pay {
        key: |intent, _| intent,
        ..Pay::new(bank, Recovery::ask)
    }
}

fn gated(pay: Pay) -> Tool {
    pay.tool().approval(Approval::by("finance"))
}

pub(crate) fn offering(tool: Tool) -> Catalog {
    let actions = Actions::new().tool(tool);
    Catalog::new(Store::memory()).actions(actions).unwrap()
}

fn refund(cents: u64) -> Submission {
    Submission::new("refund", order("1043", cents))
}

pub(crate) async fn submit(catalog: &Catalog, submission: Submission) -> Action {
    catalog.submit(submission).await.unwrap()
}

/// Answers the oldest open request as a member of staff.
pub(crate) async fn answer(action: &mut Action, answer: Value) -> ActionState {
    let request = action.requests()[0].id();
    let mut thread = action.thread().clone();
    let user = staff("staff-1");
    thread.answer_as(&user, request, answer).await.unwrap();
    action.refresh().await.unwrap()
}

/// Lets a worker run for this long, and reads the action again.
pub(crate) async fn unattended(
    catalog: &Catalog,
    action: &mut Action,
    time: Duration,
) -> ActionState {
    let worker = catalog.worker().poll(Duration::from_secs(1));
    let _ = tokio::time::timeout(time, worker.run()).await;
    tokio::time::sleep(Duration::from_millis(1)).await;
    action.refresh().await.unwrap()
}
