//! One connection's prepared statements.
//!
//! A pooler may move a connection to another session, where the statement is missing, or where another
//! client has prepared something else under its name. So each statement first checks that it is the one meant.

use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Error, Row, Statement};

use super::values::Bound;
use crate::store::FORMAT;

/// With these, the statement did not run.
const LOST: [SqlState; 4] = [
    SqlState::INVALID_SQL_STATEMENT_NAME,
    SqlState::DUPLICATE_PSTATEMENT,
    SqlState::PROTOCOL_VIOLATION,
    // What the check raises.
    SqlState::DIVISION_BY_ZERO,
];

#[derive(Default)]
pub(super) struct Prepared(Vec<(&'static str, Statement)>);

impl Prepared {
    /// `None` if the session does not have the statement, so that nothing ran.
    pub(super) async fn call(
        &mut self,
        client: &Client,
        (schema, function): (&str, &'static str),
        text: impl FnOnce() -> String,
        params: &[Bound],
    ) -> Result<Option<Vec<Row>>, Error> {
        let name = format!("{schema}.{function}.{FORMAT}");
        let called = async {
            let statement = match self.0.iter().find(|(known, _)| *known == function) {
                Some((_, statement)) => statement.clone(),
                None => {
                    let statement = prepare(client, &name, &text(), params).await?;
                    self.0.push((function, statement.clone()));
                    statement
                }
            };
            let mut values = Vec::<&(dyn ToSql + Sync)>::new();
            for (value, _) in params {
                values.push(&**value);
            }
            values.push(&name);
            client.query(&statement, &values).await
        };
        match called.await {
            Err(error) if error.code().is_some_and(|code| LOST.contains(code)) => Ok(None),
            called => called.map(Some),
        }
    }
}

/// `name` needs no quoting: a schema has only letters, digits, `_` and `-`.
async fn prepare(
    client: &Client,
    name: &str,
    text: &str,
    params: &[Bound],
) -> Result<Statement, Error> {
    let mut types: Vec<_> = params.iter().map(|(_, kind)| kind.clone()).collect();
    types.push(Type::TEXT);
    let last = types.len();
    let checked = format!("{text} WHERE 1 / (${last} = '{name}')::integer = 1");
    client.prepare_typed(&checked, &types).await
}
