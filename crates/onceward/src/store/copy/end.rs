//! What a copy needs of the database at either end.

use async_trait::async_trait;
use futures_util::stream::BoxStream;

use crate::store::backend::Result;
use crate::store::format::Format;
use crate::store::sql::{Row, Statement, Value};

pub(in crate::store) type Rows = BoxStream<'static, Result<Row>>;

/// One connection to a database. Dropping it rolls back what is not committed.
#[async_trait]
pub(in crate::store) trait End: Send + Sync {
    /// Its URL, with no user or password.
    fn place(&self) -> &str;

    async fn format(&self) -> Result<Format>;

    /// Fails if another process is seen to use the store.
    async fn check_idle(&self) -> Result<()>;

    /// Creates the store, or brings it to the current format.
    async fn migrate(&self) -> Result<()>;

    /// Begins a transaction with a durable commit. Until it ends, nobody else can write to the store.
    async fn begin(&self) -> Result<()>;

    async fn run(&self, statement: Statement) -> Result<Vec<Row>>;

    /// The names of a table's columns, sorted.
    async fn columns(&self, table: &str) -> Result<Vec<String>>;

    /// A query's rows, read as they are taken. The connection is busy until the stream ends.
    async fn scan(&self, query: String) -> Result<Rows>;

    async fn insert(&self, table: &str, columns: &[String], rows: Vec<Row>) -> Result<()>;
}

const MAX_ROWS: usize = 4_000;
const MAX_BYTES: usize = 2 << 20;

/// The rows that are in memory at once.
#[derive(Default)]
pub(in crate::store) struct Batch {
    rows: Vec<Row>,
    bytes: usize,
}

impl Batch {
    pub(in crate::store) fn push(&mut self, row: Row) {
        for value in row.values() {
            if let Value::Bytes(bytes) = value {
                self.bytes += bytes.len();
            }
        }
        self.rows.push(row);
    }

    pub(in crate::store) fn is_full(&self) -> bool {
        self.rows.len() >= MAX_ROWS || self.bytes >= MAX_BYTES
    }

    pub(in crate::store) fn take(&mut self) -> Vec<Row> {
        std::mem::take(self).rows
    }
}

/// Column names for a statement.
pub(in crate::store) fn quoted(columns: &[String]) -> String {
    let quote = |name: &String| format!("\"{}\"", name.replace('"', "\"\""));
    let names: Vec<_> = columns.iter().map(quote).collect();
    names.join(", ")
}
