//! Writing and reading a trace.

use futures_util::FutureExt;

use super::*;

pub(super) async fn events_read_back_in_order(bed: &Bed) {
    let db = bed.open().await;
    assert!(db.read(id(1), 0, None).await.unwrap().is_none());
    let before = db.now().await.unwrap();
    let first = Append {
        events: vec!["a".into(), "b".into()],
        ..open(1)
    }
    .written(&db)
    .await
    .time;
    tick(&db).await;
    let second = at(1, 2).written(&db).await.time;
    tick(&db).await;
    Append {
        events: vec![],
        ..at(1, 3)
    }
    .with_state(State::Sleeping)
    .with_wake(FUTURE)
    .written(&db)
    .await;

    let Snapshot { row, events, now } = bed
        .open()
        .await
        .read(id(1), 0, None)
        .await
        .unwrap()
        .unwrap();
    assert!(before <= first && first < second && second < now);
    let event = |seq, time, append, body: &str| EventRow {
        seq,
        time,
        append,
        body: body.into(),
    };
    let all = [
        event(0, first, Some(u64::MAX), "a"),
        event(1, first, None, "b"),
        event(2, second, Some(u64::MAX - 2), "event 2"),
    ];
    assert_eq!(events, all);
    assert_eq!(
        (row.events, row.created_at, row.updated_at, row.nonce),
        (3, first, second, NONCE)
    );
    assert_eq!((row.state, row.due_at), (State::Sleeping, Some(FUTURE)));
    for (seq, limit, part) in [
        (1, None, 1..3),
        (1, Some(1), 1..2),
        (0, Some(0), 0..0),
        (3, None, 0..0),
        (u64::MAX, Some(9), 0..0),
    ] {
        assert_eq!(
            db.read(id(1), seq, limit).await.unwrap().unwrap().events,
            all[part]
        );
    }
}

pub(super) async fn odd_text_and_numbers_read_back_unchanged(bed: &Bed) {
    let db = bed.open().await;
    let odd = "\0\u{1}\u{2}\u{1}\0 '\"\\ $1 ?1 @threads {now} %_ \u{feff}\u{10ffff}é";
    let identity = Identity {
        tenant: odd.into(),
        owner: odd.into(),
        agent: odd.into(),
        name: Some(odd.into()),
        root: None,
    };
    let events = vec![
        odd.into(),
        String::new(),
        r#"{"b":1e400,"a":"\u0000\ud800","a":-0.0}"#.into(),
        "x".repeat(5 << 20),
    ];
    let asked = RequestRow {
        role: Some(odd.into()),
        ..request(u32::MAX, RequestState::Open)
    };
    let sent = EffectRow {
        claim: u32::MAX,
        generation: u32::MAX,
        owner: Some(odd.into()),
        approvers: vec![odd.into(), ",".into()],
        ..effect_of(odd, odd, odd)
    };
    let append = Append {
        open: Some(Arc::new(identity)),
        events: events.clone(),
        ..at(1, 0)
    };
    let append = append
        .with_request(asked)
        .with_effect(Guard::Claim, sent)
        .with_notice(odd)
        .with_wake(PAST);
    let time = append.clone().written(&db).await.time;

    let snapshot = db.read(id(1), 0, None).await.unwrap().unwrap();
    assert!(
        snapshot
            .events
            .iter()
            .map(|event| &event.body[..])
            .eq(events.iter().map(String::as_bytes))
    );
    let ThreadRow {
        tenant,
        owner,
        agent,
        name,
        ..
    } = &snapshot.row;
    assert_eq!([tenant, owner, agent, name.as_ref().unwrap()], [odd; 4]);
    assert_eq!(
        db.threads(ThreadQuery::new().tenant(odd).owner(odd))
            .await
            .unwrap()
            .items,
        [snapshot.row]
    );
    assert_eq!(
        db.threads(ThreadQuery::new().tenant("\0"))
            .await
            .unwrap()
            .items,
        []
    );
    let asked = RequestRow {
        created_at: time,
        updated_at: time,
        ..append.requests[0].clone()
    };
    assert_eq!(
        db.requests(RequestQuery::new().concerning("\0", [odd]))
            .await
            .unwrap()
            .items,
        [asked]
    );
    let sent = EffectRow {
        created_at: time,
        updated_at: time,
        ..append.effects[0].row.clone()
    };
    assert_eq!(
        db.effects(EffectQuery::new().tenant(odd).key(odd))
            .await
            .unwrap()
            .items,
        [sent]
    );
    assert_eq!(db.take_notices(odd.into(), 9, HOUR).await.unwrap().len(), 1);
    let take = TakeDue {
        agents: vec![odd.into()],
        lease: Duration::MAX,
        ..wanting(usize::MAX, u64::MAX)
    };
    assert_eq!(db.take_due(take).await.unwrap(), [(id(1), odd.to_owned())]);
    assert_eq!(row(&db, 1).await.epoch, Some(u64::MAX));
}

