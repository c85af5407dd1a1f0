//! One play of a case on a scratch store, with at most one crash.

mod people;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;

use super::case::{Call, Case, Opening};
use super::pattern::quoted;
use super::services::Services;
use super::story::{Story, shape_of_request};
use crate::request::User;
use crate::runtime::{Catalog, Error, Run, TurnOptions};
use crate::stand_in::StandIns;
use crate::submission::{ActionId, Submission, is_action_thread};
use crate::testing::crash::fuse::{Fuse, Moment};
use crate::testing::internals::{Database, Process};
use crate::trace::{
    EffectState, Event, Failure, FailureKind, Fold, RequestId, State, ThreadId, Timestamp, digest,
    whole_ms,
};

/// The most answers and wakes in one step.
const MAX_ROUNDS: usize = 2000;
/// A thread that records nothing in this many wakes waits for something that will not come.
const MAX_IDLE_WAKES: u32 = 3;
const RETRIES: u32 = 2;
/// A real model that is busy gets real time, up to this much.
const MAX_REAL_PAUSE: Duration = Duration::from_secs(20);

/// What came of a play.
pub(super) struct Played {
    pub(super) story: Story,
    pub(super) services: Arc<Services>,
    /// One for each step that was played to its end.
    pub(super) ends: Vec<StepEnd>,
    /// The line at which it could not go on, and why.
    pub(super) fault: Option<(usize, String)>,
    /// The answers that were given, by step and place.
    pub(super) answered: BTreeMap<(usize, usize), RequestId>,
    pub(super) crash: Option<Moment>,
}

#[derive(Default)]
pub(super) struct StepEnd {
    /// Of the conversation, or of the latest action.
    pub(super) state: String,
    pub(super) agent: String,
    /// What the caller of an action reads.
    pub(super) text: Option<String>,
    pub(super) failure: Option<String>,
}

/// How far a step has got. It goes on from there after a crash.
#[derive(PartialEq)]
enum Progress {
    Waking,
    Opening,
    Running,
}

type Flow<T = ()> = Result<T, (usize, String)>;

pub(super) struct Stage {
    case: Arc<Case>,
    /// Its own store is never used.
    template: Catalog,
    services: Arc<Services>,
    database: Database,
    fuse: Arc<Fuse>,
    process: Process,
    step: usize,
    answered: BTreeMap<(usize, usize), RequestId>,
    action: Option<ActionId>,
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.process.kill();
    }
}

impl Stage {
    /// `crash` is the number of the point at which the process dies.
    pub(super) fn new(
        catalog: &Catalog,
        case: &Arc<Case>,
        is_scripted: bool,
        crash: Option<usize>,
    ) -> Self {
        let services = Services::new(case.clone(), is_scripted);
        let owner = User::new(&case.owner).in_tenant(&case.tenant);
        let template = catalog.with_stand_ins(services.clone()).retries(RETRIES);
        let template = template.by(owner).running(Run::Background);
        let today = Timestamp::default() + UNIX_EPOCH.elapsed().unwrap_or_default();
        let database = Database::starting_at(case.recorded_at.unwrap_or(today)).unaudited();
        let fuse = Fuse::at_point(crash);
        Self {
            process: Process::start(&template, &database, 0, fuse.clone()),
            case: case.clone(),
            template,
            services,
            database,
            fuse,
            step: 0,
            answered: BTreeMap::new(),
            action: None,
        }
    }

