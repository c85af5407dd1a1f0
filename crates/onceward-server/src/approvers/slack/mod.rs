//! Slack: a card for each request, and the clicks on it.

mod api;
mod blocks;
mod clicks;
mod poster;

#[cfg(feature = "unstable-internals")]
pub use clicks::read_slack_approval;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use onceward::Catalog;
use onceward::store::NoticeKind;

use self::api::Api;
pub(super) use self::clicks::routes;
pub(super) use self::poster::Poster;
use super::courier::Channel;
use super::people::is_slack_id;
use crate::SetupError;

/// A Slack app that posts each request to the channel of its role, and takes the clicks at
/// `POST /slack/interactions`. Only a [`Person`](crate::Person) with that role can decide. Effects in doubt
/// and alarms go to the channel of the role `operator`.
///
/// ```
/// use onceward_server::Slack;
///
/// # let (bot_token, signing_secret) = ("", "");
/// let slack = Slack::new(bot_token, signing_secret)
///     .channel("finance", "C0123")
///     .channel("operator", "C0456");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Slack {
    bot_token: String,
    signing_secret: String,
    /// By role.
    channels: BTreeMap<String, String>,
    tenant: String,
    api_url: String,
}

impl Slack {
    /// An app with no channel yet.
    pub fn new(bot_token: impl Into<String>, signing_secret: impl Into<String>) -> Self {
        Self {
            bot_token: bot_token.into(),
            signing_secret: signing_secret.into(),
            channels: BTreeMap::new(),
            tenant: "default".to_owned(),
            api_url: "https://slack.com/api".to_owned(),
        }
    }

    /// Posts the requests for this role to the channel with this ID. All its members can read them.
    pub fn channel(mut self, role: impl Into<String>, channel_id: impl Into<String>) -> Self {
        self.channels.insert(role.into(), channel_id.into());
        self
    }

    /// The one tenant whose requests are posted. It is `default` unless it is set.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self {
            tenant: tenant.into(),
            ..self
        }
    }

    /// Replaces `https://slack.com/api`, for tests.
    pub fn api_url(self, url: impl Into<String>) -> Self {
        Self {
            api_url: url.into(),
            ..self
        }
    }

    /// Makes a catalog keep the notices for Slack, in a process that writes to the store and has no
    /// server with [`slack`](crate::Server::slack).
    #[must_use]
    pub fn subscribe(catalog: Catalog) -> Catalog {
        let kinds = [
            NoticeKind::RequestOpened,
            NoticeKind::RequestClosed,
            NoticeKind::Progress,
            NoticeKind::EffectInDoubt,
            NoticeKind::Alarm,
        ];
        catalog.subscriber(Poster::NAME, kinds)
    }

    fn check(&self) -> Result<(), SetupError> {
        let secrets = [
            ("bot token", &self.bot_token),
            ("signing secret", &self.signing_secret),
        ];
        for (what, secret) in secrets {
            if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(SetupError(format!(
                    "Slack's {what} is empty, or has a space or a character that is not ASCII"
                )));
            }
        }
        if self.channels.is_empty() {
            let fix = "Slack needs a channel for at least one role, such as finance = \"C0123\"";
            return Err(SetupError(fix.to_owned()));
        }
        for (role, channel) in &self.channels {
            if !is_slack_id(channel, &['C', 'G', 'D']) {
                return Err(SetupError(format!(
                    "the Slack channel of {role:?} must be an ID such as C0123, not a name: it is at the \
                     bottom of the channel's details"
                )));
            }
        }
        Ok(())
    }

    /// Whether Slack takes the token, and the app is in each channel.
    pub(super) async fn probe(&self) -> Result<(), String> {
        let api = Api::new(self).map_err(|error| error.0)?;
        let asked = api.ask("auth.test", &[]).await;
        asked.map_err(|fault| fault.to_string())?;
        let channels: BTreeSet<&String> = self.channels.values().collect();
        for channel in channels {
            let is_usable = match api.ask("conversations.info", &[("channel", channel)]).await {
                Ok(reply) => {
                    let found = &reply["channel"];
                    found["is_member"] != false && found["is_archived"] != true
                }
                // An app may lack the scopes to read channels, and still post to them.
                Err(fault) => !fault.is("channel_not_found"),
            };
            if !is_usable {
                return Err(format!(
                    "the app is not in the channel {channel}, or that is archived. Check the ID, and \
                     /invite the app there"
                ));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Slack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slack")
            .field("channels", &self.channels)
            .field("tenant", &self.tenant)
            .finish_non_exhaustive()
    }
}
