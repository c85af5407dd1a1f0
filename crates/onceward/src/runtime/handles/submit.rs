//! Submitting, proposing and finding actions.

use std::sync::Arc;

use super::action::{Action, of_action};
use super::catalog::Catalog;
use super::thread::Thread;
use crate::runtime::deploy::{Agent, Entry, Offer};
use crate::runtime::drive;
use crate::runtime::engine::Access;
use crate::runtime::error::Error;
use crate::runtime::input::{Accepted, Command, NewThread, Submit};
use crate::runtime::options::Run;
use crate::submission::{self, AGENT, ActionId, ActionRecord, Meaning, Submission, Submitted};
use crate::tool::Tool;
use crate::trace::ThreadId;

impl Catalog {
    pub(crate) fn offering(self, agent: impl Agent, offer: Offer) -> Result<Self, String> {
        let entry = Arc::new(Entry::new(AGENT, agent)?);
        self.access.deploy().check_budgets(&entry)?;
        Ok(self.configure(|deploy| {
            deploy.agents.insert(AGENT.to_owned(), entry);
            deploy.actions = offer;
        }))
    }

    /// The kinds of the effects that actions can send.
    #[doc(hidden)]
    pub fn action_kinds(&self) -> &[String] {
        let agent = self.access.deploy().agents.get(crate::submission::AGENT);
        let graph = agent.and_then(|agent| agent.info.graph.as_ref());
        graph.map_or(&[], |graph| &graph.effect_kinds)
    }

    /// The tools that can be [submitted](Self::submit).
    pub fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.access.deploy().actions.tools.iter()
    }

    /// Starts an action, or gives the one that this submission [repeats](Action::is_repeat). It is always
    /// safe to send again.
    ///
    /// A bad tool or bad arguments are refused, and nothing is recorded. When the call returns depends on
    /// the catalog's [`Run`]. Once approved, the action is performed whether or not the caller comes back.
    pub async fn submit(&self, submission: Submission) -> Result<Action, Error> {
        let submitted = self.checked(submission)?;
        self.write_action(submitted, self.access.run).await
    }

    /// Asks for an action's approval, and starts nothing that needs none. This is for a framework that asks
    /// whether a call needs approval before it has decided to make the call.
    ///
    /// It runs the tool's `intend` and gate. If a card opens, or the submission is a repeat, it gives the
    /// action. Otherwise it gives `None`, and [`submit`](Self::submit) starts the action. For a tool with no
    /// gate it records nothing.
    pub async fn propose(&self, submission: Submission) -> Result<Option<Action>, Error> {
        let mut submitted = self.checked(submission)?;
        let tool = self.access.deploy().actions.tool(&submitted.tool)?;
        if !tool.has_approval() && !self.is_repeat(&submitted).await? {
            return Ok(None);
        }
        submitted.proposed = true;
        let run = match self.access.run {
            Run::Queue => Run::Queue,
            Run::Wait | Run::Background => Run::Wait,
        };
        let action = self.write_action(submitted, run).await?;
        // A submission replaces one that has no card, even if its `intend` is still to be tried again.
        let has_had_its_turn = action.is_over() || run == Run::Wait;
        let has_lapsed = action.record().is_bare_proposal() && has_had_its_turn;
        Ok((!has_lapsed).then_some(action))
    }

    /// Reads an action.
    pub async fn action(&self, id: ActionId) -> Result<Action, Error> {
        let thread = self.thread(id.thread()).await.map_err(of_action)?;
        let record = ActionRecord::find(thread.fold(), id).ok_or(Error::UnknownAction)?;
        Ok(Action::new(thread, record))
    }

    /// Whether this submission would be a repeat. A limit on new work can then let it through.
    #[doc(hidden)]
    pub async fn would_repeat(&self, submission: Submission) -> Result<bool, Error> {
        self.is_repeat(&self.checked(submission)?).await
    }

    async fn is_repeat(&self, submitted: &Submitted) -> Result<bool, Error> {
        let thread = match self.thread(self.shared_thread(submitted)).await {
            Err(Error::UnknownThread) => return Ok(false),
            read => read?,
        };
        let window = self.access.deploy().actions.repeat_window;
        let meaning = submission::meaning(thread.fold(), submitted, window, thread.now());
        Ok(matches!(meaning, Meaning::Repeat(_)))
    }

    fn checked(&self, submission: Submission) -> Result<Submitted, Error> {
        let tool = self.access.deploy().actions.tool(&submission.tool)?;
        submission
            .checked(tool.spec(), self.access.user.as_deref())
            .map_err(Error::InvalidInput)
    }

    fn shared_thread(&self, submitted: &Submitted) -> ThreadId {
        submitted.thread_id(self.access.tenant(), self.access.user_id())
    }

    async fn write_action(&self, submitted: Submitted, run: Run) -> Result<Action, Error> {
        let submitted = Arc::new(submitted);
        // Its content makes a submission safe to send again, so it needs no idempotency key.
        let access = Access {
            once: None,
            ..self.access.clone()
        };
        let writer = Access {
            run,
            ..access.clone()
        };
        let mut id = Some(self.shared_thread(&submitted));
        loop {
            let submit = Submit::new(submitted.clone());
            let journal = NewThread::of_action(id).open(&writer).await?;
            let command = Command::Submit(submit.clone());
            let written = drive::execute(writer.clone(), journal, command).await;

            let thread = Thread::new(access.clone(), written.map_err(of_action)?);
            let action = match submit.accepted() {
                Accepted::New(turn) => thread.action_of_turn(turn),
                Accepted::Repeat(turn) => {
                    let first = thread.action_of_turn(turn);
                    first.map(|first| first.repeated_by(&submitted))
                }
                Accepted::Elsewhere => {
                    id = None;
                    continue;
                }
            };
            return action.ok_or(Error::UnknownAction);
        }
    }
}
