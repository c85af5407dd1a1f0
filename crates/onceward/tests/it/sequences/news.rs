//! A service's messages come early, twice, late and out of order.

use std::time::Duration;

use onceward::action::{Action, ActionState};
use onceward::store::EffectQuery;
use onceward::trace::EffectState;
use onceward::{Catalog, News, Run, User};
use serde_json::json;

use super::{Agency, Mood, book, effect};
use crate::actions::{offering, unattended};

const WHILE: Duration = Duration::from_secs(5);

async fn sent(mood: Mood) -> (Catalog, Action, Agency) {
    let agency = Agency::with(&[("card", mood)]);
    let catalog = offering(agency.tool("card")).running(Run::Background);
    let mut action = book(&catalog, "card", "a").await;
    tokio::time::sleep(Duration::from_millis(100)).await;
    action.refresh().await.unwrap();
    (catalog, action, agency)
}

/// Gives the number of events that it added.
async fn hear(action: &mut Action, news: News) -> u64 {
    action.refresh().await.unwrap();
    let mut thread = action.thread().clone();
    let before = thread.trace().len();
    thread
        .hear(effect(action, "card").id(), news)
        .await
        .unwrap();
    action.refresh().await.unwrap();
    thread.trace().len() - before
}

#[tokio::test(start_paused = true)]
async fn an_early_failure_is_kept_and_contradicts_the_reply() {
    let (catalog, mut action, _) = sent(Mood::Slow).await;
    assert_eq!(hear(&mut action, News::failed("bounced")).await, 1);
    assert_eq!(hear(&mut action, News::failed("bounced")).await, 0);
    assert_eq!(action.state(), ActionState::Running);
    unattended(&catalog, &mut action, WHILE).await;
    assert!(effect(&action, "card").has_open_alarm());
}

#[tokio::test(start_paused = true)]
async fn an_early_failure_settles_a_lost_attempt_only_after_its_deadline() {
    let (catalog, mut action, agency) = sent(Mood::DropsOnce).await;
    hear(&mut action, News::failed("declined")).await;
    assert!(!unattended(&catalog, &mut action, WHILE).await.is_over());
    let state = unattended(&catalog, &mut action, Duration::from_mins(5)).await;
    assert_eq!((state, agency.done().len()), (ActionState::Failed, 0));
}

