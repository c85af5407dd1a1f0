//! A service's reply, and what it means.

use std::time::Duration;

use serde_json::Value;

use super::signs;
use crate::Result;
use crate::config::source::{Node, Variables};
use crate::config::template::{Expression, Scope, Values};

pub(super) const MAX_BODY_BYTES: usize = 4 << 20;

pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) body: Body,
    pub(super) retry_after: Option<Duration>,
    /// A `Link` header names a next page.
    pub(super) links_on: bool,
}

pub(super) enum Body {
    Json(Value),
    Text(String),
    Unreadable {
        why: String,
        /// What arrived of it. It is searched for signs, and never kept.
        remains: String,
    },
}

pub(super) enum NoReply {
    /// The service cannot have seen the request.
    NeverLeft(String),
    Broke(String),
}

impl NoReply {
    pub(super) fn message(self) -> String {
        let (Self::NeverLeft(message) | Self::Broke(message)) = self;
        message
    }
}

impl Body {
    pub(super) fn of_text(text: String) -> Self {
        onceward::json::parse(text.trim_start_matches('\u{feff}'))
            .map_or(Self::Text(text), Self::Json)
    }

    pub(super) fn unreadable(why: &str, remains: &[u8]) -> Self {
        Self::Unreadable {
            why: why.to_owned(),
            remains: String::from_utf8_lossy(remains).into_owned(),
        }
    }

    pub(super) fn too_big(remains: &[u8]) -> Self {
        let why = format!("it is larger than {} MiB", MAX_BODY_BYTES >> 20);
        Self::unreadable(&why, remains)
    }

    pub(super) fn value(&self) -> Result<Value, String> {
        match self {
            Self::Json(value) => Ok(value.clone()),
            Self::Text(text) => Ok(text.as_str().into()),
            Self::Unreadable { why, .. } => {
                Err(format!("the reply's body could not be read: {why}"))
            }
        }
    }
}

impl Reply {
    pub(super) fn new(status: u16, body: Body) -> Self {
        Self {
            status,
            body,
            retry_after: None,
            links_on: false,
        }
    }

    pub(super) fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Whether the service answered the question, instead of being busy, broken, moved or locked.
    pub(super) fn is_answer(&self) -> bool {
        self.is_success() || matches!(self.status, 400 | 404 | 410 | 422)
    }

    /// Whether it is a 2xx whose body reports a failure.
    pub(super) fn reports_failure(&self) -> bool {
        match &self.body {
            Body::Json(_) => self.without_failure().is_some(),
            Body::Text(text) | Body::Unreadable { remains: text, .. } => {
                self.is_success() && signs::text_reports_failure(text)
            }
        }
    }

    /// Whether its body, taken for an error, says that the request was seen before.
    pub(super) fn speaks_of_reuse(&self) -> bool {
        match &self.body {
            Body::Json(body) => signs::without_reuse(body, false).is_some(),
            Body::Text(text) | Body::Unreadable { remains: text, .. } => {
                signs::speaks_of_reuse(text)
            }
        }
    }

    /// For a 2xx whose JSON reports a failure, the body without that report.
    pub(super) fn without_failure(&self) -> Option<Value> {
        match &self.body {
            Body::Json(body) if self.is_success() => signs::without_failure(body),
            _ => None,
        }
    }

    /// These values, with `status` and any `body`.
    pub(super) fn beside(&self, values: &Values) -> Values {
        let values = values.with("status", self.status);
        match &self.body {
            Body::Json(value) => values.with("body", value),
            Body::Text(text) => values.with("body", text),
            Body::Unreadable { .. } => values,
        }
    }
}

/// A tool's `output`: what is kept of a reply. Secrets never are.
#[derive(Clone)]
pub(super) struct Output(Option<Expression>);

impl Output {
    pub(super) fn read(table: &Node<'_>, scope: &Scope) -> Result<Self> {
        table
            .optional("output", |node| {
                Expression::read(node, &scope.with(&["status", "body"]))
            })
            .map(Self)
    }

    pub(super) fn or(self, other: &Self) -> Self {
        Self(self.0.or_else(|| other.0.clone()))
    }

    /// With its secrets still in it.
    pub(super) fn pick(&self, reply: &Reply, values: &Values) -> Result<Value, String> {
        match (&self.0, &reply.body) {
            (Some(output), Body::Json(_)) => output.value_leniently(&reply.beside(values)),
            (Some(output), _) => output.value(&reply.beside(values)),
            (None, Body::Text(text)) if text.is_empty() => Ok(Value::Null),
            (None, body) => body.value(),
        }
    }

    pub(super) fn of(
        &self,
        reply: &Reply,
        values: &Values,
        variables: &Variables,
    ) -> Result<Value, String> {
        // Before the expression too, which could cut a secret or change its case.
        let body = match &reply.body {
            Body::Json(value) => Body::Json(variables.redact_json(value)),
            Body::Text(text) => Body::Text(variables.redact(text)),
            Body::Unreadable { why, .. } => Body::unreadable(why, &[]),
        };
        self.pick(&Reply::new(reply.status, body), values)
    }

    /// A reply that is no success, in a line. An author who chose what is kept of a body did not mean the
    /// whole of an error's, so then only its messages and codes are.
    pub(super) fn explain(&self, reply: &Reply, variables: &Variables) -> String {
        let words = match &reply.body {
            Body::Json(body) if self.0.is_some() => variables.redact(&error_words(body)),
            Body::Json(body) => variables.redact_json(body).to_string(),
            Body::Text(text) if self.0.is_some() && text.trim_start().starts_with(['{', '[']) => {
                String::new()
            }
            Body::Text(text) => variables.redact(text),
            Body::Unreadable { why, .. } => format!("its body could not be read: {why}"),
        };
        match words.trim() {
            "" => format!("status {}", reply.status),
            words => format!("status {}: {words:.1000}", reply.status),
        }
    }
}

fn error_words(body: &Value) -> String {
    let names = [
        "error",
        "type",
        "code",
        "status",
        "state",
        "reason",
        "failure_reason",
        "title",
        "detail",
        "message",
    ];
    let places = [body, &body["error"], &body["errors"][0]];
    let words = places
        .into_iter()
        .flat_map(|place| names.iter().filter_map(|name| place[name].as_str()));
    words.collect::<Vec<_>>().join("; ")
}
