//! The use of budgets.

use onceward::store::{BudgetQuery, BudgetRow, MAX_PAGE, Page};
use onceward::trace::{BudgetUse, RequestRecord, RequestState, Timestamp};
use onceward::{Catalog, Thread};

use super::{Caller, Result};

impl Caller {
    /// The tenant's counts, for an operator.
    pub(crate) async fn budgets(&self, query: BudgetQuery) -> Result<Page<BudgetRow>> {
        Ok(self.as_operator("budgets")?.budgets(query).await?)
    }

    /// For staff, what the budgets on an open card hold by now.
    pub(crate) async fn budgets_now(
        &self,
        request: &RequestRecord,
        thread: &Thread,
    ) -> Result<Vec<BudgetUse>> {
        if request.state() != RequestState::Open || !self.view(thread).is_full() {
            return Ok(Vec::new());
        }
        let charges: Vec<_> = request
            .budgets
            .iter()
            .map(|one| one.charge.clone())
            .collect();
        Ok(self.catalog.budget_use(thread, &charges).await?)
    }
}

/// Every current count that a tenant shares, and the newest of the others, which have no bound.
pub(super) async fn watched(catalog: &Catalog, now: Timestamp) -> Result<Vec<BudgetRow>> {
    let counts = || BudgetQuery::new().limit(MAX_PAGE);
    let mut rows = catalog.budgets(counts().shared(false)).await?.items;
    rows.retain(|row| row.period.as_ref().is_none_or(|period| now < period.end));
    let mut after = None;
    loop {
        let query = counts().shared(true).current(true).after(after);
        let page = catalog.budgets(query).await?;
        rows.extend(page.items);
        after = page.next;
        if after.is_none() {
            return Ok(rows);
        }
    }
}
