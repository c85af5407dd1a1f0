//! One approval covers a sequence as its card showed it.

use onceward::action::{ActionState, Actions};
use onceward::trace::StepState::{Done, NotDone, NotStarted, Undone, Waiting};
use onceward::{Approval, Budget, Catalog, Sequence, Store, Tool};
use serde_json::json;

use super::{Agency, book, effect, keyed, steps};
use crate::actions::{answer, offering};

fn gated(sequence: impl Into<Tool>) -> Tool {
    sequence.into().approval(Approval::by("finance"))
}

#[tokio::test]
async fn the_card_shows_every_step_and_one_approval_covers_them() {
    let agency = Agency::default();
    let mut action = book(&offering(gated(agency.trip())), "trip", "a").await;
    let shown = &action.requests()[0].value["steps"];
    assert_eq!(shown[0]["args"], json!({"trip": "rome"}));
    assert_eq!(shown[1]["undo"], "cancel_hotel");
    assert_eq!(shown[2]["later"], json!(["booking = results.flight.id"]));
    assert!(agency.done().is_empty());

    let state = answer(&mut action, json!({"approved": true})).await;
    assert_eq!(state, ActionState::Done);
    assert_eq!(action.data()["hotel"]["id"], "hotel-1");
    let card = effect(&action, "card");
    assert_eq!(card.intent().action.args["booking"], "flight-0");
    assert_eq!(card.intent().approvers, ["staff-1"]);
}

#[tokio::test]
async fn a_step_that_a_deploy_adds_asks_anew() {
    let agency = Agency::default();
    let store = Store::memory();
    let deploy = |sequence: Sequence| {
        let actions = Actions::new().tool(gated(sequence));
        Catalog::new(store.clone()).actions(actions).unwrap()
    };
    let short = keyed().step(agency.flight());
    let asked = book(&deploy(short.clone()), "trip", "a").await;
    let longer = deploy(short.step(agency.hotel()));
    let mut action = longer.action(asked.id()).await.unwrap();
    let state = answer(&mut action, json!({"approved": true})).await;
    assert_eq!((state, agency.done().len()), (ActionState::Waiting, 0));
    assert_eq!(action.requests()[0].value["steps"][1]["tool"], "hotel");
}

#[tokio::test]
async fn a_stricter_gate_of_a_step_still_asks_and_its_rejection_undoes() {
    let agency = Agency::default();
    let hotel = agency.hotel().approval(Approval::by("operator"));
    let trip = keyed().step(gated(agency.flight())).step(hotel);
    let catalog = offering(gated(trip.step(agency.tool("card"))));
    let mut action = book(&catalog, "trip", "a").await;
    answer(&mut action, json!({"approved": true})).await;
    assert_eq!(action.state(), ActionState::Waiting);
    assert_eq!(steps(&action), [Done, Waiting, NotStarted]);
    answer(&mut action, json!({"approved": false})).await;
    assert_eq!(steps(&action), [Undone, NotDone, NotStarted]);
}

#[tokio::test]
async fn a_step_that_is_sure_to_pass_its_budget_stops_the_first() {
    let agency = Agency::default();
    let hotel = agency.hotel().budget(Budget::new("hotels", 0));
    let trip = keyed().step(agency.flight()).step(hotel);
    let action = book(&offering(trip.into()), "trip", "a").await;
    assert_eq!(action.state(), ActionState::Refused);
    assert!(agency.done().is_empty());
}

#[test]
fn a_bad_definition_names_its_fix() {
    let agency = Agency::default();
    let flight = || agency.flight();
    let early = [("booking", "results.hotel.id")];
    let undone_undo = agency.tool("card").undo(flight(), super::booking);
    for (sequence, fix) in [
        (keyed(), "from 1 to 32 steps"),
        (keyed().step(flight()).step(flight()), "twice"),
        (keyed().step(agency.trip()), "single effect"),
        (keyed().step_with(flight(), early), "too early"),
        (
            keyed().step_with(flight(), [("seat", "args.trip")]),
            "no parameter `seat`",
        ),
        (keyed().step(undone_undo), "an undo of its own"),
    ] {
        let offered = Catalog::new(Store::memory()).actions(Actions::new().tool(sequence));
        let fault = offered.unwrap_err().to_string();
        assert!(fault.contains(fix), "{fault}");
    }
}
