//! The list of a thread's events, and typed queries over it.

use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::{
    Body, CallId, EffectResult, Event, EventKind, Input, ModelOutput, Request, ToolCall, ToolOutput,
};

/// Events are kept in chunks, so that appending while a step holds a copy clones one chunk only.
const CHUNK: usize = 64;

/// A thread's events, oldest first. Cloning is cheap. It displays as one line per event.
///
/// [`last`](Self::last), [`latest`](Self::latest) and the queries by node see this turn's node
/// outputs and deciding answers. [`by_type`](Self::by_type) and [`iter`](Self::iter) see everything.
///
/// ```
/// use onceward::{Outcome, Trace};
///
/// // A router.
/// fn after_refund(trace: &Trace) -> &'static str {
///     match trace.effect("refund") {
///         Some(result) if result.outcome == Outcome::Done => "confirm",
///         _ => "decline",
///     }
/// }
/// ```
#[derive(Clone, Default)]
pub struct Trace {
    chunks: Arc<Vec<Arc<Vec<Arc<Event>>>>>,
    len: usize,
    turn: u32,
    turn_start: usize,
}

impl Trace {
    /// The number of events, which is also the next `seq`.
    pub fn len(&self) -> u64 {
        self.len as u64
    }

    /// Whether there are no events.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The event at `seq`.
    pub fn get(&self, seq: u64) -> Option<&Event> {
        let index = usize::try_from(seq).ok()?;
        self.chunks
            .get(index / CHUNK)?
            .get(index % CHUNK)
            .map(Arc::as_ref)
    }

    /// All events, oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.since(0)
    }

    /// The events from `seq` on.
    pub fn since(&self, seq: u64) -> impl DoubleEndedIterator<Item = &Event> {
        (seq..self.len()).map(|seq| self.at(seq))
    }

    /// The number of the latest turn, from 1. It is 0 before the first.
    pub fn turn(&self) -> u32 {
        self.turn
    }

    /// The events of the latest turn, from its input on.
    pub fn this_turn(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.since(self.turn_start as u64)
            .filter(|event| event.turn == self.turn)
    }

    /// Every body of type `T`, in all turns.
    pub fn by_type<'a, T: EventKind + 'a>(&'a self) -> impl DoubleEndedIterator<Item = &'a T> {
        self.iter().filter_map(Event::get)
    }

    /// This turn's newest output or deciding input, if that is a `T`.
    pub fn last<T: EventKind>(&self) -> Option<&T> {
        self.outputs().next()?.get()
    }

    /// This turn's newest `T` among its outputs and deciding inputs.
    pub fn latest<T: EventKind>(&self) -> Option<&T> {
        self.outputs().find_map(Event::get)
    }

    /// This turn's input, if it reads as a `T`.
    pub fn input<T: DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(&self.turn_input()?.value).ok()
    }

    /// The answer that decided this turn's latest request from `node`. It is `None` while that is
    /// open, and if it expired or was dismissed.
    pub fn answer<T: DeserializeOwned>(&self, node: &str) -> Option<T> {
        let asked = self
            .of_node(node)
            .rfind(|event| event.get::<Request>().is_some())?;
        let tag = asked.get::<Request>()?.tag;
        let mut answers = self.since(asked.seq).filter_map(Event::get::<Input>);
        let answer = answers
            .find(|input| input.request == Some(tag) && input.decides && !input.dismissed)?;
        T::deserialize(&answer.value).ok()
    }

    /// The result of this turn's latest effect at `node`.
    pub fn effect(&self, node: &str) -> Option<&EffectResult> {
        self.of_node(node).rev().find_map(Event::get)
    }

    /// The `data` of this turn's outputs from `node`, in the order of their calls. Failed calls, and
    /// data that does not read as a `T`, are left out.
    pub fn data<T: DeserializeOwned>(&self, node: &str) -> Vec<T> {
        let mut events: Vec<_> = self.of_node(node).collect();
        events.sort_by_key(|event| (event.step, event.call));
        let good = events
            .into_iter()
            .filter_map(Event::get::<ToolOutput>)
            .filter(|output| output.error.is_none());
        good.filter_map(|output| T::deserialize(&output.data).ok())
            .collect()
    }

    /// Whether this turn's newest output is a model's, and calls a tool.
    pub fn calls_tools(&self) -> bool {
        self.last::<ModelOutput>()
            .is_some_and(|output| !output.calls.is_empty())
    }

    /// Whether a call has ended in an error since the last model output.
    pub fn call_failed(&self) -> bool {
        let since_reply = self
            .outputs()
            .take_while(|event| event.get::<ModelOutput>().is_none());
        since_reply
            .filter_map(Event::get::<ToolOutput>)
            .any(|output| output.error.is_some())
    }

    /// This turn's events from `node`, oldest first.
    pub fn of_node(&self, node: &str) -> impl DoubleEndedIterator<Item = &Event> {
        self.this_turn()
            .filter(move |event| event.origin() == Some(node) && event.subcall.is_none())
    }

    /// This turn's last text: what the user reads.
    pub fn text(&self) -> Option<&str> {
        let mut outputs = self.outputs().filter_map(Event::get::<ModelOutput>);
        outputs
            .find(|output| !output.hidden && !output.text.is_empty())
            .map(|output| output.text.as_str())
    }

    /// The call with this id.
    pub fn call(&self, id: CallId) -> Option<&ToolCall> {
        self.get(id.seq())?
            .get::<ModelOutput>()?
            .calls
            .get(id.index() as usize)
    }

    /// The input that opened a turn. Its cost grows with what has happened since.
    pub(crate) fn opening_of(&self, turn: u32) -> Option<&Event> {
        self.iter().rfind(|event| {
            let input = event.get::<Input>();
            event.turn == turn && input.is_some_and(|input| input.request.is_none())
        })
    }

    pub(crate) fn turn_input(&self) -> Option<&Input> {
        self.get(self.turn_start as u64)?.get()
    }

    /// Newest first.
    fn outputs(&self) -> impl Iterator<Item = &Event> {
        self.this_turn().rev().filter(|event| match &event.body {
            Body::Input(input) => input.request.is_none() || input.decides,
            Body::ModelOutput(_) | Body::ToolOutput(_) => true,
            Body::EffectResult(_) => event.subcall.is_none(),
            _ => false,
        })
    }

    pub(crate) fn at(&self, seq: u64) -> &Event {
        self.shared(seq)
    }

    pub(crate) fn shared(&self, seq: u64) -> &Arc<Event> {
        &self.chunks[seq as usize / CHUNK][seq as usize % CHUNK]
    }

    pub(crate) fn at_mut(&mut self, seq: u64) -> &mut Event {
        let chunk = Arc::make_mut(&mut Arc::make_mut(&mut self.chunks)[seq as usize / CHUNK]);
        Arc::make_mut(&mut chunk[seq as usize % CHUNK])
    }

    /// Appends an event, and gives it the next `seq`.
    pub(crate) fn push(&mut self, mut event: Arc<Event>) {
        if event.seq != self.len() {
            Arc::make_mut(&mut event).seq = self.len();
        }
        if event
            .get::<Input>()
            .is_some_and(|input| input.request.is_none())
        {
            (self.turn, self.turn_start) = (event.turn, self.len);
        }
        let chunks = Arc::make_mut(&mut self.chunks);
        if self.len.is_multiple_of(CHUNK) {
            chunks.push(Arc::default());
        }
        Arc::make_mut(&mut chunks[self.len / CHUNK]).push(event);
        self.len += 1;
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|event| writeln!(f, "{event}"))
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
