//! Moving a stopped store to another database.
//!
//! A store with a [`Mark`] is closed. A copy commits five times, and after none are both stores open:
//!
//! 1. The source records the run's random id. Then it is locked.
//! 2. The target is marked `Incoming`, with that id.
//! 3. The target gets every row, and is marked `Filled`.
//! 4. The source is marked `Moved`. It has been locked since 1, so it still equals the target.
//! 5. The target's mark is deleted.
//!
//! Stopped before 4, the source is usable, and another run starts over. Stopped after 4, the two marks
//! have one id, and another run does only 5.
//!
//! Starting over empties the target, so only a source that recorded the target's id may do it. A URL
//! proves nothing: a new store or an old backup can stand where the source was.

mod tables;

use super::backend::Result;
use super::end::{End, IfMissing};
use super::format::{Format, TABLES};
use super::mark::{Mark, State};
use super::sql::{Row, Statement, only};
use super::{Location, StoreError};

/// Deadlines and keys' windows were recorded by the source's clock, and will be judged by the target's.
const MAX_CLOCK_GAP_MS: i64 = 5_000;

/// How far a [`copy`] has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CopyProgress {
    /// What it is doing.
    pub stage: CopyStage,
    /// The rows that this stage has dealt with.
    pub rows: u64,
    /// The rows that this stage deals with in all.
    pub total_rows: u64,
}

/// The stages of a [`copy`], in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CopyStage {
    /// Marking the target as this copy's. The source is migrated by now, and not closed.
    ClaimingTarget,
    /// Writing the rows to the target.
    Copying,
    /// Reading both stores, and comparing every row.
    Verifying,
    /// Closing the source for good.
    ClosingSource,
    /// Making the target usable.
    OpeningTarget,
}

impl CopyProgress {
    fn start(stage: CopyStage, total_rows: u64) -> Self {
        Self {
            stage,
            rows: 0,
            total_rows,
        }
    }
}

type Report<'a> = &'a mut (dyn FnMut(CopyProgress) + Send);

/// Moves the stopped store at `from` to the empty one at `to`, and closes it for good so that both cannot
/// send. A source of an [older format](is_migration_due) is migrated first, and stays so if the copy fails.
///
/// If it fails or is interrupted, call it again with the same URLs. The two stores are never both usable.
pub async fn copy(
    from: &str,
    to: &str,
    mut report: impl FnMut(CopyProgress) + Send,
) -> std::result::Result<(), StoreError> {
    let target_location = copyable(to).map_err(in_target)?;
    let source_location = copyable(from).map_err(in_source)?;
    let source = connect(source_location, IfMissing::Refuse).await;
    let source = &*source.map_err(in_source)?;
    // Before the source's lock, which would keep a second connection to its file waiting.
    #[cfg(feature = "sqlite")]
    if let Location::Sqlite(url) = &target_location
        && super::sqlite::place(url).is_ok_and(|place| place == source.place())
    {
        return Err(same_store());
    }
    let (target, id) = match inspect_source(source).await.map_err(in_source)? {
        Some(mark) => (awaiting_target(target_location, &mark).await?, mark.id),
        None => {
            let target = connect(target_location, IfMissing::Create).await;
            let target = target.map_err(in_target)?;
            let id = transfer(source, &*target, &mut report).await?;
            (target, id)
        }
    };
    report(CopyProgress::start(CopyStage::OpeningTarget, 0));
    open_target(&*target, id).await.map_err(in_target)
}

/// Whether the SQLite or PostgreSQL store at `url` has an older format. This creates and changes nothing.
pub async fn is_migration_due(url: &str) -> std::result::Result<bool, StoreError> {
    let store = connect(Location::of(url)?, IfMissing::Refuse).await?;
    Ok(matches!(store.format().await?, Format::Older(_)))
}

fn in_source(error: StoreError) -> StoreError {
    error.context("the source")
}

fn in_target(error: StoreError) -> StoreError {
    error.context("the target")
}

fn copyable(url: &str) -> Result<Location> {
    match Location::of(url)? {
        Location::Memory => Err(not_copyable()),
        location => Ok(location),
    }
}

fn same_store() -> StoreError {
    StoreError::permanent("the source and the target are the same store")
}

fn not_copyable() -> StoreError {
    StoreError::permanent("a store in memory cannot be part of a copy")
}

