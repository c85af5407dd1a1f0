//! Webhooks: notices from the store's outbox, as Standard Webhooks messages.

mod message;
mod outage;
mod sender;

use std::collections::HashSet;
use std::fmt;

use futures_util::future::{JoinAll, join_all};
use onceward::Catalog;
use onceward::store::NoticeKind;

use self::sender::Sender;
use crate::SetupError;
use crate::app::App;

pub(crate) use message::Message;
pub(crate) use sender::signing_key;

pub(crate) const SUBSCRIBER_PREFIX: &str = "webhook-";

/// A URL that is told what happens in every tenant, by Standard Webhooks messages: at least once, in any
/// order, each with a stable id.
///
/// ```
/// use onceward::store::NoticeKind;
/// use onceward_server::Webhook;
///
/// # let secret = "whsec_c2VjcmV0LW9mLWFuLWV4YW1wbGUtb25seQ==";
/// let pager = Webhook::new("https://ops.example/onceward", secret)
///     .events([NoticeKind::EffectInDoubt, NoticeKind::Alarm]);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Webhook {
    url: String,
    secret: String,
    events: Vec<NoticeKind>,
}

impl Webhook {
    /// A webhook for opened requests, effects in doubt, settled effects, alarms and finished turns.
    /// [`events`](Self::events) can ask for others. The secret is `whsec_` and then its key in base64.
    pub fn new(url: impl Into<String>, secret: impl Into<String>) -> Self {
        use NoticeKind::{Alarm, EffectInDoubt, EffectSettled, RequestOpened, TurnFinished};
        let events = vec![
            RequestOpened,
            EffectInDoubt,
            EffectSettled,
            Alarm,
            TurnFinished,
        ];
        Self {
            url: url.into(),
            secret: secret.into(),
            events,
        }
    }

    /// Only these kinds. With [`Outage`](NoticeKind::Outage), one message stands for all the effects of a kind
    /// while ten or more are in doubt, and for their requests.
    pub fn events(self, events: impl IntoIterator<Item = NoticeKind>) -> Self {
        Self {
            events: events.into_iter().collect(),
            ..self
        }
    }

    pub(crate) fn subscribe(&self, catalog: Catalog) -> Catalog {
        let mut kinds = self.events.clone();
        if kinds.contains(&NoticeKind::Outage) {
            kinds.push(NoticeKind::EffectInDoubt);
        }
        catalog.subscriber(&self.subscriber(), kinds)
    }

    pub(crate) fn weakness(&self) -> Option<String> {
        let bytes = sender::key_bytes(&self.secret).ok()?.len();
        let fix = "make one with `echo whsec_$(openssl rand -base64 32)`";
        (bytes < 24).then(|| format!("a webhook's secret has {bytes} of the 24 bytes that Standard Webhooks asks for: {fix}"))
    }

    /// Its name in the store. A URL may hold a secret, so this is its hash.
    fn subscriber(&self) -> String {
        format!("{SUBSCRIBER_PREFIX}{}", short_hash(&self.url))
    }
}

fn short_hash(text: &str) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    hash.as_ref()[..16]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Checks the webhooks, and gives the work of delivering to them until the server drains.
pub(crate) fn deliver(
    app: &App,
    webhooks: &[Webhook],
) -> Result<JoinAll<impl Future<Output = ()> + use<>>, SetupError> {
    let mut urls = HashSet::new();
    if !webhooks.iter().all(|webhook| urls.insert(&webhook.url)) {
        return Err(SetupError(
            "two webhooks have the same URL: list all its events in one".to_owned(),
        ));
    }
    let senders: Result<Vec<_>, _> = webhooks
        .iter()
        .map(|webhook| Sender::new(app, webhook))
        .collect();
    Ok(join_all(senders?.into_iter().map(Sender::run)))
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Webhook")
            .field("events", &self.events)
            .finish_non_exhaustive()
    }
}
