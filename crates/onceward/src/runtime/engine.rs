//! A process with its deploy, and one caller's access to it.

use std::fmt;
use std::sync::Arc;

use super::deploy::Deploy;
use super::options::Run;
use super::process::Process;
use crate::request::User;

/// The owner of threads that are started with no user.
const LOCAL_USER: &str = "local";
const DEFAULT_TENANT: &str = "default";

/// All that running a thread needs. Cloning is cheap.
#[derive(Clone)]
pub(crate) struct Engine {
    pub(crate) process: Arc<Process>,
    pub(crate) deploy: Arc<Deploy>,
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("agents", &self.deploy.agents.keys())
            .finish_non_exhaustive()
    }
}

/// Who writes, and how.
#[derive(Clone)]
pub(crate) struct Access {
    pub(crate) engine: Engine,
    pub(crate) user: Option<Arc<User>>,
    pub(crate) run: Run,
    /// The hash of the caller's idempotency key.
    pub(crate) once: Option<String>,
}

impl Access {
    /// An access with no user.
    pub(crate) fn new(engine: Engine, run: Run) -> Self {
        Self {
            engine,
            user: None,
            run,
            once: None,
        }
    }

    pub(crate) fn process(&self) -> &Process {
        &self.engine.process
    }

    pub(crate) fn deploy(&self) -> &Deploy {
        &self.engine.deploy
    }

    pub(crate) fn user_id(&self) -> &str {
        self.user.as_deref().map_or(LOCAL_USER, User::id)
    }

    /// The tenant of the threads that this access starts.
    pub(crate) fn tenant(&self) -> &str {
        self.user.as_deref().map_or(DEFAULT_TENANT, User::tenant)
    }
}
