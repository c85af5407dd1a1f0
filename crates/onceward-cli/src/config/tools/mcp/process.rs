//! A stdio server's process, which cannot outlive the deadline of an effect that it has not answered.
//!
//! A request in a pipe cannot be taken back, and nobody can tell whether it was read, since `npx` and the
//! like pass it on. So the whole process group is killed. This process does that itself, and a watchdog
//! does it if this process is dead or frozen.

use std::io;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::process::Stdio;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::Instant;

use crate::config::source::Variables;

const MAX_LOG_LINE_BYTES: u64 = 64 << 10;
/// All that a server's process gets of this one's environment, which holds other services' secrets.
const INHERITED: [&str; 12] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "TMPDIR",
    "TEMP",
    "SYSTEMROOT",
    "APPDATA",
    "LOCALAPPDATA",
    "USERPROFILE",
];

const SHELL: &str = "/bin/sh";
/// It joins the server's process group, and kills the group after `$1` seconds or when its input closes.
/// A line of input calls it off. It is a script because this program may be a library in another.
const WATCHDOG: &str = r#"
trap '' HUP TERM
PATH=/usr/bin:/bin:$PATH
exec 3<&0
sleep "$1" &
timer=$!
{ read -r _ <&3 || kill -s KILL 0; kill -s KILL "$timer"; } &
echo
wait "$timer"
[ $? -gt 128 ] || kill -s KILL 0
wait
"#;
/// A watchdog's timer is late by the time that it took to start. Past this, the call is not sent.
const MAX_WATCHDOG_LAG: Duration = Duration::from_millis(500);

/// Whether a server can be stopped even when this process cannot act.
pub(super) fn has_watchdog() -> bool {
    cfg!(unix) && Path::new(SHELL).exists()
}

/// How to start a server.
pub(super) struct Program {
    pub(super) words: Vec<String>,
    pub(super) env: Vec<(String, String)>,
    pub(super) folder: PathBuf,
}

/// Dropping it kills the server, and all that it started.
pub(super) struct Process {
    /// `None` once it is killed, after which its id may be another process's.
    child: Mutex<Option<Child>>,
    unanswered: Deadlines,
}

/// Of the effects that the server has not answered.
type Deadlines = Arc<Mutex<Vec<Instant>>>;

pub(super) struct Started {
    pub(super) process: Process,
    pub(super) input: Input,
    pub(super) output: ChildStdout,
}

/// The server's stdin. It takes nothing more once an effect is overdue.
pub(super) struct Input {
    pipe: ChildStdin,
    unanswered: Deadlines,
}

/// Covers one call of an effect. Unless it is [called off](Self::call_off), dropping it kills the server.
pub(super) struct Watch<'a> {
    process: Option<&'a Process>,
    deadline: Instant,
    watchdog: Option<Child>,
}

impl Program {
    /// What it writes to stderr is logged under `name`.
    pub(super) fn start(&self, name: &str, variables: &Arc<Variables>) -> Result<Started, String> {
        let mut child = self
            .command()
            .spawn()
            .map_err(|error| format!("cannot run {:?}: {error}", self.words[0]))?;
        let (Some(pipe), Some(output), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err("the server has no pipes".to_owned());
        };
        tokio::spawn(log_lines(name.to_owned(), errors, variables.clone()));
        let unanswered = Deadlines::default();
        Ok(Started {
            process: Process {
                child: Mutex::new(Some(child)),
                unanswered: unanswered.clone(),
            },
            input: Input { pipe, unanswered },
            output,
        })
    }

    fn command(&self) -> Command {
        let name = &self.words[0];
        let mut command = if name.contains(['/', '\\']) {
            Command::new(self.folder.join(name))
        } else {
            Command::new(name)
        };
        command.args(&self.words[1..]).current_dir(&self.folder);
        inherit_little(&mut command);
        command.envs(self.env.iter().cloned());
        // A group of its own can be killed whole, and Ctrl-C does not reach it in the middle of a call.
        #[cfg(unix)]
        command.process_group(0);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        command
    }
}

fn inherit_little(command: &mut Command) {
    command.env_clear();
    for name in INHERITED {
        if let Some(value) = std::env::var_os(name) {
            command.env(name, value);
        }
    }
}

