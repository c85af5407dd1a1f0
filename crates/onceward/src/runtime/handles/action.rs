//! The handle on one action.

use std::fmt;
use std::time::Duration;

use serde_json::{Map, Value};

use super::thread::Thread;
use crate::runtime::error::Error;
use crate::runtime::input::Command;
use crate::submission::{self, ActionId, ActionRecord, ActionState, Submitted};
use crate::trace::{RequestRecord, State, StepRecord, Timestamp};

const NOT_SENT_AGAIN: &str = "That is the outcome of the first equal call: nothing was sent again.";
const OTHER_METADATA: &str =
    "This is the state of an earlier, equal action with other metadata: nothing new was started.";

/// An action as it was last read or written, and the way to act on it. See the [module](crate::action).
#[derive(Clone)]
pub struct Action {
    thread: Thread,
    record: ActionRecord,
    arrival: Arrival,
}

/// How the submission that gave a handle was taken.
#[derive(Clone, Copy, PartialEq)]
enum Arrival {
    NoRepeat,
    Repeat,
    RepeatWithOtherMetadata,
}

impl Action {
    pub(super) fn new(thread: Thread, record: ActionRecord) -> Self {
        Self {
            thread,
            record,
            arrival: Arrival::NoRepeat,
        }
    }

    pub(super) fn repeated_by(mut self, repeat: &Submitted) -> Self {
        self.arrival = if repeat.metadata == *self.metadata() {
            Arrival::Repeat
        } else {
            Arrival::RepeatWithOtherMetadata
        };
        self
    }

    pub(super) fn record(&self) -> &ActionRecord {
        &self.record
    }

    /// Its id.
    pub fn id(&self) -> ActionId {
        self.record.id
    }

    /// The thread that records it, with its owner, events and effects.
    pub fn thread(&self) -> &Thread {
        &self.thread
    }

    /// The tool's name.
    pub fn tool(&self) -> &str {
        &self.record.submitted.tool
    }

    /// The arguments as they were submitted, in normal form.
    pub fn args(&self) -> &Value {
        &self.record.submitted.args
    }

    /// The arguments that an approver changed, with their new values.
    pub fn edits(&self) -> &Map<String, Value> {
        &self.record.status.edits
    }

    /// Its scope.
    pub fn scope(&self) -> Option<&str> {
        self.record.submitted.scope.as_deref()
    }

    /// The metadata of its first submission.
    pub fn metadata(&self) -> &Map<String, Value> {
        &self.record.submitted.metadata
    }

    /// The first submission's words for the approver.
    pub fn note(&self) -> Option<&str> {
        self.record.submitted.note.as_deref()
    }

    /// When it was first submitted.
    pub fn created_at(&self) -> Timestamp {
        self.record.created_at
    }

    /// Where it stands.
    pub fn state(&self) -> ActionState {
        self.record.state()
    }

    /// Whether its outcome is known.
    pub fn is_over(&self) -> bool {
        self.state().is_over()
    }

    /// Whether it is a [proposal](crate::Catalog::propose) that ended with no card, and so started nothing.
    #[doc(hidden)]
    pub fn was_only_proposed(&self) -> bool {
        self.record.is_bare_proposal() && self.is_over()
    }

    /// Whether [`retry`](Self::retry) would start it anew.
    pub fn can_retry(&self) -> bool {
        submission::why_no_retry(self.thread.fold(), &self.record).is_none()
    }

    /// Its state in words, for a model to read. It holds neither the [`data`](Self::data) nor any note of
    /// an operator, and never words an unknown outcome as a failure.
    pub fn text(&self) -> String {
        let text = self.record.status.text();
        if self.ignored_metadata() {
            return format!("{OTHER_METADATA} {text}");
        }
        if self.is_repeat() && self.state() == ActionState::Done {
            return format!("{text} {NOT_SENT_AGAIN}");
        }
        text
    }

    /// What the tool returned, or null.
    pub fn data(&self) -> &Value {
        &self.record.status.data
    }

    /// Why it was not done, in words that its caller may read.
    pub fn reason(&self) -> Option<&str> {
        self.record.status.reason.as_deref()
    }

    /// A [sequence](crate::Sequence)'s steps with their states, once it has begun.
    pub fn steps(&self) -> &[StepRecord] {
        &self.record.status.steps
    }

    /// The error of the tool's `intend` or gate, if that holds the action up or made it fail. It may name
    /// internal hosts, so it is for operators and logs.
    pub fn fault(&self) -> Option<&str> {
        self.record.status.fault.as_deref()
    }

