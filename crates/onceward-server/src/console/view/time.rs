//! Times and spans. The server writes UTC, and the page's script turns that into the reader's zone.

use std::time::{Duration, UNIX_EPOCH};

use maud::{Markup, html};
use onceward::trace::Timestamp;

/// This machine's clock, where no reading of the database's is at hand.
pub(crate) fn now() -> Timestamp {
    Timestamp::default() + UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(crate) fn span(span: Duration) -> String {
    match span.as_secs() {
        seconds @ 0..60 => format!("{seconds} s"),
        seconds @ 60..3600 => format!("{} min", seconds / 60),
        seconds @ 3600..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// `5 min ago`, or `in 5 min`.
pub(crate) fn relative(time: Timestamp, now: Timestamp) -> Markup {
    let words = match now.since(time) {
        _ if time > now => format!("in {}", span(time.since(now).max(Duration::from_secs(1)))),
        age if age.as_secs() < 5 => "just now".to_owned(),
        age => format!("{} ago", span(age)),
    };
    html! { time datetime=(time) title=(utc(time)) { (words) } }
}

/// The time of day, with the date too unless it was within the last hours.
pub(crate) fn exact(time: Timestamp, now: Timestamp) -> Markup {
    let is_recent = now.since(time).max(time.since(now)) < Duration::from_hours(12);
    let (format, words) = if is_recent {
        ("clock", utc(time).split_off(11))
    } else {
        ("full", utc(time))
    };
    html! { time datetime=(time) data-format=(format) { (words) } }
}

/// `2026-03-01 14:05:09 UTC`.
pub(crate) fn utc(time: Timestamp) -> String {
    format!("{:.19} UTC", time.to_string().replace('T', " "))
}
