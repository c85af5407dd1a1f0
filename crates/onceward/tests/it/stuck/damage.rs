//! A damaged row and a full disk: a clear error, nothing sent, and the other threads go on.

use onceward::store::ThreadQuery;
use onceward::trace::Failure;
use onceward::{Error, State};

use crate::processes::bank::Bank;
use crate::processes::child::{Child, Command};
use crate::processes::database::Database;
use crate::processes::desk::{self, Desk};
use crate::processes::{on_both_databases, until, until_finished};

on_both_databases!(
    a_damaged_event_stops_only_its_thread,
    a_damaged_thread_row_stops_only_its_thread,
    a_thread_whose_workers_keep_dying_backs_off
);

fn of_order(order: u32) -> String {
    format!("thread = (SELECT id FROM threads WHERE name = '{order}')")
}

async fn a_damaged_event_stops_only_its_thread(database: &Database) {
    let bank = Bank::reliable();
    let desk = Desk::new(database.url(), &bank);
    let mut threads = desk::queue_approved(&desk.open().await, 0..10).await;
    // The first catalog has the sound threads in its cache.
    let catalog = desk.open().await;
    database.sql("CREATE TABLE backup AS SELECT * FROM events");
    let damage = [
        "UPDATE events SET body = substr(body, 1, 20) WHERE seq = 3",
        "UPDATE events SET body = replace(body, 'tool_output', 'from_the_future') WHERE seq = 3",
        "DELETE FROM events WHERE seq = 3",
        "DELETE FROM events WHERE seq >= 3",
    ];
    for (order, statement) in (0..).zip(damage) {
        database.sql(&format!("{statement} AND {}", of_order(order)));
    }

    let worker = Child::worker(&desk).await;
    let (damaged, sound) = threads.split_at_mut(damage.len());
    for thread in sound {
        until_finished(thread).await;
    }
    let failed = async || {
        catalog
            .threads(ThreadQuery::new().state(State::Failed))
            .await
            .unwrap()
            .items
            .len()
    };
    until("the damaged threads are listed as failed", async || {
        failed().await == damage.len()
    })
    .await;
    for id in damaged.iter().map(|thread| thread.id()) {
        let error = catalog.thread(id).await.unwrap_err().to_string();
        assert!(
            error.contains(&format!("event 3 of thread {id} cannot be read")),
            "{error}"
        );
    }
    assert_eq!(bank.orders(), 6);

    // The first is erased, and the others are repaired.
    catalog.delete(damaged[0].id()).await.unwrap();
    assert!(matches!(
        catalog.thread(damaged[0].id()).await,
        Err(Error::UnknownThread)
    ));
    database
        .sql("DELETE FROM events WHERE thread IN (SELECT id FROM threads WHERE state = 'failed')");
    database.sql("INSERT INTO events SELECT * FROM backup WHERE thread IN (SELECT id FROM threads WHERE state = 'failed')");
    for thread in &damaged[1..] {
        assert_eq!(
            catalog
                .thread(thread.id())
                .await
                .unwrap()
                .resume()
                .await
                .unwrap(),
            State::Finished
        );
    }
    bank.assert_sent_once(1..10).await;
    worker.kill();
}

async fn a_thread_whose_workers_keep_dying_backs_off(database: &Database) {
    let bank = Bank::reliable();
    let desk = Desk::new(database.url(), &bank);
    let mut threads = desk::queue_approved(&desk.open().await, 0..3).await;
    database.sql("UPDATE threads SET takeovers = 3, lease_epoch = 1, due_at = 0 WHERE name = '0'");

    let worker = Child::worker(&desk).await;
    for (order, thread) in threads.iter_mut().enumerate() {
        until_finished(thread).await;
        let backs_off = |failure: &Failure| {
            failure.message.contains("died or froze") && failure.retry_in_ms.is_some()
        };
        assert_eq!(thread.trace().by_type().any(backs_off), order == 0);
    }
    bank.assert_sent_once(0..3).await;
    worker.kill();
}

async fn a_damaged_thread_row_stops_only_its_thread(database: &Database) {
    let bank = Bank::reliable();
    let desk = Desk::new(database.url(), &bank);
    let catalog = desk.open().await;
    let mut threads = desk::queue_approved(&catalog, 0..5).await;
    database.sql("UPDATE threads SET state = 'rumming' WHERE name = '0'");

    let worker = Child::worker(&desk).await;
    for thread in &mut threads[1..] {
        until_finished(thread).await;
    }
    let read = catalog.thread(threads[0].id()).await;
    assert!(
        matches!(&read, Err(Error::Store(error)) if error.to_string().contains("damaged")),
        "{read:?}"
    );
    assert_eq!(bank.account(0).await.requests, 0);
    bank.assert_sent_once(1..5).await;
    worker.kill();
}

/// The disk fills with one payment in flight and one approved. Both end well once there is room.
async fn outlast_a_full_disk(database: &Database, set_full: impl Fn(&Child, bool)) {
    let bank = Bank::reliable();
    let desk = Desk::new(database.url(), &bank);
    let (catalog, mut worker) = (desk.open().await, Child::worker(&desk).await);
    bank.hold();
    let mut threads = desk::queue_approved(&catalog, [0]).await;
    until("a payment is in flight", async || bank.orders() == 1).await;
    threads.push(desk::start(&catalog, 1).await.unwrap());
    let request = threads[1].requests()[0].id().to_string();

    set_full(&worker, true);
    bank.release();
    let refusal = worker
        .ask(Command::Approve {
            request: request.clone(),
            user: 1,
        })
        .await;
    assert!(
        refusal.contains("disk I/O error") || refusal.contains("No space left"),
        "{refusal}"
    );
    assert_eq!(bank.account(1).await.requests, 0);
    assert_eq!(
        [
            threads[0].refresh().await.unwrap(),
            threads[1].refresh().await.unwrap()
        ],
        [State::Running, State::Waiting]
    );

    set_full(&worker, false);
    assert_eq!(
        worker.ask(Command::Approve { request, user: 1 }).await,
        "finished"
    );
    until_finished(&mut threads[0]).await;
    bank.assert_sent_once([0, 1]).await;
}

/// Filling a real disk needs the right to mount one. A limit on file sizes fails the same writes.
#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs prlimit, from util-linux: run scripts/test"]
async fn sqlite_outlasts_a_full_disk() {
    let set_full = |worker: &Child, is_full| {
        let (process, limit) = (
            format!("--pid={}", worker.id()),
            if is_full {
                "--fsize=0:"
            } else {
                "--fsize=unlimited:"
            },
        );
        assert!(
            std::process::Command::new("prlimit")
                .args([&process, limit])
                .status()
                .unwrap()
                .success()
        );
    };
    outlast_a_full_disk(&Database::sqlite(), set_full).await;
}

/// A trigger raises the error that PostgreSQL gives when a table cannot grow.
#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn postgres_outlasts_a_full_disk() {
    let database = Database::postgres();
    let fill = "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            RAISE disk_full USING MESSAGE = 'could not extend file: No space left on device', HINT = 'Check free disk space.';
        END $$;
        CREATE TRIGGER no_room BEFORE INSERT ON events FOR EACH ROW EXECUTE FUNCTION no_room()";
    let set_full = |_: &Child, is_full| {
        drop(database.sql(if is_full {
            fill
        } else {
            "DROP FUNCTION no_room CASCADE"
        }))
    };
    outlast_a_full_disk(&database, set_full).await;
}
