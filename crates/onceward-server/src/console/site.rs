//! What holds for every page, signed in or not: its address, its cookies and the guard on forms.

use std::sync::Arc;

use axum::extract::{OriginalUri, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Redirect, Response};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use maud::{Markup, html};
use onceward::action::ActionId;
use reqwest::Url;
use ring::rand::{SystemRandom, generate};
use subtle::ConstantTimeEq;

use super::names::SeenNames;
use super::view::form::Typed;
use crate::app::App;
use crate::problem::{Code, Problem};

pub(super) const SESSION_COOKIE: &str = "onceward-session";
const FORM_COOKIE: &str = "onceward-form";
const MAX_FORM_FIELDS: usize = 1000;

/// One request's view of the console.
pub(super) struct Site {
    pub(super) app: App,
    pub(super) names: Arc<SeenNames>,
    /// What goes before each of the console's paths: nothing, or a prefix such as `/agents`.
    pub(super) base: String,
    /// The request's path and query, without the base.
    pub(super) here: String,
    public: Option<Url>,
    headers: HeaderMap,
    form_secret: String,
}

impl Site {
    pub(super) fn new(app: App, names: Arc<SeenNames>, request: &Request) -> Result<Self, Problem> {
        let public = app
            .public_url
            .as_deref()
            .and_then(|url| Url::parse(url).ok());
        let path = request.uri().path();
        let whole = request
            .extensions()
            .get::<OriginalUri>()
            .map_or(path, |uri| uri.path());
        // A proxy may strip a prefix, which only the public URL then tells of.
        let declared = public
            .as_ref()
            .map(Url::path)
            .filter(|prefix| *prefix != "/");
        let base = declared
            .or(whole.strip_suffix(path))
            .unwrap_or(whole)
            .trim_end_matches('/')
            .to_owned();
        let here = request
            .uri()
            .path_and_query()
            .map_or(path, |here| here.as_str())
            .to_owned();
        let mut site = Self {
            app,
            names,
            base,
            here,
            public,
            headers: request.headers().clone(),
            form_secret: String::new(),
        };
        site.form_secret = site
            .cookie(FORM_COOKIE)
            .map_or_else(random, |secret| Ok(secret.to_owned()))?;
        Ok(site)
    }

    /// The site that the layer around the pages has given a request.
    pub(super) fn of(parts: &Parts) -> Result<Arc<Self>, Problem> {
        let site = parts.extensions.get().cloned();
        site.ok_or_else(|| Problem::new(Code::Internal, "the page has no site"))
    }

    /// The address of one of the console's paths. A nested router has its home at `/agents`, not `/agents/`.
    pub(super) fn url(&self, path: &str) -> String {
        let is_home = path == "/" || path.starts_with("/?");
        if is_home && !self.base.is_empty() {
            format!("{}{}", self.base, &path[1..])
        } else {
            format!("{}{path}", self.base)
        }
    }

    pub(super) fn redirect(&self, path: &str) -> Response {
        Redirect::to(&self.url(path)).into_response()
    }

    /// The path of the page that has the form which posts here.
    pub(super) fn way_back(&self) -> String {
        let (path, query) = self.here.split_once('?').unwrap_or((&self.here, ""));
        let mut pairs = form_urlencoded::parse(query.as_bytes());
        let back = pairs.find(|(name, _)| name == "back").map(|(_, back)| back);
        let segments: Vec<_> = path.split('/').skip(1).collect();
        let page = match (&segments[..], back) {
            // Only the request's own page can show the form with its text again.
            (["requests", id, "answer"], back) => {
                let back = back.unwrap_or_default();
                with_query(&format!("/requests/{id}"), &[("back", &back)])
            }
            (_, Some(back)) => back.into_owned(),
            ([list @ ("effects" | "threads"), id, _], _) => format!("/{list}/{id}"),
            (["actions", id, _], _) => match id.parse::<ActionId>() {
                Ok(id) => format!("/threads/{}", id.thread()),
                Err(_) => "/threads".to_owned(),
            },
            (["hold" | "doubt", ..], _) => "/doubt".to_owned(),
            (["playground", ..], _) => self.here.clone(),
            _ => "/".to_owned(),
        };
        own_path(&page).to_owned()
    }

    /// Whether a browser that has been here sends this from one of the console's own pages.
    pub(super) fn is_from_own_page(&self) -> bool {
        self.cookie(FORM_COOKIE).is_some() && self.is_same_origin()
    }

    fn is_secure(&self) -> bool {
        self.public
            .as_ref()
            .is_some_and(|url| url.scheme() == "https")
    }

    /// With the prefix, no other host of the domain can set the cookie.
    fn cookie_name(&self, name: &str) -> String {
        if self.is_secure() && self.base.is_empty() {
            format!("__Host-{name}")
        } else {
            name.to_owned()
        }
    }

    pub(super) fn cookie(&self, name: &str) -> Option<&str> {
        let name = self.cookie_name(name);
        let lines = self.headers.get_all(header::COOKIE).iter();
        let pairs = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        let mut pairs = pairs.filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='));
        pairs
            .find(|(own, value)| *own == name && !value.is_empty())
            .map(|(_, value)| value)
    }

