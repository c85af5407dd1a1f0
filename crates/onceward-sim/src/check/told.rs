//! Whatever a caller, a listener or a subscriber was told is in the database.

use std::time::Duration;

use onceward::testing::internals::Recorded;
use onceward::trace::{Body, EffectId, EffectState, Event, Input, Queued, Released};
use onceward::{Catalog, Thread};

use super::Checked;
use crate::agents::SUBSCRIBER;
use crate::deed::Deed;
use crate::world::World;

pub fn stored(world: &World, told: &Thread) -> Result<Recorded, String> {
    let mut threads = world.database.threads().into_iter();
    let stored =
        threads.rfind(|thread| thread.id() == told.id() && thread.opened() == told.opened());
    stored.ok_or_else(|| format!("thread {} was acknowledged, and is not stored", told.id()))
}

/// Runs as a call returns. With no deed, the call started the thread.
pub fn acknowledged(world: &World, told: &Thread, by: &str, deed: Option<&Deed>) -> Checked {
    let thread = stored(world, told)?;
    let (number, trace) = (thread.number, thread.trace());
    for event in told.trace().iter() {
        ensure!(
            trace.get(event.seq) == Some(event),
            "t{number} acknowledged {event:?}, and stored {:?}",
            trace.get(event.seq)
        );
    }
    let effect = |id: &EffectId| {
        thread
            .effects()
            .into_iter()
            .find(|effect| effect.id() == *id)
    };
    let is_recorded = match deed {
        None => trace.turn() > 0,
        Some(Deed::Answer(id, _) | Deed::Dismiss(id)) => world
            .database
            .threads()
            .iter()
            .flat_map(Recorded::requests)
            .any(|request| request.id() == *id && request.votes().any(|vote| vote.user == by)),
        Some(Deed::Send { text, .. }) => {
            let queued = trace.by_type::<Queued>().map(|queued| &queued.input);
            let mut inputs = trace.by_type::<Input>().chain(queued);
            inputs.any(|input| input.value == **text)
        }
        Some(Deed::Cancel) => trace
            .iter()
            .any(|event| matches!(event.body, Body::Cancelled(_) | Body::Finished(_))),
        Some(Deed::ReportDone(id, _)) => effect(id).is_some_and(|effect| {
            matches!(effect.state(), EffectState::Done | EffectState::Released)
        }),
        // Among several attempts it settles nothing, and is kept as evidence.
        Some(Deed::ReportFailed(id)) => effect(id).is_some_and(|effect| {
            effect.result().is_some()
                || effect
                    .look_ups()
                    .any(|(_, look_up)| look_up.message.contains("reported as failed"))
        }),
        Some(Deed::Release(id)) => effect(id).is_some_and(|effect| {
            effect
                .events()
                .any(|event| event.get::<Released>().is_some())
        }),
        Some(Deed::Erase) => thread.is_erased,
        Some(Deed::Resume) => true,
    };
    ensure!(
        is_recorded,
        "t{number} acknowledged {deed:?} by {by}, and did not record it"
    );
    Ok(())
}

pub fn streamed(world: &World, told: &Thread, seq: u64, event: &Event) -> Checked {
    let thread = stored(world, told)?;
    ensure!(
        thread.trace().get(seq) == Some(event),
        "t{} streamed {event} as its event {seq}, which is not stored so",
        thread.number
    );
    Ok(())
}

/// The outbox has a notice for each request and alarm, and no other. An erasure keeps them.
pub async fn notices(world: &World, threads: &[Recorded]) -> Checked {
    let notices = Catalog::new(world.database.store())
        .take_notices(SUBSCRIBER, u32::MAX, Duration::MAX)
        .await;
    let mut found: Vec<_> = notices
        .map_err(|error| error.to_string())?
        .iter()
        .map(|notice| (notice.thread(), notice.seq()))
        .collect();
    let mut wanted = Vec::new();
    for thread in threads {
        let events = thread
            .trace()
            .iter()
            .filter(|event| matches!(event.body, Body::Request(_) | Body::Alarm(_)));
        wanted.extend(events.map(|event| (thread.id(), event.seq)));
    }
    found.sort();
    wanted.sort();
    // A new thread can have the id of an erased one.
    found.dedup();
    wanted.dedup();
    ensure!(
        found == wanted,
        "the outbox has {found:?}, and the traces call for {wanted:?}"
    );
    Ok(())
}
