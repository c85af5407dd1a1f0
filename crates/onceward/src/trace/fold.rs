//! The fold: a thread's position, open calls, requests and effects, from its events alone.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use rpds::{RedBlackTreeMapSync, RedBlackTreeSetSync};

use super::tree::Tree;
use super::{
    About, Acknowledged, Alarm, AttemptNote, Body, CallId, Cancelled, EffectId, EffectIntent,
    EffectRecord, EffectResult, Event, Failure, Handoff, Input, KeptNews, Opened, Privacy,
    Released, Report, Request, RequestKind, RequestRecord, RequestState, Route, Site, Subcall, Tag,
    ThreadId, Trace, Usage,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Idle,
    Open,
    Finished,
    Cancelled,
}

/// It keeps `seq`s and not copies, since an event gets its time only when it is committed. What grows with the
/// thread is in persistent collections, so that a clone costs the same however long the thread is.
#[derive(Clone)]
pub(crate) struct Fold {
    pub(crate) thread: ThreadId,
    pub(crate) trace: Trace,
    pub(crate) phase: Phase,
    /// The current step of the open turn.
    pub(crate) step: u32,
    /// Its node. `None` is the graph's entry.
    pub(crate) at: Option<Route>,
    pub(crate) turn_tokens: u64,
    /// The latest reply's calls that have no output.
    pub(crate) open_calls: BTreeSet<CallId>,
    /// The step that made those calls.
    calling_step: u32,
    step_events: Vec<u64>,
    requests: RedBlackTreeMapSync<Tag, RequestEntry>,
    /// By the `seq` that asked.
    open_requests: BTreeMap<u64, Tag>,
    effects: RedBlackTreeMapSync<Tag, Vec<u64>>,
    pub(super) open_effects: BTreeMap<Site, Tag>,
    open_alarms: BTreeSet<Tag>,
    pub(super) subcalls: RedBlackTreeMapSync<Tag, Vec<u64>>,
    pub(super) open_subcalls: BTreeSet<Tag>,
    cancelled_turns: RedBlackTreeSetSync<u32>,
    /// The first event of each user's idempotency key, by user and hash.
    sent_once: RedBlackTreeMapSync<(String, String), u64>,
    pub(crate) privacy: Privacy,
    /// By model, with that of its children.
    pub(crate) usage: Arc<BTreeMap<String, Usage>>,
    pub(super) tree: Tree,
    handoffs: Arc<Vec<u64>>,
    /// The inputs that wait for the thread to be free, oldest first.
    pub(crate) queue: VecDeque<u64>,
}

#[derive(Clone)]
struct RequestEntry {
    asked: u64,
    answers: Vec<u64>,
    state: RequestState,
}

/// The requests and effects whose index rows must be written.
#[derive(Clone, Default)]
pub(crate) struct Changes {
    pub(crate) requests: BTreeSet<Tag>,
    pub(crate) effects: BTreeSet<Tag>,
}

impl Fold {
    pub(crate) fn new(thread: ThreadId) -> Self {
        Self {
            thread,
            trace: Trace::default(),
            phase: Phase::Idle,
            step: 0,
            at: None,
            turn_tokens: 0,
            open_calls: BTreeSet::new(),
            calling_step: 0,
            step_events: Vec::new(),
            requests: Default::default(),
            open_requests: BTreeMap::new(),
            effects: Default::default(),
            open_effects: BTreeMap::new(),
            open_alarms: BTreeSet::new(),
            subcalls: Default::default(),
            open_subcalls: BTreeSet::new(),
            cancelled_turns: Default::default(),
            sent_once: Default::default(),
            privacy: Privacy::default(),
            usage: Arc::default(),
            tree: Tree::default(),
            handoffs: Arc::default(),
            queue: VecDeque::new(),
        }
    }

    /// Every transition passes here.
    pub(crate) fn apply(&mut self, event: Arc<Event>, changes: &mut Changes) {
        self.trace.push(event);
        let event = self.trace.shared(self.trace.len() - 1).clone();
        if event.subcall.is_none() {
            self.follow_turn(&event);
        }
        self.follow_subcalls(&event);
        let open_before = self.open_requests.len();
        self.follow_requests(&event, changes);
        self.follow_effects(&event, changes);
        self.follow_tree(&event);
        self.follow_idempotency_key(&event);
        self.privacy.note(&event);
        self.note_news(&event, self.open_requests.len() != open_before);
    }

