//! A thread that is about to be opened.

use serde_json::{Map, Value};

use crate::json;
use crate::request::{User, check_name};
use crate::runtime::engine::Access;
use crate::runtime::error::Error;
use crate::runtime::journal::Journal;
use crate::runtime::options::TurnOptions;
use crate::submission::AGENT;
use crate::trace::{Body, ChildRecord, Event, Fold, Opened, Parent, ThreadId, Timestamp, digest};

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
            parent: None,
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

    /// As [`open`](Self::open), for a child of `fold`. It is the same journal each time, nonce included, so the
    /// store will not bring back a child that was erased.
    pub(crate) async fn open_child(
        access: &Access,
        fold: &Fold,
        child: ChildRecord<'_>,
    ) -> Result<Journal, Error> {
        let (start, site) = (child.start(), child.event().site());
        let above = fold
            .parent()
            .into_iter()
            .flat_map(|parent| parent.agents.clone());
        let parent = Parent {
            thread: fold.thread,
            root: fold.root(),
            background: start.background,
            nonce: fold.opened().nonce,
            key_prefix: fold.key_prefix(site.turn),
            agents: above
                .chain([fold.agent_at(site.turn, site.step).to_owned()])
                .collect(),
            allowance: start.allowance,
        };
        let hash = digest::of_parts(&["onceward nonce", &start.thread.to_string()]);
        let mut opened = Opened {
            agent: start.name.clone(),
            version: access.deploy().version.clone(),
            name: None,
            parent: Some(Box::new(parent)),
            nonce: u64::from_be_bytes(digest::prefix(&hash)),
            ..fold.opened().clone()
        };
        if start.background {
            AGENT.clone_into(&mut opened.agent);
        }
        let mut journal = Journal::new(start.thread, access.process().clock().await?);
        journal.push(Event::new(0, Body::Opened(opened)));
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
