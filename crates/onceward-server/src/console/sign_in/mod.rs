//! Signing in, by a token or at an OIDC provider, and signing out.

mod oidc;
pub(super) mod session;

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use maud::html;
use serde::Deserialize;

use self::oidc::{Flow, Provider};
use self::session::Seal;
use super::document;
use super::lapsed::Lapsed;
use super::posted::Form;
use super::site::{SESSION_COOKIE, Site, own_path, with_query};
use super::view::time::now;
use crate::SetupError;
use crate::app::App;
use crate::extract::Query;
use crate::problem::{Code, Problem};
use crate::service::Result;

const FLOW_COOKIE: &str = "onceward-sign-in";
const FLOW_LIFETIME: Duration = Duration::from_mins(15);

type WithSite = Extension<Arc<Site>>;
type WithProvider = Extension<Arc<Provider>>;

pub(super) fn routes(app: &App) -> std::result::Result<Router<App>, SetupError> {
    let mut routes = Router::new()
        .route("/sign-in", get(page).post(by_token))
        .route("/sign-out", post(sign_out));
    if app.auth.link_command.is_some() {
        routes = routes.route("/sign-in/link", get(by_link));
    }
    let Some(oidc) = &app.auth.oidc else {
        return Ok(routes);
    };
    let provider = Extension(Arc::new(Provider::new(app, oidc)?));
    let flow = Router::new()
        .route("/sign-in/oidc", get(leave))
        .route("/sign-in/callback", get(come_back));
    Ok(routes.merge(flow.route_layer(provider)))
}

#[derive(Deserialize)]
struct Wanted {
    #[serde(default)]
    next: String,
}

async fn page(Extension(site): WithSite, Query(wanted): Query<Wanted>) -> Response {
    if site.app.auth.is_dev() {
        site.redirect("/")
    } else {
        door(&site, &wanted.next, None)
    }
}

fn door(site: &Site, next: &str, refusal: Option<&Problem>) -> Response {
    let auth = &site.app.auth;
    let to = |path| with_query(path, &[("next", next)]);
    let has_provider = auth.oidc.is_some();
    let content = html! {
        div #door .stack {
            @if let Some(problem) = refusal {
                (document::refusal(&problem.detail))
            } @else if Lapsed::of(site).is_some() {
                (Lapsed::notice("Sign in, and send your form again."))
            }
            @if has_provider {
                a.button.primary href=(site.url(&to("/sign-in/oidc"))) { "Use your company account" }
            }
            @if let Some(command) = auth.link_command {
                p { "Run " code { (command) } " in a terminal, and open the link that it prints." }
                p { "Do this yourself. An agent that gets the link can approve its own calls." }
            } @else if auth.takes_tokens() {
                (site.form(&to("/sign-in"), "stack", html! {
                    div.field {
                        label for="token" {
                            @if has_provider { "Or use an access token" } @else { "Access token" }
                        }
                        input #token type="password" name="token" required autofocus[!has_provider] autocomplete="current-password";
                    }
                    button.primary[!has_provider] { "Sign in" }
                }))
            } @else if !has_provider {
                p { "This console has no sign-in of its own. Sign in to the application that it is part of." }
                a.button href=(site.url(own_path(next))) { "Try again" }
            }
        }
    };
    document::door(
        site,
        refusal.map_or(StatusCode::OK, Problem::status),
        "Sign in",
        content,
    )
}

fn enter(site: &Site, session: Result<String>, next: &str) -> Response {
    match session {
        Ok(session) => {
            let mut response = site.redirect(own_path(next));
            site.set_cookie(
                &mut response,
                SESSION_COOKIE,
                &session,
                Some(session::LIFETIME.as_secs()),
            );
            response
        }
        Err(problem) => door(site, next, Some(&problem)),
    }
}

async fn by_token(
    Extension(site): WithSite,
    Query(wanted): Query<Wanted>,
    form: Result<Form>,
) -> Response {
    match form {
        Ok(form) => {
            let session = session::of_token(&site.app, form.get("token").trim()).await;
            enter(&site, session, &wanted.next)
        }
        Err(problem) => go_on_or_refuse(&site, &wanted.next, &problem).await,
    }
}

/// A sign-in in another tab puts this one out of date. The person is then signed in already.
async fn go_on_or_refuse(site: &Site, next: &str, problem: &Problem) -> Response {
    if let Some(cookie) = site.cookie(SESSION_COOKIE)
        && session::open(&site.app, cookie).await.is_ok()
    {
        return site.redirect(own_path(next));
    }
    door(site, next, Some(problem))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Link {
    token: String,
}

async fn by_link(Extension(site): WithSite, Query(link): Query<Link>) -> Response {
    enter(&site, session::of_token(&site.app, &link.token).await, "/")
}

async fn sign_out(Extension(site): WithSite, _: Form) -> Response {
    let mut response = site.redirect("/sign-in");
    site.set_cookie(&mut response, SESSION_COOKIE, "", Some(0));
    response
}

async fn leave(
    Extension(site): WithSite,
    Extension(provider): WithProvider,
    Query(wanted): Query<Wanted>,
) -> Response {
    match provider.begin(own_path(&wanted.next)).await {
        Ok((url, flow)) => {
            let sealed = Seal::of(&provider.oidc, "flow").close(&flow, now() + FLOW_LIFETIME);
            let mut response = Redirect::to(url.as_str()).into_response();
            site.set_cookie(
                &mut response,
                FLOW_COOKIE,
                &sealed,
                Some(FLOW_LIFETIME.as_secs()),
            );
            response
        }
        Err(problem) => door(&site, &wanted.next, Some(&problem)),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Callback {
    state: String,
    code: String,
    error: Option<String>,
}

async fn come_back(
    Extension(site): WithSite,
    Extension(provider): WithProvider,
    Query(callback): Query<Callback>,
) -> Response {
    let flow = site
        .cookie(FLOW_COOKIE)
        .and_then(|sealed| Seal::of(&provider.oidc, "flow").open::<Flow>(sealed));
    let Some(flow) = flow.filter(|flow| flow.state == callback.state) else {
        let detail = "this sign-in took too long, or began in another window or at another address. Try again";
        return go_on_or_refuse(&site, "", &Problem::new(Code::Forbidden, detail)).await;
    };
    let person = match callback.error {
        Some(error) => Err(Problem::new(
            Code::Forbidden,
            format!("the provider did not let you in ({error:.100})"),
        )),
        None => provider.finish(&flow, &callback.code).await,
    };
    let mut response = enter(
        &site,
        person.and_then(|person| session::of_person(&provider.oidc, &person)),
        &flow.next,
    );
    site.set_cookie(&mut response, FLOW_COOKIE, "", Some(0));
    response
}
