//! Follows a thread until a front end's run is over.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use onceward::trace::Event;
use onceward::{State, Thread, Update};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::conversation::Ending;
use crate::limits::Slot;
use crate::problem::{Code, Problem};
use crate::service::{Caller, Follow, Result};

const HEARTBEAT: Duration = Duration::from_secs(15);
/// A client that reads nothing for this long loses its run, which holds the whole thread.
const STALLED: Duration = Duration::from_secs(30);
const LINGER: Duration = Duration::from_secs(10);
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// One protocol's words for what happens in a run.
pub(super) trait Translate: Send + 'static {
    const CONTENT_TYPE: &'static str;

    fn frame(item: &Value) -> String;
    fn heartbeat(&self, thread: &Thread) -> String;
    /// The thread's trace has this event already.
    fn event(&mut self, thread: &Thread, event: &Event) -> Vec<Value>;
    /// More text of the reply that will probably be recorded at `seq`.
    fn delta(&mut self, thread: &Thread, seq: u64, text: &str) -> Vec<Value>;
    fn reset(&mut self, thread: &Thread) -> Vec<Value>;
    fn end(&mut self, thread: &Thread, ending: &Ending) -> Vec<Value>;
    fn error(&mut self, thread: &Thread, code: &str, message: &str) -> Vec<Value>;
}

/// These front ends do not poll, so a run outlasts a short sleep or the recovery of a lost reply.
#[derive(Default)]
struct Linger(Option<Instant>);

impl Linger {
    fn ending(&mut self, caller: &Caller, thread: &Thread) -> Option<Ending> {
        if thread.state() == State::Running {
            return None;
        }
        let ending = Ending::of(thread, &caller.view(thread));
        // A parent does not know when a child's recovery is due.
        let has_doubts = || thread.children().iter().any(|child| child.in_doubt);
        let wake = thread
            .wake_at()
            .or_else(|| has_doubts().then(|| thread.now()));
        let (Ending::Later, Some(wake)) = (&ending, wake) else {
            return Some(ending);
        };
        let until = *self.0.get_or_insert_with(|| Instant::now() + LINGER);
        (Instant::now() + wake.since(thread.now()) >= until).then_some(ending)
    }
}

fn draining() -> Problem {
    let detail =
        "the server is shutting down; the turn is recorded and goes on, so do not repeat it";
    Problem::new(Code::Unavailable, detail)
}

/// The thread at the end of the run.
pub(super) async fn settle(caller: &Caller, mut thread: Thread) -> Result<(Thread, Ending)> {
    let mut linger = Linger::default();
    loop {
        thread = caller.wait(thread, HEARTBEAT).await;
        match linger.ending(caller, &thread) {
            Some(ending) => return Ok((thread, ending)),
            None if caller.app.drain.has_begun() => return Err(draining()),
            None => sleep(LOOK_AGAIN).await,
        }
        thread.refresh().await?;
    }
}

/// Streams the `opening`, and then the run from the event at `from` on.
pub(super) fn stream<T: Translate>(
    caller: Caller,
    slot: Slot,
    thread: Thread,
    from: u64,
    translate: T,
    opening: &[Value],
) -> Response {
    let (sender, mut receiver) = mpsc::channel(1);
    let follow = caller.follow(slot, &thread, from);
    let opening = frames::<T>(opening);
    let mut run = Run {
        caller,
        thread,
        follow,
        translate,
        next: from,
        stopped: false,
        linger: Linger::default(),
    };
    tokio::spawn(async move {
        let _ = sender.send(opening).await;
        tokio::select! {
            () = run.pump(&sender) => {}
            () = sender.closed() => {}
        }
    });
    let body = futures_util::stream::poll_fn(move |cx| {
        receiver.poll_recv(cx).map(|it| it.map(Ok::<_, Infallible>))
    });
    respond::<T>(Body::from_stream(body))
}

pub(super) fn frames<T: Translate>(items: &[Value]) -> String {
    items.iter().map(T::frame).collect()
}

pub(super) fn respond<T: Translate>(body: Body) -> Response {
    let headers = [
        (header::CONTENT_TYPE, T::CONTENT_TYPE),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (headers, [("x-accel-buffering", "no")], body).into_response()
}

struct Run<T> {
    caller: Caller,
    thread: Thread,
    follow: Follow,
    translate: T,
    /// The `seq` of the next event to tell of.
    next: u64,
    /// The thread has stopped since its last event.
    stopped: bool,
    linger: Linger,
}

impl<T: Translate> Run<T> {
    async fn pump(&mut self, sender: &mpsc::Sender<String>) {
        let mut sent_at = Instant::now();
        loop {
            let (items, is_over) = self.advance().await.unwrap_or_else(|problem| {
                (
                    self.translate
                        .error(&self.thread, problem.code.as_str(), &problem.detail),
                    true,
                )
            });
            let text = match items.as_slice() {
                [] if sent_at.elapsed() < HEARTBEAT => continue,
                [] => self.translate.heartbeat(&self.thread),
                items => frames::<T>(items),
            };
            let sent = timeout(STALLED, sender.send(text)).await;
            if !matches!(sent, Ok(Ok(()))) || is_over {
                return;
            }
            sent_at = Instant::now();
        }
    }

    /// What to send next, and whether that ends the run.
    async fn advance(&mut self) -> Result<(Vec<Value>, bool)> {
        let patience = if self.stopped {
            LOOK_AGAIN
        } else {
            HEARTBEAT / 3
        };
        let items = match timeout(patience, self.follow.next()).await {
            Err(_) if self.stopped => return self.try_to_end().await,
            Err(_) => Vec::new(),
            Ok(update) => match update.ok_or_else(draining)?? {
                Update::Stopped(_) => return self.try_to_end().await,
                Update::Event(event) => {
                    if event.seq >= self.thread.trace().len() {
                        self.thread.refresh().await?;
                    }
                    (self.next, self.stopped) = (event.seq + 1, false);
                    self.translate.event(&self.thread, &event)
                }
                Update::Delta(text) => self.translate.delta(&self.thread, self.next, &text),
                Update::Reset => self.translate.reset(&self.thread),
                _ => Vec::new(),
            },
        };
        Ok((items, false))
    }

    async fn try_to_end(&mut self) -> Result<(Vec<Value>, bool)> {
        self.stopped = true;
        self.thread.refresh().await?;
        let is_told = self.next >= self.thread.trace().len();
        let ending = self
            .linger
            .ending(&self.caller, &self.thread)
            .filter(|_| is_told);
        Ok(ending.map_or_else(Default::default, |ending| {
            (self.translate.end(&self.thread, &ending), true)
        }))
    }
}
