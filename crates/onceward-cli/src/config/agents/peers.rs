//! `agents` and `handoffs`: the agents that one calls, and those that it hands over to.

use onceward::{Catalog, ReactAgent, Tool};

use super::schema;
use crate::config::source::{Node, choices};
use crate::{Error, Result};

/// Each name in those lists, with its place in the file.
#[derive(Default)]
pub(super) struct Peers(Vec<(String, String)>);

impl Peers {
    pub(super) fn add(
        &mut self,
        node: &Node<'_>,
        mut agent: ReactAgent,
        tables: &[(&str, Node<'_>)],
    ) -> Result<ReactAgent> {
        for key in ["agents", "handoffs"] {
            let mut seen = Vec::new();
            for item in node.items_of(key)? {
                let name = item.name()?;
                if seen.contains(&name) {
                    return Err(item.fault("this agent is listed twice. Remove one"));
                }
                let table = tables.iter().find(|(other, _)| *other == name);
                let setting = |key| table.and_then(|(_, table)| table.get(key));
                let description = match setting("description") {
                    Some(description) => description.text()?,
                    None => format!("The agent {name}."),
                };
                agent = match (key, setting("input")) {
                    ("handoffs", None) => agent.handoff(&name, &description),
                    ("handoffs", Some(_)) => {
                        let fault =
                            "has an `input`, so it takes no messages. List it under `agents`";
                        return Err(item.fault(format!("`{name}` {fault}")));
                    }
                    (_, None) => agent.tool(Tool::agent(&name, &description)),
                    (_, Some(input)) if input.json()?["type"] != "object" => {
                        return Err(input.fault(
                            r#"another agent calls this one, so this needs type = "object""#,
                        ));
                    }
                    (_, Some(input)) => {
                        agent.tool(Tool::typed_agent(&name, &description, schema(&input)?))
                    }
                };
                self.0.push((name.clone(), item.place()));
                seen.push(name);
            }
        }
        Ok(agent)
    }

    pub(super) fn check(&self, catalog: &Catalog) -> Result {
        let known: Vec<&str> = catalog.agents().map(|agent| &*agent.name).collect();
        for (name, place) in &self.0 {
            if !known.contains(&name.as_str()) {
                let fix = choices(name, &known);
                return Err(Error::usage(format!(
                    "{place}: there is no agent `{name}`. {fix}"
                )));
            }
        }
        catalog.check_agents().map_err(Error::usage)
    }
}
