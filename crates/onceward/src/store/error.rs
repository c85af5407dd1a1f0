//! Why a call to a store failed.

use std::fmt::Display;

/// The store failed. The message never holds a password.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct StoreError {
    message: String,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Transient,
    Permanent,
    MigrationDue,
}

impl StoreError {
    fn new(kind: Kind, message: impl Display) -> Self {
        Self {
            message: message.to_string(),
            kind,
        }
    }

    /// A fault that may pass: a lost connection, a busy file, a full disk.
    #[cfg(any(test, feature = "sqlite", feature = "postgres", feature = "testing"))]
    pub(crate) fn transient(message: impl Display) -> Self {
        Self::new(Kind::Transient, message)
    }

    /// A fault that another try will not mend: a bad URL, a newer format, a damaged row.
    pub(crate) fn permanent(message: impl Display) -> Self {
        Self::new(Kind::Permanent, message)
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(super) fn migration_due(message: impl Display) -> Self {
        Self::new(Kind::MigrationDue, message)
    }

    /// The same fault, with where it happened in front.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(super) fn context(self, place: impl Display) -> Self {
        Self::new(self.kind, format_args!("{place}: {}", self.message))
    }

    /// Whether trying again later may work.
    pub fn is_transient(&self) -> bool {
        self.kind == Kind::Transient
    }

    /// Whether the store has an older format, and was
    /// [opened without migrating](super::Store::open_without_migrating).
    pub fn is_migration_due(&self) -> bool {
        self.kind == Kind::MigrationDue
    }
}
