//! `check`.

use onceward::trace::Guarantee;
use onceward::{AgentInfo, Budget, Tool};

use super::{check_models, store_warnings};
use crate::config::SignIn;
use crate::setup::Purpose;
use crate::stdout::announce;
use crate::{Error, Result, Setup};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Check the files alone: reach no store, model, channel or MCP server, and need no API key
    #[arg(long)]
    offline: bool,
}

pub(super) async fn run(Args { offline }: Args, setup: Setup) -> Result {
    let purpose = if offline {
        Purpose::CheckOffline
    } else {
        Purpose::Check
    };
    let mut loaded = setup.load(SignIn::Configured, purpose).await?;
    let catalog = loaded.server.catalog();
    announce("config: ok");
    catalog.agents().for_each(print_agent);
    if catalog.tools().next().is_some() {
        announce("actions");
        catalog.tools().for_each(print_tool);
    }
    let mut unreached = Vec::new();
    if !offline {
        if let Some(due) = &loaded.migration_due {
            announce("store: reached, and not checked until it is migrated");
            loaded.warnings.push(due.to_string());
        } else {
            let found = store_warnings::of(&catalog).await?;
            loaded.warnings.extend(found.warnings);
            // A mistyped path or schema makes a new store, which has none of the keys.
            if found.has_effects {
                announce("store: ok");
            } else {
                announce("store: ok, and it has no effects yet");
            }
        }
        unreached = check_models::run(&catalog, &loaded.models).await;
        for (channel, tried) in loaded.server.probe_channels().await {
            match tried {
                Ok(()) => announce(format!("{channel}: ok")),
                Err(error) => unreached.push(format!("{channel}: {error}")),
            }
        }
    }
    if catalog.agents().next().is_none() && catalog.tools().next().is_none() {
        loaded
            .warnings
            .push("there is no agent: add [actions] or an [agents.NAME]".to_owned());
    }
    loaded.warnings.extend(loaded.server.sign_in_warnings());
    if !loaded.has_auth {
        loaded.warnings.push(
            "no auth is configured: `onceward dev` runs, and `onceward serve` does not".to_owned(),
        );
    }
    for warning in &loaded.warnings {
        announce(format!("warning: {warning}"));
    }
    if unreached.is_empty() {
        Ok(())
    } else {
        Err(Error::unreachable(unreached.join("\nerror: ")))
    }
}

fn print_agent(agent: &AgentInfo) {
    announce(format!("agent {}", agent.name));
    for node in agent.graph.iter().flat_map(|graph| &graph.nodes) {
        if let Some(guarantee) = node.recovery {
            print_effect(&node.name, "effect", guarantee);
            print_budgets(&node.budgets);
        }
        node.tools.iter().for_each(print_tool);
    }
}

fn print_tool(tool: &Tool) {
    let name = &tool.spec().name;
    if tool.called_agent().is_some() {
        announce(format!("  {name}: sub-agent"));
    } else if let Some(agent) = tool.handoff_agent() {
        announce(format!("  {name}: handoff to {agent}"));
    } else if tool.is_background() {
        print_in_role(tool, "background effect");
    } else {
        print_in_role(tool, "effect");
    }
}

fn print_in_role(tool: &Tool, role: &str) {
    let name = &tool.spec().name;
    let steps: Vec<&str> = tool.steps().map(|step| &*step.spec().name).collect();
    let gate = if tool.has_approval() {
        "with approval"
    } else if role.starts_with("step") {
        "with no approval of its own"
    } else {
        "with no approval"
    };
    match tool.recovery() {
        Some(_) if !steps.is_empty() => {
            announce(format!(
                "  {name}: sequence of {}, {gate}",
                steps.join(", ")
            ));
        }
        Some(guarantee) => print_effect(name, &format!("{role}, {gate}"), guarantee),
        None => announce(format!("  {name}: repeatable, {gate}")),
    }
    print_budgets(tool.budgets());
    for step in tool.steps() {
        print_in_role(step, &format!("step of {name}"));
    }
    if let Some(undo) = tool.undone_by() {
        print_in_role(undo, &format!("undo of {name}"));
    }
}

fn print_budgets(budgets: &[Budget]) {
    for budget in budgets {
        announce(format!("    budget {budget}"));
    }
}

fn print_effect(name: &str, kind: &str, guarantee: Guarantee) {
    let conditions = [
        (
            guarantee.resend_within_ms.is_some(),
            "no request lands after the service forgot the key",
        ),
        (
            guarantee.settle_ms.is_some(),
            "no request lands or shows later than `settle`",
        ),
        (guarantee.custom, "its custom recovery is right"),
    ];
    let conditions: Vec<&str> = conditions
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, words)| words)
        .collect();
    announce(format!("  {name}: {kind}"));
    announce(format!("    after an unknown outcome: {guarantee}"));
    if conditions.is_empty() {
        announce("    guarantee: never twice by itself");
    } else {
        announce(format!(
            "    guarantee: once, unattended, provided that {}",
            conditions.join(", and ")
        ));
    }
}
