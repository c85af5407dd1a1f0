//! Threads, requests and effects, for a person. Every value passes through `text`.

use serde_json::Value;

use super::screen::{Flow, bold, dim, fields, note, say, state};
use super::text::{self, plain, relative};

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The parts that are not empty, with a separator.
pub(super) fn joined<const N: usize>(parts: [String; N], separator: &str) -> String {
    parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(separator)
}

/// A value with a word in front, or nothing if it is empty.
pub(super) fn after(word: &str, value: String) -> String {
    if value.is_empty() {
        value
    } else {
        format!("{word} {value}")
    }
}

pub(super) fn state_of(value: &Value) -> String {
    state(&plain(value))
}

/// A thread is `failed` while its action is looked up too. A person must not read that as the action's outcome.
pub(super) fn thread_state(thread: &Value) -> String {
    match thread["status"]["label"].as_str() {
        Some(label) if thread["state"] == "failed" && thread["status"]["tone"] != "bad" => {
            state(&text::line(&label.to_lowercase()))
        }
        _ => state_of(&thread["state"]),
    }
}

/// The same for a state that comes with no status, as in a stream.
pub(super) fn bare_thread_state(value: &Value) -> String {
    if value == "failed" {
        state("stopped")
    } else {
        state_of(value)
    }
}

/// Where it stands, in the console's words. An older server gives none.
fn status(of: &Value) -> (String, String) {
    let status = &of["status"];
    let parts = [plain(&status["label"]), plain(&status["text"])];
    field("status", joined(parts, ". "))
}

fn field(label: &str, value: String) -> (String, String) {
    (label.to_owned(), value)
}

/// Each member on a line of its own. Values are JSON, so that `"5"` does not pass for `5`.
fn members(label: &str, value: &Value) -> Vec<(String, String)> {
    match value {
        Value::Null => Vec::new(),
        Value::Object(members) => members
            .iter()
            .map(|(name, value)| (format!("{label}.{}", text::line(name)), text::json(value)))
            .collect(),
        _ => vec![field(label, text::json(value))],
    }
}

/// What a request is about, on one line.
pub(super) fn subject(request: &Value) -> String {
    let value = &request["value"];
    match request["kind"].as_str() {
        Some("approval" | "reconcile") => {
            joined([plain(&value["tool"]), plain(args_of(request))], " ")
        }
        _ => joined([plain(&request["message"]), plain(value)], " "),
    }
}

pub(super) fn is_edited(request: &Value) -> bool {
    !request["edited_args"].is_null()
}

/// The arguments of a request's action, after any edit.
pub(super) fn args_of(request: &Value) -> &Value {
    if is_edited(request) {
        &request["edited_args"]
    } else {
        &request["value"]["args"]
    }
}

/// The action of an approval or of a request about an effect in doubt.
fn asked_action(request: &Value) -> Vec<(String, String)> {
    let value = &request["value"];
    let mut rows = vec![field("tool", plain(&value["tool"]))];
    for (label, argument) in members("args", args_of(request)) {
        rows.push((label, bold(argument)));
    }
    if is_edited(request) {
        // The payload and the key were made from the old arguments. The effect has those that were sent.
        let before = format!(
            "{} {}",
            plain(&request["message"]),
            text::json(&value["args"])
        );
        rows.push(field("before the edit", dim(before)));
        rows.extend(members("facts", &value["facts"]));
        return rows;
    }
    rows.push(field("editable", plain(&value["editable"])));
    rows.extend(members("facts", &value["facts"]));
    rows.extend(members("sends", &value["payload"]));
    rows.push(field("goes to", plain(&value["target"])));
    rows.extend(planned_steps(value));
    rows.push(field("then", plain(&value["then"])));
    rows.extend(evidence(value, &value["key"]));
    rows
}

