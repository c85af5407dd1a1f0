//! Asking a service what became of an action.

use onceward::Found;
use onceward::trace::AttemptEnd;
use serde_json::{Value, json};

use super::call::{Call, Payload, Reader};
use super::client::Purpose;
use super::conditions::{Conditions, holds_for_any_error};
use super::decode::may_hide_a_match;
use super::output::Output;
use super::reply::{Body, REPLY, Reply};
use super::signs::{self, Paging};
use super::tree::{Format, Tree};
use crate::Result;
use crate::config::source::Node;
use crate::config::template::{self, Expression, Scope, Template, Values};

const MAX_PAGES: usize = 1000;
const NEEDS_NEXT: &str =
    "the list may have more pages. Give the look-up a `next`, or `single_page = true`";
const MISSES_NEXT: &str = "the list may have more pages, but `next.when` does not hold";
const ODD_VALUE: &str =
    "the reply has broken text or an overlong decimal where the action could be";
const KEYS: [&str; 9] = [
    "request",
    "done_when",
    "refused_when",
    "pending_when",
    "absent_when",
    "found",
    "next",
    "single_page",
    "output",
];

pub(super) struct Search {
    call: Call,
    conditions: Conditions,
    absent: Option<Expression>,
    found: Option<Expression>,
    pages: Pages,
    output: Output,
}

/// What the author says of the reply's pages.
enum Pages {
    Undeclared,
    Single,
    Next { when: Box<Expression>, step: Step },
}

/// How to ask for the next page.
enum Step {
    /// The first request, with these fields added.
    Query(Tree),
    Url(Template),
}

impl Step {
    fn read(next: &Node<'_>, scope: &Scope) -> Result<Self> {
        next.with_keys(&["when", "query", "url"])?;
        next.not_both("query", "url")?;
        if let Some(url) = next.get("url") {
            return Template::read(&url, scope).map(Self::Url);
        }
        let query = next.required("query")?;
        query.fields()?;
        Tree::read(&query, &|node| Template::read(node, scope)).map(Self::Query)
    }
}

impl Pages {
    fn read(look_up: &Node<'_>, scope: &Scope) -> Result<Self> {
        let is_single = look_up.optional("single_page", Node::flag)? == Some(true);
        match look_up.get("next") {
            None if is_single => Ok(Self::Single),
            None => Ok(Self::Undeclared),
            Some(next) if is_single => {
                Err(next.fault("a single page has no next one. Remove this or `single_page`"))
            }
            Some(next) => Ok(Self::Next {
                step: Step::read(&next, scope)?,
                when: Box::new(Expression::read(&next.required("when")?, scope)?),
            }),
        }
    }
}

impl Search {
    pub(super) fn read(
        node: &Node<'_>,
        reader: Reader<'_>,
        scope: &Scope,
        output: &Output,
    ) -> Result<Self> {
        node.with_keys(&KEYS)?.required("done_when")?;
        let scope = scope.with(&["pending"]);
        let replied = scope.with(&REPLY);
        let found = node.optional("found", |node| Expression::read(node, &replied))?;
        let matched: &[&str] = if found.is_some() { &["match"] } else { &[] };
        Ok(Self {
            call: reader.request(&node.required("request")?, &scope, Purpose::Read)?,
            conditions: Conditions::read(node, &replied.with(matched))?,
            absent: node.optional("absent_when", |node| {
                Expression::read(node, &replied.with(matched))
            })?,
            found: found.map(Expression::without_first),
            pages: Pages::read(node, &replied)?,
            output: Output::read(node, &scope.with(matched))?.or(output),
        })
    }

    /// Whether it asks by something that only a pending reply gives, such as the service's own id.
    pub(super) fn needs_pending(&self) -> bool {
        self.call.reads("pending")
    }

    pub(super) fn can_be_absent(&self) -> bool {
        self.absent.is_some()
    }

    /// Whether it would take an action for absent from a list, with no way to know that the list has ended.
    pub(super) fn may_miss_pages(&self) -> bool {
        let Some(absent) = &self.absent else {
            return false;
        };
        matches!(self.pages, Pages::Undeclared)
            && (self.found.is_some() || absent.searches_a_list())
    }

