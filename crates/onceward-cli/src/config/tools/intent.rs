//! From a call to the action of an effect or a sequence: its key, its facts and its request.

use std::sync::Arc;

use onceward::json::Schema;
use onceward::trace::Action;
use onceward::{Context, Done, Intent, StepError, Turn};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::call::{Call, Payload, Reader};
use super::facts::{Fact, RESULT, only_exact};
use super::former_keys::{
    MAY_MISS_FORMER_KEYS, as_written, former_spellings, may_miss_former_keys,
};
use crate::Result;
use crate::config::source::{Node, Variables};
use crate::config::template::{self, RESULTS, Scope, Template, Values};

/// It leaves room for the kind that a follow-up puts before it.
const MAX_KEY_BYTES: usize = 300;

/// Who calls a tool, and so with what.
pub(super) enum Caller {
    /// A model or an outside caller, with arguments of this schema.
    Outside(Schema),
    /// The effect that it follows or undoes.
    Effect,
    /// A sequence. A step with a schema gets only the arguments that it declares.
    Sequence(Option<Schema>),
}

pub(super) struct Intending {
    caller: Caller,
    key: Option<Template>,
    facts: Vec<Fact>,
    variables: Arc<Variables>,
}

/// What a follow-up or an undo is called with.
#[derive(Serialize, Deserialize)]
pub(crate) struct Followed {
    key: String,
    args: Value,
    facts: Map<String, Value>,
}

impl Followed {
    pub(crate) fn of(done: &Done<'_>) -> Result<Self, StepError> {
        let Action {
            kind,
            key,
            args,
            facts,
            ..
        } = done.action;
        let mut facts = facts.as_object().cloned().unwrap_or_default();
        facts.insert(RESULT.to_owned(), done.data.clone());
        Ok(Self {
            key: format!("{kind}/{key}"),
            args: args.clone(),
            facts,
        })
    }
}

pub(super) fn values_of(action: &Action, turn: &Turn) -> Values {
    Values::of_action(action, turn)
        .with(RESULT, &action.facts[RESULT])
        .with(RESULTS, &action.facts[RESULTS])
}

/// What a step is called with.
#[derive(Deserialize)]
struct OfSequence {
    args: Map<String, Value>,
    facts: Option<Map<String, Value>>,
    results: Option<Value>,
}

/// What a tool has before it fetches its own facts.
struct Given {
    inherited_key: Option<String>,
    args: Value,
    facts: Map<String, Value>,
}

impl Caller {
    fn given(&self, cx: &Context) -> Result<Given, StepError> {
        let (inherited_key, args, facts) = match self {
            Self::Outside(_) => (None, cx.args()?, Map::new()),
            Self::Effect => {
                let Followed { key, args, facts } = cx.args()?;
                (Some(key), args, facts)
            }
            Self::Sequence(schema) => {
                let sequence: OfSequence = cx.args()?;
                let mut facts = sequence.facts.unwrap_or_default();
                if let Some(results) = sequence.results {
                    facts.insert(RESULTS.to_owned(), results);
                }
                (None, declared(sequence.args, schema.as_ref())?, facts)
            }
        };
        Ok(Given {
            inherited_key,
            args,
            facts,
        })
    }
}

fn declared(mut args: Map<String, Value>, schema: Option<&Schema>) -> Result<Value, StepError> {
    let Some(schema) = schema else {
        return Ok(args.into());
    };
    if let Some(properties) = schema.as_value()["properties"].as_object() {
        args.retain(|name, _| properties.contains_key(name));
    }
    let normal = schema.normalize(&args.into());
    normal.map_err(|fault| StepError::refuse(format!("its arguments are not valid: {fault}")))
}

impl Intending {
    /// Reads a table's `key` and `facts`, and adds the facts to `scope`.
    pub(super) fn read(
        node: &Node<'_>,
        reader: Reader<'_>,
        caller: Caller,
        scope: &mut Scope,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let mut fetching = scope.without(RESULTS);
        let is_in_sequence = node.get("steps").is_some() || matches!(caller, Caller::Sequence(_));
        for (name, fact) in node.fields_of("facts")? {
            if name == RESULTS && is_in_sequence {
                return Err(
                    fact.fault("this name is kept for the results of steps. Choose another")
                );
            }
            scope.facts.push(name.to_owned());
        }
        let key = node.optional("key", |key| Template::read_local(key, scope))?;
        let may_miss = |key| may_miss_former_keys(key, &scope.parameters);
        if key.as_ref().is_some_and(may_miss) {
            warnings.push(format!("{}: {MAY_MISS_FORMER_KEYS}", node.place()));
        }
        let is_key_early = match &key {
            Some(key) => !key.reads("facts") && !key.reads(RESULTS),
            None => matches!(caller, Caller::Effect),
        };
        if is_key_early {
            fetching = fetching.with(&["key"]);
        }
        Ok(Self {
            caller,
            key,
            facts: Fact::read_all(node, reader, &mut fetching)?,
            variables: node.file.variables.clone(),
        })
    }

