//! What an operator is woken for: effects in doubt, alarms, and the hold switch.

use axum::response::Response;
use maud::{Markup, html};
use onceward::store::{EffectQuery, RequestQuery};
use onceward::trace::{EffectId, EffectState, RequestKind, RequestState, Timestamp};
use serde::Deserialize;

use super::lists::{parsed, split};
use crate::console::frame::Page;
use crate::console::posted::Form;
use crate::console::view::parts::{Icon, Tone, badge, empty};
use crate::console::view::text::brief;
use crate::console::view::time::relative;
use crate::console::visit::Visit;
use crate::extract::Query;
use crate::problem::{Code, Problem};
use crate::service::Result;

const LISTED: u32 = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(in crate::console) struct Params {
    /// The effect that the visitor picked.
    at: String,
    /// The effect that the page showed at first, so that an update never swaps it for another.
    pin: String,
}

struct Item {
    id: EffectId,
    title: String,
    since: Timestamp,
    status: (Tone, &'static str),
}

/// Those that wait for a person, those that recovery still works on, and then alarms. The flag says
/// that there are more.
async fn items(visit: &Visit) -> Result<(Vec<Item>, bool)> {
    let caller = &visit.caller;
    let effects = EffectQuery::new().limit(LISTED);
    let alarms = caller.alarms(effects.clone()).await?;
    let (asking, in_doubt) = tokio::try_join!(
        caller.requests(
            RequestQuery::new()
                .state(RequestState::Open)
                .kind(RequestKind::Reconcile)
                .limit(LISTED)
        ),
        caller.effects(effects.state(EffectState::InDoubt)),
    )?;
    let mut items = Vec::new();
    for effect in asking
        .items
        .iter()
        .filter_map(|(request, thread)| thread.effect(request.effect()?))
    {
        let title = effect.intent().action.key.clone();
        let since = effect.attempts()[0].time;
        items.push(Item {
            id: effect.id(),
            title,
            since,
            status: (Tone::Warn, "Needs a decision"),
        });
    }
    let recovering = in_doubt
        .items
        .iter()
        .rev()
        .map(|row| (row, (Tone::Info, "Recovering")));
    for (row, status) in
        recovering.chain(alarms.items.iter().map(|row| (row, (Tone::Bad, "Alarm"))))
    {
        if items.iter().all(|item| item.id != row.id) {
            let title = row.key.clone().unwrap_or_else(|| row.kind.clone());
            items.push(Item {
                id: row.id,
                title,
                since: row.created_at,
                status,
            });
        }
    }
    Ok((
        items,
        asking.next.or(in_doubt.next).or(alarms.next).is_some(),
    ))
}

pub(in crate::console) async fn page(
    visit: Visit,
    Query(params): Query<Params>,
) -> Result<Response> {
    let (items, has_more) = items(&visit).await?;
    let (holds, overview) = tokio::try_join!(visit.caller.holds(), visit.caller.overview())?;
    let picked: Option<EffectId> = parsed("at", &params.at)?;
    let current = picked
        .or(parsed("pin", &params.pin)?)
        .or(items.first().map(|item| item.id));
    let live = current.map_or("/doubt".to_owned(), |id| {
        format!(
            "/doubt?{}={id}",
            if picked.is_some() { "at" } else { "pin" }
        )
    });
    let queue = html! {
        @if items.is_empty() { p.pager.soft { "Nothing is in doubt now." } }
        ul {
            @for item in &items {
                li id=(format!("queued-{}", item.id)) {
                    a href=(visit.url(&format!("/doubt?at={}", item.id))) aria-current=[(Some(item.id) == current).then_some("true")] {
                        b.clamp { (brief(&item.title, 200)) }
                        span.meta { (badge(item.status)) (relative(item.since, overview.now)) }
                    }
                }
            }
        }
        @if has_more { p.pager { a href=(visit.url("/effects?state=in_doubt")) { "More under Effects" } } }
    };
    let content = html! {
        div #head .head { h1 { "In doubt" } (switch(&visit, holds.iter().any(|hold| hold.tenant.is_some()))) }
        @if let Some(id) = current {
            (split(queue, &visit.url("/doubt"), super::effects::sheet(&visit, id, &live).await?, picked.is_some()))
        } @else {
            (empty(Icon::Check, "Nothing is in doubt", "When nobody knows whether a service did an action, or a report contradicts the record, the evidence shows up here."))
        }
    };
    Page {
        live: Some(&live),
        ..Page::new(&visit, "/doubt", "In doubt")
    }
    .render(&visit, content)
    .await
}

/// Each position is a form of its own, so that an update cannot turn one button into the other.
fn switch(visit: &Visit, is_held: bool) -> Markup {
    let (position, hint, button) = match is_held {
        true => (
            "off",
            "Held effects go out as soon as you lift it.",
            "Lift the hold",
        ),
        false => (
            "on",
            "The emergency stop. Approvals and look-ups go on.",
            "Hold all sending",
        ),
    };
    html! {
        div id=(format!("switch-{position}")) {
            (visit.deciding_form("/hold", "row", html! {
                span.soft.small { (hint) }
                button.danger[!is_held] name="hold" value=(position) { (button) }
            }))
        }
    }
}

pub(in crate::console) async fn hold(visit: Visit, form: Form) -> Result<Response> {
    match form.get("hold") {
        "on" => visit.caller.hold().await?,
        "off" => visit.caller.unhold().await?,
        _ => {
            return Err(Problem::new(
                Code::InvalidBody,
                "the hold is either on or off",
            ));
        }
    }
    Ok(visit.redirect("/doubt"))
}