async fn connect(location: Location, if_missing: IfMissing) -> Result<Box<dyn End>> {
    match location {
        Location::Memory => Err(not_copyable()),
        #[cfg(feature = "sqlite")]
        Location::Sqlite(url) => Ok(Box::new(
            super::sqlite::SqliteEnd::connect(&url, if_missing).await?,
        )),
        #[cfg(feature = "postgres")]
        Location::Postgres(url) => {
            // Connecting to a server creates nothing.
            let _ = if_missing;
            Ok(Box::new(super::postgres::PostgresEnd::connect(&url).await?))
        }
    }
}

/// Checks that there is a store and that it is stopped, and returns its mark if it has moved.
async fn inspect_source(source: &dyn End) -> Result<Option<Mark>> {
    if source.format().await? == Format::Missing {
        let place = source.place();
        return Err(StoreError::permanent(format_args!(
            "there is no store at {place}"
        )));
    }
    source.check_idle().await?;
    match committed_mark(source).await? {
        Some(mark) if mark.state != State::Moved => Err(mark.refusal()),
        mark => Ok(mark),
    }
}

/// A source that has moved can only finish its own copy. This returns the target if it is that copy, and
/// not open yet.
async fn awaiting_target(location: Location, moved: &Mark) -> Result<Box<dyn End>> {
    let peer = &moved.peer;
    let explain = |error: StoreError| {
        error.context(format_args!(
            "the source is closed, since it was moved to {peer}. If that store is lost, see \
             \"If a store is lost\" in docs/reference/stores.md. The target"
        ))
    };
    let target = connect(location, IfMissing::Refuse).await;
    let target = target.map_err(explain)?;
    match committed_mark(&*target).await.map_err(explain)? {
        Some(mark) if mark.id == moved.id && mark.state == State::Filled => Ok(target),
        None if target.place() == peer && check_vacant(&*target, &[]).await.is_err() => {
            Err(StoreError::permanent(format_args!(
                "nothing is left to copy: the source was moved to {peer}, which is open. Use that store"
            )))
        }
        _ => Err(explain(StoreError::permanent("it is not that store"))),
    }
}

/// Makes the first four commits, and returns the copy's id.
async fn transfer(source: &dyn End, target: &dyn End, report: Report<'_>) -> Result<u64> {
    if source.place() == target.place() {
        return Err(same_store());
    }
    // Every refusal comes before the source's migration, which cannot be undone.
    check_clocks(source, target).await?;
    let id = getrandom::u64().map_err(StoreError::transient)?;
    let incoming = Mark {
        id,
        state: State::Incoming,
        peer: source.place().to_owned(),
    };
    let runs = recorded_runs(source).await.map_err(in_source)?;
    prepare_target(target, &runs).await.map_err(in_target)?;
    try_writing(target, &incoming).await.map_err(in_target)?;
    lock_source(source, id).await.map_err(in_source)?;

    report(CopyProgress::start(CopyStage::ClaimingTarget, 0));
    claim_target(target, &incoming, &runs)
        .await
        .map_err(in_target)?;
    tables::copy(source, target, report).await?;
    let filled = Mark {
        state: State::Filled,
        ..incoming
    };
    set_mark(target, &filled).await.map_err(in_target)?;
    commit(target).await.map_err(in_target)?;

    report(CopyProgress::start(CopyStage::ClosingSource, 0));
    let moved = Mark {
        id,
        state: State::Moved,
        peer: target.place().to_owned(),
    };
    source.run(moved.insert()).await.map_err(in_source)?;
    commit(source).await.map_err(in_source)?;
    Ok(id)
}

async fn check_clocks(source: &dyn End, target: &dyn End) -> Result<()> {
    let now = async |end: &dyn End| only(end.run(Statement::plain("SELECT {now}")).await?)?.int();
    let before = now(source).await.map_err(in_source)?;
    let there = now(target).await.map_err(in_target)?;
    let after = now(source).await.map_err(in_source)?;
    let gap = (before - there).max(there - after);
    if gap > MAX_CLOCK_GAP_MS {
        return Err(StoreError::permanent(format_args!(
            "the two databases' clocks are {} seconds apart, which would shift every recorded \
             deadline: set them first",
            gap / 1000
        )));
    }
    Ok(())
}

async fn prepare_target(target: &dyn End, runs: &[u64]) -> Result<()> {
    match target.format().await? {
        Format::Missing => target.migrate().await,
        Format::Older(number) => Err(StoreError::permanent(format_args!(
            "it is not empty: it holds a store of format {number}"
        ))),
        Format::Current => {
            check_vacant(target, runs).await?;
            target.check_idle().await
        }
    }
}

