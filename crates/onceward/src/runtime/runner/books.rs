//! What other threads mean for an action: its budgets' counts, and the rejections of its key.

use super::Runner;
use super::gate::Books;
use super::leased::Flow;
use super::work::{Intended, PlannedJob};
use crate::request::Gate;
use crate::runtime::engine::Access;
use crate::runtime::input::{self, Command};
use crate::runtime::journal::Journal;
use crate::runtime::options::Run;
use crate::runtime::process::guarded;
use crate::step_error::StepError;
use crate::store::{MAX_PAGE, RejectionRow, RequestQuery};
use crate::trace::digest::KeyHash;
use crate::trace::{
    BudgetUse, EffectState, Over, Rejection, RequestId, RequestRecord, RequestState,
};

impl Runner<'_> {
    pub(super) async fn read_books(&mut self, intended: &Intended) -> Flow<Books> {
        // This thread's own unsaved results bear on the books too.
        self.thread.save().await?;
        let tenant = &self.thread.fold().opened().tenant;
        let Intended {
            action, charges, ..
        } = intended;
        let key = KeyHash::new(tenant, &action.kind, &action.key);
        let counts: Vec<_> = charges.iter().map(|one| one.count_id(tenant)).collect();

        let store = self.engine.process.backend();
        let tally = self
            .thread
            .ask_store(|| store.tally(Some(key), counts.clone()))
            .await?;
        let mut rejections = Vec::new();
        if tally.is_rejected {
            rejections = self.thread.ask_store(|| store.rejections(key)).await?;
        }
        Ok(Books {
            is_claimed: tally.is_claimed,
            used: tally.used,
            of_steps: Box::pin(self.read_step_budgets(intended)).await?,
            rejections,
        })
    }

    /// Each step's use counts the steps before it. One that is done already takes nothing.
    async fn read_step_budgets(&mut self, intended: &Intended) -> Flow<Vec<BudgetUse>> {
        let mut charges = Vec::new();
        for (step, its_charges) in intended.action.steps.iter().zip(&intended.step_charges) {
            if its_charges.is_empty() {
                continue;
            }
            let claims = self.thread.claims(&step.action).await?;
            if claims.iter().all(|row| row.state != EffectState::Done) {
                let refusing = its_charges.iter().filter(|one| one.over == Over::Refuse);
                charges.extend(refusing.cloned());
            }
        }
        if charges.is_empty() {
            return Ok(Vec::new());
        }
        let tenant = self.thread.fold().opened().tenant.clone();
        let counts: Vec<_> = charges.iter().map(|one| one.count_id(&tenant)).collect();
        let store = self.engine.process.backend();
        let tally = self.thread.ask_store(|| store.tally(None, counts.clone()));
        let mut uses = BudgetUse::of_each(&charges, &tally.await?.used);
        for (index, one) in uses.iter_mut().enumerate() {
            let before = intended.charges.iter().chain(&charges[..index]);
            let shared = before.filter(|other| other.count_id(&tenant) == counts[index]);
            one.used = shared.fold(one.used, |sum, other| sum.saturating_add(other.amount));
        }
        Ok(uses)
    }

    /// A rejection as a card shows it. The reason is read from its thread, so that erasure takes it.
    pub(super) async fn rejection_to_show(&mut self, row: &RejectionRow) -> Flow<Rejection> {
        let thread = self.thread.read_other(row.request.thread).await?;
        let request = thread.and_then(|thread| thread.fold.request(row.request.tag));
        let vote = request.as_ref().and_then(RequestRecord::decision);
        let reason = vote.and_then(|vote| vote.value["reason"].as_str());
        Ok(Rejection {
            number: row.number,
            request: row.request,
            user: row.user.clone(),
            time: row.created_at,
            reason: reason.filter(|text| !text.is_empty()).map(str::to_owned),
        })
    }

    /// After a person has rejected this card, closes the other cards for its key that do not show that.
    ///
    /// This only spares their approvers. A card that it misses cannot pay, since the store refuses its intent.
    pub(super) async fn withdraw_other_cards(&mut self, rejected: &RequestRecord) -> Flow {
        let key = rejected.business_key(self.thread.fold().opened());
        let Some(key) = key.filter(|_| rejected.decision().is_some()) else {
            return Ok(());
        };
        self.thread.save().await?;
        let store = self.engine.process.backend();
        let rejections = self.thread.ask_store(|| store.rejections(key)).await?;
        let count = rejections.first().map_or(0, |latest| latest.number);
        let mut query = RequestQuery::new()
            .state(RequestState::Open)
            .limit(MAX_PAGE);
        query.key_hash = Some(key);
        loop {
            let page = self
                .thread
                .ask_store(|| store.requests(query.clone()))
                .await?;
            for row in page.items {
                self.withdraw(row.id, count).await?;
            }
            match page.next {
                Some(cursor) => query = query.after(cursor),
                None => return Ok(()),
            }
        }
    }

    async fn withdraw(&mut self, id: RequestId, rejection_count: u32) -> Flow {
        let is_outdated = |journal: &Journal| {
            let card = journal.fold.request(id.tag);
            card.is_some_and(|card| card.rejections_seen() < rejection_count)
        };
        let Some(mut journal) = self.thread.read_other(id.thread).await?.filter(is_outdated) else {
            return Ok(());
        };
        let access = Access::new(self.engine.clone(), Run::Queue);
        if let Err(error) = input::write(&access, &mut journal, &Command::Withdraw(id.tag)).await {
            tracing::warn!(request = %id, %error, "a request for a rejected key stays open");
        }
        Ok(())
    }
}

/// The gate for an action that is below its own, but that the books put before a person.
pub(super) fn forced_gate(
    planned: &PlannedJob,
    intended: &Intended,
    books: &Books,
) -> Result<Option<Gate>, StepError> {
    let own = match &planned.job.approval {
        Some(approval) => guarded(|| approval.forced_gate(&intended.action, &planned.plan.turn))??,
        None => None,
    };
    let latest = books.rejections.first();
    Ok(own.or_else(|| latest.map(|rejection| Gate::of_role(rejection.role.clone()))))
}
