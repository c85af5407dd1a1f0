//! An approval gate, as its author declares it.

use std::sync::Arc;
use std::time::Duration;

use super::gate::GATE_REASON;
use super::{Gate, Question};
use crate::step_error::StepError;
use crate::trace::Action;
use crate::turn::Turn;

type Condition = dyn Fn(&Action, &Turn) -> Result<bool, StepError> + Send + Sync;
type Choice = dyn Fn(&Action, &Turn) -> Result<Option<Approval>, StepError> + Send + Sync;

/// A gate in front of a tool or an effect node: nothing runs until people approve the exact action.
///
/// ```
/// use onceward::Approval;
///
/// let simple = Approval::by("finance");
/// let by_amount = Approval::choose(|action, _turn| {
///     let large = action.args["amount_cents"].as_u64().is_none_or(|cents| cents >= 50_000);
///     Ok(Some(Approval::by("finance").quorum(if large { 2 } else { 1 })))
/// });
/// ```
#[derive(Clone)]
pub struct Approval {
    question: Question,
    editable: Vec<String>,
    valid_for: Option<Duration>,
    when: Option<Arc<Condition>>,
    choice: Option<Arc<Choice>>,
}

impl Approval {
    /// Someone with this role approves, and never the thread's owner.
    pub fn by(role: impl Into<String>) -> Self {
        Self::by_owner().with(|question| question.by(role))
    }

    /// The thread's owner approves.
    pub fn by_owner() -> Self {
        Self {
            question: Question::new("").reason(GATE_REASON),
            editable: Vec::new(),
            valid_for: None,
            when: None,
            choice: None,
        }
    }

    /// A function picks the gate for each action, or none. If it fails, nothing is sent.
    ///
    /// With none, a budget has nobody to [ask](crate::budget::Over::Ask), and refuses. So prefer to return a
    /// gate with a [`when`](Self::when).
    pub fn choose(
        choice: impl Fn(&Action, &Turn) -> Result<Option<Self>, StepError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            choice: Some(Arc::new(choice)),
            ..Self::by_owner()
        }
    }

    /// The gate applies only to actions that meet this condition. It also applies to one whose business key
    /// a person has rejected, and to one that passes a budget that [asks](crate::budget::Over::Ask).
    #[must_use]
    pub fn when(self, condition: impl Fn(&Action) -> bool + Send + Sync + 'static) -> Self {
        self.try_when(move |action, _| Ok(condition(action)))
    }

    /// As [`when`](Self::when), for a condition that reads the turn or can fail. If it fails, nothing is sent.
    #[must_use]
    pub fn try_when(
        mut self,
        condition: impl Fn(&Action, &Turn) -> Result<bool, StepError> + Send + Sync + 'static,
    ) -> Self {
        self.when = Some(Arc::new(condition));
        self
    }

    /// The question that the approver reads above the action.
    #[must_use]
    pub fn message(self, message: impl Into<String>) -> Self {
        self.with(|question| Question {
            message: message.into(),
            ..question
        })
    }

    /// This many distinct people must approve. One rejection ends it.
    #[must_use]
    pub fn quorum(self, people: u32) -> Self {
        self.with(|question| question.quorum(people))
    }

    /// With no decision after this long, the action is rejected.
    #[must_use]
    pub fn expires(self, after: Duration) -> Self {
        self.with(|question| question.expires(after))
    }

    /// If the first attempt has not begun this long after the deciding answer, people are asked again.
    #[must_use]
    pub fn valid_for(mut self, time: Duration) -> Self {
        self.valid_for = Some(time);
        self
    }

    /// The approver may change these arguments, if the quorum is 1.
    #[must_use]
    pub fn editable(mut self, arguments: impl IntoIterator<Item: Into<String>>) -> Self {
        self.editable = arguments.into_iter().map(Into::into).collect();
        self
    }

    fn with(self, change: impl FnOnce(Question) -> Question) -> Self {
        Self {
            question: change(self.question),
            ..self
        }
    }

    /// `arguments` are the tool's, where they are known.
    pub(crate) fn check(
        &self,
        arguments: Option<&serde_json::Map<String, serde_json::Value>>,
    ) -> Result<(), String> {
        let question = &self.question;
        let has_times = question.expires.is_some() || self.valid_for.is_some();
        let has_settings = has_times || question.quorum != 1 || !question.message.is_empty();
        if self.valid_for.is_some_and(|time| time.as_millis() == 0) {
            return Err("`valid_for` must be longer than 0, or no approval would count".to_owned());
        }
        if self.choice.is_some() && (has_settings || !self.editable.is_empty()) {
            return Err(
                "with Approval::choose, put the settings on the approval that the function returns"
                    .to_owned(),
            );
        }
        if let Some(name) = self
            .editable
            .iter()
            .find(|name| arguments.is_some_and(|known| !known.contains_key(*name)))
        {
            return Err(format!(
                "the gate lists `{name}` as editable, but there is no such argument"
            ));
        }
        question.check()
    }

    /// The gate for this action, if one applies.
    pub(crate) fn gate(&self, action: &Action, turn: &Turn) -> Result<Option<Gate>, StepError> {
        if let Some(applies) = &self.when
            && !applies(action, turn)?
        {
            return Ok(None);
        }
        self.chosen_gate(action, turn, Self::gate)
    }

    /// The gate for an action that needs a person, whatever `when` says.
    pub(crate) fn forced_gate(
        &self,
        action: &Action,
        turn: &Turn,
    ) -> Result<Option<Gate>, StepError> {
        self.chosen_gate(action, turn, Self::forced_gate)
    }

    fn chosen_gate(
        &self,
        action: &Action,
        turn: &Turn,
        gate_of: fn(&Self, &Action, &Turn) -> Result<Option<Gate>, StepError>,
    ) -> Result<Option<Gate>, StepError> {
        if let Some(choice) = &self.choice {
            return match choice(action, turn)? {
                Some(chosen) => gate_of(&chosen, action, turn),
                None => Ok(None),
            };
        }
        let editable = if self.question.quorum == 1 {
            self.editable.clone()
        } else {
            Vec::new()
        };
        Ok(Some(Gate {
            question: self.question.clone(),
            editable,
            valid_for: self.valid_for,
        }))
    }
}