#[tokio::test(start_paused = true)]
async fn a_stale_success_after_a_failure_is_an_alarm_and_a_repeat_is_nothing() {
    let (_, mut action, _) = sent(Mood::Pending).await;
    assert_eq!(effect(&action, "card").reference().unwrap(), "card-0");
    hear(&mut action, News::failed("bounced").reference("card-0")).await;
    assert_eq!(effect(&action, "card").state(), EffectState::Failed);
    tokio::time::sleep(WHILE).await;
    assert_eq!(hear(&mut action, News::done(())).await, 1);
    assert!(effect(&action, "card").has_open_alarm());
    assert_eq!(hear(&mut action, News::done(())).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_names_another_reference_settles_nothing() {
    let (catalog, mut action, _) = sent(Mood::Pending).await;
    hear(&mut action, News::failed("old").reference("card-9")).await;
    assert!(
        !unattended(&catalog, &mut action, Duration::from_mins(5))
            .await
            .is_over()
    );
    hear(&mut action, News::done(()).reference("card-0")).await;
    assert_eq!(action.data(), &json!({"id": "card-0"}));
    assert!(!effect(&action, "card").has_open_alarm());
}

#[tokio::test(start_paused = true)]
async fn a_message_gives_a_lost_reply_its_reference_and_a_second_one_is_an_alarm() {
    let (catalog, mut action, _) = sent(Mood::Silent).await;
    hear(&mut action, News::done(()).reference("card-0")).await;
    let query = EffectQuery::new().audit("card-0").audit_name("reference");
    assert_eq!(catalog.effects(query).await.unwrap().items.len(), 1);
    assert!(!effect(&action, "card").has_open_alarm());
    hear(&mut action, News::done(()).reference("card-1")).await;
    assert!(effect(&action, "card").has_open_alarm());
}

#[tokio::test(start_paused = true)]
async fn a_failure_names_its_effect_so_that_a_stale_success_does_not_settle_a_retry() {
    let (catalog, mut action, _) = sent(Mood::Silent).await;
    tokio::time::sleep(Duration::from_mins(1)).await;
    hear(&mut action, News::failed("bounced").reference("card-0")).await;
    let query = EffectQuery::new().audit("card-0").audit_name("reference");
    let found = catalog.effects(query).await.unwrap().items;
    assert_eq!(found[0].state, EffectState::Failed);
}

/// A trip whose flight has just been sent for the second time.
async fn flight_sent_again(mood: Mood) -> (Catalog, Action, Agency) {
    let agency = Agency::with(&[("flight", mood)]);
    let catalog = offering(agency.trip()).running(Run::Background);
    let mut action = book(&catalog, "trip", "a").await;
    until_sent_again(&catalog, &mut action, &agency).await;
    (catalog, action, agency)
}

async fn until_sent_again(catalog: &Catalog, action: &mut Action, agency: &Agency) {
    let resent = async {
        while agency.done().is_empty() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        () = resent => {}
        _ = unattended(catalog, action, Duration::from_mins(30)) => panic!("it was not sent again"),
    }
    action.refresh().await.unwrap();
}

async fn hear_of_flight(action: &Action, id: &str) {
    let news = News::done(json!({"id": id})).reference(id);
    let mut thread = action.thread().clone();
    let flight = effect(action, "flight").id();
    thread.hear(flight, news).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_success_that_may_be_of_an_earlier_attempt_stops_the_sequence_with_an_alarm() {
    let (catalog, mut action, agency) = flight_sent_again(Mood::DropsThenSilent).await;
    hear_of_flight(&action, "flight-9").await;
    let state = unattended(&catalog, &mut action, Duration::from_mins(5)).await;
    assert_eq!(
        (state, agency.done()),
        (ActionState::InDoubt, vec!["flight"])
    );

    let flight = effect(&action, "flight");
    assert!(flight.has_open_alarm());
    let mut thread = action.thread().clone();
    thread.acknowledge(flight.id(), "it stands").await.unwrap();
    let state = unattended(&catalog, &mut action, WHILE).await;
    assert_eq!(state, ActionState::Done);
    assert_eq!(agency.done(), ["flight", "hotel", "card"]);
}

#[tokio::test(start_paused = true)]
async fn the_reply_of_a_resend_says_whether_an_early_success_was_its_own() {
    for (id, is_own) in [("flight-0", true), ("flight-9", false)] {
        let (catalog, mut action, _) = flight_sent_again(Mood::DropsThenSlow).await;
        hear_of_flight(&action, id).await;
        let state = unattended(&catalog, &mut action, Duration::from_mins(5)).await;
        let has_alarm = effect(&action, "flight").has_open_alarm();
        assert_eq!((state == ActionState::Done, has_alarm), (is_own, !is_own));
    }
}

#[tokio::test(start_paused = true)]
async fn a_success_that_may_be_of_an_earlier_try_is_an_alarm() {
    let (catalog, mut action, agency) = sent(Mood::Pending).await;
    hear(&mut action, News::failed("bounced").reference("card-0")).await;
    unattended(&catalog, &mut action, WHILE).await;
    agency.0.lock().moods.insert("card", Mood::DropsOnce);
    action.retry().await.unwrap();
    unattended(&catalog, &mut action, WHILE).await;
    hear(&mut action, News::done(()).reference("card-9")).await;
    let retry = effect(&action, "card");
    assert_eq!(retry.state(), EffectState::Done);
    assert!(retry.has_open_alarm());
}

#[tokio::test(start_paused = true)]
async fn a_success_of_a_pending_attempt_during_its_resend_is_an_alarm() {
    let (catalog, mut action, agency) = sent(Mood::StuckThenSlow).await;
    unattended(&catalog, &mut action, Duration::from_mins(5)).await;
    let mut thread = action.thread().clone();
    let request = thread.requests()[0].id();
    let retry = json!({"outcome": "retry"});
    let operator = User::new("operator-1").role("operator");
    thread.answer_as(&operator, request, retry).await.unwrap();
    until_sent_again(&catalog, &mut action, &agency).await;
    hear(&mut action, News::done(()).reference("first")).await;
    unattended(&catalog, &mut action, WHILE).await;
    let card = effect(&action, "card");
    assert_eq!(card.reference().unwrap(), "card-0");
    assert!(card.has_open_alarm());
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_comes_after_a_report_is_an_alarm_if_it_names_another_reference() {
    for (id, is_own) in [("flight-0", true), ("flight-9", false)] {
        let (_, mut action, _) = flight_sent_again(Mood::DropsThenSlow).await;
        let flight = effect(&action, "flight").id();
        let mut thread = action.thread().clone();
        thread.report_done(flight, json!({"id": id})).await.unwrap();
        tokio::time::sleep(WHILE).await;
        action.refresh().await.unwrap();
        assert_eq!(effect(&action, "flight").has_open_alarm(), !is_own);
    }
}
