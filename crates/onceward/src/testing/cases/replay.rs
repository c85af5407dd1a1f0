//! Playing stored threads again, against today's agents.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use serde::Serialize;

use super::compare::{Comparison, Difference, DifferenceKind};
use super::recording::Recording;
use super::stage::Stage;
use crate::runtime::{Catalog, Error};
use crate::store::{Store, ThreadQuery};
use crate::trace::{ThreadId, Usage};

const PAGE: u32 = 200;

/// Plays stored threads against a catalog's agents, each on a scratch store, and says what would differ.
///
/// It only reads the store. Tools, facts and people answer as they were recorded, and nothing is sent: see
/// [`CaseTest`](super::CaseTest). An answer serves only the very action that it was given for. So a thread
/// stops at an action that nobody has approved, and at a call with no recorded result.
///
/// ```
/// use onceward::testing::{Replay, ScriptedModel};
/// use onceward::trace::ModelOutput;
/// use onceward::{Catalog, ReactAgent};
///
/// # #[tokio::main] async fn main() -> Result<(), onceward::Error> {
/// let saying = |text| ReactAgent::new(ScriptedModel::new([ModelOutput::text(text)]));
/// let catalog = Catalog::open("memory:").await?.agent("desk", saying("Hello."));
/// catalog.start("desk", "Hi").await?;
///
/// let mut replays = Replay::new(&catalog.agent("desk", saying("Go away."))).run();
/// let replayed = replays.next().await?.unwrap();
/// assert_eq!(replayed.differences[0].now, "Go away.");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a replay does nothing until it is run"]
pub struct Replay {
    catalog: Catalog,
    store: Store,
    query: ThreadQuery,
    threads: Option<Vec<ThreadId>>,
    limit: usize,
    concurrency: usize,
    is_scripted: bool,
}

/// How large a replay is.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The number of its threads.
    pub threads: u64,
    /// The tokens that they used, by model. A replay with the real models uses about as many.
    pub usage: BTreeMap<String, Usage>,
    /// What those cost, if the catalog has [prices](Catalog::prices).
    pub cost: Option<f64>,
}

/// What came of one thread. It displays as its id, and a line for each difference.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Replayed {
    /// The stored thread.
    pub thread: ThreadId,
    /// What would differ: actions first, then gates, then answers.
    pub differences: Vec<Difference>,
    /// Why it was not followed to its end. Nothing is known of the rest.
    pub stopped: Option<String>,
    /// The tokens that the thread used, by model.
    pub usage_before: BTreeMap<String, Usage>,
    /// The tokens that its replay used.
    pub usage_now: BTreeMap<String, Usage>,
    /// The cost of `usage_before`, at today's [prices](Catalog::prices).
    pub cost_before: Option<f64>,
    /// The cost of `usage_now`.
    pub cost_now: Option<f64>,
}

