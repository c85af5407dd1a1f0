//! The catalog: a store, the agents, and this process's share of the work.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::thread::Thread;
use super::worker::Worker;
use crate::graph::GraphError;
use crate::json;
use crate::request::{User, check_name};
use crate::runtime::deploy::{Agent, AgentInfo, Deploy, Entry, MakeResources, NoActions};
use crate::runtime::drive;
use crate::runtime::engine::{Access, Engine};
use crate::runtime::error::Error;
use crate::runtime::input::{Command, NewThread};
use crate::runtime::journal::Journal;
use crate::runtime::options::{Run, TurnOptions};
use crate::runtime::process::{Process, Tokio};
use crate::step_error::StepError;
use crate::store::{Backend, Store};
use crate::submission::AGENT;
use crate::trace::{Event, Opened, ThreadId, digest};
use crate::turn::Turn;

const SHORTEST_LEASE: Duration = Duration::from_millis(100);
const LONGEST_LEASE: Duration = Duration::from_hours(24);

/// A store and the agents that run on it. Cloning is cheap, and clones share their running threads.
///
/// ```
/// use onceward::{Catalog, Context, Graph, State};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), onceward::Error> {
/// let hello = Graph::starting_at("greet").node("greet", async |_: Context| Ok("Hello."));
/// let catalog = Catalog::open("memory:").await?.agent("hello", hello);
/// let thread = catalog.start("hello", "Hi").await?;
/// assert_eq!((thread.state(), thread.text()), (State::Finished, Some("Hello.")));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Catalog {
    pub(super) access: Access,
}

impl Catalog {
    /// A catalog with no agents on the store at this URL. See [`Store::open`].
    pub async fn open(url: &str) -> Result<Self, Error> {
        Ok(Self::new(Store::open(url).await?))
    }

    /// A catalog with no agents. Two catalogs on one store behave as two processes do.
    pub fn new(store: Store) -> Self {
        let engine = Engine {
            process: Process::new(store, Arc::new(Tokio::new())),
            deploy: Arc::default(),
        };
        Self {
            access: Access::new(engine, Run::Wait),
        }
    }

    /// The same agents and settings in another process, as it were.
    #[cfg(feature = "testing")]
    pub(crate) fn rehost(
        &self,
        store: Store,
        host: Arc<dyn crate::runtime::process::Host>,
    ) -> Self {
        self.with(|access| access.engine.process = Process::new(store, host))
    }

    /// The same agents with stand-ins for their tools, and nobody to tell of their events.
    #[cfg(feature = "testing")]
    pub(crate) fn with_stand_ins(&self, stand_ins: Arc<dyn crate::stand_in::StandIns>) -> Self {
        let plain = self.with(|access| access.once = None);
        plain.configure(|deploy| {
            deploy.stand_ins = Some(stand_ins);
            deploy.watchers = Default::default();
        })
    }

    /// With the built-in agent of actions.
    #[cfg(feature = "testing")]
    pub(crate) fn all_agents(&self) -> impl Iterator<Item = &AgentInfo> {
        let entries = self.access.deploy().agents.values();
        entries.map(|entry| &entry.info)
    }

    /// Whether this process runs no thread.
    #[cfg(feature = "testing")]
    pub(crate) fn is_idle(&self) -> bool {
        self.access.process().drain.is_idle()
    }

    fn with(&self, change: impl FnOnce(&mut Access)) -> Self {
        let mut access = self.access.clone();
        change(&mut access);
        Self { access }
    }

    /// Adds an agent, or replaces the one of that name.
    ///
    /// # Panics
    /// If the name is empty, too long or [reserved](crate::action::AGENT), or the agent's [sample](Agent::sample) graph fails its
    /// [check](crate::Graph::check). The message names the fix.
    #[must_use]
    #[track_caller]
    pub fn agent(self, name: &str, agent: impl Agent) -> Self {
        match self.try_agent(name, agent) {
            Ok(catalog) => catalog,
            Err(fault) => panic!("{fault}"),
        }
    }

