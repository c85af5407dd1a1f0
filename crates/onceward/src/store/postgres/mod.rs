//! The store in PostgreSQL.

mod append;
mod certificate;
mod end;
mod errors;
mod migrate;
mod options;
mod passfile;
mod pool;
mod prepared;
mod read;
mod tls;
pub(super) mod url;
mod values;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::mpsc;

pub(super) use self::end::PostgresEnd;
use self::pool::Pool;
use super::backend::Result;
use super::group_commit::{self, Outcome, Waiting};
use super::mark::Mark;
use super::sql::{Database, Found, Params, Reads, Row, Statement, Wanted, only};
use super::{Append, Erasure, IfOlder, Refusal};
use crate::trace::ThreadId;

pub(super) struct Postgres {
    pool: Arc<Pool>,
    reads: Arc<Reads>,
    appends: mpsc::UnboundedSender<Waiting>,
}

impl Postgres {
    pub(super) async fn open(url: &str, if_older: IfOlder) -> Result<Self> {
        Self::open_with(url::parse(url, &url::process_variable)?, if_older).await
    }

    pub(super) async fn open_with(settings: url::Settings, if_older: IfOlder) -> Result<Self> {
        let pool = Arc::new(Pool::new(settings)?);
        let (appends, inbox) = mpsc::unbounded_channel();
        let store = Self {
            pool: pool.clone(),
            reads: Arc::default(),
            appends,
        };
        migrate::bring_up_to_date(&pool, if_older).await?;
        Mark::refuse_any(store.run(Mark::select()).await?)?;
        // Settings that no write would pass are refused now.
        store.call(|_| "begin_write{v}()".into()).await?;
        tokio::spawn(append::serve(pool, inbox));
        Ok(store)
    }

    /// Runs a statement as it is.
    pub(super) async fn run(&self, statement: Statement) -> Result<Vec<Row>> {
        let params: Vec<_> = statement.params.into_iter().map(values::bound).collect();
        Ok(self.pool.query(&statement.text, &params).await?)
    }

    /// Calls a function of `functions.sql` that returns a boolean.
    async fn call(&self, call: impl FnOnce(&mut Params) -> String) -> Result<bool> {
        let statement = Statement::new(|p| format!("SELECT @{}", call(p)));
        only(self.run(statement).await?)?.flag()
    }
}

/// Connecting checks for a primary, but a pooler can turn to a standby at any time.
pub(super) fn on_primary(query: Statement) -> Statement {
    Statement {
        text: format!(
            "SELECT * FROM ({}) found WHERE (SELECT @begin_read{{v}}())",
            query.text
        ),
        ..query
    }
}

fn fenced(write: Statement) -> Statement {
    let text = format!(
        "WITH written AS ({}) SELECT * FROM written WHERE (SELECT @begin_write{{v}}())",
        write.text
    );
    Statement { text, ..write }
}

#[async_trait]
impl Database for Postgres {
    async fn read(&self, statement: Statement) -> Result<Vec<Row>> {
        self.run(on_primary(statement)).await
    }

    async fn thread(&self, wanted: Wanted) -> Found {
        let serve = |server| {
            tokio::spawn(read::serve(self.pool.clone(), server));
        };
        self.reads.submit(wanted, serve).await
    }

    async fn write(&self, statement: Statement) -> Result<Vec<Row>> {
        self.run(fenced(statement)).await
    }

    async fn write_urgently(&self, statement: Statement) -> Result<Vec<Row>> {
        let Statement { text, params } = fenced(statement);
        let params: Vec<_> = params.into_iter().map(values::bound).collect();
        Ok(self.pool.query_out_of_turn(&text, &params).await?)
    }

    async fn append(&self, append: Append) -> Outcome {
        let limit = self.pool.settings.timeout;
        let outcome = group_commit::submit(append, |waiting| {
            let _ = self.appends.send(waiting);
        });
        tokio::time::timeout(limit, outcome)
            .await
            .unwrap_or_else(|_| Err(Refusal::Error(pool::silent(limit))))
    }

    async fn hold(&self, tenant: Option<String>, actor: String) -> Result<()> {
        self.call(|p| format!("hold{{v}}({}, {})", p.bind(tenant), p.bind(&actor)))
            .await?;
        Ok(())
    }

    async fn unhold(&self, tenant: Option<String>) -> Result<()> {
        self.call(|p| format!("unhold{{v}}({})", p.bind(tenant)))
            .await?;
        Ok(())
    }

    async fn erase(&self, thread: ThreadId, nonce: u64, seq: u64) -> Result<Erasure> {
        let erase = |p: &mut Params| {
            let thread = p.bind(thread);
            let nonce = p.bind(nonce);
            let seq = p.bind(seq);
            format!("erase{{v}}({thread}, {nonce}, {seq})")
        };
        if self.call(erase).await? {
            Ok(Erasure::Done)
        } else {
            Ok(Erasure::Stale)
        }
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
        for mut row in self.read(Statement::plain(query)).await? {
            warnings.push(row.text()?);
        }
        Ok(warnings)
    }
}
