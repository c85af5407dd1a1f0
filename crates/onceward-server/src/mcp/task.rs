//! An action as a task of the MCP tasks extension. The task's id is the action's, so any node serves it.

use onceward::action::{Action, ActionState};
use rmcp::model::{CallToolResult, DetailedTask, Task, TaskPayload, TaskStatus};
use serde_json::json;

const POLL_INTERVAL_MS: u64 = 2000;

/// The task of an action that is not over. `url` is its page.
pub(super) fn working(action: &Action, url: &str) -> Task {
    let created = action.created_at();
    let last_event = action.thread().trace().iter().next_back();
    let updated = last_event.map_or(created, |event| event.time);
    let task = Task::new(
        action.id().to_string(),
        TaskStatus::Working,
        created.to_string(),
        updated.to_string(),
    );
    task.with_status_message(format!("{} See {url}", action.text()))
        .with_poll_interval_ms(POLL_INTERVAL_MS)
}

/// A task never asks for input, since a client answers no request. It never fails, which would be an error.
pub(super) fn detailed(action: &Action, url: &str, result: &CallToolResult) -> DetailedTask {
    let payload = if !action.is_over() {
        TaskPayload::Working
    } else if action.state() == ActionState::Cancelled {
        TaskPayload::Cancelled
    } else {
        let result = json!(result).as_object().cloned().unwrap_or_default();
        TaskPayload::Completed { result }
    };
    DetailedTask::new(working(action, url), payload)
}
