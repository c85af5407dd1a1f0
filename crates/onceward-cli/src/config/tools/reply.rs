//! A service's reply, and what it means.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;

use super::decode::{Decoded, parse_json};
use super::{links, signs};
use crate::config::source::Variables;
use crate::config::template::Values;

pub(super) const MAX_BODY_BYTES: usize = 4 << 20;
/// The names under which an expression reads a reply.
pub(super) const REPLY: [&str; 5] = ["status", "body", "headers", "links", "text"];

pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) body: Body,
    pub(super) retry_after: Option<Duration>,
    /// By their names in lower case. The lines of a repeated one are joined by commas.
    pub(super) headers: BTreeMap<String, String>,
    /// The body's fields that nothing may be decided by. `body` stands for all of it.
    pub(super) unsure: BTreeSet<String>,
    /// What an MCP tool says beside its structured content.
    pub(super) text: Option<String>,
    /// The id of an MCP task that has not ended. Such a reply says nothing else.
    pub(super) task: Option<String>,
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
            headers: BTreeMap::new(),
            unsure: BTreeSet::new(),
            text: None,
            task: None,
        }
    }

    /// Its body is JSON if it can be read as that.
    pub(super) fn of_text(status: u16, Decoded { text, is_damaged }: Decoded) -> Self {
        if text.len() > MAX_BODY_BYTES {
            return Self::new(status, Body::too_big(text.as_bytes()));
        }
        if let Ok(value) = onceward::json::parse(&text)
            && !is_damaged
        {
            return Self::new(status, Body::Json(value));
        }
        let parsed = parse_json(&text, is_damaged);
        // What is left to refuse is a value that no store could keep.
        match parsed.filter(|parsed| onceward::json::parse(&parsed.value.to_string()).is_ok()) {
            Some(parsed) => Self {
                unsure: parsed.unsure,
                ..Self::new(status, Body::Json(parsed.value))
            },
            None => Self {
                unsure: is_damaged.then(|| "body".to_owned()).into_iter().collect(),
                ..Self::new(status, Body::Text(text))
            },
        }
    }

    /// Whether a `Link` header names a next page.
    pub(super) fn links_on(&self) -> bool {
        self.headers
            .get("link")
            .is_some_and(|line| signs::links_on(line))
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
            Body::Json(_) => {
                let is_unsure = self
                    .unsure
                    .iter()
                    .any(|name| signs::may_report_failure(name));
                self.without_failure().is_some() || (self.is_success() && is_unsure)
            }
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

    /// These values, with the reply's. Code that reads an unsure field has an error.
    pub(super) fn beside(&self, values: &Values) -> Values {
        self.as_read(values).with_unsure(self.unsure.clone())
    }

    /// As [`beside`](Self::beside), for what is only shown.
    pub(super) fn as_read(&self, values: &Values) -> Values {
        let links = self.headers.get("link").map(|line| links::parse(line));
        let values = values
            .with("status", self.status)
            .with("links", links.unwrap_or_default())
            .with("text", self.text.as_deref().unwrap_or_default())
            .with_headers(self.headers.clone())
            .with_unsure(BTreeSet::new());
        match &self.body {
            Body::Json(value) => values.with("body", value),
            Body::Text(text) => values.with("body", text),
            Body::Unreadable { .. } => values,
        }
    }

    /// The body, with an MCP tool's text as one more field.
    pub(super) fn whole(&self) -> Result<Value, String> {
        let body = self.body.value()?;
        let Some(text) = &self.text else {
            return Ok(body);
        };
        Ok(match body {
            Value::Object(mut fields) => {
                let mut name = "text".to_owned();
                while fields.contains_key(&name) {
                    name.insert(0, '_');
                }
                fields.insert(name, text.as_str().into());
                fields.into()
            }
            result => serde_json::json!({"result": result, "text": text}),
        })
    }

    pub(super) fn redacted(&self, variables: &Variables) -> Self {
        let body = match &self.body {
            Body::Json(value) => Body::Json(variables.redact_json(value)),
            Body::Text(text) => Body::Text(variables.redact(text)),
            Body::Unreadable { why, .. } => Body::unreadable(why, &[]),
        };
        let mut redacted = Self::new(self.status, body);
        for (name, value) in &self.headers {
            redacted
                .headers
                .insert(name.clone(), variables.redact(value));
        }
        redacted.text = self.text.as_deref().map(|text| variables.redact(text));
        redacted
    }

    /// For what an effect may come to read.
    pub(super) fn remove_unsure(&mut self) {
        if self.unsure.contains("body") {
            self.body = Body::unreadable("its text is broken", &[]);
        }
        if let Body::Json(body) = &mut self.body {
            remove_fields(body, &self.unsure);
        }
    }
}

fn remove_fields(value: &mut Value, names: &BTreeSet<String>) {
    match value {
        Value::Array(items) => {
            for item in items {
                remove_fields(item, names);
            }
        }
        Value::Object(fields) => {
            fields.retain(|name, _| !names.contains(name));
            for field in fields.values_mut() {
                remove_fields(field, names);
            }
        }
        _ => {}
    }
}
