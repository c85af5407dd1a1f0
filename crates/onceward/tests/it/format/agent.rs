//! The agent of the fixtures. Its input names a case, which picks the graph and what the service does.

use std::sync::Arc;
use std::time::Duration;

use onceward::store::NoticeKind;
use onceward::testing::ScriptedModel;
use onceward::trace::{ModelOutput, Source, Summary, ToolOutput};
use onceward::*;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::processes::desk::any_object;

const HOUR: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Deploy {
    /// Each case goes wrong in its own way.
    Writing,
    /// No graph can be built.
    Broken,
    /// Everything works.
    Reading,
}

#[derive(Clone)]
pub(super) struct Cases {
    deploy: Deploy,
    /// The business key and the idempotency key of each attempt.
    pub(super) sent: Arc<Mutex<Vec<(String, String)>>>,
    models: [Model; 1],
}

impl Cases {
    pub(super) fn new(deploy: Deploy) -> Self {
        let pay = json!({"tool": "pay", "args": {"cents": 900}});
        let calls = json!({
            "calls": [{"tool": "search", "args": {}}, pay, pay, {"tool": "invented", "args": {}}],
            "usage": {"input_tokens": 31, "output_tokens": 7},
            "native": {"api": "anthropic", "items": [{"type": "thinking", "thinking": "", "signature": "c2ln"}]},
        });
        let answer = json!({"text": "Paid: 4 €\u{0} 🧾", "data": {"paid": 4.0}, "cut_off": true});
        let replies = [calls, answer].map(|reply| serde_json::from_value(reply).unwrap());
        Self {
            deploy,
            sent: Arc::default(),
            models: [ScriptedModel::new(replies).into()],
        }
    }

    pub(super) async fn catalog(&self, url: &str) -> Catalog {
        let kinds = super::reading::names::<NoticeKind>()
            .into_iter()
            .map(|name| name.parse().unwrap());
        Catalog::open(url)
            .await
            .unwrap()
            .version("1.0")
            .subscriber("audit", kinds)
            .agent("cases", self.clone())
    }

    fn conversation(&self, pay: Pay) -> Graph {
        let search = Tool::repeatable("search", "Search.", any_object(), async |_| {
            let source =
                Source::new("Refunds", "Up to 500 euros.").url("https://example.org/refunds");
            Ok(ToolOutput::text("One page.")
                .with_data([1, 2])
                .with_source(source))
        });
        let pay = Tool::effect("pay", "Pay.", any_object(), pay)
            .approval(Approval::by("finance").editable(["cents"]));
        let summarize = async |cx: Context| {
            let (mut summary, mut note) = (Summary::default(), ModelOutput::text("A note."));
            (summary.text, summary.through, note.hidden) =
                ("It was paid.".into(), cx.trace().len() - 1, true);
            Ok(Outputs::from(summary).and(note))
        };
        Graph::starting_at("model")
            .node(
                "model",
                ModelStep::new(
                    self.models[0].clone(),
                    Messages::new().tool(&search).tool(&pay),
                ),
            )
            .node("tools", ToolStep::new([search, pay]))
            .node("summarize", summarize)
            .route("model", |trace| {
                if trace.calls_tools() {
                    "tools"
                } else {
                    "summarize"
                }
            })
            .edge("tools", "model")
    }
}

impl Agent for Cases {
    type Input = String;

