//! From the command line's `--config` to a catalog and its server.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use futures_util::future::LocalBoxFuture;
use onceward::store::StoreError;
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
    /// The URL of the store that `--app` names.
    pub(crate) app_store: Option<String>,
}

/// Why a command loads the file, which decides what it may touch.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// It reaches neither the store nor an MCP server.
    CheckOffline,
    /// It goes on without a store that is due for a migration.
    Check,
    /// It refuses a store that is due for a migration, which older processes may still be using.
    Operate,
    /// It migrates the store.
    Serve,
}

/// All that the config file and the program describe.
pub(crate) struct Loaded {
    pub(crate) server: Server,
    pub(crate) has_auth: bool,
    pub(crate) models: Vec<Model>,
    pub(crate) warnings: Vec<String>,
    /// With this, the catalog's store is an empty one in memory.
    pub(crate) migration_due: Option<StoreError>,
}

impl Setup {
    /// A catalog with no agents, for commands that only read or hold. It needs no variable but the store's.
    pub(crate) async fn store(&self) -> Result<Catalog> {
        let file = self.read()?;
        let url = self.store_url(&file)?;
        let if_new = warning_if_new(&url);
        let store = Store::open_without_migrating(&url).await?;
        if let Some(warning) = if_new {
            warn(warning);
        }
        let catalog = config::subscribe(&file.root(), Catalog::new(store));
        // A fault in the prices must not stand in the way of a hold.
        Ok(config::prices::add_to(&file.root(), catalog.clone()).unwrap_or(catalog))
    }

    /// The store, for a command that must not so much as create it.
    pub(crate) async fn existing_store(&self) -> Result<Store> {
        let url = self.store_url(&self.read()?)?;
        match missing_file(&url) {
            Some(path) => Err(Error::failed(format!("there is no store at {path}"))),
            None => Ok(Store::open_without_migrating(&url).await?),
        }
    }

    /// The agents on an empty store in memory, for `test` and `replay`.
    pub(crate) async fn for_trial(self, needs_models: bool) -> Result<Catalog> {
        let catalog = config::trial::catalog(&self.read()?, needs_models).await?;
        let catalog = match self.add_agents {
            Some(add) => add(catalog).await.map_err(Error::failed)?,
            None => catalog,
        };
        catalog.check_agents().map_err(Error::usage)?;
        Ok(catalog)
    }

    /// Creates the store, or brings it to the current format.
    pub(crate) async fn migrate(&self) -> Result {
        let url = self.store_url(&self.read()?)?;
        let if_new = warning_if_new(&url);
        Store::open(&url).await?;
        if let Some(warning) = if_new {
            warn(warning);
        }
        Ok(())
    }

    /// The file's webhooks alone, for a write that needs no agent but may have to be told of.
    pub(crate) fn webhooks(&self) -> Result<Vec<Webhook>> {
        let file = self.read()?;
        let tables = file.root().items_of("notify")?;
        tables.iter().map(config::webhook).collect()
    }

    pub(crate) async fn load(self, sign_in: SignIn, purpose: Purpose) -> Result<Loaded> {
        let (loaded, ()) = self.load_after(sign_in, purpose, async |_| Ok(())).await?;
        Ok(loaded)
    }

    /// The file is checked, and `prepare` runs, before the store is touched.
    pub(crate) async fn load_after<T>(
        self,
        sign_in: SignIn,
        purpose: Purpose,
        prepare: impl AsyncFnOnce(&Serving<'_>) -> Result<T>,
    ) -> Result<(Loaded, T)> {
        let file = self.read()?;
        if purpose == Purpose::CheckOffline {
            file.variables.allow_made_up();
        }
        let url = self.store_url(&file)?;
        let root = file.root();
        let mut serving = Serving::read(&root, sign_in).await?;
        if purpose != Purpose::Operate {
            serving.read_channels().await?;
        }
        let agents = Agents::read(&root, purpose != Purpose::CheckOffline).await?;
        let prepared = prepare(&serving).await?;
        let if_new = warning_if_new(&url);
        let opened = match purpose {
            Purpose::CheckOffline => Ok(Store::memory()),
            Purpose::Check | Purpose::Operate => Store::open_without_migrating(&url).await,
            Purpose::Serve => Store::open(&url).await,
        };
        let (store, migration_due) = match opened {
            Err(due) if due.is_migration_due() && purpose == Purpose::Check => {
                (Store::memory(), Some(due))
            }
            opened => (opened?, None),
        };
        if let Some(warning) = if_new {
            match purpose {
                Purpose::Serve => tracing::warn!("{warning}"),
                Purpose::Operate | Purpose::Check => warn(warning),
                Purpose::CheckOffline => {}
            }
        }
        let mut catalog = agents.add_to(config::configure(&root, Catalog::new(store))?)?;
        if let Some(add) = self.add_agents {
            catalog = add(catalog).await.map_err(Error::failed)?;
        }
        agents.check_peers(&catalog)?;
        let mut warnings = agents.warnings;
        if sign_in == SignIn::Configured {
            warnings.extend(config::roles::warnings(&root));
        }
        for name in file.variables.made_up() {
            warnings.push(format!("{name} is missing, so it was not checked"));
        }
        let loaded = Loaded {
            server: serving.server(catalog)?,
            has_auth: serving.has_auth,
            models: agents.models,
            warnings,
            migration_due,
        };
        Ok((loaded, prepared))
    }

    /// Two stores would not know each other's keys, so an app and its config file must name one.
    fn store_url(&self, file: &File) -> Result<String> {
        let url = config::store_url(file)?;
        let Some(app_store) = &self.app_store else {
            return Ok(url);
        };
        match file.root().get("store") {
            Some(node) if !is_same_store(&url, app_store) => {
                Err(node.fault("the catalog of --app names another store: remove this line"))
            }
            _ => Ok(app_store.clone()),
        }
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

fn missing_file(url: &str) -> Option<&str> {
    let path = url.strip_prefix("sqlite://")?;
    (!Path::new(path).exists()).then_some(path)
}

/// A mistyped path, another folder or a lost volume gives an empty store, where a repeat pays again.
fn warning_if_new(url: &str) -> Option<String> {
    let path = std::path::absolute(missing_file(url)?).ok()?;
    Some(format!(
        "made a new store at {}. That is right for a first run. But it knows no earlier action, so if you have a store already, correct the path",
        path.display()
    ))
}

fn warn(warning: String) {
    let _ = writeln!(io::stderr(), "warning: {warning}");
}

fn is_same_store(one: &str, other: &str) -> bool {
    let file = |url: &str| std::path::absolute(url.strip_prefix("sqlite://")?).ok();
    one == other || file(one).is_some() && file(one) == file(other)
}
