//! All the effects of one kind that are in doubt, to be looked up or settled together after an outage.
//!
//! The page does not update, and its forms name each effect and request. So nothing that has come up since
//! it was shown is touched.

use std::collections::BTreeMap;
use std::str::FromStr;

use axum::response::Response;
use maud::{Markup, html};
use onceward::store::EffectQuery;
use onceward::trace::{EffectId, EffectState, RequestId, Timestamp};
use serde_json::{Value, json};

use super::asked::Asked;
use super::lists::{Filters, parsed};
use super::reconcile::CHOICES;
use crate::console::attention::Attention;
use crate::console::frame::Page;
use crate::console::posted::Form;
use crate::console::site::with_query;
use crate::console::view::parts::{Icon, empty};
use crate::console::view::text::{brief, capitalized, count, figure, label, text};
use crate::console::view::time::relative;
use crate::console::view::value::in_one_line;
use crate::console::visit::Visit;
use crate::extract::Query;
use crate::problem::{Code, Problem};
use crate::service::Result;
use crate::status::Status;

const PAGE: u32 = 400;

fn path(kind: &str) -> String {
    with_query("/doubt/all", &[("kind", kind)])
}

/// The effects in doubt by kind, each with a link to its page here.
pub(super) async fn by_kind(visit: &Visit, attention: &Attention) -> Result<Markup> {
    let mut kinds = BTreeMap::<String, (u64, Timestamp)>::new();
    for doubts in visit.caller.doubts().await? {
        kinds.insert(doubts.kind, (doubts.count, doubts.since));
    }
    let now = attention.overview.now;
    for effect in attention.overdue() {
        let sent = effect.events().next().map_or(now, |first| first.time);
        let kind = effect.intent().action.kind.clone();
        let (number, since) = kinds.entry(kind).or_insert((0, sent));
        *number += 1;
        *since = sent.min(*since);
    }
    Ok(html! {
        @if !kinds.is_empty() {
            div #kinds .card.flush { table {
                caption { h2 { "In doubt, by kind" } }
                thead { tr { th { "Kind" } th.number { "Effects" } th { "The oldest was sent" } th { "Together" } } }
                tbody { @for (kind, (number, since)) in &kinds {
                    tr {
                        td { b { (brief(&label(kind), 200)) } }
                        td.number data-label="Effects" { (figure(*number)) }
                        td.soft data-label="the oldest" { (relative(*since, now)) }
                        td { a href=(visit.url(&path(kind))) { "Look up or settle all" } }
                    }
                } }
            } }
        }
    })
}

struct Entry {
    effect: EffectId,
    /// Its open request, if the visitor may answer that.
    request: Option<RequestId>,
    row: Markup,
}

async fn entry(visit: &Visit, id: EffectId) -> Result<Option<Entry>> {
    let (effect, thread) = match visit.caller.effect(id).await {
        Err(problem) if matches!(problem.code, Code::NotFound | Code::Internal) => return Ok(None),
        read => read?,
    };
    if !effect.state().is_open() {
        return Ok(None);
    }
    let requests = thread.requests();
    let request = requests.iter().find(|request| request.effect() == Some(id));
    let request = request.filter(|request| Asked::new(visit, request, &thread).needs_me());
    let intent = effect.intent();
    let args = intent.action.args.as_object().map(in_one_line);
    let row = html! {
        tr {
            td {
                div.row.pick {
                    @if let Some(request) = request {
                        input type="checkbox" name=(format!("request-{}", request.id())) checked aria-label="Settle this one";
                    }
                    a href=(visit.url(&format!("/effects/{id}"))) { (brief(&intent.action.key, 100)) }
                }
            }
            td { (brief(&args.unwrap_or_default(), 200)) }
            td { code { (intent.idempotency_key()) } }
            td { (Status::of_effect(&effect, &thread, &visit.caller.view(&thread))) }
        }
    };
    Ok(Some(Entry {
        effect: id,
        request: request.map(|request| request.id()),
        row,
    }))
}

pub(in crate::console) async fn page(
    visit: Visit,
    Query(filters): Query<Filters>,
) -> Result<Response> {
    let kind = &filters.kind;
    let attention = Attention::read(&visit).await?;
    if kind.is_empty() || kind.contains(char::is_control) {
        return Ok(visit.redirect("/doubt"));
    }
    let query = EffectQuery::new().state(EffectState::InDoubt).kind(kind);
    let query = query.after(parsed("after", &filters.after)?).limit(PAGE);
    let rows = visit.caller.effects(query).await?;
    let mut ids: Vec<_> = rows.items.iter().map(|row| row.id).collect();
    for effect in attention.overdue() {
        if filters.after.is_empty() && effect.intent().action.kind == *kind {
            ids.push(effect.id());
        }
    }
    let mut entries = Vec::new();
    for id in ids {
        entries.extend(entry(&visit, id).await?);
    }
    let content = html! {
        div #head .stack.tight {
            h1 { "In doubt: " (text(&label(kind))) }
            p.soft { "This list does not update. What you do here touches only the effects that it shows." }
        }
        @if entries.is_empty() {
            (empty(Icon::Check, "None is in doubt here", html! { a href=(visit.url("/doubt")) { "See all that are in doubt" } }))
        } @else {
            (look_up_form(&visit, kind, &entries))
            (settle_form(&visit, kind, &entries))
        }
        (filters.pager(&visit, "/doubt/all", rows.next))
    };
    show(&visit, content).await
}

