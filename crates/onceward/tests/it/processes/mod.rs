//! The promise under real processes, signals and databases. What counts is the bank's books.

/// Makes two tests of each async function that takes a [`Database`](database::Database).
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {
        mod in_sqlite {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $test() {
                super::$test(&$crate::processes::database::Database::sqlite()).await;
            })*
        }

        mod in_postgres {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs PostgreSQL: run scripts/test"]
            async fn $test() {
                super::$test(&$crate::processes::database::Database::postgres()).await;
            })*
        }
    };
}
pub(crate) use on_both_databases;

pub(crate) mod backup;
pub(crate) mod bank;
pub(crate) mod child;
#[path = "../../../src/store/tests/cluster.rs"]
mod cluster;
pub(crate) mod database;
mod deploys;
pub(crate) mod desk;
mod fleet;
mod kills;
mod teams;

use std::time::{Duration, Instant};

use onceward::{State, Thread};

/// Only a test that hangs meets this limit.
const PATIENCE: Duration = Duration::from_secs(180);

/// Waits for a condition, and says whether it came true.
async fn comes_true(mut condition: impl AsyncFnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition().await {
        if start.elapsed() > PATIENCE {
            return false;
        }
        tokio::time::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(100)),
        )
        .await;
    }
    true
}

pub(crate) async fn until(what: &str, condition: impl AsyncFnMut() -> bool) {
    assert!(comes_true(condition).await, "this never happened: {what}");
}

pub(crate) async fn until_thread(thread: &mut Thread, condition: impl Fn(&Thread) -> bool) {
    let reached = comes_true(async || {
        condition(thread) || (thread.refresh().await.is_ok() && condition(thread))
    })
    .await;
    assert!(
        reached,
        "the thread is stuck as {}: {:?}",
        thread.state(),
        thread.trace()
    );
}

pub(crate) async fn until_finished(thread: &mut Thread) {
    until_thread(thread, |thread| thread.state() == State::Finished).await;
}
