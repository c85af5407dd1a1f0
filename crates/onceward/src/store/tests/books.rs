//! The counts of budgets, rejections and audit values.

use serde_json::json;

use super::*;

async fn used(db: &Db, per: &str) -> u64 {
    let count = charge(per).count_id("default");
    db.tally(None, vec![count]).await.unwrap().used[0]
}

pub(super) async fn an_append_fits_all_its_budgets_or_takes_from_none(bed: &Bed) {
    let db = bed.open().await;
    open(1).with_charge("a", 60).written(&db).await;
    let both = |a| open(2).with_charge("b", 5).with_charge("a", a);
    assert_eq!(both(41).verdict(&db).await, "OverBudget");
    assert_eq!(used(&db, "b").await, 0);
    assert!(db.read(id(2), 0, None).await.unwrap().is_none());
    assert_eq!(both(40).verdict(&db).await, "ok");

    let mut late_done = at(1, 1).with_charge("a", 30);
    late_done.budgets[0].is_capped = false;
    late_done.written(&db).await;
    assert_eq!(used(&db, "a").await, 130);
    at(1, 2).with_charge("a", -60).written(&db).await;
    assert_eq!(at(1, 2).with_charge("a", -60).verdict(&db).await, "Stale");
    assert_eq!(db.erase(id(2), NONCE, 1).await.unwrap(), Erasure::Done);
    assert_eq!((used(&db, "a").await, used(&db, "b").await), (70, 5));
}

pub(super) async fn racing_appends_never_pass_a_limit(bed: &Bed) {
    let stores = [bed.open().await, bed.open().await];
    let race = |first: u32, db: &Db| {
        let appends: Vec<_> = (first..first + 60)
            .map(|thread| {
                let [one, other] = if thread % 2 == 0 {
                    ["a", "b"]
                } else {
                    ["b", "a"]
                };
                let append = open(thread).with_charge(one, 3).with_charge(other, 3);
                append.with_crossing(NoticeKind::BudgetNearlySpent, 80)
            })
            .collect();
        let db = db.clone();
        tokio::spawn(async move { at_once(&db, appends).await })
    };
    let races = [race(0, &stores[0]), race(100, &stores[1])];
    let mut verdicts = Vec::new();
    for race in races {
        verdicts.extend(race.await.unwrap());
    }
    let count = |wanted| verdicts.iter().filter(|one| *one == wanted).count();
    assert_eq!((count("ok"), count("OverBudget")), (33, 87));
    let db = &stores[0];
    assert_eq!((used(db, "a").await, used(db, "b").await), (99, 99));
    let notices = db.take_notices("mail".into(), 99, HOUR).await.unwrap();
    assert_eq!(notices.len(), 1);
}

pub(super) async fn one_event_has_a_notice_for_each_mark_that_it_crosses(bed: &Bed) {
    let db = bed.open().await;
    let spend = |append: Append, amount| {
        append
            .with_charge("a", amount)
            .with_crossing(NoticeKind::BudgetNearlySpent, 80)
            .with_crossing(NoticeKind::BudgetSpent, 100)
    };
    spend(open(1), 79).written(&db).await;
    spend(at(1, 1), 21).written(&db).await;
    for kind in [NoticeKind::BudgetNearlySpent, NoticeKind::BudgetSpent] {
        let taken = db.take_notices("mail".into(), 1, HOUR).await.unwrap();
        let found: Vec<_> = taken.iter().map(|one| (one.seq, one.kind)).collect();
        assert_eq!(found, [(1, kind)]);
        let notice = taken[0].clone();
        db.end_notice("mail".into(), notice, None).await.unwrap();
    }
    assert_polls_find_nothing(&db).await;
}

pub(super) async fn counts_are_filtered_and_paged(bed: &Bed) {
    let db = bed.open().await;
    for (thread, per) in (1..).zip(["", "old", "a"]) {
        tick(&db).await;
        open(thread).with_charge(per, 9).written(&db).await;
    }
    let all = BudgetQuery::new;
    let first = db.budgets(all().limit(1)).await.unwrap();
    let table = [
        (all(), vec!["a", "old", ""]),
        (all().after(first.next), vec!["old", ""]),
        (all().current(true), vec!["a", ""]),
        (all().current(false), vec!["old"]),
        (all().shared(true), vec![""]),
        (all().shared(false).name("cap"), vec!["a", "old"]),
        (all().per("a"), vec!["a"]),
        (all().name("other"), vec![]),
        (all().tenant("other"), vec![]),
    ];
    for (query, expected) in table {
        let rows = db.budgets(query.clone()).await.unwrap().items;
        let pers = rows.iter().map(|row| row.per.as_deref().unwrap_or(""));
        assert_eq!(Vec::from_iter(pers), expected, "{query:?}");
    }
}

pub(super) async fn a_claim_must_have_seen_every_rejection(bed: &Bed) {
    let db = bed.open().await;
    let rejections = (1..=3).map(|thread| open(thread).with_rejection(key("k")));
    assert_eq!(at_once(&db, rejections).await, ["ok"; 3]);
    assert_eq!(db.erase(id(1), NONCE, 1).await.unwrap(), Erasure::Done);
    let rows = db.rejections(key("k")).await.unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.number)), [3, 2, 1]);

    let claim = |seen| {
        let mut append = open(9).with_claim("k", 0).with_charge("a", 1);
        append.effects[0].rejections_seen = seen;
        append
    };
    assert_eq!(claim(0).verdict(&db).await, "Rejected");
    assert_eq!(claim(2).verdict(&db).await, "Rejected");
    assert_eq!(claim(3).verdict(&db).await, "ok");
    assert_eq!(used(&db, "a").await, 1);

    at(2, 1).with_rejection(key("k")).written(&db).await;
    let resend = at(9, 1).with_effect(Guard::Resend, effect(1, "k", 0, EffectState::Sending));
    assert_eq!(resend.verdict(&db).await, "ok");
}

pub(super) async fn receipts_are_found_by_their_audit_values(bed: &Bed) {
    let db = bed.open().await;
    let audits = [
        json!({"amount": 500, "fee": 500, "refund": "re_1"}),
        json!({"amount": 7, "fee": 500}),
    ];
    for (thread, audit) in (1..).zip(&audits) {
        tick(&db).await;
        let row = EffectRow {
            audit: audit.as_object().unwrap().clone(),
            ..effect(1, &thread.to_string(), 0, EffectState::Done)
        };
        open(thread)
            .with_effect(Guard::Claim, row)
            .written(&db)
            .await;
    }
    assert_eq!(db.erase(id(1), NONCE, 1).await.unwrap(), Erasure::Done);

    let with = |value| EffectQuery::new().audit(value);
    let first = db.effects(with("500").limit(1)).await.unwrap();
    let table = [
        (with("500"), vec![1, 0]),
        (with("500").after(first.next), vec![0]),
        (with("500").audit_name("amount"), vec![0]),
        (with("re_1"), vec![0]),
        (with("re_1").tenant("other"), vec![]),
        (with("re_"), vec![]),
    ];
    for (query, expected) in table {
        let rows = db.effects(query.clone()).await.unwrap().items;
        let found = rows.iter().map(|row| json!([row.owner, row.audit]));
        let expected = expected.iter().map(|index| json!(["ann", audits[*index]]));
        assert!(found.eq(expected), "{query:?}: {rows:?}");
    }
}
