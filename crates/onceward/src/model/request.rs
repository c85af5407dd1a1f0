//! One model call's input, in no vendor's shape.

use std::sync::Arc;

use super::UserMessage;
use super::results::{self, News};
use crate::json::Schema;
use crate::trace::{Body, CallId, Event, ModelOutput, ToolCall};

/// A tool as a model sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ToolSpec {
    /// Its name.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The schema of its arguments.
    pub parameters: Schema,
    /// It is known to be an effect, so it has not acted unless an intent says so.
    pub(crate) is_effect: bool,
}

impl ToolSpec {
    /// A tool with this name, description and schema of its arguments.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        parameters: Schema,
    ) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            parameters,
            is_effect: false,
        }
    }
}

/// One call's input, in no vendor's shape.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ModelRequest {
    /// The system prompt.
    pub system: String,
    /// The conversation, oldest first.
    pub messages: Vec<Message>,
    /// The tools on offer.
    pub tools: Vec<Arc<ToolSpec>>,
    /// The schema of the JSON that a reply without calls should be.
    pub output_schema: Option<Schema>,
    /// The most tokens that the reply may have. It lowers the model's own limit, and never raises it.
    pub max_output_tokens: Option<u32>,
}

impl ModelRequest {
    /// A request that is one message from the user.
    pub fn new(message: impl Into<UserMessage>) -> Self {
        Self {
            messages: vec![Message::User(message.into())],
            ..Self::default()
        }
    }

    /// The user's messages, oldest first.
    pub fn user_messages(&self) -> impl DoubleEndedIterator<Item = &UserMessage> {
        self.messages.iter().filter_map(|message| match message {
            Message::User(user) => Some(user),
            _ => None,
        })
    }

    /// The assistant's messages, oldest first.
    pub fn assistant_messages(&self) -> impl DoubleEndedIterator<Item = &AssistantMessage> {
        self.messages.iter().filter_map(|message| match message {
            Message::Assistant(assistant) => Some(assistant),
            _ => None,
        })
    }

    /// The text of the user's newest message, or `""`.
    pub fn last_user_text(&self) -> &str {
        self.user_messages()
            .next_back()
            .map_or("", |user| &user.text)
    }

    /// The results of the calls in the newest message. It is empty if that message made none.
    pub fn last_results(&self) -> &[CallResult] {
        match self.messages.last() {
            Some(Message::Assistant(assistant)) => &assistant.results,
            _ => &[],
        }
    }

    /// Appends a reply that will not be recorded, and what was wrong with it, in order to ask again.
    /// To record both instead, see [`correction`](super::correction).
    pub fn correct(&mut self, reply: ModelOutput, note: impl Into<String>) {
        let mut event = Event::new(0, Body::ModelOutput(reply));
        event.seq = self
            .assistant_messages()
            .next_back()
            .map_or(0, |newest| newest.event.seq + 1);
        self.messages.push(Message::Assistant(AssistantMessage::new(
            Arc::new(event),
            |_| News::default(),
        )));
        self.messages.push(Message::Note(note.into()));
    }
}

/// One message of a conversation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Message {
    /// The input that opened a turn.
    User(UserMessage),
    /// What a model or a plain step said, with the results of its calls.
    Assistant(AssistantMessage),
    /// Text on the user's side that the user did not write: a summary or a correction.
    Note(String),
}

/// What a model or a plain step said. Each of its calls has exactly one result.
#[derive(Clone, Debug)]
pub struct AssistantMessage {
    event: Arc<Event>,
    results: Vec<CallResult>,
}

impl AssistantMessage {
    /// `event` holds a model output.
    pub(super) fn new<'a>(event: Arc<Event>, mut news: impl FnMut(CallId) -> News<'a>) -> Self {
        let mut message = Self {
            event,
            results: Vec::new(),
        };
        let ids = (0..).map(|index| CallId::new(message.event.seq, index));
        message.results = ids
            .zip(&message.output().calls)
            .map(|(id, call)| results::of(id, call, &news(id)))
            .collect();
        message
    }

    pub(super) fn result_texts_mut(&mut self) -> impl ExactSizeIterator<Item = &mut String> {
        self.results.iter_mut().map(|result| &mut result.text)
    }

    /// The output, as it was recorded.
    pub fn output(&self) -> &ModelOutput {
        self.event
            .get()
            .expect("an assistant message is made from a model output")
    }

    /// Its calls, each with its result.
    pub fn calls(&self) -> impl ExactSizeIterator<Item = (&ToolCall, &CallResult)> {
        self.output().calls.iter().zip(&self.results)
    }
}

/// What a model reads about one of its calls.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallResult {
    /// The call.
    pub call: CallId,
    /// The tool's name.
    pub tool: String,
    /// The result with its sources, or the error. It is never empty.
    pub text: String,
    /// The call failed or did not run. An unknown outcome is no error.
    pub is_error: bool,
    pub(super) has_sources: bool,
}
