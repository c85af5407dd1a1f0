//! One module for each page, and the parts that several of them show.
//!
//! The parts import only from those before them: `asked`, `books`, `steps`, `subject`, `status`, `answer`, `reconcile`,
//! `effect`, `request`, `chat`, `action`.

pub(super) mod action;
mod answer;
mod asked;
pub(super) mod bank;
mod books;
pub(super) mod budgets;
pub(super) mod chat;
pub(super) mod doubt;
mod effect;
pub(super) mod effects;
pub(super) mod inbox;
mod lists;
pub(super) mod overview;
pub(super) mod playground;
mod reconcile;
mod request;
mod status;
mod steps;
mod subject;
pub(super) mod thread;
pub(super) mod threads;
