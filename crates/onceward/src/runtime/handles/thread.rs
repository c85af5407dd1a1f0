//! The handle on one thread.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::updates::Updates;
use crate::effect::{News, Observation};
use crate::graph::Graph;
use crate::json;
use crate::request::{Answer, AnswerError, User};
use crate::runtime::drive;
use crate::runtime::engine::Access;
use crate::runtime::error::Error;
use crate::runtime::input::{self, Command};
use crate::runtime::journal::Journal;
use crate::runtime::options::TurnOptions;
use crate::runtime::process::Watcher;
use crate::trace::{
    AttemptEnd, EffectId, EffectRecord, Event, Failure, Fold, Input, ModelOutput, Opened, Privacy,
    Queued, RequestId, RequestRecord, State, StepRecord, StepState, Tag, ThreadId, Timestamp,
    Trace, digest,
};

/// A thread as it was last read or written, and the way to act on it.
///
/// Each write checks the store's latest trace, and brings this copy up to date. When it returns
/// depends on the catalog's [`Run`](crate::Run).
///
/// ```
/// use onceward::{Catalog, Graph, RequestStep, State};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), onceward::Error> {
/// let graph = Graph::starting_at("ask").node("ask", RequestStep::approval::<bool>());
/// let mut thread = Catalog::open("memory:").await?.agent("desk", graph).start("desk", "May I?").await?;
/// assert_eq!(thread.state(), State::Waiting);
/// let request = thread.requests()[0].id();
/// assert_eq!(thread.answer(request, true).await?, State::Finished);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Thread {
    pub(super) access: Access,
    journal: Journal,
}

impl Thread {
    pub(super) fn new(access: Access, journal: Journal) -> Self {
        Self { access, journal }
    }

    pub(super) fn into_journal(self) -> Journal {
        self.journal
    }

    pub(crate) fn fold(&self) -> &Fold {
        &self.journal.fold
    }

    /// Its id.
    pub fn id(&self) -> ThreadId {
        self.fold().thread
    }

    /// Its first agent, its tenant, owner and name.
    pub fn opened(&self) -> &Opened {
        self.fold().opened()
    }

    /// What its caller [attached](TurnOptions::metadata) to it. An action has
    /// [its own](crate::action::Action::metadata).
    pub fn metadata(&self) -> &Map<String, Value> {
        &self.opened().metadata
    }

    /// Its events.
    pub fn trace(&self) -> &Trace {
        &self.fold().trace
    }

    /// Where it stands.
    pub fn state(&self) -> State {
        match self.fold().state() {
            // A retry or a recovery has begun, and has recorded nothing yet.
            State::Failed | State::Sleeping if self.journal.is_leased() => State::Running,
            state => state,
        }
    }

    /// The latest turn's last text.
    pub fn text(&self) -> Option<&str> {
        self.trace().text()
    }

    /// The latest turn's typed answer.
    pub fn output<T: DeserializeOwned>(&self) -> Option<T> {
        let mut outputs = self
            .trace()
            .this_turn()
            .filter_map(Event::get::<ModelOutput>);
        T::deserialize(&outputs.rfind(|output| !output.data.is_null())?.data).ok()
    }

    /// Why it is `Failed`.
    pub fn failure(&self) -> Option<&Failure> {
        self.trace()
            .this_turn()
            .filter_map(Event::get)
            .next_back()
            .filter(|_| self.state() == State::Failed)
    }

    /// When a worker next takes it up by itself: for a retry, a look-up, a timer or an expiry.
    pub fn wake_at(&self) -> Option<Timestamp> {
        let waits = self
            .fold()
            .waits()
            .into_iter()
            .filter(|(_, wait)| wait.state != State::Running);
        waits.filter_map(|(_, wait)| wait.wake_at).min()
    }

    /// The database's time, as of the last read or write and carried forward.
    pub fn now(&self) -> Timestamp {
        self.journal.now()
    }

