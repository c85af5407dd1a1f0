//! The crash test finds what it should, and nothing else.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use onceward::testing::{CrashTest, FakeBank, FakeService, Fault, Payment, ScriptedModel};
use onceward::trace::ModelOutput;
use onceward::*;
use serde_json::json;

#[path = "../../examples/charge_card"]
#[allow(clippy::duplicate_mod, dead_code, reason = "the example, as it is")]
mod charge_card {
    pub(super) mod agent;
    pub(super) mod shop;
    pub(super) mod stand_in;
}

#[path = "../../examples/refund_desk"]
#[allow(clippy::duplicate_mod, dead_code, reason = "the example, as it is")]
mod refund_desk {
    pub(super) mod agent;
    pub(super) mod bank;
    pub(super) mod stand_in;
}

const DAY: Duration = Duration::from_hours(24);
const PAYMENT: &str = "pay 4500 cents for P-2041";

struct Pay(FakeBank, fn() -> Recovery<Pay>);

impl Effect for Pay {
    type Args = u64;
    type Output = Payment;

    async fn intend(&self, _: &Context) -> Result<Intent<u64>, StepError> {
        Ok(Intent::new(4500).key("P-2041"))
    }

    async fn perform(&self, cents: u64, attempt: &Attempt) -> Result<Payment, EffectError> {
        let paid = self.0.pay(attempt, cents).await;
        tokio::task::yield_now().await;
        paid
    }

    fn recovery(&self) -> Recovery<Self> {
        self.1()
    }
}

impl LookUp for Pay {
    async fn look_up(&self, _: u64, attempt: &Attempt) -> Result<Found<Payment>, StepError> {
        Ok(self.0.find(attempt).into())
    }
}

/// It waits for days, and needs the bank's receipt at its end.
fn desk(bank: &FakeBank, recovery: fn() -> Recovery<Pay>) -> Graph {
    let confirm = async |cx: Context| {
        let receipt = cx
            .trace()
            .effect("pay")
            .and_then(|result| result.data::<Payment>());
        Ok(receipt
            .ok_or(StepError::permanent("there is no receipt"))?
            .key)
    };
    let gate = Approval::by("finance").quorum(2).expires(DAY);
    Graph::starting_at("wait")
        .node("wait", SleepStep::new(3 * DAY))
        .node(
            "pay",
            EffectStep::new(Pay(bank.clone(), recovery)).approval(gate),
        )
        .node("confirm", confirm)
        .edge("wait", "pay")
        .edge("pay", "confirm")
}

fn refund(bank: fn() -> FakeBank, recovery: fn() -> Recovery<Pay>) -> CrashTest<FakeBank> {
    CrashTest::new(bank, move |bank| desk(bank, recovery))
        .send("Refund P-2041")
        .approve()
        .approve()
}

/// A plain step that pays under this key, if it is given one.
fn careless(bank: &FakeBank, key: impl Fn() -> Option<String> + Send + Sync + 'static) -> Graph {
    let bank = bank.clone();
    Graph::starting_at("pay").node("pay", move |_: Context| {
        let (bank, key) = (bank.clone(), key());
        async move {
            if let Some(key) = key {
                bank.pay(&Attempt::for_test(&key), 4500)
                    .await
                    .map_err(StepError::permanent)?;
            }
            Ok("Paid.")
        }
    })
}

#[tokio::test]
async fn a_payment_in_a_plain_step_is_caught_and_shown_with_its_trace() {
    let agent = |bank: &FakeBank| careless(bank, || Some("P-2041".to_owned()));
    let report = CrashTest::new(FakeBank::new, agent)
        .send("Refund")
        .run()
        .await
        .unwrap_err();
    assert_eq!(report.duplicates(), [PAYMENT]);
    let expected = format!(
        "After a crash just before event 2 was committed, the service got 2 calls, and 1 without a crash.\n  \
         2 times: {PAYMENT}\n    0 Opened\n    1 Input\n    -- crash --\n    2 ModelOutput pay\n    3 Finished\n"
    );
    assert!(format!("{report:?}").contains(&expected), "{report}");
}

