//! Children, handoffs, queues and background actions, read from the events of all threads.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use onceward::Catalog;
use onceward::testing::internals::Recorded;
use onceward::trace::{
    Body, Child, EffectRecord, Event, Input, Queued, State, ThreadId, ToolOutput,
};
use serde_json::json;

use super::Checked;
use crate::team::{MAX_HANDOFFS, STOP, ancestry, root_of};
use crate::world::World;

pub async fn all(world: &World, threads: &[Recorded]) -> Checked {
    for thread in threads {
        let of_thread = |fault| format!("t{}: {fault}", thread.number);
        queue_is_in_order(thread).map_err(of_thread)?;
        handoffs_hold(thread).map_err(of_thread)?;
        has_its_parent(threads, thread).map_err(of_thread)?;
        sends_nothing_after_a_cancel(world, threads, thread).map_err(of_thread)?;
        if thread.is_erased {
            continue;
        }
        for event in thread.trace().iter() {
            let checked = match event.get::<Child>() {
                Some(child) if child.background => {
                    outcome_came_once(world, thread, child.thread).await
                }
                Some(child) => result_came_once(threads, thread, event, child),
                None => Ok(()),
            };
            checked.map_err(|fault| of_thread(format!("{event}: {fault}")))?;
        }
    }
    Ok(())
}

fn openings(thread: &Recorded) -> impl Iterator<Item = &Input> {
    let inputs = thread.trace().by_type::<Input>();
    inputs.filter(|input| input.request.is_none())
}

fn says_stop(input: &Input) -> bool {
    let text = input.value.as_str();
    text.is_some_and(|text| text.ends_with(STOP))
}

fn queue_is_in_order(thread: &Recorded) -> Checked {
    let mut queue = VecDeque::new();
    for event in thread.trace().iter() {
        match &event.body {
            Body::Queued(queued) => queue.push_back(&queued.input),
            Body::Input(input) if input.request.is_none() && !says_stop(input) => {
                let first = queue.pop_front();
                ensure!(
                    first.is_none_or(|first| first.value == input.value),
                    "{event} went before an input that was queued"
                );
                ensure!(
                    first.and_then(|first| first.background.as_ref()) == input.background.as_ref(),
                    "{event} is not the outcome that was queued"
                );
            }
            _ => {}
        }
    }
    let is_served = queue.is_empty() || thread.is_erased;
    ensure!(is_served, "a queued input opened no turn");
    Ok(())
}

/// Each reply is by the model of the agent that was last handed the thread, in whatever turn.
fn handoffs_hold(thread: &Recorded) -> Checked {
    let mut agent = &thread.opened().agent;
    let mut by_turn = BTreeMap::<u32, u32>::new();
    for event in thread.trace().iter() {
        match &event.body {
            Body::Handoff(handoff) => {
                agent = &handoff.agent;
                let count = by_turn.entry(event.turn).or_default();
                *count += 1;
                ensure!(*count <= MAX_HANDOFFS, "{event} is past the limit");
            }
            Body::ModelOutput(output) => ensure!(
                output.model.as_ref().is_none_or(|model| model == agent),
                "{event} is by {:?}, and `{agent}` has the thread",
                output.model
            ),
            _ => {}
        }
    }
    Ok(())
}

fn has_its_parent(threads: &[Recorded], thread: &Recorded) -> Checked {
    if thread.opened().parent.is_none() {
        return Ok(());
    }
    let root = root_of(threads, thread);
    ensure!(root.number != thread.number, "no call started this child");
    let whose = |thread: &Recorded| {
        let opened = thread.opened();
        json!([opened.tenant, opened.owner, opened.metadata])
    };
    ensure!(whose(thread) == whose(root), "it is not its root's owner's");
    let twins = threads.iter().filter(|other| other.id() == thread.id());
    ensure!(twins.count() == 1, "it was opened again after its erasure");

    // An alarm keeps a thread, and a new thread with the root's id takes over what is left of the old one.
    let has_alarm = thread
        .effects()
        .iter()
        .any(|effect| effect.alarms().next().is_some());
    let is_reborn = threads[root.number + 1..]
        .iter()
        .any(|other| other.id() == root.id());
    ensure!(
        thread.is_erased || !root.is_erased || has_alarm || is_reborn,
        "it outlives its root t{}",
        root.number
    );
    Ok(())
}

/// A stalled process may send long after it has last looked. But what it prepares after a cancel, it must not send.
fn sends_nothing_after_a_cancel(world: &World, threads: &[Recorded], thread: &Recorded) -> Checked {
    let history = world.history.lock();
    let prepared_at = |effect: &EffectRecord| effect.intent().action.facts.as_u64();
    let latest = thread.effects().iter().filter_map(prepared_at).max();
    for link in ancestry(threads, thread) {
        let cancel = history.cancels.get(&(link.parent.number, link.turn));
        if let Some(cancelled_at) = cancel.filter(|_| !link.is_background) {
            world.count("team: a cancel came from above");
            ensure!(
                latest < Some(*cancelled_at),
                "it began an effect after t{} was cancelled",
                link.parent.number
            );
        }
    }
    Ok(())
}

fn result_came_once(
    threads: &[Recorded],
    parent: &Recorded,
    call: &Event,
    start: &Child,
) -> Checked {
    let of_call = || {
        let events = parent.trace().iter();
        events.filter(|event| event.call == call.call)
    };
    let starts = of_call().filter_map(Event::get::<Child>).count();
    ensure!(starts == 1, "its call started {starts} children");
    let child = threads.iter().find(|thread| thread.id() == start.thread);
    let child = child.ok_or("the child never started")?;
    let inputs: Vec<_> = openings(child).map(|input| &input.value).collect();
    ensure!(inputs == [&start.input], "the child ran on {inputs:?}");

    let outputs: Vec<_> = of_call().filter_map(Event::get::<ToolOutput>).collect();
    ensure!(outputs.len() == 1, "it has {} results", outputs.len());
    if let (State::Finished, Some(answer)) = (child.state(), child.trace().text()) {
        ensure!(
            outputs[0].data == answer,
            "the child answered {answer:?}, and its result is {:?}",
            outputs[0]
        );
    }
    Ok(())
}

/// Late news can change an outcome, so the thread hears of each change, and in the end of the truth.
async fn outcome_came_once(world: &World, parent: &Recorded, id: ThreadId) -> Checked {
    let queued = parent.trace().by_type::<Queued>();
    let mut outcomes: Vec<_> = queued
        .filter_map(|queued| queued.input.background.as_deref())
        .collect();
    outcomes.retain(|outcome| outcome.thread == id);
    let told: Vec<_> = outcomes
        .iter()
        .map(|outcome| (json!(outcome)["turn"].as_u64(), outcome.state.as_str()))
        .collect();
    ensure!(
        told.windows(2).all(|pair| pair[0] != pair[1]),
        "an outcome came twice: {told:?}"
    );

    // A cancel may have come before the action was submitted, or retention after it.
    let Ok(thread) = Catalog::new(world.database.store()).thread(id).await else {
        return Ok(());
    };
    let tries = thread.trace().turn();
    let told_tries: BTreeSet<_> = told.iter().map(|(turn, _)| turn).collect();
    ensure!(
        told_tries.len() == tries as usize,
        "the action had {tries} tries, and the thread was told {told:?}"
    );
    let action = thread.action_of_turn(tries).ok_or("it is no action")?;
    ensure!(
        told.last().map(|(_, state)| *state) == Some(action.state().as_str()),
        "the action is {}, and the thread was told {told:?}",
        action.state()
    );
    Ok(())
}
