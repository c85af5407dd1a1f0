//! A store whose calls take long, at the worst moment.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use onceward::testing::internals::{Call, Database, Fate, Faults, Process, Recorded};
use onceward::testing::{FakeBank, Fault};
use onceward::trace::Timestamp;
use onceward::{Catalog, Recovery, Run, State};
use serde_json::json;
use tokio::time::sleep;

use crate::desk::*;

const SECOND: Duration = Duration::from_secs(1);

struct Script<F>(F);

impl<F: Fn(Call) -> Fate + Send + Sync + 'static> Faults for Script<F> {
    fn fate(&self, call: Call) -> Fate {
        self.0(call)
    }

    fn committed(&self, _: &Recorded, _: u64) {}

    fn breach(&self, what: String) {
        panic!("{what}");
    }
}

/// A sound process, and one on the same store whose calls meet these fates.
fn two_processes(
    bank: &FakeBank,
    fate: impl Fn(Call) -> Fate + Send + Sync + 'static,
) -> (Catalog, Catalog) {
    let database = Database::starting_at(Timestamp::from_unix_ms(1_700_000_000_000));
    let graph = paying(Pay::new(bank, Recovery::ask));
    let deploy = catalog(graph).lease(SECOND);
    let sound = Process::start(&deploy, &database, 1, Arc::new(Script(|_| Fate::default())));
    let slow = Process::start(&deploy, &database, 2, Arc::new(Script(fate)));
    (
        sound.catalog().clone(),
        slow.catalog().running(Run::Background),
    )
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_renewed_while_every_read_and_poll_hangs() {
    let bank = FakeBank::new();
    bank.fail_next(Fault::Hang);
    let (sound, slow) = two_processes(&bank, |call| Fate {
        there: HOUR * u32::from(call == Call::Read),
        ..Fate::default()
    });
    let id = start(&slow, order("A", 500)).await.id();
    let mut thread = sound.thread(id).await.unwrap();

    // A worker that took the thread over would record the attempt as in doubt.
    let state = unattended(&sound, &mut thread, 8 * SECOND).await;
    assert_eq!((state, amounts(&bank)), (State::Running, vec![500]));
}

#[tokio::test(start_paused = true)]
async fn a_thread_that_a_hold_has_just_refused_wakes_when_it_is_lifted() {
    let bank = FakeBank::new();
    let is_first = AtomicBool::new(true);
    let (sound, slow) = two_processes(&bank, move |call| {
        let is_intent = matches!(call, Call::Append { has_intent, .. } if has_intent);
        Fate {
            back: MINUTE * u32::from(is_intent && is_first.swap(false, SeqCst)),
            ..Fate::default()
        }
    });
    sound.hold().await.unwrap();
    start(&slow, order("A", 500)).await;

    // The refusal is on its way back, so the thread still has its lease.
    sleep(MINUTE / 2).await;
    sound.unhold().await.unwrap();
    assert_eq!(bank.requests(), 0);
    sleep(MINUTE / 2 + SECOND).await;
    assert_eq!(amounts(&bank), [500]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_overtakes_the_second_attempts_success_raises_an_alarm() {
    let bank = FakeBank::new();
    bank.fail_next(Fault::LoseRequest);
    let paid = bank.clone();
    let (sound, slow) = two_processes(&bank, move |call| {
        let is_after_payment = matches!(call, Call::Append { .. }) && !paid.payments().is_empty();
        Fate {
            there: MINUTE * u32::from(is_after_payment),
            ..Fate::default()
        }
    });
    let mut thread = start(&sound, order("A", 500)).await;
    unattended(&sound, &mut thread, MINUTE).await;
    let mut at_slow = slow.thread(thread.id()).await.unwrap();
    let retry = json!({"outcome": "retry"});
    decide(&mut at_slow, retry).await.unwrap();

    // The bank has said "done", and that is not in the store yet.
    sleep(MINUTE / 2).await;
    assert_eq!(amounts(&bank), [500]);
    let effect = thread.effects()[0].id();
    thread.report_failed(effect, "it bounced").await.unwrap();
    let evidence = thread.effects()[0].look_ups().count();
    assert_eq!(evidence, 1, "{}", thread.trace());
    sleep(HOUR).await;
    thread.refresh().await.unwrap();
    assert_eq!(outcome(&thread), Some(onceward::Outcome::Done));
    assert!(thread.effects()[0].has_open_alarm());
}
