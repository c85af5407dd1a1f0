//! Reading and answering requests.

use onceward::store::{EffectQuery, Page, RequestQuery};
use onceward::trace::{EffectState, RequestId, RequestKind, RequestRecord, RequestState};
use onceward::{AnswerError, Thread};
use serde_json::Value;

use super::edit::Edits;
use super::{Caller, Result};
use crate::problem::{Code, Problem};

impl Caller {
    /// Those on the caller's threads or addressed to their roles, or for an operator the tenant's.
    pub(crate) async fn requests(
        &self,
        mut query: RequestQuery,
    ) -> Result<Page<(RequestRecord, Thread)>> {
        if !self.is_operator() {
            query = query.concerning(self.user.id(), self.user.roles());
        }
        self.reading(self.catalog.requests(query)).await
    }

    /// Those of [`requests`](Self::requests) that are on this owner's threads.
    pub(crate) async fn requests_of(
        &self,
        owner: &str,
        query: RequestQuery,
    ) -> Result<Vec<(RequestRecord, Thread)>> {
        let query = query.concerning(owner, Vec::<String>::new());
        let mut items = self.reading(self.catalog.requests(query)).await?.items;
        items.retain(|(request, thread)| self.is_concerned_by(request, thread));
        Ok(items)
    }

    /// Whether [`requests`](Self::requests) lists it.
    pub(crate) fn is_concerned_by(&self, request: &RequestRecord, thread: &Thread) -> bool {
        let role = request.role.as_deref();
        self.may_manage(thread) || role.is_some_and(|role| self.user.has_role(role))
    }

    /// Refuses an edit that the action's own checks or its budgets would refuse, before it uses the request up.
    pub(crate) async fn check_edit(
        &self,
        request: &RequestRecord,
        thread: &Thread,
        edits: &Edits,
    ) -> Result<()> {
        match self.catalog.refusal_of_edit(thread, request, edits).await? {
            Some(reason) => {
                let detail = format!("with this edit it would be refused: {reason}");
                Err(Problem::new(Code::InvalidAnswer, detail))
            }
            None => Ok(()),
        }
    }

    /// For staff, whether another action has used an open card's key since the card was made.
    pub(crate) async fn is_key_done(
        &self,
        request: &RequestRecord,
        thread: &Thread,
    ) -> Result<bool> {
        let is_open_card =
            request.kind == RequestKind::Approval && request.state() == RequestState::Open;
        if !is_open_card || !self.view(thread).is_full() {
            return Ok(false);
        }
        let (Some(kind), Some(key)) = (
            request.value["kind"].as_str(),
            request.value["key"].as_str(),
        ) else {
            return Ok(false);
        };
        let query = EffectQuery::new()
            .kind(kind)
            .key(key)
            .state(EffectState::Done)
            .limit(1);
        Ok(!self.catalog.effects(query).await?.items.is_empty())
    }

    pub(crate) async fn request(&self, id: RequestId) -> Result<(RequestRecord, Thread)> {
        let thread = self
            .thread(id.thread())
            .await
            .map_err(|problem| match problem.code {
                Code::NotFound => Problem::not_found("request"),
                _ => problem,
            })?;
        Ok((
            thread
                .request(id)
                .ok_or_else(|| Problem::not_found("request"))?,
            thread,
        ))
    }

    /// Whether the request is the caller's to answer, open or not.
    pub(crate) fn may_answer(&self, request: &RequestRecord, thread: &Thread) -> bool {
        self.user
            .may_answer(request.role.as_deref(), &thread.opened().owner)
            && !self.is_owners_namesake(thread)
    }

    pub(super) fn is_owners_namesake(&self, thread: &Thread) -> bool {
        self.app
            .auth
            .are_namesakes(self.user.id(), &thread.opened().owner)
            || self.user.is_owners_namesake(thread.opened())
    }

    /// It returns the conversation that the request belongs to: for a sub-agent's, the root thread.
    pub(crate) async fn answer(&self, id: RequestId, answer: Value) -> Result<Thread> {
        let mut thread = self
            .answerable(id, answer == false || answer["approved"] == false)
            .await?;
        thread.answer(id, answer).await?;
        Ok(self.conversation_of(thread).await)
    }

    /// Declines to answer: a gate is rejected, and an interrupt gets no answer.
    pub(crate) async fn dismiss(&self, id: RequestId) -> Result<Thread> {
        let mut thread = self.answerable(id, true).await?;
        thread.dismiss(id).await?;
        Ok(self.conversation_of(thread).await)
    }

    /// The answer is recorded, so a root that cannot be read is no error.
    async fn conversation_of(&self, thread: Thread) -> Thread {
        match thread.parent().filter(|parent| !parent.background) {
            Some(parent) => self.thread(parent.root).await.unwrap_or(thread),
            None => thread,
        }
    }

    /// The library checks aliases in its commit. Votes and owners of format 1 have none, so ids are compared too.
    async fn answerable(&self, id: RequestId, rejects: bool) -> Result<Thread> {
        // Votes are checked here too, and a cached copy may lack some.
        let cached = self
            .cached(id.thread())
            .and_then(|thread| Some((thread.request(id)?, thread)));
        let (request, thread) = match cached
            .filter(|(request, thread)| request.quorum == 1 && self.may_answer(request, thread))
        {
            Some(cached) => cached,
            None => self.request(id).await?,
        };
        if !self.may_answer(&request, &thread) {
            return Err(AnswerError::Forbidden(request.role.clone()).into());
        }
        if !rejects
            && request
                .votes()
                .any(|vote| self.app.auth.are_namesakes(vote.user, self.user.id()))
        {
            return Err(AnswerError::AlreadyVoted.into());
        }
        Ok(thread)
    }
}
