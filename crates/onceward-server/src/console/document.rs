//! The HTML document of every page, and the pages that need no sign-in.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::assets;
use super::site::Site;
use super::view::room::PAGE_BYTES;
use super::view::text::{capitalized, flat, text};

pub(super) fn refusal(detail: &str) -> Markup {
    html! { p #refusal .notice.bad role="alert" data-keep { b { "That did not work. " } (sentence(detail)) } }
}

fn sentence(detail: &str) -> Markup {
    let sentence = format!("{}.", detail.trim_end_matches('.'));
    text(&capitalized(sentence))
}

pub(super) fn document(site: &Site, status: StatusCode, title: &str, body: Markup) -> Response {
    let asset = |name| site.url(&assets::path(name));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (flat(title)) " · Onceward" }
                link rel="icon" href=(asset("onceward.svg"));
                link rel="stylesheet" href=(asset("onceward.css"));
                script src=(asset("onceward.js")) {}
            }
            body { (body) }
        }
    };
    if page.0.len() > PAGE_BYTES {
        let detail = format!(
            "this page would be larger than {} MiB. The API and the command line show what it holds",
            PAGE_BYTES >> 20
        );
        return trouble(site, StatusCode::INTERNAL_SERVER_ERROR, &detail, None);
    }
    (status, Html(page.into_string())).into_response()
}

/// A page with one card and no navigation.
pub(super) fn door(site: &Site, status: StatusCode, title: &str, content: Markup) -> Response {
    document(
        site,
        status,
        title,
        html! { main.door { div.card.stack { (brand(site)) h1 { (title) } (content) } } },
    )
}

/// `back` is the path of the page whose form led here.
pub(super) fn trouble(
    site: &Site,
    status: StatusCode,
    detail: &str,
    back: Option<&str>,
) -> Response {
    let (title, detail) = match status {
        StatusCode::NOT_FOUND => ("Not found", detail),
        StatusCode::SERVICE_UNAVAILABLE => (
            "Not available",
            "the server cannot do this now. If you sent a decision, check whether it was recorded",
        ),
        _ => ("That did not work", detail),
    };
    let content = html! {
        p { (sentence(detail)) }
        @if let Some(back) = back.filter(|back| *back != "/") {
            a.button.primary href=(site.url(back)) { "Back to the page" }
        }
        a.button href=(site.url("/")) { "Go to the inbox" }
    };
    door(site, status, title, content)
}

pub(super) fn brand(site: &Site) -> Markup {
    html! {
        a.brand href=(site.url("/")) {
            img src=(site.url(&assets::path("onceward.svg"))) alt="" width="26" height="26"; "Onceward"
        }
    }
}
