//! The tools by which a model hands the conversation to another agent.

use std::future::ready;

use serde_json::json;

use crate::json::Schema;
use crate::tool::Peer;
use crate::trace::{Event, Handoff, ModelOutput, ToolOutput};
use crate::{Context, StepError, Tool, Trace};

/// It only accepts the call. The handoff waits for the reply's other calls, and for their follow-ups.
pub(super) fn tool(agent: &str, description: &str, limit: u32) -> Tool {
    let accepted =
        format!("The conversation is now with the agent `{agent}`, which goes on from here.");
    let accept = move |cx: Context| {
        let so_far = cx
            .trace()
            .this_turn()
            .filter_map(Event::get::<Handoff>)
            .count();
        ready(if so_far < limit as usize {
            Ok(accepted.clone())
        } else {
            Err(StepError::permanent(format!(
                "Not handed over: this turn has reached its limit of {limit} handoffs. Answer the user yourself."
            )))
        })
    };
    let no_arguments =
        Schema::new(json!({"type": "object", "properties": {}})).expect("this is a valid schema");
    let description = format!("Hand the conversation to the agent `{agent}`. {description}");
    Tool::repeatable(
        &format!("transfer_to_{agent}"),
        description.trim_end(),
        no_arguments,
        accept,
    )
    .standing_for(Peer::Handoff(agent.to_owned()))
}

/// The first handoff that the model's latest reply has asked for, and that was accepted.
pub(super) fn due(tools: &[Tool], trace: &Trace) -> Option<Handoff> {
    let is_reply = |event: &&Event| {
        event
            .get::<ModelOutput>()
            .is_some_and(|output| !output.hidden)
    };
    let since_reply = trace.this_turn().rev().take_while(|event| !is_reply(event));
    let accepted = since_reply.filter_map(|event| {
        let output = event
            .get::<ToolOutput>()
            .filter(|output| output.error.is_none())?;
        let tool = tools.iter().find(|tool| tool.spec().name == output.tool)?;
        Some((event.call?, tool.handoff_agent()?))
    });
    accepted.min().map(|(_, agent)| Handoff::to(agent))
}
