//! From the bytes of a reply to a model output. Nothing here does I/O.

use serde_json::Value;

use super::event_stream::EventStream;
use super::object::Object;
use super::reply::{Reply, check_size};
use super::sse::Sse;
use super::thoughts::Thoughts;
use super::{Api, errors};
use crate::model::{Deltas, ModelError};
use crate::trace::{ModelOutput, Usage};

/// A stream wraps each token in a few hundred bytes. They are read, and not kept.
const MAX_STREAM_BYTES: usize = 64 << 20;
/// For one frame, or a reply that is not streamed: the largest that can be stored, with room for escapes.
const MAX_FRAME_BYTES: usize = 12 << 20;
/// How many bytes of frames may come before all that is held is measured again.
const WEIGH_EVERY_BYTES: usize = 256 << 10;

/// Reads one API's replies.
pub(super) trait Assembler: Send {
    /// Takes one frame of a stream.
    fn frame(&mut self, frame: &Object, reply: &mut Reply) -> Result<(), ModelError>;

    /// Takes a reply that was not streamed.
    fn whole(&mut self, body: &Object, reply: &mut Reply) -> Result<(), ModelError>;

    /// About how much memory it holds, beside the reply.
    fn weight(&self) -> usize {
        0
    }

    /// Whether a stream ends with a frame of its own, and not just with the finish reason.
    fn has_last_frame(&self) -> bool {
        true
    }

    /// Takes OpenAI's `[DONE]`.
    fn done(&mut self, _: &mut Reply) {}

    /// Moves what it still holds into the reply.
    fn flush(&mut self, _: &mut Reply) -> Result<(), ModelError> {
        Ok(())
    }
}

/// The first byte decides, since some servers ignore what the request asked for.
enum Form {
    Unknown,
    Whole(Vec<u8>),
    Stream(Sse),
    Events(EventStream),
}

pub(super) struct Decoder {
    assembler: Box<dyn Assembler>,
    form: Form,
    reply: Reply,
    bytes: usize,
    unweighed_bytes: usize,
    thoughts: Thoughts,
    /// How much of the answer went to listeners.
    shown_bytes: usize,
    /// What the HTTP requests before a continuation cost.
    earlier_usage: Usage,
}

impl Decoder {
    pub(super) fn new(api: Api) -> Self {
        let assembler = (api.adapter().assembler)();
        Self {
            assembler,
            form: Form::Unknown,
            reply: Reply::default(),
            bytes: 0,
            unweighed_bytes: 0,
            thoughts: Thoughts::default(),
            shown_bytes: 0,
            earlier_usage: Usage::default(),
        }
    }

    pub(super) fn allow_silence(&mut self) {
        self.reply.may_be_silent = true;
    }

    pub(super) fn push(&mut self, mut bytes: &[u8], deltas: &Deltas) -> Result<(), ModelError> {
        self.bytes += bytes.len();
        check_limit(self.bytes, MAX_STREAM_BYTES)?;
        if matches!(self.form, Form::Unknown) {
            bytes = bytes.trim_ascii_start();
            self.form = match bytes.first() {
                None => Form::Unknown,
                Some(b'{' | b'<') => Form::Whole(Vec::new()),
                // The first byte of a length.
                Some(0) => Form::Events(EventStream::default()),
                Some(_) => Form::Stream(Sse::default()),
            };
        }
        let (frames, unfinished_bytes) = match &mut self.form {
            Form::Unknown => return Ok(()),
            Form::Whole(body) => {
                body.extend(bytes);
                (Vec::new(), body.len())
            }
            Form::Stream(sse) => {
                let frames = sse.push(bytes).into_iter().map(Ok).collect();
                (frames, sse.unfinished_bytes())
            }
            Form::Events(events) => (events.push(bytes), events.unfinished_bytes()),
        };
        for data in frames {
            self.frame(&data?, deltas)?;
        }
        check_limit(unfinished_bytes, MAX_FRAME_BYTES)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.reply.closed
    }

    pub(super) fn showed_text(&self) -> bool {
        self.shown_bytes > 0
    }

    /// Takes the end of one HTTP body.
    pub(super) fn end_body(&mut self, deltas: &Deltas) -> Result<(), ModelError> {
        match std::mem::replace(&mut self.form, Form::Unknown) {
            Form::Unknown => return Err(ModelError::transient("the reply is empty")),
            Form::Whole(body) if body.starts_with(b"<") => {
                return Err(ModelError::transient(
                    "the reply is a web page: check the base URL",
                ));
            }
            Form::Whole(body) => return self.assembler.whole(&read(&body)?, &mut self.reply),
            Form::Stream(mut sse) => {
                // A last frame that lacks only its blank line is whole: its JSON shows that.
                for data in sse.push(b"\n\n") {
                    self.frame(&data, deltas)?;
                }
            }
            Form::Events(_) => {}
        }
        if !self.reply.closed && self.assembler.has_last_frame() {
            return Err(ModelError::transient(
                "the stream ended before its last frame",
            ));
        }
        Ok(())
    }

