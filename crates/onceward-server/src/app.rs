//! What every handler shares.

use std::ops::Deref;
use std::sync::Arc;

use onceward::Catalog;
use tokio::sync::watch;

use crate::approvers::People;
use crate::auth::Auth;
use crate::limits::{Limits, Meter};
use crate::metrics::Metrics;

/// The router's state. Cloning is cheap.
#[derive(Clone)]
pub(crate) struct App(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    /// It acts as nobody and sees every tenant. Handlers go through a `Caller`.
    pub(crate) catalog: Catalog,
    pub(crate) auth: Auth,
    pub(crate) people: People,
    pub(crate) limits: Limits,
    pub(crate) meter: Arc<Meter>,
    pub(crate) metrics: Arc<Metrics>,
    /// The configured one, or else the only agent.
    pub(crate) default_agent: Option<String>,
    /// With no slash at its end.
    pub(crate) public_url: Option<String>,
    /// The origins whose pages may call the API.
    pub(crate) origins: Vec<String>,
    pub(crate) drain: Drain,
    /// When the store last took the write by which `/ready` tries it.
    pub(crate) was_writable: tokio::sync::Mutex<Option<tokio::time::Instant>>,
    pub(crate) sandbox: Option<Arc<dyn crate::Sandbox>>,
}

impl Shared {
    /// What to call a user who is one of the server's people.
    pub(crate) fn name_of(&self, user_id: &str) -> Option<&str> {
        self.people.name_of(user_id)
    }
}

impl Deref for App {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

/// Tells streams, waits and background work that the server is shutting down.
#[derive(Clone, Default)]
pub(crate) struct Drain(watch::Sender<bool>);

impl Drain {
    pub(crate) fn begin(&self) {
        self.0.send_replace(true);
    }

    pub(crate) fn has_begun(&self) -> bool {
        *self.0.borrow()
    }

    pub(crate) async fn begun(&self) {
        let _ = self.0.subscribe().wait_for(|begun| *begun).await;
    }
}
