//! What has changed in a request that is asked anew.

use std::collections::BTreeSet;

use maud::{Markup, html};
use serde_json::Value;

use super::asked::Asked;
use crate::console::view::text::{brief, count, label};
use crate::console::view::value::in_cents;
use crate::status::why_again;

const LISTED: usize = 20;

struct Change<'a> {
    title: String,
    /// The field's own name.
    name: &'a str,
    before: &'a Value,
    now: &'a Value,
}

pub(super) fn since_last_asked(asked: Asked<'_>) -> Markup {
    let Some(earlier) = asked.earlier() else {
        return html! {};
    };
    let before = Asked::new(asked.visit, &earlier, asked.thread).value();
    let now = asked.value();
    let mut changes = Vec::new();
    for (name, title) in [
        ("args", ""),
        ("steps", "Step"),
        ("payload", "What is sent"),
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
    html! {
        div.notice.warn.stack.tight {
            p {
                b { "This is asked anew. " } (why_again(&earlier, asked.request)) " "
                a href=(asked.visit.url(&format!("/requests/{}", earlier.id()))) { "See the earlier request" }
            }
            @for change in changes.iter().take(LISTED) {
                p {
                    (brief(&change.title, 100)) ": was " del { (shown(change.name, change.before)) }
                    ", is now " ins { (shown(change.name, change.now)) }
                }
            }
            @if changes.len() > LISTED {
                p { "And " (count((changes.len() - LISTED) as u64, "more change", "more changes")) "." }
            }
        }
    }
}

impl<'a> Change<'a> {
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

fn shown(name: &str, value: &Value) -> Markup {
    match in_cents(name, value) {
        Some(money) => html! { (money) },
        None if value.is_null() => html! { "none" },
        None => brief(&value.to_string(), 200),
    }
}
