//! The values that query strings hold.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use onceward::trace::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

const MAX_WAIT: Duration = Duration::from_secs(300);

/// A parameter that may be left out, or left empty.
pub(super) struct Param<T>(pub(super) Option<T>);

impl<T> Default for Param<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Param<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Some(String::deserialize(deserializer)?).filter(|text| !text.is_empty());
        text.map(|text| text.parse())
            .transpose()
            .map(Self)
            .map_err(de::Error::custom)
    }
}

impl<T> Param<T> {
    /// Narrows a query, if the parameter was given.
    pub(super) fn apply<Q>(self, query: Q, narrow: impl Fn(Q, T) -> Q) -> Q {
        match self.0 {
            Some(value) => narrow(query, value),
            None => query,
        }
    }
}

/// A filter's text. No stored name has a control character, and PostgreSQL refuses one of them.
pub(super) struct Name(pub(super) String);

impl FromStr for Name {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains(char::is_control) {
            Err("a name has no control characters")
        } else {
            Ok(Self(text.to_owned()))
        }
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.0
    }
}

/// A time in RFC 3339, or the start of a day in UTC.
pub(super) struct Moment(pub(super) Timestamp);

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let start_of_day = |_| format!("{text}T00:00:00Z").parse::<jiff::Timestamp>();
        // An unescaped `+` in a query reads as a space.
        let time = text.replace(' ', "+").parse().or_else(start_of_day);
        let time = time.map_err(
            |_| "expected a date such as 2026-03-01, or a time such as 2026-03-01T09:00:00Z",
        )?;
        Ok(Self(Timestamp::from_unix_ms(time.as_millisecond())))
    }
}

/// The size of a page.
#[derive(JsonSchema)]
#[schemars(inline)]
pub(super) struct Size(#[schemars(range(min = 1))] pub(super) u32);

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_number =
            text.bytes().all(|byte| byte.is_ascii_digit()) && text.bytes().any(|byte| byte != b'0');
        let size = text
            .parse()
            .unwrap_or(u32::MAX)
            .min(onceward::store::MAX_PAGE);
        if is_number {
            Ok(Self(size))
        } else {
            Err("expected a whole number from 1")
        }
    }
}

pub(super) struct Span(Duration);

impl FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("", 1.0)];
        let seconds = units.into_iter().find_map(|(unit, seconds)| {
            let number = text
                .strip_suffix(unit)
                .filter(|number| number.chars().all(|c| c.is_ascii_digit() || c == '.'))?;
            Some(number.parse::<f64>().ok()? * seconds)
        });
        let seconds = seconds.ok_or("expected a time such as 500ms, 30s or 2m")?;
        Ok(Self(Duration::from_secs_f64(
            seconds.min(MAX_WAIT.as_secs_f64()),
        )))
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Wait {
    /// Holds the reply until the thread or the action stops running, for up to this long: `500ms`, `30s`, at most `5m`.
    #[schemars(with = "String", regex(pattern = r"^[0-9]+(\.[0-9]+)?(ms|s|m)?$"))]
    wait: Param<Span>,
}

impl Wait {
    pub(super) fn limit(self) -> Duration {
        self.wait.0.map_or(Duration::ZERO, |span| span.0)
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ActionWait {
    /// Holds the reply until the action is over, for up to this long: `500ms`, `30s`, at most `5m`.
    #[schemars(with = "String", regex(pattern = r"^[0-9]+(\.[0-9]+)?(ms|s|m)?$"))]
    wait: Param<Span>,
}

impl ActionWait {
    pub(super) fn limit(self) -> Duration {
        Wait { wait: self.wait }.limit()
    }
}
