//! JSON values as labelled fields.

use std::collections::BTreeSet;
use std::io;

use maud::{Markup, html};
use serde_json::{Map, Value};

use super::room::{Room, VALUE_BYTES};
use super::text::{clip, escaped_json, escaped_len, grouped, label, text_in};

/// Deeper values are shown as JSON, since each level of fields takes a share of the width.
const MAX_DEPTH: usize = 3;

/// The tags around an item or a field and a number in them, at most.
const ITEM_BYTES: usize = 64;
const FIELD_BYTES: usize = 256;

/// A very large value is cut, with a notice.
pub(crate) fn value(value: &Value) -> Markup {
    let mut room = Room::new(VALUE_BYTES);
    html! { (value_in(&mut room, value)) (room.notice()) }
}

/// As much of a value as fits.
pub(crate) fn value_in(room: &mut Room, value: &Value) -> Markup {
    nested(room, value, 0)
}

fn nested(room: &mut Room, value: &Value, depth: usize) -> Markup {
    html! {
        @match value {
            Value::Null => i.soft { "none" },
            Value::Bool(yes) => (if *yes { "Yes" } else { "No" }),
            Value::Number(number) => (number.to_string()),
            Value::String(words) if words.trim().is_empty() => code { (text_in(room, &value.to_string())) },
            Value::String(words) => div.words { (text_in(room, words)) },
            Value::Array(items) if items.is_empty() => i.soft { "an empty list" },
            Value::Object(fields) if fields.is_empty() => i.soft { "no fields" },
            _ if depth >= MAX_DEPTH => (json_in(room, value)),
            Value::Array(items) => (list(room, items, depth)),
            Value::Object(fields) => (object(room, fields, depth)),
        }
    }
}

fn list(room: &mut Room, items: &[Value], depth: usize) -> Markup {
    let mut shown = Vec::new();
    for item in items {
        if !room.fits(ITEM_BYTES) {
            break;
        }
        shown.push(nested(room, item, depth + 1));
    }
    html! { ol.items { @for item in shown { li { (item) } } } }
}

fn object(room: &mut Room, fields: &Map<String, Value>, depth: usize) -> Markup {
    let mut rows = Vec::new();
    for ((name, field), title) in fields.iter().zip(titles(fields)) {
        if !room.fits(FIELD_BYTES) {
            break;
        }
        rows.push(html! {
            dt { (text_in(room, &title)) }
            dd {
                @if let Some(money) = in_cents(name, field) {
                    span.amount { (money) } " " span.soft.small { (field.to_string()) " cents" }
                } @else {
                    (nested(room, field, depth + 1))
                }
            }
        });
    }
    html! { dl.fields { @for row in rows { (row) } } }
}

fn titles(fields: &Map<String, Value>) -> Vec<String> {
    let mut titles = Vec::new();
    for (name, field) in fields {
        let title = label(name);
        match title.strip_suffix(" cents") {
            Some(shorter) if in_cents(name, field).is_some() => titles.push(shorter.to_owned()),
            _ => titles.push(title),
        }
    }
    // Two fields must never read as one, as `order_id` and `orderId` would.
    let distinct: BTreeSet<_> = titles.iter().collect();
    if distinct.len() < titles.len() {
        return fields.keys().cloned().collect();
    }
    titles
}

/// `Amount 10.00, Order ID 1043`, for a heading. Long values are clipped, and so is a long list.
pub(crate) fn in_one_line(fields: &Map<String, Value>) -> String {
    const MAX_FIELDS: usize = 6;
    let mut parts = Vec::new();
    // Amounts come first, and words are quoted, so that no text can pass for an amount or push it out of sight.
    let (amounts, others): (Vec<_>, Vec<_>) = fields.iter().partition(|(name, _)| is_cents(name));
    let is_one_word = |words: &str| !words.contains(|c: char| c.is_whitespace() || c == ',');
    for (name, field) in amounts.into_iter().chain(others).take(MAX_FIELDS) {
        let title = label(name);
        let part = match (in_cents(name, field), field) {
            (Some(money), _) if name == "cents" => money,
            (Some(money), _) => format!("{} {money}", title.trim_end_matches(" cents")),
            (None, Value::String(words)) if is_one_word(words) => {
                format!("{title} {}", clip(words, 60))
            }
            (None, Value::String(words)) => {
                format!("{title} \"{}\"", clip(words, 60).replace('"', "'"))
            }
            (None, _) => format!("{title} {field}"),
        };
        parts.push(clip(&part, 80));
    }
    if fields.len() > MAX_FIELDS {
        parts.push("…".to_owned());
    }
    parts.join(", ")
}

