//! What a `tools/call` asks for.

use onceward::action::{Action, ActionId, Submission};
use rmcp::model::{CallToolRequestParams, JsonObject};
use serde_json::Value;

use super::tools::BuiltIn;
use crate::problem::{Code, Problem};
use crate::service::{Caller, Result};

// These are keys of a call's `_meta`. There they cannot collide with an argument, and no model writes them.
const SCOPE: &str = "onceward/scope";
const NOTE: &str = "onceward/note";
const METADATA: &str = "onceward/metadata";

pub(super) enum Call {
    Submit(Submission),
    Get(ActionId),
    Retry(ActionId),
    /// The client has shown a link to its user, and sends its call again.
    Resume(ActionId),
}

/// What a call did.
pub(super) enum Outcome {
    /// It started an action, or started one anew.
    Started(Action),
    /// An equal call came before it.
    Repeated(Action),
    /// It only asked how an action stands.
    Read(Action),
    /// With the reason.
    NotRetried(Action, String),
}

impl Call {
    /// `default_scope` holds for a call that names none.
    pub(super) fn read(
        caller: &Caller,
        params: CallToolRequestParams,
        meta: &JsonObject,
        default_scope: Option<&str>,
    ) -> Result<Self> {
        if let Some(state) = &params.request_state {
            return action_id(state).map(Self::Resume);
        }
        let args = params.arguments.unwrap_or_default();
        match BuiltIn::named(&params.name, caller) {
            Some(BuiltIn::Get) => return id_argument(&args).map(Self::Get),
            Some(BuiltIn::Retry) => return id_argument(&args).map(Self::Retry),
            None => {}
        }
        check_keys(meta)?;
        let mut submission = Submission::new(params.name, Value::Object(args));
        if let Some(scope) = text_in(meta, SCOPE)?.or(default_scope) {
            submission = submission.scope(scope);
        }
        if let Some(note) = text_in(meta, NOTE)? {
            submission = submission.note(note);
        }
        if let Some(metadata) = meta.get(METADATA).filter(|value| !value.is_null()) {
            submission = submission.metadata(metadata.clone());
        }
        Ok(Self::Submit(submission))
    }

    pub(super) async fn make(self, caller: &Caller) -> Result<Outcome> {
        match self {
            Self::Submit(submission) => {
                let action = caller.submit(submission).await?;
                if action.is_repeat() {
                    Ok(Outcome::Repeated(action))
                } else {
                    Ok(Outcome::Started(action))
                }
            }
            Self::Resume(id) => caller.action(id).await.map(Outcome::Repeated),
            Self::Get(id) => caller.action(id).await.map(Outcome::Read),
            Self::Retry(id) => match caller.retry_action(id).await {
                Err(problem) if problem.code == Code::CannotRetry => {
                    let action = caller.action(id).await?;
                    Ok(Outcome::NotRetried(action, problem.detail))
                }
                retried => retried.map(Outcome::Started),
            },
        }
    }
}

/// Nothing has an id that does not parse.
pub(super) fn action_id(text: &str) -> Result<ActionId> {
    text.parse().map_err(|_| Problem::not_found("action"))
}

fn id_argument(args: &JsonObject) -> Result<ActionId> {
    match args.get("id") {
        Some(Value::String(id)) => action_id(id),
        _ => Err(invalid("`id` must be the id that an earlier call returned")),
    }
}

/// A misspelt scope would make the calls of two conversations one action.
fn check_keys(meta: &JsonObject) -> Result<()> {
    let known = [SCOPE, NOTE, METADATA];
    for key in meta.keys() {
        if key.starts_with("onceward/") && !known.contains(&key.as_str()) {
            let known = known.join(", ");
            return Err(invalid(format!(
                "`_meta` has the unknown key `{key:.100}`. Use one of: {known}"
            )));
        }
    }
    Ok(())
}

fn text_in<'a>(meta: &'a JsonObject, key: &str) -> Result<Option<&'a str>> {
    match meta.get(key) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text)),
        Some(_) => Err(invalid(format!("`{key}` in `_meta` must be a string"))),
    }
}

fn invalid(detail: impl std::fmt::Display) -> Problem {
    Problem::new(Code::InvalidInput, detail)
}
