//! An MCP server over streamable HTTP.
//!
//! A session may hold a cart or a browser. So the calls of one thread share one, and two threads never do.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::ErrorCode;
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout_at};

use super::endpoint::{Endpoint, Met, Session};
use super::listing::{ListedTool, list_tools};
use super::protocol::{Answer, Dialect, Peer};
use super::result::reply_of;
use super::{Ask, NO_ANSWER, START_TIMEOUT, task};
use crate::config::tools::client::{Purpose, halfway_to};
use crate::config::tools::reply::{NoReply, Reply};

/// Past this many, the one that has been idle for longest is ended.
const MAX_SESSIONS: usize = 1000;
const MAX_IDLE: Duration = Duration::from_hours(1);
/// With HTTP 400, these say that the request was turned away before any tool saw it.
const UNREAD: [ErrorCode; 2] = [
    ErrorCode::HEADER_MISMATCH,
    ErrorCode::UNSUPPORTED_PROTOCOL_VERSION,
];

pub(super) struct RemoteServer {
    name: String,
    endpoint: Arc<Endpoint>,
    /// By thread. A server that gives no session id has its one under the empty name.
    sessions: Mutex<HashMap<String, Kept>>,
    /// What the last handshake showed.
    is_stateless: AtomicBool,
    needs_handshake: AtomicBool,
    /// For the headers and tasks of calls.
    tools: Mutex<Option<Arc<Vec<ListedTool>>>>,
}

struct Kept {
    session: Arc<OnceCell<Session>>,
    last_used: Instant,
}

/// A session for the time of one call.
struct Visit<'a> {
    endpoint: &'a Endpoint,
    session: Session,
    /// An earlier call opened it, so the server may have forgotten it.
    was_kept: bool,
    deadline: Instant,
}

impl Peer for Visit<'_> {
    fn dialect(&self) -> &Dialect {
        &self.session.dialect
    }

    async fn ask(&self, method: &str, params: Value) -> Result<Answer, String> {
        let request = self
            .dialect()
            .request(self.endpoint.next_id(), method, params);
        let met = self
            .endpoint
            .call(&self.session, &request, None, self.deadline);
        met.await.map_err(NoReply::message)?.answer()
    }
}

impl RemoteServer {
    pub(super) fn new(name: &str, endpoint: Endpoint) -> Self {
        Self {
            name: name.to_owned(),
            endpoint: Arc::new(endpoint),
            sessions: Mutex::default(),
            is_stateless: AtomicBool::new(false),
            needs_handshake: AtomicBool::new(false),
            tools: Mutex::default(),
        }
    }

    pub(super) async fn list_tools(&self) -> Result<Vec<ListedTool>, String> {
        let deadline = Instant::now() + START_TIMEOUT;
        let visit = Visit {
            endpoint: &self.endpoint,
            session: self.open(deadline).await?,
            was_kept: false,
            deadline,
        };
        let tools = list_tools(&visit).await;
        self.end(visit.session);
        tools
    }

    /// A call that changes nothing goes again if its session or its token has lapsed.
    pub(super) async fn send(
        &self,
        ask: Ask<'_>,
        thread_id: &str,
        deadline: Instant,
    ) -> Result<Reply, NoReply> {
        let sent = self.send_once(ask, thread_id, deadline).await;
        let has_lapsed = match &sent {
            Ok(reply) => reply.status == 401 && self.endpoint.credentials.can_renew(),
            Err(fault) => matches!(fault, NoReply::NeverLeft(_)),
        };
        let is_effect = matches!(ask, Ask::Tool { purpose, .. } if purpose == Purpose::Effect);
        if has_lapsed && !is_effect {
            return self.send_once(ask, thread_id, deadline).await;
        }
        sent
    }

    async fn send_once(
        &self,
        ask: Ask<'_>,
        thread_id: &str,
        deadline: Instant,
    ) -> Result<Reply, NoReply> {
        let last_start = halfway_to(deadline);
        let visit = timeout_at(last_start, self.visit(thread_id, deadline)).await;
        let visit = visit.unwrap_or_else(|_| Err(NO_ANSWER.to_owned()));
        let visit = visit.map_err(|fault| self.unreached(&fault))?;
        let (name, arguments) = match ask {
            Ask::Task(id) => return task::look_up(&visit, id).await,
            Ask::Tool {
                name, arguments, ..
            } => (name, arguments),
        };
        let tools = timeout_at(last_start, self.tools(&visit)).await;
        let tools = tools.unwrap_or_default();
        let listed = tools.iter().find(|tool| tool.name == name);
        let params = task::call_params(name, arguments, visit.dialect(), listed);
        let request = visit
            .dialect()
            .request(self.endpoint.next_id(), "tools/call", params);
        let schema = listed.map(|tool| &tool.schema);
        let met = self
            .endpoint
            .call(&visit.session, &request, schema, deadline)
            .await?;
        self.conclude(met, &visit, thread_id).await
    }

