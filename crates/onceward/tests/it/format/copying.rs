//! A copy moves a store whole, and wherever it stops, at most one of the two stores can be opened.

use onceward::store::{self, CopyStage, StoreError};
use onceward::{Catalog, Store};

use super::migrating::format_of;
use super::{reading, restore_released};
use crate::processes::database::Database;

crate::processes::on_both_databases!(
    an_interrupted_copy_leaves_one_store_and_can_be_finished,
    a_target_that_is_not_empty_is_refused,
    a_copy_that_was_given_up_never_opens,
    another_store_at_the_url_of_the_source_cannot_empty_the_target,
    a_source_can_be_opened_again_if_its_target_is_lost,
);

async fn copy(from: &Database, to: &Database) -> Result<(), StoreError> {
    store::copy(&from.url(), &to.url(), |_| {}).await
}

/// Drops the copy's connections as the stage begins, as a kill does.
async fn interrupt(from: &Database, to: &Database, stage: CopyStage) {
    let [from, to] = [from.url(), to.url()];
    let stop = move |progress: store::CopyProgress| {
        if progress.stage == stage && progress.rows >= progress.total_rows / 2 {
            std::panic::resume_unwind(Box::new(()));
        }
    };
    let ended = tokio::spawn(async move { store::copy(&from, &to, stop).await }).await;
    assert!(ended.is_err(), "it never reached {stage:?}: {ended:?}");
}

/// `open`, or why it is not.
async fn standing(database: &Database) -> String {
    match Store::open(&database.url()).await {
        Ok(_) => "open".to_owned(),
        Err(error) => error.to_string(),
    }
}

#[track_caller]
fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{text}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL and PgBouncer: run scripts/test"]
async fn the_released_store_goes_to_postgres_and_back_whole() {
    let stores = [Database::sqlite(), Database::postgres(), Database::sqlite()];
    let [first, postgres, last] = &stores;
    restore_released(first);
    first.sql("INSERT INTO erased VALUES (randomblob(16), -9223372036854775808)");
    let odd_actor = "a\0b\u{1}c\u{1}\u{2} é\\\n";
    let odd_hex: String = odd_actor.bytes().map(|it| format!("{it:02x}")).collect();
    first.sql(&format!(
        "UPDATE holds SET actor = CAST(x'{odd_hex}' AS TEXT)"
    ));

    let pooled = postgres.url_through("ONCEWARD_TEST_PGBOUNCER");
    store::copy(&first.url(), &pooled, |_| {}).await.unwrap();
    let holds = Catalog::open(&pooled).await.unwrap().holds().await.unwrap();
    assert_eq!(holds[0].actor, odd_actor);
    store::copy(&pooled, &last.url(), |_| {}).await.unwrap();
    assert_has(standing(first).await, "was moved to postgres://");
    assert_has(standing(postgres).await, "was moved to sqlite://");
    assert_eq!(last.sql("SELECT actor FROM holds"), [odd_actor]);
    reading::read_and_finish(last).await;
}

async fn an_interrupted_copy_leaves_one_store_and_can_be_finished(source: &Database) {
    restore_released(source);
    let target = source.another();
    for (stage, of_the_source) in [
        (CopyStage::Copying, "has not closed"),
        (CopyStage::Verifying, "has not closed"),
        (CopyStage::ClosingSource, "may be closed"),
        // The source has recorded a new run, and the target still has the last one's mark.
        (CopyStage::ClaimingTarget, "may be closed"),
    ] {
        interrupt(source, &target, stage).await;
        assert_eq!(standing(source).await, "open");
        assert_has(standing(&target).await, of_the_source);
    }
    // The target has every row by now, and the source goes on without it.
    source.sql("UPDATE holds SET actor = 'later'");
    interrupt(source, &target, CopyStage::OpeningTarget).await;
    assert_has(standing(source).await, "was moved to");
    assert_has(standing(&target).await, "run that `onceward copy` again");
    let elsewhere = copy(source, &source.another()).await;
    assert_has(elsewhere.unwrap_err(), "was moved to");

    copy(source, &target).await.unwrap();
    assert_has(copy(source, &target).await.unwrap_err(), "nothing is left");
    assert_eq!(target.sql("SELECT actor FROM holds"), ["later"]);
    reading::read_and_finish(&target).await;
}

