//! Posts cards, and keeps each true until nothing more can happen to it.

use std::collections::HashMap;
use std::time::Duration;

use onceward::{Notice, ThreadId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::Slack;
use super::api::{Api, Fault};
use super::blocks::{self, Detail};
use crate::SetupError;
use crate::app::App;
use crate::approvers::card::{Card, Subject};
use crate::approvers::courier::{Channel, Next, Undelivered, doubling};
use crate::approvers::fields::one_line;
use crate::approvers::flood::{Flood, Topic};
use crate::console::plain::{count, figure, fingerprint};

/// Slack takes one message a second in a channel.
const POST_GAP: Duration = Duration::from_secs(1);
const DIGEST_GAP: Duration = Duration::from_mins(1);
const DIGEST_CAPACITY: usize = 10_000;
const DIGEST_LINES: usize = 10;
/// A card is also looked at with no notice, for what has none: a hold, an erasure, a doubt that ends.
const LONGEST_UNSEEN: Duration = Duration::from_mins(10);
const UPDATES_AT_ONCE: usize = 4;
const MEMO_PREFIX: &str = "slack ";

/// A card in a channel, as its memo has it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Posted {
    pub(super) channel: String,
    pub(super) ts: String,
    /// The hash of what it shows.
    pub(super) shown: String,
}

pub(in crate::approvers) struct Poster {
    app: App,
    slack: Slack,
    api: Api,
    flood: Flood<Notice>,
    /// By channel.
    last_post: HashMap<String, Instant>,
}

impl Poster {
    pub(in crate::approvers) fn new(app: &App, slack: &Slack) -> Result<Self, SetupError> {
        Ok(Self {
            app: app.clone(),
            slack: slack.clone(),
            api: Api::new(slack)?,
            flood: Flood::new(DIGEST_GAP, DIGEST_CAPACITY),
            last_post: HashMap::new(),
        })
    }

    /// The card in the first of these is kept up to date.
    fn channels_of(&self, card: &Card) -> Vec<String> {
        let is_due = card.is_open && card.opened.tenant == self.slack.tenant;
        let roles = card.role.iter().chain(&card.approved_by).filter(|_| is_due);
        let mut channels = Vec::from_iter(
            roles
                .filter_map(|role| self.slack.channels.get(role))
                .cloned(),
        );
        channels.dedup();
        channels
    }

    async fn cards_of(&self, thread: ThreadId) -> Result<Vec<(Subject, Posted)>, Undelivered> {
        let mut cards = Vec::new();
        for (name, value) in self.app.catalog.memos(thread).await? {
            if let Some(subject) = name.strip_prefix(MEMO_PREFIX).and_then(Subject::parse)
                && let Ok(posted) = serde_json::from_str(&value)
            {
                cards.push((subject, posted));
            }
        }
        Ok(cards)
    }

    async fn note(&self, subject: Subject, posted: Option<&Posted>) -> Result<(), Undelivered> {
        let name = format!("{MEMO_PREFIX}{subject}");
        let value = posted.map(|posted| json!(posted).to_string());
        let catalog = &self.app.catalog;
        Ok(catalog.set_memo(subject.thread(), &name, value).await?)
    }

    /// Brings a card up to date, and forgets it once it is final.
    async fn follow(&self, subject: Subject, noted: &Posted) -> Result<(), Undelivered> {
        let mut posted = noted.clone();
        let updated = update(&self.app, &self.api, subject, &mut posted).await;
        if matches!(updated, Ok(Life::Over)) {
            return self.note(subject, None).await;
        }
        if posted != *noted {
            self.note(subject, Some(&posted)).await?;
        }
        updated.map(drop)
    }

    async fn post(&mut self, channel: &str, mut message: Value) -> Result<Value, Fault> {
        if let Some(last) = self.last_post.get(channel) {
            sleep_until(*last + POST_GAP).await;
        }
        message["channel"] = channel.into();
        for option in ["mrkdwn", "unfurl_links", "unfurl_media"] {
            message[option] = false.into();
        }
        let reply = self.api.tell("chat.postMessage", &message).await?;
        self.last_post.insert(channel.to_owned(), Instant::now());
        Ok(reply)
    }

    async fn post_card(&mut self, channel: &str, card: &Card) -> Result<Posted, Undelivered> {
        let public_url = self.app.public_url.clone();
        let render = |detail| blocks::card(Some(card), detail, public_url.as_deref());
        let message = render(Detail::Whole);
        let shown = hash(&message);
        let reply = match self.post(channel, message).await {
            Err(fault) if is_too_much(&fault) => self.post(channel, render(Detail::Brief)).await?,
            reply => reply?,
        };
        Ok(Posted {
            channel: reply["channel"].as_str().unwrap_or(channel).to_owned(),
            ts: reply["ts"].as_str().unwrap_or_default().to_owned(),
            shown,
        })
    }

