//! What the driver's errors say, and whether another try may work.

use std::error::Error as _;

use tokio_postgres::Error;
use tokio_postgres::error::{Severity, SqlState};

use crate::store::StoreError;

pub(super) fn store_error(error: Error) -> StoreError {
    let message = format!("PostgreSQL: {}", describe(&error));
    if may_pass(&error) {
        StoreError::transient(message)
    } else {
        StoreError::permanent(message)
    }
}

/// Leaves out the server's detail, which can quote a row.
pub(super) fn describe(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => error.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

/// The statement was rolled back, and the connection still leads to a working primary.
pub(super) fn only_the_statement_failed(error: &Error) -> bool {
    error.as_db_error().is_some_and(|error| {
        error.parsed_severity() == Some(Severity::Error)
            && *error.code() != SqlState::READ_ONLY_SQL_TRANSACTION
            && !error.code().code().starts_with("08")
    })
}

pub(super) fn may_pass(error: &Error) -> bool {
    if let Some(state) = error.code() {
        // Connection, rollback, resources (a full disk among them), locks, shutdown, system.
        return ["08", "40", "53", "55P03", "57", "58"]
            .iter()
            .any(|class| state.code().starts_with(class));
    }
    let io = error
        .source()
        .and_then(|cause| cause.downcast_ref::<std::io::Error>());
    error.is_closed()
        || io.is_some_and(|io| {
            !io.get_ref()
                .is_some_and(|cause| cause.is::<rustls::Error>())
        })
}
