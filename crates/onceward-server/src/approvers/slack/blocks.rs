//! Cards in Block Kit.
//!
//! Every text is `plain_text`, in which Slack makes no mention, link or emoji. A message's own `text`,
//! which Slack does scan for links, never holds a user's words.

use serde_json::{Value, json};

use crate::approvers::card::{Card, Subject};

pub(super) const APPROVE: &str = "approve";
pub(super) const REJECT: &str = "reject";
pub(super) const REASON: &str = "reason";

const HEADER_CHARS: usize = 150;
const SECTION_CHARS: usize = 3000;
/// Of Slack's 50 blocks, the rest are for the header, the votes and the buttons.
const BODY_BLOCKS: usize = 40;
/// Slack refuses a message at about 13,000 characters, by a limit that it does not publish.
const BODY_BYTES: usize = 9000;
/// The most that Slack lets an input take.
const REASON_CHARS: usize = 3000;

/// How much of a card to show.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    /// All of it, if it fits.
    Whole,
    /// As for a card that does not fit.
    Brief,
}

/// Whether the card has an Approve button while it is open.
pub(super) fn can_approve(card: &Card) -> bool {
    card.is_approval && body(card).is_some()
}

/// The fields of a message. `None` stands for a card whose thread was erased.
pub(super) fn card(card: Option<&Card>, detail: Detail, public_url: Option<&str>) -> Value {
    let Some(card) = card else {
        let words = "This was erased, and needs no answer.";
        return message(words, sections(words));
    };
    let body = body(card).filter(|_| detail == Detail::Whole);
    let is_whole = body.is_some();
    let mut blocks = vec![header(&format!("{} · {}", card.sort, card.title))];
    blocks.extend(body.unwrap_or_else(|| {
        sections("This does not fit on a card. Open it in the console to read all of it.")
    }));
    blocks.push(json!({"type": "divider"}));
    blocks.extend(sections(&card.progress.join("\n")));

    let mut buttons = Vec::new();
    if let Subject::Request(id) = card.subject
        && card.is_open
        && card.is_approval
    {
        if is_whole {
            buttons.push(button(APPROVE, "Approve", "primary", &id.to_string()));
        }
        buttons.push(button(REJECT, "Reject", "danger", &id.to_string()));
    }
    if let Some(url) = public_url {
        let words = if card.is_open && card.is_editable {
            "Edit in the console"
        } else {
            "Open in the console"
        };
        buttons.push(link(words, &format!("{url}{}", card.subject.path())));
    }
    if !buttons.is_empty() {
        blocks.push(json!({"type": "actions", "elements": buttons}));
    }
    blocks.push(caption(&card.footer));
    message(card.sort, blocks)
}

/// `title` has nobody's text.
pub(super) fn digest(title: &str, lines: &[String], url: Option<String>) -> Value {
    let mut blocks = vec![header(title)];
    blocks.extend(sections(&lines.join("\n")));
    if let Some(url) = url {
        blocks.push(json!({"type": "actions", "elements": [link("Open the console", &url)]}));
    }
    blocks.push(caption("Too many came at once for a card each."));
    message(title, blocks)
}

/// The dialog that asks why. Slack sends `context` back with the answer.
pub(super) fn rejection_dialog(card: &Card, context: &str) -> Value {
    let mut blocks = sections(&card.title);
    blocks.push(json!({
        "type": "input",
        "block_id": REASON,
        "optional": true,
        "label": plain("Reason"),
        "hint": plain("The agent reads it, and may pass it on to the user."),
        "element": {"type": "plain_text_input", "action_id": REASON, "multiline": true, "max_length": REASON_CHARS},
    }));
    json!({
        "type": "modal",
        "callback_id": REJECT,
        "private_metadata": context,
        "title": plain("Reject this action"),
        "submit": plain("Reject"),
        "close": plain("Cancel"),
        "blocks": blocks,
    })
}

/// Words for one person. They may quote a role, so they are escaped.
pub(super) fn whisper(words: &str) -> Value {
    message(&escaped(words), sections(words))
}

/// `None` if it does not fit whole.
fn body(card: &Card) -> Option<Vec<Value>> {
    let mut blocks = Vec::new();
    for part in card.parts.as_ref()? {
        blocks.push(caption(&part.title));
        blocks.extend(sections(&part.lines.join("\n")));
    }
    let bytes: usize = blocks.iter().map(|block| block.to_string().len()).sum();
    (blocks.len() <= BODY_BLOCKS && bytes <= BODY_BYTES).then_some(blocks)
}

fn message(notification: &str, blocks: Vec<Value>) -> Value {
    json!({"text": notification, "blocks": blocks, "parse": "none"})
}

fn header(text: &str) -> Value {
    json!({"type": "header", "text": plain(&shortened(text, HEADER_CHARS))})
}

fn caption(text: &str) -> Value {
    json!({"type": "context", "elements": [plain(&shortened(text, SECTION_CHARS))]})
}

/// As many sections as the text needs. `expand` keeps Slack from folding part of it away.
fn sections(mut text: &str) -> Vec<Value> {
    let mut blocks = Vec::new();
    while !text.is_empty() {
        let mut end = fitting(text, SECTION_CHARS);
        if end < text.len()
            && let Some(line_end) = text[..end].rfind('\n')
        {
            end = line_end + 1;
        }
        let (first, rest) = text.split_at(end);
        blocks.push(json!({"type": "section", "text": plain(first), "expand": true}));
        text = rest;
    }
    blocks
}

fn button(action: &str, words: &str, style: &str, value: &str) -> Value {
    json!({"type": "button", "action_id": action, "text": plain(words), "style": style, "value": value})
}

fn link(words: &str, url: &str) -> Value {
    json!({"type": "button", "action_id": "open", "text": plain(words), "url": url})
}

fn plain(text: &str) -> Value {
    json!({"type": "plain_text", "text": escaped(text), "emoji": false})
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

fn shortened(text: &str, chars: usize) -> String {
    if fitting(text, chars) == text.len() {
        text.to_owned()
    } else {
        format!("{}…", &text[..fitting(text, chars - 1)])
    }
}

/// The bytes of the longest start of a text that has at most `chars` characters once it is escaped.
fn fitting(text: &str, chars: usize) -> usize {
    let mut used = 0;
    for (at, c) in text.char_indices() {
        used += match c {
            '&' => "&amp;".len(),
            '<' | '>' => "&lt;".len(),
            _ => c.len_utf16(),
        };
        if used > chars {
            return at;
        }
    }
    text.len()
}
