//! The part of the fold that follows children, and what this thread still has to tell them and its parent.
//!
//! No append spans two threads. An event that another thread must learn of puts a *letter* in this thread's
//! outbox, which keeps the thread due. The runner delivers it as outside input, and records `Delivered`.

use std::collections::BTreeMap;
use std::sync::Arc;

use rpds::{RedBlackTreeMapSync, RedBlackTreeSetSync};

use super::{
    BackgroundOutcome, Body, CallId, Child, ChildNews, ChildRequest, EffectState, Event, Fold,
    Input, Parent, Phase, Queued, RequestId, RequestRecord, RequestState, Site, State, ThreadId,
    Usage, Wait,
};

#[derive(Clone, Default)]
pub(super) struct Tree {
    children: RedBlackTreeMapSync<ThreadId, ChildEntry>,
    /// The open calls that wait for a child, each with the state that it last gave.
    pub(super) awaited: BTreeMap<CallId, State>,
    /// The open requests from below, each with the `seq` that passed it on.
    relayed: RedBlackTreeMapSync<RequestId, u64>,
    /// The `seq` that each letter to a child is due to, and that child.
    letters: RedBlackTreeSetSync<(u64, ThreadId)>,
    /// The `seq` of the last event that the parent must learn of, until it has.
    news_at: Option<u64>,
    /// A child's state after its last event, and whether it had doubts.
    last_state: Option<(State, bool)>,
    /// The threads below this one that the current turn has started.
    turn_descendants: u32,
    /// The sub-agents that have last said that they have an effect in doubt.
    doubting: RedBlackTreeSetSync<ThreadId>,
    /// The background actions of which the agent has not been told an outcome.
    untold: RedBlackTreeSetSync<ThreadId>,
    /// Each turn that shares the default keys of an earlier one, with that one.
    key_turns: RedBlackTreeMapSync<u32, u32>,
}

#[derive(Clone)]
struct ChildEntry {
    started: u64,
    /// Its latest `ChildNews`, or a background action's latest queued outcome.
    news: Option<u64>,
    /// The input that last gave a background action's outcome to the agent.
    told: Option<u64>,
    open_requests: Vec<RequestId>,
}

/// A child, as its parent knows it.
#[derive(Clone, Copy)]
pub(crate) struct ChildRecord<'a> {
    fold: &'a Fold,
    entry: &'a ChildEntry,
}

impl<'a> ChildRecord<'a> {
    pub(crate) fn event(self) -> &'a Event {
        self.fold.trace.at(self.entry.started)
    }

    pub(crate) fn start(self) -> &'a Child {
        self.event().get().expect("an entry starts with a child")
    }

    pub(crate) fn news(self) -> Option<&'a ChildNews> {
        self.fold.trace.at(self.entry.news?).get()
    }

    pub(crate) fn has_ended(self) -> bool {
        self.news().is_some_and(|news| news.state.is_over())
    }

    /// Whether its parent's turn was cancelled while it ran.
    pub(crate) fn is_called_off(self) -> bool {
        let is_awaited = !self.start().background && !self.has_ended();
        is_awaited && self.fold.is_called_off(self.event().site())
    }

    pub(crate) fn open_requests(self) -> &'a [RequestId] {
        &self.entry.open_requests
    }

    pub(crate) fn queued_outcome(self) -> Option<&'a BackgroundOutcome> {
        let queued = self.fold.trace.at(self.entry.news?).get::<Queued>()?;
        queued.input.background.as_deref()
    }

    pub(crate) fn told_outcome(self) -> Option<&'a BackgroundOutcome> {
        let input = self.fold.trace.at(self.entry.told?).get::<Input>()?;
        input.background.as_deref()
    }
}

impl Fold {
    pub(super) fn follow_tree(&mut self, event: &Event) {
        match &event.body {
            Body::Child(child) => self.follow_start(event, child),
            Body::ChildRequest(relayed) => {
                self.tree.relayed.insert_mut(relayed.id(), event.seq);
                if let Some(entry) = self.tree.children.get_mut(&relayed.via) {
                    entry.open_requests.push(relayed.id());
                }
            }
            Body::ChildNews(news) => self.follow_news(event, news),
            Body::ToolOutput(_) => {
                if let Some(call) = event.call {
                    self.tree.awaited.remove(&call);
                }
            }
            Body::Cancelled(_) => self.call_off_children(event.seq),
            Body::Queued(queued) => {
                if let Some(entry) = self.entry_of(&queued.input) {
                    entry.news = Some(event.seq);
                }
            }
            Body::Input(input) if input.request.is_none() => {
                self.tree.turn_descendants = 0;
                self.share_keys(event.turn, input);
                if let Some(entry) = self.entry_of(input) {
                    entry.told = Some(event.seq);
                }
            }
            Body::Delivered(delivered) => self.follow_delivery(delivered.until),
            _ => {}
        }
    }

