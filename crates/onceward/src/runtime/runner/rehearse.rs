//! Runs `intend` on an approver's edit before that is recorded. `intend` is safe to repeat, and nothing is written.

use serde_json::Value;

use super::intend::{self, Naming};
use super::place::Place;
use super::work::JobInput;
use crate::context::{Given, Stop};
use crate::graph::Kind;
use crate::request::Edits;
use crate::runtime::deploy::Plan;
use crate::runtime::process::caught;
use crate::step_error::{StepError, StepErrorKind};
use crate::trace::{About, Charge, Fold, RequestRecord, Timestamp};

/// What the edited action would take from its budgets, or why it would be refused.
///
/// Only a refusal is an error. After any other failure the runner tries again, and the approval stands.
pub(in crate::runtime) async fn rehearse_edit(
    fold: &Fold,
    plan: &Plan,
    request: &RequestRecord,
    new_edits: &Edits,
    now: Timestamp,
) -> Result<Vec<Charge>, String> {
    match caught(charges(fold, plan, request, new_edits, now)).await {
        Ok(charges) => Ok(charges),
        Err(Stop::Error(error)) if error.kind == StepErrorKind::Refusal => Err(error.message),
        Err(_) => Ok(Vec::new()),
    }
}

async fn charges(
    fold: &Fold,
    plan: &Plan,
    request: &RequestRecord,
    new_edits: &Edits,
    now: Timestamp,
) -> Result<Vec<Charge>, Stop> {
    let About::Action { edits, .. } = &request.about else {
        return Ok(Vec::new());
    };
    let mut edits = edits.clone();
    edits.extend(new_edits.clone());

    let place = Place::of(request.event());
    let call = place.call(fold);
    let tool = call.and_then(|call| plan.graph.tool(&call.tool));
    let (job, args) = match (call.zip(tool), plan.graph.get(place.node())) {
        (Some((call, tool)), _) => {
            let args = tool.arguments(&fold.trace, place.site.call, &call.args, &edits);
            let refusal = |fault| Stop::Error(StepError::refuse(format!("{fault}")));
            (&tool.job, args.map_err(refusal)?)
        }
        (None, Some(Kind::Effect(job))) => (job, Value::Null),
        _ => return Ok(Vec::new()),
    };
    let given = Given {
        turn: plan.turn.clone(),
        trace: fold.trace.clone(),
        args,
        edits,
        requests: fold.requests_at(place.site).collect(),
        progress: None,
    };
    let naming = Naming::at(
        fold,
        &place,
        job.is_background,
        &JobInput::Args(Value::Null),
        &given,
    );
    let (action, _) = intend::with_steps(job, &naming, given).await?;

    let mut charges = Vec::new();
    for budget in job.budgets.iter() {
        let mut charge = budget.charge(&action, &plan.turn).map_err(Stop::Error)?;
        charge.period = budget.period_at(now);
        charges.push(charge);
    }
    Ok(charges)
}
