//! A thread that is about to be opened.

use serde_json::{Map, Value};

use crate::json;
use crate::request::{User, check_name};
use crate::runtime::engine::Access;
use crate::runtime::error::Error;
use crate::runtime::journal::Journal;
use crate::runtime::options::TurnOptions;
use crate::submission::AGENT;
use crate::trace::{Body, Event, Opened, ThreadId, Timestamp};

pub(crate) struct NewThread {
    agent: String,
    name: Option<String>,
    /// Set where the id comes neither from a name, a key nor chance.
    id: Option<ThreadId>,
    metadata: Map<String, Value>,
}

impl NewThread {
    pub(crate) fn of_agent(
        agent: &str,
        options: &TurnOptions,
        access: &Access,
    ) -> Result<Self, Error> {
        if agent == AGENT {
            return Err(Error::UnknownAgent(agent.to_owned()));
        }
        let fixed = access.user.as_deref().map(User::fixed_metadata);
        let metadata = json::metadata(options.metadata.clone(), fixed);
        Ok(Self {
            agent: agent.to_owned(),
            name: options.name.clone(),
            id: None,
            metadata: metadata.map_err(Error::InvalidInput)?,
        })
    }

    pub(crate) fn of_action(id: Option<ThreadId>) -> Self {
        Self {
            agent: AGENT.to_owned(),
            name: None,
            id,
            metadata: Map::new(),
        }
    }

    /// A journal whose `Opened` is not saved yet.
    pub(crate) async fn open(self, access: &Access) -> Result<Journal, Error> {
        access.deploy().agent(&self.agent)?;
        check_name("a user's id", access.user_id()).map_err(Error::invalid)?;
        check_name("a tenant", access.tenant()).map_err(Error::invalid)?;
        if let Some(name) = &self.name {
            check_name("a thread's name", name).map_err(Error::invalid)?;
        }

        let clock = access.process().clock().await?;
        let mut journal = Journal::new(self.id(access, clock.now()), clock);
        let opened = Opened {
            agent: self.agent,
            version: access.deploy().version.clone(),
            tenant: access.tenant().to_owned(),
            owner: access.user_id().to_owned(),
            name: self.name,
            metadata: self.metadata,
            nonce: access.process().random(),
            aliases: access
                .user
                .as_deref()
                .map(User::alias_hashes)
                .unwrap_or_default(),
        };
        let mut event = Event::new(0, Body::Opened(opened));
        event.actor = Some(access.user_id().to_owned());
        journal.push(event);
        Ok(journal)
    }

    fn id(&self, access: &Access, now: Timestamp) -> ThreadId {
        if let Some(id) = self.id {
            return id;
        }
        if let Some(name) = &self.name {
            return ThreadId::named(access.tenant(), access.user_id(), name);
        }
        if let Some(once) = &access.once {
            return ThreadId::keyed(access.tenant(), access.user_id(), once);
        }
        let high = u128::from(access.process().random());
        let low = u128::from(access.process().random());
        let bytes = (high << 64 | low).to_le_bytes();
        ThreadId::fresh(now, std::array::from_fn(|index| bytes[index]))
    }
}
