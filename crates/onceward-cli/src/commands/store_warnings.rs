//! What `check` and start-up say about the store.

use onceward::Catalog;

use crate::Result;

/// The most kinds that are named, each in a warning of its own.
const MAX_KINDS: usize = 20;

pub(super) struct Found {
    pub(super) warnings: Vec<String>,
    pub(super) has_effects: bool,
}

pub(super) async fn of(catalog: &Catalog) -> Result<Found> {
    let mut warnings = catalog.store().warnings().await?;
    let stored = catalog.store().effect_kinds().await?;
    let has_effects = !stored.is_empty();
    warnings.extend(undeclared_kinds(catalog, stored));
    Ok(Found {
        warnings,
        has_effects,
    })
}

/// A key belongs to its kind, so an effect that was renamed finds none of its keys.
fn undeclared_kinds(catalog: &Catalog, mut kinds: Vec<String>) -> Vec<String> {
    kinds.retain(|kind| !catalog.action_kinds().contains(kind));
    let mut caveat = "";
    for agent in catalog.agents() {
        match &agent.graph {
            Some(graph) => kinds.retain(|kind| !graph.effect_kinds.contains(kind)),
            None => caveat = ". An agent's effects count only if it has an `Agent::sample`",
        }
    }
    let mut warnings = Vec::new();
    for kind in kinds.iter().take(MAX_KINDS) {
        warnings.push(format!(
            "the store has keys of the kind {kind:?}, which no effect here declares. If that effect \
             was renamed, it can repeat what it has done: give it effect_kind = {kind:?} (in Rust, \
             `kind`). If it was removed or runs elsewhere, nothing is wrong{caveat}"
        ));
    }
    if kinds.len() > MAX_KINDS {
        let more = kinds.len() - MAX_KINDS;
        warnings.push(format!("the store has {more} more such kinds"));
    }
    warnings
}
