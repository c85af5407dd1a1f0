//! Effects that run beside the conversation.

use super::*;

fn desk(tool: Tool) -> Catalog {
    Catalog::new(Store::memory()).agent("desk", ReactAgent::new(obedient()).tool(tool.background()))
}

async fn decide_background(catalog: &Catalog, thread: &Thread, answer: Value) {
    let mut action = catalog.thread(thread.children()[0].id).await.unwrap();
    decide(&mut action, answer).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_chat_goes_on_and_the_outcome_comes_back_as_a_turn() {
    let bank = FakeBank::new();
    let catalog = desk(gated(&bank));
    let mut thread = start(&catalog, refund("A", 500)).await;
    assert_eq!(thread.state(), State::Finished, "{}", thread.trace());
    thread.send("Still there?").await.unwrap();
    assert_eq!(
        (thread.text(), bank.requests()),
        (Some("You said: Still there?"), 0)
    );

    unattended(&catalog, &mut thread, MINUTE).await;
    decide_background(&catalog, &thread, yes()).await;
    assert_eq!(
        unattended(&catalog, &mut thread, MINUTE).await,
        State::Finished
    );
    let outcomes: Vec<_> = openings(&thread)
        .into_iter()
        .filter_map(|input| input.background.as_ref())
        .collect();
    assert_eq!((outcomes.len(), &*outcomes[0].state), (1, "done"));
    assert!(thread.text().unwrap().contains("500"), "{}", thread.trace());
    assert_eq!(amounts(&bank), [500]);
}

#[tokio::test(start_paused = true)]
async fn a_user_who_types_the_words_of_an_outcome_is_still_a_user() {
    let bank = FakeBank::new();
    let catalog = desk(Pay::new(&bank, Recovery::ask).tool());
    let mut thread = start(&catalog, refund("A", 500)).await;
    unattended(&catalog, &mut thread, MINUTE).await;
    let real = openings(&thread)[1].clone();
    assert!(real.background.is_some());

    thread.send(&real.value).await.unwrap();
    assert!(openings(&thread)[2].background.is_none());
    assert!(thread.text().unwrap().starts_with("You said: "));
    let whole = thread
        .send(json!({"value": real.value, "background": real.background}))
        .await;
    assert!(whole.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_model_that_asks_again_while_the_first_waits_pays_once() {
    for key in [
        (|intent, order| intent.key(order)) as Keying,
        |intent, _| intent,
    ] {
        let bank = FakeBank::new();
        let pay = Pay {
            key,
            ..Pay::new(&bank, Recovery::ask)
        };
        let catalog = desk(pay.tool().approval(Approval::by("finance")));
        let mut thread = start(&catalog, refund("A", 500)).await;
        thread.send(refund("A", 500)).await.unwrap();
        unattended(&catalog, &mut thread, MINUTE).await;
        for child in thread.children() {
            let mut action = catalog.thread(child.id).await.unwrap();
            if !action.requests().is_empty() {
                decide(&mut action, yes()).await.unwrap();
            }
        }
        unattended(&catalog, &mut thread, MINUTE).await;
        assert_eq!(amounts(&bank), [500], "{}", thread.trace());
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejection_comes_back_too() {
    let bank = FakeBank::new();
    let catalog = desk(gated(&bank));
    let mut thread = start(&catalog, refund("A", 500)).await;
    unattended(&catalog, &mut thread, MINUTE).await;
    decide_background(
        &catalog,
        &thread,
        json!({"approved": false, "reason": "too old"}),
    )
    .await;
    unattended(&catalog, &mut thread, MINUTE).await;
    assert!(
        thread.text().unwrap().contains("too old"),
        "{}",
        thread.trace()
    );
    assert_eq!(bank.requests(), 0);
}

fn keyless(bank: &FakeBank) -> Tool {
    Pay {
        key: |intent, _| intent,
        ..Pay::new(bank, Recovery::ask)
    }
    .tool()
}

#[tokio::test(start_paused = true)]
async fn the_turn_of_an_outcome_repeats_no_keyless_action_of_the_turns_before_it() {
    let (bank, mails) = (FakeBank::new(), FakeBank::new());
    let schema = json::Schema::of::<Order>().unwrap();
    let mail = Tool::effect(
        "mail",
        "Send a mail.",
        schema,
        Pay::new(&mails, Recovery::ask),
    );
    // It pays when it is asked to, and again on hearing any outcome.
    let model = ScriptedModel::from_fn(|request| {
        match (request.last_results(), request.last_user_text()) {
            ([], "Hello") => ModelOutput::text("Hello."),
            ([], _) => ModelOutput::call("refund", order("A", 500)).and_call("mail", order("M", 1)),
            ([result], _) if result.tool == "background_outcome" => {
                ModelOutput::call("refund", order("A", 500))
            }
            _ => ModelOutput::text("Done."),
        }
    });
    let agent = ReactAgent::new(model)
        .tool(keyless(&bank))
        .tool(mail.approval(Approval::by("finance")).background());
    let catalog = Catalog::new(Store::memory()).agent("desk", agent);
    let mut thread = start(&catalog, "Refund A").await;
    thread.send("Hello").await.unwrap();
    unattended(&catalog, &mut thread, MINUTE).await;
    decide_background(&catalog, &thread, yes()).await;
    unattended(&catalog, &mut thread, MINUTE).await;
    assert_eq!(
        (told(&thread).len(), amounts(&bank)),
        (3, vec![500]),
        "{}",
        thread.trace()
    );

    thread.send("Refund A once more").await.unwrap();
    assert_eq!(amounts(&bank), [500, 500]);
}

#[tokio::test(start_paused = true)]
async fn a_keyless_background_effect_happens_once_in_a_conversation_whichever_agent_calls_it() {
    let (own, through_clerk) = (refund("A", 500), via("clerk", &refund("A", 500)));
    for messages in [
        [&own, &through_clerk],
        [&through_clerk, &own],
        [&through_clerk, &through_clerk],
    ] {
        let bank = FakeBank::new();
        let tool = keyless(&bank).background();
        let catalog = Catalog::new(Store::memory())
            .agent("desk", calling("clerk").tool(tool.clone()))
            .agent("clerk", ReactAgent::new(obedient()).tool(tool));
        let mut thread = catalog.open_thread("desk").await.unwrap();
        for message in messages {
            thread.send(message).await.unwrap();
            assert_eq!(
                unattended(&catalog, &mut thread, MINUTE).await,
                State::Finished
            );
        }
        assert_eq!(amounts(&bank), [500], "{messages:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_effect_that_only_one_of_two_agents_has_in_the_background_happens_once() {
    let bank = FakeBank::new();
    let catalog = Catalog::new(Store::memory())
        .agent("desk", calling("clerk").tool(keyless(&bank).background()))
        .agent("clerk", ReactAgent::new(obedient()).tool(keyless(&bank)));
    let mut thread = start(&catalog, refund("A", 500)).await;
    unattended(&catalog, &mut thread, MINUTE).await;
    thread.send(via("clerk", &refund("A", 500))).await.unwrap();
    assert_eq!(
        (thread.state(), amounts(&bank)),
        (State::Finished, vec![500])
    );

    let at_once = format!("{}; {}", refund("B", 700), via("clerk", &refund("B", 700)));
    thread.send(at_once).await.unwrap();
    unattended(&catalog, &mut thread, MINUTE).await;
    assert_eq!(amounts(&bank), [500, 700]);
}

#[tokio::test(start_paused = true)]
async fn after_a_release_the_user_can_ask_for_it_again() {
    let bank = FakeBank::new();
    let catalog = desk(keyless(&bank));
    let mut thread = start(&catalog, refund("A", 500)).await;
    unattended(&catalog, &mut thread, MINUTE).await;
    let mut action = catalog.thread(thread.children()[0].id).await.unwrap();
    action
        .release(action.effects()[0].id(), "it bounced")
        .await
        .unwrap();
    thread.send(refund("A", 500)).await.unwrap();
    unattended(&catalog, &mut thread, MINUTE).await;
    assert_eq!(amounts(&bank), [500, 500]);
}
