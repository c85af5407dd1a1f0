//! What the agents of a deploy ask of each other.

use std::collections::BTreeSet;

use super::Deploy;
use crate::graph::Graph;
use crate::runtime::error::Error;
use crate::submission::AGENT;
use crate::tool::{Peer, Tool};

impl Deploy {
    /// The graph that runs this agent's background effects.
    pub(crate) fn background_graph(&self, agent: &str) -> Result<Graph, Error> {
        let graph = self.agent(agent)?.background.clone();
        graph.ok_or_else(|| {
            Error::Build(format!(
                "the agent `{agent}` has no background effect in its sample graph"
            ))
        })
    }

    /// Whether any agent runs a tool of this name in the background.
    pub(crate) fn has_in_background(&self, tool: &str) -> bool {
        let mut graphs = self
            .agents
            .values()
            .filter_map(|entry| entry.background.as_ref());
        graphs.any(|graph| graph.tool(tool).is_some_and(Tool::is_background))
    }

    /// Whether another agent may call this one, or hand over to it. The error names the fix.
    pub(crate) fn check_peer(&self, name: &str) -> Result<(), String> {
        if name != AGENT && self.agents.contains_key(name) {
            return Ok(());
        }
        let known: Vec<_> = self
            .agents
            .keys()
            .filter(|name| *name != AGENT)
            .cloned()
            .collect();
        let known = known.join(", ");
        Err(format!(
            "there is no agent named {name:.100?}; the agents are: {known}"
        ))
    }

    /// Finds unknown names, and agents that call each other in a circle. Handoffs may go in a circle.
    pub(crate) fn check_peers(&self) -> Result<(), String> {
        for (name, entry) in &self.agents {
            for peer in &entry.peers {
                if matches!(peer, Peer::Handoff(_)) && peer.agent() == name {
                    return Err(format!(
                        "agent `{name}` hands over to itself. Remove that handoff"
                    ));
                }
                let checked = self.check_peer(peer.agent());
                checked.map_err(|fault| format!("agent `{name}`: {fault}"))?;
            }
        }
        let mut cleared = BTreeSet::new();
        let mut names = self.agents.keys();
        names.try_for_each(|name| self.check_calls(&mut vec![name], &mut cleared))
    }

    fn check_calls<'a>(
        &'a self,
        chain: &mut Vec<&'a str>,
        cleared: &mut BTreeSet<&'a str>,
    ) -> Result<(), String> {
        let name = chain[chain.len() - 1];
        if chain[..chain.len() - 1].contains(&name) {
            let chain = chain.join(" → ");
            return Err(format!(
                "these agents call each other in a circle: {chain}. Remove one call, or make it a handoff"
            ));
        }
        if let Some(entry) = self.agents.get(name).filter(|_| !cleared.contains(name)) {
            for peer in entry
                .peers
                .iter()
                .filter(|peer| !matches!(peer, Peer::Handoff(_)))
            {
                chain.push(peer.agent());
                self.check_calls(chain, cleared)?;
                chain.pop();
            }
        }
        cleared.insert(name);
        Ok(())
    }
}
