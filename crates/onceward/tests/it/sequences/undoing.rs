//! All steps are done once, or undone once, or a person is told.

use std::time::Duration;

use onceward::action::ActionState;
use onceward::store::BudgetQuery;
use onceward::testing::{CrashTest, FakeService, ScriptedModel};
use onceward::trace::StepState::{AlreadyDone, Done, InDoubt, Left, NotDone, NotStarted, Undone};
use onceward::trace::{EffectState, ModelOutput};
use onceward::{Attempt, Budget, Catalog, EffectError, Error, News, ReactAgent, Run, tool};
use serde_json::json;

use super::{Agency, Mood, book, effect, steps};
use crate::actions::{answer, offering, unattended};

const WHILE: Duration = Duration::from_secs(120);
const STEPS: [&str; 3] = ["flight", "hotel", "card"];
const UNDOS: [&str; 2] = ["cancel_flight", "cancel_hotel"];

/// An agency whose books must end as given, after every crash.
struct Watched(Agency, Vec<&'static str>);

impl FakeService for Watched {
    async fn calls(&self) -> Vec<String> {
        assert_eq!(self.0.done(), self.1, "{:?}", self.0.0.lock().moods);
        self.0.done().into_iter().map(str::to_owned).collect()
    }
}

async fn crash_everywhere(moods: Vec<(&'static str, Mood)>, books: Vec<&'static str>) {
    let agency = move || Watched(Agency::with(&moods), books.clone());
    let agent = |watched: &Watched| {
        let model = ScriptedModel::from_fn(|request| match request.messages.len() {
            1 => ModelOutput::call("trip", json!({"trip": "rome"})),
            _ => ModelOutput::text("That is all."),
        });
        ReactAgent::new(model).tool(watched.0.trip())
    };
    let crashes = CrashTest::new(agency, agent).send("Book").run().await;
    assert!(crashes.unwrap() > 10);
}

#[tokio::test]
async fn with_a_kill_at_every_commit_each_step_may_fail_in_each_way() {
    use Mood::{BusyOnce, DropsOnce, LosesReply, PendingThenDone, PendingThenRefused, Refuses};
    let survivable = [BusyOnce, DropsOnce, LosesReply, PendingThenDone];
    for (index, step) in STEPS.into_iter().enumerate() {
        for mood in survivable {
            crash_everywhere(vec![(step, mood)], STEPS.to_vec()).await;
        }
        let undos = UNDOS[..index].iter().rev();
        let undone: Vec<_> = STEPS[..index].iter().chain(undos).copied().collect();
        for mood in [Refuses, PendingThenRefused] {
            crash_everywhere(vec![(step, mood)], undone.clone()).await;
        }
    }
    for mood in survivable {
        let books = vec!["flight", "hotel", "cancel_hotel", "cancel_flight"];
        crash_everywhere(vec![("card", Refuses), ("cancel_hotel", mood)], books).await;
    }
    for mood in [Refuses, PendingThenRefused] {
        let books = vec!["flight", "hotel", "cancel_flight"];
        crash_everywhere(vec![("card", Refuses), ("cancel_hotel", mood)], books).await;
    }
}

async fn used(catalog: &Catalog) -> Vec<u64> {
    let counts = catalog.budgets(BudgetQuery::new()).await.unwrap();
    counts.items.iter().map(|count| count.used).collect()
}

#[tokio::test]
async fn a_trip_that_was_undone_can_be_booked_again_and_its_budgets_are_given_back() {
    let agency = Agency::with(&[("card", Mood::Refuses)]);
    let flight = agency.flight().budget(Budget::new("flights", 1));
    let trip = super::keyed().step(flight).step(agency.tool("card"));
    let catalog = offering(onceward::Tool::from(trip).budget(Budget::new("trips", 1)));
    for scope in ["a", "b"] {
        let action = book(&catalog, "trip", scope).await;
        assert_eq!(action.state(), ActionState::Refused);
        assert_eq!(steps(&action), [Undone, NotDone]);
        let told = "card was not done: sold out. Done and then undone: flight.";
        assert!(action.text().contains(told), "{}", action.text());
        assert_eq!(used(&catalog).await, [0, 0]);
    }
    agency.cheer_up();
    assert_eq!(book(&catalog, "trip", "c").await.state(), ActionState::Done);
    let again = book(&catalog, "trip", "d").await;
    assert_eq!(again.state(), ActionState::AlreadyDone);
    let undone = ["flight", "cancel_flight"];
    assert_eq!(agency.done(), [undone, undone, ["flight", "card"]].concat());
    assert_eq!(used(&catalog).await, [1, 1]);
}

#[tokio::test]
async fn a_refused_undo_leaves_an_alarm_and_the_next_try_neither_repeats_nor_undoes_that_step() {
    let agency = Agency::with(&[("hotel", Mood::Refuses), ("cancel_flight", Mood::Refuses)]);
    let catalog = offering(agency.trip());
    let first = book(&catalog, "trip", "a").await;
    assert_eq!(steps(&first), [Left, NotDone, NotStarted]);
    assert!(first.text().contains("Still done"), "{}", first.text());
    assert_eq!(catalog.overview().await.unwrap().alarms, 1);

    agency.0.lock().moods.remove("cancel_flight");
    let too_soon = book(&catalog, "trip", "too soon").await;
    assert!(
        too_soon.text().contains("staff must first"),
        "{}",
        too_soon.text()
    );

    let flight = effect(&first, "flight").id();
    let mut thread = first.thread().clone();
    thread.acknowledge(flight, "it can stay").await.unwrap();
    let second = book(&catalog, "trip", "b").await;
    assert_eq!(steps(&second), [AlreadyDone, NotDone, NotStarted]);
    assert_eq!(agency.done(), ["flight"]);

    for _ in 0..2 {
        thread.undo(flight, "the airline is back").await.unwrap();
    }
    assert_eq!(agency.done(), ["flight", "cancel_flight"]);
    assert_eq!(agency.0.lock().done[1].2, json!({"booking": "flight-0"}));
    assert_eq!(
        thread.effect(flight).unwrap().state(),
        EffectState::Released
    );
}

#[tokio::test]
async fn a_done_step_with_no_undo_raises_an_alarm() {
    let agency = Agency::with(&[("hotel", Mood::Refuses)]);
    let trip = super::keyed()
        .step(agency.tool("card"))
        .step(agency.hotel());
    let action = book(&offering(trip.into()), "trip", "a").await;
    assert_eq!(steps(&action), [Left, NotDone]);
    let card = effect(&action, "card");
    assert!(card.has_open_alarm());
    let refused = action.thread().clone().undo(card.id(), "try").await;
    assert!(matches!(refused, Err(Error::CannotUndo("it has no undo"))));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_undone_while_a_step_is_in_doubt_even_after_a_cancel() {
    let agency = Agency::with(&[("hotel", Mood::Silent)]);
    let catalog = offering(agency.trip());
    let mut action = book(&catalog, "trip", "a").await;
    action.cancel().await.unwrap();
    let state = unattended(&catalog, &mut action, Duration::from_hours(3)).await;
    assert_eq!(state, ActionState::InDoubt);
    assert_eq!(steps(&action), [Done, InDoubt, NotStarted]);
    assert_eq!(agency.done(), ["flight", "hotel"]);

    let found = json!({"outcome": "done", "data": {"id": "hotel-1"}});
    answer(&mut action, found).await;
    assert_eq!(steps(&action), [Undone, Undone, NotStarted]);
    let books = ["flight", "hotel", "cancel_hotel", "cancel_flight"];
    assert_eq!(agency.done(), books);
}

#[tokio::test(start_paused = true)]
async fn nobody_is_told_already_done_of_a_step_that_may_yet_be_undone() {
    let agency = Agency::with(&[("hotel", Mood::Slow), ("card", Mood::Refuses)]);
    let catalog = offering(agency.trip());
    let background = catalog.running(Run::Background);
    let mut first = book(&background, "trip", "a").await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    let mut second = book(&background, "trip", "b").await;
    for action in [&mut first, &mut second] {
        assert_eq!(
            unattended(&catalog, action, WHILE).await,
            ActionState::Refused
        );
        assert_eq!(steps(action), [Undone, Undone, NotDone]);
    }
}

#[tool(effect, key = "refund-{trip}")]
async fn refund(
    #[bind] agency: &Agency,
    attempt: &Attempt,
    trip: String,
) -> Result<(), EffectError> {
    let deal = ("refund", attempt.idempotency_key().to_owned(), json!(trip));
    agency.0.lock().done.push(deal);
    Ok(())
}

#[tokio::test]
async fn one_undo_does_not_count_for_two_effects() {
    let agency = Agency::with(&[("hotel", Mood::Refuses)]);
    let paid = |name| {
        let undo = refund.bind(agency.clone());
        agency
            .tool(name)
            .undo(undo, |done| Ok(done.action.args.clone()))
    };
    let trip = super::keyed().step(paid("deposit")).step(paid("balance"));
    let catalog = offering(trip.step(agency.hotel()).into());
    let action = book(&catalog, "trip", "a").await;
    assert_eq!(steps(&action), [Left, Undone, NotDone]);
}

#[tokio::test]
async fn a_trip_whose_steps_an_operator_undoes_says_so_and_is_free_after_the_last() {
    let agency = Agency::default();
    let trip = super::keyed().step(agency.flight()).step(agency.hotel());
    let catalog = offering(onceward::Tool::from(trip).budget(Budget::new("trips", 1)));
    let mut action = book(&catalog, "trip", "a").await;
    let mut thread = action.thread().clone();
    for (step, held) in [("hotel", 1), ("flight", 0)] {
        thread
            .undo(effect(&action, step).id(), "moved")
            .await
            .unwrap();
        action.refresh().await.unwrap();
        assert!(
            action
                .text()
                .contains(&format!("the step {step} is undone"))
        );
        assert_eq!(used(&catalog).await, [held]);
    }
    assert_eq!(book(&catalog, "trip", "b").await.state(), ActionState::Done);
}

#[tokio::test(start_paused = true)]
async fn news_of_our_own_cancellation_does_not_halt_the_undoing() {
    let agency = Agency::with(&[("card", Mood::Refuses), ("cancel_hotel", Mood::Slow)]);
    let catalog = offering(agency.trip()).running(Run::Background);
    let mut action = book(&catalog, "trip", "a").await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    action.refresh().await.unwrap();
    assert!(action.text().contains("being undone"), "{}", action.text());
    let hotel = effect(&action, "hotel").id();
    let mut thread = action.thread().clone();
    thread.hear(hotel, News::failed("cancelled")).await.unwrap();
    unattended(&catalog, &mut action, WHILE).await;
    assert_eq!(steps(&action), [Undone, Undone, NotDone]);
    assert_eq!(catalog.overview().await.unwrap().alarms, 0);
}
