//! From a command, or from a lease, to the end of the run that follows.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::engine::{Access, Engine};
use super::error::Error;
use super::input::{self, Command, Written};
use super::journal::{Journal, Terms, index};
use super::options::Run;
use super::runner::{Caller, Exit, Runner, Start};
use crate::effect::report::Evidence;
use crate::store::{Lease, Refusal};
use crate::trace::{EffectId, State};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// It all happens in a task of its own, so that a caller who leaves stops nothing.
pub(super) fn execute(
    access: Access,
    journal: Journal,
    command: Command,
) -> BoxFuture<'static, Result<Journal, Error>> {
    let (mut caller, reply) = Caller::waiting();
    let process = access.engine.process.clone();
    let busy = process.drain.busy();
    process.spawn(async move {
        let result = drive(&access, journal, command, &mut caller).await;
        caller.reply(|| result);
        drop(busy);
    });
    Box::pin(async { reply.await.unwrap_or(Err(Error::Stopped)) })
}

async fn drive(
    access: &Access,
    mut journal: Journal,
    command: Command,
    caller: &mut Caller,
) -> Result<Journal, Error> {
    let Written { epoch, plan } = input::write(access, &mut journal, &command).await?;
    if access.run != Run::Wait {
        caller.reply(|| Ok(journal.clone()));
    }
    let resumes = command.resumes();
    let mut start = epoch.map(|epoch| Start {
        epoch,
        plan,
        resumes,
    });
    loop {
        if let Some(start) = start
            && run(&access.engine, &mut journal, caller, start).await? == RunEnd::NothingDue
        {
            return Ok(journal);
        }
        start = follow(access, &mut journal, caller).await?;
        if start.is_none() {
            return Ok(journal);
        }
    }
}

#[derive(PartialEq)]
pub(super) enum RunEnd {
    NothingDue,
    /// Another worker took the thread. The journal is up to date.
    LeaseLost,
}

/// Runs a thread whose lease this process has.
pub(super) async fn run(
    engine: &Engine,
    journal: &mut Journal,
    caller: &mut Caller,
    start: Start,
) -> Result<RunEnd, Error> {
    let mut leftovers = match Runner::new(engine, journal, caller, start).run().await {
        Exit::NothingDue => return Ok(RunEnd::NothingDue),
        Exit::Halted(leftovers) => leftovers,
    };
    while let Some(evidence) = leftovers.next().await {
        report_late(engine, journal, evidence).await;
    }
    if let Some(error) = leftovers.error.take() {
        return Err(error);
    }
    journal.catch_up(&engine.process).await?;
    Ok(RunEnd::LeaseLost)
}

async fn report_late(engine: &Engine, journal: &Journal, evidence: Evidence) {
    loop {
        let access = Access::new(engine.clone(), Run::Background);
        match execute(access, journal.clone(), Command::Late(evidence.clone())).await {
            Ok(_) => return,
            Err(Error::Store(error)) if engine.process.outlasts(&error) => {}
            Err(error) => {
                let effect = EffectId::new(journal.fold.thread, evidence.effect);
                let end = evidence.seen.end;
                tracing::error!(%effect, %end, %error, "the end of an attempt could not be recorded");
                return;
            }
        }
    }
}

/// Waits while another worker runs the thread, and takes it if that one lets go of it or dies. It gives
/// `None` once the thread has stopped, or the caller has left.
async fn follow(
    access: &Access,
    journal: &mut Journal,
    caller: &Caller,
) -> Result<Option<Start>, Error> {
    let mut pause = FIRST_PAUSE;
    while caller.is_waiting() && input::may_run(access, journal) {
        if journal.is_leased() {
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        } else if journal.leased_until.is_none() && journal.fold.state() != State::Running {
            break;
        } else if let Some(start) = take_lease(access, journal).await? {
            return Ok(Some(start));
        }
        journal.catch_up(access.process()).await?;
    }
    Ok(None)
}

async fn take_lease(access: &Access, journal: &mut Journal) -> Result<Option<Start>, Error> {
    let was_abandoned = journal.leased_until.is_some();
    let epoch = access.process().random();
    let terms = Terms {
        lease: Lease::Take(epoch, access.deploy().lease),
        head: index::head(&journal.fold),
        not_after: None,
    };
    match journal
        .commit(access.process(), &access.deploy().watchers, terms)
        .await
    {
        Ok(appended) if appended.has_lease => Ok(Some(Start {
            epoch,
            plan: None,
            resumes: was_abandoned,
        })),
        Err(Refusal::Error(error)) => Err(error.into()),
        Ok(_) | Err(_) => Ok(None),
    }
}
