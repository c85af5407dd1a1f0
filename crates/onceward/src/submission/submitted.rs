//! A call from outside: as the caller gives it, and as a turn's input stores it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::json::{self, Invalid};
use crate::model::ToolSpec;
use crate::request::{User, check_name};
use crate::trace::{ThreadId, digest, is_default};

const MAX_NOTE_CHARS: usize = 4000;

/// One call of a tool, for [`Catalog::submit`](crate::Catalog::submit).
///
/// Submissions with the same tenant, owner, tool, arguments and scope are one action.
#[derive(Clone, Debug)]
pub struct Submission {
    pub(crate) tool: String,
    args: Value,
    scope: Option<String>,
    metadata: Option<Value>,
    note: Option<String>,
}

impl Submission {
    /// A call of this tool, with no scope.
    pub fn new(tool: impl Into<String>, args: Value) -> Self {
        Self {
            tool: tool.into(),
            args,
            scope: None,
            metadata: None,
            note: None,
        }
    }

    /// Names the conversation, ticket or job that the call belongs to, in up to 512 bytes. Within a scope
    /// an equal call is a repeat for as long as the thread is kept, and not only for the repeat window.
    #[must_use]
    pub fn scope(mut self, scope: impl Into<String>) -> Self {
        self.scope = Some(scope.into());
        self
    }

    /// Attaches a JSON object of up to 16 KiB, which the tool reads from
    /// [`Turn::metadata`](crate::Turn::metadata). It does not tell two actions apart: the scope does that.
    #[must_use]
    pub fn metadata(mut self, metadata: impl Into<Value>) -> Self {
        self.metadata = Some(metadata.into());
        self
    }

    /// The caller's words for the approver, in up to 4,000 characters.
    #[must_use]
    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.note = Some(note.into());
        self
    }

    /// Checks it against its tool and its limits, and puts it in normal form.
    pub(crate) fn checked(
        self,
        tool: &ToolSpec,
        user: Option<&User>,
    ) -> Result<Submitted, Invalid> {
        let in_args = |fault: Invalid| fault.within("args");
        json::check(&self.args).map_err(in_args)?;
        let args = tool.parameters.normalize(&self.args).map_err(in_args)?;
        if let Some(scope) = &self.scope {
            check_name("a scope", scope).map_err(|fault| Invalid::new(fault).within("scope"))?;
        }
        if let Some(note) = &self.note
            && note.chars().count() > MAX_NOTE_CHARS
        {
            let fault = format!("a note has at most {MAX_NOTE_CHARS} characters");
            return Err(Invalid::new(fault).within("note"));
        }
        Ok(Submitted {
            tool: self.tool,
            args,
            scope: self.scope,
            metadata: json::metadata(self.metadata, user.map(User::fixed_metadata))?,
            note: self.note.filter(|note| !note.trim().is_empty()),
            repeatable: !tool.is_effect,
            proposed: false,
            retry_of: None,
        })
    }
}

/// The input of each turn of an action's thread. Its serde form is part of the stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Submitted {
    pub(crate) tool: String,
    pub(crate) args: Value,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) scope: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) metadata: Map<String, Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) note: Option<String>,
    /// The tool is no effect.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) repeatable: bool,
    /// It may start only by way of an approval.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) proposed: bool,
    /// For a retry, the action's first turn.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) retry_of: Option<u32>,
}

impl Submitted {
    pub(crate) fn read(input: &Value) -> Option<Self> {
        Self::deserialize(input).ok()
    }

    /// A model's call of a background effect in this conversation. Its arguments are in normal form.
    pub(crate) fn in_background(
        tool: &str,
        args: Value,
        conversation: ThreadId,
        metadata: Map<String, Value>,
    ) -> Self {
        Self {
            tool: tool.to_owned(),
            args,
            scope: Some(conversation.to_string()),
            metadata,
            ..Self::default()
        }
    }

    /// The thread that all equal submissions share. This derivation may never change.
    pub(crate) fn thread_id(&self, tenant: &str, owner: &str) -> ThreadId {
        let hash = digest::of_values(&[&json!([self.tool, self.scope]), &self.args]);
        ThreadId::of_action(tenant, owner, &hash)
    }
}
