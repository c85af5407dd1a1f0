//! A thread among others: its agent, its parent, its children and its queue.

use std::collections::BTreeMap;

use super::catalog::Catalog;
use super::thread::Thread;
use crate::graph::GraphError;
use crate::trace::{
    CallId, ChildRecord, ChildRequest, Event, Input, Parent, Queued, RequestRecord, State,
    ThreadId, Usage,
};

/// A child, as its parent last heard of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChildThread {
    /// Its id.
    pub id: ThreadId,
    /// Its agent. For a background action, its tool.
    pub name: String,
    /// Whether it is a background action.
    pub background: bool,
    /// The call that started it.
    pub call: Option<CallId>,
    /// Its state. A background action counts as running until its outcome has come.
    pub state: State,
    /// Whether a sub-agent, or a thread below it, has an effect in doubt.
    pub in_doubt: bool,
}

impl ChildThread {
    fn of(child: ChildRecord<'_>) -> Self {
        let state = match (child.news(), child.queued_outcome()) {
            (Some(news), _) => news.state,
            (_, Some(_)) => State::Finished,
            _ => State::Running,
        };
        Self {
            id: child.start().thread,
            name: child.start().name.clone(),
            background: child.start().background,
            call: child.event().call,
            state,
            in_doubt: child.news().is_some_and(|news| news.in_doubt),
        }
    }
}

impl Thread {
    /// The agent that has it now. A [`Handoff`](crate::trace::Handoff) changes that.
    pub fn agent(&self) -> &str {
        self.fold().agent()
    }

    /// The agent that had it at this event.
    pub fn agent_at(&self, event: &Event) -> &str {
        self.fold().agent_at(event.turn, event.step)
    }

    /// The agent that asks one of its [`requests`](Self::requests).
    pub fn agent_asking(&self, request: &RequestRecord) -> &str {
        let relayed = self
            .fold()
            .relayed(request.id())
            .and_then(Event::get::<ChildRequest>);
        relayed.map_or_else(|| self.agent_at(request.event()), |relayed| &relayed.agent)
    }

    /// The thread that started it, if it is a child.
    pub fn parent(&self) -> Option<&Parent> {
        self.fold().parent()
    }

    /// The threads that it has started in all its turns, oldest first.
    pub fn children(&self) -> Vec<ChildThread> {
        self.fold()
            .children()
            .into_iter()
            .map(ChildThread::of)
            .collect()
    }

    /// The inputs that wait for it to be free, oldest first.
    pub fn queue(&self) -> impl Iterator<Item = &Input> {
        let events = self.fold().queue.iter().map(|seq| self.trace().at(*seq));
        events
            .filter_map(Event::get::<Queued>)
            .map(|queued| &queued.input)
    }

    /// The tokens that it has used in all its turns, by model, with those that its children have reported.
    pub fn usage(&self) -> &BTreeMap<String, Usage> {
        &self.fold().usage
    }
}

impl Catalog {
    /// Finds an agent that calls or hands over to one that is not here, and agents that call each other in a
    /// circle. Call it once all are added: a server does. Without it, such a call fails when it is made.
    pub fn check_agents(&self) -> Result<(), GraphError> {
        self.access.deploy().check_peers().map_err(GraphError::new)
    }
}
