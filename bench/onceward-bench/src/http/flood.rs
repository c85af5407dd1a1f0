//! One user's approvals, while another floods the node with turns, reads and streams that nobody reads.

use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use onceward::model::{Deltas, ModelError, ModelRequest, Provider};
use onceward::trace::ModelOutput;
use onceward::{Model, ReactAgent};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::client::Client;
use super::node::Node;
use super::{approve_refund, open_refund, turns};
use crate::Result;
use crate::measure::{ms, percentile};
use crate::process::peak_rss_mb;

pub(super) const AGENT: &str = "hanging";
const HANGING_TURNS: usize = 1500;
const THREAD_MB: usize = 20;
const READERS: usize = 100;
const STALLED_STREAMS: usize = 200;
const APPROVALS: usize = 100;
const PAUSE: Duration = Duration::from_millis(20);

pub(super) async fn run(store: &str) -> Result<Value> {
    let node = Node::start(store)?;
    let (flooder, other) = (&node.users[0], &node.users[1]);
    let mut quiet = approvals(other).await?;

    let path = large_thread(flooder).await?;
    for _ in 0..HANGING_TURNS {
        let turn = json!({"agent": AGENT, "input": "Hello"});
        flooder.post("/api/v1/threads", &turn).await?;
    }
    let events = format!("{path}/events");
    let mut stalled = Vec::new();
    for _ in 0..STALLED_STREAMS {
        stalled.push(flooder.get(&events, "text/event-stream").await?);
    }
    let mut readers = JoinSet::new();
    for path in [&path, &events].into_iter().cycle().take(READERS) {
        readers.spawn(read_for_ever(flooder.clone(), path.clone()));
    }
    let mut flooded = approvals(other).await?;
    if let Some(ended) = readers.try_join_next() {
        ended??;
    }
    Ok(json!({
        "quiet_ms": ms(percentile(&mut quiet, 50)),
        "flooded_ms": ms(percentile(&mut flooded, 50)),
        "quiet_p99_ms": ms(percentile(&mut quiet, 99)),
        "flooded_p99_ms": ms(percentile(&mut flooded, 99)),
        "open_streams": stalled.iter().filter(|reply| reply.status().is_success()).count(),
        "peak_rss_mb": peak_rss_mb(node.process())?,
    }))
}

/// Each is timed from the answer to the confirmed payment.
async fn approvals(client: &Client) -> Result<Vec<Duration>> {
    let mut times = Vec::new();
    for _ in 0..APPROVALS {
        let request = open_refund(client).await?;
        tokio::time::sleep(PAUSE).await;
        let start = Instant::now();
        approve_refund(client, &request).await?;
        times.push(start.elapsed());
    }
    Ok(times)
}

async fn large_thread(client: &Client) -> Result<String> {
    let opening = json!({"agent": turns::AGENT, "input": "Hello"});
    let thread = client.post("/api/v1/threads?wait=30s", &opening).await?;
    let path = format!("/api/v1/threads/{}", thread["id"].as_str().ok_or("no id")?);
    let input = json!({"input": "x".repeat(1_000_000)});
    for _ in 0..THREAD_MB {
        client
            .post(&format!("{path}/inputs?wait=30s"), &input)
            .await?;
    }
    Ok(path)
}

/// It ignores every refusal.
async fn read_for_ever(client: Client, path: String) -> Result<()> {
    loop {
        client
            .get(&path, "application/json")
            .await?
            .collect()
            .await?;
    }
}

pub(super) fn agent() -> ReactAgent {
    ReactAgent::new(Model::new("hanging", Hanging))
}

struct Hanging;

impl Provider for Hanging {
    async fn generate(&self, _: &ModelRequest, _: &Deltas) -> Result<ModelOutput, ModelError> {
        std::future::pending().await
    }
}
