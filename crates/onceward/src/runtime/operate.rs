//! An operator's work across threads: lists, the hold switch and erasure.
//!
//! A catalog that acts as a user sees and changes only that user's tenant.

use std::collections::BTreeMap;
use std::time::Duration;

use super::journal::patiently;
use super::{Catalog, Error, Thread};
use crate::request::check_name;
use crate::store::{
    Activity, EffectQuery, EffectRow, Hold, MAX_PAGE, Overview, Page, RequestQuery, RequestRow,
    ThreadQuery, ThreadRow,
};
use crate::trace::{EffectState, RequestRecord, ThreadId, Timestamp, whole_ms};

const MAX_PERIODS: u32 = 400;

impl Catalog {
    fn tenant(&self) -> Option<String> {
        self.user.as_ref().map(|user| user.tenant().to_owned())
    }

    /// A page of threads.
    pub async fn threads(&self, mut query: ThreadQuery) -> Result<Page<ThreadRow>, Error> {
        query.tenant = self.tenant().or(query.tenant);
        Ok(patiently(|| self.backend().threads(query.clone())).await?)
    }

    /// A page of requests, each with its thread. It may be short and still have a `next`: a request is
    /// left out if it has changed meanwhile, or if its thread cannot be read.
    pub async fn requests(
        &self,
        mut query: RequestQuery,
    ) -> Result<Page<(RequestRecord, Thread)>, Error> {
        query.tenant = self.tenant().or(query.tenant);
        let Page { items: rows, next } =
            patiently(|| self.backend().requests(query.clone())).await?;
        let ids: std::collections::BTreeSet<_> = rows.iter().map(|row| row.id.thread).collect();
        let mut threads = BTreeMap::new();
        for read in futures_util::future::join_all(ids.into_iter().map(|id| self.thread(id))).await
        {
            match read {
                Ok(thread) => drop(threads.insert(thread.id(), thread)),
                Err(Error::Store(error)) if error.is_transient() => return Err(error.into()),
                Err(error) => tracing::warn!(%error, "a request is left out of a list"),
            }
        }
        let with_thread = |row: &RequestRow| {
            let thread = threads.get(&row.id.thread)?;
            let request = thread
                .request(row.id)
                .filter(|request| query.state.is_none_or(|state| state == request.state()))?;
            Some((request, thread.clone()))
        };
        Ok(Page {
            items: rows.iter().filter_map(with_thread).collect(),
            next,
        })
    }

    /// A page of effects, and of the receipts of deleted threads.
    pub async fn effects(&self, mut query: EffectQuery) -> Result<Page<EffectRow>, Error> {
        query.tenant = self.tenant().or(query.tenant);
        Ok(patiently(|| self.backend().effects(query.clone())).await?)
    }

    /// What needs attention.
    pub async fn overview(&self) -> Result<Overview, Error> {
        Ok(patiently(|| self.backend().overview(self.tenant())).await?)
    }

    /// What happened in the latest periods, at most 400 of them. The last one is still running.
    pub async fn activity(&self, period: Duration, periods: u32) -> Result<Vec<Activity>, Error> {
        let (period_ms, periods) = (whole_ms(period).max(1), periods.clamp(1, MAX_PERIODS));
        let now = patiently(|| self.backend().now()).await?.unix_ms();
        let start = Timestamp::from_unix_ms(
            (now / period_ms.cast_signed() + 1 - i64::from(periods)) * period_ms.cast_signed(),
        );
        Ok(patiently(|| {
            self.backend().activity(
                self.tenant(),
                start,
                Duration::from_millis(period_ms),
                periods,
            )
        })
        .await?)
    }

