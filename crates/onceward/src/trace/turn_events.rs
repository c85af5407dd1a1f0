//! Events of a turn's own course.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{AttemptNote, BackgroundOutcome, CallId, EffectId, Parent, Tag, is_default};

/// The first event of every thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Opened {
    /// The name of its first agent. A [`Handoff`](super::Handoff) names the next.
    pub agent: String,
    /// The catalog's version at the time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: String,
    /// The tenant.
    pub tenant: String,
    /// The user who owns the thread.
    pub owner: String,
    /// The name that the owner chose, if any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// What the caller attached. An action's is in its input instead.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: Map<String, Value>,
    /// The thread that started it, if it is a child.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<Box<Parent>>,
    /// Tells this thread from a deleted one that had its id.
    pub(crate) nonce: u64,
    /// Hashes of the owner's other ids.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) aliases: Vec<String>,
}

/// Outside input: it opens a turn, or answers a request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Input {
    /// The agent's input, or the answer.
    pub value: Value,
    /// The request that it answers. `None` opens a turn.
    #[serde(skip_serializing_if = "is_default")]
    pub request: Option<Tag>,
    /// The answer decided its request. A vote short of the quorum does not.
    #[serde(skip_serializing_if = "is_default")]
    pub decides: bool,
    /// The person declined to answer.
    #[serde(skip_serializing_if = "is_default")]
    pub dismissed: bool,
    /// Hashes of the other ids of the person who answered.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) aliases: Vec<String>,
    /// The model that the caller chose for the turn.
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<String>,
    /// The caller's limit on the turn's steps.
    #[serde(skip_serializing_if = "is_default")]
    pub max_steps: Option<u32>,
    /// The caller's limit on each model reply of the turn.
    #[serde(skip_serializing_if = "is_default")]
    pub max_output_tokens: Option<u32>,
    /// The `seq` of the [`Queued`](super::Queued) event that it comes from.
    #[serde(skip_serializing_if = "is_default")]
    pub queued: Option<u64>,
    /// It is no user's message: `value` tells the outcome of this background action.
    #[serde(skip_serializing_if = "is_default")]
    pub background: Option<Box<BackgroundOutcome>>,
}

/// What a model said. A plain step can write one too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ModelOutput {
    /// The text, which may be empty.
    #[serde(skip_serializing_if = "is_default")]
    pub text: String,
    /// The tool calls, in the model's order.
    #[serde(skip_serializing_if = "is_default")]
    pub calls: Vec<ToolCall>,
    /// The typed answer, once it has passed the agent's output schema. Otherwise null.
    #[serde(skip_serializing_if = "is_default")]
    pub data: Value,
    /// The model that replied. `None` for a plain step.
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<String>,
    /// The tokens that the reply cost.
    #[serde(skip_serializing_if = "is_default")]
    pub usage: Usage,
    /// The reply hit the output limit.
    #[serde(skip_serializing_if = "is_default")]
    pub cut_off: bool,
    /// No model sees this output or its calls' results.
    #[serde(skip_serializing_if = "is_default")]
    pub hidden: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) native: Option<Native>,
}

impl ModelOutput {
    /// An output that is this text.
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    /// An output that is one tool call.
    pub fn call(tool: impl Into<String>, args: Value) -> Self {
        Self::default().and_call(tool, args)
    }

    /// Adds a tool call.
    #[must_use]
    pub fn and_call(mut self, tool: impl Into<String>, args: Value) -> Self {
        self.calls.push(ToolCall {
            tool: tool.into(),
            args,
            ..ToolCall::default()
        });
        self
    }
}

/// A provider's own items, such as signed reasoning, kept verbatim for the API that made them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Native {
    pub(crate) api: String,
    pub(crate) items: Value,
}

/// A model's call of a tool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// The tool's name.
    pub tool: String,
    /// The arguments, not yet checked against the tool's schema.
    pub args: Value,
    /// Why the call cannot run: its JSON is broken or cut off, or no such tool was offered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub problem: Option<String>,
    /// For a follow-up, the effect that it follows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) follows: Option<Tag>,
}

/// The tokens of one model call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// Tokens read, cached ones included.
    pub input_tokens: u64,
    /// Tokens written, reasoning included.
    pub output_tokens: u64,
    /// Those of the tokens read that came from the vendor's cache.
    #[serde(skip_serializing_if = "is_default")]
    pub cached_tokens: u64,
    /// Those of the tokens read that the vendor put in its cache, where it charges for that.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write_tokens: u64,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        *self = self.combine(more, u64::saturating_add);
    }
}

