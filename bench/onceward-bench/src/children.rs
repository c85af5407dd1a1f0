//! One parent whose parallel children each answer at once.

use std::time::Instant;

use cpu_time::ProcessTime;
use onceward::{Context, Graph, ParallelStep};
use serde_json::{Value, json};

use crate::Result;
use crate::measure::ms;
use crate::refund::open_durable;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// `sqlite://PATH` or `postgres://…`.
    #[arg(long)]
    store: String,
    /// How many children there are.
    #[arg(long, default_value_t = 1000)]
    children: usize,
}

pub(crate) async fn run(Options { store, children }: Options) -> Result<Value> {
    let child = Graph::starting_at("answer").node("answer", async |_: Context| Ok("Done."));
    let count = async |cx: Context| Ok(cx.trace().data::<String>("all").len().to_string());
    let parent = Graph::starting_at("all")
        .node(
            "all",
            ParallelStep::new().each("child", move |_| vec!["Go"; children]),
        )
        .node("count", count)
        .edge("all", "count");
    let catalog = open_durable(&store)
        .await?
        .agent("child", child)
        .agent("parent", parent);
    // The first run opens the connections.
    catalog.start("parent", "Go").await?;

    let (start, cpu) = (Instant::now(), ProcessTime::now());
    let thread = catalog.start("parent", "Go").await?;
    let (elapsed, cpu) = (start.elapsed(), cpu.elapsed());
    if thread.text() != Some(&children.to_string()) {
        return Err(format!("{thread:?} did not hear from all: {:?}", thread.failure()).into());
    }
    Ok(json!({"children": children, "ms": ms(elapsed), "cpu_ms": ms(cpu)}))
}
