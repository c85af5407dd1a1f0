//! A charge through restarts, crashes, timeouts and cancels: in both spellings, with a listener and without.

use std::sync::Arc;
use std::time::Duration;

use onceward::model::CallResult;
use onceward::testing::{FakeBank, Fault, Payment, ScriptedModel};
use onceward::trace::{ModelOutput, RequestKind, ToolOutput};
use onceward::{
    Approval, Attempt, Context, EffectError, Question, ReactAgent, State, StepError, Thread, tool,
};
use serde_json::{Value, json};

use super::process::{Deployment, Probe, settle, until};

#[tool(repeatable)]
async fn lookup_order(#[bind] probe: &Probe) -> u64 {
    probe.pass().await;
    5900
}

#[tool(
    effect,
    name = "charge_card",
    key = "charge-{order_id}",
    resend_within = "23h"
)]
async fn gated(
    #[bind] bank: &FakeBank,
    #[bind] probe: &Probe,
    attempt: &Attempt,
    order_id: u32,
) -> Result<Payment, EffectError> {
    probe.pass().await;
    bank.pay(attempt, order_id.into()).await
}

#[tool(
    effect,
    name = "charge_card",
    key = "charge-{order_id}",
    resend_within = "23h",
    timeout = "2s"
)]
async fn impatient(
    #[bind] bank: &FakeBank,
    #[bind] probe: &Probe,
    attempt: &Attempt,
    order_id: u32,
) -> Result<Payment, EffectError> {
    gated::call(bank, probe, attempt, order_id).await
}

