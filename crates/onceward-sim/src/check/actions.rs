//! Actions: one for equal submissions, a retry only of what did not happen, and no false "not done".
//!
//! These read the events and the bank's books, and not the runtime's own account of an action.

use std::collections::BTreeMap;
use std::time::Duration;

use onceward::Catalog;
use onceward::action::{AGENT, Action, ActionState};
use onceward::testing::internals::Recorded;
use onceward::trace::{Body, EffectId, Event, Input, Outcome, RequestKind, Timestamp};
use serde_json::{Value, json};

use super::Checked;
use super::told::{acknowledged, stored};
use crate::agents::HOST;
use crate::bank::Status;
use crate::world::World;

/// One turn of an action's thread.
pub struct Try<'a> {
    thread: &'a Recorded,
    input: &'a Event,
    submitted: &'a Value,
}

/// What the events say of a try's effect.
#[derive(PartialEq)]
enum Effect {
    /// It has none, or one that did not happen or was released.
    Void,
    Open,
    Done,
}

impl<'a> Try<'a> {
    pub fn all(thread: &'a Recorded) -> Vec<Self> {
        let is_action = thread.opened().agent == AGENT;
        let as_try = |input: &'a Event| {
            let Input { value, request, .. } = input.get()?;
            (is_action && request.is_none()).then_some(Self {
                thread,
                input,
                submitted: value,
            })
        };
        thread.trace().iter().filter_map(as_try).collect()
    }

    pub fn turn(&self) -> u32 {
        self.input.turn
    }

    pub fn first_turn(&self) -> u32 {
        let retry_of = self.submitted["retry_of"].as_u64();
        retry_of.map_or(self.turn(), |turn| turn as u32)
    }

    fn name(&self) -> String {
        format!("turn {} of t{}", self.turn(), self.thread.number)
    }

    fn identity(&self) -> String {
        let opened = self.thread.opened();
        let fields = ["tool", "args", "scope"].map(|field| &self.submitted[field]);
        json!([opened.tenant, opened.owner, fields]).to_string()
    }

    fn events(&self) -> impl Iterator<Item = &'a Event> {
        let turn = self.turn();
        let events = self.thread.trace().iter();
        events.filter(move |event| event.turn == turn)
    }

    /// The first `seq` of the commit that opened it, which may cancel the turn before.
    fn commit_start(&self, world: &World) -> u64 {
        let commits = &world.history.lock().commits;
        let start = commits
            .range(..=(self.thread.number, self.input.seq))
            .next_back();
        start.map_or(0, |(_, seq)| *seq)
    }

    fn is_bare_proposal(&self) -> bool {
        let is_card = |event: &Event| match &event.body {
            Body::Request(request) => request.kind == RequestKind::Approval,
            _ => false,
        };
        self.submitted["proposed"] == true && !self.events().any(is_card)
    }

    fn effect_before(&self, seq: u64) -> Effect {
        let mut effect = Effect::Void;
        for event in self.events().filter(|event| event.seq < seq) {
            effect = match &event.body {
                Body::EffectIntent(_) => Effect::Open,
                Body::EffectResult(result) if result.outcome == Outcome::Done => Effect::Done,
                Body::Alarm(alarm) if alarm.takes_key_back => Effect::Done,
                Body::EffectResult(_) | Body::Released(_) => Effect::Void,
                _ => effect,
            };
        }
        effect
    }

    /// When it ended, if that was before this `seq`.
    fn end_before(&self, seq: u64) -> Option<Timestamp> {
        let is_end = |event: &&Event| {
            let ends = matches!(
                event.body,
                Body::EffectResult(_) | Body::ToolOutput(_) | Body::Cancelled(_)
            );
            ends && self.effect_before(event.seq + 1) != Effect::Open
        };
        let mut events = self.events().filter(|event| event.seq < seq);
        events.find(is_end).map(|event| event.time)
    }
}

/// An equal submission starts anew only with no scope, and once the window after the last has passed.
pub fn equal_submissions_are_one_action(world: &World, threads: &[Recorded]) -> Checked {
    let mut latest = BTreeMap::<String, Try<'_>>::new();
    for this in threads.iter().flat_map(Try::all) {
        if this.submitted["repeatable"] == true || this.is_bare_proposal() {
            continue;
        }
        if let Some(earlier) = latest.get(&this.identity())
            && this.first_turn() == this.turn()
        {
            ensure!(
                may_start_anew(world, earlier, &this),
                "{} started anew what {} was the action for",
                this.name(),
                earlier.name()
            );
            world.count("action: an equal submission started anew");
        }
        latest.insert(this.identity(), this);
    }
    Ok(())
}

