//! The catalog's actions as an MCP server, on HTTP and on stdio.
//!
//! A client is the agent, so nothing here answers a request. Nothing is kept between calls: a task, and
//! the state of an elicitation, are an action's id.

mod call;
mod elicit;
mod guard;
mod handler;
mod http;
mod message;
mod reply;
mod resource;
mod stdio;
mod task;
mod tools;

pub(crate) use guard::OnLoopback;
pub(crate) use http::routes;
pub use stdio::McpStdio;
