//! Budgets: limits on a sum, which hold across threads, tools and processes.
//!
//! ```
//! use onceward::action::{ActionState, Actions, Submission};
//! use onceward::testing::{FakeBank, Payment};
//! use onceward::{Attempt, Budget, Catalog, EffectError, tool};
//! use serde_json::json;
//!
//! /// Refund part of an order.
//! #[tool(effect)]
//! async fn refund(#[bind] bank: &FakeBank, attempt: &Attempt, order_id: u32, cents: u64) -> Result<Payment, EffectError> {
//!     bank.pay(attempt, cents).await
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let per_order = Budget::new("order", 10_000).amount("args.cents").per("args.order_id");
//! let actions = Actions::new().tool(refund.bind(FakeBank::new()).budget(per_order));
//! let catalog = Catalog::open("memory:").await?.actions(actions)?;
//!
//! let of = |cents: u64| Submission::new("refund", json!({"order_id": 1043, "cents": cents}));
//! assert_eq!(catalog.submit(of(6000)).await?.state(), ActionState::Done);
//! assert_eq!(catalog.submit(of(5000)).await?.state(), ActionState::Refused);
//! # Ok(()) }
//! ```

mod formula;
mod period;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use jiff::tz::TimeZone;

pub use formula::Formula;
pub use period::Period;

use crate::request::check_name;
use crate::step_error::StepError;
#[doc(no_inline)]
pub use crate::trace::Over;
use crate::trace::{Action, Charge, Timestamp};
use crate::turn::Turn;

/// The largest amount or limit. Every JSON reader holds it exactly.
pub const MAX_AMOUNT: u64 = (1 << 53) - 1;
const MAX_PER_EFFECT: usize = 16;

/// A limit on the sum of effects' amounts, within a tenant. Effects that use one name share the count.
///
/// The store reserves an amount in the transaction of the effect's first intent. What is done or in doubt
/// counts. What certainly did not happen, or was released, goes back to the period that it was charged to.
///
/// ```
/// use onceward::Budget;
/// use onceward::budget::{Over, Period};
///
/// let order = Budget::new("order", "facts.total_cents").amount("args.cents").per("args.order_id");
/// let daily = Budget::new("unapproved", 50_000)
///     .amount("args.cents")
///     .period(Period::Day)
///     .time_zone("Europe/Paris")
///     .over(Over::Ask);
/// ```
#[derive(Clone, Debug)]
pub struct Budget {
    name: String,
    limit: Formula,
    amount: Formula,
    per: Option<Formula>,
    period: Option<Period>,
    /// The error is a name that is no time zone's.
    time_zone: Result<TimeZone, String>,
    over: Over,
}

impl Budget {
    /// One count for the tenant, with no period. Each action takes 1, and is refused past the limit.
    pub fn new(name: impl Into<String>, limit: impl Into<Formula>) -> Self {
        Self {
            name: name.into(),
            limit: limit.into(),
            amount: 1.into(),
            per: None,
            period: None,
            time_zone: Ok(TimeZone::UTC),
            over: Over::Refuse,
        }
    }

    /// What an action takes: a whole number from 0 to [`MAX_AMOUNT`]. Any other value refuses the action.
    #[must_use]
    pub fn amount(mut self, amount: impl Into<Formula>) -> Self {
        self.amount = amount.into();
        self
    }

    /// Keeps one count for each value, which is a text of at most 512 bytes or a number.
    #[must_use]
    pub fn per(mut self, value: impl Into<Formula>) -> Self {
        self.per = Some(value.into());
        self
    }

    /// Starts a new count with each period of the calendar, by the database's clock.
    #[must_use]
    pub fn period(mut self, period: Period) -> Self {
        self.period = Some(period);
        self
    }

    /// The time zone of the periods, such as `America/New_York`. The default is UTC.
    #[must_use]
    pub fn time_zone(mut self, name: &str) -> Self {
        self.time_zone = TimeZone::get(name).map_err(|_| name.to_owned());
        self
    }

