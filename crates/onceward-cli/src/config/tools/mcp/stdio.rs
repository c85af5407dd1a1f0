//! An MCP server on stdio: one process for all calls, which is replaced when it dies or hangs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

use super::listing::{ListedTool, list_tools};
use super::pipe::Pipe;
use super::process::{Process, Program};
use super::protocol::{self, Answer, Dialect, Peer};
use super::{Ask, NO_ANSWER, START_TIMEOUT, task};
use crate::config::source::Variables;
use crate::config::tools::client::{Purpose, causes, halfway_to};
use crate::config::tools::reply::{NoReply, Reply};

/// Each has a watchdog, and all are in doubt if the server is killed. Others wait, and are not sent.
const MAX_EFFECTS_AT_ONCE: usize = 64;
const PING_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct StdioServer {
    name: String,
    program: Program,
    variables: Arc<Variables>,
    session: Arc<Mutex<Option<Arc<Session>>>>,
    effects: Arc<Semaphore>,
}

struct Session {
    pipe: Pipe,
    dialect: Dialect,
    /// Read only from a server that has tasks.
    tools: OnceCell<Vec<ListedTool>>,
    process: Process,
    /// A call that changes nothing was given up on.
    may_hang: AtomicBool,
}

/// Marks its session if it is dropped before the answer.
struct Waiting<'a>(Option<&'a Session>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(session) = self.0 {
            session.may_hang.store(true, Ordering::Relaxed);
        }
    }
}

impl StdioServer {
    pub(super) fn new(name: &str, program: Program, variables: Arc<Variables>) -> Self {
        Self {
            name: name.to_owned(),
            program,
            variables,
            session: Arc::default(),
            effects: Arc::new(Semaphore::new(MAX_EFFECTS_AT_ONCE)),
        }
    }

    pub(super) async fn list_tools(self: &Arc<Self>) -> Result<Vec<ListedTool>, String> {
        list_tools(&*self.session().await?).await
    }

    /// What the server calls itself. It may be empty.
    pub(super) async fn own_name(self: &Arc<Self>) -> Result<String, String> {
        Ok(self.session().await?.dialect.server_name.clone())
    }

    pub(super) async fn send(
        self: &Arc<Self>,
        ask: Ask<'_>,
        deadline: Instant,
    ) -> Result<Reply, NoReply> {
        let last_start = halfway_to(deadline);
        match ask {
            Ask::Task(id) => task::look_up(&*self.session_by(last_start).await?, id).await,
            Ask::Tool {
                name,
                arguments,
                purpose: Purpose::Effect,
            } => self.perform(name, arguments, deadline).await,
            Ask::Tool {
                name, arguments, ..
            } => {
                let session = self.session_by(last_start).await?;
                let params = session.call_params(name, arguments, last_start).await;
                let answer = session.ask("tools/call", params).await;
                task::finish(&*session, answer.map_err(NoReply::Broke)?, deadline).await
            }
        }
    }

    /// Calls an effect. If the server has not answered by the deadline, it is killed.
    async fn perform(
        self: &Arc<Self>,
        name: &str,
        arguments: &Value,
        deadline: Instant,
    ) -> Result<Reply, NoReply> {
        let last_start = halfway_to(deadline);
        let Ok(Ok(place)) = timeout_at(last_start, self.effects.clone().acquire_owned()).await
        else {
            return Err(self.unreached("it is busy with other calls"));
        };
        let session = self.session_by(last_start).await?;
        let params = session.call_params(name, arguments, last_start).await;
        let server = self.clone();
        let called = session.clone();
        // A task of its own, so that a cancelled call still gets its time, and its neighbours live.
        let call = tokio::spawn(async move {
            let _place = place;
            server.call_watched(&called, params, deadline).await
        });
        let answer = call
            .await
            .map_err(|error| NoReply::Broke(causes(&error)))??;
        task::finish(&*session, answer, deadline).await
    }

