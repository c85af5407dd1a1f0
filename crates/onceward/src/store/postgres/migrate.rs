//! Creating the schema's tables and functions, and bringing them to the current format.

use std::fmt::Write;

use super::pool::Pool;
use crate::store::backend::Result;
use crate::store::format::{Format, MIGRATION_LIMIT, MigrationLog, migration_due};
use crate::store::sql::only;
use crate::store::{FORMAT, IfOlder, StoreError};

/// How often to ask for the locks. Each try makes the store's other users wait for up to 5 seconds.
const TRIES: u32 = 6;

pub(super) async fn format(pool: &Pool) -> Result<Format> {
    let has_tables = format!("SELECT {}", has_tables(pool));
    if !only(pool.query(&has_tables, &[]).await?)?.flag()? {
        return Ok(Format::Missing);
    }
    let rows = pool.query("SELECT version FROM @onceward_format", &[]);
    Format::from_number(only(rows.await?)?.int()?)
}

fn has_tables(pool: &Pool) -> String {
    let schema = &pool.settings.schema;
    format!(
        "EXISTS (SELECT FROM pg_tables WHERE schemaname = '{schema}' AND tablename = 'onceward_format')"
    )
}

/// Looks again after each step, since a process of any version may have got in first.
pub(super) async fn bring_up_to_date(pool: &Pool, if_older: IfOlder) -> Result<()> {
    loop {
        match (format(pool).await?, if_older) {
            (Format::Current, _) => return Ok(()),
            (Format::Missing, _) => create(pool).await?,
            (Format::Older(found), IfOlder::Migrate) => upgrade(pool, found).await?,
            (Format::Older(found), IfOlder::Refuse) => return Err(migration_due(found)),
        }
    }
}

/// Creates a store unless the schema has one.
async fn create(pool: &Pool) -> Result<()> {
    let schema = &pool.settings.schema;
    let has_tables = has_tables(pool);
    let start = format!(
        "IF {has_tables} THEN
            RETURN;
         END IF;
         IF current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII') THEN
            RAISE 'the store needs a database with the encoding UTF8';
         END IF;
         IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{schema}') THEN
            CREATE SCHEMA \"{schema}\";
         END IF;
         CREATE TABLE @onceward_format AS SELECT {FORMAT} AS version;"
    );
    let script = script(schema, &start, Format::Missing);
    Ok(pool.script(&script, pool.settings.timeout).await?)
}

/// Migrates the store unless it has left this format.
async fn upgrade(pool: &Pool, from: u32) -> Result<()> {
    let fence = if from == 1 { FENCE_FORMAT_1 } else { FENCE };
    let start = format!(
        "IF (SELECT version FROM @onceward_format) <> {from} THEN
            RETURN;
         END IF;
         {BECOME_OWNER}
         SET LOCAL lock_timeout = '5s';
         {fence}
         UPDATE @onceward_format SET version = {FORMAT};"
    );
    let script = script(&pool.settings.schema, &start, Format::Older(from));
    let log = MigrationLog::start(from);
    let mut tries = 1;
    while let Err(failed) = pool.transaction(&script, MIGRATION_LIMIT).await {
        let lost_a_lock = failed.separable && failed.error.is_transient();
        if !lost_a_lock || tries == TRIES || !log.has_time_left() {
            return Err(StoreError::from(failed).context("the migration did not finish"));
        }
        tries += 1;
    }
    log.finish();
    Ok(())
}

/// What a migration creates must belong to the tables' owner, who could not use it otherwise.
const BECOME_OWNER: &str = "DECLARE
        table_owner name := (SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = '@threads'::regclass);
    BEGIN
        IF NOT pg_has_role(table_owner, 'MEMBER') THEN
            RAISE 'run it as the role %, which owns the tables', quote_ident(table_owner);
        END IF;
        PERFORM set_config('role', table_owner::text, true);
    END;";

/// Every write reads this table and the format's number first, so it waits here and then fails.
const FENCE: &str = "LOCK @onceward_copy;";

/// Format 1 has no such check, so its migration renames what it writes to. Each of its statements
/// also calls this function, which tells its logs why.
const FENCE_FORMAT_1: &str = "LOCK @threads;
    CREATE OR REPLACE FUNCTION @begin_read() RETURNS boolean LANGUAGE plpgsql AS $$
    BEGIN
        RAISE 'a newer Onceward has migrated this store, so upgrade this one';
    END $$;";

/// The statements of one transaction.
/// Processes that start at once take turns, and `start` returns for all but the first.
fn script(schema: &str, start: &str, from: Format) -> String {
    let mut migrations = String::new();
    for migration in from.migrations() {
        let _ = writeln!(migrations, "{}\n{}", migration.postgres, migration.shared);
    }
    let functions = include_str!("functions.sql");
    format!(
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
         SET LOCAL statement_timeout = 0;
         DO $migrate$ BEGIN
            PERFORM pg_advisory_xact_lock(hashtextextended('onceward {schema}', 0));
            {start}
            {migrations}
            {functions}
            PERFORM @begin_write{{v}}();
         EXCEPTION WHEN duplicate_table OR duplicate_function THEN
            RAISE 'the schema {schema} belongs to another program (%): name a new one with ?schema=', SQLERRM;
         END $migrate$"
    )
}
