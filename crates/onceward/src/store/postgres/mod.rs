//! The store in PostgreSQL.

mod append;
mod options;
mod passfile;
mod pool;
mod read;
mod tls;
pub(super) mod url;
mod values;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::mpsc;

use self::pool::Pool;
use super::backend::Result;
use super::group_commit::{self, Outcome, Waiting};
use super::sql::{Database, Found, Params, Reads, Row, Statement, Wanted, check_format, only};
use super::{Append, FORMAT, Refusal};
use crate::trace::ThreadId;

pub(super) struct Postgres {
    pool: Arc<Pool>,
    reads: Arc<Reads>,
    appends: mpsc::UnboundedSender<Waiting>,
}

impl Postgres {
    pub(super) async fn open(url: &str) -> Result<Self> {
        Self::open_with(url::parse(url, &url::process_variable)?).await
    }

    pub(super) async fn open_with(settings: url::Settings) -> Result<Self> {
        let pool = Arc::new(Pool::new(settings)?);
        let (appends, inbox) = mpsc::unbounded_channel();
        let store = Self {
            pool: pool.clone(),
            reads: Arc::default(),
            appends,
        };
        store.migrate().await?;
        tokio::spawn(append::serve(pool, inbox));
        Ok(store)
    }

    /// Processes that start at once take turns, and all but the first find the work done.
    async fn migrate(&self) -> Result<()> {
        let schema = &self.pool.settings.schema;
        let [tables, indexes, functions] = [
            include_str!("tables.sql"),
            include_str!("../sql/indexes.sql"),
            include_str!("functions.sql"),
        ];
        let script = format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
             DO $migrate$ BEGIN
                IF current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII') THEN
                    RAISE 'the store needs a database with the encoding UTF8';
                END IF;
                PERFORM pg_advisory_xact_lock(hashtextextended('onceward {schema}', 0));
                IF EXISTS (SELECT FROM pg_tables WHERE schemaname = '{schema}' AND tablename = 'onceward_format') THEN
                    RETURN;
                END IF;
                IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{schema}') THEN
                    CREATE SCHEMA \"{schema}\";
                END IF;
                CREATE TABLE @onceward_format AS SELECT {FORMAT} AS version;
                {tables} {indexes} {functions}
                PERFORM @begin_write();
             EXCEPTION WHEN duplicate_table OR duplicate_function THEN
                RAISE 'the schema {schema} belongs to another program (%): name a new one with ?schema=', SQLERRM;
             END $migrate$"
        );
        self.pool.script(&script).await?;
        check_format(
            self.value(|_| "SELECT version FROM @onceward_format".into(), Row::int)
                .await?,
        )?;
        // Settings that no write would pass are refused now.
        self.value(|_| "SELECT @begin_write()".into(), Row::flag)
            .await
            .map(drop)
    }

    /// Runs a statement as it is.
    pub(super) async fn run(&self, statement: Statement) -> Result<Vec<Row>> {
        let params: Vec<_> = statement.params.into_iter().map(values::bound).collect();
        self.pool
            .query(&statement.text, &params)
            .await
            .map_err(|failed| failed.error)
    }

    async fn value<T>(
        &self,
        text: impl FnOnce(&mut Params) -> String,
        read: fn(&mut Row) -> Result<T>,
    ) -> Result<T> {
        read(&mut only(self.run(Statement::new(text)).await?)?)
    }
}

/// Connecting checks for a primary, but a pooler can turn to a standby at any time.
pub(super) fn on_primary(query: Statement) -> Statement {
    Statement {
        text: format!(
            "SELECT * FROM ({}) found WHERE (SELECT @begin_read())",
            query.text
        ),
        ..query
    }
}

#[async_trait]
impl Database for Postgres {
    async fn read(&self, statement: Statement) -> Result<Vec<Row>> {
        self.run(on_primary(statement)).await
    }

    async fn thread(&self, wanted: Wanted) -> Found {
        self.reads
            .submit(wanted, |server| {
                drop(tokio::spawn(read::serve(self.pool.clone(), server)))
            })
            .await
    }

    async fn write(&self, statement: Statement) -> Result<Vec<Row>> {
        let text = format!(
            "WITH written AS ({}) SELECT * FROM written WHERE (SELECT @begin_write())",
            statement.text
        );
        self.run(Statement { text, ..statement }).await
    }

    async fn append(&self, append: Append) -> Outcome {
        let limit = self.pool.settings.timeout;
        let outcome = group_commit::submit(append, |waiting| drop(self.appends.send(waiting)));
        tokio::time::timeout(limit, outcome)
            .await
            .unwrap_or_else(|_| Err(Refusal::Error(pool::silent(limit))))
    }

    async fn hold(&self, tenant: Option<String>, actor: String) -> Result<()> {
        self.value(
            |p| format!("SELECT @hold({}, {})", p.bind(tenant), p.bind(&actor)),
            Row::flag,
        )
        .await
        .map(drop)
    }

    async fn unhold(&self, tenant: Option<String>) -> Result<()> {
        self.value(|p| format!("SELECT @unhold({})", p.bind(tenant)), Row::flag)
            .await
            .map(drop)
    }

    async fn erase(&self, thread: ThreadId, nonce: u64, seq: u64) -> Result<bool> {
        self.value(
            |p| {
                format!(
                    "SELECT @erase({}, {}, {})",
                    p.bind(thread),
                    p.bind(nonce),
                    p.bind(seq)
                )
            },
            Row::flag,
        )
        .await
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        // A role without pg_monitor sees each standby's name, but not its state.
        let query = "SELECT format('PostgreSQL has %s off, so a power cut can lose or damage commits', name)
            FROM pg_settings WHERE name IN ('fsync', 'full_page_writes') AND setting = 'off'
            UNION ALL
            SELECT format('the standby %L is not synchronous, so promoting it can lose commits', application_name)
            FROM pg_stat_replication r
            WHERE (sync_state IN ('async', 'potential') OR current_setting('synchronous_standby_names') = '')
              AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE active_pid = r.pid AND slot_type = 'logical')";
        let mut warnings = self.pool.settings.warnings.clone();
        for mut row in self.read(Statement::new(|_| query.into())).await? {
            warnings.push(row.text()?);
        }
        Ok(warnings)
    }
}
