//! The builder, and the server's life from start-up to drain.

use std::fmt;
use std::sync::Arc;

use axum::{Extension, Router};
use onceward::{Catalog, Worker};
use tokio::net::TcpListener;

use crate::app::{App, Drain, Shared};
use crate::approvers::{Channels, Email, People, Person, Slack};
use crate::limits::Meter;
use crate::metrics::Metrics;
use crate::problem::{Code, Problem};
use crate::setup::{SetupError, web_url};
use crate::{
    Auth, Inbound, Limits, McpStdio, Webhook, api, console, inbound, layers, listen, mcp,
    protocols, webhook,
};

/// A catalog behind HTTP. It lets nobody in until it is given an [`Auth`].
///
/// [`serve`](Self::serve) does everything. To mount it in an application of your own, take the
/// [`router`](Self::router) and run [`work`](Self::work) beside it:
///
/// ```no_run
/// use onceward::User;
/// use onceward_server::{Auth, Server};
///
/// # async fn run(catalog: onceward::Catalog) -> Result<(), onceward_server::SetupError> {
/// # let terminated = std::future::pending();
/// // The application's own middleware has put a `User` into each signed-in request.
/// let auth = Auth::new().hook(|request| std::future::ready(request.extensions.get::<User>().cloned()));
/// let server = Server::new(catalog).auth(auth);
/// let app = axum::Router::new().nest("/agents", server.router()?);
/// tokio::spawn(server.work(terminated));
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Server {
    catalog: Catalog,
    auth: Auth,
    people: People,
    channels: Channels,
    limits: Limits,
    default_agent: Option<String>,
    origins: Vec<String>,
    public_url: Option<String>,
    webhooks: Vec<Webhook>,
    inbound: Vec<Inbound>,
    worker: Arc<dyn Fn(Worker) -> Worker + Send + Sync>,
    meter: Result<Arc<Meter>, SetupError>,
    metrics: Arc<Metrics>,
    drain: Drain,
    sandbox: Option<Arc<dyn crate::Sandbox>>,
}

impl Server {
    /// A server for this catalog's agents.
    pub fn new(catalog: Catalog) -> Self {
        Self {
            catalog,
            auth: Auth::new(),
            people: People::default(),
            channels: Channels::default(),
            limits: Limits::new(),
            default_agent: None,
            origins: Vec::new(),
            public_url: None,
            webhooks: Vec::new(),
            inbound: Vec::new(),
            worker: Arc::new(|worker| worker),
            meter: Ok(Arc::default()),
            metrics: Arc::default(),
            drain: Drain::default(),
            sandbox: None,
        }
    }

    /// Sets who may call.
    pub fn auth(self, auth: Auth) -> Self {
        Self { auth, ..self }
    }

    /// Adds a person who approves. Pages call them by their name.
    pub fn person(mut self, person: Person) -> Self {
        self.people.add(person);
        self
    }

    /// Posts requests to Slack, and takes the answers. Give every process on the store the same.
    pub fn slack(mut self, slack: Slack) -> Self {
        self.channels.slack = Some(slack);
        self
    }

    /// Mails requests to the people who may answer them. Give every process on the store the same.
    pub fn email(mut self, email: Email) -> Self {
        self.channels.email = Some(email);
        self
    }

    /// Tries Slack and the mail server, and sends nothing. Outside the compatibility promise.
    #[doc(hidden)]
    pub async fn probe_channels(&self) -> Vec<(&'static str, Result<(), String>)> {
        self.channels.probe().await
    }

    /// The agent for calls that name none. A catalog with one agent needs no default.
    pub fn default_agent(self, name: impl Into<String>) -> Self {
        Self {
            default_agent: Some(name.into()),
            ..self
        }
    }

