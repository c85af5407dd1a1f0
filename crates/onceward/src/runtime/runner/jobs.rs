//! From a call or an effect node to its action, and through its gate and its budgets.

use serde_json::Value;

use super::gate::{self, Books, Cleared, Ruling};
use super::leased::{Admission, Flow};
use super::permits::Need;
use super::place::Place;
use super::work::{Intended, JobInput, PlannedEffect, PlannedJob};
use super::{Runner, books, intend};
use crate::context::Stop;
use crate::request::{Gate, Standing, latest_card};
use crate::step_error::{StepError, StepErrorKind};
use crate::submission::why_no_start;
use crate::tool::{self, Job};
use crate::trace::{Body, Charge, EffectResult, KnownBy, Outcome, Sleep, SleepReason, ToolOutput};

const EDIT_IGNORED: &str =
    "`intend` ignored the approver's edit: pass its arguments through `Context::edited`";

/// An action at its gate.
struct Case<'a> {
    place: &'a Place,
    planned: &'a PlannedJob,
    intended: Intended,
    /// They are read only when something depends on them that the store would not check.
    books: Books,
    has_read_books: bool,
}

#[derive(PartialEq)]
enum Progress {
    /// The ruling is carried out, or something else has ended or blocked the action.
    Made,
    NeedsBooks,
}