/// A sequence's steps, as its card has them.
fn planned_steps(card: &Value) -> Vec<(String, String)> {
    let mut rows = Vec::new();
    for (number, step) in (1..).zip(items(&card["steps"])) {
        let label = |part: &str| format!("step {number} {part}");
        rows.push((format!("step {number}"), bold(plain(&step["tool"]))));
        rows.extend(members(&label("args"), &step["args"]));
        rows.extend(members(&label("facts"), &step["facts"]));
        rows.extend(members(&label("sends"), &step["payload"]));
        rows.push((label("goes to"), plain(&step["target"])));
        rows.push((label("also takes"), plain(&step["later"])));
        if !step["exact"].is_null() {
            let undo = step["undo"].as_str().map_or(bold("nothing"), text::line);
            rows.push((label("is undone by"), undo));
        }
    }
    rows
}

/// Where each step of a sequence stands.
fn steps(sequence: &Value) -> Vec<(String, String)> {
    let row = |(number, step): (u32, &Value)| {
        let effect = dim(plain(&step["effect_id"]));
        let parts = [plain(&step["tool"]), state_of(&step["state"]), effect];
        (format!("step {number}"), joined(parts, "  "))
    };
    (1..).zip(items(&sequence["steps"])).map(row).collect()
}

/// An approval's budgets, and why it is asked where the gate alone does not explain that.
fn books(request: &Value) -> Vec<(String, String)> {
    let mut rows = Vec::new();
    for budget in items(&request["budgets"]) {
        let of = |name: &str| plain(&budget[name]);
        let mut parts = vec![
            joined([of("name"), after("for", of("per"))], " "),
            after("before", of("before")),
            after("after", of("after")),
            after("limit", of("limit")),
        ];
        if budget["over_limit"] == true {
            parts.push(bold("OVER THE LIMIT, which an approval allows"));
        }
        parts.retain(|part| !part.is_empty());
        rows.push(field("budget when asked", parts.join(", ")));
    }
    let rejection = &request["rejection"];
    if !rejection.is_null() {
        let parts = [
            bold(after("by", plain(&rejection["user"]))),
            relative(&rejection["time"]),
            after("reason:", plain(&rejection["reason"])),
            dim(plain(&rejection["request_id"])),
        ];
        rows.push(field("rejected before", joined(parts, "  ")));
    } else if request["rejected_before"] == true {
        rows.push(field("rejected before", bold("an action with this key")));
    }
    if request["lapsed"] == true {
        rows.push(field(
            "approved before",
            "but that ran out before anything was sent".to_owned(),
        ));
    }
    rows
}

pub(super) fn request(request: &Value) -> Flow {
    let is_open = request["state"] == "open";
    let head = [
        bold(plain(&request["id"])),
        state_of(&request["kind"]),
        if is_open {
            String::new()
        } else {
            plain(&request["state"])
        },
        dim(relative(&request["created_at"])),
    ];
    say(joined(head, "  "))?;
    if is_edited(request) {
        say("  Edited and approved")?;
    } else {
        say(format_args!("  {}", plain(&request["message"])))?;
    }
    let mut rows = Vec::new();
    if matches!(request["kind"].as_str(), Some("approval" | "reconcile")) {
        rows.extend(asked_action(request));
        rows.extend(books(request));
    } else {
        rows.extend(members("value", &request["value"]));
        rows.push(field("expects", text::json(&request["expects"])));
    }
    let owner = plain(&request["owner"]);
    if request["action_id"].is_null() {
        let agent = plain(&request["agent"]);
        rows.push(field("user", format!("{owner} to {agent}")));
        rows.push(field("their words", text::json(&request["input"])));
    } else {
        rows.push(field("action", plain(&request["action_id"])));
        rows.extend(callers_context(owner, &request["input"]));
    }
    if is_open {
        rows.push(field("waits for", awaited(request)));
    } else {
        rows.push(status(request));
    }
    for vote in items(&request["votes"]) {
        let answer = if vote["dismissed"] == true {
            "dismissed it".to_owned()
        } else {
            text::json(&vote["answer"])
        };
        let parts = [plain(&vote["user"]), answer, dim(plain(&vote["time"]))];
        rows.push(field("answer", joined(parts, "  ")));
    }
    fields(rows)
}

