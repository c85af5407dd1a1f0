//! The storage floor: the rows of a refund thread (10 events, 4 commits, 1 key, 1 request) in perfect
//! batches, with no runtime around them. It prints one JSON line.

mod postgres;
mod sqlite;

use std::ops::Range;
use std::time::{Duration, Instant};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: floor sqlite://NEW_FILE|postgres://…/EMPTY_DATABASE BATCH SECONDS";
/// The events of each commit: opened, paused, intent, finished.
const COMMITS: [Range<i64>; 4] = [0..2, 2..5, 5..7, 7..10];
const BODY_BYTES: usize = 180;

trait Store {
    /// Writes these threads' rows for one of the [`COMMITS`], in one durable transaction.
    fn commit(&mut self, number: usize, threads: Range<i64>, body: &str) -> Result<()>;
}

fn main() -> Result<()> {
    let [url, batch, seconds] = std::env::args()
        .skip(1)
        .collect::<Vec<_>>()
        .try_into()
        .or(Err(USAGE))?;
    let (batch, time) = (
        i64::from(batch.parse::<u16>()?),
        Duration::try_from_secs_f64(seconds.parse()?)?,
    );
    let mut store: Box<dyn Store> = match url.strip_prefix("sqlite://") {
        Some(path) => Box::new(sqlite::open(path)?),
        None => Box::new(postgres::open(&url)?),
    };
    let (body, start, mut threads) = ("x".repeat(BODY_BYTES), Instant::now(), 0);
    while start.elapsed() < time {
        for number in 0..COMMITS.len() {
            store.commit(number, threads..threads + batch, &body)?;
        }
        threads += batch;
    }
    let rate = threads as f64 / start.elapsed().as_secs_f64();
    println!(r#"{{"concurrency": {batch}, "threads": {threads}, "threads_per_s": {rate:.1}}}"#);
    Ok(())
}
