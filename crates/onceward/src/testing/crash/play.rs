//! One play of the conversation, with at most one crash.

use std::sync::Arc;

use serde_json::{Value, json};

use super::fuse::{Fuse, Moment};
use super::{AGENT, CrashTest, FakeService, Line};
use crate::request::User;
use crate::runtime::{Catalog, Error, Run, Thread};
use crate::store::{ThreadQuery, ThreadRow};
use crate::testing::internals::{Database, Process, Recorded};
use crate::trace::{
    AttemptRecord, EffectIntent, EffectRecord, Opened, Outcome, RequestKind, RequestRecord, State,
    Timestamp, whole_ms,
};

/// Enough for an effect that is looked up until its default limit for pending.
const MAX_WAKES: usize = 500;

/// What came of a play.
pub(super) struct Played {
    pub(super) crash: Option<Crash>,
    pub(super) calls: Vec<String>,
    pub(super) thread: Option<Recorded>,
    /// Why the conversation could not be played to its end.
    pub(super) fault: Option<String>,
    /// The operator called an effect done that may not have reached the service.
    pub(super) was_guessed: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Crash {
    pub(super) moment: Moment,
    /// How many events were durable.
    pub(super) events: u64,
}

pub(super) struct Play<'a, S> {
    test: &'a CrashTest<S>,
    clean: Option<&'a Played>,
    service: S,
    database: Database,
    fuse: Arc<Fuse>,
    crash: Option<Crash>,
    was_guessed: bool,
}

