//! Turns a flood of messages to one place into digests.
//!
//! This is in memory, and each process counts for itself. Nothing rests on it: the notice of whatever is
//! held here is still in the outbox.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::card::Subject;

/// So many single messages go to one place within [`WINDOW`].
const BURST: usize = 10;
const WINDOW: Duration = Duration::from_mins(1);
/// How long a digest waits for more of the flood.
const GATHER: Duration = Duration::from_secs(5);
/// A held notice comes again this long after its digest was due.
const GRACE: Duration = Duration::from_secs(15);

/// Each topic has a count of its own, so that a flood of requests does not bury an alarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Topic {
    Requests,
    Reminders,
    Doubts,
    Alarms,
}

impl Topic {
    pub(super) fn of(subject: Subject) -> Self {
        match subject {
            Subject::Request(_) => Self::Requests,
            Subject::Doubt(_) => Self::Doubts,
            Subject::Alarm(..) => Self::Alarms,
        }
    }

    /// What is counted: one, and several.
    pub(super) fn nouns(self) -> (&'static str, &'static str) {
        match self {
            Self::Requests => ("more request", "more requests"),
            Self::Reminders => ("request expires soon", "requests expire soon"),
            Self::Doubts => (
                "more effect fell into doubt",
                "more effects fell into doubt",
            ),
            Self::Alarms => ("more alarm", "more alarms"),
        }
    }

    /// The console's page that lists them.
    pub(super) fn path(self) -> &'static str {
        match self {
            Self::Requests | Self::Reminders => "/",
            Self::Doubts | Self::Alarms => "/doubt",
        }
    }
}

/// A Slack channel or a mailbox, and what it is told of.
pub(super) type Place = (String, Topic);

pub(super) struct Flood<T> {
    lines: HashMap<Place, Line<T>>,
    /// The least time between two digests to one place.
    gap: Duration,
    /// The most subjects in one digest.
    capacity: usize,
}

struct Line<T> {
    sent: VecDeque<Instant>,
    held: BTreeMap<Subject, T>,
    /// The earliest time of the next digest.
    due: Instant,
}

impl<T> Flood<T> {
    pub(super) fn new(gap: Duration, capacity: usize) -> Self {
        Self {
            lines: HashMap::new(),
            gap,
            capacity,
        }
    }

    fn line(&mut self, place: &Place) -> &mut Line<T> {
        let line = self.lines.entry(place.clone()).or_insert_with(|| Line {
            sent: VecDeque::new(),
            held: BTreeMap::new(),
            due: Instant::now(),
        });
        line.sent.retain(|time| time.elapsed() < WINDOW);
        line
    }

    /// `None` if the subject may have a message of its own. Otherwise it is left for a digest, and its
    /// notice should come again after this long.
    pub(super) fn hold(&mut self, place: &Place, subject: Subject, item: T) -> Option<Duration> {
        let capacity = self.capacity;
        let line = self.line(place);
        let now = Instant::now();
        if line.held.is_empty() {
            if line.sent.len() < BURST {
                return None;
            }
            line.due = line.due.max(now + GATHER);
        }
        if line.held.len() < capacity {
            line.held.insert(subject, item);
        }
        Some(line.due.saturating_duration_since(now) + GRACE)
    }

    pub(super) fn count_single(&mut self, place: &Place) {
        self.line(place).sent.push_back(Instant::now());
    }

    /// What a digest covers counts as sent, so that a lasting flood gets only digests.
    pub(super) fn count_digest(&mut self, place: &Place, covered: usize) {
        let gap = self.gap;
        let line = self.line(place);
        let now = Instant::now();
        line.due = now + gap;
        line.sent
            .extend(std::iter::repeat_n(now, covered.min(BURST)));
    }

    pub(super) fn put_off(&mut self, place: &Place, wait: Duration) {
        self.line(place).due = Instant::now() + wait;
    }

    pub(super) fn take_due(&mut self) -> Option<(Place, BTreeMap<Subject, T>)> {
        let now = Instant::now();
        let mut lines = self.lines.iter_mut();
        let (place, line) = lines.find(|(_, line)| !line.held.is_empty() && line.due <= now)?;
        Some((place.clone(), std::mem::take(&mut line.held)))
    }
}
