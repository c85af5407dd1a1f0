//! The effect that undoes another.

use std::sync::Arc;

use super::Tool;
use crate::effect::MakeArgs;

pub(crate) struct Undo {
    pub(crate) tool: Tool,
    pub(crate) args: Arc<MakeArgs>,
}

impl Undo {
    pub(super) fn check(&self) -> Result<(), String> {
        let (name, job) = (&self.tool.spec.name, &self.tool.job);
        if job.effect().is_none() || job.is_sequence {
            return Err(format!("its undo `{name}` must be a single effect"));
        }
        if job.undo.is_some() {
            return Err(format!(
                "its undo `{name}` has an undo of its own, which nothing would run: remove that"
            ));
        }
        self.tool.check()
    }
}
