//! Results as JUnit XML, with a suite for each file.

use std::time::Duration;

use maud::{PreEscaped, html};
use onceward::testing::CaseReport;

use super::printable;

type Timed = (CaseReport, Duration);

pub(super) fn report(results: &[Timed]) -> String {
    let suites = results.chunk_by(|(one, _), (next, _)| one.file == next.file);
    let xml = html! {
        (PreEscaped("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"))
        testsuites name="onceward" tests=(results.len()) failures=(failures(results)) time=(seconds(results)) {
            @for suite in suites {
                @let file = text(&suite[0].0.file);
                testsuite name=(file) tests=(suite.len()) failures=(failures(suite)) errors="0" skipped="0" time=(seconds(suite)) {
                    @for timed in suite {
                        @let (report, _) = timed;
                        testcase name=(text(&report.name)) classname=(file) file=(file) line=(report.line) time=(seconds(std::slice::from_ref(timed))) {
                            @if !report.passed {
                                @let first = report.findings.first().and_then(|first| first.lines().next());
                                failure message=(text(first.unwrap_or_default())) { (text(&report.to_string())) }
                            }
                        }
                    }
                }
            }
        }
        "\n"
    };
    xml.into_string()
}

/// Without the characters that XML cannot hold.
fn text(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn failures(results: &[Timed]) -> usize {
    results.iter().filter(|(report, _)| !report.passed).count()
}

fn seconds(results: &[Timed]) -> String {
    let time: Duration = results.iter().map(|(_, time)| *time).sum();
    format!("{:.3}", time.as_secs_f64())
}
