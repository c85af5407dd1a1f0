//! The task that makes an action, and finds its charges and its gate.

use serde_json::Value;
use tracing::Span;

use super::place::Place;
use super::preview;
use super::work::{Done, Intended, JobInput, PlannedJob, Task};
use crate::context::{Given, Stop};
use crate::effect::{self, AnyEffect, Intent, Keying};
use crate::request::{Gate, Standing, check_name, overlay};
use crate::runtime::process::caught;
use crate::step_error::{StepError, StepErrorKind};
use crate::submission::is_action_thread;
use crate::tool::{FormerKeys, Job, SequenceStep};
use crate::trace::{Action, Fold, Site, Timestamp, digest};

/// All that goes into an action beside `intend`'s own words.
pub(super) struct Naming {
    /// The tool's or the node's.
    name: String,
    default_key: DefaultKey,
}

/// The key of an action whose author declared none.
enum DefaultKey {
    /// It starts with one of these, which name the root's turn and this thread's own.
    InTurn {
        root: String,
        /// Another tool or deploy may have the same effect in the background, or not in it, and then starts with this.
        other: Option<String>,
        own: String,
        site: Site,
    },
    /// A subcall's, which is made of its effect's.
    Inherited(String),
}

pub(super) fn task(
    fold: &Fold,
    place: &Place,
    planned: PlannedJob,
    input: JobInput,
    naming: Naming,
    given: Given,
    now: Timestamp,
) -> Task {
    let earlier_edits = match Standing::of(fold, place.site) {
        Standing::Approved(approved) if !approved.new_edits.is_empty() => Some(approved.old_edits),
        _ => None,
    };
    Task::new(Span::current(), async move {
        let intending = async {
            let given = Given {
                args: arguments(&input, &given).map_err(Stop::Error)?,
                ..given
            };
            let unedited = earlier_edits.map(|edits| Given {
                edits,
                ..given.clone()
            });
            let mut intended = intend_and_gate(&planned, &naming, &given, unedited, now).await?;
            if let JobInput::Step(of) = &input {
                Box::pin(preview::bind_to_approval(&mut intended, of, &given)).await?;
            }
            Ok(intended)
        };
        let intended = caught(intending).await;
        Done::Intend(planned, intended)
    })
}

fn arguments(input: &JobInput, given: &Given) -> Result<Value, StepError> {
    match input {
        JobInput::Args(args) => Ok(args.clone()),
        JobInput::Step(of) => {
            let sequence = &of.sequence.intent().action;
            let args = of
                .step
                .arguments(sequence, &given.turn, Some(&of.results))?;
            of.step.tool.made_arguments(&args)
        }
        JobInput::Undo(undo, effect) => {
            let done = effect::Done {
                action: &effect.intent().action,
                data: effect.data(),
                turn: &given.turn,
            };
            undo.tool.made_arguments(&(undo.args)(&done)?)
        }
    }
}

async fn intend_and_gate(
    planned: &PlannedJob,
    naming: &Naming,
    given: &Given,
    unedited: Option<Given>,
    now: Timestamp,
) -> Result<Box<Intended>, Stop> {
    let PlannedJob { job, plan } = planned;

    let (action, former_keys) = with_steps(job, naming, given.clone()).await?;

    let unedited = match unedited {
        Some(given) => Some(unedited_action_of(job, naming, given).await?),
        None => None,
    };
    let mut charges = Vec::new();
    let mut refusal = None;
    for budget in job.budgets.iter() {
        match budget.charge(&action, &plan.turn) {
            Ok(charge) => charges.push(charge),
            Err(error) if error.kind == StepErrorKind::Refusal => refusal = refusal.or(Some(error)),
            Err(error) => return Err(Stop::Error(error)),
        }
    }
    let mut step_charges = Vec::new();
    for (step, planned) in job.steps.iter().zip(&action.steps) {
        step_charges.push(preview::charges(step, planned, &plan.turn, now)?);
    }
    let audit = job.audit.read(&action, &plan.turn);
    let gate = match (&job.approval, &job.approved_at) {
        _ if refusal.is_some() => None,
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
        approvers: Vec::new(),
        charges,
        refusal,
        step_charges,
        audit,
    }))
}

