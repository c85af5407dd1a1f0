//! One thread of many turns, each a call over HTTP.

use onceward::model::{Deltas, ModelError, ModelRequest, Provider};
use onceward::trace::ModelOutput;
use onceward::{Model, ReactAgent};
use serde_json::{Value, json};

use super::node::Node;
use crate::measure::ms;
use crate::process::{cpu_of, rss_mb};
use crate::{Result, random_text};

pub(super) const AGENT: &str = "chat";
const MESSAGE_BYTES: usize = 200;
const HISTORY_TOKENS: u64 = 4000;
/// A turn's CPU is the mean of this many turns up to it.
const WINDOW: u32 = 100;
const EARLY_TURN: u32 = 2 * WINDOW;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// `sqlite://PATH` or `postgres://…`.
    #[arg(long)]
    store: String,
    /// The last turn, whose CPU is set against that of turn 200.
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(300..=100_000))]
    turns: u32,
}

pub(super) async fn run(Options { store, turns }: Options) -> Result<Value> {
    let node = Node::start(&store)?;
    let client = &node.users[0];
    let opening = json!({"agent": AGENT, "input": "Hello"});
    let thread = client.post("/api/v1/threads?wait=30s", &opening).await?;
    let path = format!(
        "/api/v1/threads/{}/inputs?wait=30s",
        thread["id"].as_str().ok_or("no id")?
    );
    let mut turn = 1;
    let mut cpu_at = async |last: u32| -> Result<_> {
        while turn < last {
            turn += 1;
            let thread = client
                .post(&path, &json!({"input": random_text::<MESSAGE_BYTES>()}))
                .await?;
            if thread["state"] != "finished" {
                return Err(format!("turn {turn} did not end: {thread}").into());
            }
        }
        cpu_of(node.process())
    };
    let mut means = Vec::new();
    for last in [EARLY_TURN, turns] {
        let before = cpu_at(last - WINDOW).await?;
        means.push(ms(cpu_at(last).await?.saturating_sub(before) / WINDOW));
    }
    Ok(
        json!({"turns": turns, "early_cpu_ms": means[0], "late_cpu_ms": means[1], "rss_mb": rss_mb(node.process())?}),
    )
}

pub(super) fn agent() -> ReactAgent {
    ReactAgent::new(Model::new("chatter", Chatter)).max_history_tokens(HISTORY_TOKENS)
}

struct Chatter;

impl Provider for Chatter {
    async fn generate(&self, _: &ModelRequest, _: &Deltas) -> Result<ModelOutput, ModelError> {
        Ok(ModelOutput::text(random_text::<MESSAGE_BYTES>()))
    }
}
