//! What one caller may use.

mod memory;
mod meter;
#[cfg(feature = "redis")]
mod shared;

pub(crate) use memory::{Account, charged};
pub(crate) use meter::{Meter, Slot, usage};

use crate::SetupError;

/// Limits on each user. A call past one is refused at once, with 413 or 429.
///
/// ```
/// let limits = onceward_server::Limits::new().calls_per_minute(120).tokens_per_day(500_000);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Limits {
    pub(crate) body_bytes: usize,
    pub(crate) calls_per_minute: u32,
    pub(crate) streams_per_user: u32,
    pub(crate) turns_per_user: Option<u32>,
    pub(crate) tokens_per_day: Option<u64>,
    pub(crate) steps_per_turn: Option<u32>,
    pub(crate) max_output_tokens: Option<u32>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: 1 << 20,
            calls_per_minute: 60_000,
            streams_per_user: 256,
            turns_per_user: None,
            tokens_per_day: None,
            steps_per_turn: None,
            max_output_tokens: None,
        }
    }
}

impl Limits {
    /// The defaults, which put no limit on turns or tokens.
    pub fn new() -> Self {
        Self::default()
    }

    /// The size of a request's body. The default is 1 MiB, and the most is 8 MiB.
    pub fn body_bytes(self, bytes: usize) -> Self {
        Self {
            body_bytes: bytes,
            ..self
        }
    }

    /// A user's calls in one minute. The default is 60,000.
    pub fn calls_per_minute(self, calls: u32) -> Self {
        Self {
            calls_per_minute: calls,
            ..self
        }
    }

    /// A user's open streams on one node. The default is 256.
    pub fn streams_per_user(self, streams: u32) -> Self {
        Self {
            streams_per_user: streams,
            ..self
        }
    }

    /// A user's turns that are under way at once: those that are neither finished nor cancelled.
    pub fn turns_per_user(self, turns: u32) -> Self {
        Self {
            turns_per_user: Some(turns),
            ..self
        }
    }

    /// The model tokens that a user's threads may spend in a UTC day. Past it no turn starts, and those
    /// under way go on.
    pub fn tokens_per_day(self, tokens: u64) -> Self {
        Self {
            tokens_per_day: Some(tokens),
            ..self
        }
    }

    /// Lowers every graph's limit on the steps of a turn.
    pub fn steps_per_turn(self, steps: u32) -> Self {
        Self {
            steps_per_turn: Some(steps),
            ..self
        }
    }

    /// Lowers every model's limit on one reply.
    pub fn max_output_tokens(self, tokens: u32) -> Self {
        Self {
            max_output_tokens: Some(tokens),
            ..self
        }
    }

    pub(crate) fn check(&self) -> Result<(), SetupError> {
        if self.body_bytes > onceward::json::MAX_BYTES {
            return Err(SetupError(format!(
                "`body_bytes` can be at most {}",
                onceward::json::MAX_BYTES
            )));
        }
        let zeros = [
            ("body_bytes", self.body_bytes == 0),
            ("calls_per_minute", self.calls_per_minute == 0),
            ("streams_per_user", self.streams_per_user == 0),
            ("turns_per_user", self.turns_per_user == Some(0)),
            ("tokens_per_day", self.tokens_per_day == Some(0)),
            ("steps_per_turn", self.steps_per_turn == Some(0)),
            ("max_output_tokens", self.max_output_tokens == Some(0)),
        ];
        match zeros.iter().find(|(_, is_zero)| *is_zero) {
            Some((name, _)) => Err(SetupError(format!("the limit `{name}` must be at least 1"))),
            None => Ok(()),
        }
    }
}
