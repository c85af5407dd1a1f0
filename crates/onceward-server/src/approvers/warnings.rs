//! What a card tells its reader to take care about.

use onceward::Thread;
use onceward::trace::{Event, RequestRecord, Subcall};

use super::card::{name, remark};
use super::fields::one_line;
use crate::app::App;
use crate::console::plain::utc;
use crate::service::View;
use crate::service::changes::{self, LISTED};
use crate::status::why_again;

/// Why a person is asked, where the gate alone does not explain it.
pub(super) fn warnings(
    app: &App,
    request: &RequestRecord,
    thread: &Thread,
    view: &View,
) -> Vec<String> {
    let mut lines = changes_since_last_asked(request, thread, view);
    if let Some(tag) = request.event().subcall {
        let opening = thread
            .trace()
            .iter()
            .find(|event| event.subcall == Some(tag));
        let purpose = match opening.and_then(Event::get::<Subcall>) {
            Some(subcall) if subcall.step.is_some() => {
                "This is a step of a sequence. If it is rejected, the steps before it are undone."
            }
            _ => {
                "This undoes an earlier action. If it is rejected, that stays done and gets an alarm."
            }
        };
        lines.push(purpose.to_owned());
    }
    if request.rejection.is_some() {
        lines.push("An action with this key was rejected before.".to_owned());
    }
    if let Some(rejection) = view.rejection(request, thread) {
        let who = name(app, &rejection.user);
        let mut line = format!("{who} rejected it at {}", utc(rejection.time));
        if let Some(reason) = &rejection.reason {
            line += &format!(": {}", remark(reason));
        }
        lines.push(line);
    }
    for over in view.budgets(request).iter().filter(|one| one.is_over()) {
        let budget = one_line(&over.charge.budget);
        lines.push(format!(
            "This passes the limit of the budget {budget}. An approval allows that."
        ));
    }
    lines
}

fn changes_since_last_asked(request: &RequestRecord, thread: &Thread, view: &View) -> Vec<String> {
    let Some(earlier) = changes::earlier(request, thread) else {
        let lapse = "An earlier approval ran out before anything was sent.";
        return Vec::from_iter(request.lapsed.then(|| lapse.to_owned()));
    };
    let mut lines = vec![format!(
        "This is asked anew. {}",
        why_again(&earlier, request)
    )];
    let (before, now) = (view.request_value(&earlier), view.request_value(request));
    let changes = changes::between(&before, &now);
    for change in changes.iter().take(LISTED) {
        let (before, now) = (change.before(), change.now());
        lines.push(remark(&format!(
            "{}: was {before}, is now {now}",
            change.title
        )));
    }
    if changes.len() > LISTED {
        lines.push("More has changed.".to_owned());
    }
    lines
}
