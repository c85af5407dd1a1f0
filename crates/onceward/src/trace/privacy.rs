//! What in a trace is for staff, as an index that holds none of the conversation.

use rpds::{ListSync, RedBlackTreeMapSync, RedBlackTreeSetSync};

use super::{Body, CallId, Event, Request, RequestKind, Tag};

/// Cloning is cheap. Outside the compatibility promise.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Privacy {
    hidden_outputs: RedBlackTreeSetSync<u64>,
    staff_requests: RedBlackTreeMapSync<Tag, RequestKind>,
    roles: RedBlackTreeSetSync<String>,
    staff_notes: ListSync<String>,
}

impl Privacy {
    /// Takes in the next event.
    pub fn note(&mut self, event: &Event) {
        match &event.body {
            Body::ModelOutput(output) if output.hidden => self.hidden_outputs.insert_mut(event.seq),
            Body::Request(request) if request.role.is_some() => {
                self.staff_requests.insert_mut(request.tag, request.kind);
                self.note_role(request);
            }
            Body::ChildRequest(relayed) => self.note_role(&relayed.request),
            Body::EffectResult(result) => {
                if let Some(note) = result.staff_note() {
                    self.staff_notes.push_front_mut(note.to_owned());
                }
            }
            _ => {}
        }
    }

    fn note_role(&mut self, request: &Request) {
        if let Some(role) = &request.role
            && !self.roles.contains(role)
        {
            self.roles.insert_mut(role.clone());
        }
    }

    /// Whether no model made this call, as with a follow-up.
    pub fn is_hidden(&self, call: CallId) -> bool {
        self.hidden_outputs.contains(&call.seq())
    }

    /// The kind of this request, if it was addressed to a role.
    pub fn staff_request(&self, tag: Tag) -> Option<RequestKind> {
        self.staff_requests.get(&tag).copied()
    }

    /// The roles that any request has named.
    pub fn roles(&self) -> impl Iterator<Item = &str> {
        self.roles.iter().map(String::as_str)
    }

    /// What operators wrote when they settled effects in doubt.
    pub fn staff_notes(&self) -> impl Iterator<Item = &str> {
        self.staff_notes.iter().map(String::as_str)
    }
}
