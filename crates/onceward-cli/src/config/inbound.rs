//! `[inbound.NAME]`.

use std::sync::Arc;

use onceward::{Catalog, Tool};
use onceward_server::{Hmac, Inbound, InboundMessage, Signature};
use serde_json::Value;

use crate::Result;
use crate::config::source::{Node, Variables, choices};
use crate::config::template::{Expression, Scope, Values};
use crate::config::tools::with_inner;

const KEYS: [&str; 10] = [
    "signature",
    "secret",
    "tools",
    "tenant",
    "idempotency_key",
    "reference",
    "done_when",
    "failed_when",
    "data",
    "reason",
];

/// How to read a body.
struct Reading {
    idempotency_key: Option<Expression>,
    reference: Option<Expression>,
    done_when: Option<Expression>,
    failed_when: Option<Expression>,
    data: Option<Expression>,
    reason: Option<Expression>,
    variables: Arc<Variables>,
}

/// All but its `tools`, which a program may bring: see [`with_kinds`].
pub(super) fn read(name: &str, node: &Node<'_>) -> Result<Inbound> {
    node.with_keys(&KEYS)?.required("tools")?.names()?;
    for (one, other) in [
        ("idempotency_key", "reference"),
        ("done_when", "failed_when"),
    ] {
        if node.get(one).or(node.get(other)).is_none() {
            return Err(node.fault(format!("add `{one}`, `{other}` or both")));
        }
    }
    let scope = Scope::default().with(&["body"]);
    let expression = |key| node.optional(key, |node| Expression::read(node, &scope));
    let reading = Reading {
        idempotency_key: expression("idempotency_key")?,
        reference: expression("reference")?,
        done_when: expression("done_when")?,
        failed_when: expression("failed_when")?,
        data: expression("data")?,
        reason: expression("reason")?,
        variables: node.file.variables.clone(),
    };
    let inbound = Inbound::new(name, signature(node)?, move |body| reading.read(body));
    let tenant = node.optional("tenant", Node::name)?;
    Ok(tenant.into_iter().fold(inbound, Inbound::tenant))
}

fn signature(table: &Node<'_>) -> Result<Signature> {
    let node = table.required("secret")?;
    let mut secrets = Vec::new();
    for item in node.items().unwrap_or_else(|_| vec![node.clone()]) {
        // So that `${OLD_SECRET:-}` can stay in the list between rotations.
        secrets.extend(Some(item.text()?).filter(|secret| !secret.is_empty()));
    }
    let Some((first, others)) = secrets.split_first() else {
        return Err(node.fault("this is empty. Give the secret that the service signs with"));
    };
    let scheme = table.required("signature")?;
    let signature = if scheme.is_table() {
        Signature::hmac(plain_hmac(&scheme)?, first)
    } else {
        scheme.one_of(&[
            ("stripe", Signature::stripe(first)),
            ("standard-webhooks", Signature::standard_webhooks(first)),
        ])?
    };
    Ok(others.iter().fold(signature, Signature::or_secret))
}

fn plain_hmac(node: &Node<'_>) -> Result<Hmac> {
    node.with_keys(&["header", "algorithm", "encoding", "prefix"])?;
    let prefix = node.optional("prefix", Node::text)?.unwrap_or_default();
    let mut hmac = Hmac::in_header(node.required("header")?.text()?).prefix(prefix);
    if let Some(algorithm) = node.get("algorithm") {
        hmac = algorithm.one_of(&[
            ("sha1", hmac.clone().sha1()),
            ("sha256", hmac.clone()),
            ("sha512", hmac.sha512()),
        ])?;
    }
    match node.get("encoding") {
        Some(encoding) => encoding.one_of(&[("hex", hmac.clone()), ("base64", hmac.base64())]),
        None => Ok(hmac),
    }
}

