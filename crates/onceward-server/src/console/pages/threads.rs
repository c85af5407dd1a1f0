//! The list of threads.

use axum::response::Response;
use maud::{Markup, html};
use onceward::Thread;
use onceward::action::Action;
use onceward::store::{Cursor, ThreadQuery};
use onceward::trace::{Body, Input, RequestKind, State};

use super::family::{is_background, status_of};
use super::lists::{Filters, parsed, read_all};
use super::search::{Content, SCANNED, keep_distinct};
use crate::console::frame::Page;
use crate::console::view::action::{action_title, is_action, latest_action};
use crate::console::view::input::input_text;
use crate::console::view::parts::{Icon, empty, filter};
use crate::console::view::text::{brief, clip, text};
use crate::console::view::time::relative;
use crate::console::view::usage::usage;
use crate::console::visit::Visit;
use crate::extract::Query;
use crate::service::Result;
use crate::status::Status;

const PAGE: u32 = 25;
/// In place of a state: the threads with an action that is approved and not sent.
const UNSENT: &str = "unsent";

const STATES: [State; 6] = {
    use State::{Cancelled, Failed, Finished, Running, Sleeping, Waiting};
    [Running, Waiting, Sleeping, Failed, Finished, Cancelled]
};

/// A thread's first message, or else its name.
pub(super) fn title(thread: &Thread) -> String {
    if is_action(thread) {
        return "An action that was only proposed".to_owned();
    }
    if let Some(first) = thread.trace().by_type::<Input>().next() {
        return clip(&input_text(&first.value), 120);
    }
    let name = thread.opened().name.as_deref();
    clip(name.unwrap_or("A thread with no turn"), 120)
}

async fn find(visit: &Visit, filters: &Filters) -> Result<(Vec<Thread>, Option<Cursor>)> {
    let search = filters.search()?;
    let only_unsent = filters.state == UNSENT;
    let state = parsed::<State>("state", if only_unsent { "" } else { &filters.state })?;
    let agent = parsed::<String>("agent", &filters.agent)?;
    let mut query = ThreadQuery::new()
        .after(parsed("after", &filters.after)?)
        .limit(PAGE);
    if let Some(state) = state {
        query = query.state(state);
    }
    if let Some(agent) = &agent {
        query = query.agent(agent);
    }
    if only_unsent {
        query = query.unsent(true);
    }
    let is_first_page = filters.after.is_empty();
    let mut ids = Vec::new();
    if let Some(id) = search.thread_id() {
        // The thread, and all below it.
        let page = visit.caller.threads(None, query.root(id)).await?;
        ids.extend(is_first_page.then_some(id));
        ids.extend(page.items.iter().map(|row| row.id));
        return Ok((read_all(visit, ids).await?, page.next));
    }
    // An agent may only ever run below another, and so may an action that is not sent.
    if agent.is_none() && !only_unsent {
        query = query.top_level(true);
    }
    let owner = Some(search.whole()).filter(|_| !search.is_empty());
    let mut page = visit.caller.threads(owner, query.clone()).await?;
    if page.items.is_empty() && !search.is_empty() {
        page = visit.caller.threads(None, query.limit(SCANNED)).await?;
        if is_first_page && !only_unsent {
            let mut effects = search.named_effects(visit).await?;
            effects.extend(search.similar_effects(visit).await?);
            ids.extend(effects.iter().map(|row| row.id.thread()));
        }
    }
    let scanned: Vec<_> = page.items.iter().map(|row| row.id).collect();
    let mut ids = [scanned.clone(), ids].concat();
    keep_distinct(&mut ids, |id| *id);
    let mut threads = read_all(visit, ids).await?;
    // Those that were found by an effect have not passed the filters yet.
    threads.retain(|thread| {
        let fits_state = state.is_none_or(|state| state == thread.state());
        let fits_agent = agent.as_ref().is_none_or(|agent| agent == thread.agent());
        scanned.contains(&thread.id()) || fits_state && fits_agent
    });
    Ok((
        search.rank(threads, |thread| content(visit, thread)),
        page.next,
    ))
}

