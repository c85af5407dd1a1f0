//! The steps of a sequence, and undos: opening each as a subcall, and what it is called with.

use super::Runner;
use super::place::Place;
use super::work::{JobInput, OfStep};
use crate::effect::sequence::{self, Move};
use crate::graph::Graph;
use crate::trace::{Body, EffectRecord, Event, Fold, Request, RequestKind, Subcall, SubcallRecord};

impl Runner<'_> {
    /// `place` is the sequence's.
    pub(super) fn advance(&mut self, place: &Place, next_move: Move) {
        match next_move {
            Move::Start(step, tool) => {
                if let Some(sequence) = self.thread.fold().open_effect_at(place.site) {
                    self.open_subcall(&sequence, Some(step), &tool);
                }
            }
            Move::Undo(effect, tool) => self.open_subcall(&effect, None, &tool),
            Move::Leave(effect) => {
                let alarm = sequence::left(effect.id().tag, "it has no undo");
                self.decide(&Place::of(effect.first()), alarm);
            }
            Move::End(result) => self.decide(place, Body::EffectResult(*result)),
        }
    }

    fn open_subcall(&mut self, effect: &EffectRecord, step: Option<u32>, tool: &str) {
        let place = Place::of(effect.first()).of_subcall(self.thread.fresh_tag(), tool);
        let subcall = Subcall {
            effect: effect.id().tag,
            step,
            reason: None,
        };
        self.decide(&place, Body::Subcall(subcall));
    }
}

/// Why this process must not send the subcall, if it is an undo.
pub(super) fn refusal_of_undo(
    graph: &Graph,
    fold: &Fold,
    subcall: &SubcallRecord,
) -> Option<&'static str> {
    let opening = subcall.opening();
    let done = fold
        .effect(opening.effect)
        .filter(|_| opening.step.is_none())?;
    let job = graph.job_of(fold, done.first()).ok()?;
    job.check_undo_target(&done).err()
}

/// The error says what this deploy lacks.
pub(super) fn input_of(
    graph: &Graph,
    fold: &Fold,
    subcall: &SubcallRecord,
) -> Result<JobInput, String> {
    let name = subcall.first().origin().unwrap_or_default();
    let missing = || format!("this deploy has no step or undo `{name}` there");
    let parent = fold.effect(subcall.opening().effect).ok_or_else(missing)?;
    let job = graph.job_of(fold, parent.first())?;
    let Some(index) = subcall.opening().step else {
        let undo = job.undo.clone().ok_or_else(missing)?;
        return Ok(JobInput::Undo(undo, parent));
    };
    let step = job.steps.iter().find(|step| step.name() == name);
    Ok(JobInput::Step(Box::new(OfStep {
        step: step.ok_or_else(missing)?.clone(),
        index: index as usize,
        results: sequence::results(&fold.steps(&parent)),
        approval: job.approval.clone(),
        card: card_of(fold, &parent),
        sequence: parent,
    })))
}

/// The request on which the sequence was approved.
fn card_of(fold: &Fold, sequence: &EffectRecord) -> Option<Request> {
    if sequence.intent().approvers.is_empty() {
        return None;
    }
    let first = sequence.first();
    let earlier = (0..first.seq).rev().map(|seq| fold.trace.at(seq));
    let at_its_site = earlier.filter(|event| event.site() == first.site());
    let mut requests = at_its_site.filter_map(Event::get::<Request>);
    requests
        .find(|request| request.kind == RequestKind::Approval)
        .cloned()
}
