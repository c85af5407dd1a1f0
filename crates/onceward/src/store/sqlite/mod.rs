//! The store in a SQLite file. One thread writes; reads run beside it on connections of their own.

mod append;
mod books;
mod connection;
mod end;
mod migrate;
mod read;
mod statements;
mod writing;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension};
use tokio::sync::{Semaphore, oneshot};

use self::connection::{Fault, Faulty, run};
use self::read::Readers;
use self::writing::write;
use super::backend::Result;
use super::group_commit::{self, Batch, Outcome, Waiting};
use super::sql::{Database, Found, Reads, Row, Statement, Wanted};
use super::{Append, Erasure, IfOlder, StoreError};
use crate::trace::ThreadId;

#[cfg(test)]
pub(super) use self::connection::steps;

pub(super) use self::end::{SqliteEnd, place};

const READERS: usize = 4;

pub(super) struct Sqlite {
    readers: Arc<Readers>,
    reads: Arc<Reads>,
    turns: Arc<Semaphore>,
    jobs: mpsc::Sender<Job>,
    writer: Option<JoinHandle<()>>,
}

enum Job {
    Append(Box<Waiting>),
    Other(Box<dyn FnOnce(&mut Connection) + Send>),
    Stop,
}

fn path_of(url: &str) -> Result<PathBuf> {
    let refuse = |why| Err(StoreError::permanent(why));
    match url.strip_prefix("sqlite://") {
        None | Some("") => refuse("a SQLite URL is sqlite://relative.db or sqlite:///absolute.db"),
        Some(":memory:") => refuse("the URL of a store in memory is memory:"),
        Some(path) if path.contains('?') => refuse("a SQLite URL takes no options"),
        // Absolute, so that a later reader finds the file after the working directory has changed.
        Some(path) => std::path::absolute(path)
            .map_err(|error| StoreError::permanent(format_args!("{path}: {error}"))),
    }
}

fn check_path(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Err(StoreError::permanent("it is a folder"));
    }
    if !path.parent().is_some_and(Path::is_dir) {
        return Err(StoreError::permanent("its folder does not exist"));
    }
    Ok(())
}

fn open_file(path: &Path, if_older: IfOlder) -> Result<Connection> {
    let opened = check_path(path).and_then(|()| Ok(writing::open(path, if_older)?));
    opened.map_err(|error| {
        if error.is_migration_due() {
            error
        } else {
            error.context(format_args!("cannot open {}", path.display()))
        }
    })
}

impl Sqlite {
    pub(super) async fn open(url: &str, if_older: IfOlder) -> Result<Self> {
        let path = path_of(url)?;
        let readers = Arc::new(Readers {
            path: path.clone(),
            idle: Mutex::default(),
        });
        let (jobs, inbox) = mpsc::channel();
        let (report, opened) = oneshot::channel();
        let writer = std::thread::Builder::new()
            .name("onceward-sqlite".into())
            .spawn(move || match open_file(&path, if_older) {
                Ok(connection) => {
                    let _ = report.send(Ok(()));
                    serve(connection, &inbox);
                }
                Err(error) => {
                    let _ = report.send(Err(error));
                }
            });
        let writer = writer.map_err(|error| {
            StoreError::transient(format_args!("cannot start SQLite's writer: {error}"))
        })?;
        opened.await.map_err(|_| group_commit::writer_gone())??;
        Ok(Self {
            readers,
            reads: Arc::default(),
            turns: Arc::new(Semaphore::new(READERS)),
            jobs,
            writer: Some(writer),
        })
    }

    /// Runs the work on the writer's thread, in a transaction of its own.
    pub(super) async fn commit<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Faulty<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        let job = Job::Other(Box::new(|connection| {
            let _ = reply.send(write(connection, work));
        }));
        let _ = self.jobs.send(job);
        let done = result.await.map_err(|_| group_commit::writer_gone())?;
        Ok(done?)
    }
}

