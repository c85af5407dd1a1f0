//! Business keys, idempotency keys, reports, alarms, release and erasure.

use onceward::store::{EffectQuery, NoticeKind};
use onceward::testing::{FakeBank, Fault};
use onceward::trace::EffectState;
use onceward::*;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::desk::*;

fn desk(recovery: fn() -> Recovery<Pay>) -> (FakeBank, Catalog) {
    let bank = FakeBank::new();
    (bank.clone(), catalog(paying(Pay::new(&bank, recovery))))
}

fn sent_key(thread: &Thread) -> String {
    thread.effects()[0].intent().idempotency_key()
}

/// A thread whose only attempt met this fault, and which a person then called failed.
async fn called_failed(bank: &FakeBank, catalog: &Catalog, fault: Fault, cents: u64) -> Thread {
    bank.fail_next(fault);
    let mut thread = start(catalog, order("P-1", cents)).await;
    unattended(catalog, &mut thread, MINUTE).await;
    decide(&mut thread, json!({"outcome": "failed"}))
        .await
        .unwrap();
    thread
}

#[tokio::test(start_paused = true)]
async fn a_done_key_is_already_done_or_a_conflict_and_shares_data_with_its_owner_only() {
    let (bank, catalog) = desk(Recovery::ask);
    start(&catalog, order("P-1", 900)).await;
    let cases = [
        (
            catalog.clone(),
            900,
            Outcome::AlreadyDone,
            json!({"paid": 900}),
        ),
        (
            catalog.by(User::new("other")),
            900,
            Outcome::AlreadyDone,
            Value::Null,
        ),
        (catalog.clone(), 400, Outcome::Conflict, Value::Null),
        (
            catalog.by(User::new("local").in_tenant("other")),
            400,
            Outcome::Done,
            json!({"paid": 400}),
        ),
    ];
    for (catalog, cents, outcome, data) in cases {
        let thread = start(&catalog, order("P-1", cents)).await;
        let result = thread.trace().effect("pay").unwrap();
        assert_eq!((result.outcome, &result.data), (outcome, &data));
    }
    assert_eq!(amounts(&bank), [900, 400]);
}

