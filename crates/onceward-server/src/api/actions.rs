//! Actions: tool calls from outside.

use axum::Json;
use axum::extract::OriginalUri;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use onceward::action::{Action, ActionId, Submission};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::params::{ActionWait, Wait};
use crate::extract::{Id, JsonBody, Query};
use crate::service::{Caller, Result, Until};
use crate::wire::{self, OfferedTool, Page};

/// One call of a tool. Calls by one user with the same tool, arguments and scope are one action.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewAction {
    tool: String,
    /// They must fit the tool's `parameters`.
    args: Value,
    /// The conversation, ticket or job that the call belongs to, in up to 512 bytes. With a scope, an equal
    /// call is a repeat for as long as the thread is kept. With none, it is one until the repeat window ends.
    scope: Option<String>,
    /// Up to 16 KiB that keys and templates can read. It does not tell two actions apart.
    metadata: Option<Map<String, Value>>,
    /// Words for the approver, in up to 4,000 characters.
    note: Option<String>,
}

impl From<NewAction> for Submission {
    fn from(body: NewAction) -> Self {
        let mut submission = Self::new(body.tool, body.args);
        if let Some(scope) = body.scope {
            submission = submission.scope(scope);
        }
        if let Some(metadata) = body.metadata {
            submission = submission.metadata(metadata);
        }
        if let Some(note) = body.note {
            submission = submission.note(note);
        }
        submission
    }
}

/// What came of proposing an action.
#[derive(Serialize, JsonSchema)]
pub(super) struct Proposal {
    /// Null if no card opened. Then nothing has started, and a submission starts it.
    action: Option<wire::Action>,
}

pub(super) async fn tools(caller: Caller) -> Json<Page<OfferedTool>> {
    Json(Page {
        items: caller.tools().map(OfferedTool::new).collect(),
        next: None,
    })
}

pub(super) async fn submit(
    caller: Caller,
    OriginalUri(uri): OriginalUri,
    Query(wait): Query<Wait>,
    JsonBody(body): JsonBody<NewAction>,
) -> Result<impl IntoResponse> {
    let action = caller.submit(body.into()).await?;
    let status = if action.is_repeat() {
        StatusCode::OK
    } else {
        StatusCode::CREATED
    };
    let location = [(header::LOCATION, format!("{}/{}", uri.path(), action.id()))];
    Ok((status, location, after_write(&caller, action, wait).await))
}

pub(super) async fn propose(
    caller: Caller,
    JsonBody(body): JsonBody<NewAction>,
) -> Result<Json<Proposal>> {
    let action = caller.propose(body.into()).await?;
    Ok(Json(Proposal {
        action: action.map(|action| caller.show_action(&action)),
    }))
}

pub(super) async fn read(
    caller: Caller,
    Id(id): Id<ActionId>,
    Query(wait): Query<ActionWait>,
) -> Result<Json<wire::Action>> {
    let action = caller.action(id).await?;
    let waiting = caller.wait_for_action(action, Until::Over, wait.limit());
    Ok(Json(caller.show_action(&waiting.await)))
}

pub(super) async fn cancel(
    caller: Caller,
    Id(id): Id<ActionId>,
    Query(wait): Query<Wait>,
) -> Result<Json<wire::Action>> {
    let action = caller.cancel_action(id).await?;
    Ok(after_write(&caller, action, wait).await)
}

pub(super) async fn retry(
    caller: Caller,
    Id(id): Id<ActionId>,
    Query(wait): Query<Wait>,
) -> Result<Json<wire::Action>> {
    let action = caller.retry_action(id).await?;
    Ok(after_write(&caller, action, wait).await)
}

async fn after_write(caller: &Caller, action: Action, wait: Wait) -> Json<wire::Action> {
    let waiting = caller.wait_for_action(action, Until::NotRunning, wait.limit());
    Json(caller.show_action(&waiting.await))
}
