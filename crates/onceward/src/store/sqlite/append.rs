//! Appends against the file, inside the writer's transaction.

use rusqlite::{Connection, OptionalExtension, params};

use super::connection::{Faulty, run};
use super::statements::Statements;
use super::{books, connection};
use crate::store::backend::Result;
use crate::store::group_commit::Outcome;
use crate::store::rules::Standing;
use crate::store::sql::{approvers, audit, decode, select};
use crate::store::{Append, Appended, EffectWrite, Guard, Identity, Refusal, RequestRow};
use crate::trace::{ThreadId, Timestamp};

/// Every check comes before the first write, so a refusal needs no savepoint.
pub(super) fn all(db: &Connection, appends: &[Append]) -> Faulty<Vec<Outcome>> {
    static CLOCK: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| format!("SELECT {}", connection::NOW));
    let now = Timestamp::from_unix_ms(db.prepare_cached(&CLOCK)?.query_row([], |row| row.get(0))?);
    let db = &mut Statements::new(db);
    appends.iter().map(|append| one(db, append, now)).collect()
}

fn one(db: &mut Statements, append: &Append, time: Timestamp) -> Faulty<Outcome> {
    let before = standing(db, append.thread)?;
    let (after, has_lease) = match append.apply(before, time) {
        Ok(applied) => applied,
        Err(refusal) => return Ok(Err(refusal)),
    };
    if let Some(refusal) = guards(db, append)? {
        return Ok(Err(refusal));
    }
    let recount = match books::check(db, append)? {
        Ok(recount) => recount,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let thread = append.thread.as_bytes();
    let now = time.unix_ms();
    if append.open.is_some() {
        let erased = db.get("SELECT 1 FROM erased_threads WHERE thread = ? AND nonce = ?")?;
        if erased.exists((thread, append.nonce.cast_signed()))? {
            return Ok(Err(Refusal::Missing));
        }
    }
    write_thread(db, append, before, after, now)?;
    for (seq, body) in (append.seq..).zip(&append.events) {
        let first = (seq == append.seq).then_some(append.id.cast_signed());
        db.execute(
            "INSERT INTO events VALUES (?, ?, ?, ?, ?)",
            params![thread, seq.cast_signed(), now, first, body],
        )?;
    }
    for row in &append.requests {
        write_request(db, row, now)?;
    }
    for write in &append.effects {
        write_effect(db, write, now)?;
    }
    books::write(db, append, &recount, now)?;
    for new in append.notices.iter().filter(|new| recount.calls_for(new)) {
        let seq = new.seq.cast_signed();
        let effect = new.effect.map(|tag| tag.0);
        let notice = params![
            thread,
            seq,
            &*new.subscriber,
            new.kind.as_str(),
            now,
            effect
        ];
        db.execute(
            "INSERT OR REPLACE INTO notice_outbox VALUES (?, ?, ?, ?, ?, 0, ?, NULL, NULL, NULL, NULL)",
            notice,
        )?;
    }
    Ok(Ok(Appended { time, has_lease }))
}

fn standing(db: &mut Statements, thread: ThreadId) -> Faulty<Option<Standing>> {
    let select = db.get(
        "SELECT nonce, events, lease_epoch, due_at, takeovers, nudged FROM threads WHERE id = ?",
    )?;
    let found = select.query_row([thread.as_bytes()], |row| {
        Ok(Standing {
            nonce: row.get::<_, i64>(0)?.cast_unsigned(),
            events: row.get::<_, i64>(1)?.cast_unsigned(),
            epoch: row.get::<_, Option<i64>>(2)?.map(i64::cast_unsigned),
            due_at: row.get::<_, Option<i64>>(3)?.map(Timestamp::from_unix_ms),
            takeovers: row.get(4)?,
            nudged: row.get(5)?,
        })
    });
    Ok(found.optional()?)
}

fn guards(db: &mut Statements, append: &Append) -> Faulty<Option<Refusal>> {
    for (_, row) in append.guarded() {
        if db
            .get("SELECT 1 FROM holds WHERE tenant IS NULL OR tenant = ?")?
            .exists([&row.tenant])?
        {
            return Ok(Some(Refusal::Hold));
        }
    }
    for (index, row) in append.guarded() {
        // Nearly every key is new, which the index alone tells.
        let is_known = db
            .get("SELECT 1 FROM effects WHERE key_hash = ?")?
            .exists([row.key_hash.0])?;
        let mut claims = if is_known {
            run(db.db, &select::claims(row.key_hash))?
        } else {
            Vec::new()
        };
        let claims: Result<Vec<_>> = claims.iter_mut().map(decode::effect).collect();
        if append.key_taken(index, &claims?) {
            return Ok(Some(Refusal::KeyTaken));
        }
    }
    Ok(None)
}

/// SQLite rewrites the index entries of every column that an `UPDATE` names, changed or not. So
/// here and below, columns that stay the same are left out where they have an index.
fn write_thread(
    db: &mut Statements,
    append: &Append,
    before: Option<Standing>,
    after: Standing,
    now: i64,
) -> Faulty<()> {
    macro_rules! update {
        ($more:literal) => {
            concat!(
                "UPDATE threads SET events = ?2, lease_epoch = ?3, takeovers = ?4, nudged = ?5, on_hold = ?6, state = ?7,
                 updated_at = coalesce(?8, updated_at), over_since = CASE WHEN ?9 THEN coalesce(?8, updated_at) END,
                 unsent = ?10, unsent_since = ?11",
                $more,
                " WHERE id = ?1"
            )
        };
    }
    let head = &append.head;
    let changing = params![
        append.thread.as_bytes(),
        after.events.cast_signed(),
        after.epoch.map(u64::cast_signed),
        after.takeovers,
        after.nudged,
        head.on_hold,
        head.state.as_str(),
        (append.open.is_some() || !append.events.is_empty()).then_some(now),
        head.is_over(),
        append.unsent.map(|unsent| unsent.count),
        append.unsent.map(|unsent| unsent.since.unix_ms()),
        after.due_at.map(Timestamp::unix_ms),
    ];
    if let Some(Identity {
        tenant,
        owner,
        agent,
        name,
        root,
    }) = append.open.as_deref()
    {
        let insert = "INSERT INTO threads VALUES
            (?1, ?13, ?2, ?3, ?12, ?4, ?5, ?6, CASE WHEN ?9 THEN ?8 END, ?7, ?8, ?8, ?14, ?15, ?16, ?17, ?18, ?10, ?11)";
        let root = root.as_ref().map(ThreadId::as_bytes);
        db.execute(
            insert,
            &[
                changing,
                params![append.nonce.cast_signed(), tenant, owner, agent, name, root],
            ]
            .concat(),
        )?;
    } else if before.is_some_and(|before| before.due_at == after.due_at) {
        db.execute(update!(""), &changing[..11])?;
    } else {
        db.execute(update!(", due_at = ?12"), changing)?;
    }
    if let Some(agent) = &append.agent {
        let hand_over = "UPDATE threads SET agent = ? WHERE id = ?";
        db.execute(hand_over, params![agent, append.thread.as_bytes()])?;
    }
    Ok(())
}

fn write_request(db: &mut Statements, row: &RequestRow, now: i64) -> Faulty<()> {
    let RequestRow {
        id,
        tenant,
        owner,
        agent,
        kind,
        role,
        state,
        key_hash,
        ..
    } = row;
    let upsert =
        "INSERT INTO requests VALUES (?1, ?2, ?3, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT DO UPDATE
        SET updated_at = ?3, state = ?4, tenant = ?5, owner = ?6, agent = ?7, kind = ?8, role = ?9,
            key_hash = ?10";
    let columns = params![
        id.thread.as_bytes(),
        id.tag.0,
        now,
        state.as_str(),
        tenant,
        owner,
        agent,
        kind.as_str(),
        role,
        key_hash.map(|key| key.0),
    ];
    db.execute(upsert, columns).map(drop)
}

fn write_effect(
    db: &mut Statements,
    EffectWrite { row, guard, .. }: &EffectWrite,
    now: i64,
) -> Faulty<()> {
    macro_rules! set {
        () => {
            " SET updated_at = ?3, generation = ?6, idempotency_key = ?7, state = ?8, alarm = ?9, tenant = ?10,
              kind = ?11, key = ?12, args_hash = ?13, approvers = ?14, audit = ?15"
        };
    }
    let update = concat!(
        "UPDATE effects",
        set!(),
        " WHERE thread = ?1 AND tag = ?2 AND key_hash = ?4 AND claim = ?5"
    );
    let upsert = concat!(
        "INSERT INTO effects VALUES (?1, ?2, ?3, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, NULL)
         ON CONFLICT (thread, tag) DO UPDATE",
        set!(),
        ", key_hash = ?4, claim = ?5"
    );
    let columns = params![
        row.id.thread.as_bytes(),
        row.id.tag.0,
        now,
        row.key_hash.0,
        row.claim,
        row.generation,
        row.idempotency_key.as_bytes(),
        row.state.as_str(),
        row.alarm,
        row.tenant,
        row.kind,
        row.key,
        row.args_hash,
        approvers(row),
        audit(row),
    ];
    if *guard == Guard::Claim || db.execute(update, columns)? == 0 {
        db.execute(upsert, columns)?;
        let note_kind = "INSERT OR IGNORE INTO effect_kinds VALUES (?)";
        db.execute(note_kind, params![row.kind])?;
    }
    for hash in row.audit_hashes() {
        let index = "INSERT OR IGNORE INTO audit_values
            SELECT ?, created_at, thread, tag FROM effects WHERE thread = ? AND tag = ?";
        db.execute(index, params![hash, row.id.thread.as_bytes(), row.id.tag.0])?;
    }
    Ok(())
}
