//! What the earlier claims of a business key mean for a new one.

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
    let idempotency_key = digest::idempotency_key(tenant, &action.kind, &action.key, generation);
    KeyState::Free(Claim {
        number,
        generation,
        idempotency_key,
        first_used,
    })
}

impl Claim {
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