/// The writer's thread. Batches and other writes take turns, so that neither starves.
fn serve(mut connection: Connection, inbox: &mpsc::Receiver<Job>) {
    let mut queue = VecDeque::new();
    loop {
        let mut jobs = Vec::new();
        if queue.is_empty() {
            jobs.push(inbox.recv().unwrap_or(Job::Stop));
        }
        jobs.extend(inbox.try_iter());
        for job in jobs {
            match job {
                Job::Append(waiting) => queue.push_back(*waiting),
                Job::Other(work) => work(&mut connection),
                Job::Stop => return,
            }
        }
        let mut batches = Vec::from_iter(Batch::take(&mut queue));
        while let Some(batch) = batches.pop() {
            let result = write(&mut connection, |db| append::all(db, &batch.appends));
            let result = result.map_err(|Fault(error)| error.into());
            batches.extend(batch.settle(result));
        }
    }
}

impl Drop for Sqlite {
    /// Waits for the file to close, so that it can be copied or moved afterwards.
    fn drop(&mut self) {
        self.readers.idle.lock().clear();
        let _ = self.jobs.send(Job::Stop);
        if let Some(writer) = self.writer.take() {
            let _ = writer.join();
        }
    }
}

#[async_trait]
impl Database for Sqlite {
    async fn read(&self, statement: Statement) -> Result<Vec<Row>> {
        let readers = self.readers.clone();
        let turn = self.turns.clone().acquire_owned().await;
        let read = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            readers.with(|connection| run(connection, &statement))
        });
        read.await.map_err(StoreError::transient)?
    }

    async fn thread(&self, wanted: Wanted) -> Found {
        let readers = self.readers.clone();
        let serve = |server| {
            tokio::task::spawn_blocking(move || readers.serve(server));
        };
        self.reads.submit(wanted, serve).await
    }

    async fn write(&self, statement: Statement) -> Result<Vec<Row>> {
        self.commit(move |db| run(db, &statement)).await
    }

    async fn append(&self, append: Append) -> Outcome {
        let send = |waiting| {
            let _ = self.jobs.send(Job::Append(Box::new(waiting)));
        };
        group_commit::submit(append, send).await
    }

    async fn hold(&self, tenant: Option<String>, actor: String) -> Result<()> {
        let hold =
            connection::spell("INSERT INTO holds VALUES (?, ?, {now}) ON CONFLICT DO NOTHING");
        self.commit(move |db| {
            db.execute(&hold, (tenant, actor))?;
            Ok(())
        })
        .await
    }

    async fn unhold(&self, tenant: Option<String>) -> Result<()> {
        let wake = "UPDATE threads SET due_at = {now} WHERE on_hold AND lease_epoch IS NULL AND (?1 IS NULL OR tenant = ?1)";
        self.commit(move |db| {
            db.execute("DELETE FROM holds WHERE tenant IS ?", [&tenant])?;
            db.execute(&connection::spell(wake), [&tenant])?;
            Ok(())
        })
        .await
    }

    async fn erase(&self, thread: ThreadId, nonce: u64, seq: u64) -> Result<Erasure> {
        self.commit(move |db| {
            let id = thread.as_bytes();
            let nonce = nonce.cast_signed();
            let seq = seq.cast_signed();
            let delete = "DELETE FROM threads WHERE id = ? AND nonce = ? AND events = ?
                RETURNING tenant, owner, agent";
            let deleted = db.query_row(delete, (id, nonce, seq), |row| row.try_into());
            let Some((tenant, owner, agent)): Option<(String, String, String)> = deleted.optional()? else {
                return Ok(Erasure::Stale);
            };
            let keep_notices = "UPDATE notice_outbox AS n SET erased_tenant = ?2, erased_owner = ?3, erased_agent = ?4,
                    erased_time = coalesce((SELECT time FROM events WHERE thread = ?1 AND seq = n.seq), due_at)
                WHERE thread = ?1 AND erased_time IS NULL";
            db.execute(keep_notices, (id, tenant, &owner, agent))?;
            db.execute(
                "INSERT OR IGNORE INTO erased_threads VALUES (?, ?)",
                (id, nonce),
            )?;
            for table in ["events", "requests"] {
                db.execute(&format!("DELETE FROM {table} WHERE thread = ?"), [id])?;
            }
            let to_receipts = "UPDATE effects SET key = NULL, erased_owner = ? WHERE thread = ?";
            db.execute(to_receipts, (owner, id))?;
            Ok(Erasure::Done)
        })
        .await
    }

    /// A file that cannot be written durably is refused when it is opened.
    async fn warnings(&self) -> Result<Vec<String>> {
        Ok(vec![])
    }
}
