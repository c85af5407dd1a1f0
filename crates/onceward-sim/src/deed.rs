//! Calls from outside, each through some process, and the check of what they were told.

use std::sync::Arc;

use onceward::testing::internals::Recorded;
use onceward::trace::{EffectId, RequestId};
use onceward::{Catalog, Error, OnBusy, Thread, ThreadId, TurnOptions, User};
use serde_json::Value;

use crate::world::World;
use crate::{check, fleet};

#[derive(Clone, Debug)]
pub enum Deed {
    Answer(RequestId, Value),
    Dismiss(RequestId),
    /// The text is unique, and is the idempotency key too.
    Send {
        text: String,
        /// `None` leaves it to the agent.
        on_busy: Option<OnBusy>,
    },
    Cancel,
    Resume,
    ReportDone(EffectId, usize),
    ReportFailed(EffectId),
    Release(EffectId),
    Erase,
}

/// A user has the role that their id begins with. Owners are in finance too, which must not help them.
pub fn user(id: &str, tenant: &str) -> User {
    let role = id
        .split('-')
        .next()
        .filter(|role| *role != "owner")
        .unwrap_or("finance");
    User::new(id).in_tenant(tenant).role(role)
}

/// As [`act`], with nobody to read the reply.
pub fn order(world: &Arc<World>, thread: &Recorded, by: &str, deed: Deed) {
    let (shared, id, by) = (world.clone(), thread.id(), by.to_owned());
    world.errand(async move { drop(act(&shared, id, &by, deed).await) });
}

/// `None` if the process died first.
pub async fn act(
    world: &Arc<World>,
    id: ThreadId,
    by: &str,
    deed: Deed,
) -> Option<Result<(), Error>> {
    let recorded = world
        .database
        .threads()
        .into_iter()
        .rfind(|thread| thread.id() == id)?;
    let (member, catalog) = fleet::any(world);
    let catalog = catalog.by(user(by, &recorded.opened().tenant));
    let told = member
        .process
        .run(carry_out(world, catalog, id, &deed))
        .await;
    world.tell(|| {
        let told = told.as_ref().map(|told| told.as_ref().map(Thread::state));
        format!(
            "{by} asked p{} for {deed:?} on t{}, and got {told:?}",
            member.number, recorded.number
        )
    });
    Some(told?.map(|thread| {
        if let Err(fault) = check::acknowledged(world, &thread, by, Some(&deed)) {
            world.violate(fault);
        }
    }))
}

async fn carry_out(
    world: &World,
    catalog: Catalog,
    id: ThreadId,
    deed: &Deed,
) -> Result<Thread, Error> {
    let catalog = if let Deed::Send { text, .. } = deed {
        catalog.idempotent(text)
    } else {
        catalog
    };
    let mut thread = catalog.thread(id).await?;
    // The handle grows stale, as it does behind an open page.
    tokio::time::sleep(world.dice.ms(0, world.dice.of([0, 5, 1000]))).await;
    match deed {
        Deed::Answer(request, value) => thread.answer(*request, value).await,
        Deed::Dismiss(request) => thread.dismiss(*request).await,
        Deed::Send {
            text,
            on_busy: None,
        } => thread.send(text).await,
        Deed::Send {
            text,
            on_busy: Some(on_busy),
        } => {
            thread
                .send_with(text, TurnOptions::new().on_busy(*on_busy))
                .await
        }
        Deed::Cancel => thread.cancel().await,
        Deed::Resume => thread.resume().await,
        Deed::ReportDone(effect, receipt) => thread.report_done(*effect, receipt).await,
        Deed::ReportFailed(effect) => thread.report_failed(*effect, "declined").await,
        Deed::Release(effect) => thread.release(*effect, "it bounced").await,
        Deed::Erase => catalog.delete(id).await.map(|()| thread.state()),
    }?;
    Ok(thread)
}

/// Whether the caller cannot tell if anything was recorded.
pub fn is_unsure<T>(told: &Option<Result<T, Error>>) -> bool {
    matches!(told, None | Some(Err(Error::Store(_) | Error::Stopped)))
}
