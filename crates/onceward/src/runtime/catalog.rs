//! The catalog: a store, the agents, and this process's share of the work.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::Serialize;

use super::agent::{Entry, Plan};
use super::command::{Command, NewThread};
use super::host::{self, Host, guarded, guarded_async};
use super::hub::Hub;
use super::journal::{Clock, Journal};
use super::leases::Leases;
use super::{Agent, AgentInfo, Error, Run, Thread, TurnOptions, Worker, drive};
use crate::json;
use crate::request::{User, check_name};
use crate::step_error::StepError;
use crate::store::{Backend, NoticeKind, Store};
use crate::trace::{Event, Fold, Input, Opened, ThreadId, digest};
use crate::turn::Turn;

type Resources =
    dyn Fn(Turn) -> BoxFuture<'static, Result<Arc<dyn Any + Send + Sync>, StepError>> + Send + Sync;
type Observer = dyn Fn(ThreadId, &Opened, &Event) + Send + Sync;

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
    pub(super) shared: Arc<Shared>,
    pub(super) config: Arc<Config>,
    pub(super) user: Option<Arc<User>>,
    pub(super) run: Run,
    /// The hash of the caller's idempotency key.
    pub(super) once: Option<String>,
}

pub(super) struct Shared {
    pub(super) store: Store,
    pub(super) host: Arc<dyn Host>,
    pub(super) hub: Arc<Hub>,
    pub(super) leases: Leases,
    /// The latest reading of the database's clock, for threads that have none of their own yet.
    pub(super) clock: Mutex<Option<Clock>>,
}

#[derive(Clone)]
pub(super) struct Config {
    pub(super) agents: BTreeMap<String, Arc<Entry>>,
    pub(super) version: String,
    pub(super) lease: Duration,
    pub(super) retries: u32,
    pub(super) subscribers: Vec<(Arc<str>, Vec<NoticeKind>)>,
    pub(super) observers: Vec<Arc<Observer>>,
    resources: Option<Arc<Resources>>,
}

impl Catalog {
    /// A catalog with no agents on the store at this URL. See [`Store::open`].
    pub async fn open(url: &str) -> Result<Self, Error> {
        Ok(Self::new(Store::open(url).await?))
    }

    /// A catalog with no agents. Two catalogs on one store behave as two processes do.
    pub fn new(store: Store) -> Self {
        let config = Config {
            agents: BTreeMap::new(),
            version: String::new(),
            lease: Duration::from_secs(10),
            retries: 8,
            subscribers: Vec::new(),
            observers: Vec::new(),
            resources: None,
        };
        let shared = Shared::new(store, Arc::new(host::Tokio::new()));
        Self {
            shared,
            config: Arc::new(config),
            user: None,
            run: Run::Wait,
            once: None,
        }
    }

    /// The same agents and settings in another process, as it were.
    #[cfg(feature = "testing")]
    pub(crate) fn rehost(&self, store: Store, host: Arc<dyn Host>) -> Self {
        Self {
            shared: Shared::new(store, host),
            ..self.clone()
        }
    }

    /// Adds an agent, or replaces the one of that name.
    ///
    /// # Panics
    /// If the name is empty or too long, or the agent's [sample](Agent::sample) graph fails its
    /// [check](crate::Graph::check). The message names the fix.
    #[must_use]
    #[track_caller]
    pub fn agent(self, name: &str, agent: impl Agent) -> Self {
        match check_name("its name", name).and_then(|()| Entry::new(name, agent)) {
            Ok(entry) => self
                .configure(|config| drop(config.agents.insert(name.to_owned(), Arc::new(entry)))),
            Err(fault) => panic!("agent `{name}`: {fault}"),
        }
    }

    /// The version of this deploy, recorded in each thread that it opens.
    #[must_use]
    pub fn version(self, version: impl Into<String>) -> Self {
        self.configure(|config| config.version = version.into())
    }