    /// With no lifetime the cookie lasts until the browser closes.
    pub(super) fn set_cookie(
        &self,
        response: &mut Response,
        name: &str,
        value: &str,
        seconds: Option<u64>,
    ) {
        let mut line = format!(
            "{}={value}; Path={}; HttpOnly; SameSite=Lax",
            self.cookie_name(name),
            self.url("/")
        );
        if let Some(seconds) = seconds {
            line += &format!("; Max-Age={seconds}");
        }
        if self.is_secure() {
            line += "; Secure";
        }
        if let Ok(line) = HeaderValue::try_from(line) {
            response.headers_mut().append(header::SET_COOKIE, line);
        }
    }

    /// Gives the browser the secret of its forms, unless it has one.
    pub(super) fn keep_form_secret(&self, response: &mut Response) {
        if self.cookie(FORM_COOKIE).is_none() {
            self.set_cookie(response, FORM_COOKIE, &self.form_secret, None);
        }
    }

    fn form_token(&self) -> String {
        fingerprint(&[
            &self.form_secret,
            self.cookie(SESSION_COOKIE).unwrap_or_default(),
        ])
    }

    /// A form that posts to one of the console's paths.
    pub(super) fn form(&self, path: &str, class: &str, fields: Markup) -> Markup {
        html! {
            form method="post" action=(self.url(path)) class=(class) {
                input type="hidden" name="csrf" value=(self.form_token());
                (fields)
            }
        }
    }

    /// A form that decides something. Neither typing nor a click that was aimed at something else sends it.
    pub(super) fn deciding_form(&self, path: &str, class: &str, fields: Markup) -> Markup {
        html! {
            form method="post" action=(self.url(path)) class=(class) data-decides {
                input type="hidden" name="csrf" value=(self.form_token());
                // Enter in a field presses a form's first button, even with no script.
                button disabled hidden {}
                (fields)
            }
        }
    }

    /// The fields of a posted form, if one of the console's own pages sent it.
    pub(super) fn read_form(&self, body: &str) -> Result<Typed, Problem> {
        let pairs = form_urlencoded::parse(body.as_bytes()).take(MAX_FORM_FIELDS + 1);
        // Browsers send every line break as CR LF.
        let pairs: Vec<_> = pairs
            .map(|(name, text)| (name.into_owned(), text.replace("\r\n", "\n")))
            .collect();
        let count = pairs.len();
        let fields: Typed = pairs.into_iter().collect();
        if count > MAX_FORM_FIELDS || fields.len() < count {
            return Err(Problem::new(
                Code::InvalidBody,
                "the form has too many fields, or one field twice",
            ));
        }
        let has_token = fields
            .get("csrf")
            .is_some_and(|given| given.as_bytes().ct_eq(self.form_token().as_bytes()).into());
        if has_token && self.is_same_origin() {
            return Ok(fields);
        }
        let detail = "the form is out of date, or came from another site. Nothing was changed. Reload the page and try again";
        Err(Problem::new(Code::ForeignOrigin, detail))
    }

    /// Cookies do not tell ports apart, so the token alone would trust every other server on this host.
    fn is_same_origin(&self) -> bool {
        let header = |name: &str| {
            self.headers
                .get(name)
                .map(|value| value.to_str().unwrap_or_default())
        };
        match (header("sec-fetch-site"), header("origin")) {
            (Some(site), _) => site == "same-origin",
            (None, Some(origin)) => {
                origin
                    .split_once("://")
                    .is_some_and(|(_, host)| Some(host) == header("host"))
                    || self
                        .public
                        .as_ref()
                        .is_some_and(|url| url.origin().ascii_serialization() == origin)
            }
            (None, None) => true,
        }
    }
}

/// The path with those of the pairs that have a value.
pub(super) fn with_query(path: &str, pairs: &[(&str, &str)]) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    let query = query
        .extend_pairs(pairs.iter().filter(|(_, value)| !value.is_empty()))
        .finish();
    match (query.is_empty(), path.contains('?')) {
        (true, _) => path.to_owned(),
        (false, has_query) => format!("{path}{}{query}", if has_query { '&' } else { '?' }),
    }
}

/// A path that came from outside, if it stays within the console, or else the home page.
pub(super) fn own_path(path: &str) -> &str {
    let is_plain = path
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"/?&=%+*_-.~:".contains(&byte));
    let route = path.split('?').next().unwrap_or_default();
    let is_own = route.starts_with('/')
        && !route.contains("//")
        && !route.contains("..")
        && !route.contains('%');
    if is_plain && is_own && path.len() <= 1000 {
        path
    } else {
        "/"
    }
}

pub(super) fn random() -> Result<String, Problem> {
    let bytes = generate::<[u8; 32]>(&SystemRandom::new());
    let bytes =
        bytes.map_err(|_| Problem::new(Code::Internal, "the system gave no random bytes"))?;
    Ok(URL_SAFE_NO_PAD.encode(bytes.expose()))
}

/// SHA-256 of the parts with a line break between them, in base64url.
pub(crate) fn fingerprint(parts: &[&str]) -> String {
    URL_SAFE_NO_PAD.encode(ring::digest::digest(
        &ring::digest::SHA256,
        parts.join("\n").as_bytes(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_from_outside_stays_within_the_console() {
        assert_eq!(own_path("/threads?q=a%20b"), "/threads?q=a%20b");
        for path in [
            "",
            "//a.example",
            "/\\a.example",
            "https://a.example",
            "/\t/a.example",
            "/../x",
            "/%2e%2e/x",
        ] {
            assert_eq!(own_path(path), "/", "{path}");
        }
    }
}
