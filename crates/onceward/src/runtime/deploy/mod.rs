//! The agents and settings that this process was given, and the plans that it makes from them.

mod actions;
mod agent;

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

pub(crate) use actions::Offer;
pub(crate) use agent::Entry;
pub use agent::{Agent, AgentInfo};

use super::error::Error;
use super::journal::Watchers;
use super::process::{guarded, guarded_async};
use crate::budget::Budget;
use crate::graph::Graph;
use crate::step_error::StepError;
use crate::submission::{Submitted, is_action_thread};
use crate::trace::{Fold, Input};
use crate::turn::Turn;

const RESOURCES_TIMEOUT: Duration = Duration::from_secs(60);

type Resources = Arc<dyn Any + Send + Sync>;
pub(crate) type MakeResources =
    dyn Fn(Turn) -> BoxFuture<'static, Result<Resources, StepError>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Deploy {
    pub(crate) agents: BTreeMap<String, Arc<Entry>>,
    pub(crate) actions: Offer,
    pub(crate) version: String,
    pub(crate) lease: Duration,
    pub(crate) retries: u32,
    pub(crate) watchers: Watchers,
    pub(crate) resources: Option<Arc<MakeResources>>,
}

/// A turn with its graph.
#[derive(Clone)]
pub(crate) struct Plan {
    pub(crate) turn: Arc<Turn>,
    pub(crate) graph: Graph,
}

impl Default for Deploy {
    fn default() -> Self {
        Self {
            agents: BTreeMap::new(),
            actions: Offer::default(),
            version: String::new(),
            lease: Duration::from_secs(10),
            retries: 8,
            watchers: Watchers::default(),
            resources: None,
        }
    }
}

impl Deploy {
    pub(crate) fn agent(&self, name: &str) -> Result<&Entry, Error> {
        match self.agents.get(name) {
            Some(entry) => Ok(entry),
            None => Err(Error::UnknownAgent(name.to_owned())),
        }
    }

    /// Whether this agent, in place of any of its name, agrees with the others about the budgets they share.
    pub(crate) fn check_budgets(&self, new: &Entry) -> Result<(), String> {
        let others = self.agents.values().map(Arc::as_ref);
        let others = others.filter(|other| other.info.name != new.info.name);
        Budget::check_namesakes(others.chain([new]).flat_map(|agent| &agent.budgets))
    }

    /// Makes the resources and the graph of the turn that `input` opens.
    pub(crate) async fn plan(
        &self,
        fold: &Fold,
        number: u32,
        input: &Input,
    ) -> Result<Plan, Error> {
        let opened = fold.opened();
        let agent = self.agent(&opened.agent)?;
        let mut turn = Turn {
            thread: fold.thread,
            number,
            key_turn: number,
            metadata: Arc::new(opened.metadata.clone()),
            owner: opened.owner.clone(),
            tenant: opened.tenant.clone(),
            model: agent.model(input.model.as_deref())?.cloned(),
            resources: None,
        };
        if is_action_thread(fold)
            && let Some(submitted) = Submitted::read(&input.value)
        {
            // Should the first try turn out to be done after all, its key stops the retry.
            turn.key_turn = submitted.retry_of.unwrap_or(number);
            turn.metadata = Arc::new(submitted.metadata);
        }
        if let Some(make) = &self.resources {
            let made = make_resources(&**make, turn.clone()).await;
            turn.resources = Some(made.map_err(Error::Resources)?);
        }
        let graph = guarded(|| (agent.build)(&turn, &input.value)).map_err(Error::Build)??;
        Ok(Plan {
            turn: Arc::new(turn),
            graph,
        })
    }
}

async fn make_resources(make: &MakeResources, turn: Turn) -> Result<Resources, String> {
    let making = guarded_async(async { make(turn).await });
    match tokio::time::timeout(RESOURCES_TIMEOUT, making).await {
        Ok(made) => made?.map_err(|error| error.to_string()),
        Err(_) => Err("it took over a minute".to_owned()),
    }
}
