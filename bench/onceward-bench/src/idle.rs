//! What a store's waiting threads cost a worker that has nothing to do.

use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use onceward::Catalog;
use onceward::store::RequestQuery;
use onceward::trace::RequestState;
use serde_json::{Value, json};

use crate::Result;
use crate::database::Database;
use crate::measure::{ms, percentile, seconds};
use crate::process::{postgres_cpu, rss_mb};
use crate::refund::Desk;

const PAGES: usize = 51;
const PAGE_SIZE: usize = 50;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// `sqlite://PATH` or `postgres://…`, after `fill --waiting` with 50 threads or more.
    #[arg(long)]
    store: String,
    /// How long to watch the worker.
    #[arg(long, default_value = "5", value_parser = seconds)]
    seconds: Duration,
}

pub(crate) async fn run(options: Options) -> Result<Value> {
    let (desk, database) = (
        Desk::open(&options.store).await?,
        Database::open(&options.store).await?,
    );
    tokio::spawn(desk.catalog.worker().run());
    tokio::time::sleep(Duration::from_secs(1)).await;

    let database_before = database_cpu(&database).await?;
    let cpu = ProcessTime::now();
    tokio::time::sleep(options.seconds).await;
    let (cpu, rss_mb) = (cpu.elapsed(), rss_mb("self")?);
    let database_cpu = database_cpu(&database).await?.zip(database_before);
    let per_second = |time: Duration| ms(time.div_f64(options.seconds.as_secs_f64()));

    let first_page = first_page(&desk.catalog).await?;
    desk.close().await?;
    Ok(json!({
        "waiting": database.number("SELECT count(*) FROM threads WHERE state = 'waiting'").await?,
        "cpu_ms_per_s": per_second(cpu),
        "database_cpu_ms_per_s": database_cpu.and_then(|(after, before)| after.checked_sub(before)).map(per_second),
        "rss_mb": rss_mb,
        "first_page_ms": ms(first_page),
    }))
}

/// The CPU time of the worker's connections. SQLite's is part of this process's own.
async fn database_cpu(database: &Database) -> Result<Option<Duration>> {
    let Database::Postgres(_) = database else {
        return Ok(None);
    };
    let processes = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()
                     AND backend_type = 'client backend' AND pid <> pg_backend_pid()";
    Ok(database
        .texts(processes)
        .await?
        .iter()
        .map(|process| postgres_cpu(process))
        .sum())
}

/// The median time to list open requests with their threads, as an approver's inbox does.
async fn first_page(catalog: &Catalog) -> Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..PAGES {
        let start = Instant::now();
        let found = catalog
            .requests(RequestQuery::new().state(RequestState::Open))
            .await?
            .items
            .len();
        times.push(start.elapsed());
        if found != PAGE_SIZE {
            return Err(format!(
                "the page has {found} requests of {PAGE_SIZE}: run `fill --waiting` first"
            )
            .into());
        }
    }
    Ok(percentile(&mut times, 50))
}
