//! Streaming every table's rows to the target, and comparing them afterwards.

use futures_util::TryStreamExt;

use super::{CopyProgress, CopyStage, Report, in_source, in_target};
use crate::store::StoreError;
use crate::store::backend::Result;
use crate::store::end::{Batch, End, Rows, name_row, quoted};
use crate::store::format::{TABLES, Table};
use crate::store::sql::{Row, Statement, only};

/// How many rows are compared between two reports.
const REPORT_EVERY: u64 = 4_000;

/// Both ends are in their transactions, and the target is empty.
pub(super) async fn copy(source: &dyn End, target: &dyn End, report: Report<'_>) -> Result<()> {
    let total_rows = count(source).await.map_err(in_source)?;
    let mut transfer = Transfer {
        source,
        target,
        progress: CopyProgress::start(CopyStage::Copying, total_rows),
        report,
    };
    transfer.advance(0);
    for table in TABLES {
        transfer.fill(table).await?;
    }
    transfer.progress = CopyProgress::start(CopyStage::Verifying, total_rows);
    transfer.advance(0);
    for table in TABLES {
        transfer.compare(table).await?;
    }
    if transfer.progress.rows != total_rows {
        return Err(StoreError::permanent(
            "the source's rows changed during the copy",
        ));
    }
    Ok(())
}

async fn count(source: &dyn End) -> Result<u64> {
    let mut total = 0;
    for table in TABLES {
        let query = Statement::plain(format!("SELECT count(*) FROM @{}", table.name));
        total += only(source.run(query).await?)?.u64()?;
    }
    Ok(total)
}

async fn scan(end: &dyn End, table: &Table, columns: &[String]) -> Result<Rows> {
    let Table { name, order } = table;
    let columns = quoted(columns);
    end.scan(format!("SELECT {columns} FROM @{name} ORDER BY {order}"))
        .await
}

struct Transfer<'a> {
    source: &'a dyn End,
    target: &'a dyn End,
    progress: CopyProgress,
    report: Report<'a>,
}

impl Transfer<'_> {
    fn advance(&mut self, rows: u64) {
        self.progress.rows += rows;
        (self.report)(self.progress);
    }

    async fn columns(&mut self, table: &Table) -> Result<Vec<String>> {
        let columns = self.source.columns(table.name).await.map_err(in_source)?;
        if columns != self.target.columns(table.name).await.map_err(in_target)? {
            return Err(StoreError::permanent(format_args!(
                "the table {} has other columns in the source than in the target",
                table.name
            )));
        }
        Ok(columns)
    }

    async fn fill(&mut self, table: &Table) -> Result<()> {
        let columns = self.columns(table).await?;
        let rows = scan(self.source, table, &columns).await;
        let mut rows = rows.map_err(in_source)?;
        let mut batch = Batch::default();
        while let Some(row) = rows.try_next().await.map_err(in_source)? {
            batch.push(row);
            if batch.is_full() {
                self.insert(table, &columns, batch.take()).await?;
            }
        }
        self.insert(table, &columns, batch.take()).await
    }

    async fn insert(&mut self, table: &Table, columns: &[String], rows: Vec<Row>) -> Result<()> {
        let count = rows.len() as u64;
        if let Err(error) = self.target.insert(table.name, columns, rows).await {
            return Err(error.context(format_args!("the target's table {}", table.name)));
        }
        self.advance(count);
        Ok(())
    }

    async fn compare(&mut self, table: &Table) -> Result<()> {
        let columns = self.columns(table).await?;
        let originals = scan(self.source, table, &columns).await;
        let mut originals = originals.map_err(in_source)?;
        let copies = scan(self.target, table, &columns).await;
        let mut copies = copies.map_err(in_target)?;
        let mut compared = 0;
        loop {
            let original = originals.try_next().await.map_err(in_source)?;
            let copy = copies.try_next().await.map_err(in_target)?;
            match (original, copy) {
                (None, None) => break,
                (Some(original), Some(copy)) if original.values() == copy.values() => compared += 1,
                (Some(row), _) | (None, Some(row)) => {
                    return Err(StoreError::permanent(format_args!(
                        "the copy of the table {} differs from the source at {}",
                        table.name,
                        name_row(table.name, &columns, &row)
                    )));
                }
            }
            if compared % REPORT_EVERY == 0 {
                self.advance(REPORT_EVERY);
            }
        }
        self.advance(compared % REPORT_EVERY);
        Ok(())
    }
}
