//! Bar plots. Positions are percentages, so that a plot fills any width and its labels keep their size.

use maud::{Markup, html};
use onceward::trace::Timestamp;

pub(crate) struct Period {
    pub(crate) label: String,
    /// Its start, if the label is a time of day. The page's script turns that into the reader's zone.
    pub(crate) clock: Option<Timestamp>,
}

pub(crate) struct Plot<'a> {
    pub(crate) title: &'a str,
    pub(crate) periods: &'a [Period],
    /// Each series' name, and its value in each period.
    pub(crate) series: Vec<(&'a str, Vec<u64>)>,
    /// The round values that the middle of the axis may have, rising. Past the last it goes on doubling.
    pub(crate) steps: &'a [u64],
    pub(crate) format: fn(u64) -> String,
}

impl Plot<'_> {
    pub(crate) fn is_empty(&self) -> bool {
        self.series
            .iter()
            .flat_map(|(_, values)| values)
            .all(|value| *value == 0)
    }

    pub(crate) fn render(&self) -> Markup {
        let most = self
            .series
            .iter()
            .flat_map(|(_, values)| values)
            .copied()
            .max()
            .unwrap_or(0);
        let doubled = std::iter::successors(self.steps.last().copied(), |step| step.checked_mul(2));
        let step = self
            .steps
            .iter()
            .copied()
            .chain(doubled)
            .find(|step| *step >= most.div_ceil(2))
            .unwrap_or(most);
        let slot = 100.0 / self.periods.len() as f64;
        let bar = slot * 0.7 / self.series.len() as f64;
        let every = self.periods.len().div_ceil(8);
        html! {
            svg.plot role="img" aria-label=(format!("{}. The table below has the numbers.", self.title)) {
                @for line in 0..=2 {
                    @let y = percent(100.0 - 50.0 * line as f64);
                    line x1="0" x2="100%" y1=(y) y2=(y) {}
                    text x="-8" y=(y) dy="4" text-anchor="end" { ((self.format)(step.saturating_mul(line))) }
                }
                @for (at, period) in self.periods.iter().enumerate() {
                    @let (left, from_end) = (slot * at as f64, self.periods.len() - 1 - at);
                    @if from_end.is_multiple_of(every) {
                        text.minor[!from_end.is_multiple_of(2 * every)] x=(percent(left + slot / 2.0)) y="100%" dy="18"
                            text-anchor="middle" data-clock=[period.clock] { (period.label) }
                    }
                    @for (index, (name, values)) in self.series.iter().enumerate().filter(|(_, series)| series.1[at] > 0) {
                        @let height = (50.0 * values[at] as f64 / step as f64).max(1.0);
                        rect class=(format!("series-{index}")) x=(percent(left + slot * 0.15 + bar * index as f64))
                            y=(percent(100.0 - height)) width=(percent(bar * 0.92)) height=(percent(height)) rx="2" {
                            @let rest = format!(", {name}: {}", (self.format)(values[at]));
                            title data-clock=[period.clock] data-rest=(rest) { (period.label) (rest) }
                        }
                    }
                }
            }
        }
    }

    pub(crate) fn legend(&self) -> Markup {
        html! {
            p.meta {
                @for (index, (name, _)) in self.series.iter().enumerate() {
                    span { span class=(format!("swatch series-{index}")) {} (name) }
                }
            }
        }
    }
}

fn percent(share: f64) -> String {
    format!("{share:.2}%")
}
