//! Server-sent events, as an MCP server answers with them.

use std::time::Duration;

use reqwest::Response;

use super::MAX_MESSAGE_BYTES;
use crate::config::tools::client::causes;

pub(super) struct Events {
    response: Response,
    /// What has arrived, of which `unread` is where the next line starts.
    buffer: Vec<u8>,
    unread: usize,
    /// The last line ended with CR, so an LF after it is no line of its own.
    follows_return: bool,
    /// Where a broken stream can be taken up again.
    pub(super) last_id: Option<String>,
    /// How long to wait before that.
    pub(super) retry: Option<Duration>,
}

impl Events {
    pub(super) fn new(response: Response) -> Self {
        Self {
            response,
            buffer: Vec::new(),
            unread: 0,
            follows_return: false,
            last_id: None,
            retry: None,
        }
    }

    /// Goes on in another response.
    pub(super) fn resumed(self, response: Response) -> Self {
        Self {
            last_id: self.last_id,
            retry: self.retry,
            ..Self::new(response)
        }
    }

    /// The next event's data, or `None` at the end. The last event may lack its blank line.
    pub(super) async fn next(&mut self) -> Result<Option<Vec<u8>>, String> {
        let mut data = Vec::new();
        let mut id = None;
        while let Some(line) = self.line().await? {
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            let text = |value| String::from_utf8_lossy(value).trim().to_owned();
            if line.is_empty() {
                self.last_id = id.or(self.last_id.take());
                return Ok(Some(data));
            } else if let Some(more) = line.strip_prefix(b"data:") {
                data.extend(more);
                data.push(b'\n');
            } else if let Some(value) = line.strip_prefix(b"id:") {
                id = Some(text(value));
            } else if let Some(value) = line.strip_prefix(b"retry:") {
                self.retry = text(value).parse().ok().map(Duration::from_millis);
            }
            check_size(&data)?;
        }
        Ok(Some(data).filter(|data| !data.is_empty()))
    }

    async fn line(&mut self) -> Result<Option<Vec<u8>>, String> {
        let mut line = Vec::new();
        loop {
            while let Some(&byte) = self.buffer.get(self.unread) {
                self.unread += 1;
                let followed_return = std::mem::replace(&mut self.follows_return, byte == b'\r');
                match byte {
                    b'\n' if followed_return => {}
                    b'\n' | b'\r' => return Ok(Some(line)),
                    _ => line.push(byte),
                }
            }
            check_size(&line)?;
            let chunk = self.response.chunk().await;
            let Some(chunk) = chunk.map_err(|error| causes(&error.without_url()))? else {
                return Ok(Some(line).filter(|line| !line.is_empty()));
            };
            self.buffer = chunk.into();
            self.unread = 0;
        }
    }
}

fn check_size(bytes: &[u8]) -> Result<(), String> {
    if bytes.len() > MAX_MESSAGE_BYTES {
        return Err(format!("an event has over {} MiB", MAX_MESSAGE_BYTES >> 20));
    }
    Ok(())
}

/// The data of each event in this body. This is for fuzzers.
#[cfg(feature = "unstable-internals")]
pub async fn read_events(body: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let mut events = Events::new(axum::http::Response::new(body.to_vec()).into());
    let mut all = Vec::new();
    while let Some(data) = events.next().await? {
        all.push(data);
    }
    Ok(all)
}
