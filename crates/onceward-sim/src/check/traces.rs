//! What every trace must look like, read from its events and not from the fold.

use std::collections::{BTreeMap, BTreeSet};

use onceward::testing::internals::Recorded;
use onceward::trace::{Basis, Body, CallId, EffectResult, Event, Input, Outcome, Tag, ToolOutput};

use super::Checked;

#[derive(Default)]
struct Reader {
    open_turn: Option<u32>,
    open_calls: BTreeSet<CallId>,
    /// Each with its turn and call.
    open_effects: BTreeMap<Tag, (u32, Option<CallId>)>,
    cancelled_calls: BTreeSet<CallId>,
    done_calls: BTreeSet<CallId>,
}

pub fn well_formed(thread: &Recorded) -> Checked {
    let mut reader = Reader::default();
    let read = |event| {
        reader
            .read(event)
            .map_err(|fault| format!("t{} {event}: {fault}", thread.number))
    };
    thread.trace().iter().try_for_each(read)
}

impl Reader {
    fn read(&mut self, event: &Event) -> Checked {
        let is_in_turn = self.open_turn == Some(event.turn);
        match &event.body {
            Body::Input(Input { request: None, .. }) => {
                ensure!(
                    self.open_turn.replace(event.turn).is_none(),
                    "the last turn is not over"
                );
            }
            Body::ModelOutput(output) => {
                ensure!(is_in_turn, "a step went on after its turn");
                ensure!(
                    self.open_calls.is_subset(&self.cancelled_calls),
                    "a call has no output yet"
                );
                self.open_calls.extend(
                    (0..output.calls.len() as u32).map(|index| CallId::new(event.seq, index)),
                );
            }
            Body::ToolOutput(output) => self.read_output(event, output)?,
            Body::EffectIntent(intent) => {
                ensure!(
                    is_in_turn || intent.basis == Basis::Person,
                    "an attempt began by itself after a cancel"
                );
                let was_open = self
                    .open_effects
                    .insert(intent.effect, (event.turn, event.call))
                    .is_some();
                ensure!(
                    was_open == (intent.attempt > 1),
                    "the attempt does not follow on an open effect"
                );
            }
            Body::EffectResult(EffectResult {
                effect: Some(tag),
                outcome,
                ..
            }) => {
                ensure!(
                    self.open_effects.remove(tag).is_some(),
                    "the effect is not open"
                );
                self.done_calls
                    .extend(event.call.filter(|_| *outcome == Outcome::Done));
            }
            Body::Finished(_) => {
                ensure!(is_in_turn, "the turn is not open");
                ensure!(
                    self.open_effects
                        .values()
                        .all(|(turn, _)| *turn != event.turn),
                    "an effect of the turn is open"
                );
                self.open_turn = None;
            }
            Body::Cancelled(_) => {
                ensure!(self.open_turn.take().is_some(), "no turn is open");
                self.cancelled_calls.extend(&self.open_calls);
            }
            _ => {}
        }
        Ok(())
    }

    fn read_output(&mut self, event: &Event, output: &ToolOutput) -> Checked {
        let Some(call) = event.call else {
            return Ok(());
        };
        ensure!(
            self.open_calls.remove(&call),
            "the call has an output already"
        );
        ensure!(
            self.open_effects
                .values()
                .all(|(_, open)| *open != event.call),
            "the call's effect is still open"
        );
        ensure!(
            output.error.is_none() || !self.done_calls.contains(&call),
            "the model is told that a done effect failed"
        );
        Ok(())
    }
}

/// An input that is sent again under its idempotency key opens no second turn.
pub fn inputs_once(threads: &[Recorded]) -> Checked {
    let mut seen = BTreeSet::new();
    let inputs = threads
        .iter()
        .filter(|thread| !thread.is_erased)
        .flat_map(|thread| thread.trace().by_type::<Input>());
    let messages = inputs.filter(|input| input.background.is_none());
    for text in messages.filter_map(|input| input.value.as_str()) {
        ensure!(seen.insert(text), "the input {text:?} opened two turns");
    }
    Ok(())
}
