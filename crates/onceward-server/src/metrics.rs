//! Metrics in Prometheus's text format. No label holds a user's or a model's text.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use heck::ToSnakeCase;
use onceward::store::{BudgetRow, Overview};
use onceward::trace::{Body, Event, Timestamp};
use prometheus_client::encoding::{EncodeLabelSet, prometheus_text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

const PREFIX: &str = "onceward";
const BUCKETS_SECONDS: [f64; 7] = [0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0];

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Route {
    method: String,
    route: String,
}

/// One label's name and value.
type Label<T> = [(&'static str, T); 1];

/// What this process has done since it started.
pub(crate) struct Metrics {
    calls: Family<(Route, Label<u16>), Counter>,
    durations: Family<Route, Histogram>,
    events: Family<Label<String>, Counter>,
    outcomes: Family<Label<&'static str>, Counter>,
    tokens: Family<Label<&'static str>, Counter>,
    deliveries: Family<Label<&'static str>, Counter>,
    budget_refusals: Family<Label<String>, Counter>,
    inbound: Family<[(&'static str, String); 2], Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            calls: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(BUCKETS_SECONDS)),
            events: Family::default(),
            outcomes: Family::default(),
            tokens: Family::default(),
            deliveries: Family::default(),
            budget_refusals: Family::default(),
            inbound: Family::default(),
        }
    }
}

impl Metrics {
    /// `route` is the router's pattern, so there are few of them.
    pub(crate) fn call(&self, method: &str, route: &str, status: u16, took: Duration) {
        let route = Route {
            method: method.to_owned(),
            route: route.to_owned(),
        };
        let seconds = took.as_secs_f64();
        self.durations.get_or_create(&route).observe(seconds);
        let labels = (route, [("status", status)]);
        self.calls.get_or_create(&labels).inc();
    }

    pub(crate) fn event(&self, event: &Event) {
        let kind = event.body.name().to_snake_case();
        self.events.get_or_create(&[("type", kind)]).inc();
        if let Body::EffectResult(result) = &event.body {
            let outcome = result.outcome.as_str();
            self.outcomes.get_or_create(&[("outcome", outcome)]).inc();
            if let Some(charge) = &result.over_budget {
                let label = budget_label(&charge.budget);
                self.budget_refusals.get_or_create(&label).inc();
            }
        }
        let usage = crate::limits::usage(event);
        self.add_tokens("input", usage.input_tokens);
        self.add_tokens("output", usage.output_tokens);
    }

    fn add_tokens(&self, direction: &'static str, tokens: u64) {
        let label = [("direction", direction)];
        self.tokens.get_or_create(&label).inc_by(tokens);
    }

    pub(crate) fn delivery(&self, succeeded: bool) {
        let result = if succeeded { "delivered" } else { "failed" };
        self.deliveries.get_or_create(&[("result", result)]).inc();
    }

    pub(crate) fn inbound(&self, name: &str, result: &str) {
        let labels = [("inbound", name.to_owned()), ("result", result.to_owned())];
        self.inbound.get_or_create(&labels).inc();
    }

    /// The encoder ends each counter's name with `_total`.
    pub(crate) fn render(&self) -> String {
        let mut registry = Registry::with_prefix(PREFIX);
        registry.register(
            "http_requests",
            "Calls that this process answered",
            self.calls.clone(),
        );
        registry.register(
            "http_request_duration_seconds",
            "The time until a reply began",
            self.durations.clone(),
        );
        registry.register(
            "events",
            "Events that this process recorded",
            self.events.clone(),
        );
        registry.register(
            "effects_settled",
            "Effects that this process settled",
            self.outcomes.clone(),
        );
        registry.register(
            "model_tokens",
            "Model tokens that this process spent",
            self.tokens.clone(),
        );
        registry.register(
            "webhook_deliveries",
            "This process's tries to deliver a notice",
            self.deliveries.clone(),
        );
        registry.register(
            "budget_refusals",
            "Actions that this process refused, since they would have passed a budget's limit",
            self.budget_refusals.clone(),
        );
        registry.register(
            "inbound_messages",
            "Messages from services that this process answered",
            self.inbound.clone(),
        );
        text_of(&registry)
    }
}

/// What needs attention. It is read from the store, so every node gives the same.
pub(crate) fn render_overview(overview: &Overview, holds: usize) -> String {
    let age = |time: Option<Timestamp>| {
        let age = time.map(|time| overview.now.since(time));
        ConstGauge::new(age.unwrap_or_default().as_secs_f64())
    };
    let mut registry = Registry::with_prefix(PREFIX);
    registry.register(
        "open_requests",
        "Requests that wait for an answer",
        ConstGauge::new(overview.open_requests),
    );
    registry.register(
        "oldest_request_age_seconds",
        "The age of the oldest open request, or 0",
        age(overview.oldest_request),
    );
    registry.register(
        "effects_in_doubt",
        "Effects whose outcome is unknown",
        ConstGauge::new(overview.effects_in_doubt),
    );
    registry.register(
        "oldest_effect_in_doubt_age_seconds",
        "The age of the oldest effect in doubt, or 0",
        age(overview.oldest_in_doubt),
    );
    registry.register(
        "alarms",
        "Effects whose result a report contradicts, or that could not be undone",
        ConstGauge::new(overview.alarms),
    );
    registry.register(
        "failed_threads",
        "Threads that have failed",
        ConstGauge::new(overview.failed_threads),
    );
    registry.register(
        "unsent_actions",
        "Actions that need nobody's answer any more, and that no service has taken",
        ConstGauge::new(overview.unsent),
    );
    registry.register(
        "oldest_unsent_action_age_seconds",
        "How long the oldest unsent action has waited, or 0",
        age(overview.oldest_unsent),
    );
    registry.register(
        "holds",
        "Holds that are in force",
        ConstGauge::new(holds as u64),
    );
    text_of(&registry)
}

/// `counts` are those of all subscribers.
pub(crate) fn render_backlog(counts: &[(String, u64)]) -> String {
    let of_webhooks = counts
        .iter()
        .filter(|(name, _)| name.starts_with(crate::webhook::SUBSCRIBER_PREFIX));
    let mut registry = Registry::with_prefix(PREFIX);
    registry.register(
        "webhook_backlog",
        "Notices that no webhook has taken yet",
        ConstGauge::new(of_webhooks.map(|(_, count)| count).sum::<u64>()),
    );
    text_of(&registry)
}

/// For each budget, how full its fullest count is.
pub(crate) fn render_budgets(counts: &[BudgetRow]) -> String {
    let fullest = Family::<Label<String>, Gauge<f64, AtomicU64>>::default();
    for count in counts {
        let gauge = fullest.get_or_create(&budget_label(&count.name));
        let ratio = count.used as f64 / count.limit.max(1) as f64;
        gauge.set(gauge.get().max(ratio));
    }
    let mut registry = Registry::with_prefix(PREFIX);
    registry.register(
        "budget_used_ratio",
        "The share of its limit that a budget's fullest count has used",
        fullest,
    );
    text_of(&registry)
}

/// The encoder writes a label as it is, and a name may hold the characters that would end it.
fn budget_label(name: &str) -> Label<String> {
    [("budget", name.replace(['"', '\\'], "_"))]
}

fn text_of(registry: &Registry) -> String {
    let mut text = String::new();
    prometheus_text::encode(&mut text, registry).expect("a string takes any text");
    text
}
