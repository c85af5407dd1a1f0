//! The forms that answer a request, and the answer that a posted one stands for.

use maud::{Markup, html};
use onceward::trace::RequestKind;
use serde_json::{Value, json};

use super::asked::Asked;
use super::subject::Subject;
use crate::console::posted::Form;
use crate::console::view::form::SchemaForm;
use crate::console::view::parts::unsent;
use crate::console::view::text::text;

/// `action` is where they post, and `form` is one that was refused.
pub(super) fn controls(
    asked: Asked<'_>,
    subject: &Subject,
    action: &str,
    form: Option<&Form>,
) -> Markup {
    let Asked { visit, request, .. } = asked;
    let id = request.id().to_string();
    let posted = |decision: &str| form.filter(|form| form.get("decision") == decision);
    let decision = |name: &str| html! { input type="hidden" name="decision" value=(name); };
    let fold = |name: &str, title: &str, key: &str, fields: Markup| {
        html! {
            details.fold id=(format!("{name}-{id}")) open[posted(name).is_some()] {
                summary.button data-key=(key) { (title) kbd aria-hidden="true" { (key) } }
                (visit.deciding_form(action, "stack", html! { (decision(name)) (fields) }))
            }
        }
    };
    let typed = |name: &str| posted(name).map(|form| &form.0);
    let shown = asked.value();
    html! {
        @if asked.needs_me() && !subject.is_whole {
            p.notice.warn id=(format!("too-large-{id}")) {
                b { "This is too large to show whole, so you can only turn it down here. " }
                "To read all of it and answer, run " code { "onceward requests " (id) } "."
            }
        }
        @if asked.is_mine() && request.kind == RequestKind::Approval {
            div.decide id=(format!("decide-{id}")) {
                @if asked.needs_me() && subject.is_whole {
                    (visit.deciding_form(action, "", html! {
                        (decision("approve"))
                        button.primary data-key="a" {
                            "Approve" kbd aria-hidden="true" { "a" }
                        }
                    }))
                    @if shown.get("editable").is_some() {
                        (fold("edit", "Edit", "e", html! {
                            (SchemaForm::editing(&request.expects, &shown["args"]).render(&id, typed("edit")))
                            div { button.primary { "Approve with changes" } }
                        }))
                    }
                }
                (fold("reject", "Reject", "r", html! {
                    div.field {
                        label for=(format!("reason-{id}")) { "Reason" }
                        input id=(format!("reason-{id}")) name="reason" maxlength="4000" autocomplete="off" value=[posted("reject").map(|form| form.get("reason"))];
                        p.soft.small { "The agent reads it, and may pass it on to the user." }
                    }
                    div { button.danger { "Confirm rejection" } }
                }))
            }
        } @else if asked.needs_me() {
            div.decide.questions id=(format!("decide-{id}")) {
                (visit.deciding_form(action, "stack", html! {
                    @if subject.is_whole {
                        (SchemaForm::new(&request.expects, "Your answer").render(&id, typed("answer")))
                    }
                    div.row {
                        @if subject.is_whole { button.primary name="decision" value="answer" { "Send answer" } }
                        button name="decision" value="dismiss" formnovalidate { "Decline to answer" }
                    }
                }))
            }
        }
    }
}

/// What was typed into a form that came too late, since that form is not shown again.
pub(super) fn left_over(asked: Asked<'_>, form: &Form) -> Markup {
    let expects = &asked.request.expects;
    let fields = match asked.request.kind {
        RequestKind::Approval => SchemaForm::editing(expects, &asked.value()["args"]),
        _ => SchemaForm::new(expects, "Your answer"),
    };
    let mut written = fields.written(&form.0);
    written.push(("Reason".to_owned(), form.get("reason")));
    written.push(("The service's reply".to_owned(), form.get("data")));
    written.retain(|(_, words)| !words.is_empty());
    if written.is_empty() {
        return html! {};
    }
    unsent(html! {
        @for (name, words) in written { label.field { (text(&name)) textarea rows="2" { "\n" (words) } } }
    })
}

/// The answer that a form stands for. `None` declines to answer.
pub(super) fn read_answer(asked: Asked<'_>, form: &Form) -> Result<Option<Value>, String> {
    let request = asked.request;
    let shown = asked.value();
    let agrees = matches!(form.get("decision"), "approve" | "edit" | "answer");
    if agrees && !Subject::of(asked).is_whole {
        return Err("This request is too large to show whole.".to_owned());
    }
    let mut answer = match (request.kind, form.get("decision")) {
        (RequestKind::Approval, "approve") => json!({"approved": true}),
        (RequestKind::Approval, "reject") => json!({"approved": false}),
        (RequestKind::Approval, "edit") => {
            let changes =
                SchemaForm::editing(&request.expects, &shown["args"]).read_changes(&form.0)?;
            if changes == json!({}) {
                json!({"approved": true})
            } else {
                json!({"approved": true, "args": changes})
            }
        }
        (RequestKind::Reconcile, outcome @ ("done" | "retry" | "failed")) => {
            json!({"outcome": outcome})
        }
        (RequestKind::Question | RequestKind::Interrupt, "dismiss") => return Ok(None),
        (RequestKind::Question | RequestKind::Interrupt, "answer") => {
            return SchemaForm::new(&request.expects, "Your answer")
                .read(&form.0)
                .map(Some);
        }
        _ => return Err("Pick one of the choices.".to_owned()),
    };
    if !form.get("reason").trim().is_empty() {
        answer["reason"] = form.get("reason").trim().into();
    }
    if answer["outcome"] == "done" && !form.get("data").trim().is_empty() {
        answer["data"] = onceward::json::parse(form.get("data"))
            .map_err(|fault| format!("The service's reply is not JSON: {fault}"))?;
    }
    Ok(Some(answer))
}