async fn show(visit: &Visit, content: Markup) -> Result<Response> {
    let mut page = Page::new(visit, "/doubt", "In doubt");
    page.live = None;
    page.render(visit, content).await
}

fn look_up_form(visit: &Visit, kind: &str, entries: &[Entry]) -> Markup {
    let action = with_query("/doubt/look-up", &[("kind", kind), ("back", &path(kind))]);
    let fields = html! {
        @for entry in entries { input type="hidden" name=(format!("effect-{}", entry.effect)); }
        p { "If the service is back, let recovery run now. It sends again only what its declared guarantee allows." }
        button.primary { "Look up " (count(entries.len() as u64, "effect", "effects")) }
    };
    visit.deciding_form(&action, "card row apart", fields)
}

fn settle_form(visit: &Visit, kind: &str, entries: &[Entry]) -> Markup {
    let action = with_query("/doubt/settle", &[("kind", kind), ("back", &path(kind))]);
    let fields = html! {
        div.card.flush { table {
            thead { tr { th { "Key" } th { "Arguments" } th { "Key at the service" } th { "State" } } }
            tbody { @for entry in entries { (entry.row) } }
        } }
        @if entries.iter().any(|entry| entry.request.is_some()) {
            div.card.sheet.stack.tight {
                fieldset {
                    legend { h3 { "What does the service show for each one that is ticked?" } }
                    div.choices {
                        @for (outcome, title, consequence) in CHOICES {
                            label.choice {
                                input type="radio" name="decision" value=(outcome) required;
                                b { (title) } span { (consequence) }
                            }
                        }
                    }
                }
                div.inline-form {
                    div.field {
                        label for="reason" { "What you saw " span.soft { "(only staff can read it)" } }
                        input #reason name="reason" maxlength="4000" autocomplete="off";
                    }
                    button.danger { "Settle the ticked effects" }
                }
            }
        } @else {
            p.notice.info { "None of these waits for your decision." }
        }
    };
    visit.deciding_form(&action, "stack", fields)
}

/// The ids in the names of a form's fields.
fn named<Id: FromStr>(visit: &Visit, form: &Form, prefix: &str) -> Result<Vec<Id>> {
    if !visit.caller.is_operator() {
        return Err(Problem::new(
            Code::NotFound,
            "only an operator sees effects in doubt",
        ));
    }
    let invalid = |detail: &str| Problem::new(Code::InvalidBody, detail);
    let mut ids = Vec::new();
    for id in form.0.keys().filter_map(|name| name.strip_prefix(prefix)) {
        let id = id.parse();
        ids.push(id.map_err(|_| invalid("the form has an id that is not valid"))?);
    }
    if ids.is_empty() {
        return Err(invalid("no effect was ticked, so nothing was changed"));
    }
    Ok(ids)
}

pub(in crate::console) async fn look_up(
    visit: Visit,
    Query(filters): Query<Filters>,
    form: Form,
) -> Result<Response> {
    let ids = named::<EffectId>(&visit, &form, "effect-")?;
    let results = visit.caller.look_up_all(&ids).await?;
    let paths = ids.iter().map(|id| format!("/effects/{id}")).collect();
    report(
        &visit,
        &filters.kind,
        "Recovery has begun for",
        paths,
        results,
    )
    .await
}

pub(in crate::console) async fn settle(
    visit: Visit,
    Query(filters): Query<Filters>,
    form: Form,
) -> Result<Response> {
    let ids = named::<RequestId>(&visit, &form, "request-")?;
    let outcome = form.get("decision");
    if CHOICES.iter().all(|(known, ..)| *known != outcome) {
        return Err(Problem::new(Code::InvalidAnswer, "pick one of the choices"));
    }
    let mut answer = json!({"outcome": outcome});
    let reason = form.get("reason").trim();
    if !reason.is_empty() {
        answer["reason"] = Value::from(reason);
    }
    let results = visit.caller.answer_all(&ids, answer).await?;
    let paths = ids.iter().map(|id| format!("/requests/{id}")).collect();
    report(
        &visit,
        &filters.kind,
        "Your decision is recorded for",
        paths,
        results,
    )
    .await
}

/// `paths` has the page of each thing that `results` is about.
async fn report(
    visit: &Visit,
    kind: &str,
    words: &str,
    paths: Vec<String>,
    results: Vec<Result<()>>,
) -> Result<Response> {
    let total = results.len();
    let all = paths.into_iter().zip(results);
    let left: Vec<_> = all
        .filter_map(|(path, result)| Some((path, result.err()?.detail)))
        .collect();
    let content = html! {
        h1 { "In doubt: " (text(&label(kind))) }
        p.notice.(if left.is_empty() { "good" } else { "warn" }) role="status" {
            b { (words) " " (total - left.len()) " of " (count(total as u64, "effect", "effects")) "." }
        }
        @if !left.is_empty() {
            section.card.stack.tight {
                h2 { "Left as they were" }
                @for (path, detail) in left {
                    p { (brief(&capitalized(detail), 300)) ". " a href=(visit.url(&path)) { "Open it" } }
                }
            }
        }
        div { a.button href=(visit.url(&path(kind))) { "See what is still in doubt" } }
    };
    show(visit, content).await
}
