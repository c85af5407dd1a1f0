//! What a hold and a cancel do to attempts and their recovery.

use std::time::Duration;

use onceward::testing::{FakeBank, Fault};
use onceward::trace::{EffectState, RequestKind};
use onceward::*;
use serde_json::json;
use tokio::time::sleep;

use super::{resending, settling, struck};
use crate::desk::*;

#[tokio::test(start_paused = true)]
async fn a_hold_stops_first_attempts_and_resends_without_growing_the_trace() {
    let bank = FakeBank::remembering_keys(HOUR);
    let (catalog, mut doubtful) = struck(Pay::new(&bank, resending), &[Fault::LoseRequest]).await;
    catalog.hold().await.unwrap();
    let mut fresh = start(&catalog, order("P-2", 500)).await;
    assert_eq!(
        unattended(&catalog, &mut fresh, 30 * MINUTE).await,
        State::Sleeping
    );
    assert_eq!(
        (doubtful.resume().await.unwrap(), bank.requests()),
        (State::Sleeping, 1)
    );
    assert_eq!(kinds(&fresh), ["Opened", "Input", "Sleep"]);

    catalog.by(staff("staff-1")).unhold().await.unwrap();
    assert_eq!(
        fresh.resume().await.unwrap(),
        State::Sleeping,
        "a tenant cannot lift the whole store's hold"
    );
    catalog.unhold().await.unwrap();
    assert_eq!(
        unattended(&catalog, &mut fresh, Duration::from_secs(2)).await,
        State::Finished
    );
    assert_eq!(
        (doubtful.refresh().await.unwrap(), bank.payments().len()),
        (State::Finished, 2)
    );
}

#[tokio::test(start_paused = true)]
async fn after_a_cancel_recovery_looks_and_asks_but_never_resends() {
    let bank = FakeBank::new();
    let (catalog, mut thread) = struck(
        Pay::new(&bank, || settling().resend_within(HOUR)),
        &[Fault::Delay(HOUR)],
    )
    .await;
    assert_eq!(thread.cancel().await.unwrap(), State::Cancelled);
    assert_eq!(thread.requests()[0].kind, RequestKind::Reconcile);
    assert_eq!(
        thread.send(order("P-2", 500)).await.unwrap(),
        State::Finished
    );
    unattended(&catalog, &mut thread, 2 * HOUR).await;
    assert_eq!(
        (thread.effects()[0].state(), bank.requests()),
        (EffectState::Done, 2)
    );
    assert_eq!(
        thread.trace().effect("pay").unwrap().data["paid"],
        500,
        "a late result is not this turn's"
    );
}

#[tokio::test(start_paused = true)]
async fn a_cancel_frees_the_key_of_what_was_never_taken() {
    let bank = FakeBank::new();
    let (_, mut thread) = struck(Pay::new(&bank, Recovery::ask), &[Fault::Busy]).await;
    thread.cancel().await.unwrap();
    assert_eq!(
        (thread.effects()[0].state(), bank.requests()),
        (EffectState::Failed, 1)
    );
    thread.send(order("P-1", 900)).await.unwrap();
    assert_eq!(amounts(&bank), [900]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_waits_for_an_attempt_or_abandons_it() {
    for (on_cancel, waits) in [(OnCancel::Finish, true), (OnCancel::Abandon, false)] {
        let bank = FakeBank::new();
        bank.fail_next(Fault::Hang);
        let catalog = catalog(paying(Pay {
            on_cancel,
            ..Pay::new(&bank, Recovery::look_up)
        }));
        let id = start(&catalog.running(Run::Background), order("P-1", 900))
            .await
            .id();
        sleep(Duration::from_secs(1)).await;
        let (mut thread, began) = (
            catalog.thread(id).await.unwrap(),
            tokio::time::Instant::now(),
        );
        assert_eq!(thread.cancel().await.unwrap(), State::Cancelled);
        assert_eq!(began.elapsed() > TIMEOUT / 2, waits);
        unattended(&catalog, &mut thread, MINUTE).await;
        assert_eq!(
            (thread.effects()[0].state(), bank.requests()),
            (EffectState::Done, 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancel_voids_a_retry_that_has_not_been_sent() {
    let bank = FakeBank::new();
    let (catalog, mut thread) = struck(Pay::new(&bank, Recovery::ask), &[Fault::LoseRequest]).await;
    unattended(&catalog, &mut thread, MINUTE).await;
    catalog.hold().await.unwrap();
    decide(&mut thread, json!({"outcome": "retry"}))
        .await
        .unwrap();
    thread.cancel().await.unwrap();
    catalog.unhold().await.unwrap();
    unattended(&catalog, &mut thread, HOUR).await;
    assert_eq!((bank.requests(), thread.requests().len()), (1, 1));
    decide(&mut thread, json!({"outcome": "retry"}))
        .await
        .unwrap();
    assert_eq!(amounts(&bank), [900]);
}

#[tokio::test(start_paused = true)]
async fn a_long_hold_looks_up_less_and_less_often() {
    let (catalog, mut thread) =
        struck(Pay::new(&FakeBank::new(), settling), &[Fault::LoseRequest]).await;
    catalog.hold().await.unwrap();
    assert_eq!(
        unattended(&catalog, &mut thread, 2 * HOUR).await,
        State::Sleeping
    );
    assert!(thread.trace().len() < 100, "{}", thread.trace().len());
}
