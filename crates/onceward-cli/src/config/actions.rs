//! `[actions]`.

use std::collections::BTreeSet;

use onceward::action::Actions;
use onceward::{Catalog, Store};

use crate::Result;
use crate::config::source::Node;
use crate::config::tools::{Followed, Toolbox};

pub(super) fn read(root: &Node<'_>, toolbox: &Toolbox) -> Result<Option<Actions>> {
    let Some(node) = root.get("actions") else {
        return Ok(None);
    };
    node.with_keys(&["tools", "repeat_window"])?;
    let mut actions = with_tools(&node.required("tools")?, toolbox)?;
    if let Some(window) = node.optional("repeat_window", Node::duration)? {
        actions = actions.repeat_window(window);
    }
    // The fault is found here, where it has a line, and before the real store is touched.
    let trial = Catalog::new(Store::memory()).actions(actions.clone());
    trial.map_err(|fault| node.fault(fault))?;
    Ok(Some(actions))
}

fn with_tools(list: &Node<'_>, toolbox: &Toolbox) -> Result<Actions> {
    let mut actions = Actions::new();
    let mut names = BTreeSet::new();
    let mut pairs = BTreeSet::new();
    for item in list.items()? {
        let offered = toolbox.offered(&item)?;
        if !names.insert(item.name()?) {
            return Err(item.fault("this tool is listed twice. Remove one"));
        }
        actions = actions.tool(offered.tool.clone());
        for (after, tool) in &offered.follow_ups {
            if pairs.insert((after, &tool.spec().name)) {
                actions = actions.follow_up(after, tool.clone(), Followed::of);
            }
        }
    }
    Ok(actions)
}
