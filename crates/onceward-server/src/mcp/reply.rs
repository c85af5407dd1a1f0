//! Tools' results. Agents retry after an error or try another way, so no state of an action is one.

use rmcp::ErrorData;
use rmcp::model::{CallToolResult, ContentBlock, JsonObject};
use serde_json::Value;

use crate::problem::{Code, Problem};

/// What a model needs beside `text`. Many clients show it no structured content.
const FOR_THE_MODEL: [&str; 5] = ["id", "state", "over", "data", "url"];

const UNCONFIRMED: &str = "Onceward cannot say now how this action stands: it may be done, or be done \
                           later. Do not try it another way. Make the same call again, which is safe.";

/// `action` is as the API shows it.
pub(super) fn of_action(mut action: Value) -> CallToolResult {
    // A model may read all of this, whatever roles its token has. These tell of other customers.
    let requests = action.get_mut("requests").and_then(Value::as_array_mut);
    for request in requests.into_iter().flatten() {
        request["budgets"] = Value::Array(Vec::new());
        request["rejection"] = Value::Null;
    }
    let mut brief = JsonObject::new();
    for field in FOR_THE_MODEL {
        if !action[field].is_null() {
            brief.insert(field.to_owned(), action[field].clone());
        }
    }
    let mut result = CallToolResult::success(vec![
        ContentBlock::text(action["text"].as_str().unwrap_or_default()),
        ContentBlock::text(Value::Object(brief).to_string()),
    ]);
    result.structured_content = Some(action);
    result
}

pub(super) fn not_retried(action: Value, reason: &str) -> CallToolResult {
    let mut result = of_action(action);
    let words = format!("Nothing was started: {reason}.");
    result.content.insert(0, ContentBlock::text(words));
    result
}

/// The store is slow or away, so the call may have been recorded.
pub(super) fn unconfirmed() -> CallToolResult {
    CallToolResult::success(vec![ContentBlock::text(UNCONFIRMED)])
}

/// A call that is wrong gets a tool's error, which the model reads and can correct.
pub(super) fn of_problem(problem: Problem) -> Result<CallToolResult, ErrorData> {
    match problem.code {
        Code::UnknownTool => Err(protocol_error(problem)),
        Code::Unavailable | Code::Internal => Ok(unconfirmed()),
        _ => {
            let words = format!("This call was not accepted: {}.", problem.detail);
            Ok(CallToolResult::error(vec![ContentBlock::text(words)]))
        }
    }
}

pub(super) fn protocol_error(problem: Problem) -> ErrorData {
    let data = Some(problem.to_json());
    match problem.code {
        Code::UnknownTool | Code::NotFound => ErrorData::invalid_params(problem.detail, data),
        Code::Unavailable | Code::Internal => ErrorData::internal_error(problem.detail, data),
        _ => ErrorData::invalid_request(problem.detail, data),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_gets_no_figures_and_no_rejection() {
        let request =
            serde_json::json!({"budgets": [{"before": 91_010}], "rejection": {"reason": "fraud"}});
        let result = of_action(serde_json::json!({"requests": [request]}));
        let shown = result.structured_content.unwrap().to_string();
        assert!(
            !shown.contains("91010") && !shown.contains("fraud"),
            "{shown}"
        );
    }

    #[test]
    fn a_write_that_may_have_landed_is_no_error() {
        for code in [Code::Unavailable, Code::Internal] {
            let result = of_problem(Problem::new(code, "the store failed")).unwrap();
            assert_eq!(result.is_error, Some(false));
            assert_eq!(result.content, [ContentBlock::text(UNCONFIRMED)]);
        }
    }
}
