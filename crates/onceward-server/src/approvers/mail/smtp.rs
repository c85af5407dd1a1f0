//! The connection to the mail server.

use std::time::Duration;

use lettre::message::header::{HeaderName, HeaderValue};
use lettre::message::{Mailbox, MultiPart};
use lettre::transport::smtp::Error;
use lettre::transport::smtp::extension::ClientId;
use lettre::{Address, AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use reqwest::Url;

use super::Email;
use super::letter::Letter;
use super::links::random;
use crate::approvers::courier::{CALL_TIMEOUT, Undelivered};
use crate::{SetupError, outbound};

/// A server that has refused a mail for good is not asked again at once.
const AFTER_REFUSAL: Duration = Duration::from_mins(15);

pub(super) struct Smtp {
    transport: AsyncSmtpTransport<Tokio1Executor>,
    from: Mailbox,
}

impl Smtp {
    pub(super) fn new(email: &Email) -> Result<Self, SetupError> {
        let from: Mailbox = email.from.parse().map_err(|_| {
            let fix = "`from` must be an address, as in approvals@shop.example or Approvals <approvals@shop.example>";
            SetupError(fix.to_owned())
        })?;
        let url = with_tls(&email.smtp_url).map_err(|fix| SetupError(fix.to_owned()))?;
        let builder = AsyncSmtpTransport::<Tokio1Executor>::from_url(url.as_str())
            .map_err(|error| SetupError(format!("the SMTP URL cannot be used: {error}")))?;
        // Some servers turn away a client that calls itself localhost.
        let name = match url.path().trim_matches('/') {
            "" => from.email.domain(),
            name => name,
        };
        let transport = builder
            .hello_name(ClientId::Domain(name.to_owned()))
            .build();
        Ok(Self { transport, from })
    }

    pub(super) async fn probe(&self) -> Result<(), Undelivered> {
        if in_time(self.transport.test_connection()).await? {
            Ok(())
        } else {
            Err("the mail server closed the connection".to_owned().into())
        }
    }

    pub(super) async fn send(&self, to: &Address, letter: Letter) -> Result<(), Undelivered> {
        let id = format!("<{}@{}>", random()?, self.from.email.domain());
        // It keeps out-of-office replies, which may quote the link, from being sent.
        let automatic = HeaderValue::new(
            HeaderName::new_from_ascii_str("Auto-Submitted"),
            "auto-generated".to_owned(),
        );
        let message = Message::builder()
            .from(self.from.clone())
            .to(Mailbox::new(None, to.clone()))
            .message_id(Some(id))
            .raw_header(automatic)
            .subject(letter.subject)
            .multipart(MultiPart::alternative_plain_html(letter.text, letter.html))
            .map_err(|error| error.to_string())?;
        in_time(self.transport.send(message)).await.map(drop)
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Undelivered> {
    let Ok(result) = tokio::time::timeout(CALL_TIMEOUT, call).await else {
        return Err("the mail server did not answer in time".to_owned().into());
    };
    result.map_err(|error| {
        // The codes from 550 are about the mail or its address, and not about signing in.
        let is_refusal = error.status().is_some_and(|code| u16::from(code) >= 550);
        Undelivered {
            cause: format!("{:.500}", error.to_string()),
            wait: is_refusal.then_some(AFTER_REFUSAL),
        }
    })
}

/// The URL in lettre's terms, where `smtp://` alone means no TLS. An error never quotes it.
fn with_tls(url: &str) -> Result<Url, &'static str> {
    const FORM: &str = "the SMTP URL must be smtps://USER:PASSWORD@HOST or smtp://USER:PASSWORD@HOST:PORT. \
                        In the user and the password, write / as %2F, ? as %3F and # as %23";
    let mut url = Url::parse(url.trim()).map_err(|_| FORM)?;
    let is_smtp = matches!(url.scheme(), "smtp" | "smtps");
    if !is_smtp || !url.has_host() || url.fragment().is_some() || url.path().contains('@') {
        return Err(FORM);
    }
    let is_local = outbound::is_loopback(&url);
    let needs_starttls = match (url.scheme(), url.query()) {
        ("smtps", None | Some("tls=required")) => false,
        ("smtp", None) => !is_local,
        ("smtp", Some("tls=required")) => true,
        ("smtp", Some("tls=off")) if is_local || url.password().is_none() => false,
        ("smtp", Some("tls=off")) => {
            return Err("a password is never sent without TLS: remove ?tls=off");
        }
        _ => {
            return Err(
                "an smtp:// URL takes only ?tls=required or ?tls=off, and smtps:// needs neither",
            );
        }
    };
    url.set_query(needs_starttls.then_some("tls=required"));
    Ok(url)
}
