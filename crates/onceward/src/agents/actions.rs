//! The built-in agent of actions: one tool step, and the follow-ups.

use std::fmt;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::follow_up::{self, FollowUp};
use super::graph::{FOLLOW_UP, FOLLOW_UP_TOOLS};
use crate::graph::{ACTION_NODE as CALL, GraphError};
use crate::runtime::Offer;
use crate::{Agent, Catalog, Context, Done, Graph, StepError, Tool, ToolStep, Trace, Turn};

/// The tools that callers may [submit](Catalog::submit), for [`Catalog::actions`].
#[derive(Clone)]
pub struct Actions {
    pub(super) tools: Vec<Tool>,
    pub(super) follow_ups: Vec<FollowUp>,
    repeat_window: Duration,
}

impl Actions {
    /// No tools, and a repeat window of 24 hours.
    pub fn new() -> Self {
        Self {
            tools: Vec::new(),
            follow_ups: Vec::new(),
            repeat_window: Duration::from_hours(24),
        }
    }

    /// Offers a tool to callers.
    #[must_use]
    pub fn tool(mut self, tool: impl Into<Tool>) -> Self {
        self.tools.push(tool.into());
        self
    }

    /// Runs the effect `tool` each time that the effect named `after` is done. Callers cannot submit it.
    /// See [`ReactAgent::follow_up`](crate::ReactAgent::follow_up).
    #[must_use]
    pub fn follow_up<A: Serialize>(
        mut self,
        after: &str,
        tool: impl Into<Tool>,
        args: impl Fn(&Done<'_>) -> Result<A, StepError> + Send + Sync + 'static,
    ) -> Self {
        let follow_up = FollowUp::new(after, tool.into(), args);
        self.follow_ups.push(follow_up);
        self
    }

    /// For how long after an action with no scope is over an equal submission is still a repeat.
    #[must_use]
    pub fn repeat_window(mut self, window: Duration) -> Self {
        self.repeat_window = window;
        self
    }

    /// A submission records its call with its input, so the graph starts at the tool step.
    pub(super) fn graph(&self) -> Graph {
        let offered = follow_up::announced(&self.tools, &self.follow_ups);
        let graph = Graph::starting_at(CALL).node(CALL, ToolStep::new(offered));
        if self.follow_ups.is_empty() {
            return graph;
        }
        let follow_ups: Arc<[FollowUp]> = self.follow_ups.clone().into();
        let tools = ToolStep::new(follow_up::tools(&follow_ups));
        let router = {
            let follow_ups = follow_ups.clone();
            move |trace: &Trace| follow_up::any_due(&follow_ups, trace).then_some(FOLLOW_UP)
        };
        let call_follow_ups = move |cx: Context| ready(follow_up::calls(&follow_ups, &cx));
        graph
            .node(FOLLOW_UP, call_follow_ups)
            .node(FOLLOW_UP_TOOLS, tools)
            .branch(CALL, [FOLLOW_UP], router.clone())
            .edge(FOLLOW_UP, FOLLOW_UP_TOOLS)
            .branch(FOLLOW_UP_TOOLS, [FOLLOW_UP], router)
    }
}

impl Default for Actions {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Actions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Actions")
            .field("tools", &self.tools)
            .field("repeat_window", &self.repeat_window)
            .finish_non_exhaustive()
    }
}

struct BuiltIn(Graph);

impl Agent for BuiltIn {
    type Input = Value;

    fn build(&self, _: &Turn, _: Value) -> Result<Graph, StepError> {
        Ok(self.0.clone())
    }

    fn sample(&self) -> Option<Graph> {
        Some(self.0.clone())
    }
}

impl Catalog {
    /// Takes [actions](crate::action) for these tools, in place of any given before. The error names a
    /// tool, gate, recovery or follow-up that is not valid.
    pub fn actions(self, actions: Actions) -> Result<Self, GraphError> {
        if let Some(tool) = actions.tools.iter().find(|tool| tool.job.peer.is_some()) {
            let name = &tool.spec().name;
            return Err(GraphError::new(format!(
                "`{name}` is an agent, so it cannot be an action: start a thread of it"
            )));
        }
        follow_up::check(&actions.follow_ups, &actions.tools).map_err(GraphError::new)?;
        let agent = BuiltIn(actions.graph());
        let offer = Offer {
            tools: actions.tools,
            repeat_window: actions.repeat_window,
        };
        self.offering(agent, offer).map_err(GraphError::new)
    }
}
