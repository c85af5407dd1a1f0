//! The tools of an MCP server that is named on the command line, under their own names.

use std::time::Duration;

use onceward::Tool;

use super::mcp::Servers;
use super::table::ToolTable;
use crate::config::source::{File, Node, Variables, choices};
use crate::{Error, Result};

/// A variable is taken for a secret by its name, unless its value is as short as a setting's.
const SECRET_WORDS: [&str; 4] = ["KEY", "TOKEN", "SECRET", "PASSWORD"];
const MIN_SECRET_BYTES: usize = 12;

pub(crate) struct Wrapped {
    /// What the server calls itself.
    pub(crate) name: String,
    pub(crate) tools: Vec<Tool>,
    pub(crate) warnings: Vec<String>,
}

impl Wrapped {
    /// Starts the server. Its tools are effects that need approval, but for the `repeatable` ones.
    pub(crate) async fn start(
        command: &[String],
        repeatable: &[String],
        timeout: Duration,
    ) -> Result<Self> {
        let file = tables(timeout)?;
        let env = environment(&file.variables);
        let (servers, listing) = Servers::start_one(command, env, &file).await?;
        for name in repeatable {
            if !listing.tools.contains(name) {
                let fix = choices(name, &listing.tools);
                return Err(Error::usage(format!(
                    "--repeatable: the server has no tool `{name}`. {fix}"
                )));
            }
        }
        let mut wrapped = Self {
            name: listing.server,
            tools: Vec::new(),
            warnings: Vec::new(),
        };
        for name in &listing.tools {
            let table = if repeatable.contains(name) {
                "repeatable"
            } else {
                "effect"
            };
            let node = file.root().required(table)?;
            if let Err(fault) = wrapped.add(name, &node, &servers).await {
                let warning = format!("the tool {name:?} is left out: {fault}");
                wrapped.warnings.push(warning);
            }
        }
        Ok(wrapped)
    }

    async fn add(&mut self, name: &str, node: &Node<'_>, servers: &Servers) -> Result {
        node.check_name(name)?;
        if self.tools.iter().any(|tool| tool.spec().name == name) {
            return Err(Error::failed("the server lists it twice"));
        }
        let table = ToolTable {
            name: &format!("{}.{name}", self.name),
            node,
            servers,
            tables: &[],
        };
        let (description, parameters) = table.describe(true).await?;
        let (tool, _) = table.offered_as(name, &description, parameters, &mut self.warnings)?;
        self.tools.push(tool);
        Ok(())
    }
}

/// What a config file would say of the two kinds of tool. One with no `kind` is an effect with a gate.
fn tables(timeout: Duration) -> Result<File> {
    let timeout = format!("timeout = '{}ms'", timeout.as_millis());
    let text = format!("[effect]\n{timeout}\n[repeatable]\nkind = 'repeatable'\n{timeout}\n");
    let folder = std::env::current_dir()?;
    File::parse(
        "the server's tools",
        &text,
        folder,
        Variables::from_environment(),
    )
}

/// The client has set this process's variables for the server. Secrets among them are never stored.
fn environment(variables: &Variables) -> Vec<(String, String)> {
    let mut env = Vec::new();
    for (name, value) in std::env::vars_os() {
        let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) else {
            continue;
        };
        if name.starts_with("ONCEWARD_") {
            continue;
        }
        let capitals = name.to_uppercase();
        let is_secret = SECRET_WORDS.iter().any(|word| capitals.contains(word));
        if is_secret && value.len() >= MIN_SECRET_BYTES {
            variables.hide_value(&name, &value);
        }
        env.push((name, value));
    }
    env
}
