//! Budgets, and the values that a receipt keeps.

use onceward::budget::{Formula, Over};
use onceward::json::Schema;
use onceward::store::BudgetRow;
use onceward::trace::{BudgetUse, Rejection};
use onceward::{Approval, Attempt, Budget, Effect, EffectError, Tool};
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::callback::Callback;
use crate::context::{PyTurn, intent_of};
use crate::error::misuse;
use crate::json::Json;
use crate::tool::FollowUp;

#[derive(FromPyObject)]
enum Given {
    Number(u64),
    Path(String),
    /// With the words that say what it is.
    Function(String, Callback),
}

impl From<Given> for Formula {
    fn from(given: Given) -> Self {
        match given {
            Given::Number(number) => number.into(),
            Given::Path(path) => path.as_str().into(),
            Given::Function(words, function) => Self::computed(words, move |action, turn| {
                let args = (Json(intent_of(action)), PyTurn(turn.clone()));
                let Json(value) = function.call_blocking(args)?;
                Ok(value)
            }),
        }
    }
}

/// Python's `Budget`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Declaration {
    name: String,
    limit: Given,
    amount: Given,
    per: Option<Given>,
    period: Option<String>,
    time_zone: String,
    over: String,
}

impl Declaration {
    fn build(self) -> PyResult<Budget> {
        let over = self.over.parse::<Over>();
        let mut budget = Budget::new(self.name, self.limit)
            .amount(self.amount)
            .time_zone(&self.time_zone)
            .over(over.map_err(|fault| misuse(format!("a budget's `over`: {fault}")))?);
        if let Some(per) = self.per {
            budget = budget.per(per);
        }
        if let Some(period) = self.period {
            let period = period.parse();
            budget = budget
                .period(period.map_err(|fault| misuse(format!("a budget's `period`: {fault}")))?);
        }
        Ok(budget)
    }
}

/// An effect's budgets, the names and paths of its audit values, and its undo.
#[pyclass(frozen, name = "Books", module = "onceward._native")]
pub(crate) struct PyBooks {
    pub(crate) budgets: Vec<Budget>,
    pub(crate) audit: Vec<(String, String)>,
    pub(crate) undo: Option<FollowUp>,
}

#[pymethods]
impl PyBooks {
    #[new]
    fn new(budgets: Vec<Declaration>, audit: Vec<(String, String)>) -> PyResult<Self> {
        let budgets = budgets.into_iter().map(Declaration::build);
        Ok(Self {
            budgets: budgets.collect::<PyResult<_>>()?,
            audit,
            undo: None,
        })
    }

    fn with_undo(&self, undo: FollowUp) -> Self {
        Self {
            budgets: self.budgets.clone(),
            audit: self.audit.clone(),
            undo: Some(undo),
        }
    }

    /// Makes the runtime's checks now, so that a fault points at the decorator and not at the catalog.
    fn check(&self, has_gate: bool) -> PyResult<()> {
        let parameters = Schema::new(json!({})).map_err(misuse)?;
        let mut trial = self.add_to(Tool::effect("trial", "", parameters, Unsent));
        if has_gate {
            trial = trial.approval(Approval::by_owner());
        }
        let checked = trial.check();
        checked.map_err(|fault| misuse(fault.trim_start_matches("tool `trial`: ")))
    }
}

impl PyBooks {
    pub(crate) fn add_to(&self, mut tool: Tool) -> Tool {
        for (name, path) in &self.audit {
            tool = tool.audit(name, path);
        }
        if let Some(undo) = self.undo.clone() {
            tool = tool.undo(undo.tool.clone(), move |done| undo.args(done));
        }
        self.budgets.iter().cloned().fold(tool, Tool::budget)
    }
}

/// The effect of a tool that is only checked.
struct Unsent;

impl Effect for Unsent {
    type Args = ();
    type Output = ();

    async fn perform(&self, (): (), _: &Attempt) -> Result<(), EffectError> {
        Err(EffectError::not_taken("this effect is never sent"))
    }
}

/// The fields of Python's `BudgetCount`, as the HTTP API names them.
pub(crate) fn show_count(row: &BudgetRow) -> Value {
    json!({
        "name": row.name,
        "per": row.per,
        "used": row.used,
        "limit": row.limit,
        "period_end": row.period.as_ref().map(|period| period.end.to_string()),
    })
}

/// Likewise for `Charge`.
pub(crate) fn show_charge(shown: &BudgetUse) -> Value {
    json!({
        "name": shown.charge.budget,
        "per": shown.charge.per,
        "amount": shown.charge.amount,
        "before": shown.used,
        "after": shown.after(),
        "limit": shown.charge.limit,
        "over_limit": shown.is_over(),
        "period_end": shown.charge.period.as_ref().map(|period| period.end.to_string()),
    })
}

/// Likewise for `Rejection`.
pub(crate) fn show_rejection(rejection: &Rejection) -> Value {
    json!({
        "request_id": rejection.request,
        "user": rejection.user,
        "time": rejection.time.to_string(),
        "reason": rejection.reason,
    })
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyBooks>()
}
