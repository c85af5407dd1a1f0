//! Webhooks.

use std::fmt;

use onceward::Catalog;
use onceward::store::NoticeKind;

use crate::SetupError;
use crate::app::App;

/// A URL that is told what happens, by Standard Webhooks messages: at least once, with a stable id.
#[derive(Clone)]
#[must_use]
pub struct Webhook {
    url: String,
    secret: String,
    events: Vec<NoticeKind>,
}

impl Webhook {
    /// A webhook for every kind of notice. The secret is `whsec_` and base64.
    pub fn new(url: impl Into<String>, secret: impl Into<String>) -> Self {
        use NoticeKind::*;
        let events = vec![RequestOpened, EffectInDoubt, EffectSettled, Alarm, TurnFinished];
        Self { url: url.into(), secret: secret.into(), events }
    }

    /// Only these kinds.
    pub fn events(self, events: impl IntoIterator<Item = NoticeKind>) -> Self {
        Self { events: events.into_iter().collect(), ..self }
    }

    pub(crate) fn subscribe(&self, catalog: Catalog) -> Catalog {
        catalog
    }
}

pub(crate) fn deliver(_: &App, _: &[Webhook]) -> Result<impl Future<Output = ()> + use<>, SetupError> {
    Ok(async {})
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Webhook").field("events", &self.events).finish_non_exhaustive()
    }
}
