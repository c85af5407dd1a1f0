//! URLs in which data stays in its place. These are pure functions.

use reqwest::Url;

use crate::config::source::pieces::{self, Piece, Resolve, encode};

const MAX_BYTES: usize = 16 << 10;

/// The stored form of a URL. Data is percent-encoded, and is refused where even that would move it:
/// in the host, or as a path segment that is empty, `.` or `..`.
pub(crate) fn store(pieces: &[Piece], variable: Resolve<'_>) -> Result<String, String> {
    let encoded = pieces.iter().map(|piece| match piece {
        Piece::Data(data) => Piece::Data(encode(data)),
        Piece::Text(text) => Piece::Text(escape_lone_percents(text)),
        other => other.clone(),
    });
    let encoded: Vec<Piece> = encoded.collect();
    let (url, data_starts) = join(&encoded, variable)?;
    if url.len() > MAX_BYTES {
        return Err(format!(
            "the URL would be longer than {} KiB",
            MAX_BYTES >> 10
        ));
    }
    let path_end = url.find(['?', '#']).unwrap_or(url.len());
    for start in data_starts.into_iter().filter(|start| *start <= path_end) {
        let (before, after) = url[..path_end].split_at(start);
        let Some((_, head)) = before
            .split_once("://")
            .and_then(|(_, rest)| rest.rsplit_once('/'))
        else {
            return Err("a value cannot be part of the URL's host".to_owned());
        };
        let segment = [head, after.split('/').next().unwrap_or_default()].concat();
        // Some servers drop a `;` and what follows it before they resolve dots.
        let name = segment
            .split(';')
            .next()
            .unwrap_or_default()
            .to_lowercase()
            .replace("%2e", ".");
        if matches!(name.trim(), "" | "." | "..") {
            return Err("a value in the URL's path cannot be empty, `.` or `..`".to_owned());
        }
    }
    parse(&url)?;
    Ok(pieces::store(&encoded))
}

/// Otherwise a value could complete the escape, as in `?name=like.%{{ args.name }}`.
fn escape_lone_percents(text: &str) -> String {
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let mut parts = text.split('%');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |done, after| {
        done + if is_escape(after) { "%" } else { "%25" } + after
    })
}

/// The URL that a stored form stands for.
pub(crate) fn resolve(stored: &str, variable: Resolve<'_>) -> Result<Url, String> {
    parse(&join(&pieces::parse(stored)?, variable)?.0)
}

/// The text, and where each piece of data starts. A variable may be a whole base URL, so it is encoded
/// only in the query.
fn join(pieces: &[Piece], variable: Resolve<'_>) -> Result<(String, Vec<usize>), String> {
    let (mut url, mut data_starts) = (String::new(), Vec::new());
    for piece in pieces {
        match piece {
            Piece::Variable(reference) if url.contains('?') => {
                url += &encode(&variable(reference)?)
            }
            Piece::Variable(reference) => url += &variable(reference)?,
            Piece::Text(text) => url += text,
            Piece::Data(data) => {
                data_starts.push(url.len());
                url += data;
            }
        }
    }
    Ok((url, data_starts))
}

/// An error never repeats the URL, which may hold a secret.
pub(crate) fn parse(text: &str) -> Result<Url, String> {
    // A parser drops or rewrites these, which would move the segments that were checked.
    if text.contains(|c: char| c.is_control() || c == '\\' || c == '#') {
        return Err("a URL cannot hold a line break, `\\` or `#`. Percent-encode it".to_owned());
    }
    let rest = text
        .strip_prefix("https://")
        .or_else(|| text.strip_prefix("http://"));
    if rest.is_none_or(|rest| rest.starts_with('/')) {
        return Err("a URL starts with https:// or http:// and a host".to_owned());
    }
    Url::parse(text).map_err(|error| format!("the URL is not valid: {error}"))
}

/// Such as `https://bank.example`.
pub(crate) fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}
