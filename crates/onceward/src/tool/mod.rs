//! Tools: what a model can call.

mod arguments;
mod audit;
mod former_keys;
mod output;
mod peer;
mod sequence;
mod step;
mod throttle;
mod undo;

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;

pub(crate) use former_keys::FormerKeys;
pub(crate) use output::{of_effect, of_sibling, with_edits};
pub(crate) use peer::Peer;
pub use sequence::Sequence;
pub(crate) use step::SequenceStep;
pub(crate) use throttle::Throttle;
pub(crate) use undo::Undo;

use self::audit::AuditPaths;
use crate::budget::Budget;
use crate::context::Context;
use crate::effect::{AnyEffect, Done, Effect, erase, make_args};
use crate::json::Schema;
use crate::model::ToolSpec;
use crate::request::{Approval, check_name};
use crate::step_error::StepError;
use crate::trace::{EffectRecord, Guarantee, REFERENCE, ToolOutput};

type Function = dyn Fn(Context) -> BoxFuture<'static, Result<ToolOutput, StepError>> + Send + Sync;

/// How the result of a call that was turned away begins.
pub(crate) const NOT_RUN: &str = "The call did not run";

/// A tool that a model can call: repeatable, or an effect. Cloning is cheap.
///
/// `#[tool]` makes one from a function. These constructors are for tools whose names and schemas
/// are known only at run time.
///
/// ```
/// use onceward::json::Schema;
/// use onceward::{Context, Tool};
/// use serde_json::json;
///
/// let parameters = Schema::new(json!({"type": "object", "properties": {"word": {"type": "string"}}}))?;
/// let echo = Tool::repeatable("echo", "Say the arguments back.", parameters, async |cx: Context| {
///     cx.args::<serde_json::Value>()
/// });
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Tool {
    pub(crate) spec: Arc<ToolSpec>,
    pub(crate) job: Job,
}

/// What a tool and an effect node have in common.
#[derive(Clone)]
pub(crate) struct Job {
    pub(crate) code: Code,
    pub(crate) approval: Option<Arc<Approval>>,
    /// The request node whose answer approves an effect node.
    pub(crate) approved_at: Option<Arc<str>>,
    /// A tool's. An effect node has none.
    pub(crate) parameters: Option<Schema>,
    pub(crate) budgets: Arc<Vec<Budget>>,
    pub(crate) audit: Arc<AuditPaths>,
    pub(crate) undo: Option<Arc<Undo>>,
    pub(crate) is_sequence: bool,
    pub(crate) steps: Arc<[SequenceStep]>,
    /// The names of all that follow it, for its card.
    pub(crate) follow_ups: Arc<[String]>,
    pub(crate) throttle: Throttle,
    /// The agent that it calls, or hands over to.
    pub(crate) peer: Option<Arc<Peer>>,
    pub(crate) is_background: bool,
}

#[derive(Clone)]
pub(crate) enum Code {
    Repeatable(Arc<Function>, Duration),
    Effect(Arc<dyn AnyEffect>),
}

