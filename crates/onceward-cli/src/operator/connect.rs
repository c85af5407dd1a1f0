//! From the flags to a client.

use onceward::{OPERATOR, ThreadId, User};
use onceward_server::{Limits, Server};

use super::args::Common;
use super::client::Client;
use super::needs::Needs;
use super::screen::{note, progress};
use super::text;
use crate::config::SignIn;
use crate::setup::Purpose;
use crate::{Error, Result, Setup};

/// `thread` is the one that the command's id names.
pub(super) async fn connect(
    common: &Common,
    setup: Setup,
    needs: Needs,
    thread: Option<ThreadId>,
) -> Result<Client> {
    if let Some(url) = &common.url {
        if setup.file.is_some() {
            note("--config is not read, because --url or ONCEWARD_URL names a server.");
        }
        return Client::server(url, common.token.clone());
    }
    let server = server(setup, needs).await?;
    let tenant = match (&common.tenant, thread) {
        (None, Some(id)) => server
            .catalog()
            .thread(id)
            .await
            .ok()
            .map(|thread| thread.opened().tenant.clone()),
        (tenant, _) => tenant.clone(),
    };
    let mut user = User::new(name(common)?).role(OPERATOR);
    if let Some(tenant) = tenant {
        user = user.in_tenant(tenant);
    }
    Client::store(server, user)
}

async fn server(setup: Setup, needs: Needs) -> Result<Server> {
    let (runs, settles) = match needs {
        Needs::Agents => return Ok(setup.load(SignIn::Nobody, Purpose::Operate).await?.server),
        Needs::Store => (false, false),
        Needs::Write { runs, settles } => (runs, settles),
    };
    let bare = Server::new(setup.store().await?).limits(Limits::new().calls_per_minute(u32::MAX));
    let bare = if settles {
        setup.webhooks()?.into_iter().fold(bare, Server::notify)
    } else {
        bare
    };
    if !runs {
        return Ok(bare);
    }
    let spinner = progress("Loading the agents");
    match setup.load(SignIn::Nobody, Purpose::Operate).await {
        Ok(loaded) => Ok(loaded.server),
        Err(error) => {
            spinner.suspend(|| {
                note(format!(
                    "The agents cannot run here: {}",
                    text::block(&error.to_string(), "  ")
                ))
            });
            Ok(bare)
        }
    }
}

fn name(common: &Common) -> Result<String> {
    let login = || {
        let mut names = ["SUDO_USER", "USER", "LOGNAME", "USERNAME"]
            .into_iter()
            .flat_map(std::env::var);
        names.find(|name| !name.is_empty())
    };
    // A container or a cron job may have no login name, and a hold must work there too.
    let name = common
        .user
        .clone()
        .or_else(login)
        .unwrap_or_else(|| "command-line".to_owned());
    if name.is_empty() {
        Err(Error::usage("--as needs a name"))
    } else {
        Ok(name)
    }
}
