//! The part of the fold that follows subcalls, and what it says of a sequence's steps.

use std::sync::Arc;

use serde_json::Value;

use super::{
    Alarm, Body, EffectId, EffectIntent, EffectRecord, EffectResult, EffectState, Event, Fold,
    Outcome, Released, Site, Subcall, Tag,
};

/// Where a step of a sequence stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepState {
    /// The sequence has not come to it.
    NotStarted,
    /// It is being checked or sent.
    Running,
    /// It waits for a person.
    Waiting,
    /// The service accepted it and has not finished.
    Pending,
    /// It may have happened.
    InDoubt,
    /// This sequence did it.
    Done,
    /// Its key was done before, so this sequence neither does nor undoes it.
    AlreadyDone,
    /// It certainly did not happen.
    NotDone,
    /// It is done, and its undo is under way.
    Undoing,
    /// It was done, and has been undone or released.
    Undone,
    /// It was to be undone, and is still done.
    Left,
}

named_variants!(StepState {
    NotStarted: "not_started",
    Running: "running",
    Waiting: "waiting",
    Pending: "pending",
    InDoubt: "in_doubt",
    Done: "done",
    AlreadyDone: "already_done",
    NotDone: "not_done",
    Undoing: "undoing",
    Undone: "undone",
    Left: "left"
});

/// A step of a sequence, and what has become of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepRecord {
    /// The tool's name.
    pub tool: String,
    /// Where it stands.
    pub state: StepState,
    /// Its effect, once it has claimed its key.
    pub effect: Option<EffectId>,
    pub(crate) result: Option<EffectResult>,
    /// What its service returned.
    pub(crate) data: Value,
}

/// One subcall's events, from the one that opened it.
pub(crate) struct SubcallRecord {
    events: Vec<Arc<Event>>,
}

impl SubcallRecord {
    pub(crate) fn first(&self) -> &Event {
        &self.events[0]
    }

    pub(crate) fn opening(&self) -> &Subcall {
        let opening = self.first().get();
        opening.expect("the fold starts a subcall only with its opening")
    }

    pub(crate) fn result(&self) -> Option<&EffectResult> {
        self.events.iter().find_map(|event| event.get())
    }

    pub(crate) fn effect(&self, fold: &Fold) -> Option<EffectRecord> {
        let intent: &EffectIntent = self.events.iter().find_map(|event| event.get())?;
        fold.effect(intent.effect)
    }

    pub(crate) fn state(&self, fold: &Fold) -> StepState {
        let unsent = match self.result().map(|result| result.outcome) {
            Some(Outcome::AlreadyDone) => StepState::AlreadyDone,
            Some(_) => StepState::NotDone,
            None if fold.is_asking_at(self.first().site()) => StepState::Waiting,
            None => StepState::Running,
        };
        let Some(effect) = self.effect(fold) else {
            return unsent;
        };
        match effect.state() {
            EffectState::Pending => StepState::Pending,
            EffectState::InDoubt => StepState::InDoubt,
            EffectState::Released => StepState::Undone,
            EffectState::Done if fold.open_undo(&effect).is_some() => StepState::Undoing,
            EffectState::Done if effect.alarms().any(|alarm| alarm.left) => StepState::Left,
            EffectState::Done => StepState::Done,
            // The service has accepted what was recorded as not done.
            _ if effect.has_open_alarm() => StepState::InDoubt,
            _ => unsent,
        }
    }
}

