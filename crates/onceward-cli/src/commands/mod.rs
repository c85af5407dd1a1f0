//! The command tree.

mod check;
mod check_models;
mod copy;
pub(crate) mod import;
mod init;
pub(crate) mod logs;
mod mcp;
#[cfg(feature = "otlp")]
mod otlp;
mod sandbox;
mod serve;
mod store_warnings;
mod trying;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand};
use onceward::store::FORMAT;

use crate::config::SignIn;
use crate::setup::AddAgents;
use crate::stdout::announce;
use crate::{Error, Result, Setup, demo, operator};

/// Runs AI agents that take actions nobody can take back.
#[derive(Parser)]
#[command(name = "onceward", version)]
struct Cli {
    /// The config file [default: onceward.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A Python catalog, whose store, tools and agents are used. Needs the Python package's command
    #[arg(long, global = true, value_name = "MODULE:NAME")]
    app: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the billing agent, a sandbox bank and the console. Needs no key, file or service
    Demo(demo::Args),
    /// Write a starter config
    Init(init::Args),
    /// Write tools for the operations of an API
    #[command(subcommand)]
    Import(import::Command),
    /// Run a stand-in shop and bank, for the starter of `init --no-model`
    Sandbox(sandbox::Args),
    /// Check the config, reach the store and the models, and print each effect's guarantee
    Check(check::Args),
    /// Run test cases against the agents and actions, and send nothing
    Test(trying::test::Args),
    /// Play stored threads against today's config, send nothing, and say what would differ
    Replay(trying::replay::Args),
    /// Serve on loopback with no sign-in, as one local user with every role
    Dev(serve::Args),
    /// Serve the API and the console, and run a worker
    Serve(serve::Args),
    /// Serve the actions by MCP on stdio, or put approvals in front of another MCP server
    Mcp(mcp::Args),
    /// Run a worker alone
    Worker,
    /// Create the store, or bring it to this release's format. Older releases can then no longer use it
    Migrate,
    /// Move a stopped store to another database, with its keys and open work
    Copy(copy::Args),
    #[command(flatten)]
    Operator(Box<operator::Command>),
}

/// It gives the exit code.
pub(crate) async fn run(
    args: impl IntoIterator<Item = OsString>,
    add_agents: Option<AddAgents>,
    app_store: Option<String>,
) -> u8 {
    let cli = Cli::parse_from(args);
    let setup = Setup {
        file: cli.config,
        add_agents,
        app_store,
    };
    let result = if cli.app.is_some() && setup.app_store.is_none() {
        Err(Error::usage(
            "this build cannot load Python. Install the Python package, and use its `onceward` command",
        ))
    } else {
        dispatch(cli.command, setup).await
    };
    match result {
        Ok(()) => 0,
        Err(error) => {
            if error.has_message() {
                eprintln!("error: {error}");
            }
            error.code()
        }
    }
}

async fn dispatch(command: Command, setup: Setup) -> Result {
    match command {
        Command::Demo(args) => demo::run(args).await,
        Command::Init(args) => init::run(args),
        Command::Import(command) => import::run(command).await,
        Command::Sandbox(args) => sandbox::run(args).await,
        Command::Check(args) => check::run(args, setup).await,
        Command::Test(args) => trying::test::run(args, setup).await,
        Command::Replay(args) => trying::replay::run(args, setup).await,
        Command::Dev(args) => serve::serve(args, setup, SignIn::Dev).await,
        Command::Serve(args) => serve::serve(args, setup, SignIn::Configured).await,
        Command::Mcp(args) => mcp::run(args, setup).await,
        Command::Worker => serve::work(setup).await,
        Command::Migrate => migrate(setup).await,
        Command::Copy(args) => copy::run(args).await,
        Command::Operator(command) => operator::run(*command, setup, Cli::command).await,
    }
}

async fn migrate(setup: Setup) -> Result {
    let _logs = logs::start(logs::Format::Text)?;
    setup.migrate().await?;
    announce(format!("The store is at format {FORMAT}."));
    Ok(())
}
