//! Asking people: questions, approval gates, and the checks on their answers.

mod answer;
mod approval;
mod gate;
mod question;
mod user;

pub use answer::AnswerError;
pub(crate) use answer::{Answer, check_answer};
pub use approval::Approval;
pub(crate) use gate::{Approved, Edits, Gate, Standing, latest_card, overlay, rejection};
pub use question::Question;
pub use user::User;
pub(crate) use user::check_name;

/// The role that answers `reconcile` requests.
pub const OPERATOR: &str = "operator";