    async fn call_watched(
        &self,
        session: &Session,
        params: Value,
        deadline: Instant,
    ) -> Result<Answer, NoReply> {
        let watch = session.process.watch(deadline).await;
        let watch = watch.map_err(|fault| self.unreached(&fault))?;
        let Ok(answer) = timeout_at(deadline, session.ask("tools/call", params)).await else {
            drop(watch);
            let server = &self.name;
            tracing::warn!(
                server,
                "an MCP server was killed: it did not answer an effect in time"
            );
            return Err(NoReply::Broke(
                "there was no reply before the deadline".into(),
            ));
        };
        if answer.is_ok() {
            watch.call_off().await;
        }
        answer.map_err(NoReply::Broke)
    }

    fn unreached(&self, fault: &str) -> NoReply {
        NoReply::NeverLeft(format!("cannot reach `{}`: {fault}", self.name))
    }

    async fn session_by(self: &Arc<Self>, limit: Instant) -> Result<Arc<Session>, NoReply> {
        match timeout_at(limit, self.session()).await {
            Ok(session) => session.map_err(|fault| self.unreached(&fault)),
            Err(_) => Err(self.unreached(NO_ANSWER)),
        }
    }

    /// The running session, or else a new one.
    async fn session(self: &Arc<Self>) -> Result<Arc<Session>, String> {
        let mut slot = self.session.clone().lock_owned().await;
        let server = self.clone();
        // A task of its own, since a server may take longer to start than one call can wait.
        let find = tokio::spawn(async move {
            if let Some(session) = slot.as_ref()
                && session.is_usable().await
            {
                return Ok(session.clone());
            }
            // The old process is killed once the calls that it still has are over.
            *slot = None;
            let started = timeout(START_TIMEOUT, server.start()).await;
            let session = started.map_err(|_| NO_ANSWER)??;
            Ok(slot.insert(Arc::new(session)).clone())
        });
        find.await.map_err(|error| causes(&error))?
    }

    /// A probe for the modern protocol could not tell an old server from one that is slow to start. So the
    /// handshake comes first, and a server that refuses it is started anew.
    async fn start(&self) -> Result<Session, String> {
        let (process, pipe) = self.launch()?;
        let first_fault = match pipe
            .ask(protocol::initialize)
            .await
            .and_then(Answer::result)
        {
            Ok(result) => {
                pipe.tell(protocol::initialized()).await?;
                return Ok(Session::new(process, pipe, Dialect::initialized(&result)));
            }
            Err(fault) => fault,
        };
        drop(process);
        let (process, pipe) = self.launch()?;
        let discover = |id| Dialect::modern().request(id, "server/discover", json!({}));
        let result = pipe.ask(discover).await.and_then(Answer::result);
        let dialect = result.ok().as_ref().and_then(Dialect::discovered);
        Ok(Session::new(process, pipe, dialect.ok_or(first_fault)?))
    }

    fn launch(&self) -> Result<(Process, Pipe), String> {
        let started = self.program.start(&self.name, &self.variables)?;
        Ok((started.process, Pipe::open(started.input, started.output)))
    }
}

impl Session {
    fn new(process: Process, pipe: Pipe, dialect: Dialect) -> Self {
        Self {
            pipe,
            dialect,
            tools: OnceCell::new(),
            process,
            may_hang: AtomicBool::new(false),
        }
    }

    async fn call_params(&self, name: &str, arguments: &Value, limit: Instant) -> Value {
        let mut listed = None;
        if self.dialect.lists_tasks {
            let listing = self.tools.get_or_try_init(|| list_tools(self));
            if let Ok(Ok(tools)) = timeout_at(limit, listing).await {
                listed = tools.iter().find(|tool| tool.name == name);
            }
        }
        task::call_params(name, arguments, &self.dialect, listed)
    }

    async fn is_usable(&self) -> bool {
        if self.pipe.is_closed() || !self.process.is_running() {
            return false;
        }
        if !self.may_hang.swap(false, Ordering::Relaxed) {
            return true;
        }
        // A server that does not know `ping` shows by its error that it reads.
        let answer = timeout(PING_TIMEOUT, self.ask("ping", json!({}))).await;
        matches!(answer, Ok(Ok(_)))
    }
}

impl Peer for Session {
    fn dialect(&self) -> &Dialect {
        &self.dialect
    }

    async fn ask(&self, method: &str, params: Value) -> Result<Answer, String> {
        let mut waiting = Waiting(Some(self));
        let request = |id| self.dialect.request(id, method, params);
        let answer = self.pipe.ask(request).await;
        waiting.0 = None;
        answer
    }
}
