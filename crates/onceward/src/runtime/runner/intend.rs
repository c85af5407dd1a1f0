//! The task that makes an action, and finds its charges and its gate.

use serde_json::Value;
use tracing::Span;

use super::place::Place;
use super::work::{Done, Intended, PlannedJob, Task};
use crate::context::{Given, Stop};
use crate::effect::{AnyEffect, Intent, Keying};
use crate::request::{Gate, Standing, check_name, overlay};
use crate::runtime::process::caught;
use crate::step_error::{StepError, StepErrorKind};
use crate::tool::{FormerKeys, Job};
use crate::trace::{Action, Fold, Site, digest};

/// All that goes into an action beside `intend`'s own words.
struct Naming {
    /// The tool's or the node's.
    name: String,
    /// The start of a key that the author did not declare.
    turn_prefix: String,
    site: Site,
}

pub(super) fn task(fold: &Fold, place: &Place, planned: PlannedJob, given: Given) -> Task {
    let naming = Naming {
        name: place.job_name(fold).to_owned(),
        turn_prefix: format!(
            "{}/{:x}/{}",
            fold.thread,
            fold.opened().nonce,
            given.turn.key_turn
        ),
        site: place.site,
    };
    let unedited = match Standing::of(fold, place.site) {
        Standing::Approved(approved) if !approved.new_edits.is_empty() => Some(Given {
            edits: approved.old_edits,
            ..given.clone()
        }),
        _ => None,
    };
    Task::new(Span::current(), async move {
        let intended = caught(intend_and_gate(&planned, &naming, given, unedited)).await;
        Done::Intend(planned, intended)
    })
}

async fn intend_and_gate(
    planned: &PlannedJob,
    naming: &Naming,
    given: Given,
    unedited: Option<Given>,
) -> Result<Box<Intended>, Stop> {
    let PlannedJob { job, plan } = planned;

    let (action, former_keys) = action_of(job, naming, given).await?;

    let unedited = match unedited {
        Some(given) => Some(unedited_action_of(job, naming, given).await?),
        None => None,
    };
    let mut charges = Vec::new();
    for budget in job.budgets.iter() {
        charges.push(budget.charge(&action, &plan.turn).map_err(Stop::Error)?);
    }
    let audit = job.audit.read(&action, &plan.turn);
    let gate = match (&job.approval, &job.approved_at) {
        (Some(approval), _) => approval.gate(&action, &plan.turn).map_err(Stop::Error)?,
        (None, Some(node)) => plan.graph.question_at(node).map(Gate::of_question),
        (None, None) => None,
    };
    Ok(Box::new(Intended {
        action,
        former_keys,
        unedited,
        gate,
        approved_at: job.approved_at.clone(),
        charges,
        audit,
    }))
}

/// If what the approver saw is refused or in question by now, this is an action that matches no approval.
async fn unedited_action_of(job: &Job, naming: &Naming, given: Given) -> Result<Action, Stop> {
    match action_of(job, naming, given).await {
        Err(Stop::Error(error)) if error.kind == StepErrorKind::Refusal => Ok(Action::default()),
        Err(Stop::Interrupt(_)) => Ok(Action::default()),
        other => Ok(other?.0),
    }
}

async fn action_of(job: &Job, naming: &Naming, given: Given) -> Result<(Action, FormerKeys), Stop> {
    let intent = match job.effect() {
        Some(effect) => intend(&**effect, given).await?,
        None => Intent::new(overlay(&given.args, &given.edits)),
    };
    let former_keys = FormerKeys::of(&intent);
    let unstorable = |error| refuse(format!("the action cannot be stored: {error}"));
    let facts = intent.facts.map_err(unstorable)?;
    let payload = intent.payload.map_err(unstorable)?;
    let settings = job.effect().map(|effect| effect.settings());
    let declared_kind = settings.and_then(|settings| settings.kind.clone());
    let action = Action {
        kind: declared_kind.unwrap_or_else(|| naming.name.clone()),
        key: naming.key(intent.keying, &intent.args).map_err(refuse)?,
        args: intent.args,
        payload,
        facts,
        target: settings.and_then(|settings| settings.target.clone()),
    };
    Ok((action, former_keys))
}

async fn intend(effect: &dyn AnyEffect, given: Given) -> Result<Intent<Value>, Stop> {
    let timeout = effect.settings().timeout;
    match tokio::time::timeout(timeout, given.run(|cx| effect.intend(cx))).await {
        Ok(intent) => intent,
        Err(_) => Err(Stop::Error(
            format!("`intend` took longer than {timeout:?}").into(),
        )),
    }
}

impl Naming {
    fn key(&self, keying: Keying, args: &Value) -> Result<String, String> {
        let Self {
            turn_prefix, site, ..
        } = self;
        match keying {
            Keying::Business(key) => check_name("a business key", &key).map(|()| key),
            Keying::ByArguments => Ok(format!("{turn_prefix}/{}", digest::of_values(&[args]))),
            Keying::PerCall => {
                let call = site.call.map(|call| call.to_string()).unwrap_or_default();
                Ok(format!("{turn_prefix}/{}/{call}", site.step))
            }
        }
    }
}

fn refuse(fault: String) -> Stop {
    Stop::Error(StepError::refuse(fault))
}