    pub(super) async fn play(mut self) -> Played {
        let mut ends = Vec::new();
        let mut fault = None;
        // For each thread, how many events it had at the end of each step.
        let mut lengths = BTreeMap::<ThreadId, Vec<(usize, u64)>>::new();
        for step in 0..self.case.steps.len() {
            self.step = step;
            let played = self.play_step().await;
            for fold in self.threads() {
                let of_thread = lengths.entry(fold.thread).or_default();
                if of_thread
                    .last()
                    .is_none_or(|last| last.1 < fold.trace.len())
                {
                    of_thread.push((step, fold.trace.len()));
                }
            }
            match played {
                Ok(_) if !self.services.unanswered().is_empty() => break,
                Ok(end) => ends.push(end),
                Err(stopped) => {
                    fault = Some(stopped);
                    break;
                }
            }
            if self.case.is_recording() && self.waits_for_something_new() {
                break;
            }
        }
        let step_of = |fold: &Fold, event: &Event| {
            let of_thread = lengths.get(&fold.thread).map_or(&[][..], Vec::as_slice);
            let index = of_thread.partition_point(|(_, length)| *length <= event.seq);
            of_thread.get(index).map_or(self.step, |(step, _)| *step)
        };
        let breach = self.fuse.take_breach();
        Played {
            story: Story::new(self.threads(), step_of),
            services: self.services.clone(),
            ends,
            fault: fault.or(breach.map(|what| (self.case.line, what))),
            answered: std::mem::take(&mut self.answered),
            crash: self.fuse.moment(),
        }
    }

    /// Nobody knows what the answer would have been, so the time until the next message must not expire it.
    fn waits_for_something_new(&self) -> bool {
        let threads = self.threads();
        let mut open = threads.iter().flat_map(|fold| fold.open_requests());
        open.any(|request| {
            let shape = shape_of_request(&threads, &request);
            let mut recorded = self.case.recorded_requests.iter();
            !recorded.any(|old| digest::same(old, &shape))
        })
    }

    async fn play_step(&mut self) -> Flow<StepEnd> {
        self.services.begin_step(self.step);
        let after = self.case.steps[self.step].after;
        self.database.step_clock(whole_ms(after).cast_signed());
        let mut progress = Progress::Waking;
        loop {
            let process = self.process.clone();
            let advancing = Box::pin(self.advance(process.catalog(), &mut progress));
            // On another core the process may have died in the middle of this very poll.
            if let Some(end) = process.run(advancing).await
                && !process.is_dead()
            {
                return end;
            }
            until_idle(process.catalog()).await;
            self.process = Process::start(&self.template, &self.database, 1, self.fuse.clone());
        }
    }

    async fn advance(&mut self, catalog: &Catalog, progress: &mut Progress) -> Flow<StepEnd> {
        if *progress == Progress::Waking {
            self.settle(catalog, false).await?;
            *progress = Progress::Opening;
        }
        if *progress == Progress::Opening {
            let opened = self.open(catalog).await;
            opened.map_err(|error| match error {
                Error::Busy => self.fault("the turn before this message is not over"),
                error => self.fault(error),
            })?;
            *progress = Progress::Running;
        }
        self.settle(catalog, true).await?;
        if self.case.steps[self.step].cancel {
            self.cancel(catalog).await.map_err(|e| self.fault(e))?;
            self.settle(catalog, true).await?;
        }
        self.end(catalog).await.map_err(|error| self.fault(error))
    }

    fn fault(&self, why: impl ToString) -> (usize, String) {
        (self.case.steps[self.step].line, why.to_string())
    }

    fn threads(&self) -> Vec<Arc<Fold>> {
        let recorded = self.database.threads().into_iter();
        recorded.map(|thread| thread.fold).collect()
    }

    fn conversation(&self) -> Option<Arc<Fold>> {
        let mut threads = self.threads().into_iter();
        threads.find(|fold| fold.parent().is_none() && !is_action_thread(fold))
    }

    async fn open(&mut self, catalog: &Catalog) -> Result<(), Error> {
        let case = self.case.clone();
        let step = &case.steps[self.step];
        match &step.opening {
            Some(Opening::User(input)) => {
                self.action = None;
                let chosen = step.chosen_model.as_deref();
                match self.send(catalog, input, chosen).await {
                    // The model may be the very thing that has changed.
                    Err(Error::UnknownModel(_)) if case.is_recording() => {
                        self.send(catalog, input, None).await
                    }
                    sent => sent,
                }
            }
            Some(Opening::Action(call)) => self.submit(catalog, call).await,
            None => Ok(()),
        }
    }