    async fn digest_lines(
        &self,
        topic: Topic,
        held: &[Subject],
    ) -> Result<Vec<String>, Undelivered> {
        let mut lines = Vec::new();
        if topic == Topic::Doubts {
            for doubts in self.app.catalog.doubts().await? {
                if doubts.tenant == self.slack.tenant && lines.len() < DIGEST_LINES {
                    let kind = one_line(&doubts.kind);
                    lines.push(format!("{kind}: {} in doubt now", figure(doubts.count)));
                }
            }
            return Ok(lines);
        }
        for subject in held.iter().take(DIGEST_LINES) {
            if let Some(card) = Card::read(&self.app, *subject).await?
                && card.is_open
            {
                lines.push(format!("• {}", card.title));
            }
        }
        if held.len() > DIGEST_LINES {
            lines.push(format!("And {} more.", held.len() - DIGEST_LINES));
        }
        Ok(lines)
    }
}

impl Channel for Poster {
    const NAME: &'static str = "slack";

    async fn handle(&mut self, notice: &Notice, deadline: Instant) -> Result<Next, Undelivered> {
        let cards = self.cards_of(notice.thread()).await?;
        let Some(card) = Card::opened_by(&self.app, notice).await? else {
            for (subject, posted) in &cards {
                if Instant::now() > deadline {
                    return Ok(Next::Again(Duration::ZERO));
                }
                self.follow(*subject, posted).await?;
            }
            return Ok(Next::Done);
        };

        let subject = card.subject;
        let look_again = Next::Again((doubling(notice) * 4).min(LONGEST_UNSEEN));
        if let Some((_, posted)) = cards.iter().find(|(own, _)| *own == subject) {
            self.follow(subject, posted).await?;
            return Ok(look_again);
        }
        let channels = self.channels_of(&card);
        let Some((channel, others)) = channels.split_first() else {
            return Ok(Next::Done);
        };
        let place = (channel.clone(), Topic::of(subject));
        if let Some(wait) = self.flood.hold(&place, subject, notice.clone()) {
            return Ok(Next::Again(wait));
        }
        let posted = self.post_card(&place.0, &card).await?;
        self.flood.count_single(&place);
        self.note(subject, Some(&posted)).await?;
        for other in others {
            self.post_card(other, &card).await?;
        }
        // The notice of a vote that came meanwhile found no card.
        self.follow(subject, &posted).await?;
        Ok(look_again)
    }

    async fn send_digest(&mut self) -> Result<(), Undelivered> {
        let Some((place, held)) = self.flood.take_due() else {
            return Ok(());
        };
        let (channel, topic) = &place;
        let subjects: Vec<Subject> = held.keys().copied().collect();
        let lines = self.digest_lines(*topic, &subjects).await?;
        if !lines.is_empty() {
            let (one, many) = topic.nouns();
            let title = count(held.len() as u64, one, many);
            let url = self.app.public_url.clone().map(|url| url + topic.path());
            let message = blocks::digest(&title, &lines, url);
            self.post(channel, message).await?;
            self.flood.count_digest(&place, held.len());
        }
        for notice in held.into_values() {
            notice.done().await?;
        }
        Ok(())
    }
}

/// Whether a card may have to change again.
pub(super) enum Life {
    GoesOn,
    Over,
}

/// Updates a message until it shows the thread as it stands.
///
/// The thread is read again after each update. Two processes may update one card at once, and then the
/// one whose older text landed last finds that it is out of date.
pub(super) async fn update(
    app: &App,
    api: &Api,
    subject: Subject,
    posted: &mut Posted,
) -> Result<Life, Undelivered> {
    for _ in 0..UPDATES_AT_ONCE {
        let card = Card::read(app, subject).await?;
        let render = |detail| blocks::card(card.as_ref(), detail, app.public_url.as_deref());
        let message = render(Detail::Whole);
        let shown = hash(&message);
        if shown == posted.shown {
            return Ok(match card {
                Some(card) if !card.is_final => Life::GoesOn,
                _ => Life::Over,
            });
        }
        let replaced = match replace(api, posted, message).await {
            Err(fault) if is_too_much(&fault) => replace(api, posted, render(Detail::Brief)).await,
            replaced => replaced,
        };
        match replaced {
            Ok(()) => posted.shown = shown,
            // It is noted as shown, or else an open request's card would be posted anew.
            Err(fault) if is_gone(&fault) => posted.shown = shown,
            Err(fault) => return Err(fault.into()),
        }
    }
    Err("its thread keeps changing".to_owned().into())
}

async fn replace(api: &Api, posted: &Posted, mut message: Value) -> Result<(), Fault> {
    message["channel"] = posted.channel.as_str().into();
    message["ts"] = posted.ts.as_str().into();
    api.tell("chat.update", &message).await.map(drop)
}

fn hash(message: &Value) -> String {
    fingerprint(&[&message.to_string()])
}

fn is_too_much(fault: &Fault) -> bool {
    let codes = ["msg_blocks_too_long", "msg_too_long", "invalid_blocks"];
    codes.iter().any(|code| fault.is(code))
}

fn is_gone(fault: &Fault) -> bool {
    let codes = [
        "message_not_found",
        "cant_update_message",
        "edit_window_closed",
        "channel_not_found",
        "is_inactive",
    ];
    codes.iter().any(|code| fault.is(code))
}