async fn a_copy_that_was_given_up_never_opens(source: &Database) {
    restore_released(source);
    let [given_up, target, stranger] = [(); 3].map(|()| source.another());
    interrupt(source, &given_up, CopyStage::ClosingSource).await;
    copy(source, &target).await.unwrap();
    assert_has(copy(source, &given_up).await.unwrap_err(), "was moved to");
    assert_has(copy(&given_up, &stranger).await.unwrap_err(), "unfinished");
    assert_has(copy(&target, &given_up).await.unwrap_err(), "not empty");
    assert_has(standing(&given_up).await, "unfinished");
}

async fn another_store_at_the_url_of_the_source_cannot_empty_the_target(source: &Database) {
    restore_released(source);
    let [target, moved] = [(); 2].map(|()| source.another());
    interrupt(source, &target, CopyStage::OpeningTarget).await;
    match (source, &moved) {
        (Database::Postgres(old), Database::Postgres(new)) => {
            source.sql(&format!("ALTER SCHEMA {old} RENAME TO {new}"));
        }
        _ => std::fs::rename(source.file().unwrap(), moved.file().unwrap()).unwrap(),
    }
    assert_eq!(standing(source).await, "open");
    assert_has(copy(source, &target).await.unwrap_err(), "another store");

    copy(&moved, &target).await.unwrap();
    reading::read_and_finish(&target).await;
}

async fn a_source_can_be_opened_again_if_its_target_is_lost(source: &Database) {
    restore_released(source);
    let [lost, target] = [(); 2].map(|()| source.another());
    interrupt(source, &lost, CopyStage::OpeningTarget).await;
    assert_has(
        copy(source, &target).await.unwrap_err(),
        "If a store is lost",
    );
    source.sql("DELETE FROM onceward_copy");
    copy(source, &target).await.unwrap();
    assert_has(standing(&lost).await, "unfinished");
    reading::read_and_finish(&target).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_target_that_cannot_be_written_leaves_the_source_unmigrated() {
    let [source, target] = [Database::sqlite(), Database::postgres()];
    restore_released(&source);
    assert_eq!(standing(&target).await, "open");
    let schema = target.sql("SELECT current_schema").remove(0);
    let role = format!("{schema}_reader");
    target.sql(&format!(
        "CREATE ROLE {role};
         GRANT USAGE ON SCHEMA {schema} TO {role};
         GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {role}"
    ));
    let as_role = format!("{}&options=-c%20role%3D{role}", target.url());
    for table in ["onceward_copy", "threads"] {
        let refused = store::copy(&source.url(), &as_role, |_| {}).await;
        assert_has(refused.unwrap_err(), &format!("denied for table {table}"));
        assert_eq!(format_of(&source), 1);
        assert_eq!(standing(&target).await, "open");
        target.sql(&format!("GRANT ALL ON {table} TO {role}"));
    }
}

async fn a_target_that_is_not_empty_is_refused(source: &Database) {
    restore_released(source);
    let [older, held] = [(); 2].map(|()| source.another());
    restore_released(&older);
    let catalog = Catalog::open(&held.url()).await.unwrap();
    catalog.hold().await.unwrap();
    drop(catalog);
    for target in [&older, &held] {
        assert_has(copy(source, target).await.unwrap_err(), "not empty");
    }
    assert_eq!([source, &older].map(format_of), [1, 1]);
    assert_eq!(standing(&held).await, "open");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_row_that_arrives_changed_stops_the_copy() {
    let [source, target] = [Database::sqlite(), Database::postgres()];
    restore_released(&source);
    assert_eq!(standing(&target).await, "open");
    target.sql(
        "CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql
         AS $$ BEGIN NEW.generation := 0; RETURN NEW; END $$;
         CREATE TRIGGER spoil BEFORE INSERT ON effects FOR EACH ROW EXECUTE FUNCTION spoil()",
    );
    assert_has(copy(&source, &target).await.unwrap_err(), "effects differs");
    assert_eq!(standing(&source).await, "open");
    assert_has(standing(&target).await, "unfinished");
}

/// A process with no worker sends no statement, so the copy cannot see it.
#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn an_idle_process_cannot_write_to_a_source_that_has_moved() {
    let [source, target] = [Database::postgres(), Database::sqlite()];
    restore_released(&source);
    let idle = Catalog::open(&source.url()).await.unwrap();
    source.sql("UPDATE threads SET due_at = 9000000000000 WHERE lease_epoch IS NOT NULL");
    assert_has(copy(&source, &target).await.unwrap_err(), "has a lease");
    source.sql("UPDATE threads SET due_at = 0 WHERE lease_epoch IS NOT NULL");
    copy(&source, &target).await.unwrap();
    assert_has(idle.hold().await.unwrap_err(), "closed by `onceward copy`");
}
