//! An operator's work across threads: lists, the hold switch and erasure.
//!
//! A catalog that acts as a user sees and changes only that user's tenant.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::catalog::Catalog;
use super::erase;
use super::thread::Thread;
use crate::request::check_name;
use crate::runtime::error::Error;
use crate::runtime::process::patiently;
use crate::store::{
    Activity, BudgetQuery, BudgetRow, Doubts, EffectQuery, EffectRow, Hold, MAX_PAGE, Overview,
    Page, RequestQuery, ThreadQuery, ThreadRow,
};
use crate::trace::{BudgetUse, Charge, RequestRecord, ThreadId, Timestamp, whole_ms};

const MAX_PERIODS: u32 = 400;
/// A page of requests ends with the thread that takes it past this.
const MAX_PAGE_BYTES: u64 = 48 << 20;
const READS_AT_ONCE: usize = 4;

impl Catalog {
    fn tenant(&self) -> Option<String> {
        let user = self.access.user.as_ref()?;
        Some(user.tenant().to_owned())
    }

    /// A page of threads.
    pub async fn threads(&self, mut query: ThreadQuery) -> Result<Page<ThreadRow>, Error> {
        query.tenant = self.tenant().or(query.tenant);
        Ok(patiently(|| self.backend().threads(query.clone())).await?)
    }

    /// A page of requests, each with its thread. It may be short and still have a `next`: a request is
    /// left out if it has changed meanwhile, or if its thread cannot be read, and a page holds only so many
    /// large threads.
    pub async fn requests(
        &self,
        mut query: RequestQuery,
    ) -> Result<Page<(RequestRecord, Thread)>, Error> {
        query.tenant = self.tenant().or(query.tenant);
        let Page {
            items: rows,
            mut next,
        } = patiently(|| self.backend().requests(query.clone())).await?;
        let ids: Vec<_> = rows.iter().map(|row| row.id.thread).collect();
        let mut reads = stream::iter(ids)
            .map(|id| self.thread(id))
            .buffered(READS_AT_ONCE);
        let mut items = Vec::new();
        let mut counted = BTreeSet::new();
        let mut bytes = 0;
        for (index, row) in rows.iter().enumerate() {
            if bytes > MAX_PAGE_BYTES {
                next = Some(rows[index - 1].cursor());
                break;
            }
            let thread = match reads.next().await.ok_or(Error::Stopped)? {
                Ok(thread) => thread,
                Err(Error::Store(error)) if error.is_transient() => return Err(error.into()),
                Err(error) => {
                    tracing::warn!(%error, "a request is left out of a list");
                    continue;
                }
            };
            if counted.insert(thread.id()) {
                bytes += thread.bytes();
            }
            let request = thread.request(row.id);
            let request =
                request.filter(|request| query.state.is_none_or(|state| state == request.state()));
            items.extend(request.map(|request| (request, thread)));
        }
        Ok(Page { items, next })
    }

    /// The effects in doubt, counted by tenant and kind.
    #[doc(hidden)]
    pub async fn doubts(&self) -> Result<Vec<Doubts>, Error> {
        Ok(patiently(|| self.backend().doubts(self.tenant())).await?)
    }

    /// A page of effects, and of the receipts of deleted threads.
    pub async fn effects(&self, mut query: EffectQuery) -> Result<Page<EffectRow>, Error> {
        query.tenant = self.tenant().or(query.tenant);
        Ok(patiently(|| self.backend().effects(query.clone())).await?)
    }

    /// A page of the counts of budgets. A count is listed from its first charge on.
    pub async fn budgets(&self, mut query: BudgetQuery) -> Result<Page<BudgetRow>, Error> {
        query.tenant = self.tenant().or(query.tenant);
        Ok(patiently(|| self.backend().budgets(query.clone())).await?)
    }

    /// What the counts of these charges hold now. The charges are from this thread's trace.
    #[doc(hidden)]
    pub async fn budget_use(
        &self,
        thread: &Thread,
        charges: &[Charge],
    ) -> Result<Vec<BudgetUse>, Error> {
        if charges.is_empty() {
            return Ok(Vec::new());
        }
        let tenant = &thread.opened().tenant;
        let counts: Vec<_> = charges.iter().map(|one| one.count_id(tenant)).collect();
        let tally = patiently(|| self.backend().tally(None, counts.clone())).await?;
        Ok(BudgetUse::of_each(charges, &tally.used))
    }

