//! An operator's undo, and their release of a key.

use super::checked::Checked;
use crate::runtime::deploy::Deploy;
use crate::runtime::error::Error;
use crate::trace::{Body, EffectRecord, EffectState, Event, Fold, Released, Subcall, Tag};

/// The name of the tool that would undo this effect now.
pub(crate) async fn undo_of(
    deploy: &Deploy,
    fold: &Fold,
    effect: &EffectRecord,
) -> Result<String, Error> {
    let first = effect.first();
    let sequence = fold.sequence_at(first.site());
    let fault = match effect.state() {
        _ if effect.is_sequence() => "it is a sequence: undo its steps",
        EffectState::Done if fold.open_undo(effect).is_some() => "its undo is under way",
        EffectState::Done if sequence.is_some_and(|one| one.state().is_open()) => {
            "its sequence is under way: cancel that"
        }
        EffectState::Done => {
            let plan = deploy.plan_at(fold, first.site()).await?;
            let job = plan.graph.job_of(fold, first).ok();
            match job.and_then(|job| Some((job, job.undo.as_ref()?))) {
                Some((job, undo)) => {
                    job.check_undo_target(effect).map_err(Error::CannotUndo)?;
                    return Ok(undo.tool.spec.name.clone());
                }
                None => "it has no undo",
            }
        }
        _ => "it is not done",
    };
    Err(Error::CannotUndo(fault))
}

/// A second click records nothing.
pub(super) async fn undo(
    deploy: &Deploy,
    fold: &Fold,
    effect: &EffectRecord,
    (tag, reason): (Tag, &str),
) -> Result<Checked, Error> {
    if effect.is_undone() || fold.open_undo(effect).is_some() {
        return Ok(Checked::default());
    }
    let tool = undo_of(deploy, fold, effect).await?;
    let subcall = Subcall {
        effect: effect.id().tag,
        step: None,
        reason: Some(reason.to_owned()),
    };
    Ok(Checked::of([Event {
        origin: Some(tool.into()),
        call: None,
        subcall: Some(tag),
        ..effect.event(Body::Subcall(subcall))
    }]))
}

pub(super) fn release(fold: &Fold, effect: &EffectRecord, reason: &str) -> Result<Checked, Error> {
    // A release ends an undo that is stuck, but not one that is sent or waits for an answer.
    if let Some(undo) = fold.open_undo(effect) {
        let site = undo.first().site();
        if fold.open_effect_at(site).is_some() || fold.is_asking_at(site) {
            return Err(Error::EffectOpen);
        }
    }
    match effect.state() {
        EffectState::Done => {
            let released = Released {
                effect: effect.id().tag,
                reason: reason.to_owned(),
                undone: false,
            };
            Ok(Checked::about(effect, [Body::Released(released)]))
        }
        EffectState::Released => Ok(Checked::default()),
        _ => Err(Error::NotDone),
    }
}
