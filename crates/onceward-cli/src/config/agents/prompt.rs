//! An agent's prompt, and what it may read.

use std::sync::Arc;

use onceward::prompt::Prompt;
use onceward::{ReactAgent, Turn};
use serde_json::{Value, json};

use crate::config::source::Node;
use crate::config::tools::Toolbox;
use crate::{Error, Result};

const VARIABLES: [&str; 6] = ["user", "tenant", "thread_id", "metadata", "now", "today"];

pub(super) fn add(node: &Node<'_>, mut agent: ReactAgent, toolbox: &Toolbox) -> Result<ReactAgent> {
    let mut variables = VARIABLES.to_vec();
    if let Some(facts) = toolbox.facts_of(node)? {
        variables.push("facts");
        let facts = Arc::new(facts);
        agent = agent.facts(move |cx| facts.clone().fetch(cx));
    }
    node.not_both("prompt", "system")?;
    let prompt = match (node.get("prompt"), node.get("system")) {
        (Some(path), _) if !path.path()?.is_file() => {
            return Err(path.fault(format!(
                "there is no file {}. A path starts at this file's folder",
                path.path()?.display()
            )));
        }
        (Some(path), _) => Prompt::load(path.path()?, &variables).map_err(Error::usage)?,
        (None, Some(system)) => {
            // JSON is YAML too, and all on one line.
            let yaml = json!({ "system": system.text()? }).to_string();
            let parsed = Prompt::parse("", &yaml, &variables);
            parsed.map_err(|fault| {
                system.fault(fault.to_string().split_once(": ").unwrap_or_default().1)
            })?
        }
        (None, None) => return Ok(agent),
    };
    Ok(agent.prompt(prompt, |turn| Ok(values(turn))))
}

fn values(turn: &Turn) -> Value {
    // The turn's start, so that every model call of a turn gets the same prompt.
    let now = turn.started_at().to_string();
    let today = now.split('T').next();
    json!({
        "user": turn.owner(),
        "tenant": turn.tenant(),
        "thread_id": turn.root_id().to_string(),
        "metadata": turn.metadata(),
        "now": now,
        "today": today,
    })
}
