//! A closed loop: each client starts its next thread when its last one has finished.

use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::Result;
use crate::measure::{ms, percentile, seconds};

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Load {
    /// Threads under way at once.
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    concurrency: u32,
    /// How long to measure.
    #[arg(long, default_value = "5", value_parser = seconds)]
    seconds: Duration,
    /// Seconds of the same load before the measurement.
    #[arg(long, default_value = "1", value_parser = seconds)]
    warm_up: Duration,
}

impl Load {
    /// Warms up, then measures. Threads that are under way at the end count, and so does their time.
    pub(crate) async fn measure<F>(
        self,
        thread: impl Fn() -> F + Clone + Send + 'static,
    ) -> Result<Value>
    where
        F: Future<Output = Result<()>> + Send,
    {
        let warm_up_threads = self.keep_up(self.warm_up, thread.clone()).await?.len();
        let (start, cpu) = (Instant::now(), ProcessTime::now());
        let mut latencies = self.keep_up(self.seconds, thread).await?;
        let (elapsed, cpu, threads) = (start.elapsed(), cpu.elapsed(), latencies.len());
        Ok(json!({
            "concurrency": self.concurrency,
            "threads": threads,
            "warm_up_threads": warm_up_threads,
            "threads_per_s": (10.0 * threads as f64 / elapsed.as_secs_f64()).round() / 10.0,
            "p50_ms": ms(percentile(&mut latencies, 50)),
            "p99_ms": ms(percentile(&mut latencies, 99)),
            "cpu_ms_per_thread": ms(cpu.div_f64(threads as f64)),
        }))
    }

    async fn keep_up<F>(
        self,
        time: Duration,
        thread: impl Fn() -> F + Clone + Send + 'static,
    ) -> Result<Vec<Duration>>
    where
        F: Future<Output = Result<()>> + Send,
    {
        let (end, mut clients) = (Instant::now() + time, JoinSet::<Result<_>>::new());
        for _ in 0..self.concurrency {
            let thread = thread.clone();
            clients.spawn(async move {
                let mut latencies = Vec::new();
                loop {
                    let start = Instant::now();
                    thread().await?;
                    latencies.push(start.elapsed());
                    if Instant::now() >= end {
                        return Ok(latencies);
                    }
                }
            });
        }
        let mut latencies = Vec::new();
        while let Some(client) = clients.join_next().await {
            latencies.extend(client??);
        }
        Ok(latencies)
    }
}
