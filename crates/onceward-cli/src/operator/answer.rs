//! `approve`, `reject` and `answer`.

use onceward::trace::RequestId;
use serde_json::{Map, Value, json};

use super::args::{Answer, Approve, Reject, Wait};
use super::screen::{Flow, bold, note, say};
use super::session::Session;
use super::{manage, show, text};
use crate::{Error, Result};

pub(super) async fn approve(session: &Session, args: Approve) -> Flow {
    let request = read(session, args.id).await?;
    let answer = verdict(&request, true, args.reason, edits(&request, &args.set)?)?;
    record(session, &request, answer, "Approved", &args.wait).await
}

pub(super) async fn reject(session: &Session, args: Reject) -> Flow {
    let request = read(session, args.id).await?;
    let answer = verdict(&request, false, args.reason, Map::new())?;
    record(session, &request, answer, "Rejected", &args.wait).await
}

pub(super) async fn answer(session: &Session, args: Answer) -> Flow {
    let request = read(session, args.id).await?;
    record(session, &request, args.answer, "Answered", &args.wait).await
}

async fn read(session: &Session, id: RequestId) -> Result<Value> {
    session.client.get(&format!("/requests/{id}")).await
}

pub(super) async fn send(session: &Session, request: &Value, answer: Value) -> Result<Value> {
    let path = format!("/requests/{}/answer", text::plain(&request["id"]));
    session
        .client
        .answering(request)
        .post(&path, json!({"answer": answer}))
        .await
}

async fn record(
    session: &Session,
    request: &Value,
    answer: Value,
    verb: &str,
    wait: &Wait,
) -> Flow {
    let decided = with_edits(request, &answer);
    let thread = send(session, request, answer).await?;
    let is_open = show::items(&thread["requests"])
        .iter()
        .any(|open| open["id"] == request["id"]);
    // The run comes before any output: a closed pipe must not cut it short.
    let thread = manage::settled(session, thread, wait).await?;
    // The answer is recorded, so a failed read must not look like a failed answer.
    let action = session.client.action_of(&thread).await.unwrap_or_default();
    session.show(&thread, |thread| {
        let verb = if is_open {
            "Your vote is recorded, and others must agree"
        } else if show::is_edited(&decided) {
            "Edited and approved"
        } else {
            verb
        };
        say(format_args!("{}: {}", bold(verb), show::subject(&decided)))?;
        match &action {
            Some(action) => show::action(action),
            None => show::thread(thread),
        }
    })?;
    if !is_open && !show::items(&thread["requests"]).is_empty() {
        tell_if_asked_anew(session, request).await;
    }
    Ok(())
}

/// Otherwise the new request looks like the old one, and a second approval looks harmless.
async fn tell_if_asked_anew(session: &Session, request: &Value) {
    let path = format!("/requests/{}", text::plain(&request["id"]));
    let now = session.client.get(&path).await.unwrap_or_default();
    if now["status"]["label"] == "Asked anew" {
        let why = text::plain(&now["status"]["text"]);
        note(format!("It is asked anew, so read the new request. {why}"));
    }
}

/// The request as it reads once this answer has decided it.
fn with_edits(request: &Value, answer: &Value) -> Value {
    let mut decided = request.clone();
    if request["kind"] == "approval"
        && answer["approved"] == true
        && let Some(edits) = answer["args"].as_object()
        && let Some(asked) = request["value"]["args"].as_object()
    {
        let mut args = asked.clone();
        args.extend(edits.clone());
        if args != *asked {
            decided["edited_args"] = args.into();
        }
    }
    decided
}

/// Yes or no, in the form that the request expects.
pub(super) fn verdict(
    request: &Value,
    approved: bool,
    reason: Option<String>,
    edits: Map<String, Value>,
) -> Result<Value> {
    let id = text::plain(&request["id"]);
    let expects = &request["expects"];
    if request["kind"] == "reconcile" {
        let fix = format!("`onceward requests {id}` shows the evidence and the three answers");
        return Err(Error::usage(format!(
            "this request is about an effect in doubt, and takes no yes or no: {fix}"
        )));
    }
    if expects["type"] == "boolean" {
        let is_bare = reason.is_none() && edits.is_empty();
        return if is_bare {
            Ok(approved.into())
        } else {
            Err(Error::usage("this request takes no reason and no edit"))
        };
    }
    if !show::takes_verdict(request) {
        let schema = text::json(expects);
        return Err(Error::usage(format!(
            "this request takes no yes or no: use `onceward answer {id} JSON`, with {schema}"
        )));
    }
    let mut answer = json!({"approved": approved});
    if let Some(reason) = reason {
        answer["reason"] = reason.into();
    }
    if !edits.is_empty() {
        answer["args"] = edits.into();
    }
    Ok(answer)
}

/// A string argument takes its text as it is, so that `order_id=1043` stays a string.
fn edits(request: &Value, sets: &[String]) -> Result<Map<String, Value>> {
    let mut edits = Map::new();
    for set in sets {
        let refuse = |why: &str| Error::usage(text::line(&format!("--set {set}: {why}")));
        let (name, given) = set
            .split_once('=')
            .ok_or_else(|| refuse("write it as NAME=VALUE"))?;
        let is_text = request["value"]["args"][name].is_string()
            || request["expects"]["properties"]["args"]["properties"][name]["type"] == "string";
        let value = if is_text {
            Ok(given.into())
        } else {
            onceward::json::parse(given)
        };
        let value =
            value.map_err(|fault| refuse(&format!("the value is not exact JSON: {fault}")))?;
        if edits.insert(name.to_owned(), value).is_some() {
            return Err(refuse("this argument is set twice"));
        }
    }
    Ok(edits)
}