    /// As [`agent`](Self::agent), with an error for a bad name or sample graph.
    pub fn try_agent(self, name: &str, agent: impl Agent) -> Result<Self, GraphError> {
        if name == AGENT {
            let fault = format!("agent `{name}`: this name is reserved for actions");
            return Err(GraphError::new(fault));
        }
        let entry = check_name("its name", name)
            .and_then(|()| Entry::new(name, agent))
            .and_then(|entry| self.access.deploy().check_budgets(&entry).map(|()| entry))
            .map_err(|fault| GraphError::new(format!("agent `{name}`: {fault}")))?;
        // Workers take only the threads of agents that they have, and a background effect's is an action's.
        let of_actions = match entry.background {
            Some(_) => Some(Entry::new(AGENT, NoActions).map_err(GraphError::new)?),
            None => None,
        };
        Ok(self.configure(|deploy| {
            deploy.agents.insert(name.to_owned(), Arc::new(entry));
            if let Some(entry) = of_actions {
                deploy
                    .agents
                    .entry(AGENT.to_owned())
                    .or_insert(Arc::new(entry));
            }
        }))
    }

    /// The version of this deploy, recorded in each thread that it opens.
    #[must_use]
    pub fn version(self, version: impl Into<String>) -> Self {
        self.configure(|deploy| deploy.version = version.into())
    }