impl Tool {
    /// A tool that is safe to run again, as it will be after a crash. It reads its arguments with
    /// [`Context::args`]. A string that it returns is the output's `text`, a [`ToolOutput`] is the
    /// output, and anything else is its `data`.
    pub fn repeatable<F, T>(
        name: &str,
        description: &str,
        parameters: Schema,
        function: impl Fn(Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<T, StepError>> + Send + 'static,
        T: Serialize + Any,
    {
        let function: Arc<Function> = Arc::new(move |cx| {
            let result = function(cx);
            Box::pin(async move { result.await.map(output::of_value) })
        });
        Self::new(
            name,
            description,
            parameters,
            Code::Repeatable(function, Duration::from_secs(60)),
        )
    }

    /// A tool that is an [`Effect`].
    pub fn effect(name: &str, description: &str, parameters: Schema, effect: impl Effect) -> Self {
        Self::new(name, description, parameters, Code::Effect(erase(effect)))
    }

    fn new(name: &str, description: &str, parameters: Schema, code: Code) -> Self {
        let spec = ToolSpec {
            name: name.to_owned(),
            description: description.to_owned(),
            parameters: parameters.clone(),
            is_effect: matches!(code, Code::Effect(_)),
        };
        Self {
            spec: Arc::new(spec),
            job: Job::new(code, Some(parameters)),
        }
    }

    /// Puts a gate in front of the tool.
    #[must_use]
    pub fn approval(mut self, approval: Approval) -> Self {
        self.job.approval = Some(Arc::new(approval));
        self
    }

    /// Adds a limit on the sum of this effect's amounts. An action fits all its budgets, or takes from none.
    #[must_use]
    pub fn budget(mut self, budget: Budget) -> Self {
        Arc::make_mut(&mut self.job.budgets).push(budget);
        self
    }

    /// Names a value for this effect's receipt, such as `("refund", "result.id")`. It outlives the thread's
    /// erasure, and effects can be [found](crate::store::EffectQuery::audit) by it.
    ///
    /// The path starts with `args`, `facts`, `metadata`, `key`, `owner` or `result`. A missing value is left
    /// out, and one of over 1 KiB is cut.
    #[must_use]
    pub fn audit(mut self, name: &str, path: &str) -> Self {
        Arc::make_mut(&mut self.job.audit).add(name, path);
        self
    }

    /// Says where the service's own name for the effect is, such as `result.id`. A message from the service
    /// can then name the effect by that. It is the [audit](Self::audit) value `reference`.
    #[must_use]
    pub fn reference(self, path: &str) -> Self {
        self.audit(REFERENCE, path)
    }

    /// The effect that undoes this one, with a function for its arguments. A [`Sequence`] runs it when a later
    /// step does not happen, and an operator [can](crate::Thread::undo). Once it is done, this effect's key is
    /// free and its amount goes back to its budgets.
    #[must_use]
    pub fn undo<A: Serialize>(
        mut self,
        tool: impl Into<Self>,
        args: impl Fn(&Done<'_>) -> Result<A, StepError> + Send + Sync + 'static,
    ) -> Self {
        self.job.set_undo(tool.into(), args);
        self
    }

    /// How long a repeatable tool may run before it is cancelled and the model is told. The default is
    /// a minute.
    ///
    /// # Panics
    /// On an effect, whose timeout is part of its guarantee: see [`Effect::timeout`].
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        match &mut self.job.code {
            Code::Repeatable(_, limit) => *limit = timeout,
            Code::Effect(_) => {
                panic!(
                    "`{}` is an effect: declare its timeout with the effect itself",
                    self.spec.name
                )
            }
        }
        self
    }

    /// Runs this effect as an [action](crate::action) of its own. The model is told that it is under way, and
    /// the conversation goes on. Its outcome comes back as a queued turn. In a sub-agent the call waits, as
    /// any other does.
    #[must_use]
    pub fn background(mut self) -> Self {
        self.job.is_background = true;
        self
    }

    /// Whether it runs in the [background](Self::background).
    pub fn is_background(&self) -> bool {
        self.job.is_background
    }

    /// Its name, description and schema.
    pub fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    /// What its author declared about recovery. `None` for a repeatable tool.
    pub fn recovery(&self) -> Option<Guarantee> {
        self.job.recovery()
    }

    /// Whether it has a gate.
    pub fn has_approval(&self) -> bool {
        self.job.approval.is_some()
    }

    /// Its budgets.
    pub fn budgets(&self) -> &[Budget] {
        &self.job.budgets
    }

    /// The kind within which its keys are unique. `None` for a repeatable tool.
    pub fn effect_kind(&self) -> Option<&str> {
        let declared = self.job.effect()?.settings().kind.as_deref();
        Some(declared.unwrap_or(&self.spec.name))
    }

    /// A sequence's steps. Any other tool has none.
    pub fn steps(&self) -> impl Iterator<Item = &Self> {
        self.job.steps.iter().map(|step| &step.tool)
    }

    /// The effect that undoes it.
    #[doc(hidden)]
    pub fn undone_by(&self) -> Option<&Self> {
        self.job.undo.as_ref().map(|undo| &undo.tool)
    }

    /// Checks its name, gate, recovery, steps, undo, budgets and audit values, as a graph does. The error names the fix.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), String> {
        let ToolSpec {
            name, parameters, ..
        } = &*self.spec;
        check_name("a tool's name", name)?;
        let arguments = parameters.as_value()["properties"].as_object();
        self.job
            .check(arguments)
            .map_err(|fault| format!("tool `{name}`: {fault}"))
    }
}

impl Job {
    /// An undo at another service might report success, and so free a key whose effect still stands.
    pub(crate) fn check_undo_target(&self, done: &EffectRecord) -> Result<(), &'static str> {
        let recorded = &done.intent().action.target;
        match self.effect() {
            Some(code) if recorded.is_some() && code.settings().target != *recorded => Err(
                "it went to another service than this process names. Undo it from a process that names that service, or reverse it there and release it",
            ),
            _ => Ok(()),
        }
    }

