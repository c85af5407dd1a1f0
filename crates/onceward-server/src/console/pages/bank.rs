//! The demo's bank.

use axum::response::Response;
use maud::{PreEscaped, html};

use super::lists::Back;
use crate::console::frame::Page;
use crate::console::posted::Form;
use crate::console::visit::Visit;
use crate::extract::Query;
use crate::problem::Problem;
use crate::service::Result;

pub(in crate::console) async fn books(visit: Visit) -> Result<Response> {
    let books = visit
        .app
        .sandbox
        .as_ref()
        .map(|sandbox| sandbox.books(&visit.base));
    let content = html! { h1 { "Sandbox bank" } (PreEscaped(books.unwrap_or_default())) };
    Page::new(&visit, "/bank", "Sandbox bank")
        .render(&visit, content)
        .await
}

pub(in crate::console) async fn press(
    visit: Visit,
    Query(back): Query<Back>,
    form: Form,
) -> Result<Response> {
    let is_known = visit
        .app
        .sandbox
        .as_ref()
        .is_some_and(|sandbox| sandbox.press(form.get("switch")));
    is_known
        .then(|| back.follow(&visit))
        .ok_or_else(|| Problem::not_found("switch"))
}