impl Runner<'_> {
    pub(super) async fn start_job(
        &mut self,
        place: &Place,
        planned: PlannedJob,
        input: JobInput,
    ) -> Flow {
        let job = &planned.job;
        let card = latest_card(self.thread.fold(), place.site);
        if let Standing::Rejected(reason) = Standing::after(card.clone())
            && let Some(card) = card
        {
            Box::pin(self.withdraw_other_cards(&card)).await?;
            self.end_unsent(place, job, rejected(reason));
            return Ok(());
        }
        if job.effect().is_none()
            && job.approval.is_none()
            && let JobInput::Args(args) = input
        {
            return self.run_repeatable(place, &planned, args).await;
        }
        // An action that may only be put before a person does not line up behind those that are being sent.
        let is_approved = Standing::of(self.thread.fold(), place.site)
            .approved()
            .is_some();
        // Nor does one that waits for its key: it would take the permits that the key's holder needs.
        let may_send = (job.approval.is_none() || is_approved) && !self.waits_for_key(place);
        let will_send = may_send || self.permits.is_for_tool(place.site);
        let need = if will_send && !job.is_sequence {
            Need::Tool(job.throttle)
        } else {
            Need::Step
        };
        if !self.admit(place, need) {
            return Ok(());
        }
        // Invariant 2.
        self.thread.save().await?;
        let given = self.given(place, &planned.plan, Value::Null);
        let (fold, now) = (self.thread.fold(), self.thread.now());
        let is_background =
            planned.job.is_background || self.engine.deploy.has_in_background(place.job_name(fold));
        let naming = intend::Naming::at(fold, place, is_background, &input, &given);
        let task = intend::task(fold, place, planned, input, naming, given, now);
        self.start(place, task);
        Ok(())
    }

    fn waits_for_key(&self, place: &Place) -> bool {
        let last = self.thread.fold().events_at(place.site).next_back();
        let sleep = last.and_then(|event| event.get::<Sleep>());
        sleep.is_some_and(|sleep| sleep.reason == SleepReason::Key)
    }

    pub(super) async fn finish_intend(
        &mut self,
        place: &Place,
        planned: &PlannedJob,
        intended: Result<Box<Intended>, Stop>,
    ) -> Flow {
        match intended {
            Ok(intended) => self.pass_gate(place, planned, *intended).await?,
            Err(stop) => self.stop_job(place, &planned.job, stop),
        }
        Ok(())
    }

    async fn pass_gate(&mut self, place: &Place, planned: &PlannedJob, intended: Intended) -> Flow {
        let mut case = Case {
            place,
            planned,
            intended,
            books: Books::default(),
            has_read_books: planned.job.effect().is_none(),
        };
        let charges = case.intended.charges.iter_mut();
        for (charge, budget) in charges.zip(planned.job.budgets.iter()) {
            charge.period = budget.period_at(self.thread.now());
        }
        self.renew_key(place, &mut case.intended).await?;
        if let Some(refusal) = case.intended.refusal.take() {
            // What is done already must not read as refused, whatever its budgets say by now.
            case.books.is_claimed = true;
            if self.keys_are_free(&case).await? {
                self.stop_job(place, &planned.job, Stop::Error(refusal));
            }
            return Ok(());
        }
        while self.rule_and_act(&case).await? == Progress::NeedsBooks {
            case.books = self.read_books(&case.intended).await?;
            case.has_read_books = true;
            let needs_person = case.books.call_for_a_person(&case.intended.charges);
            if needs_person && case.intended.gate.is_none() {
                match books::forced_gate(planned, &case.intended, &case.books) {
                    Ok(gate) => case.intended.gate = gate,
                    Err(error) => {
                        self.stop_job(place, &planned.job, Stop::Error(error));
                        break;
                    }
                }
            }
            // An owner cannot overrule staff.
            if let (Some(gate), Some(role)) = (&mut case.intended.gate, case.books.rejecting_role())
            {
                gate.take_from_owner(role);
            }
        }
        Ok(())
    }

    async fn rule_and_act(&mut self, case: &Case<'_>) -> Flow<Progress> {
        let (place, job) = (case.place, &case.planned.job);
        let now = self.thread.now();
        let fold = self.thread.fold();
        let has_step_charges = case.intended.step_charges.iter().flatten().next().is_some();
        match gate::rule(fold, place.site, &case.intended, &case.books, now) {
            Ruling::EditIgnored => self.thread.fail(place, StepError::permanent(EDIT_IGNORED)),
            Ruling::Rejected(reason) => self.end_unsent(place, job, rejected(reason)),
            Ruling::WaitFor(first) => {
                let sleep = Sleep {
                    reason: SleepReason::Sibling(first),
                    for_ms: 0,
                    key_holder: None,
                };
                self.decide(place, Body::Sleep(sleep));
            }
            Ruling::OverBudget(_) | Ruling::Ask { .. } if !case.has_read_books => {
                return Ok(Progress::NeedsBooks);
            }
            // The store would refuse a step only when its turn comes.
            Ruling::Pass(_) if has_step_charges && !case.has_read_books => {
                return Ok(Progress::NeedsBooks);
            }
            // An action whose key is taken is not refused, and nobody is asked about it.
            Ruling::OverBudget(charge) => {
                if self.keys_are_free(case).await? {
                    self.end_unsent(place, job, over_budget(charge));
                }
            }
            Ruling::Ask { gate, lapsed } => {
                if self.keys_are_free(case).await? {
                    self.ask_approval(case, gate, lapsed).await?;
                }
            }
            Ruling::Pass(cleared) => return self.start_cleared(case, &cleared).await,
        }
        Ok(Progress::Made)
    }

    /// If the action's key is known to be taken, or a former one is, it records what that means.
    async fn keys_are_free(&mut self, case: &Case<'_>) -> Flow<bool> {
        let Intended {
            action,
            former_keys,
            ..
        } = &case.intended;
        if let Some(stand_ins) = &self.engine.deploy.stand_ins
            && let Some(result) = stand_ins.done_before(action)
        {
            self.end_unsent(case.place, &case.planned.job, result);
            return Ok(false);
        }
        let mut keyed = former_keys.actions(action, &case.planned.job, &self.thread.fold().trace);
        if case.books.is_claimed || self.waits_for_key(case.place) {
            keyed.push(action.clone());
        }
        for action in keyed {
            if self.free_claim(case.place, &action).await?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn start_cleared(&mut self, case: &Case<'_>, cleared: &Cleared) -> Flow<Progress> {
        let Case { place, planned, .. } = case;
        if let Some(why) = why_no_start(self.thread.fold(), place.site) {
            // A proposal sends nothing, so only the books can tell that it needs a person.
            if !case.has_read_books {
                return Ok(Progress::NeedsBooks);
            }
            self.end_call(place, ToolOutput::error(why));
            return Ok(Progress::Made);
        }
        if !self.keys_are_free(case).await? {
            return Ok(Progress::Made);
        }
        let Some(code) = planned.job.effect() else {
            let args = cleared.action.args.clone();
            self.run_repeatable(place, planned, args).await?;
            return Ok(Progress::Made);
        };
        let planned = PlannedEffect {
            code: code.clone(),
            throttle: planned.job.throttle,
            plan: planned.plan.clone(),
        };
        Ok(match self.send_first(place, &planned, cleared).await? {
            Admission::AgainstBooks => Progress::NeedsBooks,
            _ => Progress::Made,
        })
    }

    async fn ask_approval(&mut self, case: &Case<'_>, mut gate: Gate, lapsed: bool) -> Flow {
        let Case { place, planned, .. } = case;
        if place.site.subcall.is_some() {
            gate = gate.without_edits();
        }
        let mut rejection = None;
        if let Some(latest) = case.books.rejections.first() {
            rejection = Some(Box::new(Box::pin(self.rejection_to_show(latest)).await?));
        }
        let fold = self.thread.fold();
        let tool = place
            .call(fold)
            .and_then(|call| planned.plan.graph.tool(&call.tool));
        let schema = tool.map(|tool| tool.spec.parameters.as_value());
        let edits = Standing::of(fold, place.site).edits();
        let tag = self.thread.fresh_tag();
        let name = place.job_name(fold);
        match gate.request(tag, name, schema, &case.intended.action, edits) {
            Ok(mut request) => {
                request.budgets = case.books.uses(&case.intended.charges);
                request.budgets.extend(case.books.of_steps.iter().cloned());
                if !planned.job.follow_ups.is_empty() {
                    request.value["then"] = planned.job.follow_ups.to_vec().into();
                    request.value.sort_all_objects();
                }
                request.rejection = rejection;
                request.lapsed = lapsed;
                self.decide(place, Body::Request(request));
            }
            Err(fault) => self.thread.fail(place, StepError::permanent(fault)),
        }
        Ok(())
    }

    /// Records why an author's code gave no action, charge or gate.
    fn stop_job(&mut self, place: &Place, job: &Job, stop: Stop) {
        match stop {
            Stop::Error(error) if error.kind == StepErrorKind::Refusal => {
                self.end_unsent(place, job, refused(error.message));
            }
            stop => self.thread.stop(place, stop),
        }
    }

    fn end_unsent(&mut self, place: &Place, job: &Job, result: EffectResult) {
        match job.effect() {
            Some(_) => self.decide(place, Body::EffectResult(result)),
            None => self.end_call(place, tool::of_effect(&result)),
        }
    }
}

fn rejected(reason: String) -> EffectResult {
    EffectResult {
        reason: Some(reason),
        ..EffectResult::new(Outcome::Rejected, KnownBy::Person)
    }
}

fn refused(reason: String) -> EffectResult {
    EffectResult {
        reason: Some(reason),
        ..EffectResult::new(Outcome::Refused, KnownBy::Runtime)
    }
}

/// A model reads the reason, so it has no figures: they sum other customers' actions.
fn over_budget(charge: Charge) -> EffectResult {
    let reason = format!("it would pass the limit of the budget `{}`", charge.budget);
    EffectResult {
        over_budget: Some(Box::new(charge)),
        ..refused(reason)
    }
}
