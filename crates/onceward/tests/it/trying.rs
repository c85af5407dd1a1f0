//! Test cases and replays of agents that are written in Rust.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use onceward::action::{Actions, Submission};
use onceward::json::Schema;
use onceward::testing::{
    Case, CaseReport, CaseTest, DifferenceKind, Replay, Replayed, ScriptedModel,
};
use onceward::trace::ModelOutput;
use onceward::{
    Approval, Attempt, Catalog, Context, Effect, EffectError, Found, Intent, LookUp, ReactAgent,
    Recovery, State, StepError, Store, Thread, Tool, User,
};
use serde_json::{Value, json};

/// Counts every call of an author's code that would reach a service.
#[derive(Clone, Default)]
struct World(Arc<AtomicU32>);

impl World {
    fn reach(&self) -> Value {
        self.0.fetch_add(1, SeqCst);
        json!({"id": "7", "total": 9000})
    }

    fn calls(&self) -> u32 {
        self.0.load(SeqCst)
    }
}

impl Effect for World {
    type Args = Value;
    type Output = Value;

    async fn intend(&self, cx: &Context) -> Result<Intent<Value>, StepError> {
        let order: Value = cx
            .fact("order", &["order"], async { Ok(self.reach()) })
            .await?;
        let intent = Intent::new(cx.args()?).key(format!("for-{}", order["id"]));
        Ok(intent.facts(json!({"order": order})))
    }

    async fn perform(&self, _: Value, _: &Attempt) -> Result<Value, EffectError> {
        Ok(self.reach())
    }

    fn recovery(&self) -> Recovery<Self> {
        Recovery::look_up().look_up_first()
    }
}

impl LookUp for World {
    async fn look_up(&self, _: Value, _: &Attempt) -> Result<Found<Value>, StepError> {
        self.reach();
        Ok(Found::Absent)
    }
}

fn any() -> Schema {
    Schema::new(json!({"type": "object"})).unwrap()
}

fn gated(name: &str, world: &World) -> Tool {
    Tool::effect(name, "", any(), world.clone()).approval(Approval::by("finance"))
}

/// `triage` asks `research`, which pays for a report. It then hands over to `billing`, which refunds in the background.
fn company(store: &Store, world: &World, cents: u64) -> Catalog {
    let order = json!({"order": "7"});
    let triage = ScriptedModel::new([
        ModelOutput::call("research", json!({"input": "Order 7?"})),
        ModelOutput::call("transfer_to_billing", json!({})),
    ]);
    let research = ScriptedModel::new([
        ModelOutput::call("lookup", order.clone()).and_call("buy_report", order),
        ModelOutput::text("It was lost."),
    ]);
    let billing =
        ScriptedModel::from_fn(move |request| match request.assistant_messages().count() {
            2 => ModelOutput::call("refund", json!({"order": "7", "cents": cents})),
            3 => ModelOutput::text("It is on its way."),
            _ => ModelOutput::text("Refunded."),
        });
    let (for_tool, for_facts, observer) = (world.clone(), world.clone(), world.clone());
    let lookup = move |_: Context| std::future::ready(Ok(for_tool.reach()));
    let triage = ReactAgent::new(triage)
        .facts(move |_| std::future::ready(Ok(for_facts.reach())))
        .tool(Tool::agent("research", ""))
        .handoff("billing", "");
    let research = ReactAgent::new(research)
        .tool(Tool::repeatable("lookup", "", any(), lookup))
        .tool(gated("buy_report", world));
    let billing = ReactAgent::new(billing).tool(gated("refund", world).background());
    Catalog::new(store.clone())
        .observe(move |_, _, _| drop(observer.reach()))
        .agent("triage", triage)
        .agent("research", research)
        .agent("billing", billing)
}

async fn record(catalog: &Catalog) -> Thread {
    let finance = User::new("finance-1").role("finance");
    let mut thread = catalog.start("triage", "Where is order 7?").await.unwrap();
    let report = thread.requests()[0].id();
    let yes = json!({"approved": true});
    thread.answer_as(&finance, report, &yes).await.unwrap();
    thread
        .wait_until(|now| now.state() == State::Finished)
        .await
        .unwrap();
    let background = thread.children().pop().unwrap().id;
    let mut action = catalog.thread(background).await.unwrap();
    action.wait().await.unwrap();
    let refund = action.requests()[0].id();
    action.answer_as(&finance, refund, &yes).await.unwrap();
    thread
        .wait_until(|now| now.text() == Some("Refunded."))
        .await
        .unwrap();
    catalog.shutdown().await;
    thread
}

