//! The list of requests beside the one at hand, and the way to the next.

use std::collections::BTreeSet;

use maud::{Markup, html};
use onceward::Thread;
use onceward::store::{Cursor, RequestQuery};
use onceward::trace::{Request, RequestId, RequestKind, RequestRecord, RequestState};

use super::asked::Asked;
use super::lists::{Filters, parsed, read_all};
use super::search::{Content, INDEXED, SCANNED, Search, is_made_up, keep_distinct};
use super::status::summary;
use crate::console::view::input::input_text;
use crate::console::view::text::brief;
use crate::console::visit::Visit;
use crate::service::Result;

const PAGE: u32 = 50;
/// How many pages of [`SCANNED`] the way to the next request goes through.
const PAGES_TO_NEXT: usize = 25;
/// How many keys a search asks the store for.
const GUESSED_KEYS: usize = 10;

type Item = (RequestRecord, Thread);

pub(super) struct Queue {
    pub(super) items: Vec<Item>,
    pub(super) next: Option<Cursor>,
}

/// The filters, parsed.
struct Wanted {
    search: Search,
    only_mine: bool,
    state: RequestState,
    kind: Option<RequestKind>,
    agent: Option<String>,
}

impl Wanted {
    fn of(filters: &Filters) -> Result<Self> {
        let only_mine = filters.state == "mine";
        let state = if only_mine { "" } else { &filters.state };
        Ok(Self {
            search: filters.search()?,
            only_mine,
            state: parsed("state", state)?.unwrap_or(RequestState::Open),
            kind: parsed("kind", &filters.kind)?,
            agent: parsed("agent", &filters.agent)?,
        })
    }

    fn query(&self) -> RequestQuery {
        let mut query = RequestQuery::new().state(self.state);
        if let Some(kind) = self.kind {
            query = query.kind(kind);
        }
        if let Some(agent) = &self.agent {
            query = query.agent(agent);
        }
        query
    }

    /// For a request that did not come from [`query`](Self::query).
    fn admits(&self, visit: &Visit, (request, thread): &Item) -> bool {
        let agent = thread.agent_asking(request);
        visit.caller.is_concerned_by(request, thread)
            && request.state() == self.state
            && self.kind.is_none_or(|kind| kind == request.kind)
            && self.agent.as_ref().is_none_or(|wanted| wanted == agent)
    }

    fn sift(&self, visit: &Visit, mut items: Vec<Item>) -> Vec<Item> {
        items.retain(|(request, thread)| {
            !self.only_mine || Asked::new(visit, request, thread).needs_me()
        });
        let content = |(request, thread): &Item| content(Asked::new(visit, request, thread));
        self.search.rank(items, content)
    }

    /// What the store's indexes have for the search.
    async fn indexed(&self, visit: &Visit, scanned: &[Item]) -> Result<Vec<Item>> {
        let (caller, search) = (&visit.caller, &self.search);
        let query = self.query().limit(INDEXED);
        let mut items = caller.requests_of(search.whole(), query.clone()).await?;
        for (kind, key) in likely_keys(search, scanned) {
            let of_key = query.clone().open_for_key(caller.user.tenant(), kind, &key);
            items.extend(caller.requests(of_key).await?.items);
        }
        let mut effects = search.named_effects(visit).await?;
        if self.state != RequestState::Open {
            effects.extend(search.similar_effects(visit).await?);
        }
        let mut ids = Vec::from_iter(search.thread_id());
        ids.extend(effects.iter().map(|row| row.id.thread()));
        keep_distinct(&mut ids, |id| *id);
        for thread in read_all(visit, ids).await? {
            for asked in thread
                .trace()
                .by_type::<Request>()
                .rev()
                .take(INDEXED as usize)
            {
                let request = thread.request(RequestId::new(thread.id(), asked.tag));
                items.extend(request.map(|request| (request, thread.clone())));
            }
        }
        items.retain(|item| self.admits(visit, item));
        Ok(items)
    }
}

/// The store finds a request by its kind and whole key. Other requests show what those look like: beside
/// `refund-1001`, a search for `2005` asks for `refund-2005`.
fn likely_keys<'a>(search: &Search, others: &'a [Item]) -> Vec<(&'a str, String)> {
    let mut keys = BTreeSet::new();
    for (request, _) in others {
        if let Some(kind) = request.value["kind"].as_str()
            && let Some(key) = request.value["key"].as_str().filter(|key| !is_made_up(key))
            && keys.len() < GUESSED_KEYS
        {
            let stem = key.trim_end_matches(char::is_alphanumeric);
            keys.insert((kind, search.whole().to_owned()));
            keys.insert((kind, format!("{stem}{}", search.rarest_word())));
        }
    }
    keys.into_iter().collect()
}

