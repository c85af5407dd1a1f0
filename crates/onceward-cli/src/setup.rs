//! From the command line's `--config` to a catalog.

use std::path::PathBuf;

use futures_util::future::LocalBoxFuture;
use onceward::{Catalog, StepError};

use crate::{Error, Result};

/// A Rust program's own agents.
pub(crate) type AddAgents = Box<dyn FnOnce(Catalog) -> LocalBoxFuture<'static, Result<Catalog, StepError>>>;

/// What a command can ask for. Nothing is read until it does.
pub(crate) struct Setup {
    pub(crate) file: Option<PathBuf>,
    pub(crate) add_agents: Option<AddAgents>,
}

impl Setup {
    /// A catalog with no agents, for commands that only read or hold. It needs no variable but the store's.
    pub(crate) async fn store(&self) -> Result<Catalog> {
        match &self.file {
            Some(file) => Err(Error::usage(format!("{} cannot be read by this build", file.display()))),
            None => Ok(Catalog::open("sqlite://onceward.db").await?),
        }
    }

    /// The whole catalog, for commands that write to a thread or run one.
    pub(crate) async fn catalog(self) -> Result<Catalog> {
        let catalog = self.store().await?;
        match self.add_agents {
            Some(add) => add(catalog).await.map_err(Error::failed),
            None => Ok(catalog),
        }
    }
}