#[tokio::test]
async fn a_flag_in_the_agents_memory_does_not_hide_it() {
    let agent = |bank: &FakeBank| {
        let paid = AtomicBool::new(false);
        careless(bank, move || {
            (!paid.swap(true, SeqCst)).then(|| "P-2041".to_owned())
        })
    };
    let report = CrashTest::new(FakeBank::new, agent)
        .send("Refund")
        .run()
        .await
        .unwrap_err();
    assert_eq!(report.duplicates(), [PAYMENT]);
}

#[tokio::test]
async fn a_fresh_id_in_each_call_does_not_hide_it() {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let agent = |bank: &FakeBank| careless(bank, || Some(NEXT.fetch_add(1, SeqCst).to_string()));
    let test = CrashTest::new(|| FakeBank::remembering_keys(DAY), agent);
    assert_eq!(
        test.send("Refund")
            .run()
            .await
            .unwrap_err()
            .duplicates()
            .len(),
        2
    );
}

#[tokio::test]
async fn a_payment_in_a_repeatable_tool_is_caught() {
    /// Pay.
    #[tool(repeatable)]
    async fn pay(#[bind] bank: &FakeBank) -> Result<Payment, StepError> {
        bank.pay(&Attempt::for_test("P-2041"), 4500)
            .await
            .map_err(StepError::permanent)
    }
    let agent = |bank: &FakeBank| {
        let model = ScriptedModel::new([
            ModelOutput::call("pay", json!({})),
            ModelOutput::text("Paid."),
        ]);
        ReactAgent::new(model).tool(pay.bind(bank.clone()))
    };
    let report = CrashTest::new(FakeBank::new, agent)
        .send("Refund")
        .run()
        .await
        .unwrap_err();
    assert_eq!(report.duplicates(), [PAYMENT]);
}

#[tokio::test]
async fn a_recovery_that_the_service_does_not_keep_to_is_caught() {
    let report = refund(FakeBank::new, || Recovery::ask().resend_within(DAY))
        .run()
        .await
        .unwrap_err();
    assert_eq!(report.duplicates(), [PAYMENT]);
    assert!(
        report.to_string().contains("in the work that leads to"),
        "{report}"
    );
}

#[tokio::test]
async fn each_row_of_the_promise_passes() {
    let remembering = || FakeBank::remembering_keys(DAY);
    let flaky = || {
        let bank = FakeBank::new();
        [Fault::Busy, Fault::LoseReply]
            .into_iter()
            .for_each(|fault| bank.fail_next(fault));
        bank
    };
    for test in [
        refund(FakeBank::new, Recovery::ask),
        refund(FakeBank::new, Recovery::look_up),
        refund(remembering, || Recovery::ask().resend_within(DAY)),
        refund(flaky, || Recovery::look_up().settle(DAY)),
    ] {
        assert!(test.run().await.unwrap() >= 12);
    }
}

#[tokio::test]
async fn a_call_that_the_conversation_makes_twice_is_no_duplicate() {
    struct Mail(FakeBank);
    impl Effect for Mail {
        type Args = u64;
        type Output = Payment;

        async fn intend(&self, _: &Context) -> Result<Intent<u64>, StepError> {
            Ok(Intent::new(85))
        }

        async fn perform(&self, cents: u64, _: &Attempt) -> Result<Payment, EffectError> {
            self.0.pay(&Attempt::for_test("postage"), cents).await
        }
    }
    let agent = |bank: &FakeBank| {
        Graph::starting_at("mail").node("mail", EffectStep::new(Mail(bank.clone())))
    };
    CrashTest::new(FakeBank::new, agent)
        .send("One")
        .send("Two")
        .run()
        .await
        .unwrap();
}

