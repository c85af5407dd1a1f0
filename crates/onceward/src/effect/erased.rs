//! An effect without its types, as the runner holds it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;

use super::recovery::Look;
use super::{Attempt, Effect, Ending, Found, Intent, OnCancel, Policy, Recovery};
use crate::context::Context;
use crate::json;
use crate::step_error::StepError;
use crate::trace::AttemptEnd;

pub(crate) struct Settings {
    pub(crate) policy: Policy,
    pub(crate) timeout: Duration,
    pub(crate) on_cancel: OnCancel,
    pub(crate) kind: Option<String>,
    pub(crate) target: Option<String>,
}

pub(crate) trait AnyEffect: Send + Sync {
    fn settings(&self) -> &Settings;

    fn intend(&self, cx: Context) -> BoxFuture<'_, Result<Intent<Value>, StepError>>;

    fn perform<'a>(&'a self, attempt: &'a Attempt) -> BoxFuture<'a, Ending>;

    /// Absent is `NotTaken`, and a look-up that cannot tell is `Unknown`.
    fn look_up<'a>(&'a self, attempt: &'a Attempt) -> BoxFuture<'a, Ending>;
}

struct Erased<E: Effect> {
    effect: E,
    look: Option<Look<E>>,
    settings: Settings,
}

pub(crate) fn erase<E: Effect>(effect: E) -> Arc<dyn AnyEffect> {
    let Recovery { look, policy } = effect.recovery();
    let (kind, target) = (
        effect.kind().map(str::to_owned),
        effect.target().map(str::to_owned),
    );
    let settings = Settings {
        policy,
        timeout: effect.timeout(),
        on_cancel: effect.on_cancel(),
        kind,
        target,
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
            let Intent {
                args,
                key,
                former_keys,
                facts,
                payload,
            } = self.effect.intend(&cx).await?;
            let unstorable = |error: &dyn std::fmt::Display| {
                StepError::refuse(format!("the action cannot be stored: {error}"))
            };
            let args = json::storable(args).map_err(|error| unstorable(&error))?;
            // What `perform` gets is read from the record, and a NaN, say, would not come back.
            E::Args::deserialize(&args).map_err(|error| unstorable(&error))?;
            Ok(Intent {
                args,
                key,
                former_keys,
                facts,
                payload,
            })
        })
    }

    fn perform<'a>(&'a self, attempt: &'a Attempt) -> BoxFuture<'a, Ending> {
        Box::pin(async move {
            let args = match recorded_args::<E>(attempt) {
                Ok(args) => args,
                Err(message) => return Ending::new(AttemptEnd::NotTaken, message),
            };
            match self.effect.perform(args, attempt).await {
                Ok(output) => Ending::with_data(AttemptEnd::Done, output),
                Err(error) => *error.0,
            }
        })
    }

    fn look_up<'a>(&'a self, attempt: &'a Attempt) -> BoxFuture<'a, Ending> {
        let found = async move {
            let look = self.look.ok_or("the effect has no look-up")?;
            let args = recorded_args::<E>(attempt)?;
            look(&self.effect, args, attempt).await
        };
        Box::pin(async move {
            let ending = match found.await {
                Ok(Found::Done(output)) => Ending::with_data(AttemptEnd::Done, output),
                Ok(Found::Refused(reason)) => Ending::new(AttemptEnd::Refused, reason),
                Ok(Found::Pending) => Ending::new(AttemptEnd::Pending, ""),
                Ok(Found::Absent) => Ending::new(AttemptEnd::NotTaken, ""),
                Err(error) => Ending::new(AttemptEnd::Unknown, error),
            };
            Ending {
                found: true,
                ..ending
            }
        })
    }
}
