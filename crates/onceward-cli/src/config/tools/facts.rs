//! Facts: what the author's own system says, whatever the model says.

use onceward::{StepError, json};
use serde_json::{Map, Value};

use super::call::{Call, Reader};
use super::client::Purpose;
use super::reply::{Output, Reply};
use crate::Result;
use crate::config::source::Node;
use crate::config::template::{Expression, Scope, Values};

/// Where a follow-up's action keeps the result of the effect that it follows.
pub(super) const RESULT: &str = "result";

pub(super) struct Fact {
    name: String,
    call: Call,
    require: Option<Expression>,
    output: Output,
}

impl Fact {
    /// Reads a tool's facts, and adds them to `scope`. Each can read those above it.
    pub(super) fn read_all(
        tool: &Node<'_>,
        reader: Reader<'_>,
        scope: &mut Scope,
    ) -> Result<Vec<Self>> {
        let mut facts = Vec::new();
        for (name, node) in tool.fields_of("facts")? {
            node.with_keys(&["request", "require", "output"])?;
            if name == RESULT {
                return Err(node.fault("this name is kept for follow-ups. Choose another"));
            }
            let call = reader.request(&node.required("request")?, scope, Purpose::Read)?;
            let replied = scope.with(&["status", "body"]);
            let require = node.optional("require", |node| Expression::read(node, &replied))?;
            facts.push(Self {
                name: name.to_owned(),
                call,
                require,
                output: Output::read(&node, scope)?,
            });
            scope.facts.push(name.to_owned());
        }
        Ok(facts)
    }

    /// Adds each fact to `known`, with any secret that a service echoed still in it.
    pub(super) async fn fetch_all(
        facts: &[Self],
        values: &Values,
        args: &Value,
        mut known: Map<String, Value>,
    ) -> Result<Value, StepError> {
        for fact in facts {
            let mut value = fact.fetch(&values.with("facts", &known), args).await?;
            json::normalize_numbers(&mut value);
            known.insert(fact.name.clone(), value);
        }
        Ok(known.into())
    }

    /// No error holds anything of the reply but a status that says that the service is in trouble.
    async fn fetch(&self, values: &Values, args: &Value) -> Result<Value, StepError> {
        let unavailable = |why: String| {
            StepError::from(format!("the fact `{}` cannot be fetched: {why}", self.name))
        };
        let payload = self.call.render(values, args).map_err(StepError::refuse)?;
        let reply = self.call.ask(&payload).await.map_err(unavailable)?;
        if !reply.is_answer() && reply.status != 403 {
            return Err(unavailable(format!("status {}", reply.status)));
        }
        if reply.is_success() {
            reply.body.value().map_err(unavailable)?;
        }
        if !self.is_met(&reply, values) {
            if !values.has("args") {
                let unmet = format!("the fact `{}` does not pass its check", self.name);
                return Err(StepError::permanent(unmet));
            }
            // The same words whether the thing is missing, someone else's or different.
            return Err(StepError::refuse(format!(
                "these arguments do not pass the check `{}` against the records",
                self.name
            )));
        }
        self.output
            .pick(&reply, values)
            .map_err(StepError::permanent)
    }

    fn is_met(&self, reply: &Reply, values: &Values) -> bool {
        match &self.require {
            Some(require) if reply.is_success() || require.reads("status") => {
                let holds = require.holds(&reply.beside(values));
                holds
                    .inspect_err(|fault| tracing::warn!(fault, "a `require` counts as not met"))
                    .unwrap_or(false)
            }
            _ => reply.is_success(),
        }
    }
}

/// The facts with null in the place of each float that is too large to be exact.
pub(super) fn only_exact(facts: &Value) -> Value {
    match facts {
        Value::Array(items) => items.iter().map(only_exact).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| (name.clone(), only_exact(field)))
            .collect(),
        Value::Number(_) if json::check_exact(facts).is_err() => Value::Null,
        _ => facts.clone(),
    }
}
