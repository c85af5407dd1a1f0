//! Carries a command from its check, through its commit, to the end of the run that follows.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::agent::Plan;
use super::command::Command;
use super::journal::{Journal, Terms};
use super::leases::Busy;
use super::runner::{Runner, Start};
use super::{Catalog, Error, Run, index};
use crate::store::{Epoch, Lease, Refusal};
use crate::trace::State;

/// The caller who waits, until they have had their reply.
#[derive(Default)]
pub(super) struct Caller(Option<oneshot::Sender<Result<Journal, Error>>>);

impl Caller {
    pub(super) fn reply(&mut self, reply: impl FnOnce() -> Result<Journal, Error>) {
        if let Some(sender) = self.0.take() {
            let _ = sender.send(reply());
        }
    }

    fn is_waiting(&self) -> bool {
        self.0.as_ref().is_some_and(|sender| !sender.is_closed())
    }
}

/// It all happens in a task of its own, so that a caller who leaves stops nothing.
pub(super) fn execute(
    catalog: Catalog,
    journal: Journal,
    command: Command,
) -> BoxFuture<'static, Result<Journal, Error>> {
    let (sender, reply) = oneshot::channel();
    let busy = Busy::new(&catalog.shared);
    catalog.clone().spawn(async move {
        let _busy = busy;
        let mut caller = Caller(Some(sender));
        let result = drive(&catalog, journal, command, &mut caller).await;
        caller.reply(|| result);
    });
    Box::pin(async { reply.await.unwrap_or(Err(Error::Stopped)) })
}

async fn drive(
    catalog: &Catalog,
    mut journal: Journal,
    command: Command,
    caller: &mut Caller,
) -> Result<Journal, Error> {
    let Written {
        mut epoch,
        mut plan,
    } = write(catalog, &mut journal, &command).await?;
    if catalog.run != Run::Wait {
        caller.reply(|| Ok(journal.clone()));
    }
    let mut resumes = command.resumes();
    loop {
        if let Some(epoch) = epoch {
            let start = Start {
                epoch,
                plan: plan.take(),
                resumes,
            };
            if Runner::new(catalog, &mut journal, caller, start)
                .run()
                .await?
            {
                return Ok(journal);
            }
        }
        match follow(catalog, &mut journal, caller).await? {
            Followed::Stopped => return Ok(journal),
            Followed::Taken {
                epoch: taken,
                abandoned,
            } => (epoch, resumes) = (Some(taken), abandoned),
        }
    }
}

struct Written {
    /// Set if this process is to run the thread.
    epoch: Option<Epoch>,
    plan: Option<Plan>,
}

fn may_run(catalog: &Catalog, journal: &Journal) -> bool {
    catalog.run != Run::Queue
        && !catalog.shared.leases.is_draining()
        && catalog.entry(&journal.fold.opened().agent).is_ok()
}

async fn write(
    catalog: &Catalog,
    journal: &mut Journal,
    command: &Command,
) -> Result<Written, Error> {
    let is_new = journal.saved == 0;
    let mut is_fresh = is_new;
    loop {
        // A handle's copy may be old. The store vouches for it when it takes the append, but not for a refusal.
        let checked = match command.check(catalog, journal).await {
            Ok(checked) if is_fresh || !checked.events.is_empty() => checked,
            Err(error) if is_fresh => return Err(error),
            _ => {
                journal.catch_up(catalog).await?;
                is_fresh = true;
                continue;
            }
        };
        checked
            .events
            .into_iter()
            .for_each(|event| journal.push(event));
        let (mut head, now) = (index::head(&journal.fold, |_, time| time), journal.now());
        if command.resumes() && journal.fold.waits().iter().any(|(_, wait)| wait.resumable) {
            head.wake_at = Some(now);
        }
        let is_due = head.wake_at.is_some_and(|time| time <= now);
        let epoch = (is_due && may_run(catalog, journal)).then(|| catalog.shared.host.random());
        let written = |holds: bool| Written {
            epoch: epoch.filter(|_| holds),
            plan: checked.plan,
        };
        // Nobody else can know of this thread, and nobody has been told of it: its first steps share the commit.
        let is_private = is_new && journal.fold.opened().name.is_none() && catalog.once.is_none();
        if is_private && catalog.run == Run::Wait && epoch.is_some() {
            return Ok(written(true));
        }
        if journal.unsaved() == 0 && (journal.is_held() || !is_due) {
            return Ok(written(false));
        }
        let lease = epoch.map_or(Lease::Outside, |epoch| {
            Lease::Take(epoch, catalog.config.lease)
        });
        match journal
            .commit(
                catalog,
                Terms {
                    lease,
                    head,
                    not_after: checked.not_after,
                },
            )
            .await
        {
            Ok(holds) => return Ok(written(holds)),
            Err(Refusal::Error(error)) => return Err(error.into()),
            Err(_) if is_new => return opened_before(catalog, journal, command).await,
            Err(_) => drop(journal.catch_up(catalog).await?),
        }
        is_fresh = true;
    }
}

/// The id of a new thread is taken, by its name or by the caller's idempotency key.
async fn opened_before(
    catalog: &Catalog,
    journal: &mut Journal,
    command: &Command,
) -> Result<Written, Error> {
    let wanted = journal.fold.opened().clone();
    journal.catch_up(catalog).await?;
    let is_repeat = matches!(command, Command::Open)
        || command.is_repeat(catalog, &journal.fold, &wanted.owner)?;
    match wanted.name {
        _ if is_repeat && wanted.agent == journal.fold.opened().agent => Ok(Written {
            epoch: None,
            plan: None,
        }),
        Some(_) if !is_repeat => Err(Error::NameTaken),
        _ => Err(Error::KeyReused),
    }
}

enum Followed {
    Stopped,
    Taken { epoch: Epoch, abandoned: bool },
}

/// Waits while another holder runs the thread, and takes it if that one lets go of it or dies.
async fn follow(
    catalog: &Catalog,
    journal: &mut Journal,
    caller: &Caller,
) -> Result<Followed, Error> {
    let mut pause = Duration::from_millis(5);
    while caller.is_waiting() && may_run(catalog, journal) {
        let abandoned = journal.held_until.is_some();
        if journal.is_held() {
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(200));
        } else if abandoned || journal.fold.state() == State::Running {
            let (epoch, head) = (
                catalog.shared.host.random(),
                index::head(&journal.fold, |_, time| time),
            );
            match journal
                .commit(
                    catalog,
                    Terms {
                        lease: Lease::Take(epoch, catalog.config.lease),
                        head,
                        not_after: None,
                    },
                )
                .await
            {
                Ok(true) => return Ok(Followed::Taken { epoch, abandoned }),
                Err(Refusal::Error(error)) => return Err(error.into()),
                Ok(false) | Err(_) => {}
            }
        } else {
            break;
        }
        journal.catch_up(catalog).await?;
    }
    Ok(Followed::Stopped)
}
