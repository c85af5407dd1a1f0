//! Several agents: children, handoffs, queues and background effects.

mod background;
mod children;
mod handoffs;
mod queues;

use onceward::model::Message;
use onceward::testing::{FakeBank, ScriptedModel};
use onceward::trace::{Input, ModelOutput};
use onceward::*;
use serde_json::{Value, json};

use crate::desk::*;

/// A model that does as the user says. `TOOL JSON; TOOL JSON` are the calls of one reply, whose results it then
/// repeats. It echoes anything else.
fn obedient() -> ScriptedModel {
    ScriptedModel::from_fn(|request| {
        let text = match request.messages.last() {
            Some(Message::User(_)) => request.last_user_text(),
            _ => {
                let results = request
                    .last_results()
                    .iter()
                    .map(|result| result.text.as_str());
                return ModelOutput::text(Vec::from_iter(results).join(" | "));
            }
        };
        let call = |command: &str| {
            let (tool, args) = command.split_once(' ')?;
            Some((tool.to_owned(), serde_json::from_str::<Value>(args).ok()?))
        };
        match text.split("; ").map(call).collect::<Option<Vec<_>>>() {
            Some(calls) => calls
                .into_iter()
                .fold(ModelOutput::default(), |reply, (tool, args)| {
                    reply.and_call(tool, args)
                }),
            None => ModelOutput::text(format!("You said: {text}")),
        }
    })
}

fn refund(order_id: &str, cents: u64) -> String {
    format!("refund {}", order(order_id, cents))
}

/// The command that has this agent carry out another.
fn via(agent: &str, command: &str) -> String {
    format!("{agent} {}", json!({"input": command}))
}

fn gated(bank: &FakeBank) -> Tool {
    Pay::new(bank, Recovery::ask)
        .tool()
        .approval(Approval::by("finance"))
}

fn calling(agent: &str) -> ReactAgent {
    ReactAgent::new(obedient()).tool(Tool::agent(agent, "Ask for help."))
}

/// `desk` calls `clerk`, which has this tool.
fn desk_and_clerk(store: &Store, tool: Tool) -> Catalog {
    let clerk = ReactAgent::new(obedient()).tool(tool);
    Catalog::new(store.clone())
        .agent("desk", calling("clerk"))
        .agent("clerk", clerk)
}

fn yes() -> Value {
    json!({"approved": true})
}

fn openings(thread: &Thread) -> Vec<&Input> {
    let inputs = thread.trace().by_type::<Input>();
    inputs.filter(|input| input.request.is_none()).collect()
}

fn replies(thread: &Thread) -> Vec<&str> {
    let texts = thread
        .trace()
        .by_type::<ModelOutput>()
        .map(|reply| reply.text.as_str());
    texts.filter(|text| !text.is_empty()).collect()
}
