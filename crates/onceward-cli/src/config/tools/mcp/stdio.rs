//! An MCP server on stdio: one process for all calls, which is replaced when it dies or hangs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ClientRequest, PingRequest, ProtocolVersion, Tool,
};
use rmcp::service::{ClientLifecycleMode, RunningService, serve_client_with_lifecycle};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{RoleClient, ServiceError};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

use super::process::{Process, Program};
use super::{NO_ANSWER, START_TIMEOUT, halfway_to, reply_of};
use crate::config::source::Variables;
use crate::config::tools::client::causes;
use crate::config::tools::reply::{MAX_BODY_BYTES, NoReply, Reply};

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
    service: RunningService<RoleClient, ()>,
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

    pub(super) async fn list_tools(self: &Arc<Self>) -> Result<Vec<Tool>, String> {
        let session = self.session().await?;
        let tools = session.service.list_all_tools().await;
        tools.map_err(|error| causes(&error))
    }

    /// What the server calls itself. It may be empty.
    pub(super) async fn own_name(self: &Arc<Self>) -> Result<String, String> {
        let info = self.session().await?.service.peer_info();
        let identity = info.and_then(|info| info.server_info.clone());
        Ok(identity.map(|identity| identity.name).unwrap_or_default())
    }

    /// Calls a tool that changes nothing.
    pub(super) async fn read(
        self: &Arc<Self>,
        request: CallToolRequestParams,
        deadline: Instant,
    ) -> Result<Reply, NoReply> {
        let session = self.session_by(halfway_to(deadline)).await?;
        let mut waiting = Waiting(Some(&session));
        let answer = session.service.call_tool_once(request).await;
        waiting.0 = None;
        reply_of(answer)
    }

    /// Calls an effect. If the server has not answered by the deadline, it is killed.
    pub(super) async fn perform(
        self: &Arc<Self>,
        request: CallToolRequestParams,
        deadline: Instant,
    ) -> Result<Reply, NoReply> {
        let last_start = halfway_to(deadline);
        let Ok(Ok(place)) = timeout_at(last_start, self.effects.clone().acquire_owned()).await
        else {
            return Err(self.unreached("it is busy with other calls"));
        };
        let session = self.session_by(last_start).await?;
        let server = self.clone();
        // A task of its own, so that a cancelled call still gets its time, and its neighbours live.
        let call = tokio::spawn(async move {
            let _place = place;
            server.call_watched(&session, request, deadline).await
        });
        call.await
            .unwrap_or_else(|error| Err(NoReply::Broke(causes(&error))))
    }

    async fn call_watched(
        &self,
        session: &Session,
        request: CallToolRequestParams,
        deadline: Instant,
    ) -> Result<Reply, NoReply> {
        let watch = session.process.watch(deadline).await;
        let watch = watch.map_err(|fault| self.unreached(&fault))?;
        let Ok(answer) = timeout_at(deadline, session.service.call_tool_once(request)).await else {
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
        let is_over = matches!(
            answer,
            Ok(CallToolResponse::Complete(_) | CallToolResponse::InputRequired(_))
                | Err(ServiceError::McpError(_))
        );
        if is_over {
            watch.call_off().await;
        }
        reply_of(answer)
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

    async fn start(&self) -> Result<Session, String> {
        // `Auto` takes a process that is slow to start for an old server, and then speaks both protocols to it.
        let first_fault = match self.open(ClientLifecycleMode::Initialize).await {
            Ok(session) => return Ok(session),
            Err(fault) => fault,
        };
        let preferred_versions = vec![ProtocolVersion::LATEST];
        self.open(ClientLifecycleMode::Discover { preferred_versions })
            .await
            .map_err(|_| first_fault)
    }

    async fn open(&self, mode: ClientLifecycleMode) -> Result<Session, String> {
        let started = self.program.start(&self.name, &self.variables)?;
        let transport = AsyncRwTransport::new_client(started.output, started.input)
            .with_max_line_length(4 * MAX_BODY_BYTES);
        let service = serve_client_with_lifecycle((), transport, mode).await;
        Ok(Session {
            service: service.map_err(|error| causes(&error))?,
            process: started.process,
            may_hang: AtomicBool::new(false),
        })
    }
}

impl Session {
    async fn is_usable(&self) -> bool {
        if self.service.is_transport_closed() || !self.process.is_running() {
            return false;
        }
        if !self.may_hang.swap(false, Ordering::Relaxed) {
            return true;
        }
        let ping = ClientRequest::PingRequest(PingRequest::default());
        let answer = timeout(PING_TIMEOUT, self.service.send_request(ping)).await;
        // A server that does not know `ping` shows by its error that it reads.
        matches!(answer, Ok(Ok(_) | Err(ServiceError::McpError(_))))
    }
}
