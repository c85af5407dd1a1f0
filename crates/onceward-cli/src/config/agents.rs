//! `[agents.NAME]`.

use std::collections::BTreeSet;

use onceward::action::Actions;
use onceward::prompt::Prompt;
use onceward::{Catalog, Model, ReactAgent, Turn};
use serde_json::{Value, json};

use super::actions;
use super::models::Models;
use crate::config::source::Node;
use crate::config::tools::{Followed, Toolbox};
use crate::{Error, Result};

const KEYS: [&str; 6] = [
    "model",
    "models",
    "prompt",
    "system",
    "tools",
    "max_history_tokens",
];
const PROMPT_VARIABLES: [&str; 4] = ["user", "tenant", "thread_id", "metadata"];

/// The file's agents and actions, and what they are made of.
pub(crate) struct Agents {
    agents: Vec<(String, ReactAgent)>,
    actions: Option<Actions>,
    pub(crate) models: Vec<Model>,
    pub(crate) warnings: Vec<String>,
}

impl Agents {
    /// Without `connects`, no MCP server is asked for its tools.
    pub(crate) async fn read(root: &Node<'_>, connects: bool) -> Result<Self> {
        let tables = root.fields_of("agents")?;
        tables
            .iter()
            .try_for_each(|(name, node)| node.with_keys(&KEYS)?.check_name(name))?;
        let (models, toolbox) = (Models::read(root)?, Toolbox::read(root, connects).await?);
        let mut agents = Vec::new();
        for (name, node) in tables {
            let agent = with_tools(
                &node,
                with_prompt(&node, with_models(&node, &models)?)?,
                &toolbox,
            )?;
            let agent = with_limits(root, &node, agent)?;
            agent.check().map_err(|fault| node.fault(fault))?;
            agents.push((name.to_owned(), agent));
        }
        Ok(Self {
            agents,
            actions: actions::read(root, &toolbox)?,
            models: models.0.into_values().collect(),
            warnings: toolbox.warnings,
        })
    }

    pub(crate) fn add_to(&self, mut catalog: Catalog) -> Result<Catalog> {
        for (name, agent) in &self.agents {
            catalog = catalog
                .try_agent(name, agent.clone())
                .map_err(Error::usage)?;
        }
        match self.actions.clone() {
            Some(actions) => catalog.actions(actions).map_err(Error::usage),
            None => Ok(catalog),
        }
    }
}

fn with_models(node: &Node<'_>, models: &Models) -> Result<ReactAgent> {
    let (mut agent, mut seen) = (None::<ReactAgent>, BTreeSet::new());
    for item in node
        .get("model")
        .into_iter()
        .chain(node.items_of("models")?)
    {
        let model = models.named(&item)?;
        if seen.insert(model.name().to_owned()) {
            agent = Some(match agent {
                Some(agent) => agent.model(model),
                None => ReactAgent::new(model),
            });
        }
    }
    agent.ok_or_else(|| {
        node.fault(r#"`model` is missing. Name a [models.NAME], as in model = "main""#)
    })
}

fn with_prompt(node: &Node<'_>, agent: ReactAgent) -> Result<ReactAgent> {
    node.not_both("prompt", "system")?;
    let prompt = match (node.get("prompt"), node.get("system")) {
        (Some(path), _) if !path.path()?.is_file() => {
            return Err(path.fault(format!(
                "there is no file {}. A path starts at this file's folder",
                path.path()?.display()
            )));
        }
        (Some(path), _) => Prompt::load(path.path()?, &PROMPT_VARIABLES).map_err(Error::usage)?,
        (None, Some(system)) => {
            // JSON is YAML too, and all on one line.
            let yaml = json!({ "system": system.text()? }).to_string();
            let parsed = Prompt::parse("", &yaml, &PROMPT_VARIABLES);
            parsed.map_err(|fault| {
                system.fault(fault.to_string().split_once(": ").unwrap_or_default().1)
            })?
        }
        (None, None) => return Ok(agent),
    };
    Ok(agent.prompt(prompt, |turn| Ok(prompt_values(turn))))
}

fn prompt_values(turn: &Turn) -> Value {
    json!({
        "user": turn.owner(),
        "tenant": turn.tenant(),
        "thread_id": turn.thread_id().to_string(),
        "metadata": turn.metadata(),
    })
}

fn with_tools(node: &Node<'_>, mut agent: ReactAgent, toolbox: &Toolbox) -> Result<ReactAgent> {
    let (mut names, mut pairs) = (BTreeSet::new(), BTreeSet::new());
    for item in node.items_of("tools")? {
        let offered = toolbox.offered(&item)?;
        if !names.insert(item.name()?) {
            return Err(item.fault("this tool is listed twice. Remove one"));
        }
        agent = agent.tool(offered.tool.clone());
        for (after, tool) in &offered.follow_ups {
            if pairs.insert((after, &tool.spec().name)) {
                agent = agent.follow_up(after, tool.clone(), Followed::of);
            }
        }
    }
    Ok(agent)
}

/// The server applies `[limits]` too, but only to its callers, and only downwards.
fn with_limits(root: &Node<'_>, node: &Node<'_>, mut agent: ReactAgent) -> Result<ReactAgent> {
    if let Some(limits) = root.get("limits") {
        agent = limits
            .optional("steps_per_turn", Node::count)?
            .into_iter()
            .fold(agent, ReactAgent::max_steps);
    }
    Ok(node
        .optional("max_history_tokens", Node::count)?
        .into_iter()
        .fold(agent, ReactAgent::max_history_tokens))
}
