//! What an author declares about recovery.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{Attempt, Effect, Found, LookUp};
use crate::step_error::StepError;
use crate::trace::{EffectRecord, Guarantee, Timestamp, whole_ms};

pub(super) type Look<E> =
    for<'a> fn(
        &'a E,
        <E as Effect>::Args,
        &'a Attempt,
    ) -> BoxFuture<'a, Result<Found<<E as Effect>::Output>, StepError>>;
type Custom = dyn Fn(&EffectRecord, Timestamp) -> Verdict + Send + Sync;

/// What happens after an attempt with an unknown outcome.
///
/// | Declared | Then | Rests on |
/// |---|---|---|
/// | [`ask`](Self::ask) | a person is asked | |
/// | [`look_up`](Self::look_up) | found: it is recorded. Not found: a person is asked, and the looking goes on | |
/// | [`resend_within`](Self::resend_within) | the same request and key are sent again while the window lasts | no request lands after the service forgot the key |
/// | `look_up` and [`settle`](Self::settle) | it is sent again if a look-up begun that long after the latest deadline finds nothing | no request lands or shows later than that |
///
/// ```
/// use std::time::Duration;
///
/// use onceward::{LookUp, Recovery};
///
/// // For a bank that shows each payment within five minutes.
/// fn recovery<E: LookUp>() -> Recovery<E> {
///     Recovery::look_up().settle(Duration::from_mins(5))
/// }
/// ```
pub struct Recovery<E: Effect> {
    pub(super) look: Option<Look<E>>,
    pub(super) policy: Policy,
}

#[derive(Clone)]
pub(crate) struct Policy {
    pub(crate) guarantee: Guarantee,
    pub(crate) look_up_first: bool,
    pub(crate) not_taken_limit: Duration,
    pub(crate) pending_limit: Duration,
    pub(crate) custom: Option<Arc<Custom>>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            guarantee: Guarantee::default(),
            look_up_first: false,
            not_taken_limit: Duration::from_hours(1),
            pending_limit: Duration::from_hours(72),
            custom: None,
        }
    }
}

/// A custom recovery's decision about an effect in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Another attempt is safe.
    Resend,
    /// Decide again after this long.
    Wait(Duration),
    /// Ask a person.
    Ask,
}

impl<E: Effect> Recovery<E> {
    /// Ask a person.
    pub fn ask() -> Self {
        Self {
            look: None,
            policy: Policy::default(),
        }
    }

    /// Ask the service first.
    pub fn look_up() -> Self
    where
        E: LookUp,
    {
        let mut recovery = Self::ask();
        recovery.look = Some(|effect, args, attempt| Box::pin(effect.look_up(args, attempt)));
        recovery.policy.guarantee.look_up = true;
        recovery
    }

    /// The service remembers an idempotency key for at least this long.
    #[must_use]
    pub fn resend_within(mut self, window: Duration) -> Self {
        self.policy.guarantee.resend_within_ms = Some(whole_ms(window));
        self
    }

    /// No request lands, or shows in a look-up, later than this after its deadline.
    #[must_use]
    pub fn settle(mut self, time: Duration) -> Self {
        self.policy.guarantee.settle_ms = Some(whole_ms(time));
        self
    }

    /// Look before the first attempt too. That guards against a store restored from a backup.
    #[must_use]
    pub fn look_up_first(mut self) -> Self {
        self.policy.look_up_first = true;
        self
    }

    /// How long attempts that are not taken go on before a person is asked. The default is an hour.
    #[must_use]
    pub fn not_taken_limit(mut self, limit: Duration) -> Self {
        self.policy.not_taken_limit = limit;
        self
    }

    /// How long an action stays pending before a person is asked. The default is three days.
    #[must_use]
    pub fn pending_limit(mut self, limit: Duration) -> Self {
        self.policy.pending_limit = limit;
        self
    }

    /// Decides where the declarations above would ask a person. It gets the evidence and the database's time.
    #[must_use]
    pub fn custom(
        mut self,
        decide: impl Fn(&EffectRecord, Timestamp) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        self.policy.guarantee.custom = true;
        self.policy.custom = Some(Arc::new(decide));
        self
    }
}

impl Policy {
    /// Its time limits, with no guarantee.
    pub(crate) fn limits_only(&self) -> Self {
        Self {
            not_taken_limit: self.not_taken_limit,
            pending_limit: self.pending_limit,
            ..Self::default()
        }
    }

    pub(crate) fn check(&self, timeout: Duration) -> Result<(), String> {
        let guarantee = self.guarantee;
        let fault = if timeout < Duration::from_millis(2) {
            "the timeout is too short for any attempt"
        } else if timeout > Duration::from_hours(24) {
            "the timeout is longer than a day: let the service answer `pending` instead"
        } else if !guarantee.look_up && guarantee.settle_ms.is_some() {
            "`settle` needs a look-up: declare one"
        } else if !guarantee.look_up && self.look_up_first {
            "`look_up_first` needs a look-up: declare one"
        } else if guarantee
            .resend_within_ms
            .is_some_and(|window| window <= whole_ms(timeout))
        {
            "`resend_within` must be longer than the timeout, or no resend fits in it"
        } else {
            return Ok(());
        };
        Err(fault.to_owned())
    }
}

/// In a sentence, for operators.
impl fmt::Display for Guarantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let span = |ms: u64| format!("{:#}", jiff::SignedDuration::from_millis(ms.cast_signed()));
        let mut steps = Vec::new();
        steps.extend(self.look_up.then(|| "looks it up".to_owned()));
        steps.extend(
            self.resend_within_ms
                .map(|ms| format!("sends the same key again within {}", span(ms))),
        );
        steps.extend(self.settle_ms.map(|ms| {
            format!(
                "sends again if it is absent {} after the deadline",
                span(ms)
            )
        }));
        steps.extend(self.custom.then(|| "runs a custom recovery".to_owned()));
        steps.push("asks a person".to_owned());
        f.write_str(&steps.join(", then "))
    }
}
