//! The notice on a request that is asked anew.

use maud::{Markup, html};

use super::asked::Asked;
use crate::console::view::text::{brief, count, text};
use crate::service::changes::{self, LISTED};
use crate::status::why_again;

pub(super) fn since_last_asked(asked: Asked<'_>) -> Markup {
    let Some(earlier) = asked.earlier() else {
        return html! {};
    };
    let before = Asked::new(asked.visit, &earlier, asked.thread).value();
    let now = asked.value();
    let changes = changes::between(&before, &now);
    html! {
        div.notice.warn.stack.tight {
            p {
                b { "This is asked anew. " } (why_again(&earlier, asked.request)) " "
                a href=(asked.visit.url(&format!("/requests/{}", earlier.id()))) { "See the earlier request" }
            }
            @for change in changes.iter().take(LISTED) {
                p {
                    (brief(&change.title, 100)) ": was " del { (text(&change.before())) }
                    ", is now " ins { (text(&change.now())) }
                }
            }
            @if changes.len() > LISTED {
                p { "And " (count((changes.len() - LISTED) as u64, "more change", "more changes")) "." }
            }
        }
    }
}
