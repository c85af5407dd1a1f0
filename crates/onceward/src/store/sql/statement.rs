//! Statements that both databases run, and the rows that they return.

use std::str::FromStr;
use std::time::Duration;

use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::Result;
use crate::store::StoreError;
use crate::trace::{ThreadId, Timestamp, whole_ms};

/// SQL with parameters `$1`, `$2` and so on. No user's text is ever part of `text`. Each database
/// spells these marks in its own way:
///
/// - `@` before a table or function: its schema
/// - `{v}` after a function's name: the format that it belongs to
/// - `{now}`: the clock, read once for the statement
/// - `{lock}`, `{skip_locked}` after a `SELECT`: lock its rows, waiting or not
#[derive(Clone, Debug, Default)]
pub(in crate::store) struct Statement {
    pub(in crate::store) text: String,
    pub(in crate::store) params: Vec<Param>,
}

impl Statement {
    /// Builds the text with a function that binds parameters as it goes.
    pub(in crate::store) fn new(text: impl FnOnce(&mut Params) -> String) -> Self {
        let mut params = Params(vec![]);
        Self {
            text: text(&mut params),
            params: params.0,
        }
    }

    /// One with no parameters.
    pub(in crate::store) fn plain(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            params: Vec::new(),
        }
    }
}

pub(in crate::store) struct Params(Vec<Param>);

impl Params {
    /// Adds a parameter and returns its placeholder.
    pub(in crate::store) fn bind(&mut self, value: impl Into<Param>) -> String {
        self.0.push(value.into());
        format!("${}", self.0.len())
    }

    /// Placeholders with commas between them.
    pub(super) fn list(&mut self, values: impl IntoIterator<Item: Into<Param>>) -> String {
        values
            .into_iter()
            .map(|value| self.bind(value))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// A table of one column, `column1`.
    pub(super) fn column(&mut self, values: &[String]) -> String {
        let rows: Vec<_> = values
            .iter()
            .map(|value| format!("({})", self.bind(value)))
            .collect();
        format!("(VALUES {})", rows.join(", "))
    }

    /// ` AND test value`, or nothing without a value.
    pub(super) fn and(&mut self, test: &str, value: Option<impl Into<Param>>) -> String {
        value.map_or_else(String::new, |value| {
            format!(" AND {test} {}", self.bind(value))
        })
    }
}

#[derive(Clone, Debug)]
pub(in crate::store) enum Param {
    Int(i64),
    Text(Option<String>),
    Bytes(Vec<u8>),
    Uuid(Uuid),
}

macro_rules! params_from {
    ($($type:ty: $value:ident => $param:expr,)*) => {$(
        impl From<$type> for Param {
            fn from($value: $type) -> Self {
                $param
            }
        }
    )*};
}

params_from! {
    // Nonces and epochs use all 64 bits, and are stored as the signed number with the same bits.
    u64: value => Self::Int(value.cast_signed()),
    usize: value => Self::Int(value.try_into().unwrap_or(i64::MAX)),
    Timestamp: value => Self::Int(value.unix_ms()),
    Duration: value => whole_ms(value).into(),
    &String: value => Self::Text(Some(value.clone())),
    Option<String>: value => Self::Text(value),
    Vec<u8>: value => Self::Bytes(value),
    Uuid: value => Self::Uuid(value),
    ThreadId: value => Self::Uuid(Uuid::from_bytes(*value.as_bytes())),
}

#[derive(Debug, PartialEq, Eq)]
pub(in crate::store) enum Value {
    Null,
    /// A number or a boolean.
    Int(i64),
    /// Text, bytes or a UUID.
    Bytes(Vec<u8>),
}

/// A row, read from left to right.
#[derive(Debug)]
pub(in crate::store) struct Row(std::vec::IntoIter<Value>);

impl FromIterator<Value> for Row {
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Self {
        Self(Vec::from_iter(values).into_iter())
    }
}

fn damaged(wanted: &str) -> StoreError {
    StoreError::permanent(format_args!(
        "a row in the store is damaged: a column does not hold {wanted}"
    ))
}

impl Row {
    /// The values that have not been read yet.
    pub(in crate::store) fn values(&self) -> &[Value] {
        self.0.as_slice()
    }

    pub(in crate::store) fn int(&mut self) -> Result<i64> {
        match self.0.next() {
            Some(Value::Int(number)) => Ok(number),
            _ => Err(damaged("a number")),
        }
    }

    pub(in crate::store) fn bytes(&mut self) -> Result<Vec<u8>> {
        match self.0.next() {
            Some(Value::Bytes(bytes)) => Ok(bytes),
            _ => Err(damaged("text or bytes")),
        }
    }

    pub(in crate::store) fn optional<T>(
        &mut self,
        read: fn(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        if let [Value::Null, ..] = self.0.as_slice() {
            self.0.next();
            return Ok(None);
        }
        read(self).map(Some)
    }

    pub(in crate::store) fn u64(&mut self) -> Result<u64> {
        self.int().map(i64::cast_unsigned)
    }

    pub(in crate::store) fn u32(&mut self) -> Result<u32> {
        self.int()?
            .try_into()
            .map_err(|_| damaged("a number in range"))
    }

    pub(in crate::store) fn flag(&mut self) -> Result<bool> {
        Ok(self.int()? != 0)
    }

    pub(in crate::store) fn time(&mut self) -> Result<Timestamp> {
        self.int().map(Timestamp::from_unix_ms)
    }

    pub(in crate::store) fn text(&mut self) -> Result<String> {
        String::from_utf8(self.bytes()?).map_err(|_| damaged("UTF-8"))
    }

    pub(super) fn variant<T: FromStr>(&mut self) -> Result<T> {
        self.text()?
            .parse()
            .map_err(|_| damaged("a known state or kind"))
    }

    pub(super) fn json<T: DeserializeOwned>(&mut self) -> Result<T> {
        serde_json::from_slice(&self.bytes()?).map_err(|_| damaged("JSON of the right shape"))
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes()?
            .try_into()
            .map_err(|_| damaged("an id or a hash"))
    }

    pub(super) fn thread(&mut self) -> Result<ThreadId> {
        self.array().map(ThreadId::from_bytes)
    }
}
