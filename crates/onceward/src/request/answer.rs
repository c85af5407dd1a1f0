//! Checks an answer against its request, and says what to record.

use parking_lot::Mutex;
use serde_json::Value;

use super::User;
use super::gate::edits_in;
use crate::json::{Invalid, Schema};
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
    /// The turn was cancelled, or the effect moved on.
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
    if !user.may_answer(request.role.as_deref(), &opened.owner) {
        return Err(AnswerError::Forbidden(request.role.clone()));
    }
    let vote = Vote {
        user: user.id(),
        time: now,
        value: &answer.value,
        dismissed: answer.dismissed,
    };
    let fits = check_fit(&request, vote).map_err(AnswerError::Invalid);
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
    if own.is_some() && !vote.rejects() {
        return Err(AnswerError::AlreadyVoted);
    }
    let agreeing = 1 + request
        .votes()
        .filter(|earlier| agree(&request, *earlier, vote))
        .count();
    let decides = vote.rejects() || agreeing >= request.quorum as usize;
    let (value, dismissed) = (answer.value.clone(), answer.dismissed);
    let input = Input {
        value,
        request: Some(request.tag),
        decides,
        dismissed,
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
        _ => left.dismissed == right.dismissed && digest::same(left.value, right.value),
    }
}

fn check_fit(request: &Request, vote: Vote<'_>) -> Result<(), Invalid> {
    if vote.dismissed {
        let refusal =
            || Invalid::new("an effect in doubt cannot be dismissed: answer done, retry or failed");
        return if request.kind == RequestKind::Reconcile {
            Err(refusal())
        } else {
            Ok(())
        };
    }
    compiled(&request.expects)?.check(vote.value)?;
    if request.kind == RequestKind::Approval && !vote.rejects() {
        let is_editable = |field: &str| {
            request.value["editable"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|name| name == field)
        };
        if let Some(field) = edits_in(request, vote.value)
            .keys()
            .find(|field| !is_editable(field))
        {
            let path = format!("/args/{}", field.replace('~', "~0").replace('/', "~1"));
            return Err(Invalid {
                path,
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
