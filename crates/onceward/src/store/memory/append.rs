//! An append against the tables in memory.

use std::collections::BTreeMap;

use super::{Tables, Thread, lists};
use crate::store::rules::Standing;
use crate::store::{
    Append, Appended, EffectRow, EffectWrite, EventRow, Identity, NoticeRow, Refusal, RequestRow,
    StoreError, ThreadRow,
};
use crate::trace::{ThreadId, Timestamp};

impl Tables {
    pub(super) fn append(
        &mut self,
        append: Append,
        now: Timestamp,
    ) -> std::result::Result<Appended, Refusal> {
        let id = append.thread;
        let (after, has_lease) = append.apply(self.standing(id), now)?;
        self.check_guards(&append)?;
        let recount = self.check_books(&append)?;
        if append.open.is_some() && self.erased.contains(&(id, append.nonce)) {
            return Err(Refusal::Missing);
        }
        self.check_claim_numbers(&append)?;
        self.write_books(&append, &recount, now);
        if let Some(identity) = &append.open {
            let thread = Thread {
                row: new_row(&append, identity, now),
                head: append.head,
                unsent: None,
                events: vec![],
            };
            self.threads.insert(id, thread);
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
            row.events += 1;
            row.updated_at = now;
        }
        thread.head = append.head;
        thread.unsent = append.unsent;
        row.unsent = append.unsent.map_or(0, |unsent| unsent.count);
        if let Some(agent) = append.agent {
            row.agent = agent;
        }
        row.state = append.head.state;
        row.epoch = after.epoch;
        row.due_at = after.due_at;
        row.takeovers = after.takeovers;
        if after.nudged {
            self.nudged.insert(id);
        } else {
            self.nudged.remove(&id);
        }

        for row in append.requests {
            self.write_request(row, now);
        }
        for write in append.effects {
            self.write_effect(write.row, now);
        }
        for new in append.notices.iter().filter(|new| recount.calls_for(new)) {
            let key = (new.subscriber.to_string(), id, new.seq, new.kind.as_str());
            let notice = NoticeRow {
                thread: id,
                seq: new.seq,
                kind: new.kind,
                tries: 0,
                effect: new.effect,
                erased: None,
            };
            self.notices.insert(key, (now, notice));
        }
        Ok(Appended {
            time: now,
            has_lease,
        })
    }

    fn write_request(&mut self, mut row: RequestRow, now: Timestamp) {
        row.created_at = self.requests.get(&row.id).map_or(now, |old| old.created_at);
        row.updated_at = now;
        self.requests.insert(row.id, row);
    }

    fn write_effect(&mut self, mut row: EffectRow, now: Timestamp) {
        row.created_at = now;
        row.updated_at = now;
        if let Some(old) = self.effects.get(&row.id) {
            row.created_at = old.created_at;
            self.claims.remove(&(old.key_hash, old.claim));
        }
        self.claims.insert((row.key_hash, row.claim), row.id);
        self.effects.insert(row.id, row);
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

    fn check_guards(&self, append: &Append) -> std::result::Result<(), Refusal> {
        for (_, row) in append.guarded() {
            let covers = |tenant| lists::fits(tenant, &row.tenant);
            if self.holds.keys().any(covers) {
                return Err(Refusal::Hold);
            }
        }
        for (index, row) in append.guarded() {
            if append.key_taken(index, self.claims(row.key_hash)) {
                return Err(Refusal::KeyTaken);
            }
        }
        Ok(())
    }

    /// What the databases' unique index does, with or without a guard.
    fn check_claim_numbers(&self, append: &Append) -> std::result::Result<(), Refusal> {
        let mut written = BTreeMap::new();
        for EffectWrite { row, .. } in &append.effects {
            let claim = (row.key_hash, row.claim);
            let stored = self.claims.get(&claim).unwrap_or(&row.id);
            let claimant = written.entry(claim).or_insert(*stored);
            if *claimant != row.id {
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
        root,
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
        root,
        unsent: 0,
        nonce: append.nonce,
        epoch: None,
        takeovers: 0,
    }
}
