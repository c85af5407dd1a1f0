//! An append against the tables in memory.

use super::*;

impl Tables {
    pub(super) fn append(&mut self, append: Append, now: Timestamp) -> std::result::Result<Appended, Refusal> {
        self.check(&append, now)?;
        let id = append.thread;
        if let Some(identity) = &append.open {
            self.threads.insert(id, Thread { row: new_row(&append, identity, now), head: append.head, events: vec![] });
        }
        let thread = self.threads.get_mut(&id).ok_or(Refusal::Missing)?;
        let row = &mut thread.row;
        let has_events = !append.events.is_empty();
        for (index, body) in append.events.into_iter().enumerate() {
            let first = (index == 0).then_some(append.id);
            thread.events.push(EventRow { seq: row.events, time: now, append: first, body: body.into_bytes() });
            (row.events, row.updated_at) = (row.events + 1, now);
        }
        (thread.head, row.state) = (append.head, append.head.state);

        let holds = match append.lease {
            Lease::Take(epoch, lease) if row.epoch.is_none_or(|held| held == epoch) || row.due_at <= Some(now) => {
                take(row, epoch, now + lease);
                true
            }
            Lease::Take(..) | Lease::Outside => false,
            Lease::Keep(_) => true,
            Lease::Release(_) => {
                (row.epoch, row.takeovers) = (None, 0);
                false
            }
        };
        if row.epoch.is_none() {
            row.due_at = append.head.wake_at;
        }
        if holds || row.epoch.is_none() {
            self.nudged.remove(&id);
        } else if has_events {
            self.nudged.insert(id);
        }

        for row in append.requests {
            let created_at = self.requests.get(&row.id).map_or(now, |old| old.created_at);
            self.requests.insert(row.id, RequestRow { created_at, updated_at: now, ..row });
        }
        for EffectWrite { row, .. } in append.effects {
            let created_at = self.effects.get(&row.id).map_or(now, |old| old.created_at);
            self.claims.insert((row.key_hash, row.claim), row.id);
            self.effects.insert(row.id, EffectRow { created_at, updated_at: now, ..row });
        }
        for NewNotice { subscriber, seq, kind } in append.notices {
            self.notices.insert((subscriber.to_string(), id, seq), (now, NoticeRow { thread: id, seq, kind, tries: 0 }));
        }
        Ok(Appended { time: now, holds })
    }

    fn check(&self, append: &Append, now: Timestamp) -> std::result::Result<(), Refusal> {
        match (self.threads.get(&append.thread), &append.open) {
            (Some(_), Some(_)) => return Err(Refusal::Stale),
            (None, Some(_)) => {}
            (Some(Thread { row, .. }), None) if row.nonce == append.nonce => {
                if matches!(append.lease, Lease::Keep(epoch) | Lease::Release(epoch) if row.epoch != Some(epoch)) {
                    return Err(Refusal::LeaseLost);
                }
                if row.events != append.seq {
                    return Err(Refusal::Stale);
                }
            }
            _ => return Err(Refusal::Missing),
        }
        if append.not_after.is_some_and(|limit| now > limit) {
            return Err(Refusal::Late);
        }
        let guarded = || append.effects.iter().enumerate().filter(|(_, write)| write.guard != Guard::None);
        if guarded().any(|(_, write)| self.holds.keys().any(|tenant| lists::fits(tenant, &write.row.tenant))) {
            return Err(Refusal::Hold);
        }
        for (index, EffectWrite { row, guard }) in guarded() {
            let written = || append.effects[..index].iter().map(|write| &write.row);
            let stored = self.claims(row.key_hash).filter(|old| written().all(|new| new.id != old.id));
            let mut others = stored.chain(written()).filter(|other| other.key_hash == row.key_hash && other.id != row.id);
            let blocks = |other: &EffectRow| {
                other.state == EffectState::Done || (*guard == Guard::Claim && (other.state.is_open() || other.claim == row.claim))
            };
            if others.any(blocks) {
                return Err(Refusal::KeyTaken);
            }
        }
        Ok(())
    }
}

pub(super) fn take(row: &mut ThreadRow, epoch: Epoch, until: Timestamp) {
    row.takeovers += u32::from(row.epoch.is_some_and(|held| held != epoch));
    (row.epoch, row.due_at) = (Some(epoch), Some(until));
}

fn new_row(append: &Append, identity: &Identity, now: Timestamp) -> ThreadRow {
    let Identity { tenant, owner, agent, name } = identity.clone();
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
