//! From a `[tools.NAME]` with `kind = "sequence"` to a tool.

use std::sync::Arc;

use onceward::json::Schema;
use onceward::{Context, Sequence, Tool};
use serde_json::Value;

use super::budget;
use super::intent::{Caller, Intending};
use super::table::{ToolTable, read_parameters};
use crate::Result;
use crate::config::source::Node;
use crate::config::template::{RESULTS, Scope};

const KEYS: [&str; 13] = [
    "kind",
    "description",
    "parameters",
    "steps",
    "facts",
    "timeout",
    "key",
    "effect_kind",
    "approval",
    "budget",
    "audit",
    "then",
    "background",
];

impl ToolTable<'_> {
    /// Adds its facts to `scope`.
    pub(super) fn sequence(
        &self,
        description: &str,
        schema: &Schema,
        scope: &mut Scope,
        warnings: &mut Vec<String>,
    ) -> Result<Tool> {
        let node = self.node;
        for (key, value) in node.fields()? {
            if !KEYS.contains(&key) {
                return Err(value.fault("a sequence sends nothing itself. Move this key to a step"));
            }
        }
        let caller = Caller::Outside(schema.clone());
        let intending = Arc::new(Intending::read(
            node,
            self.reader()?,
            caller,
            scope,
            warnings,
        )?);
        let mut sequence = Sequence::new(self.name, description, schema.clone());
        sequence = sequence.intend(move |cx: Context| {
            let intending = intending.clone();
            async move { intending.intend(&cx, None).await }
        });
        if let Some(kind) = node.optional("effect_kind", Node::name)? {
            sequence = sequence.kind(&kind);
        }
        let list = node.required("steps")?;
        let items = list.items()?;
        let mut earlier = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let step = self.single_effect(item)?;
            if index + 1 < items.len() && step.node.get("undo").is_none() {
                let fault = "has no `undo`: if a later step does not happen, it stays done and raises an alarm";
                warnings.push(format!("{}: `{}` {fault}", item.place(), step.name));
            }
            let (tool, later) = step.step(scope, &earlier, warnings)?;
            sequence = sequence.step_of_all(tool, later);
            earlier.push(step.name.to_owned());
        }
        let tool = Tool::from(sequence);
        budget::check(&tool, &list)?;
        Ok(tool)
    }

    /// The tool, and the results that it reads.
    fn step(
        &self,
        sequence: &Scope,
        earlier: &[String],
        warnings: &mut Vec<String>,
    ) -> Result<(Tool, Vec<String>)> {
        let own = self.node.optional("parameters", |node| {
            own_parameters(node, &sequence.parameters)
        })?;
        let parameters = own.as_ref().map_or(&sequence.parameters, Schema::as_value);
        let mut scope = Scope {
            facts: sequence.facts.clone(),
            earlier_steps: earlier.to_vec(),
            ..Scope::of_tool(parameters.clone())
        };
        if !earlier.is_empty() {
            scope = scope.with(&[RESULTS]);
        }
        let tool = self.inner_effect(&mut scope, Caller::Sequence(own), warnings)?;
        Ok((tool, scope.results_read()))
    }
}

fn own_parameters(node: &Node<'_>, of_sequence: &Value) -> Result<Schema> {
    let offered = of_sequence["properties"].as_object();
    for item in node.items_of("required")? {
        let name = item.text()?;
        if offered.is_some_and(|offered| !offered.contains_key(&name)) {
            return Err(item.fault(format!(
                "its sequence has no parameter `{name}` to give it. Add it there"
            )));
        }
    }
    let schema = Schema::new(read_parameters(node)?);
    schema.map_err(|fault| node.fault(format!("this is not a JSON Schema: {fault}")))
}
