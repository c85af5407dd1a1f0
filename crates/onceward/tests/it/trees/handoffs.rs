//! One agent hands the conversation to another.

use onceward::trace::Handoff;

use super::*;

fn handing_to(other: &str) -> ReactAgent {
    let tool = format!("transfer_to_{other}");
    let model = ScriptedModel::from_fn(move |request| {
        let refused = request.last_results().iter().any(|result| result.is_error);
        if refused || request.tools.is_empty() {
            ModelOutput::text("I will answer myself.")
        } else {
            ModelOutput::call(&tool, json!({}))
        }
    });
    ReactAgent::new(model).handoff(other, "Knows more.")
}

#[tokio::test(start_paused = true)]
async fn the_new_agent_ends_the_turn_and_gets_the_later_ones_with_the_history() {
    let billing = ScriptedModel::from_fn(|request| {
        let said = request.user_messages().count();
        ModelOutput::text(format!("{}: {said} messages", request.system))
    });
    let catalog = Catalog::new(Store::memory())
        .agent("desk", handing_to("billing"))
        .agent("billing", ReactAgent::new(billing).system("Billing"));
    let thread = start(&catalog, "About my bill").await;
    assert_eq!(
        (thread.agent(), thread.text()),
        ("billing", Some("Billing: 1 messages"))
    );

    let mut thread = catalog.thread(thread.id()).await.unwrap();
    thread.send("And another thing").await.unwrap();
    assert_eq!(thread.text(), Some("Billing: 2 messages"));
    let replies = thread
        .trace()
        .iter()
        .filter(|event| event.get::<ModelOutput>().is_some());
    let speakers: Vec<&str> = replies.map(|event| thread.agent_at(event)).collect();
    assert_eq!(speakers, ["desk", "billing", "billing"]);
}

#[tokio::test(start_paused = true)]
async fn agents_that_pass_a_turn_to_and_fro_stop_at_the_limit() {
    let catalog = Catalog::new(Store::memory())
        .agent("desk", handing_to("billing").max_handoffs(3))
        .agent("billing", handing_to("desk").max_handoffs(3));
    catalog.check_agents().unwrap();
    let thread = start(&catalog, "Hello").await;
    assert_eq!(
        thread.text(),
        Some("I will answer myself."),
        "{}",
        thread.trace()
    );
    assert_eq!(thread.trace().by_type::<Handoff>().count(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_keyless_action_that_both_agents_choose_in_one_turn_pays_once() {
    let bank = FakeBank::new();
    let pay = Pay {
        key: |intent, _| intent,
        ..Pay::new(&bank, Recovery::ask)
    }
    .tool();
    let first = ScriptedModel::from_fn(|request| match request.last_results() {
        [] => ModelOutput::call("refund", order("A", 500)),
        _ => ModelOutput::call("transfer_to_billing", json!({})),
    });
    let second = ScriptedModel::from_fn(|request| match request.last_results() {
        [result] if result.tool == "refund" => ModelOutput::text(result.text.clone()),
        _ => ModelOutput::call("refund", order("A", 500)),
    });
    let catalog = Catalog::new(Store::memory())
        .agent(
            "desk",
            ReactAgent::new(first)
                .tool(pay.clone())
                .handoff("billing", "Bills."),
        )
        .agent("billing", ReactAgent::new(second.clone()).tool(pay));
    let thread = start(&catalog, "Refund A").await;
    assert_eq!((thread.state(), second.calls()), (State::Finished, 2));
    assert_eq!(amounts(&bank), [500]);
}
