//! One attempt of an effect, and the ways in which it ends.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::Value;

use super::unstoppable::{Unstoppable, Unstoppables};
use crate::json;
use crate::step_error::{clip, with_causes};
use crate::trace::{
    Action, AttemptEnd, AttemptRecord, Caution, EffectIntent, EffectRecord, digest,
};
use crate::turn::Turn;

/// What `perform` and a look-up know of the attempt.
#[derive(Clone, Debug)]
pub struct Attempt {
    number: u32,
    idempotency_key: String,
    action: Action,
    pending: Value,
    was_refused: bool,
    turn: Arc<Turn>,
    deadline: Instant,
    pub(crate) unstoppables: Unstoppables,
}

impl Attempt {
    pub(crate) fn latest_of(effect: &EffectRecord, turn: Arc<Turn>, deadline: Instant) -> Self {
        let first = effect.intent();
        let number = effect.all::<EffectIntent>().count() as u32;
        let pending = effect.pending_data().clone();
        let attempts = effect.attempts();
        let was_refused = attempts.iter().all(AttemptRecord::did_nothing)
            && attempts.last().and_then(|last| last.end) == Some(AttemptEnd::Refused);
        Self {
            number,
            idempotency_key: first.idempotency_key(),
            action: first.action.clone(),
            pending,
            was_refused,
            turn,
            deadline,
            unstoppables: Unstoppables::default(),
        }
    }

    /// Another effect's latest attempt, with this one's turn and deadline.
    pub(crate) fn as_latest_of(&self, effect: &EffectRecord) -> Self {
        Self::latest_of(effect, self.turn.clone(), self.deadline)
    }

    pub(crate) fn with_idempotency_key(&self, idempotency_key: String) -> Self {
        Self {
            idempotency_key,
            unstoppables: Unstoppables::default(),
            ..self.clone()
        }
    }

    /// A first attempt with this business key, for a test that calls a tool directly.
    pub fn for_test(key: &str) -> Self {
        let action = Action {
            kind: "test".to_owned(),
            key: key.to_owned(),
            ..Action::default()
        };
        let idempotency_key = digest::idempotency_key("default", &action.kind, key, 0).to_string();
        Self {
            number: 1,
            idempotency_key,
            action,
            pending: Value::Null,
            was_refused: false,
            turn: Arc::new(Turn::for_test()),
            deadline: Instant::now() + Duration::from_secs(30),
            unstoppables: Unstoppables::default(),
        }
    }

    /// Its number, from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// A UUID for the service, the same in every attempt. Send it as the idempotency key, and store it
    /// as a reference that a look-up can search for.
    pub fn idempotency_key(&self) -> &str {
        &self.idempotency_key
    }

    /// Nothing of this attempt may leave after this time. The runtime stops polling `perform` then, so
    /// only code that hands its request to a queue, a thread or another process needs to check it.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Runs blocking code, such as a synchronous SDK, on tokio's pool of threads. Use it in place of
    /// `spawn_blocking`, whose code may start, or still run, after the action has been sent again.
    ///
    /// The code does not start after the deadline. Once it has started, the attempt is not over until it
    /// returns, and `settle` counts from then. A result that comes after the deadline counts as unknown.
    /// Give the code a timeout of its own, since nothing else can stop it.
    ///
    /// ```
    /// use onceward::{Attempt, EffectError};
    ///
    /// # fn send_mail(id: &str) -> std::io::Result<()> { Ok(()) }
    /// async fn perform(attempt: &Attempt) -> Result<(), EffectError> {
    ///     let id = attempt.idempotency_key().to_owned();
    ///     attempt.blocking(move || Ok(send_mail(&id)?)).await
    /// }
    /// ```
    pub async fn blocking<T: Send + 'static>(
        &self,
        code: impl FnOnce() -> Result<T, EffectError> + Send + 'static,
    ) -> Result<T, EffectError> {
        let attempt = self.clone();
        let run = move || match attempt.begin_unstoppable() {
            Some(_running) => code(),
            // Other code of this attempt may have sent.
            None => Err(EffectError::unknown(
                "the attempt was over before its blocking code could start",
            )),
        };
        tokio::task::spawn_blocking(run).await?
    }

    /// What [`blocking`](Self::blocking) rests on, for code that runs on a thread or an event loop of your own.
    /// Call it there, just before the code. On `None` the code must not run. Otherwise keep the guard
    /// for as long as the code can send.
    pub fn begin_unstoppable(&self) -> Option<Unstoppable> {
        let running = self.unstoppables.begin()?;
        let now = tokio::time::Instant::now().into_std();
        (now < self.deadline).then_some(running)
    }

    /// The business key.
    pub fn key(&self) -> &str {
        &self.action.key
    }

    /// The recorded action.
    pub fn action(&self) -> &Action {
        &self.action
    }

    /// What an earlier attempt passed to [`EffectError::pending`], or null.
    pub fn pending(&self) -> &Value {
        &self.pending
    }

    /// For a look-up: whether the service refused this action outright, with no attempt left in doubt.
    #[doc(hidden)]
    pub fn was_refused(&self) -> bool {
        self.was_refused
    }

    /// The turn: its owner, tenant and resources.
    pub fn turn(&self) -> &Turn {
        &self.turn
    }
}

