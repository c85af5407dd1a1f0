//! A form that was posted after its sign-in had ended. A cookie carries it through the next sign-in, so that
//! its page can show it again. Nothing ever sends it by itself.

use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use maud::{Markup, html};

use super::posted::Form;
use super::site::{Site, with_query};
use super::view::form::Typed;

const COOKIE: &str = "onceward-unsent";
const LIFETIME_SECONDS: u64 = 3600;
/// Browsers drop a cookie of more than 4,096 bytes. The page's script keeps longer text.
const MAX_COOKIE_BYTES: usize = 3900;

pub(super) struct Lapsed {
    /// The path of its page.
    page: String,
    pub(super) form: Form,
}

impl Lapsed {
    /// Leads to the sign-in, and from there back to the form's page.
    pub(super) fn keep(site: &Site, body: &str) -> Response {
        let back = site.way_back();
        let page = back.split('?').next().unwrap_or_default();
        let pairs = form_urlencoded::parse(body.as_bytes()).filter(|(name, _)| name != "csrf");
        let fields: Typed = pairs
            .map(|(name, text)| (name.into_owned(), text.replace("\r\n", "\n")))
            .collect();
        let encode =
            |fields: &Typed| URL_SAFE_NO_PAD.encode(serde_json::json!([page, fields]).to_string());
        let mut cookie = encode(&fields);
        if cookie.len() > MAX_COOKIE_BYTES {
            cookie = encode(&Typed::default());
        }
        let mut response = site.redirect(&with_query("/sign-in", &[("next", &back)]));
        site.set_cookie(&mut response, COOKIE, &cookie, Some(LIFETIME_SECONDS));
        response
    }

    pub(super) fn of(site: &Site) -> Option<Self> {
        let json = URL_SAFE_NO_PAD.decode(site.cookie(COOKIE)?).ok()?;
        let (page, fields) = serde_json::from_slice(&json).ok()?;
        Some(Self {
            page,
            form: Form(fields),
        })
    }

    /// The one that belongs on the page that is asked for.
    pub(super) fn here(site: &Site) -> Option<Self> {
        Self::of(site).filter(|lapsed| site.here.split('?').next() == Some(&lapsed.page))
    }

    pub(super) fn forget(site: &Site, response: &mut Response) {
        site.set_cookie(response, COOKIE, "", Some(0));
    }

    pub(super) fn notice(what_next: &str) -> Markup {
        html! {
            p #refusal .notice.warn role="alert" data-keep {
                b { "Not recorded. " } "Your sign-in had ended. " (what_next)
            }
        }
    }
}
