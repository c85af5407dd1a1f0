//! The three choices about an effect in doubt.

use maud::{Markup, html};
use onceward::trace::EffectRecord;

use super::asked::Asked;
use crate::console::posted::Form;
use crate::console::view::time::relative;

/// Each outcome, with its title and what follows from it.
pub(super) const CHOICES: [(&str, &str, &str); 3] = [
    (
        "done",
        "It was done",
        "Nothing more is sent, and the agent is told that it happened. If you are wrong, it never happens.",
    ),
    (
        "retry",
        "Send it again",
        "The same action goes out once more, with the same key. If an earlier attempt got through, it may happen twice.",
    ),
    (
        "failed",
        "It was not done",
        "Nothing more is sent, and the agent is told that it failed. It can be asked for anew, so if you are wrong, it may happen twice.",
    ),
];

pub(super) fn choices(
    asked: Asked<'_>,
    effect: &EffectRecord,
    action: &str,
    form: Option<&Form>,
) -> Markup {
    if !asked.needs_me() {
        return html! {};
    }
    let now = asked.thread.now();
    let too_early = effect.doubt_deadline().filter(|deadline| now <= *deadline);
    let typed = |name: &str| form.map_or("", |form| form.get(name));
    let fields = html! {
        fieldset {
            legend { h3 { "What does the service show?" } }
            div.choices {
                @for (outcome, title, consequence) in CHOICES {
                    label.choice {
                        input type="radio" name="decision" value=(outcome) required checked[typed("decision") == outcome]
                            disabled[too_early.is_some() && outcome != "done"] data-key=[(outcome == "done").then_some("a")];
                        b { (title) } span { (consequence) }
                    }
                }
            }
        }
        @if let Some(deadline) = too_early {
            p #too-early .notice.info {
                "An attempt may still be on its way. The last two choices open " (relative(deadline, now)) "."
            }
        }
        div #note .inline-form {
            div.field {
                label for="reason" { "What you saw " span.soft { "(only staff can read it)" } }
                input #reason name="reason" maxlength="4000" autocomplete="off" value=(typed("reason"));
            }
            button.primary { "Record decision" }
        }
        details.more open[!typed("data").is_empty()] {
            summary { "If it was done: add the service's reply" }
            div.field {
                label for="data" { "The reply as JSON. The agent and the customer can read all of it" }
                textarea #data .json name="data" rows="3" { (typed("data")) }
            }
        }
    };
    html! {
        div id=(format!("decide-{}", asked.request.id())) {
            (asked.visit.deciding_form(action, "stack tight", fields))
        }
    }
}
