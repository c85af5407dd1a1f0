//! The seeds with several agents: sub-agents, branches, handoffs, queued messages and background effects.
//!
//! `triage` and `billing` hand the conversation to each other. Both can call `clerk`, and `triage` can call
//! `survey`, whose branches are clerks and an `errand`. A clerk can call that too.

mod family;
mod model;
mod users;

use std::sync::Arc;

use onceward::{Catalog, Graph, Model, OnBusy, ParallelStep, ReactAgent, Tool, Trace};

pub use self::family::{ancestry, is_shown, root_of};
use self::model::Delegator;
pub use self::users::{disturb, disturb_start};
use crate::people;
use crate::plan::{BACKGROUND, Team};
use crate::world::World;

pub const TRIAGE: &str = "triage";
pub const BILLING: &str = "billing";
pub const SURVEY: &str = "survey";
pub const MAX_HANDOFFS: u32 = 2;
/// Ends each message that cancels a turn. Only those go before the queue.
pub const STOP: &str = ", and stop";
const CLERK: &str = "clerk";
/// The first service's graph, under a name that no tool has.
pub const ERRAND: &str = "errand";

/// `payments` are the services' tools.
pub fn add(catalog: Catalog, world: &Arc<World>, plan: Team, payments: &[Tool]) -> Catalog {
    let agent = |name: &str| {
        // Each model has its agent's name, so a reply shows which agent ran.
        let agent = ReactAgent::new(Model::new(name, Delegator(world.clone())))
            .concurrency(world.dice.of([1, 2, 8]))
            .max_handoffs(MAX_HANDOFFS)
            .on_busy(OnBusy::Queue);
        let tools = payments.iter().map(|tool| throttled(tool.clone(), plan));
        tools.fold(agent, |agent, tool| {
            let is_background = plan.has_background && tool.spec().name.starts_with(BACKGROUND);
            agent.tool(if is_background {
                tool.background()
            } else {
                tool
            })
        })
    };
    let triage = agent(TRIAGE)
        .tool(Tool::agent(CLERK, "Pays."))
        .tool(Tool::agent(SURVEY, "Pays in many ways."))
        .handoff(BILLING, "");
    let billing = agent(BILLING)
        .tool(Tool::agent(CLERK, "Pays."))
        .handoff(TRIAGE, "");
    let clerk = agent(CLERK).tool(Tool::agent(ERRAND, "Pays."));
    catalog
        .model_calls(plan.model_calls)
        .agent(TRIAGE, triage)
        .agent(BILLING, billing)
        .agent(CLERK, clerk)
        .agent(SURVEY, survey(world))
}

fn throttled(mut tool: Tool, plan: Team) -> Tool {
    if let Some(calls) = plan.concurrency {
        tool = tool.concurrency(calls);
    }
    match plan.gap {
        Some(gap) => tool.rate(1, gap),
        None => tool,
    }
}

fn survey(world: &Arc<World>) -> Graph {
    let inputs = |most: u64| {
        let world = world.clone();
        move |_: &Trace| {
            let branches = 0..world.dice.between(0, most);
            branches.map(|_| people::input(&world)).collect::<Vec<_>>()
        }
    };
    let branches = ParallelStep::new()
        .each(CLERK, inputs(3))
        .each(ERRAND, inputs(1));
    Graph::starting_at("branches").node("branches", branches)
}
