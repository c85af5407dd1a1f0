//! An effect of the config file.

use std::time::Duration;

use onceward::trace::AttemptEnd;
use onceward::{
    Attempt, Context, Effect, EffectError, Found, Intent, LookUp, OnCancel, Recovery, StepError,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{Call, Payload};
use super::conditions::{Conditions, Meaning};
use super::intent::{Intending, values_of};
use super::look_up::Search;
use super::output::Output;
use super::reply::{NoReply, Reply};
use crate::config::template::{KEY, Values};

pub(super) struct FileEffect {
    pub(super) kind: Option<String>,
    pub(super) intending: Intending,
    pub(super) call: Call,
    pub(super) conditions: Conditions,
    pub(super) output: Output,
    pub(super) timeout: Duration,
    pub(super) on_cancel: OnCancel,
    pub(super) uuid_v4: bool,
    pub(super) recovery: Declared,
}

/// A tool's `recovery`.
#[derive(Default)]
pub(super) struct Declared {
    pub(super) search: Option<Search>,
    pub(super) resend_within: Option<Duration>,
    pub(super) settle: Option<Duration>,
    pub(super) look_up_first: bool,
    pub(super) not_taken_limit: Option<Duration>,
    pub(super) pending_limit: Option<Duration>,
}

impl FileEffect {
    fn values(attempt: &Attempt) -> Values {
        values_of(attempt.action(), attempt.turn()).with(KEY, attempt.idempotency_key())
    }

    /// With no id for its look-up to ask by, it would stay pending to its limit.
    fn pending(&self, reply: &Reply, values: &Values) -> EffectError {
        let search = self.recovery.search.as_ref();
        let needs_id = search.is_some_and(Search::needs_pending);
        let output = self.output.clone().strict_if(needs_id);
        match output.of(reply, values, &self.call.variables) {
            Err(fault) if needs_id => EffectError::unknown(format!("it was accepted, but {fault}")),
            handle => EffectError::pending(handle.unwrap_or_default()),
        }
    }

    /// An MCP task has outlasted the attempt. With no look-up, nothing would ever end a wait for it.
    fn left_running(&self, task: &str) -> EffectError {
        if self.recovery.search.is_some() {
            return EffectError::pending(json!({ "task": task }));
        }
        EffectError::unknown(format!(
            "the server's task {task:.200} had not ended by the deadline, and may still end well"
        ))
    }
}

impl Effect for FileEffect {
    type Args = Value;
    type Output = Value;

    async fn intend(&self, cx: &Context) -> Result<Intent<Value>, StepError> {
        self.intending.intend(cx, Some(&self.call)).await
    }

    async fn perform(&self, _: Value, attempt: &Attempt) -> Result<Value, EffectError> {
        let payload = Payload::deserialize(&attempt.action().payload)
            .map_err(|_| EffectError::not_taken("the recorded action holds no request"))?;
        let deadline = attempt.deadline().into();
        let values = Self::values(attempt);
        let key = attempt.idempotency_key();
        let sent = self.call.send(&payload, key, deadline, values.thread_id());
        let reply = sent.await.map_err(|fault| match fault {
            NoReply::NeverLeft(why) => EffectError::not_taken(why),
            NoReply::Broke(why) => EffectError::unknown(why),
        })?;
        if let Some(task) = &reply.task {
            return Err(self.left_running(task));
        }
        let variables = &self.call.variables;
        let explain = || self.output.explain(&reply, variables);
        let error = match self.conditions.classify(&reply, &values) {
            Meaning::End(AttemptEnd::Done) => {
                let output = self.output.of(&reply, &values, variables);
                return output.map_err(EffectError::done_but_unreadable);
            }
            Meaning::End(AttemptEnd::Pending) => self.pending(&reply, &values),
            Meaning::End(AttemptEnd::Refused) => EffectError::refused(explain()),
            Meaning::End(AttemptEnd::NotTaken) => EffectError::not_taken(explain()),
            Meaning::End(_) => EffectError::unknown(explain()),
            Meaning::Duplicate => EffectError::duplicate(explain()),
        };
        Err(match reply.retry_after {
            Some(wait) => error.retry_after(wait),
            None => error,
        })
    }

    fn recovery(&self) -> Recovery<Self> {
        let declared = &self.recovery;
        let mut recovery = if declared.search.is_some() {
            Recovery::look_up()
        } else {
            Recovery::ask()
        };
        if let Some(window) = declared.resend_within {
            recovery = recovery.resend_within(window);
        }
        if let Some(time) = declared.settle {
            recovery = recovery.settle(time);
        }
        if let Some(limit) = declared.not_taken_limit {
            recovery = recovery.not_taken_limit(limit);
        }
        if let Some(limit) = declared.pending_limit {
            recovery = recovery.pending_limit(limit);
        }
        if declared.look_up_first {
            recovery = recovery.look_up_first();
        }
        recovery
    }

    fn timeout(&self) -> Duration {
        self.timeout
    }

    fn on_cancel(&self) -> OnCancel {
        self.on_cancel
    }

    fn uuid_v4(&self) -> bool {
        self.uuid_v4
    }

    fn kind(&self) -> Option<&str> {
        self.kind.as_deref()
    }

    fn target(&self) -> Option<&str> {
        Some(self.call.target())
    }
}

impl LookUp for FileEffect {
    async fn look_up(&self, args: Value, attempt: &Attempt) -> Result<Found<Value>, StepError> {
        let search = self
            .recovery
            .search
            .as_ref()
            .ok_or("the effect has no look-up")?;
        if attempt.was_refused() && search.needs_pending() {
            // The service gave nothing to ask by, so its refusal is all that can be known.
            return Ok(Found::Refused("the service refused it".to_owned()));
        }
        let values = Self::values(attempt).with("pending", attempt.pending());
        Ok(search.run(&values, &args).await?)
    }
}
