//! Lines of standard input.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use tokio::sync::oneshot;

use crate::{Error, Result};

const MAX_LINE_BYTES: usize = onceward::json::MAX_BYTES;

pub(super) struct Keyboard {
    pub(super) is_terminal: bool,
}

impl Keyboard {
    pub(super) fn new() -> Self {
        Self {
            is_terminal: io::stdin().is_terminal(),
        }
    }

    /// The next line, trimmed, or `None` at the end. Only a terminal is shown the prompt.
    pub(super) async fn ask(&self, prompt: &str) -> Result<Option<String>> {
        if self.is_terminal {
            let _ = write!(io::stderr(), "{prompt}");
        }
        let (sender, line) = oneshot::channel();
        // Not one of tokio's threads, which the process would wait for after Ctrl-C.
        std::thread::spawn(move || {
            let mut line = String::new();
            let read = io::stdin()
                .lock()
                .take(MAX_LINE_BYTES as u64 + 1)
                .read_line(&mut line);
            sender.send(read.map(|_| line))
        });
        let line = line.await.map_err(Error::failed)?;
        let line =
            line.map_err(|error| Error::failed(format!("cannot read standard input: {error}")))?;
        if line.len() > MAX_LINE_BYTES {
            let limit = MAX_LINE_BYTES >> 20;
            return Err(Error::failed(format!("a line is longer than {limit} MiB")));
        }
        if line.is_empty() {
            return Ok(None);
        }
        Ok(Some(line.trim_start_matches('\u{feff}').trim().to_owned()))
    }
}
