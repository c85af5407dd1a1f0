//! Connections to the primary. One is lent for a single statement, and comes back only if that
//! statement was answered, so none is ever reused with a reply still on its way.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_postgres::config::Host;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, Error};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::errors::{describe, may_pass, only_the_statement_failed, store_error};
use super::prepared::Prepared;
use super::url::Settings;
use super::values::{self, Bound};
use crate::store::backend::Result;
use crate::store::group_commit::Failed;
use crate::store::sql::Row;
use crate::store::{FORMAT, StoreError};

const CLOCK: &str = "floor(date_part('epoch', clock_timestamp()) * 1000)::bigint";

pub(super) struct Pool {
    pub(super) settings: Settings,
    tls: MakeRustlsConnect,
    idle: Mutex<Vec<Connection>>,
    turns: Semaphore,
    /// The host that was the primary last.
    primary: AtomicUsize,
    /// False once a prepared statement has gone missing, as it does behind a pooler.
    may_prepare: AtomicBool,
}

pub(super) struct Connection {
    pub(super) client: Client,
    prepared: Prepared,
    driver: AbortHandle,
}

impl Drop for Connection {
    /// The driver would wait for ever for a server that does not answer.
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Pool {
    pub(super) fn new(settings: Settings) -> Result<Self> {
        let tls = settings.tls.connector()?;
        let turns = Semaphore::new(settings.pool_size);
        Ok(Self {
            settings,
            tls,
            idle: Mutex::default(),
            turns,
            primary: AtomicUsize::new(0),
            may_prepare: AtomicBool::new(true),
        })
    }

    /// Spells out the marks of a [`Statement`](crate::store::sql::Statement).
    pub(super) fn spell(&self, text: &str) -> String {
        text.replace('@', &format!("\"{}\".", self.settings.schema))
            .replace("{v}", &format!("_v{FORMAT}"))
            .replace("{now}", "(SELECT {clock})")
            .replace("{clock}", CLOCK)
            .replace("{lock}", "FOR UPDATE")
            .replace("{skip_locked}", "FOR UPDATE SKIP LOCKED")
    }

    /// One round trip with no named statement, which is what a pooler in transaction mode allows.
    pub(super) async fn query(
        &self,
        text: &str,
        params: &[Bound],
    ) -> std::result::Result<Vec<Row>, Failed> {
        let _turn = self.turn().await?;
        self.query_out_of_turn(text, params).await
    }

    /// Calls a function of `functions.sql`, by a prepared statement where that works.
    pub(super) async fn call(
        &self,
        function: &'static str,
        params: Vec<Bound>,
    ) -> std::result::Result<Vec<Row>, Failed> {
        let _turn = self.turn().await?;
        let text = || {
            let places: Vec<_> = (1..=params.len())
                .map(|place| format!("${place}"))
                .collect();
            format!("SELECT * FROM @{function}{{v}}({})", places.join(","))
        };
        if !self.may_prepare.load(Relaxed) {
            return self.query_out_of_turn(&text(), &params).await;
        }
        let mut connection = self.connection().await?;
        let Connection {
            client, prepared, ..
        } = &mut connection;
        let schema = &self.settings.schema;
        let calling = prepared.call(client, (schema, function), || self.spell(&text()), &params);
        let reply = within(self.settings.timeout, calling).await;
        match self.take_back(connection, reply)? {
            Some(rows) => Ok(rows.iter().map(values::row).collect::<Result<_>>()?),
            None => {
                tracing::debug!("a prepared statement was lost, so no more are used");
                self.may_prepare.store(false, Relaxed);
                self.query_out_of_turn(&text(), &params).await
            }
        }
    }

    /// As [`query`](Self::query), on a further connection if all are in use.
    pub(super) async fn query_out_of_turn(
        &self,
        text: &str,
        params: &[Bound],
    ) -> std::result::Result<Vec<Row>, Failed> {
        let text = self.spell(text);
        let params = values::borrowed(params);
        let connection = self.connection().await?;
        let query = connection.client.query_typed(&text, &params);
        let reply = within(self.settings.timeout, query).await;
        let rows = self.take_back(connection, reply)?;
        let rows: Result<_> = rows.iter().map(values::row).collect();
        Ok(rows?)
    }

    /// Runs statements without parameters as one transaction, in one round trip.
    pub(super) async fn script(
        &self,
        text: &str,
        limit: Duration,
    ) -> std::result::Result<(), Failed> {
        let text = self.spell(text);
        let (connection, _turn) = self.lend().await?;
        let reply = within(limit, connection.client.batch_execute(&text)).await;
        self.take_back(connection, reply)
    }

    /// As [`script`](Self::script), but the commit is a message of its own. So if this process stops
    /// before the statements have ended, the server rolls them back.
    pub(super) async fn transaction(
        &self,
        text: &str,
        limit: Duration,
    ) -> std::result::Result<(), Failed> {
        // The timeout frees the locks of a process that freezes before its commit.
        let text = self.spell(&format!(
            "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '20s'; {text}"
        ));
        let (connection, _turn) = self.lend().await?;
        let client = &connection.client;
        let run = async {
            if let Err(error) = client.batch_execute(&text).await {
                // This fails only on a lost connection, which is never lent again.
                let _ = client.batch_execute("ROLLBACK").await;
                return Err(error);
            }
            client.batch_execute("COMMIT").await
        };
        let reply = within(limit, run).await;
        self.take_back(connection, reply)
    }

    async fn lend(&self) -> Result<(Connection, impl Send)> {
        let turn = self.turn().await?;
        Ok((self.connection().await?, turn))
    }

    async fn turn(&self) -> Result<impl Send> {
        within(self.settings.timeout, self.turns.acquire()).await
    }

    async fn connection(&self) -> Result<Connection> {
        let idle =
            std::iter::from_fn(|| self.idle.lock().pop()).find(|idle| !idle.client.is_closed());
        match idle {
            Some(connection) => Ok(connection),
            None => self.connect().await,
        }
    }

    fn take_back<T>(
        &self,
        connection: Connection,
        reply: Result<std::result::Result<T, Error>>,
    ) -> std::result::Result<T, Failed> {
        let error = match reply {
            Ok(Ok(value)) => {
                self.idle.lock().push(connection);
                return Ok(value);
            }
            Ok(Err(error)) if only_the_statement_failed(&error) => {
                self.idle.lock().push(connection);
                let lock = matches!(
                    error.code(),
                    Some(&SqlState::LOCK_NOT_AVAILABLE | &SqlState::T_R_DEADLOCK_DETECTED)
                );
                let error = store_error(error);
                return Err(Failed {
                    separable: lock || !error.is_transient(),
                    error,
                });
            }
            Ok(Err(error)) => {
                StoreError::transient(format_args!("PostgreSQL: {}", describe(&error)))
            }
            Err(silence) => silence,
        };
        // The other connections lead to the same server, and each would take as long to fail.
        self.idle.lock().clear();
        Err(error.into())
    }

    pub(super) async fn connect(&self) -> Result<Connection> {
        let hosts = &self.settings.hosts;
        let limit = self.settings.connect_timeout;
        let mut reasons = vec![];
        let mut transient = false;
        let first = self.primary.load(Relaxed);
        for index in (first..hosts.len()).chain(0..first) {
            let config = &hosts[index];
            let (reason, passes) = match timeout(limit, config.connect(self.tls.clone())).await {
                Ok(Ok((client, driver))) => {
                    self.primary.store(index, Relaxed);
                    return Ok(Connection {
                        client,
                        prepared: Prepared::default(),
                        driver: tokio::spawn(driver).abort_handle(),
                    });
                }
                Ok(Err(error)) => (describe(&error), may_pass(&error)),
                Err(_) => (format!("no answer within {limit:?}"), true),
            };
            reasons.push(format!("{}: {reason}", address(config)));
            transient |= passes;
        }
        let message = format!(
            "cannot connect to PostgreSQL at {}",
            reasons.join("; or at ")
        );
        if transient {
            Err(StoreError::transient(message))
        } else {
            Err(StoreError::permanent(message))
        }
    }
}

async fn within<T>(limit: Duration, reply: impl Future<Output = T>) -> Result<T> {
    timeout(limit, reply).await.map_err(|_| silent(limit))
}

pub(super) fn silent(limit: Duration) -> StoreError {
    StoreError::transient(format_args!("PostgreSQL did not answer within {limit:?}"))
}

pub(super) fn address(config: &Config) -> String {
    let host = match config.get_hosts().first() {
        Some(Host::Tcp(name)) => name.clone(),
        #[cfg(unix)]
        Some(Host::Unix(folder)) => folder.display().to_string(),
        None => "its hostaddr".into(),
    };
    format!("{host}:{}", config.get_ports().first().unwrap_or(&5432))
}