    fn follow_idempotency_key(&mut self, event: &Event) {
        if let (Some(user), Some((once, _))) = (&event.actor, &event.once) {
            let key = (user.clone(), once.clone());
            if !self.sent_once.contains_key(&key) {
                self.sent_once.insert_mut(key, event.seq);
            }
        }
    }

    /// The first event that this user wrote with the idempotency key that has this hash.
    pub(crate) fn sent_once(&self, user: &str, once: &str) -> Option<&Event> {
        let seq = self.sent_once.get(&(user.to_owned(), once.to_owned()))?;
        Some(self.trace.at(*seq))
    }

    /// Ends the current step. Where no event carries the route, the next event's origin records it.
    pub(crate) fn take_route(&mut self, route: Route) {
        self.move_to(self.step.saturating_add(1), Some(route));
    }

    /// Goes to a step that has no event yet.
    pub(crate) fn move_to(&mut self, step: u32, at: Option<Route>) {
        (self.step, self.at) = (step, at);
        self.step_events.clear();
    }

    fn follow_turn(&mut self, event: &Event) {
        match &event.body {
            Body::Input(input) if input.request.is_none() => {
                self.queue.retain(|seq| Some(*seq) != input.queued);
                (self.phase, self.step, self.at, self.turn_tokens) = (Phase::Open, 0, None, 0);
                self.step_events.clear();
                self.open_calls.clear();
            }
            Body::Finished(_) => self.phase = Phase::Finished,
            Body::Cancelled(_) => {
                self.phase = Phase::Cancelled;
                self.cancelled_turns.insert_mut(event.turn);
            }
            Body::Queued(_) => self.queue.push_back(event.seq),
            Body::ModelOutput(output) => {
                self.add_usage(output.model.as_deref(), output.usage, true);
                // Calls that a router passed by must not run after the model has gone on.
                if output.model.is_some() || !output.calls.is_empty() {
                    if std::mem::replace(&mut self.calling_step, event.step) != event.step {
                        self.open_calls.clear();
                    }
                    self.open_calls.extend(
                        (0..output.calls.len() as u32).map(|index| CallId::new(event.seq, index)),
                    );
                }
            }
            Body::Summary(summary) => {
                self.add_usage(summary.model.as_deref(), summary.usage, true);
            }
            Body::ToolOutput(_) => {
                if let Some(call) = event.call {
                    self.open_calls.remove(&call);
                }
            }
            _ => {}
        }
        let placed = event.origin.is_some() || event.get::<Failure>().is_some();
        if !(placed
            && self.phase == Phase::Open
            && event.turn == self.trace.turn()
            && event.step >= self.step)
        {
            return;
        }
        if std::mem::replace(&mut self.step, event.step) != event.step {
            self.step_events.clear();
        }
        self.at = event.origin.clone().map(Route::To);
        self.step_events.push(event.seq);
        if let Some(route) = &event.route {
            self.take_route(route.clone());
        }
        if event.get::<Handoff>().is_some() {
            Arc::make_mut(&mut self.handoffs).push(event.seq);
            self.open_calls.clear();
            self.move_to(self.step.saturating_add(1), None);
        }
    }

    fn follow_requests(&mut self, event: &Event, changes: &mut Changes) {
        let reconciles = |tag| move |request: &Request| request.about == About::Effect(tag);
        match &event.body {
            Body::Request(request) => {
                let entry = RequestEntry {
                    asked: event.seq,
                    answers: Vec::new(),
                    state: RequestState::Open,
                };
                self.requests.insert_mut(request.tag, entry);
                self.open_requests.insert(event.seq, request.tag);
                changes.requests.insert(request.tag);
            }
            Body::Input(Input {
                request: Some(tag),
                decides,
                ..
            }) => {
                if let Some(entry) = self.requests.get_mut(tag) {
                    entry.answers.push(event.seq);
                }
                if *decides {
                    self.close(
                        |request| request.tag == *tag,
                        RequestState::Decided,
                        changes,
                    );
                }
            }
            Body::Expired(expired) => self.close(
                |request| request.tag == expired.request,
                RequestState::Expired,
                changes,
            ),
            Body::Withdrawn(withdrawn) => self.close(
                |request| request.tag == withdrawn.request,
                RequestState::Closed,
                changes,
            ),
            Body::Cancelled(_) => self.close(
                |request| request.kind != RequestKind::Reconcile,
                RequestState::Closed,
                changes,
            ),
            Body::EffectIntent(EffectIntent { effect, .. })
            | Body::EffectResult(EffectResult {
                effect: Some(effect),
                ..
            }) => {
                self.close(reconciles(*effect), RequestState::Closed, changes);
            }
            _ => {}
        }
    }