    /// Whether its request can read `key`.
    pub(super) fn has_key(&self) -> bool {
        self.key.is_some() || matches!(self.caller, Caller::Effect)
    }

    /// A sequence has no `call`.
    pub(super) async fn intend(
        &self,
        cx: &Context,
        call: Option<&Call>,
    ) -> Result<Intent<Value>, StepError> {
        let Given {
            inherited_key,
            args,
            facts: known,
        } = self.caller.given(cx)?;
        let values = Values::of_turn(cx.turn())
            .with("args", &args)
            .with(RESULT, known.get(RESULT))
            .with(RESULTS, known.get(RESULTS));
        // A key that reads no fact is known in time for the facts' requests.
        let early_key = self.business_key(&values).ok().flatten();
        let fetching = values.with("key", early_key.or(inherited_key.clone()));
        let fetched = if cx.turn().is_trial() {
            Fact::given_all(&self.facts, cx, (&fetching, &args), known)?
        } else {
            Fact::fetch_all(&self.facts, &fetching, &args, known).await?
        };
        let facts = self.variables.redact_json(&fetched);
        let render = |facts: &Value| -> Result<(Option<String>, Option<Payload>), String> {
            let values = values.with("facts", facts);
            let key = self.business_key(&values)?.or(inherited_key.clone());
            let sending = values.with("key", &key).with_later_key();
            let payload = call.map(|call| call.render(&sending, &args));
            Ok((key, payload.transpose()?))
        };
        let rendered = render(&facts).map_err(|fault| self.stop(&fault))?;
        if facts != fetched && render(&fetched).as_ref() != Ok(&rendered) {
            return Err(StepError::permanent(
                "the request reads a fact that holds a variable's value, which is never stored. Use the variable there",
            ));
        }
        let (key, payload) = rendered;
        let has_facts = facts.as_object().is_some_and(|facts| !facts.is_empty());
        let mut intent = Intent::new(args.clone())
            .facts(has_facts.then_some(facts))
            .payload(payload);
        let Some(key) = key else {
            return Ok(intent);
        };
        if let Some(template) = &self.key {
            let exact = only_exact(&fetched);
            let key_of_exact = || self.business_key(&values.with("facts", &exact));
            if exact != fetched && key_of_exact() != Ok(Some(key.clone())) {
                return Err(self.stop("the key reads a fact that is a float too large to be exact"));
            }
            for former in self.former_keys(template, cx, &values, (&args, &fetched)) {
                intent = intent.former_key(former);
            }
        }
        Ok(intent.key(key))
    }

    fn former_keys(
        &self,
        template: &Template,
        cx: &Context,
        values: &Values,
        (args, facts): (&Value, &Value),
    ) -> Vec<String> {
        let schema = match &self.caller {
            Caller::Outside(schema) => Some(schema),
            Caller::Effect => None,
            Caller::Sequence(schema) => schema.as_ref(),
        };
        let key_of = |args: &Value, facts: &Value| {
            let values = values.with("args", args).with("facts", facts);
            self.business_key(&values).ok().flatten()
        };
        let mut keys = Vec::new();
        for spelling in former_spellings(template.paths(), args, facts, schema) {
            keys.extend(key_of(&spelling["args"], &spelling["facts"]));
        }
        if let Some(written) = as_written(cx.trace(), args, schema) {
            keys.extend(key_of(written, facts));
        }
        keys
    }

    /// No model reads a follow-up's refusal, so its fault fails the thread, where an operator sees it.
    fn stop(&self, fault: &str) -> StepError {
        match self.caller {
            Caller::Effect => StepError::permanent(fault),
            _ => StepError::refuse(fault),
        }
    }

    fn business_key(&self, values: &Values) -> Result<Option<String>, String> {
        let Some(key) = &self.key else {
            return Ok(None);
        };
        let stored = template::store(&key.pieces(values)?);
        let text = template::resolve(&stored, &|name| self.variables.kept(name))?;
        if text.len() > MAX_KEY_BYTES {
            return Err(key.fault(&format!("a key has at most {MAX_KEY_BYTES} bytes")));
        }
        Ok(Some(text))
    }
}
