//! Mails each person whom a request or an alarm needs, and reminds them before an expiry.

use std::time::Duration;

use lettre::Address;
use onceward::Notice;
use tokio::time::Instant;

use super::Email;
use super::letter::{Letter, Listed};
use super::links::{Entry, Log, Stage, mailbox_of};
use super::smtp::Smtp;
use crate::SetupError;
use crate::app::App;
use crate::approvers::Person;
use crate::approvers::card::Card;
use crate::approvers::courier::{Channel, Next, Undelivered, backoff};
use crate::approvers::flood::{Flood, Topic};

const DIGEST_GAP: Duration = Duration::from_mins(5);
const DIGEST_CAPACITY: usize = 200;
/// A reminder goes when a quarter of a request's time is left, or this much if that is less.
const LONGEST_WARNING: Duration = Duration::from_hours(24);
/// An open request is looked at this often, for new people and for an erasure.
const LONGEST_UNSEEN: Duration = Duration::from_hours(1);

#[derive(Clone)]
struct Recipient {
    person: Person,
    address: Address,
    mailbox: String,
}

pub(in crate::approvers) struct Mailer {
    app: App,
    smtp: Smtp,
    public_url: String,
    recipients: Vec<Recipient>,
    flood: Flood<()>,
}

impl Mailer {
    pub(in crate::approvers) fn new(app: &App, email: &Email) -> Result<Self, SetupError> {
        let smtp = Smtp::new(email)?;
        let Some(public_url) = app.public_url.clone() else {
            let fix = "a mail holds a link to this server, so set the server's `public_url`";
            return Err(SetupError(fix.to_owned()));
        };
        let mut recipients = Vec::new();
        for person in app.people.iter() {
            if let Some(address) = person.email.as_ref().and_then(|text| text.parse().ok()) {
                recipients.push(Recipient {
                    person: person.clone(),
                    address,
                    mailbox: mailbox_of(person),
                });
            }
        }
        Ok(Self {
            app: app.clone(),
            smtp,
            public_url,
            recipients,
            flood: Flood::new(DIGEST_GAP, DIGEST_CAPACITY),
        })
    }

    async fn new_url(&self, entry: &mut Entry) -> Result<String, Undelivered> {
        let path = entry.new_link(&self.app).await?;
        Ok(format!("{}{path}", self.public_url))
    }

    /// Gives the time until the notice should come again, if the mail is left for a digest.
    async fn tell(
        &mut self,
        recipient: &Recipient,
        card: &Card,
        mut entry: Entry,
    ) -> Result<Option<Duration>, Undelivered> {
        let topic = match entry.mailed.stage {
            Stage::Untold => Topic::of(card.subject),
            _ => Topic::Reminders,
        };
        let place = (recipient.mailbox.clone(), topic);
        if let Some(wait) = self.flood.hold(&place, card.subject, ()) {
            return Ok(Some(wait));
        }
        let url = self.new_url(&mut entry).await?;
        let letter = Letter::single(card, topic, &url);
        self.smtp.send(&recipient.address, letter).await?;
        self.flood.count_single(&place);
        entry.confirm(&self.app, due_stage(card)).await?;
        Ok(None)
    }
}

impl Channel for Mailer {
    const NAME: &'static str = "email";

    async fn handle(&mut self, notice: &Notice, deadline: Instant) -> Result<Next, Undelivered> {
        let log = Log::read(&self.app, notice.thread()).await?;
        let card = Card::opened_by(&self.app, notice).await?;
        let Some(card) = card.filter(|card| card.is_open) else {
            log.sweep(&self.app, notice.thread()).await?;
            return Ok(Next::Done);
        };
        let mut needed = self.recipients.clone();
        needed.retain(|recipient| card.needs(&self.app, &recipient.person.user));
        if needed.is_empty() && log.is_empty() {
            return Ok(Next::Done);
        }

        let mut wait = LONGEST_UNSEEN;
        if let Some(time) = until_reminder(&card).filter(|time| !time.is_zero()) {
            wait = wait.min(time);
        }
        let mut failure = None;
        for recipient in &needed {
            let entry = log.entry(card.subject, &recipient.person);
            if entry.mailed.stage >= due_stage(&card) {
                continue;
            }
            if Instant::now() > deadline {
                wait = Duration::ZERO;
                break;
            }
            // One bad address must not keep the mail from the others.
            match self.tell(recipient, &card, entry).await {
                Ok(None) => {}
                Ok(Some(time)) => wait = wait.min(time),
                Err(fault) => {
                    wait = wait.min(fault.wait.unwrap_or_else(|| backoff(notice)));
                    failure = Some(format!(
                        "to {}: {}",
                        recipient.person.user.id(),
                        fault.cause
                    ));
                }
            }
        }
        match failure {
            None => Ok(Next::Again(wait)),
            Some(cause) => Err(Undelivered {
                cause,
                wait: Some(wait),
            }),
        }
    }

    /// Each request in it has a link of its own, since a person may have no other way in.
    async fn send_digest(&mut self) -> Result<(), Undelivered> {
        let Some((place, held)) = self.flood.take_due() else {
            return Ok(());
        };
        let (mailbox, topic) = &place;
        let Some(recipient) = self.recipients.iter().find(|one| one.mailbox == *mailbox) else {
            return Ok(());
        };
        let mut listed = Vec::new();
        let mut entries = Vec::new();
        for subject in held.into_keys() {
            let Some(card) = Card::read(&self.app, subject).await? else {
                continue;
            };
            let log = Log::read(&self.app, subject.thread()).await?;
            let mut entry = log.entry(subject, &recipient.person);
            let stage = due_stage(&card);
            if entry.mailed.stage < stage && card.needs(&self.app, &recipient.person.user) {
                let url = self.new_url(&mut entry).await?;
                listed.push(Listed {
                    title: card.title,
                    url,
                });
                entries.push((entry, stage));
            }
        }
        if listed.is_empty() {
            return Ok(());
        }
        let letter = Letter::digest(*topic, &listed);
        if let Err(undelivered) = self.smtp.send(&recipient.address, letter).await {
            self.flood
                .put_off(&place, undelivered.wait.unwrap_or_default());
            return Err(undelivered);
        }
        self.flood.count_digest(&place, listed.len());
        for (entry, stage) in entries {
            entry.confirm(&self.app, stage).await?;
        }
        Ok(())
    }
}

/// `None` for a request that does not expire.
fn until_reminder(card: &Card) -> Option<Duration> {
    let (whole, left) = card.lifetime?;
    Some(left.saturating_sub((whole / 4).min(LONGEST_WARNING)))
}

/// A first mail that goes this late is its own reminder.
fn due_stage(card: &Card) -> Stage {
    match until_reminder(card) {
        Some(Duration::ZERO) => Stage::Reminded,
        _ => Stage::Told,
    }
}
