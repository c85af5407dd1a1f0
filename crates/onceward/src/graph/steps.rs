//! The steps that a node can have.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{Outputs, ParallelStep};
use crate::budget::Budget;
use crate::context::Context;
use crate::effect::{Done, Effect, erase};
use crate::json::{self, Invalid, Schema};
use crate::model::{Messages, Model};
use crate::request::{Approval, Question};
use crate::step_error::StepError;
use crate::tool::{Code, Job, Tool};
use crate::trace::{REFERENCE, Trace};

pub(crate) type Plain =
    dyn Fn(Context) -> BoxFuture<'static, Result<Outputs, StepError>> + Send + Sync;
pub(crate) type FromTrace<T> = Arc<dyn Fn(&Trace) -> T + Send + Sync>;

/// What a node does. It converts from each built-in step, and from an async function.
pub struct Step(pub(super) Kind);

#[derive(Clone)]
pub(crate) enum Kind {
    Plain(Arc<Plain>),
    Model(Arc<ModelStep>),
    Tools(Arc<ToolStep>),
    Request(Arc<RequestStep>),
    Effect(Job),
    Sleep(FromTrace<Duration>),
}

impl Kind {
    pub(super) fn check(&self) -> Result<(), String> {
        match self {
            Self::Tools(step) => {
                let mut names = BTreeSet::new();
                step.tools
                    .iter()
                    .try_for_each(|tool| match names.insert(&tool.spec.name) {
                        true => tool.check(),
                        false => Err(format!(
                            "two tools are named `{}`: rename one",
                            tool.spec.name
                        )),
                    })
            }
            Self::Request(step) => step
                .expects
                .as_ref()
                .map_err(ToString::to_string)
                .and_then(|_| step.question.check()),
            Self::Effect(job) => job.check(None),
            Self::Plain(_) | Self::Model(_) | Self::Sleep(_) => Ok(()),
        }
    }

    pub(crate) fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools().iter().find(|tool| tool.spec.name == name)
    }

    /// An effect step's.
    pub(super) fn budgets(&self) -> &[Budget] {
        if let Self::Effect(job) = self {
            &job.budgets
        } else {
            &[]
        }
    }

    /// Its tools, and those that the runtime may call for them or for an effect step.
    pub(super) fn all_tools(&self) -> Vec<&Tool> {
        if let Self::Effect(job) = self {
            return job.subcalled();
        }
        let mut tools = Vec::new();
        for tool in self.tools() {
            tools.push(tool);
            tools.extend(tool.job.subcalled());
        }
        tools
    }

    pub(super) fn tools(&self) -> &[Tool] {
        if let Self::Tools(step) = self {
            &step.tools
        } else {
            &[]
        }
    }
}

impl<Function, F, T> From<Function> for Step
where
    Function: Fn(Context) -> F + Send + Sync + 'static,
    F: Future<Output = Result<T, StepError>> + Send + 'static,
    T: Into<Outputs>,
{
    fn from(function: Function) -> Self {
        Self(Kind::Plain(Arc::new(move |cx| {
            let result = function(cx);
            Box::pin(async move { result.await.map(Into::into) })
        })))
    }
}

macro_rules! step_from {
    ($($type:ty: $convert:expr,)*) => {
        $(impl From<$type> for Step {
            fn from(step: $type) -> Self {
                Self($convert(step))
            }
        })*
    };
}

step_from! {
    ModelStep: |step| Kind::Model(Arc::new(step)),
    ToolStep: |step| Kind::Tools(Arc::new(step)),
    RequestStep: |step| Kind::Request(Arc::new(step)),
    EffectStep: |step: EffectStep| Kind::Effect(step.0),
    SleepStep: |step: SleepStep| Kind::Sleep(step.0),
}

/// Calls a model, and records its reply.
#[derive(Clone)]
pub struct ModelStep {
    pub(crate) model: Model,
    pub(crate) messages: Messages,
}

impl ModelStep {
    /// A call of this model with these messages.
    pub fn new(model: impl Into<Model>, messages: Messages) -> Self {
        Self {
            model: model.into(),
            messages,
        }
    }
}

/// Runs the latest reply's calls concurrently, and records each result as it arrives.
#[derive(Clone)]
pub struct ToolStep {
    tools: Vec<Tool>,
    pub(crate) concurrency: usize,
    /// With this, the step makes its calls itself.
    pub(crate) parallel: Option<Arc<ParallelStep>>,
}

impl ToolStep {
    /// A step with these tools.
    pub fn new(tools: impl IntoIterator<Item: Into<Tool>>) -> Self {
        Self {
            tools: tools.into_iter().map(Into::into).collect(),
            concurrency: 8,
            parallel: None,
        }
    }