    /// A model that is told an outcome may take up its earlier work again, with no new wish of the user's. So all
    /// turns from a background action's start to its outcome count as one.
    fn share_keys(&mut self, turn: u32, input: &Input) {
        if input.background.is_some() || !self.tree.untold.is_empty() {
            let shared = self.key_turn(turn.saturating_sub(1));
            self.tree.key_turns.insert_mut(turn, shared);
        }
        if let Some(outcome) = &input.background {
            self.tree.untold.remove_mut(&outcome.thread);
        }
    }

    pub(super) fn key_turn(&self, turn: u32) -> u32 {
        self.tree.key_turns.get(&turn).copied().unwrap_or(turn)
    }

    /// Whether a background effect may have been called in its conversation.
    pub(crate) fn is_in_tree(&self) -> bool {
        self.parent().is_some() || !self.tree.children.is_empty()
    }

    /// A failure that is retried needs nobody, so a parent does not show as failed for it.
    pub(crate) fn state_for_parent(&self) -> State {
        let is_stuck =
            |(_, wait): &(Site, Wait)| wait.state == State::Failed && wait.wake_at.is_none();
        match self.state() {
            State::Failed if !self.waits().iter().any(is_stuck) => State::Sleeping,
            state => state,
        }
    }

    /// Whether it, or a sub-agent below it, has an effect in doubt.
    pub(crate) fn has_doubts(&self) -> bool {
        let mut own = self.open_effects();
        !self.tree.doubting.is_empty() || own.any(|effect| effect.state() == EffectState::InDoubt)
    }

    fn entry_of(&mut self, input: &Input) -> Option<&mut ChildEntry> {
        let outcome = input.background.as_ref()?;
        self.tree.children.get_mut(&outcome.thread)
    }

    fn follow_start(&mut self, event: &Event, child: &Child) {
        let tree = &mut self.tree;
        // Equal background calls share one action.
        if !tree.children.contains_key(&child.thread) {
            let entry = ChildEntry {
                started: event.seq,
                news: None,
                told: None,
                open_requests: Vec::new(),
            };
            tree.children.insert_mut(child.thread, entry);
            if child.background {
                tree.untold.insert_mut(child.thread);
            }
        }
        if let Some(call) = event.call.filter(|_| !child.background) {
            tree.awaited.insert(call, State::Running);
            tree.letters.insert_mut((event.seq, child.thread));
            tree.turn_descendants = tree.turn_descendants.saturating_add(1);
        }
    }

    fn follow_news(&mut self, event: &Event, news: &ChildNews) {
        let earlier = self.child(news.thread).and_then(ChildRecord::news).cloned();
        let is_of_this_turn = event.turn == self.trace.turn();
        for (model, usage) in &news.usage {
            let before = earlier.as_ref().and_then(|one| one.usage.get(model));
            let added = usage.since(before.copied().unwrap_or_default());
            self.add_usage(Some(model), added, is_of_this_turn);
        }
        let tree = &mut self.tree;
        if is_of_this_turn {
            let before = earlier.map_or(0, |one| one.descendants);
            let added = news.descendants.saturating_sub(before);
            tree.turn_descendants = tree.turn_descendants.saturating_add(added);
        }
        if news.in_doubt {
            tree.doubting.insert_mut(news.thread);
        } else {
            tree.doubting.remove_mut(&news.thread);
        }
        for id in &news.closed {
            tree.relayed.remove_mut(id);
        }
        if let Some(entry) = tree.children.get_mut(&news.thread) {
            entry.news = Some(event.seq);
            entry.open_requests.retain(|id| !news.closed.contains(id));
        }
        if let Some(state) = event.call.and_then(|call| tree.awaited.get_mut(&call)) {
            *state = news.state;
        }
    }

    fn call_off_children(&mut self, seq: u64) {
        let awaited = std::mem::take(&mut self.tree.awaited);
        let mut called_off = Vec::new();
        for event in self.step_events() {
            if let Some(child) = event.get::<Child>()
                && event.call.is_some_and(|call| awaited.contains_key(&call))
            {
                called_off.push(child.thread);
            }
        }
        for thread in called_off {
            self.tree.letters.insert_mut((seq, thread));
        }
    }

    fn follow_delivery(&mut self, until: u64) {
        let tree = &mut self.tree;
        while let Some(letter) = tree
            .letters
            .first()
            .copied()
            .filter(|(seq, _)| *seq < until)
        {
            tree.letters.remove_mut(&letter);
        }
        tree.news_at.take_if(|seq| *seq < until);
    }

