//! A batch's prepared statements.

use rusqlite::{CachedStatement, Connection, ToSql};

use super::connection::Faulty;

/// They are found by the address of their text: the connection's cache hashes all of it twice.
pub(super) struct Statements<'a> {
    pub(super) db: &'a Connection,
    prepared: Vec<(&'static str, CachedStatement<'a>)>,
}

impl<'a> Statements<'a> {
    pub(super) fn new(db: &'a Connection) -> Self {
        Self {
            db,
            prepared: Vec::new(),
        }
    }

    pub(super) fn get(&mut self, sql: &'static str) -> Faulty<&mut CachedStatement<'a>> {
        let found = self
            .prepared
            .iter()
            .position(|(text, _)| std::ptr::eq(*text, sql));
        let place = found.unwrap_or(self.prepared.len());
        if found.is_none() {
            self.prepared.push((sql, self.db.prepare_cached(sql)?));
        }
        Ok(&mut self.prepared[place].1)
    }

    pub(super) fn execute(&mut self, sql: &'static str, params: &[&dyn ToSql]) -> Faulty<usize> {
        Ok(self.get(sql)?.execute(params)?)
    }
}
