//! Actions: single tool calls from outside, with no model.
//!
//! An agent that runs elsewhere sends its dangerous call here. The call gets all that a model's call
//! gets: schema, gate, key, recovery, follow-ups and audit.
//!
//! ```
//! use onceward::action::{ActionState, Actions, Submission};
//! use onceward::testing::{FakeBank, Payment};
//! use onceward::{Attempt, Catalog, EffectError, tool};
//! use serde_json::json;
//!
//! /// Refund an order.
//! #[tool(effect)]
//! async fn refund(#[bind] bank: &FakeBank, attempt: &Attempt, cents: u64) -> Result<Payment, EffectError> {
//!     bank.pay(attempt, cents).await
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let bank = FakeBank::new();
//! let actions = Actions::new().tool(refund.bind(bank.clone()));
//! let catalog = Catalog::open("memory:").await?.actions(actions)?;
//!
//! let call = Submission::new("refund", json!({"cents": 5900})).scope("ticket-7");
//! assert_eq!(catalog.submit(call.clone()).await?.state(), ActionState::Done);
//! assert!(catalog.submit(call).await?.is_repeat());
//! assert_eq!(bank.payments().len(), 1);
//! # Ok(()) }
//! ```

pub use crate::agents::Actions;
pub use crate::runtime::Action;
pub use crate::submission::{AGENT, ActionId, ActionState, Submission};
