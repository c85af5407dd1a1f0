//! MCP servers, over stdio and streamable HTTP. No call is ever sent again from here.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::HeaderMap;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ErrorCode, ProtocolVersion,
};
use rmcp::service::{ClientLifecycleMode, RunningService, serve_client_with_lifecycle};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rmcp::{RoleClient, ServiceError};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::{Mutex, OnceCell};

use super::client::{LazyClient, Purpose, causes};
use super::http;
use super::reply::{Body, MAX_BODY_BYTES, NoReply, Reply};
use crate::config::source::{Node, Variables, choices};
use crate::config::template::url;
use crate::{Error, Result};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_LOG_LINE_BYTES: u64 = 64 << 10;
/// All that a server's process gets of this one's environment, which holds other services' secrets.
const INHERITED: [&str; 12] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "TMPDIR",
    "TEMP",
    "SYSTEMROOT",
    "APPDATA",
    "LOCALAPPDATA",
    "USERPROFILE",
];

/// The file's `[mcp.NAME]` tables.
pub(super) struct Servers(BTreeMap<String, Arc<McpServer>>);

pub(super) struct McpServer {
    name: String,
    target: String,
    transport: Transport,
    variables: Arc<Variables>,
    session: Mutex<Option<Arc<Session>>>,
    tools: OnceCell<Vec<rmcp::model::Tool>>,
}

enum Transport {
    Stdio {
        words: Vec<String>,
        env: Vec<(String, String)>,
        folder: PathBuf,
    },
    Http {
        url: reqwest::Url,
        headers: HeaderMap,
        client: Box<LazyClient>,
    },
}

struct Session {
    service: RunningService<RoleClient, ()>,
    child: Option<parking_lot::Mutex<Child>>,
}

impl Servers {
    pub(super) fn read(root: &Node<'_>) -> Result<Self> {
        let server = |(name, node): (&str, Node<'_>)| {
            Ok((name.to_owned(), Arc::new(McpServer::read(name, &node)?)))
        };
        root.fields_of("mcp")?
            .into_iter()
            .map(server)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// The server and the tool that `SERVER.tool` names.
    pub(super) fn find<'a>(
        &self,
        name: &'a str,
        place: &Node<'_>,
    ) -> Result<(&Arc<McpServer>, &'a str)> {
        let (server, tool) = name
            .split_once('.')
            .ok_or_else(|| place.fault("an MCP tool's name is SERVER.tool"))?;
        let known: Vec<&String> = self.0.keys().collect();
        let unknown = || {
            place.fault(format!(
                "there is no [mcp.{server}]. {}",
                choices(server, &known)
            ))
        };
        Ok((self.0.get(server).ok_or_else(unknown)?, tool))
    }
}

/// A string that goes to the server, so that its variables are hidden in what comes back.
fn sent_text(node: &Node<'_>) -> Result<String> {
    node.file.variables.hide(node.written()?);
    node.text()
}

fn sent_table(node: &Node<'_>, key: &str) -> Result<Vec<(String, String)>> {
    node.fields_of(key)?
        .iter()
        .map(|(name, value)| Ok(((*name).to_owned(), sent_text(value)?)))
        .collect()
}