    /// Makes each turn's resources, as a rule from its owner and tenant. Code reads them with [`Turn::resources`].
    #[must_use]
    pub fn resources<R, F>(self, make: impl Fn(Turn) -> F + Send + Sync + 'static) -> Self
    where
        R: Any + Send + Sync,
        F: Future<Output = Result<R, StepError>> + Send + 'static,
    {
        let erased: Arc<Resources> = Arc::new(move |turn| {
            let made = make(turn);
            Box::pin(async move { Ok(Arc::new(made.await?) as _) })
        });
        self.configure(|config| config.resources = Some(erased))
    }

    /// How long a thread stays with a process that has gone silent. The default is 10 seconds, and the
    /// least is 100 ms. A living process renews its leases, however long its work takes.
    #[must_use]
    pub fn lease(self, lease: Duration) -> Self {
        self.configure(|config| {
            config.lease = lease.clamp(Duration::from_millis(100), Duration::from_hours(24))
        })
    }

    /// How often workers try a failed step again, after 1, 2, 4… seconds. The default is 8.
    #[must_use]
    pub fn retries(self, retries: u32) -> Self {
        self.configure(|config| config.retries = retries)
    }

    /// Calls `observer` with each event that this process records, once it is durable. It must be quick.
    #[must_use]
    pub fn observe(
        self,
        observer: impl Fn(ThreadId, &Opened, &Event) + Send + Sync + 'static,
    ) -> Self {
        self.configure(|config| config.observers.push(Arc::new(observer)))
    }

    pub(super) fn configure(mut self, change: impl FnOnce(&mut Config)) -> Self {
        change(Arc::make_mut(&mut self.config));
        self
    }

    /// This catalog, acting as a user: they own what it starts, and give its answers. It sees their
    /// tenant only. Whether they may read, resume or cancel a thread is for your program to decide.
    ///
    /// With no user, threads belong to `local` of the tenant `default`, and each thread's owner acts.
    #[must_use]
    pub fn by(&self, user: User) -> Self {
        Self {
            user: Some(Arc::new(user)),
            ..self.clone()
        }
    }

    /// This catalog, with another way of running threads after a write.
    #[must_use]
    pub fn running(&self, run: Run) -> Self {
        Self {
            run,
            ..self.clone()
        }
    }

    /// This catalog, for one write that is safe to send again: a repeat by the same user with the same
    /// key records nothing, and one with other content is [`Error::KeyReused`]. The key lasts as long as
    /// the thread.
    #[must_use]
    pub fn idempotent(&self, key: &str) -> Self {
        Self {
            once: Some(digest::hex(&digest::of_parts(&[key])[..12])),
            ..self.clone()
        }
    }

    /// Whether a write with this catalog's [idempotency key](Self::idempotent) is recorded on this thread,
    /// or with `None` has started one. A limit on new work can then let the repeat through.
    #[doc(hidden)]
    pub async fn has_used_key(&self, thread: Option<ThreadId>) -> Result<bool, Error> {
        let Some(key) = &self.once else {
            return Ok(false);
        };
        let (user, tenant) = self
            .user
            .as_ref()
            .map_or(("local", "default"), |user| (user.id(), user.tenant()));
        let id = thread.unwrap_or_else(|| ThreadId::keyed(tenant, user, key));
        let has_key = |event: &Event| {
            event.actor.as_deref() == Some(user)
                && event.once.as_ref().is_some_and(|(used, _)| used == key)
        };
        match self.thread(id).await {
            Err(Error::UnknownThread) => Ok(false),
            read => Ok(read?.trace().iter().any(has_key)),
        }
    }

    /// The store.
    pub fn store(&self) -> &Store {
        &self.shared.store
    }

    /// The agents, by name.
    pub fn agents(&self) -> impl Iterator<Item = &AgentInfo> {
        self.config.agents.values().map(|entry| &entry.info)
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
        let thread = NewThread {
            agent: agent.to_owned(),
            name: options.name.clone(),
        };
        self.begin(thread, Command::Turn { input, options }).await
    }

    /// Opens a thread with no turn. [`Thread::send`] gives it its first.
    pub async fn open_thread(&self, agent: &str) -> Result<Thread, Error> {
        self.begin(
            NewThread {
                agent: agent.to_owned(),
                name: None,
            },
            Command::Open,
        )
        .await
    }

    async fn begin(&self, thread: NewThread, command: Command) -> Result<Thread, Error> {
        let journal = thread.open(self).await?;
        let journal = drive::execute(self.clone(), journal, command).await?;
        Ok(Thread::new(
            Self {
                once: None,
                ..self.clone()
            },
            journal,
        ))
    }

    /// Reads a thread.
    pub async fn thread(&self, id: ThreadId) -> Result<Thread, Error> {
        let journal = Journal::read(self, id).await?;
        match &self.user {
            Some(user) if user.tenant() != journal.fold.opened().tenant => {
                Err(Error::UnknownThread)
            }
            _ => Ok(Thread::new(self.clone(), journal)),
        }
    }

    /// A worker for this catalog's agents. It does nothing until it is [run](Worker::run).
    pub fn worker(&self) -> Worker {
        Worker::new(Self {
            user: None,
            once: None,
            run: Run::Background,
            ..self.clone()
        })
    }

    /// Stops this process's share of the work, and returns when its leases are released.
    ///
    /// Workers take nothing new, and later writes are queued. Attempts in flight are waited for, which
    /// their timeouts bound. Other work is dropped, and another process does it again.
    pub async fn shutdown(&self) {
        self.shared.leases.drain().await;
    }

    pub(super) fn backend(&self) -> &dyn Backend {
        &*self.shared.store.0
    }

    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.shared.host.spawn(Box::pin(task));
    }