async fn run(test: CaseTest, yaml: &str) -> CaseReport {
    let cases = Case::parse("case.yaml", yaml).unwrap_or_else(|fault| panic!("{fault}\n{yaml}"));
    test.run(&cases[0]).await
}

async fn only(replay: Replay) -> Replayed {
    let mut replays = replay.run();
    let replayed = replays.next().await.unwrap().unwrap();
    assert!(replays.next().await.unwrap().is_none());
    replayed
}

const WHOLE_COMPANY: &str = "
agent: triage
agent_facts: { triage: { returns: { tier: gold } } }
facts: { order: { returns: { id: '7' } } }
tools:
  lookup: { returns: lost }
  buy_report: { returns: {} }
  refund: { returns: {} }
steps:
  - user: Where is order 7?
    model:
      - { call: research, args: { input: Order 7? } }
      - { agent: research, calls: [{ call: lookup }, { call: buy_report }] }
      - { agent: research, say: It was lost. }
      - { call: transfer_to_billing }
      - { agent: billing, call: refund, args: { order: '7', cents: 9000 } }
      - It is on its way.
    people: { tool: buy_report, answer: approve }
    expect: { asked: [buy_report, refund], sent: buy_report, agent: billing, not_said: lost }
  - people: approve
    model: Refunded.
    expect: { sent: refund, said: refunded, state: finished }
";

#[tokio::test]
async fn a_case_plays_several_agents_and_enters_no_tool() {
    let world = World::default();
    let catalog = company(&Store::memory(), &world, 9000);
    let report = run(CaseTest::new(&catalog).crash(), WHOLE_COMPANY).await;
    assert!(report.passed && report.crashes > 30, "{report}");
    let report = run(CaseTest::new(&catalog).repeat(2), WHOLE_COMPANY).await;
    assert!(report.passed, "{report}");

    for (gone, lack) in [
        ("agent_facts:", "the facts of the agent"),
        ("facts:", "the fact \"order\""),
        ("  lookup:", "the tool lookup"),
        ("  refund:", "the effect refund"),
    ] {
        let kept = WHOLE_COMPANY.lines().filter(|line| !line.starts_with(gone));
        let report = run(CaseTest::new(&catalog), &Vec::from_iter(kept).join("\n")).await;
        assert!(
            !report.passed && report.to_string().contains(lack),
            "{report}"
        );
    }
    assert_eq!(world.calls(), 0);
    let stored = catalog.threads(Default::default()).await.unwrap();
    assert!(stored.items.is_empty());
}

#[tokio::test]
async fn a_replay_follows_several_agents_and_enters_no_tool() {
    let store = Store::memory();
    let thread = record(&company(&store, &World::default(), 9000)).await;

    let world = World::default();
    let same = company(&store, &world, 9000);
    for replay in [Replay::new(&same), Replay::new(&same).recorded_model()] {
        let replayed = only(replay).await;
        assert!(
            replayed.differences.is_empty() && replayed.stopped.is_none(),
            "{replayed}"
        );
    }
    let saved = Replay::new(&same).to_case(thread.id()).await.unwrap();
    let report = run(CaseTest::new(&same), &saved).await;
    assert!(report.passed, "{report}\n{saved}");

    let replayed = only(Replay::new(&company(&store, &world, 4500))).await;
    let [refund] = &replayed.differences[..] else {
        panic!("{replayed}");
    };
    assert_eq!(refund.kind, DifferenceKind::Action);
    assert_eq!(refund.now["args"]["cents"], 4500);
    assert_eq!(refund.now["fate"], "put before a person");
    assert_eq!(world.calls(), 0);
}