    /// The token for the next HTTP request, if the vendor paused the reply. Its body goes on here.
    pub(super) fn take_continuation(&mut self) -> Option<String> {
        let token = self.reply.continuation.take()?;
        self.earlier_usage += std::mem::take(&mut self.reply.usage);
        self.reply.end = None;
        Some(token)
    }

    /// The output, and the items to keep for its API.
    pub(super) fn finish(
        &mut self,
        deltas: &Deltas,
    ) -> Result<(ModelOutput, Vec<Value>), ModelError> {
        self.start_over_if_rewritten(deltas);
        let text = std::mem::take(&mut self.reply.text);
        let shown = &self.thoughts.answer_so_far(&text)[..self.shown_bytes];
        let answer = self.thoughts.answer(&text);
        let rest = answer.strip_prefix(shown).unwrap_or_else(|| {
            deltas.reset();
            answer
        });
        if !rest.is_empty() {
            deltas.text(rest);
        }
        self.shown_bytes = answer.len();
        self.reply.text = answer.to_owned();
        self.reply.usage += self.earlier_usage;
        self.assembler.flush(&mut self.reply)?;
        std::mem::take(&mut self.reply).finish()
    }

    fn frame(&mut self, data: &[u8], deltas: &Deltas) -> Result<(), ModelError> {
        match data {
            _ if self.reply.closed => {}
            b"[DONE]" => self.assembler.done(&mut self.reply),
            _ => self.assembler.frame(&read(data)?, &mut self.reply)?,
        }
        // A reply that can no longer be stored is given up at once, since it may never end.
        check_size(self.reply.text.len())?;
        self.unweighed_bytes += data.len();
        if self.unweighed_bytes > WEIGH_EVERY_BYTES {
            self.unweighed_bytes = 0;
            check_size(self.assembler.weight() + self.reply.weight())?;
        }
        self.show(deltas);
        Ok(())
    }

    fn start_over_if_rewritten(&mut self, deltas: &Deltas) {
        if std::mem::take(&mut self.reply.is_rewritten) {
            self.thoughts = Thoughts::default();
            if std::mem::take(&mut self.shown_bytes) > 0 {
                deltas.reset();
            }
        }
    }

    fn show(&mut self, deltas: &Deltas) {
        self.start_over_if_rewritten(deltas);
        let answer = self.thoughts.answer_so_far(&self.reply.text);
        if answer.len() > self.shown_bytes {
            deltas.text(&answer[self.shown_bytes..]);
            self.shown_bytes = answer.len();
        }
    }
}

fn check_limit(bytes: usize, limit: usize) -> Result<(), ModelError> {
    if bytes > limit {
        return Err(ModelError::permanent(format!(
            "the reply is larger than {} MiB",
            limit >> 20
        )));
    }
    Ok(())
}

fn read(bytes: &[u8]) -> Result<Object, ModelError> {
    let object = Object::parse(bytes)?;
    if object.has_error() || object.text("type").is_ok_and(|kind| kind == "error") {
        return Err(reported(&object)?);
    }
    Ok(object)
}

/// The first of a frame's alternative replies. A stream sends the others in frames of their own.
pub(super) fn first_alternative(frame: &Object, name: &str) -> Result<Option<Object>, ModelError> {
    let mut alternatives = frame.list(name)?.into_iter();
    Ok(alternatives.find(|alternative| alternative.count(&["index"]) == 0))
}

/// A proxy tried again within one stream, which now holds the calls of two replies.
pub(super) fn restarted() -> ModelError {
    ModelError::transient("the stream began a second reply")
}

/// An error that came after HTTP 200.
pub(super) fn reported(object: &Object) -> Result<ModelError, ModelError> {
    Ok(errors::classify(None, &object.to_value()?))
}

/// Decodes the body of a reply, for fuzzing. No split of the bytes changes the result.
#[cfg(any(test, feature = "unstable-internals"))]
#[doc(hidden)]
pub fn decode_reply<'a>(
    api: Api,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> Result<ModelOutput, ModelError> {
    let mut decoder = Decoder::new(api);
    let deltas = Deltas::default();
    for chunk in chunks {
        decoder.push(chunk, &deltas)?;
    }
    decoder.end_body(&deltas)?;
    let (mut output, items) = decoder.finish(&deltas)?;
    let kept = super::reply::Kept {
        items,
        ..Default::default()
    };
    output.native = super::prepare::Target::new(api, "model", "localhost").keep(kept);
    Ok(output)
}
