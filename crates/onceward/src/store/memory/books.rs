//! The counts of budgets and the rejections, in memory.

use super::Tables;
use crate::store::books::Recount;
use crate::store::{Append, BudgetRow, Refusal, RejectionRow};
use crate::trace::digest::KeyHash;
use crate::trace::{CountId, RequestId, Timestamp};

impl Tables {
    pub(super) fn used(&self, count: &CountId) -> u64 {
        self.budgets.get(count).map_or(0, |row| row.used)
    }

    /// Oldest first.
    pub(super) fn rejections_of(&self, key: KeyHash) -> &[RejectionRow] {
        self.rejections.get(&key).map_or(&[], Vec::as_slice)
    }

    pub(super) fn check_books(&self, append: &Append) -> Result<Recount, Refusal> {
        for (key, number) in append.unseen_rejections() {
            if self.rejections_of(key).len() >= number as usize {
                return Err(Refusal::Rejected);
            }
        }
        let before = append.budgets.iter().map(|write| self.used(&write.id));
        append.recount(before.collect())
    }

    pub(super) fn write_books(&mut self, append: &Append, recount: &Recount, now: Timestamp) {
        for (write, used) in append.budgets.iter().zip(&recount.after) {
            let charge = &write.charge;
            let row = self.budgets.entry(write.id).or_insert_with(|| BudgetRow {
                id: write.id,
                tenant: write.tenant.clone(),
                name: charge.budget.clone(),
                per: charge.per.clone(),
                period: charge.period.clone(),
                used: 0,
                limit: charge.limit,
                created_at: now,
                updated_at: now,
            });
            row.used = *used;
            row.updated_at = now;
            if write.change > 0 {
                row.limit = charge.limit;
            }
        }
        for new in &append.rejections {
            let rows = self.rejections.entry(new.key_hash).or_default();
            rows.push(RejectionRow {
                number: rows.len() as u32 + 1,
                request: RequestId::new(append.thread, new.tag),
                user: new.user.clone(),
                role: new.role.clone(),
                digest: new.digest.clone(),
                created_at: now,
            });
        }
    }
}