    /// Stops all sending, in every process: for the user's tenant, or with no user for the whole store.
    /// Attempts whose intents are recorded already may still go out. Look-ups and approvals go on.
    pub async fn hold(&self) -> Result<(), Error> {
        let actor = self.user.as_ref().map_or("local", |user| user.id());
        self.tenant()
            .iter()
            .map(String::as_str)
            .chain([actor])
            .try_for_each(|name| check_name("a name", name))
            .map_err(Error::invalid)?;
        Ok(patiently(|| self.backend().hold(self.tenant(), actor.to_owned())).await?)
    }

    /// Stops all sending for the whole store, in this person's name, whatever user the catalog acts as.
    pub async fn hold_all(&self, actor: &str) -> Result<(), Error> {
        check_name("a name", actor).map_err(Error::invalid)?;
        Ok(patiently(|| self.backend().hold(None, actor.to_owned())).await?)
    }

    /// Lifts the hold that [`hold`](Self::hold) would set. A user cannot lift that of the whole store.
    pub async fn unhold(&self) -> Result<(), Error> {
        Ok(patiently(|| self.backend().unhold(self.tenant())).await?)
    }

    /// The holds that are in force.
    pub async fn holds(&self) -> Result<Vec<Hold>, Error> {
        let (mut holds, tenant) = (patiently(|| self.backend().holds()).await?, self.tenant());
        holds.retain(|hold| tenant.is_none() || hold.tenant.is_none() || hold.tenant == tenant);
        Ok(holds)
    }

    /// Erases a thread's content. Each of its effects leaves a receipt, which keeps its key taken. It is
    /// refused while an effect is open, or has an alarm that nobody has acknowledged.
    pub async fn delete(&self, id: ThreadId) -> Result<(), Error> {
        // It goes by the indexes alone, so that a thread whose events are damaged can be erased too.
        let mut row = self.row(id).await?.ok_or(Error::UnknownThread)?;
        loop {
            let open = [
                EffectState::Sending,
                EffectState::Pending,
                EffectState::InDoubt,
            ];
            let queries = open.map(|state| EffectQuery::new().state(state));
            for query in queries.into_iter().chain([EffectQuery::new().alarm(true)]) {
                if !self
                    .effects(query.thread(id).limit(1))
                    .await?
                    .items
                    .is_empty()
                {
                    return Err(Error::EffectOpen);
                }
            }
            if patiently(|| self.backend().erase(id, row.nonce, row.events)).await? {
                // A holder here finds out at once, and stops its work.
                self.shared.leases.nudge(id, u64::MAX);
                return Ok(());
            }
            match self.row(id).await?.filter(|newer| newer.nonce == row.nonce) {
                Some(newer) => row = newer,
                None => return Ok(()),
            }
        }
    }

    /// A thread's row, without its events.
    async fn row(&self, id: ThreadId) -> Result<Option<ThreadRow>, Error> {
        let row = patiently(|| self.backend().read(id, 0, Some(0)))
            .await?
            .map(|snapshot| snapshot.row);
        Ok(row.filter(|row| self.tenant().is_none_or(|own| own == row.tenant)))
    }

    /// Erases every thread of one owner, and returns their number. Threads with an open effect or alarm
    /// stay, and then the error is [`Error::EffectOpen`].
    pub async fn delete_user(&self, tenant: &str, owner: &str) -> Result<u64, Error> {
        if self.tenant().is_some_and(|own| own != tenant) {
            return Ok(0);
        }
        let (mut query, mut deleted, mut kept) = (
            ThreadQuery::new()
                .tenant(tenant)
                .owner(owner)
                .limit(MAX_PAGE),
            0,
            false,
        );
        loop {
            let page = self.threads(query.clone()).await?;
            for row in page.items {
                match self.delete(row.id).await {
                    Ok(()) => deleted += 1,
                    Err(Error::EffectOpen) => kept = true,
                    Err(Error::UnknownThread) => {}
                    Err(error) => return Err(error),
                }
            }
            match page.next {
                Some(cursor) => query = query.after(cursor),
                None => {
                    return if kept {
                        Err(Error::EffectOpen)
                    } else {
                        Ok(deleted)
                    };
                }
            }
        }
    }
}