    /// An error means that it cannot tell.
    pub(super) async fn run(&self, values: &Values, args: &Value) -> Result<Found<Value>, String> {
        let first = self.call.render(values, args)?;
        let mut page = first.clone();
        // A refused item may be an earlier try's, so it counts only if no other item matches.
        let mut refusal = None;
        let mut may_have_missed = false;
        for number in 1..=MAX_PAGES {
            let reply = self.call.ask(&page, values).await?;
            if reply.task.is_some() {
                return match page {
                    Payload::Task { .. } => Ok(Found::Pending),
                    _ => Err("the look-up's own task did not end in time".to_owned()),
                };
            }
            let replied = reply.beside(values);
            match self.search_page(&reply, &replied)? {
                Some(found @ Found::Refused(_)) if self.found.is_some() => refusal = Some(found),
                Some(found) => return Ok(found),
                None => {}
            }
            may_have_missed |= self.may_have_missed(&reply);
            let Some(step) = self.next_step(&reply, &replied)? else {
                if may_have_missed {
                    return Err(ODD_VALUE.to_owned());
                }
                let Some(refusal) = refusal else {
                    self.prove_absent(&reply, &replied, number)?;
                    return Ok(Found::Absent);
                };
                self.check_last_page(&reply, &replied)?;
                return Ok(refusal);
            };
            let next = match step {
                Step::Query(query) => {
                    let query = query.render(&replied, Format::Text)?;
                    first.with_query(&query.ok_or("`next` gives no query")?)
                }
                Step::Url(url) => {
                    let link = template::store(&url.pieces(&replied)?);
                    let link = template::resolve(&link, &|name| self.call.variables.kept(name))?;
                    self.call.follow(&page, &link)?
                }
            };
            if next == page {
                return Err("`next` gives the same page again".to_owned());
            }
            page = next;
        }
        Err(format!("the list has more than {MAX_PAGES} pages"))
    }

    fn may_have_missed(&self, reply: &Reply) -> bool {
        let searches = || self.found.iter().chain(&self.absent);
        let is_named = |field: &str| searches().any(|code| code.names_field(field));
        match &reply.body {
            Body::Json(body) if searches().any(|code| code.reads("body")) => {
                may_hide_a_match(body, &is_named)
            }
            _ => false,
        }
    }

    /// `None` if this page does not hold the action.
    fn search_page(&self, reply: &Reply, replied: &Values) -> Result<Option<Found<Value>>, String> {
        let Some(found) = &self.found else {
            return self.judge(reply, replied);
        };
        if !reply.is_success() {
            return Ok(None);
        }
        // A list that is missing is not an empty one.
        if !matches!(reply.body, Body::Json(_)) || !found.finds_lists("body", replied) {
            return Err(format!(
                "status {}: the reply lacks the list that `found` reads",
                reply.status
            ));
        }
        let items = match found.value_leniently(replied)? {
            Value::Array(items) => items,
            item => vec![item],
        };
        let mut refusal = None;
        for item in items {
            if matches!(item, Value::Null | Value::Bool(false)) {
                continue;
            }
            // The item stands for the body from here on, so nothing of the list's other items is stored.
            let values = replied.with("match", &item);
            let item_reply = Reply {
                headers: reply.headers.clone(),
                unsure: reply.unsure.clone(),
                ..Reply::new(reply.status, Body::Json(item))
            };
            match self.judge(&item_reply, &values)? {
                Some(found @ Found::Refused(_)) => refusal = Some(found),
                Some(found) => return Ok(Some(found)),
                None => return Err("an item matches, but no condition holds for it".to_owned()),
            }
        }
        Ok(refusal)
    }

    fn judge(&self, reply: &Reply, values: &Values) -> Result<Option<Found<Value>>, String> {
        let variables = &self.call.variables;
        let judgement = self.conditions.judge(|when| when.holds(values));
        let is_blanket = |when| holds_for_any_error(when, values);
        if !reply.is_success() && judgement.by.is_some_and(is_blanket) {
            return Ok(None);
        }
        match judgement.end {
            None => Ok(None),
            Some(AttemptEnd::Done) => {
                let data = self.output.of(reply, values, variables).unwrap_or_default();
                Ok(Some(Found::Done(variables.redact_json(&data))))
            }
            Some(AttemptEnd::Refused) => {
                Ok(Some(Found::Refused(self.output.explain(reply, variables))))
            }
            Some(AttemptEnd::Pending) => Ok(Some(Found::Pending)),
            Some(_) => Err("both `done_when` and `refused_when` hold".to_owned()),
        }
    }

    /// `None` on the last page, where many services leave out their cursor.
    fn next_step(&self, reply: &Reply, replied: &Values) -> Result<Option<&Step>, String> {
        let Pages::Next { when, step } = &self.pages else {
            return Ok(None);
        };
        let goes_on = match reply.body {
            _ if !reply.is_success() => false,
            Body::Json(_) => when.holds_leniently(replied)?,
            _ => when.holds(replied)?,
        };
        Ok(goes_on.then_some(step))
    }

