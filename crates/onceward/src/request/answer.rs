//! Checks an answer against its request, and says what to record.

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::User;
use super::gate::{edits_in, overlay};
use crate::json::{self, Invalid, Schema};
use crate::trace::{
    Body, Event, Fold, Input, Request, RequestId, RequestKind, RequestState, Timestamp, Vote,
    digest,
};

/// Why an answer was refused. Nothing was recorded.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum AnswerError {
    /// The thread has no such request.
    #[error("there is no such request")]
    UnknownRequest,
    /// The request is not this user's to answer. It holds the role that the request names.
    #[error("{}", match .0 {
        Some(role) => format!("only someone with the role `{role}` may answer, and not the thread's owner"),
        None => "only the thread's owner may answer".to_owned(),
    })]
    Forbidden(Option<String>),
    /// The answer does not fit the request's schema, or edits what is not editable.
    #[error("the answer does not fit the request: {0}")]
    Invalid(Invalid),
    /// Someone else decided the request, or this user decided it otherwise.
    #[error("the request is decided already")]
    AlreadyDecided,
    /// This user has given another answer, and the request waits for other people.
    #[error("you have answered this request already")]
    AlreadyVoted,
    /// The request ran out of time.
    #[error("the request has expired")]
    Expired,
    /// The turn was cancelled, the effect moved on, or another request for its key was rejected.
    #[error("the request was closed and needs no answer")]
    Closed,
    /// An attempt may still be on its way to the service until this time.
    #[error("an attempt may still reach the service; wait until {0}")]
    TooEarly(Timestamp),
}

#[derive(Clone, Debug)]
pub(crate) struct Answer {
    pub(crate) request: RequestId,
    pub(crate) value: Value,
    pub(crate) dismissed: bool,
}

/// The event to record, or `None` for a repeat of this user's own answer.
pub(crate) fn check_answer(
    fold: &Fold,
    answer: &Answer,
    user: &User,
    now: Timestamp,
) -> Result<Option<Event>, AnswerError> {
    let opened = fold.opened();
    let is_here = answer.request.thread == fold.thread && user.tenant() == opened.tenant;
    let request = fold
        .request(answer.request.tag)
        .filter(|_| is_here)
        .ok_or(AnswerError::UnknownRequest)?;
    if !user.may_answer(request.role.as_deref(), &opened.owner) || user.is_owners_namesake(opened) {
        return Err(AnswerError::Forbidden(request.role.clone()));
    }
    let normal = normal_answer(&request, &answer.value, answer.dismissed);
    let value = normal.as_ref().unwrap_or(&answer.value).clone();
    let aliases = user.alias_hashes();
    let vote = Vote {
        aliases: &aliases,
        user: user.id(),
        time: now,
        value: &value,
        dismissed: answer.dismissed,
    };
    let fits = normal
        .and_then(|_| check_edits(&request, vote))
        .map_err(AnswerError::Invalid);
    let own = request.votes().rfind(|earlier| earlier.user == vote.user);
    let repeats = fits.is_ok() && own.is_some_and(|own| agree(&request, own, vote));
    match request.state() {
        RequestState::Decided
            if repeats
                && request
                    .decision()
                    .is_some_and(|last| agree(&request, last, vote)) =>
        {
            return Ok(None);
        }
        RequestState::Decided => return Err(AnswerError::AlreadyDecided),
        RequestState::Closed => return Err(AnswerError::Closed),
        RequestState::Open if request.expires_at().is_none_or(|end| now <= end) => fits?,
        RequestState::Open | RequestState::Expired => return Err(AnswerError::Expired),
    }
    if repeats {
        return Ok(None);
    }
    // Someone who has approved may still withdraw that by rejecting.
    let has_voted = own.is_some()
        || request
            .votes()
            .any(|earlier| user.is_namesake(earlier.user, earlier.aliases));
    if has_voted && !vote.rejects() {
        return Err(AnswerError::AlreadyVoted);
    }
    let agreeing = 1 + request
        .votes()
        .filter(|earlier| agree(&request, *earlier, vote))
        .count();
    let decides = vote.rejects() || agreeing >= request.quorum as usize;
    let input = Input {
        value,
        request: Some(request.tag),
        decides,
        aliases,
        dismissed: answer.dismissed,
        ..Input::default()
    };
    let asked = request.event();
    Ok(Some(Event {
        step: asked.step,
        call: asked.call,
        ..Event::new(asked.turn, Body::Input(input))
    }))
}

