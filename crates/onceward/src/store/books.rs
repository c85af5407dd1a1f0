//! What the store keeps across threads beside keys: the counts of budgets, and rejections.

use std::ops::Range;

use super::{Append, Cursor, NewNotice, Refusal};
use crate::trace::digest::KeyHash;
use crate::trace::{BudgetLevel, Charge, CountId, RequestId, Tag, ThreadId, Timestamp};

/// A count stops here, so that no sum overflows. The SQL has this number too.
const MAX_USED: i64 = 1 << 62;
/// How many of a key's rejections are read.
pub(super) const LATEST_REJECTIONS: usize = 20;

/// One count of a budget: that of one tenant, one value of `per` and one period.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BudgetRow {
    /// Its tenant.
    pub tenant: String,
    /// The budget's name.
    pub name: String,
    /// The value whose count it is, if the budget has one for each.
    pub per: Option<String>,
    /// Its period, if the budget has periods.
    pub period: Option<Range<Timestamp>>,
    /// The sum of the amounts that are done, under way or in doubt.
    pub used: u64,
    /// The limit that the latest charge came with.
    pub limit: u64,
    /// The time of its first charge.
    pub created_at: Timestamp,
    /// When it last changed.
    pub updated_at: Timestamp,
    pub(crate) id: CountId,
}

impl BudgetRow {
    /// How much of its limit is used.
    pub fn level(&self) -> BudgetLevel {
        BudgetLevel::of(self.used, self.limit)
    }

    pub(super) fn cursor(&self) -> Cursor {
        Cursor {
            created_at: self.created_at,
            thread: ThreadId::from_bytes(self.id),
            tag: Tag(0),
        }
    }
}

/// A change to one count.
#[derive(Clone, Debug)]
pub(crate) struct BudgetWrite {
    pub(crate) id: CountId,
    pub(crate) tenant: String,
    /// It describes a new count. Its limit replaces the stored one if `change` is positive.
    pub(crate) charge: Charge,
    /// Negative when an amount goes back.
    pub(crate) change: i64,
    /// The append is `OverBudget` if the count would end above the charge's limit.
    pub(crate) is_capped: bool,
    /// The `seq` of the charged effect's first intent.
    pub(crate) intent: u64,
}

impl BudgetWrite {
    /// Both changes to one count, with the limit of the one that is capped, or else of the larger.
    pub(crate) fn merged_with(self, other: Self) -> Self {
        let change = self.change.saturating_add(other.change);
        let leading = std::cmp::max_by_key(self, other, |write| (write.is_capped, write.change));
        Self { change, ..leading }
    }

    fn added_to(&self, used: u64) -> u64 {
        let sum = used.cast_signed().saturating_add(self.change);
        sum.clamp(0, MAX_USED).cast_unsigned()
    }
}

/// A notice's condition: that one of its append's budget writes takes the count from below a mark up to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Crossing {
    /// A place in `Append::budgets`.
    pub(crate) budget: usize,
    pub(crate) mark: u64,
}

/// A person's rejection of a request on the append's thread.
#[derive(Clone, Debug)]
pub(crate) struct NewRejection {
    pub(crate) key_hash: KeyHash,
    pub(crate) tag: Tag,
    pub(crate) user: String,
    pub(crate) role: Option<String>,
    /// The hash of the action.
    pub(crate) digest: String,
}

/// A stored rejection. It outlives its thread.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RejectionRow {
    /// Its place among its key's rejections, from 1 and with no gaps.
    pub(crate) number: u32,
    pub(crate) request: RequestId,
    pub(crate) user: String,
    pub(crate) role: Option<String>,
    pub(crate) digest: String,
    pub(crate) created_at: Timestamp,
}

/// A key and some counts, from one snapshot.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tally {
    pub(crate) is_claimed: bool,
    pub(crate) is_rejected: bool,
    pub(crate) used: Vec<u64>,
}

/// What the counts of an append's budget writes hold before and after it.
pub(super) struct Recount {
    before: Vec<u64>,
    pub(super) after: Vec<u64>,
}

impl Append {
    pub(super) fn recount(&self, before: Vec<u64>) -> Result<Recount, Refusal> {
        let mut after = Vec::new();
        for (write, used) in self.budgets.iter().zip(&before) {
            let sum = write.added_to(*used);
            if write.is_capped && sum > write.charge.limit {
                return Err(Refusal::OverBudget);
            }
            after.push(sum);
        }
        Ok(Recount { before, after })
    }
}

impl Recount {
    pub(super) fn calls_for(&self, notice: &NewNotice) -> bool {
        notice.crossing.is_none_or(|Crossing { budget, mark }| {
            self.before[budget] < mark && mark <= self.after[budget]
        })
    }
}
