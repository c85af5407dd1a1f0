//! What a reply means for an effect. Whatever says that nothing happened must be proof.

use onceward::trace::AttemptEnd;
use serde_json::json;

use super::reply::{Body, Reply};
use super::signs;
use crate::Result;
use crate::config::source::Node;
use crate::config::template::{Expression, Scope, Values};

/// The `*_when` keys of an effect or a look-up, in the order in which they count.
pub(super) struct Conditions(Vec<(AttemptEnd, Expression)>);

/// What a reply means for its attempt.
pub(super) enum Meaning {
    End(AttemptEnd),
    /// The service may have turned it away as a repeat. Sent again, it would pass once that guard lapses.
    Duplicate,
}

/// What the conditions say of one reply.
pub(super) struct Judgement<'a> {
    pub(super) end: Option<AttemptEnd>,
    /// The condition that names `end`.
    pub(super) by: Option<&'a Expression>,
    /// The ends whose conditions cannot be evaluated.
    undecided: Vec<AttemptEnd>,
}

/// Whether a condition holds even for a gateway's timeout, as `status != 200` and `not body.id` do. Such a
/// condition says only that the reply is no success.
pub(super) fn holds_for_any_error(condition: &Expression, values: &Values) -> bool {
    let timeout = Reply::new(504, Body::Json(json!({})));
    condition.holds_leniently(&timeout.beside(values)) == Ok(true)
}

fn holds_for(condition: &Expression, reply: &Reply, replied: &Values) -> Result<bool, String> {
    match reply.body {
        Body::Json(_) => condition.holds_leniently(replied),
        _ => condition.holds(replied),
    }
}

fn end_by_status(status: u16) -> AttemptEnd {
    match status {
        202 => AttemptEnd::Pending,
        200..300 => AttemptEnd::Done,
        400 | 402 | 403 | 404 | 422 => AttemptEnd::Refused,
        401 | 429 => AttemptEnd::NotTaken,
        _ => AttemptEnd::Unknown,
    }
}

impl Conditions {
    pub(super) fn read(table: &Node<'_>, scope: &Scope) -> Result<Self> {
        let mut conditions = Vec::new();
        for (end, key) in [
            (AttemptEnd::Unknown, "unknown_when"),
            (AttemptEnd::Pending, "pending_when"),
            (AttemptEnd::NotTaken, "not_taken_when"),
            (AttemptEnd::Refused, "refused_when"),
            (AttemptEnd::Done, "done_when"),
        ] {
            if let Some(node) = table.get(key) {
                conditions.push((end, Expression::read(&node, scope)?));
            }
        }
        Ok(Self(conditions))
    }

    /// Whether `done_when` reads the body with nothing to catch a reply that fails it.
    pub(super) fn only_done_reads_the_body(&self) -> bool {
        let reads_body = |end| {
            self.0
                .iter()
                .any(|(other, when)| *other == end && when.reads("body"))
        };
        reads_body(AttemptEnd::Done)
            && !reads_body(AttemptEnd::Refused)
            && !reads_body(AttemptEnd::Unknown)
    }

    pub(super) fn judge(
        &self,
        holds: impl Fn(&Expression) -> Result<bool, String>,
    ) -> Judgement<'_> {
        let mut judgement = Judgement {
            end: None,
            by: None,
            undecided: Vec::new(),
        };
        for (end, condition) in &self.0 {
            match (holds(condition), judgement.end) {
                (Err(_), _) => judgement.undecided.push(*end),
                (Ok(true), None) => {
                    judgement.end = Some(*end);
                    judgement.by = Some(condition);
                }
                (Ok(true), Some(AttemptEnd::NotTaken | AttemptEnd::Refused))
                    if *end == AttemptEnd::Done =>
                {
                    judgement.end = Some(AttemptEnd::Unknown);
                    judgement.by = None;
                }
                (Ok(_), _) => {}
            }
        }
        judgement
    }

    /// How an attempt with this reply ended.
    pub(super) fn classify(&self, reply: &Reply, values: &Values) -> Meaning {
        let replied = reply.beside(values);
        let judgement = self.judge(|when| holds_for(when, reply, &replied));
        let end = judgement.end.unwrap_or(end_by_status(reply.status));
        let stands = match end {
            AttemptEnd::Done if judgement.proves_done(reply, values) => true,
            AttemptEnd::Done if reply.reports_failure() && reply.speaks_of_reuse() => {
                return Meaning::Duplicate;
            }
            AttemptEnd::Done => false,
            AttemptEnd::Refused if judgement.overlooks_reuse(reply, values) => {
                return Meaning::Duplicate;
            }
            AttemptEnd::Refused => judgement.proves_nothing_happened(reply, values),
            AttemptEnd::NotTaken if judgement.by.is_some() => {
                judgement.proves_nothing_happened(reply, values)
            }
            _ => true,
        };
        Meaning::End(if stands { end } else { AttemptEnd::Unknown })
    }
}

impl Judgement<'_> {
    /// Whether a condition for one of these ends might have held, had the body been readable. Where the
    /// body was read, any condition that fails on it shows that it is not as expected.
    fn may_be(&self, ends: &[AttemptEnd], reply: &Reply) -> bool {
        let is_json = matches!(reply.body, Body::Json(_));
        self.undecided
            .iter()
            .any(|end| is_json || ends.contains(end))
    }

    fn proves_done(&self, reply: &Reply, values: &Values) -> bool {
        if let Some(condition) = self.by {
            return reply.is_success() || !holds_for_any_error(condition, values);
        }
        let others = [
            AttemptEnd::Refused,
            AttemptEnd::NotTaken,
            AttemptEnd::Pending,
        ];
        !self.may_be(&others, reply) && !reply.reports_failure()
    }

    fn proves_nothing_happened(&self, reply: &Reply, values: &Values) -> bool {
        let Some(condition) = self.by else {
            return !self.may_be(&[AttemptEnd::Unknown], reply);
        };
        if self.undecided.contains(&AttemptEnd::Unknown) {
            return false;
        }
        end_by_status(reply.status) != AttemptEnd::Unknown
            || !holds_for_any_error(condition, values)
    }

    /// Whether the reply may say that an earlier request did it, and no condition refused it for that.
    fn overlooks_reuse(&self, reply: &Reply, values: &Values) -> bool {
        let Ok(body) = reply.body.value() else {
            return (400..500).contains(&reply.status) || reply.speaks_of_reuse();
        };
        if reply.unsure.contains("body") && (400..500).contains(&reply.status) {
            return true;
        }
        let Some(rest) = signs::without_reuse(&body, reply.is_success()) else {
            return false;
        };
        let replied = reply.beside(values).with("body", rest);
        self.by
            .is_none_or(|condition| holds_for(condition, reply, &replied) == Ok(true))
    }
}
