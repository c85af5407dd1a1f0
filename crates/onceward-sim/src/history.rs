//! What was committed and what people did, in true time and order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use onceward::testing::internals::Recorded;
use onceward::trace::{
    AttemptEnd, Basis, Body, BudgetUse, EffectId, EffectIntent, EffectResult, Event, Failure,
    FailureKind, Input, KnownBy, Outcome, RequestId, RequestKind, RequestRecord, SleepReason,
};
use serde_json::Value;

use crate::callers::Known;
use crate::world::World;

#[derive(Default)]
pub struct History {
    pub intents: Vec<Intended>,
    pub write_offs: Vec<WriteOff>,
    pub answers: Vec<Given>,
    /// Each approval request that a person rejected, with its thread and the serial of that.
    pub rejections: Vec<(usize, RequestRecord, u64)>,
    /// Each commit's thread and first `seq`.
    pub commits: BTreeSet<(usize, u64)>,
    /// The serial of each cancel, by thread and turn.
    pub cancels: BTreeMap<(usize, u32), u64>,
    pub actions: Vec<Known>,
    /// The effects of each action of which a caller was told that it is not done.
    pub told_not_done: BTreeSet<EffectId>,
    /// Each `failed` that a person answered, with its serial.
    pub called_failed: Vec<(EffectId, u64)>,
    /// The idempotency key of each look-up, with the serial of its start.
    pub look_ups: Vec<(String, u64)>,
    /// From its acknowledgement until someone sets out to lift it. It may cover one tenant only.
    pub hold: Option<Option<&'static str>>,
    /// Someone is setting or lifting a hold, or one may be in force.
    pub is_holding: bool,
}

/// A committed intent.
#[derive(Clone)]
pub struct Intended {
    pub effect: EffectId,
    pub thread: usize,
    pub seq: u64,
    pub attempt: u32,
    pub key: (String, String),
    pub process: usize,
    pub serial: u64,
    pub at: Duration,
}

/// Someone's recorded word that an effect's attempts so far do not count: `retry`, `failed`, or a release.
pub struct WriteOff {
    pub effect: EffectId,
    pub is_release: bool,
    pub process: usize,
    pub serial: u64,
    pub at: Duration,
}

/// An answer as a person gave it.
pub struct Given {
    pub request: RequestId,
    pub user: String,
    pub may_answer: bool,
    /// The request's value, as they saw it.
    pub shown: Value,
    pub value: Value,
    /// They were told that nothing was recorded.
    pub was_refused: bool,
}

pub fn committed(world: &World, process: usize, thread: &Recorded, seq: u64) {
    let mut history = world.history.lock();
    history.commits.insert((thread.number, seq));
    for event in thread.trace().since(seq) {
        world.tell(|| describe(process, thread, event));
        path_of(event)
            .into_iter()
            .for_each(|path| world.count(path));
        let serial = world.serial();
        let id = |tag| EffectId::new(thread.id(), tag);
        let write_off = |effect, is_release| WriteOff {
            effect,
            is_release,
            process,
            serial,
            at: world.now(),
        };
        match &event.body {
            Body::EffectIntent(EffectIntent {
                effect,
                attempt,
                action,
                ..
            }) => {
                if history
                    .hold
                    .is_some_and(|held| held.is_none_or(|tenant| tenant == thread.opened().tenant))
                {
                    world.violate(format_args!(
                        "t{} recorded an intent during a hold",
                        thread.number
                    ));
                }
                history.intents.push(Intended {
                    effect: id(*effect),
                    thread: thread.number,
                    seq: event.seq,
                    attempt: *attempt,
                    key: (action.kind.clone(), action.key.clone()),
                    process,
                    serial,
                    at: world.now(),
                });
            }
            Body::Input(Input {
                request: Some(tag),
                value,
                ..
            }) => {
                let asked = thread.requests().find(|request| request.tag == *tag);
                let effect = asked.as_ref().and_then(RequestRecord::effect);
                if let Some(asked) = asked.filter(is_rejected_card) {
                    history.rejections.push((thread.number, asked, serial));
                }
                match (effect, value["outcome"].as_str()) {
                    (Some(effect), Some("retry")) => {
                        history.write_offs.push(write_off(effect, false))
                    }
                    (Some(effect), Some("failed")) => history.called_failed.push((effect, serial)),
                    _ => {}
                }
            }
            Body::EffectResult(EffectResult {
                effect: Some(tag),
                outcome: Outcome::Failed,
                ..
            }) if event.actor.is_some() => {
                history.write_offs.push(write_off(id(*tag), false));
            }
            Body::Cancelled(_) => {
                history.cancels.insert((thread.number, event.turn), serial);
            }
            Body::Released(released) => history
                .write_offs
                .push(write_off(id(released.effect), true)),
            _ => {}
        }
    }
}

