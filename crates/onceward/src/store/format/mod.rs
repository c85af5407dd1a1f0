//! The tables of each format, as numbered migrations. A new store runs them all.
//!
//! To add a table or a column, write it in the files of the last format if that is not released yet.
//! Otherwise add a [`Migration`] and raise [`FORMAT`]. List a new table in [`TABLES`].

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::backend::Result;
use super::{FORMAT, StoreError};

/// The SQL that leads to a format from the one before. A database runs its own part, then the shared one.
pub(super) struct Migration {
    #[cfg(feature = "sqlite")]
    pub(super) sqlite: &'static str,
    #[cfg(feature = "postgres")]
    pub(super) postgres: &'static str,
    pub(super) shared: &'static str,
}

macro_rules! migration {
    ($format:literal) => {
        Migration {
            #[cfg(feature = "sqlite")]
            sqlite: include_str!(concat!($format, "-sqlite.sql")),
            #[cfg(feature = "postgres")]
            postgres: include_str!(concat!($format, "-postgres.sql")),
            shared: include_str!(concat!($format, "-shared.sql")),
        }
    };
}

static MIGRATIONS: [Migration; FORMAT as usize] = [migration!(1), migration!(2)];

/// A table of the current format that holds data. A copy moves all its columns.
pub(super) struct Table {
    pub(super) name: &'static str,
    /// Puts the rows in one order, which is the same in both databases.
    pub(super) order: &'static str,
}

const fn table(name: &'static str, order: &'static str) -> Table {
    Table { name, order }
}

pub(super) const TABLES: &[Table] = &[
    table("threads", "id"),
    table("events", "thread, seq"),
    table("requests", "thread, tag"),
    table("effects", "thread, tag"),
    table("effect_kinds", "kind"),
    table("notice_outbox", "thread, seq, subscriber, kind"),
    table("memos", "thread, name"),
    table("budgets", "id"),
    table("rejections", "key_hash, number"),
    table("audit_values", "hash, created_at, thread, tag"),
    table("erased_threads", "thread, nonce"),
    table("holds", "tenant NULLS FIRST"),
];

/// The format of a store, checked to be one that this version knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    /// There are no tables yet.
    Missing,
    Older(u32),
    Current,
}

impl Format {
    pub(super) fn from_number(number: i64) -> Result<Self> {
        let advice = match u32::try_from(number) {
            Ok(FORMAT) => return Ok(Self::Current),
            Ok(older @ 1..FORMAT) => return Ok(Self::Older(older)),
            _ if number < 1 => "no Onceward wrote that, so it is damaged",
            _ => "a newer Onceward wrote it, so upgrade this one",
        };
        Err(StoreError::permanent(format_args!(
            "the store has format {number}, and this version reads format {FORMAT}: {advice}"
        )))
    }

    /// The migrations that lead from here to the current format.
    pub(super) fn migrations(self) -> &'static [Migration] {
        match self {
            Self::Missing => &MIGRATIONS,
            Self::Older(number) => &MIGRATIONS[number as usize..],
            Self::Current => &[],
        }
    }
}

pub(super) fn migration_due(found: u32) -> StoreError {
    StoreError::migration_due(format_args!(
        "a migration is due: the store has format {found}, and this version needs format {FORMAT}. \
         Nothing was changed. Stop the older release's processes and run `onceward migrate`, or use \
         that release's commands until then"
    ))
}

/// How long a process waits for a migration, its own or another's.
pub(super) const MIGRATION_LIMIT: Duration = Duration::from_secs(3600);
const REPORT_EVERY: Duration = Duration::from_secs(5);

/// Logs that a migration is under way, until it is dropped.
pub(super) struct MigrationLog {
    started: Instant,
    _stop: mpsc::Sender<()>,
}

impl MigrationLog {
    pub(super) fn start(from: u32) -> Self {
        tracing::info!(from, to = FORMAT, "migrating the store");
        let started = Instant::now();
        let (stop, stopped) = mpsc::channel();
        let report = move || {
            while stopped.recv_timeout(REPORT_EVERY) == Err(RecvTimeoutError::Timeout) {
                let seconds = started.elapsed().as_secs();
                tracing::info!(seconds, "still migrating the store");
            }
        };
        // A thread, since SQLite's migration blocks. Without one, only the reports are missing.
        let _ = std::thread::Builder::new().spawn(report);
        Self {
            started,
            _stop: stop,
        }
    }

    pub(super) fn has_time_left(&self) -> bool {
        self.started.elapsed() < MIGRATION_LIMIT
    }

    pub(super) fn finish(self) {
        let seconds = self.started.elapsed().as_secs();
        tracing::info!(seconds, "the store is migrated");
    }
}
