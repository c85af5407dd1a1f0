//! The decisions that every store makes in the same way.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::{
    Append, Cursor, EffectQuery, EffectRow, EffectWrite, Epoch, Guard, Head, Lease, Page, Refusal,
    RequestRow, TakeDue, ThreadRow,
};
use crate::trace::digest::KeyHash;
use crate::trace::{EffectState, State, Tag, ThreadId, Timestamp, audit_text, digest, whole_ms};

/// The part of a thread's row that an append is checked against.
#[derive(Clone, Copy, Default)]
pub(super) struct Standing {
    pub(super) nonce: u64,
    pub(super) events: u64,
    pub(super) epoch: Option<Epoch>,
    pub(super) due_at: Option<Timestamp>,
    pub(super) takeovers: u32,
    pub(super) nudged: bool,
}

impl Append {
    /// Makes the checks up to `Late`, and returns the row after the append and whether the writer
    /// has the lease then.
    pub(super) fn apply(
        &self,
        stored: Option<Standing>,
        now: Timestamp,
    ) -> Result<(Standing, bool), Refusal> {
        let mut row = match (stored, &self.open) {
            (Some(_), Some(_)) => return Err(Refusal::Stale),
            (None, Some(_)) => Standing {
                nonce: self.nonce,
                ..Standing::default()
            },
            (Some(row), None) if row.nonce == self.nonce => row,
            _ => return Err(Refusal::Missing),
        };
        if matches!(self.lease, Lease::Keep(epoch) | Lease::End(epoch) if row.epoch != Some(epoch))
        {
            return Err(Refusal::LeaseLost);
        }
        if row.events != self.seq {
            return Err(Refusal::Stale);
        }
        if self.not_after.is_some_and(|limit| now > limit) {
            return Err(Refusal::Late);
        }
        row.events += self.events.len() as u64;
        let has_lease = match self.lease {
            Lease::Take(epoch, lease)
                if row.epoch.is_none_or(|other| other == epoch) || row.due_at <= Some(now) =>
            {
                if row.epoch.is_some_and(|other| other != epoch) {
                    row.takeovers = row.takeovers.saturating_add(1);
                }
                row.epoch = Some(epoch);
                row.due_at = Some(now + lease);
                true
            }
            Lease::Take(..) | Lease::Outside => false,
            Lease::Keep(_) => true,
            Lease::End(_) => {
                row.epoch = None;
                row.takeovers = 0;
                false
            }
        };
        if row.epoch.is_none() {
            row.due_at = self.head.wake_at;
        }
        row.nudged = !has_lease && row.epoch.is_some() && (row.nudged || !self.events.is_empty());
        Ok((row, has_lease))
    }

    /// The rows that have a guard, each with its place in `effects`.
    pub(super) fn guarded(&self) -> impl Iterator<Item = (usize, &EffectRow)> {
        let writes = self.effects.iter().enumerate();
        writes
            .filter(|(_, write)| write.guard != Guard::None)
            .map(|(index, write)| (index, &write.row))
    }

    /// The key of each claim, with the number of the first rejection that would refuse it.
    pub(super) fn unseen_rejections(&self) -> impl Iterator<Item = (KeyHash, u32)> {
        let claims = self
            .effects
            .iter()
            .filter(|write| write.guard == Guard::Claim);
        claims.map(|write| (write.row.key_hash, write.rejections_seen + 1))
    }

    /// Whether the key of the guarded row at `index` is taken, given the stored claims of that key.
    pub(super) fn key_taken<'a>(
        &'a self,
        index: usize,
        stored: impl IntoIterator<Item = &'a EffectRow>,
    ) -> bool {
        let EffectWrite { row, guard, .. } = &self.effects[index];
        let earlier = self.effects[..index].iter().map(|write| &write.row);
        let latest: HashMap<_, _> = stored
            .into_iter()
            .chain(earlier)
            .map(|other| (other.id, other))
            .collect();
        latest
            .values()
            .filter(|other| other.key_hash == row.key_hash && other.id != row.id)
            .any(|other| {
                other.state == EffectState::Done
                    || (*guard == Guard::Claim
                        && (other.state.is_open() || other.claim == row.claim))
            })
    }
}

