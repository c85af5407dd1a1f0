//! Stores of each released format stay readable, and their threads can be finished. See docs/internals/format.md.

mod additions;
mod agent;
mod copying;
mod derivations;
mod migrating;
mod reading;
mod writing;

use std::path::{Path, PathBuf};

use onceward::store::FORMAT;
use sha2::{Digest, Sha256};

use crate::processes::backup::{back_up, restore};
use crate::processes::database::Database;

/// With this set, the stores that are written today become the fixtures of today's format.
const WRITE: &str = "ONCEWARD_WRITE_FIXTURES";

fn fixture(name: &str, database: &Database) -> PathBuf {
    let extension = match database {
        Database::Sqlite(_) => "sqlite",
        Database::Postgres(_) => "sql",
    };
    fixtures().join(format!("format-{name}.{extension}"))
}

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

/// Fills the database with the fixture of format 1, and leaves it at that format.
fn restore_released(database: &Database) {
    restore(&fixture("1", database), database);
    age(database, &[("notices", "due_at")]);
}

#[test]
fn the_released_fixtures_never_change() {
    for (name, hash) in [
        (
            "format-1.sql",
            "500abb3fdd5447e9f407cb4d3d02fc16c1ace3c551ef8e0f38e8a620749f6639",
        ),
        (
            "format-1.sqlite",
            "060e86766da62a63f5dfbe835a1cd6d088850a402765c480a3958b9b905b2fbb",
        ),
        (
            "format-2-additions.sql",
            "2b4eafb939640869a0d617eb3a81223633d4668083fe209d6e15db1ee38899ea",
        ),
        (
            "format-2-additions.sqlite",
            "6089fa97cbfa7411b3a3a23329b0ea1ce872e8cc9c13ff6c4828bb3a5f1d667c",
        ),
        (
            "format-2.sql",
            "3cac3510a05ada76ff1f4762311bef08e8bd8e8cbe2f99cf3fcd76dda42c01fb",
        ),
        (
            "format-2.sqlite",
            "6bd27205ecdfc3758e319062530cd53d6fbb53c969d0d6c9d1c05b0f92414b89",
        ),
    ] {
        let digest = Sha256::digest(std::fs::read(fixtures().join(name)).unwrap());
        let hex: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(hex, hash, "{name}");
    }
}

/// Moves all times, so that the last event is thirty days old whatever the clock says.
fn age(database: &Database, tables_of_format: &[(&str, &str)]) {
    let last: i64 = database.sql("SELECT CAST(max(time) AS TEXT) FROM events")[0]
        .parse()
        .unwrap();
    let shift =
        std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 30 * 24 * 3_600_000 - last;
    let tables = [
        ("events", "time"),
        ("threads", "created_at updated_at due_at over_since"),
        ("requests", "created_at updated_at"),
        ("effects", "created_at updated_at"),
        ("holds", "since"),
    ];
    for (table, columns) in tables.iter().chain(tables_of_format) {
        let moves: Vec<_> = columns
            .split(' ')
            .map(|column| format!("{column} = {column} + ({shift})"))
            .collect();
        database.sql(&format!("UPDATE {table} SET {}", moves.join(", ")));
    }
}

crate::processes::on_both_databases!(
    the_fixture_of_format_1_is_read_and_finished,
    the_fixture_of_format_2_is_read_and_finished,
    the_additions_of_format_2_are_read_and_finished,
    a_store_written_today_is_read_and_finished,
    additions_written_today_are_read_and_finished
);

async fn the_fixture_of_format_1_is_read_and_finished(database: &Database) {
    restore_released(database);
    reading::read_and_finish(database).await;
}

async fn the_fixture_of_format_2_is_read_and_finished(database: &Database) {
    restore_aged(&fixture("2", database), database);
    reading::read_and_finish(database).await;
}

async fn the_additions_of_format_2_are_read_and_finished(database: &Database) {
    restore_aged(&fixture("2-additions", database), database);
    additions::read_and_finish(database).await;
}

async fn a_store_written_today_is_read_and_finished(database: &Database) {
    let name = FORMAT.to_string();
    round_trip(database, &name, writing::write, reading::read_and_finish).await;
}

async fn additions_written_today_are_read_and_finished(database: &Database) {
    let name = format!("{FORMAT}-additions");
    round_trip(
        database,
        &name,
        additions::write,
        additions::read_and_finish,
    )
    .await;
}

fn restore_aged(backup: &Path, database: &Database) {
    restore(backup, database);
    let tables = [
        ("notice_outbox", "due_at"),
        ("audit_values", "created_at"),
        ("rejections", "created_at"),
    ];
    age(database, &tables);
}

async fn round_trip(
    database: &Database,
    name: &str,
    write: impl AsyncFn(&str),
    read: impl AsyncFn(&Database),
) {
    let original = database.another();
    write(&original.url()).await;
    let folder = tempfile::tempdir().unwrap();
    let backup = folder.path().join("backup");
    back_up(&original, &backup);
    restore_aged(&backup, database);
    read(database).await;
    if std::env::var_os(WRITE).is_some() {
        let fixture = fixture(name, database);
        assert!(!fixture.exists(), "a fixture is never rewritten");
        std::fs::copy(backup, fixture).unwrap();
    }
}
