//! One turn of many rounds, each a real model step and a real tool step with 200 random bytes.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use cpu_time::ProcessTime;
use onceward::json::Schema;
use onceward::model::{Deltas, ModelError, ModelRequest, Provider};
use onceward::trace::{ModelOutput, ToolOutput};
use onceward::{Graph, Messages, Model, ModelStep, State, Tool, ToolStep};
use serde_json::{Value, json};

use crate::database::Database;
use crate::measure::ms;
use crate::refund::open_durable;
use crate::{Result, random_text};

const MESSAGE_BYTES: usize = 200;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// `sqlite://PATH` or `postgres://…`.
    #[arg(long)]
    store: String,
    /// Rounds of one model call and one tool call.
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    rounds: u32,
    /// The history that each model call gets. With no limit, the requests' total size is quadratic.
    #[arg(long, default_value_t = 8000)]
    history_tokens: u64,
}

pub(crate) async fn run(options: Options) -> Result<Value> {
    let catalog = open_durable(&options.store)
        .await?
        .agent("long", graph(&options)?);
    let database = Database::open(&options.store).await?;
    let (before, start, cpu) = (database.bytes().await?, Instant::now(), ProcessTime::now());
    let thread = catalog
        .start("long", random_text::<MESSAGE_BYTES>())
        .await?;
    let (elapsed, cpu) = (start.elapsed(), cpu.elapsed());

    let stored = catalog.thread(thread.id()).await?;
    let results = stored.trace().by_type::<ToolOutput>();
    let rounds = results
        .filter(|output| output.text.len() == MESSAGE_BYTES)
        .count();
    if (stored.state(), rounds) != (State::Finished, options.rounds as usize) {
        return Err(format!(
            "{stored:?} ended after {rounds} rounds: {:?}",
            stored.failure()
        )
        .into());
    }
    Ok(json!({
        "rounds": rounds,
        "history_tokens": options.history_tokens,
        "seconds": ms(elapsed).round() / 1000.0,
        "cpu_s": ms(cpu).round() / 1000.0,
        "bytes": database.bytes().await? - before,
    }))
}

fn graph(options: &Options) -> Result<Graph> {
    let parameters = Schema::new(json!({"type": "object"}))?;
    let tool = Tool::repeatable("look_up", "Looks something up.", parameters, async |_| {
        Ok(random_text::<MESSAGE_BYTES>())
    });
    let model = Model::new(
        "talker",
        Talker {
            rounds: options.rounds,
            done: AtomicU32::new(0),
        },
    );
    let messages = Messages::new()
        .tool(&tool)
        .max_history_tokens(options.history_tokens);
    Ok(Graph::starting_at("model")
        .node("model", ModelStep::new(model, messages))
        .node("tools", ToolStep::new([tool]))
        .branch("model", ["tools"], |trace| {
            trace.calls_tools().then_some("tools")
        })
        .edge("tools", "model")
        .max_steps(2 * options.rounds + 1))
}

/// A model that at once calls the tool, until the rounds are done.
struct Talker {
    rounds: u32,
    done: AtomicU32,
}

impl Provider for Talker {
    async fn generate(&self, _: &ModelRequest, _: &Deltas) -> Result<ModelOutput, ModelError> {
        let output = ModelOutput::text(random_text::<MESSAGE_BYTES>());
        let is_over = self.done.fetch_add(1, Ordering::Relaxed) >= self.rounds;
        Ok(if is_over {
            output
        } else {
            output.and_call("look_up", json!({}))
        })
    }
}
