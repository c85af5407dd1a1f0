//! Effects that follow other effects.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use onceward::testing::{FakeBank, Fault, Payment, ScriptedModel};
use onceward::trace::ModelOutput;
use onceward::{
    Approval, Attempt, Catalog, Done, EffectError, Outcome, ReactAgent, State, StepError, Tool,
    tool,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::process::{Deployment, settle, until};
use super::{catalog, nodes, run};

type Outbox = Arc<Mutex<Vec<String>>>;

#[tool(effect, key = "charge-{order}", look_up = find)]
async fn charge(
    #[bind] bank: &FakeBank,
    attempt: &Attempt,
    order: u64,
) -> Result<Payment, EffectError> {
    bank.pay(attempt, order * 100).await
}

async fn find(bank: &FakeBank, attempt: &Attempt) -> Result<Option<Payment>, StepError> {
    Ok(bank.find(attempt))
}

#[tool(effect)]
async fn mail(#[bind] outbox: Outbox, text: String) -> Result<String, EffectError> {
    outbox.lock().push(text);
    Ok("mail-1".to_owned())
}

#[tool(effect)]
async fn archive(#[bind] outbox: Outbox, text: String) -> Result<String, EffectError> {
    mail::call(outbox, format!("archived {text}")).await
}

fn receipt(done: &Done<'_>) -> Result<Value, StepError> {
    let (key, order, cents) = (
        &done.action.key,
        &done.action.args["order"],
        &done.data["amount_cents"],
    );
    Ok(json!({"text": format!("{} {key} {order} {cents}", done.turn.owner())}))
}

fn charging(orders: &[u64]) -> ScriptedModel {
    let calls = orders.iter().fold(ModelOutput::default(), |reply, order| {
        reply.and_call("charge", json!({"order": order}))
    });
    ScriptedModel::new([calls, ModelOutput::text("Charged.")])
}

fn shop(model: ScriptedModel) -> (ReactAgent, FakeBank, Outbox) {
    let (bank, outbox) = (FakeBank::new(), Outbox::default());
    (
        ReactAgent::new(model).tool(charge.bind(bank.clone())),
        bank,
        outbox,
    )
}

#[tokio::test]
async fn follow_ups_chain_and_the_model_sees_none() {
    let model = charging(&[7]);
    let (agent, _, outbox) = shop(model.clone());
    let agent = agent
        .follow_up("mail", archive.bind(outbox.clone()), |done| {
            Ok(json!({"text": done.data}))
        })
        .follow_up("charge", mail.bind(outbox.clone()), receipt);
    let thread = run(agent).await;
    assert_eq!(*outbox.lock(), ["local charge-7 7 700", "archived mail-1"]);
    let mut nodes = nodes(&thread);
    nodes.dedup();
    assert_eq!(
        nodes,
        [
            "model",
            "tools",
            "follow_up",
            "follow_up_tools",
            "follow_up",
            "follow_up_tools",
            "model"
        ]
    );
    let request = model.requests().pop().unwrap();
    assert_eq!(
        (request.tools.len(), request.messages.len(), thread.text()),
        (1, 2, Some("Charged."))
    );
}

#[tokio::test]
async fn only_a_done_effect_is_followed_and_only_once() {
    let (agent, bank, outbox) = shop(charging(&[1, 2, 2, 3]));
    let catalog = catalog(agent.concurrency(1).follow_up(
        "charge",
        mail.bind(outbox.clone()),
        receipt,
    ))
    .await;
    bank.fail_next(Fault::Decline);
    catalog.start("agent", "Go").await.unwrap();
    assert_eq!(
        *outbox.lock(),
        ["local charge-2 2 200", "local charge-3 3 300"]
    );

    let again = catalog.start("agent", "Go").await.unwrap();
    assert_eq!(
        again.trace().effect("tools").unwrap().outcome,
        Outcome::AlreadyDone
    );
    assert_eq!(outbox.lock()[2..], ["local charge-1 1 100"]);
}

#[tokio::test]
async fn the_model_cannot_call_a_follow_up() {
    let model = ScriptedModel::new([
        ModelOutput::call("mail", json!({"text": "Hi"})),
        ModelOutput::text("No."),
    ]);
    let (agent, _, outbox) = shop(model);
    let thread = run(agent.follow_up("charge", mail.bind(outbox.clone()), receipt)).await;
    assert_eq!((thread.state(), outbox.lock().len()), (State::Finished, 0));
}

#[test]
fn a_crash_before_the_follow_up_loses_nothing() {
    let (agent, bank, outbox) = shop(charging(&[7]));
    let is_down = Arc::new(AtomicBool::new(true));
    let flaky = {
        let is_down = is_down.clone();
        move |done: &Done<'_>| {
            if is_down.load(SeqCst) {
                Err("down".into())
            } else {
                receipt(done)
            }
        }
    };
    let deployment = Deployment::new(
        agent.follow_up("charge", mail.bind(outbox.clone()), flaky),
        false,
    );
    bank.fail_next(Fault::Hang);
    deployment.process(async |thread| {
        thread.send("Go").await.unwrap();
        until(|| bank.requests() == 1).await;
    });
    deployment.process(async |thread| {
        while thread.trace().of_node("follow_up").next().is_none() {
            thread.resume().await.unwrap();
        }
    });
    assert_eq!(outbox.lock().len(), 0);
    is_down.store(false, SeqCst);
    deployment.process(async |thread| assert_eq!(settle(thread).await, State::Finished));
    assert_eq!(
        (bank.requests(), &*outbox.lock()),
        (1, &vec!["local charge-7 7 700".to_owned()])
    );
}

