//! Submitting and following actions. Who may see and do what is as for their threads.

use std::time::Duration;

use onceward::Tool;
use onceward::action::{Action, ActionId, Submission};

use super::turns::Start;
use super::{Caller, Result, forbidden};
use crate::problem::Problem;
use crate::wire;

/// What a wait for an action ends at.
#[derive(Clone, Copy)]
pub(crate) enum Until {
    /// It is over, waiting, pending or in doubt.
    NotRunning,
    Over,
}

impl Caller {
    /// The tools that the caller may submit.
    pub(crate) fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.catalog.tools().filter(|_| self.may_use_agents())
    }

    /// Starts an action, or gives the one that this repeats.
    pub(crate) async fn submit(&self, submission: Submission) -> Result<Action> {
        self.check_may_use_agents()?;
        let catalog = self.catalog.clone();
        let start = Start::Action(submission.clone());
        self.within_limits(start, async move { catalog.submit(submission).await })
            .await
    }

    /// Opens the action's card if its gate asks for one, and starts nothing else.
    pub(crate) async fn propose(&self, submission: Submission) -> Result<Option<Action>> {
        self.check_may_use_agents()?;
        let catalog = self.catalog.clone();
        let start = Start::Action(submission.clone());
        self.within_limits(start, async move { catalog.propose(submission).await })
            .await
    }

    pub(crate) async fn action(&self, id: ActionId) -> Result<Action> {
        let action = self.reading(self.catalog.action(id)).await?;
        if self.may_see(action.thread()) {
            Ok(action)
        } else {
            Err(Problem::not_found("action"))
        }
    }

    pub(crate) async fn cancel_action(&self, id: ActionId) -> Result<Action> {
        let mut action = self.action(id).await?;
        if !self.may_manage(action.thread()) {
            let detail = "only the action's owner or an operator may cancel it";
            return Err(forbidden(detail));
        }
        action.cancel().await?;
        Ok(action)
    }

    /// A retry is a new turn in the owner's name, so nobody else may ask for one.
    pub(crate) async fn retry_action(&self, id: ActionId) -> Result<Action> {
        let mut action = self.action(id).await?;
        self.check_may_use_agents()?;
        if !self.owns(action.thread()) {
            return Err(forbidden("only the action's owner may retry it"));
        }
        let retry = async move { action.retry().await.map(|_| action) };
        self.within_limits(Start::Turn(Some(id.thread())), retry)
            .await
    }

    /// The action once it gets there, the time is up, or the server drains. The write before this is
    /// durable, so a failed read is no error: the action is returned as it was last seen.
    pub(crate) async fn wait_for_action(
        &self,
        mut action: Action,
        until: Until,
        limit: Duration,
    ) -> Action {
        let waiting = async {
            match until {
                Until::NotRunning => action.wait_while_running(limit).await,
                Until::Over => action.wait(limit).await,
            }
        };
        tokio::select! {
            _ = waiting => {}
            () = self.app.drain.begun() => {}
        }
        action
    }

    /// The action as the caller may see it.
    pub(crate) fn show_action(&self, action: &Action) -> wire::Action {
        let view = self.view(action.thread());
        wire::Action::new(action, &view, self.app.public_url.as_deref())
    }
}
