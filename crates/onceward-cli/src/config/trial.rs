//! The file's agents for `test` and `replay`.

use onceward::{Catalog, Store};

use super::models::Models;
use super::source::{File, Node};
use super::{Agents, KEYS, prices};
use crate::Result;

/// It starts no MCP server, and joins no Redis. Its tools need no credentials, and none can send.
pub(crate) async fn catalog(file: &File, needs_models: bool) -> Result<Catalog> {
    let root = file.root();
    root.with_keys(&KEYS)?;
    if needs_models {
        // Before any key is made up.
        Models::read(&root)?;
    }
    file.variables.allow_made_up();
    file.variables.seal();
    let agents = Agents::read(&root, false).await?;
    for tool in undescribed(&root)? {
        eprintln!(
            "warning: no MCP server is asked, so `{tool}` takes any arguments here. Give it a description and parameters in [tools.\"{tool}\"]"
        );
    }
    agents.add_to(prices::add_to(&root, Catalog::new(Store::memory()))?)
}

/// The MCP tools on offer that only their servers describe.
fn undescribed(root: &Node<'_>) -> Result<Vec<String>> {
    let mut names = Vec::new();
    let agents = root.fields_of("agents")?.into_iter().map(|(_, node)| node);
    for lister in agents.chain(root.get("actions")) {
        for item in lister.items_of("tools")? {
            let name = item.name()?;
            let table = root.get("tools").and_then(|tools| tools.get(&name));
            let has = |key| table.as_ref().is_some_and(|table| table.get(key).is_some());
            let is_described = has("description") && has("parameters");
            if name.contains('.') && !is_described && !names.contains(&name) {
                names.push(name);
            }
        }
    }
    Ok(names)
}