    /// Sets the limits on each caller.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Lets pages from these origins, such as `https://shop.example`, call with a bearer token. `*` is
    /// every origin. Cookies are never allowed across origins.
    pub fn cors(mut self, origins: impl IntoIterator<Item: Into<String>>) -> Self {
        self.origins.extend(origins.into_iter().map(Into::into));
        self
    }

    /// The address at which people reach the server, for links and for sign-in.
    pub fn public_url(self, url: impl Into<String>) -> Self {
        Self {
            public_url: Some(url.into().trim_end_matches('/').to_owned()),
            ..self
        }
    }

    /// Adds a webhook. Give every process on the store the same webhooks.
    pub fn notify(mut self, webhook: Webhook) -> Self {
        self.webhooks.push(webhook);
        self
    }

    /// Adds a route at which a service reports on effects.
    pub fn inbound(mut self, inbound: Inbound) -> Self {
        self.inbound.push(inbound);
        self
    }

    /// Shares the counters behind the [`Limits`] with other nodes. While Redis cannot be reached, each
    /// node counts for itself.
    #[cfg(feature = "redis")]
    pub fn redis(self, url: &str) -> Self {
        Self {
            meter: Meter::with_redis(url).map(Arc::new),
            ..self
        }
    }

    /// Changes the worker that [`serve`](Self::serve) and [`work`](Self::work) run, say to set its retention.
    pub fn worker(self, configure: impl Fn(Worker) -> Worker + Send + Sync + 'static) -> Self {
        Self {
            worker: Arc::new(configure),
            ..self
        }
    }

    /// Puts the demo's bank into the console. Outside the compatibility promise.
    #[doc(hidden)]
    pub fn sandbox(self, sandbox: Arc<dyn crate::Sandbox>) -> Self {
        Self {
            sandbox: Some(sandbox),
            ..self
        }
    }

    /// What the server will warn of in its sign-in settings and secrets when it starts to listen.
    #[doc(hidden)]
    pub fn sign_in_warnings(&self) -> Vec<String> {
        let mut warnings = self.auth.warnings();
        warnings.extend(self.webhooks.iter().filter_map(Webhook::weakness));
        warnings
    }

    /// The catalog, set to keep notices for the webhooks, Slack and mail, and to count tokens. Use this one for writes of
    /// your own.
    pub fn catalog(&self) -> Catalog {
        let catalog = self
            .webhooks
            .iter()
            .fold(self.catalog.clone(), |catalog, hook| {
                hook.subscribe(catalog)
            });
        let catalog = self.channels.subscribe(catalog);
        let metrics = self.metrics.clone();
        let catalog = catalog.observe(move |_, _, event| metrics.event(event));
        match (self.meter.clone(), self.limits.tokens_per_day) {
            (Ok(meter), Some(_)) => {
                catalog.observe(move |_, opened, event| meter.observe(opened, event))
            }
            _ => catalog,
        }
    }

    /// Every route, for `merge` or `nest`. With no [`Auth`] it answers each caller with 401.
    pub fn router(&self) -> Result<Router, SetupError> {
        self.assemble(Router::new())
    }

    /// Runs the worker and delivers webhooks, cards and mails until `shutdown` ends. Then it drains: `/ready` fails,
    /// streams and waits end, attempts in flight are waited for, and leases are released.
    pub async fn work(self, shutdown: impl Future<Output = ()>) -> Result<(), SetupError> {
        let app = self.app()?;
        let deliver = webhook::deliver(&app, &self.webhooks)?;
        let tell_people = self.channels.deliver(&app)?;
        let worker = (self.worker)(inbound::with_agent(&app.catalog).worker());
        let drain = async {
            shutdown.await;
            tracing::info!("draining");
            app.drain.begin();
            app.catalog.shutdown().await;
        };
        tokio::join!(worker.run(), deliver, tell_people, drain);
        Ok(())
    }

