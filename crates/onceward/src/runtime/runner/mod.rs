//! The runner: the loop that runs a thread while this process has its lease.
//!
//! It folds the trace, decides what is next, does that, and appends what came of it. These always hold:
//!
//! 1. Only `LeasedThread` records and commits. Each commit names the lease's epoch and the expected `seq`.
//! 2. No tool, `intend`, look-up or attempt starts before all earlier events are saved.
//! 3. An attempt starts only after this runner's write of its intent has won, and its timer starts
//!    before that write. Its code is never polled past the deadline, and it is not over while code of it
//!    that cannot be stopped still runs.
//! 4. A first intent is written only for an action that has just passed its gate. Later intents repeat
//!    that action. The store refuses it if a budget or a rejection has changed what the gate would say.
//! 5. A site has at most one piece of work at a time.
//! 6. After outside input, every unsaved decision is dropped and made afresh. Results of work are kept.
//! 7. Evidence about an effect is never dropped. If the lease is lost, it is reported from outside.
//! 8. A sequence has at most one open subcall, so nothing is undone while a step is unsettled.
//! 9. No append spans two threads. What another thread must learn stays due here until it is delivered.
//!
//! | File | Job |
//! |---|---|
//! | `next`, `gate` | pure decisions: what is next, and whether an action may pass |
//! | `leased`, `blocked` | the lease, the commits, and the events that say why a site cannot go on |
//! | `schedule`, `permits`, `work` | what is due, what may start, and what is under way |
//! | `children`, `letters` | starting other threads, and telling them |
//! | `steps`, `calls`, `subcalls`, `jobs`, `books`, `keys`, `send`, `look_back`, `recover` | the doing |
//! | `intend`, `preview`, `attempt` | the tasks that run an effect's own code |

mod attempt;
mod blocked;
mod books;
mod caller;
mod calls;
mod children;
mod gate;
mod intend;
mod jobs;
mod keys;
mod leased;
mod letters;
mod look_back;
mod next;
mod permits;
mod place;
mod preview;
mod recover;
mod rehearse;
mod schedule;
mod send;
mod spans;
mod steps;
mod subcalls;
#[cfg(test)]
mod tests;
mod work;

use std::ops::ControlFlow;
use std::time::Duration;

use tracing::Instrument;

pub(super) use self::caller::Caller;
use self::leased::{Draft, Flow, Halt, LeasedThread};
pub(super) use self::letters::{Execute, Post};
use self::next::{Next, Plans, View};
use self::permits::Need;
pub(super) use self::permits::Permits;
use self::place::Place;
pub(super) use self::rehearse::rehearse_edit;
pub(super) use self::work::Leftovers;
use self::work::{Done, Task, Works};
use super::deploy::Plan;
use super::engine::Engine;
use super::journal::Journal;
use crate::store::Epoch;
use crate::trace::{Body, Expired, Finished};

/// Steps that never wait still commit, and let other tasks run, this often.
const MAX_UNSAVED: u64 = 128;

pub(super) struct Start {
    pub(super) epoch: Epoch,
    pub(super) plan: Option<Plan>,
    /// Failed and sleeping work is started once, before its time.
    pub(super) resumes: bool,
    pub(super) permits: Permits,
}

impl Start {
    pub(super) fn new(epoch: Epoch, resumes: bool) -> Self {
        Self {
            epoch,
            plan: None,
            resumes,
            permits: Permits::default(),
        }
    }
}

pub(super) enum Exit {
    /// The lease is ended.
    NothingDue {
        /// Those of the work that waits in line.
        tickets: Permits,
        /// A hold has turned an intent away.
        was_held_back: bool,
    },
    /// The lease is lost, or the store has failed for good.
    Halted(Box<Leftovers>),
}

pub(super) struct Runner<'a> {
    engine: &'a Engine,
    thread: LeasedThread<'a>,
    plans: Plans,
    works: Works,
    permits: Permits,
    execute: Execute,
    was_held_back: bool,
}

