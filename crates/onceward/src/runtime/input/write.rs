//! Records a command, and takes the thread's lease with it if this process is to run the thread.

use super::checked::Checked;
use super::command::Command;
use crate::runtime::deploy::Plan;
use crate::runtime::engine::Access;
use crate::runtime::error::Error;
use crate::runtime::journal::{Journal, Terms, index};
use crate::runtime::options::Run;
use crate::store::{Epoch, Head, Lease, Refusal};
use crate::submission::is_action_thread;

#[derive(Default)]
pub(crate) struct Written {
    /// Set if this process is to run the thread.
    pub(crate) epoch: Option<Epoch>,
    /// The plan of the turn that the command opened.
    pub(crate) plan: Option<Plan>,
}

pub(crate) fn may_run(access: &Access, journal: &Journal) -> bool {
    access.run != Run::Queue
        && !access.process().drain.has_begun()
        && access.deploy().agent(journal.fold.agent()).is_ok()
}

pub(crate) async fn write(
    access: &Access,
    journal: &mut Journal,
    command: &Command,
) -> Result<Written, Error> {
    let process = access.process();
    let mut is_fresh = journal.is_new();
    loop {
        // A handle's copy may be old. The store vouches for it when it takes the append, but not for a refusal.
        let Checked {
            events,
            not_after,
            plan,
        } = match command.check(access, journal).await {
            Ok(checked) if is_fresh || !checked.events.is_empty() => checked,
            Err(error) if is_fresh => return Err(error),
            _ => {
                journal.catch_up(process).await?;
                is_fresh = true;
                continue;
            }
        };
        for event in events {
            journal.push(event);
        }
        let head = head_after(command, journal);
        let is_due = head.wake_at.is_some_and(|time| time <= journal.now());
        let epoch = (is_due && may_run(access, journal)).then(|| process.random());
        if epoch.is_some() && may_share_first_commit(access, journal) {
            return Ok(Written { epoch, plan });
        }
        if journal.unsaved() == 0 && (journal.is_leased() || !is_due) {
            return Ok(Written { epoch: None, plan });
        }
        let lease = match epoch {
            Some(epoch) => Lease::Take(epoch, access.deploy().lease),
            None => Lease::Outside,
        };
        let terms = Terms {
            lease,
            head,
            not_after,
        };
        match journal
            .commit(process, &access.deploy().watchers, terms)
            .await
        {
            Ok(appended) => {
                let epoch = epoch.filter(|_| appended.has_lease);
                return Ok(Written { epoch, plan });
            }
            Err(Refusal::Error(error)) => return Err(error.into()),
            Err(_)
                if journal.is_new()
                    && !matches!(command, Command::Submit(_) | Command::StartChild { .. }) =>
            {
                return opened_before(access, journal, command).await;
            }
            Err(_) => {
                journal.catch_up(process).await?;
                is_fresh = true;
            }
        }
    }
}

fn head_after(command: &Command, journal: &Journal) -> Head {
    let mut head = index::head(&journal.fold);
    if command.resumes() && journal.fold.waits().iter().any(|(_, wait)| wait.resumable) {
        head.wake_at = Some(journal.now());
    }
    head
}

/// Nobody else can know of this thread, and nobody is told of it before the run has committed.
fn may_share_first_commit(access: &Access, journal: &Journal) -> bool {
    let fold = &journal.fold;
    let has_random_id =
        fold.opened().name.is_none() && access.once.is_none() && !is_action_thread(fold);
    journal.is_new() && has_random_id && access.run == Run::Wait
}

/// The id of a new thread is taken, by its name or by the caller's idempotency key.
async fn opened_before(
    access: &Access,
    journal: &mut Journal,
    command: &Command,
) -> Result<Written, Error> {
    let wanted = journal.fold.opened().clone();
    journal.catch_up(access.process()).await?;
    let is_repeat = matches!(command, Command::Open)
        || command.is_repeat(access, &journal.fold, &wanted.owner)?;
    if is_repeat && wanted.agent == journal.fold.opened().agent {
        Ok(Written::default())
    } else if !is_repeat && wanted.name.is_some() {
        Err(Error::NameTaken)
    } else {
        Err(Error::KeyReused)
    }
}