    pub(super) fn entry(&self, agent: &str) -> Result<&Entry, Error> {
        self.config
            .agents
            .get(agent)
            .map(Arc::as_ref)
            .ok_or_else(|| Error::UnknownAgent(agent.to_owned()))
    }

    /// Makes the resources and the graph of the turn that `input` opens.
    pub(super) async fn plan(
        &self,
        fold: &Fold,
        number: u32,
        input: &Input,
    ) -> Result<Plan, Error> {
        let Opened {
            agent,
            owner,
            tenant,
            ..
        } = fold.opened();
        let entry = self.entry(agent)?;
        let model = match &input.model {
            Some(name) => Some(
                entry
                    .models
                    .iter()
                    .find(|model| model.name() == name)
                    .ok_or_else(|| Error::UnknownModel(name.clone()))?,
            ),
            None => entry.models.first(),
        };
        let mut turn = Turn {
            thread: fold.thread,
            number,
            owner: owner.clone(),
            tenant: tenant.clone(),
            model: model.cloned(),
            resources: None,
        };
        if let Some(make) = &self.config.resources {
            let made = guarded_async(async { make(turn.clone()).await });
            let made = tokio::time::timeout(Duration::from_secs(60), made)
                .await
                .unwrap_or(Err("it took over a minute".to_owned()));
            let made = made.and_then(|made| made.map_err(|error| error.to_string()));
            turn.resources = Some(made.map_err(Error::Resources)?);
        }
        let graph = guarded(|| (entry.build)(&turn, &input.value)).map_err(Error::Build)??;
        Ok(Plan {
            turn: Arc::new(turn),
            graph,
        })
    }
}

impl Shared {
    fn new(store: Store, host: Arc<dyn Host>) -> Arc<Self> {
        Arc::new(Self {
            store,
            host,
            hub: Arc::default(),
            leases: Leases::default(),
            clock: Mutex::default(),
        })
    }
}

impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Catalog")
            .field("agents", &self.config.agents.keys())
            .finish_non_exhaustive()
    }
}
