//! Reaching approvers where they are: in Slack and by mail.
//!
//! 1. A channel only reads the outbox and the trace. It answers through a `Caller`, as the console does.
//! 2. A message is rendered from the thread as it stands, so a notice may come late, twice or out of order.
//! 3. The notice that opened a message stays in the outbox for as long as that message needs care.
//! 4. Memos outlive erasure, so they hold ids and hashes only, and are deleted at the end.

mod card;
mod courier;
mod fields;
mod flood;
mod mail;
mod people;
mod slack;
mod warnings;

use axum::Router;
use onceward::Catalog;

pub use mail::Email;
pub(crate) use mail::holder_of_link;
pub(crate) use people::People;
pub use people::Person;
pub use slack::Slack;
#[cfg(feature = "unstable-internals")]
pub use slack::read_slack_approval;

use crate::SetupError;
use crate::app::App;

/// The channels that a server was given.
#[derive(Clone, Default)]
pub(crate) struct Channels {
    pub(crate) slack: Option<Slack>,
    pub(crate) email: Option<Email>,
}

impl Channels {
    pub(crate) fn subscribe(&self, mut catalog: Catalog) -> Catalog {
        if self.slack.is_some() {
            catalog = Slack::subscribe(catalog);
        }
        if self.email.is_some() {
            catalog = Email::subscribe(catalog);
        }
        catalog
    }

    pub(crate) fn routes(&self, app: &App) -> Result<Router<App>, SetupError> {
        if let Some(email) = &self.email {
            mail::Mailer::new(app, email)?;
        }
        match &self.slack {
            Some(settings) => slack::routes(app, settings),
            None => Ok(Router::new()),
        }
    }

    /// Checks the settings, and gives the work of delivering until the server drains.
    pub(crate) fn deliver(
        &self,
        app: &App,
    ) -> Result<impl Future<Output = ()> + use<>, SetupError> {
        let poster = match &self.slack {
            Some(settings) => Some(slack::Poster::new(app, settings)?),
            None => None,
        };
        let mailer = match &self.email {
            Some(settings) => Some(mail::Mailer::new(app, settings)?),
            None => None,
        };
        let app = app.clone();
        Ok(async move {
            // Boxed, since a server's future is often held on the stack.
            tokio::join!(
                Box::pin(courier::run(&app, poster)),
                Box::pin(courier::run(&app, mailer))
            );
        })
    }

    /// Each channel's name, and whether it can be used. Nothing is sent to anyone.
    pub(crate) async fn probe(&self) -> Vec<(&'static str, Result<(), String>)> {
        let mut results = Vec::new();
        if let Some(slack) = &self.slack {
            results.push(("slack", slack.probe().await));
        }
        if let Some(email) = &self.email {
            results.push(("email", email.probe().await));
        }
        results
    }
}
