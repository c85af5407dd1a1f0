//! What a sequence does next, and how an undo ends: pure functions of the fold.

use serde_json::{Map, Value};

use crate::trace::{
    Alarm, Body, EffectRecord, EffectResult, EffectState, Fold, KnownBy, Outcome, Released, Site,
    StepRecord, StepState, SubcallRecord, Tag,
};

pub(crate) enum Move {
    /// Call this step, which has this tool.
    Start(u32, String),
    /// Undo this step's effect with this tool.
    Undo(EffectRecord, String),
    /// The step has no undo.
    Leave(EffectRecord),
    End(Box<EffectResult>),
}

/// For an open sequence that waits for no step.
pub(crate) fn next_move(fold: &Fold, sequence: &EffectRecord) -> Move {
    let steps = fold.steps(sequence);
    let planned = &sequence.intent().action.steps;
    let is_cancelled = fold.is_called_off(sequence.first().site());
    let is_through =
        |step: &StepRecord| matches!(step.state, StepState::Done | StepState::AlreadyDone);
    // A cancel that comes during the last step is too late.
    let Some(stop) = steps.iter().position(|step| !is_through(step)) else {
        return Move::End(Box::new(completed(sequence, &steps)));
    };
    if steps[stop].state == StepState::NotStarted && !is_cancelled {
        return Move::Start(stop as u32, steps[stop].tool.clone());
    }
    for (step, planned) in steps.iter().zip(planned).rev() {
        let effect = step.effect.and_then(|id| fold.effect(id.tag));
        if let Some(effect) = effect.filter(|_| step.state == StepState::Done) {
            return match &planned.undo {
                Some(tool) => Move::Undo(effect, tool.clone()),
                None => Move::Leave(effect),
            };
        }
    }
    Move::End(Box::new(given_up(sequence, &steps, is_cancelled)))
}

/// What each step that is through has returned, by its name.
pub(crate) fn results(steps: &[StepRecord]) -> Value {
    let has_result = |step: &&StepRecord| step.result.is_some();
    let named = |step: &StepRecord| (step.tool.clone(), step.data.clone());
    let mut results: Map<_, _> = steps.iter().filter(has_result).map(named).collect();
    results.sort_keys();
    results.into()
}

fn completed(sequence: &EffectRecord, steps: &[StepRecord]) -> EffectResult {
    let did_any = steps.iter().any(|step| step.state == StepState::Done);
    let outcome = if did_any {
        Outcome::Done
    } else {
        Outcome::AlreadyDone
    };
    let mut result = sequence.settled(outcome, KnownBy::Runtime);
    match crate::json::storable(results(steps)) {
        Ok(data) => result.data = data,
        Err(fault) => result.reason = Some(format!("its results could not be stored: {fault}")),
    }
    result
}

fn given_up(sequence: &EffectRecord, steps: &[StepRecord], is_cancelled: bool) -> EffectResult {
    let failed = steps.iter().find(|step| step.state == StepState::NotDone);
    let (outcome, mut reason) = match failed {
        _ if is_cancelled => (Outcome::Failed, "it was cancelled.".to_owned()),
        Some(step) => (Outcome::Refused, why_not_done(step)),
        None => (
            Outcome::Refused,
            "a step was released, or news of one came late.".to_owned(),
        ),
    };
    let mut data = Map::new();
    for (state, words) in [
        (StepState::Undone, "Done and then undone"),
        (StepState::Left, "Still done, which staff are told of"),
        (StepState::AlreadyDone, "Done earlier, and left as it is"),
        (StepState::NotStarted, "Not started"),
    ] {
        let in_state = steps.iter().filter(|step| step.state == state);
        let names: Vec<_> = in_state.map(|step| step.tool.as_str()).collect();
        if !names.is_empty() {
            reason += &format!(" {words}: {}.", names.join(", "));
            data.insert(state.to_string(), names.into());
        }
    }
    data.sort_keys();
    EffectResult {
        reason: Some(reason),
        data: data.into(),
        ..sequence.settled(outcome, KnownBy::Runtime)
    }
}

/// The sequence's caller reads this, so it holds no operator's note.
fn why_not_done(step: &StepRecord) -> String {
    let tool = &step.tool;
    let ending = step.result.as_ref();
    match ending.map(|result| (result.outcome, result.reason.as_deref())) {
        Some((Outcome::Refused | Outcome::Rejected, Some(reason))) => {
            let reason = reason.trim_end().trim_end_matches('.');
            format!("the step {tool} was not done: {reason}.")
        }
        Some((Outcome::Conflict, _)) => {
            format!("the step {tool} was done earlier with other arguments.")
        }
        _ => format!("the step {tool} did not happen."),
    }
}

/// What to record of the effect whose undo has its result.
pub(crate) fn after_undo(fold: &Fold, undo: &SubcallRecord) -> Vec<Body> {
    let effect = undo.opening().effect;
    let tool = undo.first().origin().unwrap_or_default();
    let is_disputed = undo.effect(fold).is_some_and(|own| own.has_open_alarm());
    match undo.state(fold) {
        StepState::Done | StepState::AlreadyDone if !is_disputed => {
            let mut bodies = vec![undone(effect, format!("undone by {tool}"))];
            let sequence = fold.sequence_at(undo.first().site());
            if let Some(sequence) = sequence.filter(|it| has_only(fold, it, effect)) {
                bodies.push(undone(sequence.id().tag, "its steps are undone".to_owned()));
            }
            bodies
        }
        _ if is_disputed => vec![left(
            effect,
            &format!("reports of its undo {tool} disagree"),
        )],
        _ => {
            let reason = undo.result().and_then(|result| result.reason.as_deref());
            let reason = reason.map(|text| format!(": {text}")).unwrap_or_default();
            vec![left(
                effect,
                &format!("its undo {tool} was not done{reason}"),
            )]
        }
    }
}

/// Whether the sequence is done, and this is the last of its own steps that stands.
fn has_only(fold: &Fold, sequence: &EffectRecord, last: Tag) -> bool {
    let is_gone = |step: &StepRecord| {
        step.state == StepState::Undone || step.effect.is_none_or(|id| id.tag == last)
    };
    sequence.state() == EffectState::Done && fold.steps(sequence).iter().all(is_gone)
}

fn undone(effect: Tag, reason: String) -> Body {
    Body::Released(Released {
        effect,
        reason,
        undone: true,
    })
}

pub(crate) fn left(effect: Tag, why: &str) -> Body {
    Body::Alarm(Alarm {
        effect,
        message: format!("it was to be undone and is still done, since {why}"),
        takes_key_back: false,
        left: true,
        data: Value::Null,
    })
}

/// Whether an effect whose row says `done` may yet be undone, or has been since.
pub(crate) fn is_provisional(fold: &Fold, effect: &EffectRecord) -> bool {
    let sequence = fold.sequence_at(effect.first().site());
    effect.state() != EffectState::Done
        || fold.open_undo(effect).is_some()
        || sequence.is_some_and(|sequence| sequence.state().is_open())
}

/// Whether the step at this site follows one that its sequence did. Two sequences that waited then might
/// wait for each other.
pub(crate) fn may_be_waited_for(fold: &Fold, site: Site) -> bool {
    let is_step = fold
        .subcall_at(site)
        .is_some_and(|subcall| subcall.opening().step.is_some());
    let steps = fold.sequence_at(site).map(|sequence| fold.steps(&sequence));
    is_step
        && steps
            .iter()
            .flatten()
            .any(|step| step.state == StepState::Done)
}
