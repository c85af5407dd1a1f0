//! What each piece of open work waits for, and from that the thread's state.

use super::{
    Body, CallId, EffectLookUp, EffectRecord, EffectState, Event, Failure, FailureKind, Fold,
    Phase, RequestState, Site, Sleep, SleepReason, State, Timestamp,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Wait {
    /// `Running`, `Waiting`, `Sleeping` or `Failed`.
    pub(crate) state: State,
    pub(crate) wake_at: Option<Timestamp>,
    /// Whether `resume` starts it before its time.
    pub(crate) resumable: bool,
    pub(crate) on_hold: bool,
}

impl Wait {
    /// Due since the start of time, so that no clock can be behind it.
    const READY: Self = Self::new(State::Running, Some(Timestamp::from_unix_ms(0)), false);

    const fn new(state: State, wake_at: Option<Timestamp>, resumable: bool) -> Self {
        Self {
            state,
            wake_at,
            resumable,
            on_hold: false,
        }
    }

    fn after_failure(event: &Event, failure: &Failure) -> Self {
        Self::new(
            State::Failed,
            failure.retry_in_ms.map(|ms| event.time.plus_ms(ms)),
            true,
        )
    }

    fn during_sleep(event: &Event, sleep: &Sleep) -> Self {
        let wait = Self::new(
            State::Sleeping,
            Some(event.time.plus_ms(sleep.for_ms)),
            sleep.reason != SleepReason::Timer,
        );
        Self {
            on_hold: sleep.reason == SleepReason::Hold,
            ..wait
        }
    }
}

impl Fold {
    /// The work of the current step, the subcalls, and then the open effects. Calls that wait for a sibling
    /// are left out, and so are sequences that wait for a step.
    pub(crate) fn waits(&self) -> Vec<(Site, Wait)> {
        let mut waits = Vec::new();
        if self.phase == Phase::Open {
            let node = self.site();
            let by_call = self
                .step_events()
                .next_back()
                .is_some_and(|event| event.call.is_some())
                && !self.open_calls.is_empty();
            if by_call {
                waits.extend(self.waits_of_calls(node));
            } else {
                waits.extend(self.wait_at(node).map(|wait| (node, wait)));
            }
        }
        for subcall in self.open_subcalls() {
            let site = subcall.first().site();
            waits.extend(self.wait_of_subcall(site).map(|wait| (site, wait)));
        }
        for effect in self.open_effects() {
            if self.holdup(&effect).is_none() {
                waits.push((effect.first().site(), self.wait_of(&effect)));
            }
        }
        if self.has_letters() || self.has_queued_turn() {
            waits.push((Site::BETWEEN_TURNS, Wait::READY));
        }
        waits
    }

    /// Of the calls that wait for a child, one stands for all whose children have its state.
    fn waits_of_calls(&self, node: Site) -> Vec<(Site, Wait)> {
        let site_of = |call: &CallId| Site {
            call: Some(*call),
            ..node
        };
        let mut waits = Vec::<(Site, Wait)>::new();
        for (call, state) in &self.tree.awaited {
            if waits.iter().all(|(_, wait)| wait.state != *state) {
                waits.push((site_of(call), Wait::new(*state, None, false)));
            }
        }
        if self.open_calls.len() > self.tree.awaited.len() {
            for site in self.open_calls.iter().map(site_of) {
                waits.extend(self.wait_at(site).map(|wait| (site, wait)));
            }
        }
        waits
    }

    /// Whether the thread is free, and an input waits for that.
    pub(crate) fn has_queued_turn(&self) -> bool {
        self.phase != Phase::Open && !self.queue.is_empty()
    }

    /// `None` if the site's effect is open, or if it waits for a sibling or a child: their waits stand for it.
    pub(crate) fn wait_at(&self, site: Site) -> Option<Wait> {
        let is_awaiting = site.call.is_some_and(|call| self.is_awaiting(call));
        if is_awaiting || self.open_effects.contains_key(&site) {
            return None;
        }
        let Some(event) = self.events_at(site).next_back() else {
            return Some(Wait::READY);
        };
        match &event.body {
            Body::Failure(failure) => Some(Wait::after_failure(event, failure)),
            Body::Sleep(Sleep {
                reason: SleepReason::Sibling(call),
                ..
            }) => (!self.open_calls.contains(call)).then_some(Wait::READY),
            Body::Sleep(sleep) => Some(Wait::during_sleep(event, sleep)),
            Body::Request(request) => Some(match self.request(request.tag) {
                Some(open) if open.state == RequestState::Open => {
                    Wait::new(State::Waiting, open.expires_at(), false)
                }
                _ => Wait::READY,
            }),
            _ => Some(Wait::READY),
        }
    }

    /// A step that a cancel has stopped ends at once, whatever it waited for.
    fn wait_of_subcall(&self, site: Site) -> Option<Wait> {
        let wait = self.wait_at(site)?;
        Some(if self.is_called_off(site) {
            Wait::READY
        } else {
            wait
        })
    }

    fn wait_of(&self, effect: &EffectRecord) -> Wait {
        let sleep = |event: &Event, ms: Option<u64>| {
            Wait::new(State::Sleeping, ms.map(|ms| event.time.plus_ms(ms)), true)
        };
        let mut newest = effect.events().rev();
        let wait = match newest.next().map(|event| (event, &event.body)) {
            Some((event, Body::Failure(failure))) => match failure.kind {
                FailureKind::Attempt(_) if effect.state() == EffectState::Sending => {
                    sleep(event, failure.retry_in_ms)
                }
                _ => Wait::after_failure(event, failure),
            },
            Some((event, Body::Report(report))) => sleep(event, report.next_in_ms),
            Some((event, Body::KeptNews(_))) => sleep(event, Some(0)),
            Some((event, Body::EffectLookUp(look_up))) => sleep(event, look_up.next_in_ms),
            Some((event, Body::Sleep(nap))) => Wait {
                resumable: true,
                ..Wait::during_sleep(event, nap)
            },
            // Asking does not stop the looking that went just before it.
            Some((event, Body::Request(_))) => sleep(
                event,
                newest
                    .next()
                    .and_then(Event::get::<EffectLookUp>)
                    .and_then(|look_up| look_up.next_in_ms),
            ),
            _ => Wait::READY,
        };
        if self.is_reconciling(effect.id.tag) {
            Wait {
                state: State::Waiting,
                ..wait
            }
        } else {
            wait
        }
    }

    pub(crate) fn state(&self) -> State {
        self.state_from(&self.waits())
    }

    pub(crate) fn state_from(&self, waits: &[(Site, Wait)]) -> State {
        // An effect that its step has left behind says nothing of the turn.
        let is_current = |site: &Site| !self.is_over(*site) && site.step == self.step;
        let is_in = |state: &State| {
            waits
                .iter()
                .any(|(site, wait)| is_current(site) && wait.state == *state)
        };
        match self.phase {
            _ if self.has_queued_turn() => State::Running,
            Phase::Idle => State::Idle,
            Phase::Finished => State::Finished,
            Phase::Cancelled => State::Cancelled,
            Phase::Open => [State::Running, State::Failed, State::Waiting]
                .into_iter()
                .find(is_in)
                .unwrap_or(State::Sleeping),
        }
    }

    pub(crate) fn wake_at(&self) -> Option<Timestamp> {
        self.waits()
            .iter()
            .filter_map(|(_, wait)| wait.wake_at)
            .min()
    }
}