    async fn send(
        &self,
        catalog: &Catalog,
        input: &Value,
        model: Option<&str>,
    ) -> Result<(), Error> {
        // After a crash the client sends it again.
        let catalog = catalog.idempotent(&self.step.to_string());
        let mut options = TurnOptions::new();
        options.model = model.map(str::to_owned);
        let is_first = |step: usize| {
            let mut earlier = self.case.steps[..step].iter();
            !earlier.any(|step| matches!(step.opening, Some(Opening::User(_))))
        };
        if let Some(fold) = self.conversation().filter(|_| !is_first(self.step)) {
            let mut thread = catalog.thread(fold.thread).await?;
            return thread.send_with(input, options).await.map(drop);
        }
        let names: Vec<&str> = catalog.agents().map(|agent| &*agent.name).collect();
        let agent = match (&self.case.agent, &names[..]) {
            (Some(agent), _) => agent.as_str(),
            (None, [only]) => *only,
            (None, []) => return Err(Error::invalid("there is no agent".to_owned())),
            (None, _) => {
                let fix = format!("add `agent`, with one of: {}", names.join(", "));
                return Err(Error::invalid(fix));
            }
        };
        options.metadata = self.case.metadata.clone();
        catalog.start_with(agent, input, options).await.map(drop)
    }

    async fn submit(&mut self, catalog: &Catalog, call: &Call) -> Result<(), Error> {
        let mut submission = Submission::new(&call.tool, call.args.clone());
        if let Some(scope) = &call.scope {
            submission = submission.scope(scope);
        }
        if let Some(metadata) = call.metadata.as_ref().or(self.case.metadata.as_ref()) {
            submission = submission.metadata(metadata.clone());
        }
        let mut action = catalog.submit(submission).await?;
        self.action = Some(action.id());
        if call.retry && action.is_repeat() && action.can_retry() {
            action.retry().await?;
        }
        Ok(())
    }

    async fn cancel(&self, catalog: &Catalog) -> Result<(), Error> {
        let conversation = self.conversation().map(|fold| fold.thread);
        if let Some(id) = self.action.map(|id| id.thread()).or(conversation) {
            let mut thread = catalog.thread(id).await?;
            if !thread.state().is_over() {
                thread.cancel().await?;
            }
        }
        Ok(())
    }

    async fn end(&self, catalog: &Catalog) -> Result<StepEnd, Error> {
        let mut end = StepEnd::default();
        for fold in self.threads() {
            let failure = last_failure(&fold).filter(|_| fold.state() == State::Failed);
            if let Some(failure) = failure {
                end.failure = Some(quoted(&failure.message));
            }
        }
        if let Some(fold) = self.conversation() {
            end.state = fold.state().to_string();
            end.agent = fold.agent().to_owned();
        }
        if let Some(id) = self.action {
            let action = catalog.action(id).await?;
            end.state = action.state().to_string();
            end.text = Some(action.text());
        }
        Ok(end)
    }