#[tokio::test]
async fn a_turn_that_rests_on_lost_memory_is_caught() {
    let agent = |_: &FakeBank| {
        let looked_up = Arc::new(AtomicBool::new(false));
        let seen = looked_up.clone();
        let look_up = move |_: Context| {
            looked_up.store(true, SeqCst);
            std::future::ready(Ok("Found."))
        };
        let finish = move |_: Context| {
            std::future::ready(
                seen.load(SeqCst)
                    .then_some(())
                    .ok_or(StepError::permanent("no order")),
            )
        };
        let graph = Graph::starting_at("look")
            .node("look", look_up)
            .node("ask", RequestStep::approval::<bool>());
        graph
            .node("finish", finish)
            .edge("look", "ask")
            .edge("ask", "finish")
    };
    let report = CrashTest::new(FakeBank::new, agent)
        .send("Go")
        .approve()
        .run()
        .await
        .unwrap_err();
    assert!(report.duplicates().is_empty());
    assert!(
        report
            .to_string()
            .contains("was committed, the thread failed: no order"),
        "{report}"
    );
}

#[tokio::test]
async fn resources_and_the_owner_come_from_the_catalog() {
    let greet = async |cx: Context| match (cx.turn().resources::<u32>()?, cx.turn().tenant()) {
        (7, "acme") => Ok("Hello."),
        _ => Err(StepError::permanent("a stranger")),
    };
    let agent = move |_: &FakeBank| {
        Graph::starting_at("ask")
            .node("ask", RequestStep::approval::<bool>())
            .node("greet", greet)
            .edge("ask", "greet")
    };
    let setup = |catalog: Catalog, _: &FakeBank| {
        catalog
            .resources(async |_| Ok(7_u32))
            .by(User::new("customer-1").in_tenant("acme"))
    };
    CrashTest::new(FakeBank::new, agent)
        .catalog(setup)
        .send("Hi")
        .answer(true)
        .run()
        .await
        .unwrap();
}

#[tokio::test]
async fn a_conversation_that_does_not_fit_the_agent_fails_and_says_why() {
    let test = || CrashTest::new(FakeBank::new, |bank| desk(bank, Recovery::ask));
    for (test, expected) in [
        (test(), "the conversation is empty"),
        (test().approve(), "must begin with `send`"),
        (test().send("Refund").approve(), "a request is still open"),
        (
            test().send("Refund").answer("yes"),
            "line 2 of the conversation was refused",
        ),
        (
            test().send("Refund").approve().approve().approve(),
            "line 4 of the conversation is an answer",
        ),
    ] {
        let report = test.run().await.unwrap_err().to_string();
        assert!(
            report.contains("With no crash") && report.contains(expected),
            "{report}"
        );
    }
}

impl FakeService for charge_card::shop::Shop {
    async fn calls(&self) -> Vec<String> {
        self.charges()
            .await
            .iter()
            .map(|charge| format!("{} {}", charge.order_id, charge.charged_cents))
            .collect()
    }
}

#[tokio::test]
async fn the_charge_card_example_passes() {
    use charge_card::{agent, shop::Shop, stand_in::StandIn};
    for agent in [agent::with_gate, agent::with_interrupt] {
        let test = CrashTest::new(Shop::default, move |shop| {
            agent(Model::new("stand-in", StandIn), shop.clone())
        });
        assert!(
            test.send("Charge order 1043")
                .answer(json!({"approved": true}))
                .run()
                .await
                .unwrap()
                >= 10
        );
    }
}

struct Sandbox(tempfile::TempDir);

impl Sandbox {
    fn bank(&self) -> refund_desk::bank::Bank {
        refund_desk::bank::Bank {
            books: self.0.path().join("books"),
            crash: false,
        }
    }
}

impl FakeService for Sandbox {
    async fn calls(&self) -> Vec<String> {
        self.bank()
            .payments()
            .unwrap()
            .into_iter()
            .map(|receipt| receipt.reference)
            .collect()
    }
}

#[tokio::test]
async fn the_refund_desk_example_passes() {
    use refund_desk::{agent::refund_desk, stand_in::StandIn};
    let agent = |sandbox: &Sandbox| refund_desk(Model::new("stand-in", StandIn), sandbox.bank());
    let test = CrashTest::new(|| Sandbox(tempfile::tempdir().unwrap()), agent);
    let test = test
        .send("Refund 45 euros for P-2041 and 12 euros for P-2042")
        .approve()
        .approve();
    assert!(test.run().await.unwrap() >= 16);
}