fn command_words(command: &Node<'_>, args: &[Node<'_>]) -> Result<Vec<String>> {
    let mut words: Vec<String> = if command.is_list() {
        command
            .items()?
            .iter()
            .map(sent_text)
            .collect::<Result<_>>()?
    } else {
        sent_text(command)?;
        let line = shlex::split(command.written()?)
            .ok_or_else(|| command.fault("a quote is not closed"))?;
        let expand = |word: &String| {
            command
                .file
                .variables
                .expand(word)
                .map_err(|(_, fault)| command.fault(fault))
        };
        line.iter().map(expand).collect::<Result<_>>()?
    };
    if words.is_empty() {
        return Err(command.fault(r#"name a program, as in ["python", "server.py"]"#));
    }
    words.extend(args.iter().map(sent_text).collect::<Result<Vec<_>>>()?);
    Ok(words)
}

impl McpServer {
    fn read(name: &str, node: &Node<'_>) -> Result<Self> {
        node.with_keys(&["command", "args", "env", "url", "headers"])?;
        for (first, second) in [
            ("command", "url"),
            ("command", "headers"),
            ("url", "args"),
            ("url", "env"),
        ] {
            node.not_both(first, second)?;
        }
        if name.contains('.') {
            return Err(
                node.fault("a server's name has no dot, which stands before its tools' names")
            );
        }
        let (target, transport) = match (node.get("command"), node.get("url")) {
            (Some(command), _) => {
                let words = command_words(&command, &node.items_of("args")?)?;
                let (env, folder) = (sent_table(node, "env")?, node.file.folder.clone());
                (
                    format!("mcp:{name}"),
                    Transport::Stdio { words, env, folder },
                )
            }
            (None, Some(address)) => {
                let url =
                    url::parse(&sent_text(&address)?).map_err(|fault| address.fault(fault))?;
                node.optional("headers", http::check_headers)?;
                let headers = http::header_map(&sent_table(node, "headers")?)
                    .map_err(|fault| node.fault(fault))?;
                let client = Box::new(LazyClient::new(url.clone(), Purpose::Effect, START_TIMEOUT));
                (
                    url::origin(&url),
                    Transport::Http {
                        url,
                        headers,
                        client,
                    },
                )
            }
            (None, None) => return Err(node.fault("add `command` or `url`")),
        };
        let variables = node.file.variables.clone();
        Ok(Self {
            name: name.to_owned(),
            target,
            transport,
            variables,
            session: Mutex::default(),
            tools: OnceCell::new(),
        })
    }

    pub(super) fn target(&self) -> &str {
        &self.target
    }

    /// The description and the parameters of a tool, as the server gives them.
    pub(super) async fn describe(&self, tool: &str, place: &Node<'_>) -> Result<(String, Value)> {
        let list = async {
            self.session()
                .await?
                .service
                .list_all_tools()
                .await
                .map_err(|error| causes(&error))
        };
        let list = async {
            tokio::time::timeout(START_TIMEOUT, list)
                .await
                .unwrap_or(Err("it does not answer".into()))
        };
        let tools = self.tools.get_or_try_init(|| list).await.map_err(|fault| {
            Error::unreachable(format!(
                "{}: cannot list the tools of `{}`: {}",
                place.place(),
                self.name,
                self.variables.redact(&fault)
            ))
        })?;
        let found = tools
            .iter()
            .find(|known| known.name == tool)
            .ok_or_else(|| {
                let known: Vec<&str> = tools.iter().map(|known| &*known.name).collect();
                place.fault(format!(
                    "the server `{}` has no tool `{tool}`. {}",
                    self.name,
                    choices(tool, &known)
                ))
            })?;
        let parameters = self
            .variables
            .redact_json(&Value::Object((*found.input_schema).clone()));
        Ok((
            self.variables
                .redact(found.description.as_deref().unwrap_or_default()),
            parameters,
        ))
    }

    /// The running session. A server that has died is started again.
    async fn session(&self) -> Result<Arc<Session>, String> {
        let mut slot = self.session.lock().await;
        if let Some(session) = slot.as_ref().filter(|session| session.is_alive()) {
            return Ok(session.clone());
        }
        *slot = None;
        Ok(slot.insert(self.connect().await?).clone())
    }

    async fn connect(&self) -> Result<Arc<Session>, String> {
        let preferred_versions = vec![ProtocolVersion::LATEST];
        if matches!(self.transport, Transport::Http { .. }) {
            return self
                .open(ClientLifecycleMode::Auto {
                    preferred_versions,
                    legacy_version: None,
                })
                .await;
        }
        // `Auto` takes a process that is slow to start for an old server, and then speaks both protocols to it.
        match self.open(ClientLifecycleMode::Initialize).await {
            Ok(session) => Ok(session),
            Err(first) => self
                .open(ClientLifecycleMode::Discover { preferred_versions })
                .await
                .map_err(|_| first),
        }
    }

    async fn open(&self, mode: ClientLifecycleMode) -> Result<Arc<Session>, String> {
        let (service, child) = match &self.transport {
            Transport::Stdio { words, env, folder } => {
                let mut child = spawn(words, env, folder)
                    .map_err(|error| format!("cannot run {:?}: {error}", words[0]))?;
                let pipes = child
                    .stdout
                    .take()
                    .zip(child.stdin.take())
                    .zip(child.stderr.take());
                let ((output, input), errors) = pipes.ok_or("the server has no pipes")?;
                tokio::spawn(log_lines(self.name.clone(), errors, self.variables.clone()));
                let transport = AsyncRwTransport::new_client(output, input)
                    .with_max_line_length(4 * MAX_BODY_BYTES);
                (
                    serve_client_with_lifecycle((), transport, mode).await,
                    Some(child.into()),
                )
            }
            Transport::Http {
                url,
                headers,
                client,
            } => {
                let headers = headers
                    .iter()
                    .map(|(name, value)| (name.clone(), value.clone()))
                    .collect();
                // Otherwise it sends a POST again after a 404.
                let settings = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .reinit_on_expired_session(false);
                let transport = StreamableHttpClientTransport::with_client(
                    client.get()?.clone(),
                    settings.custom_headers(headers),
                );
                (serve_client_with_lifecycle((), transport, mode).await, None)
            }
        };
        Ok(Arc::new(Session {
            service: service.map_err(|error| causes(&error))?,
            child,
        }))
    }

    pub(super) async fn call(
        &self,
        tool: &str,
        arguments: Value,
        timeout: Duration,
    ) -> Result<Reply, NoReply> {
        let open = async {
            match self.transport {
                Transport::Stdio { .. } => self.session().await,
                // A kept session may have expired meanwhile, which would put an effect in doubt.
                Transport::Http { .. } => self.connect().await,
            }
        };
        let session = tokio::time::timeout(timeout / 2, open)
            .await
            .unwrap_or(Err("it does not answer".to_owned()));
        let session = session.map_err(|fault| {
            NoReply::NeverLeft(format!("cannot reach `{}`: {fault}", self.name))
        })?;
        let mut request = CallToolRequestParams::new(tool.to_owned());
        request.arguments = arguments.as_object().cloned();
        match session.service.peer().call_tool_once(request).await {
            Ok(CallToolResponse::Complete(result)) => Ok(reply_of(&result)),
            Ok(_) => Err(NoReply::Broke(
                "the server asks for more input or starts a task, which is not supported".into(),
            )),
            Err(error) => reply_of_error(&error),
        }
    }
}

impl Session {
    fn is_alive(&self) -> bool {
        let has_exited =
            |child: &parking_lot::Mutex<Child>| !matches!(child.lock().try_wait(), Ok(None));
        !self.service.is_transport_closed() && !self.child.as_ref().is_some_and(has_exited)
    }
}

fn spawn(
    words: &[String],
    env: &[(String, String)],
    folder: &std::path::Path,
) -> std::io::Result<Child> {
    let program = if words[0].contains(['/', '\\']) {
        folder.join(&words[0])
    } else {
        PathBuf::from(&words[0])
    };
    let mut command = Command::new(program);
    command.args(&words[1..]).current_dir(folder).env_clear();
    command
        .envs(
            INHERITED
                .iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        )
        .envs(env.iter().cloned());
    // Ctrl-C must not reach a server whose call is still being waited for.
    #[cfg(unix)]
    command.process_group(0);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
}

async fn log_lines(server: String, errors: ChildStderr, variables: Arc<Variables>) {
    let (mut errors, mut line) = (BufReader::new(errors), Vec::new());
    while (&mut errors)
        .take(MAX_LOG_LINE_BYTES)
        .read_until(b'\n', &mut line)
        .await
        .is_ok_and(|bytes| bytes > 0)
    {
        let text = variables.redact(String::from_utf8_lossy(&line).trim_end());
        tracing::info!(server, text, "an MCP server wrote to stderr");
        line.clear();
    }
}

/// A tool that reports an error may have done part of its work, as an HTTP service that answers 500 may.
fn reply_of(result: &CallToolResult) -> Reply {
    let texts = result.content.iter().map(|block| {
        block
            .as_text()
            .map_or("[content that is not text]", |text| &text.text)
    });
    let text = result
        .structured_content
        .as_ref()
        .map_or_else(|| texts.collect::<Vec<_>>().join("\n"), Value::to_string);
    let body = if text.len() > MAX_BODY_BYTES {
        Body::too_big()
    } else {
        Body::of_text(text)
    };
    Reply::new(
        if result.is_error == Some(true) {
            500
        } else {
            200
        },
        body,
    )
}

fn reply_of_error(error: &ServiceError) -> Result<Reply, NoReply> {
    let http_error = match error {
        ServiceError::McpError(error) => {
            // Servers give "invalid params" after a tool has run too, when its output fails their check.
            let status = if error.code == ErrorCode::METHOD_NOT_FOUND {
                404
            } else {
                500
            };
            return Ok(Reply::new(
                status,
                Body::Json(serde_json::json!({ "error": error })),
            ));
        }
        ServiceError::TransportSend(sent) => sent
            .error
            .downcast_ref::<StreamableHttpError<reqwest::Error>>(),
        _ => None,
    };
    let empty = |status| Reply::new(status, Body::Text(String::new()));
    match http_error {
        Some(StreamableHttpError::Client(cause)) if cause.is_connect() => {
            Err(NoReply::NeverLeft(causes(error)))
        }
        Some(StreamableHttpError::AuthRequired(_)) => Ok(empty(401)),
        Some(StreamableHttpError::HttpStatus(reply)) => Ok(Reply {
            retry_after: reply.retry_after.as_deref().and_then(http::retry_after),
            ..empty(reply.status)
        }),
        _ => Err(NoReply::Broke(causes(error))),
    }
}
