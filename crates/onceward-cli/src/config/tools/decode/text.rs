//! Compression and character sets.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8};
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

/// How far into an XML or HTML document its own declaration of a character set is looked for.
const PROLOGUE_BYTES: usize = 1024;

pub(crate) struct Decoded {
    pub(crate) text: String,
    /// Some bytes made no character, and U+FFFD stands in their place.
    pub(crate) is_damaged: bool,
}

/// `codings` is the `Content-Encoding` header. It gives at most one byte more than `limit`.
pub(crate) fn decompress(
    mut bytes: Vec<u8>,
    codings: &str,
    limit: usize,
) -> Result<Vec<u8>, String> {
    for coding in codings.to_lowercase().rsplit(',').map(str::trim) {
        if bytes.is_empty() || bytes.len() > limit {
            break;
        }
        let packed = bytes.as_slice();
        let unpacked = match coding {
            "gzip" | "x-gzip" => unpack(MultiGzDecoder::new(packed), limit),
            // Servers disagree on whether it has a zlib header.
            "deflate" => unpack(ZlibDecoder::new(packed), limit)
                .or_else(|| unpack(DeflateDecoder::new(packed), limit)),
            "br" | "zstd" | "compress" => None,
            // Some servers write a character set here.
            _ => continue,
        };
        match unpacked {
            Some(unpacked) => bytes = unpacked,
            // A proxy has unpacked it, and left the header.
            None if str::from_utf8(packed).is_ok() => {}
            None => return Err(format!("its {coding} compression cannot be undone")),
        }
    }
    Ok(bytes)
}

fn unpack(decoder: impl Read, limit: usize) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut bounded = decoder.take(limit as u64 + 1);
    bounded.read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// `None` if the bytes are not text.
pub(crate) fn decode_text(bytes: &[u8], content_type: &str) -> Option<Decoded> {
    let (text, _, is_damaged) = encoding_of(bytes, content_type).decode(bytes);
    let lost = text.matches(char::REPLACEMENT_CHARACTER).count();
    let is_binary = is_damaged && (text.contains('\0') || lost * 4 > text.chars().count());
    let is_only_a_mark = text.is_empty() && str::from_utf8(bytes).is_err();
    if is_binary || is_only_a_mark {
        return None;
    }
    Some(Decoded {
        text: text.into_owned(),
        is_damaged,
    })
}

fn encoding_of(bytes: &[u8], content_type: &str) -> &'static Encoding {
    let declared = named_after(content_type, "charset=");
    if str::from_utf8(bytes).is_ok() {
        // Many servers call UTF-8 by their framework's default, and other text is hardly ever valid UTF-8.
        let has_controls = bytes.contains(&0) || bytes.contains(&0x1b);
        let is_believed =
            |encoding: &&'static Encoding| has_controls && !encoding.is_ascii_compatible();
        return declared.filter(is_believed).unwrap_or(UTF_8);
    }
    let prologue = String::from_utf8_lossy(&bytes[..bytes.len().min(PROLOGUE_BYTES)]);
    let in_markup = || {
        let markup = prologue.trim_start().strip_prefix('<')?;
        named_after(markup, "encoding=").or_else(|| named_after(markup, "charset="))
    };
    declared.or_else(in_markup).unwrap_or(UTF_8)
}

fn named_after(text: &str, label: &str) -> Option<&'static Encoding> {
    let text = text.to_lowercase();
    let (_, rest) = text.split_once(label)?;
    let rest = rest.trim_start_matches(['"', '\'', ' ']);
    let name = rest.split(['"', '\'', ';', ',', ' ', '>']).next()?;
    Encoding::for_label_no_replacement(name.as_bytes())
}