/// Who submitted an action, and what they gave beside the call.
fn callers_context(caller: String, submitted: &Value) -> Vec<(String, String)> {
    let mut rows = vec![field("submitted by", caller)];
    rows.extend(members("their note", &submitted["note"]));
    rows.push(field("scope", plain(&submitted["scope"])));
    rows.extend(members("metadata", &submitted["metadata"]));
    rows
}

/// An action's tool and its arguments after any edit, on one line.
pub(super) fn submitted_call(action: &Value) -> String {
    let mut args = action["args"].as_object().cloned().unwrap_or_default();
    args.extend(action["edits"].as_object().cloned().unwrap_or_default());
    format!("{} {}", plain(&action["tool"]), text::json(&args.into()))
}

pub(super) fn action(action: &Value) -> Flow {
    let id = plain(&action["id"]);
    say(format_args!("Action {id}: {}", state_of(&action["state"])))?;
    say(format_args!("  {}", plain(&action["text"])))?;
    let mut rows = vec![status(action), field("tool", plain(&action["tool"]))];
    rows.extend(members("args", &action["args"]));
    rows.extend(members("edited", &action["edits"]));
    rows.extend(callers_context(plain(&action["owner"]), action));
    rows.extend(steps(action));
    rows.extend(members("data", &action["data"]));
    for request in items(&action["requests"]) {
        let line = format!("{}  {}", plain(&request["id"]), plain(&request["message"]));
        rows.push(field("request", line));
    }
    // Without a public URL, nothing here knows the console's address.
    let url = plain(&action["url"]);
    if !url.starts_with('/') {
        rows.push(field("in the console", url));
    }
    fields(rows)
}

/// Who must answer an open request, and by when.
fn awaited(request: &Value) -> String {
    let who = match request["role"].as_str() {
        Some(role) => format!("role {}", text::line(role)),
        None => "the user".to_owned(),
    };
    let cast = items(&request["votes"]).len();
    let votes = match request["quorum"].as_u64() {
        Some(quorum @ 2..) => format!("{cast} of {quorum} votes"),
        _ => String::new(),
    };
    let expiry = after("expires", relative(&request["expires_at"]));
    joined([who, votes, expiry], ", ")
}

/// A request, and how to answer it while it is open.
pub(super) fn request_with_hint(shown: &Value) -> Flow {
    request(shown)?;
    if shown["state"] == "open" {
        note(format!("\n{}", how_to_answer(shown)));
    }
    Ok(())
}

pub(super) fn takes_verdict(request: &Value) -> bool {
    request["expects"]["type"] == "boolean"
        || !request["expects"]["properties"]["approved"].is_null()
}

/// The commands that answer an open request.
pub(super) fn how_to_answer(request: &Value) -> String {
    let id = plain(&request["id"]);
    if request["kind"] == "reconcile" {
        format!(
            "Search the service for the idempotency key, then: onceward answer {id} JSON\n  \
             '{{\"outcome\": \"done\"}}'    it happened: nothing is sent\n  \
             '{{\"outcome\": \"retry\"}}'   it did not happen: send it again. If you are wrong, it happens twice\n  \
             '{{\"outcome\": \"failed\"}}'  it did not happen: give it up, and free its key"
        )
    } else if takes_verdict(request) {
        format!("onceward approve {id}\nonceward reject {id}")
    } else {
        format!("onceward answer {id} JSON")
    }
}

/// The keys, attempts and look-ups of an effect, or of a request about one.
fn evidence(of: &Value, key: &Value) -> Vec<(String, String)> {
    let line = |entry: &Value, end: &str| {
        let time = dim(plain(&entry["time"]));
        joined([time, state(end), plain(&entry["message"])], "  ")
    };
    let mut rows = vec![
        field("key", plain(key)),
        field("idempotency key", plain(&of["idempotency_key"])),
    ];
    for attempt in items(&of["attempts"]) {
        let label = format!("attempt {}", plain(&attempt["number"]));
        let end = attempt["end"].as_str().unwrap_or("no reply recorded");
        rows.push((label, line(attempt, &text::line(end))));
    }
    for look_up in items(&of["look_ups"]) {
        let finding = plain(&look_up["finding"]);
        rows.push(field("look-up", line(look_up, &finding)));
    }
    for alarm in items(&of["alarms"]) {
        rows.push(field("alarm", line(alarm, "alarm")));
    }
    rows
}

