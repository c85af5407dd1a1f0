//! `onceward mcp`: actions by MCP on stdio, with a worker and a console. Only the protocol goes to stdout.

mod home;

use std::io::{IsTerminal, stderr};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use onceward::action::Actions;
use onceward::{Catalog, Store, User};
use onceward_server::{Auth, McpStdio, Server};
use ring::digest::{SHA256, digest};
use serde_json::json;
use tokio::net::TcpListener;

use self::home::{Console, Home, Listed, hex};
use super::logs::{self, Format};
use crate::config::source::duration;
use crate::config::tools::Wrapped;
use crate::config::{self, SignIn};
use crate::setup::Purpose;
use crate::signals::stop_signal;
use crate::stdout::announce;
use crate::{Error, Result, Setup};

const LINK_COMMAND: &str = "onceward mcp --link";
/// The console's polls would fill the client's log.
const LOG_LEVELS: &str = "info,onceward_server=warn";
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(1);
/// The console takes one of these, below the ports that systems hand out.
const FIRST_PORT: u16 = 20_000;
const PORTS: u16 = 10_000;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print the sign-in link of each console that is running, and exit
    #[arg(long, exclusive = true)]
    link: bool,
    /// The user that the client acts as
    #[arg(long = "as", value_name = "USER", default_value = "mcp-client", value_parser = name)]
    user: String,
    /// That user's tenant
    #[arg(long, default_value = "default", value_parser = name)]
    tenant: String,
    /// The scope of calls that name none
    #[arg(long, value_parser = name)]
    scope: Option<String>,
    /// Where the console listens, on loopback [default: a port that stays the same between runs]
    #[arg(long, value_name = "HOST:PORT", value_parser = config::address)]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    wrap: Wrap,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Around another server")]
struct Wrap {
    /// Its tools that are safe to run twice. They need no approval
    #[arg(
        long,
        value_name = "TOOL,…",
        value_delimiter = ',',
        requires = "command"
    )]
    repeatable: Vec<String>,
    /// How long it may take over a call [default: 1m]
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "command")]
    timeout: Option<Duration>,
    /// How long an equal call with no scope counts as a repeat [default: 24h]
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "command")]
    repeat_window: Option<Duration>,
    /// Its store [default: a SQLite file for this command and folder]
    #[arg(long, value_name = "URL", requires = "command")]
    store: Option<String>,
    /// The command that starts it. Without one, the config file's [actions] are served
    #[arg(last = true)]
    command: Vec<String>,
}

/// What is served.
struct Served {
    server: Server,
    name: String,
    /// People sign in as the config file says, and not by a link.
    has_auth: bool,
}

pub(super) async fn run(args: Args, setup: Setup) -> Result {
    if args.link {
        return print_links();
    }
    let _logs = logs::start_with_levels(Format::Text, LOG_LEVELS)?;
    let identity = identity(&args.wrap, &setup)?;
    let listener = listen(args.listen, &identity).await?;
    let served = if args.wrap.command.is_empty() {
        load(setup).await?
    } else {
        wrap(&args.wrap, &setup, &identity).await?
    };
    for warning in served.server.catalog().store().warnings().await? {
        tracing::warn!("{warning}");
    }

    let console = Console {
        url: format!("http://{}", listener.local_addr()?),
        name: served.name,
    };
    let mut server = served.server;
    let mut _listed = None;
    if !served.has_auth {
        let (auth, listed) = sign_in_by_link(&console, &args.tenant)?;
        server = server.auth(auth).public_url(&console.url);
        _listed = Some(listed);
    }
    tracing::info!(url = %console.url, "listening");

    let user = User::new(args.user).in_tenant(args.tenant);
    let mut client = McpStdio::new(user).console_url(console.url);
    if let Some(scope) = args.scope {
        client = client.scope(scope);
    }
    serve(server, listener, client).await
}

/// Serves until the client leaves or a signal comes, and then drains.
async fn serve(server: Server, listener: TcpListener, client: McpStdio) -> Result {
    // In a task of its own, so that signals are still counted once the client has left.
    let signal = tokio::spawn(stop_signal()?);
    let mut session = Ok(());
    let shutdown = async {
        tokio::select! {
            ended = server.mcp_stdio(client) => session = ended,
            _ = signal => {}
        }
    };
    let stopped = server.clone().serve(listener, shutdown).await;
    stopped.map_err(Error::usage)?;
    session.map_err(Error::failed)
}

