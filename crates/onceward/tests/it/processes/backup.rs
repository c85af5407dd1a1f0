//! Backups, and the way to start after restoring one.

use std::path::Path;

use onceward::State;

use super::bank::Bank;
use super::child::Child;
use super::database::{Database, client, server};
use super::desk::{self, Declares, Desk};
use super::{until_finished, until_thread};

const DUMPED_SCHEMA: &str = "format_fixture";

pub(crate) fn back_up(database: &Database, file: &Path) {
    let Database::Postgres(schema) = database else {
        return drop(database.sql(&format!("VACUUM INTO '{}'", file.display())));
    };
    let dump = client(
        "pg_dump",
        &server(),
        &["--schema", schema, "--no-owner", "--no-privileges"],
    );
    // Older clients do not know `\restrict`.
    let is_noise = |line: &&str| {
        line.is_empty()
            || ["--", "\\restrict", "\\unrestrict"]
                .iter()
                .any(|start| line.starts_with(start))
    };
    let lines: Vec<_> = dump.lines().filter(|line| !is_noise(line)).collect();
    std::fs::write(file, lines.join("\n").replace(schema, DUMPED_SCHEMA) + "\n").unwrap();
}

pub(crate) fn restore(file: &Path, database: &Database) {
    if let Database::Postgres(schema) = database {
        let script = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(
            &script,
            std::fs::read_to_string(file)
                .unwrap()
                .replace(DUMPED_SCHEMA, schema),
        )
        .unwrap();
        client(
            "psql",
            &server(),
            &[
                "-Xq1",
                "-v",
                "ON_ERROR_STOP=1",
                "-f",
                script.path().to_str().unwrap(),
            ],
        );
    } else {
        std::fs::write(database.file().unwrap(), std::fs::read(file).unwrap()).unwrap();
    }
}

on_both_databases!(a_hold_and_look_up_first_make_a_restore_safe);

/// After the backup, order 0 is paid, order 1 is not, and order 2 is both asked for and paid.
async fn a_hold_and_look_up_first_make_a_restore_safe(database: &Database) {
    let (bank, original, folder) = (
        Bank::reliable(),
        database.another(),
        tempfile::tempdir().unwrap(),
    );
    let desk = Desk {
        declares: Declares::LookUpFirst,
        ..Desk::new(original.url(), &bank)
    };
    let (lost, backup) = (desk.open().await, folder.path().join("backup"));
    desk::queue_approved(&lost, [0, 1]).await;
    back_up(&original, &backup);
    desk::queue_approved(&lost, [2]).await;
    for order in [0, 2] {
        lost.thread(desk::thread_id(order))
            .await
            .unwrap()
            .resume()
            .await
            .unwrap();
    }
    bank.assert_sent_once([0, 2]).await;

    restore(&backup, database);
    let desk = Desk {
        url: database.url(),
        ..desk
    };
    let catalog = desk.open().await;
    catalog.hold().await.unwrap();
    let _worker = Child::worker(&desk).await;
    let mut threads = desk::queue_approved(&catalog, [2]).await;
    for order in [0, 1] {
        threads.push(catalog.thread(desk::thread_id(order)).await.unwrap());
    }
    for thread in &mut threads {
        until_thread(thread, |thread| thread.state() == State::Sleeping).await;
    }
    assert_eq!(bank.account(1).await.requests, 0);
    catalog.unhold().await.unwrap();
    for thread in &mut threads {
        until_finished(thread).await;
    }
    bank.assert_sent_once(0..3).await;
}
