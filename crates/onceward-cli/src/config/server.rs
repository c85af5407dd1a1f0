//! `[server]`, `[limits]`, `[retention]` and `[[notify]]`.

use std::net::{SocketAddr, ToSocketAddrs};

use onceward::store::NoticeKind;
use onceward::{Catalog, Store, Worker};
use onceward_server::{Auth, Inbound, Limits, Server, SetupError, Webhook};
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use super::{approvers, auth, inbound, redis_url};
use crate::config::source::{Node, choices};
use crate::{Error, Result};

const DEFAULT_LISTEN: ([u8; 4], u16) = ([127, 0, 0, 1], 8000);
const LIMIT_KEYS: [&str; 8] = [
    "steps_per_turn",
    "turns_per_user",
    "tokens_per_day",
    "max_output_tokens",
    "body_bytes",
    "calls_per_minute",
    "streams_per_user",
    "model_calls",
];

/// Who may call. Only [`Configured`](Self::Configured) needs the variables of `[auth]`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SignIn {
    Configured,
    Dev,
    Nobody,
}

type Change = Box<dyn Fn(Server) -> Server>;

/// The server's settings.
pub(crate) struct Serving<'f> {
    root: Node<'f>,
    pub(crate) listen: SocketAddr,
    pub(crate) has_auth: bool,
    /// Each with its place, so that the one which the server refuses can be named.
    changes: Vec<(Node<'f>, Change)>,
    inbound: Vec<(Node<'f>, Inbound)>,
}

impl<'f> Serving<'f> {
    pub(crate) async fn read(root: &Node<'f>, sign_in: SignIn) -> Result<Self> {
        let tables = auth::tables(root)?;
        let mut serving = Self {
            root: root.clone(),
            listen: DEFAULT_LISTEN.into(),
            has_auth: !tables.is_empty(),
            changes: Vec::new(),
            inbound: Vec::new(),
        };
        // A process that takes no calls needs none of these secrets.
        if sign_in != SignIn::Nobody {
            for (name, node) in root.fields_of("inbound")? {
                let route = inbound::read(name, &node)?;
                serving.inbound.push((node, route));
            }
        }
        if let Some(node) = root.get("server") {
            serving.read_server(&node)?;
        }
        serving.add(root.get("limits"), limits, Server::limits)?;
        for node in root.items_of("notify")? {
            serving.add(Some(node), webhook, Server::notify)?;
        }
        for node in root.items_of("people")? {
            serving.add(Some(node), approvers::person, Server::person)?;
        }
        let age = |node: &Node<'_>| {
            node.with_keys(&["threads"])?
                .optional("threads", Node::duration)
        };
        serving.add(root.get("retention"), age, |server, age| {
            server.worker(move |worker| age.into_iter().fold(worker, Worker::retention))
        })?;
        let mut auth = Auth::new();
        for (node, add) in tables.into_iter().filter(|_| sign_in == SignIn::Configured) {
            auth = add(auth, &node)?;
            serving.add(Some(node), |_| Ok(auth.clone()), Server::auth)?;
        }
        serving.add(
            (sign_in == SignIn::Dev).then(|| root.clone()),
            |_| Ok(Auth::dev()),
            Server::auth,
        )?;
        serving.check().await.map(|()| serving)
    }

    /// Adds Slack and mail, whose secrets an operator's command does not need.
    pub(crate) async fn read_channels(&mut self) -> Result {
        let (slack, email) = (self.root.get("slack"), self.root.get("email"));
        if slack.is_none() && email.is_none() {
            return Ok(());
        }
        self.add(slack, approvers::slack, Server::slack)?;
        self.add(email, approvers::email, Server::email)?;
        self.check().await
    }

    fn read_server(&mut self, node: &Node<'f>) -> Result {
        node.with_keys(&["listen", "default_agent", "public_url", "cors"])?;
        if let Some(listen) = node.get("listen") {
            self.listen = address(&listen.text()?).map_err(|fault| listen.fault(fault))?;
        }
        self.add(node.get("public_url"), Node::text, Server::public_url)?;
        self.add(node.get("cors"), Node::names, Server::cors)
    }

    fn add<T: Clone + 'static>(
        &mut self,
        node: Option<Node<'f>>,
        read: impl FnOnce(&Node<'f>) -> Result<T>,
        set: fn(Server, T) -> Server,
    ) -> Result {
        if let Some(node) = node {
            let value = read(&node)?;
            self.changes
                .push((node, Box::new(move |server| set(server, value.clone()))));
        }
        Ok(())
    }

    async fn check(&self) -> Result {
        let Err(whole) = self.try_first(self.changes.len()).await else {
            return Ok(());
        };
        for (index, (node, _)) in self.changes.iter().enumerate() {
            self.try_first(index + 1)
                .await
                .map_err(|fault| node.fault(fault))?;
        }
        Err(Error::usage(whole))
    }

    /// Starts and stops a server that has the first `count` settings and an empty store.
    async fn try_first(&self, count: usize) -> Result<(), SetupError> {
        let server = self.apply(Catalog::new(Store::memory()), count);
        let started = async {
            drop(server.router()?);
            server.work(async {}).await
        };
        started.with_subscriber(NoSubscriber::new()).await
    }

    fn apply(&self, catalog: Catalog, count: usize) -> Server {
        self.changes[..count]
            .iter()
            .fold(Server::new(catalog), |server, (_, change)| change(server))
    }

    pub(crate) fn server(&self, catalog: Catalog) -> Result<Server> {
        let agents: Vec<String> = catalog.agents().map(|agent| agent.name.clone()).collect();
        let mut server = self.apply(catalog.clone(), self.changes.len());
        for (node, route) in &self.inbound {
            server = server.inbound(inbound::with_kinds(route.clone(), node, &catalog)?);
        }
        if let Some(node) = self
            .root
            .get("server")
            .and_then(|server| server.get("default_agent"))
        {
            let name = node.text()?;
            if !agents.contains(&name) {
                return Err(node.fault(format!(
                    "there is no agent `{name}`. {}",
                    choices(&name, &agents)
                )));
            }
            server = server.default_agent(name);
        }
        Ok(redis_url(&self.root)?
            .into_iter()
            .fold(server, |server, (url, _)| server.redis(&url)))
    }
}

