//! Slack's Web API, within its rate limits.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::{Client, Response, StatusCode};
use serde_json::Value;
use tokio::time::Instant;

use super::Slack;
use crate::approvers::courier::{CALL_TIMEOUT, Undelivered};
use crate::setup::web_url;
use crate::{SetupError, outbound};

const MAX_REPLY_BYTES: usize = 1 << 20;
const DEFAULT_PAUSE: Duration = Duration::from_secs(30);
const MAX_PAUSE: Duration = Duration::from_hours(1);

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    /// With Slack's code for the error.
    #[error("Slack answered `{0}`")]
    Refused(String),
    #[error("Slack's rate limit was reached")]
    Limited(Duration),
    #[error("Slack cannot be reached: {0}")]
    Unreachable(String),
}

impl Fault {
    pub(super) fn is(&self, code: &str) -> bool {
        matches!(self, Self::Refused(own) if own == code)
    }
}

impl From<Fault> for Undelivered {
    fn from(fault: Fault) -> Self {
        let wait = match fault {
            Fault::Limited(wait) => Some(wait),
            _ => None,
        };
        Self {
            cause: fault.to_string(),
            wait,
        }
    }
}

pub(super) struct Api {
    client: Client,
    /// With no slash at its end.
    url: String,
    token: String,
    /// Slack limits each method apart, and says until when.
    paused: Mutex<HashMap<&'static str, Instant>>,
}

impl Api {
    pub(super) fn new(slack: &Slack) -> Result<Self, SetupError> {
        slack.check()?;
        let url = web_url("Slack's API URL", &slack.api_url)?;
        Ok(Self {
            client: outbound::client(&url, CALL_TIMEOUT).map_err(SetupError)?,
            url: url.as_str().trim_end_matches('/').to_owned(),
            token: slack.bot_token.clone(),
            paused: Mutex::default(),
        })
    }

    /// Calls a method that writes.
    pub(super) async fn tell(&self, method: &'static str, body: &Value) -> Result<Value, Fault> {
        self.call(method, "application/json; charset=utf-8", body.to_string())
            .await
    }

    /// Calls a method that reads. Those take no JSON.
    pub(super) async fn ask(
        &self,
        method: &'static str,
        fields: &[(&str, &str)],
    ) -> Result<Value, Fault> {
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .finish();
        self.call(method, "application/x-www-form-urlencoded", body)
            .await
    }

    async fn call(
        &self,
        method: &'static str,
        media_type: &str,
        body: String,
    ) -> Result<Value, Fault> {
        let paused_until = self.paused.lock().get(method).copied();
        let now = Instant::now();
        if let Some(end) = paused_until.filter(|end| *end > now) {
            return Err(Fault::Limited(end - now));
        }
        let request = self
            .client
            .post(format!("{}/{method}", self.url))
            .bearer_auth(&self.token)
            .header("content-type", media_type)
            .body(body);
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let pause = retry_after(&response);
        let reply = read_json(response).await?;
        let code = reply["error"].as_str();
        if status == StatusCode::TOO_MANY_REQUESTS
            || matches!(code, Some("ratelimited" | "rate_limited"))
        {
            self.paused.lock().insert(method, Instant::now() + pause);
            return Err(Fault::Limited(pause));
        }
        match code {
            _ if status.is_success() && reply["ok"] == true => Ok(reply),
            Some(code) => Err(Fault::Refused(format!(
                "{:.100}",
                code.escape_debug().to_string()
            ))),
            None => Err(Fault::Unreachable(format!("it answered {status}"))),
        }
    }
}

fn unreachable(error: reqwest::Error) -> Fault {
    Fault::Unreachable(outbound::describe(error))
}

fn retry_after(response: &Response) -> Duration {
    let header = response.headers().get("retry-after");
    let seconds = header.and_then(|value| value.to_str().ok()?.trim().parse().ok());
    seconds
        .map_or(DEFAULT_PAUSE, Duration::from_secs)
        .min(MAX_PAUSE)
}

/// Null for a body that is not JSON.
async fn read_json(mut response: Response) -> Result<Value, Fault> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MAX_REPLY_BYTES {
            return Err(Fault::Unreachable("its reply is too large".to_owned()));
        }
    }
    Ok(serde_json::from_slice(&bytes).unwrap_or_default())
}
