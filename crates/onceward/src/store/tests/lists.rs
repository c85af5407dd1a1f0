//! Lists and counts.

use super::*;

/// Five threads, each newer than the last, with one request and one effect apiece.
async fn five(bed: &Bed) -> (Db, Vec<Timestamp>) {
    use {EffectState as E, RequestKind as K, RequestState as R};
    let (db, mut times) = (bed.open().await, vec![]);
    let cases = [
        (
            1,
            ["default", "ann", "refunds"],
            State::Waiting,
            (R::Open, K::Approval, Some("finance")),
            ("refund", "k", E::Done),
        ),
        (
            2,
            ["default", "bob", "refunds"],
            State::Failed,
            (R::Open, K::Reconcile, Some("ops")),
            ("mail", "k", E::InDoubt),
        ),
        (
            3,
            ["other", "ann", "orders"],
            State::Failed,
            (R::Open, K::Question, None),
            ("refund", "k", E::InDoubt),
        ),
        (
            4,
            ["default", "ann", "orders"],
            State::Finished,
            (R::Decided, K::Approval, None),
            ("refund", "l", E::Pending),
        ),
        (
            5,
            ["other", "bob", "refunds"],
            State::Idle,
            (R::Expired, K::Approval, Some("finance")),
            ("refund", "l", E::Failed),
        ),
    ];
    for (thread, [tenant, owner, agent], state, (asked, kind, role), (effect_kind, key, sent)) in
        cases
    {
        let (role, append) = (
            role.map(Into::into),
            open_as(thread, tenant, owner, agent).with_state(state),
        );
        let asked = RequestRow {
            tenant: tenant.into(),
            owner: owner.into(),
            agent: agent.into(),
            kind,
            role,
            ..request(1, asked)
        };
        let sent = EffectRow {
            state: sent,
            alarm: thread == 5,
            ..effect_of(tenant, effect_kind, key)
        };
        times.push(
            append
                .with_request(asked)
                .with_effect(Guard::None, sent)
                .written(&db)
                .await
                .time,
        );
        tick(&db).await;
    }
    (db, times)
}

/// Checks a list's threads, whole and in pages of one and of two.
macro_rules! assert_list {
    ($db:ident.$list:ident, $thread:expr, $cases:expr) => {
        for (query, expected) in $cases {
            for size in [1, 2, 50] {
                let (mut found, mut after) = (vec![], None);
                loop {
                    let page = $db
                        .$list(query.clone().limit(size).after(after.clone()))
                        .await
                        .unwrap();
                    assert!(
                        page.items.len() <= size as usize
                            && (after.is_none() || !page.items.is_empty())
                    );
                    found.extend(page.items.iter().map($thread));
                    after = page.next;
                    if after.is_none() {
                        break;
                    }
                }
                assert_eq!(
                    found,
                    Vec::from_iter(expected.iter().copied().map(id)),
                    "{query:?}"
                );
            }
        }
    };
}

pub(super) async fn threads_are_filtered_and_paged(bed: &Bed) {
    let ((db, _), all) = (five(bed).await, ThreadQuery::new);
    let cases = [
        (all(), vec![5, 4, 3, 2, 1]),
        (all().tenant("other"), vec![5, 3]),
        (all().tenant("default").owner("ann"), vec![4, 1]),
        (all().agent("orders"), vec![4, 3]),
        (all().state(State::Failed), vec![3, 2]),
        (all().owner("an\0"), vec![]),
    ];
    assert_list!(db.threads, |row| row.id, cases);
}

pub(super) async fn requests_are_filtered_and_paged(bed: &Bed) {
    let ((db, _), all) = (five(bed).await, RequestQuery::new);
    // Rows of one append have one time, so only their tags order them.
    open(6)
        .with_request(request(u32::MAX, RequestState::Closed))
        .with_request(request(0, RequestState::Closed))
        .written(&db)
        .await;
    let cases = [
        (all(), vec![1, 2, 3, 4, 5, 6, 6]),
        (all().state(RequestState::Open), vec![1, 2, 3]),
        (
            all().state(RequestState::Open).tenant("default"),
            vec![1, 2],
        ),
        (all().kind(RequestKind::Reconcile), vec![2]),
        (all().agent("orders"), vec![3, 4]),
        (all().concerning("bob", [""; 0]), vec![2, 5]),
        (
            all()
                .concerning("bob", ["finance", "desk"])
                .tenant("default"),
            vec![1, 2],
        ),
    ];
    assert_list!(db.requests, |row| row.id.thread, cases);
}

pub(super) async fn effects_are_filtered_and_paged(bed: &Bed) {
    let ((db, _), all) = (five(bed).await, EffectQuery::new);
    let sent = effect_of("default", "mail", "k").idempotency_key();
    let cases = [
        (all(), vec![5, 4, 3, 2, 1]),
        (all().state(EffectState::InDoubt), vec![3, 2]),
        (all().tenant("other"), vec![5, 3]),
        (all().thread(id(4)), vec![4]),
        (all().alarm(true), vec![5]),
        (all().alarm(false), vec![4, 3, 2, 1]),
        (all().key("k"), vec![2, 1]),
        (all().key("k").tenant("other"), vec![3]),
        (all().key("k\0"), vec![]),
        (all().idempotency_key(sent.to_uppercase()), vec![2]),
        (all().idempotency_key(sent).key("l"), vec![]),
        (all().idempotency_key("not a key"), vec![]),
    ];
    assert_list!(db.effects, |row| row.id.thread, cases);
}

pub(super) async fn overview_and_activity_count(bed: &Bed) {
    let empty = bed.open().await.overview(None).await.unwrap();
    assert_eq!(
        empty,
        Overview {
            now: empty.now,
            ..Overview::default()
        }
    );
    let (db, times) = five(bed).await;
    for (tenant, open_requests, asked, in_doubt, doubted) in
        [(None, 3, 0, 2, 1), (Some("other".into()), 1, 2, 1, 2)]
    {
        let found = db.overview(tenant).await.unwrap();
        assert!(found.now > times[4]);
        let (oldest_request, oldest_in_doubt) = (Some(times[asked]), Some(times[doubted]));
        let (effects_in_doubt, failed_threads, now) = (in_doubt, in_doubt, found.now);
        assert_eq!(
            found,
            Overview {
                now,
                open_requests,
                oldest_request,
                effects_in_doubt,
                oldest_in_doubt,
                alarms: 1,
                failed_threads,
                ..Overview::default()
            }
        );
    }

    let decided = at(2, 1)
        .with_request(request(1, RequestState::Decided))
        .written(&db)
        .await
        .time;
    let wait = whole_ms(decided.since(times[1]));
    let period = |start, count, decisions, total_wait_ms| Activity {
        start,
        threads: count,
        effects: count,
        decisions,
        total_wait_ms,
    };
    // The first period ends just as the second thread opens.
    let start = Timestamp::from_unix_ms(times[1].unix_ms() - 3_600_000);
    let expected = [
        period(start, 1, 0, 0),
        period(times[1], 4, 2, wait),
        period(times[1] + HOUR, 0, 0, 0),
    ];
    assert_eq!(db.activity(None, start, HOUR, 3).await.unwrap(), expected);
    assert_eq!(
        db.activity(Some("other".into()), times[1], HOUR, 1)
            .await
            .unwrap(),
        [period(times[1], 2, 0, 0)]
    );
    assert_eq!(
        db.activity(None, times[0], Duration::ZERO, 1)
            .await
            .unwrap(),
        [period(times[0], 0, 0, 0)]
    );
    assert_eq!(db.activity(None, start, HOUR, 0).await.unwrap(), []);
}
