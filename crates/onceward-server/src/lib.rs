//! Serves a [`Catalog`](onceward::Catalog) over HTTP: the API, the 10xGraph and AG-UI protocols, the
//! console, and signed webhooks.
//!
//! ```no_run
//! use onceward::{Catalog, User};
//! use onceward_server::{Auth, Server};
//!
//! # async fn run(catalog: Catalog, terminated: impl Future<Output = ()>) -> Result<(), Box<dyn std::error::Error>> {
//! let auth = Auth::new().token(std::env::var("FINANCE_TOKEN")?, User::new("finance-1").role("finance"));
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:8000").await?;
//! Server::new(catalog).auth(auth).serve(listener, terminated).await?;
//! # Ok(()) }
//! ```

mod api;
mod app;
mod approvers;
mod auth;
mod console;
mod extract;
mod inbound;
mod layers;
mod limits;
mod listen;
#[cfg(doctest)]
#[doc = include_str!("../../../docs/reference/api.md")]
#[doc = include_str!("../../../docs/how-to/approvers.md")]
#[doc = include_str!("../../../docs/reference/auth.md")]
#[doc = include_str!("../../../docs/how-to/mcp.md")]
#[doc = include_str!("../../../docs/how-to/news.md")]
mod manual {}
mod mcp;
mod metrics;
mod outbound;
mod problem;
mod protocols;
mod server;
mod service;
mod setup;
mod status;
mod webhook;
mod wire;

#[cfg(feature = "unstable-internals")]
#[doc(hidden)]
pub use approvers::read_slack_approval;
pub use approvers::{Email, Person, Slack};
pub use auth::{Auth, Jwt};
pub use console::{Oidc, Sandbox};
pub use inbound::{Hmac, Inbound, InboundMessage, Signature};
pub use limits::Limits;
pub use mcp::McpStdio;
pub use server::Server;
pub use setup::SetupError;
pub use webhook::Webhook;
