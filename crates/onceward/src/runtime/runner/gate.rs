//! From a call or an effect node to its action, and through its gate.

use serde_json::Value;

use super::nodes::caught;
use super::work::Done;
use super::{Flow, Place, Runner};
use crate::context::{Given, Stop};
use crate::effect::{Intent, Key};
use crate::request::{Gate, Standing, check_name, overlay};
use crate::runtime::agent::Plan;
use crate::step_error::{StepError, StepErrorKind};
use crate::tool::{self, FormerKeys, Job};
use crate::trace::{
    About, Action, Body, CallId, EffectResult, KnownBy, Outcome, Request, RequestKind, Site, Sleep,
    SleepReason, digest,
};

/// What `intend` and the gate say now.
pub(super) struct Intended {
    action: Action,
    former_keys: FormerKeys,
    /// After an approver's edit: the action without it.
    unedited: Option<Action>,
    gate: Option<Gate>,
}

/// All that goes into an action beside `intend`'s own words.
struct Naming {
    name: String,
    /// The start of a key that the author did not declare.
    turn_key: String,
    site: Site,
}

impl Runner<'_> {
    /// `args` are a call's. An effect node has none.
    pub(super) async fn start_job(
        &mut self,
        place: &Place,
        plan: &Plan,
        job: &Job,
        args: Option<Value>,
    ) -> Flow {
        let standing = Standing::of(self.fold(), place.site);
        if let Standing::Rejected(reason) = standing {
            self.conclude(
                place,
                job,
                EffectResult {
                    reason: Some(reason),
                    ..EffectResult::new(Outcome::Rejected, KnownBy::Person)
                },
            );
            return Ok(());
        }
        self.save().await?;
        let args = args.unwrap_or_default();
        if job.effect().is_none() && job.approval.is_none() {
            self.run_repeatable(place, plan, job, args);
            return Ok(());
        }
        let given = self.given(place, plan, args, standing.edits());
        let edited = standing
            .approved()
            .filter(|approved| !approved.new_edits.is_empty());
        let unedited = edited.map(|approved| Given {
            edits: approved.old_edits.clone(),
            ..given.clone()
        });
        let turn_key = format!(
            "{}/{:x}/{}",
            self.fold().thread,
            self.fold().opened().nonce,
            place.site.turn
        );
        let (naming, job) = (
            Naming {
                name: self.job_name(place).to_owned(),
                turn_key,
                site: place.site,
            },
            job.clone(),
        );
        self.start(place, tracing::Span::current(), async move {
            let intended = caught(intend_and_gate(&job, &naming, given, unedited)).await;
            Done::Intended(job, intended)
        });
        Ok(())
    }

    fn job_name<'p>(&'p self, place: &'p Place) -> &'p str {
        self.call_at(place.site)
            .map_or(place.node(), |call| &call.tool)
    }

    pub(super) async fn finish_intend(
        &mut self,
        place: &Place,
        job: &Job,
        intended: Result<Box<Intended>, Stop>,
    ) -> Flow {
        let Intended {
            action,
            former_keys,
            unedited,
            gate,
        } = match intended {
            Ok(intended) => *intended,
            Err(Stop::Error(StepError {
                message,
                kind: StepErrorKind::Refusal,
                ..
            })) => {
                self.conclude(
                    place,
                    job,
                    EffectResult {
                        reason: Some(message),
                        ..EffectResult::new(Outcome::Refused, KnownBy::Runtime)
                    },
                );
                return Ok(());
            }
            Err(stop) => {
                self.stopped(place, stop);
                return Ok(());
            }
        };
        // The two are equal too when the world has moved to the edited value. That asks anew.
        if place.site.call.is_none()
            && unedited
                .as_ref()
                .is_some_and(|unedited| unedited.digest() == action.digest())
            && Standing::of(self.fold(), place.site)
                .approved()
                .is_some_and(|approved| approved.showed(&action))
        {
            self.fail(
                place,
                StepError::permanent(
                    "`intend` ignored the approver's edit: pass its arguments through `Context::edited`",
                ),
            );
            return Ok(());
        }
        if let Some(first) = self.equal_sibling(place.site, &action) {
            self.record(
                place,
                Body::Sleep(Sleep {
                    reason: SleepReason::Sibling(first),
                    for_ms: 0,
                }),
            );
            return Ok(());
        }
        for former in former_keys.actions(&action, job, &self.fold().trace) {
            if self.free_claim(place, &former).await?.is_none() {
                return Ok(());
            }
        }
        let Some(plan) = self.plan(place).await else {
            return Ok(());
        };
        let standing = Standing::of(self.fold(), place.site);
        let approved = standing
            .approved()
            .zip(gate.as_ref())
            .filter(|(approved, gate)| gate.is_met(approved, &action, unedited.as_ref()));
        let approvers = approved.map(|(approved, _)| approved.approvers());
        if let (Some(gate), None) = (gate, &approvers) {
            if job.effect().is_none() || self.free_claim(place, &action).await?.is_some() {
                let schema = self
                    .call_at(place.site)
                    .and_then(|call| plan.graph.tool(&call.tool))
                    .map(|tool| tool.spec.parameters.as_value());
                match gate.request(
                    self.journal.fresh_tag(self.catalog),
                    self.job_name(place),
                    schema,
                    &action,
                    standing.edits(),
                ) {
                    Ok(request) => self.record(place, Body::Request(request)),
                    Err(fault) => self.fail(place, StepError::permanent(fault)),
                }
            }
            return Ok(());
        }
        match job.effect() {
            Some(effect) => {
                self.send_first(place, &plan, effect, action, approvers.unwrap_or_default())
                    .await
            }
            None => {
                self.save().await?;
                self.run_repeatable(place, &plan, job, action.args);
                Ok(())
            }
        }
    }

    /// Another call of this reply that has asked for, or sent, this very action.
    fn equal_sibling(&self, site: Site, action: &Action) -> Option<CallId> {
        let mut others = self
            .fold()
            .step_events()
            .filter(|event| event.call.is_some() && event.call != site.call)
            .peekable();
        others.peek()?;
        // A call that others may be waiting for waits for none of them.
        if self
            .fold()
            .requests_at(site)
            .any(|request| request.kind == RequestKind::Approval)
        {
            return None;
        }
        let wanted = action.digest();
        let equal = others.find(|event| match &event.body {
            Body::Request(Request {
                about: About::Action { digest, .. },
                ..
            }) => *digest == wanted,
            Body::EffectIntent(intent) => {
                intent.action.key == action.key && intent.action.digest() == wanted
            }
            _ => false,
        });
        equal?.call
    }

    /// Ends a job that sent nothing.
    fn conclude(&mut self, place: &Place, job: &Job, result: EffectResult) {
        let body = if job.effect().is_some() {
            Body::EffectResult(result)
        } else {
            self.completed(place, tool::of_effect(&result))
        };
        self.record(place, body);
    }
}

