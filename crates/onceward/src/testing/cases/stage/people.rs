//! The people of a play: those whom its case describes, and an operator for effects in doubt.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Flow, Stage};
use crate::request::User;
use crate::runtime::{Catalog, Error};
use crate::stand_in::{Served, StandIns};
use crate::testing::cases::case::{Answer, Decision};
use crate::testing::cases::story::{Scene, shape_of_request};
use crate::trace::{Fold, RequestKind, RequestRecord, digest};

impl Stage {
    /// Whether it found a request to answer.
    pub(super) async fn answer_one(
        &mut self,
        catalog: &Catalog,
        threads: &[Arc<Fold>],
        with_people: bool,
    ) -> Flow<bool> {
        let case = self.case.clone();
        for fold in threads {
            let mut requests: Vec<_> = fold.open_requests().collect();
            // Concurrent calls may ask in any order, so they are answered in the model's.
            requests.sort_by_key(|request| request.event().call);
            for request in requests {
                if let Some(verdict) = self.reconcile(fold, &request) {
                    let given = self.give(catalog, &request, verdict).await;
                    return given.map(|()| true).map_err(|error| self.fault(error));
                }
                if with_people && let Some(index) = self.answer_for(threads, fold, &request) {
                    self.answered.insert((self.step, index), request.id());
                    let answer = &case.steps[self.step].people[index];
                    let decided = self.decide(catalog, &request, answer).await;
                    let refused = |error| (answer.line, format!("this answer is refused: {error}"));
                    return decided.map(|()| true).map_err(refused);
                }
            }
        }
        Ok(false)
    }

    /// An operator who reads the service's books.
    fn reconcile(&self, fold: &Fold, request: &RequestRecord) -> Option<Value> {
        let effect = fold.effect(request.effect()?.tag)?;
        let verdict = match self.services.look_up(&effect.intent().idempotency_key()) {
            Some(Served::Done(data)) => json!({"outcome": "done", "data": data}),
            Some(Served::Refused(reason)) => json!({"outcome": "failed", "reason": reason}),
            Some(Served::Pending) => return None,
            None => json!({"outcome": "retry"}),
        };
        if let Some(deadline) = effect.doubt_deadline() {
            self.skip_past(deadline);
        }
        Some(verdict)
    }

    /// An answer serves one request, for as many votes as that needs.
    fn answer_for(
        &self,
        threads: &[Arc<Fold>],
        fold: &Fold,
        request: &RequestRecord,
    ) -> Option<usize> {
        let people = &self.case.steps[self.step].people;
        let given = |index: usize| self.answered.get(&(self.step, index)).copied();
        if let Some(index) = (0..people.len()).find(|index| given(*index) == Some(request.id())) {
            return Some(index);
        }
        let scene = Scene {
            step: self.step,
            fold,
            event: request.event(),
        };
        let asked = scene.asked()?;
        let shape = shape_of_request(threads, request);
        let fits = |answer: &Answer| match &answer.covers {
            Some(covered) => digest::same(covered, &shape),
            None => answer.request.matches(&asked),
        };
        (0..people.len()).find(|index| given(*index).is_none() && fits(&people[*index]))
    }

    async fn decide(
        &self,
        catalog: &Catalog,
        request: &RequestRecord,
        answer: &Answer,
    ) -> Result<(), Error> {
        let is_gate = request.kind == RequestKind::Approval;
        let thread = request.id().thread();
        let value = match &answer.decision {
            Decision::Approve(Some(edits)) => json!({"approved": true, "args": edits}),
            Decision::Approve(None) if is_gate => json!({"approved": true}),
            Decision::Approve(None) => json!(true),
            Decision::Reject(Some(reason)) => json!({"approved": false, "reason": reason}),
            Decision::Reject(None) if is_gate => json!({"approved": false}),
            Decision::Reject(None) => json!(false),
            Decision::Value(value) => value.clone(),
            Decision::Dismiss => {
                let mut thread = catalog.by(self.voter(request)).thread(thread).await?;
                return thread.dismiss(request.id()).await.map(drop);
            }
            Decision::Expire => {
                let never = || Error::invalid("its request never expires".to_owned());
                let expiry = request.expires_at().ok_or_else(never)?;
                return self.resume_after(catalog, thread, expiry).await;
            }
        };
        self.give(catalog, request, value).await
    }

    async fn give(
        &self,
        catalog: &Catalog,
        request: &RequestRecord,
        value: Value,
    ) -> Result<(), Error> {
        let mut thread = catalog.thread(request.id().thread()).await?;
        let voter = self.voter(request);
        thread
            .answer_as(&voter, request.id(), value)
            .await
            .map(drop)
    }

    /// Someone who may answer, and has not yet.
    fn voter(&self, request: &RequestRecord) -> User {
        let number = request.votes().count() + 1;
        let user = match &request.role {
            Some(role) => User::new(format!("stand-in {number}")).role(role),
            None => User::new(&self.case.owner),
        };
        user.in_tenant(&self.case.tenant)
    }
}
