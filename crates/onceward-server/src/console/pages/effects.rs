//! The list of effects, and one effect's own page.

use axum::response::Response;
use futures_util::{StreamExt, TryStreamExt, stream};
use maud::{Markup, html};
use onceward::store::{Cursor, EffectQuery, EffectRow};
use onceward::trace::{Body, EffectId, EffectRecord, EffectState};

use super::effect::{audit_values, with_controls};
use super::links::{effect_name, relation};
use super::lists::{Back, Filters, parsed};
use super::search::{Content, INDEXED, SCANNED, Search, is_made_up, keep_distinct};
use crate::console::frame::Page;
use crate::console::posted::Form;
use crate::console::view::input::input_text;
use crate::console::view::parts::{Icon, empty, filter, section};
use crate::console::view::text::{brief, clip, label, text};
use crate::console::view::time::{exact, now, relative};
use crate::console::view::value::in_one_line;
use crate::console::visit::Visit;
use crate::extract::{Id, Query};
use crate::problem::{Code, Problem};
use crate::service::Result;
use crate::status::Status;

const STATES: [EffectState; 7] = {
    use EffectState::{Done, Failed, InDoubt, Pending, Refused, Released, Sending};
    [InDoubt, Sending, Pending, Done, Refused, Failed, Released]
};
const READS_AT_ONCE: usize = 4;
/// How much of an effect's arguments a search reads.
const SEARCHED_CHARS: usize = 4000;

/// A row, with what only its thread tells.
pub(super) struct Listed {
    pub(super) row: EffectRow,
    pub(super) status: Status,
    /// Such as `A follow-up of refund`.
    relation: Option<String>,
    summary: String,
    args: String,
}

impl Listed {
    pub(super) async fn all(visit: &Visit, rows: Vec<EffectRow>) -> Result<Vec<Self>> {
        let reads: Vec<_> = rows.into_iter().map(|row| Self::read(visit, row)).collect();
        stream::iter(reads)
            .buffered(READS_AT_ONCE)
            .try_collect()
            .await
    }

    async fn read(visit: &Visit, row: EffectRow) -> Result<Self> {
        let mut listed = Self {
            status: Status::of_row(&row),
            row,
            relation: None,
            summary: String::new(),
            args: String::new(),
        };
        let (effect, thread) = match visit.caller.effect(listed.row.id).await {
            Err(problem) if matches!(problem.code, Code::NotFound | Code::Internal) => {
                return Ok(listed);
            }
            read => read?,
        };
        let view = visit.caller.view(&thread);
        listed.status = Status::of_effect(&effect, &thread, &view);
        listed.relation = relation(&effect, &thread)
            .map(|(words, other)| format!("{words} {}", other.intent().action.kind));
        let first = effect.events().next().filter(|_| view.is_full());
        if let Some(Body::EffectIntent(intent)) = first.map(|event| &event.body) {
            let args = &intent.action.args;
            listed.summary = args.as_object().map(in_one_line).unwrap_or_default();
            listed.args = clip(&args.to_string(), SEARCHED_CHARS);
        }
        Ok(listed)
    }

    pub(super) fn name(&self) -> Markup {
        effect_name(&self.row.kind, self.row.key.as_deref().unwrap_or_default())
    }

    fn content(&self, search: &Search, named: &[EffectId]) -> Content {
        let row = &self.row;
        let mut content = Content::default();
        // A receipt has only the hash of its key, which the store has matched.
        if named.contains(&row.id) {
            content.id(search.whole());
        }
        content.id(row.id);
        content.id(row.id.thread());
        content.id(row.idempotency_key());
        content.key(row.key.as_deref().unwrap_or_default());
        for person in row.owner.iter().chain(&row.approvers) {
            content.name(person);
        }
        for value in row.audit.values() {
            content.name(&input_text(value));
        }
        for words in [&row.kind, &self.summary, &self.args] {
            content.words(words);
        }
        content
    }
}

