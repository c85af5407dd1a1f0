//! The caller, and an operator's view of their tenant.

use onceward::{User, store};
use schemars::JsonSchema;
use serde::Serialize;

use super::Time;

/// Who the server takes the caller to be.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Me {
    user: String,
    tenant: String,
    roles: Vec<String>,
}

impl From<User> for Me {
    fn from(user: User) -> Self {
        Self {
            user: user.id().to_owned(),
            tenant: user.tenant().to_owned(),
            roles: user.roles().to_vec(),
        }
    }
}

/// Whether the tenant's effects are stopped.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Hold {
    held: bool,
    /// The tenant's own hold and that of the whole store, where they are set.
    holds: Vec<Switch>,
}

#[derive(Serialize, JsonSchema)]
struct Switch {
    /// Null for the whole store's, which the API cannot lift.
    tenant: Option<String>,
    actor: String,
    since: Time,
}

impl From<Vec<store::Hold>> for Hold {
    fn from(holds: Vec<store::Hold>) -> Self {
        let switch = |store::Hold {
                          tenant,
                          actor,
                          since,
                          ..
                      }| Switch {
            tenant,
            actor,
            since: Time(since),
        };
        Self {
            held: !holds.is_empty(),
            holds: holds.into_iter().map(switch).collect(),
        }
    }
}

/// What needs attention in the tenant.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Overview {
    /// The database's clock.
    now: Time,
    open_requests: u64,
    /// When the oldest open request was asked.
    oldest_request: Option<Time>,
    effects_in_doubt: u64,
    /// The first attempt of the oldest effect in doubt.
    oldest_in_doubt: Option<Time>,
    alarms: u64,
    failed_threads: u64,
    /// Actions that need nobody's answer any more, and that no service has taken.
    unsent: u64,
    /// Since when the oldest of those has waited.
    oldest_unsent: Option<Time>,
    /// The effects in doubt, by kind.
    doubts: Vec<Doubts>,
    held: bool,
}

/// The effects of one kind that are in doubt.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Doubts {
    kind: String,
    count: u64,
    /// The first attempt of the oldest.
    since: Time,
}

impl From<store::Doubts> for Doubts {
    fn from(doubts: store::Doubts) -> Self {
        Self {
            kind: doubts.kind,
            count: doubts.count,
            since: Time(doubts.since),
        }
    }
}

impl Overview {
    pub(crate) fn new(overview: &store::Overview, doubts: Vec<store::Doubts>, held: bool) -> Self {
        Self {
            now: Time(overview.now),
            open_requests: overview.open_requests,
            oldest_request: overview.oldest_request.map(Time),
            effects_in_doubt: overview.effects_in_doubt,
            oldest_in_doubt: overview.oldest_in_doubt.map(Time),
            alarms: overview.alarms,
            failed_threads: overview.failed_threads,
            unsent: overview.unsent,
            oldest_unsent: overview.oldest_unsent.map(Time),
            doubts: doubts.into_iter().map(Into::into).collect(),
            held,
        }
    }
}