    /// Its open requests, oldest first, with those of the sub-agents below it. Their votes are in their own threads.
    pub fn requests(&self) -> Vec<RequestRecord> {
        let relayed = self.fold().open_relayed().into_iter();
        let mut requests: Vec<_> = self.fold().open_requests().collect();
        requests.extend(relayed.filter_map(RequestRecord::relayed_by));
        requests.sort_by_key(|request| request.event().seq);
        requests
    }

    /// One of its own requests, open or not, or an open one from below.
    pub fn request(&self, id: RequestId) -> Option<RequestRecord> {
        if id.thread == self.id() {
            self.fold().request(id.tag)
        } else {
            RequestRecord::relayed_by(self.fold().relayed(id)?)
        }
    }

    /// Its effects that are not settled.
    pub fn open_effects(&self) -> Vec<EffectRecord> {
        let mut effects: Vec<_> = self.fold().open_effects().collect();
        effects.sort_by_key(|effect| effect.first().seq);
        effects
    }

    /// One of its effects with an alarm that nobody has acknowledged.
    #[doc(hidden)]
    pub fn alarmed_effect(&self) -> Option<EffectRecord> {
        self.fold().alarmed_effect()
    }

    /// What in its trace is for staff.
    #[doc(hidden)]
    pub fn privacy(&self) -> &Privacy {
        &self.fold().privacy
    }

    /// An estimate of what its events take in memory.
    #[doc(hidden)]
    pub fn bytes(&self) -> u64 {
        self.journal.stored.bytes
    }

    /// All its effects, oldest first.
    pub fn effects(&self) -> Vec<EffectRecord> {
        self.fold().effects()
    }

    /// One of its effects.
    pub fn effect(&self, id: EffectId) -> Option<EffectRecord> {
        self.fold()
            .effect(id.tag)
            .filter(|_| id.thread == self.id())
    }

    /// The steps of one of its effects that is a [sequence](crate::Sequence), each with its state.
    pub fn steps(&self, sequence: &EffectRecord) -> Vec<StepRecord> {
        self.fold().steps(sequence)
    }

    /// The effect that this one was sent for: its sequence, or the one that it undoes.
    #[doc(hidden)]
    pub fn sent_for(&self, effect: &EffectRecord) -> Option<EffectRecord> {
        let subcall = self.fold().subcall_at(effect.first().site())?;
        self.fold().effect(subcall.opening().effect)
    }

    /// Where this effect's undo stands, while one is under way.
    #[doc(hidden)]
    pub fn undo_state(&self, effect: &EffectRecord) -> Option<StepState> {
        let undo = self.fold().open_undo(effect)?;
        Some(undo.state(self.fold()))
    }

    /// The name of the tool that [`undo`](Self::undo) would run now. The error says why there is none.
    #[doc(hidden)]
    pub async fn undo_of(&self, effect: &EffectRecord) -> Result<String, Error> {
        input::undo_of(self.access.deploy(), self.fold(), effect).await
    }

    /// The input that its owner recorded with this [idempotency key](crate::Catalog::idempotent), or
    /// the event that queued it.
    #[doc(hidden)]
    pub fn input_with_key(&self, key: &str) -> Option<&Event> {
        let first = self
            .fold()
            .sent_once(&self.opened().owner, &digest::once(key))?;
        let mut of_write = self
            .trace()
            .since(first.seq)
            .take_while(|event| event.once == first.once);
        of_write.find(|event| event.get::<Input>().is_some() || event.get::<Queued>().is_some())
    }

    /// The latest turn's graph, as this deploy builds it.
    pub async fn graph(&self) -> Result<Graph, Error> {
        if self.trace().turn() == 0 {
            return Err(Error::Build("the thread has had no turn".to_owned()));
        }
        let plan = self
            .access
            .deploy()
            .plan_at(self.fold(), self.fold().site())
            .await?;
        Ok(plan.graph)
    }

    /// Follows the thread from the event at `seq` on.
    pub fn updates(&self, seq: u64) -> Updates {
        Updates::new(self.access.engine.process.clone(), self.fold(), seq)
    }

