//! The events that say why a site cannot go on.

use std::time::Duration;

use super::leased::{Draft, LeasedThread};
use super::place::Place;
use crate::context::{Interrupt, Stop};
use crate::effect::decide::backoff;
use crate::step_error::{StepError, StepErrorKind, clip};
use crate::submission::is_submitted_call;
use crate::trace::{
    About, Body, Cancelled, EffectResult, Event, Failure, FailureKind, Fold, KnownBy, Outcome,
    RequestKind, Route, Site, Sleep, SleepReason, Timestamp, ToolOutput, whole_ms,
};

/// A thread whose workers died this often in a row fails, so that it cannot take every worker down.
const MAX_CRASHES: u32 = 3;
const SHORTEST_SNOOZE: Duration = Duration::from_millis(250);
const NOT_PREPARED: &str = "it could not be prepared, and an operator can see why";

impl LeasedThread<'_> {
    pub(super) fn fail(&mut self, place: &Place, error: StepError) {
        super::spans::record_error("step");
        let failures = failures_in_a_row(self.fold(), place.site);
        let retries = error.kind == StepErrorKind::Transient && failures < self.retries();
        let asked = error
            .retry_after
            .unwrap_or_default()
            .min(Duration::from_hours(1));
        let backoff_ms = 1000 << failures.min(10);
        let failure = Failure {
            message: error.message,
            kind: FailureKind::Node,
            retry_in_ms: retries.then(|| whole_ms(asked).max(backoff_ms)),
        };
        self.record(place, Draft::Result(Body::Failure(failure)));
        if !retries && place.site.subcall.is_some() {
            // Nothing was sent, and a sequence must not hang half done.
            let refused = EffectResult {
                reason: Some(NOT_PREPARED.to_owned()),
                ..EffectResult::new(Outcome::Refused, KnownBy::Runtime)
            };
            self.record(place, Draft::Result(Body::EffectResult(refused)));
        }
        if !retries && is_submitted_call(self.fold(), place.site) {
            // Its caller needs an outcome. With the call ended, no `resume` can belie that outcome.
            let mut output = ToolOutput::error(NOT_PREPARED);
            output.tool = place.job_name(self.fold()).to_owned();
            self.record(place, Draft::Result(Body::ToolOutput(output)));
        }
    }

    /// Records why an author's code ended without its result.
    pub(super) fn stop(&mut self, place: &Place, stop: Stop) {
        let Interrupt {
            index,
            question,
            expects,
        } = match stop {
            Stop::Error(error) => return self.fail(place, error),
            Stop::Interrupt(interrupt) => *interrupt,
        };
        let about = About::Interrupt(index);
        match question.into_request(self.fresh_tag(), RequestKind::Interrupt, about, expects) {
            Ok(request) => self.record(place, Draft::Result(Body::Request(request))),
            Err(fault) => self.fail(place, StepError::permanent(fault)),
        }
    }

    /// The code for this place is not in this deploy. Workers keep checking whether it is back.
    pub(super) fn park(&mut self, place: &Place, reason: String) {
        self.park_with(place, reason, Some(1000));
    }

    /// As `park`, but only a `resume` checks again.
    pub(super) fn park_until_resumed(&mut self, place: &Place, reason: String) {
        self.park_with(place, reason, None);
    }

    fn park_with(&mut self, place: &Place, reason: String, retry_in_ms: Option<u64>) {
        let failure = Failure {
            message: clip(reason),
            kind: FailureKind::Parked,
            retry_in_ms,
        };
        self.block(place, Body::Failure(failure), Duration::from_secs(60));
    }

    pub(super) fn stop_at_limit(&mut self, place: &Place, message: String) {
        let failure = Failure {
            message,
            kind: FailureKind::Limit,
            retry_in_ms: None,
        };
        self.block(place, Body::Failure(failure), Duration::MAX);
        // Its parent can go on without the answer.
        if self
            .fold()
            .parent()
            .is_some_and(|parent| !parent.background)
        {
            self.record(place, Draft::Decision(Body::Cancelled(Cancelled {})));
        }
    }

    /// Records why a place cannot go on. If its last event says so already, it is only looked at again
    /// later, so that a long wait does not grow the trace.
    pub(super) fn block(&mut self, place: &Place, body: Body, longest_snooze: Duration) {
        match blocked_since(self.fold(), place.site, &body) {
            Some(since) => {
                let snooze = self.now().since(since) / 4;
                self.snooze(place.site, snooze.clamp(SHORTEST_SNOOZE, longest_snooze));
            }
            None => self.record(place, Draft::Decision(body)),
        }
    }

    pub(super) fn set_timer(&mut self, place: &Place, time: Duration) {
        let sleep = Sleep {
            reason: SleepReason::Timer,
            for_ms: whole_ms(time),
            key_holder: None,
        };
        self.record(place, Draft::Decision(Body::Sleep(sleep)));
    }

    pub(super) fn back_off_after_crashes(&mut self) {
        let crashes = self.take_crashes();
        if crashes < MAX_CRASHES {
            return;
        }
        let message =
            format!("its process died or froze {crashes} times in a row while running it");
        for (site, wait) in self.fold().waits() {
            if site == Site::BETWEEN_TURNS || !self.schedule().is_due(site, wait, self.now()) {
                continue;
            }
            if let Some(effect) = self.fold().open_effect_at(site) {
                self.set_timer(&Place::of(effect.first()), backoff(&effect, self.now()));
            } else if let Some(subcall) = self.fold().subcall_at(site) {
                // One that has its result, or is called off, runs no code any more.
                if subcall.result().is_none() && !self.fold().is_called_off(site) {
                    self.fail(&Place::of(subcall.first()), message.clone().into());
                }
            } else if self.fold().at != Some(Route::End) {
                let place = Place {
                    site,
                    ..Place::of_step(self.fold())
                };
                self.fail(&place, message.clone().into());
            }
        }
    }
}

fn failures_in_a_row(fold: &Fold, site: Site) -> u32 {
    let is_failure = |event: &&Event| {
        event
            .get::<Failure>()
            .is_some_and(|failure| failure.kind == FailureKind::Node)
    };
    fold.events_at(site).rev().take_while(is_failure).count() as u32
}

/// The time of the site's last event, if that says what `body` would.
fn blocked_since(fold: &Fold, site: Site, body: &Body) -> Option<Timestamp> {
    let effect = fold.open_effect_at(site);
    let newest: Vec<&Event> = match &effect {
        Some(effect) => effect.events().rev().take(2).collect(),
        None if site.call.is_some() || site.subcall.is_some() => {
            fold.events_at(site).rev().take(2).collect()
        }
        // A call's event ends the wait of its step as a whole.
        None => {
            let newest_first = fold.step_events().rev();
            newest_first
                .take_while(|event| event.site() == site)
                .take(2)
                .collect()
        }
    };
    let last = newest.first()?;
    // A reason that holds a time or a request id is never the same twice.
    let was_parked_twice = newest.len() == 2 && newest.iter().all(|event| is_park(&event.body));
    let says_the_same = last.body == *body || (is_park(body) && was_parked_twice);
    says_the_same.then_some(last.time)
}

fn is_park(body: &Body) -> bool {
    match body {
        Body::Failure(failure) => {
            failure.kind == FailureKind::Parked && failure.retry_in_ms.is_some()
        }
        _ => false,
    }
}
