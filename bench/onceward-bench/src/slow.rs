//! Many refund threads, all inside their model calls at the same moment.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use onceward::Model;
use onceward::model::{Deltas, ModelError, ModelRequest, Provider};
use onceward::trace::ModelOutput;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::Result;
use crate::measure::{ms, seconds};
use crate::process::{peak_rss_mb, rss_mb};
use crate::refund::{Desk, Proposer, new_order};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// `sqlite://PATH` or `postgres://…`.
    #[arg(long)]
    store: String,
    /// Threads inside model calls at once.
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    threads: u32,
    /// How long all of them stay there. The default outlasts a lease.
    #[arg(long, default_value = "11", value_parser = seconds)]
    seconds: Duration,
}

pub(crate) async fn run(options: Options) -> Result<Value> {
    let (calls, (release, released)) = (Arc::new(AtomicU32::new(0)), watch::channel(false));
    let model = Model::new(
        "slow",
        Slow {
            calls: calls.clone(),
            released,
        },
    );
    let desk = Desk::with_model(&options.store, model).await?;
    // A lease that lapsed shows as a repeated call, by this worker.
    tokio::spawn(desk.catalog.worker().run());

    let (start, mut threads) = (Instant::now(), JoinSet::new());
    for _ in 0..options.threads {
        let desk = desk.clone();
        threads.spawn(async move { desk.propose(&new_order()).await });
    }
    while calls.load(Ordering::Relaxed) < options.threads {
        if let Some(early) = threads.try_join_next() {
            return Err(format!("thread {} ended before its model answered", early??).into());
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let all_inside = start.elapsed();
    tokio::time::sleep(options.seconds).await;
    let rss_mb = rss_mb("self")?;

    release.send(true)?;
    while let Some(thread) = threads.join_next().await {
        thread??;
    }
    desk.close().await?;
    Ok(json!({
        "threads": options.threads,
        "repeated_calls": calls.load(Ordering::Relaxed) - options.threads,
        "all_inside_ms": ms(all_inside),
        "rss_mb": rss_mb,
        "peak_rss_mb": peak_rss_mb("self")?,
    }))
}

/// A model that answers only when it is released.
struct Slow {
    calls: Arc<AtomicU32>,
    released: watch::Receiver<bool>,
}

impl Provider for Slow {
    async fn generate(
        &self,
        request: &ModelRequest,
        deltas: &Deltas,
    ) -> Result<ModelOutput, ModelError> {
        self.calls.fetch_add(1, Ordering::Relaxed);
        self.released
            .clone()
            .wait_for(|released| *released)
            .await
            .map_err(ModelError::permanent)?;
        Proposer.generate(request, deltas).await
    }
}
