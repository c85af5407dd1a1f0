//! Sub-agents and parallel branches.

use onceward::store::{RequestQuery, ThreadQuery};
use onceward::testing::Fault;
use onceward::trace::{EffectState, Usage};

use super::*;

async fn child_of(catalog: &Catalog, parent: &Thread) -> Thread {
    catalog.thread(parent.children()[0].id).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_child_has_its_parents_owner_and_its_request_is_answered_on_the_root() {
    let bank = FakeBank::new();
    let catalog = desk_and_clerk(&Store::memory(), gated(&bank));
    let customer = catalog.by(User::new("customer-1").in_tenant("shop"));
    let options = TurnOptions::new().metadata(json!({"ticket": 7}));
    let input = via("clerk", &refund("A", 500));
    let mut root = customer.start_with("desk", input, options).await.unwrap();
    assert_eq!(root.state(), State::Waiting, "{}", root.trace());

    let child = child_of(&catalog, &root).await;
    let opened = child.opened();
    assert_eq!((&*opened.owner, &*opened.tenant), ("customer-1", "shop"));
    assert_eq!(child.metadata()["ticket"], 7);
    let request = root.requests()[0].clone();
    assert_eq!(
        (request.id().thread(), root.agent_asking(&request)),
        (child.id(), "clerk")
    );
    let inbox = catalog.requests(RequestQuery::new()).await.unwrap();
    assert_eq!(inbox.items.len(), 1);

    let refused = root.answer(request.id(), yes()).await;
    assert!(matches!(refused, Err(Error::Answer(_))), "{refused:?}");
    let approver = staff("staff-1").in_tenant("shop");
    let state = root
        .answer_as(&approver, request.id(), yes())
        .await
        .unwrap();
    assert_eq!(state, State::Finished, "{}", root.trace());
    assert!(root.text().unwrap().contains("500"), "{}", root.trace());
    assert_eq!((amounts(&bank), root.requests().len()), (vec![500], 0));
}

#[tokio::test(start_paused = true)]
async fn two_children_that_choose_one_keyless_action_pay_once() {
    let bank = FakeBank::new();
    let pay = Pay {
        key: |intent, _| intent,
        ..Pay::new(&bank, Recovery::ask)
    };
    let catalog = desk_and_clerk(&Store::memory(), pay.tool());
    let once = via("clerk", &refund("A", 500));
    let mut root = start(&catalog, format!("{once}; {once}")).await;
    assert_eq!(
        unattended(&catalog, &mut root, MINUTE).await,
        State::Finished
    );
    assert_eq!((root.children().len(), amounts(&bank)), (2, vec![500]));

    // A later turn is a new wish.
    root.send(once).await.unwrap();
    assert_eq!(amounts(&bank), [500, 500]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_reaches_every_descendant_and_an_effect_in_doubt_is_still_settled() {
    let bank = FakeBank::new();
    let pay = Pay::new(&bank, Recovery::ask).tool();
    let gate = Approval::choose(|action, _| {
        Ok((action.args["order"] == "B").then(|| Approval::by("finance")))
    });
    let catalog = Catalog::new(Store::memory())
        .agent("desk", calling("lead"))
        .agent("lead", calling("clerk"))
        .agent(
            "clerk",
            ReactAgent::new(obedient()).tool(pay.approval(gate)),
        );
    bank.fail_next(Fault::LoseReply);
    let branch = |order| via("lead", &via("clerk", &refund(order, 500)));
    let mut root = start(&catalog, format!("{}; {}", branch("A"), branch("B"))).await;
    unattended(&catalog, &mut root, MINUTE).await;
    assert_eq!(root.requests().len(), 2, "{}", root.trace());

    root.cancel().await.unwrap();
    unattended(&catalog, &mut root, MINUTE).await;
    let inbox = catalog
        .requests(RequestQuery::new().state(trace::RequestState::Open))
        .await
        .unwrap();
    assert_eq!(inbox.items.len(), 1, "only the doubt is left");
    let doubt = inbox.items[0].0.id();
    let mut asking = catalog.thread(doubt.thread()).await.unwrap();
    decide(&mut asking, json!({"outcome": "done"}))
        .await
        .unwrap();
    assert_eq!(
        unattended(&catalog, &mut root, MINUTE).await,
        State::Cancelled
    );

    let below = catalog
        .threads(ThreadQuery::new().root(root.id()))
        .await
        .unwrap();
    let states: Vec<State> = below.items.iter().map(|row| row.state).collect();
    assert_eq!(states, [State::Cancelled; 4]);
    asking.refresh().await.unwrap();
    assert_eq!(asking.effects()[0].state(), EffectState::Done);
    assert_eq!(amounts(&bank), [500]);
}

fn fan_out(branches: usize, branch: Graph) -> Catalog {
    let all = ParallelStep::new().each("branch", move |_| 0..branches);
    let join = async |cx: Context| Ok(cx.trace().data::<String>("all").join(","));
    let graph = Graph::starting_at("all")
        .node("all", all)
        .node("join", join)
        .edge("all", "join");
    catalog(graph).agent("branch", AnyInput(branch))
}

fn echo() -> Graph {
    let echo = async |cx: Context| Ok(cx.trace().input::<u32>().ok_or("no input")?.to_string());
    Graph::starting_at("echo").node("echo", echo)
}

#[tokio::test(start_paused = true)]
async fn a_thousand_branches_come_back_in_order_with_ten_times_the_events_of_a_hundred() {
    let mut events = Vec::new();
    for branches in [100, 1000] {
        let root = start(&fan_out(branches, echo()), "Go").await;
        let expected: Vec<String> = (0..branches).map(|index| index.to_string()).collect();
        assert_eq!(root.text(), Some(&*expected.join(",")));
        events.push(root.trace().len());
    }
    assert!(events[1] <= 11 * events[0], "{events:?}");

    let root = start(&fan_out(1001, echo()), "Go").await;
    assert!(
        root.failure()
            .unwrap()
            .message
            .contains("at most 1000 branches")
    );
}

#[tokio::test(start_paused = true)]
async fn a_waiting_parent_and_its_children_hold_no_task() {
    let catalog = fan_out(
        50,
        Graph::starting_at("nap").node("nap", SleepStep::new(HOUR)),
    );
    let mut root = start(&catalog, "Go").await;
    tokio::time::sleep(20 * MINUTE).await;
    assert_eq!(
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks(),
        0
    );
    assert!(catalog.cached_thread(root.id()).is_none());
    assert_eq!(unattended(&catalog, &mut root, HOUR).await, State::Finished);
}

#[tokio::test(start_paused = true)]
async fn a_failed_child_fails_its_parent_until_that_is_resumed() {
    let script = [
        Err(model::ModelError::permanent("no such model")),
        Ok(ModelOutput::text("Found.")),
    ];
    let script = std::sync::Mutex::new(script.into_iter());
    let flaky = ScriptedModel::try_from_fn(move |_| script.lock().unwrap().next().unwrap());
    let catalog = Catalog::new(Store::memory())
        .agent("desk", calling("clerk"))
        .agent("clerk", ReactAgent::new(flaky));
    let mut root = start(&catalog, via("clerk", "Look")).await;
    assert_eq!(root.state(), State::Failed, "{}", root.trace());
    assert_eq!(root.resume().await.unwrap(), State::Finished);
    assert_eq!((root.text(), root.children().len()), (Some("Found."), 1));
}

#[tokio::test(start_paused = true)]
async fn a_childs_tokens_count_for_its_parent() {
    let mut reply = ModelOutput::text("Found.");
    reply.usage = Usage::new(600, 400);
    let catalog = Catalog::new(Store::memory())
        .agent("desk", calling("clerk").max_turn_tokens(500))
        .agent("clerk", ReactAgent::new(ScriptedModel::new([reply])));
    let root = start(&catalog, via("clerk", "Look")).await;
    assert_eq!(
        root.usage()
            .values()
            .map(|usage| usage.output_tokens)
            .sum::<u64>(),
        400
    );
    assert!(
        root.failure().unwrap().message.contains("tokens"),
        "{}",
        root.trace()
    );
}

#[tokio::test(start_paused = true)]
async fn erasure_takes_the_whole_tree_and_a_child_takes_no_message() {
    let bank = FakeBank::new();
    let catalog = desk_and_clerk(&Store::memory(), Pay::new(&bank, Recovery::ask).tool());
    let root = start(&catalog, via("clerk", &refund("A", 500))).await;
    let mut child = child_of(&catalog, &root).await;
    assert!(matches!(
        child.send("Hello").await,
        Err(Error::ChildThread(_))
    ));
    assert!(matches!(
        catalog.delete(child.id()).await,
        Err(Error::ChildThread(_))
    ));

    catalog.delete(root.id()).await.unwrap();
    assert!(matches!(
        catalog.thread(child.id()).await,
        Err(Error::UnknownThread)
    ));
    start(&catalog, via("clerk", &refund("A", 500))).await;
    assert_eq!(amounts(&bank), [500]);
}

#[tokio::test(start_paused = true)]
async fn a_circle_and_an_unknown_name_are_named_and_an_unchecked_circle_ends() {
    let lonely = Catalog::new(Store::memory()).agent("desk", calling("clerk"));
    assert!(
        lonely
            .check_agents()
            .unwrap_err()
            .to_string()
            .contains("clerk")
    );

    let asks = |other: &'static str| {
        let model = ScriptedModel::from_fn(move |request| match request.last_results() {
            [] => ModelOutput::call(other, json!({"input": "Help"})),
            [result, ..] => ModelOutput::text(result.text.clone()),
        });
        ReactAgent::new(model).tool(Tool::agent(other, "Ask for help."))
    };
    let circle = Catalog::new(Store::memory())
        .agent("desk", asks("clerk"))
        .agent("clerk", asks("desk"));
    let fault = circle.check_agents().unwrap_err().to_string();
    assert!(fault.contains("clerk → desk → clerk"), "{fault}");
    let mut root = start(&circle, "Go").await;
    assert_ne!(unattended(&circle, &mut root, MINUTE).await, State::Running);
    assert!(
        circle
            .threads(ThreadQuery::new())
            .await
            .unwrap()
            .items
            .len()
            <= 9
    );
}

#[tokio::test(start_paused = true)]
async fn no_approval_is_taken_below_a_cancel_whose_letter_has_not_come() {
    let bank = FakeBank::new();
    let catalog = Catalog::new(Store::memory())
        .agent("desk", calling("lead"))
        .agent("lead", calling("clerk"))
        .agent("clerk", ReactAgent::new(obedient()).tool(gated(&bank)));
    let root = start(&catalog, via("lead", &via("clerk", &refund("A", 500)))).await;
    let mut asking = catalog
        .thread(root.requests()[0].id().thread())
        .await
        .unwrap();
    // A process without the agents records the cancel, and delivers nothing.
    let mut root = Catalog::new(catalog.store().clone())
        .running(Run::Queue)
        .thread(root.id())
        .await
        .unwrap();
    root.cancel().await.unwrap();
    assert!(matches!(
        refusal(decide(&mut asking, yes()).await),
        AnswerError::Closed
    ));
}

#[tokio::test(start_paused = true)]
async fn a_parent_shows_a_childs_doubt_and_is_not_failed_by_it() {
    let bank = FakeBank::new();
    let catalog = desk_and_clerk(&Store::memory(), Pay::new(&bank, Recovery::ask).tool());
    bank.fail_next(Fault::LoseReply);
    let mut root = start(&catalog, via("clerk", &refund("A", 500))).await;
    assert_ne!(root.state(), State::Failed);
    assert_eq!(
        unattended(&catalog, &mut root, MINUTE).await,
        State::Waiting
    );
    assert!(root.children()[0].in_doubt);
    assert_eq!(
        decide(&mut root, json!({"outcome": "done"})).await.unwrap(),
        State::Finished
    );
    assert!(!root.children()[0].in_doubt);
}
