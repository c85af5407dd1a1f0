//! The refund workload, step for step as in `bench/peers`.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::SystemTime;

use onceward::action::Actions;
use onceward::budget::{MAX_AMOUNT, Period};
use onceward::json::Schema;
use onceward::model::{Deltas, ModelError, ModelRequest, Provider};
use onceward::trace::ModelOutput;
use onceward::{
    Approval, Attempt, Budget, Catalog, Context, Effect, EffectError, EffectStep, Graph, Intent,
    Messages, Model, ModelStep, Outcome, RequestStep, State, StepError, ThreadId, Tool, ToolStep,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Result;
use crate::load::Load;

pub(crate) const AGENT: &str = "refund";
pub(crate) const CONFIRMATION: &str = "We refunded 120.00 euros for order P-2041.";
const COMPLAINT: &str = "I paid twice for my parking permit. Please refund the 120 euros of order ";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// `sqlite://PATH` or `postgres://…`.
    #[arg(long)]
    store: String,
    /// Charges every payment to one daily budget, which is never reached.
    #[arg(long)]
    budget: bool,
    #[command(flatten)]
    load: Load,
}

pub(crate) async fn run(options: Options) -> Result<Value> {
    let mut desk = Desk::open(&options.store).await?;
    if options.budget {
        desk = desk.with_shared_budget()?;
    }
    let clients = desk.clone();
    let figures = options
        .load
        .measure(move || clients.clone().refund())
        .await?;
    desk.close().await?;
    Ok(figures)
}

/// A catalog with the refund agent and the refund action, whose payments are only counted.
#[derive(Clone)]
pub(crate) struct Desk {
    pub(crate) catalog: Catalog,
    pub(crate) ledger: Ledger,
}

impl Desk {
    pub(crate) async fn open(store: &str) -> Result<Self> {
        Self::with_model(store, Model::new("proposer", Proposer)).await
    }

    pub(crate) async fn with_model(store: &str, model: Model) -> Result<Self> {
        let ledger = Ledger::default();
        let graph = graph(model, ledger.clone())?;
        let refund = Tool::effect(AGENT, "Refunds an order.", parameters()?, ledger.clone());
        let actions = Actions::new().tool(refund.approval(Approval::by_owner()));
        let catalog = open_durable(store).await?.agent(AGENT, graph);
        Ok(Self {
            catalog: catalog.actions(actions)?,
            ledger,
        })
    }

    fn with_shared_budget(mut self) -> Result<Self> {
        let budget = Budget::new("daily", MAX_AMOUNT)
            .amount("args.amount")
            .period(Period::Day);
        let pay = EffectStep::new(self.ledger.clone()).budget(budget);
        let graph = graph_around(Model::new("proposer", Proposer), pay)?;
        self.catalog = Catalog::new(self.catalog.store().clone()).agent(AGENT, graph);
        Ok(self)
    }

    /// One whole thread, which must finish and pay once.
    pub(crate) async fn refund(self) -> Result<()> {
        let order = new_order();
        let id = self.propose(&order).await?;
        // An approver arrives with an id, as in the peers, so the thread is read from the store again.
        let mut thread = self.catalog.thread(id).await?;
        let request = thread
            .requests()
            .first()
            .ok_or("a waiting thread has no request")?
            .id();
        let state = thread.answer(request, true).await?;
        if (state, thread.text()) != (State::Finished, Some(CONFIRMATION)) {
            return Err(format!("{thread:?} did not confirm: {:?}", thread.failure()).into());
        }
        match self.ledger.payments().remove(&order).unwrap_or(0) {
            1 => Ok(()),
            payments => Err(format!("order {order} was paid {payments} times").into()),
        }
    }

    /// The first half of a thread, up to its pause.
    pub(crate) async fn propose(&self, order: &str) -> Result<ThreadId> {
        let thread = self.catalog.start(AGENT, complaint(order)).await?;
        match thread.state() {
            State::Waiting => Ok(thread.id()),
            _ => Err(format!("{thread:?} does not wait: {:?}", thread.failure()).into()),
        }
    }

    /// Fails if any payment came after its thread had finished.
    pub(crate) async fn close(self) -> Result<()> {
        self.catalog.shutdown().await;
        match self.ledger.payments().keys().next() {
            Some(order) => Err(format!("order {order} was paid again later").into()),
            None => Ok(()),
        }
    }
}

