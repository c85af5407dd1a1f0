//! What a copy needs of the database at either end.

use async_trait::async_trait;
use futures_util::stream::BoxStream;

use crate::store::backend::Result;
use crate::store::format::Format;
use crate::store::sql::{Row, Statement, Value};
use crate::trace::ThreadId;

pub(super) type Rows = BoxStream<'static, Result<Row>>;

/// Whether connecting may create a SQLite file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfMissing {
    Create,
    Refuse,
}

/// One connection to a database. Dropping it rolls back what is not committed.
#[async_trait]
pub(super) trait End: Send + Sync {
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
pub(super) struct Batch {
    rows: Vec<Row>,
    bytes: usize,
}

impl Batch {
    pub(super) fn push(&mut self, row: Row) {
        for value in row.values() {
            if let Value::Bytes(bytes) = value {
                self.bytes += bytes.len();
            }
        }
        self.rows.push(row);
    }

    pub(super) fn is_full(&self) -> bool {
        self.rows.len() >= MAX_ROWS || self.bytes >= MAX_BYTES
    }

    pub(super) fn take(&mut self) -> Vec<Row> {
        std::mem::take(self).rows
    }
}

/// Column names for a statement.
pub(super) fn quoted(columns: &[String]) -> String {
    let quote = |name: &String| format!("\"{}\"", name.replace('"', "\"\""));
    let names: Vec<_> = columns.iter().map(quote).collect();
    names.join(", ")
}

/// Names a row for an error, by its thread if it has one, and without its content.
pub(super) fn name_row(table: &str, columns: &[String], row: &Row) -> String {
    let value = |name: &str| {
        let place = columns.iter().position(|column| column == name)?;
        row.values().get(place)
    };
    let thread = match value(if table == "threads" { "id" } else { "thread" }) {
        Some(Value::Bytes(id)) => id.as_slice().try_into().ok().map(ThreadId::from_bytes),
        _ => None,
    };
    match (thread, value("seq")) {
        (Some(thread), Some(Value::Int(seq))) => format!("event {seq} of thread {thread}"),
        (Some(thread), _) => format!("a row of thread {thread}"),
        (None, _) => "a row".to_owned(),
    }
}
