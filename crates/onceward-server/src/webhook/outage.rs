//! One message for many effects of one kind that are in doubt at once.

use std::collections::HashMap;
use std::time::Duration;

use onceward::Catalog;
use onceward::store::Doubts;
use tokio::sync::Mutex;
use tokio::time::Instant;

const LEAST_IN_DOUBT: u64 = 10;
const COUNT_EVERY: Duration = Duration::from_millis(500);
const REMIND_AFTER: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(super) struct Outages(Mutex<Known>);

#[derive(Default)]
struct Known {
    counted_at: Option<Instant>,
    current: Vec<Doubts>,
    /// By tenant and kind.
    told_at: HashMap<(String, String), Instant>,
}

impl Outages {
    /// Whether this kind has an outage. If that is news, `tell` runs first, and its failure is returned.
    pub(super) async fn covers<F: Future<Output = Result<(), E>>, E: From<onceward::Error>>(
        &self,
        catalog: &Catalog,
        outage: (String, String),
        tell: impl FnOnce(Doubts) -> F,
    ) -> Result<bool, E> {
        let mut known = self.0.lock().await;
        let is_it = |doubts: &Doubts, (tenant, kind): &(String, String)| {
            doubts.tenant == *tenant && doubts.kind == *kind
        };
        if known
            .counted_at
            .is_none_or(|time| time.elapsed() >= COUNT_EVERY)
        {
            let mut current = catalog.doubts().await?;
            current.retain(|doubts| doubts.count >= LEAST_IN_DOUBT);
            known
                .told_at
                .retain(|told, _| current.iter().any(|doubts| is_it(doubts, told)));
            known.current = current;
            known.counted_at = Some(Instant::now());
        }
        let Some(doubts) = known.current.iter().find(|doubts| is_it(doubts, &outage)) else {
            return Ok(false);
        };
        if known
            .told_at
            .get(&outage)
            .is_none_or(|time| time.elapsed() >= REMIND_AFTER)
        {
            tell(doubts.clone()).await?;
            known.told_at.insert(outage, Instant::now());
        }
        Ok(true)
    }
}