impl Usage {
    /// A count of tokens read and written.
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self {
            input_tokens,
            output_tokens,
            ..Self::default()
        }
    }

    pub(super) fn since(self, before: Self) -> Self {
        self.combine(before, u64::saturating_sub)
    }

    fn combine(self, other: Self, each: fn(u64, u64) -> u64) -> Self {
        Self {
            input_tokens: each(self.input_tokens, other.input_tokens),
            output_tokens: each(self.output_tokens, other.output_tokens),
            cached_tokens: each(self.cached_tokens, other.cached_tokens),
            cache_write_tokens: each(self.cache_write_tokens, other.cache_write_tokens),
        }
    }

    /// The tokens read and written.
    pub fn total(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

/// The result of one call. From a plain step it belongs to no call, and a model reads only its `error`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ToolOutput {
    /// The tool's name.
    #[serde(skip_serializing_if = "is_default")]
    pub tool: String,
    /// What the model reads. When this is empty it reads `data` as JSON.
    #[serde(skip_serializing_if = "is_default")]
    pub text: String,
    /// A value for later nodes, or null.
    #[serde(skip_serializing_if = "is_default")]
    pub data: Value,
    /// Why the call failed. The model reads it.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// What the model may cite.
    #[serde(skip_serializing_if = "is_default")]
    pub sources: Vec<Source>,
}

impl ToolOutput {
    /// An output that is this text.
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    /// An output that is this error.
    pub fn error(message: impl Into<String>) -> Self {
        Self {
            error: Some(message.into()),
            ..Self::default()
        }
    }

    /// An output that is this value.
    pub fn data(data: impl Serialize) -> Self {
        Self::default().with_data(data)
    }

    /// Adds a value for later nodes. One that is not JSON makes the output an error.
    #[must_use]
    pub fn with_data(self, data: impl Serialize) -> Self {
        match serde_json::to_value(data) {
            Ok(data) => Self { data, ..self },
            Err(error) => Self::error(format!("the result is not JSON: {error}")),
        }
    }

    /// Adds something that the model may cite.
    #[must_use]
    pub fn with_source(mut self, source: Source) -> Self {
        self.sources.push(source);
        self
    }
}

/// Something that a tool found and the model may cite.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Source {
    /// Its title.
    pub title: String,
    /// Where a reader finds it.
    #[serde(skip_serializing_if = "is_default")]
    pub url: Option<String>,
    /// The passage that the model reads.
    pub text: String,
}

impl Source {
    /// A passage with a title.
    pub fn new(title: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            title: title.into(),
            url: None,
            text: text.into(),
        }
    }

    /// Sets where a reader finds it.
    #[must_use]
    pub fn url(mut self, url: impl Into<String>) -> Self {
        self.url = Some(url.into());
        self
    }
}

/// A summary that models read in place of the events up to `through`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// The summary.
    pub text: String,
    /// The `seq` of the last event that it covers.
    pub through: u64,
    /// The tokens that writing it cost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Usage,
    /// The model that wrote it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub model: Option<String>,
}

/// A step waits without holding a worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sleep {
    /// What it waits for.
    pub reason: SleepReason,
    /// The timer's length, or the time until the first new try.
    pub for_ms: u64,
    /// The effect that has its key, if it waits for that. It may be another owner's, so it is for staff.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key_holder: Option<EffectId>,
}

/// What a sleeping step waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SleepReason {
    /// Its timer.
    Timer,
    /// The end of a hold.
    Hold,
    /// Another effect that has the same business key and is still open.
    Key,
    /// An equal call of the same reply, whose result it will share.
    #[doc(hidden)]
    Sibling(CallId),
}

/// A node or an attempt failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The cause, for an operator.
    pub message: String,
    /// What failed.
    pub kind: FailureKind,
    /// When a worker tries again. `None` waits for `resume`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_in_ms: Option<u64>,
}

/// What failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// A step, a model call, a router or an `intend`.
    Node,
    /// The code that the thread needs is not in this deploy.
    Parked,
    /// The turn used up its steps or tokens.
    Limit,
    /// An attempt ended without settling its effect.
    Attempt(AttemptNote),
}

/// The turn ran to its end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finished {}

/// The turn was cancelled. Effects that were open stay open until they are settled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cancelled {}
