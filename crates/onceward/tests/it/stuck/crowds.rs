//! Many processes on one database.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use onceward::store::ThreadQuery;
use onceward::trace::ModelOutput;
use onceward::{Catalog, Context, Graph, Run, Tool, ToolStep};

use crate::processes::bank::Bank;
use crate::processes::child::{Child, Command};
use crate::processes::database::Database;
use crate::processes::desk::{self, Desk};
use crate::processes::{on_both_databases, until, until_finished};

on_both_databases!(
    eight_processes_start_on_an_empty_database,
    ten_workers_share_a_file_or_pgbouncer,
    a_tool_that_outlasts_the_lease_is_not_taken_over,
);

async fn eight_processes_start_on_an_empty_database(database: &Database) {
    let bank = Bank::reliable();
    let desk = Desk::new(database.url(), &bank);
    let mut children = join_all([(); 8].map(|()| Child::spawn())).await;
    for (order, child) in (0..).zip(&mut children) {
        child.tell(Command::Open(desk.clone()));
        child.tell(Command::Start(order));
    }
    for child in &mut children {
        assert_eq!(
            [child.reply().await, child.reply().await],
            ["ok", "waiting"]
        );
    }
    assert_eq!(
        desk.open()
            .await
            .threads(ThreadQuery::new())
            .await
            .unwrap()
            .items
            .len(),
        8
    );
    let format = match database {
        Database::Sqlite(_) => "SELECT CAST(user_version AS TEXT) FROM pragma_user_version",
        Database::Postgres(_) => "SELECT version FROM onceward_format",
    };
    assert_eq!(database.sql(format), [onceward::store::FORMAT.to_string()]);
}

async fn ten_workers_share_a_file_or_pgbouncer(database: &Database) {
    let bank = Bank::reliable();
    let desk = Desk::new(database.url_through("ONCEWARD_TEST_PGBOUNCER"), &bank);
    let workers = join_all([(); 10].map(|()| Child::worker(&desk))).await;
    // One worker runs at most 16 threads, so while the bank holds its replies all ten get some.
    bank.hold();
    let mut threads = desk::queue_approved(&desk.open().await, 0..200).await;
    let all_pay = async || {
        workers
            .iter()
            .all(|worker| bank.holds_reply_to(worker.id()))
    };
    until("every worker is paying", all_pay).await;
    bank.release();
    for thread in &mut threads {
        until_finished(thread).await;
    }
    bank.assert_sent_once(0..200).await;
    workers.into_iter().for_each(Child::kill);
}

async fn a_tool_that_outlasts_the_lease_is_not_taken_over(database: &Database) {
    let runs = Arc::new(AtomicU32::new(0));
    let counter = runs.clone();
    let slow = Tool::repeatable(
        "slow",
        "Takes three seconds.",
        desk::any_object(),
        move |_| {
            counter.fetch_add(1, SeqCst);
            async {
                tokio::time::sleep(Duration::from_secs(3)).await;
                Ok(())
            }
        },
    );
    let graph = Graph::starting_at("call")
        .node("call", async |_: Context| {
            Ok(ModelOutput::call("slow", serde_json::json!({})))
        })
        .node("run", ToolStep::new([slow]))
        .edge("call", "run");
    let open = async || {
        Catalog::open(&database.url())
            .await
            .unwrap()
            .lease(Duration::from_secs(1))
            .agent("agent", graph.clone())
    };
    for catalog in [open().await, open().await] {
        tokio::spawn(catalog.worker().poll(Duration::from_millis(50)).run());
    }
    // A machine that stalls for a second causes a rightful takeover. Without renewal every round has one.
    let catalog = open().await.running(Run::Queue);
    for _ in 0..5 {
        until_finished(&mut catalog.start("agent", "Go").await.unwrap()).await;
        if runs.swap(0, SeqCst) == 1 {
            return;
        }
    }
    panic!("the tool ran more than once in each of five rounds");
}
