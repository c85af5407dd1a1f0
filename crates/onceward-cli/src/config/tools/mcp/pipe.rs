//! JSON-RPC over a process's stdin and stdout, a message to a line.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::ChildStdout;
use tokio::sync::{mpsc, oneshot};

use super::MAX_MESSAGE_BYTES;
use super::process::Input;
use super::protocol::{self, Answer, Incoming};

/// Messages that wait for a server to read. Further senders wait too.
const QUEUE: usize = 256;
const STOPPED: &str = "the server has stopped";

pub(super) struct Pipe {
    outgoing: mpsc::Sender<Value>,
    calls: Arc<Mutex<Calls>>,
    last_id: AtomicU64,
}

#[derive(Default)]
struct Calls {
    waiting: HashMap<u64, oneshot::Sender<Answer>>,
    /// Why no more answers will come.
    end: Option<String>,
}

impl Calls {
    fn close(&mut self, why: String) {
        self.end.get_or_insert(why);
        self.waiting.clear();
    }
}

/// Forgets its request when it is dropped.
struct Waiter<'a>(&'a Pipe, u64);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.calls.lock().waiting.remove(&self.1);
    }
}

impl Pipe {
    /// Its tasks end with the process.
    pub(super) fn open(input: Input, output: ChildStdout) -> Self {
        let (outgoing, queue) = mpsc::channel(QUEUE);
        let calls = Arc::<Mutex<Calls>>::default();
        tokio::spawn(write_lines(input, queue, calls.clone()));
        tokio::spawn(read_lines(output, outgoing.downgrade(), calls.clone()));
        Self {
            outgoing,
            calls,
            last_id: AtomicU64::new(0),
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.calls.lock().end.is_some() || self.outgoing.is_closed()
    }

    pub(super) async fn tell(&self, message: Value) -> Result<(), String> {
        let sent = self.outgoing.send(message).await;
        sent.map_err(|_| STOPPED.to_owned())
    }

    /// `request` makes the message from its id.
    pub(super) async fn ask(&self, request: impl FnOnce(u64) -> Value) -> Result<Answer, String> {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let (sender, answer) = oneshot::channel();
        {
            let mut calls = self.calls.lock();
            if let Some(why) = &calls.end {
                return Err(why.clone());
            }
            calls.waiting.insert(id, sender);
        }
        let _waiter = Waiter(self, id);
        self.tell(request(id)).await?;
        answer.await.map_err(|_| {
            let why = self.calls.lock().end.clone();
            why.unwrap_or_else(|| STOPPED.to_owned())
        })
    }
}

/// A task of its own, since a caller that gives up must not leave half a line.
async fn write_lines(mut input: Input, mut queue: mpsc::Receiver<Value>, calls: Arc<Mutex<Calls>>) {
    while let Some(message) = queue.recv().await {
        let own_id = message.get("method").and(message["id"].as_u64());
        let is_given_up = own_id.is_some_and(|id| !calls.lock().waiting.contains_key(&id));
        if is_given_up {
            continue;
        }
        let line = format!("{message}\n");
        if input.write_all(line.as_bytes()).await.is_err() {
            calls.lock().close(STOPPED.to_owned());
            return;
        }
    }
}

async fn read_lines(
    output: ChildStdout,
    outgoing: mpsc::WeakSender<Value>,
    calls: Arc<Mutex<Calls>>,
) {
    let mut output = BufReader::new(output);
    let why = loop {
        let mut line = Vec::new();
        let mut bounded = (&mut output).take(MAX_MESSAGE_BYTES as u64 + 1);
        if let Ok(0) | Err(_) = bounded.read_until(b'\n', &mut line).await {
            break STOPPED.to_owned();
        }
        if line.len() > MAX_MESSAGE_BYTES {
            break format!(
                "the server wrote a line of over {} MiB",
                MAX_MESSAGE_BYTES >> 20
            );
        }
        for message in messages_in(&line) {
            match message {
                Incoming::Answer(id, answer) => {
                    let waiting = id.and_then(|id| calls.lock().waiting.remove(&id));
                    if let Some(waiting) = waiting {
                        let _ = waiting.send(answer);
                    }
                }
                Incoming::Question(response) => {
                    // A server that asks and does not read loses the response.
                    let _ = outgoing.upgrade().map(|queue| queue.try_send(response));
                }
            }
        }
    };
    calls.lock().close(why);
}

/// Servers print banners and progress to stdout too, and not always with a line break.
fn messages_in(line: &[u8]) -> Vec<Incoming> {
    let is_damaged = str::from_utf8(line).is_err();
    let text = String::from_utf8_lossy(line);
    let messages = protocol::read(&text, is_damaged);
    match text.find("{\"") {
        Some(start) if start > 0 && messages.is_empty() => {
            protocol::read(&text[start..], is_damaged)
        }
        _ => messages,
    }
}
