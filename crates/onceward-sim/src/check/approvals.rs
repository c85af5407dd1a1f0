//! What reached the bank against what people saw and said.

use onceward::testing::internals::Recorded;
use onceward::trace::{Body, EffectIntent, Event, RequestKind, RequestRecord, RequestState, Vote};
use serde_json::json;

use super::Checked;
use crate::bank::Entry;
use crate::history::Given;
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
        let request = thread
            .requests()
            .filter(|request| request.kind == RequestKind::Approval && is_here(request.event()))
            .last();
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
