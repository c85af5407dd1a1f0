//! From a `ReactAgent`'s settings to its graph.

use std::collections::BTreeSet;
use std::future::ready;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::follow_up::{self, FollowUp};
use super::output::Output;
use super::{Actions, handoff};
use crate::json::Invalid;
use crate::model::{BACKGROUND_OUTCOME, ModelError, Summarizer};
use crate::trace::ToolOutput;
use crate::{
    Context, Graph, Messages, Model, ModelStep, OnBusy, StepError, Tool, ToolStep, Trace, Turn,
};

// Traces store these names.
const MODEL: &str = "model";
const TOOLS: &str = "tools";
const SUMMARIZE: &str = "summarize";
const FACTS: &str = "facts";
const HAND_OFF: &str = "hand_off";
pub(super) const CHECK_OUTPUT: &str = "check_output";
pub(super) const FOLLOW_UP: &str = "follow_up";
pub(super) const FOLLOW_UP_TOOLS: &str = "follow_up_tools";

/// It gets the turn's facts, if the agent has any.
pub(super) type Prompting =
    dyn Fn(Messages, &Turn, Option<Value>) -> Result<Messages, StepError> + Send + Sync;
type FetchFacts = dyn Fn(Context) -> BoxFuture<'static, Result<Value, StepError>> + Send + Sync;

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
    /// Each agent with what it is for.
    pub(super) handoffs: Vec<(String, String)>,
    pub(super) max_handoffs: u32,
    pub(super) on_busy: OnBusy,
    pub(super) facts: Option<Arc<FetchFacts>>,
}

impl Settings {
    pub(super) fn new(model: Model) -> Self {
        Self {
            models: vec![model],
            output_retries: 2,
            max_handoffs: 5,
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
        let is_reserved = |tool: &Tool| tool.spec().name == BACKGROUND_OUTCOME;
        if self.tools.iter().any(Tool::is_background) && self.tools.iter().any(is_reserved) {
            return Err(format!(
                "outcomes of background effects come as `{BACKGROUND_OUTCOME}`: rename that tool"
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
        let messages = self.all_tools().iter().fold(messages, Messages::tool);
        match &self.output {
            Some(Ok(output)) => messages.output_schema(output.schema.clone()),
            _ => messages,
        }
    }

    fn all_tools(&self) -> Vec<Tool> {
        let mut tools = self.tools.clone();
        for (agent, description) in &self.handoffs {
            tools.push(handoff::tool(agent, description, self.max_handoffs));
        }
        tools
    }

    /// The messages with this turn's prompt. One that may read facts is rendered once those are in the trace.
    pub(super) fn prompted(
        &self,
        prompt: &Arc<Prompting>,
        turn: &Turn,
    ) -> Result<Messages, StepError> {
        if self.facts.is_none() {
            return prompt(self.messages(), turn, None);
        }
        let (prompt, turn) = (prompt.clone(), turn.clone());
        Ok(self.messages().finished_by(move |messages, trace| {
            prompt(messages, &turn, Some(facts_in(trace))).map_err(ModelError::permanent)
        }))
    }

    pub(super) fn graph(&self, model: &Model, mut messages: Messages) -> Graph {
        let mut graph = Graph::starting_at(self.entry());
        if let Some(fetch) = self.facts.clone() {
            let fetch = move |cx: Context| {
                let fetching: BoxFuture<'static, _> = match &cx.turn().seat {
                    Some(seat) => Box::pin(ready(seat.stand_ins.agent_facts(seat))),
                    None => fetch(cx),
                };
                async move { fetching.await.map(ToolOutput::data) }
            };
            graph = Graph::starting_at(FACTS)
                .node(FACTS, fetch)
                .edge(FACTS, self.entry());
            if self.prompt.is_none() {
                messages = messages
                    .finished_by(|messages, trace| Ok(messages.with_facts(&facts_in(trace))));
            }
        }
        let tools = follow_up::announced(&self.all_tools(), &self.follow_ups);
        if tools.iter().any(Tool::is_background) {
            let mut actions = Actions::new();
            actions.tools = self
                .tools
                .iter()
                .filter(|tool| tool.is_background())
                .cloned()
                .collect();
            actions.follow_ups = self.follow_ups.clone();
            graph = graph.with_background(actions.graph());
        }
        graph = graph
            .node(MODEL, ModelStep::new(model.clone(), messages))
            .node(TOOLS, self.tool_step(tools))
            .max_turn_tokens(self.max_turn_tokens);
        if let Some(steps) = self.max_steps {
            graph = graph.max_steps(steps);
        }
        if let Some(summarizer) = self.summarizer.clone() {
            let summarize = move |cx: Context| {
                let summarizer = summarizer.clone();
                async move {
                    let seat = cx.turn().seat.as_ref();
                    if seat.is_some_and(|seat| seat.stand_ins.is_scripted()) {
                        return Ok(None);
                    }
                    summarizer.summarize(cx.trace()).await.map_err(step_error)
                }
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

    fn after_tools(&self, mut graph: Graph) -> Graph {
        let entry = self.entry();
        if self.follow_ups.is_empty() && self.handoffs.is_empty() {
            return graph.edge(TOOLS, entry);
        }
        let follow_ups: Arc<[FollowUp]> = self.follow_ups.clone().into();
        let mut handoffs = self.all_tools();
        handoffs.retain(|tool| tool.handoff_agent().is_some());
        let handoffs: Arc<[Tool]> = handoffs.into();
        let router = {
            let (follow_ups, handoffs) = (follow_ups.clone(), handoffs.clone());
            move |trace: &Trace| {
                if follow_up::any_due(&follow_ups, trace) {
                    FOLLOW_UP
                } else if handoff::due(&handoffs, trace).is_some() {
                    HAND_OFF
                } else {
                    entry
                }
            }
        };
        let mut targets = Vec::new();
        targets.extend((!follow_ups.is_empty()).then_some(FOLLOW_UP));
        targets.extend((!handoffs.is_empty()).then_some(HAND_OFF));
        targets.push(entry);
        if !follow_ups.is_empty() {
            let tools = self.tool_step(follow_up::tools(&follow_ups));
            let calls = move |cx: Context| ready(follow_up::calls(&follow_ups, &cx));
            graph = graph
                .node(FOLLOW_UP, calls)
                .node(FOLLOW_UP_TOOLS, tools)
                .edge(FOLLOW_UP, FOLLOW_UP_TOOLS)
                .branch(FOLLOW_UP_TOOLS, targets.clone(), router.clone());
        }
        if !handoffs.is_empty() {
            let hand_off = move |cx: Context| ready(Ok(handoff::due(&handoffs, cx.trace())));
            graph = graph.node(HAND_OFF, hand_off);
        }
        graph.branch(TOOLS, targets, router)
    }
}

/// The latest: each agent that takes over a turn fetches its own.
fn facts_in(trace: &Trace) -> Value {
    let latest = trace
        .of_node(FACTS)
        .rev()
        .find_map(|event| event.get::<ToolOutput>());
    latest.map(|output| output.data.clone()).unwrap_or_default()
}

fn step_error(error: ModelError) -> StepError {
    if error.is_transient() {
        error.into()
    } else {
        StepError::permanent(error)
    }
}