/// A replay under way. It keeps only the threads that it is playing, and dropping it stops them.
pub struct Replays(BoxStream<'static, Result<Replayed, Error>>);

impl Replay {
    /// A replay of all threads in the catalog's store, newest first, with the real models.
    pub fn new(catalog: &Catalog) -> Self {
        Self {
            catalog: catalog.clone(),
            store: catalog.store().clone(),
            query: ThreadQuery::new(),
            threads: None,
            limit: usize::MAX,
            concurrency: 4,
            is_scripted: false,
        }
    }

    /// Reads the threads from this store instead.
    pub fn store(mut self, store: Store) -> Self {
        self.store = store;
        self
    }

    /// Only the threads that this query lists. A child is replayed as a part of its root.
    pub fn matching(mut self, query: ThreadQuery) -> Self {
        self.query = query;
        self
    }

    /// These threads, in place of a query's.
    pub fn threads(mut self, threads: impl IntoIterator<Item = ThreadId>) -> Self {
        self.threads = Some(threads.into_iter().collect());
        self
    }

    /// At most this many threads.
    pub fn limit(mut self, threads: usize) -> Self {
        self.limit = threads;
        self
    }

    /// How many threads are played at once. The default is 4.
    pub fn concurrency(mut self, threads: usize) -> Self {
        self.concurrency = threads.max(1);
        self
    }

    /// The models answer as they were recorded too. That costs no tokens, and shows what a change to a
    /// gate, a key or a request does.
    pub fn recorded_model(mut self) -> Self {
        self.is_scripted = true;
        self
    }

    /// Counts the threads and their tokens, and plays nothing.
    pub async fn estimate(&self) -> Result<Estimate, Error> {
        let mut estimate = Estimate::default();
        let mut ids = self.ids();
        while let Some(id) = ids.try_next().await? {
            estimate.threads += 1;
            let thread = match Catalog::new(self.store.clone()).thread(id).await {
                Ok(thread) => thread,
                Err(error) if self.ends_with(&error) => return Err(error),
                Err(_) => continue,
            };
            for (model, usage) in thread.usage() {
                *estimate.usage.entry(model.clone()).or_default() += *usage;
            }
        }
        estimate.cost = self.catalog.cost(&estimate.usage);
        Ok(estimate)
    }

    /// Starts it.
    pub fn run(&self) -> Replays {
        let replay = Arc::new(self.clone());
        let plays = self.ids().map(move |id| {
            let replay = replay.clone();
            async move { replay.play(id?).await }
        });
        Replays(plays.buffered(self.concurrency).boxed())
    }

    /// A stored thread as the text of a case file. The case expects what the thread did.
    pub async fn to_case(&self, thread: ThreadId) -> Result<String, Error> {
        let recording = Recording::read(&self.store, thread).await?;
        if recording.case.steps.is_empty() {
            return Err(Error::invalid("the thread has had no turn".to_owned()));
        }
        Ok(recording.to_yaml())
    }

    /// One page at a time.
    fn ids(&self) -> BoxStream<'static, Result<ThreadId, Error>> {
        if let Some(threads) = self.threads.clone() {
            return stream::iter(threads).map(Ok).take(self.limit).boxed();
        }
        let first = self.query.clone().top_level(true).limit(PAGE);
        let start = (
            Catalog::new(self.store.clone()),
            VecDeque::new(),
            Some(first),
        );
        let ids = stream::try_unfold(start, |(reader, mut ids, mut next)| async move {
            while ids.is_empty()
                && let Some(query) = next.take()
            {
                let page = reader.threads(query.clone()).await?;
                ids.extend(page.items.into_iter().map(|row| row.id));
                next = page.next.map(|cursor| query.after(cursor));
            }
            Ok::<_, Error>(ids.pop_front().map(|id| (id, (reader, ids, next))))
        });
        ids.take(self.limit).boxed()
    }

    /// One listed thread that is damaged, or was erased meanwhile, does not end the replay.
    fn ends_with(&self, error: &Error) -> bool {
        self.threads.is_some() || matches!(error, Error::Store(error) if error.is_transient())
    }

    async fn play(&self, thread: ThreadId) -> Result<Replayed, Error> {
        let mut replayed = Replayed {
            thread,
            differences: Vec::new(),
            stopped: None,
            usage_before: BTreeMap::new(),
            usage_now: BTreeMap::new(),
            cost_before: None,
            cost_now: None,
        };
        let Recording { case, story, .. } = match Recording::read(&self.store, thread).await {
            Ok(recording) => recording,
            Err(error) if self.ends_with(&error) => return Err(error),
            Err(error) => {
                replayed.stopped = Some(format!("it cannot be read: {error}"));
                return Ok(replayed);
            }
        };
        let steps = case.steps.len();
        if steps > 0 {
            let stage = Stage::new(&self.catalog, &Arc::new(case), self.is_scripted, None);
            let played = stage.play().await;
            let Comparison { differences, stop } = Comparison::of(&story, &played, steps);
            replayed.differences = differences;
            replayed.stopped =
                stop.map(|(step, why)| format!("at step {} of {steps}, {why}", step + 1));
            replayed.usage_before = story.usage();
            replayed.usage_now = played.story.usage();
        }
        replayed.cost_before = self.catalog.cost(&replayed.usage_before);
        replayed.cost_now = self.catalog.cost(&replayed.usage_now);
        Ok(replayed)
    }
}

impl Replays {
    /// The next thread's result, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Replayed>, Error> {
        self.0.try_next().await
    }
}

impl fmt::Debug for Replays {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replays").finish_non_exhaustive()
    }
}

impl fmt::Display for Replayed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "thread {}", self.thread)?;
        for one in &self.differences {
            let kind = match one.kind {
                DifferenceKind::Action => "action",
                DifferenceKind::Gate => "gate",
                DifferenceKind::Answer => "answer",
            };
            write!(f, "\n  {kind:<7} step {}: {}", one.step, one.text)?;
        }
        match &self.stopped {
            Some(why) => write!(f, "\n  stopped {why}"),
            None => Ok(()),
        }
    }
}
