//! Puts a prompt file to use.

use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::{Messages, Model, ModelError, UserMessage};
use crate::prompt::{Prompt, PromptError};

impl Messages {
    /// Takes the system prompt, and the template for inputs if there is one, from the variant of
    /// `prompt` for `model`. `variables` is a struct or map with each variable that the code declared.
    pub fn prompt(
        self,
        prompt: &Prompt,
        model: &Model,
        variables: impl Serialize,
    ) -> Result<Self, PromptError> {
        let (system, input) = prompt.render(&[model.name(), &model.id], variables)?;
        let mut messages = self.system(system);
        if let Some(template) = input {
            messages.render = Some(Arc::new(move |value| {
                let message = UserMessage::of_input(value);
                // Images stay images, so the template never sees their base64.
                let without_images =
                    (!message.images.is_empty()).then(|| json!({"text": message.text}));
                let text = template.render(without_images.as_ref().unwrap_or(value), &message.text);
                Ok(UserMessage {
                    text: text.map_err(ModelError::permanent)?,
                    ..message
                })
            }));
        }
        Ok(messages)
    }
}
