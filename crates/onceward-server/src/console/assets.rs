//! The style sheet, the script and the icon, all built into the binary.

use std::sync::LazyLock;

use axum::Router;
use axum::http::header;
use axum::routing::get;

use super::site::fingerprint;
use crate::app::App;

const STYLES: &str = concat!(
    include_str!("assets/base.css"),
    include_str!("assets/pages.css")
);
const SCRIPT: &str = include_str!("assets/console.js");
const ICON: &str = include_str!("assets/icon.svg");

/// Part of each asset's URL, so that a new release is never drawn with an old style sheet.
static VERSION: LazyLock<String> =
    LazyLock::new(|| fingerprint(&[STYLES, SCRIPT, ICON])[..10].to_owned());

pub(super) fn path(name: &str) -> String {
    format!("/assets/{name}?v={}", *VERSION)
}

pub(super) fn routes() -> Router<App> {
    let asset = |media_type, body: &'static str| {
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CACHE_CONTROL, "max-age=3600"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        get(move || std::future::ready((headers, body)))
    };
    Router::new()
        .route(
            "/assets/onceward.css",
            asset("text/css; charset=utf-8", STYLES),
        )
        .route(
            "/assets/onceward.js",
            asset("text/javascript; charset=utf-8", SCRIPT),
        )
        .route("/assets/onceward.svg", asset("image/svg+xml", ICON))
}
