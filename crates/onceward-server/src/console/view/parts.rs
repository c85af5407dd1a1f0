//! Small parts that many pages share.

use maud::{Markup, Render, html};

use super::text::text;
use crate::status::Status;
pub(crate) use crate::status::Tone;

/// As its class.
impl Render for Tone {
    fn render_to(&self, buffer: &mut String) {
        buffer.push_str(self.as_str());
    }
}

pub(crate) fn badge((tone, words): (Tone, impl Render)) -> Markup {
    html! { span.badge.(tone) { (words) } }
}

/// As a badge.
impl Render for Status {
    fn render(&self) -> Markup {
        badge((self.tone, self.label))
    }
}

/// The badge, and then what it means.
pub(crate) fn explained(status: &Status) -> Markup {
    html! { (status) " " (text(&status.sentence)) }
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
