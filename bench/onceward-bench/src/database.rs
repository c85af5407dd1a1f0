//! The database behind a store, for what the public API does not do: weighing it and filling it in bulk.

use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::Result;

pub(crate) enum Database {
    Sqlite(rusqlite::Connection),
    Postgres(Client),
}

impl Database {
    pub(crate) async fn open(store: &str) -> Result<Self> {
        if store.contains('?') || store.starts_with("memory:") {
            return Err("this command needs a SQLite or PostgreSQL URL with no options".into());
        }
        if let Some(path) = store.strip_prefix("sqlite://") {
            return Ok(Self::Sqlite(rusqlite::Connection::open(path)?));
        }
        let (client, connection) = tokio_postgres::connect(store, NoTls).await?;
        tokio::spawn(connection);
        client.batch_execute("SET search_path = onceward").await?;
        Ok(Self::Postgres(client))
    }

    /// The one of two spellings that suits this database.
    pub(crate) fn dialect<T>(&self, sqlite: T, postgres: T) -> T {
        if matches!(self, Self::Sqlite(_)) {
            sqlite
        } else {
            postgres
        }
    }

    pub(crate) async fn execute(&self, statements: &str) -> Result<()> {
        match self {
            Self::Sqlite(connection) => Ok(connection.execute_batch(statements)?),
            Self::Postgres(client) => Ok(client.batch_execute(statements).await?),
        }
    }

    /// The rows of a query with one column of text.
    pub(crate) async fn texts(&self, query: &str) -> Result<Vec<String>> {
        match self {
            Self::Sqlite(connection) => Ok(connection
                .prepare(query)?
                .query_map([], |row| row.get(0))?
                .collect::<Result<_, _>>()?),
            Self::Postgres(client) => {
                let text = |message| match message {
                    SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
                    _ => None,
                };
                Ok(client
                    .simple_query(query)
                    .await?
                    .into_iter()
                    .filter_map(text)
                    .collect())
            }
        }
    }

    pub(crate) async fn number(&self, query: &str) -> Result<u64> {
        Ok(self
            .texts(&format!("SELECT CAST(({query}) AS text)"))
            .await?
            .concat()
            .parse()?)
    }

    /// Tables and indexes without the write-ahead log, as `bench/peers` weighs them.
    pub(crate) async fn bytes(&self) -> Result<u64> {
        self.number(self.dialect(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
            "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables",
        ))
        .await
    }
}