pub(super) async fn refusals_come_in_order_and_write_nothing(bed: &Bed) {
    let db = bed.open().await;
    open(1).with_lease(Lease::Take(7, HOUR)).written(&db).await;
    open(2).with_claim("k", 0).written(&db).await;
    db.hold(None, "operator-1".into()).await.unwrap();
    let before = row(&db, 1).await;

    let mut append = Append {
        nonce: 0,
        not_after: Some(PAST),
        ..at(1, 5)
    }
    .with_lease(Lease::End(8));
    append = append
        .with_claim("k", 1)
        .with_request(request(1, RequestState::Open))
        .with_notice("mail");
    assert_eq!(append.clone().verdict(&db).await, "Missing");
    append.nonce = NONCE;
    assert_eq!(append.clone().verdict(&db).await, "LeaseLost");
    append.lease = Lease::End(7);
    assert_eq!(append.clone().verdict(&db).await, "Stale");
    append.seq = 0;
    assert_eq!(append.clone().verdict(&db).await, "Stale");
    append.seq = 1;
    assert_eq!(append.clone().verdict(&db).await, "Late");
    append.not_after = Some(FUTURE);
    assert_eq!(append.clone().verdict(&db).await, "Hold");
    db.unhold(None).await.unwrap();
    assert_eq!(append.verdict(&db).await, "KeyTaken");

    assert_eq!(at(3, 0).verdict(&db).await, "Missing");
    assert_eq!(
        Append {
            nonce: 0,
            ..open(1)
        }
        .verdict(&db)
        .await,
        "Stale"
    );
    assert_eq!(Append { seq: 1, ..open(3) }.verdict(&db).await, "Stale");
    assert_eq!(
        open(3).with_lease(Lease::Keep(7)).verdict(&db).await,
        "LeaseLost"
    );
    assert_eq!(open(3).with_claim("k", 1).verdict(&db).await, "KeyTaken");

    assert!(db.read(id(3), 0, None).await.unwrap().is_none());
    let after = db.read(id(1), 0, None).await.unwrap().unwrap();
    assert_eq!((after.row, after.events.len()), (before, 1));
    assert_eq!(db.claims(key("k")).await.unwrap().len(), 1);
    assert_eq!(db.requests(RequestQuery::new()).await.unwrap().items, []);
    assert_eq!(db.take_notices("mail".into(), 9, HOUR).await.unwrap(), []);
}

pub(super) async fn rows_keep_their_first_time(bed: &Bed) {
    let db = bed.open().await;
    let created_at = open(1)
        .with_request(request(1, RequestState::Open))
        .with_claim("k", 0)
        .written(&db)
        .await
        .time;
    tick(&db).await;
    let done = EffectRow {
        alarm: true,
        generation: 2,
        approvers: vec![],
        ..effect(1, "k", 0, EffectState::Done)
    };
    let append = at(1, 1)
        .with_request(request(1, RequestState::Open))
        .with_request(request(1, RequestState::Decided));
    let append = append
        .with_effect(Guard::None, effect(1, "k", 0, EffectState::InDoubt))
        .with_effect(Guard::None, done);
    let updated_at = append.clone().written(&db).await.time;

    let decided = RequestRow {
        created_at,
        updated_at,
        ..append.requests[1].clone()
    };
    assert_eq!(
        db.requests(RequestQuery::new()).await.unwrap().items,
        [decided]
    );
    assert_eq!(
        db.claims(key("k")).await.unwrap(),
        [EffectRow {
            created_at,
            updated_at,
            ..append.effects[1].row.clone()
        }]
    );
}

pub(super) async fn concurrent_appends_fail_one_by_one(bed: &Bed) {
    let db = bed.open().await;
    open(100).with_claim("k", 0).written(&db).await;
    let case = |thread| match thread % 10 {
        3 => (at(thread, 0), "Missing"),
        5 => (open(thread).with_claim("k", 1), "KeyTaken"),
        // No guard stops this one, so it breaks the unique index after its thread was written.
        7 => (
            open(thread).with_effect(Guard::None, effect(1, "k", 0, EffectState::Failed)),
            "permanent",
        ),
        _ => (open(thread).with_claim(&thread.to_string(), 0), "ok"),
    };
    let (appends, expected): (Vec<_>, Vec<_>) = (0..60).rev().map(case).unzip();
    assert_eq!(at_once(&db, appends).await, expected);
    for thread in 0..60 {
        assert_eq!(
            db.read(id(thread), 0, None).await.unwrap().is_some(),
            case(thread).1 == "ok"
        );
    }
}

pub(super) async fn dropped_futures_leave_the_store_usable(bed: &Bed) {
    let db = bed.open().await;
    for thread in 0..30 {
        db.append(open(thread)).now_or_never();
        db.read(id(thread), 0, None).now_or_never();
        db.renew(vec![(id(thread), 1)], HOUR).now_or_never();
    }
    for thread in 0..30 {
        assert!(["ok", "Stale"].contains(&&*open(thread).verdict(&db).await));
        assert_eq!(
            db.read(id(thread), 0, None)
                .await
                .unwrap()
                .unwrap()
                .events
                .len(),
            1
        );
    }
}
