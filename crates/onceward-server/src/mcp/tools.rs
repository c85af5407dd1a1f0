//! The list of tools: the catalog's, and two that follow an action.

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use serde_json::{Value, json};

use crate::service::Caller;

/// A tool that comes with the server.
#[derive(Clone, Copy)]
pub(super) enum BuiltIn {
    Get,
    Retry,
}

impl BuiltIn {
    const ALL: [Self; 2] = [Self::Get, Self::Retry];

    pub(super) fn named(name: &str, caller: &Caller) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.name(caller) == name)
    }

    /// A tool of the catalog keeps its name, so this one gives way.
    pub(super) fn name(self, caller: &Caller) -> String {
        let mut name = match self {
            Self::Get => "get_action".to_owned(),
            Self::Retry => "retry_action".to_owned(),
        };
        while caller.tools().any(|tool| tool.spec().name == name) {
            name.insert_str(0, "onceward_");
        }
        name
    }

    fn describe(self, caller: &Caller) -> Tool {
        let (description, hints) = match self {
            Self::Get => (
                "Reads how an earlier call stands, and its result once it is over. Use it for a call \
                 that was not over yet. It waits a few seconds for news, and changes nothing.",
                ToolAnnotations::new().read_only(true),
            ),
            Self::Retry => (
                "Starts an earlier call anew, if it certainly did not happen: it was rejected, \
                 expired, refused, cancelled or failed. Use it only when the user wants another try.",
                ToolAnnotations::new(),
            ),
        };
        let parameters = json!({
            "type": "object",
            "properties": {
                "id": {"type": "string", "description": "The `id` that the earlier call returned."},
            },
            "required": ["id"],
            "additionalProperties": false,
        });
        Tool::new(self.name(caller), description, input_schema(&parameters)).annotate(hints)
    }
}

pub(super) fn list(caller: &Caller) -> Vec<Tool> {
    if !caller.may_use_agents() {
        return Vec::new();
    }
    let mut tools: Vec<Tool> = caller.tools().map(describe).collect();
    tools.extend(BuiltIn::ALL.map(|tool| tool.describe(caller)));
    tools
}

fn describe(tool: &onceward::Tool) -> Tool {
    let spec = tool.spec();
    let schema = input_schema(spec.parameters.as_value());
    let hints = ToolAnnotations::new().idempotent(true);
    Tool::new(spec.name.clone(), spec.description.clone(), schema).annotate(hints)
}

/// Clients refuse the whole list if one schema does not say that it is of an object.
fn input_schema(schema: &Value) -> JsonObject {
    let mut schema = schema.as_object().cloned().unwrap_or_default();
    schema.insert("type".to_owned(), "object".into());
    schema
}
