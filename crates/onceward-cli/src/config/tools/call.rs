//! A `request` of the config file: to an HTTP API, or to a tool of an MCP server.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

use super::client::Purpose;
use super::http::{self, HttpCall};
use super::mcp::{Ask, McpServer, Servers};
use super::reply::{NoReply, Reply};
use super::tree::{self, Format, Tree};
use crate::Result;
use crate::config::source::{Node, Variables};
use crate::config::template::{self, KEY, Piece, Scope, Template, Values};

pub(super) struct Call {
    to: To,
    purpose: Purpose,
    timeout: Duration,
    pub(super) variables: Arc<Variables>,
}

enum To {
    Http(Box<HttpCall>),
    Mcp {
        server: Arc<McpServer>,
        tool: String,
        arguments: Option<Tree>,
    },
    /// Asks what became of a task that one of the server's tools started.
    Task {
        server: Arc<McpServer>,
        id: Box<Template>,
    },
}

/// A rendered request, with its variables unresolved: an action's payload.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Payload {
    Http(Box<http::Stored>),
    Mcp { tool: String, arguments: Value },
    Task { task: String },
}

/// What all the requests of one tool share.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub(super) servers: &'a Servers,
    pub(super) timeout: Duration,
}

impl Reader<'_> {
    pub(super) fn request(self, node: &Node<'_>, scope: &Scope, purpose: Purpose) -> Result<Call> {
        if node.get("task").is_some() {
            return self.task(node, scope, purpose);
        }
        let Some(tool) = node.get("tool") else {
            let template = |node: &Node<'_>| read_template(node, scope, purpose);
            let to = To::Http(Box::new(HttpCall::read(
                node,
                &template,
                purpose,
                self.timeout,
                &self.servers.oauth,
            )?));
            return Ok(Call {
                to,
                purpose,
                timeout: self.timeout,
                variables: node.file.variables.clone(),
            });
        };
        node.with_keys(&["tool", "arguments"])?;
        self.mcp(&tool.text()?, &tool, node.get("arguments"), scope, purpose)
    }

    fn task(self, node: &Node<'_>, scope: &Scope, purpose: Purpose) -> Result<Call> {
        let id = node.with_keys(&["server", "task"])?.required("task")?;
        if purpose == Purpose::Effect {
            return Err(id.fault("this only asks about a task. Use it in a look-up"));
        }
        let server = node.required("server")?;
        let to = To::Task {
            server: self.servers.named(&server.name()?, &server)?.clone(),
            id: Box::new(Template::read(&id, scope)?),
        };
        Ok(Call {
            to,
            purpose,
            timeout: self.timeout,
            variables: node.file.variables.clone(),
        })
    }

    /// `name` is `SERVER.tool`, and is written at `place`.
    pub(super) fn mcp(
        self,
        name: &str,
        place: &Node<'_>,
        arguments: Option<Node<'_>>,
        scope: &Scope,
        purpose: Purpose,
    ) -> Result<Call> {
        let (server, tool) = self.servers.find(name, place)?;
        let tree = |node| Tree::read(&node, &|node| read_template(node, scope, purpose));
        let to = To::Mcp {
            server: server.clone(),
            tool: tool.to_owned(),
            arguments: arguments.map(tree).transpose()?,
        };
        Ok(Call {
            to,
            purpose,
            timeout: self.timeout,
            variables: place.file.variables.clone(),
        })
    }
}

fn read_template(node: &Node<'_>, scope: &Scope, purpose: Purpose) -> Result<Template> {
    if purpose == Purpose::Effect {
        Template::read_before_key(node, scope)
    } else {
        Template::read(node, scope)
    }
}

impl Call {
    /// Names the service.
    pub(super) fn target(&self) -> &str {
        match &self.to {
            To::Http(call) => &call.origin,
            To::Mcp { server, .. } | To::Task { server, .. } => server.target(),
        }
    }

    /// Whether an attempt is sure to be stopped at its deadline, even if this process is killed.
    pub(super) fn can_be_stopped(&self) -> bool {
        match &self.to {
            To::Http(_) => true,
            To::Mcp { server, .. } | To::Task { server, .. } => server.can_be_stopped(),
        }
    }