#[tokio::test]
async fn bad_arguments_fail_the_thread_until_a_deploy_mends_them() {
    let (agent, bank, outbox) = shop(charging(&[7]));
    let broken = catalog(
        agent
            .clone()
            .follow_up("charge", mail.bind(outbox.clone()), |_| Ok(json!({}))),
    )
    .await;
    let thread = broken.start("agent", "Go").await.unwrap();
    assert!(
        thread
            .failure()
            .unwrap()
            .message
            .contains("the follow-up `mail` are not valid")
    );

    let mended = agent.follow_up("charge", mail.bind(outbox.clone()), receipt);
    let mended = Catalog::new(broken.store().clone()).agent("agent", mended);
    assert_eq!(
        mended
            .thread(thread.id())
            .await
            .unwrap()
            .resume()
            .await
            .unwrap(),
        State::Finished
    );
    assert_eq!((bank.requests(), outbox.lock().len()), (1, 1));
}

#[tokio::test]
async fn a_follow_up_can_have_a_gate() {
    let (agent, _, outbox) = shop(charging(&[7]));
    let mut thread = run(agent.follow_up(
        "charge",
        mail.bind(outbox.clone()).approval(Approval::by_owner()),
        receipt,
    ))
    .await;
    assert_eq!((thread.state(), outbox.lock().len()), (State::Waiting, 0));
    thread
        .answer(thread.requests()[0].id(), json!({"approved": true}))
        .await
        .unwrap();
    assert_eq!((thread.state(), outbox.lock().len()), (State::Finished, 1));
}

#[test]
fn follow_ups_that_cannot_work_are_refused_at_start_up() {
    #[tool(repeatable)]
    async fn read() {}

    let (agent, _, outbox) = shop(charging(&[]));
    let (mailer, archiver) = (mail.bind(outbox.clone()), archive.bind(outbox));
    let check = |follow_ups: &[(&str, &Tool)]| {
        let add = |agent: ReactAgent, (after, tool): &(&str, &Tool)| {
            agent.follow_up(after, (*tool).clone(), receipt)
        };
        follow_ups
            .iter()
            .fold(agent.clone().tool(read), add)
            .check()
            .map_err(|fault| fault.to_string())
    };
    let gated = mailer.clone().approval(Approval::by_owner());
    for (follow_ups, fault) in [
        (
            vec![("chrage", &mailer)],
            "`chrage`, which is no effect tool",
        ),
        (vec![("read", &mailer)], "`read`, which is no effect tool"),
        (vec![("charge", &read.into())], "declare it as an effect"),
        (
            vec![("mail", &archiver), ("archive", &mailer)],
            "break the circle",
        ),
        (
            vec![
                ("charge", &mailer),
                ("charge", &archiver),
                ("archive", &gated),
            ],
            "two follow-ups are named `mail`",
        ),
    ] {
        assert!(check(&follow_ups).unwrap_err().contains(fault), "{fault}");
    }
    assert_eq!(
        check(&[
            ("charge", &mailer),
            ("charge", &archiver),
            ("archive", &mailer)
        ]),
        Ok(())
    );
}
