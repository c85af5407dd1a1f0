//! Errors as RFC 9457 problems.

use std::fmt;
use std::time::Duration;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use onceward::json::Invalid;
use onceward::{AnswerError, Error};
use serde_json::{Value, json};

macro_rules! codes {
    ($($code:ident: $status:literal $name:literal,)*) => {
        /// What a client can match on. Names and statuses never change.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Code {
            $($code,)*
        }

        impl Code {
            pub(crate) const ALL: &[Self] = &[$(Self::$code,)*];

            pub(crate) fn as_str(self) -> &'static str {
                match self {
                    $(Self::$code => $name,)*
                }
            }

            pub(crate) fn status(self) -> StatusCode {
                let status = match self {
                    $(Self::$code => $status,)*
                };
                StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
            }
        }
    };
}

codes! {
    Unauthenticated: 401 "unauthenticated",
    Forbidden: 403 "forbidden",
    ForeignOrigin: 403 "foreign_origin",
    NotFound: 404 "not_found",
    UnknownRoute: 404 "unknown_route",
    MethodNotAllowed: 405 "method_not_allowed",
    BodyTimeout: 408 "body_timeout",
    Busy: 409 "busy",
    NameTaken: 409 "name_taken",
    AlreadyDecided: 409 "already_decided",
    AlreadyVoted: 409 "already_voted",
    Expired: 409 "expired",
    Closed: 409 "closed",
    TooEarly: 409 "too_early",
    EffectOpen: 409 "effect_open",
    NotDone: 409 "not_done",
    Erased: 409 "erased",
    CannotRetry: 409 "cannot_retry",
    CannotUndo: 409 "cannot_undo",
    QueueFull: 409 "queue_full",
    ChildThread: 409 "child_thread",
    BodyTooLarge: 413 "body_too_large",
    InvalidJson: 422 "invalid_json",
    InvalidBody: 422 "invalid_body",
    InvalidParameter: 422 "invalid_parameter",
    InvalidInput: 422 "invalid_input",
    InvalidAnswer: 422 "invalid_answer",
    UnknownAgent: 422 "unknown_agent",
    UnknownModel: 422 "unknown_model",
    UnknownTool: 422 "unknown_tool",
    TurnRefused: 422 "turn_refused",
    KeyReused: 422 "idempotency_key_reused",
    RateLimited: 429 "rate_limited",
    TooManyTurns: 429 "too_many_turns",
    TooManyTokens: 429 "too_many_tokens",
    TooManyStreams: 429 "too_many_streams",
    Internal: 500 "internal",
    Unavailable: 503 "unavailable",
}

/// Why a call was refused. All of it is safe to show to the caller.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub(crate) code: Code,
    pub(crate) detail: String,
    /// A JSON Pointer into the request's body.
    pub(crate) path: Option<String>,
    pub(crate) retry_after: Option<Duration>,
}

impl Problem {
    pub(crate) fn new(code: Code, detail: impl fmt::Display) -> Self {
        // A parser's message may quote a whole input.
        Self {
            code,
            detail: format!("{:.1000}", detail.to_string()),
            path: None,
            retry_after: None,
        }
    }

    /// The same whether the thing is missing or hidden.
    pub(crate) fn not_found(what: &str) -> Self {
        Self::new(Code::NotFound, format!("there is no such {what}"))
    }

    pub(crate) fn unknown_route() -> Self {
        Self::new(
            Code::UnknownRoute,
            "there is no such route; /api/v1/openapi.json lists those of the API",
        )
    }

    pub(crate) fn at(self, path: impl Into<String>) -> Self {
        Self {
            path: Some(path.into()),
            ..self
        }
    }

    pub(crate) fn retry_after(self, wait: Duration) -> Self {
        Self {
            retry_after: Some(wait),
            ..self
        }
    }