pub(crate) fn is_cents(name: &str) -> bool {
    name == "cents" || name.ends_with("_cents") || name.ends_with("Cents")
}

/// `123456` as `1,234.56`, by moving digits, so that no amount is ever rounded.
pub(crate) fn in_cents(name: &str, value: &Value) -> Option<String> {
    let cents = value.as_number().filter(|_| is_cents(name))?.as_i128()?;
    let sign = if cents < 0 { "-" } else { "" };
    let cents = cents.unsigned_abs();
    Some(format!(
        "{sign}{}.{:02}",
        grouped(&(cents / 100).to_string()),
        cents % 100
    ))
}

pub(crate) fn json(value: &Value) -> Markup {
    let mut room = Room::new(VALUE_BYTES);
    html! { (json_in(&mut room, value)) (room.notice()) }
}

fn json_in(room: &mut Room, value: &Value) -> Markup {
    // Indentation can make a deep value a hundred times larger, so writing stops once it cannot fit.
    let mut start = Start {
        bytes: Vec::new(),
        limit: room.left(),
    };
    let _ = serde_json::to_writer_pretty(&mut start, value);
    let escaped = escaped_json(&String::from_utf8_lossy(&start.bytes));
    let shown: String = escaped
        .chars()
        .take_while(|c| room.fits(escaped_len(*c)))
        .collect();
    html! { pre { (shown) } }
}

/// Takes bytes until it has more than `limit`, and then fails.
struct Start {
    bytes: Vec<u8>,
    limit: usize,
}

impl io::Write for Start {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let wanted = self.limit + 1 - self.bytes.len();
        let taken = bytes.len().min(wanted);
        self.bytes.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn amounts_are_exact() {
        let shown = |cents| in_cents("amount_cents", &cents);
        assert_eq!(
            shown(json!(9_007_199_254_740_993_u64)).unwrap(),
            "90,071,992,547,409.93"
        );
        assert_eq!(
            shown(json!(u64::MAX)).unwrap(),
            "184,467,440,737,095,516.15"
        );
        assert_eq!(shown(json!(-5)).unwrap(), "-0.05");
        assert_eq!((shown(json!(1.5)), shown(json!("5"))), (None, None));
    }

    #[test]
    fn no_value_outgrows_its_room_and_every_cut_is_marked() {
        let many = 200_000;
        let numbers = json!(vec![u64::MAX; many]);
        let fields: Map<_, _> = (0..many)
            .map(|at| (format!("a{at}_cents"), json!(i64::MIN)))
            .collect();
        let values = [
            json!("\u{e0041}".repeat(many)),
            json!("\"".repeat(many)),
            json!({"\u{7f}".repeat(many): 1}),
            json!(vec![json!([]); many]),
            json!(vec![" "; many]),
            json!([[[["\u{7f}".repeat(many)]]]]),
            json!([[[[[[[[numbers]]]]]]]]),
            numbers,
            fields.into(),
        ];
        for (at, large) in values.iter().enumerate() {
            for page in [value(large).into_string(), json(large).into_string()] {
                assert!(page.len() < VALUE_BYTES + 512, "{at}: {}", page.len());
                assert!(page.contains("the rest is not shown"), "{at}");
            }
        }
    }

    #[test]
    fn fields_with_one_label_keep_their_names() {
        let page = value(&json!({"amount": 1, "amount_cents": 900})).into_string();
        assert!(page.contains("amount_cents"), "{page}");
    }
}