    /// Reads what has been recorded since.
    pub async fn refresh(&mut self) -> Result<State, Error> {
        self.journal.catch_up(self.access.process()).await?;
        Ok(self.state())
    }

    /// Waits until it is not running, in any process. It does no work itself, and is safe to drop.
    pub async fn wait(&mut self) -> Result<State, Error> {
        self.wait_until(|thread| thread.state() != State::Running)
            .await?;
        Ok(self.state())
    }

    /// As [`wait`](Self::wait), until this holds. Outside the compatibility promise.
    #[doc(hidden)]
    pub async fn wait_until(
        &mut self,
        mut is_reached: impl FnMut(&Self) -> bool,
    ) -> Result<(), Error> {
        let mut watcher = None::<Watcher>;
        while !is_reached(self) {
            let process = self.access.process();
            let watcher =
                watcher.get_or_insert_with(|| process.recent.watch(self.journal.fold.thread));
            self.journal.follow(process, watcher).await?;
        }
        Ok(())
    }

    /// Opens a new turn. While the last one is under way, the agent's [`OnBusy`](crate::OnBusy) applies.
    pub async fn send(&mut self, input: impl Serialize) -> Result<State, Error> {
        self.send_with(input, TurnOptions::new()).await
    }

    /// As [`send`](Self::send), with options.
    pub async fn send_with(
        &mut self,
        input: impl Serialize,
        options: TurnOptions,
    ) -> Result<State, Error> {
        if options.metadata.is_some() {
            let fault = "a thread gets its metadata when it is started, and keeps it";
            return Err(Error::invalid(fault.to_owned()));
        }
        let input = json::storable(input).map_err(Error::InvalidInput)?;
        self.execute(None, Command::Turn { input, options }).await
    }

    /// Answers a request, as the catalog's user or else as the thread's owner. Repeating one's own
    /// answer changes nothing, and is no error. The request may be that of a thread below this one.
    pub async fn answer(
        &mut self,
        request: RequestId,
        answer: impl Serialize,
    ) -> Result<State, Error> {
        self.give(None, stored_answer(request, answer)?).await
    }

    /// Answers a request as this user.
    pub async fn answer_as(
        &mut self,
        user: &User,
        request: RequestId,
        answer: impl Serialize,
    ) -> Result<State, Error> {
        self.give(Some(user), stored_answer(request, answer)?).await
    }

    /// Declines to answer: a gate is rejected, and an `interrupt` or a request step gets no answer.
    pub async fn dismiss(&mut self, request: RequestId) -> Result<State, Error> {
        let answer = Answer {
            request,
            value: Value::Null,
            dismissed: true,
        };
        self.give(None, answer).await
    }

    async fn give(&mut self, user: Option<&User>, answer: Answer) -> Result<State, Error> {
        if answer.request.thread == self.id() {
            return self.execute(user, Command::Answer(answer)).await;
        }
        let asking = match Journal::read(self.access.process(), answer.request.thread).await {
            Ok(asking)
                if asking.fold.parent().is_some() && asking.fold.root() == self.fold().root() =>
            {
                asking
            }
            Ok(_) | Err(Error::UnknownThread) => return Err(AnswerError::UnknownRequest.into()),
            Err(error) => return Err(error),
        };
        let mut asking = Self::new(self.access.clone(), asking);
        asking.execute(user, Command::Answer(answer)).await?;
        self.execute(None, Command::Open).await
    }

    /// Does now what a worker would do later: retries a failure, recovers an effect, or takes over from a
    /// dead process once its lease has run out. It skips no timer and no safeguard. It resumes the turn's
    /// sub-agents too.
    pub async fn resume(&mut self) -> Result<State, Error> {
        if self.trace().turn() > 0 {
            self.refresh().await?;
            let access = Access {
                once: None,
                ..self.access.clone()
            };
            drive::for_descendants(&access, self.fold(), || Command::Resume).await;
        }
        self.execute(None, Command::Resume).await
    }

