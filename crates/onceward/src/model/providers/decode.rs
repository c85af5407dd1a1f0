//! From the bytes of a reply to a model output. Nothing here does I/O.

use serde_json::Value;

use super::object::{Object, error_text};
use super::reply::Reply;
use super::sse::Sse;
use super::{Api, policy};
use crate::model::{Deltas, ModelError};
use crate::trace::ModelOutput;

/// A stream wraps each token in a few hundred bytes.
const MAX_STREAM_BYTES: usize = 64 << 20;
/// For one frame, or a reply that is not streamed: the largest that can be stored, with room for escapes.
const MAX_FRAME_BYTES: usize = 12 << 20;

/// Reads one API's replies.
pub(super) trait Assembler: Send {
    /// Takes one frame of a stream.
    fn frame(&mut self, frame: &Object, reply: &mut Reply) -> Result<(), ModelError>;

    /// Takes a reply that was not streamed.
    fn whole(&mut self, body: &Object, reply: &mut Reply) -> Result<(), ModelError>;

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
}

pub(super) struct Decoder {
    assembler: Box<dyn Assembler>,
    form: Form,
    reply: Reply,
    bytes: usize,
    /// How much of the text went to listeners.
    shown_bytes: usize,
}

impl Decoder {
    pub(super) fn new(api: Api) -> Self {
        let assembler = (api.adapter().assembler)();
        Self {
            assembler,
            form: Form::Unknown,
            reply: Reply::default(),
            bytes: 0,
            shown_bytes: 0,
        }
    }

    pub(super) fn push(&mut self, mut bytes: &[u8], deltas: &Deltas) -> Result<(), ModelError> {
        self.bytes += bytes.len();
        check_limit(self.bytes, MAX_STREAM_BYTES)?;
        if matches!(self.form, Form::Unknown) {
            bytes = bytes.trim_ascii_start();
            self.form = match bytes.first() {
                None => Form::Unknown,
                Some(b'{' | b'<') => Form::Whole(Vec::new()),
                Some(_) => Form::Stream(Sse::default()),
            };
        }
        match &mut self.form {
            Form::Unknown => {}
            Form::Whole(body) => {
                body.extend(bytes);
                check_limit(body.len(), MAX_FRAME_BYTES)?;
            }
            Form::Stream(sse) => {
                let frames = sse.push(bytes);
                check_limit(sse.unfinished_bytes(), MAX_FRAME_BYTES)?;
                for data in frames {
                    self.frame(&data, deltas)?;
                }
            }
        }
        check_limit(self.reply.text.len(), crate::json::MAX_BYTES)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.reply.closed
    }

    pub(super) fn showed_text(&self) -> bool {
        self.shown_bytes > 0
    }

    /// Ends the body. It gives the output, and the items to keep for its API.
    pub(super) fn finish(
        &mut self,
        deltas: &Deltas,
    ) -> Result<(ModelOutput, Vec<Value>), ModelError> {
        match std::mem::replace(&mut self.form, Form::Unknown) {
            Form::Unknown => return Err(ModelError::transient("the reply is empty")),
            Form::Whole(body) if body.starts_with(b"<") => {
                return Err(ModelError::transient(
                    "the reply is a web page: check the base URL",
                ));
            }
            Form::Whole(body) => self.assembler.whole(&read(&body)?, &mut self.reply)?,
            Form::Stream(mut sse) => {
                // A last frame that lacks only its blank line is whole: its JSON shows that.
                for data in sse.push(b"\n\n") {
                    self.frame(&data, deltas)?;
                }
                if !self.reply.closed && self.assembler.has_last_frame() {
                    return Err(ModelError::transient(
                        "the stream ended before its last frame",
                    ));
                }
            }
        }
        self.assembler.flush(&mut self.reply)?;
        self.show(deltas);
        std::mem::take(&mut self.reply).finish()
    }

    fn frame(&mut self, data: &[u8], deltas: &Deltas) -> Result<(), ModelError> {
        match data {
            _ if self.reply.closed => {}
            b"[DONE]" => self.assembler.done(&mut self.reply),
            _ => self.assembler.frame(&read(data)?, &mut self.reply)?,
        }
        self.show(deltas);
        Ok(())
    }

    fn show(&mut self, deltas: &Deltas) {
        if self.reply.text.len() > self.shown_bytes {
            deltas.text(&self.reply.text[self.shown_bytes..]);
            self.shown_bytes = self.reply.text.len();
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
    if object.has("error") || object.text("type").is_ok_and(|kind| kind == "error") {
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
    let body = object.to_value()?;
    let text = error_text(&body);
    if policy::is_block(&body) {
        return Ok(ModelError::blocked(format!(
            "the vendor blocked the reply: {text}"
        )));
    }
    Ok(ModelError::transient(format!(
        "the reply holds an error: {text}"
    )))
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
    let (mut output, items) = decoder.finish(&deltas)?;
    output.native = super::prepare::Target::new(api, "model", "localhost").keep(items, false);
    Ok(output)
}
