//! Extractors that refuse with a [`Problem`].

use std::str::FromStr;
use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::header;
use axum::http::request::Parts;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::app::App;
use crate::problem::{Code, Problem};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// A body within the limits on size and time.
pub(crate) struct RawBody(pub(crate) Vec<u8>);

impl FromRequest<App> for RawBody {
    type Rejection = Problem;

    async fn from_request(request: Request, app: &App) -> Result<Self, Problem> {
        let read =
            tokio::time::timeout(BODY_TIMEOUT, read_body(request, app.limits.body_bytes)).await;
        let bytes =
            read.map_err(|_| Problem::new(Code::BodyTimeout, "the body took over 30 seconds"))??;
        Ok(Self(bytes))
    }
}

/// Such a body in UTF-8.
pub(crate) struct TextBody(pub(crate) String);

impl FromRequest<App> for TextBody {
    type Rejection = Problem;

    async fn from_request(request: Request, app: &App) -> Result<Self, Problem> {
        let RawBody(bytes) = RawBody::from_request(request, app).await?;
        String::from_utf8(bytes)
            .map(Self)
            .map_err(|_| Problem::new(Code::InvalidJson, "the body is not UTF-8"))
    }
}

async fn read_body(request: Request, limit: usize) -> Result<Vec<u8>, Problem> {
    let too_large = || {
        Problem::new(
            Code::BodyTooLarge,
            format!("the body is larger than {limit} bytes"),
        )
    };
    let declared = request
        .headers()
        .get(header::CONTENT_LENGTH)
        .and_then(|value| value.to_str().ok());
    let is_too_large = declared
        .and_then(|length| length.parse::<usize>().ok())
        .is_some_and(|it| it > limit);
    if is_too_large && request.headers().contains_key(header::EXPECT) {
        return Err(too_large());
    }
    let mut chunks = request.into_body().into_data_stream();
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| Problem::new(Code::InvalidJson, "the body was cut off"))?;
        if is_too_large || bytes.len() + chunk.len() > limit {
            // Most clients read no reply until they have sent everything, and would see a broken pipe.
            let discard = async move { while let Some(Ok(_)) = chunks.next().await {} };
            tokio::spawn(tokio::time::timeout(Duration::from_secs(2), discard));
            return Err(too_large());
        }
        bytes.extend(chunk);
    }
    Ok(bytes)
}

/// A JSON object that reads back from the store unchanged.
pub(crate) struct JsonBody<T>(pub(crate) T);

impl<T: DeserializeOwned> FromRequest<App> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, app: &App) -> Result<Self, Problem> {
        let TextBody(text) = TextBody::from_request(request, app).await?;
        let value = onceward::json::parse(text.strip_prefix('\u{feff}').unwrap_or(&text)).map_err(
            |fault| {
                Problem::new(
                    Code::InvalidJson,
                    format!("the body is not valid JSON: {fault}"),
                )
                .at(fault.path)
            },
        )?;
        // serde would also read a struct from an array.
        if !value.is_object() {
            return Err(Problem::new(Code::InvalidBody, "the body must be a JSON object").at(""));
        }
        typed(value).map(Self)
    }
}

fn typed<T: DeserializeOwned>(value: Value) -> Result<T, Problem> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let segment = |segment: &Segment| match segment {
            Segment::Seq { index } => format!("/{index}"),
            Segment::Map { key } => format!("/{}", key.replace('~', "~0").replace('/', "~1")),
            _ => String::new(),
        };
        let fault = error.inner().to_string();
        let missing = fault
            .strip_prefix("missing field `")
            .map(|name| format!("/{}", name.trim_end_matches('`')));
        Problem::new(Code::InvalidBody, &error).at(error
            .path()
            .iter()
            .map(segment)
            .chain(missing)
            .collect::<String>())
    })
}

/// The query string.
pub(crate) struct Query<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs))
            .map(Self)
            .map_err(|error| {
                Problem::new(
                    Code::InvalidParameter,
                    format!("the query is not valid: {error}"),
                )
            })
    }
}

/// A route's one path parameter. Nothing has an id that does not parse, so that is 404.
pub(crate) struct Id<T>(pub(crate) T);

impl<T: FromStr, S: Send + Sync> FromRequestParts<S> for Id<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        // An application that nests the router may have parameters of its own, which come first.
        let all = Path::<Vec<String>>::from_request_parts(parts, state).await;
        let text = all
            .ok()
            .and_then(|Path(mut all)| all.pop())
            .unwrap_or_default();
        let id = text.parse().ok().filter(|_| !text.is_empty());
        let id =
            id.ok_or_else(|| Problem::new(Code::NotFound, "the id in the path is not valid"))?;
        tracing::Span::current().record("id", format!("{text:.100}"));
        Ok(Self(id))
    }
}
