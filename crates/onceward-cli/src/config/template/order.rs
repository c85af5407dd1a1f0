//! `<` and `>` that refuse what cannot be compared. MiniJinja sorts null below every number and every
//! number below every text, so `amount > 100` would be false for a null, and true for `"5"`.

use std::cmp::Ordering;
use std::fmt;
use std::iter::Peekable;

use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior, Value};

use super::scope;

/// MiniJinja's operators cannot be replaced, so [`checked`] turns each into a call of this function.
const FUNCTION: &str = "_in_order";
/// Each operator, with the other names of its test.
const OPERATORS: [(&str, &[&str]); 4] = [
    ("<", &["lt", "lessthan"]),
    ("<=", &["le"]),
    (">", &["gt", "greaterthan"]),
    (">=", &["ge"]),
];

/// It quotes the expression, and no value.
#[derive(Debug)]
pub(super) struct Incomparable(String);

impl fmt::Display for Incomparable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Incomparable {}

pub(super) fn install(environment: &mut Environment<'static>) {
    let is_strict = matches!(environment.undefined_behavior(), UndefinedBehavior::Strict);
    environment.add_function(
        FUNCTION,
        move |left: Value, right: Value, operator: String, words: String| {
            in_order(&left, &operator, &right, is_strict, &format!("`{words}`"))
        },
    );
    for (operator, names) in OPERATORS {
        for name in names.iter().copied().chain([operator]) {
            environment.add_test(name, move |left: Value, right: Value| {
                in_order(
                    &left,
                    operator,
                    &right,
                    is_strict,
                    &format!("the test `{name}`"),
                )
            });
        }
    }
}

fn in_order(
    left: &Value,
    operator: &str,
    right: &Value,
    is_strict: bool,
    what: &str,
) -> Result<bool, Error> {
    let has = |kind| left.kind() == kind || right.kind() == kind;
    let fault = if has(ValueKind::Undefined) {
        return if is_strict {
            Err(ErrorKind::UndefinedError.into())
        } else {
            Ok(false)
        };
    } else if left.kind() == right.kind() && !has(ValueKind::None) {
        return Ok(match left.cmp(right) {
            Ordering::Less => operator.starts_with('<'),
            Ordering::Equal => operator.ends_with('='),
            Ordering::Greater => operator.starts_with('>'),
        });
    } else if has(ValueKind::None) {
        "compares null"
    } else if has(ValueKind::String) && has(ValueKind::Number) {
        "compares text with a number. Add `| int` or `| float`"
    } else {
        "compares values of different types"
    };
    Err(Error::from(ErrorKind::InvalidOperation)
        .with_source(Incomparable(format!("{what} {fault}"))))
}

/// The expression with its comparisons checked. It must parse, which also bounds its depth.
pub(super) fn checked(source: &str) -> String {
    group(&mut tokens(source).peekable()).checked
}

/// The template with the comparisons in its tags checked. It must parse.
pub(super) fn checked_template(source: &str) -> String {
    let mut template = String::new();
    let mut copied = 0;
    let mut is_raw = false;
    for tag in scope::split_tags(source).1 {
        // Each tag is a slice of the source.
        let start = tag.as_ptr().addr() - source.as_ptr().addr();
        let opening = source[..start].trim_end().trim_end_matches(['-', '+']);
        let is_block = opening.ends_with("{%");
        if is_block && matches!(tag, "raw" | "endraw") {
            is_raw = tag == "raw";
        }
        if is_raw || !tag.contains(['<', '>']) {
            continue;
        }
        let mut code = start..start + tag.len();
        if is_block {
            code.start += tag.find(|c: char| !c.is_alphabetic()).unwrap_or(0);
        }
        if is_block && tag.starts_with("for") && tag.ends_with(" recursive") {
            code.end -= " recursive".len();
        }
        template += &source[copied..code.start];
        copied = code.end;
        template += &checked(&source[code]);
    }
    template + &source[copied..]
}

/// A part of an expression, as written and as it runs.
#[derive(Default)]
struct Part {
    written: String,
    checked: String,
}

impl Part {
    fn push(&mut self, written: &str, checked: &str) {
        self.written += written;
        self.checked += checked;
    }
}

/// Reads to the end, or through the bracket that closes the group.
fn group<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Part {
    let mut done = Part::default();
    let mut operand = Part::default();
    let mut chain = Vec::new();
    let mut previous = "";
    loop {
        let token = tokens.next().unwrap_or_default();
        // As in `body.in`, `x is not none` and `x is in [1]`.
        let is_name = matches!(previous, "." | "is") && token.starts_with(char::is_alphabetic);
        match token {
            _ if is_name => operand.push(token, token),
            "(" | "[" | "{" => {
                let inner = group(tokens);
                operand.push(token, token);
                operand.push(&inner.written, &inner.checked);
            }
            "<" | "<=" | ">" | ">=" | "==" | "!=" | "in" => {
                chain.push((std::mem::take(&mut operand), token))
            }
            "not" if !operand.written.trim().is_empty() => {
                tokens.find(|token| *token == "in");
                chain.push((std::mem::take(&mut operand), "not in"));
            }
            "" | ")" | "]" | "}" | "," | ":" | "=" | "and" | "or" | "not" | "if" | "else" => {
                chain.push((std::mem::take(&mut operand), ""));
                let part = comparisons(&std::mem::take(&mut chain));
                done.push(&part.written, &part.checked);
                done.push(token, token);
                if matches!(token, "" | ")" | "]" | "}") {
                    return done;
                }
            }
            _ => operand.push(token, token),
        }
        if !token.trim().is_empty() && (previous, token) != ("is", "not") {
            previous = token;
        }
    }
}

/// Operands, each with the operator that follows it. `a < b < c` means `a < b and b < c`.
fn comparisons(chain: &[(Part, &str)]) -> Part {
    let mut part = Part::default();
    for (operand, operator) in chain {
        part.push(&operand.written, &operand.checked);
        part.push(operator, operator);
    }
    let orders = |operator: &str| operator.starts_with(['<', '>']);
    if chain.iter().any(|(_, operator)| orders(operator)) {
        let words = serde_json::Value::from(part.written.trim());
        let pairs = chain
            .iter()
            .zip(&chain[1..])
            .map(|((left, operator), (right, _))| {
                let (left, right) = (&left.checked, &right.checked);
                if orders(operator) {
                    format!("{FUNCTION}({left}, {right}, '{operator}', {words})")
                } else {
                    format!("{left} {operator} {right}")
                }
            });
        part.checked = format!(" ({}) ", pairs.collect::<Vec<_>>().join(" and "));
    }
    part
}

/// Strings, words, operators and single characters, which together are the source.
fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    std::iter::from_fn(move || {
        let length = match rest.chars().next()? {
            quote @ ('"' | '\'') => {
                let mut is_escaped = false;
                let closes = |c: char| {
                    let closes = c == quote && !is_escaped;
                    is_escaped = c == '\\' && !is_escaped;
                    closes
                };
                rest[1..].find(closes).map_or(rest.len(), |end| end + 2)
            }
            '<' | '>' | '=' | '!' if rest[1..].starts_with('=') => 2,
            first if in_word(first) => rest.find(|c| !in_word(c)).unwrap_or(rest.len()),
            first => first.len_utf8(),
        };
        let (token, after) = rest.split_at(length);
        rest = after;
        Some(token)
    })
}
