//! What is kept of a reply.

use serde_json::Value;

use super::reply::{Body, REPLY, Reply};
use crate::Result;
use crate::config::source::{Node, Variables};
use crate::config::template::{Expression, Scope, Values};

/// A tool's `output`: what is kept of a reply. Secrets never are.
#[derive(Clone)]
pub(super) struct Output {
    picks: Option<Expression>,
    /// Another request may be made of it, so it keeps no unsure field.
    is_strict: bool,
}

impl Output {
    pub(super) fn read(table: &Node<'_>, scope: &Scope) -> Result<Self> {
        let picks = table.optional("output", |node| Expression::read(node, &scope.with(&REPLY)))?;
        Ok(Self {
            picks,
            is_strict: false,
        })
    }

    pub(super) fn strict_if(self, is_strict: bool) -> Self {
        Self { is_strict, ..self }
    }

    /// An error if it reads a field of the reply that is unsure.
    pub(super) fn check_sure(&self, reply: &Reply, values: &Values) -> Result<(), String> {
        match &self.picks {
            Some(output) if !reply.unsure.is_empty() => {
                output.value_leniently(&reply.beside(values)).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Whether it keeps less than the whole body.
    pub(super) fn picks(&self) -> bool {
        self.picks.is_some()
    }

    pub(super) fn or(self, other: &Self) -> Self {
        Self {
            picks: self.picks.or_else(|| other.picks.clone()),
            is_strict: other.is_strict,
        }
    }

    /// With its secrets still in it.
    pub(super) fn pick(&self, reply: &Reply, values: &Values) -> Result<Value, String> {
        match (&self.picks, &reply.body) {
            (Some(output), Body::Json(_)) => output.value_leniently(&reply.as_read(values)),
            (Some(output), body) => {
                let picked = output.value(&reply.as_read(values));
                // A body that is unreadable is the better explanation.
                picked.map_err(|fault| body.value().err().unwrap_or(fault))
            }
            (None, Body::Text(text)) if text.is_empty() => Ok(Value::Null),
            (None, _) => reply.whole(),
        }
    }

    pub(super) fn of(
        &self,
        reply: &Reply,
        values: &Values,
        variables: &Variables,
    ) -> Result<Value, String> {
        // Before the expression too, which could cut a secret or change its case.
        let mut redacted = reply.redacted(variables);
        if self.is_strict {
            self.check_sure(reply, values)?;
            redacted.unsure.clone_from(&reply.unsure);
            redacted.remove_unsure();
        }
        self.pick(&redacted, values)
    }

    /// A reply that is no success, in a line. An author who chose what is kept of a body did not mean the
    /// whole of an error's, so then only its messages and codes are.
    pub(super) fn explain(&self, reply: &Reply, variables: &Variables) -> String {
        let words = match &reply.body {
            Body::Json(body) if self.picks.is_some() => variables.redact(&error_words(body)),
            Body::Json(_) => {
                let whole = reply.whole().unwrap_or_default();
                variables.redact_json(&whole).to_string()
            }
            Body::Text(text)
                if self.picks.is_some() && text.trim_start().starts_with(['{', '[']) =>
            {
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
