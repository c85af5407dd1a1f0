//! A runtime for AI agents that take actions nobody can take back: refunds, charges, mail.
//!
//! > An effect is sent once. It is sent again only when the service provably did not take it, under a
//! > guarantee that its author declared for the service, or after a person's recorded decision.
//!
//! A [`Catalog`] holds a store and agents. An [`Agent`] builds a [`Graph`] for each turn. A [`Thread`] is
//! an append-only [`Trace`] of events, from which everything else is derived. An [`Effect`] is an action
//! under the promise above, and an [`Approval`] is a gate in front of one. A [`Budget`] limits their sum, and a
//! [`Sequence`] runs several as one. An
//! agent that runs elsewhere can send its calls here, as [actions](action).
//!
//! ```
//! use onceward::testing::{FakeBank, Payment, ScriptedModel};
//! use onceward::trace::ModelOutput;
//! use onceward::{Attempt, Catalog, EffectError, ReactAgent, tool};
//!
//! /// Charge the customer's saved card for an order.
//! #[tool(effect, key = "charge-{order_id}")]
//! async fn charge_card(#[bind] bank: &FakeBank, attempt: &Attempt, order_id: u32) -> Result<Payment, EffectError> {
//!     bank.pay(attempt, 5900).await
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), onceward::Error> {
//! let charge = ModelOutput::call("charge_card", serde_json::json!({"order_id": 1043}));
//! let asks_twice = ScriptedModel::new([charge.clone(), charge, ModelOutput::text("It is paid.")]);
//! let bank = FakeBank::new();
//! let billing = ReactAgent::new(asks_twice).tool(charge_card.bind(bank.clone()));
//!
//! let catalog = Catalog::open("memory:").await?.agent("billing", billing);
//! catalog.start("billing", "Charge order 1043").await?;
//! assert_eq!(bank.payments().len(), 1);
//! # Ok(()) }
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `sqlite`, `providers`, `prompts` (default) | The SQLite store, the vendors' model APIs, prompt files |
//! | `postgres` | The PostgreSQL store |
//! | `redis` | Token deltas between machines |
//! | `testing` | A scripted model, a fake bank, the crash test, test cases and replay |

#[doc(hidden)]
#[path = "macro_support.rs"]
pub mod __private;
pub mod action;
mod agents;
pub mod budget;
mod context;
mod effect;
pub mod graph;
pub mod json;
#[cfg(all(doctest, feature = "prompts", feature = "providers"))]
mod manual;
pub mod model;
mod path;
#[cfg(feature = "prompts")]
pub mod prompt;
mod request;
mod runtime;
mod stand_in;
mod step_error;
pub mod store;
mod submission;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod tool;
pub mod trace;
mod turn;

pub use agents::ReactAgent;
#[doc(no_inline)]
pub use budget::Budget;
pub use context::Context;
pub use effect::{
    Attempt, Done, Effect, EffectError, Found, Intent, LookUp, News, OnCancel, Recovery,
    Unstoppable, Verdict,
};
#[doc(no_inline)]
pub use graph::{
    EffectStep, Graph, ModelStep, Outputs, ParallelStep, RequestStep, SleepStep, ToolStep,
};
#[doc(no_inline)]
pub use model::{Messages, Model};
/// Makes a [`Tool`] of an async function. Its doc comment is the description, and its parameters are the
/// arguments.
///
/// ```
/// use onceward::testing::{FakeBank, Payment};
/// use onceward::{Approval, Attempt, EffectError, Tool, tool};
///
/// /// Charge the customer's saved card for an order.
/// #[tool(effect, key = "charge-{order_id}")]
/// async fn charge_card(
///     #[bind] bank: &FakeBank,
///     attempt: &Attempt,
///     order_id: String,
///     #[schemars(range(min = 1, max = 50_000))] amount_cents: u64,
/// ) -> Result<Payment, EffectError> {
///     bank.pay(attempt, amount_cents).await
/// }
///
/// let tool: Tool = charge_card.bind(FakeBank::new()).approval(Approval::by("finance"));
/// ```
///
/// | Option | |
/// |---|---|
/// | `repeatable` or `effect` | Safe to run again, or an [`Effect`]. There is no default |
/// | `name = "…"`, `timeout = "30s"` | For both kinds |
/// | `key = "charge-{order_id}"`, `per_call`, `kind = "…"` | What counts as the same action: see [`Intent`] |
/// | `resend_within = "23h"`, `look_up = function`, `settle = "5m"`, `look_up_first` | Its [`Recovery`] |
/// | `intend = function` | Checks the call, and gives the `#[from_intend]` parameters |
/// | `on_cancel = "abandon"` | See [`OnCancel`] |
///
/// The model never sees a `#[bind]` parameter, a repeatable tool's `&Context` or an effect's `&Attempt`.
/// `look_up` takes the bound parameters and `&Attempt`, and returns a `Result` of a [`Found`] or an
/// `Option`. `intend` takes the bound parameters, `&Context` and the model's arguments, and returns a
/// `Result` of an [`Intent`]. A test calls the function as `charge_card::call(…)`.
pub use onceward_macros::tool;
pub use request::{AnswerError, Approval, OPERATOR, Question, User};
pub use runtime::{
    Agent, AgentInfo, Catalog, ChildThread, Error, Notice, OnBusy, Run, Thread, TurnOptions,
    Update, Updates, Worker,
};
#[doc(hidden)]
pub use stand_in::GivenFact;
pub use step_error::StepError;
#[doc(no_inline)]
pub use store::Store;
pub use tool::{Sequence, Tool};
#[doc(no_inline)]
pub use trace::{Outcome, State, ThreadId, Trace};
pub use turn::Turn;
