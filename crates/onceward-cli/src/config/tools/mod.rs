//! The config file's tools, made of the library's `Tool::repeatable` and `Tool::effect`.

mod approval;
mod budget;
mod call;
mod client;
mod conditions;
mod effect;
mod facts;
mod former_keys;
mod http;
mod look_up;
mod mcp;
mod reply;
mod signs;
mod table;
mod tree;
mod wire;
mod wrapped;

use std::collections::BTreeMap;

use onceward::{Budget, Tool};

pub(crate) use client::{LazyClient, Purpose};
pub(crate) use effect::Followed;
use mcp::Servers;
use table::ToolTable;
pub(crate) use wrapped::Wrapped;

use crate::Result;
use crate::config::source::{Node, choices};
use crate::config::template::Scope;

const MAX_FOLLOW_UP_DEPTH: usize = 8;

/// Every tool that the file describes or that an agent or `[actions]` lists.
pub(crate) struct Toolbox {
    offered: BTreeMap<String, Offered>,
    follow_ups: BTreeMap<String, Tool>,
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
        let servers = Servers::read(root)?;
        let tables = root.fields_of("tools")?;
        let mut wanted = Vec::new();
        let mut followers = Vec::new();
        for (name, node) in &tables {
            node.with_keys(&table::KEYS)?.check_name(name)?;
            followers.extend(node.optional("then", Node::names)?.unwrap_or_default());
        }
        for (name, node) in tables
            .iter()
            .filter(|(name, _)| !followers.iter().any(|other| other == name))
        {
            wanted.push(((*name).to_owned(), node.clone()));
        }
        let agents = root.fields_of("agents")?.into_iter().map(|(_, node)| node);
        for lister in agents.chain(root.get("actions")) {
            for item in lister.items_of("tools")? {
                let name = item.name()?;
                if name.contains('.') && !tables.iter().any(|(other, _)| *other == name) {
                    wanted.push((name, item));
                }
            }
        }
        let mut toolbox = Self {
            offered: BTreeMap::new(),
            follow_ups: BTreeMap::new(),
            warnings: Vec::new(),
        };
        for (name, node) in wanted {
            let table = ToolTable {
                name: &name,
                node: &node,
                servers: &servers,
            };
            let (description, parameters) = table.describe(connects).await?;
            let (tool, scope) = table.offered(&description, parameters, &mut toolbox.warnings)?;
            let mut follow_ups = Vec::new();
            toolbox.follow(root, &table, &scope, 0, &mut follow_ups)?;
            toolbox.offered.insert(name, Offered { tool, follow_ups });
        }
        toolbox.check_budgets(&tables)?;
        let is_unreached = |name: &str| {
            !toolbox.offered.contains_key(name) && !toolbox.follow_ups.contains_key(name)
        };
        match tables.iter().find(|(name, _)| is_unreached(name)) {
            Some((_, node)) => Err(node.fault("`then` leads back to this tool. Break the circle")),
            None => Ok(toolbox),
        }
    }

    /// Tools that share a budget may belong to different agents.
    fn check_budgets(&self, tables: &[(&str, Node<'_>)]) -> Result {
        let mut seen = Vec::new();
        for (name, table) in tables {
            let offered = self.offered.get(*name).map(|offered| &offered.tool);
            let budgets = offered
                .or(self.follow_ups.get(*name))
                .map_or(&[][..], Tool::budgets);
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
        root: &Node<'_>,
        first: &ToolTable<'_>,
        scope: &Scope,
        depth: usize,
        found: &mut Vec<(String, Tool)>,
    ) -> Result {
        let tables = root.fields_of("tools")?;
        for item in first.node.items_of("then")? {
            let name = item.name()?;
            let known: Vec<&str> = tables.iter().map(|(name, _)| *name).collect();
            let unknown = || {
                item.fault(format!(
                    "there is no [tools.{name}]. {}",
                    choices(&name, &known)
                ))
            };
            let (_, node) = tables
                .iter()
                .find(|(other, _)| *other == name)
                .ok_or_else(unknown)?;
            if depth == MAX_FOLLOW_UP_DEPTH {
                return Err(item.fault(format!(
                    "`then` goes in a circle, or over {MAX_FOLLOW_UP_DEPTH} tools deep"
                )));
            }
            let table = ToolTable {
                name: &name,
                node,
                servers: first.servers,
            };
            let (tool, scope) = table.follow_up(scope, &mut self.warnings)?;
            found.push((
                first.name.to_owned(),
                self.follow_ups.entry(name.clone()).or_insert(tool).clone(),
            ));
            self.follow(root, &table, &scope, depth + 1, found)?;
        }
        Ok(())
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
