//! The agent under test: a model proposes a refund, finance approves it, and the bank pays.

use std::time::Duration;

use onceward::json::Schema;
use onceward::testing::ScriptedModel;
use onceward::trace::{ModelOutput, RequestId, RequestKind};
use onceward::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::bank::{Bank, Line};

/// What the refund's author declares.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Declares {
    Nothing,
    LookUp,
    LookUpFirst,
    Settle(Duration),
}

/// All that a process needs to be the same desk as the others.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Desk {
    pub(crate) url: String,
    pub(crate) bank: Line,
    pub(crate) declares: Declares,
    pub(crate) lease: Duration,
    pub(crate) timeout: Duration,
    /// Version 2 has a node that version 1 lacks.
    pub(crate) version: u32,
}

impl Desk {
    /// No lease and no attempt of this desk runs out within a test.
    pub(crate) fn new(url: String, bank: &Bank) -> Self {
        let (lease, timeout) = (Duration::from_hours(1), Duration::from_hours(1));
        Self {
            url,
            bank: bank.line(),
            declares: Declares::Nothing,
            lease,
            timeout,
            version: 1,
        }
    }

    pub(crate) async fn open(&self) -> Catalog {
        let catalog = Catalog::open(&self.url).await.unwrap();
        catalog
            .lease(self.lease)
            .version(self.version.to_string())
            .agent("desk", self.graph())
            .agent("team", team())
    }

    fn graph(&self) -> Graph {
        let model = ScriptedModel::from_fn(|request| {
            ModelOutput::call(
                "propose",
                json!({"order": request.last_user_text().parse::<u32>().unwrap()}),
            )
        });
        let propose = Tool::repeatable(
            "propose",
            "Propose a refund.",
            any_object(),
            async |cx: Context| Ok(cx.args::<Value>()?["order"].take()),
        );
        let version = self.version;
        let confirm = move |cx: Context| async move {
            Ok(format!(
                "{} under version {version}",
                cx.trace().effect("refund").ok_or("no result")?.outcome
            ))
        };
        let graph = Graph::starting_at("intake")
            .node(
                "intake",
                ModelStep::new(model, Messages::new().tool(&propose)),
            )
            .node("propose", ToolStep::new([propose]))
            .node(
                "refund",
                EffectStep::new(self.clone()).approval(Approval::by("finance")),
            )
            .node("confirm", confirm)
            .edge("intake", "propose")
            .edge("propose", "refund");
        match version {
            1 => graph.edge("refund", "confirm"),
            _ => graph
                .node("pause", SleepStep::new(Duration::from_millis(100)))
                .edge("refund", "pause")
                .edge("pause", "confirm"),
        }
    }
}

/// Has the orders 1, 2 and 3 refunded at once, each by a desk of its own.
fn team() -> Graph {
    let desks = ParallelStep::new().each("desk", |_| ["1", "2", "3"]);
    let join = async |cx: Context| Ok(cx.trace().data::<String>("desks").join(", "));
    Graph::starting_at("desks")
        .node("desks", desks)
        .node("join", join)
        .edge("desks", "join")
}

impl Effect for Desk {
    type Args = u32;
    type Output = ();

    async fn intend(&self, cx: &Context) -> Result<Intent<u32>, StepError> {
        let order = cx
            .trace()
            .data("propose")
            .pop()
            .ok_or("nothing was proposed")?;
        Ok(Intent::new(order).key(format!("refund-{order}")))
    }

    async fn perform(&self, order: u32, _: &Attempt) -> Result<(), EffectError> {
        Ok(self.bank.pay(order).await?)
    }

    fn recovery(&self) -> Recovery<Self> {
        match self.declares {
            Declares::Nothing => Recovery::ask(),
            Declares::LookUp => Recovery::look_up(),
            Declares::LookUpFirst => Recovery::look_up().look_up_first(),
            Declares::Settle(time) => Recovery::look_up().settle(time),
        }
    }

    fn timeout(&self) -> Duration {
        self.timeout
    }
}

impl LookUp for Desk {
    async fn look_up(&self, order: u32, _: &Attempt) -> Result<Found<()>, StepError> {
        Ok(self.bank.look_up(order).await?.then_some(()).into())
    }
}

pub(crate) fn any_object() -> Schema {
    Schema::new(json!({"type": "object"})).unwrap()
}

pub(crate) fn finance(number: u32) -> User {
    User::new(format!("finance-{number}")).role("finance")
}

pub(crate) fn open_request(thread: &Thread, kind: RequestKind) -> Option<RequestId> {
    thread
        .requests()
        .iter()
        .find(|request| request.kind == kind)
        .map(|request| request.id())
}

pub(crate) async fn approve(
    thread: &mut Thread,
    user: &User,
    request: RequestId,
) -> Result<State, Error> {
    thread
        .answer_as(user, request, json!({"approved": true}))
        .await
}

pub(crate) fn thread_id(name: u32) -> ThreadId {
    ThreadId::named("default", "local", &name.to_string())
}

/// Starts the order's thread, or reads it if that was done before.
pub(crate) async fn start(catalog: &Catalog, order: u32) -> Result<Thread, Error> {
    start_named(catalog, order, order).await
}

pub(crate) async fn start_named(catalog: &Catalog, name: u32, order: u32) -> Result<Thread, Error> {
    match catalog
        .start_with(
            "desk",
            order.to_string(),
            TurnOptions::new().thread_name(name.to_string()),
        )
        .await
    {
        Err(Error::NameTaken) => catalog.thread(thread_id(name)).await,
        started => started,
    }
}

/// Brings each order's thread past its approval, and leaves the payment to a worker.
pub(crate) async fn queue_approved(
    catalog: &Catalog,
    orders: impl IntoIterator<Item = u32>,
) -> Vec<Thread> {
    let queue = async |order| {
        let request = start(catalog, order).await.unwrap().requests()[0].id();
        let mut thread = catalog
            .running(Run::Queue)
            .thread(thread_id(order))
            .await
            .unwrap();
        approve(&mut thread, &finance(1), request).await.unwrap();
        thread
    };
    futures_util::future::join_all(orders.into_iter().map(queue)).await
}
