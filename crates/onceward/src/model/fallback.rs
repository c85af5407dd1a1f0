//! A second model for when the first is down.

use super::handle::ErrorKind;
use super::{Deltas, Model, ModelError, ModelRequest, Provider};
use crate::trace::ModelOutput;

pub(super) struct Fallback {
    pub(super) first: Model,
    pub(super) second: Model,
}

impl Provider for Fallback {
    async fn generate(
        &self,
        request: &ModelRequest,
        deltas: &Deltas,
    ) -> Result<ModelOutput, ModelError> {
        let first = match self.first.generate(request, deltas).await {
            Err(error) if error.is_transient() || error.kind == ErrorKind::NoCredit => error,
            result => return result,
        };
        tracing::warn!(
            model = self.first.name(),
            fallback = self.second.name(),
            "the fallback model takes over"
        );
        deltas.reset();
        let second = match self.second.generate(request, deltas).await {
            Ok(output) => return Ok(output),
            Err(error) => error,
        };
        let message = format!("{first}; and its fallback: {second}");
        if second.kind.is_block() {
            return Err(ModelError::blocked(message));
        }
        if !first.is_transient() {
            return Err(ModelError::new(second.kind, message));
        }
        // Transient whatever else the second says, because the first may come back.
        Err(ModelError::transient(message))
    }

    async fn check(&self) -> Result<(), ModelError> {
        self.first.check().await?;
        self.second.check().await
    }

    async fn check_with(&self, request: &ModelRequest) -> Result<(), ModelError> {
        self.first.check_with(request).await?;
        self.second.check_with(request).await
    }
}
