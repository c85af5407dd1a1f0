//! Opening the file, and running statements on it.

use std::path::Path;
use std::time::Duration;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags, ToSql, TransactionBehavior, params_from_iter};

use crate::store::StoreError;
use crate::store::sql::{Param, Row, Statement, Value};

/// How long to wait for another process's lock, at least.
pub(super) const BUSY_WAIT_MS: i32 = 10_000;

/// The private wrapper keeps rusqlite's error type out of the public API.
pub(in crate::store) struct Fault(pub(super) StoreError);

pub(in crate::store) type Faulty<T> = std::result::Result<T, Fault>;

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self(error)
    }
}

impl From<Fault> for StoreError {
    fn from(Fault(error): Fault) -> Self {
        error
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::{
            CannotOpen, DatabaseBusy, DatabaseLocked, DiskFull, FileLockingProtocolFailed,
            OutOfMemory, SystemIoFailure,
        };
        let message = format!("SQLite: {error}");
        Self(match error.sqlite_error_code() {
            Some(
                DatabaseBusy
                | DatabaseLocked
                | DiskFull
                | SystemIoFailure
                | OutOfMemory
                | CannotOpen
                | FileLockingProtocolFailed,
            ) => StoreError::transient(message),
            _ => StoreError::permanent(message),
        })
    }
}

/// SQLite's own handler backs off to 100 ms, and would lose every turn to a busy process.
fn wait_for_lock(tries: i32) -> bool {
    std::thread::sleep(Duration::from_millis(1));
    tries < BUSY_WAIT_MS
}

pub(super) fn connect(path: &Path, flags: OpenFlags) -> Faulty<Connection> {
    let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    #[allow(
        unused_mut,
        reason = "only some of the supported versions of rusqlite need it"
    )]
    let mut connection = Connection::open_with_flags(path, flags)?;
    connection.busy_handler(Some(wait_for_lock))?;
    connection.set_prepared_statement_cache_capacity(64);
    // Without this, SQLite prepares a statement again whenever a bound value might change its plan.
    connection.set_db_config(
        rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG,
        true,
    )?;
    // Whichever connection closes last writes the checkpoint, so readers need these too.
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
    Ok(connection)
}

pub(super) fn reader(path: &Path) -> Faulty<Connection> {
    let connection = connect(path, OpenFlags::empty())?;
    connection.execute_batch("PRAGMA query_only = ON")?;
    Ok(connection)
}

/// Does the work under the file's write lock, and commits all of it or none.
pub(super) fn transact<T>(
    connection: &mut Connection,
    work: impl FnOnce(&Connection) -> Faulty<T>,
) -> Faulty<T> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let done = work(&transaction)?;
    transaction.commit()?;
    Ok(done)
}

pub(super) const NOW: &str = "(SELECT CAST(round(unixepoch('subsec') * 1000) AS INTEGER))";

pub(super) fn spell(text: &str) -> String {
    text.replace('@', "")
        .replace('$', "?")
        .replace("{now}", NOW)
        .replace("{lock}", "")
        .replace("{skip_locked}", "")
}

pub(super) fn run(connection: &Connection, statement: &Statement) -> Faulty<Vec<Row>> {
    rows(
        connection,
        &spell(&statement.text),
        params_from_iter(statement.params.iter().map(bound)),
    )
}

pub(super) fn rows(
    connection: &Connection,
    text: &str,
    params: impl rusqlite::Params,
) -> Faulty<Vec<Row>> {
    let mut prepared = connection.prepare_cached(text)?;
    let width = prepared.column_count();
    let rows = prepared.query_map(params, |row| decode(row, width))?;
    Ok(rows.collect::<rusqlite::Result<_>>()?)
}

pub(super) fn decode(row: &rusqlite::Row, width: usize) -> rusqlite::Result<Row> {
    (0..width)
        .map(|column| row.get_ref(column).map(value))
        .collect()
}

/// How much work a query does, in steps of SQLite's virtual machine.
#[cfg(test)]
pub(in crate::store) fn steps(connection: &Connection, query: &Statement) -> i32 {
    assert!(run(connection, query).is_ok(), "{}", query.text);
    let prepared = connection.prepare_cached(&spell(&query.text));
    prepared
        .unwrap()
        .reset_status(rusqlite::StatementStatus::VmStep)
}

fn value(column: ValueRef<'_>) -> Value {
    match column {
        ValueRef::Integer(number) => Value::Int(number),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Value::Bytes(bytes.to_vec()),
        ValueRef::Null | ValueRef::Real(_) => Value::Null,
    }
}

fn bound(param: &Param) -> &dyn ToSql {
    match param {
        Param::Int(number) => number,
        Param::Text(text) => text,
        Param::Bytes(bytes) => bytes,
        Param::Uuid(id) => id.as_bytes(),
    }
}
