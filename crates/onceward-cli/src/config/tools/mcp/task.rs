//! Tasks: a server answers a call with an id, and is then asked until the work has ended.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use super::listing::ListedTool;
use super::protocol::{Answer, Dialect, Peer};
use super::result::reply_of;
use crate::config::tools::reply::{Body, NoReply, Reply};

const DEFAULT_POLL: Duration = Duration::from_millis(500);
const MIN_POLL: Duration = Duration::from_millis(50);
const MAX_POLL: Duration = Duration::from_secs(5);

/// The parameters of `tools/call`.
pub(super) fn call_params(
    name: &str,
    arguments: &Value,
    dialect: &Dialect,
    listed: Option<&ListedTool>,
) -> Value {
    let mut params = json!({"name": name, "arguments": arguments});
    if !dialect.is_modern() && listed.is_some_and(|tool| tool.needs_task) {
        params["task"] = json!({});
    }
    params
}

/// The reply that the answer to a call stands for. If it starts a task, that is awaited until shortly
/// before the deadline.
pub(super) async fn finish(
    peer: &impl Peer,
    answer: Answer,
    deadline: Instant,
) -> Result<Reply, NoReply> {
    let task = match &answer.outcome {
        Ok(result) if result["resultType"] == "task" && result["task"].is_null() => result,
        Ok(result) => &result["task"],
        Err(_) => return reply_of(answer),
    };
    let Some(id) = task["taskId"].as_str() else {
        return reply_of(answer);
    };
    let interval = task["pollIntervalMs"]
        .as_u64()
        .or(task["pollInterval"].as_u64());
    let interval = interval.map_or(DEFAULT_POLL, Duration::from_millis);
    let poll = async {
        loop {
            // The server has the work, so a question that fails proves nothing, and is asked again.
            if let Ok(Some(answer)) = result_of(peer, id).await {
                return answer;
            }
            sleep(interval.clamp(MIN_POLL, MAX_POLL)).await;
        }
    };
    let limit = deadline - (deadline - Instant::now()) / 10;
    match timeout_at(limit, poll).await {
        Ok(answer) => reply_of(answer),
        Err(_) => Ok(unfinished(id)),
    }
}

/// Asks once.
pub(super) async fn look_up(peer: &impl Peer, id: &str) -> Result<Reply, NoReply> {
    match result_of(peer, id).await.map_err(NoReply::Broke)? {
        Some(answer) => reply_of(answer),
        None => Ok(unfinished(id)),
    }
}

fn unfinished(id: &str) -> Reply {
    Reply {
        task: Some(id.to_owned()),
        ..Reply::new(202, Body::Text(String::new()))
    }
}

/// What the call would have been answered with, or `None` while the task has not ended.
async fn result_of(peer: &impl Peer, id: &str) -> Result<Option<Answer>, String> {
    let params = json!({ "taskId": id });
    let answer = peer.ask("tasks/get", params.clone()).await?;
    let unsure = answer.unsure.clone();
    let task = answer.result()?;
    let outcome = match task["status"].as_str() {
        Some("completed" | "failed") if !peer.dialect().is_modern() => {
            let mut answer = peer.ask("tasks/result", params).await?;
            if task["status"] == "completed" && answer.outcome.is_err() {
                // This error is not the tool's, which has done its work.
                return Err("the task is completed, but its result cannot be fetched".to_owned());
            }
            if let Ok(Value::Object(result)) = &mut answer.outcome
                && task["status"] == "failed"
            {
                result.insert("isError".to_owned(), true.into());
            }
            return Ok(Some(answer));
        }
        Some("completed") => Ok(task["result"].clone()),
        Some("failed") => Err(task["error"].clone()),
        Some("cancelled") => Err(json!({"message": "the task was cancelled"})),
        _ => return Ok(None),
    };
    Ok(Some(Answer { outcome, unsure }))
}
