//! Times and spans. The server writes UTC, and the page's script turns that into the reader's zone.

use std::time::{Duration, UNIX_EPOCH};

use maud::{Markup, html};
use onceward::trace::Timestamp;

/// This machine's clock, where no reading of the database's is at hand.
pub(crate) fn now() -> Timestamp {
    Timestamp::default() + UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// To the nearest unit, so that 72 hours less a moment are `3 days`.
pub(crate) fn span(span: Duration) -> String {
    let seconds = span.as_secs();
    let minutes = seconds.saturating_add(30) / 60;
    let hours = minutes.saturating_add(30) / 60;
    let and = |number: u64, unit: &str| match number {
        0 => String::new(),
        _ => format!(" {number} {unit}"),
    };
    match minutes {
        _ if seconds < 60 => format!("{seconds} s"),
        0..60 => format!("{minutes} min"),
        60..360 => format!("{} h{}", minutes / 60, and(minutes % 60, "min")),
        _ if hours < 48 => format!("{hours} h"),
        _ if hours < 240 => format!("{} days{}", hours / 24, and(hours % 24, "h")),
        _ => format!("{} days", (hours + 12) / 24),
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

/// The date and the time of day.
pub(crate) fn full(time: Timestamp) -> Markup {
    html! { time datetime=(time) data-format="full" { (utc(time)) } }
}

/// `2026-03-01 14:05:09 UTC`.
pub(crate) fn utc(time: Timestamp) -> String {
    format!("{:.19} UTC", time.to_string().replace('T', " "))
}
