//! Each row of the promise, and each way in which an attempt ends.

mod stopping;

use std::time::Duration;

use onceward::testing::{FakeBank, Fault};
use onceward::trace::{Basis, EffectState, KnownBy, RequestKind};
use onceward::*;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::desk::*;

async fn struck(pay: Pay, faults: &[Fault]) -> (Catalog, Thread) {
    faults.iter().for_each(|fault| pay.bank.fail_next(*fault));
    let catalog = catalog(paying(pay));
    let thread = start(&catalog, order("P-1", 900)).await;
    (catalog, thread)
}

fn bases(thread: &Thread) -> Vec<Basis> {
    thread.effects()[0]
        .attempts()
        .iter()
        .map(|attempt| attempt.basis)
        .collect()
}

fn known_by(thread: &Thread) -> KnownBy {
    thread.effects()[0].result().unwrap().known_by
}

fn resending() -> Recovery<Pay> {
    Recovery::ask().resend_within(HOUR)
}

fn settling() -> Recovery<Pay> {
    Recovery::look_up().settle(5 * MINUTE)
}

#[tokio::test(start_paused = true)]
async fn with_nothing_declared_a_person_is_asked() {
    let bank = FakeBank::new();
    let (catalog, mut thread) = struck(Pay::new(&bank, Recovery::ask), &[Fault::LoseReply]).await;
    assert_eq!(
        (thread.state(), thread.wake_at().is_some()),
        (State::Failed, true)
    );
    assert_eq!(
        unattended(&catalog, &mut thread, HOUR).await,
        State::Waiting
    );
    assert_eq!(
        kinds(&thread),
        ["Opened", "Input", "EffectIntent", "Failure", "Request"]
    );
    let request = &thread.requests()[0];
    assert_eq!(
        (request.kind, &request.value["attempts"][0]["end"]),
        (RequestKind::Reconcile, &json!("unknown"))
    );

    assert_eq!(
        decide(&mut thread, json!({"outcome": "done", "data": 7}))
            .await
            .unwrap(),
        State::Finished
    );
    assert_eq!((bank.requests(), known_by(&thread)), (1, KnownBy::Person));
    assert_eq!(thread.trace().effect("pay").unwrap().data, 7);
}

#[tokio::test(start_paused = true)]
async fn retry_and_failed_wait_for_the_deadline_and_one_retry_is_one_attempt() {
    let bank = FakeBank::new();
    let (catalog, mut thread) = struck(
        Pay::new(&bank, Recovery::ask),
        &[Fault::LoseRequest, Fault::LoseRequest],
    )
    .await;
    assert_eq!(thread.resume().await.unwrap(), State::Waiting);
    for outcome in ["retry", "failed"] {
        assert!(matches!(
            refusal(decide(&mut thread, json!({"outcome": outcome})).await),
            AnswerError::TooEarly(_)
        ));
    }
    sleep(TIMEOUT + Duration::from_millis(1)).await;
    assert_eq!(
        decide(&mut thread, json!({"outcome": "retry"}))
            .await
            .unwrap(),
        State::Failed
    );
    assert_eq!(
        unattended(&catalog, &mut thread, HOUR).await,
        State::Waiting
    );
    assert_eq!(bases(&thread), [Basis::First, Basis::Person]);
    assert_eq!(
        decide(&mut thread, json!({"outcome": "failed"}))
            .await
            .unwrap(),
        State::Finished
    );
    assert_eq!(
        (outcome(&thread), bank.requests()),
        (Some(Outcome::Failed), 2)
    );
}

