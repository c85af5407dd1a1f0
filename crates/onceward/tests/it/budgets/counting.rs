//! What takes from a budget, and what goes back to it.

use futures_util::future::join_all;
use onceward::action::{Action, ActionState, Actions, Submission};
use onceward::budget::{Formula, MAX_AMOUNT, Over, Period};
use onceward::testing::{FakeBank, Fault};
use onceward::{Budget, Catalog, Store, User};
use serde_json::{Value, json};

use super::{cents_up_to, refund, refunds, used};
use crate::actions::{answer, offering, submit, unattended};
use crate::desk::{MINUTE, amounts, catalog_on, model, order, start, told, tool_loop};

#[tokio::test]
async fn actions_that_race_fill_a_budget_and_do_not_pass_it() {
    let bank = FakeBank::new();
    let catalog = offering(refunds(&bank).budget(cents_up_to(10_000)));
    let ids: Vec<_> = (0..20).map(|id| id.to_string()).collect();
    let actions = join_all(ids.iter().map(|id| refund(&catalog, id, 3000))).await;

    let is_refused = |action: &&Action| action.state() == ActionState::Refused;
    assert_eq!(actions.iter().filter(is_refused).count(), 17);
    assert_eq!(amounts(&bank), [3000; 3]);
    let exact = refund(&catalog, "last", 1000).await;
    assert_eq!(exact.state(), ActionState::Done);
    assert_eq!(used(&catalog, "total").await, [10_000]);
}

#[tokio::test]
async fn an_action_takes_from_all_its_budgets_or_from_none() {
    let bank = FakeBank::new();
    let per_order = Budget::new("order", 500)
        .amount("args.cents")
        .per("args.order");
    let catalog = offering(refunds(&bank).budget(cents_up_to(1000)).budget(per_order));
    refund(&catalog, "a", 501).await;
    assert!(used(&catalog, "total").await.is_empty());
    refund(&catalog, "b", 500).await;
    refund(&catalog, "c", 400).await;
    refund(&catalog, "d", 101).await;
    assert_eq!(amounts(&bank), [500, 400]);
    assert_eq!(used(&catalog, "order").await.len(), 2);
}

#[tokio::test]
async fn agents_and_actions_share_a_count_and_tenants_do_not() {
    let (bank, store) = (FakeBank::new(), Store::memory());
    let tool = refunds(&bank).budget(cents_up_to(7919));
    let model = model(&[&[("refund", order("b", 2000))]]);
    let catalog = catalog_on(&store, tool_loop(&model, [tool.clone()]));
    let catalog = catalog.actions(Actions::new().tool(tool)).unwrap();
    refund(&catalog, "a", 6101).await;

    let thread = start(&catalog, "Refund me").await;
    let read = &told(&thread)[0];
    assert!(read.contains("the limit of the budget `total`"), "{read}");
    assert!(!read.contains(|c: char| c.is_ascii_digit()), "{read}");

    let elsewhere = catalog.by(User::new("customer").in_tenant("elsewhere"));
    refund(&elsewhere, "b", 2000).await;
    assert_eq!(amounts(&bank), [6101, 2000]);
    assert_eq!(used(&elsewhere, "total").await, [2000]);
}

#[tokio::test]
async fn a_repeat_takes_nothing_and_a_full_budget_does_not_hide_that_it_is_done() {
    let bank = FakeBank::new();
    let catalog = offering(refunds(&bank).budget(cents_up_to(500)));
    refund(&catalog, "a", 500).await;
    let again = Submission::new("refund", order("a", 500)).scope("another chat");
    let again = submit(&catalog, again).await;
    assert_eq!(again.state(), ActionState::AlreadyDone);
    assert_eq!(used(&catalog, "total").await, [500]);
}

#[tokio::test(start_paused = true)]
async fn doubt_counts_and_what_did_not_happen_goes_back() {
    let bank = FakeBank::new();
    let catalog = offering(refunds(&bank).budget(cents_up_to(1000)));
    bank.fail_next(Fault::Decline);
    refund(&catalog, "declined", 700).await;
    assert_eq!(used(&catalog, "total").await, [0]);

    bank.fail_next(Fault::LoseRequest);
    let mut lost = refund(&catalog, "lost", 700).await;
    let mut blocked = refund(&catalog, "blocked", 700).await;
    assert_eq!(blocked.state(), ActionState::Refused);

    // A second attempt takes nothing more.
    unattended(&catalog, &mut lost, MINUTE).await;
    bank.fail_next(Fault::LoseRequest);
    answer(&mut lost, json!({"outcome": "retry"})).await;
    assert_eq!(used(&catalog, "total").await, [700]);

    unattended(&catalog, &mut lost, MINUTE).await;
    answer(&mut lost, json!({"outcome": "failed"})).await;
    assert_eq!(blocked.retry().await.unwrap(), ActionState::Done);
    assert_eq!(used(&catalog, "total").await, [700]);
}

