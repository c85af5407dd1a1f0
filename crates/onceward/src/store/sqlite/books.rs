//! The counts of budgets and the rejections. Appends are written one by one, so each sees those before it.

use rusqlite::{OptionalExtension, params};

use super::connection::Faulty;
use super::statements::Statements;
use crate::store::books::Recount;
use crate::store::sql::period_columns;
use crate::store::{Append, Refusal};

pub(super) fn check(db: &mut Statements, append: &Append) -> Faulty<Result<Recount, Refusal>> {
    for (key, number) in append.unseen_rejections() {
        let unseen = db.get("SELECT 1 FROM rejections WHERE key_hash = ? AND number = ?")?;
        if unseen.exists((key.0, number))? {
            return Ok(Err(Refusal::Rejected));
        }
    }
    let mut before = Vec::new();
    for write in &append.budgets {
        let select = db.get("SELECT used FROM budgets WHERE id = ?")?;
        let used = select.query_row([write.id], |row| row.get(0)).optional()?;
        before.push(used.map_or(0, i64::cast_unsigned));
    }
    Ok(append.recount(before))
}

pub(super) fn write(
    db: &mut Statements,
    append: &Append,
    recount: &Recount,
    now: i64,
) -> Faulty<()> {
    for (write, used) in append.budgets.iter().zip(&recount.after) {
        let charge = &write.charge;
        let (starts_at, ends_at) = period_columns(charge);
        let upsert = "INSERT INTO budgets VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6, ?7, ?8, ?9)
            ON CONFLICT DO UPDATE SET used = ?2, updated_at = ?6, latest_limit = iif(?10 > 0, ?3, latest_limit)";
        let columns = params![
            write.id,
            used.cast_signed(),
            charge.limit.cast_signed(),
            starts_at,
            ends_at,
            now,
            write.tenant,
            charge.budget,
            charge.per,
            write.change,
        ];
        db.execute(upsert, columns)?;
    }
    for new in &append.rejections {
        let insert = "INSERT INTO rejections
            SELECT ?1, coalesce(max(number), 0) + 1, ?2, ?3, ?4, ?5, ?6, ?7 FROM rejections WHERE key_hash = ?1";
        let thread = append.thread.as_bytes();
        let columns = params![
            new.key_hash.0,
            thread,
            new.tag.0,
            now,
            new.user,
            new.role,
            new.digest
        ];
        db.execute(insert, columns)?;
    }
    Ok(())
}
