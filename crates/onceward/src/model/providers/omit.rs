//! Leaves out what a vendor will not take, so that no message, image or result ends a thread for good.
//!
//! The model reads a note in its place. What was left out is kept with the reply that then came, and
//! later requests leave it out from the start.

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::prepare::Target;
use crate::model::handle::ErrorKind;
use crate::model::history::{self, LEFT_OUT};
use crate::model::messages::paragraphs;
use crate::model::{Image, Message, ModelError, ModelRequest, UNKNOWN_OUTCOME, cut};
use crate::trace::digest;

const NO_IMAGE: &str = "[An image is left out here, because it could not be loaded.]";
const NO_MESSAGE: &str = "[A message is left out here, because it could not be processed.]";
const NO_RESULT: &str = "[This call's result is left out, because it could not be processed. \
    The call may have acted: do not repeat it.]";

/// What is left out of the messages before one reply. This is part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Omissions {
    /// Hashes of the texts and images that a note replaces.
    refused: BTreeSet<String>,
    max_text_bytes: Option<usize>,
    /// How many of the newest messages stay.
    newest: Option<usize>,
}

impl Omissions {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn applied<'a>(&self, request: &'a ModelRequest) -> Cow<'a, ModelRequest> {
        let mut request = Cow::Borrowed(request);
        if !self.is_empty() {
            self.apply(&mut request.to_mut().messages);
        }
        request
    }

    fn apply(&self, messages: &mut Vec<Message>) {
        // The user's newest message is never the one replaced, though an older one has the same text.
        let turn = turn_start(messages);
        for (index, message) in messages.iter_mut().enumerate() {
            if let Message::User(user) = message {
                let images = user.images.len();
                user.images.retain(|image| !self.refuses(source(image)));
                if index != turn && self.refuses(&user.text) {
                    user.text = NO_MESSAGE.into();
                }
                if user.images.len() < images {
                    user.text = paragraphs(&user.text, NO_IMAGE);
                }
            }
            if let Message::Assistant(assistant) = message {
                for text in assistant.result_texts_mut() {
                    if self.refuses(text) {
                        *text = NO_RESULT.into();
                    }
                }
            }
            if let Some(max_bytes) = self.max_text_bytes {
                shorten(message, max_bytes);
            }
        }
        if let Some(newest) = self.newest {
            keep_newest(messages, newest);
        }
    }

    fn refuses(&self, content: &str) -> bool {
        !self.refused.is_empty() && self.refused.contains(&hash(content))
    }

    fn refusing<'a>(&self, contents: impl IntoIterator<Item = &'a str>) -> Self {
        let mut more = self.clone();
        more.refused.extend(contents.into_iter().map(hash));
        more
    }

    fn keeping(&self, newest: usize, messages: &[Message]) -> Self {
        Self {
            newest: (newest < messages.len()).then_some(newest),
            ..self.clone()
        }
    }
}

/// The request without what was left out for this target's earlier replies.
pub(super) fn as_before<'a>(target: &Target, request: &'a ModelRequest) -> Cow<'a, ModelRequest> {
    let omissions = |message: &Message| match message {
        Message::Assistant(assistant) => target.omissions(assistant),
        _ => None,
    };
    if request.messages.iter().find_map(omissions).is_none() {
        return Cow::Borrowed(request);
    }
    let mut request = request.clone();
    for message in std::mem::take(&mut request.messages) {
        if let Some(omissions) = omissions(&message) {
            omissions.apply(&mut request.messages);
        }
        request.messages.push(message);
    }
    Cow::Owned(request)
}

/// Looks for the least to leave out of one request.
#[derive(Default)]
pub(super) struct Search {
    pub(super) current: Omissions,
    untried: VecDeque<Omissions>,
    /// The first refusal of each kind.
    refusals: Vec<ModelError>,
}

impl Search {
    /// Moves on to the next form to try after this error, if there is one.
    pub(super) fn advance(&mut self, error: &ModelError, messages: &[Message]) -> bool {
        if !error.kind.is_refusal() && error.kind != ErrorKind::Blocked {
            return false;
        }
        if self.refusals.iter().all(|seen| seen.kind != error.kind) {
            self.refusals.push(error.clone());
            self.untried.clear();
            for next in candidates(error.kind, &self.current, messages) {
                if next != self.current && !self.untried.contains(&next) {
                    self.untried.push_back(next);
                }
            }
        }
        let Some(next) = self.untried.pop_front() else {
            return false;
        };
        self.current = next;
        true
    }

    /// The error to report: the refusal of the whole request says more than that of a remnant.
    pub(super) fn cause(self, last: ModelError) -> ModelError {
        let is_of_remnant = last.kind.is_refusal() || last.kind == ErrorKind::Permanent;
        let first = self.refusals.into_iter().next();
        first.filter(|_| is_of_remnant).unwrap_or(last)
    }
}

fn candidates(kind: ErrorKind, so_far: &Omissions, messages: &[Message]) -> Vec<Omissions> {
    let (earlier, this_turn) = messages.split_at(turn_start(messages));
    let links = images(earlier).filter(|image| matches!(image, Image::Url { .. }));
    let no_old_links = so_far.refusing(links.map(source));
    let no_old_images = so_far.refusing(images(earlier).map(source));
    let mut candidates = Vec::new();
    match kind {
        ErrorKind::BadImage => {
            let no_new_images = so_far.refusing(images(this_turn).map(source));
            let no_images = so_far.refusing(images(messages).map(source));
            candidates.extend([no_new_images, no_old_links, no_old_images, no_images]);
        }
        ErrorKind::TooLarge => {
            candidates.push(no_old_images.clone());
            candidates.push(so_far.refusing(images(messages).map(source)));
            candidates.extend(ever_shorter(&no_old_images, messages));
        }
        ErrorKind::TooLong => candidates.extend(ever_shorter(so_far, messages)),
        ErrorKind::BadRequest => candidates.extend([no_old_links, no_old_images]),
        _ => {}
    }
    candidates.extend(after_a_failed_turn(so_far, messages));
    candidates
}