    /// Does what workers, operators and the step's people would, until nothing more happens.
    async fn settle(&mut self, catalog: &Catalog, with_people: bool) -> Flow {
        let mut idle_wakes = BTreeMap::new();
        let mut events = 0;
        for _ in 0..MAX_ROUNDS {
            until_idle(catalog).await;
            if !self.services.unanswered().is_empty() {
                return Ok(());
            }
            let threads = self.threads();
            let total: u64 = threads.iter().map(|fold| fold.trace.len()).sum();
            if std::mem::replace(&mut events, total) != total {
                idle_wakes.clear();
            }
            let wake = self.next_wake(&threads, &idle_wakes).await;
            let wake = wake.map_err(|error| self.fault(error))?;
            let is_overdue = wake.is_some_and(|wake| wake.is_overdue);
            if !is_overdue && self.answer_one(catalog, &threads, with_people).await? {
                continue;
            }
            let Some(wake) = wake else {
                return Ok(());
            };
            *idle_wakes.entry(wake.thread).or_default() += 1;
            if wake.is_retry && !self.services.is_scripted() {
                let pause = wake.at.since(self.database.now());
                tokio::time::sleep(pause.min(MAX_REAL_PAUSE)).await;
            }
            let resumed = self.resume_after(catalog, wake.thread, wake.at).await;
            resumed.map_err(|error| self.fault(error))?;
        }
        Err(self.fault(format!(
            "the agent had not come to rest after {MAX_ROUNDS} wakes and answers"
        )))
    }

    /// Timers cost no time. But no request expires unless the case says so, and nothing pending ends.
    async fn next_wake(
        &self,
        threads: &[Arc<Fold>],
        idle_wakes: &BTreeMap<ThreadId, u32>,
    ) -> Result<Option<Wake>, Error> {
        let now = self.database.now();
        let requests = threads.iter().flat_map(|fold| fold.open_requests());
        let expiry = requests.filter_map(|request| request.expires_at()).min();
        let ids = threads.iter().map(|fold| fold.thread).collect();
        let heads = self.database.store().0.heads(ids).await?;
        let mut wakes = Vec::new();
        for row in heads.into_iter().map(|head| head.row) {
            let fold = threads.iter().find(|fold| fold.thread == row.id);
            let (Some(at), Some(fold)) = (row.due_at, fold) else {
                continue;
            };
            let failure = last_failure(fold).filter(|_| row.state == State::Failed);
            let has_failed = |kind| failure.is_some_and(|failure| failure.kind == kind);
            let mut effects = fold.open_effects();
            // A row is due a little before its request expires, and the trace has the exact time.
            let exact = fold.wake_at().map_or(at, |exact| exact.max(at));
            let rests = has_failed(FailureKind::Parked)
                || effects.any(|effect| effect.state() == EffectState::Pending)
                || expiry.is_some_and(|expiry| exact >= expiry);
            let is_overdue = row.epoch.is_some() || at <= now;
            let is_stuck = idle_wakes.get(&row.id) >= Some(&MAX_IDLE_WAKES);
            if !is_stuck && (is_overdue || !rests) {
                wakes.push(Wake {
                    thread: row.id,
                    at,
                    is_overdue,
                    is_retry: has_failed(FailureKind::Node),
                });
            }
        }
        Ok(wakes
            .into_iter()
            .min_by_key(|wake| (!wake.is_overdue, wake.at)))
    }

    fn skip_past(&self, time: Timestamp) {
        let left = time.since(self.database.now());
        self.database.step_clock(whole_ms(left).cast_signed() + 1);
    }

    async fn resume_after(
        &self,
        catalog: &Catalog,
        id: ThreadId,
        time: Timestamp,
    ) -> Result<(), Error> {
        self.skip_past(time);
        catalog.thread(id).await?.resume().await.map(drop)
    }
}

#[derive(Clone, Copy)]
struct Wake {
    thread: ThreadId,
    at: Timestamp,
    /// Its time has come, or its process is dead.
    is_overdue: bool,
    is_retry: bool,
}

fn last_failure(fold: &Fold) -> Option<&Failure> {
    fold.trace.this_turn().rev().find_map(Event::get)
}

/// Stand-ins answer at once, so only a real model or an author's own code takes long enough for a sleep.
async fn until_idle(catalog: &Catalog) {
    for round in 0_u64.. {
        if catalog.is_idle() {
            return;
        }
        match round.checked_sub(16) {
            None => tokio::task::yield_now().await,
            Some(late) => tokio::time::sleep(Duration::from_millis((late / 8).clamp(1, 20))).await,
        }
    }
}
