//! Creating the file's tables, and bringing them to the current format.

use rusqlite::Connection;

use super::connection::{Fault, Faulty, spell, transact};
use crate::store::format::{Format, MigrationLog};
use crate::store::{FORMAT, StoreError};

/// `ONCE` in ASCII. It marks the file as a store.
const APPLICATION_ID: i64 = 0x4f4e_4345;

pub(super) fn format(connection: &Connection) -> Faulty<Format> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    let marks = connection.query_row(query, [], |row| <(i64, i64, i64)>::try_from(row))?;
    match marks {
        (0, 0, 0) => Ok(Format::Missing),
        (APPLICATION_ID, number, _) => Ok(Format::from_number(number)?),
        _ => Err(Fault(StoreError::permanent(
            "it is another program's database: give the store a file of its own",
        ))),
    }
}

/// Fails once a newer version has migrated the file. Every write begins with this.
pub(super) fn check_fence(connection: &Connection) -> Faulty<()> {
    let mut query = connection.prepare_cached("PRAGMA user_version")?;
    let number = query.query_row([], |row| row.get(0))?;
    Format::from_number(number)?;
    Ok(())
}

/// Processes that start at once take turns, and all but the first find the work done.
pub(super) fn migrate(connection: &mut Connection) -> Faulty<()> {
    let from = match format(connection)? {
        Format::Current => return Ok(()),
        Format::Missing => return transact(connection, run_migrations),
        Format::Older(from) => from,
    };
    let log = MigrationLog::start(from);
    // Another process's migration can hold the lock for longer than a write waits.
    while let Err(error) = connection.execute_batch("BEGIN IMMEDIATE") {
        let is_busy = error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy);
        if !is_busy || !log.has_time_left() {
            return Err(error.into());
        }
    }
    // After an error the caller closes the connection, which rolls everything back.
    run_migrations(connection)?;
    connection.execute_batch("COMMIT")?;
    log.finish();
    Ok(())
}

/// The caller holds the file's write lock.
fn run_migrations(connection: &Connection) -> Faulty<()> {
    for migration in format(connection)?.migrations() {
        connection.execute_batch(migration.sqlite)?;
        connection.execute_batch(&spell(migration.shared))?;
    }
    connection.pragma_update(None, "application_id", APPLICATION_ID)?;
    connection.pragma_update(None, "user_version", FORMAT)?;
    Ok(())
}
