//! A gate for one action: the request that it asks, and what an approval covers.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::Question;
use crate::trace::{
    About, Action, Fold, PlannedStep, Request, RequestKind, RequestRecord, RequestState, Site, Tag,
    Timestamp, Vote, digest,
};

/// Tells a client to show the form of a gate.
pub(super) const GATE_REASON: &str = "tool_approval";

/// Arguments that approvers changed.
pub(crate) type Edits = Map<String, Value>;

#[derive(Clone)]
pub(crate) struct Gate {
    pub(super) question: Question,
    pub(super) editable: Vec<String>,
    pub(super) valid_for: Option<Duration>,
}

impl Gate {
    pub(crate) fn quorum(&self) -> u32 {
        self.question.quorum
    }

    /// Puts a gate that the thread's owner could meet before this role.
    pub(crate) fn take_from_owner(&mut self, role: &str) {
        self.question.role.get_or_insert_with(|| role.to_owned());
    }

    pub(crate) fn without_edits(mut self) -> Self {
        self.editable.clear();
        self
    }

    /// A sequence's gate, for one of its steps that is no longer what it was when the sequence began.
    pub(crate) fn for_changed_step(mut self, step: &str) -> Self {
        self.question.message = format!(
            "The step {step} has changed since its sequence began. Approve it as it is now?"
        );
        self
    }

    /// Whether the approval of this card also meets the gate, whatever the card showed.
    pub(crate) fn is_no_stricter_than(&self, card: &Request) -> bool {
        self.question.is_no_stricter_than(card) && self.valid_for.is_none()
    }

    /// Whether whoever meets `other` meets this gate too.
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        self.question.role == other.question.role && self.quorum() <= other.quorum()
    }

    /// `name` is the tool's or the node's, and `schema` is the tool's.
    pub(crate) fn request(
        self,
        tag: Tag,
        name: &str,
        schema: Option<&Value>,
        action: &Action,
        edits: Edits,
    ) -> Result<Request, String> {
        let mut value =
            json!({"tool": name, "kind": action.kind, "key": action.key, "args": action.args});
        for (field, extra) in [("facts", &action.facts), ("payload", &action.payload)] {
            if !extra.is_null() {
                value[field] = extra.clone();
            }
        }
        if let Some(target) = &action.target {
            value["target"] = json!(target);
        }
        if !action.steps.is_empty() {
            value["steps"] = action.steps.iter().map(shown_step).collect();
        }
        let mut expects = json!({
            "type": "object",
            "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string", "maxLength": 4000}},
            "required": ["approved"],
            "additionalProperties": false,
        });
        let field_schema = |field: &String| {
            let declared = schema
                .and_then(|schema| schema["properties"].get(field))
                .cloned();
            (
                field.clone(),
                declared.unwrap_or_else(|| same_type(&action.args[field])),
            )
        };
        let fields: Edits = self.editable.iter().map(field_schema).collect();
        expects["properties"]["args"] = json!({"type": "object", "properties": fields});
        if !self.editable.is_empty() {
            value["editable"] = json!(self.editable);
            for name in ["$defs", "definitions"] {
                if let Some(defs) = schema.and_then(|schema| schema.get(name)) {
                    expects[name] = defs.clone();
                }
            }
        }
        let mut question = Question {
            value: Ok(value),
            ..self.question
        };
        if question.message.is_empty() {
            question.message = format!("Approve {name}?");
        }
        question.into_request(
            tag,
            RequestKind::Approval,
            About::Action {
                digest: action.digest(),
                edits,
            },
            expects,
        )
    }

    /// Whether this approval lets `action` through.
    pub(crate) fn is_met(
        &self,
        approved: &Approved,
        action: &Action,
        unedited: Option<&Action>,
    ) -> bool {
        let strict_enough = self.question.is_no_stricter_than(&approved.request);
        let may_edit = approved
            .new_edits
            .keys()
            .all(|field| self.editable.contains(field));
        strict_enough && may_edit && approved.covers(action, unedited)
    }

    /// The last moment at which this approval lets a first attempt begin.
    pub(crate) fn valid_until(&self, approved: &Approved) -> Option<Timestamp> {
        Some(approved.request.decision()?.time + self.valid_for?)
    }

    /// The gate for a key that someone with this role has rejected, where the effect has none of its own.
    pub(crate) fn of_role(role: Option<String>) -> Self {
        Self::of_question(&Question {
            role,
            ..Question::new("")
        })
    }

    /// The gate of an effect that is bound to a request node with this question.
    pub(crate) fn of_question(question: &Question) -> Self {
        Self {
            question: question.clone().reason(GATE_REASON),
            editable: Vec::new(),
            valid_for: None,
        }
    }

    /// Whether a request node's request got a yes that lets `action` through.
    pub(crate) fn is_met_at(&self, request: &RequestRecord, action: &Action) -> bool {
        let is_yes = |vote: Vote<'_>| *vote.value == true || vote.value["approved"] == true;
        request.decision().is_some_and(is_yes)
            && self.question.is_no_stricter_than(request)
            && shows(&request.value, action)
    }
}

/// In the shape of a card's own value.
fn shown_step(step: &PlannedStep) -> Value {
    let action = &step.action;
    let mut value = json!({"tool": step.tool, "args": action.args, "exact": step.is_exact()});
    for (field, extra) in [
        (
            "key",
            json!(Some(&action.key).filter(|key| !key.is_empty())),
        ),
        ("facts", action.facts.clone()),
        ("payload", action.payload.clone()),
        ("target", json!(action.target)),
        (
            "later",
            json!(Some(&step.later).filter(|all| !all.is_empty())),
        ),
        ("undo", json!(step.undo)),
    ] {
        if !extra.is_null() {
            value[field] = extra;
        }
    }
    value
}

