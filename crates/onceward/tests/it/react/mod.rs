//! `ReactAgent`, and billing agents that are made with it.

mod charges;
mod follow_ups;
mod process;
mod settings;
mod typed;

use onceward::{Agent, Catalog, Thread};

async fn catalog(agent: impl Agent) -> Catalog {
    Catalog::open("memory:")
        .await
        .unwrap()
        .agent("agent", agent)
}

async fn run(agent: impl Agent) -> Thread {
    catalog(agent).await.start("agent", "Go").await.unwrap()
}

/// The node of each event that has one.
fn nodes(thread: &Thread) -> Vec<&str> {
    thread
        .trace()
        .this_turn()
        .filter_map(|event| event.origin())
        .collect()
}
