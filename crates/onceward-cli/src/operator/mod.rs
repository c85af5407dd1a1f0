//! The operator's commands, against the store or a server.

mod answer;
mod args;
mod chat;
mod client;
mod connect;
mod export;
mod feed;
mod keyboard;
mod lists;
mod manage;
mod screen;
mod show;
mod text;
mod trace;

use std::time::Duration;

use onceward::ThreadId;
use serde_json::Value;

pub(crate) use args::Command;
use args::{Wait, With};
use client::Client;
use connect::Needs;
use screen::{Flow, Stop};

use crate::{Error, Result, Setup};

/// What a command works with.
struct Session {
    client: Client,
    json: bool,
    /// `--tenant` was given.
    names_tenant: bool,
}

impl Session {
    /// Prints a value as JSON if that was asked for, and otherwise for a person.
    fn show(&self, value: &Value, for_person: impl FnOnce(&Value) -> Flow) -> Flow {
        if self.json {
            screen::say(text::json(value))
        } else {
            for_person(value)
        }
    }
}

impl Wait {
    fn needs(&self) -> Needs {
        Needs::Write {
            runs: !self.no_wait,
            settles: false,
        }
    }

    fn needs_to_settle(&self) -> Needs {
        Needs::Write {
            runs: !self.no_wait,
            settles: true,
        }
    }
}

pub(crate) async fn run(
    command: Command,
    setup: Setup,
    tree: impl FnOnce() -> clap::Command,
) -> Result {
    match dispatch(command, setup, tree).await {
        Ok(()) | Err(Stop::PipeClosed) => Ok(()),
        Err(Stop::Error(error)) => Err(error),
    }
}

async fn dispatch(command: Command, setup: Setup, tree: impl FnOnce() -> clap::Command) -> Flow {
    use Needs::{Agents, Store};
    match command {
        Command::Chat(it) => with(setup, Agents, it.args.thread, it, chat::run).await,
        Command::Threads(it) => with(setup, Store, None, it, lists::threads).await,
        Command::Trace(it) => with(setup, Store, Some(it.args.id), it, trace::run).await,
        Command::Requests(it) => {
            with(
                setup,
                Store,
                it.args.id.map(|id| id.thread()),
                it,
                lists::requests,
            )
            .await
        }
        Command::Effects(it) => {
            with(
                setup,
                Store,
                it.args.id.map(|id| id.thread()),
                it,
                lists::effects,
            )
            .await
        }
        Command::Alarms(it) => with(setup, Store, None, it, lists::alarms).await,
        Command::Approve(it) => {
            with(
                setup,
                it.args.wait.needs(),
                Some(it.args.id.thread()),
                it,
                answer::approve,
            )
            .await
        }
        Command::Reject(it) => {
            with(
                setup,
                it.args.wait.needs(),
                Some(it.args.id.thread()),
                it,
                answer::reject,
            )
            .await
        }
        Command::Answer(it) => {
            with(
                setup,
                it.args.wait.needs_to_settle(),
                Some(it.args.id.thread()),
                it,
                answer::answer,
            )
            .await
        }
        Command::Report(it) => {
            with(
                setup,
                it.args.wait.needs_to_settle(),
                Some(it.args.id.thread()),
                it,
                manage::report,
            )
            .await
        }
        Command::Acknowledge(it) => {
            with(
                setup,
                Store,
                Some(it.args.id.thread()),
                it,
                manage::acknowledge,
            )
            .await
        }
        Command::Release(it) => {
            with(setup, Store, Some(it.args.id.thread()), it, manage::release).await
        }
        Command::Resume(it) => {
            with(
                setup,
                it.args.wait.needs(),
                Some(it.args.id),
                it,
                manage::resume,
            )
            .await
        }
        // A cancel must not wait for an MCP server to start.
        Command::Cancel(it) => with(setup, Store, Some(it.args.id), it, manage::cancel).await,
        Command::Delete(it) => with(setup, Store, it.args.id, it, manage::delete).await,
        Command::Hold(it) => with(setup, Store, None, it, manage::hold).await,
        Command::Unhold(it) => with(setup, Store, None, it, manage::unhold).await,
        Command::Status(it) => with(setup, Store, None, it, manage::status).await,
        Command::Export(it) => with(setup, Store, None, it, export::run).await,
        Command::Completions { shell } => {
            // The generator panics on a closed pipe, so it writes to memory.
            let (mut tree, mut script) = (tree(), Vec::new());
            let name = tree.get_name().to_owned();
            clap_complete::generate(shell, &mut tree, name, &mut script);
            screen::print(String::from_utf8_lossy(&script))
        }
    }
}

/// Connects, runs a command, and then lets any attempt that this process has begun come to its end.
async fn with<T: clap::Args>(
    setup: Setup,
    needs: Needs,
    thread: Option<ThreadId>,
    With { args, common }: With<T>,
    command: impl AsyncFnOnce(&Session, T) -> Flow,
) -> Flow {
    let client = connect::connect(&common, setup, needs, thread).await?;
    let session = Session {
        client,
        json: common.json,
        names_tenant: common.tenant.is_some(),
    };
    let interrupted = || {
        Error::with_code(
            130,
            "interrupted; what was recorded stands, and a worker goes on with it",
        )
    };
    let result = tokio::select! {
        result = command(&session, args) => result,
        Ok(()) = tokio::signal::ctrl_c() => Err(interrupted().into()),
    };
    if let Client::Store { catalog, .. } = &session.client {
        let second_interrupt = async {
            tokio::time::sleep(Duration::from_millis(200)).await;
            let _spinner =
                screen::progress("Waiting for attempts in flight; Ctrl-C leaves them in doubt");
            tokio::signal::ctrl_c().await
        };
        tokio::select! {
            () = catalog.shutdown() => {}
            Ok(()) = second_interrupt => {}
        }
    }
    result
}
