//! The envelope around every reply and every error.

use std::time::UNIX_EPOCH;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use onceward::trace::Timestamp;
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::{Value, json};

use crate::app::App;
use crate::problem::Problem;
use crate::service::Caller;

pub(super) type Reply = Result<Response, Refusal>;

/// A caller who is refused in this protocol's words.
pub(super) struct Client(pub(super) Caller);

impl FromRequestParts<App> for Client {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Refusal> {
        Ok(Self(Caller::from_request_parts(parts, app).await?))
    }
}

pub(super) struct Refusal(Problem);

impl<T: Into<Problem>> From<T> for Refusal {
    fn from(problem: T) -> Self {
        Self(problem.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(problem) = self;
        let code = match problem.status() {
            StatusCode::UNPROCESSABLE_ENTITY => "VALIDATION_ERROR".to_owned(),
            _ => problem.code.as_str().to_uppercase(),
        };
        let segment = |name: &str| match name.parse::<u64>() {
            Ok(index) => json!(index),
            Err(_) => json!(name.replace("~1", "/").replace("~0", "~")),
        };
        let details = problem.path.iter().map(|path| {
            let place: Vec<_> = ["body"]
                .into_iter()
                .chain(path.split('/').skip(1))
                .map(segment)
                .collect();
            json!({"loc": place, "msg": problem.detail, "type": problem.code.as_str()})
        });
        let body = error(&code, &problem.detail, details.collect());
        let (mut parts, _) = problem.into_response().into_parts();
        parts.headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        );
        Response::from_parts(parts, body.to_string().into())
    }
}

pub(super) fn ok(data: Value) -> Response {
    Json(json!({"data": data, "metadata": metadata("OK")})).into_response()
}

pub(super) fn error(code: &str, message: &str, details: Value) -> Value {
    json!({"error": {"code": code, "message": message, "details": details}, "metadata": metadata(message)})
}

fn metadata(message: &str) -> Value {
    let now = Timestamp::default() + UNIX_EPOCH.elapsed().unwrap_or_default();
    json!({"request_id": random_id(), "timestamp": now.to_string(), "message": message})
}

/// A label for one call. Nothing relies on its being unique.
pub(super) fn random_id() -> String {
    let mut bytes = [0; 16];
    let _ = SystemRandom::new().fill(&mut bytes);
    format!("{:032x}", u128::from_be_bytes(bytes))
}
