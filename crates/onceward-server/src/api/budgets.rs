//! The use of budgets.

use axum::Json;
use onceward::store::{BudgetQuery, Cursor};
use schemars::JsonSchema;
use serde::Deserialize;

use super::params::{Name, Param, Size};
use crate::extract::Query;
use crate::service::{Caller, Result};
use crate::wire::{Budget, Page};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Filter {
    /// Only this budget's.
    #[schemars(with = "String")]
    name: Param<Name>,
    /// Only those for this value.
    #[schemars(with = "String")]
    per: Param<Name>,
    /// Only those of budgets with no `per`, or only the others.
    #[schemars(with = "bool")]
    shared: Param<bool>,
    /// Only those whose period has not ended, or only the others.
    #[schemars(with = "bool")]
    current: Param<bool>,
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
) -> Result<Json<Page<Budget>>> {
    let mut query = BudgetQuery::new().after(filter.cursor.0);
    query = filter.name.apply(query, BudgetQuery::name);
    query = filter.per.apply(query, BudgetQuery::per);
    query = filter.shared.apply(query, BudgetQuery::shared);
    query = filter.current.apply(query, BudgetQuery::current);
    query = filter.limit.apply(query, |query, size| query.limit(size.0));
    Ok(Json(Page::of(caller.budgets(query).await?, Budget::from)))
}
