//! The words of a mail, as plain text and as HTML. A mail has no button that decides.

use maud::{DOCTYPE, Markup, html};

use crate::approvers::card::{Card, Subject};
use crate::approvers::flood::Topic;
use crate::console::plain::count;

const PERSONAL: &str = "Do not forward this mail: whoever has its links can answer in your name. \
                        Opening a link decides nothing.";
const TOO_LARGE: &str = "This is too large for a mail. The link shows it.";

pub(super) struct Letter {
    pub(super) subject: String,
    pub(super) text: String,
    pub(super) html: String,
}

/// One line of a digest.
pub(super) struct Listed {
    pub(super) title: String,
    pub(super) url: String,
}

impl Letter {
    pub(super) fn single(card: &Card, topic: Topic, url: &str) -> Self {
        let sort = match topic {
            Topic::Reminders => "Expires soon",
            _ => card.sort,
        };
        let subject = format!("{sort}: {}", card.title);
        let (invitation, closing) = match card.subject {
            Subject::Request(_) => ("Review and answer", PERSONAL),
            _ => ("Open in the console", ""),
        };

        // The link comes first, so that nothing that a user wrote can pass for it.
        let mut text = format!("{invitation}:\n{url}\n\n{}\n", card.progress.join("\n"));
        for part in card.parts.iter().flatten() {
            text += &format!("\n{}\n", part.title);
            for line in &part.lines {
                text += &format!("    {line}\n");
            }
        }
        if card.parts.is_none() {
            text += &format!("\n{TOO_LARGE}\n");
        }
        text += &format!("\n{}\n{closing}\n", card.footer);

        let body = html! {
            p { a href=(url) { b { (invitation) } } }
            (paragraph(&card.progress))
            @for part in card.parts.iter().flatten() {
                h2 style="font-size:1em;margin-bottom:0" { (part.title) }
                (paragraph(&part.lines))
            }
            @if card.parts.is_none() { p { (TOO_LARGE) } }
            p style="color:#555" { (card.footer) br; (closing) }
        };
        Self::new(subject, text, &body)
    }

    pub(super) fn digest(topic: Topic, listed: &[Listed]) -> Self {
        let (one, many) = topic.nouns();
        let subject = count(listed.len() as u64, one, many);
        let opening = "Too many came at once for a mail each.";
        let closing = if topic == Topic::Alarms { "" } else { PERSONAL };
        let mut text = format!("{opening}\n");
        for Listed { title, url } in listed {
            text += &format!("\n{url}\n    {}\n", title.replace("://", ": //"));
        }
        text += &format!("\n{closing}\n");
        let body = html! {
            p { (opening) }
            ol { @for Listed { title, url } in listed { li { bdi { (title) } " " a href=(url) { "Open" } } } }
            p style="color:#555" { (closing) }
        };
        Self::new(subject, text, &body)
    }

    fn new(subject: String, text: String, body: &Markup) -> Self {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head { meta charset="utf-8"; title { (subject) } }
                body style="font-family:sans-serif;line-height:1.5;overflow-wrap:anywhere" {
                    h1 style="font-size:1.2em" { (subject) }
                    (body)
                }
            }
        };
        // A mail program would decode this as an encoded word, and show other text than was checked.
        let subject = subject.replace("=?", "= ?");
        Self {
            subject,
            text,
            html: page.into_string(),
        }
    }
}

fn paragraph(lines: &[String]) -> Markup {
    html! { p style="margin-top:0;white-space:pre-wrap" { @for line in lines { (line) br; } } }
}
