//! What an operator is woken for: effects in doubt, alarms, and the hold switch.

use axum::response::Response;
use maud::{Markup, html};
use onceward::store::EffectQuery;
use onceward::trace::{EffectId, EffectState, Timestamp};
use serde::Deserialize;

use super::effects::{self, Listed};
use super::links::effect_name;
use super::lists::{Back, parsed, split};
use super::outage;
use super::search::keep_distinct;
use crate::console::attention::{Attention, LISTED};
use crate::console::frame::Page;
use crate::console::posted::Form;
use crate::console::site::with_query;
use crate::console::view::parts::{Icon, empty};
use crate::console::view::text::count;
use crate::console::view::time::relative;
use crate::console::visit::Visit;
use crate::extract::Query;
use crate::problem::{Code, Problem};
use crate::service::Result;
use crate::status::Status;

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
    name: Markup,
    since: Timestamp,
    status: Status,
}

impl From<Listed> for Item {
    fn from(listed: Listed) -> Self {
        Self {
            id: listed.row.id,
            name: listed.name(),
            since: listed.row.created_at,
            status: listed.status,
        }
    }
}

/// Alarms, then those that wait for a person, then the others in doubt. The flag says that there are more.
async fn items(visit: &Visit, attention: &Attention) -> Result<(Vec<Item>, bool)> {
    let query = EffectQuery::new().limit(LISTED);
    let alarms = visit.caller.alarms(query.clone()).await?;
    let mut in_doubt = visit
        .caller
        .effects(query.state(EffectState::InDoubt))
        .await?;
    let has_more = attention.asks_more || in_doubt.next.is_some() || alarms.next.is_some();

    let alarms = Listed::all(visit, alarms.items).await?;
    let mut items: Vec<_> = alarms.into_iter().map(Item::from).collect();
    for (effect, thread) in &attention.asking {
        let action = &effect.intent().action;
        items.push(Item {
            id: effect.id(),
            name: effect_name(&action.kind, &action.key),
            since: effect
                .events()
                .next()
                .map_or(thread.now(), |first| first.time),
            status: Status::of_effect(effect, thread, &visit.caller.view(thread)),
        });
    }
    in_doubt
        .items
        .retain(|row| items.iter().all(|item| item.id != row.id));
    let others = Listed::all(visit, in_doubt.items).await?;
    items.extend(others.into_iter().rev().map(Item::from));
    keep_distinct(&mut items, |item| item.id);
    Ok((items, has_more))
}

pub(in crate::console) async fn page(
    visit: Visit,
    Query(params): Query<Params>,
) -> Result<Response> {
    let (attention, holds) = tokio::try_join!(Attention::read(&visit), visit.caller.holds())?;
    let (items, has_more) = items(&visit, &attention).await?;
    let overview = &attention.overview;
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
                        b.clamp { (item.name) }
                        span.meta { (item.status) (relative(item.since, overview.now)) }
                    }
                }
            }
        }
        @if has_more { p.pager { a href=(visit.url("/effects?state=in_doubt")) { "More under Effects" } } }
    };
    // They give way to alarms.
    let kinds = if attention.in_doubt() > 1 && picked.is_none() {
        outage::by_kind(&visit, &attention).await?
    } else {
        html! {}
    };
    let is_held = holds.iter().any(|hold| hold.tenant.is_some());
    let content = html! {
        div #head .head {
            div.row {
                h1 { "In doubt" }
                span.soft role="status" hidden[items.is_empty()] {
                    @if overview.alarms > 0 { (count(overview.alarms, "alarm", "alarms")) ", " }
                    (attention.in_doubt_figure()) " in doubt"
                }
            }
            (switch(&visit, is_held, if picked.is_some() { &live } else { "" }))
        }
        @if overview.alarms == 0 { (kinds) }
        @if let Some(id) = current {
            (split(queue, &visit.url("/doubt"), effects::sheet(&visit, id, &live).await?, picked.is_some()))
        } @else {
            (empty(Icon::Check, "Nothing is in doubt", "When nobody knows whether a service did an action, or a report contradicts the record, the evidence shows up here."))
        }
        @if overview.alarms > 0 { (kinds) }
    };
    Page {
        live: Some(&live),
        ..Page::new(&visit, "/doubt", "In doubt")
    }
    .render(&visit, content)
    .await
}

/// Each position is a form of its own, so that an update cannot turn one button into the other.
fn switch(visit: &Visit, is_held: bool, back: &str) -> Markup {
    let (position, hint, button) = match is_held {
        true => (
            "off",
            "Held effects go out as soon as you lift it.",
            "Lift the hold",
        ),
        false => (
            "on",
            "A hold stops new attempts. Approvals and look-ups go on.",
            "Hold all sending",
        ),
    };
    html! {
        div id=(format!("switch-{position}")) {
            (visit.deciding_form(&with_query("/hold", &[("back", back)]), "row", html! {
                span.soft.small { (hint) }
                button.danger[!is_held] name="hold" value=(position) { (button) }
            }))
        }
    }
}

pub(in crate::console) async fn hold(
    visit: Visit,
    Query(back): Query<Back>,
    form: Form,
) -> Result<Response> {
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
    Ok(back.follow_or(&visit, "/doubt"))
}
