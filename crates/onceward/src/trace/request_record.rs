//! A request together with its answers.

use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value;

use super::digest::KeyHash;
use super::{
    About, EffectId, Event, Input, Opened, Request, RequestId, RequestState, ThreadId, Timestamp,
};

/// A request and what has become of it. It derefs to the [`Request`] as it was asked.
#[derive(Clone, Debug)]
pub struct RequestRecord {
    pub(super) thread: ThreadId,
    pub(super) asked: Arc<Event>,
    pub(super) answers: Vec<Arc<Event>>,
    pub(super) state: RequestState,
}

/// One person's answer to a request.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Vote<'a> {
    /// Who answered.
    pub user: &'a str,
    /// When.
    pub time: Timestamp,
    /// The answer.
    pub value: &'a Value,
    /// The person declined to answer.
    pub dismissed: bool,
    /// Hashes of their other ids.
    pub(crate) aliases: &'a [String],
}

impl Vote<'_> {
    /// Whether it says no: `false`, `{"approved": false}` or a dismissal.
    pub fn rejects(&self) -> bool {
        self.dismissed || *self.value == false || self.value["approved"] == false
    }
}

impl RequestRecord {
    /// Its id.
    pub fn id(&self) -> RequestId {
        RequestId::new(self.thread, self.tag)
    }

    /// Where it stands.
    pub fn state(&self) -> RequestState {
        self.state
    }

    /// The event that asked it, with its time, node and call.
    pub fn event(&self) -> &Event {
        &self.asked
    }

    /// When it runs out of time.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.expires_in_ms.map(|ms| self.asked.time.plus_ms(ms))
    }

    /// The answers so far, oldest first.
    pub fn votes(&self) -> impl DoubleEndedIterator<Item = Vote<'_>> {
        self.answers.iter().filter_map(|event| {
            let Input {
                value,
                dismissed,
                aliases,
                ..
            } = event.get()?;
            Some(Vote {
                user: event.actor.as_deref()?,
                time: event.time,
                value,
                dismissed: *dismissed,
                aliases,
            })
        })
    }

    pub(crate) fn voters(&self) -> Vec<String> {
        self.votes().map(|vote| vote.user.to_owned()).collect()
    }

    /// The answer that decided it.
    pub fn decision(&self) -> Option<Vote<'_>> {
        self.votes()
            .next_back()
            .filter(|_| self.state == RequestState::Decided)
    }

    /// The hash of the action that a gate asks about.
    pub(crate) fn action_digest(&self) -> Option<&str> {
        match &self.about {
            About::Action { digest, .. } => Some(digest),
            _ => None,
        }
    }

    /// The hash of that action's key, if it is a business key. Other keys start with a thread's id and nonce.
    pub(crate) fn business_key(&self, opened: &Opened) -> Option<KeyHash> {
        self.action_digest()?;
        let kind = self.value["kind"].as_str()?;
        let key = self.value["key"].as_str()?;
        let own_prefix = format!("{}/{:x}/", self.thread, opened.nonce);
        let of_root = opened.parent.as_ref();
        let is_default = key.starts_with(&own_prefix)
            || of_root.is_some_and(|parent| key.starts_with(parent.root_prefix()));
        (!is_default).then(|| KeyHash::new(&opened.tenant, kind, key))
    }

    /// The effect that a `reconcile` request is about.
    pub fn effect(&self) -> Option<EffectId> {
        match self.about {
            About::Effect(tag) => Some(EffectId::new(self.thread, tag)),
            _ => None,
        }
    }
}

impl Deref for RequestRecord {
    type Target = Request;

    fn deref(&self) -> &Request {
        self.asked
            .get()
            .expect("the fold makes a record only of a request")
    }
}
