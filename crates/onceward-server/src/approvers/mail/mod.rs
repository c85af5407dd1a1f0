//! Mail: one for each approver, with a link that opens one request.

mod letter;
mod links;
mod mailer;
mod smtp;

use std::fmt;

use onceward::Catalog;
use onceward::store::NoticeKind;

pub(crate) use self::links::holder_of_link;
pub(super) use self::mailer::Mailer;
use self::smtp::Smtp;
use super::courier::Channel;

/// A mail server, through which each [`Person`](crate::Person) with an address is told of the requests that
/// they may answer. The server needs its [`public_url`](crate::Server::public_url), for the links.
///
/// ```
/// use onceward_server::Email;
///
/// # let smtp_url = "smtps://user:password@mail.shop.example";
/// let email = Email::new(smtp_url, "Approvals <approvals@shop.example>");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Email {
    smtp_url: String,
    from: String,
}

impl Email {
    /// The URL is `smtps://USER:PASSWORD@HOST` for TLS from the start, or `smtp://…` for STARTTLS, which
    /// the server must then offer. Only loopback, or a URL with `?tls=off`, goes without TLS.
    pub fn new(smtp_url: impl Into<String>, from: impl Into<String>) -> Self {
        Self {
            smtp_url: smtp_url.into(),
            from: from.into(),
        }
    }

    /// Makes a catalog keep the notices for mails, in a process that writes to the store and has no
    /// server with [`email`](crate::Server::email).
    #[must_use]
    pub fn subscribe(catalog: Catalog) -> Catalog {
        let kinds = [
            NoticeKind::RequestOpened,
            NoticeKind::RequestClosed,
            NoticeKind::Alarm,
        ];
        catalog.subscriber(Mailer::NAME, kinds)
    }

    /// Whether the mail server can be reached, and takes the password.
    pub(super) async fn probe(&self) -> Result<(), String> {
        let smtp = Smtp::new(self).map_err(|error| error.0)?;
        smtp.probe().await.map_err(|fault| fault.cause)
    }
}

impl fmt::Debug for Email {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Email")
            .field("from", &self.from)
            .finish_non_exhaustive()
    }
}