async fn find(visit: &Visit, filters: &Filters) -> Result<(Vec<Listed>, Option<Cursor>)> {
    let search = filters.search()?;
    let only_alarms = filters.state == "alarm";
    let state = parsed::<EffectState>("state", if only_alarms { "" } else { &filters.state })?;
    let mut query = EffectQuery::new().after(parsed("after", &filters.after)?);
    if only_alarms {
        query = query.alarm(true);
    }
    if let Some(state) = state {
        query = query.state(state);
    }
    if !search.is_empty() {
        query = query.limit(SCANNED);
    }
    let page = visit.caller.effects(query).await?;
    let mut rows = page.items;
    let mut named = Vec::new();
    if !search.is_empty() && filters.after.is_empty() {
        let exact = search.named_effects(visit).await?;
        named.extend(exact.iter().map(|row| row.id));
        rows.extend(exact);
        rows.extend(search.similar_effects(visit).await?);
        for thread in search.named_threads(visit).await? {
            let of_thread = EffectQuery::new().thread(thread).limit(INDEXED);
            rows.extend(visit.caller.effects(of_thread).await?.items);
        }
        keep_distinct(&mut rows, |row| row.id);
        rows.retain(|row| (row.alarm || !only_alarms) && state.is_none_or(|it| it == row.state));
    }
    let listed = Listed::all(visit, rows).await?;
    let found = search.rank(listed, |one| one.content(&search, &named));
    Ok((found, page.next))
}

pub(in crate::console) async fn list(
    visit: Visit,
    Query(filters): Query<Filters>,
) -> Result<Response> {
    let (found, next) = find(&visit, &filters).await?;
    let mut states = vec![("alarm", "With an alarm")];
    states.extend(STATES.map(|state| (state.as_str(), Status::of_effect_state(state).label)));
    let content = html! {
        div #head .head {
            h1 { "Effects" }
            (filters.form(&visit, "/effects", "Key, order, person or ID", filter("state", "All states", &filters.state, &states)))
        }
        @if !found.is_empty() {
            div #rows .card.flush { table.effects {
                thead {
                    tr { th { "Key" } th { "Action" } th { "State" } th { "Approved by" } th { "First sent" } }
                }
                tbody { @for listed in &found { (table_row(&visit, listed)) } }
            } }
        } @else if filters.are_set() {
            (filters.no_match(&visit, "/effects", next.is_some()))
        } @else {
            (empty(Icon::Effects, "No effects yet", "Every refund, charge or mail that an agent sends is listed here, with its outcome."))
        }
        (filters.pager(&visit, "/effects", next))
    };
    let mut page = Page::new(&visit, "/effects", "Effects");
    // A search reads too much to be repeated every few seconds.
    page.live = page.live.filter(|_| filters.q.is_empty());
    page.render(&visit, content).await
}

fn table_row(visit: &Visit, listed: &Listed) -> Markup {
    let row = &listed.row;
    let key = match row.key.as_deref() {
        None => "Receipt of a deleted thread",
        Some(key) if is_made_up(key) => "No business key",
        Some(key) => key,
    };
    html! {
        tr id=(format!("row-{}", row.id)) {
            td { a.clamp href=(visit.url(&format!("/effects/{}", row.id))) { (brief(key, 200)) } }
            td.wide {
                (brief(&label(&row.kind), 200))
                div.soft.small.clamp { (brief(listed.relation.as_ref().unwrap_or(&listed.summary), 120)) }
            }
            td { (listed.status) }
            td data-label="by" { (visit.people(&row.approvers)) }
            td.soft { (relative(row.created_at, now().max(row.created_at))) }
        }
    }
}

