//! Search, alike on every page: first what the store's indexes find at any age, then what a scan finds.

use std::collections::BTreeSet;

use onceward::action::ActionId;
use onceward::store::{EffectQuery, EffectRow, ThreadQuery};
use onceward::trace::{EffectId, RequestId, ThreadId};

use crate::console::visit::Visit;
use crate::service::Result;

/// How many items one search reads in order.
pub(super) const SCANNED: u32 = 200;
/// How many it takes from each index.
pub(super) const INDEXED: u32 = 50;

/// Words that must all occur, or one whole name.
pub(super) struct Search {
    whole: String,
    words: Vec<String>,
}

/// What a search reads of one item.
#[derive(Default)]
pub(super) struct Content {
    /// Ids and the like. They match only whole, since any short number occurs in some of them.
    names: Vec<String>,
    text: String,
}

impl Content {
    pub(super) fn id(&mut self, id: impl ToString) {
        self.names.push(id.to_string());
    }

    pub(super) fn words(&mut self, words: &str) {
        self.text.push(' ');
        self.text.push_str(words);
    }

    /// It matches whole, and also in part.
    pub(super) fn name(&mut self, name: &str) {
        self.id(name);
        self.words(name);
    }

    pub(super) fn key(&mut self, key: &str) {
        if is_made_up(key) {
            self.id(key);
        } else {
            self.name(key);
        }
    }
}

/// The key of an action whose author declared none is a thread's id and some hashes.
pub(super) fn is_made_up(key: &str) -> bool {
    let start = key.split_once('/').map(|(start, _)| start);
    start.is_some_and(|start| start.parse::<ThreadId>().is_ok())
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Name,
    WholeWords,
    Parts,
}

impl Search {
    pub(super) fn new(query: &str) -> Self {
        Self {
            whole: query.trim().to_owned(),
            words: query.split_whitespace().map(str::to_lowercase).collect(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub(super) fn whole(&self) -> &str {
        &self.whole
    }

    /// The word that is most likely part of a key: `1042` of `order 1042`.
    pub(super) fn rarest_word(&self) -> &str {
        let rarity = |word: &&str| (word.contains(|c: char| c.is_ascii_digit()), word.len());
        let words = self.whole.split_whitespace();
        words.max_by_key(rarity).unwrap_or_default()
    }

    /// The items that match, the best first and otherwise in their order.
    pub(super) fn rank<T>(&self, items: Vec<T>, content: impl Fn(&T) -> Content) -> Vec<T> {
        if self.is_empty() {
            return items;
        }
        let fitted = |item: T| Some((self.fit(&content(&item))?, item));
        let mut found: Vec<_> = items.into_iter().filter_map(fitted).collect();
        found.sort_by_key(|(fit, _)| *fit);
        found.into_iter().map(|(_, item)| item).collect()
    }

    fn fit(&self, content: &Content) -> Option<Fit> {
        let mut names = content.names.iter();
        if names.any(|name| name.eq_ignore_ascii_case(&self.whole)) {
            return Some(Fit::Name);
        }
        let text = content.text.to_lowercase();
        if !self.words.iter().all(|word| text.contains(word)) {
            None
        } else if self.words.iter().all(|word| has_word(&text, word)) {
            Some(Fit::WholeWords)
        } else {
            Some(Fit::Parts)
        }
    }

    /// The thread of the id that was typed, of whatever it is the id.
    pub(super) fn thread_id(&self) -> Option<ThreadId> {
        let id = &self.whole;
        let of_request = id.parse::<RequestId>().ok().map(|id| id.thread());
        let of_effect = id.parse::<EffectId>().ok().map(|id| id.thread());
        let of_action = id.parse::<ActionId>().ok().map(|id| id.thread());
        id.parse().ok().or(of_request).or(of_effect).or(of_action)
    }

    /// The newest threads of the owner that was typed, and that of an id.
    pub(super) async fn named_threads(&self, visit: &Visit) -> Result<Vec<ThreadId>> {
        let query = ThreadQuery::new().limit(INDEXED);
        let owned = visit.caller.threads(Some(&self.whole), query).await?;
        let owned = owned.items.iter().map(|row| row.id);
        Ok(self.thread_id().into_iter().chain(owned).collect())
    }

    /// Effects with this whole key, idempotency key or audit value.
    pub(super) async fn named_effects(&self, visit: &Visit) -> Result<Vec<EffectRow>> {
        let query = || EffectQuery::new().limit(INDEXED);
        let mut rows = Vec::new();
        if visit.sees_effects() {
            for query in [
                query().key(&self.whole),
                query().idempotency_key(&self.whole),
                query().audit(&self.whole),
            ] {
                rows.extend(visit.caller.effects(query).await?.items);
            }
        }
        Ok(rows)
    }

    /// Effects with a key that has the rarest word in it. That reads every key of the tenant, so no page that
    /// updates by itself may ask for it.
    pub(super) async fn similar_effects(&self, visit: &Visit) -> Result<Vec<EffectRow>> {
        if !visit.sees_effects() {
            return Ok(Vec::new());
        }
        let query = EffectQuery::new().key_part(self.rarest_word());
        let mut rows = visit.caller.effects(query.limit(SCANNED)).await?.items;
        rows.retain(|row| !row.key.as_deref().is_some_and(is_made_up));
        Ok(rows)
    }
}

fn has_word(text: &str, word: &str) -> bool {
    text.match_indices(word).any(|(at, _)| {
        !text[..at].ends_with(char::is_alphanumeric)
            && !text[at + word.len()..].starts_with(char::is_alphanumeric)
    })
}

/// Keeps the first item of each id.
pub(super) fn keep_distinct<T, Id: Ord>(items: &mut Vec<T>, id: impl Fn(&T) -> Id) {
    let mut seen = BTreeSet::new();
    items.retain(|item| seen.insert(id(item)));
}
