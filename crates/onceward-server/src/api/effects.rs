//! Effects, reports on them, and the hold.

use axum::Json;
use onceward::store::{Cursor, EffectQuery};
use onceward::trace::{EffectId, EffectState};
use onceward::{Thread, ThreadId};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::params::{Name, Param, Size, Wait};
use crate::extract::{Id, JsonBody, Query};
use crate::problem::{Code, Problem};
use crate::service::{Caller, Result};
use crate::wire::{self, Effect, EffectDetail, Page};

/// The service's word on an effect.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewReport {
    outcome: Reported,
    /// What the service returned. With `failed` it is recorded as the reason.
    #[serde(default)]
    data: Value,
}

/// `failed` is refused while an attempt may still reach the service.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Reported {
    Done,
    Failed,
}

/// What an operator found or did.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reason {
    /// Why, such as "the refund bounced".
    #[schemars(length(min = 1, max = 4000))]
    reason: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Filter {
    /// Only those in this state.
    #[schemars(with = "wire::EffectState")]
    state: Param<EffectState>,
    /// Only those with this business key, receipts included.
    #[schemars(with = "String")]
    key: Param<Name>,
    /// Only those that sent this idempotency key.
    #[schemars(with = "String")]
    idempotency_key: Param<Name>,
    /// Only those with exactly this audit value, receipts included.
    #[schemars(with = "String")]
    audit: Param<String>,
    /// With `audit`: only where the value has this name.
    #[schemars(with = "String")]
    audit_name: Param<Name>,
    /// Only those that the service knows by this name, receipts included. It replaces `audit`.
    #[schemars(with = "String")]
    reference: Param<String>,
    /// Only those of this kind.
    #[schemars(with = "String")]
    kind: Param<Name>,
    /// Only this thread's.
    #[schemars(with = "String", extend("format" = "uuid"))]
    thread_id: Param<ThreadId>,
    /// The size of the page: 50 by default, and at most 500.
    #[schemars(with = "Size")]
    limit: Param<Size>,
    /// The `next` of the page before.
    #[schemars(with = "String")]
    cursor: Param<Cursor>,
}

impl From<Filter> for EffectQuery {
    fn from(filter: Filter) -> Self {
        let mut query = Self::new().after(filter.cursor.0);
        query = filter.state.apply(query, Self::state);
        query = filter.key.apply(query, Self::key);
        query = filter.idempotency_key.apply(query, Self::idempotency_key);
        query = filter.audit.apply(query, Self::audit);
        query = filter.audit_name.apply(query, Self::audit_name);
        query = filter.reference.apply(query, Self::reference);
        query = filter.kind.apply(query, Self::kind);
        query = filter.thread_id.apply(query, Self::thread);
        filter.limit.apply(query, |query, size| query.limit(size.0))
    }
}

pub(super) async fn list(
    caller: Caller,
    Query(filter): Query<Filter>,
) -> Result<Json<Page<Effect>>> {
    Ok(Json(Page::of(
        caller.effects(filter.into()).await?,
        Effect::from,
    )))
}

pub(super) async fn alarms(
    caller: Caller,
    Query(filter): Query<Filter>,
) -> Result<Json<Page<Effect>>> {
    Ok(Json(Page::of(
        caller.alarms(filter.into()).await?,
        Effect::from,
    )))
}

pub(super) async fn read(caller: Caller, Id(id): Id<EffectId>) -> Result<Json<EffectDetail>> {
    match caller.effect(id).await {
        Err(problem) if problem.code == Code::NotFound => {
            Ok(Json(Effect::from(caller.receipt(id).await?).into()))
        }
        found => detail(&caller, &found?.1, id),
    }
}

pub(super) async fn report(
    caller: Caller,
    Id(id): Id<EffectId>,
    Query(wait): Query<Wait>,
    JsonBody(NewReport { outcome, data }): JsonBody<NewReport>,
) -> Result<Json<EffectDetail>> {
    let thread = match (outcome, data) {
        (Reported::Done, data) => caller.report_done(id, data).await,
        (Reported::Failed, Value::Null) => {
            caller
                .report_failed(id, "the service reported that it failed")
                .await
        }
        (Reported::Failed, Value::String(reason)) => caller.report_failed(id, &reason).await,
        (Reported::Failed, data) => caller.report_failed(id, &data.to_string()).await,
    }?;
    detail(&caller, &caller.wait(thread, wait.limit()).await, id)
}

pub(super) async fn release(
    caller: Caller,
    Id(id): Id<EffectId>,
    JsonBody(Reason { reason }): JsonBody<Reason>,
) -> Result<Json<EffectDetail>> {
    let thread = caller
        .release(id, &reason)
        .await
        .map_err(|problem| problem.within("/reason"))?;
    detail(&caller, &thread, id)
}

pub(super) async fn undo(
    caller: Caller,
    Id(id): Id<EffectId>,
    Query(wait): Query<Wait>,
    JsonBody(Reason { reason }): JsonBody<Reason>,
) -> Result<Json<EffectDetail>> {
    let begun = caller.undo(id, &reason).await;
    let thread = begun.map_err(|problem| problem.within("/reason"))?;
    let thread = caller.wait_for_undo(thread, id, wait.limit()).await;
    detail(&caller, &thread, id)
}

pub(super) async fn acknowledge(
    caller: Caller,
    Id(id): Id<EffectId>,
    JsonBody(Reason { reason }): JsonBody<Reason>,
) -> Result<Json<EffectDetail>> {
    let thread = caller
        .acknowledge(id, &reason)
        .await
        .map_err(|problem| problem.within("/reason"))?;
    detail(&caller, &thread, id)
}

fn detail(caller: &Caller, thread: &Thread, id: EffectId) -> Result<Json<EffectDetail>> {
    let effect = thread
        .effect(id)
        .ok_or_else(|| Problem::not_found("effect"))?;
    Ok(Json(EffectDetail::new(
        &effect,
        thread,
        &caller.view(thread),
    )))
}

pub(super) async fn holds(caller: Caller) -> Result<Json<wire::Hold>> {
    Ok(Json(caller.holds().await?.into()))
}

pub(super) async fn hold(caller: Caller) -> Result<Json<wire::Hold>> {
    caller.hold().await?;
    holds(caller).await
}

pub(super) async fn unhold(caller: Caller) -> Result<Json<wire::Hold>> {
    caller.unhold().await?;
    holds(caller).await
}