    pub(super) fn reads(&self, root: &str) -> bool {
        match &self.to {
            To::Http(call) => call.reads(root),
            To::Mcp { arguments, .. } => arguments.as_ref().is_some_and(|tree| tree.reads(root)),
            To::Task { id, .. } => id.reads(root),
        }
    }

    /// `args` are what an MCP tool gets if the file does not say.
    pub(super) fn render(&self, values: &Values, args: &Value) -> Result<Payload, String> {
        match &self.to {
            To::Http(call) => call
                .render(values, &|name| self.variable(name, "key"))
                .map(|stored| Payload::Http(Box::new(stored))),
            To::Mcp {
                tool, arguments, ..
            } => {
                let arguments = match arguments {
                    Some(tree) => tree.render(values, Format::Json)?.filter(Value::is_object),
                    None => Some(tree::map_strings(args, &|data| {
                        Ok(template::store(&[Piece::Data(data.into())]))
                    })?),
                };
                Ok(Payload::Mcp {
                    tool: tool.clone(),
                    arguments: arguments.ok_or("`arguments` must be a table")?,
                })
            }
            To::Task { id, .. } => Ok(Payload::Task {
                task: template::store(&id.pieces(values)?),
            }),
        }
    }

    /// The request for the page at `link`, which the reply to `page` gave.
    pub(super) fn follow(&self, page: &Payload, link: &str) -> Result<Payload, String> {
        let (To::Http(call), Payload::Http(stored)) = (&self.to, page) else {
            return Err("only an HTTP request can follow a URL".to_owned());
        };
        let next = call.follow(stored, link, &|name| self.variable(name, ""));
        next.map(|stored| Payload::Http(Box::new(stored)))
    }

    fn variable(&self, name: &str, idempotency_key: &str) -> Result<String, String> {
        if name == KEY {
            Ok(idempotency_key.to_owned())
        } else {
            self.variables.kept(name)
        }
    }

    /// The only way to a service. Nothing of an effect's request leaves after `deadline`.
    pub(super) async fn send(
        &self,
        payload: &Payload,
        idempotency_key: &str,
        deadline: Instant,
        thread_id: &str,
    ) -> Result<Reply, NoReply> {
        // The runtime's stand-ins answer before this. It is a second lock, for a request that a later feature adds.
        if self.variables.is_sealed() {
            let why = "a test or a replay sends nothing";
            return Err(NoReply::NeverLeft(why.to_owned()));
        }
        let variable = |name: &str| self.variable(name, idempotency_key);
        let sent = match (&self.to, payload) {
            (To::Http(call), Payload::Http(stored)) => call.send(stored, &variable, deadline).await,
            (To::Mcp { server, .. }, Payload::Mcp { tool, arguments }) => {
                let arguments = tree::resolve(arguments, &variable).map_err(NoReply::NeverLeft)?;
                let ask = Ask::Tool {
                    name: tool,
                    arguments: &arguments,
                    purpose: self.purpose,
                };
                server.send(ask, thread_id, deadline).await
            }
            (To::Task { server, .. }, Payload::Task { task }) => {
                let id = template::resolve(task, &variable).map_err(NoReply::NeverLeft)?;
                server.send(Ask::Task(&id), thread_id, deadline).await
            }
            _ => Err(NoReply::NeverLeft(
                "the recorded request is for another kind of service".to_owned(),
            )),
        };
        sent.map_err(|fault| match fault {
            NoReply::NeverLeft(message) => NoReply::NeverLeft(self.variables.redact(&message)),
            NoReply::Broke(message) => NoReply::Broke(self.variables.redact(&message)),
        })
    }

    /// Sends a request that changes nothing.
    pub(super) async fn ask(&self, payload: &Payload, values: &Values) -> Result<Reply, String> {
        let deadline = Instant::now() + self.timeout;
        self.send(payload, "", deadline, values.thread_id())
            .await
            .map_err(NoReply::message)
    }
}

impl Payload {
    /// The same request for another page. An MCP tool gets `query` among its arguments.
    pub(super) fn with_query(&self, query: &Value) -> Self {
        let mut page = self.clone();
        let fields = match &mut page {
            Self::Http(stored) => stored.query_mut(),
            Self::Mcp { arguments, .. } => arguments,
            Self::Task { .. } => return page,
        };
        for (name, value) in query.as_object().into_iter().flatten() {
            fields[name] = value.clone();
        }
        page
    }
}