/// Whether two answers decide the same. Reasons may differ.
fn agree(request: &Request, left: Vote<'_>, right: Vote<'_>) -> bool {
    match request.kind {
        RequestKind::Approval if left.rejects() || right.rejects() => {
            left.rejects() == right.rejects()
        }
        RequestKind::Approval => edits_in(request, left.value) == edits_in(request, right.value),
        RequestKind::Reconcile => left.value["outcome"] == right.value["outcome"],
        _ => {
            // An answer in format 1 was recorded as it came.
            let normal = |vote: Vote<'_>| {
                normal_answer(request, vote.value, vote.dismissed)
                    .unwrap_or_else(|_| vote.value.clone())
            };
            left.dismissed == right.dismissed && digest::same(&normal(left), &normal(right))
        }
    }
}

/// Checks an answer against the request's schema, and gives the form in which it is recorded.
fn normal_answer(request: &Request, value: &Value, dismissed: bool) -> Result<Value, Invalid> {
    if dismissed && request.kind == RequestKind::Reconcile {
        return Err(Invalid::new(
            "an effect in doubt cannot be dismissed: answer done, retry or failed",
        ));
    }
    if dismissed {
        return Ok(value.clone());
    }
    let schema = compiled(&request.expects)?;
    match request.kind {
        // Its data is the service's own.
        RequestKind::Reconcile => schema.check(value).map(|()| value.clone()),
        RequestKind::Approval => normal_approval(request, &schema, value),
        _ => schema.normalize(value),
    }
}

/// An argument that the approver leaves out keeps the value that they saw, and never gets its default.
fn normal_approval(request: &Request, schema: &Schema, value: &Value) -> Result<Value, Invalid> {
    schema.check(value)?;
    let mut answer = value.clone();
    let Some(Value::Object(given)) = answer.get_mut("args") else {
        return Ok(answer);
    };
    let edits = edits_in(request, value);
    let shown = overlay(&request.value["args"], &edits);
    json::check_exact(&json!({"args": edits}))?;
    // Only the defaults within an edit matter here. The tool's own schema has the last word.
    if let Ok(normal) = schema.normalize_own(&json!({"approved": true, "args": shown})) {
        for name in edits.keys() {
            given[name] = normal["args"][name].clone();
        }
    }
    json::normalize_numbers(&mut answer);
    Ok(answer)
}

fn check_edits(request: &Request, vote: Vote<'_>) -> Result<(), Invalid> {
    if request.kind != RequestKind::Approval || vote.rejects() {
        return Ok(());
    }
    let editable = request.value["editable"].as_array();
    for field in edits_in(request, vote.value).keys() {
        if !editable.is_some_and(|names| names.iter().any(|name| name == field)) {
            return Err(Invalid {
                path: format!("/args/{}", json::escape(field)),
                message: "this argument is not editable".to_owned(),
            });
        }
    }
    Ok(())
}

/// A program asks few distinct schemas, and compiling one costs more than the rest of an answer.
fn compiled(expects: &Value) -> Result<Schema, Invalid> {
    static RECENT: Mutex<Vec<Schema>> = Mutex::new(Vec::new());
    if let Some(schema) = RECENT
        .lock()
        .iter()
        .find(|schema| schema.as_value() == expects)
    {
        return Ok(schema.clone());
    }
    let schema = Schema::new(expects.clone())?;
    let mut recent = RECENT.lock();
    recent.truncate(31);
    recent.insert(0, schema.clone());
    Ok(schema)
}
