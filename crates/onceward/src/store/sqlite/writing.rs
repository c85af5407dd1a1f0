//! The connection that writes: opening it, and its transactions.

use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::connection::{BUSY_WAIT_MS, Faulty, connect, run, transact};
use super::migrate;
use crate::store::format::{Format, migration_due};
use crate::store::mark::Mark;
use crate::store::{IfOlder, StoreError};

/// Creates the file and its tables if they are missing.
pub(super) fn open(path: &Path, if_older: IfOlder) -> Faulty<Connection> {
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
    let give_up = Instant::now() + Duration::from_millis(BUSY_WAIT_MS.unsigned_abs().into());
    loop {
        match connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0)) {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                if Instant::now() > give_up {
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
