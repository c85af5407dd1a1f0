//! An effect's `budget`, `audit` and `reference`.

use onceward::budget::{Formula, MAX_AMOUNT, Over, Period};
use onceward::{Budget, StepError, Tool};
use serde_json::Value;

use super::facts::RESULT;
use super::intent::values_of;
use crate::Result;
use crate::config::source::Node;
use crate::config::template::{self, Expression, Scope, Template};

/// Each is checked as it is added, so that a fault has its line. The tool has its gate already.
pub(super) fn add_to(mut tool: Tool, table: &Node<'_>, scope: &Scope) -> Result<Tool> {
    for node in table.items_of("budget")? {
        tool = tool.budget(read(&node, scope)?);
        check(&tool, &node)?;
    }
    for (name, node) in table.fields_of("audit")? {
        Expression::read(&node, &scope.with(&[RESULT]))?;
        let path = node.text()?;
        let path = match path.trim() {
            "user" => "owner",
            other => other,
        };
        tool = tool.audit(name, path);
        check(&tool, &node)?;
    }
    if let Some(node) = table.get("reference") {
        tool = tool.reference(&reference_path(&node, table)?);
        check(&tool, &node)?;
    }
    Ok(tool)
}

/// With no `output`, the result is the reply's body.
fn reference_path(node: &Node<'_>, table: &Node<'_>) -> Result<String> {
    let path = node.text()?;
    match path.trim().strip_prefix("body.") {
        Some(_) if table.get("output").is_some() => Err(node.fault(
            "only the tool's `output` is kept. Write a path into that, such as `result.id`",
        )),
        Some(rest) => Ok(format!("result.{rest}")),
        None => Ok(path.trim().to_owned()),
    }
}

pub(super) fn check(tool: &Tool, node: &Node<'_>) -> Result {
    let own_name = format!("tool `{}`: ", tool.spec().name);
    tool.check()
        .map_err(|fault| node.fault(fault.trim_start_matches(&own_name)))
}

/// What is allowed, but limits less than its author may think.
pub(super) fn warnings(table: &Node<'_>) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    let has_role = table
        .get("approval")
        .is_some_and(|gate| gate.get("role").is_some());
    for node in table.items_of("budget")? {
        if !has_role && node.optional("over", Node::text)?.as_deref() == Some("ask") {
            let fault = "the approval has no `role`, so past the limit the thread's owner approves their own action";
            warnings.push(format!("{}: {fault}", node.place()));
        }
    }
    Ok(warnings)
}

fn read(node: &Node<'_>, scope: &Scope) -> Result<Budget> {
    node.with_keys(&[
        "name",
        "per",
        "amount",
        "limit",
        "period",
        "time_zone",
        "over",
    ])?;
    let limit = number(&node.required("limit")?, scope)?;
    let mut budget = Budget::new(node.required("name")?.name()?, limit);
    if let Some(amount) = node.get("amount") {
        budget = budget.amount(number(&amount, scope)?);
    }
    if let Some(per) = node.get("per") {
        budget = budget.per(count_name(&per, scope)?);
    }
    if let Some(period) = node.get("period") {
        let periods = [Period::Hour, Period::Day, Period::Week, Period::Month];
        budget = budget.period(period.one_of(&periods.map(|one| (one.as_str(), one)))?);
    }
    if let Some(zone) = node.get("time_zone") {
        budget = budget.time_zone(&zone.text()?);
    }
    if let Some(over) = node.get("over") {
        budget = budget.over(over.one_of(&[("refuse", Over::Refuse), ("ask", Over::Ask)])?);
    }
    Ok(budget)
}

/// A number, which may come from a variable, or an expression.
fn number(node: &Node<'_>, scope: &Scope) -> Result<Formula> {
    let mut given = node.json()?;
    if let Value::String(source) = &given {
        match source.trim().parse() {
            Ok(number) => given = Value::Number(number),
            Err(_) => return expression(node, scope),
        }
    }
    match given.as_u64() {
        Some(number @ ..=MAX_AMOUNT) => Ok(number.into()),
        _ => Err(node.fault(format!(
            r#"this must be a whole number from 0 to {MAX_AMOUNT}, or an expression such as "args.cents""#
        ))),
    }
}

fn expression(node: &Node<'_>, scope: &Scope) -> Result<Formula> {
    let expression = Expression::read(node, scope)?;
    Ok(Formula::computed(node.written()?, move |action, turn| {
        let values = values_of(action, turn);
        match expression.value(&values) {
            // The library then says that the value is missing.
            Err(_) if expression.value_leniently(&values) == Ok(Value::Null) => Ok(Value::Null),
            value => value.map_err(StepError::refuse),
        }
    }))
}

fn count_name(node: &Node<'_>, scope: &Scope) -> Result<Formula> {
    let per = Template::read_local(node, scope)?;
    let (_, has_tag) = per.start();
    if !has_tag {
        return Err(node.fault(
            r#"this is the same for every action. Write a template such as "{{ args.order_id }}", or remove it"#,
        ));
    }
    let variables = node.file.variables.clone();
    Ok(Formula::computed(node.written()?, move |action, turn| {
        let pieces = per
            .pieces(&values_of(action, turn))
            .map_err(StepError::refuse)?;
        let name = template::resolve(&template::store(&pieces), &|name| variables.kept(name));
        name.map(Value::from).map_err(StepError::refuse)
    }))
}
