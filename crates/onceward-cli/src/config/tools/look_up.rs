//! Asking a service what became of an action.

use onceward::Found;
use onceward::trace::AttemptEnd;
use serde_json::Value;

use super::call::{Call, Reader};
use super::client::Purpose;
use super::reply::{Body, Conditions, Output, Reply};
use super::tree::{Format, Tree};
use crate::Result;
use crate::config::source::Node;
use crate::config::template::{Expression, Scope, Template, Values};

const MAX_PAGES: usize = 1000;
const KEYS: [&str; 8] = [
    "request",
    "done_when",
    "refused_when",
    "pending_when",
    "absent_when",
    "found",
    "next",
    "output",
];

pub(super) struct Search {
    call: Call,
    conditions: Conditions,
    absent: Option<Expression>,
    found: Option<Expression>,
    next: Option<(Expression, Tree)>,
    output: Output,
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
        let replied = scope.with(&["status", "body"]);
        let found = node.optional("found", |node| Expression::read(node, &replied))?;
        let matched: &[&str] = if found.is_some() { &["match"] } else { &[] };
        let next = |next: &Node<'_>| {
            let query = next.with_keys(&["when", "query"])?.required("query")?;
            query.fields()?;
            let query = Tree::read(&query, &|node| Template::read(node, &replied))?;
            Ok((Expression::read(&next.required("when")?, &replied)?, query))
        };
        Ok(Self {
            call: reader.request(&node.required("request")?, &scope, Purpose::Read)?,
            conditions: Conditions::read(node, &replied.with(matched))?,
            absent: node.optional("absent_when", |node| {
                Expression::read(node, &replied.with(matched))
            })?,
            found,
            next: node.optional("next", next)?,
            output: Output::read(node, &scope.with(matched))?.or(output),
        })
    }

    pub(super) fn can_be_absent(&self) -> bool {
        self.absent.is_some()
    }

    /// An error means that it cannot tell.
    pub(super) async fn run(&self, values: &Values, args: &Value) -> Result<Found<Value>, String> {
        let first = self.call.render(values, args)?;
        let mut page = first.clone();
        for number in 1..=MAX_PAGES {
            let reply = self.call.ask(&page).await?;
            let replied = reply.beside(values);
            if let Some(found) = self.search_page(&reply, &replied)? {
                return Ok(found);
            }
            let Some(query) = self.next_query(&reply, &replied)? else {
                // An error has no match either, so `absent_when` must hold by the status alone.
                let by_status = || {
                    let holds =
                        |when: &Expression| when.holds(&replied.with("match", true)) == Ok(true);
                    self.found.is_none()
                        || self
                            .absent
                            .as_ref()
                            .is_some_and(|when| when.reads("status") && holds(when))
                };
                let ends_list =
                    reply.is_success() || (number == 1 && reply.is_answer() && by_status());
                return if ends_list && self.is_absent(&replied) {
                    Ok(Found::Absent)
                } else {
                    Err(self.unclear(&reply))
                };
            };
            let next = first.with_query(&query);
            if next == page {
                return Err("`next` gives the same page again".to_owned());
            }
            page = next;
        }
        Err(format!("the list has more than {MAX_PAGES} pages"))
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
        let item = match found.value_leniently(replied)? {
            Value::Array(items) => items.into_iter().next().unwrap_or_default(),
            item => item,
        };
        if matches!(item, Value::Null | Value::Bool(false)) {
            return Ok(None);
        }
        // The item stands for the body from here on, so nothing of the list's other items is stored.
        let values = replied.with("match", &item);
        let found = self.judge(&Reply::new(reply.status, Body::Json(item)), &values)?;
        found
            .map(Some)
            .ok_or_else(|| "an item matches, but no condition holds for it".to_owned())
    }

    fn judge(&self, reply: &Reply, values: &Values) -> Result<Option<Found<Value>>, String> {
        let variables = &self.call.variables;
        match self.conditions.judge(|when| when.holds(values)).0 {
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

    fn next_query(&self, reply: &Reply, replied: &Values) -> Result<Option<Value>, String> {
        let has_more =
            reply.links_on || matches!(&reply.body, Body::Json(body) if body["has_more"] == true);
        match &self.next {
            Some((when, query)) if reply.is_success() && when.holds(replied)? => {
                query.render(replied, Format::Text)
            }
            None if has_more => {
                Err("the list has more pages. Give the look-up a `next`".to_owned())
            }
            _ => Ok(None),
        }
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
