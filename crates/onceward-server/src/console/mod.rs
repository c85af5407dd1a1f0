//! The web console. Pages are rendered here, and read and write only through a `Caller`.
//!
//! Each module imports only from those before it: `view`, `names`, `site`, `assets`, `document`, `posted`,
//! `lapsed`, `wrap`, `sign_in`, `visit`, `attention`, `frame`, `pages`.

mod assets;
mod attention;
mod document;
mod frame;
mod lapsed;
mod names;
mod pages;
mod posted;
mod sandbox;
mod settings;
mod sign_in;
mod site;
mod view;
mod visit;
mod wrap;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Router, middleware};
use pages::{
    action, bank, budgets, chat, doubt, effects, inbox, mailed, outage, overview, playground,
    thread, threads,
};

use crate::SetupError;
use crate::app::App;

pub use sandbox::Sandbox;
pub use settings::Oidc;

/// Plain text for Slack and mail, written as the pages write it.
pub(crate) mod plain {
    pub(crate) use super::site::fingerprint;
    pub(crate) use super::view::text::{clip, count, escaped_json, figure, flat, label};
    pub(crate) use super::view::time::utc;
    pub(crate) use super::view::value::{in_cents, in_one_line};
}

pub(crate) fn routes(app: &App) -> Result<Router<App>, SetupError> {
    let mut pages = Router::new()
        .route("/", get(inbox::home))
        .route("/requests/{id}", get(inbox::one))
        .route("/requests/{id}/answer", post(inbox::answer))
        .route(
            "/mail/{id}/{secret}",
            get(mailed::page).post(mailed::answer),
        )
        .route("/actions/{id}/cancel", post(action::cancel))
        .route("/actions/{id}/retry", post(action::retry))
        .route("/doubt", get(doubt::page))
        .route("/doubt/all", get(outage::page))
        .route("/doubt/look-up", post(outage::look_up))
        .route("/doubt/settle", post(outage::settle))
        .route("/hold", post(doubt::hold))
        .route("/effects", get(effects::list))
        .route("/effects/{id}", get(effects::one))
        .route("/effects/{id}/acknowledge", post(effects::acknowledge))
        .route("/effects/{id}/release", post(effects::release))
        .route("/effects/{id}/undo", post(effects::undo))
        .route("/budgets", get(budgets::list))
        .route("/threads", get(threads::list))
        .route("/threads/{id}", get(thread::page))
        .route("/threads/{id}/stream", get(chat::stream))
        .route("/threads/{id}/resume", post(thread::resume))
        .route("/threads/{id}/cancel", post(thread::cancel))
        .route(
            "/playground",
            get(playground::fresh).post(playground::start),
        )
        .route(
            "/playground/{id}",
            get(playground::page).post(playground::send),
        )
        .route("/overview", get(overview::page))
        .merge(sign_in::routes(app)?);
    if app.sandbox.is_some() {
        pages = pages.route("/bank", get(bank::books).post(bank::press));
    }
    let shared = (app.clone(), Arc::new(names::SeenNames::default()));
    Ok(pages
        .method_not_allowed_fallback(async || StatusCode::METHOD_NOT_ALLOWED)
        .route_layer(middleware::from_fn_with_state(shared, wrap::wrap))
        .merge(assets::routes()))
}