#[tool(repeatable, name = "charge_card")]
async fn interrupting(
    #[bind] bank: &FakeBank,
    #[bind] probe: &Probe,
    cx: &Context,
    order_id: u32,
) -> Result<Payment, StepError> {
    let answer: Option<Value> = cx
        .interrupt(Question::new("Charge?").value(order_id))
        .await?;
    if answer != Some(json!({"approved": true})) {
        return Err("Nothing was charged.".into());
    }
    let own_key = Attempt::for_test(&format!("charge-{order_id}"));
    gated::call(bank, probe, &own_key, order_id)
        .await
        .map_err(|error| error.to_string().into())
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Spelling {
    Gate,
    Interrupt,
}

#[derive(Clone, Copy, PartialEq)]
enum Timeout {
    Default,
    Short,
}

struct Billing {
    spelling: Spelling,
    deployment: Deployment,
    model: ScriptedModel,
    bank: FakeBank,
    lookup: Arc<Probe>,
    /// After the approval, and before the bank.
    charge: Arc<Probe>,
}

impl Billing {
    fn new(spelling: Spelling, streamed: bool, timeout: Timeout) -> Self {
        let calls = ModelOutput::call("lookup_order", json!({}))
            .and_call("charge_card", json!({"order_id": 1043}));
        let model = ScriptedModel::new([calls, ModelOutput::text("That is all.")]);
        let bank = FakeBank::remembering_keys(Duration::from_hours(24));
        let (lookup, charge) = (Arc::<Probe>::default(), Arc::<Probe>::default());
        let tool = match (spelling, timeout) {
            (Spelling::Gate, Timeout::Default) => gated
                .bind(bank.clone(), charge.clone())
                .approval(Approval::by_owner()),
            (Spelling::Gate, Timeout::Short) => impatient
                .bind(bank.clone(), charge.clone())
                .approval(Approval::by_owner()),
            (Spelling::Interrupt, Timeout::Default) => {
                interrupting.bind(bank.clone(), charge.clone())
            }
            (Spelling::Interrupt, Timeout::Short) => interrupting
                .bind(bank.clone(), charge.clone())
                .timeout(Duration::from_secs(2)),
        };
        let agent = ReactAgent::new(model.clone())
            .tool(lookup_order.bind(lookup.clone()))
            .tool(tool);
        Self {
            spelling,
            deployment: Deployment::new(agent, streamed),
            model,
            bank,
            lookup,
            charge,
        }
    }

    /// What the model last read of `lookup_order` and of `charge_card`.
    fn told(&self) -> [CallResult; 2] {
        let request = self.model.requests().pop().unwrap();
        let results = request
            .assistant_messages()
            .next()
            .unwrap()
            .calls()
            .map(|(_, result)| result.clone());
        results.collect::<Vec<_>>().try_into().unwrap()
    }

    async fn assert_finishes_with_one_payment(&self, thread: &mut Thread) {
        assert_eq!(settle(thread).await, State::Finished, "{}", thread.trace());
        assert_eq!(
            (
                self.bank.payments().len(),
                self.lookup.runs(),
                self.model.calls()
            ),
            (1, 1, 2)
        );
        assert!(
            self.told()[1].text.contains("charge-1043"),
            "{:?}",
            self.told()
        );
    }

    /// Cancels, and checks that the next turn works and that nothing more is sent. Gives what the model
    /// then reads of the charge.
    async fn cancel(&self, thread: &mut Thread) -> String {
        let before = (self.bank.requests(), self.charge.runs());
        thread.cancel().await.unwrap();
        settle(thread).await;
        assert!(
            thread
                .requests()
                .iter()
                .all(|request| request.kind == RequestKind::Reconcile)
        );
        thread.send("Hello").await.unwrap();
        while thread.text().is_none() {
            settle(thread).await;
        }
        assert_eq!((self.bank.requests(), self.charge.runs()), before);
        let [lookup, charge] = self.told();
        assert_eq!((lookup.text.as_str(), self.lookup.runs()), ("5900", 1));
        charge.text
    }

    async fn assert_cancel_leaves_doubt(&self, thread: &mut Thread) {
        let told = self.cancel(thread).await;
        assert!(
            told.contains("unknown") && told.contains("Do not repeat"),
            "{told}"
        );
        // Only an effect leaves a record that a person can settle.
        if matches!(self.spelling, Spelling::Gate) {
            assert_eq!(thread.requests().len(), 1, "a person is asked");
        }
    }
}

fn in_every_way(timeout: Timeout, test: impl Fn(&Billing) + Sync) {
    std::thread::scope(|scope| {
        for (spelling, streamed) in [Spelling::Gate, Spelling::Interrupt]
            .map(|s| [(s, false), (s, true)])
            .concat()
        {
            let (named, test) = (
                std::thread::Builder::new().name(format!("{spelling:?}, streamed: {streamed}")),
                &test,
            );
            named
                .spawn_scoped(scope, move || {
                    test(&Billing::new(spelling, streamed, timeout))
                })
                .unwrap();
        }
    });
}

async fn pause(thread: &mut Thread) {
    thread.send("Charge order 1043").await.unwrap();
    assert_eq!(settle(thread).await, State::Waiting);
}

async fn answer(thread: &mut Thread, approved: bool) {
    thread
        .answer(thread.requests()[0].id(), json!({"approved": approved}))
        .await
        .unwrap();
}

/// Approves, and returns once the bank has charged. Its reply never comes.
async fn reach_the_bank(billing: &Billing, thread: &mut Thread) {
    billing.bank.fail_next(Fault::Hang);
    pause(thread).await;
    answer(thread, true).await;
    until(|| billing.bank.payments().len() == 1).await;
}

/// Approves, and returns once the tool hangs on its way to the bank.
async fn enter_the_tool(billing: &Billing, thread: &mut Thread) {
    billing.charge.hang_next();
    pause(thread).await;
    answer(thread, true).await;
    until(|| billing.charge.runs() == 1).await;
}

#[test]
fn a_restart_while_paused_keeps_the_request_and_the_finished_sibling() {
    in_every_way(Timeout::Default, |billing| {
        billing.deployment.process(pause);
        billing.deployment.process(async |thread| {
            assert_eq!(
                thread
                    .trace()
                    .by_type::<ToolOutput>()
                    .map(|output| &output.tool)
                    .collect::<Vec<_>>(),
                ["lookup_order"]
            );
            assert_eq!((thread.state(), billing.charge.runs()), (State::Waiting, 0));
            answer(thread, true).await;
            billing.assert_finishes_with_one_payment(thread).await;
            assert_eq!(billing.bank.requests(), 1);
        });
    });
}

#[test]
fn a_decline_charges_nothing_and_the_model_is_told() {
    in_every_way(Timeout::Default, |billing| {
        billing.deployment.process(async |thread| {
            pause(thread).await;
            answer(thread, false).await;
            assert_eq!(settle(thread).await, State::Finished);
            assert_eq!(
                (billing.charge.runs(), billing.told()[1].is_error),
                (0, true)
            );
        });
    });
}

#[test]
fn a_crash_between_the_charge_and_its_record_charges_once() {
    in_every_way(Timeout::Default, |billing| {
        billing
            .deployment
            .process(async |thread| reach_the_bank(billing, thread).await);
        billing
            .deployment
            .process(async |thread| billing.assert_finishes_with_one_payment(thread).await);
        assert_eq!(billing.bank.requests(), 2, "the same key was sent again");
    });
}

#[test]
fn a_crash_during_the_tool_needs_no_second_approval() {
    in_every_way(Timeout::Default, |billing| {
        billing
            .deployment
            .process(async |thread| enter_the_tool(billing, thread).await);
        billing
            .deployment
            .process(async |thread| billing.assert_finishes_with_one_payment(thread).await);
        assert_eq!((billing.charge.runs(), billing.bank.requests()), (2, 1));
    });
}

#[test]
fn a_timeout_is_recovered_for_an_effect_and_told_for_a_repeatable_tool() {
    in_every_way(Timeout::Short, |billing| {
        billing.deployment.process(async |thread| {
            reach_the_bank(billing, thread).await;
            if billing.spelling == Spelling::Gate {
                return billing.assert_finishes_with_one_payment(thread).await;
            }
            assert_eq!(settle(thread).await, State::Finished);
            assert!(billing.told()[1].text.contains("took longer than 2s"));
            assert_eq!(billing.bank.requests(), 1);
        });
    });
}

#[test]
fn a_cancel_while_paused_charges_nothing() {
    in_every_way(Timeout::Default, |billing| {
        billing.deployment.process(pause);
        billing.deployment.process(async |thread| {
            let request = thread.requests()[0].id();
            assert!(
                billing
                    .cancel(thread)
                    .await
                    .contains("cancelled or not run")
            );
            assert!(
                thread
                    .answer(request, json!({"approved": true}))
                    .await
                    .is_err()
            );
        });
        assert_eq!(billing.bank.requests(), 0);
    });
}

#[test]
fn a_cancel_after_a_crash_sends_nothing_again() {
    in_every_way(Timeout::Short, |billing| {
        billing
            .deployment
            .process(async |thread| reach_the_bank(billing, thread).await);
        billing
            .deployment
            .process(async |thread| billing.assert_cancel_leaves_doubt(thread).await);
    });
    in_every_way(Timeout::Short, |billing| {
        billing
            .deployment
            .process(async |thread| enter_the_tool(billing, thread).await);
        billing
            .deployment
            .process(async |thread| billing.assert_cancel_leaves_doubt(thread).await);
    });
}

#[test]
fn a_cancel_of_a_call_that_runs_into_its_timeout_sends_nothing_again() {
    in_every_way(Timeout::Short, |billing| {
        billing.deployment.process(async |thread| {
            reach_the_bank(billing, thread).await;
            billing.assert_cancel_leaves_doubt(thread).await;
        });
    });
    in_every_way(Timeout::Short, |billing| {
        billing.deployment.process(async |thread| {
            enter_the_tool(billing, thread).await;
            billing.assert_cancel_leaves_doubt(thread).await;
        });
    });
}
