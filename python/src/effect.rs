//! An effect whose parts are Python functions.

use std::time::Duration;

use onceward::trace::{EffectRecord, Timestamp};
use onceward::{
    Attempt, Context, Effect, EffectError, Found, Intent, LookUp, OnCancel, Recovery, StepError,
    Verdict,
};
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::callback::{Callback, Kind};
use crate::context::{PyAttempt, PyContext, intent_of};
use crate::json::Json;

#[derive(Clone, FromPyObject)]
#[pyo3(from_item_all)]
struct Declaration {
    intend: Callback,
    perform: Callback,
    look_up: Option<Callback>,
    recover: Option<Callback>,
    timeout: Duration,
    resend_within: Option<Duration>,
    settle: Option<Duration>,
    look_up_first: bool,
    not_taken_limit: Option<Duration>,
    pending_limit: Option<Duration>,
    abandons: bool,
    uuid_v4: bool,
    per_call: bool,
    kind: Option<String>,
    target: Option<String>,
}

#[derive(Clone)]
#[pyclass(frozen, name = "Effect", module = "onceward._native")]
pub(crate) struct PyEffect(Declaration);

#[pymethods]
impl PyEffect {
    #[new]
    fn new(declaration: Declaration) -> Self {
        Self(declaration)
    }
}

/// Python's `Intent`.
#[derive(FromPyObject)]
struct Intended {
    args: Json,
    key: Option<String>,
    facts: Json,
    payload: Json,
    former_keys: Vec<String>,
}

impl Effect for PyEffect {
    type Args = Value;
    type Output = Value;

    async fn intend(&self, cx: &Context) -> Result<Intent<Value>, StepError> {
        let intended: Intended = PyContext::run(&self.0.intend, cx.clone()).await?;
        let mut intent = Intent::new(intended.args.0)
            .facts(intended.facts.0)
            .payload(intended.payload.0);
        for former in intended.former_keys {
            intent = intent.former_key(former);
        }
        Ok(match intended.key {
            Some(key) => intent.key(key),
            None if self.0.per_call => intent.per_call(),
            None => intent,
        })
    }

    async fn perform(&self, args: Value, attempt: &Attempt) -> Result<Value, EffectError> {
        let args = (PyAttempt(attempt.clone()), Json(args));
        let Json(data) = self.0.perform.perform(args, attempt).await?;
        Ok(data)
    }

    fn recovery(&self) -> Recovery<Self> {
        let declared = &self.0;
        let mut recovery = match declared.look_up {
            Some(_) => Recovery::look_up(),
            None => Recovery::ask(),
        };
        if let Some(window) = declared.resend_within {
            recovery = recovery.resend_within(window);
        }
        if let Some(time) = declared.settle {
            recovery = recovery.settle(time);
        }
        if declared.look_up_first {
            recovery = recovery.look_up_first();
        }
        if let Some(limit) = declared.not_taken_limit {
            recovery = recovery.not_taken_limit(limit);
        }
        if let Some(limit) = declared.pending_limit {
            recovery = recovery.pending_limit(limit);
        }
        if let Some(recover) = declared.recover.clone() {
            recovery = recovery.custom(move |effect, now| verdict(&recover, effect, now));
        }
        recovery
    }

    fn timeout(&self) -> Duration {
        self.0.timeout
    }

    fn on_cancel(&self) -> OnCancel {
        if self.0.abandons {
            OnCancel::Abandon
        } else {
            OnCancel::Finish
        }
    }

    fn uuid_v4(&self) -> bool {
        self.0.uuid_v4
    }

    fn kind(&self) -> Option<&str> {
        self.0.kind.as_deref()
    }

    fn target(&self) -> Option<&str> {
        self.0.target.as_deref()
    }
}

impl LookUp for PyEffect {
    async fn look_up(&self, args: Value, attempt: &Attempt) -> Result<Found<Value>, StepError> {
        let look_up = self.0.look_up.as_ref().ok_or("there is no look-up")?;
        let args = (PyAttempt(attempt.clone()), Json(args));
        match look_up.call::<Option<Json>>(args).await {
            Ok(Some(Json(data))) => Ok(Found::Done(data)),
            Ok(None) => Ok(Found::Absent),
            Err(raised) => match raised.kind {
                Kind::Refused | Kind::RefusedKey => Ok(Found::Refused(raised.message)),
                Kind::Pending(_) => Ok(Found::Pending),
                // It found something, though that cannot be stored.
                Kind::Unreadable => Ok(Found::Done(Value::Null)),
                Kind::NotTaken | Kind::Duplicate | Kind::Permanent | Kind::Other => {
                    Err(raised.into())
                }
            },
        }
    }
}

#[derive(FromPyObject)]
enum Decision {
    Word(String),
    Wait(Duration),
}

/// A function that fails leaves the decision to a person.
fn verdict(recover: &Callback, effect: &EffectRecord, now: Timestamp) -> Verdict {
    match recover.call_blocking((Json(evidence(effect, now)),)) {
        Ok(Decision::Word(word)) if word == "resend" => Verdict::Resend,
        Ok(Decision::Wait(time)) => Verdict::Wait(time),
        _ => Verdict::Ask,
    }
}

/// The fields of Python's `Doubt`.
fn evidence(effect: &EffectRecord, now: Timestamp) -> Value {
    let mut attempts = Vec::new();
    for attempt in effect.attempts() {
        attempts.push(json!({
            "number": attempt.number,
            "time": attempt.time,
            "deadline": attempt.deadline,
            "end": attempt.end,
            "message": attempt.message,
        }));
    }
    let mut look_ups = Vec::new();
    for (time, look_up) in effect.look_ups() {
        look_ups.push(json!({
            "time": time,
            "finding": look_up.finding,
            "message": look_up.message,
        }));
    }
    json!({
        "intent": intent_of(&effect.intent().action),
        "now": now,
        "attempts": attempts,
        "look_ups": look_ups,
    })
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyEffect>()
}
