//! JSON values as labelled fields.

use maud::{Markup, html};
use serde_json::{Map, Value};

use super::text::{clip, escaped_json, grouped, label, text};

/// Deeper values are shown as JSON, since each level of fields takes a share of the width.
const MAX_DEPTH: usize = 3;

/// All of a value: an approver must see every part of what they approve.
pub(crate) fn value(value: &Value) -> Markup {
    nested(value, 0)
}

fn nested(value: &Value, depth: usize) -> Markup {
    html! {
        @match value {
            Value::Null => i.soft { "none" },
            Value::Bool(yes) => (if *yes { "Yes" } else { "No" }),
            Value::Number(number) => (number.to_string()),
            Value::String(words) if words.trim().is_empty() => code { (text(&value.to_string())) },
            Value::String(words) => div.words { (text(words)) },
            Value::Array(items) if items.is_empty() => i.soft { "an empty list" },
            Value::Object(fields) if fields.is_empty() => i.soft { "no fields" },
            _ if depth >= MAX_DEPTH => (json(value)),
            Value::Array(items) => ol.items { @for item in items { li { (nested(item, depth + 1)) } } },
            Value::Object(fields) => (object(fields, depth)),
        }
    }
}

fn object(fields: &Map<String, Value>, depth: usize) -> Markup {
    let rows: Vec<_> = fields
        .iter()
        .map(|(name, field)| (name, field, in_cents(name, field)))
        .collect();
    let title = |name: &str, is_money: bool| {
        let title = label(name);
        title
            .strip_suffix(" cents")
            .filter(|_| is_money)
            .map_or(title.clone(), str::to_owned)
    };
    let mut titles: Vec<_> = rows
        .iter()
        .map(|(name, _, money)| title(name, money.is_some()))
        .collect();
    // Two fields must never read as one, as `order_id` and `orderId` would.
    if titles
        .iter()
        .collect::<std::collections::BTreeSet<_>>()
        .len()
        < titles.len()
    {
        titles = fields.keys().cloned().collect();
    }
    html! {
        dl.fields {
            @for ((_, field, money), title) in rows.iter().zip(&titles) {
                dt { (text(title)) }
                dd {
                    @if let Some(money) = money {
                        span.amount { (money) } " " span.soft.small { (field.to_string()) " cents" }
                    } @else {
                        (nested(field, depth + 1))
                    }
                }
            }
        }
    }
}

/// `Amount 10.00, Order ID 1043`, for a heading. Long values are clipped, and so is a long list.
pub(crate) fn in_one_line(fields: &Map<String, Value>) -> String {
    const MAX_FIELDS: usize = 6;
    let mut parts = Vec::new();
    for (name, field) in fields.iter().take(MAX_FIELDS) {
        let title = label(name);
        let part = match (in_cents(name, field), field) {
            (Some(money), _) if name == "cents" => money,
            (Some(money), _) => format!("{} {money}", title.trim_end_matches(" cents")),
            (None, Value::String(words)) => format!("{title} {}", clip(words, 60)),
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
    let (sign, cents) = (if cents < 0 { "-" } else { "" }, cents.unsigned_abs());
    Some(format!(
        "{sign}{}.{:02}",
        grouped(&(cents / 100).to_string()),
        cents % 100
    ))
}

pub(crate) fn json(value: &Value) -> Markup {
    html! { pre { (escaped_json(&format!("{value:#}"))) } }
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
    fn fields_with_one_label_keep_their_names() {
        let page = value(&json!({"amount": 1, "amount_cents": 900})).into_string();
        assert!(page.contains("amount_cents"), "{page}");
    }
}
