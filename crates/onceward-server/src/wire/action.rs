//! Actions, and the tools that they call.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use super::effect::Step;
use super::{Request, Time};
use crate::service::View;
use crate::status::Status;

/// One tool call from outside, with no model.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "SubmittedAction")]
pub(crate) struct Action {
    /// A retry keeps it.
    id: String,
    /// The thread that records it.
    thread_id: String,
    owner: String,
    tool: String,
    /// The arguments as they were submitted, in normal form.
    args: Value,
    scope: Option<String>,
    metadata: Map<String, Value>,
    /// The caller's words for the approver.
    note: Option<String>,
    #[schemars(with = "super::ActionState")]
    state: &'static str,
    status: super::status::Status,
    /// Whether the outcome is known.
    over: bool,
    /// Whether a retry would start it anew.
    can_retry: bool,
    /// The state in words, for a model to read. It does not hold `data`.
    text: String,
    /// What the tool returned, or null.
    data: Value,
    /// Why it was not done.
    reason: Option<String>,
    /// The arguments that an approver changed, with their new values.
    edits: Map<String, Value>,
    /// A sequence's steps, once it has begun.
    steps: Vec<Step>,
    /// The open requests, oldest first.
    requests: Vec<Request>,
    /// In the reply to a submission: it repeated an earlier one, and recorded nothing.
    repeat: bool,
    /// That repeat had other metadata than the action. If it is another action, give it another scope.
    ignored_metadata: bool,
    /// Its page in the console. It is a path alone if the server has no public URL.
    url: String,
    created_at: Time,
}

impl Action {
    pub(crate) fn new(
        action: &onceward::action::Action,
        view: &View,
        public_url: Option<&str>,
    ) -> Self {
        let thread = action.thread();
        let requests = action.requests();
        let requests = requests
            .iter()
            .map(|request| Request::new(request, thread, view));
        Self {
            id: action.id().to_string(),
            thread_id: thread.id().to_string(),
            owner: thread.opened().owner.clone(),
            tool: action.tool().to_owned(),
            args: action.args().clone(),
            scope: action.scope().map(str::to_owned),
            metadata: action.metadata().clone(),
            note: action.note().map(str::to_owned),
            state: action.state().as_str(),
            status: Status::of_action(action, view).into(),
            over: action.is_over(),
            can_retry: action.can_retry(),
            text: action.text(),
            data: action.data().clone(),
            reason: action.reason().map(str::to_owned),
            edits: action.edits().clone(),
            steps: action.steps().iter().map(Step::from).collect(),
            requests: requests.collect(),
            repeat: action.is_repeat(),
            ignored_metadata: action.ignored_metadata(),
            url: format!("{}/threads/{}", public_url.unwrap_or_default(), thread.id()),
            created_at: Time(action.created_at()),
        }
    }
}

/// A tool that can be submitted.
#[derive(Serialize, JsonSchema)]
pub(crate) struct OfferedTool {
    name: String,
    description: String,
    /// The JSON Schema of its arguments.
    parameters: Value,
    #[schemars(extend("enum" = ["repeatable", "effect"]))]
    kind: &'static str,
}

impl OfferedTool {
    pub(crate) fn new(tool: &onceward::Tool) -> Self {
        let spec = tool.spec();
        Self {
            name: spec.name.clone(),
            description: spec.description.clone(),
            parameters: spec.parameters.as_value().clone(),
            kind: super::kind_of(tool),
        }
    }
}
