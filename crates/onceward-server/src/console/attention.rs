//! What needs an operator. The navigation, the overview and the page of doubts all count it here.

use onceward::Thread;
use onceward::store::{Overview, RequestQuery};
use onceward::trace::{EffectRecord, EffectState, RequestKind, RequestState};

use super::view::text::figure;
use super::visit::Visit;
use crate::service::Result;

/// How many effects of each sort are read.
pub(super) const LISTED: u32 = 100;

pub(super) struct Attention {
    pub(super) overview: Overview,
    /// The oldest effects that an operator is asked about.
    pub(super) asking: Vec<(EffectRecord, Thread)>,
    pub(super) asks_more: bool,
}

impl Attention {
    pub(super) async fn read(visit: &Visit) -> Result<Self> {
        let query = RequestQuery::new()
            .state(RequestState::Open)
            .kind(RequestKind::Reconcile)
            .limit(LISTED);
        let (overview, requests) =
            tokio::try_join!(visit.caller.overview(), visit.caller.requests(query))?;
        let asking = requests.items.into_iter();
        let asking = asking
            .filter_map(|(request, thread)| Some((thread.effect(request.effect()?)?, thread)));
        Ok(Self {
            overview,
            asking: asking.collect(),
            asks_more: requests.next.is_some(),
        })
    }

    /// Those that were pending, or turned away, for too long. They need a decision too, but the store does
    /// not count them as in doubt.
    pub(super) fn overdue(&self) -> impl Iterator<Item = &EffectRecord> {
        let effects = self.asking.iter().map(|(effect, _)| effect);
        effects.filter(|effect| effect.state() != EffectState::InDoubt)
    }

    pub(super) fn in_doubt(&self) -> u64 {
        self.overview.effects_in_doubt + self.overdue().count() as u64
    }

    /// With a `+` where there may be more.
    pub(super) fn in_doubt_figure(&self) -> String {
        let is_at_least = self.asks_more && self.overdue().next().is_some();
        figure(self.in_doubt()) + if is_at_least { "+" } else { "" }
    }
}
