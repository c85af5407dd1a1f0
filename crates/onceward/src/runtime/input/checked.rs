//! What a command comes to.

use crate::runtime::deploy::Plan;
use crate::trace::{Body, Cancelled, EffectRecord, Event, Fold, Phase, Timestamp};

#[derive(Default)]
pub(super) struct Checked {
    pub(super) events: Vec<Event>,
    pub(super) not_after: Option<Timestamp>,
    pub(super) plan: Option<Plan>,
}

impl Checked {
    pub(super) fn of(events: impl IntoIterator<Item = Event>) -> Self {
        Self {
            events: events.into_iter().collect(),
            ..Self::default()
        }
    }

    pub(super) fn about(effect: &EffectRecord, bodies: impl IntoIterator<Item = Body>) -> Self {
        Self::of(bodies.into_iter().map(|body| effect.event(body)))
    }

    /// Cancels the open turn, if there is one.
    pub(super) fn cancelling(fold: &Fold) -> Self {
        let is_open = fold.phase == Phase::Open;
        Self::of(is_open.then(|| Event::new(fold.trace.turn(), Body::Cancelled(Cancelled {}))))
    }
}
