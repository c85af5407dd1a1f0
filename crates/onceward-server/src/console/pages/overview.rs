//! What needs attention, and what has been going on.

use std::time::Duration;

use axum::response::Response;
use maud::{Markup, html};
use onceward::store::{Activity, Overview};
use onceward::trace::Timestamp;
use serde::Deserialize;

use crate::console::frame::Page;
use crate::console::view::parts::{Tone, more};
use crate::console::view::plot::Plot;
use crate::console::view::text::grouped;
use crate::console::view::time::{span, utc};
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
    let (overview, activity) = tokio::try_join!(
        visit.caller.overview(),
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
        (tiles(&visit, &overview))
        (plots(&activity, if key == "month" { 5..10 } else { 11..16 }))
    };
    Page::new(&visit, "/overview", "Overview")
        .render(&visit, content)
        .await
}

fn tiles(visit: &Visit, overview: &Overview) -> Markup {
    let oldest = |time: Option<Timestamp>| {
        time.map(|time| format!("The oldest for {}", span(overview.now.since(time))))
    };
    let tiles = [
        (
            "/",
            "Waiting for a person",
            overview.open_requests,
            Tone::Good,
            oldest(overview.oldest_request),
        ),
        (
            "/doubt",
            "In doubt",
            overview.effects_in_doubt,
            Tone::Warn,
            oldest(overview.oldest_in_doubt),
        ),
        (
            "/effects?state=alarm",
            "Alarms",
            overview.alarms,
            Tone::Bad,
            Some("Check the service's books".to_owned()),
        ),
        (
            "/threads?state=failed",
            "Failed threads",
            overview.failed_threads,
            Tone::Bad,
            Some("They can be resumed".to_owned()),
        ),
    ];
    html! {
        div #tiles .tiles {
            @for (path, name, number, tone, detail) in tiles {
                a.card.tile.(if number > 0 { tone } else { Tone::Plain }) href=(visit.url(path)) {
                    span.label { (name) }
                    span.figure { (grouped(&number.to_string())) }
                    span.soft.small { (detail.filter(|_| number > 0).as_deref().unwrap_or("None")) }
                }
            }
        }
    }
}

/// `part` is the part of a period's start that labels it.
fn plots(activity: &[Activity], part: std::ops::Range<usize>) -> Markup {
    let periods: Vec<_> = activity
        .iter()
        .map(|period| utc(period.start)[part.clone()].to_owned())
        .collect();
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
        (more("The numbers. All times are UTC", html! {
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
                        td { (utc(period.start)) }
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
