//! `POST /inbound/NAME`. It answers 2xx only once nothing of the message can be lost.

use std::time::SystemTime;

use axum::extract::{FromRequest, Request, State};
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::message::{Fate, Heard};
use super::{Inbound, waiting};
use crate::app::App;
use crate::extract::RawBody;
use crate::problem::{Code, Problem};

pub(crate) fn routes(all: &[Inbound]) -> Router<App> {
    let mut router = Router::new();
    for inbound in all {
        let path = format!("/inbound/{}", inbound.name);
        let inbound = inbound.clone();
        let handler = move |State(app), request| answer(app, inbound.clone(), request);
        router = router.route(&path, post(handler));
    }
    router
}

async fn answer(app: App, inbound: Inbound, request: Request) -> Result<Json<Value>, Problem> {
    let received = receive(&app, &inbound, request).await;
    let result = match &received {
        Ok(result) => result,
        Err(problem) if problem.code == Code::Unauthenticated => "unsigned",
        Err(_) => "failed",
    };
    app.metrics.inbound(&inbound.name, result);
    received.map(|result| Json(json!({"result": result})))
}

async fn receive(app: &App, inbound: &Inbound, request: Request) -> Result<&'static str, Problem> {
    let headers = request.headers().clone();
    let RawBody(bytes) = RawBody::from_request(request, app).await?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let verified = inbound.signature.verify(&headers, &bytes, now);
    verified.map_err(|fault| Problem::new(Code::Unauthenticated, fault))?;

    let not_json = |fault: String| {
        let detail = format!("the body is not valid JSON: {fault}");
        Problem::new(Code::InvalidJson, detail)
    };
    let text = str::from_utf8(&bytes).map_err(|fault| not_json(fault.to_string()))?;
    let body = onceward::json::parse(text).map_err(|fault| not_json(fault.to_string()))?;
    let unread = |fault: String| {
        tracing::warn!(inbound = inbound.name, fault, "a message cannot be read");
        let detail = "the message cannot be read; the server's log has the cause";
        Problem::new(Code::InvalidBody, detail)
    };
    let Some(message) = (inbound.read)(&body).map_err(unread)? else {
        return Ok("ignored");
    };

    let heard = Heard::new(inbound, message);
    let fate = heard.deliver(&app.catalog, None).await?;
    match fate {
        Fate::Waiting => waiting::keep(&app.catalog, &heard).await?,
        Fate::Ambiguous => return Err(unread("several effects have its reference".to_owned())),
        _ => {}
    }
    Ok(fate.as_str())
}
