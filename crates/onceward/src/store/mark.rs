//! The row that closes a store during or after a copy.

use crate::store::StoreError;
use crate::store::backend::Result;
use crate::store::sql::{Row, Statement};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Mark {
    /// Drawn at random for each run, and the same in its source and its target.
    pub(super) id: u64,
    pub(super) state: State,
    /// Where the other store is.
    pub(super) peer: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// A target that lacks rows. Its copy has not closed the source.
    Incoming,
    /// A target that has every row, and is not open yet. Its copy may have closed the source.
    Filled,
    /// A source whose copy is whole. It stays closed.
    Moved,
}

impl Mark {
    pub(super) fn select() -> Statement {
        Statement::plain("SELECT id, state, peer FROM @onceward_copy")
    }

    pub(super) fn decode(mut rows: Vec<Row>) -> Result<Option<Self>> {
        let Some(mut row) = rows.pop() else {
            return Ok(None);
        };
        let id = row.u64()?;
        let state = match row.text()?.as_str() {
            "incoming" => State::Incoming,
            "filled" => State::Filled,
            _ => State::Moved,
        };
        let peer = row.text()?;
        Ok(Some(Self { id, state, peer }))
    }

    pub(super) fn insert(&self) -> Statement {
        let state = match self.state {
            State::Incoming => "incoming",
            State::Filled => "filled",
            State::Moved => "moved",
        };
        Statement::new(|p| {
            let id = p.bind(self.id);
            let peer = p.bind(&self.peer);
            format!("INSERT INTO @onceward_copy VALUES ({id}, '{state}', {peer})")
        })
    }

    pub(super) fn delete() -> Statement {
        Statement::plain("DELETE FROM @onceward_copy")
    }

    /// Refuses a store for which [`select`](Self::select) found a row.
    pub(super) fn refuse_any(rows: Vec<Row>) -> Result<()> {
        match Self::decode(rows)? {
            Some(mark) => Err(mark.refusal()),
            None => Ok(()),
        }
    }

    pub(super) fn refusal(&self) -> StoreError {
        let peer = &self.peer;
        StoreError::permanent(match self.state {
            State::Incoming => format!(
                "this store holds an unfinished copy of {peer}, which that copy has not closed: \
                 run that `onceward copy` again, or delete this store to give up"
            ),
            State::Filled => format!(
                "this store holds an unfinished copy of {peer}, which may be closed already, so do \
                 not delete this store: run that `onceward copy` again"
            ),
            State::Moved => format!("this store was moved to {peer}: use that one"),
        })
    }
}
