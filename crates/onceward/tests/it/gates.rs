//! Gates: an answer reaches the action that it was given for, and no other.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use onceward::testing::{FakeBank, ScriptedModel};
use onceward::trace::{ModelOutput, RequestId, RequestState};
use onceward::*;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::desk::*;

fn yes() -> Value {
    json!({"approved": true})
}

fn refund(id: &str, cents: u64) -> (&'static str, Value) {
    ("refund", order(id, cents))
}

fn gated(bank: &FakeBank, approval: Approval, model: &ScriptedModel) -> Graph {
    tool_loop(
        model,
        [Pay::new(bank, Recovery::ask).tool().approval(approval)],
    )
}

async fn waiting(approval: Approval, replies: &[&[(&str, Value)]]) -> (FakeBank, Catalog, Thread) {
    let bank = FakeBank::new();
    let catalog = catalog(gated(&bank, approval, &model(replies)));
    let thread = start(&catalog, "Refund me").await;
    (bank, catalog, thread)
}

fn counting(name: &str, runs: &Arc<AtomicU64>) -> Tool {
    let runs = runs.clone();
    let run = move |_| std::future::ready(Ok(runs.fetch_add(1, SeqCst)));
    Tool::repeatable(
        name,
        "Counts its runs.",
        json::Schema::new(json!({"type": "object"})).unwrap(),
        run,
    )
}

#[tokio::test(start_paused = true)]
async fn an_ungated_sibling_runs_once_with_or_without_a_listener() {
    for listens in [false, true] {
        let (bank, mails) = (FakeBank::new(), Arc::default());
        let tools = [
            counting("mail", &mails),
            Pay::new(&bank, Recovery::ask)
                .tool()
                .approval(Approval::by("finance")),
        ];
        let catalog = catalog(tool_loop(
            &model(&[&[("mail", json!({})), refund("P-1", 900)]]),
            tools,
        ));
        let mut thread = catalog.open_thread("desk").await.unwrap();
        let _listener = listens.then(|| thread.updates(0));
        assert_eq!(
            (thread.send("Refund me").await.unwrap(), mails.load(SeqCst)),
            (State::Waiting, 1)
        );
        assert_eq!(decide(&mut thread, yes()).await.unwrap(), State::Finished);
        assert_eq!((mails.load(SeqCst), amounts(&bank)), (1, vec![900]));
    }
}

#[tokio::test(start_paused = true)]
async fn equal_calls_of_one_reply_share_one_request_and_one_result() {
    for (approved, payments, word) in [(true, 1, "900"), (false, 0, "rejected")] {
        let (bank, _, mut thread) = waiting(
            Approval::by("finance"),
            &[&[refund("P-1", 900), refund("P-1", 900)]],
        )
        .await;
        assert_eq!(
            (thread.state(), thread.requests().len()),
            (State::Waiting, 1)
        );
        assert_eq!(
            decide(&mut thread, json!({"approved": approved}))
                .await
                .unwrap(),
            State::Finished
        );
        assert_eq!(bank.payments().len(), payments);
        assert_eq!(
            told(&thread)
                .iter()
                .filter(|text| text.contains(word))
                .count(),
            2
        );
    }
}

#[tokio::test(start_paused = true)]
async fn open_requests_are_answered_in_any_order() {
    let (bank, _, mut thread) = waiting(
        Approval::by("finance"),
        &[&[refund("A", 100), refund("B", 200)]],
    )
    .await;
    let of = |id: &str| {
        thread
            .requests()
            .iter()
            .find(|request| request.value["args"]["order"] == id)
            .unwrap()
            .id()
    };
    let (a, b, user) = (of("A"), of("B"), staff("staff-1"));
    assert_eq!(
        thread
            .answer_as(&user, b, json!({"approved": false, "reason": "too old"}))
            .await
            .unwrap(),
        State::Waiting
    );
    assert_eq!(
        thread.answer_as(&user, a, yes()).await.unwrap(),
        State::Finished
    );
    assert_eq!(amounts(&bank), [100]);
    assert!(told(&thread)[1].contains("too old"));
    assert_eq!(thread.effects()[0].intent().approvers, ["staff-1"]);
}

#[tokio::test(start_paused = true)]
async fn a_repeated_approval_does_not_open_the_next_gate() {
    let (bank, _, mut thread) = waiting(
        Approval::by("finance"),
        &[&[refund("A", 100)], &[refund("B", 200)]],
    )
    .await;
    let first = thread.requests()[0].id();
    for _ in 0..2 {
        assert_eq!(
            thread
                .answer_as(&staff("staff-1"), first, yes())
                .await
                .unwrap(),
            State::Waiting
        );
    }
    assert_eq!(amounts(&bank), [100]);
    assert_eq!(
        refusal(thread.answer_as(&staff("staff-2"), first, yes()).await),
        AnswerError::AlreadyDecided
    );
    assert_eq!(
        refusal(
            thread
                .answer_as(&staff("staff-1"), first, json!({"approved": false}))
                .await
        ),
        AnswerError::AlreadyDecided
    );
}