#[tokio::test(start_paused = true)]
async fn a_second_claim_sleeps_while_the_first_is_open() {
    for (fault, verdict, expected) in [
        (Fault::LoseReply, "done", Outcome::AlreadyDone),
        (Fault::LoseRequest, "failed", Outcome::Done),
    ] {
        let (bank, catalog) = desk(Recovery::ask);
        bank.fail_next(fault);
        let (mut first, mut second) = (
            start(&catalog, order("P-1", 900)).await,
            start(&catalog, order("P-1", 900)).await,
        );
        assert_eq!(
            unattended(&catalog, &mut second, HOUR).await,
            State::Sleeping
        );
        assert_eq!(
            (kinds(&second), bank.requests()),
            (vec!["Opened", "Input", "Sleep"], 1)
        );
        first.refresh().await.unwrap();
        decide(&mut first, json!({"outcome": verdict}))
            .await
            .unwrap();
        unattended(&catalog, &mut second, MINUTE).await;
        assert_eq!(
            (outcome(&second), amounts(&bank)),
            (Some(expected), vec![900])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_changed_arguments_and_a_release_each_bring_a_new_idempotency_key() {
    let (bank, catalog) = desk(Recovery::ask);
    let failed = called_failed(&bank, &catalog, Fault::LoseRequest, 900).await;
    let same = called_failed(&bank, &catalog, Fault::LoseRequest, 900).await;
    assert_eq!(sent_key(&failed), sent_key(&same));

    bank.fail_next(Fault::Decline);
    let (changed, mut after_refusal) = (
        start(&catalog, order("P-1", 400)).await,
        start(&catalog, order("P-1", 400)).await,
    );
    after_refusal
        .release(after_refusal.effects()[0].id(), "it bounced")
        .await
        .unwrap();
    let after_release = start(&catalog, order("P-1", 400)).await;
    let keys: std::collections::BTreeSet<_> = [&same, &changed, &after_refusal, &after_release]
        .map(sent_key)
        .into();
    assert_eq!((keys.len(), amounts(&bank)), (4, vec![400, 400]));

    let mut changed = changed;
    assert!(matches!(
        changed.release(changed.effects()[0].id(), "why not").await,
        Err(Error::NotDone)
    ));
    let found = catalog
        .effects(EffectQuery::new().idempotency_key(sent_key(&after_release)))
        .await
        .unwrap();
    assert_eq!(
        found.items.iter().map(|row| row.id).collect::<Vec<_>>(),
        [after_release.effects()[0].id()]
    );
}

#[tokio::test(start_paused = true)]
async fn a_late_done_raises_one_alarm_and_takes_the_key_back() {
    let (bank, catalog) = desk(Recovery::ask);
    let mut thread = called_failed(&bank, &catalog, Fault::LoseReply, 900).await;
    bank.fail_next(Fault::Busy);
    let mut second = start(&catalog, order("P-1", 900)).await;
    for _ in 0..2 {
        thread
            .report_done(thread.effects()[0].id(), "re_1")
            .await
            .unwrap();
    }
    assert_eq!(
        (
            thread.effects()[0].state(),
            thread.effects()[0].alarms().count()
        ),
        (EffectState::Done, 1)
    );
    assert_eq!(catalog.overview().await.unwrap().alarms, 1);
    assert!(matches!(
        catalog.delete(thread.id()).await,
        Err(Error::EffectOpen)
    ));
    thread
        .acknowledge(thread.effects()[0].id(), "the books agree")
        .await
        .unwrap();
    assert_eq!(catalog.overview().await.unwrap().alarms, 0);
    second.resume().await.unwrap();
    assert_eq!(
        (outcome(&second), amounts(&bank)),
        (Some(Outcome::AlreadyDone), vec![900])
    );
}

#[tokio::test(start_paused = true)]
async fn a_report_of_failure_waits_for_the_deadline_and_never_frees_a_done_key() {
    let (bank, catalog) = desk(Recovery::look_up);
    bank.fail_next(Fault::LoseReply);
    let mut thread = start(&catalog, order("P-1", 900)).await;
    let effect = thread.effects()[0].id();
    assert!(matches!(
        refusal(thread.report_failed(effect, "bounced").await),
        AnswerError::TooEarly(_)
    ));
    thread.resume().await.unwrap();
    thread.report_failed(effect, "bounced").await.unwrap();
    assert_eq!(thread.effects()[0].alarms().count(), 1);
    assert_eq!(
        outcome(&start(&catalog, order("P-1", 900)).await),
        Some(Outcome::AlreadyDone)
    );
}

#[tokio::test(start_paused = true)]
async fn without_a_declared_key_equal_arguments_are_one_action_per_turn_unless_per_call() {
    let keys: [(Keying, _); 2] = [(|intent, _| intent, 1), (|intent, _| intent.per_call(), 3)];
    for (key, payments) in keys {
        let (bank, call) = (FakeBank::new(), ("refund", order("P-1", 900)));
        let model = model(&[&[call.clone(), call.clone()], &[call]]);
        let catalog = catalog(tool_loop(
            &model,
            [Pay {
                key,
                ..Pay::new(&bank, Recovery::ask)
            }
            .tool()],
        ));
        start(&catalog, "Refund me").await;
        assert_eq!(bank.payments().len(), payments);
        start(&catalog, "Refund me").await;
        assert_eq!(bank.payments().len(), 2 * payments);
    }
}

#[tokio::test(start_paused = true)]
async fn erasure_waits_for_open_effects_and_leaves_the_key_taken() {
    let (bank, catalog) = desk(Recovery::look_up);
    bank.fail_next(Fault::LoseReply);
    let mut thread = start(&catalog, order("P-1", 900)).await;
    assert!(matches!(
        catalog.delete(thread.id()).await,
        Err(Error::EffectOpen)
    ));
    assert!(matches!(
        catalog.delete_user("default", "local").await,
        Err(Error::EffectOpen)
    ));
    thread.resume().await.unwrap();
    assert_eq!(catalog.delete_user("default", "local").await.unwrap(), 1);
    assert!(matches!(thread.refresh().await, Err(Error::UnknownThread)));

    let receipt = catalog
        .effects(EffectQuery::new().key("refund-P-1"))
        .await
        .unwrap()
        .items
        .remove(0);
    assert_eq!((receipt.key, receipt.state), (None, EffectState::Done));
    let again = start(&catalog, order("P-1", 900)).await;
    assert_eq!(
        (outcome(&again), bank.requests()),
        (Some(Outcome::AlreadyDone), 1)
    );
}

#[tokio::test(start_paused = true)]
async fn retention_erases_only_what_is_old_and_settled() {
    let (bank, catalog) = desk(Recovery::ask);
    let old = start(&catalog, order("P-1", 900)).await;
    bank.fail_next(Fault::LoseReply);
    let mut doubtful = start(&catalog, order("P-2", 900)).await;
    doubtful.cancel().await.unwrap();
    let mut alarmed = start(&catalog, order("P-4", 900)).await;
    let bounced = alarmed.effects()[0].id();
    alarmed.report_failed(bounced, "bounced").await.unwrap();
    sleep(2 * HOUR).await;
    let young = start(&catalog, order("P-3", 900)).await;
    let sweep = || tokio::time::timeout(MINUTE, catalog.worker().retention(HOUR).run());
    let _ = sweep().await;
    for (thread, stays) in [
        (&old, false),
        (&doubtful, true),
        (&alarmed, true),
        (&young, true),
    ] {
        assert_eq!(catalog.thread(thread.id()).await.is_ok(), stays);
    }
    alarmed.acknowledge(bounced, "paid by hand").await.unwrap();
    sleep(2 * HOUR).await;
    let _ = sweep().await;
    assert!(matches!(
        catalog.thread(alarmed.id()).await,
        Err(Error::UnknownThread)
    ));
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_gets_each_notice_until_it_is_done() {
    use NoticeKind::*;
    let (bank, catalog) = desk(Recovery::look_up);
    let catalog = catalog.subscriber(
        "hook",
        [RequestOpened, EffectInDoubt, EffectSettled, TurnFinished],
    );
    called_failed(&bank, &catalog, Fault::LoseRequest, 900).await;
    let mut notices = catalog.take_notices("hook", 10, MINUTE).await.unwrap();
    assert_eq!(
        notices.iter().map(Notice::kind).collect::<Vec<_>>(),
        [EffectInDoubt, RequestOpened, EffectSettled, TurnFinished]
    );
    for notice in notices.drain(1..) {
        notice.done().await.unwrap();
    }
    sleep(2 * MINUTE).await;
    let again = catalog.take_notices("hook", 10, MINUTE).await.unwrap();
    assert_eq!(
        again
            .iter()
            .map(|notice| (notice.kind(), notice.tries()))
            .collect::<Vec<_>>(),
        [(EffectInDoubt, 2)]
    );
}
