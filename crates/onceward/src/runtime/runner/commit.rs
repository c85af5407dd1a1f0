//! The holder's commits, and what it does when it is stale or has lost the thread.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;

use super::work::Done;
use super::{Flow, Halt, Runner};
use crate::effect::report::Ended;
use crate::effect::{Ending, OnCancel};
use crate::runtime::command::Command;
use crate::runtime::journal::Terms;
use crate::runtime::{Catalog, Error, Run, drive, index};
use crate::store::{Lease, Refusal, StoreError};
use crate::trace::{AttemptEnd, Body, Cancelled, EffectId, EffectResult, Timestamp};

/// Why the store turned an intent away.
pub(super) enum Denied {
    Hold,
    KeyTaken,
}

impl Runner<'_> {
    pub(super) async fn save(&mut self) -> Flow {
        if self.journal.unsaved() > 0 {
            self.commit(false, None).await?;
        }
        Ok(())
    }

    pub(super) async fn release(&mut self) -> Flow {
        self.commit(true, None).await.map(drop)
    }

    /// Commits the unsaved events, of which the last is an intent. If that is denied, it is dropped.
    pub(super) async fn save_intent(
        &mut self,
        not_after: Option<Timestamp>,
    ) -> Flow<Option<Denied>> {
        let denied = self.commit(false, not_after).await?;
        if denied.is_some() {
            self.take_back(self.fold().trace.len() - 1);
        }
        Ok(denied)
    }

    /// Drops the unsaved events from `len` on, and stays at the current step.
    pub(super) fn take_back(&mut self, len: u64) {
        let (step, at) = (self.fold().step, self.fold().at.clone());
        self.journal.truncate(len);
        self.results.retain(|seq| *seq < len);
        if self.fold().step != step {
            self.journal.fold.move_to(step, at);
        }
    }

    async fn commit(
        &mut self,
        release: bool,
        not_after: Option<Timestamp>,
    ) -> Flow<Option<Denied>> {
        let lease = match (self.journal.saved, release) {
            (0, true) => Lease::Outside,
            (0, false) => Lease::Take(self.epoch, self.catalog.config.lease),
            (_, true) => Lease::Release(self.epoch),
            (_, false) => Lease::Keep(self.epoch),
        };
        let terms = Terms {
            lease,
            head: index::head(self.fold(), |site, time| self.snooze_end(site, time)),
            not_after,
        };
        loop {
            match self.journal.commit(self.catalog, terms).await {
                Ok(holds) => {
                    self.results.clear();
                    self.endings.clear();
                    // An intent whose commit was read back is ours to send even if the lease has gone since.
                    self.registration
                        .signal
                        .lost
                        .fetch_or(!holds && !release, SeqCst);
                    return Ok(None);
                }
                Err(Refusal::Hold) => return Ok(Some(Denied::Hold)),
                Err(Refusal::KeyTaken) => return Ok(Some(Denied::KeyTaken)),
                Err(Refusal::Stale | Refusal::Late) => return Err(self.catch_up().await),
                Err(Refusal::LeaseLost) => return Err(Halt::Lost),
                Err(Refusal::Missing) => return Err(Halt::Failed(Error::UnknownThread)),
                Err(Refusal::Error(error)) => self.outlast(error)?,
            }
        }
    }

    /// A fault of the store has lasted. The caller is told, and the runner keeps its results and tries on.
    pub(super) fn outlast(&mut self, error: StoreError) -> Flow {
        if !error.is_transient()
            || self.journal.saved == 0
            || self.catalog.shared.leases.is_draining()
        {
            return Err(Halt::Failed(error.into()));
        }
        tracing::warn!(%error, "the store is unreachable; nothing is sent until it is back");
        self.caller.reply(|| Err(error.into()));
        Ok(())
    }

    /// Reads the outside input, keeps the results of work, and drops all decisions.
    pub(super) async fn catch_up(&mut self) -> Halt {
        let before = (
            self.fold().site(),
            self.fold().at.clone(),
            self.journal.saved,
        );
        let unsaved = loop {
            match self.journal.catch_up(self.catalog).await {
                Ok(unsaved) => break unsaved,
                Err(Error::Store(error)) => match self.outlast(error) {
                    Ok(()) => {}
                    Err(halt) => return halt,
                },
                Err(error) => return Halt::Failed(error),
            }
        };
        let (results, mut undecided) = (std::mem::take(&mut self.results), false);
        for mut event in unsaved {
            // A step's result may rest on an unsaved decision before it. A call's never does.
            let stands = match &event.body {
                Body::ToolOutput(_) if event.call.is_some() => true,
                _ => !self.fold().is_over(event.site()) && (event.call.is_some() || !undecided),
            };
            if stands && results.contains(&event.seq) {
                event.route = event.route.filter(|_| !undecided);
                self.results.push(self.fold().trace.len());
                self.journal.push(event);
            } else {
                self.resumed.remove(&event.site());
                undecided = true;
            }
        }
        let (site, at, saved) = before;
        if !undecided && !self.fold().is_over(site) && self.fold().step != site.step {
            self.journal.fold.move_to(site.step, at);
        }
        self.snoozed.clear();
        if self
            .fold()
            .trace
            .since(saved)
            .any(|event| event.get::<Cancelled>().is_some())
        {
            (self.resumes, self.resumed) = (true, BTreeSet::new());
        }
        std::mem::take(&mut self.endings)
            .into_iter()
            .for_each(|ended| self.finish_attempt(ended));
        self.stop_obsolete_work(undecided);
        Halt::CaughtUp
    }

    fn stop_obsolete_work(&mut self, undecided: bool) {
        let fold = &self.journal.fold;
        let abandoned = self.works.stop_unless(|site, work| match work.attempt {
            Some(attempt) => {
                work.is_done() || !fold.is_over(site) || attempt.on_cancel == OnCancel::Finish
            }
            None if fold.open_effect_at(site).is_some() => true,
            None => {
                let is_current = !fold.is_over(site) && site.step == fold.step;
                let is_settled = fold
                    .events_at(site)
                    .any(|event| event.get::<EffectResult>().is_some());
                is_current && !is_settled && (site.call.is_some() || !undecided)
            }
        });
        for attempt in abandoned {
            let ending = Ending::new(
                AttemptEnd::Unknown,
                "it was abandoned when the turn was cancelled",
            );
            self.finish_attempt(Ended {
                effect: attempt.effect,
                attempt: attempt.number,
                ending,
            });
        }
    }

    /// The thread is not ours any more. Attempts in flight still run to their end, and are reported.
    pub(super) async fn hand_over(mut self, halt: Halt) -> Result<(), Error> {
        self.registration.signal.lost.store(true, SeqCst);
        self.works.stop_unless(|_, work| work.attempt.is_some());
        self.journal.abandon();
        loop {
            for ended in std::mem::take(&mut self.endings) {
                self.report_late(ended).await;
            }
            if self.works.is_empty() {
                break;
            }
            self.works.wait().await;
            if let Some((_, Done::Attempt(ended))) = self.works.take_done() {
                self.endings.push(ended);
            }
        }
        match halt {
            Halt::Failed(error) => Err(error),
            _ => self.journal.catch_up(self.catalog).await.map(drop),
        }
    }

    async fn report_late(&mut self, ended: Ended) {
        let catalog = Catalog {
            user: None,
            once: None,
            run: Run::Background,
            ..self.catalog.clone()
        };
        loop {
            match drive::execute(
                catalog.clone(),
                self.journal.clone(),
                Command::Late(ended.clone()),
            )
            .await
            {
                Ok(_) => return,
                Err(Error::Store(error))
                    if error.is_transient() && !catalog.shared.leases.is_draining() => {}
                Err(error) => {
                    let effect = EffectId::new(self.fold().thread, ended.effect);
                    return tracing::error!(%effect, end = %ended.ending.end, %error, "the end of an attempt could not be recorded");
                }
            }
        }
    }
}
