//! The part of `check` that asks each model what a first turn would.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use onceward::model::ModelRequest;
use onceward::{Catalog, Model};

use crate::stdout::announce;

/// A file with many agents must not run into the vendor's rate limit.
const AT_ONCE: usize = 4;

/// Prints the models that work, and gives the faults of the others.
pub(super) async fn run(catalog: &Catalog, configured: &[Model]) -> Vec<String> {
    let greeting = ModelRequest::new("Say OK.");
    let mut checks = Vec::new();
    for agent in catalog.agents() {
        for (model, request) in agent.sample_requests() {
            checks.push((model, request, Some(agent.name.as_str())));
        }
    }
    for model in configured {
        if checks.iter().all(|(used, ..)| used.name() != model.name()) {
            checks.push((model, &greeting, None));
        }
    }
    let mut pending = Vec::new();
    for (model, request, _) in &checks {
        pending.push(model.check_with(request));
    }
    let results: Vec<_> = stream::iter(pending).buffered(AT_ONCE).collect().await;

    let mut faults = BTreeMap::<&str, Vec<String>>::new();
    for ((model, _, agent), result) in checks.iter().zip(results) {
        let name = model.name();
        let of_model = faults.entry(name).or_default();
        match (result, agent) {
            (Ok(()), _) => {}
            (Err(error), None) => of_model.push(format!("model {name}: {error}")),
            (Err(error), Some(agent)) => {
                of_model.push(format!("model {name}: for the agent {agent}: {error}"));
            }
        }
    }
    for (name, _) in faults.iter().filter(|(_, faults)| faults.is_empty()) {
        announce(format!("model {name}: ok"));
    }
    faults.into_values().flatten().collect()
}
