//! A step that runs several agents at once.

use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::{FromTrace, Step, ToolStep};
use crate::json::{self, Invalid};
use crate::tool::Tool;
use crate::trace::{ModelOutput, Trace};

const MAX_BRANCHES: usize = 1000;

type Inputs = FromTrace<Result<Vec<serde_json::Value>, Invalid>>;

/// Runs up to 1,000 branches at once, each as a child thread of one of the catalog's agents, and ends when
/// all have. Later nodes read their answers with [`Trace::data`], in the order of the branches.
///
/// ```
/// use onceward::{Context, Graph, ParallelStep};
///
/// let quotes = ParallelStep::new()
///     .branch("flights", |trace| trace.input::<String>())
///     .each("hotel", |_| ["Lisbon", "Porto"]);
/// let graph = Graph::starting_at("quotes")
///     .node("quotes", quotes)
///     .node("answer", async |cx: Context| Ok(cx.trace().data::<String>("quotes").join("\n")))
///     .edge("quotes", "answer");
/// ```
#[derive(Clone, Default)]
pub struct ParallelStep {
    branches: Vec<(String, Inputs)>,
}

impl ParallelStep {
    /// A step with no branch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a branch that runs this agent on one input.
    #[must_use]
    pub fn branch<T: Serialize>(
        self,
        agent: &str,
        input: impl Fn(&Trace) -> T + Send + Sync + 'static,
    ) -> Self {
        self.each(agent, move |trace| [input(trace)])
    }

    /// Adds a branch of this agent for each input.
    #[must_use]
    pub fn each<I>(
        mut self,
        agent: &str,
        inputs: impl Fn(&Trace) -> I + Send + Sync + 'static,
    ) -> Self
    where
        I: IntoIterator<Item: Serialize>,
    {
        let stored = move |trace: &Trace| {
            let inputs = inputs(trace).into_iter().take(MAX_BRANCHES + 1);
            inputs.map(json::storable).collect()
        };
        self.branches.push((agent.to_owned(), Arc::new(stored)));
        self
    }

    /// A reply that no model sees, with a call for each branch.
    pub(crate) fn calls(&self, trace: &Trace) -> Result<ModelOutput, String> {
        let mut reply = ModelOutput {
            hidden: true,
            ..ModelOutput::default()
        };
        for (agent, inputs) in &self.branches {
            let inputs = inputs(trace)
                .map_err(|fault| format!("a branch's input cannot be stored: {fault}"))?;
            for input in inputs {
                reply = reply.and_call(agent, json!({"input": input}));
            }
        }
        if reply.calls.len() > MAX_BRANCHES {
            return Err(format!("a step has at most {MAX_BRANCHES} branches"));
        }
        json::storable(&reply.calls)
            .map_err(|fault| format!("the branches' inputs cannot be stored: {fault}"))?;
        Ok(reply)
    }
}

impl From<ParallelStep> for Step {
    fn from(parallel: ParallelStep) -> Self {
        let mut agents: Vec<&str> = parallel
            .branches
            .iter()
            .map(|(agent, _)| &**agent)
            .collect();
        agents.sort_unstable();
        agents.dedup();
        let mut step = ToolStep::new(agents.into_iter().map(Tool::branch));
        step.parallel = Some(Arc::new(parallel));
        step.into()
    }
}
