//! A PostgreSQL schema as one end of a copy. Its statements have no time limit, since they read and
//! write whole tables.

use std::pin::pin;

use async_trait::async_trait;
use futures_util::StreamExt;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::Type;
use tokio_postgres::{Column, Error};

use super::errors::store_error;
use super::pool::{Connection, Pool, address};
use super::{migrate, url, values};
use crate::store::backend::Result;
use crate::store::end::{End, Rows, name_row, quoted};
use crate::store::format::Format;
use crate::store::sql::{Row, Statement, Value};
use crate::store::{IfOlder, StoreError};

pub(in crate::store) struct PostgresEnd {
    place: String,
    pool: Pool,
    /// Its own, since a transaction spans many statements.
    connection: Connection,
}

impl PostgresEnd {
    pub(in crate::store) async fn connect(url: &str) -> Result<Self> {
        let pool = Pool::new(url::parse(url, &url::process_variable)?)?;
        let connection = pool.connect().await?;
        let hosts = &pool.settings.hosts;
        let addresses: Vec<_> = hosts.iter().map(address).collect();
        let database = hosts.iter().find_map(|host| host.get_dbname());
        let place = format!(
            "postgres://{}/{}?schema={}",
            addresses.join(","),
            database.unwrap_or_default(),
            pool.settings.schema
        );
        Ok(Self {
            place,
            pool,
            connection,
        })
    }

    async fn script(&self, text: &str) -> Result<()> {
        let text = self.pool.spell(text);
        let done = self.connection.client.batch_execute(&text).await;
        done.map_err(store_error)
    }

    /// Every process numbers its statements from `s0`, and a pooler's session keeps those of its earlier
    /// clients. They lose nothing by this: see `prepared.rs`.
    async fn free_statement_names(&self) -> Result<()> {
        self.script(
            "DO $$ DECLARE taken text; BEGIN
                FOR taken IN SELECT name FROM pg_prepared_statements WHERE name ~ '^s[0-9]+$' LOOP
                    EXECUTE 'DEALLOCATE ' || taken;
                END LOOP;
             END $$",
        )
        .await
    }

    /// The statement is prepared and closed within the transaction, which a pooler allows.
    async fn types(&self, table: &str, columns: &[String]) -> Result<Vec<Type>> {
        let select = format!("SELECT {} FROM @{table}", quoted(columns));
        let select = self.pool.spell(&select);
        let select = self.connection.client.prepare(&select).await;
        let select = select.map_err(store_error)?;
        let types = select.columns().iter().map(Column::type_);
        Ok(types.cloned().collect())
    }

    async fn copy_in(
        &self,
        statement: &str,
        types: &[Type],
        rows: &[Row],
    ) -> std::result::Result<(), Error> {
        let statement = self.pool.spell(statement);
        let sink = self.connection.client.copy_in(&statement).await?;
        let mut writer = pin!(BinaryCopyInWriter::new(sink, types));
        for row in rows {
            writer.as_mut().write_raw(row.values()).await?;
        }
        writer.finish().await?;
        Ok(())
    }
}

/// SQLite stores any bytes as text, and PostgreSQL only UTF-8.
fn has_bad_text(row: &Row, types: &[Type]) -> bool {
    let mut values = row.values().iter().zip(types);
    values.any(|(value, kind)| match value {
        Value::Bytes(bytes) => *kind == Type::TEXT && str::from_utf8(bytes).is_err(),
        _ => false,
    })
}

#[async_trait]
impl End for PostgresEnd {
    fn place(&self) -> &str {
        &self.place
    }

    async fn format(&self) -> Result<Format> {
        migrate::format(&self.pool).await
    }

    /// Behind a pooler a connection tells nothing of its client. So this looks for a running lease, and
    /// for longer than a worker waits between polls it watches for statements that name the schema.
    async fn check_idle(&self) -> Result<()> {
        let epoch = match self.format().await? {
            Format::Older(1) => "epoch",
            _ => "lease_epoch",
        };
        self.script(&format!(
            "DO $$ BEGIN
                FOR sample IN 1 .. 75 LOOP
                    PERFORM pg_sleep(0.02), pg_stat_clear_snapshot();
                    IF EXISTS (SELECT FROM pg_stat_activity
                               WHERE pid <> pg_backend_pid() AND datname = current_database()
                                 AND query_start > transaction_timestamp() AND strpos(query, '@') > 0) THEN
                        RAISE 'it is in use: stop every process that uses it';
                    END IF;
                END LOOP;
                IF EXISTS (SELECT FROM @threads WHERE {epoch} IS NOT NULL AND due_at > {{now}}) THEN
                    RAISE 'it is in use: a process has a lease. Stop it, or if it died, wait for the lease to end';
                END IF;
             END $$"
        ))
        .await
    }

    async fn migrate(&self) -> Result<()> {
        migrate::bring_up_to_date(&self.pool, IfOlder::Migrate).await
    }

    /// Every write reads `onceward_copy` first, so the lock waits for those under way and stops the rest.
    async fn begin(&self) -> Result<()> {
        self.script(
            "BEGIN ISOLATION LEVEL READ COMMITTED;
             SET LOCAL statement_timeout = 0;
             SET LOCAL idle_in_transaction_session_timeout = 0;
             SET LOCAL lock_timeout = '20s';
             SELECT @commit_durably{v}();
             LOCK @onceward_copy",
        )
        .await?;
        self.free_statement_names().await
    }

    async fn run(&self, statement: Statement) -> Result<Vec<Row>> {
        let text = self.pool.spell(&statement.text);
        let params: Vec<_> = statement.params.into_iter().map(values::bound).collect();
        let params = values::borrowed(&params);
        let rows = self.connection.client.query_typed(&text, &params).await;
        rows.map_err(store_error)?.iter().map(values::row).collect()
    }

    async fn columns(&self, table: &str) -> Result<Vec<String>> {
        let query = format!(
            "SELECT attname FROM pg_attribute
             WHERE attrelid = '@{table}'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attname"
        );
        let mut rows = self.run(Statement::plain(query)).await?;
        rows.iter_mut().map(Row::text).collect()
    }

    async fn scan(&self, query: String) -> Result<Rows> {
        let query = self.pool.spell(&query);
        let no_params: [(i64, Type); 0] = [];
        let rows = self.connection.client.query_typed_raw(&query, no_params);
        let rows = rows.await.map_err(store_error)?;
        let rows = rows.map(|row| values::row(&row.map_err(store_error)?));
        Ok(rows.boxed())
    }

    async fn insert(&self, table: &str, columns: &[String], rows: Vec<Row>) -> Result<()> {
        let types = self.types(table, columns).await?;
        if let Some(row) = rows.iter().find(|row| has_bad_text(row, &types)) {
            return Err(StoreError::permanent(format_args!(
                "{} is not UTF-8, so PostgreSQL cannot store it: repair or erase it in the source",
                name_row(table, columns, row)
            )));
        }
        let statement = format!("COPY @{table} ({}) FROM STDIN BINARY", quoted(columns));
        let copied = self.copy_in(&statement, &types, &rows).await;
        copied.map_err(store_error)
    }
}
