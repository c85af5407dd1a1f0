//! An effect of the config file.

use std::time::Duration;

use onceward::json::Schema;
use onceward::trace::{Action, AttemptEnd};
use onceward::{
    Attempt, Context, Done, Effect, EffectError, Found, Intent, LookUp, OnCancel, Recovery,
    StepError, Turn,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::call::{Call, Payload};
use super::conditions::{Conditions, Meaning};
use super::facts::{Fact, RESULT, only_exact};
use super::former_keys::{as_written, former_spellings};
use super::look_up::Search;
use super::reply::{NoReply, Output};
use crate::config::template::{self, KEY, Template, Values};

/// It leaves room for the kind that a follow-up puts before it.
const MAX_KEY_BYTES: usize = 300;

pub(super) struct FileEffect {
    pub(super) kind: Option<String>,
    pub(super) key: Option<Template>,
    pub(super) facts: Vec<Fact>,
    pub(super) call: Call,
    pub(super) conditions: Conditions,
    pub(super) output: Output,
    pub(super) timeout: Duration,
    pub(super) on_cancel: OnCancel,
    pub(super) recovery: Declared,
    pub(super) is_follow_up: bool,
    /// A follow-up has none of its own.
    pub(super) parameters: Option<Schema>,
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

/// What a follow-up is called with.
#[derive(Serialize, Deserialize)]
pub(crate) struct Followed {
    key: String,
    args: Value,
    facts: Map<String, Value>,
}

impl Followed {
    pub(crate) fn of(done: &Done<'_>) -> Result<Self, StepError> {
        let Action {
            kind,
            key,
            args,
            facts,
            ..
        } = done.action;
        let mut facts = facts.as_object().cloned().unwrap_or_default();
        facts.insert(RESULT.to_owned(), done.data.clone());
        Ok(Self {
            key: format!("{kind}/{key}"),
            args: args.clone(),
            facts,
        })
    }
}

pub(super) fn values_of(action: &Action, turn: &Turn) -> Values {
    Values::of_action(action, turn).with(RESULT, &action.facts[RESULT])
}

impl FileEffect {
    fn business_key(&self, values: &Values) -> Result<Option<String>, String> {
        let Some(key) = &self.key else {
            return Ok(None);
        };
        let text = template::resolve(&template::store(&key.pieces(values)?), &|name| {
            self.call.variables.kept(name)
        })?;
        if text.len() > MAX_KEY_BYTES {
            return Err(key.fault(&format!("a key has at most {MAX_KEY_BYTES} bytes")));
        }
        Ok(Some(text))
    }

    fn render(
        &self,
        values: &Values,
        args: &Value,
        inherited: Option<&String>,
    ) -> Result<(Option<String>, Payload), String> {
        let key = self.business_key(values)?.or(inherited.cloned());
        let payload = self
            .call
            .render(&values.with("key", &key).with_later_key(), args)?;
        Ok((key, payload))
    }

    fn values(attempt: &Attempt) -> Values {
        values_of(attempt.action(), attempt.turn()).with(KEY, attempt.idempotency_key())
    }
}

impl Effect for FileEffect {
    type Args = Value;
    type Output = Value;

    async fn intend(&self, cx: &Context) -> Result<Intent<Value>, StepError> {
        let (inherited, args, known) = if self.is_follow_up {
            cx.args()
                .map(|Followed { key, args, facts }| (Some(key), args, facts))?
        } else {
            (None, cx.args()?, Map::new())
        };
        let values = Values::of_turn(cx.turn())
            .with("args", &args)
            .with(RESULT, known.get(RESULT));
        // A key that reads no fact is known in time for the facts' requests.
        let early_key = self
            .business_key(&values)
            .ok()
            .flatten()
            .or(inherited.clone());
        let fetched =
            Fact::fetch_all(&self.facts, &values.with("key", early_key), &args, known).await?;
        let facts = self.call.variables.redact_json(&fetched);
        let render =
            |facts: &Value| self.render(&values.with("facts", facts), &args, inherited.as_ref());
        // No model reads a follow-up's refusal, so its fault fails the thread, where an operator sees it.
        let stop = if self.is_follow_up {
            StepError::permanent
        } else {
            StepError::refuse
        };
        let rendered = render(&facts).map_err(stop)?;
        if facts != fetched && render(&fetched).as_ref() != Ok(&rendered) {
            return Err(StepError::permanent(
                "the request reads a fact that holds a variable's value, which is never stored. Use the variable there",
            ));
        }
        let (key, payload) = rendered;
        let has_facts = facts.as_object().is_some_and(|facts| !facts.is_empty());
        let mut intent = Intent::new(args.clone())
            .facts(has_facts.then_some(facts))
            .payload(payload);
        let Some(key) = key else {
            return Ok(intent);
        };
        if let Some(template) = &self.key {
            let key_of = |values: &Values| self.business_key(values).ok().flatten();
            let exact = only_exact(&fetched);
            if exact != fetched && key_of(&values.with("facts", &exact)).as_ref() != Some(&key) {
                let fault = "the key reads a fact that is a float too large to be exact";
                return Err(stop(fault.to_owned()));
            }
            let schema = self.parameters.as_ref();
            for spelling in former_spellings(template.paths(), &args, &fetched, schema) {
                let values = values.with("args", &spelling["args"]);
                if let Some(former) = key_of(&values.with("facts", &spelling["facts"])) {
                    intent = intent.former_key(former);
                }
            }
            if let Some(written) = as_written(cx.trace(), &args, schema)
                && let Some(former) = key_of(&values.with("args", written).with("facts", &fetched))
            {
                intent = intent.former_key(former);
            }
        }
        Ok(intent.key(key))
    }

    async fn perform(&self, _: Value, attempt: &Attempt) -> Result<Value, EffectError> {
        let payload = Payload::deserialize(&attempt.action().payload)
            .map_err(|_| EffectError::not_taken("the recorded action holds no request"))?;
        let deadline = attempt.deadline().into();
        let sent = self
            .call
            .send(&payload, attempt.idempotency_key(), deadline);
        let reply = sent.await.map_err(|fault| match fault {
            NoReply::NeverLeft(why) => EffectError::not_taken(why),
            NoReply::Broke(why) => EffectError::unknown(why),
        })?;
        let values = Self::values(attempt);
        let variables = &self.call.variables;
        let output = || self.output.of(&reply, &values, variables);
        let explain = || self.output.explain(&reply, variables);
        let error = match self.conditions.classify(&reply, &values) {
            Meaning::End(AttemptEnd::Done) => {
                return output().map_err(EffectError::done_but_unreadable);
            }
            Meaning::End(AttemptEnd::Pending) => EffectError::pending(output().unwrap_or_default()),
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
        let values = Self::values(attempt).with("pending", attempt.pending());
        Ok(search.run(&values, &args).await?)
    }
}
