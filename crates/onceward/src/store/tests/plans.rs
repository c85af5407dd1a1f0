//! Polls and first pages do no more work beside 100,000 waiting threads than beside 100.

use super::*;
use crate::store::sql::{Statement, due, select};

/// Adds threads with a timer, an open request a done effect and a count each. `id` and `hash` are SQL over `n`.
fn waiting(first: u32, last: u32, id: &str, hash: &str) -> String {
    let each = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM numbers WHERE n < {last})"
    );
    let far = FUTURE.unix_ms();
    format!(
        "{each} INSERT INTO threads (id, nonce, events, due_at, takeovers, nudged, on_hold, state, created_at, updated_at,
            tenant, owner, agent)
         SELECT {id}, 0, 1, {far}, 0, FALSE, FALSE, 'waiting', n, n, 'default', 'user-' || n, 'refunds' FROM numbers;
         {each} INSERT INTO requests (thread, tag, created_at, updated_at, state, tenant, owner, agent, kind)
         SELECT {id}, 1, n, n, 'open', 'default', 'user-' || n, 'refunds', 'approval' FROM numbers;
         {each} INSERT INTO effects (thread, tag, created_at, updated_at, key_hash, claim, generation, idempotency_key,
            state, alarm, tenant, kind, args_hash, approvers)
         SELECT {id}, 1, n, n, {hash}, 0, 0, {id}, 'done', FALSE, 'default', 'refund', '', '[]' FROM numbers;
         {each} INSERT INTO audit_values SELECT {hash}, n, {id}, 1 FROM numbers;
         {each} INSERT INTO budgets SELECT {id}, 1, 9, NULL, {far}, n, n, 'default', 'order', 'order-' || n FROM numbers;"
    )
}

fn queries() -> Vec<(&'static str, Statement)> {
    let open = || RequestQuery::new().state(RequestState::Open);
    let middle = Cursor {
        created_at: Timestamp::from_unix_ms(40),
        thread: id(0),
        tag: Tag(0),
    };
    let take = TakeDue {
        agents: vec!["refunds".into(), "orders".into()],
        ..wanting(64, 1)
    };
    let mut open_for_key = open();
    open_for_key.key_hash = Some(key("k"));
    let counts = BudgetQuery::new;
    vec![
        ("a key's open requests", select::requests(&open_for_key)),
        ("tally", select::tally(Some(key("k")), &[[0; 16]])),
        ("counts", select::budgets(&counts())),
        (
            "one order's counts",
            select::budgets(&counts().per("order-7")),
        ),
        (
            "shared counts",
            select::budgets(&counts().shared(true).current(true)),
        ),
        (
            "effects by audit value",
            select::effects(&EffectQuery::new().audit("re_1"), None),
        ),
        ("poll", due::poll(&take)),
        ("due tenants", due::due_tenants(&take)),
        (
            "longest due",
            due::longest_due(&[("default".into(), "refunds".into())], 64),
        ),
        (
            "a small tenant's longest due",
            due::longest_due(&[("small".into(), "refunds".into())], 64),
        ),
        ("nudged", select::nudged()),
        ("aged", select::aged(HOUR, 100)),
        ("open requests", select::requests(&open())),
        ("a later page", select::requests(&open().after(middle))),
        (
            "a large tenant's open requests",
            select::requests(&open().tenant("default")),
        ),
        (
            "a small tenant's open requests",
            select::requests(&open().tenant("small")),
        ),
        ("threads", select::threads(&ThreadQuery::new())),
        (
            "an owner's threads",
            select::threads(&ThreadQuery::new().tenant("default").owner("user-7")),
        ),
        (
            "failed threads",
            select::threads(&ThreadQuery::new().state(State::Failed)),
        ),
        (
            "effects in doubt",
            select::effects(&EffectQuery::new().state(EffectState::InDoubt), None),
        ),
        (
            "alarms",
            select::effects(&EffectQuery::new().alarm(true), None),
        ),
        (
            "effects by key",
            select::effects(&EffectQuery::new().key("k"), None),
        ),
        (
            "effects by idempotency key",
            select::effects(&EffectQuery::new(), Some(uuid::Uuid::max())),
        ),
        // It counts the open requests, so that is the one thing that its cost may grow with.
        (
            "a small tenant's overview",
            select::overview(Some(&"small".into())),
        ),
    ]
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn in_sqlite() {
    let bed = Bed::sqlite();
    drop(bed.open().await);
    let file = rusqlite::Connection::open(sqlite::path(&bed)).unwrap();
    let steps = || {
        queries()
            .iter()
            .map(|(_, query)| crate::store::sqlite::steps(&file, query))
            .collect::<Vec<_>>()
    };
    let id = "unhex(format('%032x', n))";
    file.execute_batch(&waiting(1, 100, id, id)).unwrap();
    let few = steps();
    file.execute_batch(&waiting(101, 100_000, id, id)).unwrap();
    for (((name, _), few), many) in queries().iter().zip(few).zip(steps()) {
        assert!(
            0 < few && many <= few + 20,
            "{name} took {few} steps and then {many}"
        );
    }
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn in_postgres() {
    use crate::store::postgres::{Postgres, on_primary};

    let bed = postgres::bed();
    let (store, admin) = (
        Postgres::open(&bed.url, IfOlder::Migrate).await.unwrap(),
        postgres::Admin::at(&bed.url).await,
    );
    let id = "lpad(to_hex(n), 32, '0')::uuid";
    admin
        .run(&waiting(1, 100_000, id, &format!("uuid_send({id})")))
        .await;
    admin
        .run("ANALYZE threads, requests, effects, audit_values, budgets")
        .await;
    for (name, query) in queries() {
        let Statement { text, params } = on_primary(query);
        let explain = Statement {
            text: format!("EXPLAIN (ANALYZE, BUFFERS) {text}"),
            params,
        };
        // The first run also reads the catalog.
        store.run(explain.clone()).await.unwrap();
        let plan: Vec<_> = store
            .run(explain)
            .await
            .unwrap()
            .iter_mut()
            .map(|row| row.text().unwrap())
            .collect();
        let buffers = plan.iter().find(|line| line.contains("Buffers:")).unwrap();
        let pages: u32 = buffers
            .split([' ', '=', ','])
            .filter_map(|word| word.parse::<u32>().ok())
            .sum();
        // Each table fills more than a thousand pages, and each index that is not empty a hundred.
        assert!(
            pages <= 40,
            "{name} read {pages} pages:\n{}",
            plan.join("\n")
        );
    }
}
