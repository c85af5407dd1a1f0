//! Effects, and the operator's view of a tenant.

use std::time::Duration;

use onceward::store::{Activity, Doubts, EffectQuery, EffectRow, Hold, MAX_PAGE, Overview, Page};
use onceward::trace::{EffectId, EffectRecord};
use onceward::{OPERATOR, Thread};
use serde_json::Value;

use super::{Caller, Result, budgets, forbidden};
use crate::auth::{MONITOR, REPORTER};
use crate::metrics::{render_backlog, render_budgets, render_overview};
use crate::problem::{Code, Problem};

impl Caller {
    fn finds_effects(&self) -> bool {
        self.is_operator() || self.user.has_role(REPORTER)
    }

    /// The tenant's effects and receipts, for an operator or a reporter.
    pub(crate) async fn effects(&self, query: EffectQuery) -> Result<Page<EffectRow>> {
        if !self.finds_effects() {
            return Err(Problem::new(
                Code::NotFound,
                "only an operator or a reporter sees the list of effects",
            ));
        }
        let mut page = self.reading(self.catalog.effects(query)).await?;
        if !self.is_operator() {
            for row in &mut page.items {
                row.owner = None;
                row.audit.clear();
            }
        }
        Ok(page)
    }

    /// The effects with an alarm, for an operator.
    pub(crate) async fn alarms(&self, query: EffectQuery) -> Result<Page<EffectRow>> {
        Ok(self
            .as_operator("alarms")?
            .effects(query.alarm(true))
            .await?)
    }

    /// An effect with its thread. A reporter may get a thread here that is not theirs to see: show nothing
    /// of it but through [`view`](Self::view).
    pub(crate) async fn effect(&self, id: EffectId) -> Result<(EffectRecord, Thread)> {
        let thread = match self.reading(self.catalog.thread(id.thread())).await {
            Err(problem) if problem.code == Code::NotFound => None,
            read => Some(read?),
        };
        let seen = thread
            .filter(|thread| self.finds_effects() || self.owns(thread) || self.is_asked_by(thread));
        seen.and_then(|thread| Some((thread.effect(id)?, thread)))
            .ok_or_else(|| Problem::not_found("effect"))
    }

    /// What is left of an effect whose thread was deleted.
    pub(crate) async fn receipt(&self, id: EffectId) -> Result<EffectRow> {
        let mut query = Some(EffectQuery::new().thread(id.thread()).limit(MAX_PAGE))
            .filter(|_| self.finds_effects());
        while let Some(current) = query {
            let page = self.effects(current.clone()).await?;
            if let Some(row) = page.items.into_iter().find(|row| row.id == id) {
                return Ok(row);
            }
            query = page.next.map(|cursor| current.after(cursor));
        }
        Err(Problem::not_found("effect"))
    }

    pub(crate) async fn report_done(&self, id: EffectId, data: Value) -> Result<Thread> {
        let mut thread = self.reportable(id).await?;
        thread.report_done(id, data).await?;
        Ok(thread)
    }

    pub(crate) async fn report_failed(&self, id: EffectId, reason: &str) -> Result<Thread> {
        let mut thread = self.reportable(id).await?;
        thread.report_failed(id, reason).await?;
        Ok(thread)
    }

    pub(crate) async fn release(&self, id: EffectId, reason: &str) -> Result<Thread> {
        let mut thread = self
            .operable(
                id,
                "only an operator may release a key, and not the thread's owner",
            )
            .await?;
        thread.release(id, reason).await?;
        Ok(thread)
    }

    pub(crate) async fn undo(&self, id: EffectId, reason: &str) -> Result<Thread> {
        let refusal = "only an operator may undo an effect, and not the thread's owner";
        let mut thread = self.operable(id, refusal).await?;
        thread.undo(id, reason).await?;
        Ok(thread)
    }

    pub(crate) async fn acknowledge(&self, id: EffectId, reason: &str) -> Result<Thread> {
        let mut thread = self
            .operable(
                id,
                "only an operator may acknowledge an alarm, and not the thread's owner",
            )
            .await?;
        thread.acknowledge(id, reason).await?;
        Ok(thread)
    }

    async fn operable(&self, id: EffectId, refusal: &'static str) -> Result<Thread> {
        let thread = self.writable(id).await?;
        let may = self.user.may_answer(Some(OPERATOR), &thread.opened().owner)
            && !self.is_owners_namesake(&thread);
        if may {
            Ok(thread)
        } else {
            Err(forbidden(refusal))
        }
    }

    /// As with a `reconcile` answer, nobody settles the effects of their own thread.
    async fn reportable(&self, id: EffectId) -> Result<Thread> {
        let thread = self.writable(id).await?;
        let may = |role| self.user.may_answer(Some(role), &thread.opened().owner);
        if (may(OPERATOR) || may(REPORTER)) && !self.is_owners_namesake(&thread) {
            Ok(thread)
        } else {
            Err(forbidden(
                "only an operator or a reporter may report, and not the thread's owner",
            ))
        }
    }

    async fn writable(&self, id: EffectId) -> Result<Thread> {
        match self.effect(id).await {
            Err(problem) if problem.code == Code::NotFound => {
                self.receipt(id).await?;
                Err(Problem::new(
                    Code::Erased,
                    "the effect's thread was deleted, and its receipt cannot change",
                ))
            }
            found => Ok(found?.1),
        }
    }

    /// The holds that stop the tenant's effects: its own, and that of the whole store.
    pub(crate) async fn holds(&self) -> Result<Vec<Hold>> {
        Ok(self.as_operator("the hold")?.holds().await?)
    }

    pub(crate) async fn hold(&self) -> Result<()> {
        self.as_operator("the hold")?.hold().await?;
        tracing::warn!(
            user = self.user.id(),
            tenant = self.user.tenant(),
            "effects are on hold"
        );
        Ok(())
    }

    pub(crate) async fn unhold(&self) -> Result<()> {
        self.as_operator("the hold")?.unhold().await?;
        tracing::warn!(
            user = self.user.id(),
            tenant = self.user.tenant(),
            "the hold is lifted"
        );
        Ok(())
    }

    pub(crate) async fn overview(&self) -> Result<Overview> {
        Ok(self.as_operator("the overview")?.overview().await?)
    }

    pub(crate) async fn doubts(&self) -> Result<Vec<Doubts>> {
        Ok(self.as_operator("the overview")?.doubts().await?)
    }

    /// A monitor reads the whole store's, and an operator their tenant's. A process's own counters cover
    /// all tenants, so of the operators only those of `default`, who run the server, get them.
    pub(crate) async fn metrics(&self) -> Result<String> {
        let is_monitor = self.user.has_role(MONITOR);
        let catalog = if is_monitor {
            &self.app.catalog
        } else {
            self.as_operator("the metrics")?
        };
        let sees_process = is_monitor || self.user.tenant() == "default";
        let mut text = if sees_process {
            self.app.metrics.render() + &render_backlog(&catalog.notice_counts().await?)
        } else {
            String::new()
        };
        let overview = catalog.overview().await?;
        text += &render_overview(&overview, catalog.holds().await?.len());
        text += &render_budgets(&budgets::watched(catalog, overview.now).await?);
        Ok(text)
    }

    pub(crate) async fn activity(&self, period: Duration, periods: u32) -> Result<Vec<Activity>> {
        Ok(self
            .as_operator("the overview")?
            .activity(period, periods)
            .await?)
    }
}
