//! Carries token deltas and progress between processes over Redis. All of it may be lost.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use redis::{Client, RedisResult};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{self, Receiver, UnboundedReceiver};
use tokio::time::{sleep, timeout};

use super::Process;
use super::hub::{Hub, Passing, Relay};
use crate::trace::ThreadId;

const QUEUE: usize = 8192;
const TIMEOUT: Duration = Duration::from_secs(5);
const RECONNECT: Duration = Duration::from_secs(1);
const PING: Duration = Duration::from_secs(15);
const PREFIX: &str = "onceward:thread:";

#[derive(Serialize, Deserialize)]
struct Message {
    /// Redis sends a process's own messages back to it.
    from: u64,
    passing: Passing,
}

/// Starts the tasks that publish and subscribe. They connect in the background.
pub(crate) fn start(process: &Process, url: &str) -> Result<(), &'static str> {
    let client = Client::open(url).map_err(|_| "a Redis URL looks like redis://HOST:PORT")?;
    if url.starts_with("rediss:") {
        // The Redis client uses the process's default, and panics if a build has two to choose from.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
    }
    let (outgoing, to_publish) = mpsc::channel(QUEUE);
    let (changed, to_follow) = mpsc::unbounded_channel();
    if process.hub.relay.set(Relay { outgoing, changed }).is_err() {
        return Err("the catalog has a relay already");
    }
    let from = process.random();
    process.spawn(publish(client.clone(), from, to_publish));
    process.spawn(subscribe(
        client,
        from,
        Arc::downgrade(&process.hub),
        to_follow,
    ));
    Ok(())
}

async fn in_time<T>(call: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
    timeout(TIMEOUT, call).await.map_err(std::io::Error::from)?
}

async fn publish(client: Client, from: u64, mut queue: Receiver<(ThreadId, Passing)>) {
    let mut connection = None;
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, 256).await > 0 {
        let mut pipeline = redis::pipe();
        for (thread, passing) in batch.drain(..) {
            let message = serde_json::to_string(&Message { from, passing }).unwrap_or_default();
            pipeline
                .publish(format!("{PREFIX}{thread}"), message)
                .ignore();
        }
        let sent = in_time(async {
            let mut open = match connection.take() {
                Some(open) => open,
                None => client.get_multiplexed_async_connection().await?,
            };
            pipeline.exec_async(&mut open).await.map(|()| open)
        });
        match sent.await {
            Ok(open) => connection = Some(open),
            Err(error) => {
                tracing::debug!(%error, "deltas could not be published");
                sleep(RECONNECT).await;
                while queue.try_recv().is_ok() {}
            }
        }
    }
}

async fn subscribe(
    client: Client,
    own: u64,
    hub: Weak<Hub>,
    mut changed: UnboundedReceiver<ThreadId>,
) {
    let mut has_warned = false;
    while let Err(error) = follow(&client, own, &hub, &mut changed, &mut has_warned).await {
        if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(%error, "Redis is unreachable; deltas from other processes are lost until it is back");
        }
        sleep(RECONNECT).await;
        while changed.try_recv().is_ok() {}
        if changed.is_closed() {
            return;
        }
    }
}

/// Returns `Ok` when the catalog is gone.
async fn follow(
    client: &Client,
    own: u64,
    hub: &Weak<Hub>,
    changed: &mut UnboundedReceiver<ThreadId>,
    has_warned: &mut bool,
) -> RedisResult<()> {
    let (mut sink, mut messages) = in_time(client.get_async_pubsub()).await?.split();
    *has_warned = false;
    for thread in hub.upgrade().map(|hub| hub.listened()).unwrap_or_default() {
        in_time(sink.subscribe(format!("{PREFIX}{thread}"))).await?;
    }
    loop {
        tokio::select! {
            thread = changed.recv() => {
                let (Some(thread), Some(hub)) = (thread, hub.upgrade()) else {
                    return Ok(());
                };
                let is_listened = hub.is_listened(thread);
                drop(hub);
                let channel = format!("{PREFIX}{thread}");
                if is_listened {
                    in_time(sink.subscribe(channel)).await?;
                } else {
                    in_time(sink.unsubscribe(channel)).await?;
                }
            }
            message = messages.next() => {
                let message = message.ok_or(std::io::Error::from(std::io::ErrorKind::ConnectionReset))?;
                if let (Some((thread, passing)), Some(hub)) = (read(&message, own), hub.upgrade()) {
                    hub.send(thread, passing);
                }
            }
            () = sleep(PING) => drop(in_time(sink.ping::<redis::Value>()).await?),
        }
    }
}

fn read(message: &redis::Msg, own: u64) -> Option<(ThreadId, Passing)> {
    let thread = message
        .get_channel_name()
        .strip_prefix(PREFIX)?
        .parse()
        .ok()?;
    let Message { from, passing } = serde_json::from_slice(message.get_payload_bytes()).ok()?;
    (from != own).then_some((thread, passing))
}