fn is_rejected_card(request: &RequestRecord) -> bool {
    request.kind == RequestKind::Approval && request.decision().is_some_and(|vote| vote.rejects())
}

fn describe(process: usize, thread: &Recorded, event: &Event) -> String {
    let mut body = serde_json::to_value(&event.body).unwrap_or_default();
    let mut body = body
        .as_object_mut()
        .and_then(|kind| kind.values_mut().next())
        .map(Value::take)
        .unwrap_or_default();
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|name, _| !["expects", "about", "usage", "model"].contains(&name.as_str()));
    }
    let call = event
        .call
        .map(|call| format!(" {call}"))
        .unwrap_or_default();
    let actor = event
        .actor
        .as_ref()
        .map(|actor| format!(" by {actor}"))
        .unwrap_or_default();
    format!(
        "p{process} commits t{} {event}{call}{actor} {:.400}",
        thread.number,
        body.to_string()
    )
}

/// The way through the runtime that this event shows.
fn path_of(event: &Event) -> Option<&'static str> {
    Some(match &event.body {
        Body::EffectIntent(intent) => match intent.basis {
            Basis::First => "attempt: first",
            Basis::NotTaken => "attempt: after none was taken",
            Basis::KeyWindow => "attempt: within the key's window",
            Basis::Settled => "attempt: after settling",
            Basis::Custom => "attempt: by a custom recovery",
            _ => "attempt: by a person's decision",
        },
        Body::EffectResult(result) => match (result.outcome, result.known_by) {
            (Outcome::Done, KnownBy::Reply) => "done: by reply",
            (Outcome::Done, KnownBy::LookUp) => "done: by look-up",
            (Outcome::Done, KnownBy::Report) if event.actor.is_some() => "done: by webhook",
            (Outcome::Done, KnownBy::Report) => "done: by a worker that had lost the thread",
            (Outcome::Done, _) => "done: by a person",
            (Outcome::AlreadyDone, _) => "not sent: already done",
            (Outcome::Conflict, _) => "not sent: conflict",
            (Outcome::Rejected, _) => "not sent: rejected",
            _ if result.over_budget.is_some() => "not sent: over budget",
            (Outcome::Refused, KnownBy::Runtime) => "not sent: refused by intend",
            (Outcome::Refused, KnownBy::LookUp) => "refused: by look-up",
            (Outcome::Refused, _) => "refused: by reply",
            (_, KnownBy::Person) => "failed: by a person",
            (_, KnownBy::Report) => "failed: by webhook",
            _ => "failed: cancelled before it was taken",
        },
        Body::Request(request) => match request.kind {
            _ if request.lapsed => "request: after an approval ran out",
            _ if request.rejection.is_some() => "request: after a rejection",
            _ if request.budgets.iter().any(BudgetUse::is_over) => "request: past a budget",
            RequestKind::Approval if request.quorum > 1 => "request: approval by a quorum",
            RequestKind::Approval => "request: approval",
            RequestKind::Reconcile => "request: reconcile",
            RequestKind::Interrupt => "request: interrupt",
            _ => "request: question",
        },
        Body::Input(input) if input.value.get("tool").is_some() => "action: a try opened",
        Body::Input(input) if input.value.get("args").is_some() => "request: edited",
        Body::Child(child) if child.background => "team: a background call",
        Body::Child(_) => "team: a child started",
        Body::ChildRequest(_) => "team: a request was passed up",
        Body::Handoff(_) => "team: a handoff",
        Body::Queued(queued) if queued.input.background.is_some() => "team: an outcome came back",
        Body::Queued(_) => "team: a message was queued",
        Body::Withdrawn(_) => "request: withdrawn",
        Body::Expired(_) => "request: expired",
        Body::Sleep(sleep) => match sleep.reason {
            SleepReason::Hold => "sleep: hold",
            SleepReason::Key => "sleep: key taken",
            SleepReason::Sibling(_) => "sleep: equal call",
            _ => "sleep: timer",
        },
        Body::Report(report) if report.note.end == AttemptEnd::Pending => "effect: pending",
        Body::Report(_) => "effect: late report",
        Body::EffectLookUp(_) => "effect: look-up settled nothing",
        Body::Alarm(alarm) if alarm.left => "undo: the effect is left",
        Body::Alarm(_) => "effect: alarm",
        Body::Subcall(subcall) if subcall.step.is_some() => "sequence: a step began",
        Body::Subcall(_) if event.actor.is_some() => "undo: by an operator",
        Body::Subcall(_) => "undo: by a sequence",
        Body::KeptNews(_) => "effect: news was kept",
        Body::Released(released) if released.undone => "undo: done",
        Body::Released(_) => "effect: released",
        Body::Failure(Failure {
            kind: FailureKind::Parked,
            ..
        }) => "turn: parked",
        Body::Finished(_) => "turn: finished",
        Body::Cancelled(_) => "turn: cancelled",
        _ => return None,
    })
}
