//! Leases, nudges and what is due.

use super::*;

async fn lease_of(db: &Db, thread: u32) -> (Option<Epoch>, Option<Timestamp>, u32) {
    let row = row(db, thread).await;
    (row.epoch, row.due_at, row.takeovers)
}

pub(super) async fn a_lease_passes_from_worker_to_worker(bed: &Bed) {
    let db = bed.open().await;
    let first = open(1)
        .with_lease(Lease::Take(1, Duration::ZERO))
        .with_wake(FUTURE)
        .written(&db)
        .await;
    assert!(first.has_lease);
    // A lease that has run out is still its worker's, and keeping it does not extend it.
    assert!(
        at(1, 1)
            .with_lease(Lease::Keep(1))
            .with_wake(FUTURE)
            .written(&db)
            .await
            .has_lease
    );
    assert_eq!(lease_of(&db, 1).await, (Some(1), Some(first.time), 0));

    let second = at(1, 2).with_lease(Lease::Take(2, HOUR)).written(&db).await;
    assert!(second.has_lease);
    assert_eq!(
        at(1, 3).with_lease(Lease::Keep(1)).verdict(&db).await,
        "LeaseLost"
    );
    assert!(
        !at(1, 3)
            .with_lease(Lease::Take(3, HOUR))
            .with_wake(PAST)
            .written(&db)
            .await
            .has_lease
    );
    assert_eq!(
        lease_of(&db, 1).await,
        (Some(2), Some(second.time + HOUR), 1)
    );

    let again = at(1, 4)
        .with_lease(Lease::Take(2, 2 * HOUR))
        .written(&db)
        .await;
    assert!(again.has_lease);
    assert_eq!(
        lease_of(&db, 1).await,
        (Some(2), Some(again.time + 2 * HOUR), 1)
    );
    assert!(
        !at(1, 5)
            .with_lease(Lease::End(2))
            .with_wake(FUTURE)
            .written(&db)
            .await
            .has_lease
    );
    assert_eq!(lease_of(&db, 1).await, (None, Some(FUTURE), 0));
    assert_eq!(
        at(1, 6).with_lease(Lease::Keep(2)).verdict(&db).await,
        "LeaseLost"
    );
    at(1, 6).written(&db).await;
    assert_eq!(lease_of(&db, 1).await, (None, None, 0));
}

pub(super) async fn outside_input_nudges_a_worker(bed: &Bed) {
    let db = bed.open().await;
    open(1).written(&db).await;
    let steps = [
        (Lease::Outside, false),
        (Lease::Take(1, HOUR), false),
        (Lease::Outside, true),
        (Lease::Keep(1), false),
        (Lease::Take(2, HOUR), true),
        (Lease::Outside, true),
        (Lease::End(1), false),
    ];
    for (seq, (lease, nudged)) in (1..).zip(steps) {
        at(1, seq).with_lease(lease).written(&db).await;
        assert_eq!(
            db.nudged().await.unwrap(),
            Vec::from_iter(nudged.then_some((id(1), seq + 1))),
            "at {seq}"
        );
    }
}

pub(super) async fn renewal_extends_only_current_leases(bed: &Bed) {
    let db = bed.open().await;
    at_once(
        &db,
        (1..=2).map(|thread| open(thread).with_lease(Lease::Take(thread.into(), Duration::ZERO))),
    )
    .await;
    open(3).written(&db).await;
    assert_eq!(db.renew(vec![], HOUR).await.unwrap(), []);

    let before = db.now().await.unwrap();
    let lost: Vec<_> = (2..2500).map(|thread| (id(thread), 1)).collect();
    assert_eq!(
        db.renew([&lost[..], &[(id(1), 1)]].concat(), HOUR)
            .await
            .unwrap(),
        lost
    );
    let due_at = row(&db, 1).await.due_at.unwrap();
    assert!(before + HOUR <= due_at && due_at <= db.now().await.unwrap() + HOUR);
    assert_eq!(taken(&db, wanting(9, 9)).await, [id(2)]);
}

pub(super) async fn take_due_takes_only_what_is_due_and_known(bed: &Bed) {
    let db = bed.open().await;
    let appends = [
        open(1).with_lease(Lease::Take(1, Duration::ZERO)),
        open(2).with_wake(PAST),
        open(3).with_wake(FUTURE),
        open(4),
        open(5).with_lease(Lease::Take(1, HOUR)).with_wake(PAST),
        open_as(6, "default", "ann", "other").with_wake(PAST),
    ];
    assert_eq!(at_once(&db, appends).await, ["ok"; 6]);
    assert_eq!(taken(&db, wanting(0, 9)).await, []);
    assert_eq!(
        taken(
            &db,
            TakeDue {
                agents: vec![],
                ..wanting(9, 9)
            }
        )
        .await,
        []
    );
    assert_eq!(
        taken(
            &db,
            TakeDue {
                except_tenant: Some("default".into()),
                ..wanting(9, 9)
            }
        )
        .await,
        []
    );

    let before = db.now().await.unwrap();
    assert_eq!(taken(&db, wanting(9, 9)).await, [id(2), id(1)]);
    for (thread, expected) in [(1, 1), (2, 0)] {
        let (epoch, due_at, takeovers) = lease_of(&db, thread).await;
        assert_eq!((epoch, takeovers), (Some(9), expected));
        assert!(due_at >= Some(before + HOUR));
    }
    assert_eq!(taken(&db, wanting(9, 10)).await, []);
}

pub(super) async fn tenants_share_a_backlog(bed: &Bed) {
    let db = bed.open().await;
    // The databases choose in one way from a short backlog and in another from a long one.
    for (base, backlog) in [(0, 10), (1000, 400)] {
        let agents = [format!("even-{base}"), format!("odd-{base}")];
        let due = |thread: u32, tenant| {
            let agent = &agents[thread as usize % 2];
            open_as(base + thread, tenant, "ann", agent).with_wake(PAST.plus_ms(thread.into()))
        };
        let few = [
            due(500, "a"),
            due(501, "a"),
            due(502, "a"),
            due(503, "Z"),
            due(504, "c"),
            due(505, "c"),
        ];
        at_once(
            &db,
            (0..backlog)
                .map(|thread| due(thread, "b"))
                .chain(few)
                .chain([due(506, "d").with_wake(FUTURE)]),
        )
        .await;

        for (limit, after, except, expected) in [
            (2, "b", None, vec![504, 503]),
            (6, "a", Some("c"), vec![0, 500, 1, 501, 2, 502]),
            (4, "", None, vec![3, 505, 4, 5]),
        ] {
            let (after_tenant, except_tenant) = (after.into(), except.map(Into::into));
            let take = TakeDue {
                agents: agents.to_vec(),
                after_tenant,
                except_tenant,
                ..wanting(limit, 1)
            };
            assert_eq!(
                taken(&db, take).await,
                Vec::from_iter(expected.iter().map(|thread| id(base + thread)))
            );
        }
    }
}