async fn intend_and_gate(
    job: &Job,
    naming: &Naming,
    given: Given,
    unedited: Option<Given>,
) -> Result<Box<Intended>, Stop> {
    let turn = given.turn.clone();
    let (action, former_keys) = intend(job, naming, given).await?;
    let unedited = match unedited {
        None => None,
        Some(given) => match intend(job, naming, given).await {
            // What the approver saw is refused or in question by now, so this matches no approval.
            Err(
                Stop::Error(StepError {
                    kind: StepErrorKind::Refusal,
                    ..
                })
                | Stop::Interrupt(_),
            ) => Some(Action::default()),
            other => Some(other?.0),
        },
    };
    let gate = job
        .approval
        .as_ref()
        .map(|approval| approval.gate(&action, &turn))
        .transpose()
        .map_err(Stop::Error)?;
    Ok(Box::new(Intended {
        action,
        former_keys,
        unedited,
        gate: gate.flatten(),
    }))
}

async fn intend(job: &Job, naming: &Naming, given: Given) -> Result<(Action, FormerKeys), Stop> {
    let (intent, kind, target) = match job.effect() {
        None => (Intent::new(overlay(&given.args, &given.edits)), None, None),
        Some(effect) => {
            let settings = effect.settings();
            let late = |_| {
                Err(Stop::Error(
                    format!("`intend` took longer than {:?}", settings.timeout).into(),
                ))
            };
            let intent = tokio::time::timeout(settings.timeout, given.run(|cx| effect.intend(cx)))
                .await
                .unwrap_or_else(late)?;
            (intent, settings.kind.clone(), settings.target.clone())
        }
    };
    let former_keys = FormerKeys::of(&intent);
    let refuse = |fault: String| Stop::Error(StepError::refuse(fault));
    let unstorable = |error| refuse(format!("the action cannot be stored: {error}"));
    let (facts, payload) = (
        intent.facts.map_err(unstorable)?,
        intent.payload.map_err(unstorable)?,
    );
    let (
        Naming {
            name,
            turn_key,
            site,
        },
        args,
    ) = (naming, intent.args);
    let key = match intent.key {
        Key::Business(key) => check_name("a business key", &key)
            .map(|()| key)
            .map_err(refuse)?,
        Key::Arguments => format!("{turn_key}/{}", digest::of_values(&[&args])),
        Key::PerCall => {
            format!(
                "{turn_key}/{}/{}",
                site.step,
                site.call.map(|call| call.to_string()).unwrap_or_default()
            )
        }
    };
    let action = Action {
        kind: kind.unwrap_or_else(|| name.clone()),
        key,
        args,
        payload,
        facts,
        target,
    };
    Ok((action, former_keys))
}
