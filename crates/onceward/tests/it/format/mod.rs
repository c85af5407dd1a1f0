//! Stores of format 1 stay readable, and their threads can be finished. See docs/format.md.

mod agent;
mod derivations;
mod reading;
mod writing;

use std::path::{Path, PathBuf};

use crate::processes::backup::{back_up, restore};
use crate::processes::database::Database;

/// With this set, the stores that are written today replace the fixtures.
const REWRITE: &str = "ONCEWARD_REWRITE_FIXTURES";

fn fixture(database: &Database) -> PathBuf {
    let name = if database.file().is_some() {
        "format-1.sqlite"
    } else {
        "format-1.sql"
    };
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(name)
}

/// Moves all times, so that the last event is thirty days old whatever the clock says.
fn age(database: &Database) {
    let last: i64 = database.sql("SELECT CAST(max(time) AS TEXT) FROM events")[0]
        .parse()
        .unwrap();
    let shift =
        std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 30 * 24 * 3_600_000 - last;
    for (table, columns) in [
        ("events", "time"),
        ("threads", "created_at updated_at due_at over_since"),
        ("requests", "created_at updated_at"),
        ("effects", "created_at updated_at"),
        ("notices", "due_at"),
        ("holds", "since"),
    ] {
        let moves: Vec<_> = columns
            .split(' ')
            .map(|column| format!("{column} = {column} + ({shift})"))
            .collect();
        database.sql(&format!("UPDATE {table} SET {}", moves.join(", ")));
    }
}

crate::processes::on_both_databases!(
    the_fixture_is_read_and_finished,
    a_store_written_today_is_read_and_finished
);

async fn the_fixture_is_read_and_finished(database: &Database) {
    restore(&fixture(database), database);
    age(database);
    reading::read_and_finish(database).await;
}

async fn a_store_written_today_is_read_and_finished(database: &Database) {
    let original = database.another();
    writing::write(&original.url()).await;
    let folder = tempfile::tempdir().unwrap();
    let backup = folder.path().join("backup");
    back_up(&original, &backup);
    restore(&backup, database);
    age(database);
    reading::read_and_finish(database).await;
    if std::env::var_os(REWRITE).is_some() {
        std::fs::copy(backup, fixture(database)).unwrap();
    }
}
