//! `dev`, `serve` and `worker`.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpListener;

use super::logs::{self, Format};
use crate::config::{self, SignIn};
use crate::setup::Loaded;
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
    let loaded = load(setup, sign_in).await?;
    if !is_dev && !loaded.has_auth {
        return Err(Error::usage(
            "no auth is configured, so nobody could call. Add [[auth.tokens]], [[auth.jwt]] or [auth.oidc] to \
             the config file, or run `onceward dev`",
        ));
    }
    let mut address = loaded.listen;
    if is_dev && !address.ip().is_loopback() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let address = args.listen.unwrap_or(address);
    if is_dev && !address.ip().is_loopback() {
        return Err(Error::usage(
            "`dev` has no sign-in, so it listens on loopback only. Use `onceward serve`",
        ));
    }
    let listener = TcpListener::bind(address).await.map_err(|error| {
        Error::failed(format!(
            "cannot listen on {address}: {error}. Choose another address with --listen"
        ))
    })?;
    let stop = stop_signal()?;
    tracing::info!(url = %format_args!("http://{}", listener.local_addr()?), "listening");
    loaded
        .server
        .serve(listener, stop)
        .await
        .map_err(Error::usage)?;
    tracing::info!("stopped");
    Ok(())
}

pub(super) async fn work(setup: Setup) -> Result {
    let _logs = logs::start(Format::Json)?;
    let (loaded, stop) = (load(setup, SignIn::Nobody).await?, stop_signal()?);
    tracing::info!("working");
    loaded.server.work(stop).await.map_err(Error::usage)?;
    tracing::info!("stopped");
    Ok(())
}

async fn load(setup: Setup, sign_in: SignIn) -> Result<Loaded> {
    let loaded = setup.load(sign_in, true).await?;
    let catalog = loaded.server.catalog();
    if catalog.agents().next().is_none() {
        tracing::warn!("there is no agent: add an [agents.NAME] to the config file");
    }
    for warning in loaded
        .warnings
        .iter()
        .chain(&catalog.store().warnings().await?)
    {
        tracing::warn!("{warning}");
    }
    Ok(loaded)
}
