//! Erasure, retention and the outbox.

use super::*;
use crate::store::{ErasedThread, Erasure};

pub(super) async fn erasing_leaves_receipts(bed: &Bed) {
    let db = bed.open().await;
    for thread in [1, 2] {
        let done = effect(1, &thread.to_string(), 0, EffectState::Done);
        let append = open(thread)
            .with_request(request(1, RequestState::Open))
            .with_effect(Guard::Claim, done);
        append
            .with_notice("mail")
            .with_lease(Lease::Take(1, HOUR))
            .written(&db)
            .await;
        at(thread, 1).written(&db).await;
    }
    let sent = db.claims(key("1")).await.unwrap().remove(0);
    for (thread, nonce, seq) in [(3, NONCE, 2), (1, 0, 2), (1, NONCE, 1)] {
        assert_eq!(
            db.erase(id(thread), nonce, seq).await.unwrap(),
            Erasure::Stale
        );
    }
    assert_eq!(
        db.claims(key("1")).await.unwrap(),
        std::slice::from_ref(&sent)
    );
    assert_eq!(db.erase(id(1), NONCE, 2).await.unwrap(), Erasure::Done);

    assert!(db.read(id(1), 0, None).await.unwrap().is_none());
    assert_eq!(db.nudged().await.unwrap(), [(id(2), 2)]);
    assert_eq!(
        db.requests(RequestQuery::new()).await.unwrap().items.len(),
        1
    );
    let notices = db.take_notices("mail".into(), 9, HOUR).await.unwrap();
    let kept = ErasedThread {
        time: sent.created_at,
        tenant: "default".into(),
        owner: "ann".into(),
        agent: "refunds".into(),
    };
    let erased: Vec<_> = notices.into_iter().map(|notice| notice.erased).collect();
    assert_eq!(erased, [Some(kept), None]);
    assert_eq!(
        db.effects(EffectQuery::new().key("1")).await.unwrap().items,
        [EffectRow { key: None, ..sent }]
    );
    assert!(db.claims(key("2")).await.unwrap()[0].key.is_some());
    assert_eq!(open(3).with_claim("1", 1).verdict(&db).await, "KeyTaken");

    assert_eq!(
        open(1).verdict(&db).await,
        "Missing",
        "a late first write must not bring it back"
    );
    assert!(db.read(id(1), 0, None).await.unwrap().is_none());
    Append {
        nonce: 5,
        ..open(1)
    }
    .written(&db)
    .await;
    assert_eq!(
        db.read(id(1), 0, None).await.unwrap().unwrap().events.len(),
        1
    );
    assert_eq!(at(1, 1).verdict(&db).await, "Missing");
}

pub(super) async fn only_threads_that_are_over_age(bed: &Bed) {
    use State::*;
    let db = bed.open().await;
    let states = [
        Idle, Finished, Cancelled, Running, Waiting, Sleeping, Failed, Finished, Finished,
    ];
    at_once(
        &db,
        (0..)
            .zip(states)
            .map(|(thread, state)| open(thread).with_state(state)),
    )
    .await;
    at(7, 1).with_state(Running).written(&db).await;
    Append {
        head: Head {
            open_effects: true,
            ..at(8, 1).head
        },
        ..at(8, 1)
    }
    .with_state(Cancelled)
    .written(&db)
    .await;

    let mut aged: Vec<_> = db
        .aged(Duration::ZERO, 99)
        .await
        .unwrap()
        .iter()
        .map(|row| row.id)
        .collect();
    aged.sort();
    assert_eq!(aged, [0, 1, 2].map(id));
    assert_eq!(db.aged(Duration::ZERO, 2).await.unwrap().len(), 2);
    assert_eq!(db.aged(HOUR, 99).await.unwrap(), []);
}

pub(super) async fn notices_are_leased_retried_and_ended(bed: &Bed) {
    let db = bed.open().await;
    for thread in [3, 2, 1] {
        open(thread)
            .with_notice("mail")
            .with_notice("chat")
            .written(&db)
            .await;
        tick(&db).await;
    }
    let notice = |thread, tries| NoticeRow {
        thread: id(thread),
        seq: 0,
        kind: NoticeKind::Alarm,
        tries,
        effect: Some(Tag(7)),
        erased: None,
    };
    let take = async |limit, lease| db.take_notices("mail".into(), limit, lease).await.unwrap();
    assert_eq!(take(2, HOUR).await, [notice(3, 1), notice(2, 1)]);
    assert_eq!(take(9, Duration::ZERO).await, [notice(1, 1)]);
    assert_eq!(take(9, Duration::ZERO).await, [notice(1, 2)]);
    for (thread, retry_in) in [
        (1, None),
        (1, Some(Duration::ZERO)),
        (2, Some(Duration::ZERO)),
        (3, Some(HOUR)),
    ] {
        db.end_notice("mail".into(), notice(thread, 1), retry_in)
            .await
            .unwrap();
    }
    assert_eq!(take(9, HOUR).await, [notice(2, 2)]);
    assert_eq!(
        db.take_notices("chat".into(), 9, HOUR).await.unwrap(),
        [3, 2, 1].map(|thread| notice(thread, 1))
    );
}
