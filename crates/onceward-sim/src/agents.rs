//! The workloads: a hand-built graph for each service, and a model that calls them all as tools, and the same
//! tools as actions.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use onceward::action::Actions;
use onceward::json::Schema;
use onceward::model::{Deltas, Message, ModelError, ModelRequest, Provider};
use onceward::store::NoticeKind;
use onceward::trace::ModelOutput;
use onceward::{
    Catalog, Context, EffectStep, Graph, Model, Outcome, Question, ReactAgent, RequestStep,
    SleepStep, StepError, Tool,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::fault::Fault;
use crate::pay::Pay;
use crate::plan::Deploy;
use crate::world::World;
use crate::{team, trip};

pub const REACT: &str = "react";
pub const SUBSCRIBER: &str = "pager";
/// The subscriber that is told when an action is over.
pub const HOST: &str = "host";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    pub order: u64,
    pub amount_cents: u64,
}

static ORDER: LazyLock<Schema> =
    LazyLock::new(|| Schema::of::<Order>().expect("its schema is valid"));
static QUESTION: LazyLock<RequestStep> = LazyLock::new(|| {
    RequestStep::asking::<bool>(Question::new("Go on?").expires(Duration::from_secs(20)))
});

pub fn catalog(world: &Arc<World>, process: usize, deploy: Deploy) -> Catalog {
    let pay = |service, is_node| Pay {
        world: world.clone(),
        process,
        deploy,
        service,
        is_node,
        under_way: Arc::default(),
    };
    let mut catalog = Catalog::new(world.database.store())
        .lease(world.plan.lease)
        .retries(3)
        .subscriber(SUBSCRIBER, [NoticeKind::RequestOpened, NoticeKind::Alarm])
        .subscriber(HOST, [NoticeKind::ActionOver]);
    if let Some(trips) = world.plan.trips {
        return trip::offer(catalog, world, process, trips);
    }
    let mut tools = vec![lookup(world)];
    for (number, service) in world.plan.services.iter().enumerate() {
        catalog = catalog.agent(service.name, graph(pay(number, true)));
        let (name, pay) = (
            if deploy.is_renamed {
                format!("{}_v2", service.name)
            } else {
                service.name.into()
            },
            pay(number, false),
        );
        let tool = Tool::effect(&name, "Pays.", ORDER.clone(), pay.clone());
        let tool = pay.budget().into_iter().fold(tool, Tool::budget);
        tools.push(if service.gate.is_some() {
            tool.approval(pay.approval())
        } else {
            tool
        });
    }
    if let Some(plan) = world.plan.team {
        let catalog = catalog.agent(team::ERRAND, graph(pay(0, true)));
        return team::add(catalog, world, plan, &tools[1..]);
    }
    let actions = Actions::new().repeat_window(world.plan.repeat_window);
    let actions = tools.iter().cloned().fold(actions, Actions::tool);
    let catalog = catalog.actions(actions).expect("the tools are valid");
    let react = ReactAgent::new(Model::new("fickle", Fickle(world.clone())))
        .concurrency(world.dice.of([1, 2, 8]));
    catalog.agent(REACT, tools.into_iter().fold(react, ReactAgent::tool))
}

/// Takes some time or none, and may fail.
pub async fn dawdle(world: &World) -> Result<(), StepError> {
    if world.dice.one_in(2) {
        tokio::time::sleep(world.dice.ms(0, world.dice.of([10, 150]))).await;
    }
    match world.strikes(Fault::StepFails) {
        true if world.dice.one_in(4) => Err(StepError::permanent("a lasting fault")),
        true => Err("a passing fault".into()),
        false => Ok(()),
    }
}

