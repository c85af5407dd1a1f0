//! Effects: actions that nobody can take back.

mod attempt;
pub(crate) mod claim;
pub(crate) mod decide;
mod done;
mod erased;
pub(crate) mod news;
mod recovery;
pub(crate) mod report;
pub(crate) mod sequence;
mod unstoppable;

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use attempt::Observation;
pub use attempt::{Attempt, EffectError, Found};
pub use done::Done;
pub(crate) use done::{MakeArgs, make_args};
pub(crate) use erased::{AnyEffect, Looked, erase};
pub use news::News;
pub(crate) use recovery::Policy;
pub use recovery::{Recovery, Verdict};
pub use unstoppable::Unstoppable;
pub(crate) use unstoppable::Unstoppables;

use crate::context::Context;
use crate::json::{self, Invalid};
use crate::step_error::StepError;

/// An action that nobody can take back. Use it as a node with [`EffectStep`](crate::EffectStep), or as
/// a tool with [`Tool::effect`](crate::Tool::effect).
///
/// It is sent once. It is sent again only when the service provably did not take it, under a guarantee
/// declared in [`recovery`](Self::recovery), or after a person's recorded decision.
///
/// ```
/// use onceward::{Attempt, Context, Effect, EffectError, Intent, StepError};
///
/// struct Welcome;
///
/// impl Effect for Welcome {
///     type Args = String;
///     type Output = ();
///
///     async fn intend(&self, cx: &Context) -> Result<Intent<String>, StepError> {
///         let customer = cx.turn().owner();
///         Ok(Intent::new(customer.to_owned()).key(format!("welcome-{customer}")))
///     }
///
///     async fn perform(&self, customer: String, attempt: &Attempt) -> Result<(), EffectError> {
///         println!("mail to {customer}, as message {}", attempt.idempotency_key());
///         Ok(())
///     }
/// }
/// ```
pub trait Effect: Sized + Send + Sync + 'static {
    /// The action's arguments.
    type Args: Serialize + DeserializeOwned + Send;
    /// What the service returns.
    type Output: Serialize + Send;

    /// Says what to do. It must be safe to repeat: it may read the world,
    /// [refuse](StepError::refuse) or [interrupt](Context::interrupt). By default the action is the tool
    /// call's arguments.
    fn intend(
        &self,
        cx: &Context,
    ) -> impl Future<Output = Result<Intent<Self::Args>, StepError>> + Send {
        async { cx.args().map(Intent::new) }
    }

    /// Sends one attempt, whose intent is durable by now. It must not retry by itself. Run a
    /// synchronous SDK in [`Attempt::blocking`].
    fn perform(
        &self,
        args: Self::Args,
        attempt: &Attempt,
    ) -> impl Future<Output = Result<Self::Output, EffectError>> + Send;

    /// What happens after an attempt with an unknown outcome. By default a person is asked.
    fn recovery(&self) -> Recovery<Self> {
        Recovery::ask()
    }

    /// How long an attempt, a look-up or `intend` may take. The default is 30 seconds, and the most a day.
    fn timeout(&self) -> Duration {
        Duration::from_secs(30)
    }

    /// What a cancel does to an attempt in flight.
    fn on_cancel(&self) -> OnCancel {
        OnCancel::Finish
    }

    /// Whether its idempotency keys are marked as version 4 UUIDs, for a service that takes no others. They
    /// are derived as usual. A key that has been sent keeps its form when this changes.
    fn uuid_v4(&self) -> bool {
        false
    }

    /// The kind within which business keys are unique. The default is the tool's or the node's name,
    /// so declare it before a rename.
    fn kind(&self) -> Option<&str> {
        None
    }

    /// Names the service, such as its account or origin. An open effect is neither looked up nor sent
    /// again while this differs from what its intent recorded, and a done one is not undone.
    fn target(&self) -> Option<&str> {
        None
    }
}

/// An effect whose service can be asked what became of an action. Declare it with [`Recovery::look_up`].
pub trait LookUp: Effect {
    /// Asks the service, and changes nothing there. An error means that it could not tell.
    ///
    /// Search by [`Attempt::idempotency_key`] where you can: the business key also matches an earlier
    /// payment that was declined or released.
    fn look_up(
        &self,
        args: Self::Args,
        attempt: &Attempt,
    ) -> impl Future<Output = Result<Found<Self::Output>, StepError>> + Send;
}

/// What a cancel does to an attempt in flight. Recovery goes on either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnCancel {
    /// Wait for it, and record its end.
    #[default]
    Finish,
    /// Stop waiting, which leaves its outcome unknown.
    Abandon,
}

/// What [`Effect::intend`] yields.
///
/// With no [`key`](Self::key), equal arguments count as one action within a turn.
///
/// ```
/// let amount_cents = 5900;
/// let intent = onceward::Intent::new(amount_cents).key("refund-1043").facts("2 items, never delivered");
/// ```
#[derive(Clone, Debug)]
pub struct Intent<A> {
    pub(crate) args: A,
    pub(crate) keying: Keying,
    pub(crate) former_keys: Vec<String>,
    pub(crate) facts: Result<Value, Invalid>,
    pub(crate) payload: Result<Value, Invalid>,
}

/// How an action gets its key.
#[derive(Clone, Debug)]
pub(crate) enum Keying {
    ByArguments,
    PerCall,
    Business(String),
}

impl<A> Intent<A> {
    /// An action with these arguments.
    pub fn new(args: A) -> Self {
        Self {
            args,
            keying: Keying::ByArguments,
            former_keys: Vec::new(),
            facts: Ok(Value::Null),
            payload: Ok(Value::Null),
        }
    }

    /// The business key, such as `refund-P-2041`: the action happens once per tenant, kind and key,
    /// across all threads. It has at most 512 bytes.
    #[must_use]
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.keying = Keying::Business(key.into());
        self
    }

    /// What [`key`](Self::key) was for this action in an earlier version of your program. While that key
    /// is taken, the action is not sent. It is never claimed, so stop the earlier version first.
    #[must_use]
    pub fn former_key(mut self, key: impl Into<String>) -> Self {
        self.former_keys.push(key.into());
        self
    }

    /// Every call is an action of its own, even with equal arguments.
    #[must_use]
    pub fn per_call(mut self) -> Self {
        self.keying = Keying::PerCall;
        self
    }

    /// What `intend` learned, for the approver to read.
    #[must_use]
    pub fn facts(mut self, facts: impl Serialize) -> Self {
        self.facts = json::storable(facts);
        self
    }

    /// What is sent, where that is more than the arguments. An approval covers it.
    #[must_use]
    pub fn payload(mut self, payload: impl Serialize) -> Self {
        self.payload = json::storable(payload);
        self
    }

    pub(crate) fn into_json(self) -> Result<Intent<Value>, StepError>
    where
        A: Serialize,
    {
        let unstorable = |error| StepError::refuse(format!("the action cannot be stored: {error}"));
        Ok(Intent {
            args: json::storable(self.args).map_err(unstorable)?,
            keying: self.keying,
            former_keys: self.former_keys,
            facts: self.facts,
            payload: self.payload,
        })
    }
}
