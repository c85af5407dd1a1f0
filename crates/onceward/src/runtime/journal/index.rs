//! From a fold to the index rows that stand beside its events.

use std::sync::Arc;

use crate::store::{EffectRow, EffectWrite, Guard, Head, Identity, RequestRow};
use crate::trace::digest::KeyHash;
use crate::trace::{
    Changes, EffectIntent, EffectRecord, Event, Fold, RequestRecord, Site, Timestamp,
};

pub(crate) fn head(fold: &Fold) -> Head {
    head_with(fold, |_, time| time)
}

/// `wake` may put off the wake time of a site.
pub(crate) fn head_with(fold: &Fold, wake: impl Fn(Site, Timestamp) -> Timestamp) -> Head {
    let waits = fold.waits();
    let wake_times = waits
        .iter()
        .filter_map(|(site, wait)| Some(wake(*site, wait.wake_at?)));
    Head {
        state: fold.state_from(&waits),
        wake_at: wake_times.min(),
        on_hold: waits.iter().any(|(_, wait)| wait.on_hold),
        open_effects: fold.has_open_effects(),
    }
}

pub(super) fn identity(fold: &Fold) -> Arc<Identity> {
    let opened = fold.opened();
    Arc::new(Identity {
        tenant: opened.tenant.clone(),
        owner: opened.owner.clone(),
        agent: opened.agent.clone(),
        name: opened.name.clone(),
    })
}

pub(super) fn request_rows(fold: &Fold, changes: &Changes) -> Vec<RequestRow> {
    let requests = changes.requests.iter().filter_map(|tag| fold.request(*tag));
    requests
        .map(|request| request_row(fold, &request))
        .collect()
}

pub(super) fn effect_writes(fold: &Fold, saved: u64, changes: &Changes) -> Vec<EffectWrite> {
    let mut writes = Vec::new();
    for effect in changes.effects.iter().filter_map(|tag| fold.effect(*tag)) {
        writes.push(EffectWrite {
            row: effect_row(fold, &effect),
            guard: guard(&effect, saved),
        });
    }
    // A result that frees a key comes before a claim of it.
    writes.sort_by_key(|write| write.guard != Guard::None);
    writes
}

fn guard(effect: &EffectRecord, saved: u64) -> Guard {
    let mut unsaved = effect.events().filter(|event| event.seq >= saved);
    match unsaved.find_map(Event::get::<EffectIntent>) {
        Some(intent) if intent.attempt == 1 => Guard::Claim,
        Some(_) => Guard::Resend,
        None => Guard::None,
    }
}

pub(crate) fn request_row(fold: &Fold, request: &RequestRecord) -> RequestRow {
    let opened = fold.opened();
    let asked_at = request.event().time;
    RequestRow {
        id: request.id(),
        tenant: opened.tenant.clone(),
        owner: opened.owner.clone(),
        agent: opened.agent.clone(),
        kind: request.kind,
        role: request.role.clone(),
        state: request.state(),
        created_at: asked_at,
        updated_at: asked_at,
    }
}

pub(crate) fn effect_row(fold: &Fold, effect: &EffectRecord) -> EffectRow {
    let tenant = &fold.opened().tenant;
    let intent = effect.intent();
    let action = &intent.action;
    EffectRow {
        id: effect.id(),
        tenant: tenant.clone(),
        kind: action.kind.clone(),
        key: Some(action.key.clone()),
        args_hash: action.args_hash(),
        state: effect.state(),
        alarm: effect.has_open_alarm(),
        approvers: intent.approvers.clone(),
        created_at: effect.first().time,
        updated_at: effect.last().time,
        key_hash: KeyHash::new(tenant, &action.kind, &action.key),
        claim: intent.claim.number,
        generation: intent.claim.generation,
        idempotency_key: intent.claim.idempotency_key,
    }
}