#[tokio::test]
async fn an_action_is_replayed_with_its_edit_its_rejection_and_its_retry() {
    let world = World::default();
    let schema = json!({"type": "object", "properties": {"cents": {"type": "integer"}}});
    let refund = Tool::effect("refund", "", Schema::new(schema).unwrap(), world.clone());
    let refund = refund.approval(Approval::by("finance").editable(["cents"]));
    let catalog = Catalog::new(Store::memory());
    let catalog = catalog.actions(Actions::new().tool(refund)).unwrap();
    let finance = catalog.by(User::new("finance-1").role("finance"));
    let call = Submission::new("refund", json!({"order": "7", "cents": 900}));
    let mut action = catalog.submit(call).await.unwrap();
    for answer in [
        json!({"approved": false, "reason": "Too much."}),
        json!({"approved": true, "args": {"cents": 500}}),
    ] {
        if action.is_over() {
            action.retry().await.unwrap();
        }
        let mut thread = finance.thread(action.thread().id()).await.unwrap();
        thread
            .answer(action.requests()[0].id(), answer)
            .await
            .unwrap();
        action.refresh().await.unwrap();
    }
    let calls = world.calls();

    let replayed = only(Replay::new(&catalog)).await;
    assert!(
        replayed.differences.is_empty() && replayed.stopped.is_none(),
        "{replayed}"
    );
    let saved = Replay::new(&catalog)
        .to_case(action.thread().id())
        .await
        .unwrap();
    assert!(saved.contains(r#"edit: {"cents": 500}"#), "{saved}");
    let report = run(CaseTest::new(&catalog).crash(), &saved).await;
    assert!(report.passed, "{report}\n{saved}");
    assert_eq!(world.calls(), calls);
}

/// Its key is new each time that its `intend` runs.
struct Restless(AtomicU32);

impl Effect for Restless {
    type Args = u32;
    type Output = ();

    async fn intend(&self, cx: &Context) -> Result<Intent<u32>, StepError> {
        assert!(cx.turn().is_trial());
        Ok(Intent::new(self.0.fetch_add(1, SeqCst)))
    }

    async fn perform(&self, _: u32, _: &Attempt) -> Result<(), EffectError> {
        unreachable!()
    }
}

#[tokio::test]
async fn a_crash_shows_an_intend_that_is_not_safe_to_repeat() {
    let case = "
action: { tool: pay }
tools: { pay: { returns: null } }
expect: { sent: { tool: pay, args: 0 } }
";
    let catalog = || {
        let pay = Tool::effect("pay", "", any(), Restless(AtomicU32::new(0)));
        Catalog::new(Store::memory())
            .actions(Actions::new().tool(pay))
            .unwrap()
    };
    assert!(run(CaseTest::new(&catalog()), case).await.passed);
    let report = run(CaseTest::new(&catalog()).crash(), case).await;
    assert!(
        !report.passed && report.to_string().contains("after a crash"),
        "{report}"
    );
}

#[tokio::test]
async fn people_and_time_do_what_the_case_says() {
    let expiring = Approval::by("finance")
        .quorum(2)
        .expires(std::time::Duration::from_secs(3600));
    let refund = Tool::effect("refund", "", any(), World::default()).approval(expiring);
    let catalog = Catalog::new(Store::memory());
    let catalog = catalog.actions(Actions::new().tool(refund)).unwrap();
    let start = "facts: { order: { returns: { id: 7 } } }\nsteps:\n- action: { tool: refund }\n";
    for rest in [
        "  expect: { state: waiting, asked: { quorum: 2 } }",
        "  people: expire\n  expect: { state: expired, sent: [] }",
        "- after: 2h\n  expect: { state: expired }",
        "  people: { answer: reject, reason: Fraud }\n  expect: { state: rejected, said: fraud }",
        "  people: approve\n  tools: { refund: { refused: Closed } }\n  expect: { state: refused }",
        "  people: approve\n  tools: { refund: { pending: true } }\n  expect: { state: pending }",
        "  cancel: true\n  expect: { state: cancelled }",
        "earlier: { kind: refund, key: for-7, args: {} }\nexpect: { state: already_done, asked: [] }",
        "earlier: { kind: refund, key: for-7 }\nexpect: { state: conflict }",
    ] {
        let report = run(CaseTest::new(&catalog), &format!("{start}{rest}")).await;
        assert!(report.passed, "{rest}\n{report}");
    }
}

#[tokio::test]
async fn a_pass_rate_lets_some_runs_fail() {
    let runs = AtomicU32::new(0);
    let moody = ScriptedModel::from_fn(move |_| match runs.fetch_add(1, SeqCst) % 4 {
        0 => ModelOutput::text("Go away."),
        _ => ModelOutput::text("Hello."),
    });
    let catalog = Catalog::new(Store::memory()).agent("desk", ReactAgent::new(moody));
    for (rate, passed) in [(0.75, true), (0.8, false)] {
        let test = CaseTest::new(&catalog).repeat(4).pass_rate(rate);
        let report = run(test, "user: Hi\nexpect: { said: hello }").await;
        assert_eq!((report.passed, report.passes), (passed, 3));
    }
}
