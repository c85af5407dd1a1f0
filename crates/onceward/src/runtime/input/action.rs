//! The commands on an action's thread, and the events that each comes to.

use std::sync::Arc;

use parking_lot::Mutex;

use super::checked::Checked;
use crate::json;
use crate::runtime::deploy::Deploy;
use crate::runtime::error::Error;
use crate::submission::{self, ActionId, ActionRecord, Meaning, Submitted};
use crate::trace::{Body, Event, Fold, Input, ModelOutput, Timestamp};

/// What a submission came to.
#[derive(Clone, Copy, Default)]
pub(crate) enum Accepted {
    /// It started the action whose first turn this is.
    New(u32),
    /// It recorded nothing, and repeats the action whose first turn this is.
    Repeat(u32),
    /// It recorded nothing, and needs a thread of its own.
    #[default]
    Elsewhere,
}

#[derive(Clone)]
pub(crate) struct Submit {
    submitted: Arc<Submitted>,
    /// Each check sets this. The write ends with the check that the store took, so the last one holds.
    accepted: Arc<Mutex<Accepted>>,
}

impl Submit {
    pub(crate) fn new(submitted: Arc<Submitted>) -> Self {
        Self {
            submitted,
            accepted: Arc::default(),
        }
    }

    pub(crate) fn accepted(&self) -> Accepted {
        *self.accepted.lock()
    }

    pub(super) async fn check(
        &self,
        deploy: &Deploy,
        fold: &Fold,
        now: Timestamp,
    ) -> Result<Checked, Error> {
        let window = deploy.actions.repeat_window;
        let accepted = match submission::meaning(fold, &self.submitted, window, now) {
            Meaning::New => Accepted::New(fold.trace.turn() + 1),
            Meaning::Repeat(action) => Accepted::Repeat(action.first_turn),
            Meaning::ReadAfresh => Accepted::Elsewhere,
        };
        *self.accepted.lock() = accepted;
        match accepted {
            Accepted::New(_) => open_try(deploy, fold, &self.submitted, now).await,
            Accepted::Repeat(_) | Accepted::Elsewhere => Ok(Checked::default()),
        }
    }
}

pub(super) async fn retry(
    deploy: &Deploy,
    fold: &Fold,
    id: ActionId,
    now: Timestamp,
) -> Result<Checked, Error> {
    let action = ActionRecord::find(fold, id).ok_or(Error::UnknownAction)?;
    if let Some(why) = submission::why_no_retry(fold, &action) {
        return Err(Error::CannotRetry(why));
    }
    let is_effect = fold.parent().is_some()
        || deploy
            .actions
            .tool(&action.submitted.tool)?
            .spec()
            .is_effect;
    let again = Submitted {
        repeatable: !is_effect,
        proposed: false,
        retry_of: Some(action.first_turn),
        ..action.submitted
    };
    open_try(deploy, fold, &again, now).await
}

/// An action that is over is left alone, and so are its follow-ups and any later action.
pub(super) fn cancel_action(fold: &Fold, id: ActionId) -> Result<Checked, Error> {
    let action = ActionRecord::find(fold, id).ok_or(Error::UnknownAction)?;
    if action.state().is_over() || !action.is_latest(fold) {
        return Ok(Checked::default());
    }
    Ok(Checked::cancelling(fold))
}

/// The input and the call share a commit. The turn before may have its outcome and still lack its end.
async fn open_try(
    deploy: &Deploy,
    fold: &Fold,
    submitted: &Submitted,
    now: Timestamp,
) -> Result<Checked, Error> {
    let input = Input {
        value: json::storable(submitted).map_err(Error::InvalidInput)?,
        ..Input::default()
    };
    let call = ModelOutput::call(&submitted.tool, submitted.args.clone());
    let turn = fold.trace.turn() + 1;

    let mut checked = Checked::cancelling(fold);
    checked.plan = Some(deploy.plan_next(fold, &input, now).await?);
    checked.events.push(Event::new(turn, Body::Input(input)));
    checked
        .events
        .push(Event::new(turn, Body::ModelOutput(call)));
    Ok(checked)
}
