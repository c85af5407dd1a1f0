//! The web console.

mod settings;

use axum::Router;

pub use settings::{Oidc, Sandbox};

use crate::app::App;

pub(crate) fn routes() -> Router<App> {
    Router::new()
}
