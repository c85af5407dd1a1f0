//! Small parts that many pages share.

use maud::{Markup, Render, html};
use onceward::State;
use onceward::trace::{EffectRecord, EffectState, Outcome, StepState};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tone {
    Plain,
    Good,
    Info,
    Warn,
    Bad,
}

/// As its class.
impl Render for Tone {
    fn render_to(&self, buffer: &mut String) {
        buffer.push_str(match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Info => "info",
            Self::Warn => "warn",
            Self::Bad => "bad",
        });
    }
}

pub(crate) fn badge((tone, words): (Tone, impl Render)) -> Markup {
    html! { span.badge.(tone) { (words) } }
}

pub(crate) fn thread_state(state: State) -> (Tone, &'static str) {
    match state {
        State::Idle => (Tone::Plain, "Not started"),
        State::Running => (Tone::Info, "Running"),
        State::Waiting => (Tone::Warn, "Waiting"),
        State::Sleeping => (Tone::Info, "Sleeping"),
        State::Failed => (Tone::Bad, "Failed"),
        State::Finished => (Tone::Good, "Finished"),
        State::Cancelled => (Tone::Plain, "Cancelled"),
        other => (Tone::Plain, other.as_str()),
    }
}

pub(crate) fn effect_state(state: EffectState) -> (Tone, &'static str) {
    match state {
        EffectState::Sending => (Tone::Info, "Sending"),
        EffectState::Pending => (Tone::Info, "Pending"),
        EffectState::InDoubt => (Tone::Warn, "In doubt"),
        EffectState::Done => (Tone::Good, "Done"),
        EffectState::Refused => (Tone::Bad, "Refused"),
        EffectState::Failed => (Tone::Bad, "Not done"),
        EffectState::Released => (Tone::Plain, "Key released"),
        other => (Tone::Plain, other.as_str()),
    }
}

/// As [`effect_state`], with what only the effect's events tell.
pub(crate) fn effect_standing(effect: &EffectRecord) -> (Tone, &'static str) {
    match effect.state() {
        EffectState::Released if effect.is_undone() => (Tone::Plain, "Undone"),
        EffectState::Sending if effect.is_sequence() => (Tone::Info, "Under way"),
        state => effect_state(state),
    }
}

pub(crate) fn step_state(state: StepState) -> (Tone, &'static str) {
    match state {
        StepState::NotStarted => (Tone::Plain, "Not started"),
        StepState::Running => (Tone::Info, "Running"),
        StepState::Waiting => (Tone::Warn, "Waiting for a person"),
        StepState::Pending => (Tone::Info, "Pending"),
        StepState::InDoubt => (Tone::Warn, "In doubt"),
        StepState::Done => (Tone::Good, "Done"),
        StepState::AlreadyDone => (Tone::Good, "Already done"),
        StepState::NotDone => (Tone::Bad, "Not done"),
        StepState::Undoing => (Tone::Info, "Being undone"),
        StepState::Undone => (Tone::Plain, "Undone"),
        StepState::Left => (Tone::Bad, "Left: done, and not undone"),
        other => (Tone::Plain, other.as_str()),
    }
}

pub(crate) fn outcome(outcome: Outcome) -> (Tone, &'static str) {
    match outcome {
        Outcome::Done => (Tone::Good, "Done"),
        Outcome::AlreadyDone => (Tone::Good, "Already done, not sent again"),
        Outcome::Conflict => (Tone::Bad, "Conflict, not sent"),
        Outcome::Refused => (Tone::Bad, "Refused"),
        Outcome::Rejected => (Tone::Plain, "Rejected, not sent"),
        Outcome::Failed => (Tone::Bad, "Not done"),
        other => (Tone::Plain, other.as_str()),
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Icon {
    Inbox,
    Doubt,
    Threads,
    Effects,
    Budgets,
    Playground,
    Overview,
    Bank,
    Check,
    Search,
}

impl Render for Icon {
    fn render(&self) -> Markup {
        let path = match self {
            Self::Inbox => "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 2.5h5L16 13h5",
            Self::Doubt => {
                "M12 3a9 9 0 1 0 0 18a9 9 0 0 0 0-18M9.5 9.5a2.5 2.5 0 1 1 3.7 2.2q-1.2.7-1.2 1.8M12 16.8v.1"
            }
            Self::Threads => "M9 6h11M9 12h11M9 18h11M4 6h.5M4 12h.5M4 18h.5",
            Self::Effects => "M13 3L5 13.5h6L11 21l8-10.5h-6z",
            Self::Budgets => "M4 18a9 9 0 1 1 16 0zM12 14l4-5",
            Self::Playground => "M4 5h16v11h-9l-4 4v-4H4z",
            Self::Overview => "M4 20h16M7 16v-5M12 16V5M17 16V8",
            Self::Bank => "M3 9l9-5l9 5zM6 12v5M12 12v5M18 12v5M3 20h18",
            Self::Check => "M5 12.5l4.5 4.5L19 7.5",
            Self::Search => "M10.5 4a6.5 6.5 0 1 0 0 13a6.5 6.5 0 0 0 0-13M15.5 15.5L20 20",
        };
        html! { svg.icon viewBox="0 0 24 24" aria-hidden="true" { path d=(path) {} } }
    }
}

pub(crate) fn empty(icon: Icon, title: &str, detail: impl Render) -> Markup {
    html! { div #empty .card.empty { (icon) h2 { (title) } p { (detail) } } }
}

pub(crate) fn section(title: impl Render, body: impl Render) -> Markup {
    html! { section.stack.tight { h3 { (title) } (body) } }
}

pub(crate) fn more(title: &str, body: impl Render) -> Markup {
    html! { details.more { summary { (title) } (body) } }
}

/// A filter's list of choices. `all` names the choice of no filter.
pub(crate) fn filter(name: &str, all: &str, picked: &str, options: &[(&str, &str)]) -> Markup {
    html! {
        select name=(name) aria-label=(super::text::label(name)) {
            option value="" { (all) }
            @for (value, words) in options {
                option value=(value) selected[*value == picked] { (super::text::flat(words)) }
            }
        }
    }
}

/// Holds what a person had typed into a form that is gone.
pub(crate) fn unsent(fields: Markup) -> Markup {
    html! {
        div #unsent .notice.warn.stack.tight data-keep {
            p role="alert" {
                b { "Not recorded. " } "This changed while you were writing. Your text is kept here."
            }
            (fields)
        }
    }
}
