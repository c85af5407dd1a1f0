//! What an effect takes from its budgets.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Timestamp, digest, is_default};

/// Names one count of a budget: the hash of tenant, name, `per` and period.
pub(crate) type CountId = [u8; 16];

/// What one action takes from one [budget](crate::Budget).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Charge {
    /// The budget's name.
    pub budget: String,
    /// The value whose count it is, if the budget has one for each.
    #[serde(default, skip_serializing_if = "is_default")]
    pub per: Option<String>,
    /// The period that it is charged to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub period: Option<Range<Timestamp>>,
    /// How much it takes.
    pub amount: u64,
    /// The budget's limit for this action.
    pub limit: u64,
    /// What happens if it does not fit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub over: Over,
    /// A person saw that it does not fit, and approved it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waived: bool,
}

impl Charge {
    pub(crate) fn count_id(&self, tenant: &str) -> CountId {
        let period = match &self.period {
            Some(period) => format!("{}..{}", period.start.unix_ms(), period.end.unix_ms()),
            None => String::new(),
        };
        let per = self.per.as_deref().unwrap_or_default();
        let parts = ["onceward budget", tenant, &self.budget, per, &period];
        digest::prefix(&digest::of_parts(&parts))
    }
}

/// What happens to an action that would pass a budget's limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Over {
    /// It is refused, and nobody is asked.
    #[default]
    Refuse,
    /// A person with the gate's role decides, even below the gate's `when`.
    Ask,
}

named_variants!(Over {
    Refuse: "refuse",
    Ask: "ask"
});

/// A charge, beside what its count held when it was read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BudgetUse {
    /// The action's part.
    pub charge: Charge,
    /// What the count held.
    pub used: u64,
}

impl BudgetUse {
    /// What the count would hold with the charge added.
    pub fn after(&self) -> u64 {
        self.used.saturating_add(self.charge.amount)
    }

    /// Whether adding the charge would pass the limit. An amount of 0 never does.
    pub fn is_over(&self) -> bool {
        self.charge.amount > 0 && self.after() > self.charge.limit
    }

    pub(crate) fn of_each(charges: &[Charge], used: &[u64]) -> Vec<Self> {
        let of = |(index, charge): (usize, &Charge)| Self {
            charge: charge.clone(),
            used: used.get(index).copied().unwrap_or(0),
        };
        charges.iter().enumerate().map(of).collect()
    }
}

/// How much of a limit is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum BudgetLevel {
    /// Less than 80%.
    Open,
    /// 80% or more.
    NearlySpent,
    /// All of it, or more.
    Spent,
}

named_variants!(BudgetLevel {
    Open: "open",
    NearlySpent: "nearly_spent",
    Spent: "spent"
});

impl BudgetLevel {
    /// The level of a count that holds `used`.
    #[doc(hidden)]
    pub fn of(used: u64, limit: u64) -> Self {
        let mut highest_first = [Self::Spent, Self::NearlySpent].into_iter();
        let reached = highest_first.find(|level| used >= level.mark(limit));
        reached.unwrap_or(Self::Open)
    }

    /// The least use that is at this level.
    pub(crate) fn mark(self, limit: u64) -> u64 {
        match self {
            Self::Open => 0,
            Self::NearlySpent => limit - limit / 5,
            Self::Spent => limit,
        }
    }
}
