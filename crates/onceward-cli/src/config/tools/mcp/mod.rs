//! MCP servers, over stdio and streamable HTTP. No effect is ever sent again from here.

mod endpoint;
mod events;
mod headers;
mod listing;
mod pipe;
mod process;
mod protocol;
mod remote;
mod result;
mod stdio;
mod task;

#[cfg(feature = "unstable-internals")]
pub use events::read_events;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use endpoint::Endpoint;
use listing::ListedTool;
use process::Program;
use remote::RemoteServer;
use stdio::StdioServer;

use super::client::Purpose;
use super::credentials::{Credentials, OAuthClients};
use super::http;
use super::reply::{MAX_BODY_BYTES, NoReply, Reply};
use crate::config::source::{File, Node, Variables, choices};
use crate::config::template::url;
use crate::{Error, Result};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const NO_ANSWER: &str = "it does not answer";
/// A result may hold its body twice, and escaped.
const MAX_MESSAGE_BYTES: usize = 4 * MAX_BODY_BYTES;

/// The file's `[mcp.NAME]` and `[oauth.NAME]` tables.
#[derive(Clone)]
pub(super) struct Servers {
    mcp: BTreeMap<String, Arc<McpServer>>,
    pub(super) oauth: OAuthClients,
}

/// What a server is asked.
#[derive(Clone, Copy)]
pub(super) enum Ask<'a> {
    Tool {
        name: &'a str,
        arguments: &'a Value,
        purpose: Purpose,
    },
    /// What became of the task with this id.
    Task(&'a str),
}

pub(super) struct McpServer {
    name: String,
    target: String,
    transport: Transport,
    variables: Arc<Variables>,
    tools: OnceCell<Vec<ListedTool>>,
}

/// The names of a server and of its tools.
pub(super) struct Listing {
    pub(super) server: String,
    pub(super) tools: Vec<String>,
}

enum Transport {
    Stdio(Arc<StdioServer>),
    Http(Box<RemoteServer>),
}

impl Servers {
    pub(super) fn read(root: &Node<'_>) -> Result<Self> {
        let oauth = OAuthClients::read(root)?;
        let mut mcp = BTreeMap::new();
        for (name, node) in root.fields_of("mcp")? {
            let server = McpServer::read(name, &node, &oauth)?;
            mcp.insert(name.to_owned(), Arc::new(server));
        }
        Ok(Self { mcp, oauth })
    }

    /// Starts one server that no file describes, and asks it for its name and its tools. It gets this
    /// process's folder and `env`.
    pub(super) async fn start_one(
        words: &[String],
        env: Vec<(String, String)>,
        file: &File,
    ) -> Result<(Self, Listing)> {
        let variables = file.variables.clone();
        let program = Program {
            words: words.to_vec(),
            env,
            folder: file.folder.clone(),
        };
        let stdio = Arc::new(StdioServer::new(&words[0], program, variables.clone()));
        let ask = async {
            let tools = stdio.list_tools().await?;
            Ok::<_, String>((stdio.own_name().await?, tools))
        };
        let answer = tokio::time::timeout(START_TIMEOUT, ask).await;
        let (own_name, tools) = answer.unwrap_or(Err(NO_ANSWER.into())).map_err(|fault| {
            let fault = variables.redact(&fault);
            Error::unreachable(format!("cannot list the tools of `{}`: {fault}", words[0]))
        })?;
        let name = plain_name(&variables.redact(&own_name));
        let listing = Listing {
            server: name.clone(),
            tools: tools.iter().map(|tool| tool.name.clone()).collect(),
        };
        let server = McpServer {
            name: name.clone(),
            target: format!("mcp:{name}"),
            transport: Transport::Stdio(stdio),
            variables,
            tools: OnceCell::new_with(Some(tools)),
        };
        let servers = Self {
            mcp: BTreeMap::from([(name, Arc::new(server))]),
            oauth: OAuthClients::default(),
        };
        Ok((servers, listing))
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
        Ok((self.named(server, place)?, tool))
    }

    pub(super) fn named(&self, name: &str, place: &Node<'_>) -> Result<&Arc<McpServer>> {
        self.mcp.get(name).ok_or_else(|| {
            let known: Vec<&String> = self.mcp.keys().collect();
            place.fault(format!(
                "there is no [mcp.{name}]. {}",
                choices(name, &known)
            ))
        })
    }
}

/// What a server calls itself, as a name that a file could give it.
fn plain_name(own_name: &str) -> String {
    let is_odd = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let name = format!("{:.100}", own_name.replace(is_odd, "-"));
    if name.is_empty() {
        "server".to_owned()
    } else {
        name
    }
}

/// A string that goes to the server, so that its variables are hidden in what comes back.
fn sent_text(node: &Node<'_>) -> Result<String> {
    node.hide_secrets(node.written()?);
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
    fn read(name: &str, node: &Node<'_>, oauth: &OAuthClients) -> Result<Self> {
        node.with_keys(&["command", "args", "env", "url", "headers", "oauth"])?;
        for (first, second) in [
            ("command", "url"),
            ("command", "headers"),
            ("command", "oauth"),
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
        let variables = node.file.variables.clone();
        let (target, transport) = match (node.get("command"), node.get("url")) {
            (Some(command), _) => {
                let program = Program {
                    words: command_words(&command, &node.items_of("args")?)?,
                    env: sent_table(node, "env")?,
                    folder: node.file.folder.clone(),
                };
                let server = StdioServer::new(name, program, variables.clone());
                (format!("mcp:{name}"), Transport::Stdio(Arc::new(server)))
            }
            (None, Some(address)) => {
                let url =
                    url::parse(&sent_text(&address)?).map_err(|fault| address.fault(fault))?;
                node.optional("headers", http::check_headers)?;
                let headers = http::header_map(&sent_table(node, "headers")?)
                    .map_err(|fault| node.fault(fault))?;
                let origin = url::origin(&url);
                let endpoint = Endpoint::new(url, headers, Credentials::read(node, oauth)?);
                let server = RemoteServer::new(name, endpoint);
                (origin, Transport::Http(Box::new(server)))
            }
            (None, None) => return Err(node.fault("add `command` or `url`")),
        };
        Ok(Self {
            name: name.to_owned(),
            target,
            transport,
            variables,
            tools: OnceCell::new(),
        })
    }

    pub(super) fn can_be_stopped(&self) -> bool {
        matches!(self.transport, Transport::Http(_)) || process::has_watchdog()
    }

    pub(super) fn target(&self) -> &str {
        &self.target
    }

    /// The description and the parameters of a tool, as the server gives them.
    pub(super) async fn describe(&self, tool: &str, place: &Node<'_>) -> Result<(String, Value)> {
        let list = async {
            match &self.transport {
                Transport::Stdio(server) => server.list_tools().await,
                Transport::Http(server) => server.list_tools().await,
            }
        };
        let list = async {
            tokio::time::timeout(START_TIMEOUT, list)
                .await
                .unwrap_or(Err(NO_ANSWER.into()))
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
        Ok((
            self.variables.redact(&found.description),
            self.variables.redact_json(&found.parameters()),
        ))
    }

    pub(super) async fn send(
        &self,
        ask: Ask<'_>,
        thread_id: &str,
        deadline: Instant,
    ) -> Result<Reply, NoReply> {
        match &self.transport {
            Transport::Stdio(server) => server.send(ask, deadline).await,
            Transport::Http(server) => Box::pin(server.send(ask, thread_id, deadline)).await,
        }
    }
}
