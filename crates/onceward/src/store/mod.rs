//! Where threads are kept: memory, SQLite or PostgreSQL.

mod backend;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod group_commit;
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
mod query;
mod rows;
mod rules;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(test)]
mod tests;
mod write;

use std::fmt;
use std::sync::Arc;

pub(crate) use backend::{Backend, TakeDue};
#[cfg(feature = "testing")]
pub(crate) use memory::Memory;
pub(crate) use query::Audience;
pub use query::{Cursor, EffectQuery, MAX_PAGE, Page, RequestQuery, ThreadQuery};
pub use rows::{Activity, EffectRow, Hold, NoticeKind, Overview, ThreadRow};
pub(crate) use rows::{EventRow, NoticeRow, RequestRow, Snapshot};
pub(crate) use write::{
    Append, Appended, EffectWrite, Epoch, Guard, Head, Identity, Lease, NewNotice, Refusal,
};

/// The version of the stored format: the tables, and the JSON of events.
pub const FORMAT: u32 = 1;

/// An open store. Cloning is cheap, and clones share it.
///
/// ```
/// # async fn open() -> Result<(), Box<dyn std::error::Error>> {
/// let store = onceward::Store::open("sqlite://billing.db").await?;
/// let catalog = onceward::Catalog::new(store);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Store(pub(crate) Arc<dyn Backend>);

impl Store {
    /// A store that lasts as long as its clones do. It is for tests: a crash loses everything.
    pub fn memory() -> Self {
        Self(Arc::new(memory::Memory::new()))
    }

    /// Opens `memory:`, `sqlite://PATH` or `postgres://…`, and creates or migrates its tables.
    pub async fn open(url: &str) -> Result<Self, StoreError> {
        match url.split_once(':') {
            Some(("memory", _)) => Ok(Self::memory()),
            #[cfg(feature = "sqlite")]
            Some(("sqlite", _)) => Ok(Self(Arc::new(sql::Sql(sqlite::Sqlite::open(url).await?)))),
            #[cfg(not(feature = "sqlite"))]
            Some(("sqlite", _)) => Err(StoreError::permanent(
                "this build lacks onceward's `sqlite` feature",
            )),
            #[cfg(feature = "postgres")]
            Some(("postgres" | "postgresql", _)) => Ok(Self(Arc::new(sql::Sql(
                postgres::Postgres::open(url).await?,
            )))),
            #[cfg(not(feature = "postgres"))]
            Some(("postgres" | "postgresql", _)) => Err(StoreError::permanent(
                "this build lacks onceward's `postgres` feature",
            )),
            _ => Err(StoreError::permanent(
                "a store's URL starts with memory:, sqlite:// or postgres://",
            )),
        }
    }

    /// Each way in which this database, as it is set up, can lose a commit that it acknowledged.
    pub async fn warnings(&self) -> Result<Vec<String>, StoreError> {
        self.0.warnings().await
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Store")
    }
}

/// The store failed. The message never holds a password.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct StoreError {
    message: String,
    transient: bool,
}

impl StoreError {
    /// A fault that may pass: a lost connection, a busy file, a full disk.
    #[cfg(any(test, feature = "sqlite", feature = "postgres", feature = "testing"))]
    pub(crate) fn transient(message: impl fmt::Display) -> Self {
        Self {
            message: message.to_string(),
            transient: true,
        }
    }

    /// A fault that another try will not mend: a bad URL, a newer format, a damaged row.
    pub(crate) fn permanent(message: impl fmt::Display) -> Self {
        Self {
            message: message.to_string(),
            transient: false,
        }
    }

    /// Whether trying again later may work.
    pub fn is_transient(&self) -> bool {
        self.transient
    }
}
