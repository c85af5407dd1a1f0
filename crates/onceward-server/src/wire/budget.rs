//! Budgets, and what a card shows of them.

use onceward::store::BudgetRow;
use onceward::trace::{self, BudgetLevel, BudgetUse};
use schemars::JsonSchema;
use serde::Serialize;

use super::Time;
use crate::service::View;

/// One count of a budget: that of one value of `per` and one period.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "BudgetCount")]
pub(crate) struct Budget {
    name: String,
    /// Null if the whole tenant shares the count.
    per: Option<String>,
    /// The sum of the amounts that are done, under way or in doubt. It can be above the limit.
    used: u64,
    limit: u64,
    /// `nearly_spent` is from 80% of the limit.
    #[schemars(with = "super::BudgetLevel")]
    level: &'static str,
    period_start: Option<Time>,
    period_end: Option<Time>,
}

impl From<BudgetRow> for Budget {
    fn from(row: BudgetRow) -> Self {
        Self {
            level: row.level().as_str(),
            name: row.name,
            per: row.per,
            used: row.used,
            limit: row.limit,
            period_start: row.period.as_ref().map(|period| Time(period.start)),
            period_end: row.period.map(|period| Time(period.end)),
        }
    }
}

impl From<BudgetUse> for Budget {
    fn from(BudgetUse { charge, used, .. }: BudgetUse) -> Self {
        Self {
            level: BudgetLevel::of(used, charge.limit).as_str(),
            name: charge.budget,
            per: charge.per,
            used,
            limit: charge.limit,
            period_start: charge.period.as_ref().map(|period| Time(period.start)),
            period_end: charge.period.map(|period| Time(period.end)),
        }
    }
}

/// What an action would take from a budget, as that stood when the request was asked. Only staff get `per`,
/// `before`, `after` and `limit`.
#[derive(Serialize, JsonSchema)]
pub(super) struct Charge {
    name: String,
    per: Option<String>,
    amount: u64,
    before: Option<u64>,
    after: Option<u64>,
    limit: Option<u64>,
    /// It passes the limit, and an approval allows that.
    over_limit: bool,
    period_end: Option<Time>,
}

impl Charge {
    pub(super) fn new(shown: &BudgetUse, view: &View) -> Self {
        let charge = &shown.charge;
        let for_staff = |figure| view.is_full().then_some(figure);
        Self {
            name: charge.budget.clone(),
            per: charge.per.clone().filter(|_| view.is_full()),
            amount: charge.amount,
            before: for_staff(shown.used),
            after: for_staff(shown.after()),
            limit: for_staff(charge.limit),
            over_limit: shown.is_over(),
            period_end: charge.period.as_ref().map(|period| Time(period.end)),
        }
    }
}

/// A person's rejection of an earlier action with the same business key.
#[derive(Serialize, JsonSchema)]
pub(super) struct Rejection {
    /// Its place among the rejections of that key, from 1.
    number: u32,
    request_id: String,
    user: String,
    time: Time,
    reason: Option<String>,
}

impl From<&trace::Rejection> for Rejection {
    fn from(rejection: &trace::Rejection) -> Self {
        Self {
            number: rejection.number,
            request_id: rejection.request.to_string(),
            user: rejection.user.clone(),
            time: Time(rejection.time),
            reason: rejection.reason.clone(),
        }
    }
}
