//! From the command line's `--config` to a catalog and its server.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use futures_util::future::LocalBoxFuture;
use onceward::{Catalog, Model, StepError, Store};
use onceward_server::{Server, Webhook};

use crate::config::source::{File, Variables};
use crate::config::{self, Agents, Serving, SignIn};
use crate::{Error, Result};

const DEFAULT_FILE: &str = "onceward.toml";

/// A Rust program's own agents.
pub(crate) type AddAgents =
    Box<dyn FnOnce(Catalog) -> LocalBoxFuture<'static, Result<Catalog, StepError>>>;

/// What a command can ask for. Nothing is read until it does.
pub(crate) struct Setup {
    pub(crate) file: Option<PathBuf>,
    pub(crate) add_agents: Option<AddAgents>,
}

/// All that the config file and the program describe.
pub(crate) struct Loaded {
    pub(crate) server: Server,
    pub(crate) listen: SocketAddr,
    pub(crate) has_auth: bool,
    pub(crate) models: Vec<Model>,
    pub(crate) warnings: Vec<String>,
}

impl Setup {
    /// A catalog with no agents, for commands that only read or hold. It needs no variable but the store's.
    pub(crate) async fn store(&self) -> Result<Catalog> {
        Ok(Catalog::open(&config::store_url(&self.read()?)?).await?)
    }

    /// The file's webhooks alone, for a write that needs no agent but may have to be told of.
    pub(crate) fn webhooks(&self) -> Result<Vec<Webhook>> {
        self.read()?
            .root()
            .items_of("notify")?
            .iter()
            .map(config::webhook)
            .collect()
    }

    /// The file is checked before the store is touched. Without `connects`, neither the store nor an MCP
    /// server is.
    pub(crate) async fn load(self, sign_in: SignIn, connects: bool) -> Result<Loaded> {
        let file = self.read()?;
        let (url, root) = (config::store_url(&file)?, file.root());
        let serving = Serving::read(&root, sign_in).await?;
        let agents = Agents::read(&root, connects).await?;
        let store = if connects {
            Store::open(&url).await?
        } else {
            Store::memory()
        };
        let mut catalog = agents.add_to(config::configure(&root, Catalog::new(store))?);
        if let Some(add) = self.add_agents {
            catalog = add(catalog).await.map_err(Error::failed)?;
        }
        let (
            server,
            Agents {
                models, warnings, ..
            },
        ) = (serving.server(catalog)?, agents);
        Ok(Loaded {
            server,
            listen: serving.listen,
            has_auth: serving.has_auth,
            models,
            warnings,
        })
    }

    /// A program with agents of its own needs no file.
    fn read(&self) -> Result<File> {
        match &self.file {
            Some(path) => File::read(path),
            None if self.add_agents.is_some() && !Path::new(DEFAULT_FILE).exists() => File::parse(
                DEFAULT_FILE,
                "",
                std::env::current_dir()?,
                Variables::from_environment(),
            ),
            None => File::read(Path::new(DEFAULT_FILE)),
        }
    }
}