pub(crate) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let first = text
        .to_socket_addrs()
        .ok()
        .and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    first.ok_or("this must be HOST:PORT, such as 127.0.0.1:8000")
}

fn limits(node: &Node<'_>) -> Result<Limits> {
    let mut limits = Limits::new();
    for (key, value) in node.with_keys(&LIMIT_KEYS)?.fields()? {
        limits = match key {
            "steps_per_turn" => limits.steps_per_turn(value.count()?),
            "turns_per_user" => limits.turns_per_user(value.count()?),
            "tokens_per_day" => limits.tokens_per_day(value.count()?),
            "max_output_tokens" => limits.max_output_tokens(value.count()?),
            "body_bytes" => limits.body_bytes(value.count()?),
            "calls_per_minute" => limits.calls_per_minute(value.count()?),
            "streams_per_user" => limits.streams_per_user(value.count()?),
            // The catalog has the others.
            _ => limits,
        };
    }
    Ok(limits)
}

pub(crate) fn webhook(node: &Node<'_>) -> Result<Webhook> {
    use NoticeKind::{
        ActionOver, Alarm, BudgetNearlySpent, BudgetRefused, BudgetSpent, EffectInDoubt,
        EffectSettled, Outage, RequestAnswered, RequestClosed, RequestOpened, ThreadFailed,
        TurnFinished,
    };
    let kinds = [
        RequestOpened,
        EffectInDoubt,
        EffectSettled,
        Alarm,
        TurnFinished,
        ActionOver,
        BudgetNearlySpent,
        BudgetSpent,
        BudgetRefused,
        RequestAnswered,
        RequestClosed,
        ThreadFailed,
        Outage,
    ];
    let event = |item: &Node<'_>| {
        let name = item.text()?.replace([' ', '.', '-'], "_");
        let unknown = |_| {
            item.fault(format!(
                "there is no such event. {}",
                choices(&name, &kinds.map(|kind| kind.to_string()))
            ))
        };
        name.parse::<NoticeKind>().map_err(unknown)
    };
    node.with_keys(&["url", "secret", "events"])?;
    let webhook = Webhook::new(
        node.required("url")?.text()?,
        node.required("secret")?.text()?,
    );
    let events = node.optional("events", |events| {
        events
            .items()?
            .iter()
            .map(event)
            .collect::<Result<Vec<_>>>()
    })?;
    Ok(events.into_iter().fold(webhook, Webhook::events))
}
