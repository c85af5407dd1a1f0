//! A child process: this test binary again, which takes commands on its input and replies in lines.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use onceward::trace::{Finished, RequestId, RequestKind};
use onceward::{Catalog, Error, State, TurnOptions};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::PATIENCE;
use super::bank::Bank;
use super::database::Database;
use super::desk::{self, Desk};

const IS_CHILD: &str = "ONCEWARD_TEST_IS_CHILD";
const ENTRY: &str = "processes::child::a_child_that_nobody_disturbs_pays_once";
/// Tells replies from the test harness's own output.
const REPLY: &str = "reply: ";

/// Each has one reply, unless it says otherwise. An error's reply is its message.
#[derive(Serialize, Deserialize)]
pub(crate) enum Command {
    /// Comes first.
    Open(Desk),
    /// From now on, stand still right after the commit of this `seq` or of the turn's end, and say `still`.
    StandStillAt(u64),
    /// Stand still right after the commit of this process's so-manyth event, in any thread, and say `still`.
    StandStillAfter(u64),
    /// Start the team's thread, and answer its approvals until it is finished. It needs a worker.
    DriveTeam,
    Work,
    Start(u32),
    Approve {
        request: String,
        user: u32,
    },
    /// Start, approve and resume this order's thread until it is finished.
    Drive(u32),
    /// Says `draining`, and then `stopped`.
    ShutDown,
}

/// Dropping it kills the process.
pub(crate) struct Child {
    process: process::Child,
    replies: mpsc::UnboundedReceiver<String>,
}

impl Child {
    /// A process that waits for its first command.
    pub(crate) async fn spawn() -> Self {
        // With SIGXFSZ ignored, a write past the limit on file sizes fails as one on a full disk does.
        let mut process = process::Command::new("sh")
            .args(["-c", r#"trap '' XFSZ; exec "$@""#, "sh"])
            .arg(std::env::current_exe().unwrap())
            .args([ENTRY, "--exact", "--nocapture"])
            .env(IS_CHILD, "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (output, (sender, replies)) =
            (process.stdout.take().unwrap(), mpsc::unbounded_channel());
        std::thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                line.split_once(REPLY)
                    .into_iter()
                    .for_each(|(_, reply)| drop(sender.send(reply.to_owned())));
            }
        });
        let mut child = Self { process, replies };
        assert_eq!(child.reply().await, "up");
        child
    }

    pub(crate) async fn open(desk: &Desk) -> Self {
        let mut child = Self::spawn().await;
        assert_eq!(child.ask(Command::Open(desk.clone())).await, "ok");
        child
    }

    pub(crate) async fn worker(desk: &Desk) -> Self {
        let mut child = Self::open(desk).await;
        assert_eq!(child.ask(Command::Work).await, "ok");
        child
    }

    pub(crate) fn id(&self) -> u32 {
        self.process.id()
    }

    pub(crate) fn tell(&mut self, command: Command) {
        let line = serde_json::to_string(&command).unwrap() + "\n";
        self.process
            .stdin
            .as_ref()
            .unwrap()
            .write_all(line.as_bytes())
            .unwrap();
    }

    pub(crate) async fn reply(&mut self) -> String {
        let reply = tokio::time::timeout(PATIENCE, self.replies.recv()).await;
        reply
            .expect("the child never replied")
            .expect("the child died")
    }

    pub(crate) async fn ask(&mut self, command: Command) -> String {
        self.tell(command);
        self.reply().await
    }

