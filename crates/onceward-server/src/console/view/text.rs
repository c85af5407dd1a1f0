//! Other people's text, made safe to read: nothing in it can hide, reorder or restyle anything.

use std::fmt::Write;

use maud::{Markup, html};

use super::room::{BRIEF_BYTES, Room, TEXT_BYTES};

/// The markup that spells out one concealed character, at most.
const CONCEALED_BYTES: usize = 90;

/// Knows what to call a user.
pub(crate) trait Names {
    /// Their id, if they have no known name.
    fn name_of(&self, user: &str) -> String;
}

/// Characters that draw nothing, or that change how their neighbours are drawn.
fn is_concealed(c: char) -> bool {
    (c.is_control() && !matches!(c, '\n' | '\t'))
        || matches!(c,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{2000}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{205f}'..='\u{206f}' | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
            | '\u{ffa0}' | '\u{fff0}'..='\u{fffc}' | '\u{13430}'..='\u{1343f}' | '\u{1bca0}'..='\u{1bca3}'
            | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

/// Each character, and whether it must be spelled out. One joiner or emoji selector after a visible
/// character outside ASCII is ordinary writing, as in Persian and in emoji.
fn marked(text: &str) -> impl Iterator<Item = (char, bool)> {
    let mut previous = ' ';
    text.chars().map(move |c| {
        let is_writing = match (previous, c) {
            ('\u{fe0f}', '\u{200d}') => true,
            (_, '\u{200c}' | '\u{200d}' | '\u{fe0f}') => {
                !previous.is_ascii() && !is_concealed(previous)
            }
            _ => false,
        };
        previous = c;
        (c, is_concealed(c) && !is_writing)
    })
}

pub(crate) fn conceals(text: &str) -> bool {
    marked(text).any(|(_, concealed)| concealed)
}

/// For the body of a page. A very long text is cut, with a notice.
pub(crate) fn text(text: &str) -> Markup {
    let mut room = Room::new(TEXT_BYTES);
    html! { (text_in(&mut room, text)) (room.notice()) }
}

/// For an entry of a list: the first `chars` characters, or fewer if they take much markup.
pub(crate) fn brief(text: &str, chars: usize) -> Markup {
    let mut room = Room::new(BRIEF_BYTES);
    html! { (text_in(&mut room, &clip(text, chars))) @if room.is_exceeded() { "…" } }
}

/// As much of a text as fits.
pub(crate) fn text_in(room: &mut Room, text: &str) -> Markup {
    let mut runs = Vec::new();
    let mut run = String::new();
    let mut characters = marked(text).peekable();
    while let Some((c, concealed)) = characters.next() {
        if c == '\r' && matches!(characters.peek(), Some(('\n', _))) {
            continue;
        }
        let bytes = if concealed {
            CONCEALED_BYTES
        } else {
            escaped_len(c)
        };
        if !room.fits(bytes) {
            break;
        }
        if concealed {
            runs.push((std::mem::take(&mut run), u32::from(c)));
        } else {
            run.push(c);
        }
    }
    html! {
        bdi {
            @for (before, code) in runs {
                (before)
                span.concealed title="A character that would be invisible" { (format!("U+{code:04X}")) }
            }
            (run)
        }
    }
}

/// The bytes of a character in HTML, at most.
pub(super) fn escaped_len(c: char) -> usize {
    if matches!(c, '"' | '&' | '<' | '>') {
        "&quot;".len()
    } else {
        c.len_utf8()
    }
}

/// For places that take no markup: titles, options, drawings and streamed text.
pub(crate) fn flat(text: &str) -> String {
    spelled(text, |out, c| write!(out, "[U+{:04X}]", u32::from(c)))
}

/// JSON text that means the same, with each concealed character as an escape.
pub(crate) fn escaped_json(json: &str) -> String {
    spelled(json, |out, c| {
        c.encode_utf16(&mut [0; 2])
            .iter()
            .try_for_each(|unit| write!(out, "\\u{unit:04x}"))
    })
}

fn spelled(text: &str, spell: impl Fn(&mut String, char) -> std::fmt::Result) -> String {
    let mut out = String::with_capacity(text.len());
    for (c, concealed) in marked(text) {
        if concealed {
            let _ = spell(&mut out, c);
        } else {
            out.push(c);
        }
    }
    out
}

pub(crate) fn clip(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// `order_id` and `orderId` as `Order ID`. A name that is no identifier stays as it is.
pub(crate) fn label(name: &str) -> String {
    let is_identifier = name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_identifier {
        return name.to_owned();
    }
    let mut spaced = String::new();
    for (previous, c) in std::iter::once(' ').chain(name.chars()).zip(name.chars()) {
        if c.is_ascii_uppercase() && previous.is_ascii_lowercase() {
            spaced.push('_');
        }
        spaced.push(c.to_ascii_lowercase());
    }
    let word = |word: &str| match word {
        "id" | "url" | "iban" | "sku" | "vat" => word.to_ascii_uppercase(),
        _ => word.to_owned(),
    };
    let words: Vec<_> = spaced.split('_').map(word).collect();
    capitalized(words.join(" "))
}

pub(crate) fn capitalized(mut text: String) -> String {
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

/// `12,345`.
pub(crate) fn figure(number: u64) -> String {
    grouped(&number.to_string())
}

pub(crate) fn count(number: u64, one: &str, many: &str) -> String {
    format!(
        "{} {}",
        figure(number),
        if number == 1 { one } else { many }
    )
}

pub(crate) fn grouped(digits: &str) -> String {
    let mut out = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            out.push(',');
        }
        out.push(digit);
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn concealed_characters_are_spelled_out() {
        assert_eq!(
            flat("a\u{202e}b\u{1b}[2J\u{e0041}pay\u{200d}pal"),
            "a[U+202E]b[U+001B][2J[U+E0041]pay[U+200D]pal"
        );
        let page = text("<b>\u{202e}").into_string();
        assert!(
            page.contains("&lt;b&gt;") && page.contains("U+202E") && !page.contains('\u{202e}')
        );
    }

    #[test]
    fn ordinary_writing_is_left_alone() {
        for writing in ["می\u{200c}خواهم", "❤\u{fe0f}\u{200d}🔥", "a\n\tb", "שלום"] {
            assert_eq!(flat(writing), writing);
        }
        assert_eq!(flat("é\u{200d}\u{200d}"), "é\u{200d}[U+200D]");
    }

    #[test]
    fn escaped_json_reads_back_the_same() {
        let value = serde_json::json!("a\u{202e}\u{e0041}\u{7f}");
        let escaped = escaped_json(&value.to_string());
        assert!(escaped.is_ascii());
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&escaped).unwrap(),
            value
        );
    }

    #[test]
    fn labels() {
        assert_eq!(
            ["order_id", "orderId", "X-Key", "é", ""].map(label),
            ["Order ID", "Order ID", "X-Key", "é", ""]
        );
    }
}
