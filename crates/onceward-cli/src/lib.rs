//! The `onceward` command as a library: [`run`] gives a Rust program the same commands and server for
//! its own agents.

mod commands;
mod config;
mod demo;
mod error;
#[cfg(doctest)]
#[doc = include_str!("../../../docs/tutorials/6-serving.md")]
mod manual {}
mod operator;
mod setup;
mod signals;
mod stdout;

use std::env::args_os;
use std::ffi::OsString;
use std::process::ExitCode;

use onceward::{Catalog, StepError};

use error::{Error, Result};
use setup::{AddAgents, Setup};
#[cfg(feature = "unstable-internals")]
#[doc(hidden)]
pub use {
    commands::import::import_text,
    config::template::render_url,
    config::tools::{read_events, read_reply},
};

/// Reads the command line and runs its command, with the agents that `add_agents` puts in the catalog.
///
/// The catalog that it gets has the store, the settings and any agents of the config file. With no
/// file, the store is `sqlite://onceward.db`. Commands that run no agent do not call it.
///
/// ```no_run
/// use onceward::{Context, Graph};
///
/// #[tokio::main]
/// async fn main() -> std::process::ExitCode {
///     let hello = Graph::starting_at("greet").node("greet", async |_: Context| Ok("Hello."));
///     onceward_cli::run(async |catalog| Ok(catalog.agent("hello", hello))).await
/// }
/// ```
pub async fn run(
    add_agents: impl AsyncFnOnce(Catalog) -> Result<Catalog, StepError> + 'static,
) -> ExitCode {
    let add_agents: AddAgents = Box::new(|catalog| Box::pin(add_agents(catalog)));
    commands::run(args_os(), Some(add_agents), None)
        .await
        .into()
}

/// The `onceward` binary: as [`run`], with the config file's agents alone.
#[doc(hidden)]
pub async fn run_file() -> ExitCode {
    commands::run(args_os(), None, None).await.into()
}

/// What the Python package loads for `--app`. Outside the compatibility promise.
#[doc(hidden)]
pub struct App {
    store: String,
    add_agents: AddAgents,
}

impl App {
    pub fn new(
        store: String,
        add_agents: impl AsyncFnOnce(Catalog) -> Result<Catalog, StepError> + 'static,
    ) -> Self {
        Self {
            store,
            add_agents: Box::new(|catalog| Box::pin(add_agents(catalog))),
        }
    }
}

/// The Python package's command. It gives the exit code. Outside the compatibility promise.
#[doc(hidden)]
pub async fn run_app(args: Vec<OsString>, app: Option<App>) -> u8 {
    match app {
        Some(app) => commands::run(args, Some(app.add_agents), Some(app.store)).await,
        None => commands::run(args, None, None).await,
    }
}
