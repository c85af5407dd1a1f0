//! Stands in for processes that share a SQLite file, and die without warning.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use onceward::trace::Event;
use onceward::{Catalog, ReactAgent, Run, State, Thread, ThreadId, Update};
use parking_lot::Mutex;
use tempfile::TempDir;

/// One thread, and what outlives the processes that run it.
pub(super) struct Deployment {
    folder: TempDir,
    agent: ReactAgent,
    thread: Mutex<Option<ThreadId>>,
    /// What a listener has heard, if there is one. It reconnects in each process.
    heard: Option<Arc<Mutex<Vec<Arc<Event>>>>>,
}

impl Deployment {
    pub(super) fn new(agent: ReactAgent, streamed: bool) -> Self {
        let (folder, heard) = (TempDir::new().unwrap(), streamed.then(Arc::default));
        Self {
            folder,
            agent,
            thread: Mutex::default(),
            heard,
        }
    }

    /// Runs `life` in a runtime of its own, and then drops that with all its tasks.
    pub(super) fn process(&self, life: impl AsyncFnOnce(&mut Thread)) {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let life = async {
            let mut thread = self.open().await;
            self.listen(&thread);
            life(&mut thread).await;
            self.assert_heard_all(&thread).await;
        };
        runtime.block_on(async {
            tokio::time::timeout(Duration::from_secs(120), life)
                .await
                .expect("it hangs")
        });
    }

    async fn open(&self) -> Thread {
        let url = format!("sqlite://{}", self.folder.path().join("store.db").display());
        let catalog = Catalog::open(&url)
            .await
            .unwrap()
            .lease(Duration::from_millis(300));
        let catalog = catalog
            .agent("agent", self.agent.clone())
            .running(Run::Background);
        let known = *self.thread.lock();
        let thread = match known {
            Some(id) => catalog.thread(id).await.unwrap(),
            None => catalog.open_thread("agent").await.unwrap(),
        };
        *self.thread.lock() = Some(thread.id());
        thread
    }

    fn listen(&self, thread: &Thread) {
        let Some(heard) = self.heard.clone() else {
            return;
        };
        let mut updates = thread.updates(heard.lock().len() as u64);
        tokio::spawn(async move {
            while let Ok(update) = updates.next().await {
                if let Update::Event(event) = update {
                    heard.lock().push(event);
                }
            }
        });
    }

    async fn assert_heard_all(&self, thread: &Thread) {
        let Some(heard) = &self.heard else { return };
        until(|| heard.lock().len() as u64 >= thread.trace().len()).await;
        for (heard, recorded) in heard.lock().iter().zip(thread.trace().iter()) {
            assert_eq!((heard.seq, &heard.body), (recorded.seq, &recorded.body));
        }
    }
}

pub(super) async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Resumes the thread, as a worker would, until it needs a person or nothing.
pub(super) async fn settle(thread: &mut Thread) -> State {
    loop {
        let state = thread.resume().await.unwrap();
        let has_open_effect = thread
            .effects()
            .iter()
            .any(|effect| effect.result().is_none());
        let is_over = matches!(state, State::Finished | State::Cancelled) && !has_open_effect;
        if is_over || (!thread.requests().is_empty() && state != State::Running) {
            return state;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// A point in a tool that counts its runs, and can hang the next one.
#[derive(Default)]
pub(super) struct Probe {
    runs: AtomicUsize,
    hangs: AtomicBool,
}

impl Probe {
    pub(super) async fn pass(&self) {
        self.runs.fetch_add(1, SeqCst);
        if self.hangs.swap(false, SeqCst) {
            std::future::pending::<()>().await;
        }
    }

    pub(super) fn hang_next(&self) {
        self.hangs.store(true, SeqCst);
    }

    pub(super) fn runs(&self) -> usize {
        self.runs.load(SeqCst)
    }
}
