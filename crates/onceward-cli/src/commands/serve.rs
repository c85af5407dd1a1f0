//! `dev`, `serve` and `worker`.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpListener;

use super::logs::{self, Format};
use super::store_warnings;
use crate::config::{self, Serving, SignIn};
use crate::setup::{Loaded, Purpose};
use crate::signals::stop_signal;
use crate::{Error, Result, Setup};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Where to listen [default: the config file's server.listen, or 127.0.0.1:8000]
    #[arg(long, value_name = "HOST:PORT", value_parser = config::address)]
    listen: Option<SocketAddr>,
}

pub(super) async fn serve(args: Args, setup: Setup, sign_in: SignIn) -> Result {
    let is_dev = sign_in == SignIn::Dev;
    let _logs = logs::start(if is_dev { Format::Text } else { Format::Json })?;
    allow_more_open_files();
    // Opening the store may migrate it, which stops older processes. One of them may have the port.
    let bind = async |serving: &Serving<'_>| bind(args, serving, sign_in).await;
    let (loaded, listener) = setup.load_after(sign_in, Purpose::Serve, bind).await?;
    log_warnings(&loaded).await?;
    let stop = stop_signal()?;
    tracing::info!(url = %format_args!("http://{}", listener.local_addr()?), "listening");
    let served = loaded.server.serve(listener, stop).await;
    served.map_err(Error::usage)?;
    tracing::info!("stopped");
    Ok(())
}

async fn bind(args: Args, serving: &Serving<'_>, sign_in: SignIn) -> Result<TcpListener> {
    let is_dev = sign_in == SignIn::Dev;
    if !is_dev && !serving.has_auth {
        return Err(Error::usage(
            "no auth is configured, so nobody could call. Add [[auth.tokens]], [[auth.jwt]] or [auth.oidc] to \
             the config file, or run `onceward dev`",
        ));
    }
    let mut address = serving.listen;
    if is_dev && !address.ip().is_loopback() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let address = args.listen.unwrap_or(address);
    if is_dev && !address.ip().is_loopback() {
        return Err(Error::usage(
            "`dev` has no sign-in, so it listens on loopback only. Use `onceward serve`",
        ));
    }
    TcpListener::bind(address).await.map_err(|error| {
        Error::failed(format!(
            "cannot listen on {address}: {error}. Choose another address with --listen"
        ))
    })
}

pub(super) async fn work(setup: Setup) -> Result {
    let _logs = logs::start(Format::Json)?;
    allow_more_open_files();
    let loaded = setup.load(SignIn::Nobody, Purpose::Serve).await?;
    log_warnings(&loaded).await?;
    let stop = stop_signal()?;
    tracing::info!("working");
    loaded.server.work(stop).await.map_err(Error::usage)?;
    tracing::info!("stopped");
    Ok(())
}

/// Each connection is an open file, and a shell often allows only 1,024 until a process asks for more.
fn allow_more_open_files() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, getrlimit, setrlimit};
        const WANTED: u64 = 65_536;
        let mut limit = getrlimit(Resource::Nofile);
        let most = limit.maximum.map_or(WANTED, |most| most.min(WANTED));
        limit.current = limit.current.map(|current| current.max(most));
        if let Err(error) = setrlimit(Resource::Nofile, limit) {
            tracing::debug!(%error, "the limit on open files stays as it is");
        }
    }
}

async fn log_warnings(loaded: &Loaded) -> Result {
    let catalog = loaded.server.catalog();
    if catalog.agents().next().is_none() && catalog.tools().next().is_none() {
        tracing::warn!("there is no agent: add [actions] or an [agents.NAME] to the config file");
    }
    let of_store = store_warnings::of(&catalog).await?.warnings;
    for warning in loaded.warnings.iter().chain(&of_store) {
        tracing::warn!("{warning}");
    }
    Ok(())
}
