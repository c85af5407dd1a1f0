//! The list of threads.

use axum::response::Response;
use futures_util::future::try_join_all;
use maud::{Markup, html};
use onceward::Thread;
use onceward::action::Action;
use onceward::store::{Cursor, ThreadQuery};
use onceward::trace::{Body, Input, Opened, State, ThreadId};

use super::lists::{Filters, parsed};
use crate::console::frame::Page;
use crate::console::view::action::{action_state, action_title, is_action, latest_action};
use crate::console::view::input::input_text;
use crate::console::view::parts::{Icon, badge, empty, filter, thread_state};
use crate::console::view::text::{brief, clip, text};
use crate::console::view::time::relative;
use crate::console::visit::Visit;
use crate::extract::Query;
use crate::problem::Code;
use crate::service::Result;

const PAGE: u32 = 25;
/// How many threads one search reads.
const SEARCHED: u32 = 200;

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

/// Leaves out those that are gone by now.
pub(super) async fn read_all(
    visit: &Visit,
    ids: impl Iterator<Item = ThreadId>,
) -> Result<Vec<Thread>> {
    let reads: Vec<_> = ids.map(|id| read(visit, id)).collect();
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

/// One damaged thread must not take the whole list down. The server's log names it.
async fn read(visit: &Visit, id: ThreadId) -> Result<Option<Thread>> {
    match visit.caller.thread(id).await {
        Err(problem) if matches!(problem.code, Code::NotFound | Code::Internal) => Ok(None),
        read => read.map(Some),
    }
}

/// A whole id or owner is found by its index, however old. Words are searched for page by page.
async fn find(visit: &Visit, filters: &Filters) -> Result<(Vec<Thread>, Option<Cursor>)> {
    let search = filters.search()?;
    let words = filters.q.trim();
    if let Ok(id) = words.parse() {
        return Ok((Vec::from_iter(read(visit, id).await?), None));
    }
    let mut query = ThreadQuery::new()
        .after(parsed("after", &filters.after)?)
        .limit(PAGE);
    if let Some(state) = parsed::<State>("state", &filters.state)? {
        query = query.state(state);
    }
    if let Some(agent) = parsed::<String>("agent", &filters.agent)? {
        query = query.agent(agent);
    }
    let mut page = visit
        .caller
        .threads(Some(words).filter(|_| !search.is_empty()), query.clone())
        .await?;
    if page.items.is_empty() && !search.is_empty() {
        page = visit.caller.threads(None, query.limit(SEARCHED)).await?;
    }
    let mut threads = read_all(visit, page.items.iter().map(|row| row.id)).await?;
    threads.retain(|thread| search.finds(|| content(thread)));
    Ok((threads, page.next))
}

fn content(thread: &Thread) -> String {
    let Opened {
        owner, agent, name, ..
    } = thread.opened();
    let said = thread.trace().iter().filter_map(|event| match &event.body {
        Body::Input(input) if input.request.is_none() => Some(input_text(&input.value)),
        Body::ModelOutput(output) if !output.hidden => Some(output.text.clone()),
        _ => None,
    });
    let names = [
        thread.id().to_string(),
        owner.clone(),
        agent.clone(),
        name.clone().unwrap_or_default(),
    ];
    names.into_iter().chain(said).collect::<Vec<_>>().join(" ")
}

pub(in crate::console) async fn list(
    visit: Visit,
    Query(filters): Query<Filters>,
) -> Result<Response> {
    let (threads, next) = find(&visit, &filters).await?;
    let states = STATES.map(|state| (state.as_str(), thread_state(state).1));
    let choices =
        html! { (filter("state", "All states", &filters.state, &states)) (filters.agents(&visit)) };
    let heading = if visit.caller.is_operator() {
        "Threads"
    } else {
        "Your threads"
    };
    let content = html! {
        div #head .head { h1 { (heading) } (filters.form(&visit, "/threads", "Words, owner or ID", choices)) }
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
    let (name, state) = match &action {
        Some(action) => (action_title(action), action_state(action.state())),
        None => (title(thread), thread_state(thread.state())),
    };
    html! {
        tr id=(format!("row-{}", thread.id())) {
            td {
                a.clamp href=(visit.url(&format!("{section}/{}", thread.id()))) { (brief(&name, 200)) }
                @if let Some(scope) = action.as_ref().and_then(Action::scope) {
                    span.soft.small { (brief(scope, 60)) }
                }
            }
            td { (badge(state)) }
            td { (brief(&thread.opened().owner, 200)) }
            td {
                @if is_action(thread) { span.soft { "Submitted action" } }
                @else { (text(&thread.opened().agent)) }
            }
            td.soft {
                @if let Some(last) = thread.trace().iter().next_back() {
                    (relative(last.time, thread.now()))
                }
            }
        }
    }
}