fn content(asked: Asked<'_>) -> Content {
    let Asked {
        request, thread, ..
    } = asked;
    let mut content = Content::default();
    content.id(request.id());
    content.id(thread.id());
    content.name(&thread.opened().owner);
    content.words(&asked.headline());
    for input in asked.inputs() {
        content.words(&input_text(input));
    }
    let value = asked.value();
    if !matches!(request.kind, RequestKind::Approval | RequestKind::Reconcile) {
        content.words(&value.to_string());
        return content;
    }
    let key = value["key"].as_str().unwrap_or_default();
    content.key(key);
    for part in ["tool", "args", "facts"]
        .into_iter()
        .filter_map(|part| value.get(part))
    {
        content.words(&part.to_string());
    }
    if let Some(action) = asked.action() {
        content.id(action.id());
    }
    if let Some(effect) = asked.effect() {
        content.id(effect.id());
        content.id(effect.intent().idempotency_key());
        for value in asked.visit.caller.view(thread).audit(&effect).values() {
            content.name(&input_text(value));
        }
    }
    content
}

impl Queue {
    pub(super) async fn read(visit: &Visit, filters: &Filters) -> Result<Self> {
        let wanted = Wanted::of(filters)?;
        let is_sifted = wanted.only_mine || !wanted.search.is_empty();
        let query = wanted.query().after(parsed("after", &filters.after)?);
        let query = query.limit(if is_sifted { SCANNED } else { PAGE });
        let page = visit.caller.requests(query).await?;
        let mut items = page.items;
        if !wanted.search.is_empty() && filters.after.is_empty() {
            let indexed = wanted.indexed(visit, &items).await?;
            items.extend(indexed);
            keep_distinct(&mut items, |(request, _)| request.id());
        }
        Ok(Self {
            items: wanted.sift(visit, items),
            next: page.next,
        })
    }

    /// The first that the visitor can answer: of those that were asked since `previous`, or else of all.
    pub(super) fn next_for(
        &self,
        visit: &Visit,
        previous: Option<&RequestRecord>,
    ) -> Option<RequestId> {
        let answerable = || self.answerable(visit, previous);
        let later = answerable().find(|request| is_since(request, previous));
        later.or_else(|| answerable().next()).map(RequestRecord::id)
    }

    fn answerable<'a>(
        &'a self,
        visit: &'a Visit,
        previous: Option<&RequestRecord>,
    ) -> impl Iterator<Item = &'a RequestRecord> + use<'a> {
        let previous = previous.map(RequestRecord::id);
        self.items.iter().filter_map(move |(request, thread)| {
            let needs_me = Asked::new(visit, request, thread).needs_me();
            (needs_me && previous != Some(request.id())).then_some(request)
        })
    }

    /// As [`next_for`](Self::next_for), through all the pages of the list.
    pub(super) async fn find_next(
        visit: &Visit,
        filters: &Filters,
        previous: Option<&RequestRecord>,
    ) -> Result<Option<RequestId>> {
        let wanted = Wanted::of(filters)?;
        if wanted.state != RequestState::Open {
            return Ok(None);
        }
        let user = &visit.caller.user;
        let mut query = wanted.query().limit(PAGE);
        // An operator's list has other people's requests too. With no sign-in, every role is the visitor's.
        if !visit.app.auth.is_dev() {
            query = query.concerning(user.id(), user.roles());
        }
        let mut first = None;
        for _ in 0..PAGES_TO_NEXT {
            let page = visit.caller.requests(query.clone()).await?;
            let queue = Self {
                items: wanted.sift(visit, page.items),
                next: page.next,
            };
            for request in queue.answerable(visit, previous) {
                if is_since(request, previous) {
                    return Ok(Some(request.id()));
                }
                first.get_or_insert(request.id());
            }
            match queue.next {
                Some(cursor) => query = query.after(cursor).limit(SCANNED),
                None => break,
            }
        }
        Ok(first)
    }

    pub(super) fn render(&self, visit: &Visit, filters: &Filters, current: RequestId) -> Markup {
        html! {
            @if self.items.is_empty() { p.pager.soft { "No other request is listed." } }
            ul {
                @for (request, thread) in &self.items {
                    li id=(format!("queued-{}", request.id())) {
                        @let asked = Asked::new(visit, request, thread);
                        a href=(visit.url(&filters.keep(&format!("/requests/{}", request.id()))))
                            aria-current=[(request.id() == current).then_some("true")] {
                            b.clamp { (brief(&asked.headline(), 200)) }
                            (summary(asked))
                        }
                    }
                }
            }
            (filters.pager(visit, "/", self.next.clone()))
        }
    }
}

fn is_since(request: &RequestRecord, previous: Option<&RequestRecord>) -> bool {
    previous.is_none_or(|previous| request.event().time >= previous.event().time)
}
