//! What surrounds every page of a person who has signed in.

use axum::http::StatusCode;
use axum::response::Response;
use maud::{Markup, PreEscaped, html};

use super::attention::Attention;
use super::document::{brand, document, refusal};
use super::lapsed::Lapsed;
use super::posted::Refused;
use super::site::with_query;
use super::view::parts::{Icon, Tone, badge, unsent};
use super::view::text::{count, flat, text};
use super::view::time::relative;
use super::visit::Visit;
use crate::service::Result;

pub(super) struct Page<'a> {
    /// The path of its entry in the navigation.
    pub(super) section: &'a str,
    pub(super) title: &'a str,
    /// The path that gives this same page, up to date.
    pub(super) live: Option<&'a str>,
    pub(super) refused: Option<&'a Refused>,
}

impl<'a> Page<'a> {
    pub(super) fn new(visit: &'a Visit, section: &'a str, title: &'a str) -> Self {
        Self {
            section,
            title,
            live: Some(&visit.here),
            refused: None,
        }
    }

    pub(super) async fn render(self, visit: &Visit, content: Markup) -> Result<Response> {
        let mut badges = html! {};
        let mut holds = html! {};
        if visit.caller.is_operator() {
            let (attention, all) = tokio::try_join!(Attention::read(visit), visit.caller.holds())?;
            badges = doubt_badges(&attention);
            holds = html! {
                @for hold in all {
                    p.notice.bad id=(if hold.tenant.is_some() { "hold" } else { "store-hold" }) {
                        b { "Nothing is being sent. " } (visit.person(&hold.actor))
                        @if hold.tenant.is_some() {
                            " put effects on hold "
                        } @else {
                            " put the whole store on hold "
                        }
                        (relative(hold.since, attention.overview.now)) ". "
                        @if hold.tenant.is_none() { "Only " code { "onceward unhold" } " lifts that." }
                        @else if self.section != "/doubt" {
                            a href=(visit.url("/doubt")) { "Go to the switch" }
                        }
                    }
                }
            };
        }
        let is_lapsed = self.refused.is_none() && Lapsed::here(visit).is_some();
        let body = html! {
            a.skip href="#main" { "Skip to the content" }
            div #frame .frame data-live=[self.live.map(|path| visit.url(path))] {
                header.side { (brand(visit)) (navigation(visit, self.section, &badges)) (account(visit)) }
                main #main .stack tabindex="-1" {
                    @if let Some(sandbox) = &visit.app.sandbox {
                        div #switches {
                            @let path = with_query("/bank", &[("back", self.live.unwrap_or(&visit.here))]);
                            (visit.form(&path, "switches", PreEscaped(sandbox.switches())))
                        }
                    }
                    (holds)
                    @if let Some(refused) = self.refused { (refusal(&refused.problem.detail)) }
                    @if is_lapsed { (Lapsed::notice("Check this page, and send your form again.")) }
                    (content)
                }
            }
            p #offline .offline.notice.warn role="status" hidden {}
            p #hint .hint-keys.notice.info role="status" hidden {
                "To decide, press " b { "Ctrl+Enter" } " or " b { "⌘+Enter" } ", or click the button."
            }
            template #unsent-box { (unsent(html! {})) }
            (shortcuts())
        };
        let status = self
            .refused
            .map_or(StatusCode::OK, |refused| refused.problem.status());
        let mut response = document(visit, status, self.title, body);
        if is_lapsed {
            Lapsed::forget(visit, &mut response);
        }
        Ok(response)
    }
}

fn doubt_badges(attention: &Attention) -> Markup {
    let alarms = attention.overview.alarms;
    html! {
        span.counts {
            @if alarms > 0 {
                span.badge.bad title=(count(alarms, "alarm", "alarms")) {
                    span aria-hidden="true" { "! " } (alarms) span.unseen { " with an alarm" }
                }
            }
            @if attention.in_doubt() > 0 { (badge((Tone::Warn, attention.in_doubt_figure()))) }
        }
    }
}

fn navigation(visit: &Visit, section: &str, doubt_badges: &Markup) -> Markup {
    let caller = &visit.caller;
    let is_operator = visit.caller.is_operator();
    let entries = [
        ("/", "Inbox", Icon::Inbox, true),
        ("/doubt", "In doubt", Icon::Doubt, is_operator),
        ("/threads", "Threads", Icon::Threads, true),
        ("/effects", "Effects", Icon::Effects, visit.sees_effects()),
        ("/budgets", "Budgets", Icon::Budgets, is_operator),
        (
            "/playground",
            "Playground",
            Icon::Playground,
            caller.agents().next().is_some(),
        ),
        ("/overview", "Overview", Icon::Overview, is_operator),
        ("/bank", "Bank", Icon::Bank, visit.app.sandbox.is_some()),
    ];
    html! {
        nav aria-label="Pages" {
            @for (path, name, icon, _) in entries.into_iter().filter(|entry| entry.3) {
                a href=(visit.url(path)) aria-current=[(path == section).then_some("page")] {
                    (icon) (name)
                    @if path == "/doubt" { (doubt_badges) }
                }
            }
        }
    }
}

fn account(visit: &Visit) -> Markup {
    let user = &visit.caller.user;
    let roles = match user.roles() {
        _ if visit.app.auth.is_dev() => "every role, no sign-in".to_owned(),
        [] => "no role".to_owned(),
        roles => roles.join(", "),
    };
    html! {
        div.account {
            p.who {
                b title=(flat(user.id())) { (text(visit.session_name.as_deref().unwrap_or(user.id()))) }
                span.soft.clamp {
                    (text(&roles)) @if user.tenant() != "default" { " at " (text(user.tenant())) }
                }
            }
            div.row {
                button.quiet.scripted-only type="button" data-action="theme" { "Theme" }
                button.quiet.scripted-only.keys-only type="button" data-action="help" { "Keys" }
                @if visit.session_name.is_some() {
                    (visit.form("/sign-out", "", html! { button.quiet { "Sign out" } }))
                }
            }
        }
    }
}

fn shortcuts() -> Markup {
    let keys = [
        (&["a"][..], "Go to the Approve button, or to the answer"),
        (&["Ctrl+Enter"], "Decide. On a Mac, also ⌘+Enter"),
        (&["e"], "Edit, then approve"),
        (&["r"], "Reject with a reason"),
        (&["j", "k"], "Next and previous in the list"),
        (&["/"], "Search"),
        (&["Esc"], "Close an edit or a rejection"),
    ];
    html! {
        dialog #help .card aria-labelledby="help-title" {
            form.stack method="dialog" {
                h2 #help-title { "Keyboard" }
                dl.fields {
                    @for (keys, effect) in keys {
                        dt { @for key in keys { kbd { (key) } " " } } dd { (effect) }
                    }
                }
                label.option { input #shortcuts type="checkbox"; "Use these shortcuts" }
                button autofocus { "Close" }
            }
        }
    }
}
