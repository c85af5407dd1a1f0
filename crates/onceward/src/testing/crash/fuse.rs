//! The point at which a process dies.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::testing::internals::{Call, Fate, Faults, Mishap, Recorded};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Moment {
    BeforeCommit,
    AfterCommit,
    DuringWork,
}

/// Counts the points at which the process could die, and kills it at one of them.
pub(crate) struct Fuse(Mutex<Burning>);

#[derive(Default)]
struct Burning {
    points_left: Option<usize>,
    moment: Option<Moment>,
    breach: Option<String>,
}

impl Fuse {
    /// With `None` it never blows.
    pub(crate) fn at_point(points_left: Option<usize>) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Burning {
            points_left,
            ..Burning::default()
        })))
    }

    /// When it blew, if it has.
    pub(crate) fn moment(&self) -> Option<Moment> {
        self.0.lock().moment
    }

    pub(crate) fn take_breach(&self) -> Option<String> {
        self.0.lock().breach.take()
    }

    fn blows(&self, moment: Moment) -> bool {
        let mut fuse = self.0.lock();
        let blows = fuse.points_left == Some(0);
        fuse.points_left = fuse.points_left.and_then(|left| left.checked_sub(1));
        fuse.moment = fuse.moment.or(blows.then_some(moment));
        blows
    }
}

impl Faults for Fuse {
    fn fate(&self, call: Call) -> Fate {
        let mishap = match call {
            Call::Append { events: 1.., .. } if self.blows(Moment::BeforeCommit) => {
                Some(Mishap::KillBefore)
            }
            Call::Append { events: 1.., .. } if self.blows(Moment::AfterCommit) => {
                Some(Mishap::KillAfter)
            }
            _ => None,
        };
        Fate {
            mishap,
            ..Fate::default()
        }
    }

    fn kills_at_task(&self) -> bool {
        self.blows(Moment::DuringWork)
    }

    fn committed(&self, _: &Recorded, _: u64) {}

    fn breach(&self, what: String) {
        self.0.lock().breach.get_or_insert(what);
    }
}
