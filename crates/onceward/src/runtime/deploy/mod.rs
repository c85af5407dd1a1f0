//! The agents and settings that this process was given, and the plans that it makes from them.

mod actions;
mod agent;
mod peers;

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

pub(crate) use actions::{NoActions, Offer};
pub(crate) use agent::Entry;
pub use agent::{Agent, AgentInfo};

use super::error::Error;
use super::journal::Watchers;
use super::process::{guarded, guarded_async};
use crate::budget::Budget;
use crate::graph::Graph;
use crate::model::Prices;
use crate::stand_in::{Seat, StandIns};
use crate::step_error::StepError;
use crate::submission::{Submitted, is_action_thread};
use crate::trace::{Event, Fold, Input, Site, Timestamp};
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
    pub(crate) model_calls: u32,
    pub(crate) watchers: Watchers,
    pub(crate) resources: Option<Arc<MakeResources>>,
    pub(crate) prices: BTreeMap<String, Prices>,
    pub(crate) stand_ins: Option<Arc<dyn StandIns>>,
}

/// A turn with its graph.
#[derive(Clone)]
pub(crate) struct Plan {
    pub(crate) turn: Arc<Turn>,
    pub(crate) agent: String,
    pub(crate) graph: Graph,
}

impl Plan {
    /// The turn's limit on tokens, with those of its children.
    pub(crate) fn max_tokens(&self, fold: &Fold) -> u64 {
        let allowed = fold.parent().and_then(|parent| parent.allowance.tokens);
        self.graph.limits().1.min(allowed.unwrap_or(u64::MAX))
    }
}

impl Default for Deploy {
    fn default() -> Self {
        Self {
            agents: BTreeMap::new(),
            actions: Offer::default(),
            version: String::new(),
            lease: Duration::from_secs(10),
            retries: 8,
            model_calls: 1024,
            watchers: Watchers::default(),
            resources: None,
            prices: BTreeMap::new(),
            stand_ins: None,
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

    /// Makes the plan of the turn that `input` is about to open.
    pub(crate) async fn plan_next(
        &self,
        fold: &Fold,
        input: &Input,
        now: Timestamp,
    ) -> Result<Plan, Error> {
        let number = fold.trace.turn() + 1;
        self.plan(fold, fold.agent(), (number, now), input).await
    }

    /// Makes the plan that the work at this site belongs to.
    pub(crate) async fn plan_at(&self, fold: &Fold, site: Site) -> Result<Plan, Error> {
        let opening = fold.trace.opening_of(site.turn);
        let missing = || Error::Build("its input is not in the trace".to_owned());
        let opening = opening.ok_or_else(missing)?;
        // The outcome of a background action need not fit the agent's input, so the last message stands in.
        let earlier = (0..=opening.seq).rev().map(|seq| fold.trace.at(seq));
        let mut inputs = earlier.filter_map(Event::get::<Input>);
        let input = inputs.find(|input| input.request.is_none() && input.background.is_none());
        let agent = fold.agent_at(site.turn, site.step);
        self.plan(
            fold,
            agent,
            (site.turn, opening.time),
            input.ok_or_else(missing)?,
        )
        .await
    }

    /// Makes the resources and the graph of one agent for one turn.
    async fn plan(
        &self,
        fold: &Fold,
        name: &str,
        (number, started_at): (u32, Timestamp),
        input: &Input,
    ) -> Result<Plan, Error> {
        let opened = fold.opened();
        let agent = self.agent(name)?;
        let model = match agent.model(input.model.as_deref()) {
            // The input chose among the models of an agent that has since handed over.
            Err(_) if fold.has_handed_over() => agent.model(None)?,
            chosen => chosen?,
        };
        let mut turn = Turn {
            thread: fold.thread,
            root: fold.root(),
            number,
            started_at,
            key_turn: number,
            metadata: Arc::new(opened.metadata.clone()),
            owner: opened.owner.clone(),
            tenant: opened.tenant.clone(),
            model: model.cloned(),
            resources: None,
            seat: self.stand_ins.clone().map(|stand_ins| Seat {
                stand_ins,
                thread: fold.thread,
                agent: name.to_owned(),
                tool: String::new(),
            }),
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
        let graph = match fold.parent().filter(|parent| parent.background) {
            Some(parent) => {
                self.background_graph(parent.agents.last().map_or("", String::as_str))?
            }
            None => guarded(|| (agent.build)(&turn, &input.value)).map_err(Error::Build)??,
        };
        Ok(Plan {
            agent: name.to_owned(),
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
