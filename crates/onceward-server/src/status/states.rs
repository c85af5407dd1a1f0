//! The words for a bare state, where nothing more is at hand.

use onceward::action::ActionState;
use onceward::trace::{EffectState, State, StepState};

use super::{Status, Tone, ended, open};

impl Status {
    pub(crate) fn of_action_state(state: ActionState) -> Self {
        use ActionState::{
            AlreadyDone, Cancelled, Conflict, Done, Expired, Failed, InDoubt, Pending, Refused,
            Rejected, Waiting,
        };
        let (tone, label, sentence) = match state {
            Waiting => (Tone::Warn, "Waiting", "It waits for a person."),
            Pending => (
                Tone::Info,
                "Pending",
                "The service has accepted it, and has not finished.",
            ),
            InDoubt => (
                Tone::Warn,
                "In doubt",
                "It may have happened. Onceward is finding out, so do not repeat it.",
            ),
            Done => (Tone::Good, "Done", "The service did it."),
            AlreadyDone => (
                Tone::Good,
                "Already done",
                "An earlier action with its key did the same, so it was not sent again.",
            ),
            Conflict => (
                Tone::Bad,
                "Conflict",
                "An earlier action with its key had other arguments, so it was not sent.",
            ),
            Rejected => (Tone::Plain, "Rejected", "It was not sent."),
            Expired => (
                Tone::Plain,
                "Expired",
                "Nobody decided in time, so it was not sent.",
            ),
            Refused => (Tone::Bad, "Refused", "It was refused, and did not happen."),
            Failed => (Tone::Bad, "Not done", "It did not happen."),
            Cancelled => (
                Tone::Plain,
                "Cancelled",
                "It was cancelled, and nothing more is sent.",
            ),
            _ => (Tone::Info, "Running", "It is under way."),
        };
        Self {
            is_final: state.is_over(),
            ..open(tone, label, sentence)
        }
    }

    pub(crate) fn of_effect_state(state: EffectState) -> Self {
        match state {
            EffectState::Pending => Self::of_action_state(ActionState::Pending),
            EffectState::InDoubt => Self::of_action_state(ActionState::InDoubt),
            EffectState::Done => Self::of_action_state(ActionState::Done),
            EffectState::Refused => Self::of_action_state(ActionState::Refused),
            EffectState::Failed => Self::of_action_state(ActionState::Failed),
            EffectState::Released => ended(
                Tone::Plain,
                "Key released",
                "It was done, and its key has been freed, so it can be done anew.",
            ),
            _ => open(Tone::Info, "Sending", "It is on its way to the service."),
        }
    }

    pub(crate) fn of_step(state: StepState) -> Self {
        match state {
            StepState::NotStarted => open(Tone::Plain, "Not started", "It has not been sent."),
            StepState::Waiting => Self::of_action_state(ActionState::Waiting),
            StepState::Pending => Self::of_action_state(ActionState::Pending),
            StepState::InDoubt => Self::of_action_state(ActionState::InDoubt),
            StepState::Done => Self::of_action_state(ActionState::Done),
            StepState::AlreadyDone => Self::of_action_state(ActionState::AlreadyDone),
            StepState::NotDone => Self::of_action_state(ActionState::Failed),
            StepState::Undoing => open(Tone::Info, "Being undone", "Its undo is under way."),
            StepState::Undone => ended(Tone::Plain, "Undone", "It was done, and then undone."),
            StepState::Left => ended(
                Tone::Bad,
                "Left: done, and not undone",
                "It was to be undone, and is still done.",
            ),
            _ => Self::of_action_state(ActionState::Running),
        }
    }

    pub(crate) fn of_thread_state(state: State) -> Self {
        match state {
            State::Idle => open(Tone::Plain, "Not started", "It has had no turn."),
            State::Waiting => Self::of_action_state(ActionState::Waiting),
            State::Sleeping => open(Tone::Info, "Sleeping", "It goes on by itself later."),
            State::Failed => open(Tone::Bad, "Stopped", "It can be resumed."),
            State::Finished => ended(Tone::Good, "Finished", "Its last turn ran to the end."),
            State::Cancelled => ended(Tone::Plain, "Cancelled", "Its last turn was cancelled."),
            _ => Self::of_action_state(ActionState::Running),
        }
    }
}