    /// What needs attention.
    pub async fn overview(&self) -> Result<Overview, Error> {
        Ok(patiently(|| self.backend().overview(self.tenant())).await?)
    }

    /// What happened in the latest periods, at most 400 of them. The last one is still running.
    pub async fn activity(&self, period: Duration, periods: u32) -> Result<Vec<Activity>, Error> {
        let period_ms = whole_ms(period).max(1);
        let periods = periods.clamp(1, MAX_PERIODS);
        let now = patiently(|| self.backend().now()).await?;
        let current = now.unix_ms() / period_ms.cast_signed();
        let first = current + 1 - i64::from(periods);
        let start = Timestamp::from_unix_ms(first * period_ms.cast_signed());
        let period = Duration::from_millis(period_ms);
        let read = || {
            self.backend()
                .activity(self.tenant(), start, period, periods)
        };
        Ok(patiently(read).await?)
    }

    /// Stops all sending, in every process: for the user's tenant, or with no user for the whole store.
    /// Attempts whose intents are recorded already may still go out. Look-ups and approvals go on.
    pub async fn hold(&self) -> Result<(), Error> {
        let actor = self.access.user_id();
        check_name("a name", self.access.tenant()).map_err(Error::invalid)?;
        check_name("a name", actor).map_err(Error::invalid)?;
        Ok(patiently(|| self.backend().hold(self.tenant(), actor.to_owned())).await?)
    }

    /// Stops all sending for the whole store, in this person's name, whatever user the catalog acts as.
    pub async fn hold_all(&self, actor: &str) -> Result<(), Error> {
        check_name("a name", actor).map_err(Error::invalid)?;
        Ok(patiently(|| self.backend().hold(None, actor.to_owned())).await?)
    }

    /// Lifts the hold that [`hold`](Self::hold) would set. A user cannot lift that of the whole store.
    pub async fn unhold(&self) -> Result<(), Error> {
        let unhold = || self.backend().unhold(self.tenant());
        patiently(unhold).await?;
        // Again, for a thread that still saw the hold and went to sleep while the first was being committed.
        Ok(patiently(unhold).await?)
    }

    /// The holds that are in force.
    pub async fn holds(&self) -> Result<Vec<Hold>, Error> {
        let mut holds = patiently(|| self.backend().holds()).await?;
        if let Some(own) = self.tenant() {
            holds.retain(|hold| hold.tenant.as_ref().is_none_or(|tenant| *tenant == own));
        }
        Ok(holds)
    }

    /// Erases a thread's content, and that of all below it. Each effect leaves a receipt, which keeps its key
    /// taken, its owner, its approvers and its audit values. Budgets and rejections forget nothing.
    ///
    /// It is refused while an effect is open, or has an alarm that nobody has acknowledged.
    pub async fn delete(&self, id: ThreadId) -> Result<(), Error> {
        let process = self.access.process();
        let Some(row) = erase::row(process, id).await? else {
            return erase::remains(process, id, self.tenant().as_deref()).await;
        };
        if self.tenant().is_some_and(|own| own != row.tenant) {
            return Err(Error::UnknownThread);
        }
        if let Some(root) = row.root
            && erase::row(process, root).await?.is_some()
        {
            return Err(Error::ChildThread(root));
        }
        erase::tree(process, row).await
    }

    /// Erases every thread of one owner, and returns their number. Threads with an open effect or alarm
    /// stay, and then the error is [`Error::EffectOpen`].
    pub async fn delete_user(&self, tenant: &str, owner: &str) -> Result<u64, Error> {
        if self.tenant().is_some_and(|own| own != tenant) {
            return Ok(0);
        }
        let mut query = ThreadQuery::new()
            .tenant(tenant)
            .owner(owner)
            .limit(MAX_PAGE);
        let mut deleted = 0;
        let mut kept = false;
        loop {
            let page = self.threads(query.clone()).await?;
            for row in page.items {
                match self.delete(row.id).await {
                    Ok(()) => deleted += 1,
                    Err(Error::EffectOpen) => kept = true,
                    Err(Error::UnknownThread | Error::ChildThread(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            match page.next {
                Some(cursor) => query = query.after(cursor),
                None if kept => return Err(Error::EffectOpen),
                None => return Ok(deleted),
            }
        }
    }
}
