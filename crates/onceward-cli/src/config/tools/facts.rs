//! Facts: what the author's own system says, whatever the model says.

use onceward::{Context, GivenFact, StepError, json};
use serde_json::{Map, Value};

use super::call::{Call, Reader};
use super::client::Purpose;
use super::output::Output;
use super::reply::{Body, REPLY, Reply};
use crate::Result;
use crate::config::source::Node;
use crate::config::template::{self, Expression, Scope, Template, Values};

/// Where a follow-up's action keeps the result of the effect that it follows.
pub(super) const RESULT: &str = "result";

pub(super) struct Fact {
    name: String,
    call: Call,
    /// In the order in which they are checked.
    requirements: Vec<Requirement>,
    /// What the model is told when the fact fails, unless a requirement has words of its own.
    message: Option<Template>,
    output: Output,
}

struct Requirement {
    that: Expression,
    message: Option<Template>,
}

impl Requirement {
    /// `require` is an expression, or a list of expressions and of tables with `that` and `message`.
    fn read_all(fact: &Node<'_>, scope: &Scope) -> Result<Vec<Self>> {
        let items = match fact.get("require") {
            Some(list) if list.is_list() => list.items()?,
            single => single.into_iter().collect(),
        };
        items.iter().map(|item| Self::read(item, scope)).collect()
    }

    fn read(node: &Node<'_>, scope: &Scope) -> Result<Self> {
        if !node.is_table() {
            return Ok(Self {
                that: Expression::read(node, scope)?,
                message: None,
            });
        }
        node.with_keys(&["that", "message"])?;
        Ok(Self {
            that: Expression::read(&node.required("that")?, scope)?,
            message: node.optional("message", |node| Template::read_local(node, scope))?,
        })
    }

    fn holds(&self, replied: &Values) -> bool {
        let holds = self.that.holds(replied);
        holds
            .inspect_err(|fault| tracing::warn!(fault, "a `require` counts as not met"))
            .unwrap_or(false)
    }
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
            node.with_keys(&["request", "require", "message", "output"])?;
            if name == RESULT {
                return Err(node.fault("this name is kept for follow-ups. Choose another"));
            }
            let call = reader.request(&node.required("request")?, scope, Purpose::Read)?;
            let replied = scope.with(&REPLY);
            facts.push(Self {
                name: name.to_owned(),
                call,
                requirements: Requirement::read_all(&node, &replied)?,
                message: node.optional("message", |node| Template::read_local(node, &replied))?,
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

    /// As [`fetch_all`](Self::fetch_all), from a test case or a recording.
    pub(super) fn given_all(
        facts: &[Self],
        cx: &Context,
        (values, args): (&Values, &Value),
        mut known: Map<String, Value>,
    ) -> Result<Value, StepError> {
        for (index, fact) in facts.iter().enumerate() {
            let values = values.with("facts", &known);
            let request =
                |fact: &Self, args: &Value| fact.call.render(&values.with("args", args), args);
            request(fact, args).map_err(StepError::refuse)?;
            // What was recorded for other arguments serves if those made the same requests.
            let first = if fact.call.reads("facts") { 0 } else { index };
            let is_alike = |other: &Value| {
                let is_same = |fact: &Self| {
                    !fact.call.reads("key") && request(fact, other) == request(fact, args)
                };
                facts[first..=index].iter().all(is_same)
            };
            let given = cx.given_fact(&fact.name, args, &is_alike);
            let mut value = match given.ok_or("this is no test and no replay")?? {
                // The body that `require` reads was not kept.
                GivenFact::Kept(value) if fact.output.picks() => value,
                GivenFact::Kept(body) | GivenFact::Reply(body) => {
                    fact.checked(Reply::new(200, Body::Json(body)), &values)?
                }
            };
            json::normalize_numbers(&mut value);
            known.insert(fact.name.clone(), value);
        }
        Ok(known.into())
    }

    /// An error holds nothing of the reply but what a `message` prints, or a status that shows trouble.
    async fn fetch(&self, values: &Values, args: &Value) -> Result<Value, StepError> {
        let unavailable = |why: String| {
            StepError::from(format!("the fact `{}` cannot be fetched: {why}", self.name))
        };
        let payload = self.call.render(values, args).map_err(StepError::refuse)?;
        let reply = self.call.ask(&payload, values).await.map_err(unavailable)?;
        if reply.task.is_some() {
            return Err(unavailable("its task did not end in time".to_owned()));
        }
        if !reply.is_answer() && reply.status != 403 {
            return Err(unavailable(format!("status {}", reply.status)));
        }
        if reply.is_success() {
            reply.body.value().map_err(unavailable)?;
        }
        self.checked(reply, values)
    }

    fn checked(&self, mut reply: Reply, values: &Values) -> Result<Value, StepError> {
        self.check(&reply, values)?;
        let is_sure = self.output.check_sure(&reply, values);
        is_sure.map_err(StepError::permanent)?;
        reply.remove_unsure();
        self.output
            .pick(&reply, values)
            .map_err(StepError::permanent)
    }

    fn check(&self, reply: &Reply, values: &Values) -> Result<(), StepError> {
        let reads_status = |requirement: &Requirement| requirement.that.reads("status");
        let unmet = if reply.is_success() || self.requirements.iter().any(reads_status) {
            let replied = reply.beside(values);
            let mut requirements = self.requirements.iter();
            match requirements.find(|requirement| !requirement.holds(&replied)) {
                None => return Ok(()),
                unmet => unmet,
            }
        } else {
            // A missing thing reads like one that is someone else's, so nobody can probe for it.
            self.requirements.first()
        };
        let own_message = unmet.and_then(|requirement| requirement.message.as_ref());
        let message = own_message.or(self.message.as_ref());
        let words = message.and_then(|message| self.words(message, reply, values));
        let name = &self.name;
        if !values.has("args") {
            let unmet = || format!("the fact `{name}` does not pass its check");
            return Err(StepError::permanent(words.unwrap_or_else(unmet)));
        }
        let unmet =
            || format!("these arguments do not pass the check `{name}` against the records");
        Err(StepError::refuse(words.unwrap_or_else(unmet)))
    }

    /// `None` if the message reads what the reply lacks.
    fn words(&self, message: &Template, reply: &Reply, values: &Values) -> Option<String> {
        let variables = &self.call.variables;
        let replied = reply.redacted(variables).beside(values);
        let stored = template::store(&message.prose(&replied).ok()?);
        let words = template::resolve(&stored, &|name| variables.kept(name)).ok()?;
        Some(variables.redact(&words))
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