    async fn conclude(
        &self,
        met: Met,
        visit: &Visit<'_>,
        thread_id: &str,
    ) -> Result<Reply, NoReply> {
        let has_session = visit.session.id.is_some();
        let reply = match met {
            Met::Answered(400, answer) if was_not_read(&answer) => Reply {
                status: 400,
                ..reply_of(answer)?
            },
            // Modern servers give a tool's own errors a 400 or a 404 too, so that status proves nothing.
            Met::Answered(_, answer) => return task::finish(visit, answer, visit.deadline).await,
            Met::TurnedAway(reply) => reply,
        };
        if !matches!(reply.status, 400 | 404) {
            return Ok(reply);
        }
        self.forget(thread_id);
        if has_session && visit.was_kept && says_session_is_gone(&reply) {
            return Err(self.unreached("it has ended the session"));
        }
        Ok(reply)
    }

    fn unreached(&self, fault: &str) -> NoReply {
        NoReply::NeverLeft(format!("cannot reach `{}`: {fault}", self.name))
    }

    /// None if the call needs none, or if the server will not list them.
    async fn tools(&self, visit: &Visit<'_>) -> Arc<Vec<ListedTool>> {
        let known = self.tools.lock().clone();
        let are_needed = visit.dialect().is_modern() || visit.dialect().lists_tasks;
        if known.is_some() || !are_needed {
            return known.unwrap_or_default();
        }
        let tools = list_tools(visit).await.ok().map(Arc::new);
        self.tools.lock().clone_from(&tools);
        tools.unwrap_or_default()
    }

    async fn visit(&self, thread_id: &str, deadline: Instant) -> Result<Visit<'_>, String> {
        let (owner, kept) = self.kept(thread_id);
        let was_kept = kept.initialized();
        let mut session = kept.get_or_try_init(|| self.open(deadline)).await?.clone();
        if owner != thread_id && session.id.is_some() {
            // The server has begun to keep state, which threads must not share.
            self.sessions.lock().remove(owner);
            session = self.open(deadline).await?;
        }
        Ok(Visit {
            endpoint: &self.endpoint,
            session,
            was_kept,
            deadline,
        })
    }

    /// The place of this thread's session, and the name that it is kept under.
    fn kept<'a>(&self, thread_id: &'a str) -> (&'a str, Arc<OnceCell<Session>>) {
        let is_shared = self.is_stateless.load(Ordering::Relaxed);
        let owner = if is_shared { "" } else { thread_id };
        let now = Instant::now();
        let mut sessions = self.sessions.lock();
        let kept = sessions.entry(owner.to_owned()).or_insert_with(|| Kept {
            session: Arc::default(),
            last_used: now,
        });
        kept.last_used = now;
        let session = kept.session.clone();
        let oldest = sessions.values().map(|kept| kept.last_used).min();
        let is_full = sessions.len() > MAX_SESSIONS;
        sessions.retain(|_, kept| {
            let goes =
                now - kept.last_used > MAX_IDLE || (is_full && Some(kept.last_used) == oldest);
            if goes && let Some(session) = kept.session.get() {
                self.end(session.clone());
            }
            !goes
        });
        (owner, session)
    }

    /// The server may have been replaced, so all that is known of it is asked anew.
    fn forget(&self, thread_id: &str) {
        let mut sessions = self.sessions.lock();
        sessions.remove(thread_id);
        sessions.remove("");
        *self.tools.lock() = None;
        self.is_stateless.store(false, Ordering::Relaxed);
        self.needs_handshake.store(false, Ordering::Relaxed);
    }

    async fn open(&self, deadline: Instant) -> Result<Session, String> {
        let mut modern = None;
        if !self.needs_handshake.load(Ordering::Relaxed) {
            // An old server may never answer what it does not know.
            let patience = halfway_to(halfway_to(deadline));
            modern = self.endpoint.discover(patience).await?;
        }
        let session = match modern {
            Some(session) => session,
            None => {
                let opened = self.endpoint.initialize(deadline).await;
                self.needs_handshake
                    .store(opened.is_ok(), Ordering::Relaxed);
                opened?
            }
        };
        self.is_stateless
            .store(session.id.is_none(), Ordering::Relaxed);
        Ok(session)
    }

    fn end(&self, session: Session) {
        let endpoint = self.endpoint.clone();
        tokio::spawn(async move { endpoint.end(&session).await });
    }
}

/// The protocol says 404 for that. Many servers say 400, and then name the cause.
fn says_session_is_gone(reply: &Reply) -> bool {
    let Ok(body) = reply.body.value() else {
        return false;
    };
    let words = body.to_string().to_lowercase();
    let names_it = words.contains("session") || words.contains("not initialized");
    (reply.status == 404 || names_it) && !reply.speaks_of_reuse()
}

fn was_not_read(answer: &Answer) -> bool {
    let code = answer.outcome.as_ref().err().map(|error| &error["code"]);
    code.is_some_and(|code| UNREAD.iter().any(|unread| *code == unread.0))
}