async fn load(setup: Setup) -> Result<Served> {
    let loaded = setup.load(SignIn::Configured, Purpose::Serve).await?;
    for warning in &loaded.warnings {
        tracing::warn!("{warning}");
    }
    let catalog = loaded.server.catalog();
    let tools: Vec<&str> = catalog.tools().map(|tool| &*tool.spec().name).collect();
    if tools.is_empty() {
        return Err(Error::usage(
            "there is no tool to serve. List some in [actions] of the config file, or wrap another \
             server with `onceward mcp -- COMMAND`",
        ));
    }
    Ok(Served {
        name: format!("{:.60}", tools.join(", ")),
        server: loaded.server,
        has_auth: loaded.has_auth,
    })
}

async fn wrap(args: &Wrap, setup: &Setup, identity: &[u8]) -> Result<Served> {
    if setup.file.is_some() || setup.app_store.is_some() {
        return Err(Error::usage(
            "give a command, or --config or --app, not both. A config file names its servers in [mcp.NAME]",
        ));
    }
    let timeout = args.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let wrapped = Wrapped::start(&args.command, &args.repeatable, timeout).await?;
    for warning in &wrapped.warnings {
        tracing::warn!("{warning}");
    }
    if wrapped.tools.is_empty() {
        return Err(Error::failed("the server has no tools"));
    }
    let mut actions = wrapped
        .tools
        .into_iter()
        .fold(Actions::new(), Actions::tool);
    if let Some(window) = args.repeat_window {
        actions = actions.repeat_window(window);
    }
    let store_url = match &args.store {
        Some(url) => url.clone(),
        None => {
            let url = Home::open()?.store_url(&hex(&identity[..12]));
            tracing::info!(store = %url, "keeping this server's calls");
            url
        }
    };
    let catalog = Catalog::new(Store::open(&store_url).await?);
    Ok(Served {
        server: Server::new(catalog.actions(actions).map_err(Error::failed)?),
        name: wrapped.name,
        has_auth: false,
    })
}

/// A hash of what is served. The folder counts, since `python server.py` is another server in each.
fn identity(args: &Wrap, setup: &Setup) -> Result<Vec<u8>> {
    let folder = std::env::current_dir()?;
    let file = setup.file.as_ref().map(|file| file.to_string_lossy());
    let parts = json!([folder.to_string_lossy(), file, args.command]);
    let hash = digest(&SHA256, parts.to_string().as_bytes());
    Ok(hash.as_ref().to_vec())
}

/// The usual port depends on what is served, so that a link in a chat still works after a restart.
async fn listen(chosen: Option<SocketAddr>, identity: &[u8]) -> Result<TcpListener> {
    let Some(address) = chosen else {
        let port = FIRST_PORT + u16::from_be_bytes([identity[0], identity[1]]) % PORTS;
        return match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
            Ok(listener) => Ok(listener),
            Err(_) => Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?),
        };
    };
    if !address.ip().is_loopback() {
        return Err(Error::usage(
            "`mcp` listens on loopback only. `onceward serve` serves the network, with MCP at /mcp",
        ));
    }
    TcpListener::bind(address).await.map_err(|error| {
        Error::failed(format!(
            "cannot listen on {address}: {error}. Choose another address with --listen"
        ))
    })
}

/// Lets in the person who has the link, with every role. The link is shown only if a person has started
/// this process, since otherwise stderr is the client's.
fn sign_in_by_link(console: &Console, tenant: &str) -> Result<(Auth, Listed)> {
    let home = Home::open()?;
    let token = home.token()?;
    let listed = home.list(console)?;
    let is_run_by_hand = std::io::stdin().is_terminal() && stderr().is_terminal();
    if is_run_by_hand {
        eprintln!("Sign in to the console: {}", link(console, &token));
    } else {
        tracing::info!("to sign in to the console, run `{LINK_COMMAND}` in a terminal");
    }
    let person = User::new("local").in_tenant(tenant).unrestricted();
    let auth = Auth::new().token(token, person);
    Ok((auth.sign_in_links(LINK_COMMAND), listed))
}

fn print_links() -> Result {
    let home = Home::open()?;
    let consoles = home.consoles()?;
    if consoles.is_empty() {
        return Err(Error::failed(
            "no console with a sign-in link is running. Start the MCP client, which starts `onceward mcp`",
        ));
    }
    let token = home.token()?;
    for console in consoles {
        announce(format_args!("{}  {}", link(&console, &token), console.name));
    }
    Ok(())
}

fn link(console: &Console, token: &str) -> String {
    format!("{}/sign-in/link?token={token}", console.url)
}

fn name(text: &str) -> Result<String, &'static str> {
    if (1..=512).contains(&text.len()) && !text.contains(char::is_control) {
        Ok(text.to_owned())
    } else {
        Err("this must have 1 to 512 bytes and no control characters")
    }
}
