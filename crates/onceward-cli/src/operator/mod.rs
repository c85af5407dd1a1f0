//! The operator's commands, against the store or a server.

mod actions;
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
mod needs;
mod screen;
mod session;
mod settle;
mod show;
pub(crate) mod text;
mod trace;
mod usage;

use std::time::Duration;

use args::With;
pub(crate) use args::{Command, time};
use client::Client;
use needs::Job;
use screen::{Flow, Stop};
use session::Session;

use crate::{Error, Result, Setup};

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
    match command {
        Command::Chat(given) => with(setup, given, chat::run).await,
        Command::Tools(given) => with(setup, given, actions::tools).await,
        Command::Submit(given) => with(setup, given, actions::submit).await,
        Command::Actions(given) => with(setup, given, actions::actions).await,
        Command::Retry(given) => with(setup, given, actions::retry).await,
        Command::Threads(given) => with(setup, given, lists::threads).await,
        Command::Trace(given) => with(setup, given, trace::run).await,
        Command::Requests(given) => with(setup, given, lists::requests).await,
        Command::Effects(given) => with(setup, given, lists::effects).await,
        Command::Budgets(given) => with(setup, given, lists::budgets).await,
        Command::Alarms(given) => with(setup, given, lists::alarms).await,
        Command::Approve(given) => with(setup, given, answer::approve).await,
        Command::Reject(given) => with(setup, given, answer::reject).await,
        Command::Answer(given) => with(setup, given, answer::answer).await,
        Command::Report(given) => with(setup, given, manage::report).await,
        Command::Settle(given) => with(setup, given, settle::run).await,
        Command::Acknowledge(given) => with(setup, given, manage::acknowledge).await,
        Command::Release(given) => with(setup, given, manage::release).await,
        Command::Undo(given) => with(setup, given, manage::undo).await,
        Command::Resume(given) => with(setup, given, manage::resume).await,
        Command::Cancel(given) => with(setup, given, manage::cancel).await,
        Command::Delete(given) => with(setup, given, manage::delete).await,
        Command::Hold(given) => with(setup, given, manage::hold).await,
        Command::Unhold(given) => with(setup, given, manage::unhold).await,
        Command::Status(given) => with(setup, given, manage::status).await,
        Command::Export(given) => with(setup, given, export::run).await,
        Command::Completions { shell } => {
            // The generator panics on a closed pipe, so it writes to memory.
            let mut tree = tree();
            let mut script = Vec::new();
            let name = tree.get_name().to_owned();
            clap_complete::generate(shell, &mut tree, name, &mut script);
            screen::print(String::from_utf8_lossy(&script))
        }
    }
}

/// Connects, runs a command, and then lets any attempt that this process has begun come to its end.
async fn with<T: clap::Args + Job>(
    setup: Setup,
    With { args, common }: With<T>,
    command: impl AsyncFnOnce(&Session, T) -> Flow,
) -> Flow {
    let client = connect::connect(&common, setup, args.needs(), args.thread()).await?;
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
