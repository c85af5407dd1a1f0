//! Text in which the author's words, variables and users' data stay apart.
//!
//! A request is stored with its variables unresolved. In that form, as in the config file, `${NAME}` is
//! a variable and each `$` before a `{` or a variable is doubled, so no data can spell a variable.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// The variable that stands for the idempotency key, which is known only when an attempt is sent.
pub(crate) const KEY: &str = "idempotency_key";

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Piece {
    /// The author wrote it.
    Text(String),
    /// What stands between the braces of `${…}`.
    Variable(String),
    /// An expression gave it.
    Data(String),
}

/// Gives the value of a [`Piece::Variable`].
pub(crate) type Resolve<'a> = &'a (dyn Fn(&str) -> Result<String, String> + Sync);

/// Percent-encodes all but the unreserved characters.
pub(crate) fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Reads the stored form, or a string of the config file.
pub(crate) fn parse(mut rest: &str) -> Result<Vec<Piece>, String> {
    let (mut pieces, mut text) = (Vec::new(), String::new());
    while let Some((before, after)) = rest.split_once("${") {
        let words = before.trim_end_matches('$');
        let dollars = before.len() - words.len() + 1;
        text += words;
        rest = after;
        if dollars == 1 && after.starts_with(['{', '%']) {
            // A price: `${{ args.amount }}`.
            text += "${";
            continue;
        }
        text += &"$".repeat(dollars / 2);
        if dollars % 2 == 0 {
            text.push('{');
            continue;
        }
        let (reference, after) = after
            .split_once('}')
            .ok_or("`${` has no `}`. Write $${ for those characters")?;
        pieces.extend([
            Piece::Text(std::mem::take(&mut text)),
            Piece::Variable(reference.to_owned()),
        ]);
        rest = after;
    }
    pieces.push(Piece::Text(text + rest));
    Ok(pieces)
}

/// The stored form.
pub(crate) fn store(pieces: &[Piece]) -> String {
    let (mut stored, mut dollars) = (String::new(), 0);
    for piece in pieces {
        match piece {
            Piece::Variable(reference) => {
                stored += &"$".repeat(std::mem::take(&mut dollars));
                stored.extend(["${", reference, "}"]);
            }
            Piece::Text(text) | Piece::Data(text) => {
                for next in text.chars() {
                    if next == '{' {
                        stored += &"$".repeat(dollars);
                    }
                    dollars = if next == '$' { dollars + 1 } else { 0 };
                    stored.push(next);
                }
            }
        }
    }
    stored
}

/// The text that a stored form stands for.
pub(crate) fn resolve(stored: &str, variable: Resolve<'_>) -> Result<String, String> {
    let piece = |piece| match piece {
        Piece::Variable(reference) => variable(&reference),
        Piece::Text(text) | Piece::Data(text) => Ok(text),
    };
    parse(stored)?.into_iter().map(piece).collect()
}