    /// What happens to an action that would pass the limit.
    #[must_use]
    pub fn over(mut self, over: Over) -> Self {
        self.over = over;
        self
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn check_all(budgets: &[Self], has_gate: bool) -> Result<(), String> {
        if budgets.len() > MAX_PER_EFFECT {
            return Err(format!("an effect has at most {MAX_PER_EFFECT} budgets"));
        }
        for (index, budget) in budgets.iter().enumerate() {
            let name = &budget.name;
            check_name("a budget's name", name)?;
            if budgets[..index].iter().any(|other| other.name == *name) {
                return Err(format!("two of its budgets are named `{name}`: rename one"));
            }
            let checked = budget.check(has_gate);
            checked.map_err(|fault| format!("budget `{name}`: {fault}"))?;
        }
        Ok(())
    }

    fn check(&self, has_gate: bool) -> Result<(), String> {
        let formulas = [Some(&self.limit), Some(&self.amount), self.per.as_ref()];
        for formula in formulas.into_iter().flatten() {
            formula.check()?;
        }
        match &self.time_zone {
            Err(name) => Err(format!(
                "{name:.100?} is no time zone. Write one like `Europe/Paris` or `UTC`"
            )),
            Ok(_) if self.period.is_none() && self.zone_name() != "UTC" => {
                Err("a time zone needs a period".to_owned())
            }
            Ok(_) if self.over == Over::Ask && !has_gate => Err(
                "it asks past its limit, so the effect needs an approval that says who decides. \
                 To ask only then, give that approval a `when` that is never true"
                    .to_owned(),
            ),
            Ok(_) => Ok(()),
        }
    }

    /// Budgets of one name share their counts only if they divide them in the same way.
    #[doc(hidden)]
    pub fn check_namesakes<'a>(budgets: impl IntoIterator<Item = &'a Self>) -> Result<(), String> {
        let division = |budget: &'a Self| (budget.per.is_some(), budget.period, budget.zone_name());
        let mut first_by_name = BTreeMap::new();
        for budget in budgets {
            let first = *first_by_name.entry(&budget.name).or_insert(budget);
            if division(first) != division(budget) {
                return Err(format!(
                    "two budgets are named `{}`, but differ in their period, their time zone or in \
                     having `per`, so they would not share a count. Make them agree, or rename one",
                    budget.name
                ));
            }
        }
        Ok(())
    }

    fn zone_name(&self) -> &str {
        let zone = self.time_zone.as_ref().ok();
        zone.and_then(TimeZone::iana_name).unwrap_or("UTC")
    }

    /// What this action takes. Its period is set when it is about to be reserved.
    pub(crate) fn charge(&self, action: &Action, turn: &Turn) -> Result<Charge, StepError> {
        let refuse = |part: &str, fault: &str| {
            let name = &self.name;
            StepError::refuse(format!("the {part} of the budget `{name}` {fault}"))
        };
        let number = |part, formula: &Formula| {
            let value = formula.value(action, turn)?;
            formula::whole_number(&value).map_err(|fault| refuse(part, fault))
        };
        let per = match &self.per {
            Some(formula) => {
                let name = formula::count_name(formula.value(action, turn)?);
                Some(name.map_err(|fault| refuse("`per`", fault))?)
            }
            None => None,
        };
        Ok(Charge {
            budget: self.name.clone(),
            per,
            period: None,
            amount: number("amount", &self.amount)?,
            limit: number("limit", &self.limit)?,
            over: self.over,
            waived: false,
        })
    }

    pub(crate) fn period_at(&self, time: Timestamp) -> Option<Range<Timestamp>> {
        let zone = self.time_zone.as_ref().ok()?;
        Some(self.period?.around(time, zone))
    }
}

/// In words, such as `order: the sum of args.cents is at most 10000 for each args.order_id. …`.
impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.name)?;
        if self.amount.is_one() {
            write!(f, "the number of actions")?;
        } else {
            write!(f, "the sum of {}", self.amount)?;
        }
        write!(f, " is at most {}", self.limit)?;
        if let Some(per) = &self.per {
            write!(f, " for each {per}")?;
        }
        match self.period {
            Some(period) => write!(f, " in each {period} ({})", self.zone_name())?,
            None => write!(f, ", for all time")?,
        }
        f.write_str(match self.over {
            Over::Refuse => ". Past that, an action is refused.",
            Over::Ask => ". Past that, a person decides.",
        })
    }
}
