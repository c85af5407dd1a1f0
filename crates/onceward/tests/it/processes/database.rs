//! An empty database of a test's own, and SQL on it behind the store's back.

use std::path::{Path, PathBuf};
use std::process::Command;

pub(crate) enum Database {
    Sqlite(tempfile::TempDir),
    /// A schema on the server of scripts/services.
    Postgres(String),
}

impl Database {
    pub(crate) fn sqlite() -> Self {
        Self::Sqlite(tempfile::tempdir().unwrap())
    }

    pub(crate) fn postgres() -> Self {
        Self::Postgres(format!("test_{:x}", getrandom::u64().unwrap()))
    }

    /// An empty one of the same kind.
    pub(crate) fn another(&self) -> Self {
        if self.file().is_some() {
            Self::sqlite()
        } else {
            Self::postgres()
        }
    }

    pub(crate) fn url(&self) -> String {
        self.url_through("ONCEWARD_TEST_POSTGRES")
    }

    /// On PostgreSQL, the URL by way of the service in this variable.
    pub(crate) fn url_through(&self, variable: &str) -> String {
        match self {
            Self::Sqlite(_) => format!("sqlite://{}", self.file().unwrap().display()),
            // In a debug build each login costs enough that a crowd of them outlasts the usual timeouts.
            Self::Postgres(schema) => {
                format!(
                    "{}?schema={schema}&pool_size=2&connect_timeout=120&timeout=120",
                    service(variable)
                )
            }
        }
    }

    pub(crate) fn file(&self) -> Option<PathBuf> {
        if let Self::Sqlite(folder) = self {
            Some(folder.path().join("store.db"))
        } else {
            None
        }
    }

    /// Runs one statement, and gives its first column, which must be text.
    pub(crate) fn sql(&self, statement: &str) -> Vec<String> {
        if let Self::Postgres(schema) = self {
            return psql(
                &server(),
                &format!("SET search_path = {schema}; {statement}"),
            );
        }
        let connection = rusqlite::Connection::open(self.file().unwrap()).unwrap();
        connection.busy_timeout(super::PATIENCE).unwrap();
        let mut statement = connection.prepare(statement).unwrap();
        statement
            .query_map([], |row| row.get(0))
            .unwrap()
            .map(Result::unwrap)
            .collect()
    }
}

pub(super) fn server() -> String {
    service("ONCEWARD_TEST_POSTGRES")
}

fn service(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set: use scripts/services"))
}

pub(super) fn psql(url: &str, statement: &str) -> Vec<String> {
    let output = client("psql", url, &["-XAtq", "-c", statement]);
    output.lines().map(str::to_owned).collect()
}

/// The output of one of PostgreSQL's client programs.
pub(super) fn client(program: &str, url: &str, arguments: &[&str]) -> String {
    let beside_server = Path::new(&service("ONCEWARD_TEST_PG_BIN")).join(program);
    let mut command = Command::new(if beside_server.exists() {
        beside_server
    } else {
        program.into()
    });
    let output = command
        .env("PGCLIENTENCODING", "UTF8")
        .args(["-d", url])
        .args(arguments)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{program}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}
