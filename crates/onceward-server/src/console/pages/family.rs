//! A thread among others: its parent, its sub-agents and its background actions.

use maud::{Markup, html};
use onceward::trace::{EffectState, Input, ThreadId};
use onceward::{ChildThread, Thread};

use super::lists::{read, read_all};
use super::search::keep_distinct;
use crate::console::site::with_query;
use crate::console::view::action::{action_title, latest_action};
use crate::console::view::input::input_text;
use crate::console::view::text::{brief, count};
use crate::console::visit::Visit;
use crate::service::Result;
use crate::status::Status;

/// How many threads of each sort a conversation reads beside its own.
const READ_BESIDE: usize = 20;
/// How many threads a tree shows, and how many below one.
const TREE_ROWS: usize = 60;
const CHILDREN_SHOWN: usize = 25;

/// The threads below one that its conversation shows, as far as the visitor may see them.
pub(super) struct Below(Vec<Thread>);

impl Below {
    /// Those that ask something, and the children that are under way or the latest.
    pub(super) async fn read(visit: &Visit, thread: &Thread) -> Result<Self> {
        let requests = thread.requests();
        let asking = requests.iter().map(|request| request.id().thread());
        let asking = asking.filter(|id| *id != thread.id());
        let mut ids: Vec<_> = asking.take(READ_BESIDE).collect();

        let children = thread.children();
        let under_way = children.iter().filter(|child| !child.state.is_over());
        ids.extend(under_way.take(READ_BESIDE).map(|child| child.id));
        ids.extend(
            children
                .iter()
                .rev()
                .take(READ_BESIDE)
                .map(|child| child.id),
        );
        keep_distinct(&mut ids, |id| *id);
        Ok(Self(read_all(visit, ids).await?))
    }

    pub(super) fn get(&self, id: ThreadId) -> Option<&Thread> {
        self.0.iter().find(|thread| thread.id() == id)
    }

    pub(super) fn background_actions(&self) -> impl Iterator<Item = &Thread> {
        self.0.iter().filter(|thread| is_background(thread))
    }
}

pub(super) fn is_background(thread: &Thread) -> bool {
    thread.parent().is_some_and(|parent| parent.background)
}

/// The thread at the top of this one's tree, if that is another and the visitor may see it.
pub(super) async fn root_of(visit: &Visit, thread: &Thread) -> Result<Option<Thread>> {
    match thread.parent() {
        Some(parent) => read(visit, parent.root).await,
        None => Ok(None),
    }
}

/// That of its action, if the thread records one.
pub(super) fn status_of(visit: &Visit, thread: &Thread) -> Status {
    let view = visit.caller.view(thread);
    match latest_action(thread) {
        Some(action) => Status::of_action(&action, &view),
        None => Status::of_thread(thread, &view),
    }
}

enum Node {
    Seen(Box<Thread>),
    Child(ChildThread),
    /// This many earlier children are left out.
    More(usize),
}

/// The whole tree that a thread is in. It is nothing for a thread that is alone.
pub(super) async fn tree(visit: &Visit, thread: &Thread) -> Result<Markup> {
    let top = root_of(visit, thread).await?;
    let top = top.unwrap_or_else(|| thread.clone());
    if top.children().is_empty() {
        return Ok(html! {});
    }
    let root = thread.parent().map_or(thread.id(), |parent| parent.root);
    let all = visit.url(&with_query("/threads", &[("q", &root.to_string())]));
    let mut rows = Vec::new();
    let mut waiting = vec![(0, Node::Seen(Box::new(top)))];
    while rows.len() < TREE_ROWS
        && let Some((depth, node)) = waiting.pop()
    {
        match node {
            Node::Child(child) => match read(visit, child.id).await? {
                Some(own) => waiting.push((depth, Node::Seen(Box::new(own)))),
                None => rows.push((depth, unseen_row(&child))),
            },
            Node::More(number) => {
                let words = count(number as u64, "earlier thread", "earlier threads");
                rows.push((depth, html! { a href=(all) { (words) } }));
            }
            Node::Seen(seen) => {
                rows.push((depth, row(visit, &seen, seen.id() == thread.id())));
                let mut children = seen.children();
                let left_out = children.len().saturating_sub(CHILDREN_SHOWN);
                let latest = children.drain(left_out..).rev();
                waiting.extend(latest.map(|child| (depth + 1, Node::Child(child))));
                if left_out > 0 {
                    waiting.push((depth + 1, Node::More(left_out)));
                }
            }
        }
    }
    Ok(html! {
        section #tree .card.stack {
            h2 { "Agents and background actions" }
            ul.tree {
                @for (depth, row) in rows { li.row data-depth=(usize::min(depth, 4)) { (row) } }
            }
            @if !waiting.is_empty() { p.small { a href=(all) { "All threads of this tree" } } }
        }
    })
}

fn row(visit: &Visit, thread: &Thread, is_current: bool) -> Markup {
    let first_agent = &thread.opened().agent;
    let name = match latest_action(thread) {
        Some(action) => action_title(&action),
        None if first_agent == thread.agent() => first_agent.clone(),
        None => format!("{first_agent} → {}", thread.agent()),
    };
    let task = thread.trace().by_type::<Input>().next();
    html! {
        a href=(visit.url(&format!("/threads/{}", thread.id()))) aria-current=[is_current.then_some("true")] {
            (brief(&name, 100))
        }
        (status_of(visit, thread))
        @if is_background(thread) {
            span.soft.small { "in the background" }
        } @else if let Some(task) = task {
            span.soft.small { (brief(&input_text(&task.value), 60)) }
        }
    }
}

/// A child that has not started yet, or that is not the visitor's to see.
fn unseen_row(child: &ChildThread) -> Markup {
    let status = if child.in_doubt {
        Status::of_effect_state(EffectState::InDoubt)
    } else {
        Status::of_thread_state(child.state)
    };
    html! { span { (brief(&child.name, 100)) } (status) }
}

/// For the head of a child's page.
pub(super) fn lineage(visit: &Visit, thread: &Thread) -> Markup {
    html! {
        @if let Some(parent) = thread.parent() {
            span {
                @if parent.background { "A background action of " } @else { "A sub-agent of " }
                a href=(visit.url(&format!("/threads/{}", parent.thread))) { "another thread" }
            }
        }
    }
}
