//! From a fold to the index rows that stand beside its events.

use std::sync::Arc;

use crate::request::{Standing, latest_card};
use crate::store::{
    BudgetWrite, EffectRow, EffectWrite, Guard, Head, Identity, Lease, NewRejection, RequestRow,
    Unsent,
};
use crate::trace::digest::KeyHash;
use crate::trace::{
    Body, Changes, EffectIntent, EffectRecord, EffectState, Event, Fold, RequestRecord, Site,
    SleepReason, State, Timestamp, Wait,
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
        // A child is erased with its root.
        open_effects: fold.has_open_effects() || fold.has_letters() || fold.parent().is_some(),
    }
}

pub(super) fn unsent(fold: &Fold, lease: Lease) -> Option<Unsent> {
    let goes_on = matches!(lease, Lease::Take(..) | Lease::Keep(_));
    let waits = fold.waits().into_iter();
    let idle = waits.filter(|(_, wait)| !goes_on || wait.state != State::Running);
    let times: Vec<_> = idle
        .filter_map(|(site, wait)| unsent_since(fold, site, wait))
        .collect();
    Some(Unsent {
        count: times.len() as u32,
        since: times.into_iter().min()?,
    })
}

fn unsent_since(fold: &Fold, site: Site, wait: Wait) -> Option<Timestamp> {
    if let Some(effect) = fold.open_effect_at(site) {
        let is_turned_away = effect.state() == EffectState::Sending && wait.state != State::Running;
        return is_turned_away.then(|| effect.first().time);
    }
    if site.call.is_some_and(|call| fold.is_awaiting(call)) {
        return None;
    }
    let last = fold.events_at(site).next_back()?;
    match &last.body {
        Body::Sleep(sleep) if sleep.reason == SleepReason::Hold => Some(last.time),
        Body::Sleep(_) | Body::Failure(_) | Body::Request(_) if wait.state != State::Waiting => {
            let standing = Standing::after(latest_card(fold, site));
            Some(standing.approved()?.request.decision()?.time)
        }
        _ => None,
    }
}

pub(super) fn identity(fold: &Fold) -> Arc<Identity> {
    let opened = fold.opened();
    Arc::new(Identity {
        tenant: opened.tenant.clone(),
        owner: opened.owner.clone(),
        agent: opened.agent.clone(),
        name: opened.name.clone(),
        root: fold.parent().map(|parent| parent.root),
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
            rejections_seen: effect.intent().rejections_seen,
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

/// What the events from `saved` on take from budgets and give back, with one write for each count.
pub(super) fn budget_writes(fold: &Fold, saved: u64, changes: &Changes) -> Vec<BudgetWrite> {
    let tenant = &fold.opened().tenant;
    let mut writes = Vec::<BudgetWrite>::new();
    for effect in changes.effects.iter().filter_map(|tag| fold.effect(*tag)) {
        let charges = &effect.intent().charges;
        if charges.is_empty() {
            continue;
        }
        let before = effect.before(saved);
        let was_charged = before.as_ref().is_some_and(EffectRecord::is_charged);
        let sign = i64::from(effect.is_charged()) - i64::from(was_charged);
        for charge in charges.iter().filter(|one| sign != 0 && one.amount > 0) {
            let mut write = BudgetWrite {
                id: charge.count_id(tenant),
                tenant: tenant.clone(),
                charge: charge.clone(),
                change: sign * charge.amount.cast_signed(),
                // A late `done` has happened, so it is charged even past the limit.
                is_capped: before.is_none() && !charge.waived,
                intent: effect.first().seq,
            };
            if let Some(place) = writes.iter().position(|other| other.id == write.id) {
                write = write.merged_with(writes.swap_remove(place));
            }
            writes.push(write);
        }
    }
    writes
}

/// A decided request changes no further, so each rejection comes here once.
pub(super) fn new_rejections(fold: &Fold, changes: &Changes) -> Vec<NewRejection> {
    let of = |request: RequestRecord| {
        let vote = request.decision().filter(|vote| vote.rejects())?;
        Some(NewRejection {
            key_hash: request.business_key(fold.opened())?,
            tag: request.tag,
            user: vote.user.to_owned(),
            role: request.role.clone(),
            digest: request.action_digest()?.to_owned(),
        })
    };
    let requests = changes.requests.iter().filter_map(|tag| fold.request(*tag));
    requests.filter_map(of).collect()
}

pub(crate) fn request_row(fold: &Fold, request: &RequestRecord) -> RequestRow {
    let opened = fold.opened();
    let asked = request.event();
    RequestRow {
        id: request.id(),
        tenant: opened.tenant.clone(),
        owner: opened.owner.clone(),
        agent: fold.agent_at(asked.turn, asked.step).to_owned(),
        kind: request.kind,
        role: request.role.clone(),
        state: request.state(),
        key_hash: request.business_key(opened),
        created_at: asked.time,
        updated_at: asked.time,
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
        owner: Some(fold.opened().owner.clone()),
        approvers: intent.approvers.clone(),
        audit: effect.audit(),
        created_at: effect.first().time,
        updated_at: effect.last().time,
        key_hash: KeyHash::new(tenant, &action.kind, &action.key),
        claim: intent.claim.number,
        generation: intent.claim.generation,
        idempotency_key: intent.claim.idempotency_key,
    }
}
