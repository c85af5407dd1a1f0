//! What a caller can choose about a write.

use serde_json::Value;

use crate::trace::named_variants;

/// Who runs a thread after a write, and when the call returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Run {
    /// This process runs it, and the call returns when it stops running. Dropping the call does not
    /// stop the run.
    #[default]
    Wait,
    /// This process runs it, and the call returns as soon as the write is durable.
    Background,
    /// The write makes it due, and a worker or a later `resume` runs it.
    Queue,
}

/// What becomes of an input that comes while a turn is under way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnBusy {
    /// It is refused with [`Error::Busy`](crate::Error::Busy).
    #[default]
    Refuse,
    /// The turn is cancelled. Inputs that are queued already go first.
    Cancel,
    /// It is recorded, and opens a turn when the thread is free. Up to 100 can wait, in order.
    Queue,
}

named_variants!(OnBusy {
    Refuse: "refuse",
    Cancel: "cancel",
    Queue: "queue"
});

/// Choices for one turn.
#[derive(Clone, Debug, Default)]
pub struct TurnOptions {
    pub(crate) name: Option<String>,
    pub(crate) metadata: Option<Value>,
    pub(crate) model: Option<String>,
    pub(crate) on_busy: Option<OnBusy>,
    pub(crate) max_steps: Option<u32>,
    pub(crate) max_output_tokens: Option<u32>,
}

impl TurnOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the thread that this turn opens. Names are unique per tenant and owner, and
    /// [`ThreadId::named`](crate::trace::ThreadId::named) gives the id.
    #[must_use]
    pub fn thread_name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Attaches a JSON object of up to 16 KiB to the thread that this turn opens. Every turn reads it from
    /// [`Turn::metadata`](crate::Turn::metadata), and nothing changes it.
    #[must_use]
    pub fn metadata(mut self, metadata: impl Into<Value>) -> Self {
        self.metadata = Some(metadata.into());
        self
    }

    /// Chooses one of the agent's models.
    #[must_use]
    pub fn model(mut self, name: impl Into<String>) -> Self {
        self.model = Some(name.into());
        self
    }

    /// Cancels a turn that is under way, instead of being refused.
    #[must_use]
    pub fn cancel_if_busy(self) -> Self {
        self.on_busy(OnBusy::Cancel)
    }

    /// What to do if a turn is under way. The default is the [agent's](crate::Agent::on_busy).
    #[must_use]
    pub fn on_busy(mut self, on_busy: OnBusy) -> Self {
        self.on_busy = Some(on_busy);
        self
    }

    /// Lowers the graph's limit on steps.
    #[must_use]
    pub fn max_steps(mut self, steps: u32) -> Self {
        self.max_steps = Some(steps);
        self
    }

    /// Lowers the model's limit on each reply.
    #[must_use]
    pub fn max_output_tokens(mut self, tokens: u32) -> Self {
        self.max_output_tokens = Some(tokens);
        self
    }
}
