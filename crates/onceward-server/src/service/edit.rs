//! What an approver's edit made of an action. A request keeps the action as it was asked.

use onceward::Thread;
use onceward::trace::{
    Action, Body, EffectRecord, Event, Request, RequestId, RequestKind, RequestRecord,
};
use serde_json::{Map, Value};

use super::view::View;

/// Arguments by name, each with the value that an approver gave it.
pub(crate) type Edits = Map<String, Value>;

/// An approval with an edit, as one caller may see it.
pub(crate) struct Edited {
    pub(crate) edits: Edits,
    /// All the arguments after the edit.
    pub(crate) args: Value,
    /// The action, once it has been sent under this approval.
    pub(crate) sent: Option<Action>,
}

impl Edited {
    pub(crate) fn of(request: &RequestRecord, thread: &Thread, view: &View) -> Option<Self> {
        let mut edits = edits_in(request);
        if edits.is_empty() {
            return None;
        }
        let mut args = view.request_value(request).get_mut("args")?.take();
        args.as_object_mut()?.extend(edits.clone());
        let sent = sent_after(request, thread, view);
        // An edit passes the schema and `intend` again, which may change it further.
        if let Some(sent) = &sent {
            args = sent.args.clone();
            for (name, value) in &mut edits {
                if let Some(as_sent) = args.get(name) {
                    value.clone_from(as_sent);
                }
            }
        }
        Some(Self { edits, args, sent })
    }
}

/// What approvers changed before an effect was sent, over all the times that it was asked.
pub(crate) fn edits_of(effect: &EffectRecord, thread: &Thread) -> Edits {
    let mut edits = Edits::new();
    let Some(first) = effect.events().next() else {
        return edits;
    };
    let earlier = thread
        .trace()
        .since(first.call.map_or(0, |call| call.seq()));
    for event in earlier.take_while(|event| event.seq < first.seq) {
        if is_same_place(event, first)
            && let Some(asked) = event.get::<Request>()
            && let Some(request) = thread.request(RequestId::new(thread.id(), asked.tag))
        {
            edits.extend(edits_in(&request));
        }
    }
    edits
}

/// Whether two events belong to one call or subcall, or to one run of a node.
pub(crate) fn is_same_place(left: &Event, right: &Event) -> bool {
    let place = |event: &Event| (event.turn, event.step, event.call, event.subcall);
    place(left) == place(right)
}

/// An answer may repeat arguments that it does not change.
pub(crate) fn edits_in(request: &RequestRecord) -> Edits {
    let mut edits = Edits::new();
    if request.kind == RequestKind::Approval
        && let Some(vote) = request.decision()
        && !vote.rejects()
        && let Some(given) = vote.value["args"].as_object()
    {
        for (name, value) in given {
            if request.value["args"].get(name) != Some(value) {
                edits.insert(name.clone(), value.clone());
            }
        }
    }
    edits
}

fn sent_after(request: &RequestRecord, thread: &Thread, view: &View) -> Option<Action> {
    let asked = request.event();
    for event in thread.trace().since(asked.seq + 1) {
        if !is_same_place(event, asked) {
            continue;
        }
        match view.event(event).body {
            Body::EffectIntent(intent) => return Some(intent.action),
            Body::Request(again) if again.kind == RequestKind::Approval => return None,
            _ => {}
        }
    }
    None
}