    fn close(
        &mut self,
        which: impl Fn(&Request) -> bool,
        state: RequestState,
        changes: &mut Changes,
    ) {
        self.open_requests.retain(|seq, tag| {
            let closes = self.trace.at(*seq).get().is_some_and(&which);
            if closes && let Some(entry) = self.requests.get_mut(tag) {
                entry.state = state;
                changes.requests.insert(*tag);
            }
            !closes
        });
    }

    fn follow_effects(&mut self, event: &Event, changes: &mut Changes) {
        let tag = match &event.body {
            Body::EffectIntent(intent) => {
                if !self.effects.contains_key(&intent.effect) {
                    self.effects.insert_mut(intent.effect, Vec::new());
                }
                self.open_effects.insert(event.site(), intent.effect);
                Some(intent.effect)
            }
            Body::EffectResult(result) => {
                self.open_effects
                    .retain(|_, tag| Some(*tag) != result.effect);
                result.effect
            }
            Body::Report(Report {
                note: AttemptNote { effect, .. },
                ..
            })
            | Body::KeptNews(KeptNews { effect, .. })
            | Body::Subcall(Subcall { effect, .. })
            | Body::Released(Released { effect, .. }) => Some(*effect),
            Body::Alarm(Alarm { effect, .. }) => {
                self.open_alarms.insert(*effect);
                Some(*effect)
            }
            Body::Acknowledged(Acknowledged { effect, .. }) => {
                self.open_alarms.remove(effect);
                Some(*effect)
            }
            Body::Input(input) => input
                .request
                .and_then(|tag| self.request(tag)?.effect())
                .map(|id| id.tag),
            Body::Failure(_) | Body::EffectLookUp(_) | Body::Request(_) | Body::Sleep(_) => {
                self.open_effects.get(&event.site()).copied()
            }
            _ => None,
        };
        if let Some((tag, events)) = tag.and_then(|tag| Some((tag, self.effects.get_mut(&tag)?))) {
            events.push(event.seq);
            changes.effects.insert(tag);
        }
    }

    pub(crate) fn opened(&self) -> &Opened {
        self.trace
            .at(0)
            .get()
            .expect("a trace is read only if it starts with Opened")
    }

    /// The agent that has the thread now.
    pub(crate) fn agent(&self) -> &str {
        self.agent_at(u32::MAX, u32::MAX)
    }

    /// The agent that had the thread at this step of this turn.
    pub(crate) fn agent_at(&self, turn: u32, step: u32) -> &str {
        let handed_over = self.handoffs.partition_point(|seq| {
            let event = self.trace.at(*seq);
            (event.turn, event.step) < (turn, step)
        });
        let latest = self.handoffs[..handed_over].last();
        let handoff = latest.and_then(|seq| self.trace.at(*seq).get::<Handoff>());
        handoff.map_or(&self.opened().agent, |handoff| &handoff.agent)
    }

    pub(crate) fn has_handed_over(&self) -> bool {
        !self.handoffs.is_empty()
    }

    /// What each default key of this turn starts with. A child's belong to its root's turn.
    pub(crate) fn key_prefix(&self, turn: u32) -> String {
        match self.parent() {
            Some(parent) => parent.key_prefix.clone(),
            None => self.own_key_prefix(self.key_turn(turn)),
        }
    }

    /// What the default keys of background effects start with. They hold for the whole conversation.
    pub(crate) fn background_key_prefix(&self) -> String {
        match self.parent() {
            Some(parent) => format!("{}0/", parent.root_prefix()),
            None => self.own_key_prefix(0),
        }
    }

    pub(crate) fn own_key_prefix(&self, turn: u32) -> String {
        format!("{}/{:x}/{turn}/", self.thread, self.opened().nonce)
    }

    /// The current step as a whole.
    pub(crate) fn site(&self) -> Site {
        Site {
            turn: self.trace.turn(),
            step: self.step,
            call: None,
            subcall: None,
        }
    }

