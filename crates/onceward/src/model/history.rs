//! The part of a trace that a model reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::results::{self, News};
use super::{AssistantMessage, Message, ModelError, ToolSpec, UserMessage, cut};
use crate::trace::{
    BackgroundOutcome, Body, CallId, Event, Input, ModelOutput, Outcome, Summary, ToolOutput, Trace,
};

pub(super) const LEFT_OUT: &str = "Some earlier messages of this conversation are left out.";
pub(super) const CANCELLED: &str = "The user's previous message was cancelled. Do not act on it any further, unless the user asks again.";
const STILL_DONE: &str = "The action that it follows is done all the same: do not repeat that.";
pub(crate) const BACKGROUND_OUTCOME: &str = "background_outcome";
pub(super) const BYTES_PER_TOKEN: usize = 3;
pub(super) const TOKENS_PER_IMAGE: usize = 1500;
const TOKENS_PER_MESSAGE: usize = 4;

pub(super) type RenderInput = dyn Fn(&Value) -> Result<UserMessage, ModelError> + Send + Sync;

/// A message, with the `seq` of its event.
pub(super) struct Entry {
    pub(super) seq: u64,
    pub(super) tokens: u64,
    pub(super) message: Message,
}

impl Entry {
    /// Cuts results that are past the whole budget by themselves. They get half of it, in equal shares.
    fn fit(&mut self, budget: u64) {
        if self.tokens > budget
            && let Message::Assistant(assistant) = &mut self.message
        {
            let texts = assistant.result_texts_mut();
            let share = budget as usize * BYTES_PER_TOKEN / 2 / texts.len().max(1);
            texts.for_each(|text| cut::shorten(text, share));
            self.tokens = estimate(&self.message);
        }
    }
}

pub(super) struct History {
    /// The newest summary, as the model reads it.
    pub(super) summary: Option<String>,
    /// What follows it, oldest first.
    pub(super) entries: Vec<Entry>,
    /// The turn's input, if the summary or the budget took it out of `entries`.
    input: Option<Message>,
    trimmed: bool,
}

impl History {
    /// Walks from the newest event backwards, and stops at the summary's end or the budget.
    pub(super) fn read(
        trace: &Trace,
        render: Option<&RenderInput>,
        tools: &[Arc<ToolSpec>],
        budget: u64,
    ) -> Result<Self, ModelError> {
        let mut walk = Walk {
            trace,
            render,
            tools,
            news: BTreeMap::new(),
            summary: None,
        };
        let opener = trace
            .this_turn()
            .next()
            .filter(|event| event.get::<Input>().is_some());
        let mut input = opener.map(|event| walk.entry(event)).transpose()?.flatten();
        let mut spent = input.as_ref().map_or(0, |input| input.tokens);
        let mut entries = Vec::new();
        let mut trimmed = false;
        for event in trace.iter().rev() {
            if walk
                .summary
                .is_some_and(|(_, summary)| event.seq <= summary.through)
            {
                break;
            }
            if let Some(input) = input.take_if(|input| input.seq == event.seq) {
                entries.push(input);
            } else if let Some(summary) = event.get::<Summary>().filter(|_| walk.summary.is_none())
            {
                walk.summary = Some((event.seq, summary));
                spent += tokens(summary.text.len(), 0);
            } else if let Some(mut entry) = walk.entry(event)? {
                entry.fit(budget);
                spent += entry.tokens;
                // Without its newest results a model would make the same calls again.
                trimmed = spent > budget
                    && entries
                        .iter()
                        .any(|kept| !matches!(kept.message, Message::Note(_)));
                if trimmed {
                    break;
                }
                entries.push(entry);
            }
        }
        entries.reverse();
        Ok(Self {
            summary: walk.summary_text(),
            entries,
            input: input.map(|input| input.message),
            trimmed,
        })
    }

    pub(super) fn into_messages(self) -> Vec<Message> {
        let notes = self
            .summary
            .into_iter()
            .chain(self.trimmed.then(|| LEFT_OUT.into()))
            .map(Message::Note);
        notes
            .chain(self.input)
            .chain(self.entries.into_iter().map(|entry| entry.message))
            .collect()
    }
}

struct Walk<'a> {
    trace: &'a Trace,
    render: Option<&'a RenderInput>,
    tools: &'a [Arc<ToolSpec>],
    /// About calls that the walk has not reached yet.
    news: BTreeMap<CallId, News<'a>>,
    summary: Option<(u64, &'a Summary)>,
}

