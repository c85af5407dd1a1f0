//! From a fold to an append: the stored events and the index rows that they change.

use std::sync::Arc;

use super::Catalog;
use super::journal::Terms;
use crate::store::{
    Append, EffectRow, EffectWrite, Guard, Head, Identity, NewNotice, NoticeKind, RequestRow,
};
use crate::trace::digest::KeyHash;
use crate::trace::{
    Body, Changes, EffectIntent, EffectRecord, EffectResult, EffectState, Event, Fold, Opened,
    RequestRecord, Site, Timestamp,
};

/// `wake` may put off the wake time of a site.
pub(crate) fn head(fold: &Fold, wake: impl Fn(Site, Timestamp) -> Timestamp) -> Head {
    let waits = fold.waits();
    Head {
        state: fold.state_from(&waits),
        wake_at: waits
            .iter()
            .filter_map(|(site, wait)| Some(wake(*site, wait.wake_at?)))
            .min(),
        on_hold: waits.iter().any(|(_, wait)| wait.on_hold),
        open_effects: fold.has_open_effects(),
    }
}

pub(super) fn append(
    catalog: &Catalog,
    fold: &Fold,
    saved: u64,
    changes: &Changes,
    id: u64,
    terms: Terms,
) -> Append {
    let Opened {
        agent,
        tenant,
        owner,
        name,
        nonce,
        ..
    } = fold.opened();
    let identity = || {
        Arc::new(Identity {
            tenant: tenant.clone(),
            owner: owner.clone(),
            agent: agent.clone(),
            name: name.clone(),
        })
    };
    let effects = || changes.effects.iter().filter_map(|tag| fold.effect(*tag));
    let mut writes: Vec<_> = effects()
        .map(|effect| EffectWrite {
            row: effect_row(fold, &effect),
            guard: guard(&effect, saved),
        })
        .collect();
    // A result that frees a key comes before a claim of it.
    writes.sort_by_key(|write| write.guard != Guard::None);
    Append {
        thread: fold.thread,
        nonce: *nonce,
        id,
        seq: saved,
        open: (saved == 0).then(identity),
        events: fold.trace.since(saved).map(Event::encode).collect(),
        lease: terms.lease,
        // The fold's "at once" would jump the queue of all that is due already.
        head: Head {
            wake_at: terms
                .head
                .wake_at
                .map(|time| time.max(fold.trace.at(fold.trace.len() - 1).time)),
            ..terms.head
        },
        not_after: terms.not_after,
        requests: changes
            .requests
            .iter()
            .filter_map(|tag| fold.request(*tag))
            .map(|request| request_row(fold, &request))
            .collect(),
        effects: writes,
        notices: if catalog.config.subscribers.is_empty() {
            Vec::new()
        } else {
            notices(catalog, fold, saved, effects())
        },
    }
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
    let (
        Opened {
            agent,
            tenant,
            owner,
            ..
        },
        time,
    ) = (fold.opened(), request.event().time);
    RequestRow {
        id: request.id(),
        tenant: tenant.clone(),
        owner: owner.clone(),
        agent: agent.clone(),
        kind: request.kind,
        role: request.role.clone(),
        state: request.state(),
        created_at: time,
        updated_at: time,
    }
}

pub(crate) fn effect_row(fold: &Fold, effect: &EffectRecord) -> EffectRow {
    let (
        EffectIntent {
            action,
            claim,
            approvers,
            ..
        },
        tenant,
    ) = (effect.intent(), &fold.opened().tenant);
    EffectRow {
        id: effect.id(),
        tenant: tenant.clone(),
        kind: action.kind.clone(),
        key: Some(action.key.clone()),
        args_hash: action.args_hash(),
        state: effect.state(),
        alarm: effect.has_open_alarm(),
        approvers: approvers.clone(),
        created_at: effect.first().time,
        updated_at: effect.last().time,
        key_hash: KeyHash::new(tenant, &action.kind, &action.key),
        claim: claim.number,
        generation: claim.generation,
        idempotency_key: claim.idempotency_key,
    }
}

fn notices(
    catalog: &Catalog,
    fold: &Fold,
    saved: u64,
    effects: impl Iterator<Item = EffectRecord>,
) -> Vec<NewNotice> {
    let kind_of = |event: &Event| match &event.body {
        Body::Request(_) => Some(NoticeKind::RequestOpened),
        Body::EffectResult(EffectResult {
            effect: Some(_), ..
        }) => Some(NoticeKind::EffectSettled),
        Body::Alarm(_) => Some(NoticeKind::Alarm),
        Body::Finished(_) => Some(NoticeKind::TurnFinished),
        _ => None,
    };
    let in_doubt = |effect: &EffectRecord| effect.state() == EffectState::InDoubt;
    // Doubt has no event of its own, so its notice goes by the effect's first intent.
    let doubts = effects.filter(|effect| {
        in_doubt(effect) && !effect.before(saved).is_some_and(|before| in_doubt(&before))
    });
    let all: Vec<_> = (fold
        .trace
        .since(saved)
        .filter_map(|event| Some((event.seq, kind_of(event)?))))
    .chain(doubts.map(|effect| (effect.first().seq, NoticeKind::EffectInDoubt)))
    .collect();
    let mut notices = Vec::new();
    for (subscriber, kinds) in &catalog.config.subscribers {
        let wanted = all.iter().filter(|(_, kind)| kinds.contains(kind));
        notices.extend(wanted.map(|&(seq, kind)| NewNotice {
            subscriber: subscriber.clone(),
            seq,
            kind,
        }));
    }
    notices
}
