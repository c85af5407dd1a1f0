//! Compares a play that crashed with the one that did not, and says what differs.

use std::fmt;

use super::fuse::Moment;
use super::play::{Crash, Played};
use crate::trace::{Failure, State, Trace};

/// The traces of further findings would only repeat the story.
const MAX_TRACES: usize = 3;

/// Why a [`CrashTest`](super::CrashTest) failed. It displays each finding, the first ones with their traces.
pub struct CrashReport {
    crashes: usize,
    findings: Vec<Finding>,
    duplicates: Vec<String>,
}

struct Finding {
    crash: Option<Crash>,
    what: String,
    trace: Trace,
}

impl CrashReport {
    /// The calls that some crash made reach the service once too often.
    pub fn duplicates(&self) -> &[String] {
        &self.duplicates
    }

    /// A conversation that stops short would prove nothing of the rest.
    pub(super) fn of_clean(clean: &Played) -> Result<Self, Self> {
        let mut report = Self {
            crashes: 0,
            findings: Vec::new(),
            duplicates: Vec::new(),
        };
        let Some(fault) = stopped_short(clean) else {
            return Ok(report);
        };
        report.add(clean, fault);
        Err(report)
    }

    pub(super) fn compare(&mut self, clean: &Played, crashed: Played) {
        self.crashes += 1;
        let count =
            |calls: &[String], call: &String| calls.iter().filter(|other| *other == call).count();
        // A call with a random id in it differs in each play. Then only the number of calls can tell.
        let has_more = crashed.calls.len() > clean.calls.len();
        let is_extra = |call: &&String| {
            count(&crashed.calls, call) > count(&clean.calls, call).max(usize::from(!has_more))
        };
        let mut extra: Vec<_> = crashed.calls.iter().filter(is_extra).cloned().collect();
        extra.sort();
        extra.dedup();
        let (times, clean_times) = (crashed.calls.len(), clean.calls.len());
        let counts = || format!("the service got {times} calls, and {clean_times} without a crash");
        let what = if !extra.is_empty() {
            let line = |call: &String| {
                format!(
                    "\n  {} times: {}",
                    count(&crashed.calls, call),
                    call.escape_debug()
                )
            };
            format!(
                "{}.{}",
                counts(),
                extra.iter().map(line).collect::<String>()
            )
        } else if let Some(fault) = stopped_short(&crashed) {
            fault
        } else if times < clean_times && !crashed.was_guessed {
            format!("a call was lost: {}", counts())
        } else {
            return;
        };
        extra.retain(|call| !self.duplicates.contains(call));
        self.duplicates.extend(extra);
        self.add(&crashed, what);
    }

    fn add(&mut self, played: &Played, what: String) {
        let trace = played
            .thread
            .as_ref()
            .map(|thread| thread.trace().clone())
            .unwrap_or_default();
        self.findings.push(Finding {
            crash: played.crash,
            what,
            trace,
        });
    }

    pub(super) fn into_result(self) -> Result<usize, Self> {
        if self.findings.is_empty() {
            Ok(self.crashes)
        } else {
            Err(self)
        }
    }
}

fn stopped_short(played: &Played) -> Option<String> {
    let Some(thread) = &played.thread else {
        return played.fault.clone().or(Some(
            "the conversation is empty: begin it with `send`".to_owned(),
        ));
    };
    match (
        thread.state(),
        thread.trace().by_type::<Failure>().next_back(),
    ) {
        (State::Failed, Some(failure)) => Some(format!("the thread failed: {}", failure.message)),
        _ if played.fault.is_some() => played.fault.clone(),
        (State::Finished, _) => None,
        (State::Waiting, _) => {
            Some("the conversation ends, and a request is still open".to_owned())
        }
        (state, _) => Some(format!("the conversation ends, and the thread is {state}")),
    }
}

impl Finding {
    fn write_trace(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for event in self.trace.iter() {
            if self.crash.is_some_and(|crash| crash.events == event.seq) {
                writeln!(f, "    -- crash --")?;
            }
            writeln!(f, "    {event}")?;
        }
        Ok(())
    }
}

impl fmt::Display for CrashReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.crashes {
            0 => writeln!(f, "The conversation does not play to its end.")?,
            crashes => writeln!(f, "{} of {crashes} crashes did harm.", self.findings.len())?,
        }
        for (index, finding) in self.findings.iter().enumerate() {
            let when = match finding.crash {
                None => "With no crash".to_owned(),
                Some(Crash {
                    moment: Moment::BeforeCommit,
                    events,
                }) => {
                    format!("After a crash just before event {events} was committed")
                }
                Some(Crash {
                    moment: Moment::AfterCommit,
                    events,
                }) => {
                    format!(
                        "After a crash just after event {} was committed",
                        events.saturating_sub(1)
                    )
                }
                Some(Crash {
                    moment: Moment::DuringWork,
                    events,
                }) => {
                    format!("After a crash in the work that leads to event {events}")
                }
            };
            writeln!(f, "\n{when}, {}", finding.what)?;
            if index < MAX_TRACES {
                finding.write_trace(f)?;
            }
        }
        if !self.duplicates.is_empty() {
            write!(
                f,
                "\nPlain steps, repeatable tools and `intend` run again after a crash: make such a call in an effect's `perform`. If it is in one, the service does not keep to the effect's declared recovery."
            )?;
        }
        Ok(())
    }
}

/// As it displays, so that `unwrap` prints something that can be read.
impl fmt::Debug for CrashReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for CrashReport {}