impl<'a> Runner<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        journal: &'a mut Journal,
        caller: &'a mut Caller,
        start: Start,
        execute: Execute,
    ) -> Self {
        let mut thread = LeasedThread::new(engine, journal, caller, start.epoch, start.resumes);
        start
            .permits
            .held_sites()
            .for_each(|site| thread.wake(site));
        Self {
            engine,
            thread,
            plans: Plans(Vec::from_iter(start.plan)),
            works: Works::default(),
            permits: start.permits,
            execute,
            was_held_back: false,
        }
    }

    pub(super) async fn run(mut self) -> Exit {
        let span = spans::turn(self.thread.fold());
        let running = async move {
            self.thread.back_off_after_crashes();
            let error = loop {
                match self.cycle().await {
                    Ok(ControlFlow::Continue(())) => {}
                    Ok(ControlFlow::Break(())) => {
                        return Exit::NothingDue {
                            tickets: self.permits.into_tickets(),
                            was_held_back: self.was_held_back,
                        };
                    }
                    Err(Halt::CaughtUp(decisions)) => self.stop_obsolete_work(decisions),
                    Err(Halt::LeaseLost) => break None,
                    Err(Halt::Failed(error)) => break Some(error),
                }
            };
            let evidence = self.thread.give_up();
            Exit::Halted(Box::new(Leftovers::new(
                self.works,
                self.permits,
                evidence,
                error,
            )))
        };
        running.instrument(span).await
    }

    /// Does one thing. It breaks once the lease is ended.
    async fn cycle(&mut self) -> Flow<ControlFlow<()>> {
        self.thread.heed_signals().await?;
        tokio::task::coop::consume_budget().await;
        if let Some((place, done)) = self.works.take_done() {
            self.finish(&place, done).await?;
            if !self.works.has(place.site) {
                self.permits.give_back(place.site);
            }
            return Ok(ControlFlow::Continue(()));
        }
        if self.thread.unsaved() >= MAX_UNSAVED {
            self.thread.save().await?;
        }

        self.collect_permits();
        let drain = &self.engine.process.drain;
        let is_draining = drain.has_begun();
        if is_draining {
            self.works.stop_all_but_attempts();
        } else if let Some((place, next)) = self.view().next() {
            self.act(&place, next).await?;
            return Ok(ControlFlow::Continue(()));
        }

        self.permits.keep_only(|site| self.works.has(site));
        // Work that is in line waits as a row, unless a caller waits for it.
        let stays_in_line = self.permits.has_tickets() && self.thread.is_awaited() && !is_draining;
        if self.works.is_empty() && !stays_in_line {
            self.thread.end_lease().await?;
            return Ok(ControlFlow::Break(()));
        }
        self.thread.save().await?;
        let timer = self.view().time_to_wake().filter(|_| !is_draining);
        tokio::select! {
            biased;
            () = self.works.wait(), if !self.works.is_empty() => {}
            turn = self.permits.next_turn() => self.take_turn(turn),
            () = self.thread.signalled() => {}
            () = drain.begun(), if !is_draining => {}
            () = tokio::time::sleep(timer.unwrap_or(Duration::from_hours(1))) => {}
        }
        Ok(ControlFlow::Continue(()))
    }

    async fn act(&mut self, place: &Place, next: Next) -> Flow {
        match next {
            Next::Expire(request) => self.decide(place, Body::Expired(Expired { request })),
            Next::FinishTurn => self.decide(place, Body::Finished(Finished {})),
            Next::MakePlan => Box::pin(self.make_plan(place)).await,
            Next::Park(reason) => self.thread.park(place, reason),
            Next::StopAtLimit(reason) => self.thread.stop_at_limit(place, reason),
            Next::Snooze => self.thread.snooze(place.site, Duration::from_secs(30)),
            Next::Leave => self.leave(place),
            Next::RunStep(..) if !self.admit(place, Need::Step) => {}
            Next::CallModel(_) if !self.admit(place, Need::ModelCall) => {}
            Next::RunStep(plan, step) => self.run_step(place, &plan, step),
            Next::CallModel(step) => self.call_model(place, step),
            Next::Ask(step) => self.ask(place, &step),
            Next::Sleep(time) => self.sleep(place, &*time),
            Next::EndCall(output) => self.end_call(place, output),
            Next::StartJob(job, input) => self.start_job(place, job, input).await?,
            Next::Branch(step) => self.branch(place, &step),
            Next::StartChildren(plan) => self.start_children(place, &plan),
            Next::StartBackground(args) => Box::pin(self.start_background(place, args)).await?,
            Next::Deliver => Box::pin(self.deliver(place)).await?,
            Next::OpenQueued => self.open_queued(),
            Next::Advance(next_move) => self.advance(place, next_move),
            Next::Record(bodies) => bodies.into_iter().for_each(|body| self.decide(place, body)),
            Next::Wait(time) => self.thread.set_timer(place, time),
            Next::WriteOff(effect) => self.write_off(place, &effect),
            Next::LookUp(open) => Box::pin(self.look_up(place, open)).await?,
            Next::Recover(open) => Box::pin(self.recover(place, &open, None)).await?,
        }
        Ok(())
    }

    async fn finish(&mut self, place: &Place, done: Done) -> Flow {
        match done {
            Done::Step(outputs) => self.finish_step(place, outputs),
            Done::Call(output) => self.finish_call(place, output),
            Done::Intend(job, intended) => self.finish_intend(place, &job, intended).await?,
            Done::Evidence(evidence) => self.thread.witness(evidence),
            Done::Delivery(delivered) => self.finish_delivery(place, delivered),
            Done::LookUp(looked) => Box::pin(self.finish_look_up(place, *looked)).await?,
        }
        Ok(())
    }

    fn view(&self) -> View<'_> {
        View {
            fold: self.thread.fold(),
            plans: &self.plans,
            schedule: self.thread.schedule(),
            works: &self.works,
            now: self.thread.now(),
        }
    }

    fn decide(&mut self, place: &Place, body: Body) {
        self.thread.record(place, Draft::Decision(body));
    }

    fn start(&mut self, place: &Place, task: Task) {
        self.thread.touch(place.site);
        let permit = self.permits.share(place.site);
        let host = &*self.engine.process.host;
        self.works.start(host, place, task, permit);
    }

    /// Makes the plan of the turn that this place is in, or parks the place.
    async fn make_plan(&mut self, place: &Place) {
        let fold = self.thread.fold();
        match self.engine.deploy.plan_at(fold, place.site).await {
            Ok(plan) => self.plans.0.push(plan),
            Err(error) => match fold.open_effect_at(place.site) {
                Some(effect) if effect.write_off().is_some() => self.write_off(place, &effect),
                _ => self.thread.park(place, error.to_string()),
            },
        }
    }

    fn stop_obsolete_work(&mut self, decisions: leased::Decisions) {
        // What still stands lines up again.
        self.permits.leave_lines();
        for abandoned in self.works.stop_obsolete(self.thread.fold(), decisions) {
            self.thread.witness(abandoned);
        }
    }
}