    /// `reply` is page `number`, which is the last, and no page held the action.
    fn prove_absent(&self, reply: &Reply, replied: &Values, number: usize) -> Result<(), String> {
        let Some(absent) = self.absent.as_ref().filter(|_| self.is_absent(replied)) else {
            return Err(self.unclear(reply));
        };
        let is_proof = match reply.status {
            200..300 => {
                self.check_last_page(reply, replied)?;
                self.check_body_is_an_answer(absent, reply, replied)?;
                let is_list = self.may_miss_pages() || absent.reads_a_list("body", replied);
                if is_list && matches!(self.pages, Pages::Undeclared) {
                    return Err(NEEDS_NEXT.to_owned());
                }
                // A body that reports a failure proves nothing, unless the condition rests on that report.
                let rest = reply.without_failure();
                !rest.is_some_and(|rest| self.is_absent(&replied.with("body", rest)))
            }
            _ if number > 1 => false,
            404 | 410 => self.is_absent_by_status(absent, replied),
            // These mostly mean that the look-up itself is wrong, so the condition must single them out.
            400 | 422 => {
                self.is_absent_by_status(absent, replied)
                    && !holds_for_any_error(absent, &replied.with("match", true))
            }
            _ => false,
        };
        if is_proof {
            Ok(())
        } else {
            Err(self.unclear(reply))
        }
    }

    /// An error has no match either, so with `found` the condition must hold by the status alone.
    fn is_absent_by_status(&self, absent: &Expression, replied: &Values) -> bool {
        self.found.is_none()
            || (absent.reads("status") && absent.holds(&replied.with("match", true)) == Ok(true))
    }

    /// A maintenance page and a null lack the action too. They count only if the condition singles them out.
    fn check_body_is_an_answer(
        &self,
        absent: &Expression,
        reply: &Reply,
        replied: &Values,
    ) -> Result<(), String> {
        if matches!(reply.body, Body::Json(_)) {
            if absent.takes_null_for_empty("body", replied) {
                let fault = "all that it reads is null. If that means absent, write `is none`";
                return Err(absent.fault(fault));
            }
            return Ok(());
        }
        let holds_for = |body: Value| self.is_absent(&replied.with("body", body));
        let holds_for_others = holds_for(json!("?")) || holds_for(json!([]));
        if reply.status != 204 && holds_for_others {
            return Err(absent.fault("the reply is not JSON, and this does not name its text"));
        }
        Ok(())
    }

    /// An error if anything shows that the list goes on after this reply.
    fn check_last_page(&self, reply: &Reply, replied: &Values) -> Result<(), String> {
        // 202 and 206 say that the answer is not ready, or not whole.
        if !reply.is_success() || matches!(reply.status, 202 | 206) {
            return Err(self.unclear(reply));
        }
        let paging = match &reply.body {
            _ if reply.links_on() => Paging::More,
            Body::Json(body) => signs::paging(body),
            _ => Paging::Silent,
        };
        let fault = match (&self.pages, paging) {
            (Pages::Next { .. }, Paging::More) => MISSES_NEXT,
            // The condition found nothing where it looked, while another field leads on.
            (Pages::Next { when, .. }, Paging::Cursor | Paging::Next)
                if when.reads_a_missing_value("body", replied) =>
            {
                MISSES_NEXT
            }
            (Pages::Next { when, .. }, Paging::Next) if when.reads_a_null("body", replied) => {
                MISSES_NEXT
            }
            (Pages::Undeclared | Pages::Single, Paging::More | Paging::Next | Paging::Cursor) => {
                "the list has more pages. Give the look-up a `next`"
            }
            _ => return Ok(()),
        };
        Err(fault.to_owned())
    }

    /// Authors write `not match`, `match is none` and `match is undefined`.
    fn is_absent(&self, replied: &Values) -> bool {
        let holds = |values: &Values| {
            self.absent
                .as_ref()
                .is_some_and(|when| when.holds(values) == Ok(true))
        };
        holds(&replied.with("match", ())) || holds(replied)
    }

    /// It leaves the body out, which may list other people's actions.
    fn unclear(&self, reply: &Reply) -> String {
        let why = reply
            .body
            .value()
            .err()
            .unwrap_or_else(|| "no condition settles it".to_owned());
        format!("status {}: {why}", reply.status)
    }
}
