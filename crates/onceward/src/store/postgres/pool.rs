//! Connections to the primary. One is lent for a single statement, and comes back only if that
//! statement was answered, so none is ever reused with a reply still on its way.

use std::error::Error as _;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_postgres::config::Host;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Config, Error};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::url::Settings;
use super::values::Bound;
use crate::store::StoreError;
use crate::store::backend::Result;
use crate::store::group_commit::Failed;
use crate::store::sql::{Row, Value};

const CLOCK: &str = "floor(date_part('epoch', clock_timestamp()) * 1000)::bigint";

pub(super) struct Pool {
    pub(super) settings: Settings,
    tls: MakeRustlsConnect,
    idle: Mutex<Vec<Connection>>,
    turns: Semaphore,
    /// The host that was the primary last.
    primary: AtomicUsize,
}

struct Connection {
    client: Client,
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
        })
    }

    /// Spells out the marks of a [`Statement`].
    fn spell(&self, text: &str) -> String {
        text.replace('@', &format!("\"{}\".", self.settings.schema))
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
        let text = self.spell(text);
        let params: Vec<_> = params
            .iter()
            .map(|(value, kind)| (&**value as &(dyn ToSql + Sync), kind.clone()))
            .collect();
        let lent = self.lend().await?;
        let reply = timeout(
            self.settings.timeout,
            lent.0.client.query_typed(&text, &params),
        )
        .await;
        let rows = self.take_back(lent.0, reply.ok())?;
        let row = |row: &tokio_postgres::Row| {
            (0..row.len())
                .map(|column| row.try_get::<_, Value>(column))
                .collect()
        };
        let rows: std::result::Result<_, Error> = rows.iter().map(row).collect();
        Ok(rows.map_err(|error| StoreError::transient(describe(&error)))?)
    }

    /// Runs statements without parameters as one transaction, in one round trip.
    pub(super) async fn script(&self, text: &str) -> Result<()> {
        let (text, lent) = (self.spell(text), self.lend().await?);
        let reply = timeout(self.settings.timeout, lent.0.client.batch_execute(&text)).await;
        self.take_back(lent.0, reply.ok())
            .map_err(|failed| failed.error)
    }

    async fn lend(&self) -> Result<(Connection, impl Send)> {
        let turn = timeout(self.settings.timeout, self.turns.acquire())
            .await
            .map_err(|_| silent(self.settings.timeout))?;
        let idle =
            std::iter::from_fn(|| self.idle.lock().pop()).find(|idle| !idle.client.is_closed());
        match idle {
            Some(connection) => Ok((connection, turn)),
            None => Ok((self.connect().await?, turn)),
        }
    }

    fn take_back<T>(
        &self,
        connection: Connection,
        reply: Option<std::result::Result<T, Error>>,
    ) -> std::result::Result<T, Failed> {
        let error = match reply {
            Some(Ok(value)) => {
                self.idle.lock().push(connection);
                return Ok(value);
            }
            Some(Err(error)) if only_the_statement_failed(&error) => {
                self.idle.lock().push(connection);
                let lock = matches!(
                    error.code(),
                    Some(&SqlState::LOCK_NOT_AVAILABLE | &SqlState::T_R_DEADLOCK_DETECTED)
                );
                let error = StoreError {
                    transient: may_pass(&error),
                    message: format!("PostgreSQL: {}", describe(&error)),
                };
                return Err(Failed {
                    separable: lock || !error.transient,
                    error,
                });
            }
            Some(Err(error)) => {
                StoreError::transient(format_args!("PostgreSQL: {}", describe(&error)))
            }
            None => silent(self.settings.timeout),
        };
        // The other connections lead to the same server, and each would take as long to fail.
        self.idle.lock().clear();
        Err(error.into())
    }

    async fn connect(&self) -> Result<Connection> {
        let (hosts, limit) = (&self.settings.hosts, self.settings.connect_timeout);
        let (mut reasons, mut transient) = (vec![], false);
        for (index, config) in hosts
            .iter()
            .enumerate()
            .cycle()
            .skip(self.primary.load(Relaxed))
            .take(hosts.len())
        {
            let (reason, passes) = match timeout(limit, config.connect(self.tls.clone())).await {
                Ok(Ok((client, driver))) => {
                    self.primary.store(index, Relaxed);
                    return Ok(Connection {
                        client,
                        driver: tokio::spawn(driver).abort_handle(),
                    });
                }
                Ok(Err(error)) => (describe(&error), may_pass(&error)),
                Err(_) => (format!("no answer within {limit:?}"), true),
            };
            reasons.push(format!("{}: {reason}", address(config)));
            transient |= passes;
        }
        Err(StoreError {
            message: format!(
                "cannot connect to PostgreSQL at {}",
                reasons.join("; or at ")
            ),
            transient,
        })
    }
}

pub(super) fn silent(limit: Duration) -> StoreError {
    StoreError::transient(format_args!("PostgreSQL did not answer within {limit:?}"))
}

fn address(config: &Config) -> String {
    let host = match config.get_hosts().first() {
        Some(Host::Tcp(name)) => name.clone(),
        #[cfg(unix)]
        Some(Host::Unix(folder)) => folder.display().to_string(),
        None => "its hostaddr".into(),
    };
    format!("{host}:{}", config.get_ports().first().unwrap_or(&5432))
}

/// Leaves out the server's detail, which can quote a row.
pub(super) fn describe(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => error.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

/// The statement was rolled back, and the connection still leads to a working primary.
fn only_the_statement_failed(error: &Error) -> bool {
    error.as_db_error().is_some_and(|error| {
        error.parsed_severity() == Some(Severity::Error)
            && *error.code() != SqlState::READ_ONLY_SQL_TRANSACTION
            && !error.code().code().starts_with("08")
    })
}

fn may_pass(error: &Error) -> bool {
    if let Some(state) = error.code() {
        // Connection, rollback, resources (a full disk among them), locks, shutdown, system.
        return ["08", "40", "53", "55P03", "57", "58"]
            .iter()
            .any(|class| state.code().starts_with(class));
    }
    let io = error
        .source()
        .and_then(|cause| cause.downcast_ref::<std::io::Error>());
    error.is_closed()
        || io.is_some_and(|io| {
            !io.get_ref()
                .is_some_and(|cause| cause.is::<rustls::Error>())
        })
}
