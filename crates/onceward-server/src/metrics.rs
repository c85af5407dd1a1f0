//! Metrics in Prometheus's text format. No label holds a user's or a model's text.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::time::Duration;

use onceward::store::Overview;
use onceward::trace::{Body, Event, Timestamp};
use parking_lot::Mutex;

const BUCKETS_SECONDS: [f64; 8] = [0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, f64::INFINITY];

/// What this process has done since it started. Each map goes from labels to a value.
#[derive(Default)]
pub(crate) struct Metrics(Mutex<Counts>);

#[derive(Clone, Default)]
struct Counts {
    calls: BTreeMap<String, u64>,
    durations: BTreeMap<String, Histogram>,
    events: BTreeMap<&'static str, u64>,
    outcomes: BTreeMap<&'static str, u64>,
    tokens: BTreeMap<&'static str, u64>,
    deliveries: BTreeMap<&'static str, u64>,
}

#[derive(Clone, Default)]
struct Histogram {
    at_most: [u64; BUCKETS_SECONDS.len()],
    sum_seconds: f64,
}

impl Metrics {
    /// `route` is the router's pattern, so there are few of them.
    pub(crate) fn call(&self, method: &str, route: &str, status: u16, took: Duration) {
        let (labels, seconds) = (
            format!("method={method:?},route={route:?}"),
            took.as_secs_f64(),
        );
        let mut counts = self.0.lock();
        *counts
            .calls
            .entry(format!("{labels},status=\"{status}\""))
            .or_default() += 1;
        let histogram = counts.durations.entry(labels).or_default();
        histogram.sum_seconds += seconds;
        for (count, bound) in histogram.at_most.iter_mut().zip(BUCKETS_SECONDS) {
            *count += u64::from(seconds <= bound);
        }
    }

    pub(crate) fn event(&self, event: &Event) {
        let mut counts = self.0.lock();
        *counts.events.entry(event.body.name()).or_default() += 1;
        if let Body::EffectResult(result) = &event.body {
            *counts.outcomes.entry(result.outcome.as_str()).or_default() += 1;
        }
        let usage = crate::limits::usage(event);
        for (direction, tokens) in [
            ("input", usage.input_tokens),
            ("output", usage.output_tokens),
        ] {
            let total = counts.tokens.entry(direction).or_default();
            *total = total.saturating_add(tokens);
        }
    }

    pub(crate) fn delivery(&self, succeeded: bool) {
        *self
            .0
            .lock()
            .deliveries
            .entry(if succeeded { "delivered" } else { "failed" })
            .or_default() += 1;
    }

    pub(crate) fn render(&self) -> String {
        let (counts, mut text) = (self.0.lock().clone(), Text::default());
        text.family(
            "http_requests_total",
            "counter",
            "Calls that this process answered.",
        );
        counts
            .calls
            .iter()
            .for_each(|(labels, count)| text.sample("http_requests_total", labels, count));
        text.family(
            "http_request_duration_seconds",
            "histogram",
            "The time until a reply began.",
        );
        for (labels, histogram) in &counts.durations {
            text.histogram("http_request_duration_seconds", labels, histogram);
        }
        for (name, label, help, values) in [
            (
                "events_total",
                "type",
                "Events that this process recorded.",
                &counts.events,
            ),
            (
                "effects_settled_total",
                "outcome",
                "Effects that this process settled.",
                &counts.outcomes,
            ),
            (
                "model_tokens_total",
                "direction",
                "Model tokens that this process spent.",
                &counts.tokens,
            ),
            (
                "webhook_deliveries_total",
                "result",
                "This process's tries to deliver a notice.",
                &counts.deliveries,
            ),
        ] {
            text.family(name, "counter", help);
            values.iter().for_each(|(value, count)| {
                text.sample(name, &format!("{label}={:?}", snake_case(value)), count)
            });
        }
        text.0
    }
}

/// `EffectIntent` as the API spells it: `effect_intent`.
fn snake_case(name: &str) -> String {
    let mut text = String::new();
    for letter in name.chars() {
        text.extend((letter.is_ascii_uppercase() && !text.is_empty()).then_some('_'));
        text.push(letter.to_ascii_lowercase());
    }
    text
}

/// What needs attention. It is read from the store, so every node gives the same.
pub(crate) fn render_overview(overview: &Overview, holds: usize) -> String {
    let age =
        |time: Option<Timestamp>| time.map_or(0.0, |time| overview.now.since(time).as_secs_f64());
    let gauges: [(_, _, &dyn Display); 7] = [
        (
            "open_requests",
            "Requests that wait for an answer.",
            &overview.open_requests,
        ),
        (
            "oldest_request_age_seconds",
            "The age of the oldest open request, or 0.",
            &age(overview.oldest_request),
        ),
        (
            "effects_in_doubt",
            "Effects whose outcome is unknown.",
            &overview.effects_in_doubt,
        ),
        (
            "oldest_effect_in_doubt_age_seconds",
            "The age of the oldest effect in doubt, or 0.",
            &age(overview.oldest_in_doubt),
        ),
        (
            "alarms",
            "Effects whose result a report contradicts.",
            &overview.alarms,
        ),
        (
            "failed_threads",
            "Threads that have failed.",
            &overview.failed_threads,
        ),
        ("holds", "Holds that are in force.", &holds),
    ];
    let mut text = Text::default();
    for (name, help, value) in gauges {
        text.family(name, "gauge", help);
        text.sample(name, "", value);
    }
    text.0
}

#[derive(Default)]
struct Text(String);

impl Text {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(
            self.0,
            "# HELP onceward_{name} {help}\n# TYPE onceward_{name} {kind}"
        );
    }

    fn sample(&mut self, name: &str, labels: &str, value: impl Display) {
        let _ = match labels {
            "" => writeln!(self.0, "onceward_{name} {value}"),
            _ => writeln!(self.0, "onceward_{name}{{{labels}}} {value}"),
        };
    }

    fn histogram(&mut self, name: &str, labels: &str, histogram: &Histogram) {
        for (count, bound) in histogram.at_most.iter().zip(BUCKETS_SECONDS) {
            let bound = if bound.is_finite() {
                bound.to_string()
            } else {
                "+Inf".to_owned()
            };
            self.sample(
                &format!("{name}_bucket"),
                &format!("{labels},le=\"{bound}\""),
                count,
            );
        }
        self.sample(&format!("{name}_sum"), labels, histogram.sum_seconds);
        self.sample(
            &format!("{name}_count"),
            labels,
            histogram.at_most[BUCKETS_SECONDS.len() - 1],
        );
    }
}