pub(super) fn effect(effect: &Value) -> Flow {
    let head = [
        bold(plain(&effect["id"])),
        state_of(&effect["state"]),
        dim(relative(&effect["created_at"])),
    ];
    say(joined(head, "  "))?;
    let action = &effect["action"];
    let result = &effect["result"];
    let mut rows = vec![status(effect), field("kind", plain(&effect["kind"]))];
    if effect["key"].is_null() {
        rows.push(field("receipt", "its thread was deleted".to_owned()));
        rows.extend([
            field("key hash", plain(&effect["key_hash"])),
            field("args hash", plain(&effect["args_hash"])),
        ]);
    }
    rows.extend(members("args", &action["args"]));
    rows.extend(members("sends", &action["payload"]));
    rows.push(field("goes to", plain(&action["target"])));
    rows.push(field("edited", plain(&effect["edits"])));
    rows.push(field("for", plain(&effect["owner"])));
    rows.push(field("approved by", plain(&effect["approvers"])));
    rows.extend(members("audit", &effect["audit"]));
    rows.push(field("sent for", plain(&effect["sent_for"])));
    rows.extend(steps(effect));
    rows.extend(evidence(effect, &effect["key"]));
    if effect["undone"] == true {
        rows.push(field("undo", state("done")));
    } else if !effect["undo_state"].is_null() {
        rows.push(field("undo", state_of(&effect["undo_state"])));
    }
    rows.push(field("may land until", plain(&effect["doubt_deadline"])));
    if !result.is_null() {
        let known_by = after("known by", plain(&result["known_by"]));
        let outcome = state_of(&result["outcome"]);
        let parts = [outcome, known_by, plain(&result["reason"])];
        rows.push(field("result", joined(parts, ", ")));
        rows.extend(members("data", &result["data"]));
    }
    fields(rows)
}

/// Where a thread stands after a write.
pub(super) fn thread(thread: &Value) -> Flow {
    say(format_args!(
        "Thread {}: {}",
        plain(&thread["id"]),
        thread_state(thread)
    ))?;
    let answer = thread["answer"]
        .as_str()
        .filter(|_| thread["state"] == "finished")
        .unwrap_or_default();
    let mut rows = vec![field("agent", text::block(answer, "    | "))];
    let is_in_doubt = !items(&thread["in_doubt"]).is_empty();
    if is_in_doubt || thread["status"]["tone"] == "warn" {
        rows.push(status(thread));
    }
    let cause = if is_in_doubt {
        "last attempt"
    } else {
        "failure"
    };
    rows.push(field(cause, plain(&thread["failure"])));
    for effect in items(&thread["in_doubt"]) {
        let line = format!("{}  {}", plain(&effect["id"]), plain(&effect["key"]));
        rows.push(field("in doubt", line));
    }
    for request in items(&thread["requests"]) {
        let line = format!("{}  {}", plain(&request["id"]), plain(&request["message"]));
        rows.push(field("request", line));
    }
    rows.push(field("child of", plain(&thread["parent_id"])));
    for child in items(&thread["children"]) {
        let (id, name) = (plain(&child["id"]), plain(&child["name"]));
        let standing = match child["in_doubt"].as_bool() {
            Some(true) => state("in doubt"),
            _ => state_of(&child["state"]),
        };
        rows.push(field("child", format!("{id}  {name}  {standing}")));
    }
    if thread["queued"].as_u64().is_some_and(|count| count > 0) {
        rows.push(field("queued inputs", plain(&thread["queued"])));
    }
    let retry = after("by a worker,", relative(&thread["retry_at"]));
    rows.push(field("goes on", retry));
    fields(rows)
}
