//! One connection, and one prepared statement for each commit.

use std::ops::Range;

use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{Client, NoTls, Statement};

use crate::{COMMITS, Result, Store};

const TABLES: &str = "
    create table t(id bigint primary key, name text unique, next bigint, state int);
    create table e(t bigint, seq bigint, body text, primary key(t, seq));
    create table k(key text primary key, t bigint, state int);
    create table r(t bigint primary key, body text);
    set enable_seqscan=off; set synchronous_commit=on;";
const OPEN: &str = "w as (insert into t select i, lpad(i::text, 32, '0'), 2, 0 from unnest($1::bigint[]) i returning id)";
const ADVANCE: &str = "w as (update t set next=$3::bigint, state=1 where id=any($1::bigint[]) and next=$2::bigint returning id)";
const EVENTS: &str =
    "insert into e select id, q, $4::text from w, generate_series($2::bigint, $3::bigint-1) q";

pub struct Postgres {
    runtime: Runtime,
    client: Client,
    statements: Vec<Statement>,
}

pub fn open(url: &str) -> Result<Postgres> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let (client, connection) = runtime.block_on(tokio_postgres::connect(url, NoTls))?;
    runtime.spawn(connection);
    runtime.block_on(client.batch_execute(TABLES))?;
    let mut statements = Vec::new();
    for rows in [
        OPEN.to_owned(),
        format!("{ADVANCE}, a as (insert into r select id, $4::text from w)"),
        format!(
            "{ADVANCE}, a as (delete from r where t=any($1)),
             b as (insert into k select 'refund-'||id, id, 0 from w)"
        ),
        format!(
            "{ADVANCE}, a as (update k set state=1 where key=any(array(select 'refund-'||id from w)))"
        ),
    ] {
        statements.push(runtime.block_on(client.prepare(&format!("with {rows} {EVENTS}")))?);
    }
    Ok(Postgres {
        runtime,
        client,
        statements,
    })
}

impl Store for Postgres {
    fn commit(&mut self, number: usize, threads: Range<i64>, body: &str) -> Result<()> {
        let (ids, events) = (threads.collect::<Vec<_>>(), &COMMITS[number]);
        let rows = self.runtime.block_on(self.client.execute(
            &self.statements[number],
            &[&ids, &events.start, &events.end, &body],
        ))?;
        assert_eq!(rows as usize, ids.len() * events.clone().count());
        Ok(())
    }
}