impl<'a, S: FakeService> Play<'a, S> {
    /// `crash` is the number of the point to die at, with the play that had no crash.
    pub(super) async fn through(
        test: &'a CrashTest<S>,
        crash: Option<(usize, &'a Played)>,
    ) -> Played {
        let (points_left, clean) = crash.unzip();
        let mut play = Self {
            test,
            clean,
            service: (test.service)(),
            database: Database::starting_at(Timestamp::default() + since_1970()),
            fuse: Fuse::at_point(points_left),
            crash: None,
            was_guessed: false,
        };
        let fault = play.script().await.err().or(play.fuse.take_breach());
        let (calls, thread) = (play.service.calls().await, play.recorded());
        Played {
            crash: play.crash,
            calls,
            thread,
            fault,
            was_guessed: play.was_guessed,
        }
    }

    async fn script(&mut self) -> Result<(), String> {
        let (test, mut process) = (self.test, self.start(0));
        let mut lines = test.script.iter().enumerate().peekable();
        // Kept over a crash, since the client sends the very same answer again.
        let mut request = None;
        let result = loop {
            let line = async {
                self.settle(process.catalog()).await?;
                let Some(&(number, line)) = lines.peek() else {
                    return Ok(false);
                };
                self.say(process.catalog(), number, line, &mut request)
                    .await
                    .map(|()| true)
            };
            match process.run(line).await {
                None => process = self.restart().await,
                Some(Ok(true)) => (_, request) = (lines.next(), None),
                Some(result) => break result.map(drop),
            }
        };
        process.kill();
        result
    }

    fn start(&self, seed: u64) -> Process {
        let empty = Catalog::new(self.database.store());
        let catalog = self
            .test
            .setups
            .iter()
            .fold(empty, |catalog, setup| setup(catalog, &self.service));
        Process::start(
            &catalog.running(Run::Wait),
            &self.database,
            seed,
            self.fuse.clone(),
        )
    }

    async fn restart(&mut self) -> Process {
        let events = self.recorded().map_or(0, |thread| thread.trace().len());
        self.crash = self.fuse.moment().map(|moment| Crash { moment, events });
        // The dead process's tasks are dropped, and with them any lock that they hold on the service.
        tokio::task::yield_now().await;
        self.start(1)
    }

    async fn say(
        &self,
        catalog: &Catalog,
        number: usize,
        line: &Line,
        request: &mut Option<RequestRecord>,
    ) -> Result<(), String> {
        let catalog = catalog.idempotent(&number.to_string());
        let refused = |error: Error| {
            format!(
                "line {} of the conversation was refused: {error}",
                number + 1
            )
        };
        let (mut thread, answer) = match (self.thread(&catalog).await?, line) {
            (None, Line::Send(input)) => {
                return catalog.start(AGENT, input).await.map(drop).map_err(refused);
            }
            (Some(mut thread), Line::Send(input)) => {
                return thread.send(input).await.map(drop).map_err(refused);
            }
            (None, _) => return Err("the conversation must begin with `send`".to_owned()),
            (Some(thread), Line::Answer(answer)) => (thread, Some(answer.clone())),
            (Some(thread), Line::Approve) => (thread, None),
        };
        // Concurrent calls may ask in any order, so they are answered in the model's.
        *request = request.take().or_else(|| {
            thread
                .requests()
                .into_iter()
                .min_by_key(|open| open.event().call)
        });
        let request = request.as_ref().ok_or_else(|| {
            format!(
                "line {} of the conversation is an answer, and no request is open",
                number + 1
            )
        })?;
        let yes = if request.kind == RequestKind::Approval {
            json!({"approved": true})
        } else {
            json!(true)
        };
        let user = answerer(&thread, request, number + 1);
        thread
            .answer_as(&user, request.id(), answer.unwrap_or(yes))
            .await
            .map(drop)
            .map_err(refused)
    }

    /// Does what workers and an operator would, until the thread needs the conversation's next line.
    async fn settle(&mut self, catalog: &Catalog) -> Result<(), String> {
        for _ in 0..MAX_WAKES {
            let (Some(mut thread), Some(row)) = (self.thread(catalog).await?, self.row().await?)
            else {
                return Ok(());
            };
            let doubt = thread
                .requests()
                .into_iter()
                .find_map(|request| Some((thread.effect(request.effect()?)?, request)));
            match (doubt, row.due_at) {
                (_, Some(lease_end)) if row.epoch.is_some() => self.skip_past(lease_end),
                (Some((effect, request)), _) => {
                    effect
                        .doubt_deadline()
                        .into_iter()
                        .for_each(|deadline| self.skip_past(deadline));
                    let (user, answer) = (answerer(&thread, &request, 1), self.reconcile(&effect));
                    thread
                        .answer_as(&user, request.id(), answer)
                        .await
                        .map_err(text)?;
                    continue;
                }
                (None, Some(wake_at)) if row.state != State::Waiting => self.skip_past(wake_at),
                (None, _) => return Ok(()),
            }
            thread.resume().await.map_err(text)?;
        }
        Err(format!(
            "the thread had not come to rest after {MAX_WAKES} wakes"
        ))
    }

    /// An operator who never causes a repeat: only an attempt that never left is tried again.
    fn reconcile(&mut self, effect: &EffectRecord) -> Value {
        let latest = effect
            .events()
            .rfind(|event| event.get::<EffectIntent>().is_some())
            .map(|event| event.seq + 1);
        let never_left = self.crash.is_some_and(|crash| {
            crash.moment == Moment::AfterCommit && Some(crash.events) == latest
        });
        if never_left
            && effect
                .attempts()
                .iter()
                .rev()
                .skip(1)
                .all(AttemptRecord::did_nothing)
        {
            return json!({"outcome": "retry"});
        }
        self.was_guessed = true;
        let action = &effect.intent().action;
        let clean = self
            .clean
            .and_then(|clean| clean.thread.as_ref())
            .map(Recorded::effects)
            .unwrap_or_default();
        let same = clean.iter().find(|other| {
            (&other.intent().action.kind, &other.intent().action.args)
                == (&action.kind, &action.args)
        });
        match same.and_then(EffectRecord::result) {
            Some(result) if result.outcome != Outcome::Done => {
                json!({"outcome": "failed", "reason": result.reason.as_deref().unwrap_or_default()})
            }
            result => json!({"outcome": "done", "data": result.map(|result| &result.data)}),
        }
    }

    fn skip_past(&self, time: Timestamp) {
        self.database
            .step_clock(whole_ms(time.since(self.database.now())).cast_signed() + 1);
    }

    fn recorded(&self) -> Option<Recorded> {
        self.database.threads().into_iter().next()
    }

    async fn thread(&self, catalog: &Catalog) -> Result<Option<Thread>, String> {
        let Some(recorded) = self.recorded() else {
            return Ok(None);
        };
        catalog.thread(recorded.id()).await.map(Some).map_err(text)
    }

    async fn row(&self) -> Result<Option<ThreadRow>, String> {
        Ok(self
            .database
            .store()
            .0
            .threads(ThreadQuery::new())
            .await
            .map_err(text)?
            .items
            .pop())
    }
}

fn answerer(thread: &Thread, request: &RequestRecord, number: usize) -> User {
    let Opened { owner, tenant, .. } = thread.opened();
    let user = request.role.as_ref().map_or(User::new(owner), |role| {
        User::new(format!("approver-{number}")).role(role)
    });
    user.in_tenant(tenant)
}

fn since_1970() -> std::time::Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn text(error: impl ToString) -> String {
    error.to_string()
}
