//! Takes one webhook's notices, and signs and sends them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use onceward::store::{EffectQuery, MAX_PAGE, NoticeKind};
use onceward::{Error, Notice};
use parking_lot::Mutex;
use reqwest::{Client, Response, StatusCode, Url, header};
use ring::hmac;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::message::charges_of;
use super::outage::Outages;
use super::{Message, Webhook};
use crate::app::App;
use crate::setup::web_url;
use crate::{SetupError, outbound};

/// Notices under way. Each has its own timeout, so those that hang delay no other.
const WINDOW: usize = 256;
/// At most this many start in one step, so that a receiver's first burst is small.
const BATCH: usize = 32;
/// Threads that are held to make messages of.
const READS_AT_ONCE: usize = 4;
const BYTES_UNDER_WAY: u32 = 64 << 20;
const POLL: Duration = Duration::from_millis(250);
const TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a try takes, so that only a dead process's notices go to another.
const LEASE: Duration = Duration::from_secs(20);
const MAX_BACKOFF: Duration = Duration::from_hours(1);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Sender {
    app: App,
    subscriber: String,
    events: Vec<NoticeKind>,
    url: Url,
    key: hmac::Key,
    client: Client,
    reads: Semaphore,
    bytes: Semaphore,
    outages: Outages,
    /// The receiver has asked to be left alone until then.
    paused_until: Mutex<Instant>,
}

/// Why a notice was not delivered.
struct Fault {
    cause: String,
    retry_after: Option<Duration>,
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self {
            cause,
            retry_after: None,
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        error.to_string().into()
    }
}

pub(super) fn key_bytes(secret: &str) -> Result<Vec<u8>, String> {
    let encoded = secret.strip_prefix("whsec_").unwrap_or(secret);
    match STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')) {
        Ok(key) if !key.is_empty() => Ok(key),
        _ => Err("a webhook's secret is `whsec_` and base64: make one with `echo whsec_$(openssl rand -base64 32)`".to_owned()),
    }
}

pub(crate) fn signing_key(secret: &str) -> Result<hmac::Key, String> {
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &key_bytes(secret)?))
}

impl Sender {
    pub(super) fn new(app: &App, webhook: &Webhook) -> Result<Self, SetupError> {
        let url = web_url("a webhook's URL", &webhook.url)?;
        let key = signing_key(&webhook.secret).map_err(SetupError)?;
        let client = outbound::client(&url, TIMEOUT).map_err(SetupError)?;
        Ok(Self {
            app: app.clone(),
            subscriber: webhook.subscriber(),
            events: webhook.events.clone(),
            url,
            key,
            client,
            reads: Semaphore::new(READS_AT_ONCE),
            bytes: Semaphore::new(BYTES_UNDER_WAY as usize),
            outages: Outages::default(),
            paused_until: Mutex::new(Instant::now()),
        })
    }

    pub(super) async fn run(self) {
        let sender = Arc::new(self);
        let mut under_way = JoinSet::new();
        tokio::select! {
            biased;
            () = sender.app.drain.begun() => {}
            () = sender.start_all_along(&mut under_way) => {}
        }
        let _ = timeout(DRAIN_TIMEOUT, under_way.join_all()).await;
    }

    async fn start_all_along(self: &Arc<Self>, under_way: &mut JoinSet<()>) {
        loop {
            while under_way.try_join_next().is_some() {}
            while under_way.len() + BATCH > WINDOW {
                under_way.join_next().await;
            }
            let paused_until = *self.paused_until.lock();
            sleep_until(paused_until).await;
            // A notice that waited long for its thread to be read would outlast its lease.
            drop(self.reads.acquire().await);
            let taken = self
                .app
                .catalog
                .take_notices(&self.subscriber, BATCH as u32, LEASE)
                .await;
            let taken = taken.inspect_err(|error| tracing::warn!(%error, "notices cannot be read"));
            let notices = taken.unwrap_or_default();
            let is_dry = notices.len() < BATCH;
            for notice in notices {
                under_way.spawn(self.clone().deliver(notice));
            }
            if is_dry {
                tokio::time::sleep(POLL).await;
            }
        }
    }

    async fn deliver(self: Arc<Self>, notice: Notice) {
        let sent = self.send(&notice).await;
        self.app.metrics.delivery(sent.is_ok());
        let ended = match sent {
            Ok(()) => notice.done().await,
            Err(Fault { cause, retry_after }) => {
                let host = self.url.host_str();
                let tries = notice.tries();
                tracing::warn!(host, thread = %notice.thread(), tries, error = cause, "a webhook did not take a notice");
                let wait = backoff(tries).max(retry_after.unwrap_or_default());
                notice.retry_in(wait).await
            }
        };
        if let Err(error) = ended {
            tracing::warn!(%error, "a notice is left until its lease runs out");
        }
    }

