//! One action, over all its tries.

use serde_json::Value;

use super::status::Status;
use super::{ActionId, ActionState, Submitted, is_action_thread};
use crate::trace::{Event, Fold, Input, Timestamp};

#[derive(Clone, Debug)]
pub(crate) struct ActionRecord {
    pub(crate) id: ActionId,
    pub(crate) created_at: Timestamp,
    pub(crate) first_turn: u32,
    /// The `seq` of that turn's input.
    pub(crate) first_input: u64,
    /// The turn of the latest try.
    pub(crate) last_turn: u32,
    /// The `seq` of that turn's input.
    pub(crate) last_input: u64,
    /// Late news has shown that an earlier try happened after all, or may have.
    pub(crate) is_overruled: bool,
    pub(crate) submitted: Submitted,
    pub(crate) status: Status,
}

impl ActionRecord {
    pub(crate) fn find(fold: &Fold, id: ActionId) -> Option<Self> {
        Self::starting_at(fold, id.first_turn(fold))
    }

    pub(crate) fn latest(fold: &Fold) -> Option<Self> {
        Self::of_turn(fold, fold.trace.turn())
    }

    /// The action that has this turn as one of its tries.
    pub(crate) fn of_turn(fold: &Fold, turn: u32) -> Option<Self> {
        let (_, first_turn) = tries(fold).rfind(|(input, _)| input.turn == turn)?;
        Self::starting_at(fold, first_turn)
    }

    /// Oldest first.
    pub(crate) fn all(fold: &Fold) -> impl Iterator<Item = Self> {
        tries(fold)
            .filter(|(input, first_turn)| input.turn == *first_turn)
            .filter_map(|(_, first_turn)| Self::starting_at(fold, first_turn))
    }

    fn starting_at(fold: &Fold, first_turn: u32) -> Option<Self> {
        let mut inputs: Vec<&Event> = tries(fold)
            .filter(|(_, first)| *first == first_turn)
            .map(|(input, _)| input)
            .collect();
        let first = *inputs.first()?;
        let last = inputs.pop()?;
        let submitted = Submitted::read(&last.get::<Input>()?.value)?;

        let mut status = Status::of_try(fold, last, &submitted);
        let earlier: Vec<_> = inputs
            .iter()
            .map(|input| Status::of_try(fold, input, &submitted))
            .collect();
        let overruling = earlier.iter().find(|one| one.overrules_retries());
        if status.state.is_not_done() {
            let earlier_ends = earlier.iter().map(|one| one.ended_by);
            status.ended_by = earlier_ends.fold(status.ended_by, Option::max);
            if let Some(overruling) = overruling {
                let ended_by = overruling.ended_by.and(status.ended_by);
                status = overruling.clone();
                status.ended_by = ended_by;
            }
        }
        Some(Self {
            id: ActionId::new(fold, first_turn),
            created_at: first.time,
            first_turn,
            first_input: first.seq,
            last_turn: last.turn,
            last_input: last.seq,
            is_overruled: overruling.is_some(),
            submitted,
            status,
        })
    }

    pub(crate) fn state(&self) -> ActionState {
        self.status.state
    }

    /// A proposal that has opened no card. It has sent nothing, and does not stand in a submission's way.
    pub(crate) fn is_bare_proposal(&self) -> bool {
        self.submitted.proposed && !self.status.has_card
    }

    /// Whether no later action has begun on its thread.
    pub(crate) fn is_latest(&self, fold: &Fold) -> bool {
        self.last_turn == fold.trace.turn()
    }
}

/// The input of each turn, with the first turn of the action that it is a try of.
fn tries(fold: &Fold) -> impl DoubleEndedIterator<Item = (&Event, u32)> {
    let start = if is_action_thread(fold) {
        0
    } else {
        fold.trace.len()
    };
    fold.trace.since(start).filter_map(|event| {
        let input = event.get::<Input>()?;
        let retry_of = input.value.get("retry_of").and_then(Value::as_u64);
        let first_turn = retry_of.map_or(event.turn, |turn| turn as u32);
        input.request.is_none().then_some((event, first_turn))
    })
}
