//! Filters, search and paging, as every list has them.

use std::str::FromStr;

use axum::response::Response;
use futures_util::future::try_join_all;
use maud::{Markup, html};
use onceward::store::Cursor;
use onceward::{Thread, ThreadId};
use serde::Deserialize;

use super::search::Search;
use crate::console::site::{own_path, with_query};
use crate::console::view::parts::{Icon, empty, filter};
use crate::console::visit::Visit;
use crate::problem::{Code, Problem};
use crate::service::Result;

const MAX_SEARCH_CHARS: usize = 512;

/// The query string of a list. An empty value is no filter.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(in crate::console) struct Filters {
    pub(super) q: String,
    pub(super) state: String,
    pub(super) kind: String,
    pub(super) agent: String,
    pub(super) after: String,
}

impl Filters {
    pub(super) fn keep(&self, path: &str) -> String {
        let Self {
            q,
            state,
            kind,
            agent,
            after,
        } = self;
        with_query(
            path,
            &[
                ("q", q),
                ("state", state),
                ("kind", kind),
                ("agent", agent),
                ("after", after),
            ],
        )
    }

    pub(super) fn are_set(&self) -> bool {
        !self.keep("").is_empty()
    }

    pub(super) fn search(&self) -> Result<Search> {
        if self.q.chars().count() > MAX_SEARCH_CHARS
            || [&self.q, &self.agent, &self.kind]
                .iter()
                .any(|it| it.contains(char::is_control))
        {
            let detail = format!(
                "a search has at most {MAX_SEARCH_CHARS} characters, and no control characters"
            );
            return Err(Problem::new(Code::InvalidParameter, detail));
        }
        Ok(Search::new(&self.q))
    }

    pub(super) fn form(&self, visit: &Visit, path: &str, hint: &str, choices: Markup) -> Markup {
        html! {
            form.filters role="search" action=(visit.url(path)) {
                input type="search" name="q" value=(self.q) placeholder=(hint) aria-label="Search" data-key="/" maxlength=(MAX_SEARCH_CHARS);
                (choices)
                button { "Filter" }
            }
        }
    }

    pub(super) fn agents(&self, visit: &Visit) -> Markup {
        let mut agents: Vec<_> = visit
            .caller
            .agents()
            .map(|agent| (agent.name.as_str(), agent.name.as_str()))
            .collect();
        if visit.caller.tools().next().is_some() {
            agents.push((onceward::action::AGENT, "Submitted actions"));
        }
        html! { @if agents.len() > 1 { (filter("agent", "All agents", &self.agent, &agents)) } }
    }

    pub(super) fn pager(&self, visit: &Visit, path: &str, next: Option<Cursor>) -> Markup {
        let at = |after: String| {
            visit.url(
                &Self {
                    after,
                    ..self.clone()
                }
                .keep(path),
            )
        };
        html! {
            @if next.is_some() || !self.after.is_empty() {
                p.pager.row.apart {
                    @if !self.after.is_empty() { a href=(at(String::new())) { "First page" } }
                    @if let Some(next) = next {
                        a href=(at(next.to_string())) rel="next" {
                            @if self.q.is_empty() { "Next page" } @else { "Search further" }
                        }
                    }
                }
            }
        }
    }

    pub(super) fn no_match(&self, visit: &Visit, path: &str, has_more: bool) -> Markup {
        let title = if has_more {
            "No match so far"
        } else {
            "Nothing matches"
        };
        empty(
            Icon::Search,
            title,
            html! { a href=(visit.url(path)) { "Clear the filters" } },
        )
    }
}

/// Leaves out those that are gone by now.
pub(super) async fn read_all(visit: &Visit, ids: Vec<ThreadId>) -> Result<Vec<Thread>> {
    let reads: Vec<_> = ids.into_iter().map(|id| read(visit, id)).collect();
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

/// One damaged thread must not take a whole list down. The server's log names it.
pub(super) async fn read(visit: &Visit, id: ThreadId) -> Result<Option<Thread>> {
    match visit.caller.thread(id).await {
        Err(problem) if matches!(problem.code, Code::NotFound | Code::Internal) => Ok(None),
        read => read.map(Some),
    }
}

/// `None` for an empty value.
pub(super) fn parsed<T: FromStr>(name: &str, given: &str) -> Result<Option<T>> {
    let invalid = |_| {
        Problem::new(
            Code::InvalidParameter,
            format!("the address has a `{name}` that is not valid"),
        )
    };
    (!given.is_empty())
        .then(|| given.parse().map_err(invalid))
        .transpose()
}

/// A queue beside the item at hand. A narrow screen shows the item if it was `picked`, and else the queue.
pub(super) fn split(queue: Markup, back: &str, at_hand: Markup, picked: bool) -> Markup {
    html! {
        div #split .split.picked[picked] {
            nav.queue.card.flush aria-label="Queue" { (queue) }
            div.at-hand.stack { a.back href=(back) { "← Back to the list" } (at_hand) }
        }
    }
}

/// The page that a form came from.
#[derive(Deserialize)]
pub(in crate::console) struct Back {
    #[serde(default)]
    back: String,
}

impl Back {
    pub(super) fn follow(&self, visit: &Visit) -> Response {
        self.follow_or(visit, "/")
    }

    pub(super) fn follow_or(&self, visit: &Visit, usual: &str) -> Response {
        match self.back.as_str() {
            "" => visit.redirect(usual),
            back => visit.redirect(own_path(back)),
        }
    }
}