    /// Ends the turn and those of its sub-agents, and closes their requests. Background actions and queued
    /// inputs go on. An attempt in flight follows its
    /// [`OnCancel`](crate::OnCancel), and an effect in doubt is still looked up and asked about.
    pub async fn cancel(&mut self) -> Result<State, Error> {
        self.execute(None, Command::Cancel).await
    }

    /// Records the service's word, from a webhook say, that an effect is done. If it was recorded as
    /// not done, this raises an alarm.
    pub async fn report_done(
        &mut self,
        effect: EffectId,
        data: impl Serialize,
    ) -> Result<State, Error> {
        let seen = Observation::with_data(AttemptEnd::Done, data);
        self.execute(None, Command::Report(self.own(effect)?, seen))
            .await
    }

    /// Records the service's word that an effect failed. This is refused while an attempt may still be
    /// on its way, and settles nothing if the service may have taken several. If the effect was recorded as done, it raises an alarm.
    pub async fn report_failed(&mut self, effect: EffectId, reason: &str) -> Result<State, Error> {
        let seen = Observation::new(AttemptEnd::NotTaken, reason);
        self.execute(None, Command::Report(self.own(effect)?, seen))
            .await
    }

    /// Records a message from the service, such as a webhook. Unlike a report it is never too early: one that
    /// comes while an attempt is under way is kept, and weighed when that ends. A repeat changes nothing.
    pub async fn hear(&mut self, effect: EffectId, news: News) -> Result<State, Error> {
        self.execute(None, Command::Hear(self.own(effect)?, news))
            .await
    }

    /// Runs the [undo](crate::Tool::undo) of a done effect, and frees its key once that is done. If the undo
    /// does not happen, the effect gets an alarm. While one is under way or done, this records nothing.
    pub async fn undo(&mut self, effect: EffectId, reason: &str) -> Result<State, Error> {
        let command = Command::Undo(self.own(effect)?, checked_reason(reason)?);
        self.execute(None, command).await
    }

    /// Frees the business key of a done effect, such as a refund that bounced, so that it can be done anew.
    pub async fn release(&mut self, effect: EffectId, reason: &str) -> Result<State, Error> {
        let command = Command::Release(self.own(effect)?, checked_reason(reason)?);
        self.execute(None, command).await
    }

    /// Records that an effect's alarms have been dealt with, so that lists and counts leave them out. With
    /// no such alarm it records nothing.
    pub async fn acknowledge(&mut self, effect: EffectId, reason: &str) -> Result<State, Error> {
        let command = Command::Acknowledge(self.own(effect)?, checked_reason(reason)?);
        self.execute(None, command).await
    }

    fn own(&self, effect: EffectId) -> Result<Tag, Error> {
        if effect.thread == self.id() {
            Ok(effect.tag)
        } else {
            Err(Error::UnknownEffect)
        }
    }

    pub(super) async fn execute(
        &mut self,
        user: Option<&User>,
        command: Command,
    ) -> Result<State, Error> {
        let mut access = self.access.clone();
        if let Some(user) = user {
            access.user = Some(Arc::new(user.clone()));
        }
        self.journal = drive::execute(access, self.journal.clone(), command).await?;
        self.access.once = None;
        Ok(self.state())
    }
}

fn checked_reason(reason: &str) -> Result<String, Error> {
    if reason.trim().is_empty() || reason.chars().count() > 4000 {
        return Err(Error::invalid(
            "give a reason of at most 4,000 characters".to_owned(),
        ));
    }
    Ok(reason.to_owned())
}

fn stored_answer(request: RequestId, answer: impl Serialize) -> Result<Answer, AnswerError> {
    Ok(Answer {
        request,
        value: json::storable(answer).map_err(AnswerError::Invalid)?,
        dismissed: false,
    })
}

impl fmt::Debug for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Thread")
            .field("id", &self.id())
            .field("state", &self.state())
            .finish_non_exhaustive()
    }
}