/// Whether a request's value shows all that the action sends.
fn shows(value: &Value, action: &Action) -> bool {
    let has_field = |(name, wanted): (&String, &Value)| {
        value
            .get(name)
            .is_some_and(|shown| digest::same(shown, wanted))
    };
    let shows_args = match &action.args {
        Value::Null => true,
        Value::Object(fields) => fields.iter().all(has_field),
        other => digest::same(value, other),
    };
    shows_args && (action.payload.is_null() || digest::same(&value["payload"], &action.payload))
}

fn same_type(value: &Value) -> Value {
    match value {
        Value::Null => json!({}),
        Value::Bool(_) => json!({"type": "boolean"}),
        Value::Number(number) => {
            json!({"type": if number.is_f64() { "number" } else { "integer" }})
        }
        Value::String(_) => json!({"type": "string"}),
        Value::Array(_) => json!({"type": "array"}),
        Value::Object(_) => json!({"type": "object"}),
    }
}

pub(crate) fn overlay(args: &Value, edits: &Edits) -> Value {
    let mut args = args.clone();
    if let Some(fields) = args.as_object_mut() {
        for (name, edit) in edits {
            let mut edit = edit.clone();
            // An answer in format 1 was recorded as it came.
            crate::json::normalize_numbers(&mut edit);
            fields.insert(name.clone(), edit);
        }
        fields.sort_keys();
    }
    args
}

/// The arguments of an answer that differ from those that its request shows.
pub(super) fn edits_in(request: &Request, answer: &Value) -> Edits {
    let given = answer["args"].as_object().into_iter().flatten();
    let changed = given.filter(|(field, value)| {
        !request.value["args"]
            .get(field)
            .is_some_and(|shown| digest::same(shown, value))
    });
    changed
        .map(|(field, value)| (field.clone(), value.clone()))
        .collect()
}

pub(crate) struct Approved {
    pub(crate) request: RequestRecord,
    /// Edits from earlier requests, which this one showed already.
    pub(crate) old_edits: Edits,
    pub(crate) new_edits: Edits,
}

impl Approved {
    pub(crate) fn showed(&self, action: &Action) -> bool {
        self.request.action_digest() == Some(&action.digest())
    }

    /// Whether this is the action that was approved. After an edit, `unedited` is what `intend` yields
    /// now without it: the approver saw that, and may have changed nothing but their own edit.
    pub(crate) fn covers(&self, action: &Action, unedited: Option<&Action>) -> bool {
        let Some(unedited) = unedited else {
            return self.showed(action);
        };
        let mut edits = self.new_edits.clone();
        edits.retain(|field, _| action.args.get(field).is_some());
        self.showed(unedited)
            && unedited.kind == action.kind
            && unedited.target == action.target
            && digest::same(&overlay(&unedited.args, &edits), &action.args)
    }

    pub(crate) fn approvers(&self) -> Vec<String> {
        self.request.voters()
    }
}

/// What a site's latest approval request has come to.
pub(crate) enum Standing {
    NotAsked,
    Approved(Approved),
    Rejected(String),
    /// It was closed with no decision. It showed these edits from earlier requests.
    Closed(Edits),
}

impl Standing {
    /// For a site that has no open request.
    pub(crate) fn of(fold: &Fold, site: Site) -> Self {
        Self::after(latest_card(fold, site))
    }

    /// From the latest approval request. One that is open counts as expired.
    pub(crate) fn after(request: Option<RequestRecord>) -> Self {
        let Some(request) = request else {
            return Self::NotAsked;
        };
        match (request.decision(), &request.about) {
            (Some(vote), About::Action { edits, .. }) if !vote.rejects() => {
                let old_edits = edits.clone();
                let new_edits = edits_in(&request, vote.value);
                Self::Approved(Approved {
                    request,
                    old_edits,
                    new_edits,
                })
            }
            (None, About::Action { edits, .. }) if request.state() == RequestState::Closed => {
                Self::Closed(edits.clone())
            }
            _ => Self::Rejected(rejection(&request)),
        }
    }

    pub(crate) fn approved(&self) -> Option<&Approved> {
        match self {
            Self::Approved(approved) => Some(approved),
            _ => None,
        }
    }

    /// Every edit so far.
    pub(crate) fn edits(&self) -> Edits {
        if let Self::Closed(edits) = self {
            return edits.clone();
        }
        let both = self
            .approved()
            .into_iter()
            .flat_map(|approved| approved.old_edits.iter().chain(&approved.new_edits));
        both.map(|(field, value)| (field.clone(), value.clone()))
            .collect()
    }
}

/// The site's latest approval request.
pub(crate) fn latest_card(fold: &Fold, site: Site) -> Option<RequestRecord> {
    let mut requests = fold.requests_at(site);
    requests.rfind(|request| request.kind == RequestKind::Approval)
}

/// In words, for a request that was rejected or has expired.
pub(crate) fn rejection(request: &RequestRecord) -> String {
    let Some(vote) = request.decision() else {
        return "the approval expired before anyone decided".to_owned();
    };
    match vote.value["reason"].as_str() {
        None | Some("") => "the approver rejected it".to_owned(),
        Some(reason) => format!("the approver rejected it: {reason}"),
    }
}
