//! A tool's `approval`. If any of its expressions fails, nothing is sent.

use std::time::Duration;

use onceward::trace::Action;
use onceward::{Approval, StepError, Turn};

use super::intent::values_of;
use crate::Result;
use crate::config::source::{Node, choices};
use crate::config::template::{self, Expression, Scope, Template, Values};

const MAX_MESSAGE_CHARS: usize = 4000;
const MAX_QUORUM: u32 = 100;

struct Gate {
    message: Option<Template>,
    role: Option<String>,
    quorum: Quorum,
    editable: Vec<String>,
    expires: Option<Duration>,
    valid_for: Option<Duration>,
}

enum Quorum {
    Fixed(u32),
    Computed(Expression),
}

pub(super) fn read(node: &Node<'_>, scope: &Scope) -> Result<Approval> {
    node.with_keys(&[
        "message",
        "when",
        "role",
        "quorum",
        "editable",
        "expires",
        "valid_for",
    ])?;
    let role = node.optional("role", Node::name)?;
    let quorum = |node: &Node<'_>| read_quorum(node, scope, role.is_some());
    let gate = Gate {
        message: node.optional("message", |node| Template::read_local(node, scope))?,
        quorum: node.optional("quorum", quorum)?.unwrap_or(Quorum::Fixed(1)),
        role,
        editable: node
            .items_of("editable")?
            .iter()
            .map(|item| editable(item, scope))
            .collect::<Result<_>>()?,
        expires: node.optional("expires", Node::duration)?,
        valid_for: node.optional("valid_for", Node::duration)?,
    };
    let variables = node.file.variables.clone();
    let approval = Approval::choose(move |action, turn| {
        let variable = |name: &str| variables.kept(name).map(|value| variables.redact(&value));
        let chosen = gate.choose(action, turn, &variable);
        chosen.map(Some).map_err(StepError::permanent)
    });
    let Some(when) = node.optional("when", |node| Expression::read(node, scope))? else {
        return Ok(approval);
    };
    Ok(approval.try_when(move |action, turn| {
        let holds = when.holds(&values_of(action, turn));
        holds.map_err(StepError::permanent)
    }))
}

fn read_quorum(node: &Node<'_>, scope: &Scope, has_role: bool) -> Result<Quorum> {
    let is_expression = node.written().is_ok() && node.text()?.trim().parse::<i64>().is_err();
    let quorum = if is_expression {
        Quorum::Computed(Expression::read(node, scope)?)
    } else {
        Quorum::Fixed(node.count()?)
    };
    match quorum {
        Quorum::Fixed(1) => Ok(quorum),
        Quorum::Fixed(people) if people > MAX_QUORUM => {
            Err(node.fault(format!("a quorum is at most {MAX_QUORUM}")))
        }
        _ if has_role => Ok(quorum),
        _ => Err(node.fault("a quorum above 1 needs a `role`, since a thread has one owner")),
    }
}

fn editable(item: &Node<'_>, scope: &Scope) -> Result<String> {
    let (name, properties) = (item.text()?, scope.parameters["properties"].as_object());
    let known: Vec<&String> = properties
        .into_iter()
        .flat_map(|properties| properties.keys())
        .collect();
    if scope.names.contains(&"result") {
        Err(item.fault("a follow-up or an undo has no arguments of its own to edit"))
    } else if known.contains(&&name) {
        Ok(name)
    } else {
        Err(item.fault(format!(
            "`{name}` is not declared in the tool's `parameters`. {}",
            choices(&name, &known)
        )))
    }
}

impl Gate {
    fn choose(
        &self,
        action: &Action,
        turn: &Turn,
        variable: template::Resolve<'_>,
    ) -> Result<Approval, String> {
        let values = values_of(action, turn);
        let approval = self
            .role
            .as_ref()
            .map_or_else(Approval::by_owner, Approval::by);
        let mut approval = approval
            .quorum(self.quorum(&values)?)
            .editable(&self.editable);
        if let Some(message) = &self.message {
            let text = template::resolve(&template::store(&message.prose(&values)?), variable)?;
            let cut = if text.chars().count() > MAX_MESSAGE_CHARS {
                "…"
            } else {
                ""
            };
            approval = approval.message(format!("{text:.MAX_MESSAGE_CHARS$}{cut}"));
        }
        approval = self.expires.into_iter().fold(approval, Approval::expires);
        Ok(self
            .valid_for
            .into_iter()
            .fold(approval, Approval::valid_for))
    }

    fn quorum(&self, values: &Values) -> Result<u32, String> {
        match &self.quorum {
            Quorum::Fixed(people) => Ok(*people),
            Quorum::Computed(expression) => {
                let people = expression
                    .value(values)?
                    .as_u64()
                    .and_then(|people| u32::try_from(people).ok());
                let people = people.filter(|people| (1..=MAX_QUORUM).contains(people));
                people.ok_or_else(|| {
                    expression.fault(&format!(
                        "it must give a whole number from 1 to {MAX_QUORUM}"
                    ))
                })
            }
        }
    }
}