    /// Notes whether the parent must learn of this event, which is folded by now.
    pub(super) fn note_news(&mut self, event: &Event, has_changed_requests: bool) {
        let is_news = match self.parent() {
            None => return,
            Some(parent) if parent.background => {
                self.phase != Phase::Open && may_change_outcome(&event.body)
            }
            Some(_) if self.phase == Phase::Idle => false,
            Some(_) => {
                let state = (self.state_for_parent(), self.has_doubts());
                let before = self.tree.last_state.replace(state);
                let passes_on = match &event.body {
                    Body::ChildRequest(_) => true,
                    Body::ChildNews(news) => !news.closed.is_empty() || self.phase != Phase::Open,
                    _ => false,
                };
                state != before.unwrap_or((State::Running, false))
                    || has_changed_requests
                    || passes_on
            }
        };
        if is_news {
            self.tree.news_at = Some(event.seq);
        }
    }

    pub(crate) fn parent(&self) -> Option<&Parent> {
        self.trace.get(0)?.get::<super::Opened>()?.parent.as_deref()
    }

    pub(crate) fn root(&self) -> ThreadId {
        self.parent().map_or(self.thread, |parent| parent.root)
    }

    pub(crate) fn child(&self, thread: ThreadId) -> Option<ChildRecord<'_>> {
        let entry = self.tree.children.get(&thread)?;
        Some(ChildRecord { fold: self, entry })
    }

    /// Oldest first.
    pub(crate) fn children(&self) -> Vec<ChildRecord<'_>> {
        let entries = self.tree.children.values();
        let mut children: Vec<_> = entries
            .map(|entry| ChildRecord { fold: self, entry })
            .collect();
        children.sort_by_key(|child| child.entry.started);
        children
    }

    pub(crate) fn awaits_children(&self) -> bool {
        !self.tree.awaited.is_empty()
    }

    pub(crate) fn is_awaiting(&self, call: CallId) -> bool {
        self.tree.awaited.contains_key(&call)
    }

    pub(crate) fn turn_descendants(&self) -> u32 {
        self.tree.turn_descendants
    }

    /// The children that must be started or cancelled. One may come twice.
    pub(crate) fn letters(&self) -> impl Iterator<Item = ChildRecord<'_>> {
        let letters = self.tree.letters.iter();
        letters.filter_map(|(_, thread)| self.child(*thread))
    }

    pub(crate) fn has_news_for_parent(&self) -> bool {
        self.tree.news_at.is_some()
    }

    pub(crate) fn has_letters(&self) -> bool {
        self.has_news_for_parent() || !self.tree.letters.is_empty()
    }

    /// The event that passed on this request from below, while it is open.
    pub(crate) fn relayed(&self, id: RequestId) -> Option<&Event> {
        let event = self.trace.at(*self.tree.relayed.get(&id)?);
        let kind = event.get::<ChildRequest>()?.request.kind;
        // A cancel will close it, and its approver must not be asked meanwhile.
        let is_closing = kind != super::RequestKind::Reconcile && self.is_called_off(event.site());
        (!is_closing).then_some(event)
    }

    /// Oldest first.
    pub(crate) fn open_relayed(&self) -> Vec<&Event> {
        let ids = self.tree.relayed.keys();
        let mut events: Vec<_> = ids.filter_map(|id| self.relayed(*id)).collect();
        events.sort_by_key(|event| event.seq);
        events
    }

    pub(super) fn add_usage(&mut self, model: Option<&str>, usage: Usage, is_of_this_turn: bool) {
        if usage == Usage::default() {
            return;
        }
        if is_of_this_turn {
            self.turn_tokens = self.turn_tokens.saturating_add(usage.total());
        }
        let by_model = Arc::make_mut(&mut self.usage);
        let total = by_model.entry(model.unwrap_or_default().to_owned());
        *total.or_default() += usage;
    }
}

fn may_change_outcome(body: &Body) -> bool {
    matches!(
        body,
        Body::Finished(_)
            | Body::Cancelled(_)
            | Body::EffectResult(_)
            | Body::Alarm(_)
            | Body::Acknowledged(_)
    )
}

impl RequestRecord {
    /// The open request that this event passes on, with no votes. Outside the compatibility promise.
    #[doc(hidden)]
    pub fn relayed_by(event: &Event) -> Option<Self> {
        let relayed = event.get::<ChildRequest>()?;
        let asked = Event {
            seq: event.seq,
            time: relayed.asked_at,
            origin: event.origin.clone(),
            step: event.step,
            call: event.call,
            subcall: relayed.hidden.then_some(relayed.request.tag),
            ..Event::new(event.turn, Body::Request(relayed.request.clone()))
        };
        Some(Self {
            thread: relayed.thread,
            asked: Arc::new(asked),
            answers: Vec::new(),
            state: RequestState::Open,
        })
    }
}