/// Refuses a database that can lose a commit, since its figures would flatter.
pub(crate) async fn open_durable(store: &str) -> Result<Catalog> {
    let catalog = Catalog::open(store).await?;
    match catalog.store().warnings().await?.first() {
        Some(warning) if store != "memory:" => {
            Err(format!("the store is not durable: {warning}").into())
        }
        _ => Ok(catalog),
    }
}

/// An order that no earlier run on the same store has used.
pub(crate) fn new_order() -> String {
    static RUN: LazyLock<u128> = LazyLock::new(|| {
        SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_micros()
    });
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("P-{:x}-{}", *RUN, NEXT.fetch_add(1, Ordering::Relaxed))
}

pub(crate) fn complaint(order: &str) -> String {
    format!("{COMPLAINT}{order}")
}

/// The arguments of a refund.
pub(crate) fn claim(order: &str) -> Value {
    json!({"order": order, "amount": 120.0, "reason": "The citizen paid twice."})
}

fn parameters() -> Result<Schema> {
    Ok(Schema::new(json!({
        "type": "object",
        "properties": {"order": {"type": "string"}, "amount": {"type": "number"}, "reason": {"type": "string"}},
        "required": ["order", "amount", "reason"],
    }))?)
}

pub(crate) fn graph(model: Model, pay: impl Effect) -> Result<Graph> {
    graph_around(model, EffectStep::new(pay))
}

fn graph_around(model: Model, pay: EffectStep) -> Result<Graph> {
    let propose = Tool::repeatable(
        "propose_refund",
        "Proposes a refund.",
        parameters()?,
        async |_| Ok("The refund waits for approval.".to_owned()),
    );
    Ok(Graph::starting_at("model")
        .node(
            "model",
            ModelStep::new(model, Messages::new().tool(&propose)),
        )
        .node("propose", ToolStep::new([propose]))
        .node("approve", RequestStep::approval::<bool>())
        .node("pay", pay)
        .node("confirm", async |_: Context| Ok(CONFIRMATION))
        .edge("model", "propose")
        .edge("propose", "approve")
        .branch("approve", ["pay"], |trace| {
            (trace.answer("approve") == Some(true)).then_some("pay")
        })
        .branch("pay", ["confirm"], |trace| {
            trace
                .effect("pay")
                .is_some_and(|result| result.outcome == Outcome::Done)
                .then_some("confirm")
        }))
}

/// A model that at once proposes to refund the complaint's order.
pub(crate) struct Proposer;

impl Provider for Proposer {
    async fn generate(
        &self,
        request: &ModelRequest,
        _: &Deltas,
    ) -> Result<ModelOutput, ModelError> {
        let order = request.last_user_text().trim_start_matches(COMPLAINT);
        Ok(ModelOutput::call("propose_refund", claim(order)))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Claim {
    pub(crate) order: String,
    amount: f64,
}

impl Claim {
    /// The model's proposal, with the order as its business key.
    pub(crate) fn intent(cx: &Context) -> Result<Intent<Self>, StepError> {
        let call = cx
            .trace()
            .latest::<ModelOutput>()
            .and_then(|output| output.calls.first());
        let claim = Self::deserialize(
            &call
                .ok_or_else(|| StepError::permanent("nothing was proposed"))?
                .args,
        )?;
        let key = format!("refund-{}", claim.order);
        Ok(Intent::new(claim).key(key))
    }
}

/// A payment that does nothing but count, by order.
#[derive(Clone, Default)]
pub(crate) struct Ledger(Arc<Mutex<HashMap<String, u32>>>);

impl Ledger {
    pub(crate) fn payments(&self) -> MutexGuard<'_, HashMap<String, u32>> {
        self.0
            .lock()
            .expect("nothing panics with the ledger in hand")
    }
}

impl Effect for Ledger {
    type Args = Claim;
    type Output = &'static str;

    async fn intend(&self, cx: &Context) -> Result<Intent<Claim>, StepError> {
        Claim::intent(cx)
    }

    async fn perform(&self, claim: Claim, _: &Attempt) -> Result<&'static str, EffectError> {
        *self.payments().entry(claim.order).or_default() += 1;
        Ok("paid")
    }
}
