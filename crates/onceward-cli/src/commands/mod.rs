//! The command tree.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::setup::AddAgents;
use crate::{Result, Setup, demo, operator};

/// Runs AI agents that take actions nobody can take back.
#[derive(Parser)]
#[command(name = "onceward", version)]
struct Cli {
    /// The config file [default: onceward.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the billing agent, a sandbox bank and the console. Needs no key, file or service
    Demo(demo::Args),
    /// Create or update the store's tables
    Migrate,
    #[command(flatten)]
    Operator(operator::Command),
}

pub(crate) async fn run(add_agents: Option<AddAgents>) -> ExitCode {
    let Cli { config, command } = Cli::parse();
    match dispatch(command, Setup { file: config, add_agents }).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            error.exit_code()
        }
    }
}

async fn dispatch(command: Command, setup: Setup) -> Result {
    match command {
        Command::Demo(args) => demo::run(args).await,
        Command::Migrate => setup.store().await.map(drop),
        Command::Operator(command) => operator::run(command, setup).await,
    }
}
