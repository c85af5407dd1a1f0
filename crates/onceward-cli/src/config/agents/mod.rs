//! `[agents.NAME]`.

mod input;
mod peers;
mod prompt;

use std::collections::BTreeSet;

use onceward::action::Actions;
use onceward::json::Schema;
use onceward::model::Summarizer;
use onceward::{Catalog, Model, OnBusy, ReactAgent};

use input::WithInput;
use peers::Peers;

use super::actions;
use super::models::Models;
use crate::config::source::Node;
use crate::config::tools::{Followed, Toolbox};
use crate::{Error, Result};

const KEYS: [&str; 20] = [
    "description",
    "model",
    "models",
    "prompt",
    "system",
    "facts",
    "tools",
    "agents",
    "handoffs",
    "max_handoffs",
    "on_busy",
    "input",
    "output",
    "output_retries",
    "summarize",
    "max_history_tokens",
    "max_steps",
    "max_turn_tokens",
    "max_output_tokens",
    "concurrency",
];

/// The file's agents and actions, and what they are made of.
pub(crate) struct Agents {
    /// Each with the schema of its input, unless that is a message.
    agents: Vec<(String, ReactAgent, Option<Schema>)>,
    peers: Peers,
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
        let mut peers = Peers::default();
        for (name, node) in &tables {
            let mut agent = with_models(node, &models)?;
            agent = prompt::add(node, agent, &toolbox)?;
            agent = with_tools(node, agent, &toolbox)?;
            agent = peers.add(node, agent, &tables)?;
            agent = with_output(node, agent)?;
            agent = with_summaries(node, agent, &models)?;
            agent = with_limits(root, node, agent)?;
            agent.check().map_err(|fault| node.fault(fault))?;
            agents.push(((*name).to_owned(), agent, node.optional("input", schema)?));
        }
        Ok(Self {
            agents,
            peers,
            actions: actions::read(root, &toolbox)?,
            models: models.0.into_values().collect(),
            warnings: toolbox.warnings,
        })
    }

    pub(crate) fn add_to(&self, mut catalog: Catalog) -> Result<Catalog> {
        for (name, agent, input) in &self.agents {
            let added = match input {
                Some(schema) => {
                    catalog.try_agent(name, WithInput::new(agent.clone(), schema.clone()))
                }
                None => catalog.try_agent(name, agent.clone()),
            };
            catalog = added.map_err(Error::usage)?;
        }
        match self.actions.clone() {
            Some(actions) => catalog.actions(actions).map_err(Error::usage),
            None => Ok(catalog),
        }
    }

    /// A program may add agents of its own, which those of the file may call. So this comes last.
    pub(crate) fn check_peers(&self, catalog: &Catalog) -> Result {
        self.peers.check(catalog)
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

fn schema(node: &Node<'_>) -> Result<Schema> {
    node.fields()?;
    Schema::new(node.json()?)
        .map_err(|fault| node.fault(format!("this is not a JSON Schema: {fault}")))
}

fn with_output(node: &Node<'_>, mut agent: ReactAgent) -> Result<ReactAgent> {
    if let Some(schema) = node.optional("output", schema)? {
        agent = agent.output_schema(schema);
    }
    let Some(retries) = node.get("output_retries") else {
        return Ok(agent);
    };
    if node.get("output").is_none() {
        return Err(retries.fault("this needs an `output` beside it"));
    }
    let count = if retries.json()? == 0 {
        0
    } else {
        retries.count()?
    };
    Ok(agent.output_retries(count))
}

fn with_summaries(agent_node: &Node<'_>, agent: ReactAgent, models: &Models) -> Result<ReactAgent> {
    let Some(node) = agent_node.get("summarize") else {
        return Ok(agent);
    };
    node.with_keys(&["threshold_tokens", "keep_tokens", "model", "instructions"])?;
    let model = match node.get("model") {
        Some(name) => models.named(&name)?,
        None => onceward::Agent::models(&agent)[0].clone(),
    };
    let threshold = node.required("threshold_tokens")?.count()?;
    let mut summarizer = Summarizer::new(model, threshold);
    if let Some(keep) = node.get("keep_tokens") {
        if keep.count::<u64>()? >= threshold {
            return Err(keep.fault("this must be less than `threshold_tokens`"));
        }
        summarizer = summarizer.keep_tokens(keep.count()?);
    }
    if let Some(instructions) = node.optional("instructions", Node::text)? {
        summarizer = summarizer.instructions(instructions);
    }
    Ok(agent.summarize(summarizer))
}

/// The server applies `[limits]` too, but only to its callers, and only downwards.
fn with_limits(root: &Node<'_>, node: &Node<'_>, mut agent: ReactAgent) -> Result<ReactAgent> {
    if let Some(steps) = root
        .get("limits")
        .and_then(|limits| limits.get("steps_per_turn"))
    {
        agent = agent.max_steps(steps.count()?);
    }
    let policies = [OnBusy::Refuse, OnBusy::Cancel, OnBusy::Queue].map(|it| (it.as_str(), it));
    for (key, value) in node.fields()? {
        agent = match key {
            "max_history_tokens" => agent.max_history_tokens(value.count()?),
            "max_steps" => agent.max_steps(value.count()?),
            "max_turn_tokens" => agent.max_turn_tokens(value.count()?),
            "max_output_tokens" => agent.max_output_tokens(value.count()?),
            "max_handoffs" => agent.max_handoffs(value.count()?),
            "concurrency" => agent.concurrency(value.count()?),
            "on_busy" => agent.on_busy(value.one_of(&policies)?),
            _ => agent,
        };
    }
    Ok(agent)
}
