//! Business keys and holds.

use EffectState::*;

use super::*;
use crate::store::Erasure;

pub(super) async fn a_key_is_claimed_again_only_after_a_failure(bed: &Bed) {
    let db = bed.open().await;
    for (thread, state) in (0..)
        .step_by(2)
        .zip([Sending, Pending, InDoubt, Done, Refused, Failed, Released])
    {
        let (name, free) = (state.as_str(), matches!(state, Refused | Failed | Released));
        open(thread)
            .with_effect(Guard::None, effect(1, name, 5, state))
            .written(&db)
            .await;
        assert_eq!(
            open(thread + 1).with_claim(name, 5).verdict(&db).await,
            "KeyTaken"
        );
        assert_eq!(
            open(thread + 1).with_claim(name, 4).verdict(&db).await,
            if free { "ok" } else { "KeyTaken" }
        );
        let claims: Vec<_> = db
            .claims(key(name))
            .await
            .unwrap()
            .iter()
            .map(|row| row.claim)
            .collect();
        assert_eq!(claims, if free { vec![4, 5] } else { vec![5] });
    }
    open(100)
        .with_effect(Guard::Claim, effect_of("other", "refund", "done"))
        .written(&db)
        .await;
    open(101)
        .with_effect(Guard::Claim, effect_of("default", "mail", "done"))
        .written(&db)
        .await;
}

pub(super) async fn a_resend_stops_only_for_a_done_rival(bed: &Bed) {
    let db = bed.open().await;
    open(1)
        .with_effect(Guard::None, effect(1, "k", 0, Failed))
        .written(&db)
        .await;
    open(2).with_claim("k", 1).written(&db).await;
    let resend = |seq| at(2, seq).with_effect(Guard::Resend, effect(1, "k", 1, Sending));
    at(1, 1)
        .with_effect(Guard::None, effect(1, "k", 0, InDoubt))
        .written(&db)
        .await;
    assert_eq!(resend(1).verdict(&db).await, "ok");
    at(1, 2)
        .with_effect(Guard::None, effect(1, "k", 0, Done))
        .written(&db)
        .await;
    assert_eq!(resend(2).verdict(&db).await, "KeyTaken");
}

pub(super) async fn earlier_rows_of_an_append_count(bed: &Bed) {
    let db = bed.open().await;
    let second = effect(2, "k", 1, Sending);
    assert_eq!(
        open(1)
            .with_claim("k", 0)
            .with_effect(Guard::Claim, second.clone())
            .verdict(&db)
            .await,
        "KeyTaken"
    );
    open(1).with_claim("k", 0).written(&db).await;
    let failed = effect(1, "k", 0, Failed);
    let too_soon = at(1, 1)
        .with_effect(Guard::Claim, second.clone())
        .with_effect(Guard::None, failed.clone());
    assert_eq!(too_soon.verdict(&db).await, "KeyTaken");
    assert_eq!(
        at(1, 1)
            .with_effect(Guard::None, failed)
            .with_effect(Guard::Claim, second)
            .verdict(&db)
            .await,
        "ok"
    );
}

pub(super) async fn a_hold_stops_sending_and_its_end_wakes_threads(bed: &Bed) {
    let db = bed.open().await;
    let before = db.now().await.unwrap();
    for (tenant, actor) in [
        (Some("a"), "first"),
        (Some("a"), "second"),
        (Some(""), "third"),
    ] {
        db.hold(tenant.map(Into::into), actor.into()).await.unwrap();
    }
    let send = |thread, tenant, guard| {
        open(thread).with_effect(guard, effect_of(tenant, "refund", &thread.to_string()))
    };
    let appends = [
        send(1, "a", Guard::Claim),
        send(2, "a", Guard::Resend),
        send(3, "a", Guard::None),
        send(4, "b", Guard::Claim),
    ];
    assert_eq!(at_once(&db, appends).await, ["Hold", "Hold", "ok", "ok"]);
    for actor in ["fourth", "fifth"] {
        db.hold(None, actor.into()).await.unwrap();
    }
    assert_eq!(send(5, "b", Guard::Claim).verdict(&db).await, "Hold");
    let holds = db.holds().await.unwrap();
    assert!(holds.iter().all(|hold| hold.since >= before));
    let holds: Vec<_> = holds
        .iter()
        .map(|hold| (hold.tenant.as_deref(), &*hold.actor))
        .collect();
    assert_eq!(
        holds,
        [(None, "fourth"), (Some(""), "third"), (Some("a"), "first")]
    );

    let waits = |thread, tenant| {
        let append = open_as(thread, tenant, "ann", "refunds");
        Append {
            head: Head {
                on_hold: true,
                ..append.head
            },
            ..append
        }
    };
    at_once(
        &db,
        [
            waits(10, "a"),
            waits(11, "b"),
            waits(12, "a").with_lease(Lease::Take(1, HOUR)),
        ],
    )
    .await;
    db.unhold(Some("a".into())).await.unwrap();
    assert_eq!(taken(&db, wanting(9, 2)).await, [id(10)]);
    assert_eq!(send(5, "a", Guard::Claim).verdict(&db).await, "Hold");
    db.unhold(None).await.unwrap();
    assert_eq!(taken(&db, wanting(9, 2)).await, [id(11)]);
    assert_eq!(send(5, "a", Guard::Claim).verdict(&db).await, "ok");
    assert_eq!(db.holds().await.unwrap().len(), 1);
}

pub(super) async fn kinds_outlive_their_threads(bed: &Bed) {
    let db = bed.open().await;
    for (thread, kind) in (1..).zip(["refund", "Zins", "refund"]) {
        let row = effect_of("default", kind, &format!("key-{thread}"));
        open(thread)
            .with_effect(Guard::Claim, row)
            .written(&db)
            .await;
    }
    let refused = at(9, 1).with_effect(Guard::Claim, effect_of("default", "mail", "k"));
    assert_eq!(refused.verdict(&db).await, "Missing");
    assert_eq!(db.erase(id(2), NONCE, 1).await.unwrap(), Erasure::Done);
    assert_eq!(db.effect_kinds().await.unwrap(), ["Zins", "refund"]);
}