pub(super) fn with_kinds(
    mut inbound: Inbound,
    node: &Node<'_>,
    catalog: &Catalog,
) -> Result<Inbound> {
    for item in node.items_of("tools")? {
        let name = item.name()?;
        let tables = node.file.root().fields_of("tools")?;
        let kind = match tables.iter().find(|(other, _)| *other == name) {
            Some((_, table)) => kind_in_file(&item, table, node)?,
            None => kind_in_program(&item, catalog)?,
        };
        inbound = inbound.kind(kind);
    }
    inbound.check().map_err(|fault| node.fault(fault))?;
    Ok(inbound)
}

fn kind_in_file(item: &Node<'_>, table: &Node<'_>, inbound: &Node<'_>) -> Result<String> {
    let name = item.name()?;
    let kind = table.optional("kind", Node::text)?;
    if kind.is_some_and(|kind| kind != "effect") {
        return Err(item.fault(format!(
            "`{name}` is no single effect. Name those that the service gets"
        )));
    }
    if inbound
        .get("idempotency_key")
        .or(table.get("reference"))
        .is_none()
    {
        let fix = format!(r#"add reference = "result.id", or the like, to [tools.{name}]"#);
        return Err(item.fault(format!("no message could be matched to `{name}`: {fix}")));
    }
    Ok(table.optional("effect_kind", Node::name)?.unwrap_or(name))
}

fn kind_in_program(item: &Node<'_>, catalog: &Catalog) -> Result<String> {
    let name = item.name()?;
    let graphs = catalog.agents().filter_map(|agent| agent.graph.as_ref());
    let mut tools: Vec<&Tool> = catalog.tools().collect();
    let mut known = Vec::new();
    for graph in graphs {
        tools.extend(graph.nodes.iter().flat_map(|node| &node.tools));
        known.extend(graph.effect_kinds.iter().map(String::as_str));
    }
    for tool in tools.into_iter().flat_map(with_inner) {
        match tool.effect_kind() {
            Some(kind) if tool.spec().name == name => return Ok(kind.to_owned()),
            kind => known.extend(kind),
        }
    }
    // Nobody can tell the effects of an agent that builds its graph for each turn.
    let may_be_built = catalog.agents().any(|agent| agent.graph.is_none());
    if may_be_built || known.contains(&name.as_str()) {
        return Ok(name);
    }
    known.sort_unstable();
    known.dedup();
    Err(item.fault(format!(
        "there is no effect `{name}`. {}",
        choices(&name, &known)
    )))
}

impl Reading {
    fn read(&self, body: &Value) -> Result<Option<InboundMessage>, String> {
        let values = Values::default().with("body", body);
        let holds = |when: &Option<Expression>| {
            when.as_ref()
                .map_or(Ok(false), |when| when.holds_leniently(&values))
        };
        let mut message = match (holds(&self.done_when)?, holds(&self.failed_when)?) {
            (false, false) => return Ok(None),
            (true, true) => return Err("both `done_when` and `failed_when` hold".to_owned()),
            (true, false) => {
                let data = value_of(self.data.as_ref(), &values)?;
                InboundMessage::done(self.variables.redact_json(&data))
            }
            (false, true) => match text_of(self.reason.as_ref(), &values) {
                Ok(Some(reason)) => InboundMessage::failed(self.variables.redact(&reason)),
                _ => InboundMessage::failed("the service reported that it failed"),
            },
        };
        if let Some(key) = text_of(self.idempotency_key.as_ref(), &values)? {
            message = message.idempotency_key(key);
        }
        if let Some(reference) = text_of(self.reference.as_ref(), &values)? {
            message = message.reference(reference);
        }
        Ok(Some(message))
    }
}

fn value_of(expression: Option<&Expression>, values: &Values) -> Result<Value, String> {
    expression.map_or(Ok(Value::Null), |found| found.value_leniently(values))
}

fn text_of(expression: Option<&Expression>, values: &Values) -> Result<Option<String>, String> {
    let mut value = value_of(expression, values)?;
    onceward::json::normalize_numbers(&mut value);
    match (value, expression) {
        (Value::String(text), _) => Ok(Some(text).filter(|text| !text.is_empty())),
        (Value::Number(number), _) => Ok(Some(number.to_string())),
        (Value::Null, _) | (_, None) => Ok(None),
        (_, Some(expression)) => Err(expression.fault("it must give a string or a number")),
    }
}