impl Head {
    /// Whether retention may delete the thread once it is old enough.
    pub(super) fn is_over(&self) -> bool {
        matches!(self.state, State::Idle | State::Finished | State::Cancelled) && !self.open_effects
    }
}

impl TakeDue {
    /// Puts due threads in the order served, and cuts them to the limit. `describe` gives a thread's
    /// tenant and its place in that tenant's line.
    pub(super) fn share<T>(
        &self,
        due: &mut Vec<T>,
        describe: impl Fn(&T) -> (&String, (Timestamp, ThreadId)),
    ) {
        due.sort_by_key(|thread| describe(thread).1);
        let mut served = HashMap::<String, u32>::new();
        let mut ranked = Vec::new();
        for thread in due.drain(..) {
            let tenant = describe(&thread).0.clone();
            let round = served.entry(tenant.clone()).or_default();
            *round += 1;
            let was_served_last = tenant <= self.after_tenant;
            ranked.push(((*round, was_served_last, tenant), thread));
        }
        ranked.sort_by(|a, b| a.0.cmp(&b.0));
        ranked.truncate(self.limit);
        due.extend(ranked.into_iter().map(|(_, thread)| thread));
    }
}

impl EffectQuery {
    pub(super) fn key_tenant(&self) -> &str {
        self.tenant.as_deref().unwrap_or("default")
    }

    /// One of [`EffectRow::audit_hashes`].
    pub(super) fn audit_hash(&self) -> Option<AuditHash> {
        let name = self.audit_name.as_deref();
        Some(audit_hash(name, self.audit.as_ref()?))
    }

    pub(super) fn fits_key(&self, row: &EffectRow) -> bool {
        self.key
            .as_ref()
            .is_none_or(|key| KeyHash::new(self.key_tenant(), &row.kind, key) == row.key_hash)
    }
}

impl<T> Page<T> {
    /// The first page of sorted rows.
    pub(super) fn cut(mut items: Vec<T>, size: usize, cursor: fn(&T) -> Cursor) -> Self {
        let next = (items.len() > size).then(|| cursor(&items[size - 1]));
        items.truncate(size);
        Self { items, next }
    }
}

impl ThreadRow {
    /// The place in a list just after it.
    pub fn cursor(&self) -> Cursor {
        Cursor {
            created_at: self.created_at,
            thread: self.id,
            tag: Tag(0),
        }
    }
}

impl RequestRow {
    pub(crate) fn cursor(&self) -> Cursor {
        Cursor {
            created_at: self.created_at,
            thread: self.id.thread,
            tag: self.id.tag,
        }
    }
}

pub(super) type AuditHash = [u8; 16];

fn audit_hash(name: Option<&str>, text: &str) -> AuditHash {
    let parts = ["onceward audit", name.unwrap_or_default(), text];
    digest::prefix(&digest::of_parts(&parts))
}

impl EffectRow {
    /// What it is found by: each audit value alone, and with its name.
    pub(super) fn audit_hashes(&self) -> BTreeSet<AuditHash> {
        let mut hashes = BTreeSet::new();
        for (name, value) in &self.audit {
            let text = audit_text(value);
            hashes.extend([audit_hash(None, &text), audit_hash(Some(name), &text)]);
        }
        hashes
    }

    pub(super) fn cursor(&self) -> Cursor {
        Cursor {
            created_at: self.created_at,
            thread: self.id.thread,
            tag: self.id.tag,
        }
    }
}

/// Periods are whole milliseconds long.
pub(super) fn start_of_period(start: Timestamp, period: Duration, number: u32) -> Timestamp {
    start.plus_ms(whole_ms(period).saturating_mul(number.into()))
}