fn content(visit: &Visit, thread: &Thread) -> Content {
    let opened = thread.opened();
    let view = visit.caller.view(thread);
    let mut content = Content::default();
    content.name(&opened.owner);
    content.words(thread.agent());
    if let Some(name) = opened.name.as_ref().filter(|_| !is_action(thread)) {
        content.name(name);
    }
    for event in thread.trace().iter() {
        match &event.body {
            Body::Input(input) if input.request.is_none() => {
                content.words(&input_text(&input.value))
            }
            Body::ModelOutput(output) if !output.hidden => {
                content.words(&output.text);
                for call in &output.calls {
                    content.words(&call.args.to_string());
                }
            }
            Body::Request(request) if request.kind == RequestKind::Approval => {
                content.key(request.value["key"].as_str().unwrap_or_default());
            }
            _ => {}
        }
    }
    for effect in thread.effects() {
        content.key(&effect.intent().action.key);
        content.id(effect.intent().idempotency_key());
        for value in view.audit(&effect).values() {
            content.name(&input_text(value));
        }
    }
    content
}

pub(in crate::console) async fn list(
    visit: Visit,
    Query(filters): Query<Filters>,
) -> Result<Response> {
    let (threads, next) = find(&visit, &filters).await?;
    let states = STATES.map(|state| (state.as_str(), Status::of_thread_state(state).label));
    let states = [&states[..], &[(UNSENT, "Approved, not sent")]].concat();
    let choices =
        html! { (filter("state", "All states", &filters.state, &states)) (filters.agents(&visit)) };
    let heading = if visit.caller.is_operator() {
        "Threads"
    } else {
        "Your threads"
    };
    let content = html! {
        div #head .head { h1 { (heading) } (filters.form(&visit, "/threads", "Words, key, owner or ID", choices)) }
        @if !threads.is_empty() {
            (table(&visit, "/threads", &threads))
        } @else if filters.are_set() {
            (filters.no_match(&visit, "/threads", next.is_some()))
        } @else {
            (empty(Icon::Threads, "No threads yet", "Each conversation with an agent is a thread, and so is each action that is submitted."))
        }
        (filters.pager(&visit, "/threads", next))
    };
    // A search reads too much to be repeated every few seconds.
    let page = Page::new(&visit, "/threads", heading);
    Page {
        live: page.live.filter(|_| filters.q.is_empty()),
        ..page
    }
    .render(&visit, content)
    .await
}

/// Each row leads to the thread's page under `section`.
pub(super) fn table(visit: &Visit, section: &str, threads: &[Thread]) -> Markup {
    html! {
        div #rows .card.flush { table.threads {
            thead { tr { th { "Thread" } th { "State" } th { "Owner" } th { "Agent" } th { "Last event" } } }
            tbody { @for thread in threads { (row(visit, section, thread)) } }
        } }
    }
}

fn row(visit: &Visit, section: &str, thread: &Thread) -> Markup {
    let action = latest_action(thread);
    let name = action.as_ref().map_or_else(|| title(thread), action_title);
    html! {
        tr id=(format!("row-{}", thread.id())) {
            td {
                a.clamp href=(visit.url(&format!("{section}/{}", thread.id()))) { (brief(&name, 200)) }
                @if let Some(scope) = action.as_ref().and_then(Action::scope) {
                    span.soft.small { (brief(scope, 60)) }
                }
                @if !thread.usage().is_empty() {
                    span.soft.small { (usage(thread)) }
                }
            }
            td { (status_of(visit, thread)) }
            td { (visit.person(&thread.opened().owner)) }
            td {
                @if is_background(thread) { span.soft { "Background action" } }
                @else if is_action(thread) { span.soft { "Submitted action" } }
                @else { (text(thread.agent())) @if thread.parent().is_some() { span.soft { ", as a sub-agent" } } }
            }
            td.soft {
                @if let Some(last) = thread.trace().iter().next_back() {
                    (relative(last.time, thread.now()))
                }
            }
        }
    }
}