/// A refusal that names no cause fails its turn. If the next turn is refused too, the cause is likely
/// what the vendor has never answered, and otherwise something older.
fn after_a_failed_turn(so_far: &Omissions, messages: &[Message]) -> Vec<Omissions> {
    let is_reply = |message: &Message| matches!(message, Message::Assistant(said) if said.output().model.is_some());
    let last_reply = messages.iter().rposition(is_reply).unwrap_or(0);
    let turn = turn_start(messages);
    let (mut said, mut results) = (Vec::new(), Vec::new());
    for message in messages.get(last_reply..turn).unwrap_or_default() {
        match message {
            Message::User(user) => {
                said.push(user.text.as_str());
                said.extend(user.images.iter().map(source));
            }
            Message::Assistant(assistant) => {
                results.extend(assistant.calls().map(|(_, result)| result.text.as_str()));
            }
            Message::Note(_) => {}
        }
    }
    if said.is_empty() && results.is_empty() {
        return Vec::new();
    }
    results.retain(|text| !text.starts_with(UNKNOWN_OUTCOME));
    let without_said = so_far.refusing(said);
    let without_both = without_said.refusing(results);
    let this_turn = messages.len() - turn;
    let recent = without_both.keeping(this_turn + turn / 2, messages);
    let alone = so_far.keeping(this_turn, messages);
    vec![without_said, without_both, recent, alone]
}

/// Half of the messages' size, and then a quarter of that each time: a refusal seldom says what would fit.
fn ever_shorter(so_far: &Omissions, messages: &[Message]) -> Vec<Omissions> {
    let turn = turn_start(messages);
    let whole = size(messages, usize::MAX);
    let mut candidates = Vec::new();
    let mut room = whole / 2;
    while room >= cut::MIN_BYTES / 2 {
        let mut max_bytes = room / 2;
        while max_bytes > cut::MIN_BYTES && size(&messages[turn..], max_bytes) > room {
            max_bytes /= 2;
        }
        max_bytes = max_bytes.max(cut::MIN_BYTES);
        let mut first = turn;
        let mut spent = size(&messages[turn..], max_bytes);
        while first > 0 {
            spent += size(&messages[first - 1..first], max_bytes);
            if spent > room {
                break;
            }
            first -= 1;
        }
        let kept = &messages[first..];
        let cuts = size(kept, max_bytes) < size(kept, usize::MAX);
        candidates.push(Omissions {
            max_text_bytes: cuts.then_some(max_bytes),
            ..so_far.keeping(kept.len(), messages)
        });
        room /= 4;
    }
    let shortest = candidates.last().unwrap_or(so_far);
    candidates.push(shortest.refusing(images(messages).map(source)));
    candidates
}

/// The bytes that the messages would have with each text cut to `max_bytes`.
fn size(messages: &[Message], max_bytes: usize) -> usize {
    let mut bytes = 0;
    for message in messages {
        match message {
            Message::User(user) => {
                bytes += user.text.len().min(max_bytes);
                bytes += user.images.len() * history::TOKENS_PER_IMAGE * history::BYTES_PER_TOKEN;
            }
            Message::Note(note) => bytes += note.len().min(max_bytes),
            Message::Assistant(assistant) => {
                bytes += assistant.output().text.len();
                for (call, result) in assistant.calls() {
                    bytes += call.args.to_string().len() + result.text.len().min(max_bytes);
                }
            }
        }
    }
    bytes
}

fn shorten(message: &mut Message, max_bytes: usize) {
    match message {
        Message::User(user) => cut::shorten(&mut user.text, max_bytes),
        Message::Note(note) => cut::shorten(note, max_bytes),
        Message::Assistant(assistant) => {
            for text in assistant.result_texts_mut() {
                cut::shorten(text, max_bytes);
            }
        }
    }
}

/// A note at the start is a summary, and stays.
fn keep_newest(messages: &mut Vec<Message>, newest: usize) {
    let has_summary = matches!(messages.first(), Some(Message::Note(note)) if note != LEFT_OUT);
    let left_out = usize::from(has_summary)..messages.len().saturating_sub(newest);
    if !left_out.is_empty() {
        messages.splice(left_out, [Message::Note(LEFT_OUT.into())]);
    }
}

fn turn_start(messages: &[Message]) -> usize {
    let is_user = |message: &Message| matches!(message, Message::User(_));
    messages.iter().rposition(is_user).unwrap_or(0)
}

fn images(messages: &[Message]) -> impl Iterator<Item = &Image> {
    messages.iter().flat_map(|message| match message {
        Message::User(user) => &user.images[..],
        _ => &[],
    })
}

fn source(image: &Image) -> &str {
    match image {
        Image::Url { url } => url,
        Image::Base64 { data, .. } => data,
    }
}

fn hash(content: &str) -> String {
    digest::hex(&digest::of_parts(&[content])[..8])
}