#[tokio::test(start_paused = true)]
async fn a_look_up_that_finds_it_appends_only_the_result() {
    let bank = FakeBank::new();
    let (_, mut thread) = struck(Pay::new(&bank, Recovery::look_up), &[Fault::LoseReply]).await;
    assert_eq!(thread.resume().await.unwrap(), State::Finished);
    assert_eq!(
        kinds(&thread),
        [
            "Opened",
            "Input",
            "EffectIntent",
            "Failure",
            "EffectResult",
            "Finished"
        ]
    );
    assert_eq!((bank.requests(), known_by(&thread)), (1, KnownBy::LookUp));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_lands_after_the_look_up_is_paid_once() {
    let bank = FakeBank::new();
    let (catalog, mut thread) =
        struck(Pay::new(&bank, Recovery::look_up), &[Fault::Delay(HOUR)]).await;
    assert_eq!(
        unattended(&catalog, &mut thread, 30 * MINUTE).await,
        State::Waiting
    );
    let request = thread.requests()[0].id();
    assert_eq!(
        unattended(&catalog, &mut thread, HOUR).await,
        State::Finished
    );
    assert_eq!((bank.requests(), amounts(&bank)), (1, vec![900]));
    let late = thread
        .answer_as(&staff("staff-1"), request, json!({"outcome": "retry"}))
        .await;
    assert_eq!(refusal(late), AnswerError::Closed);
}

#[tokio::test(start_paused = true)]
async fn settling_outwaits_a_slow_request_however_often_it_is_resumed() {
    let bank = FakeBank::new();
    let (_, mut thread) = struck(Pay::new(&bank, settling), &[Fault::Delay(5 * MINUTE)]).await;
    while thread.resume().await.unwrap() != State::Finished {
        assert!(thread.requests().is_empty());
        sleep(Duration::from_secs(20)).await;
    }
    assert_eq!((bank.requests(), amounts(&bank)), (1, vec![900]));
}

#[tokio::test(start_paused = true)]
async fn a_lost_request_is_sent_again_once_it_has_settled() {
    let bank = FakeBank::new();
    let (catalog, mut thread) = struck(Pay::new(&bank, settling), &[Fault::LoseRequest]).await;
    assert_eq!(
        unattended(&catalog, &mut thread, 6 * MINUTE).await,
        State::Finished
    );
    let attempts = thread.effects()[0].attempts();
    assert!(attempts[1].time >= attempts[0].deadline + 5 * MINUTE);
    assert_eq!(
        (bases(&thread), amounts(&bank)),
        (vec![Basis::First, Basis::Settled], vec![900])
    );
}

#[tokio::test(start_paused = true)]
async fn a_look_up_that_fails_settles_nothing() {
    let bank = FakeBank::new();
    let pay = Pay {
        look: |_| Some(Err("the search is down".into())),
        ..Pay::new(&bank, settling)
    };
    let (catalog, mut thread) = struck(pay, &[Fault::LoseRequest]).await;
    assert_eq!(
        unattended(&catalog, &mut thread, HOUR).await,
        State::Waiting
    );
    assert_eq!(
        (bank.requests(), thread.effects()[0].state()),
        (1, EffectState::InDoubt)
    );
    assert_eq!(
        thread.requests()[0].value["look_ups"][0]["message"],
        "the search is down"
    );
}

#[tokio::test(start_paused = true)]
async fn within_the_window_the_same_key_is_sent_again() {
    let bank = FakeBank::remembering_keys(HOUR);
    let (catalog, mut thread) =
        struck(Pay::new(&bank, resending), &[Fault::LoseReply, Fault::Hang]).await;
    assert_eq!(
        unattended(&catalog, &mut thread, MINUTE).await,
        State::Finished
    );
    assert_eq!(
        (bases(&thread), amounts(&bank)),
        (
            vec![Basis::First, Basis::KeyWindow, Basis::KeyWindow],
            vec![900]
        )
    );
}

#[tokio::test(start_paused = true)]
async fn a_key_that_the_service_may_forget_before_the_deadline_is_not_sent_again() {
    for wait in [HOUR - TIMEOUT, 2 * HOUR] {
        let bank = FakeBank::remembering_keys(HOUR);
        let (_, mut thread) = struck(Pay::new(&bank, resending), &[Fault::LoseReply]).await;
        sleep(wait).await;
        assert_eq!(
            (thread.resume().await.unwrap(), bank.requests()),
            (State::Waiting, 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn doubt_outlasts_a_later_refusal() {
    let bank = FakeBank::remembering_keys(HOUR);
    let (_, mut thread) = struck(
        Pay::new(&bank, resending),
        &[Fault::LoseReply, Fault::Busy, Fault::Decline],
    )
    .await;
    for _ in 0..2 {
        assert_eq!(thread.resume().await.unwrap(), State::Failed);
        assert_eq!(thread.effects()[0].state(), EffectState::InDoubt);
    }
    assert_eq!(
        (thread.resume().await.unwrap(), amounts(&bank)),
        (State::Finished, vec![900])
    );
}

#[tokio::test(start_paused = true)]
async fn a_verdict_on_the_key_ends_doubt() {
    let perform = |attempt: &Attempt| {
        (attempt.number() == 2).then(|| Err(EffectError::refused_key("declined before")))
    };
    let (_, mut thread) = struck(
        Pay {
            perform,
            ..Pay::new(&FakeBank::new(), resending)
        },
        &[Fault::LoseRequest],
    )
    .await;
    thread.resume().await.unwrap();
    assert_eq!(outcome(&thread), Some(Outcome::Refused));
}

#[tokio::test(start_paused = true)]
async fn what_was_not_taken_is_tried_again_until_its_limit() {
    let bank = FakeBank::new();
    let (catalog, mut thread) =
        struck(Pay::new(&bank, Recovery::ask), &[Fault::Busy, Fault::Busy]).await;
    assert_eq!(thread.state(), State::Sleeping);
    assert_eq!(
        (
            unattended(&catalog, &mut thread, MINUTE).await,
            amounts(&bank)
        ),
        (State::Finished, vec![900])
    );

    let perform = |_: &Attempt| Some(Err(EffectError::not_taken("429").retry_after(10 * MINUTE)));
    let (catalog, mut thread) = struck(
        Pay {
            perform,
            ..Pay::new(&bank, Recovery::ask)
        },
        &[],
    )
    .await;
    assert_eq!(
        unattended(&catalog, &mut thread, 2 * HOUR).await,
        State::Waiting
    );
    assert_eq!(bases(&thread).len(), 6);
}

#[tokio::test(start_paused = true)]
async fn what_is_pending_is_never_sent_again() {
    let recovery = || settling().resend_within(24 * HOUR).pending_limit(HOUR);
    let perform = |_: &Attempt| Some(Err(EffectError::pending("re_1")));
    let look = |attempt: &Attempt| (attempt.pending() == "re_1").then_some(Ok(Found::Absent));
    let (catalog, mut thread) = struck(
        Pay {
            perform,
            look,
            ..Pay::new(&FakeBank::new(), recovery)
        },
        &[],
    )
    .await;
    assert_eq!(
        unattended(&catalog, &mut thread, 59 * MINUTE).await,
        State::Sleeping
    );
    assert_eq!(
        unattended(&catalog, &mut thread, HOUR).await,
        State::Waiting
    );
    assert_eq!(
        (bases(&thread).len(), thread.effects()[0].state()),
        (1, EffectState::Pending)
    );
    assert_eq!(
        thread
            .report_done(thread.effects()[0].id(), "paid")
            .await
            .unwrap(),
        State::Finished
    );
    assert_eq!(known_by(&thread), KnownBy::Report);
}

#[tokio::test(start_paused = true)]
async fn a_panic_and_a_timeout_are_unknown() {
    let bank = FakeBank::new();
    let panics = Pay {
        perform: |_| panic!("a bug"),
        ..Pay::new(&bank, Recovery::ask)
    };
    for (pay, faults, message) in [
        (panics, &[][..], "a bug"),
        (Pay::new(&bank, Recovery::ask), &[Fault::Hang], "deadline"),
    ] {
        let (_, thread) = struck(pay, faults).await;
        assert_eq!(thread.effects()[0].state(), EffectState::InDoubt);
        assert!(thread.failure().unwrap().message.contains(message));
    }
}

#[tokio::test(start_paused = true)]
async fn a_success_whose_reply_cannot_be_stored_is_done() {
    let replies: [fn(&Attempt) -> _; 3] = [
        |_| Some(Ok((0..100).fold(Value::Null, |inner, _| json!([inner])))),
        |_| Some(Ok(json!("x".repeat(json::MAX_BYTES + 1)))),
        |_| Some(Err(EffectError::done_but_unreadable("it is HTML"))),
    ];
    for perform in replies {
        let (_, mut thread) = struck(
            Pay {
                perform,
                ..Pay::new(&FakeBank::new(), resending)
            },
            &[],
        )
        .await;
        assert_eq!(thread.refresh().await.unwrap(), State::Finished);
        let result = thread.trace().effect("pay").unwrap();
        assert!(
            result.outcome == Outcome::Done && result.data.is_null() && result.reason.is_some()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_resend_needs_the_recorded_and_the_current_recovery_and_the_same_target() {
    let pay = |bank: &FakeBank, recovery, target| Pay {
        target: Some(target),
        ..Pay::new(bank, recovery)
    };
    let ask: fn() -> Recovery<Pay> = Recovery::ask;
    let deploys = [
        (ask, resending as fn() -> _, "eu"),
        (resending, ask, "eu"),
        (resending, resending, "us"),
        (settling, settling, "us"),
    ];
    for (before, after, target) in deploys {
        let bank = FakeBank::new();
        let (old, mut thread) = struck(pay(&bank, before, "eu"), &[Fault::LoseRequest]).await;
        let new = catalog_on(old.store(), paying(pay(&bank, after, target)));
        assert_eq!(
            (unattended(&new, &mut thread, HOUR).await, bank.requests()),
            (State::Waiting, 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_custom_recovery_decides_and_the_runner_records() {
    let recovery = || {
        Recovery::ask().custom(|effect, now| match effect.doubt_deadline() {
            _ if effect.attempts().len() > 1 => Verdict::Ask,
            Some(deadline) if now > deadline => Verdict::Resend,
            _ => Verdict::Wait(TIMEOUT),
        })
    };
    let (catalog, mut thread) = struck(
        Pay::new(&FakeBank::new(), recovery),
        &[Fault::LoseRequest; 2],
    )
    .await;
    assert_eq!(
        unattended(&catalog, &mut thread, MINUTE).await,
        State::Waiting
    );
    assert_eq!(bases(&thread), [Basis::First, Basis::Custom]);
}

#[tokio::test(start_paused = true)]
async fn looking_first_saves_a_store_that_forgot_the_payment() {
    let bank = FakeBank::new();
    for expected in [KnownBy::Reply, KnownBy::LookUp] {
        let (_, thread) =
            struck(Pay::new(&bank, || Recovery::look_up().look_up_first()), &[]).await;
        assert_eq!((known_by(&thread), bank.requests()), (expected, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn one_failed_look_up_calls_nobody_where_recovery_is_unattended() {
    static FAILS: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(true);
    let look = |_: &Attempt| {
        FAILS
            .swap(false, std::sync::atomic::Ordering::SeqCst)
            .then(|| Err("a blip".into()))
    };
    let bank = FakeBank::new();
    let (catalog, mut thread) = struck(
        Pay {
            look,
            ..Pay::new(&bank, settling)
        },
        &[Fault::LoseRequest],
    )
    .await;
    sleep(HOUR).await;
    assert_eq!(
        unattended(&catalog, &mut thread, 2 * MINUTE).await,
        State::Finished
    );
    assert!(!kinds(&thread).contains(&"Request"));
}

#[tokio::test(start_paused = true)]
async fn a_reported_failure_of_one_attempt_does_not_end_another() {
    let perform =
        |attempt: &Attempt| (attempt.number() == 2).then(|| Err(EffectError::pending("re_2")));
    let (catalog, mut thread) = struck(
        Pay {
            perform,
            ..Pay::new(&FakeBank::new(), Recovery::ask)
        },
        &[Fault::LoseRequest],
    )
    .await;
    unattended(&catalog, &mut thread, MINUTE).await;
    decide(&mut thread, json!({"outcome": "retry"}))
        .await
        .unwrap();
    thread
        .report_failed(thread.effects()[0].id(), "re_1 failed")
        .await
        .unwrap();
    let effect = &thread.effects()[0];
    assert_eq!(effect.state(), EffectState::Pending);
    assert!(
        effect
            .look_ups()
            .any(|(_, look_up)| look_up.message.contains("re_1 failed"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_a_look_up_finds_may_be_an_earlier_claims() {
    let bank = FakeBank::new();
    let pay = Pay {
        look: |_| Some(Ok(Found::Refused("declined".into()))),
        ..Pay::new(&bank, Recovery::look_up)
    };
    let (catalog, mut first) = struck(pay, &[Fault::LoseRequest, Fault::Delay(HOUR)]).await;
    first.resume().await.unwrap();
    assert_eq!(outcome(&first), Some(Outcome::Refused));
    let mut second = start(&catalog, order("P-1", 900)).await;
    assert_eq!(
        unattended(&catalog, &mut second, MINUTE).await,
        State::Waiting
    );
}

/// Its look-up takes long enough for an answer to get in between two polls of the holder.
struct SlowSearch(Pay);

impl Effect for SlowSearch {
    type Args = Order;
    type Output = Value;

    async fn intend(&self, cx: &Context) -> Result<Intent<Order>, StepError> {
        self.0.intend(cx).await
    }

    async fn perform(&self, args: Order, attempt: &Attempt) -> Result<Value, EffectError> {
        self.0.perform(args, attempt).await
    }

    fn recovery(&self) -> Recovery<Self> {
        Recovery::look_up()
    }
}

impl LookUp for SlowSearch {
    async fn look_up(&self, args: Order, attempt: &Attempt) -> Result<Found<Value>, StepError> {
        sleep(Duration::from_millis(50)).await;
        self.0.look_up(args, attempt).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_look_up_that_finds_it_while_a_person_calls_it_failed_takes_the_key_back() {
    let bank = FakeBank::new();
    bank.fail_next(Fault::Delay(MINUTE));
    let graph = Graph::starting_at("pay").node(
        "pay",
        EffectStep::new(SlowSearch(Pay::new(&bank, Recovery::ask))),
    );
    let here = catalog(graph.clone());
    let mut thread = start(&here, order("P-1", 900)).await;
    assert_eq!(thread.resume().await.unwrap(), State::Waiting);
    sleep(2 * MINUTE).await;
    let mut there = catalog_on(here.store(), graph)
        .running(Run::Queue)
        .thread(thread.id())
        .await
        .unwrap();
    let answer = async {
        sleep(Duration::from_millis(20)).await;
        decide(&mut there, json!({"outcome": "failed"}))
            .await
            .unwrap()
    };
    tokio::join!(thread.resume(), answer).0.unwrap();
    let effect = &thread.effects()[0];
    assert_eq!(
        (effect.state(), effect.has_open_alarm()),
        (EffectState::Done, true)
    );
    let _ = tokio::time::timeout(HOUR, here.worker().poll(MINUTE).retention(MINUTE).run()).await;
    assert!(
        thread.refresh().await.is_ok(),
        "retention keeps the evidence of an open alarm"
    );
}
