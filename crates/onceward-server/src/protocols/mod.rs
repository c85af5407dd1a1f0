//! The 10xGraph and AG-UI protocols, as translations over the service layer.

mod agui;
mod body;
mod conversation;
mod named;
mod run;
mod tenx;

use axum::Router;

use crate::app::App;

pub(crate) fn routes() -> Router<App> {
    tenx::routes().merge(agui::routes())
}
