//! A graph's shape, for drawing and listing.

use std::fmt::Write;

use super::{Exit, Graph, Kind};
use crate::budget::Budget;
use crate::model::{Model, ModelRequest};
use crate::tool::Tool;
use crate::trace::{Guarantee, named_variants};

/// The shape of a graph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outline {
    /// The node where a turn starts.
    pub entry: String,
    /// The nodes, in the order in which they were added.
    pub nodes: Vec<NodeOutline>,
    /// The edges. A router with undeclared targets has one to each node that nothing else leads to.
    pub edges: Vec<Edge>,
    /// The kind of each effect, be it a node, a tool, a step or an undo: the one that it declares, or else its name.
    pub effect_kinds: Vec<String>,
}

/// One node of an [`Outline`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeOutline {
    /// Its name.
    pub name: String,
    /// Its kind of step.
    pub kind: NodeKind,
    /// The tools of a tool step.
    pub tools: Vec<Tool>,
    /// The declared recovery of an effect step.
    pub recovery: Option<Guarantee>,
    /// The budgets of an effect step.
    pub budgets: Vec<Budget>,
}

/// A way from one node to another.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edge {
    /// Where it starts.
    pub from: String,
    /// Where it leads.
    pub to: String,
    /// Whether a router decides.
    pub routed: bool,
}

/// A node's kind of step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeKind {
    /// An async function.
    Plain,
    /// A model call.
    Model,
    /// Tool calls.
    Tools,
    /// A request.
    Request,
    /// An effect.
    Effect,
    /// A timer.
    Sleep,
}

named_variants!(NodeKind {
    Plain: "plain",
    Model: "model",
    Tools: "tools",
    Request: "request",
    Effect: "effect",
    Sleep: "sleep"
});

impl Graph {
    /// A request for each model step. A step that calls one of the agent's `choices` may call any of them.
    pub(crate) fn sample_requests(&self, choices: &[Model]) -> Vec<(Model, ModelRequest)> {
        let mut requests = Vec::new();
        for (_, step) in self.0.nodes.iter() {
            let Kind::Model(step) = step else {
                continue;
            };
            let is_chosen = choices
                .iter()
                .any(|model| model.name() == step.model.name());
            let models = if is_chosen {
                choices
            } else {
                std::slice::from_ref(&step.model)
            };
            requests.extend(
                models
                    .iter()
                    .map(|model| (model.clone(), step.messages.sample())),
            );
        }
        requests
    }

    /// The graph's shape.
    pub fn outline(&self) -> Outline {
        let node = |(name, step): &(std::sync::Arc<str>, Kind)| {
            let (kind, recovery) = match step {
                Kind::Plain(_) => (NodeKind::Plain, None),
                Kind::Model(_) => (NodeKind::Model, None),
                Kind::Tools(_) => (NodeKind::Tools, None),
                Kind::Request(_) => (NodeKind::Request, None),
                Kind::Effect(job) => (NodeKind::Effect, job.recovery()),
                Kind::Sleep(_) => (NodeKind::Sleep, None),
            };
            NodeOutline {
                name: name.to_string(),
                kind,
                tools: step.tools().to_vec(),
                recovery,
                budgets: step.budgets().to_vec(),
            }
        };
        let declared: Vec<_> = self
            .0
            .exits
            .iter()
            .filter_map(|(_, exit)| exit.targets())
            .flatten()
            .chain([&self.0.entry])
            .collect();
        let others: Vec<_> = self
            .0
            .nodes
            .iter()
            .map(|(name, _)| name)
            .filter(|name| !declared.contains(name))
            .cloned()
            .collect();
        let edges = self.0.exits.iter().flat_map(|(from, exit)| {
            let targets = exit
                .targets()
                .unwrap_or(&others)
                .iter()
                .filter(move |to| exit.targets().is_some() || *to != from);
            targets.map(move |to| Edge {
                from: from.to_string(),
                to: to.to_string(),
                routed: matches!(exit, Exit::Router(..)),
            })
        });
        Outline {
            entry: self.0.entry.to_string(),
            nodes: self.0.nodes.iter().map(node).collect(),
            edges: edges.collect(),
            effect_kinds: self.effect_kinds(),
        }
    }

    fn effect_kinds(&self) -> Vec<String> {
        let mut jobs = Vec::new();
        for (name, step) in &self.0.nodes {
            if let Kind::Effect(job) = step {
                jobs.push((&**name, job));
            }
            for tool in step.all_tools() {
                jobs.push((&tool.spec().name, &tool.job));
            }
        }
        let mut kinds = Vec::new();
        for (name, job) in jobs {
            if let Some(effect) = job.effect() {
                let declared = effect.settings().kind.as_deref();
                kinds.push(declared.unwrap_or(name).to_owned());
            }
        }
        kinds
    }

    /// The graph as a Mermaid flowchart. A router's edges are dotted.
    pub fn to_mermaid(&self) -> String {
        let Outline {
            entry,
            nodes,
            edges,
            ..
        } = self.outline();
        let number = |name: &str| {
            nodes
                .iter()
                .position(|node| node.name == name)
                .unwrap_or(nodes.len())
        };
        let mut text = format!("flowchart TD\n    start(( )) --> n{}\n", number(&entry));
        for (index, node) in nodes.iter().enumerate() {
            let (open, close) = match node.kind {
                NodeKind::Effect => ("[[", "]]"),
                NodeKind::Request => ("{{", "}}"),
                NodeKind::Model => ("([", "])"),
                _ => ("[", "]"),
            };
            let _ = writeln!(text, "    n{index}{open}\"{}\"{close}", escape(&node.name));
        }
        for edge in &edges {
            let _ = writeln!(
                text,
                "    n{} {} n{}",
                number(&edge.from),
                if edge.routed { "-.->" } else { "-->" },
                number(&edge.to)
            );
        }
        text
    }
}

fn escape(name: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " _-.".contains(c);
    name.chars()
        .map(|c| {
            if is_plain(c) {
                c.to_string()
            } else {
                format!("#{};", u32::from(c))
            }
        })
        .collect()
}
