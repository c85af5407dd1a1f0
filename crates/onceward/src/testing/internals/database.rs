//! The memory store, with a record of every thread that it ever stored.

use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::{Faults, audit};
use crate::store::{
    Append, Appended, Backend, Erasure, EventRow, Lease, Memory, Refusal, Snapshot, Store,
    StoreError,
};
use crate::trace::{
    Changes, EffectRecord, Event, Fold, Opened, Phase, Request, RequestRecord, State, ThreadId,
    Timestamp, Trace,
};

/// A database that outlives its processes. After each commit it checks its indexes against a fold of
/// the stored events. Clones are the same database.
#[derive(Clone)]
pub struct Database {
    tables: Arc<Memory>,
    threads: Arc<Mutex<Vec<Recorded>>>,
    audits: bool,
}

/// A thread as the database committed it. The record outlives the thread's erasure.
#[derive(Clone)]
pub struct Recorded {
    /// Its place among the database's threads. An erased thread's id may come again, and this does not.
    pub number: usize,
    /// Whether it was erased.
    pub is_erased: bool,
    pub(crate) fold: Arc<Fold>,
}

impl Recorded {
    /// Its id.
    pub fn id(&self) -> ThreadId {
        self.fold.thread
    }

    /// Its first event.
    pub fn opened(&self) -> &Opened {
        self.fold.opened()
    }

    /// Its events.
    pub fn trace(&self) -> &Trace {
        &self.fold.trace
    }

    /// Where it stands.
    pub fn state(&self) -> State {
        self.fold.state()
    }

    /// Whether it has a wake time.
    pub fn wakes(&self) -> bool {
        self.fold.wake_at().is_some()
    }

    /// Whether it has no open turn, effect or undo.
    pub fn is_over(&self) -> bool {
        self.fold.phase != Phase::Open
            && !self.fold.has_letters()
            && self.fold.queue.is_empty()
            && self.fold.open_subcalls().next().is_none()
            && !self
                .fold
                .effects()
                .iter()
                .any(|effect| effect.state().is_open())
    }

    /// Its requests, open or not, oldest first.
    pub fn requests(&self) -> impl Iterator<Item = RequestRecord> {
        self.trace()
            .by_type::<Request>()
            .filter_map(|request| self.fold.request(request.tag))
    }

    /// Its effects, oldest first.
    pub fn effects(&self) -> Vec<EffectRecord> {
        self.fold.effects()
    }
}

impl Database {
    /// An empty database whose clock shows this time now.
    pub fn starting_at(time: Timestamp) -> Self {
        Self {
            tables: Arc::new(Memory::starting_at(time)),
            threads: Arc::default(),
            audits: true,
        }
    }

    /// Leaves out the check of its indexes, whose cost grows with the thread.
    pub(crate) fn unaudited(self) -> Self {
        Self {
            audits: false,
            ..self
        }
    }

    /// A way in that no fault touches. What is written through it is not recorded.
    pub fn store(&self) -> Store {
        Store(self.tables.clone())
    }

    /// Its clock.
    pub fn now(&self) -> Timestamp {
        self.tables.clock()
    }

    /// Steps its clock forward or back.
    pub fn step_clock(&self, ms: i64) {
        self.tables.step_clock(ms);
    }

    /// Every thread that it ever stored, oldest first.
    pub fn threads(&self) -> Vec<Recorded> {
        self.threads.lock().clone()
    }

    pub(super) fn tables(&self) -> &Memory {
        &self.tables
    }

    pub(super) fn append(&self, append: Append, faults: &dyn Faults) -> Result<Appended, Refusal> {
        let (id, seq, lease, opens) = (
            append.thread,
            append.seq,
            append.lease,
            append.open.is_some(),
        );
        let mut threads = self.threads.lock();
        let read = |seq| at_once(self.tables.read(id, seq, None)).map_err(Refusal::Error);
        let current_epoch = read(seq)?.and_then(|before| before.row.epoch);
        let appended = at_once(self.tables.append(append))?;
        if matches!(lease, Lease::Keep(epoch) | Lease::End(epoch) if current_epoch != Some(epoch)) {
            faults.breach(format!(
                "a worker wrote to thread {id} after it had lost its lease"
            ));
        }
        if opens {
            let number = threads.len();
            threads.push(Recorded {
                number,
                is_erased: false,
                fold: Arc::new(Fold::new(id)),
            });
        }
        let thread = threads
            .iter_mut()
            .rfind(|thread| thread.id() == id)
            .ok_or(Refusal::Missing)?;
        if thread.trace().len() != seq {
            faults.breach(format!(
                "thread {id} took an append for seq {seq} at {}",
                thread.trace().len()
            ));
        }
        let Snapshot {
            row, mut events, ..
        } = read(thread.trace().len())?.ok_or(Refusal::Missing)?;
        while let Some(next) = events
            .last()
            .map(|last| last.seq + 1)
            .filter(|next| *next < row.events)
        {
            events.extend(read(next)?.ok_or(Refusal::Missing)?.events);
        }
        for EventRow {
            seq, time, body, ..
        } in events
        {
            match Event::decode(seq, time, &body) {
                Ok(event) => {
                    Arc::make_mut(&mut thread.fold).apply(Arc::new(event), &mut Changes::default())
                }
                Err(error) => faults.breach(format!(
                    "event {seq} of thread {id} does not read back: {error}"
                )),
            }
        }
        let thread = thread.clone();
        drop(threads);
        faults.committed(&thread, seq);
        if self.audits
            && let Err(fault) = audit::indexes(&self.tables, &row, &thread.fold)
        {
            faults.breach(format!(
                "the indexes of thread {id} differ from its fold: {fault}"
            ));
        }
        Ok(appended)
    }

    pub(super) fn erase(
        &self,
        id: ThreadId,
        nonce: u64,
        seq: u64,
        faults: &dyn Faults,
    ) -> Result<Erasure, StoreError> {
        let mut threads = self.threads.lock();
        let erasure = at_once(self.tables.erase(id, nonce, seq))?;
        if let Some(thread) = threads
            .iter_mut()
            .rfind(|thread| erasure == Erasure::Done && thread.id() == id)
        {
            thread.is_erased = true;
            if let Err(fault) = audit::receipts(&self.tables, &thread.fold) {
                faults.breach(format!("thread {id} was erased, but {fault}"));
            }
        }
        Ok(erasure)
    }
}

pub(super) fn at_once<T>(call: impl Future<Output = T>) -> T {
    call.now_or_never().expect("the memory store never waits")
}
