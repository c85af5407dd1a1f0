//! Where threads are kept: memory, SQLite or PostgreSQL.

mod backend;
mod books;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod copy;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod end;
mod error;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod format;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod group_commit;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod mark;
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

pub(crate) use backend::{Backend, Erasure, READ_BYTES, TakeDue};
pub use books::BudgetRow;
pub(crate) use books::{BudgetWrite, Crossing, NewRejection, RejectionRow, Tally};
#[cfg(any(feature = "sqlite", feature = "postgres"))]
#[doc(hidden)]
pub use copy::{CopyProgress, CopyStage, copy, is_migration_due};
pub use error::StoreError;
#[cfg(feature = "testing")]
pub(crate) use memory::Memory;
pub(crate) use query::Audience;
pub use query::{BudgetQuery, Cursor, EffectQuery, MAX_PAGE, Page, RequestQuery, ThreadQuery};
pub use rows::{Activity, Doubts, EffectRow, ErasedThread, Hold, NoticeKind, Overview, ThreadRow};
pub(crate) use rows::{EventRow, NoticeRow, RequestRow, Snapshot};
pub(crate) use write::{
    Append, Appended, EffectWrite, Epoch, Guard, Head, Identity, Lease, NewNotice, Refusal, Unsent,
};

/// The version of the stored format: the tables, and the JSON of events.
pub const FORMAT: u32 = 2;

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
    ///
    /// A migration fences the processes of older releases: they can no longer write, and so send nothing.
    pub async fn open(url: &str) -> Result<Self, StoreError> {
        Self::open_with(url, IfOlder::Migrate).await
    }

    /// As [`open`](Self::open), but a store of an older format is left alone, with the processes that use
    /// it. The error then says that [a migration is due](StoreError::is_migration_due).
    pub async fn open_without_migrating(url: &str) -> Result<Self, StoreError> {
        Self::open_with(url, IfOlder::Refuse).await
    }

    #[cfg_attr(
        not(any(feature = "sqlite", feature = "postgres")),
        allow(unused_variables)
    )]
    async fn open_with(url: &str, if_older: IfOlder) -> Result<Self, StoreError> {
        match Location::of(url)? {
            Location::Memory => Ok(Self::memory()),
            #[cfg(feature = "sqlite")]
            Location::Sqlite(url) => {
                let database = sqlite::Sqlite::open(&url, if_older).await?;
                Ok(Self(Arc::new(sql::Sql::new(database))))
            }
            #[cfg(feature = "postgres")]
            Location::Postgres(url) => {
                let database = postgres::Postgres::open(&url, if_older).await?;
                Ok(Self(Arc::new(sql::Sql::new(database))))
            }
        }
    }

    /// The kinds of effect that have claimed a key, sorted. Its cost does not grow with the store.
    ///
    /// A key belongs to its kind. So if no agent [declares](crate::graph::Outline::effect_kinds) one of
    /// these, an effect may have been renamed, and can then repeat what it did under its old name.
    pub async fn effect_kinds(&self) -> Result<Vec<String>, StoreError> {
        self.0.effect_kinds().await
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

/// What opening does with a store of an older format.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfOlder {
    Migrate,
    Refuse,
}

/// A URL, by the kind of store that it names.
enum Location {
    Memory,
    #[cfg(feature = "sqlite")]
    Sqlite(String),
    #[cfg(feature = "postgres")]
    Postgres(String),
}

impl Location {
    fn of(url: &str) -> Result<Self, StoreError> {
        let fault = match url.split_once(':') {
            Some(("memory", _)) => return Ok(Self::Memory),
            #[cfg(feature = "sqlite")]
            Some(("sqlite", _)) => return Ok(Self::Sqlite(url.to_owned())),
            #[cfg(not(feature = "sqlite"))]
            Some(("sqlite", _)) => "this build lacks onceward's `sqlite` feature",
            #[cfg(feature = "postgres")]
            Some(("postgres" | "postgresql", _)) => return Ok(Self::Postgres(url.to_owned())),
            #[cfg(not(feature = "postgres"))]
            Some(("postgres" | "postgresql", _)) => {
                "this build lacks onceward's `postgres` feature"
            }
            _ => "a store's URL starts with memory:, sqlite:// or postgres://",
        };
        Err(StoreError::permanent(fault))
    }
}
