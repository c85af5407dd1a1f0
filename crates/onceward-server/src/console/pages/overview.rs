//! What needs attention, and what has been going on.

use std::time::Duration;

use axum::response::Response;
use maud::{Markup, html};
use onceward::store::Activity;
use onceward::trace::Timestamp;
use serde::Deserialize;

use super::outage;
use crate::console::attention::Attention;
use crate::console::frame::Page;
use crate::console::view::parts::{Tone, more};
use crate::console::view::plot::{Period, Plot};
use crate::console::view::text::{figure, grouped};
use crate::console::view::time::{full, span, utc};
use crate::console::visit::Visit;
use crate::extract::Query;
use crate::problem::Problem;
use crate::service::Result;

/// Each range's key and name, and the length and number of its periods.
const RANGES: [(&str, &str, Duration, u32); 3] = [
    ("hour", "Last hour", Duration::from_mins(2), 30),
    ("day", "Last day", Duration::from_hours(1), 24),
    ("month", "Last 30 days", Duration::from_hours(24), 30),
];

#[derive(Deserialize)]
pub(in crate::console) struct Params {
    range: Option<String>,
}

pub(in crate::console) async fn page(
    visit: Visit,
    Query(params): Query<Params>,
) -> Result<Response> {
    let key = params
        .range
        .as_deref()
        .unwrap_or(if visit.app.sandbox.is_some() {
            "hour"
        } else {
            "day"
        });
    let (_, _, period, periods) = RANGES
        .into_iter()
        .find(|range| range.0 == key)
        .ok_or_else(|| Problem::not_found("range"))?;
    let (attention, activity) = tokio::try_join!(
        Attention::read(&visit),
        visit.caller.activity(period, periods)
    )?;
    let content = html! {
        div #head .head {
            h1 { "Overview" }
            nav.tabs aria-label="Range of the plots" {
                @for (other, name, ..) in RANGES {
                    a href=(visit.url(&format!("/overview?range={other}"))) aria-current=[(other == key).then_some("true")] {
                        (name)
                    }
                }
            }
        }
        (tiles(&visit, &attention))
        (outage::by_kind(&visit, &attention).await?)
        (plots(&activity, key == "month"))
    };
    Page::new(&visit, "/overview", "Overview")
        .render(&visit, content)
        .await
}

struct Tile {
    path: &'static str,
    name: &'static str,
    figure: String,
    tone: Tone,
    detail: String,
}

fn tiles(visit: &Visit, attention: &Attention) -> Markup {
    let overview = &attention.overview;
    let oldest = |time: Option<Timestamp>| match time {
        Some(time) => format!("The oldest for {}", span(overview.now.since(time))),
        None => "They need a decision".to_owned(),
    };
    let tiles = [
        Tile {
            path: "/effects?state=alarm",
            name: "Alarms",
            figure: figure(overview.alarms),
            tone: Tone::Bad,
            detail: "Check the service's books".to_owned(),
        },
        Tile {
            path: "/doubt",
            name: "In doubt",
            figure: attention.in_doubt_figure(),
            tone: Tone::Warn,
            detail: oldest(overview.oldest_in_doubt),
        },
        Tile {
            path: "/threads?state=unsent",
            name: "Approved, not sent",
            figure: figure(overview.unsent),
            tone: Tone::Warn,
            detail: oldest(overview.oldest_unsent),
        },
        Tile {
            path: "/",
            name: "Waiting for a person",
            figure: figure(overview.open_requests),
            tone: Tone::Info,
            detail: oldest(overview.oldest_request),
        },
        Tile {
            path: "/threads?state=failed",
            name: "Stopped threads",
            figure: figure(overview.failed_threads),
            tone: Tone::Bad,
            detail: "At a failed step, or until a look-up".to_owned(),
        },
    ];
    html! {
        div #tiles .tiles {
            @for tile in tiles {
                @let is_none = tile.figure == "0";
                a.card.tile.(if is_none { Tone::Plain } else { tile.tone }) href=(visit.url(tile.path)) {
                    span.label { (tile.name) }
                    span.figure { (tile.figure) }
                    span.soft.small { @if is_none { "None" } @else { (tile.detail) } }
                }
            }
        }
    }
}

fn plots(activity: &[Activity], is_by_day: bool) -> Markup {
    let period = |activity: &Activity| Period {
        label: utc(activity.start)[if is_by_day { 5..10 } else { 11..16 }].to_owned(),
        clock: (!is_by_day).then_some(activity.start),
    };
    let periods: Vec<_> = activity.iter().map(period).collect();
    let of = |pick: fn(&Activity) -> u64| activity.iter().map(pick).collect::<Vec<_>>();
    let wait = |seconds| span(Duration::from_secs(seconds));
    let waits = of(|period| {
        period
            .total_wait_ms
            .checked_div(period.decisions)
            .map_or(0, |ms| ms.div_ceil(1000).max(1))
    });
    let counts = Plot {
        title: "Activity",
        periods: &periods,
        series: vec![
            ("Threads opened", of(|period| period.threads)),
            ("Effects sent", of(|period| period.effects)),
        ],
        steps: &[1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000],
        format: |number| grouped(&number.to_string()),
    };
    let decisions = Plot {
        title: "Time to a decision",
        periods: &periods,
        series: vec![("Mean wait, by when the request was asked", waits.clone())],
        steps: &[
            5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21_600, 43_200, 86_400,
        ],
        format: wait,
    };
    html! {
        @for plot in [counts, decisions] {
            section.card {
                div.row.apart { h2 { (plot.title) } (plot.legend()) }
                @if plot.is_empty() { p.empty.soft { "Nothing in this range." } } @else { (plot.render()) }
            }
        }
        @if is_by_day {
            p #zone .soft.small { "Each day begins at midnight UTC." }
        } @else {
            p #zone .soft.small.unscripted-only { "Times are UTC." }
        }
        (more("The numbers", html! {
            div.card.flush { table {
                thead {
                    tr {
                        th { "From" }
                        th.number { "Threads" }
                        th.number { "Effects" }
                        th.number { "Decisions" }
                        th.number { "Mean wait" }
                    }
                }
                tbody { @for (period, seconds) in activity.iter().zip(waits).rev() {
                    tr {
                        td { (full(period.start)) }
                        td.number data-label="Threads" { (period.threads) }
                        td.number data-label="Effects" { (period.effects) }
                        td.number data-label="Decisions" { (period.decisions) }
                        td.number data-label="Mean wait" { @if seconds > 0 { (wait(seconds)) } }
                    }
                } }
            } }
        }))
    }
}
