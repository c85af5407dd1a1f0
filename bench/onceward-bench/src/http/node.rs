//! A server in a child process.

use std::io::{BufRead, BufReader, Lines};
use std::process::{ChildStdout, Command, Stdio};

use serde_json::Value;

use super::client::Client;
use super::server;
use crate::process::Owned;
use crate::{Result, random_text};

pub(super) struct Node {
    child: Owned,
    output: Lines<BufReader<ChildStdout>>,
    /// A client for each user.
    pub(super) users: Vec<Client>,
}

impl Node {
    pub(super) fn start(store: &str) -> Result<Self> {
        let secret = random_text::<32>();
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["http-server", store])
            .env(server::SECRET, &secret);
        let mut child = Owned(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()?,
        );
        let mut output =
            BufReader::new(child.0.stdout.take().ok_or("the server has no output")?).lines();
        let client = Client::new(output.next().ok_or("the server did not start")??.parse()?);
        let users = server::tokens(&secret)
            .map(|token| client.bearing(&token))
            .collect();
        Ok(Self {
            child,
            output,
            users,
        })
    }

    pub(super) fn process(&self) -> u32 {
        self.child.0.id()
    }

    /// Stops it, and gives its report of what it paid.
    pub(super) fn stop(mut self) -> Result<Value> {
        drop(self.child.0.stdin.take());
        Ok(serde_json::from_str(
            &self.output.next().ok_or("the server gave no report")??,
        )?)
    }
}
