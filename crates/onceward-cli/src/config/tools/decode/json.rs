//! JSON as services really write it.
//!
//! | In the text | In the value |
//! |---|---|
//! | a number that 64 bits cannot hold, `NaN` or `Infinity` | a string with the same characters |
//! | a raw line break or tab in a string | that character |
//! | half of a surrogate pair | U+FFFD, and the field is unsure |
//! | a key that is repeated with another value | a list of the values, and the field is unsure |

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// Past this many, the whole body counts as unsure.
const MAX_UNSURE_FIELDS: usize = 100;
/// What some services put first, so that a browser cannot run the reply as a script.
const GUARDS: [&str; 4] = [")]}',", ")]}'", "while(1);", "for(;;);"];
/// A number of up to this many characters, with no exponent, always keeps its digits.
const SHORT_NUMBER: usize = 15;

pub(crate) struct Parsed {
    pub(crate) value: Value,
    /// The names of the fields that nothing may be decided by. `body` stands for the whole.
    pub(crate) unsure: BTreeSet<String>,
}

/// `is_damaged` says that each U+FFFD in the text stands for bytes that were lost.
pub(crate) fn parse_json(text: &str, is_damaged: bool) -> Option<Parsed> {
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\0');
    let unguarded = GUARDS.iter().find_map(|guard| text.strip_prefix(guard));
    let (mended, has_lost) = mend(unguarded.unwrap_or(text));
    let unsure = RefCell::default();
    let reader = Reader {
        field: "body",
        is_damaged: is_damaged || has_lost,
        unsure: &unsure,
    };
    let mut source = serde_json::Deserializer::from_str(&mended);
    let value = reader.deserialize(&mut source).ok()?;
    source.end().ok()?;
    Some(Parsed {
        value,
        unsure: unsure.into_inner(),
    })
}

/// The text with its strings and numbers made valid, and whether a character was lost.
fn mend(mut rest: &str) -> (String, bool) {
    let mut mended = String::with_capacity(rest.len());
    let mut has_lost = false;
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
    while let Some(start) = rest.find(|c| c == '"' || is_in_word(c)) {
        mended += &rest[..start];
        rest = &rest[start..];
        if let Some(inside) = rest.strip_prefix('"') {
            mended.push('"');
            rest = mend_string(inside, &mut mended, &mut has_lost);
            continue;
        }
        let (word, after) = rest.split_at(rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()));
        if is_inexact(word) {
            mended.extend(["\"", word, "\""]);
        } else {
            mended += word;
        }
        rest = after;
    }
    (mended + rest, has_lost)
}

/// Whether code that spells the fields which `is_named` picks could miss a value here for the way it is written.
/// An object with none of those fields may be read whole.
pub(crate) fn may_hide_a_match(value: &Value, is_named: &dyn Fn(&str) -> bool) -> bool {
    let is_broken = |text: &str| text.contains(char::REPLACEMENT_CHARACTER);
    match value {
        Value::String(text) => is_broken(text) || (text.contains('.') && is_inexact(text)),
        Value::Array(items) => items.iter().any(|item| may_hide_a_match(item, is_named)),
        Value::Object(fields) => {
            let is_whole = !fields.keys().any(|name| is_named(name));
            fields.iter().any(|(name, field)| {
                let is_read = is_whole || is_named(name);
                (is_whole && is_broken(name)) || (is_read && may_hide_a_match(field, is_named))
            })
        }
        _ => false,
    }
}

fn is_inexact(word: &str) -> bool {
    if matches!(word, "NaN" | "Infinity" | "-Infinity") {
        return true;
    }
    let is_short = word.len() <= SHORT_NUMBER && !word.contains(['e', 'E']);
    let is_number = word.ends_with(|c: char| c.is_ascii_digit()) && word.parse::<f64>().is_ok();
    !is_short && is_number && onceward::json::parse(word).is_err()
}

/// Copies a string up to its closing quote, and gives what follows.
fn mend_string<'a>(mut rest: &'a str, mended: &mut String, has_lost: &mut bool) -> &'a str {
    while let Some(start) = rest.find(|c| c == '"' || c == '\\' || c < ' ') {
        *mended += &rest[..start];
        rest = &rest[start..];
        if let Some(after) = rest.strip_prefix('"') {
            mended.push('"');
            return after;
        }
        if !rest.starts_with('\\') {
            *mended += &format!("\\u{:04x}", rest.as_bytes()[0]);
            rest = &rest[1..];
            continue;
        }
        let length = match (code_unit(rest), rest.get(6..).and_then(code_unit)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => 12,
            (Some(0xd800..=0xdfff), _) => {
                mended.push(char::REPLACEMENT_CHARACTER);
                *has_lost = true;
                rest = &rest[6..];
                continue;
            }
            _ => rest.chars().take(2).map(char::len_utf8).sum(),
        };
        *mended += &rest[..length];
        rest = &rest[length..];
    }
    *mended += rest;
    ""
}

/// The number in the `\uXXXX` that the text starts with.
fn code_unit(text: &str) -> Option<u16> {
    u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok()
}

/// Builds one value, which is or lies in the field of this name.
#[derive(Clone, Copy)]
struct Reader<'a> {
    field: &'a str,
    is_damaged: bool,
    unsure: &'a RefCell<BTreeSet<String>>,
}

impl Reader<'_> {
    fn doubt(&self, field: &str) {
        let mut unsure = self.unsure.borrow_mut();
        let is_full = unsure.len() >= MAX_UNSURE_FIELDS;
        unsure.insert(if is_full { "body" } else { field }.to_owned());
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Value, D::Error> {
        source.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        if self.is_damaged && text.contains(char::REPLACEMENT_CHARACTER) {
            self.doubt(self.field);
        }
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = source.next_element_seed(self)? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        let mut repeated = BTreeSet::new();
        while let Some(name) = source.next_key::<String>()? {
            let reader = Reader {
                field: &name,
                is_damaged: self.is_damaged,
                unsure: self.unsure,
            };
            let value = source.next_value_seed(reader)?;
            match fields.get_mut(&name) {
                None => {
                    fields.insert(name, value);
                }
                Some(Value::Array(values)) if repeated.contains(&name) => values.push(value),
                Some(first) if *first == value => {}
                Some(first) => {
                    *first = Value::Array(vec![first.take(), value]);
                    self.doubt(&name);
                    repeated.insert(name);
                }
            }
        }
        Ok(fields.into())
    }
}
