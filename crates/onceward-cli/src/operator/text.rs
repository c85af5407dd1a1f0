//! Other people's text, made safe to show: nothing in it can move the cursor, reorder a line, hide
//! itself or run as a formula. No I/O.

use std::fmt::Write;

use serde_json::Value;

/// Controls, and characters that are invisible or change the direction of text. Joiners stay, because
/// scripts and emoji need them.
fn is_hidden(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}'
        )
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{fff9}'..='\u{fffb}')
        || matches!(c, '\u{e0000}'..='\u{e007f}')
}

/// The text on one line, with each hidden character spelt as in JSON. So JSON keeps its meaning.
pub(super) fn line(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' => shown.push_str("\\n"),
            '\t' => shown.push_str("\\t"),
            c if is_hidden(c) => {
                for unit in c.encode_utf16(&mut [0; 2]) {
                    let _ = write!(shown, "\\u{unit:04x}");
                }
            }
            c => shown.push(c),
        }
    }
    shown
}

/// Text of several lines. Each further line gets a margin, so that none can pass for the program's own.
pub(crate) fn block(text: &str, margin: &str) -> String {
    text.split('\n')
        .map(line)
        .collect::<Vec<_>>()
        .join(&format!("\n{margin}"))
}

pub(crate) fn json(value: &Value) -> String {
    line(&value.to_string())
}

/// A string without its quotes, null as nothing, a list with commas, and all else as JSON.
pub(super) fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => line(text),
        Value::Array(items) if items.iter().all(Value::is_string) => {
            items.iter().map(plain).collect::<Vec<_>>().join(", ")
        }
        _ => json(value),
    }
}

/// A CSV cell that a spreadsheet reads as text.
pub(super) fn cell(value: &Value) -> String {
    let text = plain(value);
    let is_formula = text
        .trim_start()
        .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{text}") } else { text }
}

/// A time as `5m ago` or `in 2h`.
pub(super) fn relative(time: &Value) -> String {
    let Some(time) = time
        .as_str()
        .and_then(|text| text.parse::<jiff::Timestamp>().ok())
    else {
        return String::new();
    };
    let ago = jiff::Timestamp::now().as_second() - time.as_second();
    let span = match ago.abs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        // To the nearest, so that 72 hours less a moment are 3 days.
        seconds @ ..172_800 => format!("{}h", (seconds + 1800) / 3600),
        seconds => format!("{}d", (seconds + 43_200) / 86_400),
    };
    if ago < 0 {
        format!("in {span}")
    } else {
        format!("{span} ago")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_keeps_its_meaning_for_every_character() {
        let value = json!((char::MIN..=char::MAX).collect::<String>());
        let shown = json(&value);
        assert!(!shown.contains(is_hidden));
        assert!(serde_json::from_str::<Value>(&shown).unwrap() == value);
    }

    #[test]
    fn no_cell_is_a_formula() {
        for (text, shown) in [
            ("=1+1", "'=1+1"),
            (" @x", "' @x"),
            ("\t=1", "\\t=1"),
            ("\r-1", "\\u000d-1"),
            ("a=1", "a=1"),
        ] {
            assert_eq!(cell(&json!(text)), shown);
        }
    }
}
