//! Takes one webhook's notices, and signs and sends them.

use std::pin::pin;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use futures_util::future::join_all;
use onceward::{Error, Notice};
use reqwest::{Client, Url};
use ring::hmac;

use super::message::charges_of;
use super::{Message, Webhook};
use crate::app::App;
use crate::setup::web_url;
use crate::{SetupError, outbound};

const BATCH: u32 = 32;
const POLL: Duration = Duration::from_millis(250);
const TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a try can take, so that only a dead process's notices go to another.
const LEASE: Duration = Duration::from_secs(20);
const MAX_BACKOFF: Duration = Duration::from_hours(1);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Sender {
    app: App,
    subscriber: String,
    url: Url,
    key: hmac::Key,
    client: Client,
}

pub(crate) fn signing_key(secret: &str) -> Result<hmac::Key, String> {
    let encoded = secret.strip_prefix("whsec_").unwrap_or(secret);
    match STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')) {
        Ok(key) if !key.is_empty() => Ok(hmac::Key::new(hmac::HMAC_SHA256, &key)),
        _ => Err("a webhook's secret is `whsec_` and base64: make one with `echo whsec_$(openssl rand -base64 32)`".to_owned()),
    }
}

impl Sender {
    pub(super) fn new(app: &App, webhook: &Webhook) -> Result<Self, SetupError> {
        let url = web_url("a webhook's URL", &webhook.url)?;
        let key = signing_key(&webhook.secret).map_err(SetupError)?;
        let client = outbound::client(&url, TIMEOUT).map_err(SetupError)?;
        Ok(Self {
            app: app.clone(),
            subscriber: webhook.subscriber(),
            url,
            key,
            client,
        })
    }

    pub(super) async fn run(self) {
        while !self.app.drain.has_begun() {
            let mut round = pin!(self.round());
            tokio::select! {
                () = &mut round => {}
                () = self.app.drain.begun() => drop(tokio::time::timeout(DRAIN_TIMEOUT, round).await),
            }
        }
    }

    async fn round(&self) {
        let taken = self
            .app
            .catalog
            .take_notices(&self.subscriber, BATCH, LEASE)
            .await;
        let notices = taken
            .inspect_err(|error| tracing::warn!(%error, "notices cannot be read"))
            .unwrap_or_default();
        let is_dry = notices.len() < BATCH as usize;
        join_all(notices.into_iter().map(|notice| self.deliver(notice))).await;
        if is_dry {
            let _ = tokio::time::timeout(POLL, self.app.drain.begun()).await;
        }
    }

    async fn deliver(&self, notice: Notice) {
        let sent = self.send(&notice).await;
        self.app.metrics.delivery(sent.is_ok());
        let ended = match sent {
            Ok(()) => notice.done().await,
            Err(error) => {
                let host = self.url.host_str();
                let tries = notice.tries();
                tracing::warn!(host, thread = %notice.thread(), tries, error, "a webhook did not take a notice");
                notice.retry_in(backoff(tries)).await
            }
        };
        if let Err(error) = ended {
            tracing::warn!(%error, "a notice is left until its lease runs out");
        }
    }

    async fn send(&self, notice: &Notice) -> Result<(), String> {
        let thread = match self.app.catalog.thread(notice.thread()).await {
            Err(Error::UnknownThread) => return Ok(()),
            read => read.map_err(|error| error.to_string())?,
        };
        let budgets = self
            .app
            .catalog
            .budget_use(&thread, charges_of(notice, &thread))
            .await;
        let budgets = budgets.map_err(|error| error.to_string())?;
        let Some(message) = Message::new(notice, &thread, budgets, self.app.public_url.clone())
        else {
            return Ok(());
        };
        let body = serde_json::to_string(&message).map_err(|error| error.to_string())?;
        let now = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs();
        let signature = hmac::sign(&self.key, format!("{}.{now}.{body}", message.id).as_bytes());
        let request = (self.client.post(self.url.clone()))
            .header("content-type", "application/json")
            .header("webhook-id", message.id)
            .header("webhook-timestamp", now)
            .header(
                "webhook-signature",
                format!("v1,{}", STANDARD.encode(signature)),
            );
        let status = request
            .body(body)
            .send()
            .await
            .map_err(outbound::describe)?
            .status();
        if status.is_success() {
            Ok(())
        } else {
            Err(format!("it answered {status}"))
        }
    }
}

fn backoff(tries: u32) -> Duration {
    Duration::from_secs(2_u64.saturating_pow(tries.saturating_sub(1))).min(MAX_BACKOFF)
}

#[test]
fn backoff_doubles_up_to_an_hour() {
    assert_eq!(
        [1, 2, 3, 12, 13, u32::MAX].map(|tries| backoff(tries).as_secs()),
        [1, 2, 4, 2048, 3600, 3600]
    );
}
