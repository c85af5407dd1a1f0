//! Who started whom, read from the parents' events and not from what a child says of itself.

use onceward::testing::internals::Recorded;
use onceward::trace::{Cancelled, Child, ChildRequest, RequestKind, RequestRecord};

/// The call by which a thread started a child.
pub struct Link<'a> {
    pub parent: &'a Recorded,
    pub turn: u32,
    pub is_background: bool,
}

/// The links above a thread, from its parent's up to its root's.
pub fn ancestry<'a>(threads: &'a [Recorded], thread: &Recorded) -> Vec<Link<'a>> {
    let mut links = Vec::new();
    let mut below = thread;
    while let Some(link) = link_to(threads, below) {
        below = link.parent;
        links.push(link);
    }
    links
}

fn link_to<'a>(threads: &'a [Recorded], thread: &Recorded) -> Option<Link<'a>> {
    let above = thread.opened().parent.as_ref()?.thread;
    let mut namesakes = threads.iter().filter(|parent| parent.id() == above);
    namesakes.find_map(|parent| {
        parent.trace().iter().find_map(|event| {
            let child = event.get::<Child>()?;
            (child.thread == thread.id()).then_some(Link {
                parent,
                turn: event.turn,
                is_background: child.background,
            })
        })
    })
}

pub fn root_of<'a>(threads: &'a [Recorded], thread: &'a Recorded) -> &'a Recorded {
    let links = ancestry(threads, thread);
    links.last().map_or(thread, |link| link.parent)
}

/// Whether people answer this request. They answer a sub-agent's only while its root shows it, so the seed gets
/// stuck if a request is not passed up, or a cancel not down.
pub fn is_shown(threads: &[Recorded], thread: &Recorded, request: &RequestRecord) -> bool {
    let links = ancestry(threads, thread);
    let Some(top) = links.last() else {
        return true;
    };
    if top.is_background || top.parent.is_erased || request.kind == RequestKind::Reconcile {
        return true;
    }
    let trace = top.parent.trace();
    let mut of_turn = trace.iter().filter(|event| event.turn == top.turn);
    let is_cancelled = of_turn.any(|event| event.get::<Cancelled>().is_some());
    let mut passed_up = trace.by_type::<ChildRequest>();
    !is_cancelled && passed_up.any(|relayed| relayed.id() == request.id())
}
