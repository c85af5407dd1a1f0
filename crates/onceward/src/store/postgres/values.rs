//! Values on their way to and from the server.

use std::error::Error;

use tokio_postgres::types::private::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use super::errors::describe;
use crate::store::StoreError;
use crate::store::sql::{Param, Row, Value};

/// A parameter with its type, which lets a statement run without being prepared first.
pub(super) type Bound = (Box<dyn ToSql + Send + Sync>, Type);

/// PostgreSQL's text cannot hold U+0000. So it is stored as U+0001 U+0001, and U+0001 as
/// U+0001 U+0002, which keeps the order. JSON holds neither, and is stored as it is.
pub(super) fn escape(text: &str) -> String {
    let bytes = text.as_bytes();
    if !bytes.contains(&0) && !bytes.contains(&1) {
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

/// Parameters as the driver takes them.
pub(super) fn borrowed(params: &[Bound]) -> Vec<(&(dyn ToSql + Sync), Type)> {
    let mut borrowed = Vec::new();
    for (value, kind) in params {
        borrowed.push((&**value as &(dyn ToSql + Sync), kind.clone()));
    }
    borrowed
}

pub(super) fn row(row: &tokio_postgres::Row) -> Result<Row, StoreError> {
    let values = (0..row.len()).map(|column| row.try_get::<_, Value>(column));
    let row: Result<Row, _> = values.collect();
    row.map_err(|error| StoreError::transient(describe(&error)))
}

type Failure = Box<dyn Error + Sync + Send>;
type Decoded = Result<Value, Failure>;

/// The reverse of reading, for a column of any of the store's types.
impl ToSql for Value {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        match (self, kind) {
            (Self::Null, _) => Ok(IsNull::Yes),
            (Self::Int(number), &Type::BOOL) => (*number != 0).to_sql(kind, out),
            (Self::Int(number), &Type::INT4) => i32::try_from(*number)?.to_sql(kind, out),
            (Self::Int(number), _) => number.to_sql(kind, out),
            (Self::Bytes(text), &Type::TEXT) => escape(str::from_utf8(text)?).to_sql(kind, out),
            (Self::Bytes(bytes), _) => bytes.to_sql(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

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