impl Process {
    /// If the server has exited, this kills what it left behind.
    pub(super) fn is_running(&self) -> bool {
        let mut slot = self.child.lock();
        let Some(child) = slot.as_mut() else {
            return false;
        };
        let group = child.id();
        if matches!(child.try_wait(), Ok(None)) {
            return true;
        }
        kill_group(group);
        *slot = None;
        false
    }

    fn kill(&self) {
        if let Some(child) = self.child.lock().take() {
            kill_group(child.id());
        }
    }

    /// After an error, the call must not be sent.
    pub(super) async fn watch(&self, deadline: Instant) -> Result<Watch<'_>, String> {
        let began = Instant::now();
        let mut watchdog = None;
        if has_watchdog() {
            let started = self.start_watchdog(deadline - began).await;
            watchdog = Some(started.map_err(|error| format!("cannot watch it: {error}"))?);
        }
        let watch = Watch {
            process: Some(self),
            deadline,
            watchdog,
        };
        self.unanswered.lock().push(deadline);
        if began.elapsed() > MAX_WATCHDOG_LAG || Instant::now() >= deadline {
            watch.call_off().await;
            return Err("this machine is too busy to watch it".to_owned());
        }
        if !self.is_running() {
            return Err("it has stopped".to_owned());
        }
        Ok(watch)
    }

    async fn start_watchdog(&self, time: Duration) -> io::Result<Child> {
        let seconds = format!("{:.3}", time.as_secs_f64());
        let mut command = Command::new(SHELL);
        command.args(["-c", WATCHDOG, "onceward-watchdog", &seconds]);
        // With no locale, `sleep` reads a decimal point.
        command.env_clear();
        if let Some(path) = std::env::var_os("PATH") {
            command.env("PATH", path);
        }
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let group = self.child.lock().as_ref().and_then(Child::id);
        let group = group.ok_or_else(|| io::Error::other("it has stopped"))?;
        #[cfg(unix)]
        command.process_group(group.cast_signed());
        let mut watchdog = command.spawn()?;
        if let Some(mut output) = watchdog.stdout.take() {
            output.read_u8().await?;
        }
        Ok(watchdog)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

#[cfg(unix)]
fn kill_group(group: Option<u32>) {
    use rustix::process::{Pid, Signal, kill_process_group};

    if let Some(group) = group.and_then(|id| Pid::from_raw(id.cast_signed())) {
        // It fails if the group is already empty.
        let _ = kill_process_group(group, Signal::KILL);
    }
}

/// Dropping the child kills it alone.
#[cfg(not(unix))]
fn kill_group(_: Option<u32>) {}

impl Watch<'_> {
    /// For a call that the server has answered, or that was never sent.
    pub(super) async fn call_off(mut self) {
        if let Some(process) = self.process.take() {
            let mut unanswered = process.unanswered.lock();
            if let Some(place) = unanswered.iter().position(|other| *other == self.deadline) {
                unanswered.swap_remove(place);
            }
        }
        if let Some(input) = self.watchdog.as_mut().and_then(|dog| dog.stdin.as_mut()) {
            // It fails if the group has been killed meanwhile.
            let _ = input.write_all(b"\n").await;
        }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        if let Some(process) = self.process {
            process.kill();
        }
    }
}

impl AsyncWrite for Input {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let now = Instant::now();
        let earliest = self.unanswered.lock().iter().min().copied();
        if earliest.is_some_and(|deadline| deadline <= now) {
            return Poll::Ready(Err(io::Error::other("an effect's call is overdue")));
        }
        Pin::new(&mut self.pipe).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_shutdown(cx)
    }
}

async fn log_lines(server: String, errors: ChildStderr, variables: Arc<Variables>) {
    let mut errors = BufReader::new(errors);
    let mut line = Vec::new();
    loop {
        let mut bounded = (&mut errors).take(MAX_LOG_LINE_BYTES);
        if let Ok(0) | Err(_) = bounded.read_until(b'\n', &mut line).await {
            return;
        }
        let text = variables.redact(String::from_utf8_lossy(&line).trim_end());
        tracing::info!(server, text, "an MCP server wrote to stderr");
        line.clear();
    }
}
