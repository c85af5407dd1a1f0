//! The config file's tools, made of the library's `Tool::repeatable` and `Tool::effect`.

mod approval;
mod budget;
mod call;
mod client;
mod conditions;
mod content;
mod credentials;
mod decode;
mod effect;
mod facts;
mod former_keys;
mod http;
mod intent;
mod links;
mod look_up;
mod mcp;
mod output;
mod pace;
mod reply;
mod response;
mod sequence;
mod signs;
mod table;
mod tree;
mod turn_facts;
mod wire;
mod wrapped;

use std::collections::{BTreeMap, BTreeSet};

use onceward::{Budget, Tool};

pub(crate) use client::{LazyClient, Purpose};

pub(crate) use intent::Followed;
use mcp::Servers;
use table::ToolTable;
use turn_facts::TurnFacts;
pub(crate) use wrapped::Wrapped;
#[cfg(feature = "unstable-internals")]
pub use {decode::read_reply, mcp::read_events};

use crate::Result;
use crate::config::source::{Node, choices};
use crate::config::template::Scope;

const MAX_FOLLOW_UP_DEPTH: usize = 8;

/// Every tool that the file describes or that an agent or `[actions]` lists.
pub(crate) struct Toolbox {
    offered: BTreeMap<String, Offered>,
    follow_ups: BTreeMap<String, Tool>,
    servers: Servers,
    /// What is allowed, but may not be what the author meant.
    pub(crate) warnings: Vec<String>,
}

/// A tool that a model can call.
pub(crate) struct Offered {
    pub(crate) tool: Tool,
    /// Each with the name of the tool that it follows.
    pub(crate) follow_ups: Vec<(String, Tool)>,
}

impl Toolbox {
    /// It starts the MCP servers whose tools the file does not describe in full. Without `connects` it
    /// starts none, and takes any arguments for such a tool.
    pub(crate) async fn read(root: &Node<'_>, connects: bool) -> Result<Self> {
        root.file.variables.declare(root)?;
        let servers = Servers::read(root)?;
        let tables = root.fields_of("tools")?;
        let wanted = callable(root, &tables)?;
        let mut toolbox = Self {
            offered: BTreeMap::new(),
            follow_ups: BTreeMap::new(),
            servers: servers.clone(),
            warnings: Vec::new(),
        };
        for (name, node) in wanted {
            let table = ToolTable {
                name: &name,
                node: &node,
                servers: &servers,
                tables: &tables,
            };
            let (description, parameters) = table.describe(connects).await?;
            let (tool, scope) = table.offered(&description, parameters, &mut toolbox.warnings)?;
            let mut follow_ups = Vec::new();
            toolbox.follow(&table, &scope, 0, &mut follow_ups)?;
            toolbox.offered.insert(name, Offered { tool, follow_ups });
        }
        toolbox.check_budgets(&tables)?;
        let mut seen = BTreeSet::new();
        toolbox
            .warnings
            .retain(|warning| seen.insert(warning.clone()));
        match tables.iter().find(|(name, _)| toolbox.find(name).is_none()) {
            Some((_, node)) => {
                Err(node
                    .fault("`then`, `steps` or `undo` leads back to this tool. Break the circle"))
            }
            None => Ok(toolbox),
        }
    }

    fn find(&self, name: &str) -> Option<&Tool> {
        let offered = self.offered.values().map(|offered| &offered.tool);
        let mut all = offered.chain(self.follow_ups.values()).flat_map(with_inner);
        all.find(|tool| tool.spec().name == name)
    }

    /// Tools that share a budget may belong to different agents.
    fn check_budgets(&self, tables: &[(&str, Node<'_>)]) -> Result {
        let mut seen = Vec::new();
        for (name, table) in tables {
            let budgets = self.find(name).map_or(&[][..], Tool::budgets);
            for (budget, node) in budgets.iter().zip(table.items_of("budget")?) {
                seen.push(budget);
                Budget::check_namesakes(seen.iter().copied()).map_err(|fault| node.fault(fault))?;
            }
        }
        Ok(())
    }

    /// A follow-up is checked against each tool that it follows, since it reads that tool's arguments.
    fn follow(
        &mut self,
        first: &ToolTable<'_>,
        scope: &Scope,
        depth: usize,
        found: &mut Vec<(String, Tool)>,
    ) -> Result {
        for item in first.node.items_of("then")? {
            let table = first.named_by(&item)?;
            if depth == MAX_FOLLOW_UP_DEPTH {
                return Err(item.fault(format!(
                    "`then` goes in a circle, or over {MAX_FOLLOW_UP_DEPTH} tools deep"
                )));
            }
            let (tool, scope) = table.follow_up(scope, &mut self.warnings)?;
            found.push((
                first.name.to_owned(),
                self.follow_ups
                    .entry(table.name.to_owned())
                    .or_insert(tool)
                    .clone(),
            ));
            self.follow(&table, &scope, depth + 1, found)?;
        }
        Ok(())
    }

    /// The facts of an `[agents.NAME]`, if it has any.
    pub(crate) fn facts_of(&self, agent: &Node<'_>) -> Result<Option<TurnFacts>> {
        TurnFacts::read(agent, &self.servers)
    }

    /// The tool that an item of a `tools` list names.
    pub(crate) fn offered(&self, item: &Node<'_>) -> Result<&Offered> {
        let name = item.name()?;
        self.offered.get(&name).ok_or_else(|| {
            item.fault(if self.follow_ups.contains_key(&name) {
                format!("`{name}` is in a `then`, so it is hidden from models and callers. Remove it here")
            } else {
                format!(
                    "there is no [tools.{name}]. {}",
                    choices(&name, &self.offered.keys().collect::<Vec<_>>())
                )
            })
        })
    }
}

/// The tools that a model or a caller could call, each with its place. A step or an undo is one only if a
/// `tools` list names it.
fn callable<'f>(root: &Node<'f>, tables: &[(&str, Node<'f>)]) -> Result<Vec<(String, Node<'f>)>> {
    let mut followers = Vec::new();
    let mut inner = Vec::new();
    for (name, node) in tables {
        node.with_keys(&table::KEYS)?.check_name(name)?;
        followers.extend(node.optional("then", Node::names)?.unwrap_or_default());
        inner.extend(node.optional("steps", Node::names)?.unwrap_or_default());
        inner.extend(node.optional("undo", Node::name)?);
    }
    let mut undescribed = Vec::new();
    let agents = root.fields_of("agents")?.into_iter().map(|(_, node)| node);
    for lister in agents.chain(root.get("actions")) {
        for item in lister.items_of("tools")? {
            let name = item.name()?;
            inner.retain(|other| *other != name);
            if name.contains('.') && !tables.iter().any(|(other, _)| *other == name) {
                undescribed.push((name, item));
            }
        }
    }
    let mut wanted = Vec::new();
    for (name, node) in tables {
        if !followers.iter().chain(&inner).any(|other| other == name) {
            wanted.push(((*name).to_owned(), node.clone()));
        }
    }
    // A misspelt step is then named as that, before the table that it meant fails as a tool of its own.
    wanted.sort_by_key(|(_, node)| node.get("steps").or(node.get("undo")).is_none());
    wanted.extend(undescribed);
    Ok(wanted)
}

/// The tool, its steps, and their undos.
pub(crate) fn with_inner(tool: &Tool) -> Vec<&Tool> {
    let inner = tool.steps().chain(tool.undone_by()).flat_map(with_inner);
    std::iter::once(tool).chain(inner).collect()
}
