//! JSON that reads back unchanged, and checks against JSON Schema.

mod defaults;
mod metadata;
mod numbers;
mod schema;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::fmt;

use serde::de::{self, Deserialize, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

pub use metadata::metadata;
pub(crate) use numbers::float_spellings;
#[doc(hidden)]
pub use numbers::{check_exact, normalize_numbers};
pub use schema::Schema;
pub(crate) use schema::schema_value;

/// The deepest nesting of a stored value.
pub(crate) const MAX_DEPTH: usize = 64;
/// The largest stored value, in bytes of JSON: an input, an answer, an action or an output.
pub const MAX_BYTES: usize = 8 << 20;

/// Why a JSON value was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct Invalid {
    /// A JSON Pointer to the fault. It is empty for the value as a whole.
    pub path: String,
    /// The fault.
    pub message: String,
}

impl Invalid {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self {
            path: String::new(),
            message: message.to_string(),
        }
    }

    /// The same fault, seen from one level up.
    pub(crate) fn within(mut self, segment: &str) -> Self {
        self.path = format!("/{segment}{}", self.path);
        self
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.path.is_empty() {
            f.write_str(&self.message)
        } else {
            write!(f, "{}: {}", self.path, self.message)
        }
    }
}

/// Parses JSON from outside, and refuses what an ordinary parser would change in silence: a
/// repeated key, or a number that 64 bits cannot hold. It also applies the limits of this module.
///
/// ```
/// assert!(onceward::json::parse(r#"{"cents": 9007199254740993}"#).is_ok());
/// assert!(onceward::json::parse(r#"{"cents": 1, "cents": 900}"#).is_err());
/// assert!(onceward::json::parse("123456789012345678901234567890").is_err());
/// ```
pub fn parse(text: &str) -> Result<Value, Invalid> {
    if text.len() > MAX_BYTES {
        return Err(too_big());
    }
    serde_json::from_str::<DistinctKeys>(text).map_err(Invalid::new)?;
    if let Some(number) = number_tokens(text).find(|number| !is_exact(number)) {
        return Err(Invalid::new(format!(
            "the number {number:.60} would lose digits; send it as a string"
        )));
    }
    let value = serde_json::from_str(text).map_err(Invalid::new)?;
    check(&value)?;
    Ok(value)
}

/// Refuses a value that would not read back from a store as it is.
pub(crate) fn check(value: &Value) -> Result<(), Invalid> {
    if size(value, 0)? > MAX_BYTES {
        Err(too_big())
    } else {
        Ok(())
    }
}

/// A value that may be stored.
pub(crate) fn storable(value: impl serde::Serialize) -> Result<Value, Invalid> {
    let value = serde_json::to_value(value).map_err(Invalid::new)?;
    check(&value)?;
    Ok(value)
}

/// A field's name as a segment of a JSON Pointer.
pub(crate) fn escape(name: &str) -> String {
    name.replace('~', "~0").replace('/', "~1")
}

fn too_big() -> Invalid {
    Invalid::new(format!("the value is larger than {} MiB", MAX_BYTES >> 20))
}

/// About the length of the value's JSON, without escapes.
fn size(value: &Value, depth: usize) -> Result<usize, Invalid> {
    if depth > MAX_DEPTH {
        return Err(Invalid::new(format!(
            "the value is nested deeper than {MAX_DEPTH} levels"
        )));
    }
    match value {
        Value::String(text) => Ok(text.len() + 2),
        Value::Array(items) => {
            let mut bytes = 0;
            for item in items {
                bytes += size(item, depth + 1)? + 1;
            }
            Ok(bytes)
        }
        Value::Object(fields) => {
            let mut bytes = 0;
            for (name, field) in fields {
                check_key(name).map_err(Invalid::new)?;
                bytes += name.len() + 4 + size(field, depth + 1)?;
            }
            Ok(bytes)
        }
        _ => Ok(1),
    }
}

/// serde_json reads such a key as its own marker when some crate enables `raw_value`.
fn check_key(name: &str) -> Result<(), &'static str> {
    if name.starts_with("$serde_json::private") {
        Err("keys that start with $serde_json::private are reserved")
    } else {
        Ok(())
    }
}

/// The number tokens of valid JSON.
fn number_tokens(text: &str) -> impl Iterator<Item = &str> {
    let bytes = text.as_bytes();
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let start = at;
            at += 1;
            match bytes.get(start)? {
                b'"' => {
                    while *bytes.get(at)? != b'"' {
                        at += if bytes[at] == b'\\' { 2 } else { 1 };
                    }
                    at += 1;
                }
                b'-' | b'0'..=b'9' => {
                    at += bytes[at..]
                        .iter()
                        .take_while(|byte| b"+-.eE0123456789".contains(byte))
                        .count();
                    return Some(&text[start..at]);
                }
                _ => {}
            }
        }
    })
}

/// Whether the number that serde_json makes of this token has the token's digits.
fn is_exact(token: &str) -> bool {
    let digits = |text: &str| {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        mantissa
            .replace(['-', '.'], "")
            .trim_matches('0')
            .to_owned()
    };
    if token.parse::<i64>().is_ok() || token.parse::<u64>().is_ok() {
        return true;
    }
    let Ok(float) = token.parse::<f64>() else {
        return false;
    };
    let written = digits(token);
    // Some languages print a float with 17 digits instead of the shortest form.
    token.contains(['.', 'e', 'E'])
        && [format!("{float:e}"), format!("{float:.16e}")]
            .iter()
            .any(|read| digits(read) == written)
}

struct DistinctKeys;

impl<'de> Deserialize<'de> for DistinctKeys {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($($type:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $type)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for DistinctKeys {
    type Value = Self;

    accept!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some((name, Self)) = fields.next_entry::<String, Self>()? {
            check_key(&name).map_err(de::Error::custom)?;
            if let Some(name) = seen.replace(name) {
                return Err(de::Error::custom(format!(
                    "the key {name:.60?} is there twice"
                )));
            }
        }
        Ok(self)
    }
}
