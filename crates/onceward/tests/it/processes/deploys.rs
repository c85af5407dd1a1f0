//! Processes side by side: a rolling deploy, and a stream that follows another process's work.

use onceward::trace::{Event, KnownBy};
use onceward::{Run, State, Update, Updates};

use super::bank::{Bank, Lands, Reply};
use super::child::{Child, Command};
use super::database::Database;
use super::desk::{self, Desk};
use super::{PATIENCE, until, until_finished};

on_both_databases!(
    a_rolling_deploy_leaves_nothing_in_doubt,
    a_stream_follows_a_thread_in_another_process
);

/// Leases last an hour here, so the new version gets a thread only if the old one lets go of it.
async fn a_rolling_deploy_leaves_nothing_in_doubt(database: &Database) {
    let bank = Bank::new(|order, _| {
        (
            Lands::Now,
            if order < 4 { Reply::Held } else { Reply::Sent },
        )
    });
    let desk = Desk::new(database.url(), &bank);
    let (catalog, mut old) = (desk.open().await, Child::worker(&desk).await);
    let mut in_flight = desk::queue_approved(&catalog, 0..4).await;
    until("the old version has four payments in flight", async || {
        bank.orders() == 4
    })
    .await;

    let _new = Child::worker(&Desk { version: 2, ..desk }).await;
    for thread in &mut desk::queue_approved(&catalog, 4..44).await {
        until_finished(thread).await;
    }

    assert_eq!(old.ask(Command::ShutDown).await, "draining");
    for thread in &mut desk::queue_approved(&catalog, 44..64).await {
        until_finished(thread).await;
        assert_eq!(thread.text(), Some("done under version 2"));
    }
    bank.release();
    assert_eq!(old.reply().await, "stopped");
    old.kill();
    for thread in &mut in_flight {
        until_finished(thread).await;
        assert_eq!(
            thread.effects()[0].result().unwrap().known_by,
            KnownBy::Reply
        );
        assert_eq!(
            (&*thread.opened().version, thread.text()),
            ("1", Some("done under version 2"))
        );
    }
    bank.assert_sent_once(0..64).await;
}

async fn a_stream_follows_a_thread_in_another_process(database: &Database) {
    let bank = Bank::reliable();
    let desk = Desk::new(database.url(), &bank);
    let mut thread = desk::start(&desk.open().await.running(Run::Queue), 1)
        .await
        .unwrap();
    let (mut updates, mut events) = (thread.updates(0), Vec::new());

    let mut child = Child::worker(&desk).await;
    assert_eq!(follow(&mut updates, &mut events).await, State::Waiting);
    thread.refresh().await.unwrap();
    child.tell(Command::Approve {
        request: thread.requests()[0].id().to_string(),
        user: 1,
    });
    assert_eq!(follow(&mut updates, &mut events).await, State::Finished);

    assert_eq!(thread.refresh().await.unwrap(), State::Finished);
    assert_eq!(events, thread.trace().iter().cloned().collect::<Vec<_>>());
    bank.assert_sent_once([1]).await;
}

async fn follow(updates: &mut Updates, events: &mut Vec<Event>) -> State {
    loop {
        match tokio::time::timeout(PATIENCE, updates.next())
            .await
            .expect("the stream fell silent")
            .unwrap()
        {
            Update::Event(event) => events.push((*event).clone()),
            Update::Stopped(state) => return state,
            _ => {}
        }
    }
}
