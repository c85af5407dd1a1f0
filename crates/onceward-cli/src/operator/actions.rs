//! `tools`, `submit`, `actions`, `retry`, and `cancel` for an action. Their exit codes tell the outcome.

use std::time::Duration;

use onceward::action::{AGENT, ActionId};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::args::{Actions, Follow, Limit, Retry, Submit, Tools};
use super::client::{CONFLICT, Client};
use super::screen::{Flow, Stop, note, progress, table};
use super::session::Session;
use super::show::{self, items, state_of};
use super::text::{self, plain, relative};
use crate::{Error, Result};

/// It may still happen, or may have.
pub(super) const NOT_OVER: u8 = 8;
/// It is over, and certainly did not happen.
pub(super) const NOT_DONE: u8 = 9;

/// How long the server holds one reply.
const HOLD: Duration = Duration::from_secs(20);
/// A second apart: enough for a deploy.
const TRIES: u32 = 60;
const PAUSE: Duration = Duration::from_secs(1);

pub(super) async fn tools(session: &Session, _: Tools) -> Flow {
    let (tools, _) = session.client.pages("/tools", &[]).take(0).await?;
    session.show(&tools.into(), |tools| {
        if items(tools).is_empty() {
            note("No tool can be submitted. List some under [actions] in the config file.");
            return Ok(());
        }
        let row = |tool: &Value| {
            vec![
                plain(&tool["name"]),
                plain(&tool["kind"]),
                argument_names(&tool["parameters"]),
                plain(&tool["description"]),
            ]
        };
        let header = ["TOOL", "KIND", "ARGUMENTS", "DESCRIPTION"];
        table(&header, items(tools).iter().map(row).collect())
    })
}

/// An optional one ends with `?`.
fn argument_names(schema: &Value) -> String {
    let required = items(&schema["required"]);
    let mut names = Vec::new();
    for (name, _) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = required.iter().any(|other| other == name);
        let mark = if is_required { "" } else { "?" };
        names.push(format!("{}{mark}", text::line(name)));
    }
    names.join(", ")
}

pub(super) async fn submit(session: &Session, args: Submit) -> Flow {
    let mut body = json!({"tool": args.tool, "args": args.args});
    let optional = [
        ("scope", args.scope.map(Value::from)),
        ("metadata", args.metadata),
        ("note", args.note.map(Value::from)),
    ];
    for (name, value) in optional {
        if let Some(value) = value {
            body[name] = value;
        }
    }
    let path = format!("/actions?wait={}ms", first_hold(&args.follow).as_millis());
    let began = Instant::now();
    let action = session.client.post(&path, body).await?;
    if action["repeat"] == true {
        note("This was submitted before, so nothing new was started.");
    }
    conclude(session, action, &args.follow, began).await
}

pub(super) async fn retry(session: &Session, args: Retry) -> Flow {
    let hold = first_hold(&args.follow).as_millis();
    let path = format!("/actions/{}/retry?wait={hold}ms", args.id);
    let began = Instant::now();
    let action = session.client.post(&path, None).await?;
    conclude(session, action, &args.follow, began).await
}

pub(super) async fn actions(session: &Session, args: Actions) -> Flow {
    let Some(id) = args.id else {
        return list(session, args.owner.as_deref(), &args.limit).await;
    };
    let began = Instant::now();
    let action = session.client.get(&format!("/actions/{id}")).await?;
    conclude(session, action, &args.follow, began).await
}

/// It succeeds only if the action certainly did not happen.
pub(super) async fn cancel(session: &Session, id: ActionId) -> Flow {
    let path = format!("/actions/{id}/cancel?wait={}s", HOLD.as_secs());
    let action = session.client.post(&path, None).await?;
    let code = match outcome_code(&action) {
        0 => CONFLICT,
        NOT_OVER => NOT_OVER,
        _ => 0,
    };
    show_and_exit(session, &action, show::action, code)
}

async fn list(session: &Session, owner: Option<&str>, limit: &Limit) -> Flow {
    let spinner = progress("Reading");
    let filters = [("agent", Some(AGENT)), ("owner", owner)];
    let pages = session.client.pages("/threads", &filters);
    let (threads, has_more) = pages.take(limit.limit).await?;
    let mut actions = Vec::new();
    for thread in &threads {
        actions.extend(session.client.action_of(thread).await?);
    }
    drop(spinner);
    session.show(&actions.into(), |actions| action_table(items(actions)))?;
    if has_more {
        note("There are more; --limit 0 lists all.");
    }
    Ok(())
}

fn action_table(actions: &[Value]) -> Flow {
    if actions.is_empty() {
        note("No such actions.");
        return Ok(());
    }
    let row = |action: &Value| {
        vec![
            plain(&action["id"]),
            state_of(&action["state"]),
            relative(&action["created_at"]),
            plain(&action["owner"]),
            plain(&action["scope"]),
            show::submitted_call(action),
        ]
    };
    let header = ["ACTION", "STATE", "SUBMITTED", "BY", "SCOPE", "CALL"];
    table(&header, actions.iter().map(row).collect())
}

fn first_hold(follow: &Follow) -> Duration {
    follow.timeout.unwrap_or(HOLD).min(HOLD)
}

async fn conclude(session: &Session, mut action: Value, follow: &Follow, began: Instant) -> Flow {
    if follow.follow && action["over"] == false {
        note(format!(
            "The action {} is {}. Following it.",
            plain(&action["id"]),
            plain(&action["state"]).replace('_', " ")
        ));
        for request in items(&action["requests"]) {
            let how = show::how_to_answer(request);
            note(format!(
                "A person answers in the console, or from another shell:\n{how}"
            ));
        }
        let limit = follow.timeout.unwrap_or(Duration::MAX);
        action = until_over(&session.client, action, began, limit).await?;
    }
    show_and_exit(session, &action, show::action, outcome_code(&action))
}

/// The action once it is over, or as it stands when `limit` has passed since `began`.
async fn until_over(
    client: &Client,
    mut action: Value,
    began: Instant,
    limit: Duration,
) -> Result<Value> {
    let _spinner = progress("Waiting until it is over");
    let time_left = || limit.saturating_sub(began.elapsed());
    let id = plain(&action["id"]);
    let mut failures = 0;
    while action["over"] == false && !time_left().is_zero() {
        let hold = time_left().min(HOLD).as_millis();
        match client.get(&format!("/actions/{id}?wait={hold}ms")).await {
            Ok(later) => {
                action = later;
                failures = 0;
            }
            Err(error) if error.is_unreachable() && failures < TRIES => failures += 1,
            Err(error) => return Err(error),
        }
        // A server that is shutting down replies at once.
        if action["over"] == false {
            tokio::time::sleep(time_left().min(PAUSE)).await;
        }
    }
    Ok(action)
}

fn outcome_code(action: &Value) -> u8 {
    match action["state"].as_str() {
        Some("done" | "already_done") => 0,
        Some("conflict") => CONFLICT,
        Some("rejected" | "expired" | "refused" | "failed" | "cancelled") => NOT_DONE,
        _ => NOT_OVER,
    }
}

/// A closed pipe must not turn the outcome into a success.
pub(super) fn show_and_exit(
    session: &Session,
    outcome: &Value,
    show: fn(&Value) -> Flow,
    code: u8,
) -> Flow {
    match session.show(outcome, show) {
        Ok(()) | Err(Stop::PipeClosed) if code != 0 => Err(Error::only_code(code).into()),
        shown => shown,
    }
}
