//! Reads, on connections beside the writer's.

use std::path::PathBuf;
use std::sync::LazyLock;

use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::types::ValueRef;

use super::connection;
use super::connection::Faulty;
use crate::store::backend::Result;
use crate::store::sql::reads::Server;
use crate::store::sql::{Wanted, decode};
use crate::store::{EventRow, READ_BYTES, Snapshot};
use crate::trace::Timestamp;

pub(super) struct Readers {
    pub(super) path: PathBuf,
    pub(super) idle: Mutex<Vec<Connection>>,
}

impl Readers {
    pub(super) fn with<T>(&self, read: impl FnOnce(&mut Connection) -> Faulty<T>) -> Result<T> {
        let idle = self.idle.lock().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => connection::reader(&self.path)?,
        };
        let found = read(&mut connection)?;
        self.idle.lock().push(connection);
        Ok(found)
    }

    /// Every commit empties a reader's page cache, so a batch in one transaction reads each page once.
    pub(super) fn serve(&self, mut server: Server) {
        while let Some(batch) = server.next_batch() {
            server.reply(self.with(|connection| {
                let snapshot = connection.transaction()?;
                let read = |wanted| Ok(thread(&snapshot, wanted)?);
                Ok(batch.iter().map(read).collect())
            }));
        }
    }
}

fn thread(db: &Connection, wanted: &Wanted) -> Faulty<Option<Snapshot>> {
    static ROW: LazyLock<String> = LazyLock::new(|| {
        format!(
            "SELECT {}, {} FROM threads WHERE id = ?",
            connection::NOW,
            decode::THREAD
        )
    });
    let id = wanted.thread.as_bytes();
    let Some(mut head) = connection::rows(db, &ROW, [id])?.pop() else {
        return Ok(None);
    };
    let now = head.time()?;
    let row = decode::thread(&mut head)?;
    let mut select = db.prepare_cached(
        "SELECT seq, time, append, body FROM events WHERE thread = ? AND seq >= ? AND seq < ? ORDER BY seq",
    )?;
    let events = select.query_map((id, wanted.seq, wanted.end), |event| {
        Ok(EventRow {
            seq: event.get::<_, i64>(0)?.cast_unsigned(),
            time: Timestamp::from_unix_ms(event.get(1)?),
            append: event.get::<_, Option<i64>>(2)?.map(i64::cast_unsigned),
            body: if let ValueRef::Text(body) | ValueRef::Blob(body) = event.get_ref(3)? {
                body.to_vec()
            } else {
                Vec::new()
            },
        })
    })?;
    let mut snapshot = Snapshot {
        row,
        events: Vec::new(),
        now,
    };
    let mut bytes = 0;
    for event in events {
        let event = event?;
        bytes += event.body.len();
        snapshot.events.push(event);
        if bytes >= READ_BYTES {
            break;
        }
    }
    Ok(Some(snapshot))
}