    /// Its open requests, and those of its follow-ups, oldest first.
    pub fn requests(&self) -> Vec<RequestRecord> {
        let turns = self.record.first_turn..=self.record.last_turn;
        let mut requests = self.thread.requests();
        requests.retain(|request| turns.contains(&request.event().turn));
        requests
    }

    /// Whether the submission that gave this handle was a repeat, and so recorded nothing.
    pub fn is_repeat(&self) -> bool {
        self.arrival != Arrival::NoRepeat
    }

    /// Whether that repeat came with other metadata than the action has. If it was meant as another
    /// action, submit it with another scope.
    pub fn ignored_metadata(&self) -> bool {
        self.arrival == Arrival::RepeatWithOtherMetadata
    }

    /// Reads what has been recorded since.
    pub async fn refresh(&mut self) -> Result<ActionState, Error> {
        self.thread.refresh().await.map_err(of_action)?;
        self.reread()
    }

    /// Waits until it is over, through approval and recovery, or until `limit` has passed. It also waits
    /// for follow-ups that are running.
    ///
    /// It sees the work of any process, and does none itself: recovery and expiry need a
    /// [worker](crate::Catalog::worker). It is safe to drop this call.
    pub async fn wait(&mut self, limit: Duration) -> Result<ActionState, Error> {
        self.wait_until(ActionState::is_over, limit).await
    }

    /// As [`wait`](Self::wait), but it also returns when the action is waiting, pending or in doubt.
    pub async fn wait_while_running(&mut self, limit: Duration) -> Result<ActionState, Error> {
        self.wait_until(|state| state != ActionState::Running, limit)
            .await
    }

    /// Closes its requests, and starts no new attempt. An attempt that has left may still be done, so read
    /// the state. An action that is over stays as it is.
    pub async fn cancel(&mut self) -> Result<ActionState, Error> {
        self.execute(Command::CancelAction(self.id())).await
    }

    /// Starts it anew, under the same id. Any gate asks again.
    ///
    /// This is [`Error::CannotRetry`] unless the action certainly did not happen, or an operator has
    /// [released](Thread::release) it.
    pub async fn retry(&mut self) -> Result<ActionState, Error> {
        self.execute(Command::RetryAction(self.id())).await
    }

    async fn execute(&mut self, command: Command) -> Result<ActionState, Error> {
        let executed = self.thread.execute(None, command).await;
        executed.map_err(of_action)?;
        self.reread()
    }

    fn reread(&mut self) -> Result<ActionState, Error> {
        let record = ActionRecord::find(self.thread.fold(), self.id());
        self.record = record.ok_or(Error::UnknownAction)?;
        Ok(self.state())
    }

    async fn wait_until(
        &mut self,
        is_reached: fn(ActionState) -> bool,
        limit: Duration,
    ) -> Result<ActionState, Error> {
        let id = self.id();
        let has_stopped = |thread: &Thread| {
            let record = ActionRecord::find(thread.fold(), id);
            record.is_none_or(|record| has_stopped_at(thread, &record, is_reached))
        };
        if !limit.is_zero()
            && let Ok(waited) =
                tokio::time::timeout(limit, self.thread.wait_until(has_stopped)).await
        {
            waited.map_err(of_action)?;
        }
        self.reread()
    }
}

fn has_stopped_at(
    thread: &Thread,
    record: &ActionRecord,
    is_reached: fn(ActionState) -> bool,
) -> bool {
    let fold = thread.fold();
    let state = record.state();
    let is_finishing =
        || state.is_over() && record.is_latest(fold) && fold.state() == State::Running;
    is_reached(state) && !is_finishing()
}

pub(super) fn of_action(error: Error) -> Error {
    match error {
        Error::UnknownThread => Error::UnknownAction,
        other => other,
    }
}

impl Thread {
    /// The actions that it records, oldest first. An agent's thread has none. There are several once
    /// equal submissions have come further apart than the repeat window.
    pub fn actions(&self) -> Vec<Action> {
        let with_thread = |record| Action::new(self.clone(), record);
        ActionRecord::all(self.fold()).map(with_thread).collect()
    }

    /// The action that an event's [`turn`](crate::trace::Event::turn) belongs to.
    #[doc(hidden)]
    pub fn action_of_turn(&self, turn: u32) -> Option<Action> {
        let record = ActionRecord::of_turn(self.fold(), turn)?;
        Some(Action::new(self.clone(), record))
    }
}

impl fmt::Debug for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Action")
            .field("id", &self.id())
            .field("tool", &self.tool())
            .field("state", &self.state())
            .finish_non_exhaustive()
    }
}
