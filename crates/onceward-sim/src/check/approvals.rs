//! What reached the bank against what people saw and said.

use onceward::testing::internals::Recorded;
use onceward::trace::{Body, EffectIntent, Event, RequestKind, RequestRecord, RequestState, Vote};
use serde_json::json;

use super::Checked;
use crate::agents::Order;
use crate::bank::Entry;
use crate::history::{Given, Intended};
use crate::plan::Keying;
use crate::world::World;

fn is_vote(given: &Given, request: &RequestRecord, vote: Vote<'_>) -> bool {
    given.request == request.id() && given.user == vote.user && given.value == *vote.value
}

/// Every recorded answer was given by someone who may, in time, and who was not told otherwise.
pub fn answers_are_genuine(world: &World, thread: &Recorded) -> Checked {
    let answers = &world.history.lock().answers;
    for request in thread.requests() {
        let name = || {
            format!(
                "the request at {} of t{}",
                request.event().seq,
                thread.number
            )
        };
        for vote in request.votes() {
            let is_genuine = |given: &Given| {
                is_vote(given, &request, vote) && given.may_answer && !given.was_refused
            };
            ensure!(
                answers.iter().any(is_genuine),
                "{} has an answer by {} that was, or had to be, refused",
                name(),
                vote.user
            );
            ensure!(
                request.expires_at().is_none_or(|end| vote.time <= end),
                "{} was answered after its expiry",
                name()
            );
        }
        let ends = thread.trace().iter().filter(|event| match &event.body {
            Body::Input(input) => input.request == Some(request.tag) && input.decides,
            Body::Expired(expired) => expired.request == request.tag,
            _ => false,
        });
        ensure!(ends.count() <= 1, "{} was decided twice", name());
        ensure!(
            request.state() != RequestState::Open || thread.is_erased,
            "{} outlives its turn",
            name()
        );
    }
    Ok(())
}

/// Each request to the bank has an approval of exactly its action, which no other effect has spent.
pub fn everything_approved(world: &World, threads: &[Recorded]) -> Checked {
    let (books, history, fleet) = (world.books.lock(), world.history.lock(), world.fleet.lock());
    for (receipt, entry) in books.iter().enumerate() {
        let first = history
            .intents
            .iter()
            .find(|intent| intent.effect == entry.intent.effect)
            .unwrap_or(&entry.intent);
        let deploy = fleet.members[first.process].deploy;
        let quorum =
            world.plan.services[entry.service].quorum(deploy, entry.order.amount_cents) as usize;
        let thread = &threads[first.thread];
        let intent = thread
            .trace()
            .get(first.seq)
            .ok_or("an intent has left its trace")?;
        let is_here = |event: &Event| {
            event.seq < intent.seq
                && (event.turn, event.step, event.call) == (intent.turn, intent.step, intent.call)
        };
        let is_second = thread
            .trace()
            .iter()
            .any(|event| is_here(event) && event.get::<EffectIntent>().is_some());
        ensure!(
            !is_second,
            "r{receipt} is a second effect of one step or call"
        );
        let request = card_before(thread, intent);
        ensure!(
            request.iter().all(|request| request
                .decision()
                .is_some_and(|vote| vote.value["approved"] == true)),
            "r{receipt} was sent, though its approval was not granted"
        );
        let approvers = request.map_or(0, |request| approvers(&history.answers, &request, entry));
        ensure!(
            approvers >= quorum,
            "r{receipt} ({:?}) needed {quorum} approvals of it, and had {approvers}",
            entry.order
        );
    }
    Ok(())
}

/// The latest approval request of an intent's step or call.
pub(super) fn card_before(thread: &Recorded, intent: &Event) -> Option<RequestRecord> {
    let place = |event: &Event| (event.turn, event.step, event.call);
    let is_card = |request: &RequestRecord| {
        let asked = request.event();
        request.kind == RequestKind::Approval
            && asked.seq < intent.seq
            && place(asked) == place(intent)
    };
    thread.requests().filter(is_card).last()
}

/// Each effect's first intent, with its thread and its event.
pub(super) fn first_intents<'a>(
    world: &World,
    threads: &'a [Recorded],
) -> Vec<(Intended, &'a Recorded, &'a Event)> {
    let history = world.history.lock();
    let with_event = |intent: &Intended| {
        let thread = &threads[intent.thread];
        Some((intent.clone(), thread, thread.trace().get(intent.seq)?))
    };
    let firsts = history.intents.iter().filter(|intent| intent.attempt == 1);
    firsts.filter_map(with_event).collect()
}

/// After a rejection of a business key, only someone who was shown that rejection lets the key be sent.
pub fn rejections_stick(world: &World, threads: &[Recorded]) -> Checked {
    for (intent, thread, event) in first_intents(world, threads) {
        let (kind, key) = &intent.key;
        if world.plan.service(kind).keying != Keying::Order {
            continue;
        }
        let history = world.history.lock();
        let latest = history
            .rejections
            .iter()
            .rfind(|(number, rejected, serial)| {
                let is_of_tenant = threads[*number].opened().tenant == thread.opened().tenant;
                let is_of_key = rejected.value["kind"] == *kind && rejected.value["key"] == *key;
                *serial < intent.serial && is_of_tenant && is_of_key
            });
        let Some((_, rejected, _)) = latest else {
            continue;
        };
        let shown = card_before(thread, event).and_then(|card| card.rejection.clone());
        ensure!(
            shown.is_some_and(|shown| shown.request == rejected.id()),
            "t{} sent {key} after a rejection that no approver was shown",
            thread.number
        );
        world.count("attempt: approved after a rejection");
    }
    Ok(())
}

/// Where a gate applies, the first intent comes while its approval is valid.
pub fn none_is_too_old(world: &World, threads: &[Recorded]) -> Checked {
    for (intent, thread, event) in first_intents(world, threads) {
        let service = world.plan.service(&intent.key.0);
        let Some(valid_for) = service.gate.and_then(|gate| gate.valid_for) else {
            continue;
        };
        let deploy = world.fleet.lock().members[intent.process].deploy;
        let is_gated = service.quorum(deploy, order_in(event)?.amount_cents) > 0;
        let card = card_before(thread, event);
        let approved_at = card.and_then(|card| Some(card.decision()?.time));
        ensure!(
            !is_gated || approved_at.is_some_and(|time| event.time <= time + valid_for),
            "t{} sent {} on an approval that had run out",
            thread.number,
            intent.key.1
        );
    }
    Ok(())
}

pub(super) fn order_in(intent: &Event) -> Result<Order, &'static str> {
    let order = intent
        .get::<EffectIntent>()
        .and_then(|intent| intent.action.args().ok());
    order.ok_or("an intent has no order")
}

fn approvers(answers: &[Given], request: &RequestRecord, entry: &Entry) -> usize {
    let approves = |given: &&Given| {
        let mut args = given.shown["args"].clone();
        if let Some(amount) = given.value["args"].get("amount_cents") {
            args["amount_cents"] = amount.clone();
        }
        given.value["approved"] == true && args == json!(entry.order)
    };
    let recorded = answers
        .iter()
        .filter(|given| request.votes().any(|vote| is_vote(given, request, vote)));
    recorded
        .filter(approves)
        .map(|given| &given.user)
        .collect::<std::collections::BTreeSet<_>>()
        .len()
}
