//! Reads any texts as a thread's stored events, for fuzzing.

use std::sync::Arc;

use super::database::at_once;
use crate::runtime::{Catalog, Error, Thread, index};
use crate::store::{Append, Head, Identity, Lease, Store};
use crate::trace::{Request, State, ThreadId};

/// Stores these texts unchecked, reads them as the runtime does, and derives every index row.
pub fn read_stored(events: Vec<String>) -> Result<Thread, Error> {
    let (tenant, owner, agent) = ("default".to_owned(), "owner".to_owned(), "agent".to_owned());
    let (store, id) = (Store::memory(), ThreadId::named(&tenant, &owner, "stored"));
    let append = Append {
        thread: id,
        nonce: 0,
        id: 0,
        seq: 0,
        open: Some(Arc::new(Identity {
            tenant,
            owner,
            agent,
            name: None,
            root: None,
        })),
        events,
        lease: Lease::Outside,
        head: Head {
            state: State::Idle,
            wake_at: None,
            on_hold: false,
            open_effects: false,
        },
        unsent: None,
        agent: None,
        not_after: None,
        requests: Vec::new(),
        effects: Vec::new(),
        budgets: Vec::new(),
        rejections: Vec::new(),
        notices: Vec::new(),
    };
    assert!(
        at_once(store.0.append(append)).is_ok(),
        "an empty store takes a new thread"
    );
    let thread = at_once(Catalog::new(store).thread(id))?;

    let fold = thread.fold();
    index::head(fold);
    for request in fold
        .trace
        .by_type::<Request>()
        .filter_map(|request| fold.request(request.tag))
    {
        index::request_row(fold, &request);
    }
    for effect in fold.effects() {
        index::effect_row(fold, &effect);
    }
    Ok(thread)
}
