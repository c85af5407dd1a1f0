//! Batches of reads of threads, each one call of the `read` function in `functions.sql`.

use std::sync::Arc;

use tokio_postgres::types::Type;
use uuid::Uuid;

use super::pool::Pool;
use super::values::Bound;
use crate::store::backend::Result;
use crate::store::sql::reads::Server;
use crate::store::sql::{Found, Row, Wanted, decode};
use crate::store::{EventRow, READ_BYTES, Snapshot};

pub(super) async fn serve(pool: Arc<Pool>, mut server: Server) {
    while let Some(batch) = server.next_batch() {
        server.reply(threads(&pool, &batch).await);
    }
}

async fn threads(pool: &Pool, batch: &[Wanted]) -> Result<Vec<Found>> {
    let ids: Vec<_> = batch
        .iter()
        .map(|wanted| Uuid::from_bytes(*wanted.thread.as_bytes()))
        .collect();
    let (seqs, ends): (Vec<_>, Vec<_>) =
        batch.iter().map(|wanted| (wanted.seq, wanted.end)).unzip();
    let params: [Bound; 4] = [
        (Box::new(ids), Type::UUID_ARRAY),
        (Box::new(seqs), Type::INT8_ARRAY),
        (Box::new(ends), Type::INT8_ARRAY),
        (Box::new(READ_BYTES as i64), Type::INT8),
    ];
    let mut by_thread: Vec<_> = batch.iter().map(|_| Vec::new()).collect();
    let rows = pool.call("read", params.into());
    for mut row in rows.await? {
        let place = row.u64()? as usize;
        if let Some(rows) = by_thread.get_mut(place) {
            rows.push(row);
        }
    }
    Ok(by_thread.into_iter().map(snapshot).collect())
}

/// The rows are the events, and the thread's own under the `seq` -1.
fn snapshot(rows: Vec<Row>) -> Found {
    let mut head = None;
    let mut events = Vec::with_capacity(rows.len());
    for mut row in rows {
        let seq = row.int()?;
        let time = row.time()?;
        let append = row.optional(Row::u64)?;
        match (u64::try_from(seq), row.optional(Row::bytes)?) {
            (Ok(seq), body) => events.push(EventRow {
                seq,
                time,
                append,
                body: body.unwrap_or_default(),
            }),
            (Err(_), _) => head = Some((decode::thread(&mut row)?, time)),
        }
    }
    events.sort_by_key(|event| event.seq);
    Ok(head.map(|(row, now)| Snapshot { row, events, now }))
}
