//! Sequences: several effects under one approval, which are undone if one does not happen.

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::Value;

use super::step::{SequenceStep, Source};
use super::{Job, Tool};
use crate::context::Context;
use crate::effect::{Attempt, Effect, EffectError, Intent};
use crate::json::Schema;
use crate::step_error::StepError;

const MAX_STEPS: usize = 32;

type Intend = dyn Fn(Context) -> BoxFuture<'static, Result<Intent<Value>, StepError>> + Send + Sync;

/// Effects that run in order under one approval. It converts into a [`Tool`], which takes a gate and budgets.
///
/// If a step certainly did not happen, or the turn is cancelled, the steps that the sequence did are
/// [undone](Tool::undo), last first. A step that cannot be undone raises an alarm.
///
/// ```
/// use onceward::json::Schema;
/// use onceward::{Approval, Context, Intent, Sequence, Tool};
///
/// #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
/// struct Trip { trip: String, cents: u64 }
///
/// fn book_trip(flight: Tool, hotel: Tool, card: Tool) -> Tool {
///     let sequence = Sequence::new("book_trip", "Book and pay for a trip.", Schema::of::<Trip>().unwrap())
///         .intend(async |cx: Context| {
///             let args: Trip = cx.args()?;
///             let key = format!("trip-{}", args.trip);
///             Ok(Intent::new(args).key(key))
///         })
///         .step(flight)
///         .step(hotel)
///         .step_with(card, [("booking", "results.book_flight.id")]);
///     Tool::from(sequence).approval(Approval::by("finance"))
/// }
/// ```
#[derive(Clone)]
pub struct Sequence {
    name: String,
    description: String,
    parameters: Schema,
    head: Head,
    steps: Vec<SequenceStep>,
}

impl Sequence {
    /// A sequence with no steps yet. It has from 1 to 32.
    pub fn new(name: &str, description: &str, parameters: Schema) -> Self {
        Self {
            name: name.to_owned(),
            description: description.to_owned(),
            parameters,
            head: Head::default(),
            steps: Vec::new(),
        }
    }

    /// Gives the sequence its key and facts, as [`Effect::intend`] does.
    #[must_use]
    pub fn intend<F, A>(mut self, intend: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Intent<A>, StepError>> + Send + 'static,
        A: Serialize,
    {
        self.head.intend = Some(Arc::new(move |cx| {
            let intent = intend(cx);
            Box::pin(async move { intent.await?.into_json() })
        }));
        self
    }

    /// The kind within which its keys are unique. The default is its name, so declare it before a rename.
    #[must_use]
    pub fn kind(mut self, kind: &str) -> Self {
        self.head.kind = Some(kind.to_owned());
        self
    }

    /// Adds an effect, which gets those of the sequence's arguments that it declares. With no business key of
    /// its own, it is keyed by the sequence's.
    #[must_use]
    pub fn step(self, tool: impl Into<Tool>) -> Self {
        self.step_with(tool, [])
    }

    /// As [`step`](Self::step), with more arguments, each by its name and a path. A path starts with `args`,
    /// `facts`, `metadata`, `key`, `owner`, or `results` and the name of an earlier step.
    #[must_use]
    pub fn step_with<'a>(
        self,
        tool: impl Into<Tool>,
        arguments: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        self.adding(tool.into(), Source::of_paths(arguments))
    }

    /// Adds an effect that is called with `{args, facts, results}`. `later` has the results that it reads. Those
    /// are null until it runs, and its `intend` must then leave them open. Outside the compatibility promise.
    #[doc(hidden)]
    #[must_use]
    pub fn step_of_all(self, tool: Tool, later: Vec<String>) -> Self {
        self.adding(tool, Source::All { later })
    }

    fn adding(mut self, tool: Tool, source: Source) -> Self {
        self.steps.push(SequenceStep { tool, source });
        self
    }
}

impl From<Sequence> for Tool {
    fn from(sequence: Sequence) -> Self {
        let Sequence {
            name,
            description,
            parameters,
            head,
            steps,
        } = sequence;
        let mut tool = Self::effect(&name, &description, parameters, head);
        tool.job.is_sequence = true;
        tool.job.steps = steps.into();
        tool
    }
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sequence").field(&self.name).finish()
    }
}

/// The effect by which a sequence claims its key and its budgets. The runner never sends it.
#[derive(Clone, Default)]
struct Head {
    intend: Option<Arc<Intend>>,
    kind: Option<String>,
}

impl Effect for Head {
    type Args = Value;
    type Output = ();

    async fn intend(&self, cx: &Context) -> Result<Intent<Value>, StepError> {
        match &self.intend {
            Some(intend) => intend(cx.clone()).await,
            None => cx.args().map(Intent::new),
        }
    }

    async fn perform(&self, _: Value, _: &Attempt) -> Result<(), EffectError> {
        Err(EffectError::not_taken("this tool is a sequence by now"))
    }

    fn kind(&self) -> Option<&str> {
        self.kind.as_deref()
    }
}

pub(super) fn check(sequence: &Job) -> Result<(), String> {
    if !(1..=MAX_STEPS).contains(&sequence.steps.len()) {
        return Err(format!("a sequence has from 1 to {MAX_STEPS} steps"));
    }
    if sequence.undo.is_some() {
        return Err("a sequence has no undo of its own: give one to each step".to_owned());
    }
    for (index, step) in sequence.steps.iter().enumerate() {
        let checked = step.check(&sequence.steps[..index], sequence.parameters.as_ref());
        checked.map_err(|fault| format!("step `{}`: {fault}", step.name()))?;
        step.tool.check()?;
    }
    Ok(())
}
