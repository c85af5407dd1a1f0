//! A sequence's steps as its card shows them, and whether a step is still what was shown.

use super::intend::{Naming, action_of};
use super::work::{Intended, OfStep};
use crate::context::{Given, Stop};
use crate::request::Gate;
use crate::step_error::{StepError, StepErrorKind};
use crate::tool::SequenceStep;
use crate::trace::{Action, Charge, PlannedStep, Timestamp};
use crate::turn::Turn;

pub(super) async fn of_step(
    step: &SequenceStep,
    sequence: &Action,
    given: &Given,
) -> Result<PlannedStep, Stop> {
    let args = step.arguments(sequence, &given.turn, None);
    let mut action = Action {
        args: args.map_err(|error| naming_step(step, error))?,
        ..Action::default()
    };
    if step.can_intend_early() {
        let args = step.tool.made_arguments(&action.args);
        let given = Given {
            args: args.map_err(|error| naming_step(step, error))?,
            edits: Default::default(),
            requests: Vec::new(),
            ..given.clone()
        };
        let naming = Naming::of_step(step, sequence);
        match action_of(&step.tool.job, &naming, given).await {
            Ok((intended, _)) => action = intended,
            // It asks its question when its turn comes.
            Err(Stop::Interrupt(_)) => {}
            Err(Stop::Error(error)) => return Err(naming_step(step, error)),
        }
    }
    Ok(planned(step, action))
}

fn planned(step: &SequenceStep, action: Action) -> PlannedStep {
    PlannedStep {
        tool: step.name().to_owned(),
        action,
        later: step.later(),
        undo: step.tool.undone_by().map(|undo| undo.spec.name.clone()),
    }
}

fn naming_step(step: &SequenceStep, mut error: StepError) -> Stop {
    error.message = format!("the step {}: {}", step.name(), error.message);
    Stop::Error(error)
}

/// What a step that is known in full will take from its budgets.
pub(super) fn charges(
    step: &SequenceStep,
    planned: &PlannedStep,
    turn: &Turn,
    now: Timestamp,
) -> Result<Vec<Charge>, Stop> {
    let mut charges = Vec::new();
    for budget in step.tool.budgets().iter().filter(|_| planned.is_exact()) {
        let charge = budget.charge(&planned.action, turn);
        let mut charge = charge.map_err(|error| naming_step(step, error))?;
        charge.period = budget.period_at(now);
        charges.push(charge);
    }
    Ok(charges)
}

/// Lets the sequence's approval cover a step that is as it was shown. Any other goes before the sequence's gate.
pub(super) async fn bind_to_approval(
    intended: &mut Intended,
    of: &OfStep,
    given: &Given,
) -> Result<(), Stop> {
    let begun = of.sequence.intent();
    let shown = &begun.action.steps[of.index];
    let now = if shown.is_exact() && of.step.later().is_empty() {
        planned(&of.step, intended.action.clone())
    } else {
        match of_step(&of.step, &begun.action, given).await {
            // Its real `intend` has just passed, so this refusal is only a change.
            Err(Stop::Error(error)) if error.kind == StepErrorKind::Refusal => {
                planned(&of.step, Action::default())
            }
            other => other?,
        }
    };
    if now.covered() == shown.covered() {
        intended.approvers = begun.approvers.clone();
        let card = of.card.as_ref().filter(|_| shown.is_exact());
        let is_covered = |gate: &mut Gate| card.is_some_and(|card| gate.is_no_stricter_than(card));
        intended.gate.take_if(is_covered);
        return Ok(());
    }
    let Some(approval) = &of.approval else {
        return Ok(());
    };
    let mut changed = begun.action.clone();
    changed.steps[of.index] = now;
    let gate = if begun.approvers.is_empty() {
        approval.gate(&changed, &given.turn)
    } else {
        approval.forced_gate(&changed, &given.turn)
    };
    let Some(gate) = gate.map_err(Stop::Error)? else {
        return Ok(());
    };
    if intended
        .gate
        .as_ref()
        .is_some_and(|own| !own.is_within(&gate))
    {
        let fault =
            "it has changed since its sequence began, and no one request can meet both gates";
        return Err(Stop::Error(StepError::refuse(fault)));
    }
    intended.gate = Some(gate.for_changed_step(of.step.name()));
    Ok(())
}
