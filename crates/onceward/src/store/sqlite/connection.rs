//! Opening the file, and running statements on it.

use std::path::Path;
use std::time::Duration;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags, ToSql, TransactionBehavior, params_from_iter};

use super::migrate;
use crate::store::copy::Mark;
use crate::store::format::{Format, migration_due};
use crate::store::sql::{Param, Row, Statement, Value};
use crate::store::{IfOlder, StoreError};

/// How long to wait for another process's lock, at least.
const BUSY_WAIT_MS: i32 = 10_000;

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

/// The connection that writes. It creates the file and its tables if they are missing.
pub(super) fn writer(path: &Path, if_older: IfOlder) -> Faulty<Connection> {
    let mut connection = connect(path, OpenFlags::SQLITE_OPEN_CREATE)?;
    // Before any write, so that a file that is refused stays as it was.
    if let Format::Older(found) = migrate::format(&connection)?
        && if_older == IfOlder::Refuse
    {
        return Err(migration_due(found).into());
    }
    let mode = switch_to_wal(&connection)?;
    let synchronous: i64 = connection.query_row("PRAGMA synchronous", [], |row| row.get(0))?;
    if mode != "wal" || synchronous < 2 {
        let message = format!(
            "it needs journal_mode=wal and synchronous=2, and got {mode} and {synchronous}"
        );
        return Err(StoreError::permanent(message).into());
    }
    // Before temporary data is kept in memory, since a migration may sort a whole table.
    connection.execute_batch("PRAGMA secure_delete = ON")?;
    migrate::migrate(&mut connection)?;
    // No copy can begin while this connection is open, so one look is enough.
    Mark::refuse_any(run(&connection, &Mark::select())?)?;
    // Busy pages are rewritten in every commit, so fewer and larger checkpoints copy less. The cache is
    // small, since a commit that has split a page walks all of it.
    connection.execute_batch(
        "PRAGMA wal_autocheckpoint = 12000; PRAGMA temp_store = MEMORY;
         PRAGMA cache_size = -4096; PRAGMA journal_size_limit = 67108864",
    )?;
    Ok(connection)
}

/// Two processes that switch at once would deadlock, so SQLite fails one without asking the handler.
fn switch_to_wal(connection: &Connection) -> rusqlite::Result<String> {
    let give_up =
        std::time::Instant::now() + Duration::from_millis(BUSY_WAIT_MS.unsigned_abs().into());
    loop {
        match connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0)) {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                if std::time::Instant::now() > give_up {
                    return Err(error);
                }
                std::thread::sleep(Duration::from_millis(2));
            }
            result => return result,
        }
    }
}

/// As [`transact`], unless a newer version has migrated the file.
pub(super) fn write<T>(
    connection: &mut Connection,
    work: impl FnOnce(&Connection) -> Faulty<T>,
) -> Faulty<T> {
    transact(connection, |db| {
        migrate::check_fence(db)?;
        work(db)
    })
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
