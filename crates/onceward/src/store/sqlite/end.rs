//! A SQLite file as one end of a copy.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use rusqlite::types::Null;
use rusqlite::{Connection, ErrorCode, OpenFlags, ToSql, params_from_iter};
use tokio::sync::mpsc;

use super::connection::{self, Fault, Faulty};
use super::{check_path, migrate, path_of};
use crate::store::StoreError;
use crate::store::backend::Result;
use crate::store::end::{Batch, End, IfMissing, Rows, quoted};
use crate::store::format::Format;
use crate::store::sql::{Row, Statement, Value};

/// Long enough for a process that is just closing the file.
const LOCK_WAIT: Duration = Duration::from_secs(2);

pub(in crate::store) struct SqliteEnd {
    place: String,
    connection: Arc<Mutex<Connection>>,
}

/// The URL with its links resolved, so that one file has one name.
pub(in crate::store) fn place(url: &str) -> Result<String> {
    let path = path_of(url)?;
    let path = path.canonicalize().unwrap_or(path);
    Ok(format!("sqlite://{}", path.display()))
}

impl SqliteEnd {
    pub(in crate::store) async fn connect(url: &str, if_missing: IfMissing) -> Result<Self> {
        let path = path_of(url)?;
        let cannot_open = |error: StoreError| error.context(path.display());
        check_path(&path).map_err(cannot_open)?;
        let flags = match if_missing {
            IfMissing::Create => OpenFlags::SQLITE_OPEN_CREATE,
            IfMissing::Refuse if path.exists() => OpenFlags::empty(),
            IfMissing::Refuse => {
                return Err(cannot_open(StoreError::permanent("there is no such file")));
            }
        };
        let file = path.clone();
        let connection = blocking(move || {
            let connection = connection::connect(&file, flags)?;
            connection.busy_timeout(LOCK_WAIT)?;
            // Indexes are filled in no order, so a larger cache saves many writes.
            connection.execute_batch("PRAGMA cache_size = -32768; PRAGMA secure_delete = ON")?;
            Ok(connection)
        });
        let connection = connection.await.map_err(cannot_open)?;
        Ok(Self {
            place: place(url)?,
            connection: Arc::new(Mutex::new(connection)),
        })
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Faulty<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.connection.clone();
        blocking(move || work(&mut connection.lock())).await
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Faulty<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await;
    Ok(done.map_err(StoreError::permanent)??)
}

/// Begins a transaction, and keeps the whole file until the connection closes. That fails while any other
/// connection has the file open in WAL mode, even an idle one.
fn lock(connection: &Connection) -> Faulty<()> {
    match connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE") {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => Err(Fault(
            StoreError::permanent("it is in use: stop every process that has the file open"),
        )),
        locked => Ok(locked?),
    }
}

#[async_trait]
impl End for SqliteEnd {
    fn place(&self) -> &str {
        &self.place
    }

    async fn format(&self) -> Result<Format> {
        self.with(|db| migrate::format(db)).await
    }

    async fn check_idle(&self) -> Result<()> {
        self.with(|db| {
            lock(db)?;
            Ok(db.execute_batch("COMMIT")?)
        })
        .await
    }

    async fn migrate(&self) -> Result<()> {
        self.with(migrate::migrate).await
    }

    async fn begin(&self) -> Result<()> {
        self.with(|db| lock(db)).await
    }

    async fn run(&self, statement: Statement) -> Result<Vec<Row>> {
        self.with(move |db| connection::run(db, &statement)).await
    }

    async fn columns(&self, table: &str) -> Result<Vec<String>> {
        let query = format!("SELECT name FROM pragma_table_info('{table}') ORDER BY name");
        let mut rows = self.run(Statement::plain(query)).await?;
        rows.iter_mut().map(Row::text).collect()
    }

    async fn scan(&self, query: String) -> Result<Rows> {
        let (sender, mut batches) = mpsc::channel(1);
        let connection = self.connection.clone();
        tokio::task::spawn_blocking(move || {
            if let Err(Fault(error)) = send_rows(&connection.lock(), &query, &sender) {
                let _ = sender.blocking_send(Err(error));
            }
        });
        let batches = stream::poll_fn(move |context| batches.poll_recv(context));
        let rows = batches.map_ok(|rows| stream::iter(rows).map(Ok));
        Ok(rows.try_flatten().boxed())
    }

    async fn insert(&self, table: &str, columns: &[String], rows: Vec<Row>) -> Result<()> {
        let table = table.to_owned();
        let columns = columns.to_vec();
        self.with(move |db| insert(db, &table, &columns, &rows))
            .await
    }
}

fn send_rows(db: &Connection, query: &str, batches: &mpsc::Sender<Result<Vec<Row>>>) -> Faulty<()> {
    let mut statement = db.prepare(&connection::spell(query))?;
    let width = statement.column_count();
    let mut rows = statement.query([])?;
    let mut batch = Batch::default();
    while let Some(row) = rows.next()? {
        batch.push(connection::decode(row, width)?);
        if batch.is_full() && batches.blocking_send(Ok(batch.take())).is_err() {
            return Ok(());
        }
    }
    let _ = batches.blocking_send(Ok(batch.take()));
    Ok(())
}

fn insert(db: &Connection, table: &str, columns: &[String], rows: &[Row]) -> Faulty<()> {
    // A value does not say whether its bytes are text, and a strict table takes only the right kind.
    let mut texts =
        db.prepare("SELECT 1 FROM pragma_table_info(?) WHERE name = ? AND type = 'TEXT'")?;
    let mut places = Vec::new();
    for column in columns {
        let is_text = texts.exists((table, column))?;
        places.push(if is_text { "CAST(? AS TEXT)" } else { "?" });
    }
    let names = quoted(columns);
    let places = places.join(", ");
    let mut insert = db.prepare(&format!("INSERT INTO {table} ({names}) VALUES ({places})"))?;
    for row in rows {
        insert.execute(params_from_iter(row.values().iter().map(bound)))?;
    }
    Ok(())
}

fn bound(value: &Value) -> &dyn ToSql {
    match value {
        Value::Null => &Null,
        Value::Int(number) => number,
        Value::Bytes(bytes) => bytes,
    }
}
