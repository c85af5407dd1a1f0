//! One module for each page, and the parts that several of them show.
//!
//! The parts import only from those before them: `search`, `lists`, `links`, `family`, `asked`, `books`,
//! `changes`, `steps`, `subject`, `status`, `answer`, `reconcile`, `effect`, `request`, `queue`, `chat`, `action`.

pub(super) mod action;
mod answer;
mod asked;
pub(super) mod bank;
mod books;
pub(super) mod budgets;
mod changes;
pub(super) mod chat;
pub(super) mod doubt;
mod effect;
pub(super) mod effects;
mod family;
pub(super) mod inbox;
mod links;
mod lists;
pub(super) mod mailed;
pub(super) mod outage;
pub(super) mod overview;
pub(super) mod playground;
mod queue;
mod reconcile;
mod request;
mod search;
mod status;
mod steps;
mod subject;
pub(super) mod thread;
pub(super) mod threads;
