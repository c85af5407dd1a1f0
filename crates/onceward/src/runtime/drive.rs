//! From a command, or from a lease, to the end of the run that follows.

use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::engine::{Access, Engine};
use super::error::Error;
use super::input::{self, Command, Written};
use super::journal::{Journal, Terms, index};
use super::options::Run;
use super::runner::{Caller, Exit, Permits, Post, Runner, Start};
use crate::effect::report::Evidence;
use crate::runtime::process::patiently;
use crate::store::{Epoch, Lease, Refusal};
use crate::trace::{EffectId, Fold, State, ThreadId};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
const CHILDREN_AT_ONCE: usize = 64;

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
    if journal.fold.has_news_for_parent() {
        // So that whoever reads the root after this reply sees the change. The outbox makes up for a failure.
        let _ = Post::new(&access.engine, execute)
            .tell_parent(&journal.stored.fold)
            .await;
    }
    if access.run != Run::Wait {
        caller.reply(|| Ok(journal.clone()));
    }
    let mut start = epoch.map(|epoch| Start {
        plan,
        ..Start::new(epoch, command.resumes())
    });
    drop(command);
    loop {
        if let Some(start) = start
            && run(&access.engine, &mut journal, caller, start).await? == RunEnd::NothingDue
            && !journal.fold.awaits_children()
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
    mut start: Start,
) -> Result<RunEnd, Error> {
    let mut leftovers = loop {
        match Runner::new(engine, journal, caller, start, execute)
            .run()
            .await
        {
            Exit::Halted(leftovers) => break leftovers,
            Exit::NothingDue {
                tickets,
                was_held_back,
            } => {
                wait_in_line(engine, journal.fold.thread, tickets);
                match retake_after_hold(engine, journal, was_held_back).await {
                    Some(epoch) => start = Start::new(epoch, true),
                    None => return Ok(RunEnd::NothingDue),
                }
            }
        }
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

/// Lifting a hold wakes only the threads that have no lease. So one that had, looks once more.
async fn retake_after_hold(
    engine: &Engine,
    journal: &mut Journal,
    was_held_back: bool,
) -> Option<Epoch> {
    if !was_held_back || engine.process.drain.has_begun() || !index::head(&journal.fold).on_hold {
        return None;
    }
    let holds = patiently(|| engine.process.backend().holds()).await.ok()?;
    let own = &journal.fold.opened().tenant;
    if holds
        .iter()
        .any(|hold| hold.tenant.as_ref().is_none_or(|tenant| tenant == own))
    {
        return None;
    }
    take_lease(engine, journal).await.ok()?
}

/// All that stays of the thread meanwhile is its tickets.
fn wait_in_line(engine: &Engine, thread: ThreadId, mut permits: Permits) {
    if !permits.has_tickets() {
        return;
    }
    let (process, engine) = (&engine.process, engine.clone());
    process.spawn(async move {
        while permits.has_tickets() && !permits.has_permit() {
            tokio::select! {
                biased;
                () = engine.process.drain.begun() => return,
                _ = permits.next_turn() => {}
            }
        }
        if permits.has_permit() {
            // If this fails, a worker comes back to the thread.
            let _ = run_with(engine, thread, permits).await;
        }
    });
}

fn run_with(
    engine: Engine,
    thread: ThreadId,
    permits: Permits,
) -> BoxFuture<'static, Result<(), Error>> {
    Box::pin(async move {
        let _busy = engine.process.drain.busy();
        let mut journal = Journal::read(&engine.process, thread).await?;
        if !journal.is_leased()
            && !engine.process.drain.has_begun()
            && let Some(epoch) = take_lease(&engine, &mut journal).await?
        {
            let start = Start {
                permits,
                ..Start::new(epoch, false)
            };
            run(&engine, &mut journal, &mut Caller::default(), start).await?;
        }
        Ok(())
    })
}

/// Gives a command to all below a thread that its current turn has started, from the bottom up.
pub(super) fn for_descendants<'a>(
    access: &'a Access,
    fold: &'a Fold,
    command: fn() -> Command,
) -> BoxFuture<'a, ()> {
    let mut children = fold.children();
    children.retain(|child| !child.start().background && child.event().turn == fold.trace.turn());
    let children: Vec<_> = children.iter().map(|child| child.start().thread).collect();
    Box::pin(stream::iter(children).for_each_concurrent(
        CHILDREN_AT_ONCE,
        move |child| async move {
            // One that cannot be read is not started yet, or is left to a worker.
            if let Ok(journal) = Journal::read(access.process(), child).await {
                for_descendants(access, &journal.fold, command).await;
                let _ = execute(access.clone(), journal, command()).await;
            }
        },
    ))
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

/// Waits while another worker runs the thread or its children, and takes it if that one lets go of it or
/// dies. It gives `None` once the thread has stopped, or the caller has left.
async fn follow(
    access: &Access,
    journal: &mut Journal,
    caller: &Caller,
) -> Result<Option<Start>, Error> {
    if !caller.is_waiting() {
        return Ok(None);
    }
    let process = access.process();
    let mut watcher = process.recent.watch(journal.fold.thread);
    let mut pause = FIRST_PAUSE;
    let mut changed = Instant::now();
    while caller.is_waiting() && input::may_run(access, journal) {
        let was_abandoned = journal.stored.leased_until.is_some();
        if !was_abandoned && journal.fold.state() != State::Running {
            break;
        }
        let is_due = journal
            .fold
            .wake_at()
            .is_some_and(|time| time <= journal.now());
        let is_up_to_children = journal.fold.awaits_children() && !was_abandoned && !is_due;
        if !journal.is_leased() && !is_up_to_children {
            if let Some(epoch) = take_lease(&access.engine, journal).await? {
                return Ok(Some(Start::new(epoch, was_abandoned)));
            }
        } else if let Ok(followed) =
            tokio::time::timeout(pause, journal.follow(process, &mut watcher)).await
        {
            followed?;
            changed = Instant::now();
            continue;
        } else if is_up_to_children && changed.elapsed() > access.deploy().lease {
            // With no worker, nobody else would take over a child whose process has died.
            let background = Access::new(access.engine.clone(), Run::Background);
            for_descendants(&background, &journal.fold, || Command::Open).await;
            changed = Instant::now();
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
        journal.catch_up(process).await?;
    }
    Ok(None)
}

async fn take_lease(engine: &Engine, journal: &mut Journal) -> Result<Option<Epoch>, Error> {
    let Engine { process, deploy } = engine;
    let epoch = process.random();
    let terms = Terms {
        lease: Lease::Take(epoch, deploy.lease),
        head: index::head(&journal.fold),
        not_after: None,
    };
    match journal.commit(process, &deploy.watchers, terms).await {
        Ok(appended) => Ok(appended.has_lease.then_some(epoch)),
        Err(Refusal::Error(error)) => Err(error.into()),
        Err(_) => Ok(None),
    }
}
