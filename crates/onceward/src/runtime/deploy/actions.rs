//! The tools that this process takes actions for.

use std::time::Duration;

use crate::runtime::error::Error;
use crate::tool::Tool;

#[derive(Clone, Default)]
pub(crate) struct Offer {
    pub(crate) tools: Vec<Tool>,
    pub(crate) repeat_window: Duration,
}

impl Offer {
    pub(crate) fn tool(&self, name: &str) -> Result<&Tool, Error> {
        let found = self.tools.iter().find(|tool| tool.spec().name == name);
        found.ok_or_else(|| Error::UnknownTool(name.to_owned()))
    }
}
