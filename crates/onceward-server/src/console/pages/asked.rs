//! A request as one visitor sees it.

use onceward::Thread;
use onceward::action::Action;
use onceward::trace::{
    EffectId, EffectIntent, EffectRecord, Event, Input, Request, RequestKind, RequestRecord,
    RequestState, Vote,
};
use serde_json::Value;

use crate::console::view::text::label;
use crate::console::view::value::in_one_line;
use crate::console::visit::Visit;
use crate::service::changes;
use crate::service::edit::{Edited, edits_in, is_same_place};
use crate::status::Status;

#[derive(Clone, Copy)]
pub(super) struct Asked<'a> {
    pub(super) visit: &'a Visit,
    pub(super) request: &'a RequestRecord,
    pub(super) thread: &'a Thread,
}

impl<'a> Asked<'a> {
    pub(super) fn new(visit: &'a Visit, request: &'a RequestRecord, thread: &'a Thread) -> Self {
        Self {
            visit,
            request,
            thread,
        }
    }

    /// The request's value, as the visitor may see it.
    pub(super) fn value(self) -> Value {
        self.visit
            .caller
            .view(self.thread)
            .request_value(self.request)
    }

    pub(super) fn status(self) -> Status {
        let view = self.visit.caller.view(self.thread);
        Status::of_request(self.request, self.thread, &view)
    }

    /// The events of its call since it was asked, up to the next approval.
    pub(super) fn sequel(self) -> impl Iterator<Item = &'a Event> {
        let asked = self.request.event();
        let later = self.thread.trace().since(asked.seq + 1);
        let own = later.filter(move |event| is_same_place(event, asked));
        own.take_while(|event| approval_in(event).is_none())
    }

    /// The effect that it is about, or that was sent under it.
    pub(super) fn effect(self) -> Option<EffectRecord> {
        if self.request.kind != RequestKind::Approval || self.state() == RequestState::Open {
            return self.thread.effect(self.request.effect()?);
        }
        let intent = self.sequel().find_map(Event::get::<EffectIntent>)?;
        self.thread
            .effect(EffectId::new(self.thread.id(), intent.effect))
    }

    /// The approval that this one is asked in place of.
    pub(super) fn earlier(self) -> Option<RequestRecord> {
        changes::earlier(self.request, self.thread)
    }

    pub(super) fn successor(self) -> Option<RequestRecord> {
        changes::successor(self.request, self.thread)
    }

    pub(super) fn edited(self) -> Option<Edited> {
        let view = self.visit.caller.view(self.thread);
        Edited::of(self.request, self.thread, &view)
    }

    /// The request's message. That may quote what an edit has replaced, so then it names the edit.
    pub(super) fn headline(self) -> String {
        if edits_in(self.request).is_empty() {
            return self.message();
        }
        let tool = label(self.request.value["tool"].as_str().unwrap_or_default());
        let Some(Edited {
            edits, mut args, ..
        }) = self.edited()
        else {
            return format!("{tool}, edited");
        };
        let mut headline = format!("{tool}, edited to {}", in_one_line(&edits));
        if let Some(others) = args.as_object_mut() {
            others.retain(|name, _| !edits.contains_key(name));
            if !others.is_empty() {
                headline += &format!(" ({})", in_one_line(others));
            }
        }
        headline
    }

    /// The runtime's own messages are the same for every call, so the arguments go with them.
    fn message(self) -> String {
        let message = &self.request.message;
        let tool = self.request.value["tool"].as_str().unwrap_or_default();
        let args = || {
            let value = self.value();
            let fields = value["args"]
                .as_object()
                .filter(|fields| !fields.is_empty());
            fields.map(in_one_line)
        };
        if self.request.kind == RequestKind::Reconcile
            && let Some(args) = args()
        {
            format!("{args}: {message}")
        } else if *message == format!("Approve {tool}?")
            && let Some(args) = args()
        {
            format!("{message} {args}")
        } else {
            message.clone()
        }
    }

    /// The action that was submitted from outside, if the request is about one.
    pub(super) fn action(self) -> Option<Action> {
        self.thread.action_of_turn(self.request.event().turn)
    }

    /// What the thread's owner wrote before the request, oldest first.
    pub(super) fn inputs(self) -> impl DoubleEndedIterator<Item = &'a Value> {
        let before = self
            .thread
            .trace()
            .iter()
            .filter(move |event| event.seq < self.request.event().seq);
        before
            .filter_map(Event::get::<Input>)
            .filter(|input| input.request.is_none() && input.background.is_none())
            .map(|input| &input.value)
    }

    /// An answer, as the visitor may see it.
    pub(super) fn answer(self, vote: Vote<'_>) -> Value {
        self.visit
            .caller
            .view(self.thread)
            .answer(self.request, vote.value)
    }

    pub(super) fn own_vote(self) -> Option<Vote<'a>> {
        self.request
            .votes()
            .rfind(|vote| vote.user == self.visit.caller.user.id())
    }

    /// An expiry counts from its time, even before a worker records it.
    pub(super) fn state(self) -> RequestState {
        let is_late = self
            .request
            .expires_at()
            .is_some_and(|end| end < self.thread.now());
        if is_late && self.request.state() == RequestState::Open {
            RequestState::Expired
        } else {
            self.request.state()
        }
    }

    pub(super) fn is_mine(self) -> bool {
        self.state() == RequestState::Open
            && self.visit.caller.may_answer(self.request, self.thread)
    }

    pub(super) fn needs_me(self) -> bool {
        self.is_mine() && self.own_vote().is_none()
    }

    pub(super) fn verb(self, vote: Vote<'_>) -> &'static str {
        match self.request.kind {
            RequestKind::Reconcile => "decided",
            RequestKind::Approval if vote.rejects() => "rejected",
            RequestKind::Approval if !edits_in(self.request).is_empty() => "edited and approved",
            RequestKind::Approval => "approved",
            _ if vote.dismissed => "declined",
            _ => "answered",
        }
    }
}

fn approval_in(event: &Event) -> Option<&Request> {
    let request = event.get::<Request>();
    request.filter(|request| request.kind == RequestKind::Approval)
}
