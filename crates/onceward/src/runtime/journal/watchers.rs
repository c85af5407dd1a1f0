//! Those who are told of every commit: subscribers through the outbox, and observers at once.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::runtime::process::guarded;
use crate::store::{BudgetWrite, Crossing, NewNotice, NoticeKind};
use crate::submission::{ActionRecord, is_action_thread};
use crate::trace::{
    Body, BudgetLevel, Changes, EffectRecord, EffectState, Event, FailureKind, Fold, Opened,
    RequestState, Tag, ThreadId,
};

type Observer = dyn Fn(ThreadId, &Opened, &Event) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Watchers {
    pub(crate) subscribers: Vec<Subscriber>,
    pub(crate) observers: Vec<Arc<Observer>>,
}

#[derive(Clone)]
pub(crate) struct Subscriber {
    pub(crate) name: Arc<str>,
    pub(crate) kinds: Vec<NoticeKind>,
}

impl Watchers {
    /// The notices of the events that `fold` has beyond `before`.
    pub(super) fn notices(
        &self,
        fold: &Fold,
        before: &Fold,
        changes: &Changes,
        budgets: &[BudgetWrite],
    ) -> Vec<NewNotice> {
        if self.subscribers.is_empty() {
            return Vec::new();
        }
        let saved = before.trace.len();
        let mut happened = Vec::new();
        for event in fold.trace.since(saved) {
            happened.extend(kind_of(fold, event).map(|kind| (event.seq, kind)));
        }
        for request in changes.requests.iter().filter_map(|tag| fold.request(*tag)) {
            if request.state() != RequestState::Open {
                happened.push((request.event().seq, NoticeKind::RequestClosed));
            }
        }
        let progress = fold.trace.since(saved).rfind(|event| is_progress(event));
        if let Some(event) = progress.filter(|_| fold.privacy.roles().next().is_some()) {
            happened.push((event.seq, NoticeKind::Progress));
        }
        for effect in changes.effects.iter().filter_map(|tag| fold.effect(*tag)) {
            if fell_in_doubt(&effect, saved) {
                // Doubt has no event of its own, so its notice goes by the effect's first intent.
                happened.push((effect.first().seq, NoticeKind::EffectInDoubt));
            }
        }
        if is_action_thread(fold) {
            let ended = inputs_of_ended_actions(fold, saved).into_iter();
            happened.extend(ended.map(|seq| (seq, NoticeKind::ActionOver)));
        }
        let certain = happened.into_iter().map(|(seq, kind)| (seq, kind, None));
        let possible: Vec<_> = certain.chain(crossings(budgets)).collect();
        let mut notices = Vec::new();
        for subscriber in &self.subscribers {
            for &(seq, kind, crossing) in &possible {
                if subscriber.kinds.contains(&kind) {
                    notices.push(NewNotice {
                        subscriber: subscriber.name.clone(),
                        seq,
                        kind,
                        effect: effect_of(fold.trace.at(seq)),
                        crossing,
                    });
                }
            }
        }
        notices
    }

    pub(super) fn observe(&self, fold: &Fold, first_new: u64) {
        for observer in &self.observers {
            for event in fold.trace.since(first_new) {
                // The commit stands, whatever an observer does.
                let _ = guarded(|| observer(fold.thread, fold.opened(), event));
            }
        }
    }
}

/// Only the store knows whether a write takes its count to a new level.
fn crossings(budgets: &[BudgetWrite]) -> Vec<(u64, NoticeKind, Option<Crossing>)> {
    let levels = [
        (BudgetLevel::NearlySpent, NoticeKind::BudgetNearlySpent),
        (BudgetLevel::Spent, NoticeKind::BudgetSpent),
    ];
    let mut crossings = Vec::new();
    for (budget, write) in budgets.iter().enumerate() {
        for (level, kind) in levels {
            let mark = level.mark(write.charge.limit);
            crossings.push((write.intent, kind, Some(Crossing { budget, mark })));
        }
    }
    crossings
}

fn effect_of(event: &Event) -> Option<Tag> {
    match &event.body {
        Body::EffectIntent(intent) => Some(intent.effect),
        Body::EffectResult(result) => result.effect,
        Body::Alarm(alarm) => Some(alarm.effect),
        _ => None,
    }
}

/// Whether it may change what has become of a request or its action.
fn is_progress(event: &Event) -> bool {
    match &event.body {
        Body::Input(input) => input.request.is_some(),
        Body::Opened(_) | Body::ModelOutput(_) | Body::Summary(_) | Body::Finished(_) => false,
        Body::Queued(_) | Body::Delivered(_) | Body::EffectIntent(_) => false,
        _ => true,
    }
}

fn kind_of(fold: &Fold, event: &Event) -> Option<NoticeKind> {
    match &event.body {
        Body::Input(input) if input.request.is_some() => Some(NoticeKind::RequestAnswered),
        Body::Failure(failure) => {
            let is_of_attempt = matches!(failure.kind, FailureKind::Attempt(_));
            let lasts = failure.retry_in_ms.is_none() || failure.kind == FailureKind::Parked;
            (lasts && !is_of_attempt).then_some(NoticeKind::ThreadFailed)
        }
        Body::Request(_) => Some(NoticeKind::RequestOpened),
        Body::EffectResult(result) if result.effect.is_some() => Some(NoticeKind::EffectSettled),
        Body::EffectResult(result) if result.over_budget.is_some() => {
            Some(NoticeKind::BudgetRefused)
        }
        Body::Alarm(_) => Some(NoticeKind::Alarm),
        // A sub-agent's answer is for its parent.
        Body::Finished(_) if fold.parent().is_none() => Some(NoticeKind::TurnFinished),
        _ => None,
    }
}

fn fell_in_doubt(effect: &EffectRecord, saved: u64) -> bool {
    if effect.state() != EffectState::InDoubt {
        return false;
    }
    let before = effect.before(saved);
    before.is_none_or(|before| before.state() != EffectState::InDoubt)
}

fn inputs_of_ended_actions(fold: &Fold, saved: u64) -> BTreeSet<u64> {
    let turns: BTreeSet<u32> = fold.trace.since(saved).map(|event| event.turn).collect();
    turns
        .into_iter()
        .filter_map(|turn| ActionRecord::of_turn(fold, turn))
        .filter(|action| action.status.ended_by.is_some_and(|seq| seq >= saved))
        .filter(|action| !action.is_bare_proposal())
        .map(|action| action.last_input)
        .collect()
}
