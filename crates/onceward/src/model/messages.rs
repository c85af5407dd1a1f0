//! What a model reads.

use std::sync::Arc;

use crate::json::Schema;
use crate::trace::Trace;

/// A tool as a model sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ToolSpec {
    /// Its name.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The schema of its arguments.
    pub parameters: Schema,
}

/// One call's input, in no vendor's shape.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ModelRequest {
    /// The system prompt.
    pub system: String,
    /// The tools on offer.
    pub tools: Vec<Arc<ToolSpec>>,
    /// The most tokens that the reply may have.
    pub max_output_tokens: Option<u32>,
}

/// Builds a model's request from a trace.
#[derive(Clone, Default)]
pub struct Messages {
    system: String,
    tools: Vec<Arc<ToolSpec>>,
}

impl Messages {
    /// No system prompt and no tools.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the system prompt.
    #[must_use]
    pub fn system(mut self, system: impl Into<String>) -> Self {
        self.system = system.into();
        self
    }

    /// Offers a tool to the model.
    #[must_use]
    pub fn tool(mut self, tool: impl Into<Arc<ToolSpec>>) -> Self {
        self.tools.push(tool.into());
        self
    }

    /// The request for the next reply in this trace.
    pub fn build(&self, _trace: &Trace) -> Result<ModelRequest, super::ModelError> {
        Ok(ModelRequest { system: self.system.clone(), tools: self.tools.clone(), max_output_tokens: None })
    }
}
