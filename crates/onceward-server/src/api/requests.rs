//! Requests and their answers.

use axum::Json;
use onceward::store::{Cursor, RequestQuery};
use onceward::trace::{RequestId, RequestKind, RequestState};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::params::{Name, Param, Size, Wait};
use crate::extract::{Id, JsonBody, Query};
use crate::service::{Caller, Result};
use crate::wire::{self, Page};

/// An answer to a request.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewAnswer {
    /// It must fit the request's `expects`. An approval takes `{approved, reason?, args?}`, and a
    /// `reconcile` request `{outcome, data?, reason?}`.
    answer: Value,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Filter {
    /// Only those in this state.
    #[schemars(with = "wire::RequestState")]
    state: Param<RequestState>,
    /// Only those of this kind.
    #[schemars(with = "wire::RequestKind")]
    kind: Param<RequestKind>,
    /// Only this agent's.
    #[schemars(with = "String")]
    agent: Param<Name>,
    /// The size of the page: 50 by default, and at most 500.
    #[schemars(with = "Size")]
    limit: Param<Size>,
    /// The `next` of the page before.
    #[schemars(with = "String")]
    cursor: Param<Cursor>,
}

pub(super) async fn list(
    caller: Caller,
    Query(filter): Query<Filter>,
) -> Result<Json<Page<wire::Request>>> {
    let mut query = RequestQuery::new().after(filter.cursor.0);
    query = filter.state.apply(query, RequestQuery::state);
    query = filter.kind.apply(query, RequestQuery::kind);
    query = filter.agent.apply(query, RequestQuery::agent);
    query = filter.limit.apply(query, |query, size| query.limit(size.0));
    let page = caller.requests(query).await?;
    let shown = page
        .items
        .iter()
        .map(|(request, thread)| wire::Request::new(request, thread, &caller.view(thread)));
    Ok(Json(Page {
        items: wire::without_repeated_inputs(shown),
        next: page.next.map(|next| next.to_string()),
    }))
}

pub(super) async fn read(caller: Caller, Id(id): Id<RequestId>) -> Result<Json<wire::Request>> {
    let (request, thread) = caller.request(id).await?;
    Ok(Json(wire::Request::new(
        &request,
        &thread,
        &caller.view(&thread),
    )))
}

pub(super) async fn answer(
    caller: Caller,
    Id(id): Id<RequestId>,
    Query(wait): Query<Wait>,
    JsonBody(NewAnswer { answer }): JsonBody<NewAnswer>,
) -> Result<Json<wire::Thread>> {
    let thread = caller
        .answer(id, answer)
        .await
        .map_err(|problem| problem.within("/answer"))?;
    Ok(super::threads::reply(&caller, thread, wait).await)
}
