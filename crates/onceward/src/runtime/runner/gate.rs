//! Whether an action may pass its gate: a pure function of the fold and of what `intend` has just said.

use super::work::Intended;
use crate::request::{Approved, Gate, Standing, rejection};
use crate::trace::{About, Action, Body, CallId, Event, Fold, RequestKind, RequestRecord, Site};

pub(super) enum Ruling {
    /// An effect node's `intend` gave the same action with and without the approver's edit.
    EditIgnored,
    /// Another call of this reply has asked for, or sent, this very action.
    WaitFor(CallId),
    /// At the request node that the effect is bound to.
    Rejected(String),
    Ask(Gate, Action),
    Pass(Cleared),
}

/// An action that has passed its gate. Only this file makes one (invariant 4).
pub(super) struct Cleared {
    action: Action,
    approvers: Vec<String>,
    /// How many people the gate asks for. It is 0 where none applies.
    quorum: u32,
}

impl Cleared {
    pub(super) fn action(&self) -> &Action {
        &self.action
    }

    pub(super) fn approvers(&self) -> &[String] {
        &self.approvers
    }

    pub(super) fn has_quorum(&self) -> bool {
        self.approvers.len() >= self.quorum as usize
    }
}

pub(super) fn rule(fold: &Fold, site: Site, intended: Intended) -> Ruling {
    let Intended {
        action,
        unedited,
        gate,
        approved_at,
        ..
    } = intended;
    let standing = Standing::of(fold, site);
    let approved = standing.approved();

    // The two are equal too when the world has moved to the edited value. That asks anew.
    let is_unchanged = unedited
        .as_ref()
        .is_some_and(|unedited| unedited.digest() == action.digest());
    if site.call.is_none()
        && is_unchanged
        && approved.is_some_and(|approved| approved.showed(&action))
    {
        return Ruling::EditIgnored;
    }
    if let Some(first) = equal_sibling(fold, site, &action) {
        return Ruling::WaitFor(first);
    }
    let Some(gate) = gate else {
        // An edit may have taken the action below its gate. The editor is still its approver.
        let approved = approved.filter(|approved| approved.covers(&action, unedited.as_ref()));
        let approvers = approved.map(Approved::approvers).unwrap_or_default();
        return Ruling::Pass(Cleared {
            action,
            approvers,
            quorum: 0,
        });
    };
    let earlier = approved_at.and_then(|node| unspent_request(fold, &node, &action));
    let approvers = match (approved, earlier) {
        (Some(approved), _) if gate.is_met(approved, &action, unedited.as_ref()) => {
            approved.approvers()
        }
        (None, Some(request)) if gate.is_met_at(&request, &action) => request.voters(),
        (None, Some(request)) if request.decision().is_none_or(|vote| vote.rejects()) => {
            return Ruling::Rejected(rejection(&request));
        }
        _ => return Ruling::Ask(gate, action),
    };
    Ruling::Pass(Cleared {
        action,
        approvers,
        quorum: gate.quorum(),
    })
}

/// The node's latest request in this turn, unless an effect of the action's kind has begun since.
fn unspent_request(fold: &Fold, node: &str, action: &Action) -> Option<RequestRecord> {
    for event in fold.trace.this_turn().rev() {
        match &event.body {
            Body::EffectIntent(intent)
                if intent.attempt == 1 && intent.action.kind == action.kind =>
            {
                return None;
            }
            Body::Request(request)
                if request.kind == RequestKind::Question && event.origin() == Some(node) =>
            {
                return fold.request(request.tag);
            }
            _ => {}
        }
    }
    None
}

fn equal_sibling(fold: &Fold, site: Site, action: &Action) -> Option<CallId> {
    let is_of_sibling = |event: &&Event| event.call.is_some() && event.call != site.call;
    let mut others = fold.step_events().filter(is_of_sibling).peekable();
    others.peek()?;
    // A call that others may be waiting for waits for none of them.
    if fold
        .requests_at(site)
        .any(|request| request.kind == RequestKind::Approval)
    {
        return None;
    }
    let wanted = action.digest();
    let equal = others.find(|event| match &event.body {
        Body::Request(request) => {
            matches!(&request.about, About::Action { digest, .. } if *digest == wanted)
        }
        Body::EffectIntent(intent) => {
            intent.action.key == action.key && intent.action.digest() == wanted
        }
        _ => false,
    });
    equal?.call
}
