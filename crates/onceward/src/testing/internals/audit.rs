//! Compares the rows beside a trace with its fold.

use std::fmt::Debug;

use super::database::at_once;
use crate::runtime::index;
use crate::store::{
    Backend, EffectQuery, EffectRow, MAX_PAGE, Memory, RequestQuery, RequestRow, StoreError,
    ThreadRow,
};
use crate::trace::{Fold, Phase, Request, Site, State, Wait};

pub(super) fn indexes(tables: &Memory, row: &ThreadRow, fold: &Fold) -> Result<(), String> {
    let head = index::head(fold);
    if row.epoch.is_none() {
        // A worker that shuts down just after a step that recorded nothing leaves the thread due.
        if !(row.state == State::Running && row.due_at.is_some() && fold.phase == Phase::Open) {
            same(row.state, head.state)?;
        }
        if head.wake_at.is_some() && row.due_at.is_none() {
            return Err("it has a wake time, and is not due".to_owned());
        }
    }
    same(row.agent.as_str(), fold.agent())?;
    let unattended = |(site, wait): &(Site, Wait)| {
        let has_child = site.call.is_some_and(|call| fold.is_awaiting(call));
        !has_child
            && wait.wake_at.is_none()
            && !matches!(wait.state, State::Waiting | State::Failed)
    };
    if let Some((site, _)) = fold.waits().into_iter().find(unattended) {
        return Err(format!(
            "{site:?} has no wake time, no open request, no child and no failure"
        ));
    }
    let requests = at_once(tables.requests(RequestQuery::new().limit(MAX_PAGE)))
        .map_err(text)?
        .items;
    for request in fold
        .trace
        .by_type::<Request>()
        .filter_map(|request| fold.request(request.tag))
    {
        let stored = requests
            .iter()
            .find(|row| row.id == request.id())
            .ok_or("a request has no row")?;
        same(
            stored,
            &RequestRow {
                updated_at: stored.updated_at,
                ..index::request_row(fold, &request)
            },
        )?;
    }
    effects(tables, fold, |row| row)
}

/// After an erasure.
pub(super) fn receipts(tables: &Memory, fold: &Fold) -> Result<(), String> {
    if fold.has_open_effects() {
        return Err("it had an open effect or alarm".to_owned());
    }
    effects(tables, fold, |row| EffectRow { key: None, ..row })
}

fn effects(
    tables: &Memory,
    fold: &Fold,
    expected: fn(EffectRow) -> EffectRow,
) -> Result<(), String> {
    let query = EffectQuery::new().thread(fold.thread).limit(MAX_PAGE);
    let rows = at_once(tables.effects(query)).map_err(text)?.items;
    fold.effects().iter().try_for_each(|effect| {
        let stored = rows
            .iter()
            .find(|row| row.id == effect.id())
            .ok_or("an effect has no row")?;
        same(stored, &expected(index::effect_row(fold, effect)))
    })
}

fn same<T: Debug + PartialEq>(stored: T, folded: T) -> Result<(), String> {
    if stored == folded {
        Ok(())
    } else {
        Err(format!("the row has {stored:?}, and the fold {folded:?}"))
    }
}

fn text(error: StoreError) -> String {
    error.to_string()
}
