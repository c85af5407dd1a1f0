//! Messages that wait for the thread to be free.

use super::*;

fn node(store: &Store, bank: &FakeBank) -> Catalog {
    let desk = ReactAgent::new(obedient()).tool(gated(bank));
    Catalog::new(store.clone()).agent("desk", desk.on_busy(OnBusy::Queue))
}

#[tokio::test(start_paused = true)]
async fn messages_sent_on_two_nodes_during_an_approval_are_answered_in_order_by_a_third() {
    let (store, bank) = (Store::memory(), FakeBank::new());
    let nodes = [node(&store, &bank), node(&store, &bank)];
    let id = start(&nodes[0], refund("A", 500)).await.id();
    for (index, message) in ["one", "two", "three"].into_iter().enumerate() {
        // Each is sent twice, as by a client that got no reply.
        for node in [&nodes[index % 2], &nodes[(index + 1) % 2]] {
            let mut thread = node.idempotent(message).thread(id).await.unwrap();
            assert_eq!(thread.send(message).await.unwrap(), State::Waiting);
            assert_eq!(thread.queue().count(), index + 1);
        }
    }
    for node in nodes {
        node.shutdown().await;
    }

    let mut thread = node(&store, &bank).thread(id).await.unwrap();
    assert_eq!(decide(&mut thread, yes()).await.unwrap(), State::Finished);
    assert_eq!(
        replies(&thread)[1..],
        ["You said: one", "You said: two", "You said: three"]
    );
    assert_eq!((amounts(&bank), thread.queue().count()), (vec![500], 0));
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_and_a_cancel_loses_no_message() {
    let bank = FakeBank::new();
    let catalog = node(&Store::memory(), &bank);
    let mut thread = start(&catalog, refund("A", 500)).await;
    for number in 0..100 {
        thread.send(number.to_string()).await.unwrap();
    }
    let refused = thread.send("one more").await;
    assert!(matches!(refused, Err(Error::QueueFull)), "{refused:?}");

    thread.cancel().await.unwrap();
    assert_eq!(
        unattended(&catalog, &mut thread, MINUTE).await,
        State::Finished
    );
    let expected: Vec<String> = (0..100)
        .map(|number| format!("You said: {number}"))
        .collect();
    assert_eq!(replies(&thread), expected);
    assert_eq!(bank.requests(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_caller_can_still_ask_for_a_refusal() {
    let catalog = node(&Store::memory(), &FakeBank::new());
    let mut thread = start(&catalog, refund("A", 500)).await;
    let sent = thread
        .send_with("Hello", TurnOptions::new().on_busy(OnBusy::Refuse))
        .await;
    assert!(sent.is_err());
    assert_eq!(thread.queue().count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_message_that_cancels_is_read_before_the_queue() {
    let catalog = node(&Store::memory(), &FakeBank::new());
    let mut thread = start(&catalog, refund("A", 500)).await;
    thread.send("queued").await.unwrap();
    thread
        .send_with("Stop", TurnOptions::new().cancel_if_busy())
        .await
        .unwrap();
    assert_eq!(replies(&thread), ["You said: Stop", "You said: queued"]);
}