pub(super) async fn with_steps(
    job: &Job,
    naming: &Naming,
    given: Given,
) -> Result<(Action, FormerKeys), Stop> {
    let for_steps = job.is_sequence.then(|| given.clone());
    let (mut action, former_keys) = action_of(job, naming, given).await?;
    if let Some(given) = for_steps {
        for step in job.steps.iter() {
            let planned = Box::pin(preview::of_step(step, &action, &given)).await?;
            action.steps.push(planned);
        }
        let storable = crate::json::storable(&action.steps);
        storable.map_err(|fault| refuse(format!("its steps cannot be stored: {fault}")))?;
    }
    Ok((action, former_keys))
}

/// If what the approver saw is refused or in question by now, this is an action that matches no approval.
async fn unedited_action_of(job: &Job, naming: &Naming, given: Given) -> Result<Action, Stop> {
    match with_steps(job, naming, given).await {
        Err(Stop::Error(error)) if error.kind == StepErrorKind::Refusal => Ok(Action::default()),
        Err(Stop::Interrupt(_)) => Ok(Action::default()),
        other => Ok(other?.0),
    }
}

pub(super) async fn action_of(
    job: &Job,
    naming: &Naming,
    given: Given,
) -> Result<(Action, FormerKeys), Stop> {
    let given = Given {
        turn: given.turn.at_tool(&naming.name),
        ..given
    };
    let intent = match job.effect() {
        Some(effect) => intend(&**effect, given).await?,
        None => Intent::new(overlay(&given.args, &given.edits)),
    };
    let former_keys = FormerKeys::of(&intent, naming.other_prefix());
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
        steps: Vec::new(),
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
    /// `is_background` says whether any agent has a tool of this name in the background.
    pub(super) fn at(
        fold: &Fold,
        place: &Place,
        is_background: bool,
        input: &JobInput,
        given: &Given,
    ) -> Self {
        let name = place.job_name(fold).to_owned();
        let default_key = match input {
            JobInput::Step(of) => return Self::of_step(&of.step, &of.sequence.intent().action),
            JobInput::Undo(_, effect) => {
                let Action { key, kind, .. } = &effect.intent().action;
                DefaultKey::Inherited(format!("{key}/{kind}"))
            }
            JobInput::Args(_) => {
                let of_turn = fold.key_prefix(given.turn.key_turn);
                let is_in_conversation = fold.parent().is_some() || !is_action_thread(fold);
                let (root, other) = if is_background && is_in_conversation {
                    (fold.background_key_prefix(), Some(of_turn))
                } else {
                    (
                        of_turn,
                        fold.is_in_tree().then(|| fold.background_key_prefix()),
                    )
                };
                DefaultKey::InTurn {
                    root,
                    other,
                    own: fold.own_key_prefix(given.turn.key_turn),
                    site: place.site,
                }
            }
        };
        Self { name, default_key }
    }

    pub(super) fn of_step(step: &SequenceStep, sequence: &Action) -> Self {
        let name = step.name().to_owned();
        let key = format!("{}/{}/{name}", sequence.key, sequence.kind);
        Self {
            name,
            default_key: DefaultKey::Inherited(key),
        }
    }

    fn other_prefix(&self) -> Option<&str> {
        match &self.default_key {
            DefaultKey::InTurn { other, .. } => other.as_deref(),
            DefaultKey::Inherited(_) => None,
        }
    }

    fn key(&self, keying: Keying, args: &Value) -> Result<String, String> {
        match (keying, &self.default_key) {
            (Keying::Business(key), _) => check_name("a business key", &key).map(|()| key),
            (_, DefaultKey::Inherited(key)) => Ok(key.clone()),
            (Keying::ByArguments, DefaultKey::InTurn { root, .. }) => {
                Ok(format!("{root}{}", digest::of_values(&[args])))
            }
            (Keying::PerCall, DefaultKey::InTurn { own, site, .. }) => {
                let call = site.call.map(|call| call.to_string()).unwrap_or_default();
                Ok(format!("{own}{}/{call}", site.step))
            }
        }
    }
}

fn refuse(fault: String) -> Stop {
    Stop::Error(StepError::refuse(fault))
}
