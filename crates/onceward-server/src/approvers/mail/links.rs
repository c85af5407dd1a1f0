//! What was mailed to whom. A link's secret is random, and only its hash is kept.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use onceward::trace::RequestId;
use onceward::{Error, ThreadId, User};
use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::app::App;
use crate::approvers::Person;
use crate::approvers::card::{Subject, read_thread};
use crate::approvers::courier::Undelivered;
use crate::console::plain::fingerprint;

const MEMO_PREFIX: &str = "email ";
const MAX_UNCONFIRMED: usize = 8;

/// How far the mails about one subject have come.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    #[default]
    Untold,
    Told,
    Reminded,
}

/// The mails to one person about one subject.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Mailed {
    pub(super) stage: Stage,
    links: Vec<String>,
    /// The links of the latest mails that failed. Such a mail may have arrived all the same.
    unconfirmed: Vec<String>,
}

/// The memos of one thread.
pub(super) struct Log(Vec<(Subject, String, Mailed)>);

impl Log {
    pub(super) async fn read(app: &App, thread: ThreadId) -> Result<Self, Error> {
        let mut entries = Vec::new();
        for (name, value) in app.catalog.memos(thread).await? {
            if let Some(rest) = name.strip_prefix(MEMO_PREFIX)
                && let Some((mailbox, subject)) = rest.split_once(' ')
                && let Some(subject) = Subject::parse(subject)
                && let Ok(mailed) = serde_json::from_str(&value)
            {
                entries.push((subject, mailbox.to_owned(), mailed));
            }
        }
        Ok(Self(entries))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn entry(&self, subject: Subject, person: &Person) -> Entry {
        let mailbox = mailbox_of(person);
        let mut entries = self.0.iter();
        let found = entries.find(|entry| entry.0 == subject && entry.1 == mailbox);
        let mailed = found.map(|entry| entry.2.clone()).unwrap_or_default();
        Entry {
            subject,
            mailbox,
            mailed,
        }
    }

    /// Deletes the memos of all that is no longer open.
    pub(super) async fn sweep(self, app: &App, thread: ThreadId) -> Result<(), Error> {
        let mut entries = self.0;
        if entries.is_empty() {
            return Ok(());
        }
        if let Some(thread) = read_thread(app, thread).await? {
            entries.retain(|entry| !entry.0.is_open(&thread));
        }
        for (subject, mailbox, _) in entries {
            let name = memo_name(&mailbox, subject);
            app.catalog.set_memo(thread, &name, None).await?;
        }
        Ok(())
    }
}

/// One person's memo about one subject.
pub(super) struct Entry {
    subject: Subject,
    mailbox: String,
    pub(super) mailed: Mailed,
}

impl Entry {
    /// The path of a new link. It is saved first, so that it works even if the process dies after sending it.
    pub(super) async fn new_link(&mut self, app: &App) -> Result<String, Undelivered> {
        let Subject::Request(id) = self.subject else {
            return Ok(self.subject.path());
        };
        let secret = random()?;
        let unconfirmed = &mut self.mailed.unconfirmed;
        unconfirmed.insert(0, fingerprint(&[&secret]));
        unconfirmed.truncate(MAX_UNCONFIRMED);
        self.save(app).await?;
        Ok(format!("/mail/{id}/{secret}"))
    }

    /// Notes that the mail with the latest link was taken.
    pub(super) async fn confirm(mut self, app: &App, stage: Stage) -> Result<(), Error> {
        self.mailed.stage = stage;
        let unconfirmed = std::mem::take(&mut self.mailed.unconfirmed);
        self.mailed.links.extend(unconfirmed);
        self.save(app).await
    }

    async fn save(&self, app: &App) -> Result<(), Error> {
        let name = memo_name(&self.mailbox, self.subject);
        let value = Some(json!(self.mailed).to_string());
        app.catalog
            .set_memo(self.subject.thread(), &name, value)
            .await
    }
}

/// The user to whom this link was mailed, while the request is open and they still have that address.
pub(crate) async fn holder_of_link(
    app: &App,
    request: RequestId,
    secret: &str,
) -> Result<Option<User>, Error> {
    let subject = Subject::Request(request);
    let hash = fingerprint(&[secret]);
    let Log(entries) = Log::read(app, request.thread()).await?;
    let has_link =
        |mailed: &Mailed| mailed.links.contains(&hash) || mailed.unconfirmed.contains(&hash);
    let found = entries
        .iter()
        .find(|entry| entry.0 == subject && has_link(&entry.2));
    let Some((_, mailbox, _)) = found else {
        return Ok(None);
    };
    let thread = read_thread(app, request.thread()).await?;
    if !thread.is_some_and(|thread| subject.is_open(&thread)) {
        return Ok(None);
    }
    let person = app
        .people
        .iter()
        .find(|person| mailbox_of(person) == *mailbox);
    Ok(person.map(|person| person.user.clone()))
}

/// Stands for a person at their present address.
pub(super) fn mailbox_of(person: &Person) -> String {
    let address = person.email.as_deref().unwrap_or_default();
    fingerprint(&[person.user.tenant(), person.user.id(), address])
}

fn memo_name(mailbox: &str, subject: Subject) -> String {
    format!("{MEMO_PREFIX}{mailbox} {subject}")
}

/// 192 bits. It ends with a letter, since mail programs take a last `-` or `_` for punctuation.
pub(super) fn random() -> Result<String, String> {
    let bytes = generate::<[u8; 24]>(&SystemRandom::new());
    let bytes = bytes.map_err(|_| "the system gave no random bytes".to_owned())?;
    Ok(URL_SAFE_NO_PAD.encode(bytes.expose()) + "x")
}