#[tokio::test(start_paused = true)]
async fn one_approval_that_reaches_two_processes_pays_once() {
    let (bank, script) = (FakeBank::new(), model(&[&[refund("P-1", 900)]]));
    let one = catalog(gated(&bank, Approval::by("finance"), &script));
    let mut here = start(&one, "Refund me").await;
    let mut there = catalog_on(one.store(), gated(&bank, Approval::by("finance"), &script))
        .thread(here.id())
        .await
        .unwrap();
    let (left, right) = tokio::join!(decide(&mut here, yes()), decide(&mut there, yes()));
    assert_eq!(
        (left.unwrap(), right.unwrap(), amounts(&bank)),
        (State::Finished, State::Finished, vec![900])
    );
    assert_eq!(
        kinds(&there)
            .iter()
            .filter(|kind| **kind == "Input")
            .count(),
        2
    );
}

#[tokio::test(start_paused = true)]
async fn each_bad_answer_has_its_own_error_and_records_nothing() {
    let (bank, _, mut thread) = waiting(Approval::by("finance"), &[&[refund("P-1", 900)]]).await;
    let (id, before, user) = (
        thread.requests()[0].id(),
        thread.trace().len(),
        staff("staff-1"),
    );
    let edit = json!({"approved": true, "args": {"cents": 1}});
    for (answer, path) in [
        (json!({"approved": "no"}), "/approved"),
        (json!(true), ""),
        (edit, "/args/cents"),
    ] {
        assert!(
            matches!(refusal(thread.answer_as(&user, id, answer).await), AnswerError::Invalid(fault) if fault.path == path)
        );
    }
    let invented: RequestId = format!("{}.00000000", thread.id()).parse().unwrap();
    assert_eq!(
        refusal(thread.answer_as(&user, invented, yes()).await),
        AnswerError::UnknownRequest
    );
    assert_eq!(
        refusal(
            thread
                .answer_as(&user.clone().in_tenant("other"), id, yes())
                .await
        ),
        AnswerError::UnknownRequest
    );
    for outsider in [staff("local"), User::new("staff-1")] {
        assert!(matches!(
            refusal(thread.answer_as(&outsider, id, yes()).await),
            AnswerError::Forbidden(_)
        ));
    }
    thread.refresh().await.unwrap();
    assert_eq!(thread.trace().len(), before);
    thread.cancel().await.unwrap();
    assert_eq!(
        (
            refusal(thread.answer_as(&user, id, yes()).await),
            bank.requests()
        ),
        (AnswerError::Closed, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_message_that_claims_an_approval_is_only_a_message() {
    let bank = FakeBank::new();
    let script = ScriptedModel::from_fn(|_| ModelOutput::call("refund", order("P-1", 900)));
    let mut thread = start(&catalog(gated(&bank, Approval::by_owner(), &script)), yes()).await;
    assert!(matches!(thread.send(yes()).await, Err(Error::Busy)));
    assert_eq!(
        thread
            .send_with(yes(), TurnOptions::new().cancel_if_busy())
            .await
            .unwrap(),
        State::Waiting
    );
    assert_eq!((thread.requests().len(), bank.requests()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_repeatable_tool_is_entered_only_once_it_is_approved() {
    for approved in [false, true] {
        let runs = Arc::default();
        let tools = [counting("peek", &runs).approval(Approval::by("finance"))];
        let mut thread = start(
            &catalog(tool_loop(&model(&[&[("peek", json!({}))]]), tools)),
            "Peek",
        )
        .await;
        assert_eq!(runs.load(SeqCst), 0);
        assert_eq!(
            decide(&mut thread, json!({"approved": approved}))
                .await
                .unwrap(),
            State::Finished
        );
        assert_eq!(runs.load(SeqCst), u64::from(approved));
    }
}

#[tokio::test(start_paused = true)]
async fn a_quorum_counts_distinct_people_and_one_rejection_ends_it() {
    for (second, payments) in [(true, 1), (false, 0)] {
        let (bank, _, mut thread) =
            waiting(Approval::by("finance").quorum(2), &[&[refund("P-1", 900)]]).await;
        for reason in ["fine", "still fine"] {
            assert_eq!(
                decide(&mut thread, json!({"approved": true, "reason": reason}))
                    .await
                    .unwrap(),
                State::Waiting
            );
        }
        let request = thread.requests().remove(0);
        assert_eq!(request.votes().count(), 1);
        assert_eq!(
            thread
                .answer_as(&staff("staff-2"), request.id(), json!({"approved": second}))
                .await
                .unwrap(),
            State::Finished
        );
        assert_eq!(bank.payments().len(), payments);
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_tightens_meanwhile_asks_again() {
    let replies: &[&[_]] = &[&[refund("P-1", 900)]];
    for (tighter, role, quorum) in [
        (Approval::by("finance").quorum(2), "finance", 2),
        (Approval::by("audit"), "audit", 1),
    ] {
        let (bank, old, thread) = waiting(Approval::by("finance"), replies).await;
        let mut thread = catalog_on(old.store(), gated(&bank, tighter, &model(replies)))
            .thread(thread.id())
            .await
            .unwrap();
        assert_eq!(
            (decide(&mut thread, yes()).await.unwrap(), bank.requests()),
            (State::Waiting, 0)
        );
        let request = &thread.requests()[0];
        assert_eq!(
            (request.role.as_deref(), request.quorum),
            (Some(role), quorum)
        );
    }
}

/// Takes the amount from the shop, whatever the model says.
struct Priced(FakeBank, Arc<AtomicU64>);

impl Effect for Priced {
    type Args = Order;
    type Output = ();

    async fn intend(&self, cx: &Context) -> Result<Intent<Order>, StepError> {
        Ok(Intent::new(Order {
            cents: self.1.load(SeqCst),
            ..cx.args()?
        })
        .facts(cx.trace().len()))
    }

    async fn perform(&self, args: Order, attempt: &Attempt) -> Result<(), EffectError> {
        self.0.pay(attempt, args.cents).await.map(drop)
    }
}

#[tokio::test(start_paused = true)]
async fn an_action_that_changes_meanwhile_is_asked_anew_even_after_an_edit() {
    for answer in [yes(), json!({"approved": true, "args": {"order": "P-2"}})] {
        let (bank, price) = (FakeBank::new(), Arc::new(AtomicU64::new(500)));
        let tool = Tool::effect(
            "refund",
            "Refund.",
            json::Schema::of::<Order>().unwrap(),
            Priced(bank.clone(), price.clone()),
        );
        let tools = [tool.approval(Approval::by("finance").editable(["order"]))];
        let mut thread = start(
            &catalog(tool_loop(&model(&[&[refund("P-1", 900)]]), tools)),
            "Refund me",
        )
        .await;
        assert_eq!(thread.requests()[0].value["args"]["cents"], 500);
        price.store(700, SeqCst);
        assert_eq!(
            (
                decide(&mut thread, answer.clone()).await.unwrap(),
                bank.requests()
            ),
            (State::Waiting, 0)
        );
        let id = answer["args"]["order"].as_str().unwrap_or("P-1");
        assert_eq!(thread.requests()[0].value["args"], order(id, 700));
        assert_eq!(
            (decide(&mut thread, yes()).await.unwrap(), amounts(&bank)),
            (State::Finished, vec![700])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_model_is_told_of_an_edit_and_the_key_stops_its_second_try() {
    let approval = Approval::by("finance").editable(["cents"]);
    let (bank, _, mut thread) =
        waiting(approval, &[&[refund("P-1", 900)], &[refund("P-1", 900)]]).await;
    assert!(matches!(
        refusal(decide(&mut thread, json!({"approved": true, "args": {"cents": 0}})).await),
        AnswerError::Invalid(_)
    ));
    assert_eq!(
        decide(
            &mut thread,
            json!({"approved": true, "args": order("P-1", 400)})
        )
        .await
        .unwrap(),
        State::Finished
    );
    let told = told(&thread);
    assert!(
        told[0].contains(r#"{"cents":400}"#) && told[1].contains("conflict"),
        "{told:?}"
    );
    assert_eq!(
        (
            amounts(&bank),
            kinds(&thread)
                .iter()
                .filter(|kind| **kind == "Request")
                .count()
        ),
        (vec![400], 1)
    );
}

#[tokio::test(start_paused = true)]
async fn an_edit_passes_intend_and_the_gate_again() {
    let by_amount = || {
        Approval::choose(|action, _| {
            let quorum = if action.args["cents"].as_u64() >= Some(10_000) {
                2
            } else {
                1
            };
            Ok(Some(
                Approval::by("finance")
                    .quorum(quorum)
                    .editable(["order", "cents"]),
            ))
        })
    };
    let edits = [
        (json!({"cents": 400}), Some(Outcome::Done)),
        (json!({"cents": 20_000}), None),
        (json!({"order": "not-yours"}), Some(Outcome::Refused)),
    ];
    for (edit, expected) in edits {
        let bank = FakeBank::new();
        let graph = Graph::starting_at("pay").node(
            "pay",
            EffectStep::new(Pay::new(&bank, Recovery::ask)).approval(by_amount()),
        );
        let mut thread = start(&catalog(graph), order("P-1", 900)).await;
        decide(&mut thread, json!({"approved": true, "args": edit}))
            .await
            .unwrap();
        assert_eq!(outcome(&thread), expected);
        assert_eq!(
            amounts(&bank),
            if expected == Some(Outcome::Done) {
                vec![400]
            } else {
                vec![]
            }
        );
        assert!(
            thread
                .requests()
                .iter()
                .all(|request| request.quorum == 2 && request.value["editable"].is_null())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_condition_picks_the_actions_that_need_approval_and_a_refusal_needs_none() {
    let approval = Approval::by("finance").when(|action| action.args["cents"] != 100);
    let (bank, _, thread) = waiting(
        approval,
        &[&[refund("A", 100), refund("B", 200), refund("not-yours", 200)]],
    )
    .await;
    assert_eq!((amounts(&bank), thread.requests().len()), (vec![100], 1));
    assert!(told(&thread)[1].contains("there is no such order"));
}

#[tokio::test(start_paused = true)]
async fn of_an_answer_and_the_expiry_one_wins() {
    for early_ms in [2, 1, 0, -1, -2_i64] {
        let (bank, catalog, mut thread) = waiting(
            Approval::by("finance").expires(MINUTE),
            &[&[refund("P-1", 900)]],
        )
        .await;
        let id = thread.requests()[0].id();
        tokio::spawn(catalog.worker().poll(Duration::from_secs(1)).run());
        sleep(Duration::from_millis((60_000 - early_ms).unsigned_abs())).await;
        let answer = decide(&mut thread, yes()).await;
        sleep(MINUTE).await;
        assert_eq!(thread.refresh().await.unwrap(), State::Finished);
        match answer {
            Ok(_) => assert!(early_ms >= 0 && bank.payments().len() == 1),
            late => {
                assert!(
                    early_ms <= 0 && told(&thread)[0].contains("expired") && bank.requests() == 0
                );
                assert_eq!(
                    (refusal(late), thread.request(id).unwrap().state()),
                    (AnswerError::Expired, RequestState::Expired)
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_step_whose_policy_tightens_meanwhile_asks_again() {
    let graph = |step| Graph::starting_at("ask").node("ask", step);
    let old = catalog(graph(RequestStep::approval::<bool>()));
    let new = catalog_on(
        old.store(),
        graph(RequestStep::approval::<bool>().by("finance")),
    );
    for (answer, state) in [(true, State::Waiting), (false, State::Finished)] {
        let mut thread = new.thread(start(&old, "Go").await.id()).await.unwrap();
        assert_eq!(
            thread
                .answer(thread.requests()[0].id(), answer)
                .await
                .unwrap(),
            state
        );
    }
}

#[tokio::test(start_paused = true)]
async fn resources_that_fail_park_the_thread_each_time_without_growing_its_trace() {
    for varies in [false, true] {
        let (bank, faults) = (FakeBank::new(), Arc::new(AtomicU64::new(0)));
        let (script, counter) = (
            model(&[&[refund("A", 100), refund("B", 200)]]),
            faults.clone(),
        );
        let catalog =
            catalog(gated(&bank, Approval::by("finance"), &script)).resources(move |_| {
                std::future::ready(
                    match counter
                        .fetch_update(SeqCst, SeqCst, |count| (count > 0).then_some(count + 1))
                    {
                        Ok(count) => Err(format!("fault {}", count * u64::from(varies)).into()),
                        Err(_) => Ok(()),
                    },
                )
            });
        let mut thread = start(&catalog, "Refund me").await;
        for after in [State::Waiting, State::Finished] {
            faults.store(1, SeqCst);
            assert_eq!(decide(&mut thread, yes()).await.unwrap(), State::Failed);
            assert_eq!(unattended(&catalog, &mut thread, HOUR).await, State::Failed);
            faults.store(0, SeqCst);
            assert_eq!(unattended(&catalog, &mut thread, 2 * MINUTE).await, after);
        }
        assert_eq!(amounts(&bank), [100, 200]);
        assert!(
            kinds(&thread)
                .iter()
                .filter(|kind| **kind == "Failure")
                .count()
                <= 4
        );
    }
}

#[tokio::test]
async fn an_edit_that_takes_an_action_below_its_gate_keeps_its_approver() {
    let bank = FakeBank::new();
    let gate = Approval::by("finance")
        .editable(["cents"])
        .when(|action| action.args["cents"].as_u64() > Some(2000));
    let step = EffectStep::new(Pay::new(&bank, Recovery::ask)).approval(gate);
    let catalog = catalog(Graph::starting_at("pay").node("pay", step));
    let mut thread = start(&catalog, order("P-1", 2500)).await;
    decide(
        &mut thread,
        json!({"approved": true, "args": {"cents": 1000}}),
    )
    .await
    .unwrap();
    assert_eq!(amounts(&bank), [1000]);
    assert_eq!(thread.effects()[0].intent().approvers, ["staff-1"]);
}
