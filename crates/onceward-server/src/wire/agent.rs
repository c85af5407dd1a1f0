//! Agents, with their graphs and tools.

use onceward::AgentInfo;
use onceward::graph::{NodeOutline, Outline};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::effect::Recovery;

/// Something that a thread can be opened with.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Agent {
    name: String,
    /// Whether it serves the calls that name no agent.
    default: bool,
    /// The JSON Schema of its input.
    input: Value,
    /// The models that an input may choose. The first is the default.
    models: Vec<String>,
    /// Null if the graph is known only once there is a turn.
    graph: Option<Graph>,
    tools: Vec<Tool>,
    /// What becomes of an input that comes while a turn is under way, unless its caller says.
    #[schemars(extend("enum" = ["refuse", "cancel", "queue"]))]
    on_busy: &'static str,
}

#[derive(Serialize, JsonSchema)]
struct Graph {
    entry: String,
    nodes: Vec<Node>,
    edges: Vec<Edge>,
}

#[derive(Serialize, JsonSchema)]
struct Node {
    name: String,
    #[schemars(with = "super::NodeKind")]
    kind: &'static str,
    /// The names of a tool step's tools.
    tools: Vec<String>,
    /// An effect step's.
    recovery: Option<Recovery>,
}

#[derive(Serialize, JsonSchema)]
struct Edge {
    from: String,
    to: String,
    /// Whether a router decides.
    routed: bool,
}

#[derive(Serialize, JsonSchema)]
struct Tool {
    name: String,
    description: String,
    /// The JSON Schema of its arguments.
    parameters: Value,
    #[schemars(extend("enum" = ["repeatable", "effect"]))]
    kind: &'static str,
    /// Whether it has a gate.
    approval: bool,
    /// An effect's.
    recovery: Option<Recovery>,
    /// Whether it runs as an action of its own, while the conversation goes on.
    background: bool,
    /// The agent that a call of it runs as a child thread.
    agent: Option<String>,
    /// The agent that a call of it hands the conversation to.
    handoff: Option<String>,
}

impl Agent {
    pub(crate) fn new(agent: &AgentInfo, default: bool) -> Self {
        let mut seen = std::collections::HashSet::new();
        let tools = agent
            .graph
            .iter()
            .flat_map(|graph| &graph.nodes)
            .flat_map(|node| &node.tools);
        Self {
            name: agent.name.clone(),
            default,
            input: agent.input.as_value().clone(),
            models: agent.models.clone(),
            on_busy: agent.on_busy.as_str(),
            graph: agent.graph.as_ref().map(graph),
            tools: tools
                .filter(|tool| seen.insert(&tool.spec().name))
                .map(tool)
                .collect(),
        }
    }
}

fn graph(outline: &Outline) -> Graph {
    let node = |node: &NodeOutline| Node {
        name: node.name.clone(),
        kind: node.kind.as_str(),
        tools: node
            .tools
            .iter()
            .map(|tool| tool.spec().name.clone())
            .collect(),
        recovery: node.recovery.map(Into::into),
    };
    let edges = outline.edges.iter().cloned().map(|edge| Edge {
        from: edge.from,
        to: edge.to,
        routed: edge.routed,
    });
    Graph {
        entry: outline.entry.clone(),
        nodes: outline.nodes.iter().map(node).collect(),
        edges: edges.collect(),
    }
}

fn tool(tool: &onceward::Tool) -> Tool {
    let spec = tool.spec();
    Tool {
        name: spec.name.clone(),
        description: spec.description.clone(),
        parameters: spec.parameters.as_value().clone(),
        kind: super::kind_of(tool),
        approval: tool.has_approval(),
        background: tool.is_background(),
        agent: tool.called_agent().map(str::to_owned),
        handoff: tool.handoff_agent().map(str::to_owned),
        recovery: tool.recovery().map(Into::into),
    }
}
