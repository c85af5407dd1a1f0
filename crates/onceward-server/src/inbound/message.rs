//! What a service says, and finding the effect that it speaks of.

use onceward::store::{EffectQuery, EffectRow, MAX_PAGE};
use onceward::trace::{EffectState, Timestamp};
use onceward::{Catalog, Error, News, Run, User};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Inbound;

const REFERENCE: &str = "reference";

/// What an [`Inbound`] has read from a body. It names its effect by the idempotency key, the reference, or both.
#[derive(Clone, Debug)]
#[must_use]
pub struct InboundMessage(Said);

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct Said {
    /// With none, the effect is done.
    failure: Option<String>,
    data: Value,
    idempotency_key: Option<String>,
    reference: Option<String>,
}

impl InboundMessage {
    /// The effect is done. With null as the data, that of the service's reply is used.
    pub fn done(data: Value) -> Self {
        Self(Said {
            data,
            ..Said::default()
        })
    }

    /// The effect did not happen, and will not.
    pub fn failed(reason: impl Into<String>) -> Self {
        Self(Said {
            failure: Some(reason.into()),
            ..Said::default()
        })
    }

    /// The idempotency key that the service got.
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.0.idempotency_key = Some(key.into());
        self
    }

    /// The service's own name for the effect, as its tool's [`reference`](onceward::Tool::reference) reads it.
    pub fn reference(mut self, reference: impl Into<String>) -> Self {
        self.0.reference = Some(reference.into());
        self
    }
}

/// A message, with the effects that its sender may report on. One that waits is stored in this shape.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(super) struct Heard {
    inbound: String,
    kinds: Vec<String>,
    tenant: Option<String>,
    #[serde(flatten)]
    said: Said,
}

/// What became of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// Its effect's thread has it, or had it before.
    Recorded,
    /// An effect that has no reference yet may be the one.
    Waiting,
    Unknown,
    /// Its effect's thread was deleted.
    Erased,
    /// Several effects have its reference.
    Ambiguous,
}

impl Fate {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Recorded => "recorded",
            Self::Waiting => "waiting",
            Self::Unknown => "unknown",
            Self::Erased => "erased",
            Self::Ambiguous => "ambiguous",
        }
    }
}

impl Heard {
    pub(super) fn new(inbound: &Inbound, message: InboundMessage) -> Self {
        Self {
            inbound: inbound.name.clone(),
            kinds: inbound.kinds.clone(),
            tenant: inbound.tenant.clone(),
            said: message.0,
        }
    }

    /// The user in whose name it is recorded.
    pub(super) fn sender(&self) -> User {
        let user = User::new(format!("inbound.{}", self.inbound));
        match &self.tenant {
            Some(tenant) => user.in_tenant(tenant),
            None => user,
        }
    }

    /// `came_at` is given for a message that has waited: no later effect can be the one.
    pub(super) async fn deliver(
        &self,
        catalog: &Catalog,
        came_at: Option<Timestamp>,
    ) -> Result<Fate, Error> {
        let mut rows = self.find(catalog).await?;
        if rows.is_empty() && self.said.idempotency_key.is_none() && self.said.reference.is_some() {
            if self.may_be_named_later(catalog, came_at).await? {
                return Ok(Fate::Waiting);
            }
            // Its attempt may have ended between the two reads.
            rows = self.find(catalog).await?;
        }
        let Some(newest) = rows.first() else {
            return Ok(Fate::Unknown);
        };
        let key = newest.idempotency_key();
        if rows.iter().any(|row| row.idempotency_key() != key) {
            return Ok(Fate::Ambiguous);
        }
        self.tell(catalog, newest).await
    }

    /// Newest first. A retry shares its idempotency key with the effect before it, so the reference goes first.
    async fn find(&self, catalog: &Catalog) -> Result<Vec<EffectRow>, Error> {
        let key = self.said.idempotency_key.as_ref();
        if let Some(reference) = &self.said.reference {
            let query = EffectQuery::new().reference(reference);
            let mut rows = self.rows(catalog, query).await?;
            rows.retain(|row| key.is_none_or(|key| *key == row.idempotency_key()));
            if !rows.is_empty() {
                return Ok(rows);
            }
        }
        let Some(key) = key else {
            return Ok(Vec::new());
        };
        let query = EffectQuery::new().idempotency_key(key);
        self.rows(catalog, query).await
    }

    async fn may_be_named_later(
        &self,
        catalog: &Catalog,
        came_at: Option<Timestamp>,
    ) -> Result<bool, Error> {
        let may_be_it = |row: &EffectRow| {
            !row.audit.contains_key(REFERENCE) && came_at.is_none_or(|time| row.created_at <= time)
        };
        // In the order in which an effect goes through them, so that none slips between two reads.
        for state in [
            EffectState::Sending,
            EffectState::InDoubt,
            EffectState::Pending,
        ] {
            for kind in &self.kinds {
                let query = self.limited(EffectQuery::new().state(state).kind(kind));
                let page = catalog.effects(query).await?;
                // With more than a page, the message waits, which costs less than reading them all.
                if page.next.is_some() || page.items.iter().any(may_be_it) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// One page, of the sender's tenant.
    fn limited(&self, query: EffectQuery) -> EffectQuery {
        self.tenant
            .iter()
            .fold(query.limit(MAX_PAGE), |query, tenant| query.tenant(tenant))
    }

    /// All that the query finds and that the sender may report on.
    async fn rows(&self, catalog: &Catalog, query: EffectQuery) -> Result<Vec<EffectRow>, Error> {
        let mut query = self.limited(query);
        let mut rows = Vec::new();
        loop {
            let page = catalog.effects(query.clone()).await?;
            let items = page.items.into_iter();
            rows.extend(items.filter(|row| self.kinds.contains(&row.kind)));
            match page.next {
                Some(cursor) => query = query.after(cursor),
                None => return Ok(rows),
            }
        }
    }

    async fn tell(&self, catalog: &Catalog, row: &EffectRow) -> Result<Fate, Error> {
        let mut news = match &self.said.failure {
            Some(reason) => News::failed(reason),
            None => News::done(&self.said.data),
        };
        if let Some(reference) = &self.said.reference {
            news = news.reference(reference);
        }
        let sender = self.sender().in_tenant(&row.tenant);
        let catalog = catalog.by(sender).running(Run::Background);
        let told = async {
            catalog
                .thread(row.id.thread())
                .await?
                .hear(row.id, news)
                .await
        };
        match told.await {
            Ok(_) => Ok(Fate::Recorded),
            Err(Error::UnknownThread | Error::UnknownEffect) => {
                let (effect, state) = (row.id.to_string(), row.state.as_str());
                let says_done = self.said.failure.is_none();
                tracing::warn!(effect, state, says_done, "a service reported on a receipt");
                Ok(Fate::Erased)
            }
            Err(error) => Err(error),
        }
    }
}