/// The other effects that have had this one's key. After an alarm, one of them may be a second payment.
async fn same_key(visit: &Visit, effect: &EffectRecord) -> Result<Markup> {
    if !visit.sees_effects() {
        return Ok(html! {});
    }
    let action = &effect.intent().action;
    let query = EffectQuery::new().kind(&action.kind).key(&action.key);
    let mut rows = visit.caller.effects(query).await?.items;
    rows.retain(|row| row.id != effect.id());
    let others = Listed::all(visit, rows).await?;
    let is_done = |other: &Listed| other.row.state == EffectState::Done;
    let list = html! {
        @if effect.has_open_alarm() && others.iter().any(is_done) {
            p { b { "Another effect with this key is done, so it may have happened twice." } }
        }
        @for other in &others {
            p.aside {
                (other.status)
                a href=(visit.url(&format!("/effects/{}", other.row.id))) { (other.name()) }
                span { "first sent " (exact(other.row.created_at, now())) }
            }
        }
    };
    Ok(
        html! { @if !others.is_empty() { div #same-key { (section("Other effects with this key", list)) } } },
    )
}

/// The evidence, or only the effect's row if its thread is deleted or is not the visitor's to see.
pub(super) async fn sheet(visit: &Visit, id: EffectId, back: &str) -> Result<Markup> {
    let thread = match visit.caller.thread(id.thread()).await {
        Err(problem) if problem.code == Code::NotFound => {
            return Ok(receipt(visit, &visit.caller.receipt(id).await?));
        }
        read => read?,
    };
    let effect = thread
        .effect(id)
        .ok_or_else(|| Problem::not_found("effect"))?;
    let undo = thread.undo_of(&effect).await.ok();
    let same_key = same_key(visit, &effect).await?;
    Ok(with_controls(
        visit,
        &effect,
        &thread,
        back,
        undo.as_deref(),
        &same_key,
    ))
}

fn receipt(visit: &Visit, row: &EffectRow) -> Markup {
    html! {
        article.card.sheet.stack id=(format!("effect-{}", row.id)) {
            div.row { h2 { (text(&label(&row.kind))) } (Status::of_row(row)) }
            @if row.key.is_none() {
                p.soft {
                    "Its thread was deleted. "
                    @if row.state == EffectState::Done {
                        "This receipt keeps its key taken."
                    } @else {
                        "This receipt does not keep its key: the action can be done anew."
                    }
                }
            }
            dl.fields {
                @match &row.key {
                    Some(key) => {
                        dt { "Key" } dd { (text(key)) }
                    },
                    None => {
                        dt { "Hash of the key" } dd { code { (row.key_hash()) } }
                    }
                }
                dt { "Key at the service" } dd { code { (row.idempotency_key()) } }
                dt { "Hash of the arguments" } dd { code { (row.args_hash) } }
                @if let Some(owner) = &row.owner { dt { "For" } dd { (visit.person(owner)) } }
                @if !row.approvers.is_empty() { dt { "Approved by" } dd { (visit.people(&row.approvers)) } }
                dt { "First sent" } dd { (exact(row.created_at, now())) }
            }
            (audit_values(row.audit.clone()))
        }
    }
}

pub(in crate::console) async fn one(visit: Visit, Id(id): Id<EffectId>) -> Result<Response> {
    let content = html! { h1 { "Effect" } (sheet(&visit, id, &format!("/effects/{id}")).await?) };
    Page::new(&visit, "/effects", "Effect")
        .render(&visit, content)
        .await
}

pub(in crate::console) async fn release(
    visit: Visit,
    Id(id): Id<EffectId>,
    Query(back): Query<Back>,
    form: Form,
) -> Result<Response> {
    visit.caller.release(id, form.get("reason").trim()).await?;
    Ok(back.follow(&visit))
}

pub(in crate::console) async fn undo(
    visit: Visit,
    Id(id): Id<EffectId>,
    Query(back): Query<Back>,
    form: Form,
) -> Result<Response> {
    visit.caller.undo(id, form.get("reason").trim()).await?;
    Ok(back.follow(&visit))
}

pub(in crate::console) async fn acknowledge(
    visit: Visit,
    Id(id): Id<EffectId>,
    Query(back): Query<Back>,
    form: Form,
) -> Result<Response> {
    if let Ok(seen) = form.get("alarms").parse::<usize>()
        && let Some(effect) = visit.caller.thread(id.thread()).await?.effect(id)
        && effect.alarms().count() != seen
    {
        let detail = "another alarm was raised meanwhile, so nothing was acknowledged";
        return Err(Problem::new(Code::InvalidBody, detail));
    }
    visit
        .caller
        .acknowledge(id, form.get("reason").trim())
        .await?;
    Ok(back.follow(&visit))
}
