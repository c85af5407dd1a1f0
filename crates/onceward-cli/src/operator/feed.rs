//! A thread's live messages, across broken connections.

use std::time::Duration;

use axum::http::Method;
use futures_util::TryStreamExt;
use serde_json::{Value, json};

use super::client::{self, Chunks, Client, MAX_REPLY_BYTES, PATIENCE};
use super::screen::note;
use super::text;
use crate::{Error, Result};

/// A second apart: enough for a deploy.
const TRIES: u32 = 60;

pub(super) struct Feed<'a> {
    client: &'a Client,
    thread: String,
    /// The `seq` of the last event, or -1.
    after: i64,
    chunks: Chunks,
    buffer: Vec<u8>,
}

impl<'a> Feed<'a> {
    pub(super) async fn open(client: &'a Client, thread: String, after: i64) -> Result<Self> {
        let path = format!("/threads/{thread}/events?after={after}");
        let chunks = client
            .open(Method::GET, &path, None, "text/event-stream")
            .await?;
        Ok(Self {
            client,
            thread,
            after,
            chunks,
            buffer: Vec::new(),
        })
    }

    pub(super) fn after(&self) -> i64 {
        self.after
    }

    /// The next event, or a message of the type `delta`, `reset`, `progress` or `stopped`.
    pub(super) async fn next(&mut self) -> Result<Value> {
        while let Some(line) = self.line().await? {
            // The server writes each message's JSON on one line.
            let Some(data) = line.strip_prefix(b"data:") else {
                continue;
            };
            let message = client::parse(data)?;
            match (
                message["type"].as_str(),
                message["problem"]["status"].as_u64(),
            ) {
                (Some("error"), Some(503)) => break,
                (Some("error"), _) => {
                    return Err(Error::failed(text::plain(&message["problem"]["detail"])));
                }
                _ => self.after = message["seq"].as_i64().unwrap_or(self.after),
            }
            return Ok(message);
        }
        self.reconnect().await?;
        Ok(json!({"type": "reset"}))
    }

    /// `None` once the connection has ended, broken or gone silent.
    async fn line(&mut self) -> Result<Option<Vec<u8>>> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.buffer[searched..]
                .iter()
                .position(|byte| *byte == b'\n')
            {
                return Ok(Some(self.buffer.drain(..=searched + end).collect()));
            }
            searched = self.buffer.len();
            match tokio::time::timeout(PATIENCE, self.chunks.try_next()).await {
                Ok(Ok(Some(chunk))) if searched <= MAX_REPLY_BYTES => self.buffer.extend(chunk),
                Ok(Ok(Some(_))) => return Err(client::too_long()),
                _ => return Ok(None),
            }
        }
    }

    async fn reconnect(&mut self) -> Result {
        let mut tries = 0;
        *self = loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            tries += 1;
            match Self::open(self.client, self.thread.clone(), self.after).await {
                Err(error) if error.is_unreachable() && tries == 1 => {
                    note(format!("{error}; trying for a minute"))
                }
                Err(error) if error.is_unreachable() && tries < TRIES => {}
                opened => break opened?,
            }
        };
        Ok(())
    }
}
