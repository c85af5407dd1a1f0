//! Models, prompts, limits and summaries.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use onceward::model::{Message, ModelError, Summarizer};
use onceward::testing::ScriptedModel;
use onceward::trace::{ModelOutput, Usage};
use onceward::{Error, Model, ReactAgent, State, TurnOptions, tool};
use serde_json::json;

use super::{catalog, nodes, run};

#[tool(repeatable)]
async fn double(number: u32) -> u32 {
    number * 2
}

fn saying(text: &'static str) -> ScriptedModel {
    ScriptedModel::from_fn(move |_| ModelOutput::text(text))
}

fn never_done() -> ScriptedModel {
    let mut reply = ModelOutput::call("double", json!({"number": 1}));
    reply.usage = Usage::new(90, 10);
    ScriptedModel::from_fn(move |_| reply.clone())
}

#[tokio::test]
async fn the_model_reads_its_prompt_and_each_result() {
    let calls = ModelOutput::call("double", json!({"number": 21})).and_call("triple", json!({}));
    let model = ScriptedModel::new([calls, ModelOutput::text("42.")]);
    let thread = run(ReactAgent::new(model.clone())
        .system("Count.")
        .tool(double)
        .max_output_tokens(64))
    .await;
    assert_eq!(
        (nodes(&thread), thread.text()),
        (vec!["model", "tools", "tools", "model"], Some("42."))
    );
    let request = model.requests().pop().unwrap();
    assert_eq!(
        (request.system.as_str(), request.max_output_tokens),
        ("Count.", Some(64))
    );
    assert_eq!(request.last_results()[0].text, "42");
    assert!(request.last_results()[1].text.contains("no tool named"));
}

#[tokio::test]
async fn each_turn_can_choose_a_model() {
    let agent = ReactAgent::new(Model::new("small", saying("Small.")))
        .model(Model::new("large", saying("Large.")));
    let mut thread = run(agent).await;
    assert_eq!(thread.text(), Some("Small."));
    thread
        .send_with("Again", TurnOptions::new().model("large"))
        .await
        .unwrap();
    assert_eq!(thread.text(), Some("Large."));
    let unknown = thread
        .send_with("Again", TurnOptions::new().model("huge"))
        .await;
    assert!(matches!(unknown, Err(Error::UnknownModel(_))));
}

#[cfg(feature = "prompts")]
#[tokio::test]
async fn a_prompt_file_gets_each_turns_variables_and_its_models_variant() {
    use onceward::User;
    use onceward::prompt::Prompt;

    let yaml = "system: Help {{ user }}.\ninput: 'Said: {{ message }}'\nvariants:\n  large:\n    system: Serve {{ user }}.";
    let (prompt, model) = (
        Prompt::parse("desk.yaml", yaml, &["user"]).unwrap(),
        saying("Yes."),
    );
    let agent = ReactAgent::new(model.clone())
        .model(Model::new("large", model.clone()))
        .tool(double);
    let desk = catalog(
        agent
            .clone()
            .prompt(prompt.clone(), |turn| Ok(json!({"user": turn.owner()}))),
    )
    .await;
    desk.by(User::new("user-1"))
        .start("agent", "Hi")
        .await
        .unwrap();
    desk.by(User::new("user-2"))
        .start_with("agent", "Hi", TurnOptions::new().model("large"))
        .await
        .unwrap();
    let requests = model.requests();
    assert_eq!(
        [&requests[0].system, &requests[1].system],
        ["Help user-1.", "Serve user-2."]
    );
    assert_eq!(
        (requests[1].last_user_text(), requests[1].tools.len()),
        ("Said: Hi", 1)
    );

    let forgetful = agent.prompt(prompt, |_| Ok(json!({})));
    assert!(
        forgetful
            .clone()
            .system("Help.")
            .check()
            .unwrap_err()
            .to_string()
            .contains("keep one")
    );
    let refused = catalog(forgetful).await.start("agent", "Hi").await;
    assert!(matches!(refused, Err(Error::Build(cause)) if cause.contains("`user`")));
}