/// The id of every copy that has begun from this source.
async fn recorded_runs(source: &dyn End) -> Result<Vec<u64>> {
    if source.format().await? == Format::Older(1) {
        return Ok(Vec::new());
    }
    let select = Statement::plain("SELECT id FROM @onceward_copy_runs");
    let mut rows = source.run(select).await?;
    rows.iter_mut().map(Row::u64).collect()
}

/// A target is empty, or holds what one of these runs left.
async fn check_vacant(target: &dyn End, runs: &[u64]) -> Result<()> {
    match mark(target).await? {
        Some(mark) if mark.state == State::Moved => {
            return Err(mark.refusal().context("it is not empty"));
        }
        Some(mark) if runs.contains(&mark.id) => return Ok(()),
        Some(Mark { peer, .. }) => {
            return Err(StoreError::permanent(format_args!(
                "it is not empty: it holds an unfinished copy of the store that was at {peer}, and \
                 this source is another store. Copy from the original, wherever it is now"
            )));
        }
        None => {}
    }
    for table in TABLES {
        let any_row = format!("SELECT 1 FROM @{} LIMIT 1", table.name);
        if !target.run(Statement::plain(any_row)).await?.is_empty() {
            return Err(StoreError::permanent(format_args!(
                "it is not empty: its table {} has rows",
                table.name
            )));
        }
    }
    Ok(())
}

/// Makes each kind of write that the copy will make, and rolls them back.
async fn try_writing(target: &dyn End, incoming: &Mark) -> Result<()> {
    target.begin().await?;
    set_mark(target, incoming).await?;
    for table in TABLES {
        let name = table.name;
        let delete = format!("DELETE FROM @{name} WHERE false");
        let insert = format!("INSERT INTO @{name} SELECT * FROM @{name} WHERE false");
        target.run(Statement::plain(delete)).await?;
        target.run(Statement::plain(insert)).await?;
    }
    target.run(Statement::plain("ROLLBACK")).await?;
    Ok(())
}

/// Commits the run's id, and leaves the source in the transaction that will close it.
async fn lock_source(source: &dyn End, id: u64) -> Result<()> {
    source.migrate().await?;
    begin_unless_closed(source).await?;
    let record =
        Statement::new(|p| format!("INSERT INTO @onceward_copy_runs VALUES ({})", p.bind(id)));
    source.run(record).await?;
    commit(source).await?;
    begin_unless_closed(source).await
}

/// Another copy may finish while this one waits for the lock.
async fn begin_unless_closed(source: &dyn End) -> Result<()> {
    source.begin().await?;
    Mark::refuse_any(source.run(Mark::select()).await?)
}

/// Commits the target's mark, and leaves it emptied, in the transaction that will fill it.
async fn claim_target(target: &dyn End, incoming: &Mark, runs: &[u64]) -> Result<()> {
    target.begin().await?;
    check_vacant(target, runs).await?;
    set_mark(target, incoming).await?;
    commit(target).await?;

    begin_as_claimant(target, incoming.id).await?;
    for table in TABLES {
        let empty = format!("DELETE FROM @{}", table.name);
        target.run(Statement::plain(empty)).await?;
    }
    Ok(())
}

async fn open_target(target: &dyn End, id: u64) -> Result<()> {
    begin_as_claimant(target, id).await?;
    target.run(Mark::delete()).await?;
    commit(target).await
}

async fn begin_as_claimant(target: &dyn End, id: u64) -> Result<()> {
    target.begin().await?;
    match mark(target).await? {
        Some(mark) if mark.id == id => Ok(()),
        _ => Err(StoreError::permanent("another copy has taken it over")),
    }
}

async fn mark(end: &dyn End) -> Result<Option<Mark>> {
    Mark::decode(end.run(Mark::select()).await?)
}

async fn set_mark(end: &dyn End, mark: &Mark) -> Result<()> {
    end.run(Mark::delete()).await?;
    end.run(mark.insert()).await?;
    Ok(())
}

/// As [`mark`], for a database that may have no store or an older one.
async fn committed_mark(end: &dyn End) -> Result<Option<Mark>> {
    match end.format().await? {
        Format::Missing | Format::Older(1) => Ok(None),
        Format::Older(_) | Format::Current => mark(end).await,
    }
}

async fn commit(end: &dyn End) -> Result<()> {
    end.run(Statement::plain("COMMIT")).await?;
    Ok(())
}