    fn build(&self, _: &Turn, case: String) -> Result<Graph, StepError> {
        if self.deploy == Deploy::Broken {
            return Err(StepError::permanent("this deploy lacks the case"));
        }
        let (pay, is_writing) = (
            Pay {
                case: case.clone(),
                cases: self.clone(),
            },
            self.deploy == Deploy::Writing,
        );
        let ask = |expires| {
            RequestStep::asking::<bool>(Question::new("Go on?").value(1).expires(expires)).into()
        };
        let step: graph::Step = match &*case {
            "conversation" => return Ok(self.conversation(pay)),
            "question" | "cancelled" | "dismissed" | "limit" => {
                RequestStep::approval::<bool>().into()
            }
            "expired" => ask(Duration::from_millis(1)),
            "expiring" => ask(HOUR),
            "interrupt" => (async |cx: Context| {
                Ok(format!(
                    "{:?}",
                    cx.interrupt::<bool>(Question::new("Sure?").value("this").reason("check"))
                        .await?
                ))
            })
            .into(),
            "timer" => SleepStep::new(HOUR).into(),
            "failed" if is_writing => {
                (async |_: Context| Err::<(), StepError>("the shop is down".into())).into()
            }
            "failed" | "parked" => (async |_: Context| Ok(())).into(),
            "quorum" | "rejected" => EffectStep::new(pay)
                .approval(Approval::by("finance").quorum(2))
                .into(),
            _ => EffectStep::new(pay).into(),
        };
        let graph = Graph::starting_at("first")
            .node("first", step)
            .node("last", async |_: Context| Ok("Over."));
        Ok(graph
            .edge("first", "last")
            .max_steps(if case == "limit" && is_writing {
                1
            } else {
                100
            }))
    }

    fn models(&self) -> &[Model] {
        &self.models
    }
}

/// The cases `x`, `x+again` and `x+other` share the key `x`.
struct Pay {
    case: String,
    cases: Cases,
}

impl Effect for Pay {
    type Args = Value;
    type Output = Value;

    async fn intend(&self, cx: &Context) -> Result<Intent<Value>, StepError> {
        let args =
            cx.edited(json!({"cents": if self.case.ends_with("+other") { 1 } else { 900 }}))?;
        let intent = Intent::new(args)
            .facts(json!({"total": 900}))
            .payload(json!({"path": "/refunds"}));
        Ok(if self.case == "conversation" {
            intent
        } else {
            intent.key(self.case.split('+').next().unwrap())
        })
    }

    async fn perform(&self, _: Value, attempt: &Attempt) -> Result<Value, EffectError> {
        let sent = (
            attempt.key().to_owned(),
            attempt.idempotency_key().to_owned(),
        );
        let is_first = !self.cases.sent.lock().contains(&sent);
        self.cases.sent.lock().push(sent);
        match &*self.case {
            _ if self.cases.deploy == Deploy::Reading || !is_first => Ok(json!({"receipt": 1})),
            "crashed" => std::future::pending().await,
            "refused" | "taken_back" => Err(EffectError::refused("the card is closed")),
            "pending" | "reported" => Err(EffectError::pending(json!({"job": 7}))),
            "turned_away" | "retried" | "given_up" | "ordered" => {
                Err(EffectError::not_taken("HTTP 429"))
            }
            "in_doubt" | "found" | "key_window" | "settled" | "custom" => {
                Err(EffectError::unknown("the line broke"))
            }
            _ => Ok(json!({"receipt": 1})),
        }
    }

    fn recovery(&self) -> Recovery<Self> {
        match &*self.case {
            "key_window" => Recovery::ask().resend_within(23 * HOUR),
            "settled" | "crashed" => Recovery::look_up().settle(Duration::from_millis(1)),
            "custom" => Recovery::ask().custom(|_, _| Verdict::Resend),
            "given_up" | "ordered" => Recovery::ask().not_taken_limit(Duration::ZERO),
            _ => Recovery::look_up().not_taken_limit(1000 * HOUR),
        }
    }

    fn timeout(&self) -> Duration {
        if self.case == "settled" {
            Duration::from_secs(2)
        } else {
            HOUR
        }
    }

    fn kind(&self) -> Option<&str> {
        Some("refund")
    }

    fn target(&self) -> Option<&str> {
        Some("bank.example")
    }
}

impl LookUp for Pay {
    async fn look_up(&self, _: Value, attempt: &Attempt) -> Result<Found<Value>, StepError> {
        let is_done = self.case == "found" || attempt.pending()["job"] == 7;
        Ok(is_done.then(|| json!({"receipt": 2})).into())
    }
}
