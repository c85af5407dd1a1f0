//! An append against the tables in memory.

use std::collections::BTreeMap;

use super::{Tables, Thread, lists};
use crate::store::rules::Standing;
use crate::store::{
    Append, Appended, EffectRow, EffectWrite, EventRow, Identity, NewNotice, NoticeRow, Refusal,
    RequestRow, StoreError, ThreadRow,
};
use crate::trace::{ThreadId, Timestamp};

impl Tables {
    pub(super) fn append(
        &mut self,
        append: Append,
        now: Timestamp,
    ) -> std::result::Result<Appended, Refusal> {
        let id = append.thread;
        let (after, holds) = append.apply(self.standing(id), now)?;
        self.check_effects(&append)?;
        if let Some(identity) = &append.open {
            if self.erased.contains(&(id, append.nonce)) {
                return Err(Refusal::Missing);
            }
            self.threads.insert(
                id,
                Thread {
                    row: new_row(&append, identity, now),
                    head: append.head,
                    events: vec![],
                },
            );
        }
        let thread = self.threads.get_mut(&id).ok_or(Refusal::Missing)?;
        let row = &mut thread.row;
        for (index, body) in append.events.into_iter().enumerate() {
            let first = (index == 0).then_some(append.id);
            thread.events.push(EventRow {
                seq: row.events,
                time: now,
                append: first,
                body: body.into_bytes(),
            });
            (row.events, row.updated_at) = (row.events + 1, now);
        }
        (thread.head, row.state) = (append.head, append.head.state);
        (row.epoch, row.due_at, row.takeovers) = (after.epoch, after.due_at, after.takeovers);
        if after.nudged {
            self.nudged.insert(id);
        } else {
            self.nudged.remove(&id);
        }

        for row in append.requests {
            let created_at = self.requests.get(&row.id).map_or(now, |old| old.created_at);
            self.requests.insert(
                row.id,
                RequestRow {
                    created_at,
                    updated_at: now,
                    ..row
                },
            );
        }
        for EffectWrite { row, .. } in append.effects {
            let created_at = self.effects.get(&row.id).map_or(now, |old| {
                self.claims.remove(&(old.key_hash, old.claim));
                old.created_at
            });
            self.claims.insert((row.key_hash, row.claim), row.id);
            self.effects.insert(
                row.id,
                EffectRow {
                    created_at,
                    updated_at: now,
                    ..row
                },
            );
        }
        for NewNotice {
            subscriber,
            seq,
            kind,
        } in append.notices
        {
            self.notices.insert(
                (subscriber.to_string(), id, seq),
                (
                    now,
                    NoticeRow {
                        thread: id,
                        seq,
                        kind,
                        tries: 0,
                    },
                ),
            );
        }
        Ok(Appended { time: now, holds })
    }

    fn standing(&self, id: ThreadId) -> Option<Standing> {
        let ThreadRow {
            nonce,
            events,
            epoch,
            due_at,
            takeovers,
            ..
        } = self.threads.get(&id)?.row;
        Some(Standing {
            nonce,
            events,
            epoch,
            due_at,
            takeovers,
            nudged: self.nudged.contains(&id),
        })
    }

    fn check_effects(&self, append: &Append) -> std::result::Result<(), Refusal> {
        if append.guarded().any(|(_, row)| {
            self.holds
                .keys()
                .any(|tenant| lists::fits(tenant, &row.tenant))
        }) {
            return Err(Refusal::Hold);
        }
        if append
            .guarded()
            .any(|(index, row)| append.key_taken(index, self.claims(row.key_hash)))
        {
            return Err(Refusal::KeyTaken);
        }
        // What the databases' unique index does, with or without a guard.
        let mut written = BTreeMap::new();
        for EffectWrite { row, .. } in &append.effects {
            let claim = (row.key_hash, row.claim);
            if *written
                .entry(claim)
                .or_insert(*self.claims.get(&claim).unwrap_or(&row.id))
                != row.id
            {
                return Err(Refusal::Error(StoreError::permanent(
                    "another effect has this key and claim number",
                )));
            }
        }
        Ok(())
    }
}

fn new_row(append: &Append, identity: &Identity, now: Timestamp) -> ThreadRow {
    let Identity {
        tenant,
        owner,
        agent,
        name,
    } = identity.clone();
    ThreadRow {
        id: append.thread,
        tenant,
        owner,
        agent,
        name,
        state: append.head.state,
        events: 0,
        created_at: now,
        updated_at: now,
        due_at: None,
        nonce: append.nonce,
        epoch: None,
        takeovers: 0,
    }
}
