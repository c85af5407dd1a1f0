//! One module for each page, and the parts that several of them show.

mod answer;
pub(super) mod bank;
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
pub(super) mod thread;
pub(super) mod threads;

/// What nearly every page uses.
mod prelude {
    pub(super) use axum::response::Response;
    pub(super) use maud::{Markup, html};
    pub(super) use onceward::Thread;
    pub(super) use onceward::trace::*;

    pub(super) use crate::console::frame::Page;
    pub(super) use crate::console::site::{own_path, with_query};
    pub(super) use crate::console::view::parts::*;
    pub(super) use crate::console::view::text::{clip, count, label, text};
    pub(super) use crate::console::view::time::{exact, relative};
    pub(super) use crate::console::view::value::value;
    pub(super) use crate::console::visit::{Form, Refused, Visit};
    pub(super) use crate::extract::{Id, Query};
    pub(super) use crate::problem::{Code, Problem};
    pub(super) use crate::service::Result;
}