/// An attempt did not end in a plain success.
///
/// `?` makes any error **unknown**: the service may have done it. Use another constructor only when
/// the service's reply proves it.
///
/// ```
/// use onceward::EffectError;
///
/// fn read_status(status: u16) -> Result<(), EffectError> {
///     match status {
///         200 => Ok(()),
///         402 => Err(EffectError::refused("the card was declined")),
///         429 => Err(EffectError::not_taken("the bank is busy")),
///         _ => Err(EffectError::unknown(format!("the bank answered {status}"))),
///     }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct EffectError(pub(crate) Box<Observation>);

/// All that was seen of one attempt: how it ended, and what the service said.
#[derive(Clone, Debug)]
pub(crate) struct Observation {
    pub(crate) end: AttemptEnd,
    pub(crate) message: String,
    pub(crate) data: Value,
    pub(crate) is_verdict: bool,
    pub(crate) caution: Option<Caution>,
    pub(crate) retry_after: Option<Duration>,
}

impl Observation {
    pub(crate) fn new(end: AttemptEnd, message: impl fmt::Display) -> Self {
        Self {
            end,
            message: clip(message),
            data: Value::Null,
            is_verdict: false,
            caution: None,
            retry_after: None,
        }
    }

    /// The end stands even if its data cannot be stored.
    pub(crate) fn with_data(end: AttemptEnd, data: impl Serialize) -> Self {
        match json::storable(data) {
            Ok(data) => Self {
                data,
                ..Self::new(end, "")
            },
            Err(error) => Self::new(
                end,
                format!("the service's reply could not be stored: {error}"),
            ),
        }
    }
}

impl EffectError {
    fn new(end: AttemptEnd, message: impl fmt::Display) -> Self {
        Self(Box::new(Observation::new(end, message)))
    }

    /// Nobody knows whether the service did it.
    pub fn unknown(message: impl fmt::Display) -> Self {
        Self::new(AttemptEnd::Unknown, message)
    }

    /// The service turned it away as a repeat: it knows the key, the batch or the payment already. The outcome
    /// is unknown. It is looked up, and only a person sends it again, since the service's guard may lapse.
    pub fn duplicate(message: impl fmt::Display) -> Self {
        let mut error = Self::unknown(message);
        error.0.caution = Some(Caution::Duplicate);
        error
    }

    /// The service did nothing, and that is final: a declined card. It settles nothing while an
    /// earlier attempt is in doubt.
    pub fn refused(reason: impl fmt::Display) -> Self {
        Self::new(AttemptEnd::Refused, reason)
    }

    /// A refusal that is the service's verdict on the idempotency key, such as a replayed decline. It
    /// settles the effect even when an earlier attempt is in doubt.
    pub fn refused_key(reason: impl fmt::Display) -> Self {
        Self(Box::new(Observation {
            is_verdict: true,
            ..Observation::new(AttemptEnd::Refused, reason)
        }))
    }

    /// The request never left, or was turned away unread. It is tried again with backoff.
    pub fn not_taken(reason: impl fmt::Display) -> Self {
        Self::new(AttemptEnd::NotTaken, reason)
    }

    /// The service accepted it and has not finished. It is never sent again. Look-ups get `handle`
    /// from [`Attempt::pending`].
    pub fn pending(handle: impl Serialize) -> Self {
        Self(Box::new(Observation::with_data(
            AttemptEnd::Pending,
            handle,
        )))
    }

    /// The service did it, but its reply is too big or will not decode. The effect is done, with no data.
    pub fn done_but_unreadable(reason: impl fmt::Display) -> Self {
        Self::new(AttemptEnd::Done, reason)
    }

    /// The least time until recovery runs, as from a `Retry-After` header. At most an hour counts.
    #[must_use]
    pub fn retry_after(mut self, wait: Duration) -> Self {
        self.0.retry_after = Some(wait);
        self
    }

    /// How the attempt ended.
    pub fn end(&self) -> AttemptEnd {
        self.0.end
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for EffectError {
    fn from(error: E) -> Self {
        Self::unknown(with_causes(&*error.into()))
    }
}

impl fmt::Display for EffectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0.end, self.0.message)
    }
}

/// What a look-up found. One that cannot tell returns an error instead.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Found<T> {
    /// The service did it.
    Done(T),
    /// The service refused it, for this reason.
    Refused(String),
    /// The service has it and has not finished.
    Pending,
    /// The service shows no such action. A list must have been read to its end.
    Absent,
}

impl<T> From<Option<T>> for Found<T> {
    fn from(done: Option<T>) -> Self {
        done.map_or(Self::Absent, Self::Done)
    }
}