    pub(crate) fn new(code: Code, parameters: Option<Schema>) -> Self {
        Self {
            code,
            approval: None,
            approved_at: None,
            parameters,
            budgets: Arc::default(),
            audit: Arc::default(),
            undo: None,
            is_sequence: false,
            steps: Arc::default(),
            follow_ups: Arc::default(),
            throttle: Throttle::default(),
            peer: None,
            is_background: false,
        }
    }

    pub(crate) fn set_undo<A: Serialize>(
        &mut self,
        tool: Tool,
        args: impl Fn(&Done<'_>) -> Result<A, StepError> + Send + Sync + 'static,
    ) {
        let args = make_args(args);
        self.undo = Some(Arc::new(Undo { tool, args }));
    }

    /// The tools that the runtime may call for it: its steps, their undos and its own.
    pub(crate) fn subcalled(&self) -> Vec<&Tool> {
        let mut tools = Vec::from_iter(self.undo.iter().map(|undo| &undo.tool));
        for step in self.steps.iter() {
            tools.push(&step.tool);
            tools.extend(step.tool.job.subcalled());
        }
        tools
    }

    /// Whether the two are clones that have had no budget, audit value or undo added since.
    pub(crate) fn shares_books_with(&self, other: &Self) -> bool {
        let undo_of = |job: &Self| job.undo.as_ref().map(Arc::as_ptr);
        undo_of(self) == undo_of(other)
            && Arc::ptr_eq(&self.budgets, &other.budgets)
            && Arc::ptr_eq(&self.audit, &other.audit)
            && self.throttle == other.throttle
    }

    pub(crate) fn recovery(&self) -> Option<Guarantee> {
        self.effect()
            .map(|effect| effect.settings().policy.guarantee)
    }

    pub(crate) fn effect(&self) -> Option<&Arc<dyn AnyEffect>> {
        match &self.code {
            Code::Effect(effect) => Some(effect),
            Code::Repeatable(..) => None,
        }
    }

    pub(crate) fn check(
        &self,
        arguments: Option<&serde_json::Map<String, serde_json::Value>>,
    ) -> Result<(), String> {
        if let Some(settings) = self.effect().map(|effect| effect.settings()) {
            if let Some(kind) = &settings.kind {
                check_name("an effect's kind", kind)?;
            }
            settings.policy.check(settings.timeout)?;
        } else if !self.budgets.is_empty() || !self.audit.is_empty() || self.undo.is_some() {
            return Err("only an effect can have a budget, an audit value or an undo".to_owned());
        }
        if self.is_background && self.effect().is_none() {
            return Err("only an effect can run in the background".to_owned());
        }
        if self.peer.is_some() && self.approval.is_some() {
            return Err("an agent has no gate of its own: put the gate on its effects".to_owned());
        }
        if self.is_sequence {
            sequence::check(self)?;
        }
        self.undo.iter().try_for_each(|undo| undo.check())?;
        let has_gate = self.approval.is_some() || self.approved_at.is_some();
        Budget::check_all(&self.budgets, has_gate)?;
        self.audit.check()?;
        match &self.approval {
            Some(approval) => approval.check(arguments),
            None => Ok(()),
        }
    }
}

impl From<Tool> for Arc<ToolSpec> {
    fn from(tool: Tool) -> Self {
        tool.spec
    }
}

impl From<&Tool> for Arc<ToolSpec> {
    fn from(tool: &Tool) -> Self {
        tool.spec.clone()
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tool").field(&self.spec.name).finish()
    }
}
