//! What an operator writes when they settle an effect in doubt. It is for staff only, so neither a
//! model nor the thread's owner may read it.
//!
//! Version 0.1 copied the note into the call's output. Traces never change, so it is taken out on reading.

use std::borrow::Cow;

use super::{EffectResult, KnownBy, Outcome, ToolOutput, Trace};

/// What a call's output says in place of the note.
pub(crate) const FOUND_NOT_DONE: &str = "Not done: an operator found that it did not happen.";

impl EffectResult {
    /// The `reason`, if it is an operator's note. Outside the compatibility promise.
    #[doc(hidden)]
    pub fn staff_note(&self) -> Option<&str> {
        let settles_doubt = matches!(self.outcome, Outcome::Done | Outcome::Failed);
        if settles_doubt && self.known_by == KnownBy::Person {
            self.reason.as_deref()
        } else {
            None
        }
    }
}

impl ToolOutput {
    /// Takes out this note, if the error ends with it. Outside the compatibility promise.
    #[doc(hidden)]
    pub fn withhold(&mut self, note: &str) {
        if let Some(error) = &mut self.error
            && let Some(before) = error.strip_suffix(note)
            && let Some(before) = before.strip_suffix("Not done: ")
        {
            *error = format!("{before}{FOUND_NOT_DONE}");
        }
    }
}

impl Trace {
    /// The output that is recorded at `seq`, with no operator's note. Outside the compatibility promise.
    #[doc(hidden)]
    pub fn without_staff_notes<'a>(&self, seq: u64, output: &'a ToolOutput) -> Cow<'a, ToolOutput> {
        let mut output = Cow::Borrowed(output);
        let call = self.get(seq).and_then(|event| event.call);
        let Some(call) = call.filter(|_| output.error.is_some()) else {
            return output;
        };
        // Equal calls of one reply share a result, so the note may be that of another call.
        for event in self.since(call.seq()).take_while(|event| event.seq < seq) {
            if let Some(result) = event.get::<EffectResult>()
                && let Some(note) = result.staff_note()
            {
                output.to_mut().withhold(note);
            }
        }
        output
    }
}
