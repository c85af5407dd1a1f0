//! Many effects in doubt at once.

use std::str::FromStr;

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::extract::JsonBody;
use crate::problem::{Code, Problem};
use crate::service::{Caller, MAX_AT_ONCE, Result};
use crate::wire::Page;

/// One answer to many `reconcile` requests.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewAnswers {
    /// Their ids.
    #[schemars(length(max = MAX_AT_ONCE))]
    requests: Vec<String>,
    /// `{outcome, data?, reason?}`.
    answer: Value,
}

/// The effects to look up now.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewLookUps {
    /// Their ids.
    #[schemars(length(max = MAX_AT_ONCE))]
    effects: Vec<String>,
}

/// What came of one of many.
#[derive(Serialize, JsonSchema)]
pub(super) struct Handled {
    id: String,
    /// Why it was refused, as the problem that a single call would get. Null if it was not.
    problem: Value,
}

pub(super) async fn answer(
    caller: Caller,
    JsonBody(body): JsonBody<NewAnswers>,
) -> Result<Json<Page<Handled>>> {
    let results = caller
        .answer_all(&parsed(&body.requests, "requests")?, body.answer)
        .await?;
    Ok(page(body.requests, results))
}

pub(super) async fn look_up(
    caller: Caller,
    JsonBody(body): JsonBody<NewLookUps>,
) -> Result<Json<Page<Handled>>> {
    let results = caller
        .look_up_all(&parsed(&body.effects, "effects")?)
        .await?;
    Ok(page(body.effects, results))
}

fn parsed<Id: FromStr<Err: ToString>>(ids: &[String], field: &str) -> Result<Vec<Id>> {
    let parse = |(index, id): (usize, &String)| {
        let invalid = |fault: Id::Err| Problem::new(Code::InvalidBody, fault.to_string());
        id.parse()
            .map_err(|fault| invalid(fault).at(format!("/{field}/{index}")))
    };
    ids.iter().enumerate().map(parse).collect()
}

fn page(ids: Vec<String>, results: Vec<Result<()>>) -> Json<Page<Handled>> {
    let handled = |(id, result): (String, Result<()>)| Handled {
        id,
        problem: result
            .err()
            .map_or(Value::Null, |problem| problem.to_json()),
    };
    Json(Page {
        items: ids.into_iter().zip(results).map(handled).collect(),
        next: None,
    })
}
