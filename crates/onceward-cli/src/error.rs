//! Why a command failed, and the exit code that says so.

use std::fmt::{self, Display};

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) struct Error {
    message: String,
    code: u8,
}

impl Error {
    /// Exit code 1: the command was understood, and was refused or failed.
    pub(crate) fn failed(message: impl Display) -> Self {
        Self {
            message: message.to_string(),
            code: 1,
        }
    }

    /// Exit code 2, as clap gives: the command line or the config file is wrong.
    pub(crate) fn usage(message: impl Display) -> Self {
        Self {
            message: message.to_string(),
            code: 2,
        }
    }

    /// Exit code 3: a store, server or model cannot be reached, and another try may work.
    pub(crate) fn unreachable(message: impl Display) -> Self {
        Self {
            message: message.to_string(),
            code: 3,
        }
    }

    /// One of the further codes that the operator's commands have.
    pub(crate) fn with_code(code: u8, message: impl Display) -> Self {
        Self {
            message: message.to_string(),
            code,
        }
    }

    /// An exit code that tells an outcome, which the command has shown already.
    pub(crate) fn only_code(code: u8) -> Self {
        Self::with_code(code, "")
    }

    pub(crate) fn has_message(&self) -> bool {
        !self.message.is_empty()
    }

    pub(crate) fn code(&self) -> u8 {
        self.code
    }

    pub(crate) fn is_unreachable(&self) -> bool {
        self.code == 3
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<onceward::store::StoreError> for Error {
    fn from(error: onceward::store::StoreError) -> Self {
        if error.is_migration_due() {
            return Self::failed(error);
        }
        let message = format!("the store failed: {error}");
        if error.is_transient() {
            Self::unreachable(message)
        } else {
            Self::failed(message)
        }
    }
}

impl From<onceward::Error> for Error {
    fn from(error: onceward::Error) -> Self {
        match error {
            onceward::Error::Store(error) => error.into(),
            error => Self::failed(error),
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::failed(error)
    }
}
