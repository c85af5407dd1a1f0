//! From an HTTP response to a reply.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use reqwest::Response;
use tokio::time::{Instant, timeout_at};

use super::decode::{decode_text, decompress};
use super::reply::{Body, MAX_BODY_BYTES, Reply};

/// A body that has not arrived by `deadline` is unreadable, and the status still counts.
pub(super) async fn read(mut response: Response, deadline: Instant) -> Reply {
    let headers = headers_of(&response);
    let status = response.status().as_u16();
    let reply = match read_bytes(&mut response, MAX_BODY_BYTES, deadline).await {
        Ok(bytes) => of_bytes(status, bytes, &headers),
        Err(body) => Reply::new(status, body),
    };
    Reply {
        retry_after: headers
            .get("retry-after")
            .and_then(|wait| retry_after(wait)),
        headers,
        ..reply
    }
}

pub(super) fn headers_of(response: &Response) -> BTreeMap<String, String> {
    let mut headers = BTreeMap::<String, String>::new();
    for (name, value) in response.headers() {
        let text = match str::from_utf8(value.as_bytes()) {
            Ok(text) => text.to_owned(),
            // HTTP's old character set is Latin-1.
            Err(_) => value.as_bytes().iter().copied().map(char::from).collect(),
        };
        let joined = headers.entry(name.as_str().to_owned()).or_default();
        if !joined.is_empty() {
            *joined += ", ";
        }
        *joined += &text;
    }
    headers
}

/// The whole body, unpacked. The error is a body that says why it is unreadable.
pub(super) async fn read_bytes(
    response: &mut Response,
    limit: usize,
    deadline: Instant,
) -> Result<Vec<u8>, Body> {
    let mut bytes = Vec::new();
    loop {
        let Ok(chunk) = timeout_at(deadline, response.chunk()).await else {
            return Err(Body::unreadable("it did not arrive in time", &bytes));
        };
        match chunk {
            Ok(Some(chunk)) if bytes.len() + chunk.len() <= limit => bytes.extend(chunk),
            Ok(Some(_)) => return Err(Body::too_big(&bytes)),
            Ok(None) => break,
            Err(_) => {
                return Err(Body::unreadable(
                    "the connection broke before its end",
                    &bytes,
                ));
            }
        }
    }
    let codings = response.headers().get("content-encoding");
    let codings = codings.and_then(|value| value.to_str().ok());
    match decompress(bytes, codings.unwrap_or_default(), limit) {
        Ok(bytes) if bytes.len() > limit => Err(Body::too_big(&bytes)),
        Ok(bytes) => Ok(bytes),
        Err(why) => Err(Body::unreadable(&why, &[])),
    }
}

fn of_bytes(status: u16, bytes: Vec<u8>, headers: &BTreeMap<String, String>) -> Reply {
    let content_type = headers.get("content-type").map_or("", String::as_str);
    match decode_text(&bytes, content_type) {
        Some(decoded) => Reply::of_text(status, decoded),
        None => Reply::new(status, Body::unreadable("it is not text", &bytes)),
    }
}

fn retry_after(header: &str) -> Option<Duration> {
    if let Ok(seconds) = header.trim().parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let date = httpdate::parse_http_date(header).ok()?;
    date.duration_since(SystemTime::now()).ok()
}
