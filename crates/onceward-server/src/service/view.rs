//! What a caller may see of a thread's content.
//!
//! Staff see everything but providers' native items, which no public field of an event holds. An owner
//! may be a customer, and sees the conversation, the actions and their outcomes. They do not see what
//! was gathered for approvers, what was sent to a service, what a service or a failing node said, or the
//! data that the agent kept from its own model. Nor do they see the figures of budgets, which sum others' actions.

use onceward::Thread;
use onceward::trace::{
    Action, Body, BudgetUse, EffectRecord, Event, FailureKind, Privacy, Rejection, Request,
    RequestKind, RequestRecord, Tag,
};
use serde_json::{Map, Value};

#[derive(Clone, Debug)]
pub(crate) struct View {
    is_full: bool,
    privacy: Privacy,
    /// How many events `privacy` has taken in.
    noted: u64,
}

impl View {
    pub(crate) fn new(thread: &Thread, is_full: bool) -> Self {
        Self {
            is_full,
            privacy: thread.privacy().clone(),
            noted: thread.trace().len(),
        }
    }

    /// Whether the caller sees the thread as staff do.
    pub(crate) fn is_full(&self) -> bool {
        self.is_full
    }

    pub(super) fn note(&mut self, event: &Event) {
        if event.seq >= self.noted {
            self.privacy.note(event);
        }
    }

    /// The event without what the caller may not see. Never serialize it: that is the stored format.
    pub(crate) fn event(&self, event: &Event) -> Event {
        let mut event = event.clone();
        if !self.is_full {
            let is_follow_up = event.call.is_some_and(|call| self.privacy.is_hidden(call));
            let is_hidden = is_follow_up || event.subcall.is_some();
            trim(&mut event.body, is_hidden, event.call.is_some());
            self.withhold_notes(&mut event.body);
            if let Body::Input(input) = &mut event.body
                && let Some(tag) = input.request
            {
                input.value = self.answer_to(tag, &input.value);
            }
        }
        event
    }

    fn withhold_notes(&self, body: &mut Body) {
        if let Body::ToolOutput(output) = body {
            for note in self.privacy.staff_notes() {
                output.withhold(note);
            }
        }
    }

    /// An answer to this request, without what the caller may not see.
    pub(crate) fn answer(&self, request: &RequestRecord, value: &Value) -> Value {
        self.answer_to(request.tag, value)
    }

    /// An owner learns what staff decided. Of their notes, they read only the reason for a rejection.
    fn answer_to(&self, request: Tag, value: &Value) -> Value {
        let kept: &[&str] = match self
            .privacy
            .staff_request(request)
            .filter(|_| !self.is_full)
        {
            Some(RequestKind::Approval) if value["approved"] == true => &["approved", "args"],
            Some(RequestKind::Reconcile) => &["outcome"],
            Some(RequestKind::Question | RequestKind::Interrupt) if !value.is_boolean() => {
                return Value::Null;
            }
            _ => return value.clone(),
        };
        let mut value = value.clone();
        keep_only(&mut value, kept);
        value
    }

    /// An owner who is the approver must know what they allow. Show the figures only if [`is_full`](Self::is_full).
    pub(crate) fn budgets<'a>(&self, request: &'a Request) -> &'a [BudgetUse] {
        if self.is_full || request.role.is_none() {
            &request.budgets
        } else {
            &[]
        }
    }

    /// The rejection may be on someone else's thread.
    pub(crate) fn rejection<'a>(
        &self,
        request: &'a Request,
        thread: &Thread,
    ) -> Option<&'a Rejection> {
        let rejection = request.rejection.as_deref()?;
        (self.is_full || rejection.user == thread.opened().owner).then_some(rejection)
    }

    pub(crate) fn audit(&self, effect: &EffectRecord) -> Map<String, Value> {
        if self.is_full {
            effect.audit()
        } else {
            Map::new()
        }
    }

    /// A request's `value`, without what the caller may not see.
    pub(crate) fn request_value(&self, request: &RequestRecord) -> Value {
        match self.event(request.event()).body {
            Body::Request(request) => request.value,
            _ => Value::Null,
        }
    }
}

