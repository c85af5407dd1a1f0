//! What only the SQLite store has: a file, its lock and its writer.

use std::process::{Command, Stdio};

use rusqlite::Connection;

use super::*;
use crate::store::Erasure;
use crate::store::sql::Sql;
use crate::store::sqlite::Sqlite;

pub(super) fn path(bed: &Bed) -> &str {
    bed.url.strip_prefix("sqlite://").unwrap()
}

#[tokio::test]
async fn bad_urls_and_files_are_refused_and_left_alone() {
    let [foreign, newer, text] = [(); 3].map(|()| Bed::sqlite());
    Connection::open(path(&foreign))
        .unwrap()
        .execute_batch("CREATE TABLE orders (id)")
        .unwrap();
    drop(newer.open().await);
    Connection::open(path(&newer))
        .unwrap()
        .execute_batch("PRAGMA user_version = 99")
        .unwrap();
    std::fs::write(
        path(&text),
        "not a database, but long enough to be read as one. ".repeat(9),
    )
    .unwrap();
    for (bed, cause) in [
        (foreign, "another program's database"),
        (newer, "has format 99"),
        (text, "not a database"),
    ] {
        let before = std::fs::read(path(&bed)).unwrap();
        assert_refused(&bed.url, cause).await;
        assert!(std::fs::read(path(&bed)).unwrap() == before);
    }
    assert_refused("sqlite://", "sqlite://relative.db").await;
    assert_refused("sqlite://:memory:", "memory:").await;
    assert_refused("sqlite://a.db?mode=ro", "no options").await;
    assert_refused("sqlite://.", "is a folder").await;
    assert_refused(
        &format!("{}/a.db", Bed::sqlite().url),
        "folder does not exist",
    )
    .await;
}

/// The test runs itself as each of the processes.
#[tokio::test]
async fn eight_processes_start_on_an_empty_file() {
    const URL: &str = "ONCEWARD_TEST_CHILD_URL";
    if let Ok(url) = std::env::var(URL) {
        // The parent closes every child's input at once.
        std::io::read_to_string(std::io::stdin()).unwrap();
        let db = Store::open(&url).await.unwrap().0;
        open(std::process::id()).written(&db).await;
        return;
    }
    let bed = Bed::sqlite();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .arg("eight_processes_start_on_an_empty_file")
        .env(URL, &bed.url)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut children: Vec<_> = (0..8).map(|_| command.spawn().unwrap()).collect();
    children.iter_mut().for_each(|child| child.stdin = None);
    for child in children {
        let output = child.wait_with_output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stdout)
        );
    }
    assert_eq!(
        bed.open()
            .await
            .threads(ThreadQuery::new())
            .await
            .unwrap()
            .items
            .len(),
        8
    );
}

#[tokio::test]
async fn commits_are_synced_and_shared() {
    let bed = Bed::sqlite();
    let store = Arc::new(Sql::new(
        Sqlite::open(&bed.url, IfOlder::Migrate).await.unwrap(),
    ));
    let settings = "SELECT * FROM pragma_journal_mode, pragma_synchronous";
    let settings = store
        .0
        .commit(|db| Ok(db.query_row(settings, [], |row| <(String, i64)>::try_from(row))?));
    assert_eq!(settings.await.unwrap(), ("wal".into(), 2));

    let pages_logged = || {
        std::fs::metadata(format!("{}-wal", path(&bed)))
            .unwrap()
            .len()
            / 4096
    };
    let (before, other, db) = (
        pages_logged(),
        Connection::open(path(&bed)).unwrap(),
        store as Db,
    );
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let (verdicts, ()) = tokio::join!(at_once(&db, (0..30).map(open)), async {
        other.execute_batch("COMMIT").unwrap()
    });
    assert_eq!(verdicts, ["ok"; 30]);
    // A commit logs several pages, so thirty commits would log many more.
    assert!(pages_logged() - before < 30);
}

#[tokio::test]
async fn empty_polls_need_no_write_lock() {
    let bed = Bed::sqlite();
    let db = bed.open().await;
    let other = Connection::open(path(&bed)).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_polls_find_nothing(&db).await;
}

#[tokio::test]
async fn a_full_disk_is_transient_and_loses_nothing() {
    let bed = Bed::sqlite();
    let store = Arc::new(Sql::new(
        Sqlite::open(&bed.url, IfOlder::Migrate).await.unwrap(),
    ));
    let limit = async |pages: u32| {
        store
            .0
            .commit(move |db| Ok(db.pragma_update(None, "max_page_count", pages)?))
            .await
            .unwrap()
    };
    let db: Db = store.clone();
    open(1).written(&db).await;
    let large = Append {
        events: vec!["x".repeat(1 << 20)],
        ..at(1, 1)
    };
    limit(64).await;
    assert_eq!(
        large.clone().verdict(&db).await,
        "transient: SQLite: database or disk is full"
    );
    assert_eq!(row(&db, 1).await.events, 1);
    limit(9_999).await;
    assert_eq!(large.verdict(&db).await, "ok");
}

#[tokio::test]
async fn a_damaged_row_fails_only_its_own_thread() {
    let bed = Bed::sqlite();
    let db = bed.open().await;
    at_once(&db, (0..4).map(open)).await;
    let file = Connection::open(path(&bed)).unwrap();
    file.execute(
        "UPDATE threads SET takeovers = -1 WHERE id = ?",
        [id(1).as_bytes()],
    )
    .unwrap();
    file.execute(
        "UPDATE events SET body = CAST(x'ff00' AS TEXT) WHERE thread = ?",
        [id(2).as_bytes()],
    )
    .unwrap();

    assert_eq!(
        at_once(&db, (0..4).map(|thread| at(thread, 1))).await,
        ["ok", "permanent", "ok", "ok"]
    );
    assert!(
        db.read(id(1), 0, None)
            .await
            .unwrap_err()
            .to_string()
            .contains("damaged")
    );
    assert_eq!(
        db.read(id(2), 0, None).await.unwrap().unwrap().events[0].body,
        [0xff, 0]
    );
}

#[tokio::test]
async fn erased_content_leaves_the_file() {
    let bed = Bed::sqlite();
    let db = bed.open().await;
    Append {
        events: vec!["private".into(), "private".repeat(9_999)],
        ..open(1)
    }
    .with_claim("private", 0)
    .written(&db)
    .await;
    assert_eq!(db.erase(id(1), NONCE, 2).await.unwrap(), Erasure::Done);
    drop(db);
    assert!(!std::fs::exists(format!("{}-wal", path(&bed))).unwrap());
    assert!(
        !std::fs::read(path(&bed))
            .unwrap()
            .windows(7)
            .any(|bytes| bytes == b"private")
    );
}
