//! A parent with three parallel children, with SIGKILL after each event of the whole tree.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use onceward::Catalog;
use onceward::store::ThreadQuery;
use onceward::trace::{Input, ToolOutput};

use super::bank::Bank;
use super::child::{Child, Command};
use super::database::Database;
use super::desk::{self, Declares, Desk};

on_both_databases!(each_child_starts_once_and_each_result_comes_once);

/// Plays the team's thread in a store of its own. It returns whether the kill came, and the number of events.
async fn play(database: Database, kill_after: u64) -> (bool, u64) {
    let bank = Bank::reliable();
    let desk = Desk {
        declares: Declares::Settle(Duration::from_millis(500)),
        lease: Duration::from_millis(500),
        timeout: Duration::from_secs(1),
        ..Desk::new(database.url(), &bank)
    };
    let mut first = Child::open(&desk).await;
    assert_eq!(first.ask(Command::StandStillAfter(kill_after)).await, "ok");
    assert_eq!(first.ask(Command::Work).await, "ok");
    let was_killed = first.ask(Command::DriveTeam).await == "still";
    first.kill();
    let mut second = Child::worker(&desk).await;
    assert_eq!(second.ask(Command::DriveTeam).await, "finished");

    let catalog = Catalog::open(&database.url()).await.unwrap();
    let root = catalog.thread(desk::thread_id(0)).await.unwrap();
    let trace = root.trace();
    assert_eq!(
        root.text(),
        Some(&*["done under version 1"; 3].join(", ")),
        "{trace}"
    );
    let results = trace
        .iter()
        .filter(|event| event.call.is_some() && event.get::<ToolOutput>().is_some());
    assert_eq!(results.count(), 3, "{trace}");
    assert_eq!(
        catalog
            .threads(ThreadQuery::new())
            .await
            .unwrap()
            .items
            .len(),
        4
    );
    let mut events = trace.len();
    for (order, child) in (1..).zip(root.children()) {
        let child = catalog.thread(child.id).await.unwrap();
        let openings = child
            .trace()
            .by_type::<Input>()
            .filter(|input| input.request.is_none());
        assert_eq!(openings.count(), 1, "{}", child.trace());
        assert_eq!(bank.account(order).await.payments(), 1, "{}", child.trace());
        events += child.trace().len();
    }
    (was_killed, events)
}

async fn each_child_starts_once_and_each_result_comes_once(database: &Database) {
    let (_, events) = play(database.another(), u64::MAX).await;
    let plays = stream::iter(1..=events).map(|kill_after| play(database.another(), kill_after));
    let plays: Vec<_> = plays.buffer_unordered(5).collect().await;
    let kills = plays.iter().filter(|(was_killed, _)| *was_killed).count();
    // How news of the children is batched varies a little, and with it the number of events.
    assert!(
        kills as u64 * 10 >= events * 8,
        "{kills} kills among {events} events"
    );
}