    pub(crate) fn step_events(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.step_events.iter().map(|seq| self.trace.at(*seq))
    }

    /// The events of a subcall, or of one site of the current step.
    pub(crate) fn events_at(&self, site: Site) -> impl DoubleEndedIterator<Item = &Event> {
        let of_subcall = site.subcall.and_then(|tag| self.subcalls.get(&tag));
        let seqs = of_subcall.unwrap_or(&self.step_events).iter();
        let events = seqs.map(|seq| self.trace.at(*seq));
        events.filter(move |event| event.site() == site)
    }

    pub(crate) fn requests_at(&self, site: Site) -> impl DoubleEndedIterator<Item = RequestRecord> {
        self.events_at(site)
            .filter_map(|event| self.request(event.get::<Request>()?.tag))
    }

    pub(crate) fn request(&self, tag: Tag) -> Option<RequestRecord> {
        let entry = self.requests.get(&tag)?;
        let asked = self.trace.shared(entry.asked).clone();
        Some(RequestRecord {
            thread: self.thread,
            asked,
            answers: self.shared(&entry.answers),
            state: entry.state,
        })
    }

    /// Oldest first.
    pub(crate) fn open_requests(&self) -> impl Iterator<Item = RequestRecord> {
        self.open_requests
            .values()
            .filter_map(|tag| self.request(*tag))
    }

    pub(crate) fn effect(&self, tag: Tag) -> Option<EffectRecord> {
        Some(EffectRecord {
            id: EffectId::new(self.thread, tag),
            events: self.shared(self.effects.get(&tag)?),
            in_recovery: false,
        })
    }

    /// Oldest first.
    pub(crate) fn effects(&self) -> Vec<EffectRecord> {
        let mut effects: Vec<_> = self
            .effects
            .keys()
            .filter_map(|tag| self.effect(*tag))
            .collect();
        effects.sort_by_key(|effect| effect.first().seq);
        effects
    }

    pub(crate) fn open_effects(&self) -> impl Iterator<Item = EffectRecord> {
        self.open_effects
            .values()
            .filter_map(|tag| self.effect(*tag))
    }

    pub(crate) fn open_effect_at(&self, site: Site) -> Option<EffectRecord> {
        self.effect(*self.open_effects.get(&site)?)
    }

    /// Whether an effect is open, is being undone, or has an alarm that nobody has acknowledged.
    pub(crate) fn has_open_effects(&self) -> bool {
        !self.open_effects.is_empty()
            || !self.open_subcalls.is_empty()
            || !self.open_alarms.is_empty()
    }

    pub(crate) fn alarmed_effect(&self) -> Option<EffectRecord> {
        self.effect(*self.open_alarms.first()?)
    }

    pub(crate) fn is_cancelled_since(&self, turn: u32, seq: u64) -> bool {
        self.trace
            .since(seq)
            .any(|event| event.turn == turn && event.get::<Cancelled>().is_some())
    }

    /// Whether a person is being asked about this effect.
    pub(crate) fn is_reconciling(&self, effect: Tag) -> bool {
        self.open_requests()
            .any(|request| request.about == About::Effect(effect))
    }

    pub(crate) fn is_asking_at(&self, site: Site) -> bool {
        self.open_requests()
            .any(|request| request.event().site() == site)
    }

    /// Whether a cancel has stopped the work at this site. None stops an undo.
    pub(crate) fn is_called_off(&self, site: Site) -> bool {
        let subcall = self.subcall_at(site);
        let is_undo = subcall.is_some_and(|subcall| subcall.opening().step.is_none());
        self.cancelled_turns.contains(&site.turn) && !is_undo
    }

    /// Whether work at this site no longer belongs to an open turn.
    pub(crate) fn is_over(&self, site: Site) -> bool {
        self.phase != Phase::Open || site.turn != self.trace.turn()
    }

    pub(crate) fn has_tag(&self, tag: Tag) -> bool {
        self.requests.contains_key(&tag)
            || self.effects.contains_key(&tag)
            || self.subcalls.contains_key(&tag)
    }

    pub(super) fn shared(&self, seqs: &[u64]) -> Vec<Arc<Event>> {
        seqs.iter()
            .map(|seq| self.trace.shared(*seq).clone())
            .collect()
    }
}