    async fn send(&self, notice: &Notice) -> Result<(), Fault> {
        let reading = self.reads.acquire().await;
        let Some(message) = self.message(notice).await? else {
            return Ok(());
        };
        let bytes = crate::wire::size_of(&message).min(BYTES_UNDER_WAY as usize);
        let _room = self.bytes.acquire_many(bytes as u32).await;
        drop(reading);

        if let Some(outage) = message
            .doubted
            .clone()
            .filter(|_| self.events.contains(&NoticeKind::Outage))
        {
            let tell = |doubts| self.post(Message::of_outage(doubts, self.app.public_url.clone()));
            if self.outages.covers(&self.app.catalog, outage, tell).await? {
                return Ok(());
            }
        }
        let is_only_for_outages =
            notice.kind() == NoticeKind::EffectInDoubt && !self.events.contains(&notice.kind());
        if is_only_for_outages {
            return Ok(());
        }
        self.post(message).await
    }

    async fn message(&self, notice: &Notice) -> Result<Option<Message>, Fault> {
        let catalog = &self.app.catalog;
        let url = self.app.public_url.clone();
        if let Some(erased) = notice.erased() {
            let mut receipt = None;
            let mut query = notice
                .effect()
                .map(|id| EffectQuery::new().thread(id.thread()).limit(MAX_PAGE));
            while let Some(current) = query.filter(|_| receipt.is_none()) {
                let page = catalog.effects(current.clone()).await?;
                receipt = page
                    .items
                    .into_iter()
                    .find(|row| Some(row.id) == notice.effect());
                query = page.next.map(|cursor| current.after(cursor));
            }
            return Ok(Some(Message::of_erased(notice, erased, receipt, url)));
        }
        // If it has just been erased, the next try knows that.
        let thread = catalog.thread(notice.thread()).await?;
        let budgets = catalog
            .budget_use(&thread, charges_of(notice, &thread))
            .await?;
        Ok(Message::new(notice, &thread, budgets, url))
    }

    async fn post(&self, message: Message) -> Result<(), Fault> {
        let body = serde_json::to_string(&message).map_err(|error| error.to_string())?;
        let Message { id, .. } = { message };
        let now = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs();
        let signature = hmac::sign(&self.key, format!("{id}.{now}.{body}").as_bytes());
        let request = (self.client.post(self.url.clone()))
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .header(
                "webhook-signature",
                format!("v1,{}", STANDARD.encode(signature)),
            );
        let response = request
            .body(body)
            .send()
            .await
            .map_err(outbound::describe)?;
        if response.status().is_success() {
            return Ok(());
        }
        let retry_after = pause_asked_by(&response);
        if let Some(pause) = retry_after {
            let mut paused_until = self.paused_until.lock();
            *paused_until = (Instant::now() + pause).max(*paused_until);
        }
        let cause = format!("it answered {}", response.status());
        Err(Fault { cause, retry_after })
    }
}

/// 410 says that the receiver is gone. Its notices are kept, in case that is a mistake.
fn pause_asked_by(response: &Response) -> Option<Duration> {
    if response.status() == StatusCode::GONE {
        return Some(MAX_BACKOFF);
    }
    let asked = response
        .headers()
        .get(header::RETRY_AFTER)?
        .to_str()
        .ok()?
        .trim();
    let pause = match asked.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(asked)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()?,
    };
    Some(pause.min(MAX_BACKOFF))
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

#[test]
fn a_receiver_can_ask_for_a_pause_of_up_to_an_hour() {
    let in_two_hours = httpdate::fmt_http_date(SystemTime::now() + 2 * MAX_BACKOFF);
    for (status, retry_after, seconds) in [
        (410, "", Some(3600)),
        (429, " 120", Some(120)),
        (503, "99999", Some(3600)),
        (503, &in_two_hours, Some(3600)),
        (503, "soon", None),
    ] {
        let response = axum::http::Response::builder().status(status);
        let response = response.header(header::RETRY_AFTER, retry_after).body("");
        let pause = pause_asked_by(&response.unwrap().into());
        assert_eq!(pause.map(|pause| pause.as_secs()), seconds, "{retry_after}");
    }
}
