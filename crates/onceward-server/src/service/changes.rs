//! What has changed in a request that is asked anew.

use std::collections::BTreeSet;

use onceward::Thread;
use onceward::trace::{Event, Input, Request, RequestId, RequestKind, RequestRecord};
use serde_json::Value;

use super::edit::is_same_place;
use crate::console::plain::{clip, in_cents, label};

/// The most changes that a page or a card lists.
pub(crate) const LISTED: usize = 20;
const TARGET: &str = "Where it goes";

pub(crate) struct Change<'a> {
    pub(crate) title: String,
    /// The field's own name.
    name: &'a str,
    before: &'a Value,
    now: &'a Value,
}

/// The approval that this one was asked in place of.
pub(crate) fn earlier(request: &RequestRecord, thread: &Thread) -> Option<RequestRecord> {
    let asked = request.event();
    if request.kind != RequestKind::Approval || request.id().thread() != thread.id() {
        return None;
    }
    let before = (0..asked.seq)
        .rev()
        .filter_map(|seq| thread.trace().get(seq));
    let opens_turn = |event: &Event| event.get::<Input>().is_some_and(|it| it.request.is_none());
    let of_turn = before.take_while(|event| event.turn != asked.turn || !opens_turn(event));
    first_approval_among(of_turn, request, thread)
}

/// The approval that was asked in place of this one.
pub(crate) fn successor(request: &RequestRecord, thread: &Thread) -> Option<RequestRecord> {
    let later = thread.trace().since(request.event().seq + 1);
    first_approval_among(later, request, thread)
}

fn first_approval_among<'a>(
    events: impl Iterator<Item = &'a Event>,
    request: &RequestRecord,
    thread: &Thread,
) -> Option<RequestRecord> {
    let own = events.filter(|event| is_same_place(event, request.event()));
    let mut requests = own.filter_map(Event::get::<Request>);
    let approval = requests.find(|other| other.kind == RequestKind::Approval)?;
    thread.request(RequestId::new(thread.id(), approval.tag))
}

/// The fields in which the values of two approvals differ.
pub(crate) fn between<'a>(before: &'a Value, now: &'a Value) -> Vec<Change<'a>> {
    let mut changes = Vec::new();
    for (name, title) in [
        ("args", ""),
        ("steps", "Step"),
        ("payload", "What is sent"),
        ("target", TARGET),
        ("facts", "Facts"),
    ] {
        let part = Change {
            title: title.to_owned(),
            name,
            before: &before[name],
            now: &now[name],
        };
        part.break_down(&mut changes);
    }
    // A card of format 1 names no target, though its action had one.
    changes.retain(|change| !(change.title == TARGET && change.before.is_null()));
    changes
}

impl<'a> Change<'a> {
    pub(crate) fn before(&self) -> String {
        self.shown(self.before)
    }

    pub(crate) fn now(&self) -> String {
        self.shown(self.now)
    }

    fn shown(&self, value: &Value) -> String {
        match in_cents(self.name, value) {
            Some(money) => money,
            None if value.is_null() => "none".to_owned(),
            None => clip(&value.to_string(), 200),
        }
    }

    /// Adds each field within it that differs.
    fn break_down(self, changes: &mut Vec<Self>) {
        match (self.before, self.now) {
            (before, now) if before == now => {}
            (Value::Object(before), Value::Object(now)) => {
                let names: BTreeSet<_> = before.keys().chain(now.keys()).collect();
                for name in names {
                    let field = self.part(&label(name), name, &self.before[name], &self.now[name]);
                    field.break_down(changes);
                }
            }
            (Value::Array(before), Value::Array(now)) if before.len() == now.len() => {
                for (index, (before, now)) in before.iter().zip(now).enumerate() {
                    let item = self.part(&(index + 1).to_string(), self.name, before, now);
                    item.break_down(changes);
                }
            }
            _ => changes.push(self),
        }
    }

    fn part(&self, title: &str, name: &'a str, before: &'a Value, now: &'a Value) -> Self {
        let title = match self.title.as_str() {
            "" => title.to_owned(),
            outer => format!("{outer} › {title}"),
        };
        Self {
            title,
            name,
            before,
            now,
        }
    }
}