fn graph(pay: Pay) -> Graph {
    let (world, name) = (
        pay.world.clone(),
        if pay.deploy.is_renamed {
            "pay_v2"
        } else {
            "pay"
        },
    );
    let plain = |text: Option<&'static str>| {
        let world = world.clone();
        move |_: Context| {
            let world = world.clone();
            async move { dawdle(&world).await.map(|()| text) }
        }
    };
    let step = EffectStep::new(pay.clone()).audit("receipt", "result");
    let step = pay.budget().into_iter().fold(step, EffectStep::budget);
    let step = if pay.service().gate.is_some() {
        step.approval(pay.approval())
    } else {
        step
    };
    let (intake, confirm) = (plain(None), plain(Some("That is all.")));
    Graph::starting_at("intake")
        .node("intake", intake)
        .node("ask", QUESTION.clone())
        .node("wait", SleepStep::new(Duration::from_secs(2)))
        .node(name, step)
        .node("confirm", confirm)
        // A router may answer differently when it runs again, so this one is left to chance.
        .route("intake", move |_| {
            world.dice.of(["ask", "wait", name, name])
        })
        .route("ask", move |trace| {
            (trace.answer("ask") == Some(true)).then_some(name)
        })
        .edge("wait", name)
        .route(name, move |trace| {
            let has_failed = trace
                .effect(name)
                .is_some_and(|result| matches!(result.outcome, Outcome::Failed | Outcome::Refused));
            if has_failed && trace.this_turn().count() < 16 {
                name
            } else {
                "confirm"
            }
        })
}

fn lookup(world: &Arc<World>) -> Tool {
    let world = world.clone();
    Tool::repeatable("lookup", "Reads an order.", ORDER.clone(), move |cx| {
        let world = world.clone();
        async move {
            dawdle(&world).await?;
            let Order {
                order,
                amount_cents,
            } = cx.args()?;
            if amount_cents == 100 {
                return Ok(None);
            }
            let price = world.prices.lock().get(&order).copied();
            cx.interrupt::<bool>(Question::new("Is this the price?").value(price))
                .await
        }
    })
}

/// A model that repeats itself, within a reply and across replies, and sometimes talks nonsense.
struct Fickle(Arc<World>);

impl Provider for Fickle {
    async fn generate(
        &self,
        request: &ModelRequest,
        deltas: &Deltas,
    ) -> Result<ModelOutput, ModelError> {
        let (world, dice) = (&self.0, &self.0.dice);
        deltas.text("Let me see.");
        tokio::time::sleep(dice.ms(0, dice.of([20, 2000]))).await;
        if world.strikes(Fault::ModelFails) {
            return Err(ModelError::transient("overloaded"));
        }
        let replies = request
            .messages
            .iter()
            .rev()
            .take_while(|message| !matches!(message, Message::User(_)))
            .count();
        if replies as u64 >= dice.between(1, 3) {
            return Ok(ModelOutput::text("That is all."));
        }
        let mut calls: Vec<_> = request
            .assistant_messages()
            .flat_map(|said| said.output().calls.clone())
            .collect();
        let mut output = ModelOutput::default();
        for _ in 0..dice.of([1, 1, 2, 3]) {
            let tool = dice
                .pick(&request.tools)
                .filter(|tool| tool.name != "lookup" || dice.one_in(2));
            let tool = &tool.as_ref().unwrap_or(&request.tools[1]).name;
            let order = Order {
                order: dice.between(1, world.plan.orders),
                amount_cents: dice.of([100, 100, 100, 200, 300, 400]),
            };
            output = match calls.pop() {
                Some(call) if world.strikes(Fault::ModelRepeats) => {
                    output.and_call(call.tool, call.args)
                }
                _ if world.strikes(Fault::BadCall) => {
                    output.and_call(dice.of([tool, "invented"]), json!({"order": "x"}))
                }
                _ if world.strikes(Fault::WholeFloat) => {
                    let args =
                        json!({"order": order.order as f64, "amount_cents": order.amount_cents});
                    output.and_call(tool, args)
                }
                _ => output.and_call(tool, json!(order)),
            };
            calls.extend(output.calls.last().cloned());
        }
        Ok(output)
    }
}