impl<'a> Walk<'a> {
    fn entry(&mut self, event: &'a Event) -> Result<Option<Entry>, ModelError> {
        let message = match (&event.body, event.call) {
            (
                Body::Input(Input {
                    background: Some(outcome),
                    value,
                    ..
                }),
                _,
            ) => Some(background_outcome(event.seq, outcome, value)),
            (
                Body::Input(Input {
                    request: None,
                    value,
                    ..
                }),
                _,
            ) => Some(Message::User(match self.render {
                Some(render) if event.turn == self.trace.turn() => render(value)?,
                // An old input may have a shape that today's template cannot read.
                Some(render) => render(value).unwrap_or_else(|_| UserMessage::of_input(value)),
                None => UserMessage::of_input(value),
            })),
            (Body::ModelOutput(output), _) => (!output.hidden).then(|| {
                let news = |id| self.news.remove(&id).unwrap_or_default();
                Message::Assistant(AssistantMessage::new(
                    self.trace.shared(event.seq).clone(),
                    news,
                ))
            }),
            (Body::ToolOutput(output), None) => output.error.clone().map(Message::Note),
            (Body::Cancelled(_), _) => {
                let opening = self
                    .trace
                    .opening_of(event.turn)
                    .and_then(Event::get::<Input>);
                let is_the_users = opening.is_none_or(|input| input.background.is_none());
                is_the_users.then(|| Message::Note(CANCELLED.into()))
            }
            (Body::EffectResult(result), Some(call)) if self.is_follow_up(call) => {
                let is_done = matches!(result.outcome, Outcome::Done | Outcome::AlreadyDone);
                let failed = self.trace.call(call).filter(|_| !is_done);
                failed.map(|call| {
                    let tool = &call.tool;
                    Message::Note(format!("The follow-up `{tool}` was not done. {STILL_DONE}"))
                })
            }
            (_, Some(call)) => {
                let is_effect = self.is_effect(call);
                let news = self.news.entry(call).or_default();
                news.is_effect = is_effect;
                news.add(self.trace, event);
                None
            }
            _ => None,
        };
        Ok(message.map(|message| Entry {
            seq: event.seq,
            tokens: estimate(&message),
            message,
        }))
    }

    fn is_follow_up(&self, call: CallId) -> bool {
        let call = self.trace.call(call);
        call.is_some_and(|call| call.follows.is_some())
    }

    fn is_effect(&self, call: CallId) -> bool {
        let Some(call) = self.trace.call(call) else {
            return false;
        };
        self.tools
            .iter()
            .any(|tool| tool.is_effect && tool.name == call.tool)
    }

    /// The summary, and what has become of the calls that it covers since it was written.
    fn summary_text(&self) -> Option<String> {
        let (written_at, summary) = self.summary?;
        let mut text = format!("A summary of the conversation so far:\n{}", summary.text);
        for (id, news) in &self.news {
            let shown = self
                .trace
                .get(id.seq())
                .and_then(Event::get::<ModelOutput>)
                .is_some_and(|out| !out.hidden);
            let late = id.seq() <= summary.through && news.settled_at > Some(written_at);
            if let Some(call) = self.trace.call(*id).filter(|_| shown && late) {
                let result = results::of(*id, call, news).text;
                text += &format!(
                    "\n\nSince then, the call {}({}) has a result:\n{result}",
                    call.tool, call.args
                );
            }
        }
        Some(text)
    }
}

/// It reads as the result of a call. A note would be on the user's side, where the user could type its like.
fn background_outcome(seq: u64, outcome: &BackgroundOutcome, text: &Value) -> Message {
    let call = ModelOutput::call(
        BACKGROUND_OUTCOME,
        json!({"tool": outcome.tool, "args": outcome.args}),
    );
    let mut text = format!(
        "The earlier call of `{}`: {}",
        outcome.tool,
        text.as_str().unwrap_or_default()
    );
    if !outcome.data.is_null() {
        text += &format!("\n{}", outcome.data);
    }
    let event = Event {
        seq,
        ..Event::new(0, Body::ModelOutput(call))
    };
    let result = |_| News::of_output(seq, ToolOutput::text(&text));
    Message::Assistant(AssistantMessage::new(Arc::new(event), result))
}

/// On the high side for English, since each vendor counts in its own way.
fn estimate(message: &Message) -> u64 {
    match message {
        Message::User(user) => tokens(user.text.len(), user.images.len()),
        Message::Note(note) => tokens(note.len(), 0),
        Message::Assistant(assistant) => {
            let calls = assistant.calls();
            let calls = calls.map(|(call, result)| {
                call.tool.len() + call.args.to_string().len() + result.text.len()
            });
            tokens(assistant.output().text.len(), 0)
                + calls.map(|bytes| tokens(bytes, 0)).sum::<u64>()
        }
    }
}

pub(super) fn tokens(bytes: usize, images: usize) -> u64 {
    (TOKENS_PER_MESSAGE + bytes.div_ceil(BYTES_PER_TOKEN) + images * TOKENS_PER_IMAGE) as u64
}
