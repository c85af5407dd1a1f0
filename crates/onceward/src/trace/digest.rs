//! Hashes that are stored or sent to services. None of these derivations may ever change.

use std::fmt::Write;

use serde_json::Value;
use sha2::{Digest, Sha256};
use uuid::{Builder, Uuid};

/// SHA-256 over the parts, each after its length, so that no two lists share an input.
pub(crate) fn of_parts(parts: &[&str]) -> [u8; 32] {
    let mut hasher = Sha256::new();
    parts.iter().for_each(|part| feed_text(&mut hasher, part));
    hasher.finalize().into()
}

/// 32 hex digits that depend on the values alone: not on key order, nor on `120` against `120.0`.
pub(crate) fn of_values(values: &[&Value]) -> String {
    let mut hasher = Sha256::new();
    values
        .iter()
        .for_each(|value| feed_value(&mut hasher, value));
    hex(&hasher.finalize()[..16])
}

/// The hash of a caller's idempotency key.
pub(crate) fn once(key: &str) -> String {
    hex(&of_parts(&[key])[..12])
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len() * 2);
    for byte in bytes {
        let _ = write!(text, "{byte:02x}");
    }
    text
}

pub(crate) fn prefix<const N: usize>(hash: &[u8; 32]) -> [u8; N] {
    std::array::from_fn(|index| hash[index])
}

fn feed_text(hasher: &mut Sha256, text: &str) {
    hasher.update((text.len() as u64).to_be_bytes());
    hasher.update(text);
}

fn feed_value(hasher: &mut Sha256, value: &Value) {
    match value {
        Value::Null => hasher.update("n"),
        Value::Bool(yes) => hasher.update(if *yes { "t" } else { "f" }),
        Value::Number(number) => {
            let float = number.as_f64().unwrap_or(f64::NAN);
            let whole = (float.fract() == 0.0 && float.abs() < 1e30).then_some(float as i128);
            match number.as_i128().or(whole) {
                Some(integer) => hasher.update([&b"i"[..], &integer.to_be_bytes()].concat()),
                None => hasher.update([&b"d"[..], &float.to_be_bytes()].concat()),
            }
        }
        Value::String(text) => {
            hasher.update("s");
            feed_text(hasher, text);
        }
        Value::Array(items) => {
            hasher.update("[");
            items.iter().for_each(|item| feed_value(hasher, item));
            hasher.update("]");
        }
        Value::Object(fields) => {
            // Any crate in the build can switch serde_json to insertion order.
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_by_key(|(name, _)| *name);
            hasher.update("{");
            for (name, field) in fields {
                hasher.update("k");
                feed_text(hasher, name);
                feed_value(hasher, field);
            }
            hasher.update("}");
        }
    }
}

/// The hash of tenant, kind and business key, under which the store keeps a key taken.
///
/// Its first bytes depend on tenant and key alone and also start the idempotency key, so one
/// index finds an effect by either.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct KeyHash(pub(crate) [u8; 24]);

/// The start of a [`KeyHash`].
pub(crate) type KeyPrefix = [u8; 6];

impl KeyHash {
    pub(crate) fn new(tenant: &str, kind: &str, key: &str) -> Self {
        let mut bytes = [0; 24];
        bytes[..6].copy_from_slice(&Self::prefix_of(tenant, key));
        bytes[6..].copy_from_slice(&of_parts(&["onceward key", tenant, kind, key])[..18]);
        Self(bytes)
    }

    pub(crate) fn prefix_of(tenant: &str, key: &str) -> KeyPrefix {
        prefix(&of_parts(&["onceward key prefix", tenant, key]))
    }
}

/// The key that the service gets: a version 8 UUID.
pub(crate) fn idempotency_key(tenant: &str, kind: &str, key: &str, generation: u32) -> Uuid {
    let mut bytes = prefix(&of_parts(&[
        "onceward idempotency",
        tenant,
        kind,
        key,
        &generation.to_string(),
    ]));
    bytes[..6].copy_from_slice(&KeyHash::prefix_of(tenant, key));
    Builder::from_custom_bytes(bytes).into_uuid()
}

/// Equality as [`of_values`] sees it.
pub(crate) fn same(left: &Value, right: &Value) -> bool {
    left == right || of_values(&[left]) == of_values(&[right])
}
