//! Fills a store quickly: one real thread, then copies of its rows by SQL.
//!
//! The copies look as if they were opened one a millisecond until now. Each has its own id and its own
//! random key hash, so every index has the size and the order that real threads would give it.

use std::time::{Instant, SystemTime};

use onceward::store::ThreadQuery;
use onceward::{Catalog, State};
use serde_json::{Value, json};

use crate::Result;
use crate::database::Database;
use crate::measure::ms;
use crate::refund::{Desk, new_order};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// `sqlite://PATH` or `postgres://…`, with no threads yet.
    #[arg(long)]
    store: String,
    /// How many threads the store holds afterwards.
    #[arg(long, value_parser = clap::value_parser!(u64).range(2..=100_000_000))]
    threads: u64,
    /// Leaves them waiting for approval, instead of finished.
    #[arg(long)]
    waiting: bool,
}

pub(crate) async fn run(options: Options) -> Result<Value> {
    let (start, desk) = (Instant::now(), Desk::open(&options.store).await?);
    if !desk
        .catalog
        .threads(ThreadQuery::new())
        .await?
        .items
        .is_empty()
    {
        return Err("the store must be empty".into());
    }
    if options.waiting {
        desk.propose(&new_order()).await?;
    } else {
        desk.clone().refund().await?;
    }
    let database = Database::open(&options.store).await?;
    multiply(&database, options.threads - 1).await?;
    check_copy(
        &desk.catalog,
        if options.waiting {
            State::Waiting
        } else {
            State::Finished
        },
    )
    .await?;
    desk.close().await?;
    Ok(json!({
        "stored_threads": database.number("SELECT count(*) FROM threads").await?,
        "bytes": database.bytes().await?,
        "fill_ms": ms(start.elapsed()),
    }))
}

async fn multiply(database: &Database, copies: u64) -> Result<()> {
    let first_ms = u64::try_from(SystemTime::UNIX_EPOCH.elapsed()?.as_millis())? - copies - 1000;
    let (prefix, numbers) = database.dialect(
        (
            format!(
                "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT {copies})"
            ),
            "numbers".to_owned(),
        ),
        (String::new(), format!("generate_series(1, {copies}::bigint) n")),
    );
    database
        .execute(database.dialect("PRAGMA cache_size = -500000", "SET work_mem = '256MB'"))
        .await?;
    for table in ["threads", "events", "requests", "effects"] {
        let columns = database.dialect(
            format!("SELECT name FROM pragma_table_info('{table}')"),
            format!("SELECT attname FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0 ORDER BY attnum"),
        );
        let columns = database.texts(&columns).await?;
        let values: Vec<_> = columns
            .iter()
            .map(|name| copy_of(database, name, first_ms, copies))
            .collect();
        // Both joins keep `numbers` as the outer loop, so that a thread's rows lie together.
        let original = database.dialect(
            "original",
            "LATERAL (SELECT * FROM original WHERE n > 0 OFFSET 0) o",
        );
        database
            .execute(&format!(
                "CREATE TEMP TABLE original AS SELECT * FROM {table};
                 {prefix} INSERT INTO {table} SELECT {} FROM {numbers} CROSS JOIN {original};
                 DROP TABLE original",
                values.join(", ")
            ))
            .await?;
        // Otherwise the upkeep that the copying has earned would run during the next measurement.
        database
            .execute(&database.dialect(
                "PRAGMA wal_checkpoint(TRUNCATE)".into(),
                format!("VACUUM ANALYZE {table}"),
            ))
            .await?;
    }
    database.execute(database.dialect("", "CHECKPOINT")).await
}

/// A column's value in copy `n`.
fn copy_of(database: &Database, column: &str, first_ms: u64, copies: u64) -> String {
    match column {
        "id" | "thread" => database.dialect(
            format!("unhex(printf('%012x', {first_ms} + n) || substr(hex({column}), 13))"),
            format!("(lpad(to_hex({first_ms} + n), 12, '0') || substr({column}::text, 14))::uuid"),
        ),
        "created_at" | "updated_at" | "over_since" | "time" => {
            format!("{column} - {copies} - 1 + n")
        }
        "key" => "key || '-' || n".to_owned(),
        "key_hash" => database
            .dialect(
                // A request may have none, and `randomblob(NULL)` is one byte.
                "iif(key_hash IS NULL, NULL, randomblob(length(key_hash)))",
                "substr(sha256(int8send(n)), 1, length(key_hash))",
            )
            .to_owned(),
        "idempotency_key" => database
            .dialect("randomblob(16)", "gen_random_uuid()")
            .to_owned(),
        _ => column.to_owned(),
    }
}

/// The runtime must read the newest copy as it reads the original.
async fn check_copy(catalog: &Catalog, state: State) -> Result<()> {
    let rows = catalog.threads(ThreadQuery::new().limit(2)).await?.items;
    let [original, copy] = rows.as_slice() else {
        return Err("no copy is listed".into());
    };
    let (original, copy) = (
        catalog.thread(original.id).await?,
        catalog.thread(copy.id).await?,
    );
    if (copy.state(), copy.trace().len()) != (state, original.trace().len()) {
        return Err(format!("the copy {copy:?} differs from {original:?}").into());
    }
    Ok(())
}