#[tokio::test]
async fn limits_end_a_loop() {
    let (by_steps, by_tokens) = (never_done(), never_done());
    let thread = run(ReactAgent::new(by_steps.clone()).tool(double).max_steps(4)).await;
    assert!(thread.failure().unwrap().message.contains("4 steps"));
    let thread = run(ReactAgent::new(by_tokens.clone())
        .tool(double)
        .max_turn_tokens(250))
    .await;
    assert!(thread.failure().unwrap().message.contains("250 tokens"));
    assert_eq!((by_steps.calls(), by_tokens.calls()), (2, 3));
}

#[tokio::test(start_paused = true)]
async fn calls_run_concurrently_up_to_the_limit() {
    #[tool(repeatable)]
    async fn busy(#[bind] running: &AtomicUsize) -> usize {
        let now = running.fetch_add(1, SeqCst) + 1;
        tokio::time::sleep(Duration::from_secs(1)).await;
        running.fetch_sub(1, SeqCst);
        now
    }

    let calls = (0..5).fold(ModelOutput::default(), |reply, _| {
        reply.and_call("busy", json!({}))
    });
    let model = ScriptedModel::new([calls, ModelOutput::text("Over.")]);
    let agent = ReactAgent::new(model).tool(busy.bind(Arc::<AtomicUsize>::default()));
    for (agent, most) in [(agent.clone(), 5), (agent.concurrency(2), 2)] {
        assert_eq!(
            run(agent)
                .await
                .trace()
                .data::<usize>("tools")
                .into_iter()
                .max(),
            Some(most)
        );
    }
}

#[tokio::test]
async fn the_history_budget_leaves_out_old_turns() {
    let model = saying("Noted.");
    let mut thread = run(ReactAgent::new(model.clone()).max_history_tokens(150)).await;
    for word in ["one ", "two "] {
        thread.send(word.repeat(80)).await.unwrap();
    }
    let request = model.requests().pop().unwrap();
    assert_eq!(
        request
            .user_messages()
            .map(|user| &user.text[..3])
            .collect::<Vec<_>>(),
        ["two"]
    );
}

#[tokio::test]
async fn a_summary_is_recorded_and_read_in_place_of_old_turns() {
    let model = saying("Noted.");
    let writer = ScriptedModel::with_errors([
        Err(ModelError::transient("busy")),
        Ok(ModelOutput::text("They counted.")),
    ]);
    let mut thread =
        run(ReactAgent::new(model.clone()).summarize(Summarizer::new(writer.clone(), 150))).await;
    thread.send("one ".repeat(80)).await.unwrap();
    assert_eq!((nodes(&thread), writer.calls()), (vec!["model"], 0));

    assert_eq!(thread.send("two ".repeat(80)).await.unwrap(), State::Failed);
    assert!(thread.wake_at().is_some(), "a worker would try again");
    assert_eq!(thread.resume().await.unwrap(), State::Finished);
    assert_eq!(nodes(&thread), ["summarize", "summarize", "model"]);
    let request = model.requests().pop().unwrap();
    assert!(matches!(&request.messages[0], Message::Note(note) if note.contains("They counted.")));
    assert_eq!(request.user_messages().count(), 1);
}

#[test]
fn faults_are_found_without_a_panic() {
    let agent = ReactAgent::new(saying("")).tool(double);
    assert_eq!(agent.graph().unwrap().outline().nodes.len(), 2);
    assert!(
        agent
            .clone()
            .tool(double)
            .check()
            .unwrap_err()
            .to_string()
            .contains("two tools are named `double`")
    );
    assert!(
        agent
            .model(saying(""))
            .graph()
            .is_err_and(|fault| fault.to_string().contains("`Model::alias`"))
    );
}

#[tokio::test]
#[should_panic(expected = "two models are named `scripted`")]
async fn a_catalog_refuses_a_faulty_agent_at_start_up() {
    catalog(ReactAgent::new(saying("")).model(saying(""))).await;
}
