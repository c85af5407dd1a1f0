//! Running a case, and its report.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::case::Case;
use super::expect::{self, Finding};
use super::slips::{self, Names};
use super::stage::{Played, Stage};
use crate::runtime::Catalog;
use crate::testing::crash::fuse::Moment;
use crate::trace::Usage;

const MAX_STORY_LINES: usize = 40;

/// Runs [cases](Case) against a catalog's agents and actions, each on a scratch store of its own.
///
/// No tool runs and nothing is sent: tools, look-ups and facts answer from the case. The catalog's store,
/// subscribers and observers are not used. An `intend`, a plain step and the function that makes resources
/// do run: see [`Context::fact`](crate::Context::fact) and [`Turn::is_trial`](crate::Turn::is_trial).
///
/// ```
/// use onceward::action::Actions;
/// use onceward::testing::{Case, CaseTest};
/// use onceward::{Approval, Catalog, EffectError, Store, Tool, tool};
///
/// /// Refund an order.
/// #[tool(effect, key = "refund-{order_id}")]
/// async fn refund(order_id: String) -> Result<(), EffectError> {
///     panic!("{order_id} is never sent")
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let gated = Tool::from(refund).approval(Approval::by("finance"));
/// let catalog = Catalog::new(Store::memory()).actions(Actions::new().tool(gated))?;
/// let cases = Case::parse("refund.yaml", "
/// action: { tool: refund, args: { order_id: A7 } }
/// tools: { refund: { returns: { id: re_1 } } }
/// people: approve
/// expect: { asked: [{ role: finance }], sent: [{ key: refund-A7 }] }
/// ")?;
/// let report = CaseTest::new(&catalog).crash().run(&cases[0]).await;
/// assert!(report.passed, "{report}");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a test does nothing until it is run"]
pub struct CaseTest {
    catalog: Catalog,
    repeat: Option<u32>,
    pass_rate: f64,
    crash: bool,
}

/// What came of a case. It displays as a verdict, with any findings and what happened.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct CaseReport {
    /// The case's name.
    pub name: String,
    /// Its file.
    pub file: String,
    /// Its first line.
    pub line: usize,
    /// Whether enough runs passed, and no crash did harm.
    pub passed: bool,
    /// How often it was run, apart from crashes.
    pub runs: u32,
    /// How many of those passed.
    pub passes: u32,
    /// At how many points it was crashed.
    pub crashes: usize,
    /// What was wrong in the first run that failed, each with its file and line.
    pub findings: Vec<String>,
    /// What happened in that run, one line for each event.
    pub story: Vec<String>,
    /// The tokens of all runs, by model.
    pub usage: BTreeMap<String, Usage>,
}

impl CaseTest {
    /// A test in which the case's script answers in place of every model.
    pub fn new(catalog: &Catalog) -> Self {
        Self {
            catalog: catalog.clone(),
            repeat: None,
            pass_rate: 1.0,
            crash: false,
        }
    }

    /// Runs each case this often with the real models, which cost tokens.
    pub fn repeat(mut self, runs: u32) -> Self {
        self.repeat = Some(runs.max(1));
        self
    }

    /// The share of those runs that must pass, above 0 and up to 1. The default is all.
    pub fn pass_rate(mut self, share: f64) -> Self {
        self.pass_rate = share;
        self
    }

    /// Also plays the script once for each point at which the process can die. Each time the case must
    /// pass, and the services must get as many calls as without a crash.
    pub fn crash(mut self) -> Self {
        self.crash = true;
        self
    }

    /// Runs one case.
    pub async fn run(&self, case: &Case) -> CaseReport {
        let case = Arc::new(case.clone());
        let mut report = CaseReport {
            name: case.name.clone(),
            file: case.file.clone(),
            line: case.line,
            ..CaseReport::default()
        };
        let names = Names::of(&self.catalog);
        let unknown = Vec::from_iter(names.iter().flat_map(|names| names.wrong_tools(&case)));
        if !unknown.is_empty() {
            report.note(unknown, None);
            return report;
        }
        for _ in 0..self.repeat.unwrap_or(1) {
            let played = self.play(&case, self.repeat.is_none(), None).await;
            for (model, usage) in played.story.usage() {
                *report.usage.entry(model).or_default() += usage;
            }
            let mut findings = slips::unrun_calls(&case, &played);
            findings.extend(
                names
                    .iter()
                    .flat_map(|names| names.wrong_arguments(&case, &played)),
            );
            findings.extend(expect::findings(&case, &played));
            report.runs += 1;
            report.passes += u32::from(findings.is_empty());
            if report.findings.is_empty() {
                report.note(findings, Some(&played));
            }
        }
        let share = f64::from(report.passes) / f64::from(report.runs);
        report.passed = report.passes > 0 && share >= self.pass_rate.min(1.0);
        if report.passed && self.crash {
            self.crash_everywhere(&case, &mut report).await;
        }
        report
    }

    async fn play(&self, case: &Arc<Case>, is_scripted: bool, crash: Option<usize>) -> Played {
        let stage = Stage::new(&self.catalog, case, is_scripted, crash);
        stage.play().await
    }

    async fn crash_everywhere(&self, case: &Arc<Case>, report: &mut CaseReport) {
        let clean = self.play(case, true, None).await;
        for point in 0.. {
            let crashed = self.play(case, true, Some(point)).await;
            let when = match crashed.crash {
                Some(Moment::BeforeCommit) => "just before a commit",
                Some(Moment::AfterCommit) => "just after a commit",
                Some(Moment::DuringWork) => "between two commits",
                None => return,
            };
            report.crashes += 1;
            let mut findings = expect::findings(case, &crashed);
            findings.extend(expect::harm(case, &clean, &crashed));
            if !findings.is_empty() {
                for (_, text) in &mut findings {
                    *text = format!("after a crash {when}, {text}");
                }
                report.passed = false;
                return report.note(findings, Some(&crashed));
            }
        }
    }
}

impl CaseReport {
    fn note(&mut self, findings: Vec<Finding>, played: Option<&Played>) {
        if let Some(played) = played.filter(|_| !findings.is_empty()) {
            self.story = played.story.lines();
        }
        let located = |(line, text): Finding| format!("{}:{line}: {text}", self.file);
        self.findings = findings.into_iter().map(located).collect();
    }
}

impl fmt::Display for CaseReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.passed { "ok  " } else { "FAIL" };
        let name = self.name.replace('\n', " ");
        write!(f, "{verdict} {name} ({}:{})", self.file, self.line)?;
        if self.runs > 1 {
            write!(f, ", {} of {} runs passed", self.passes, self.runs)?;
        }
        if self.crashes > 0 {
            write!(f, ", {} crashes", self.crashes)?;
        }
        if self.passed {
            return Ok(());
        }
        for finding in &self.findings {
            write!(f, "\n  {}", finding.replace('\n', "\n    "))?;
        }
        if !self.story.is_empty() {
            write!(f, "\n  What happened:")?;
        }
        let left_out = self.story.len().saturating_sub(MAX_STORY_LINES);
        if left_out > 0 {
            write!(f, "\n    ({left_out} earlier events)")?;
        }
        let mut latest = self.story[left_out..].iter();
        latest.try_for_each(|line| write!(f, "\n    {line}"))
    }
}
