//! `onceward.toml`. Every mistake in it stops start-up with its line and its fix.

mod actions;
mod agents;
mod approvers;
mod auth;
mod inbound;
mod models;
pub(crate) mod prices;
pub(crate) mod roles;
mod server;
pub(crate) mod source;
pub(crate) mod template;
pub(crate) mod tools;
pub(crate) mod trial;

use onceward::Catalog;

pub(crate) use agents::Agents;
pub(crate) use approvers::subscribe;
pub(crate) use server::{Serving, SignIn, address, webhook};

use crate::Result;
use crate::config::source::{File, Node};

const KEYS: [&str; 20] = [
    "store",
    "lease",
    "redis",
    "version",
    "server",
    "auth",
    "models",
    "agents",
    "actions",
    "tools",
    "mcp",
    "oauth",
    "variables",
    "limits",
    "retention",
    "notify",
    "inbound",
    "slack",
    "email",
    "people",
];

/// The store's URL, with a SQLite path made relative to the file.
pub(crate) fn store_url(file: &File) -> Result<String> {
    let Some(node) = file.root().with_keys(&KEYS)?.get("store") else {
        return Ok(format!(
            "sqlite://{}",
            file.folder.join("onceward.db").display()
        ));
    };
    let url = node.text()?;
    match url.strip_prefix("sqlite://") {
        Some("" | ":memory:") => Err(node.fault("name a file, as in sqlite://onceward.db")),
        Some(path) => Ok(format!("sqlite://{}", file.folder.join(path).display())),
        None if ["postgres://", "postgresql://", "memory:"]
            .iter()
            .any(|start| url.starts_with(start)) =>
        {
            Ok(url)
        }
        None => {
            Err(node.fault("a store is sqlite://FILE, postgres://USER@HOST/DATABASE or memory:"))
        }
    }
}

/// An empty value is none, so that `${REDIS_URL:-}` can leave it out.
fn redis_url<'f>(root: &Node<'f>) -> Result<Option<(String, Node<'f>)>> {
    Ok(root
        .optional("redis", Node::text)?
        .filter(|url| !url.is_empty())
        .zip(root.get("redis")))
}

/// Applies the keys at the top of the file.
pub(crate) fn configure(root: &Node<'_>, catalog: Catalog) -> Result<Catalog> {
    let mut catalog = subscribe(root, catalog);
    catalog = root
        .optional("lease", Node::duration)?
        .into_iter()
        .fold(catalog, Catalog::lease);
    catalog = root
        .optional("version", Node::name)?
        .into_iter()
        .fold(catalog, Catalog::version);
    if let Some(calls) = root
        .get("limits")
        .and_then(|limits| limits.get("model_calls"))
    {
        catalog = catalog.model_calls(calls.count()?);
    }
    catalog = prices::add_to(root, catalog)?;
    match redis_url(root)? {
        Some((url, node)) => catalog
            .redis(&url)
            .map_err(|_| node.fault("this must be redis://HOST:PORT or rediss://…")),
        None => Ok(catalog),
    }
}
