//! A payment effect whose declarations a test can choose, and agents around it.

use std::time::Duration;

use onceward::testing::{FakeBank, Payment, ScriptedModel};
use onceward::trace::{Event, ModelOutput, ToolOutput};
use onceward::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const MINUTE: Duration = Duration::from_secs(60);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Order {
    pub(crate) order: String,
    #[schemars(range(min = 1, max = 50_000))]
    pub(crate) cents: u64,
}

pub(crate) fn order(order: &str, cents: u64) -> Value {
    json!({"order": order, "cents": cents})
}

pub(crate) type Keying = fn(Intent<Order>, &str) -> Intent<Order>;
type Perform = fn(&Attempt) -> Option<Result<Value, EffectError>>;
type Look = fn(&Attempt) -> Option<Result<Found<Value>, StepError>>;

/// Pays the turn's input as a node, and its arguments as a tool.
#[derive(Clone)]
pub(crate) struct Pay {
    pub(crate) bank: FakeBank,
    pub(crate) recovery: fn() -> Recovery<Pay>,
    pub(crate) on_cancel: OnCancel,
    pub(crate) target: Option<&'static str>,
    pub(crate) key: Keying,
    /// Replies that come in place of the bank's.
    pub(crate) perform: Perform,
    pub(crate) look: Look,
}

impl Pay {
    pub(crate) fn new(bank: &FakeBank, recovery: fn() -> Recovery<Pay>) -> Self {
        let key = |intent: Intent<Order>, order: &str| intent.key(format!("refund-{order}"));
        Self {
            bank: bank.clone(),
            recovery,
            on_cancel: OnCancel::Finish,
            target: None,
            key,
            perform: |_| None,
            look: |_| None,
        }
    }

    pub(crate) fn tool(self) -> Tool {
        Tool::effect(
            "refund",
            "Refund an order.",
            json::Schema::of::<Order>().unwrap(),
            self,
        )
    }
}

impl Effect for Pay {
    type Args = Order;
    type Output = Value;

    async fn intend(&self, cx: &Context) -> Result<Intent<Order>, StepError> {
        let args: Order = match cx.trace().input() {
            Some(input) => cx.edited(input)?,
            None => cx.args()?,
        };
        if args.order == "not-yours" {
            return Err(StepError::refuse("there is no such order"));
        }
        Ok((self.key)(Intent::new(args.clone()), &args.order))
    }

    async fn perform(&self, args: Order, attempt: &Attempt) -> Result<Value, EffectError> {
        match (self.perform)(attempt) {
            Some(reply) => reply,
            None => self.bank.pay(attempt, args.cents).await.map(receipt),
        }
    }

    fn recovery(&self) -> Recovery<Self> {
        (self.recovery)()
    }

    fn timeout(&self) -> Duration {
        TIMEOUT
    }

    fn on_cancel(&self) -> OnCancel {
        self.on_cancel
    }

    fn kind(&self) -> Option<&str> {
        Some("refund")
    }

    fn target(&self) -> Option<&str> {
        self.target
    }
}

impl LookUp for Pay {
    async fn look_up(&self, _: Order, attempt: &Attempt) -> Result<Found<Value>, StepError> {
        (self.look)(attempt).unwrap_or_else(|| Ok(self.bank.find(attempt).map(receipt).into()))
    }
}

fn receipt(payment: Payment) -> Value {
    json!({"paid": payment.amount_cents})
}

/// A graph as an agent that takes any JSON.
pub(crate) struct AnyInput(pub(crate) Graph);

impl Agent for AnyInput {
    type Input = Value;

    fn build(&self, _: &Turn, _: Value) -> Result<Graph, StepError> {
        Ok(self.0.clone())
    }
}

pub(crate) fn catalog_on(store: &Store, graph: Graph) -> Catalog {
    Catalog::new(store.clone()).agent("desk", AnyInput(graph))
}

pub(crate) fn catalog(graph: Graph) -> Catalog {
    catalog_on(&Store::memory(), graph)
}

pub(crate) fn paying(pay: Pay) -> Graph {
    Graph::starting_at("pay").node("pay", EffectStep::new(pay))
}

/// A model that makes these calls, reply by reply, and then says "Done.".
pub(crate) fn model(replies: &[&[(&str, Value)]]) -> ScriptedModel {
    let reply = |calls: &&[(&str, Value)]| {
        calls
            .iter()
            .fold(ModelOutput::default(), |output, (tool, args)| {
                output.and_call(*tool, args.clone())
            })
    };
    ScriptedModel::new(
        replies
            .iter()
            .map(reply)
            .chain([ModelOutput::text("Done.")]),
    )
}

pub(crate) fn tool_loop(model: &ScriptedModel, tools: impl IntoIterator<Item = Tool>) -> Graph {
    let tools: Vec<_> = tools.into_iter().collect();
    Graph::starting_at("model")
        .node(
            "model",
            ModelStep::new(
                model.clone(),
                tools.iter().fold(Messages::new(), Messages::tool),
            ),
        )
        .node("tools", ToolStep::new(tools))
        .route("model", |trace| trace.calls_tools().then_some("tools"))
        .edge("tools", "model")
}

pub(crate) fn staff(id: &str) -> User {
    User::new(id).role("finance").role(OPERATOR)
}

pub(crate) async fn start(catalog: &Catalog, input: impl Serialize) -> Thread {
    catalog.start("desk", input).await.unwrap()
}

/// Answers the oldest open request as a member of staff.
pub(crate) async fn decide(thread: &mut Thread, answer: Value) -> Result<State, Error> {
    let request = thread.requests()[0].id();
    thread.answer_as(&staff("staff-1"), request, answer).await
}

/// Lets a worker run for this long, and reads the thread again.
pub(crate) async fn unattended(catalog: &Catalog, thread: &mut Thread, time: Duration) -> State {
    let _ = tokio::time::timeout(time, catalog.worker().poll(Duration::from_secs(1)).run()).await;
    tokio::time::sleep(Duration::from_millis(1)).await;
    thread.refresh().await.unwrap()
}

pub(crate) fn kinds(thread: &Thread) -> Vec<&'static str> {
    thread
        .trace()
        .iter()
        .map(|event| event.body.name())
        .collect()
}

pub(crate) fn outcome(thread: &Thread) -> Option<Outcome> {
    thread.trace().effect("pay").map(|result| result.outcome)
}

/// What the model reads of each call, in the order of the calls.
pub(crate) fn told(thread: &Thread) -> Vec<String> {
    let mut events: Vec<_> = thread
        .trace()
        .iter()
        .filter(|event| event.call.is_some())
        .collect();
    events.sort_by_key(|event| event.call);
    let read = |output: &ToolOutput| {
        output
            .error
            .clone()
            .unwrap_or_else(|| format!("{}{}", output.text, output.data))
    };
    events
        .into_iter()
        .filter_map(Event::get)
        .map(read)
        .collect()
}

pub(crate) fn amounts(bank: &FakeBank) -> Vec<u64> {
    bank.payments()
        .iter()
        .map(|payment| payment.amount_cents)
        .collect()
}

#[track_caller]
pub(crate) fn refusal(result: Result<State, Error>) -> AnswerError {
    match result {
        Err(Error::Answer(error)) => error,
        other => panic!("expected a refused answer, got {other:?}"),
    }
}
