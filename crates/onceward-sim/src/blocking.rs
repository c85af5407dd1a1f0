//! A synchronous SDK on a pool of threads: its call waits for a thread, stalls, and only then sends.

use std::sync::Arc;
use std::time::Duration;

use onceward::Attempt;
use onceward::trace::{Body, Event, Failure, FailureKind};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::bank::{self, Entry, Sent};
use crate::history::Intended;
use crate::world::World;

const LONGEST_WAIT: Duration = Duration::from_secs(8);
const LONGEST_STALL: Duration = Duration::from_secs(20);

/// The call goes on whatever becomes of `perform`.
pub fn send(world: &Arc<World>, attempt: &Attempt, mut entry: Entry) -> oneshot::Receiver<Sent> {
    let (sender, receiver) = oneshot::channel();
    let pool = world.clone();
    let attempt = attempt.clone();
    world.errand(async move {
        if pool.dice.one_in(3) {
            sleep(pool.dice.up_to(LONGEST_WAIT)).await;
        }
        let Some(_running) = attempt.begin_unstoppable() else {
            return pool.count("blocking code: not started");
        };
        sleep(pool.dice.up_to(LONGEST_STALL)).await;
        let process = pool.fleet.lock().members[entry.intent.process]
            .process
            .clone();
        if !process.is_dead() && !was_taken_over(&pool, &entry.intent) {
            pool.count("blocking code: sent");
            entry.sent_at = pool.now();
            let _ = sender.send(bank::send(&pool, entry));
        }
    });
    receiver
}

/// Nobody can wait for the code of a process that has lost its lease, and no promise covers that.
fn was_taken_over(world: &World, intent: &Intended) -> bool {
    let is_own_end = |event: &Event| match &event.body {
        Body::Failure(Failure {
            kind: FailureKind::Attempt(note),
            ..
        }) => note.attempt == intent.attempt,
        Body::Report(report) => report.note.attempt == intent.attempt,
        _ => false,
    };
    let effects = world.database.threads()[intent.thread].effects();
    let effect = effects.iter().find(|effect| effect.id() == intent.effect);
    let next = effect.and_then(|effect| effect.events().find(|event| event.seq > intent.seq));
    next.is_some_and(|event| !is_own_end(event))
}
