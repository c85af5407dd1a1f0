//! What the earlier claims of a business key mean for a new one.

use uuid::{Builder, Uuid};

use crate::store::EffectRow;
use crate::trace::{Action, Claim, EffectState, digest};

#[derive(Debug, PartialEq)]
pub(crate) enum KeyState<'a> {
    Free(Claim),
    Open,
    Done(&'a EffectRow),
}

/// `earlier` are the key's claims, in order.
pub(crate) fn key_state<'a>(
    tenant: &str,
    action: &Action,
    earlier: &'a [EffectRow],
) -> KeyState<'a> {
    if let Some(done) = earlier.iter().rfind(|row| row.state == EffectState::Done) {
        return KeyState::Done(done);
    }
    if earlier.iter().any(|row| row.state.is_open()) {
        return KeyState::Open;
    }
    let Some(last) = earlier.last() else {
        return KeyState::Free(Claim::first(tenant, action));
    };
    // The old idempotency key still guards a retry of the same action, if the failure was a mistake.
    let was_released =
        |row: &EffectRow| row.generation == last.generation && row.state == EffectState::Released;
    let keeps_generation = last.state == EffectState::Failed
        && last.args_hash == action.args_hash()
        && !earlier.iter().any(was_released);
    let number = last.claim + 1;
    let generation = last.generation + u32::from(!keeps_generation);
    let first_used = earlier
        .iter()
        .filter(|row| row.generation == generation)
        .map(|row| row.created_at)
        .min();
    let mut idempotency_key =
        digest::idempotency_key(tenant, &action.kind, &action.key, generation);
    if keeps_generation && last.idempotency_key.get_version_num() == 4 {
        idempotency_key = as_version_4(idempotency_key);
    }
    KeyState::Free(Claim {
        number,
        generation,
        idempotency_key,
        first_used,
    })
}

/// Only the version's four bits change, so the index still finds the effect by its first bytes.
fn as_version_4(key: Uuid) -> Uuid {
    Builder::from_random_bytes(key.into_bytes()).into_uuid()
}

impl Claim {
    /// An idempotency key that an earlier claim has sent stays as the service knows it.
    pub(crate) fn with_uuid_v4(mut self, is_wanted: bool) -> Self {
        if is_wanted && self.first_used.is_none() {
            self.idempotency_key = as_version_4(self.idempotency_key);
        }
        self
    }

    /// The claim of a key that nobody has claimed before.
    pub(crate) fn first(tenant: &str, action: &Action) -> Self {
        let idempotency_key = digest::idempotency_key(tenant, &action.kind, &action.key, 0);
        Self {
            number: 0,
            generation: 0,
            idempotency_key,
            first_used: None,
        }
    }
}
