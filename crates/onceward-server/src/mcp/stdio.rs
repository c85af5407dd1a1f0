//! MCP on this process's stdin and stdout, one message a line.

use std::io::{self, BufRead, Read, Write};

use onceward::User;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::service::ServerInitializeError;
use rmcp::transport::Transport;
use rmcp::{RoleServer, serve_server};
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::handler::{Channel, Handler};
use super::message::{self, Refusal};
use crate::SetupError;
use crate::app::App;
use crate::service::Caller;

/// A line over the limit is still read up to here, for the id that its refusal needs.
const MAX_LINE_BYTES: u64 = 32 << 20;

/// The MCP client that has started this process. See [`Server::mcp_stdio`](crate::Server::mcp_stdio).
#[derive(Clone, Debug)]
#[must_use]
pub struct McpStdio {
    user: User,
    scope: Option<String>,
    console_url: Option<String>,
}

impl McpStdio {
    /// A client that acts as this user.
    pub fn new(user: User) -> Self {
        Self {
            user,
            scope: None,
            console_url: None,
        }
    }

    /// The scope of calls that name none.
    pub fn scope(self, scope: impl Into<String>) -> Self {
        Self {
            scope: Some(scope.into()),
            ..self
        }
    }

    /// Where links to the console lead if the server has no [public URL](crate::Server::public_url).
    pub fn console_url(self, url: impl Into<String>) -> Self {
        Self {
            console_url: Some(url.into().trim_end_matches('/').to_owned()),
            ..self
        }
    }

    pub(crate) async fn serve(self, app: &App) -> Result<(), SetupError> {
        let caller = Caller::admit(app, self.user).await;
        let handler = Handler {
            caller: caller.map_err(|problem| SetupError(problem.detail))?,
            channel: Channel::Stdio,
            scope: self.scope,
            console_url: self.console_url,
        };
        let (sender, messages) = channel(1);
        let limit = app.limits.body_bytes;
        // A read of stdin cannot be cancelled. On the runtime's threads it would keep the process alive.
        std::thread::spawn(move || read_lines(&sender, limit));
        match serve_server(handler, Pipes(messages)).await {
            Ok(running) => drop(running.waiting().await),
            Err(ServerInitializeError::ConnectionClosed(_)) => {}
            Err(error) => return Err(SetupError(format!("the MCP client cannot start: {error}"))),
        }
        Ok(())
    }
}

/// It ends when stdin does, or when nobody takes the messages any more.
fn read_lines(messages: &Sender<ClientJsonRpcMessage>, limit: usize) -> io::Result<()> {
    let mut stdin = io::stdin().lock();
    loop {
        let mut line = Vec::new();
        if (&mut stdin)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)?
            == 0
        {
            return Ok(());
        }
        if !line.ends_with(b"\n") {
            stdin.skip_until(b'\n')?;
        }
        let line = line.trim_ascii();
        if line.len() > limit {
            let reason = format!("it is larger than {limit} bytes");
            write_line(&Refusal::of(line, &reason).into_message())?;
        } else if !line.is_empty() {
            match message::read(line) {
                Ok(message) => messages.blocking_send(message).map_err(io::Error::other)?,
                Err(refusal) => write_line(&refusal.into_message())?,
            }
        }
    }
}

fn write_line(message: &ServerJsonRpcMessage) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    let mut stdout = io::stdout().lock();
    stdout.write_all(&line)?;
    stdout.flush()
}

struct Pipes(Receiver<ClientJsonRpcMessage>);

impl Transport<RoleServer> for Pipes {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        // The line is written whole, even if the future is dropped.
        let written = tokio::task::spawn_blocking(move || write_line(&message));
        async move { written.await? }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.0.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        self.0.close();
        Ok(())
    }
}
