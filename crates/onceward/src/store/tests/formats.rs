//! The list of tables, and the fence between formats.

use std::collections::BTreeSet;

use super::fixtures::{Bed, Db, HOUR, NONCE, PAST, at, id, open, wanting};
use crate::store::format::TABLES;

fn assert_a_copy_moves(tables: Vec<String>) {
    let listed: BTreeSet<_> = TABLES.iter().map(|table| table.name.to_owned()).collect();
    let data = tables.into_iter();
    let data = data.filter(|name| !name.starts_with("onceward_"));
    assert_eq!(data.collect::<BTreeSet<_>>(), listed);
}

async fn with_work(bed: &Bed) -> Db {
    let db = bed.open().await;
    let work = open(1).with_wake(PAST).with_notice("mail");
    work.written(&db).await;
    db
}

async fn assert_fenced(db: &Db) {
    assert_eq!(at(1, 1).with_claim("k", 0).verdict(db).await, "permanent");
    for error in [
        db.take_due(wanting(1, 1)).await.err(),
        db.renew(vec![(id(1), 1)], HOUR).await.err(),
        db.take_notices("mail".into(), 1, HOUR).await.err(),
        db.hold(None, "operator-1".into()).await.err(),
        db.unhold(None).await.err(),
        db.erase(id(1), NONCE, 1).await.err(),
    ] {
        assert!(error.unwrap().to_string().contains("a newer Onceward"));
    }
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn sqlite_has_the_listed_tables_and_a_later_format_fences_this_one() {
    let bed = Bed::sqlite();
    let db = with_work(&bed).await;
    let file = rusqlite::Connection::open(super::sqlite::path(&bed)).unwrap();
    let query = "SELECT name FROM sqlite_schema WHERE type = 'table'";
    let mut query = file.prepare(query).unwrap();
    let tables = query.query_map([], |row| row.get(0)).unwrap();
    assert_a_copy_moves(tables.map(Result::unwrap).collect());

    file.execute_batch("PRAGMA user_version = 99").unwrap();
    assert_fenced(&db).await;
}

#[cfg(feature = "postgres")]
mod in_postgres {
    use tokio_postgres::NoTls;

    use super::{assert_a_copy_moves, assert_fenced, id, with_work};
    use crate::store::tests::postgres::{Admin, bed};
    use crate::store::{FORMAT, Store};

    #[tokio::test]
    #[ignore = "needs PostgreSQL: run scripts/test"]
    async fn it_has_the_listed_tables_and_a_later_format_fences_this_one() {
        let bed = bed();
        let db = with_work(&bed).await;
        let admin = Admin::at(&bed.url).await;
        let tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema";
        assert_a_copy_moves(admin.run(tables).await);
        let functions =
            "SELECT proname FROM pg_proc WHERE pronamespace = current_schema::regnamespace";
        for name in admin.run(functions).await {
            assert!(name.ends_with(&format!("_v{FORMAT}")), "{name}");
        }

        admin.run("UPDATE onceward_format SET version = 99").await;
        assert_fenced(&db).await;
    }

    /// The released schema with its functions, and no rows.
    fn released_schema(schema: &str) -> String {
        let dump = include_str!("../../../tests/fixtures/format-1.sql");
        let (tables, rest) = dump.split_once("\nCOPY ").unwrap();
        let (_, indexes) = rest.rsplit_once("\n\\.\n").unwrap();
        let version = "INSERT INTO format_fixture.onceward_format VALUES (1)";
        format!("{tables}\n{indexes}\n{version}").replace("format_fixture", schema)
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL and PgBouncer: run scripts/test"]
    async fn a_migration_whose_client_is_gone_leaves_the_old_format() {
        for service in ["ONCEWARD_TEST_POSTGRES", "ONCEWARD_TEST_PGBOUNCER"] {
            let bed = bed();
            let (_, schema) = bed.url.split_once("?schema=").unwrap();
            let builder = Admin::at(&bed.url).await;
            builder.run(&released_schema(schema)).await;
            let admin = Admin::at(&bed.url).await;
            let url = format!("{}?schema={schema}", std::env::var(service).unwrap());

            admin.run("BEGIN; LOCK threads").await;
            let waits =
                "count(*) > 0 FROM pg_locks WHERE NOT granted AND relation = 'threads'::regclass";
            tokio::select! {
                opened = Store::open(&url) => panic!("it did not wait: {opened:?}"),
                () = admin.wait_until(waits) => {}
            }
            admin.run("COMMIT").await;
            // The server goes on without its client, and this waits until it has ended.
            admin.run("BEGIN; LOCK threads; COMMIT").await;
            let format = "SELECT version FROM onceward_format";
            assert_eq!(admin.run(format).await, ["1"], "{service}");

            Store::open(&url).await.unwrap();
            assert_eq!(admin.run(format).await, [FORMAT.to_string()]);
        }
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL: run scripts/test"]
    async fn what_a_migration_creates_belongs_to_the_owner_of_the_tables() {
        let bed = bed();
        let (_, schema) = bed.url.split_once("?schema=").unwrap();
        let owner = format!("{schema}_owner");
        let setup = format!(
            "CREATE ROLE {owner} SUPERUSER; SET ROLE {owner};
             {};
             RESET ROLE; ALTER ROLE {owner} NOSUPERUSER",
            released_schema(schema)
        );
        Admin::at(&bed.url).await.run(&setup).await;

        bed.open().await;
        let owners =
            "SELECT relowner::regrole FROM pg_class WHERE relnamespace = current_schema::regnamespace
             UNION
             SELECT proowner::regrole FROM pg_proc WHERE pronamespace = current_schema::regnamespace";
        assert_eq!(Admin::at(&bed.url).await.run(owners).await, [owner]);
    }

    /// A call of the released `append` with no events. With a tenant, it opens the thread.
    fn released_append(schema: &str, thread: u32, tenant: &str) -> String {
        let id = id(thread).to_string();
        let head = [&id, "1", "0", "0", "NULL", "outside", "NULL", "NULL"];
        let rest = ["idle", "NULL", "f", "f", tenant, "ann", "refunds", "NULL"];
        let values = head.into_iter().chain(rest).chain([""; 36]);
        let arrays: Vec<_> = values.map(|value| format!("'{{{value}}}'")).collect();
        format!("SELECT {schema}.append({})", arrays.join(","))
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL: run scripts/test"]
    async fn a_released_append_that_waits_for_the_migration_fails() {
        straggle(1, "NULL").await;
        straggle(2, "default").await;
    }

    async fn straggle(thread: u32, tenant: &str) {
        let bed = bed();
        let (server, schema) = bed.url.split_once("?schema=").unwrap();
        let (released, driver) = tokio_postgres::connect(server, NoTls).await.unwrap();
        tokio::spawn(driver);
        for script in [
            released_schema(schema),
            released_append(schema, 1, "default"),
        ] {
            released.batch_execute(&script).await.unwrap();
        }
        let append = released_append(schema, thread, tenant);

        let admin = Admin::at(&bed.url).await;
        let waiting = async |count: u32| {
            let waiters = "FROM pg_locks WHERE NOT granted AND relation = 'threads'::regclass";
            admin
                .wait_until(&format!("count(*) = {count} {waiters}"))
                .await;
        };
        admin.run("BEGIN; LOCK threads").await;
        let straggler = async {
            waiting(1).await;
            released.batch_execute(&append).await
        };
        let let_go = async {
            waiting(2).await;
            admin.run("COMMIT").await;
        };
        let (_, straggled, ()) = tokio::join!(bed.open(), straggler, let_go);
        let message = |error: tokio_postgres::Error| error.as_db_error().unwrap().to_string();
        assert!(message(straggled.unwrap_err()).contains("does not exist"));
        let next = released.batch_execute(&append).await;
        assert!(message(next.unwrap_err()).contains("a newer Onceward"));
    }
}
