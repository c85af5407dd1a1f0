//! What a model is told of an action. An outcome that is not known is never worded as a failure.

use serde_json::Value;

use super::ActionState;
use super::status::Status;
use crate::model::UNKNOWN_OUTCOME;

const NO_OTHER_WAY: &str = "Do not try it another way.";

impl Status {
    pub(crate) fn text(&self) -> String {
        let mut text = self.outcome_text();
        for step in &self.changed_steps {
            text += &format!(" Since then, the step {} is {}.", step.tool, step.state);
        }
        if !self.edits.is_empty() && !self.state.is_not_done() {
            let edits = Value::Object(self.edits.clone());
            text += &format!(
                " The approver changed these arguments first: {edits}. Do not call it again with them."
            );
        }
        text
    }

    fn outcome_text(&self) -> String {
        let open = |sentence: &str| format!("{sentence} {NO_OTHER_WAY}");
        let reason = self.reason.as_deref().unwrap_or("no reason was given");
        let reason = reason.trim_end().trim_end_matches('.');
        match self.state {
            _ if self.may_have_acted => UNKNOWN_OUTCOME.to_owned(),
            _ if self.is_rolling_back => {
                open("This action is not over: it has stopped, and the steps that it did are being undone.")
            }
            ActionState::Running => open("This action is not done yet: it is under way."),
            ActionState::Waiting => open(
                "This action is not done yet: it waits for a person, and goes on by itself once they agree.",
            ),
            ActionState::Pending => open(
                "This action is not done yet: the service has accepted it, and is working on it.",
            ),
            ActionState::InDoubt => {
                open("This action may be done already: its outcome is being checked.")
            }
            ActionState::Done if self.is_released => {
                "This was done, but an operator has since undone or released it, so that it can be done anew."
                    .to_owned()
            }
            ActionState::Done => "Done.".to_owned(),
            ActionState::AlreadyDone => {
                "This was already done earlier, so it was not done again.".to_owned()
            }
            ActionState::Conflict => {
                "Not done: an action with the same key and other arguments was done earlier."
                    .to_owned()
            }
            ActionState::Refused => format!("Not done, it was refused: {reason}."),
            ActionState::Rejected => format!("Not done: {reason}. {NO_OTHER_WAY}"),
            ActionState::Cancelled if self.reason.is_none() => {
                "Not done: it was cancelled.".to_owned()
            }
            ActionState::Expired | ActionState::Failed | ActionState::Cancelled => {
                format!("Not done: {reason}.")
            }
        }
    }
}