    /// Serves the [`router`](Self::router) and does the [`work`](Self::work), and returns once it has drained.
    ///
    /// It refuses to start with no [`Auth`], and with [`Auth::dev`] on an address that is not loopback.
    pub async fn serve(
        self,
        listener: TcpListener,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), SetupError> {
        let address = listener
            .local_addr()
            .map_err(|error| SetupError(format!("cannot listen: {error}")))?;
        self.auth.check_listener(address)?;
        let mut router =
            self.assemble(Router::new().fallback(async || Problem::unknown_route()))?;
        if address.ip().is_loopback() {
            router = router.layer(Extension(mcp::OnLoopback));
        }
        listen::serve(listener, router, self.work(shutdown)).await
    }

    /// Serves the catalog's actions by MCP on this process's stdin and stdout, until stdin closes. Nothing
    /// else may use either. Run [`serve`](Self::serve) or [`work`](Self::work) beside it, and make this
    /// future their `shutdown`.
    pub async fn mcp_stdio(&self, client: McpStdio) -> Result<(), SetupError> {
        client.serve(&self.app()?).await
    }

    fn assemble(&self, base: Router<App>) -> Result<Router, SetupError> {
        let app = self.app()?;
        webhook::deliver(&app, &self.webhooks).map(drop)?;
        self.auth.warn_of_weaknesses();
        for weakness in self.webhooks.iter().filter_map(Webhook::weakness) {
            tracing::warn!("{weakness}");
        }
        let routes = base
            .merge(api::routes())
            .merge(protocols::routes())
            .merge(inbound::routes(&self.inbound))
            .merge(self.channels.routes(&app)?)
            .merge(mcp::routes(&app))
            .merge(console::routes(&app)?);
        let wrong_method =
            async || Problem::new(Code::MethodNotAllowed, "this route has no such method");
        Ok(
            layers::surround(routes.method_not_allowed_fallback(wrong_method), &app)
                .with_state(app),
        )
    }

    fn app(&self) -> Result<App, SetupError> {
        self.auth.check()?;
        self.people.check()?;
        self.limits.check()?;
        let agents = self.catalog.check_agents();
        agents.map_err(|fault| SetupError(fault.to_string()))?;
        inbound::check(&self.inbound)?;
        self.origins
            .iter()
            .try_for_each(|origin| check_origin(origin))?;
        self.public_url
            .iter()
            .try_for_each(|url| web_url("the public URL", url).map(drop))?;
        Ok(App(Arc::new(Shared {
            catalog: self.catalog(),
            auth: self.auth.clone(),
            people: self.people.clone(),
            limits: self.limits.clone(),
            meter: self.meter.clone()?,
            default_agent: self.chosen_agent()?,
            public_url: self.public_url.clone(),
            origins: self.origins.clone(),
            metrics: self.metrics.clone(),
            drain: self.drain.clone(),
            was_writable: Default::default(),
            sandbox: self.sandbox.clone(),
        })))
    }

    fn chosen_agent(&self) -> Result<Option<String>, SetupError> {
        let names: Vec<_> = self
            .catalog
            .agents()
            .map(|agent| agent.name.as_str())
            .collect();
        match (self.default_agent.as_deref(), names.as_slice()) {
            (Some(name), _) if !names.contains(&name) => Err(SetupError(format!(
                "the default agent `{name}` does not exist; the agents are: {}",
                names.join(", ")
            ))),
            (Some(name), _) | (None, &[name]) => Ok(Some(name.to_owned())),
            (None, _) => Ok(None),
        }
    }
}

fn check_origin(origin: &str) -> Result<(), SetupError> {
    if origin == "*" {
        return Ok(());
    }
    let exact = web_url(&format!("the CORS origin {origin:?}"), origin)?
        .origin()
        .ascii_serialization();
    if exact == origin {
        Ok(())
    } else {
        Err(SetupError(format!(
            "write the CORS origin {origin:?} as {exact:?}"
        )))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("catalog", &self.catalog)
            .finish_non_exhaustive()
    }
}
