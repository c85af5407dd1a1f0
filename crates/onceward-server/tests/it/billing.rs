//! The agent under test. Its model does what the user's message says:
//!
//! - `charge 1043 500` calls `charge_card` with that order and amount; `finance` approves, and from
//!   50,000 cents two of them. The amount is editable, and the approval of the order `brief` expires at once.
//! - `mail` calls `send_mail`, an effect with no gate. `tip 1043 500` is a charge that the owner approves.
//! - `ask` calls a tool that interrupts to ask the owner for a string.
//! - Commands that are joined by `;` are calls of one reply, and by `>` calls of successive replies.
//! - `fail` makes the model fail, and `block` calls a tool that waits for `Billing::unblock`.
//! - Anything else is echoed as `You said: …`.
//!
//! After its calls the model says `Results: …`. Each reply costs 100 tokens. Its tools can also be submitted
//! as actions.

use std::sync::Arc;
use std::time::Duration;

use onceward::action::Actions;
use onceward::json::Schema;
use onceward::model::{Message, ModelError, ModelRequest};
use onceward::testing::{FakeBank, Payment, ScriptedModel};
use onceward::trace::{ModelOutput, Usage};
use onceward::*;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

/// The agent's surroundings. Clones share them, as two processes share a bank.
#[derive(Clone)]
pub(crate) struct Billing {
    pub(crate) bank: FakeBank,
    /// Each mail is a payment of 0 here.
    pub(crate) mails: FakeBank,
    pub(crate) model: ScriptedModel,
    blocked: Arc<Semaphore>,
}

impl Billing {
    pub(crate) fn new() -> Self {
        let model = ScriptedModel::try_from_fn(|request| {
            let mut output = reply(request)?;
            output.usage = Usage::new(60, 40);
            Ok(output)
        });
        Self {
            bank: FakeBank::new(),
            mails: FakeBank::new(),
            model,
            blocked: Arc::new(Semaphore::new(0)),
        }
    }

    /// Lets one `block` go on.
    pub(crate) fn unblock(&self) {
        self.blocked.add_permits(1);
    }

    /// The amounts in the bank's books.
    pub(crate) fn paid(&self) -> Vec<u64> {
        self.bank
            .payments()
            .iter()
            .map(|payment| payment.amount_cents)
            .collect()
    }

    pub(crate) fn catalog(&self, store: Store) -> Catalog {
        let tools = self.tools();
        let messages = tools.iter().fold(Messages::new(), Messages::tool);
        let graph = Graph::starting_at("model")
            .node("model", ModelStep::new(self.model.clone(), messages))
            .node("tools", ToolStep::new(tools))
            .route("model", |trace: &Trace| {
                trace.calls_tools().then_some("tools")
            })
            .edge("tools", "model");
        let actions = self.tools().into_iter().fold(Actions::new(), Actions::tool);
        let catalog = Catalog::new(store).agent("billing", graph);
        catalog.actions(actions).unwrap()
    }

    fn tools(&self) -> Vec<Tool> {
        let nothing = || Schema::new(json!({"type": "object"})).unwrap();
        let order = json!({
            "type": "object",
            "properties": {"order_id": {"type": "string"}, "amount_cents": {"type": "integer", "minimum": 1}},
            "required": ["order_id", "amount_cents"],
        });
        let charge = |name| {
            Tool::effect(
                name,
                "Charge an order.",
                Schema::new(order.clone()).unwrap(),
                Pay(self.bank.clone()),
            )
        };
        let finance = Approval::choose(|action, _| {
            let gate = Approval::by("finance").message("Charge the card?");
            Ok(Some(
                match (
                    action.args["order_id"].as_str(),
                    action.args["amount_cents"].as_u64(),
                ) {
                    (Some("brief"), _) => gate.expires(Duration::from_millis(1)),
                    (_, Some(50_000..)) => gate.quorum(2),
                    _ => gate.editable(["amount_cents"]),
                },
            ))
        });
        let blocked = self.blocked.clone();
        vec![
            charge("charge_card").approval(finance),
            charge("tip").approval(Approval::by_owner()),
            Tool::effect(
                "send_mail",
                "Send a mail.",
                nothing(),
                Pay(self.mails.clone()),
            ),
            Tool::repeatable("ask", "Ask the user.", nothing(), async |cx: Context| {
                let question =
                    Question::new("Which colour?").value(json!({"choices": ["red", "blue"]}));
                cx.interrupt::<String>(question.reason("choice")).await
            }),
            Tool::repeatable("block", "Wait.", nothing(), move |_| {
                let blocked = blocked.clone();
                async move {
                    blocked.acquire().await?.forget();
                    Ok("unblocked")
                }
            }),
        ]
    }
}

fn reply(request: &ModelRequest) -> Result<ModelOutput, ModelError> {
    let text = request.last_user_text();
    let replies = request
        .messages
        .iter()
        .rev()
        .take_while(|message| !matches!(message, Message::User(_)))
        .count();
    let Some(commands) = text.split('>').nth(replies) else {
        let results: Vec<_> = request
            .last_results()
            .iter()
            .map(|result| result.text.as_str())
            .collect();
        return Ok(ModelOutput::text(format!(
            "Results: {}",
            results.join("; ")
        )));
    };
    let mut output = ModelOutput::default();
    for command in commands.split(';') {
        let order = |id: &str, cents: &str| json!({"order_id": id, "amount_cents": cents.parse::<u64>().ok()});
        output = match command.split_whitespace().collect::<Vec<_>>()[..] {
            ["charge", id, cents] => output.and_call("charge_card", order(id, cents)),
            ["tip", id, cents] => output.and_call("tip", order(id, cents)),
            ["mail"] => output.and_call("send_mail", json!({})),
            [tool @ ("ask" | "block")] => output.and_call(tool, json!({})),
            ["fail"] => return Err(ModelError::permanent("the model at db.internal is down")),
            _ => return Ok(ModelOutput::text(format!("You said: {text}"))),
        };
    }
    Ok(output)
}

/// It declares no recovery, so a person is asked about any doubt.
pub(crate) struct Pay(pub(crate) FakeBank);

impl Effect for Pay {
    type Args = Value;
    type Output = Payment;

    async fn intend(&self, cx: &Context) -> Result<Intent<Value>, StepError> {
        let args: Value = cx.args()?;
        let key = args["order_id"]
            .as_str()
            .map(|order| format!("charge-{order:.40}"));
        let intent = Intent::new(args)
            .facts(json!({"risk": "staff-only"}))
            .payload(json!({"url": "bank.internal"}));
        Ok(key.into_iter().fold(intent, Intent::key))
    }

    async fn perform(&self, args: Value, attempt: &Attempt) -> Result<Payment, EffectError> {
        self.0
            .pay(attempt, args["amount_cents"].as_u64().unwrap_or(0))
            .await
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(5)
    }
}