fn trim(body: &mut Body, is_hidden: bool, is_call: bool) {
    match body {
        Body::ModelOutput(output) if output.hidden => {
            output.text.clear();
            output.data = Value::Null;
            for call in &mut output.calls {
                call.args = Value::Null;
            }
        }
        Body::ToolOutput(output) if is_hidden || !is_call => {
            output.text.clear();
            output.data = Value::Null;
            output.sources.clear();
            if is_hidden && output.error.is_some() {
                output.error = Some("it failed".to_owned());
            }
        }
        Body::ToolOutput(output) if !output.text.is_empty() => output.data = Value::Null,
        Body::Request(request) => trim_request(request, is_hidden),
        Body::ChildRequest(relayed) => trim_request(&mut relayed.request, relayed.hidden),
        Body::Child(child) if is_hidden => child.input = Value::Null,
        Body::EffectIntent(intent) => trim_action(&mut intent.action, is_hidden),
        Body::EffectResult(result) => {
            if let Some(action) = &mut result.action {
                trim_action(action, is_hidden);
            }
            if is_hidden {
                result.data = Value::Null;
            }
            if is_hidden || result.staff_note().is_some() {
                result.reason = None;
            }
        }
        Body::EffectLookUp(look_up) => look_up.message.clear(),
        Body::Report(report) => {
            report.message.clear();
            report.data = Value::Null;
        }
        Body::KeptNews(news) => news.message.clear(),
        Body::Subcall(subcall) => subcall.reason = None,
        Body::Alarm(alarm) if alarm.left => {
            alarm.message = "it was to be undone and is still done".to_owned();
        }
        Body::Alarm(alarm) => alarm.data = Value::Null,
        Body::Acknowledged(acknowledged) => acknowledged.reason.clear(),
        Body::Released(released) => released.reason.clear(),
        Body::Failure(failure) => match failure.kind {
            FailureKind::Limit => {}
            FailureKind::Attempt(_) => {
                failure.message = "an attempt did not settle the action".to_owned()
            }
            FailureKind::Parked => {
                failure.message = "the thread waits for a part that is not deployed".to_owned()
            }
            _ => failure.message = "a step failed; an operator can see why".to_owned(),
        },
        _ => {}
    }
}

fn trim_action(action: &mut Action, is_hidden: bool) {
    action.facts = Value::Null;
    action.payload = Value::Null;
    action.target = None;
    for step in &mut action.steps {
        trim_action(&mut step.action, true);
    }
    if is_hidden {
        action.args = Value::Null;
    }
}

fn trim_request(request: &mut Request, is_hidden: bool) {
    request.budgets.clear();
    request.rejection = None;
    if request.kind == RequestKind::Approval {
        trim_steps(request);
    }
    let kept: &[&str] = match request.kind {
        // The owner is the approver, and decides on the facts.
        RequestKind::Approval if request.role.is_none() => &[
            "tool", "kind", "key", "args", "facts", "editable", "steps", "then",
        ],
        _ if request.role.is_none() => return,
        RequestKind::Approval | RequestKind::Reconcile if is_hidden => {
            &["effect_id", "tool", "kind", "key"]
        }
        RequestKind::Approval | RequestKind::Reconcile => {
            &["effect_id", "tool", "kind", "key", "args", "steps", "then"]
        }
        _ => return request.value = Value::Null,
    };
    keep_only(&mut request.value, kept);
}

fn trim_steps(request: &mut Request) {
    let kept: &[&str] = match request.role {
        None => &["tool", "key", "args", "facts", "exact", "later", "undo"],
        Some(_) => &["tool"],
    };
    let steps = request.value.get_mut("steps").and_then(Value::as_array_mut);
    for step in steps.into_iter().flatten() {
        keep_only(step, kept);
    }
}

fn keep_only(value: &mut Value, kept: &[&str]) {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|name, _| kept.contains(&name.as_str()));
    }
}

#[cfg(test)]
mod tests {
    use onceward::trace::ToolOutput;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_note_that_version_0_1_copied_into_an_output_is_withheld() {
        let agent =
            onceward::Graph::starting_at("end").node("end", async |_: onceward::Context| Ok(()));
        let catalog = onceward::Catalog::new(onceward::Store::memory()).agent("desk", agent);
        let thread = catalog.open_thread("desk").await.unwrap();
        let mut view = View::new(&thread, false);
        let mut settled = thread.trace().get(0).unwrap().clone();
        let result =
            json!({"outcome": "failed", "known_by": "person", "reason": "suspected fraud"});
        settled.body = Body::EffectResult(serde_json::from_value(result).unwrap());
        settled.seq = 1;
        view.note(&settled);

        let mut body = Body::ToolOutput(ToolOutput::error("Not done: suspected fraud"));
        view.withhold_notes(&mut body);
        let expected = ToolOutput::error("Not done: an operator found that it did not happen.");
        assert_eq!(body, Body::ToolOutput(expected));
    }
}