    /// Says where in the body the input or the answer was, since the runtime's paths start at that value.
    pub(crate) fn within(mut self, field: &str) -> Self {
        if let (Code::InvalidInput | Code::InvalidAnswer, Some(path)) = (self.code, &mut self.path)
        {
            path.insert_str(0, field);
        }
        self
    }

    pub(crate) fn status(&self) -> StatusCode {
        self.code.status()
    }

    pub(crate) fn to_json(&self) -> Value {
        let mut body = json!({
            "type": "about:blank",
            "title": self.status().canonical_reason(),
            "status": self.status().as_u16(),
            "code": self.code.as_str(),
            "detail": self.detail,
        });
        if let Some(path) = &self.path {
            body["path"] = path.as_str().into();
        }
        body
    }

    fn invalid(code: Code, invalid: &Invalid) -> Self {
        Self::new(code, invalid).at(&invalid.path)
    }

    /// The cause may name hosts and files, so it goes to the log alone.
    fn unavailable(cause: &Error) -> Self {
        tracing::warn!(error = %cause, "a call failed");
        let detail = "the server cannot do this now; a write may have been recorded, so repeat it with the \
                      same Idempotency-Key";
        Self::new(Code::Unavailable, detail).retry_after(Duration::from_secs(1))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let content_type = [(header::CONTENT_TYPE, "application/problem+json")];
        let mut response =
            (self.status(), content_type, self.to_json().to_string()).into_response();
        if let Some(wait) = self.retry_after {
            let seconds = wait.as_secs() + u64::from(wait.subsec_nanos() > 0);
            response
                .headers_mut()
                .insert(header::RETRY_AFTER, seconds.max(1).into());
        }
        if self.code == Code::Unauthenticated {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response.extensions_mut().insert(self.code);
        response
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match &error {
            Error::UnknownAgent(_) => Self::new(Code::UnknownAgent, error).at("/agent"),
            Error::UnknownModel(_) => Self::new(Code::UnknownModel, error).at("/model"),
            Error::UnknownTool(_) => Self::new(Code::UnknownTool, error).at("/tool"),
            Error::UnknownAction => Self::not_found("action"),
            Error::CannotRetry(_) => Self::new(Code::CannotRetry, error),
            Error::CannotUndo(_) => Self::new(Code::CannotUndo, error),
            Error::UnknownThread => Self::not_found("thread"),
            Error::UnknownEffect => Self::not_found("effect"),
            Error::InvalidInput(invalid) => Self::invalid(Code::InvalidInput, invalid),
            Error::Build(_) => Self::new(Code::TurnRefused, error),
            Error::Busy => Self::new(Code::Busy, error),
            Error::QueueFull => Self::new(Code::QueueFull, error),
            Error::ChildThread(_) => Self::new(Code::ChildThread, error),
            Error::NameTaken => Self::new(Code::NameTaken, error),
            Error::KeyReused => Self::new(Code::KeyReused, error),
            Error::Answer(refusal) => refusal.clone().into(),
            Error::EffectOpen => Self::new(Code::EffectOpen, error),
            Error::NotDone => Self::new(Code::NotDone, error),
            Error::Store(cause) if !cause.is_transient() => {
                tracing::error!(%error, "a call failed");
                Self::new(
                    Code::Internal,
                    "the store failed; the server's log has the cause",
                )
            }
            _ => Self::unavailable(&error),
        }
    }
}

impl From<AnswerError> for Problem {
    fn from(error: AnswerError) -> Self {
        let code = match &error {
            AnswerError::UnknownRequest => Code::NotFound,
            AnswerError::Forbidden(_) => Code::Forbidden,
            AnswerError::Invalid(invalid) => return Self::invalid(Code::InvalidAnswer, invalid),
            AnswerError::AlreadyDecided => Code::AlreadyDecided,
            AnswerError::AlreadyVoted => Code::AlreadyVoted,
            AnswerError::Expired => Code::Expired,
            AnswerError::TooEarly(_) => Code::TooEarly,
            _ => Code::Closed,
        };
        Self::new(code, error)
    }
}