    /// Makes each turn's resources, as a rule from its owner and tenant. Code reads them with [`Turn::resources`].
    #[must_use]
    pub fn resources<R, F>(self, make: impl Fn(Turn) -> F + Send + Sync + 'static) -> Self
    where
        R: Any + Send + Sync,
        F: Future<Output = Result<R, StepError>> + Send + 'static,
    {
        let erased: Arc<MakeResources> = Arc::new(move |turn| {
            let made = make(turn);
            Box::pin(async move { Ok(Arc::new(made.await?) as _) })
        });
        self.configure(|deploy| deploy.resources = Some(erased))
    }

    /// How long a thread stays with a process that has gone silent. The default is 10 seconds, and the
    /// least is 100 ms. A living process renews its leases, however long its work takes.
    #[must_use]
    pub fn lease(self, lease: Duration) -> Self {
        self.configure(|deploy| deploy.lease = lease.clamp(SHORTEST_LEASE, LONGEST_LEASE))
    }

    /// How often workers try a failed step again, after 1, 2, 4… seconds. The default is 8.
    #[must_use]
    pub fn retries(self, retries: u32) -> Self {
        self.configure(|deploy| deploy.retries = retries)
    }

    /// The most model calls that this process has under way. The default is 1,024. One user gets at most half of
    /// what others leave, a large thread counts as several, and the rest wait as rows. A run that its caller
    /// [waits for](Run::Wait) is not counted.
    #[must_use]
    pub fn model_calls(self, calls: u32) -> Self {
        self.configure(|deploy| deploy.model_calls = calls.max(1))
    }

    /// Calls `observer` with each event that this process records, once it is durable. It must be quick.
    #[must_use]
    pub fn observe(
        self,
        observer: impl Fn(ThreadId, &Opened, &Event) + Send + Sync + 'static,
    ) -> Self {
        self.configure(|deploy| deploy.watchers.observers.push(Arc::new(observer)))
    }

    pub(super) fn configure(mut self, change: impl FnOnce(&mut Deploy)) -> Self {
        change(Arc::make_mut(&mut self.access.engine.deploy));
        self
    }

    /// This catalog, acting as a user: they own what it starts, and give its answers. It sees their
    /// tenant only. Whether they may read, resume or cancel a thread is for your program to decide.
    ///
    /// With no user, threads belong to `local` of the tenant `default`, and each thread's owner acts.
    #[must_use]
    pub fn by(&self, user: User) -> Self {
        self.with(|access| access.user = Some(Arc::new(user)))
    }

    /// This catalog, with another way of running threads after a write.
    #[must_use]
    pub fn running(&self, run: Run) -> Self {
        self.with(|access| access.run = run)
    }

    /// This catalog, for one write that is safe to send again: a repeat by the same user with the same
    /// key records nothing, and one with other content is [`Error::KeyReused`]. The key lasts as long as
    /// the thread.
    #[must_use]
    pub fn idempotent(&self, key: &str) -> Self {
        self.with(|access| access.once = Some(digest::once(key)))
    }

    /// Whether a write with this catalog's [idempotency key](Self::idempotent) is recorded on this thread,
    /// or with `None` has started one. A limit on new work can then let the repeat through.
    #[doc(hidden)]
    pub async fn has_used_key(&self, thread: Option<ThreadId>) -> Result<bool, Error> {
        let Some(once) = &self.access.once else {
            return Ok(false);
        };
        let user = self.access.user_id();
        let id = thread.unwrap_or_else(|| ThreadId::keyed(self.access.tenant(), user, once));
        match self.thread(id).await {
            Err(Error::UnknownThread) => Ok(false),
            read => Ok(read?.fold().sent_once(user, once).is_some()),
        }
    }

    /// The store.
    pub fn store(&self) -> &Store {
        &self.access.process().store
    }

    /// The agents, by name.
    pub fn agents(&self) -> impl Iterator<Item = &AgentInfo> {
        self.access
            .deploy()
            .agents
            .values()
            .map(|entry| &entry.info)
            .filter(|info| info.name != AGENT)
    }

    /// Opens a thread and runs its first turn.
    pub async fn start(&self, agent: &str, input: impl Serialize) -> Result<Thread, Error> {
        self.start_with(agent, input, TurnOptions::new()).await
    }

    /// As [`start`](Self::start), with options.
    pub async fn start_with(
        &self,
        agent: &str,
        input: impl Serialize,
        options: TurnOptions,
    ) -> Result<Thread, Error> {
        let input = json::storable(input).map_err(Error::InvalidInput)?;
        let thread = NewThread::of_agent(agent, &options, &self.access)?;
        self.begin(thread, Command::Turn { input, options }).await
    }

    /// Opens a thread with no turn. [`Thread::send`] gives it its first.
    pub async fn open_thread(&self, agent: &str) -> Result<Thread, Error> {
        let thread = NewThread::of_agent(agent, &TurnOptions::new(), &self.access)?;
        self.begin(thread, Command::Open).await
    }

    async fn begin(&self, thread: NewThread, command: Command) -> Result<Thread, Error> {
        let journal = thread.open(&self.access).await?;
        let journal = drive::execute(self.access.clone(), journal, command).await?;
        let access = Access {
            once: None,
            ..self.access.clone()
        };
        Ok(Thread::new(access, journal))
    }

    /// A thread that was read from this catalog's store, with this catalog's user and settings.
    #[doc(hidden)]
    pub fn adopt(&self, thread: Thread) -> Result<Thread, Error> {
        self.handle(thread.into_journal())
    }

    /// Reads a thread.
    pub async fn thread(&self, id: ThreadId) -> Result<Thread, Error> {
        self.handle(Journal::read(self.access.process(), id).await?)
    }

    /// A thread as this process last saw it, with no read. It serves for a write, which checks the store's
    /// latest trace. Outside the compatibility promise.
    #[doc(hidden)]
    pub fn cached_thread(&self, id: ThreadId) -> Option<Thread> {
        self.handle(Journal::cached(self.access.process(), id)?)
            .ok()
    }

    fn handle(&self, journal: Journal) -> Result<Thread, Error> {
        match &self.access.user {
            Some(user) if user.tenant() != journal.fold.opened().tenant => {
                Err(Error::UnknownThread)
            }
            _ => Ok(Thread::new(self.access.clone(), journal)),
        }
    }

    /// A worker for this catalog's agents. It does nothing until it is [run](Worker::run).
    pub fn worker(&self) -> Worker {
        Worker::new(self.access.engine.clone())
    }

    /// Shares token deltas and progress messages with other processes through the Redis at this
    /// `redis://` or `rediss://` URL. Events never pass through it, so losing it loses only those.
    ///
    /// Call it once, inside a tokio runtime. It connects in the background, and reconnects.
    #[cfg(feature = "redis")]
    pub fn redis(self, url: &str) -> Result<Self, Error> {
        match crate::runtime::process::relay::start(self.access.process(), url) {
            Ok(()) => Ok(self),
            Err(fault) => Err(Error::invalid(fault.to_owned())),
        }
    }

    /// Stops this process's share of the work, and returns when its leases are ended.
    ///
    /// Workers take nothing new, and later writes are queued. Attempts in flight are waited for, which
    /// their timeouts bound. Other work is dropped, and another process does it again.
    pub async fn shutdown(&self) {
        self.access.process().shutdown().await;
    }

    pub(super) fn backend(&self) -> &dyn Backend {
        self.access.process().backend()
    }
}

impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Catalog")
            .field("agents", &self.access.deploy().agents.keys())
            .finish_non_exhaustive()
    }
}