#[tokio::test(start_paused = true)]
async fn a_late_done_is_charged_past_the_limit_and_a_release_gives_back_once() {
    let bank = FakeBank::new();
    let catalog = offering(refunds(&bank).budget(cents_up_to(1000)));
    bank.fail_next(Fault::LoseReply);
    let mut late = refund(&catalog, "late", 700).await;
    unattended(&catalog, &mut late, MINUTE).await;
    answer(&mut late, json!({"outcome": "failed"})).await;
    refund(&catalog, "other", 600).await;

    let mut thread = late.thread().clone();
    let effect = thread.effects()[0].id();
    for _ in 0..2 {
        thread.report_done(effect, ()).await.unwrap();
        assert_eq!(used(&catalog, "total").await, [1300]);
    }
    for _ in 0..2 {
        thread.release(effect, "it bounced").await.unwrap();
        assert_eq!(used(&catalog, "total").await, [600]);
    }
}

#[tokio::test]
async fn erasure_forgets_no_spending() {
    let bank = FakeBank::new();
    let catalog = offering(refunds(&bank).budget(cents_up_to(1000)));
    let first = refund(&catalog, "a", 700).await;
    catalog.delete(first.thread().id()).await.unwrap();
    refund(&catalog, "b", 700).await;
    assert_eq!(amounts(&bank), [700]);
}

#[tokio::test]
async fn a_bad_amount_sends_nothing_and_says_why() {
    let bank = FakeBank::new();
    let budget = Budget::new("total", MAX_AMOUNT).amount("metadata.amount");
    let catalog = offering(refunds(&bank).budget(budget));
    let with = async |amount: Value| {
        let call = Submission::new("refund", order(&amount.to_string(), 1));
        submit(&catalog, call.metadata(json!({ "amount": amount }))).await
    };
    for (amount, why) in [
        (json!(-1), "is negative"),
        (json!(0.5), "is not a whole number"),
        (json!(null), "is missing"),
        (json!("5"), "is not a number"),
        (json!(true), "is not a number"),
        (json!(MAX_AMOUNT + 1), "is too large"),
        (json!(u64::MAX), "is too large"),
    ] {
        let action = with(amount).await;
        assert_eq!(action.state(), ActionState::Refused);
        assert!(action.text().contains(why), "{}", action.text());
    }
    assert_eq!(bank.requests(), 0);
    for amount in [json!(5.0), json!(MAX_AMOUNT - 5), json!(0)] {
        assert_eq!(with(amount).await.state(), ActionState::Done);
    }
    assert_eq!(with(json!(1)).await.state(), ActionState::Refused);
}

#[tokio::test]
async fn the_spellings_of_one_number_name_one_count() {
    let bank = FakeBank::new();
    let spelled = Formula::computed("the order", |action, _| {
        let spelling = action.args["order"].as_str().unwrap_or_default();
        Ok(serde_json::from_str(spelling)?)
    });
    let catalog = offering(refunds(&bank).budget(Budget::new("once", 1).per(spelled)));
    for spelling in ["1043", "1043.0", "1.043e3", "\"1043\"", "null", "[1]"] {
        refund(&catalog, spelling, 1).await;
    }
    assert_eq!(bank.requests(), 1);
}

#[test]
fn a_bad_budget_is_refused_when_it_is_declared() {
    let total = || cents_up_to(1);
    let daily = || total().period(Period::Day);
    for (budgets, fault) in [
        (vec![total().amount("cents")], "is not a path"),
        (vec![total().amount("result.cents")], "before there is"),
        (vec![cents_up_to(MAX_AMOUNT + 1)], "is above"),
        (vec![total().over(Over::Ask)], "needs an approval"),
        (vec![total().time_zone("Asia/Tokyo")], "needs a period"),
        (vec![daily().time_zone("Mars/Olympus")], "is no time zone"),
        (vec![total(), daily()], "rename one"),
    ] {
        let tool = refunds(&FakeBank::new());
        let tool = budgets.into_iter().fold(tool, onceward::Tool::budget);
        let offered = Catalog::new(Store::memory()).actions(Actions::new().tool(tool));
        let error = offered.unwrap_err().to_string();
        assert!(error.contains(fault), "{error}");
    }
}

#[test]
fn budgets_of_one_name_must_divide_their_counts_alike() {
    let bank = FakeBank::new();
    let graph = tool_loop(&model(&[]), [refunds(&bank).budget(cents_up_to(1))]);
    let daily = refunds(&bank).budget(cents_up_to(1).period(Period::Day));
    let catalog = Catalog::new(Store::memory()).agent("desk", graph);
    let offered = catalog.actions(Actions::new().tool(daily));
    let error = offered.unwrap_err().to_string();
    assert!(error.contains("would not share a count"), "{error}");
}

#[tokio::test]
async fn a_repeat_is_already_done_even_if_its_limit_cannot_be_read_any_more() {
    let bank = FakeBank::new();
    let paid = bank.clone();
    let limit = Formula::computed("what is left", move |_, _| {
        Ok(json!(if paid.payments().is_empty() { 9000 } else { -1 }))
    });
    let catalog = offering(refunds(&bank).budget(Budget::new("order", limit)));
    assert_eq!(refund(&catalog, "a", 4000).await.state(), ActionState::Done);
    let again = Submission::new("refund", order("a", 4000)).scope("another chat");
    let again = catalog.submit(again).await.unwrap();
    assert_eq!(again.state(), ActionState::AlreadyDone);
    assert_eq!(refund(&catalog, "b", 1).await.state(), ActionState::Refused);
}
