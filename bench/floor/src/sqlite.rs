//! One connection with cached statements.

use std::ops::Range;

use rusqlite::{Connection, Params};

use crate::{COMMITS, Result, Store};

pub fn open(path: &str) -> Result<Connection> {
    let connection = Connection::open(path)?;
    connection.execute_batch(
        "pragma journal_mode=wal; pragma synchronous=full;
         create table t(id integer primary key, name text unique, next int, state int);
         create table e(t int, seq int, body text, primary key(t, seq)) without rowid;
         create table k(key text primary key, t int, state int) without rowid;
         create table r(t int primary key, body text);",
    )?;
    Ok(connection)
}

impl Store for Connection {
    fn commit(&mut self, number: usize, threads: Range<i64>, body: &str) -> Result<()> {
        let (tx, events) = (self.transaction()?, &COMMITS[number]);
        for t in threads {
            if number == 0 {
                write(
                    &tx,
                    "insert into t values(?, ?, 2, 0)",
                    (t, format!("{t:032}")),
                )?;
            } else {
                let values = (events.end, number as i64, t, events.start);
                write(
                    &tx,
                    "update t set next=?, state=? where id=? and next=?",
                    values,
                )?;
            }
            for seq in events.clone() {
                write(&tx, "insert into e values(?, ?, ?)", (t, seq, body))?;
            }
            match number {
                1 => write(&tx, "insert into r values(?, ?)", (t, body))?,
                2 => {
                    write(&tx, "delete from r where t=?", (t,))?;
                    write(
                        &tx,
                        "insert into k values(?, ?, 0)",
                        (format!("refund-{t:09}"), t),
                    )?;
                }
                3 => write(
                    &tx,
                    "update k set state=1 where key=?",
                    (format!("refund-{t:09}"),),
                )?,
                _ => {}
            }
        }
        Ok(tx.commit()?)
    }
}

fn write(connection: &Connection, statement: &str, values: impl Params) -> Result<()> {
    assert_eq!(
        connection.prepare_cached(statement)?.execute(values)?,
        1,
        "{statement}"
    );
    Ok(())
}