    pub(crate) fn signal(&self, name: &str) {
        let line = format!("kill -{name} {}", self.id());
        assert!(
            process::Command::new("sh")
                .args(["-c", &line])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Sends SIGKILL, and checks that the process had lived until then.
    pub(crate) fn kill(mut self) {
        self.process.kill().unwrap();
        assert_eq!(self.process.wait().unwrap().signal(), Some(9));
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Every child enters through this test.
#[tokio::test]
async fn a_child_that_nobody_disturbs_pays_once() {
    if std::env::var_os(IS_CHILD).is_some() {
        return serve().await;
    }
    let (database, bank) = (Database::sqlite(), Bank::reliable());
    let mut child = Child::open(&Desk::new(database.url(), &bank)).await;
    assert_eq!(child.ask(Command::Drive(1)).await, "finished");
    bank.assert_sent_once([1]).await;
}

fn say(reply: impl std::fmt::Display) {
    println!("{REPLY}{reply}");
}

fn say_result(result: Result<State, Error>) {
    result.map_or_else(say, say);
}

async fn serve() {
    // The runtime would contain a panic in one of its tasks, and the parent would never hear of it.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("a child {panic}");
        process::exit(101);
    }));
    let (sender, mut commands) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        for line in std::io::stdin().lines().map_while(Result::ok) {
            sender.send(serde_json::from_str(&line).unwrap()).unwrap();
        }
        // No child outlives its parent.
        process::exit(0);
    });
    say("up");
    let Some(Command::Open(desk)) = commands.recv().await else {
        panic!("`Open` comes first")
    };
    let mut catalog = desk.open().await;
    say("ok");
    while let Some(command) = commands.recv().await {
        match command {
            Command::Open(_) => panic!("the store is open already"),
            Command::StandStillAt(seq) => {
                catalog = standing_still(catalog, seq);
                say("ok");
            }
            Command::StandStillAfter(events) => {
                let seen = AtomicU64::new(1);
                catalog = catalog.observe(move |_, _, _| {
                    if seen.fetch_add(1, SeqCst) >= events {
                        stand_still();
                    }
                });
                say("ok");
            }
            Command::DriveTeam => say_result(drive_team(&catalog).await),
            Command::Work => {
                tokio::spawn(
                    catalog
                        .worker()
                        .concurrency(16)
                        .poll(Duration::from_millis(100))
                        .run(),
                );
                say("ok");
            }
            Command::Start(order) => say_result(
                desk::start(&catalog, order)
                    .await
                    .map(|thread| thread.state()),
            ),
            Command::Approve { request, user } => {
                say_result(approve(&catalog, request.parse().unwrap(), user).await)
            }
            Command::Drive(order) => say_result(drive(&catalog, order).await),
            Command::ShutDown => {
                tokio::join!(biased; catalog.shutdown(), async { say("draining") });
                say("stopped");
            }
        }
    }
}

/// The child's runtime has one thread, so nothing at all happens after that commit.
fn standing_still(catalog: Catalog, seq: u64) -> Catalog {
    catalog.observe(move |_, _, event| {
        if event.seq >= seq || event.get::<Finished>().is_some() {
            stand_still();
        }
    })
}

fn stand_still() -> ! {
    say("still");
    loop {
        std::thread::park();
    }
}

async fn drive_team(catalog: &Catalog) -> Result<State, Error> {
    let mut thread = match catalog
        .start_with("team", "Go", TurnOptions::new().thread_name("0"))
        .await
    {
        Err(Error::NameTaken) => catalog.thread(desk::thread_id(0)).await?,
        started => started?,
    };
    while thread.refresh().await? != State::Finished {
        if let Some(request) = desk::open_request(&thread, RequestKind::Approval) {
            desk::approve(&mut thread, &desk::finance(1), request).await?;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(thread.state())
}

async fn approve(catalog: &Catalog, request: RequestId, user: u32) -> Result<State, Error> {
    desk::approve(
        &mut catalog.thread(request.thread()).await?,
        &desk::finance(user),
        request,
    )
    .await
}

async fn drive(catalog: &Catalog, order: u32) -> Result<State, Error> {
    let mut thread = desk::start(catalog, order).await?;
    while thread.refresh().await? != State::Finished {
        if let Some(request) = desk::open_request(&thread, RequestKind::Approval) {
            desk::approve(&mut thread, &desk::finance(1), request).await?;
        } else if thread.state() == State::Running
            || thread.wake_at().is_some_and(|time| time <= thread.now())
        {
            thread.resume().await?;
        } else {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
    Ok(thread.state())
}