impl Fold {
    /// A step is open until its result. An undo is open until its effect is released or called left.
    pub(super) fn follow_subcalls(&mut self, event: &Event) {
        if let Some(tag) = event.subcall.filter(|_| event.origin.is_some()) {
            if event.get::<Subcall>().is_some() {
                self.subcalls.insert_mut(tag, Vec::new());
                self.open_subcalls.insert(tag);
            }
            if let Some(events) = self.subcalls.get_mut(&tag) {
                events.push(event.seq);
            }
        }
        let ended = match &event.body {
            Body::EffectResult(_) => self
                .subcall_at(event.site())
                .filter(|subcall| subcall.opening().step.is_some()),
            Body::Released(Released { effect, .. })
            | Body::Alarm(Alarm {
                effect, left: true, ..
            }) => self.effect(*effect).and_then(|done| self.open_undo(&done)),
            _ => None,
        };
        if let Some(tag) = ended.and_then(|subcall| subcall.first().subcall) {
            self.open_subcalls.remove(&tag);
        }
    }

    pub(crate) fn subcall_at(&self, site: Site) -> Option<SubcallRecord> {
        self.subcall(site.subcall?)
    }

    fn subcall(&self, tag: Tag) -> Option<SubcallRecord> {
        let events = self.shared(self.subcalls.get(&tag)?);
        Some(SubcallRecord { events })
    }

    pub(crate) fn open_subcalls(&self) -> impl Iterator<Item = SubcallRecord> {
        let tags = self.open_subcalls.iter();
        tags.filter_map(|tag| self.subcall(*tag))
    }

    pub(crate) fn is_open_subcall(&self, site: Site) -> bool {
        site.subcall
            .is_some_and(|tag| self.open_subcalls.contains(&tag))
    }

    /// Its steps so far, or its undos, oldest first.
    fn subcalls_of(&self, effect: &EffectRecord) -> Vec<SubcallRecord> {
        let events = effect.events();
        let openings = events.filter(|event| event.get::<Subcall>().is_some());
        openings
            .filter_map(|event| self.subcall_at(event.site()))
            .collect()
    }

    pub(crate) fn open_undo(&self, effect: &EffectRecord) -> Option<SubcallRecord> {
        self.subcalls_of(effect).pop().filter(|subcall| {
            subcall.opening().step.is_none() && self.is_open_subcall(subcall.first().site())
        })
    }

    /// The sequence whose step is at this site, or whose step is undone there.
    pub(crate) fn sequence_at(&self, site: Site) -> Option<EffectRecord> {
        let subcall = self.subcall_at(site)?;
        let effect = self.effect(subcall.opening().effect)?;
        match subcall.opening().step {
            Some(_) => Some(effect),
            None => self.sequence_at(effect.first().site()),
        }
    }

    /// Empty for an effect that is no sequence.
    pub(crate) fn steps(&self, sequence: &EffectRecord) -> Vec<StepRecord> {
        let subcalls = self.subcalls_of(sequence);
        let mut steps = Vec::new();
        for (index, planned) in sequence.intent().action.steps.iter().enumerate() {
            let subcall = subcalls.get(index);
            let effect = subcall.and_then(|subcall| subcall.effect(self));
            let result = subcall.and_then(SubcallRecord::result);
            let data = effect.as_ref().map(EffectRecord::data);
            let data = data.or(result.map(|result| &result.data));
            steps.push(StepRecord {
                tool: planned.tool.clone(),
                state: subcall.map_or(StepState::NotStarted, |subcall| subcall.state(self)),
                effect: effect.as_ref().map(EffectRecord::id),
                result: result.cloned(),
                data: data.cloned().unwrap_or_default(),
            });
        }
        steps
    }

    /// The state of the step or the undo that a sequence waits for. An alarm on a step is doubt too.
    pub(crate) fn holdup(&self, sequence: &EffectRecord) -> Option<StepState> {
        for step in self.subcalls_of(sequence) {
            if self.is_open_subcall(step.first().site()) {
                return Some(step.state(self));
            }
            let Some(effect) = step.effect(self) else {
                continue;
            };
            if let Some(undo) = self.open_undo(&effect) {
                return Some(undo.state(self));
            }
            if effect.open_alarms().any(|alarm| !alarm.left) {
                return Some(StepState::InDoubt);
            }
        }
        None
    }
}