    /// Adds a tool.
    #[must_use]
    pub fn tool(mut self, tool: impl Into<Tool>) -> Self {
        self.tools.push(tool.into());
        self
    }

    /// The most calls that run at once. The default is 8.
    #[must_use]
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.concurrency = calls.max(1);
        self
    }
}

/// Asks a person, and waits. Later nodes read the answer with [`Trace::answer`].
#[derive(Clone)]
pub struct RequestStep {
    pub(crate) question: Question,
    pub(crate) expects: Result<Schema, Invalid>,
    pub(crate) showing: Option<FromTrace<Result<Value, Invalid>>>,
}

impl RequestStep {
    /// Asks "Approve?", and expects a `T`.
    pub fn approval<T: JsonSchema>() -> Self {
        Self::asking::<T>(Question::new("Approve?").reason("approval"))
    }

    /// Asks this question, with its role, quorum and expiry, and expects a `T`.
    pub fn asking<T: JsonSchema>(question: Question) -> Self {
        Self {
            expects: question.expects.clone().map_or_else(Schema::of::<T>, Ok),
            question,
            showing: None,
        }
    }

    /// Shows the person a value from the trace.
    #[must_use]
    pub fn showing<T: Serialize>(
        mut self,
        value: impl Fn(&Trace) -> T + Send + Sync + 'static,
    ) -> Self {
        self.showing = Some(Arc::new(move |trace| json::storable(value(trace))));
        self
    }

    /// Only this role answers, and never the thread's owner.
    #[must_use]
    pub fn by(self, role: impl Into<String>) -> Self {
        Self {
            question: self.question.by(role),
            ..self
        }
    }
}

/// Runs an [`Effect`]. Later nodes read its outcome with [`Trace::effect`].
#[derive(Clone)]
pub struct EffectStep(Job);

impl EffectStep {
    /// A step that runs this effect.
    pub fn new(effect: impl Effect) -> Self {
        Self(Job::new(Code::Effect(erase(effect)), None))
    }

    /// Puts a gate in front of the effect.
    #[must_use]
    pub fn approval(mut self, approval: Approval) -> Self {
        self.0.approval = Some(Arc::new(approval));
        self
    }

    /// Adds a budget. See [`Tool::budget`].
    #[must_use]
    pub fn budget(mut self, budget: Budget) -> Self {
        Arc::make_mut(&mut self.0.budgets).push(budget);
        self
    }

    /// See [`Tool::concurrency`].
    #[must_use]
    pub fn concurrency(mut self, calls: u32) -> Self {
        self.0.throttle.set_concurrency(calls);
        self
    }

    /// See [`Tool::rate`].
    #[must_use]
    pub fn rate(mut self, calls: u32, period: Duration) -> Self {
        self.0.throttle.set_rate(calls, period);
        self
    }

    /// Names a value for the receipt. See [`Tool::audit`].
    #[must_use]
    pub fn audit(mut self, name: &str, path: &str) -> Self {
        Arc::make_mut(&mut self.0.audit).add(name, path);
        self
    }

    /// Says where the service's own name for the effect is. See [`Tool::reference`].
    #[must_use]
    pub fn reference(self, path: &str) -> Self {
        self.audit(REFERENCE, path)
    }

    /// The effect by which an operator can undo this one. See [`Tool::undo`].
    #[must_use]
    pub fn undo<A: Serialize>(
        mut self,
        tool: impl Into<Tool>,
        args: impl Fn(&Done<'_>) -> Result<A, StepError> + Send + Sync + 'static,
    ) -> Self {
        self.0.set_undo(tool.into(), args);
        self
    }

    /// Binds the effect to an earlier [`RequestStep`] of the turn, whose answer then serves as its gate.
    ///
    /// The effect is sent if that node's latest request got `true` or `{"approved": true}`, and
    /// [showed](RequestStep::showing) each of the action's arguments. One answer covers one payment. After a
    /// rejection the effect is rejected. In every other case the node's role is asked about the exact action.
    #[must_use]
    pub fn approved_at(mut self, node: &str) -> Self {
        self.0.approved_at = Some(node.into());
        self
    }
}

/// A durable timer. The thread holds nothing while it sleeps, and a worker wakes it.
#[derive(Clone)]
pub struct SleepStep(FromTrace<Duration>);

impl SleepStep {
    /// Sleeps this long.
    pub fn new(time: Duration) -> Self {
        Self::computed(move |_| time)
    }

    /// Sleeps for a time that depends on the trace.
    pub fn computed(time: impl Fn(&Trace) -> Duration + Send + Sync + 'static) -> Self {
        Self(Arc::new(time))
    }
}
