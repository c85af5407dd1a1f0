//! What one run knows about wake times, beyond what the trace says.

use std::collections::{BTreeMap, BTreeSet};

use crate::trace::{Site, State, Timestamp, Wait};

#[derive(Default)]
pub(super) struct Schedule {
    /// Set by a resume, which starts each waiting site once: the sites that have had that start.
    resumed: Option<BTreeSet<Site>>,
    /// Sites that were found as blocked as their last event says, with the time of the next look.
    snoozed: BTreeMap<Site, Timestamp>,
    /// Sites whose turn in a line has come, and that have not started since.
    woken: BTreeSet<Site>,
}

impl Schedule {
    /// Makes all failed and sleeping work due, once.
    pub(super) fn resume(&mut self) {
        self.resumed = Some(BTreeSet::new());
    }

    pub(super) fn is_due(&self, site: Site, wait: Wait, now: Timestamp) -> bool {
        // An open request's wake time is its expiry, and only an `Expired` event ends its wait.
        if wait.state == State::Waiting && !wait.resumable {
            return false;
        }
        let awaits_resume = self
            .resumed
            .as_ref()
            .is_some_and(|resumed| !resumed.contains(&site));
        if (awaits_resume || self.woken.contains(&site)) && wait.resumable {
            return true;
        }
        wait.wake_at
            .is_some_and(|time| self.wake_time(site, time) <= now)
    }

    /// `recorded` is the time that the trace gives.
    pub(super) fn wake_time(&self, site: Site, recorded: Timestamp) -> Timestamp {
        self.snoozed.get(&site).copied().unwrap_or(recorded)
    }

    /// Something was done at this site, so the trace's wake time holds again.
    pub(super) fn touch(&mut self, site: Site) {
        self.snoozed.remove(&site);
        self.woken.remove(&site);
        if let Some(resumed) = &mut self.resumed {
            resumed.insert(site);
        }
    }

    /// What was done at this site has been dropped.
    pub(super) fn untouch(&mut self, site: Site) {
        if let Some(resumed) = &mut self.resumed {
            resumed.remove(&site);
        }
    }

    pub(super) fn snooze(&mut self, site: Site, until: Timestamp) {
        self.touch(site);
        self.snoozed.insert(site, until);
    }

    pub(super) fn wake(&mut self, site: Site) {
        self.snoozed.remove(&site);
        // Until a call has an event, its step's wait stands for it.
        self.snoozed.remove(&Site { call: None, ..site });
        self.woken.insert(site);
    }

    pub(super) fn end_snoozes(&mut self) {
        self.snoozed.clear();
    }
}
