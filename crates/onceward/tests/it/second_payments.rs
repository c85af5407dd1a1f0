//! Ways to a second payment that lie between an attempt's deadline and the next claim of its key.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use onceward::testing::{FakeBank, Fault};
use onceward::trace::{EffectState, KnownBy};
use onceward::{Catalog, EffectError, Found, Outcome, Recovery, State, Thread};
use serde_json::json;
use tokio::time::sleep;

use crate::desk::{
    HOUR, MINUTE, Pay, amounts, catalog, catalog_on, decide, order, outcome, paying, start,
    unattended,
};

/// A payment that lands ten minutes late, and a person who has been asked about it.
async fn in_doubt(pay: Pay) -> (Catalog, Thread) {
    pay.bank.fail_next(Fault::Delay(10 * MINUTE));
    let catalog = catalog(paying(pay));
    let mut thread = start(&catalog, order("P-1", 900)).await;
    assert_eq!(
        unattended(&catalog, &mut thread, MINUTE).await,
        State::Waiting
    );
    (catalog, thread)
}

async fn call_failed(thread: &mut Thread) -> State {
    let answer = json!({"outcome": "failed", "reason": "not in the books"});
    decide(thread, answer).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn not_done_is_overruled_by_a_payment_that_has_landed() {
    let bank = FakeBank::new();
    let (catalog, mut thread) = in_doubt(Pay::new(&bank, Recovery::look_up)).await;
    sleep(HOUR).await;
    assert_eq!(call_failed(&mut thread).await, State::Finished);
    assert_eq!(outcome(&thread), Some(Outcome::Done));
    assert!(thread.effects()[0].has_open_alarm());

    let again = start(&catalog, order("P-1", 900)).await;
    assert_eq!(outcome(&again), Some(Outcome::AlreadyDone));
    assert_eq!(amounts(&bank), [900]);
}

#[tokio::test(start_paused = true)]
async fn not_done_stands_in_the_persons_name_when_the_look_up_shows_nothing() {
    let bank = FakeBank::new();
    let absent = Pay::new(&bank, Recovery::look_up);
    let failing = Pay {
        look: |_| Some(Err("503".into())),
        ..absent.clone()
    };
    for pay in [absent, failing] {
        let (_, mut thread) = in_doubt(pay).await;
        assert_eq!(call_failed(&mut thread).await, State::Finished);
        let effect = &thread.effects()[0];
        let result = effect.result().unwrap();
        assert_eq!(
            (result.outcome, result.known_by),
            (Outcome::Failed, KnownBy::Person)
        );
        assert_eq!(
            effect.events().last().unwrap().actor.as_deref(),
            Some("staff-1")
        );
        assert!(!effect.has_open_alarm());
    }
}

#[tokio::test(start_paused = true)]
async fn not_done_is_void_if_the_action_turns_up_as_pending_and_stands_if_that_was_known() {
    static TURNED_UP: AtomicBool = AtomicBool::new(false);
    let pay = Pay {
        look: |_| TURNED_UP.load(SeqCst).then_some(Ok(Found::Pending)),
        ..Pay::new(&FakeBank::new(), || Recovery::look_up().pending_limit(HOUR))
    };
    let (catalog, mut thread) = in_doubt(pay).await;
    TURNED_UP.store(true, SeqCst);
    call_failed(&mut thread).await;
    assert_eq!(thread.effects()[0].state(), EffectState::Pending);

    assert_eq!(
        unattended(&catalog, &mut thread, 2 * HOUR).await,
        State::Waiting
    );
    assert_eq!(call_failed(&mut thread).await, State::Finished);
    assert_eq!(outcome(&thread), Some(Outcome::Failed));
}

#[tokio::test(start_paused = true)]
async fn a_new_claim_first_looks_for_the_payment_that_was_called_failed() {
    for (cents, expected) in [(900, Outcome::AlreadyDone), (800, Outcome::Conflict)] {
        let bank = FakeBank::new();
        let (catalog, mut first) = in_doubt(Pay::new(&bank, Recovery::look_up)).await;
        call_failed(&mut first).await;
        sleep(HOUR).await;

        let mut second = start(&catalog, order("P-1", cents)).await;
        unattended(&catalog, &mut second, MINUTE).await;
        assert_eq!(outcome(&second), Some(expected));
        assert_eq!(amounts(&bank), [900]);
        first.refresh().await.unwrap();
        assert_eq!(first.effects()[0].state(), EffectState::Done);
        assert!(first.effects()[0].has_open_alarm());
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_at_another_account_hides_no_earlier_payment() {
    let (bank, other_bank) = (FakeBank::new(), FakeBank::new());
    let (catalog, mut first) = in_doubt(Pay::new(&bank, Recovery::look_up)).await;
    call_failed(&mut first).await;
    sleep(HOUR).await;

    other_bank.fail_next(Fault::Decline);
    let elsewhere = Pay {
        target: Some("other account"),
        ..Pay::new(&other_bank, Recovery::look_up)
    };
    let other_deploy = catalog_on(catalog.store(), paying(elsewhere));
    let second = start(&other_deploy, order("P-1", 900)).await;
    assert_eq!(outcome(&second), Some(Outcome::Refused));

    let mut third = start(&catalog, order("P-1", 900)).await;
    unattended(&catalog, &mut third, MINUTE).await;
    assert_eq!(outcome(&third), Some(Outcome::AlreadyDone));
    assert_eq!(amounts(&bank), [900]);
}

#[tokio::test(start_paused = true)]
async fn a_new_claim_looks_for_the_payment_of_an_erased_thread_too() {
    for (cents, expected) in [(900, Some(Outcome::Done)), (800, None)] {
        let bank = FakeBank::new();
        let (catalog, mut first) = in_doubt(Pay::new(&bank, Recovery::look_up)).await;
        call_failed(&mut first).await;
        catalog.delete(first.id()).await.unwrap();
        sleep(HOUR).await;

        let mut second = start(&catalog, order("P-1", cents)).await;
        unattended(&catalog, &mut second, 2 * HOUR).await;
        assert_eq!(outcome(&second), expected);
        assert_eq!(second.requests().len(), usize::from(expected.is_none()));
        assert_eq!(amounts(&bank), [900]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_claim_looks_for_a_payment_that_was_misread_as_refused() {
    static PAID: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let misreading = Pay {
        perform: |attempt| {
            PAID.lock()
                .unwrap()
                .push(attempt.idempotency_key().to_owned());
            Some(Err(EffectError::refused("this batch exists already")))
        },
        look: |attempt| {
            let is_paid = PAID
                .lock()
                .unwrap()
                .iter()
                .any(|key| key == attempt.idempotency_key());
            Some(Ok(is_paid.then_some(json!("paid")).into()))
        },
        ..Pay::new(&FakeBank::new(), Recovery::look_up)
    };
    let catalog = catalog(paying(misreading));
    let first = start(&catalog, order("P-1", 900)).await;
    assert_eq!(outcome(&first), Some(Outcome::Refused));

    let mut second = start(&catalog, order("P-1", 900)).await;
    unattended(&catalog, &mut second, MINUTE).await;
    assert_eq!(outcome(&second), Some(Outcome::AlreadyDone));
    assert_eq!(PAID.lock().unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_new_claim_whose_look_up_cannot_tell_is_sent_only_by_a_person() {
    let bank = FakeBank::new();
    bank.fail_next(Fault::Decline);
    let pay = Pay {
        look: |_| Some(Err("503".into())),
        ..Pay::new(&bank, Recovery::look_up)
    };
    let catalog = catalog(paying(pay));
    let first = start(&catalog, order("P-1", 900)).await;

    let mut second = start(&catalog, order("P-1", 900)).await;
    assert_eq!(
        unattended(&catalog, &mut second, 2 * HOUR).await,
        State::Waiting
    );
    assert_eq!(bank.requests(), 1);
    let message = &second.requests()[0].message;
    assert!(
        message.contains(&first.effects()[0].intent().idempotency_key()),
        "{message}"
    );
    decide(&mut second, json!({"outcome": "retry"}))
        .await
        .unwrap();
    assert_eq!(amounts(&bank), [900]);
}

#[tokio::test(start_paused = true)]
async fn a_resend_looks_for_the_earlier_payment_too() {
    let by_itself: fn() -> Recovery<Pay> = || Recovery::look_up().settle(HOUR);
    for (recovery, asks) in [(by_itself, false), (Recovery::look_up, true)] {
        let bank = FakeBank::new();
        let (first_deploy, mut first) = in_doubt(Pay::new(&bank, Recovery::look_up)).await;
        call_failed(&mut first).await;
        let catalog = catalog_on(first_deploy.store(), paying(Pay::new(&bank, recovery)));
        bank.fail_next(Fault::LoseRequest);
        let mut second = start(&catalog, order("P-1", 800)).await;

        unattended(&catalog, &mut second, 2 * HOUR).await;
        if asks {
            decide(&mut second, json!({"outcome": "retry"}))
                .await
                .unwrap();
        }
        assert_eq!(amounts(&bank), [900]);
        first.refresh().await.unwrap();
        assert!(first.effects()[0].has_open_alarm());
    }
}

#[tokio::test(start_paused = true)]
async fn not_done_waits_for_a_process_that_can_look() {
    let bank = FakeBank::new();
    let (catalog, mut thread) = in_doubt(Pay::new(&bank, Recovery::look_up)).await;
    sleep(HOUR).await;
    let without_agents = Catalog::new(catalog.store().clone());
    call_failed(&mut without_agents.thread(thread.id()).await.unwrap()).await;
    unattended(&catalog, &mut thread, MINUTE).await;
    assert_eq!(outcome(&thread), Some(Outcome::Done));
}

#[tokio::test(start_paused = true)]
async fn what_the_service_calls_a_duplicate_is_never_resent_by_itself() {
    let settling: fn() -> Recovery<Pay> = || Recovery::look_up().settle(MINUTE);
    for recovery in [settling, || Recovery::ask().resend_within(HOUR)] {
        let pay = Pay {
            perform: |_| Some(Err(EffectError::duplicate("seen before"))),
            ..Pay::new(&FakeBank::new(), recovery)
        };
        let catalog = catalog(paying(pay));
        let mut thread = start(&catalog, order("P-1", 900)).await;
        assert_eq!(
            unattended(&catalog, &mut thread, HOUR).await,
            State::Waiting
        );
        assert_eq!(thread.effects()[0].state(), EffectState::InDoubt);
        assert_eq!(thread.effects()[0].attempts().len(), 1);
    }
}
