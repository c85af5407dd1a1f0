//! An effect without its types, as the runner sees it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;

use super::recovery::Look;
use super::{Attempt, Effect, Found, Intent, Observation, OnCancel, Policy, Recovery};
use crate::context::Context;
use crate::step_error::{StepError, clip};
use crate::trace::AttemptEnd;

pub(crate) struct Settings {
    pub(crate) policy: Policy,
    pub(crate) timeout: Duration,
    pub(crate) on_cancel: OnCancel,
    pub(crate) uuid_v4: bool,
    pub(crate) kind: Option<String>,
    pub(crate) target: Option<String>,
}

/// What a look-up found, or why it could not tell.
pub(crate) type Looked = Result<Found<Observation>, String>;

pub(crate) trait AnyEffect: Send + Sync {
    fn settings(&self) -> &Settings;

    fn intend(&self, cx: Context) -> BoxFuture<'_, Result<Intent<Value>, StepError>>;

    fn perform<'a>(&'a self, attempt: &'a Attempt) -> BoxFuture<'a, Observation>;

    fn look_up<'a>(&'a self, attempt: &'a Attempt) -> BoxFuture<'a, Looked>;
}

struct Erased<E: Effect> {
    effect: E,
    look: Option<Look<E>>,
    settings: Settings,
}

pub(crate) fn erase<E: Effect>(effect: E) -> Arc<dyn AnyEffect> {
    let Recovery { look, policy } = effect.recovery();
    let settings = Settings {
        policy,
        timeout: effect.timeout(),
        on_cancel: effect.on_cancel(),
        uuid_v4: effect.uuid_v4(),
        kind: effect.kind().map(str::to_owned),
        target: effect.target().map(str::to_owned),
    };
    Arc::new(Erased {
        effect,
        look,
        settings,
    })
}

fn recorded_args<E: Effect>(attempt: &Attempt) -> Result<E::Args, String> {
    attempt
        .action()
        .args()
        .map_err(|error| format!("this deploy cannot read the recorded arguments: {error}"))
}

impl<E: Effect> AnyEffect for Erased<E> {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn intend(&self, cx: Context) -> BoxFuture<'_, Result<Intent<Value>, StepError>> {
        Box::pin(async move {
            let intent = self.effect.intend(&cx).await?.into_json()?;
            // What `perform` gets is read from the record, and a NaN, say, would not come back.
            E::Args::deserialize(&intent.args).map_err(|error| {
                StepError::refuse(format!("the action cannot be stored: {error}"))
            })?;
            Ok(intent)
        })
    }

    fn perform<'a>(&'a self, attempt: &'a Attempt) -> BoxFuture<'a, Observation> {
        Box::pin(async move {
            let args = match recorded_args::<E>(attempt) {
                Ok(args) => args,
                Err(message) => return Observation::new(AttemptEnd::NotTaken, message),
            };
            match self.effect.perform(args, attempt).await {
                Ok(output) => Observation::with_data(AttemptEnd::Done, output),
                Err(error) => *error.0,
            }
        })
    }

    fn look_up<'a>(&'a self, attempt: &'a Attempt) -> BoxFuture<'a, Looked> {
        Box::pin(async move {
            let look = self.look.ok_or("the effect has no look-up")?;
            let args = recorded_args::<E>(attempt).map_err(clip)?;
            let found = look(&self.effect, args, attempt).await.map_err(clip)?;
            Ok(match found {
                Found::Done(output) => {
                    Found::Done(Observation::with_data(AttemptEnd::Done, output))
                }
                Found::Refused(reason) => Found::Refused(clip(reason)),
                Found::Pending => Found::Pending,
                Found::Absent => Found::Absent,
            })
        })
    }
}
