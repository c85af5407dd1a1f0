//! From a `ReactAgent`'s settings to its graph.

use std::collections::BTreeSet;
use std::future::ready;
use std::sync::Arc;

use super::follow_up::{self, FollowUp};
use super::output::Output;
use crate::json::Invalid;
use crate::model::{ModelError, Summarizer};
use crate::trace::ToolOutput;
use crate::{Context, Graph, Messages, Model, ModelStep, StepError, Tool, ToolStep, Trace, Turn};

// Traces store these names.
const MODEL: &str = "model";
const TOOLS: &str = "tools";
const SUMMARIZE: &str = "summarize";
pub(super) const CHECK_OUTPUT: &str = "check_output";
pub(super) const FOLLOW_UP: &str = "follow_up";
pub(super) const FOLLOW_UP_TOOLS: &str = "follow_up_tools";

type Prompting = dyn Fn(Messages, &Turn) -> Result<Messages, StepError> + Send + Sync;

#[derive(Clone, Default)]
pub(super) struct Settings {
    /// The first is the default.
    pub(super) models: Vec<Model>,
    /// With the limits and the renderer of inputs.
    pub(super) messages: Messages,
    pub(super) system: Option<String>,
    pub(super) prompt: Option<Arc<Prompting>>,
    pub(super) tools: Vec<Tool>,
    pub(super) follow_ups: Vec<FollowUp>,
    pub(super) output: Option<Result<Output, Invalid>>,
    pub(super) output_retries: u32,
    pub(super) summarizer: Option<Summarizer>,
    pub(super) max_steps: Option<u32>,
    pub(super) max_turn_tokens: u64,
    pub(super) concurrency: Option<usize>,
}

impl Settings {
    pub(super) fn new(model: Model) -> Self {
        Self {
            models: vec![model],
            output_retries: 2,
            max_turn_tokens: u64::MAX,
            ..Self::default()
        }
    }

    /// A checked graph for each model.
    pub(super) fn graphs(&self) -> Result<Vec<Graph>, String> {
        self.check()?;
        let checked = |model| {
            let graph = self.graph(model, self.messages());
            graph
                .check()
                .map(|()| graph)
                .map_err(|fault| fault.to_string())
        };
        self.models.iter().map(checked).collect()
    }

    fn check(&self) -> Result<(), String> {
        let mut names = BTreeSet::new();
        if let Some(name) = self
            .models
            .iter()
            .map(Model::name)
            .find(|name| !names.insert(*name))
        {
            return Err(format!(
                "two models are named `{name}`: give one another name with `Model::alias`"
            ));
        }
        if self.system.is_some() && self.prompt.is_some() {
            return Err("`system` and `prompt` both set the system prompt: keep one".to_owned());
        }
        if let Some(Err(fault)) = &self.output {
            return Err(format!("the output's schema is not valid: {fault}"));
        }
        follow_up::check(&self.follow_ups, &self.tools)
    }

    pub(super) fn messages(&self) -> Messages {
        let messages = self
            .messages
            .clone()
            .system(self.system.clone().unwrap_or_default());
        let messages = self.tools.iter().fold(messages, Messages::tool);
        match &self.output {
            Some(Ok(output)) => messages.output_schema(output.schema.clone()),
            _ => messages,
        }
    }

    pub(super) fn graph(&self, model: &Model, messages: Messages) -> Graph {
        let tools = follow_up::announced(&self.tools, &self.follow_ups);
        let mut graph = Graph::starting_at(self.entry())
            .node(MODEL, ModelStep::new(model.clone(), messages))
            .node(TOOLS, self.tool_step(tools))
            .max_turn_tokens(self.max_turn_tokens);
        if let Some(steps) = self.max_steps {
            graph = graph.max_steps(steps);
        }
        if let Some(summarizer) = self.summarizer.clone() {
            let summarize = move |cx: Context| {
                let summarizer = summarizer.clone();
                async move { summarizer.summarize(cx.trace()).await.map_err(step_error) }
            };
            graph = graph.node(SUMMARIZE, summarize).edge(SUMMARIZE, MODEL);
        }
        self.after_tools(self.after_model(graph))
    }

    /// Where each round begins.
    fn entry(&self) -> &'static str {
        if self.summarizer.is_some() {
            SUMMARIZE
        } else {
            MODEL
        }
    }

    fn tool_step(&self, tools: Vec<Tool>) -> ToolStep {
        let step = ToolStep::new(tools);
        match self.concurrency {
            Some(limit) => step.concurrency(limit),
            None => step,
        }
    }

    fn after_model(&self, graph: Graph) -> Graph {
        let Some(Ok(output)) = self.output.clone() else {
            return graph.branch(MODEL, [TOOLS], |trace| trace.calls_tools().then_some(TOOLS));
        };
        let retries = self.output_retries;
        graph
            .branch(MODEL, [TOOLS, CHECK_OUTPUT], |trace| {
                if trace.calls_tools() {
                    TOOLS
                } else {
                    CHECK_OUTPUT
                }
            })
            .node(CHECK_OUTPUT, move |cx: Context| {
                ready(output.check_reply(cx.trace(), retries))
            })
            .branch(CHECK_OUTPUT, [MODEL], |trace| {
                trace.last::<ToolOutput>().map(|_correction| MODEL)
            })
    }

    fn after_tools(&self, graph: Graph) -> Graph {
        let entry = self.entry();
        if self.follow_ups.is_empty() {
            return graph.edge(TOOLS, entry);
        }
        let follow_ups: Arc<[FollowUp]> = self.follow_ups.clone().into();
        let router = {
            let follow_ups = follow_ups.clone();
            move |trace: &Trace| {
                if follow_up::any_due(&follow_ups, trace) {
                    FOLLOW_UP
                } else {
                    entry
                }
            }
        };
        graph
            .node(FOLLOW_UP, move |cx: Context| {
                ready(follow_up::calls(&follow_ups, &cx))
            })
            .node(
                FOLLOW_UP_TOOLS,
                self.tool_step(follow_up::tools(&self.follow_ups)),
            )
            .branch(TOOLS, [FOLLOW_UP, entry], router.clone())
            .edge(FOLLOW_UP, FOLLOW_UP_TOOLS)
            .branch(FOLLOW_UP_TOOLS, [FOLLOW_UP, entry], router)
    }
}

fn step_error(error: ModelError) -> StepError {
    if error.is_transient() {
        error.into()
    } else {
        StepError::permanent(error)
    }
}
