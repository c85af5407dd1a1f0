//! Values on their way to and from the server.

use std::error::Error;

use tokio_postgres::types::{FromSql, ToSql, Type};

use crate::store::sql::{Param, Value};

/// A parameter with its type, which lets a statement run without being prepared first.
pub(super) type Bound = (Box<dyn ToSql + Send + Sync>, Type);

/// PostgreSQL's text cannot hold U+0000. So it is stored as U+0001 U+0001, and U+0001 as
/// U+0001 U+0002, which keeps the order. JSON holds neither, and is stored as it is.
pub(super) fn escape(text: &str) -> String {
    if text.bytes().all(|byte| byte > 1) {
        return text.to_owned();
    }
    text.replace('\u{1}', "\u{1}\u{2}")
        .replace('\0', "\u{1}\u{1}")
}

fn unescape(stored: &[u8]) -> Vec<u8> {
    if !stored.contains(&1) {
        return stored.to_vec();
    }
    let mut bytes = stored.iter().copied();
    let next = || match bytes.next()? {
        1 => bytes.next().map(|byte| byte.saturating_sub(1)),
        byte => Some(byte),
    };
    std::iter::from_fn(next).collect()
}

pub(super) fn bound(param: Param) -> Bound {
    match param {
        Param::Int(number) => (Box::new(number), Type::INT8),
        Param::Text(text) => (Box::new(text.as_deref().map(escape)), Type::TEXT),
        Param::Bytes(bytes) => (Box::new(bytes), Type::BYTEA),
        Param::Uuid(id) => (Box::new(id), Type::UUID),
    }
}

type Decoded = std::result::Result<Value, Box<dyn Error + Sync + Send>>;

impl FromSql<'_> for Value {
    fn from_sql(kind: &Type, raw: &[u8]) -> Decoded {
        Ok(match *kind {
            Type::BOOL => Self::Int(bool::from_sql(kind, raw)?.into()),
            Type::INT4 => Self::Int(i32::from_sql(kind, raw)?.into()),
            Type::INT8 => Self::Int(i64::from_sql(kind, raw)?),
            Type::TEXT => Self::Bytes(unescape(raw)),
            _ => Self::Bytes(raw.to_vec()),
        })
    }

    fn from_sql_null(_: &Type) -> Decoded {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
