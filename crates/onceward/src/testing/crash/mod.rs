//! The crash test: one conversation, played again and again with a crash at each point in turn.

pub(super) mod fuse;
mod play;
mod report;

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use self::play::Play;
pub use self::report::CrashReport;
use super::FakeBank;
use crate::runtime::{Agent, Catalog};

const AGENT: &str = "agent";

/// A stand-in for the service that an agent acts on.
pub trait FakeService: 'static {
    /// One line for each call that took effect, such as `refund 4500 for P-2041`. Leave out reads, and
    /// repeats that the real service would drop because of their idempotency key.
    fn calls(&self) -> impl Future<Output = Vec<String>>;
}

impl FakeService for FakeBank {
    async fn calls(&self) -> Vec<String> {
        self.payments()
            .iter()
            .map(|paid| format!("pay {} cents for {}", paid.amount_cents, paid.key))
            .collect()
    }
}

/// Plays a conversation with an agent once for each point at which its process can die, and fails if a
/// crash makes a call reach the service twice. Leases, timeouts and timers cost no real time.
///
/// ```
/// use onceward::testing::{CrashTest, FakeBank};
/// use onceward::{Attempt, Context, Graph};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let careless = |bank: &FakeBank| {
///     let bank = bank.clone();
///     Graph::starting_at("pay").node("pay", move |_: Context| {
///         let bank = bank.clone();
///         async move { Ok(bank.pay(&Attempt::for_test("P-2041"), 4500).await.map_or("No.", |_| "Paid.")) }
///     })
/// };
/// let report = CrashTest::new(FakeBank::new, careless).send("Refund P-2041").run().await.unwrap_err();
/// assert_eq!(report.duplicates(), ["pay 4500 cents for P-2041"]);
/// # }
/// ```
#[must_use = "a crash test does nothing until it is run"]
pub struct CrashTest<S> {
    service: Box<dyn Fn() -> S>,
    setups: Vec<Box<Setup<S>>>,
    script: Vec<Line>,
}

type Setup<S> = dyn Fn(Catalog, &S) -> Catalog;

enum Line {
    Send(Value),
    Answer(Value),
    Approve,
}

impl<S: FakeService> CrashTest<S> {
    /// Each play gets a new service. Each process builds its agent anew, so that nothing in the agent's
    /// memory outlives a crash.
    pub fn new<A: Agent>(
        service: impl Fn() -> S + 'static,
        agent: impl Fn(&S) -> A + 'static,
    ) -> Self {
        let test = Self {
            service: Box::new(service),
            setups: Vec::new(),
            script: Vec::new(),
        };
        test.catalog(move |catalog, service| catalog.agent(AGENT, agent(service)))
    }

    /// Sets up each process's catalog: with [resources](Catalog::resources), or [a user](Catalog::by)
    /// who owns the thread.
    pub fn catalog(mut self, setup: impl Fn(Catalog, &S) -> Catalog + 'static) -> Self {
        self.setups.push(Box::new(setup));
        self
    }

    /// The user opens a turn with this input.
    ///
    /// # Panics
    /// If it is not JSON.
    #[track_caller]
    pub fn send(self, input: impl Serialize) -> Self {
        self.then(Line::Send(
            serde_json::to_value(input).expect("an input must be JSON"),
        ))
    }

    /// Someone who may do so gives this answer to the first open request. A quorum takes one for each vote.
    ///
    /// # Panics
    /// If it is not JSON.
    #[track_caller]
    pub fn answer(self, answer: impl Serialize) -> Self {
        self.then(Line::Answer(
            serde_json::to_value(answer).expect("an answer must be JSON"),
        ))
    }

    /// Answers a gate with `{"approved": true}`, and any other request with `true`.
    pub fn approve(self) -> Self {
        self.then(Line::Approve)
    }

    fn then(mut self, line: Line) -> Self {
        self.script.push(line);
        self
    }

    /// Plays the conversation without a crash, then with each one. It returns the number of crashes.
    pub async fn run(self) -> Result<usize, CrashReport> {
        let clean = Play::through(&self, None).await;
        let mut report = CrashReport::of_clean(&clean)?;
        for point in 0.. {
            let crashed = Play::through(&self, Some((point, &clean))).await;
            if crashed.crash.is_none() {
                break;
            }
            report.compare(&clean, crashed);
        }
        report.into_result()
    }
}

impl<S> fmt::Debug for CrashTest<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CrashTest").finish_non_exhaustive()
    }
}
