//! A question for a person, before it is recorded.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::check_name;
use crate::json::{self, Invalid, Schema};
use crate::trace::{About, Request, RequestKind, Tag, whole_ms};

const MAX_QUORUM: u32 = 100;
const MAX_MESSAGE_BYTES: usize = 64 << 10;

/// What [`Context::interrupt`](crate::Context::interrupt) asks. By default the thread's owner answers.
///
/// ```
/// use onceward::{Context, Question, StepError};
///
/// async fn may_ship(cx: &Context, order_id: u32) -> Result<bool, StepError> {
///     let answer = cx.interrupt(Question::new("Ship this order?").value(order_id).by("warehouse")).await?;
///     Ok(answer == Some(true))
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Question {
    pub(crate) message: String,
    pub(crate) value: Result<Value, Invalid>,
    pub(crate) reason: Option<String>,
    pub(crate) expects: Option<Schema>,
    pub(crate) role: Option<String>,
    pub(crate) quorum: u32,
    pub(crate) expires: Option<Duration>,
}

impl Question {
    /// A question in these words.
    pub fn new(message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            message,
            value: Ok(Value::Null),
            reason: None,
            expects: None,
            role: None,
            quorum: 1,
            expires: None,
        }
    }

    /// What the question is about. An answer holds only while this stays the same.
    #[must_use]
    pub fn value(mut self, value: impl Serialize) -> Self {
        self.value = json::storable(value);
        self
    }

    /// A word that tells a client which form to show.
    #[must_use]
    pub fn reason(mut self, reason: impl Into<String>) -> Self {
        self.reason = Some(reason.into());
        self
    }

    /// The answer's schema, in place of that of its Rust type.
    #[must_use]
    pub fn expects(mut self, schema: Schema) -> Self {
        self.expects = Some(schema);
        self
    }

    /// Only this role answers, and never the thread's owner.
    #[must_use]
    pub fn by(mut self, role: impl Into<String>) -> Self {
        self.role = Some(role.into());
        self
    }

    /// This many distinct people of the role must agree. One rejection ends it.
    #[must_use]
    pub fn quorum(mut self, people: u32) -> Self {
        self.quorum = people;
        self
    }

    /// With no decision after this long, the request expires.
    #[must_use]
    pub fn expires(mut self, after: Duration) -> Self {
        self.expires = Some(after);
        self
    }

    /// Whether the people who decided this request could decide this question.
    pub(crate) fn is_no_stricter_than(&self, request: &Request) -> bool {
        self.role == request.role && self.quorum <= request.quorum
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        self.role
            .iter()
            .try_for_each(|role| check_name("a role", role))?;
        self.reason
            .iter()
            .try_for_each(|reason| check_name("a request's reason", reason))?;
        match self.quorum {
            _ if self.message.len() > MAX_MESSAGE_BYTES => {
                Err("a request's message is longer than 64 KiB".to_owned())
            }
            2.. if self.role.is_none() => {
                Err("a quorum above 1 needs a role, since a thread has one owner".to_owned())
            }
            1..=MAX_QUORUM => Ok(()),
            _ => Err(format!("a quorum is from 1 to {MAX_QUORUM}")),
        }
    }

    pub(crate) fn into_request(
        self,
        tag: Tag,
        kind: RequestKind,
        about: About,
        expects: Value,
    ) -> Result<Request, String> {
        self.check()?;
        let Self {
            message,
            value,
            reason,
            role,
            quorum,
            expires,
            ..
        } = self;
        let value =
            value.map_err(|error| format!("a request's value cannot be stored: {error}"))?;
        Ok(Request {
            tag,
            kind,
            message,
            value,
            expects,
            reason,
            role,
            quorum,
            expires_in_ms: expires.map(whole_ms),
            budgets: Vec::new(),
            rejection: None,
            lapsed: false,
            about,
        })
    }
}