fn may_start_anew(world: &World, earlier: &Try<'_>, later: &Try<'_>) -> bool {
    if earlier.thread.number != later.thread.number {
        return earlier.thread.is_erased;
    }
    let has_passed =
        |end| later.input.time.since(end) + world.plan.skew >= world.plan.repeat_window;
    later.submitted["scope"].is_null()
        && earlier
            .end_before(later.commit_start(world))
            .is_some_and(has_passed)
}

/// A retry opens, and first sends, only while every try before it is over and void. A proposal sends
/// only by way of a card.
pub fn tries_are_allowed(world: &World, thread: &Recorded) -> Checked {
    let tries = Try::all(thread);
    for (place, this) in tries.iter().enumerate() {
        let is_intent = |event: &&Event| matches!(event.body, Body::EffectIntent(_));
        let first_intent = this.events().find(is_intent);
        ensure!(
            first_intent.is_none() || !this.is_bare_proposal(),
            "{} was only proposed, and was sent with no card",
            this.name()
        );
        let is_same_action = |earlier: &&Try<'_>| earlier.first_turn() == this.first_turn();
        for earlier in tries[..place].iter().filter(is_same_action) {
            world.count("action: a retry followed a try");
            ensure!(
                earlier.end_before(this.commit_start(world)).is_some(),
                "{} retried an action that was not over",
                this.name()
            );
            for event in [Some(this.input), first_intent].into_iter().flatten() {
                ensure!(
                    earlier.effect_before(event.seq) == Effect::Void,
                    "{} went on with {event}, though {} was done or in doubt",
                    this.name(),
                    earlier.name()
                );
            }
        }
    }
    Ok(())
}

/// Runs as a call returns an action.
pub fn action_told(world: &World, told: &Action) -> Checked {
    acknowledged(world, told.thread(), &told.thread().opened().owner, None)?;
    let thread = stored(world, told.thread())?;
    let seen = told.thread().trace().len();
    let is_of_told = |one: &Try<'_>| {
        let action = told.thread().action_of_turn(one.turn());
        action.is_some_and(|action| action.id() == told.id())
    };
    let mut tries = Try::all(&thread);
    tries.retain(is_of_told);
    let has = |effect| tries.iter().any(|one| one.effect_before(seen) == effect);

    let (state, text) = (told.state(), told.text());
    let says_not_done = text.starts_with("Not done")
        || state.is_over() && !matches!(state, ActionState::Done | ActionState::AlreadyDone);
    ensure!(
        !says_not_done || !(has(Effect::Open) || has(Effect::Done)),
        "t{} was told {state}, {text:?}, of an action that was done or may be",
        thread.number
    );
    if says_not_done {
        let turns: Vec<_> = tries.iter().map(Try::turn).collect();
        let mut effects = told.thread().effects();
        effects.retain(|effect| effect.events().any(|event| turns.contains(&event.turn)));
        let told_not_done = &mut world.history.lock().told_not_done;
        told_not_done.extend(effects.iter().map(|effect| effect.id()));
    }
    Ok(())
}

/// What a caller was told is not done was not paid, unless a person or the bank had said so.
pub fn not_done_is_true(world: &World) -> Checked {
    let books = world.books.lock();
    let history = world.history.lock();
    let is_written_off = |id: EffectId| history.write_offs.iter().any(|off| off.effect == id);
    for (receipt, entry) in books.iter().enumerate() {
        let effect = entry.intent.effect;
        ensure!(
            entry.status != Status::Paid
                || !history.told_not_done.contains(&effect)
                || is_written_off(effect),
            "a caller was told that r{receipt} is not done, and the bank paid it"
        );
    }
    Ok(())
}

/// In the end each action is over, with nobody coming back for it, and its host has a notice of that.
pub async fn all_end_and_are_told(world: &World, threads: &[Recorded]) -> Checked {
    let catalog = Catalog::new(world.database.store());
    let notices = catalog.take_notices(HOST, u32::MAX, Duration::MAX).await;
    let notices = notices.map_err(|error| error.to_string())?;
    for recorded in threads.iter().filter(|thread| !thread.is_erased) {
        let tries = Try::all(recorded);
        if tries.is_empty() {
            continue;
        }
        let thread = catalog.thread(recorded.id()).await;
        let thread = thread.map_err(|error| error.to_string())?;
        // Nobody here acknowledges an alarm, and one may leave an action in doubt.
        if thread
            .effects()
            .iter()
            .any(|effect| effect.has_open_alarm())
        {
            continue;
        }
        for one in tries.iter().filter(|one| !one.is_bare_proposal()) {
            let action = thread.action_of_turn(one.turn());
            let is_told = notices
                .iter()
                .any(|notice| notice.thread() == thread.id() && notice.seq() == one.input.seq);
            let is_over = action.is_some_and(|action| action.is_over());
            ensure!(is_over, "{} never came to an end", one.name());
            ensure!(is_told, "no notice says that {} is over", one.name());
        }
    }
    Ok(())
}
