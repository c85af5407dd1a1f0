//! From one `[tools.NAME]` to a tool.

use std::sync::Arc;
use std::time::Duration;

use onceward::json::Schema;
use onceward::{Approval, Context, OnCancel, StepError, Tool};
use serde_json::{Map, Value, json};

use super::call::{Call, Reader};
use super::client::Purpose;
use super::conditions::Conditions;
use super::effect::{Declared, FileEffect};
use super::facts::{Fact, RESULT};
use super::intent::{Caller, Followed, Intending};
use super::look_up::Search;
use super::mcp::Servers;
use super::output::Output;
use super::reply::REPLY;
use super::{approval, budget, pace};
use crate::Result;
use crate::config::source::{Node, choices};
use crate::config::template::{KEY, Scope, Values};

/// Those of any tool, and then those of effects alone.
pub(super) const KEYS: [&str; 28] = [
    "kind",
    "description",
    "parameters",
    "request",
    "arguments",
    "timeout",
    "output",
    "facts",
    "approval",
    "concurrency",
    "rate",
    "background",
    "key",
    "effect_kind",
    "then",
    "budget",
    "audit",
    "reference",
    "undo",
    "steps",
    "recovery",
    "on_cancel",
    "uuid_v4",
    "done_when",
    "pending_when",
    "refused_when",
    "not_taken_when",
    "unknown_when",
];
const SHARED_KEYS: usize = 11;
pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const KIND_HINT: &str = r#"add kind = "effect", or kind = "repeatable" if it is safe to run twice"#;

pub(super) struct ToolTable<'a> {
    pub(super) name: &'a str,
    /// For an MCP tool that the file does not describe, the place where an agent lists it.
    pub(super) node: &'a Node<'a>,
    pub(super) servers: &'a Servers,
    /// All of the file's, by name.
    pub(super) tables: &'a [(&'a str, Node<'a>)],
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Effect,
    Repeatable,
    Sequence,
}

impl<'a> ToolTable<'a> {
    /// The table that an item of `then` or `steps`, or an `undo`, names.
    pub(super) fn named_by(&self, item: &Node<'_>) -> Result<ToolTable<'a>> {
        let wanted = item.name()?;
        match self.tables.iter().find(|(name, _)| *name == wanted) {
            Some((name, node)) => Ok(Self {
                name,
                node,
                ..*self
            }),
            None => {
                let known: Vec<&str> = self.tables.iter().map(|(name, _)| *name).collect();
                let fix = choices(&wanted, &known);
                Err(item.fault(format!("there is no [tools.{wanted}]. {fix}")))
            }
        }
    }

    /// As [`named_by`](Self::named_by), for a step or an undo.
    pub(super) fn single_effect(&self, item: &Node<'_>) -> Result<ToolTable<'a>> {
        let table = self.named_by(item)?;
        let name = table.name;
        if table.kind()? != Kind::Effect {
            return Err(item.fault(format!(
                r#"`{name}` must have kind = "effect" to be used here"#
            )));
        }
        if table.node.get("then").is_some() {
            let fault =
                "has a `then`, which would not run here. Move that to the sequence, or remove it";
            return Err(item.fault(format!("`{name}` {fault}")));
        }
        Ok(table)
    }

    fn is_mcp(&self) -> bool {
        self.name.contains('.')
    }

    /// Its description and parameters: the file's, or else its MCP server's.
    pub(super) async fn describe(&self, connects: bool) -> Result<(String, Value)> {
        let description = self.node.optional("description", Node::text)?;
        let parameters = self.node.optional("parameters", read_parameters)?;
        if !self.is_mcp() {
            let none = json!({"type": "object", "properties": {}, "additionalProperties": false});
            return Ok((
                self.node.required("description")?.text()?,
                parameters.unwrap_or(none),
            ));
        }
        let (server, tool) = self.servers.find(self.name, self.node)?;
        let listed = if connects && (description.is_none() || parameters.is_none()) {
            server.describe(tool, self.node).await?
        } else {
            (String::new(), json!({"type": "object"}))
        };
        Ok((
            description.unwrap_or(listed.0),
            parameters.unwrap_or(listed.1),
        ))
    }

    /// The tool, and what its follow-ups may read.
    pub(super) fn offered(
        &self,
        description: &str,
        parameters: Value,
        warnings: &mut Vec<String>,
    ) -> Result<(Tool, Scope)> {
        self.offered_as(self.name, description, parameters, warnings)
    }

    /// As [`offered`](Self::offered), under another name than the table's.
    pub(super) fn offered_as(
        &self,
        name: &str,
        description: &str,
        parameters: Value,
        warnings: &mut Vec<String>,
    ) -> Result<(Tool, Scope)> {
        let place = self
            .node
            .get("parameters")
            .unwrap_or_else(|| self.node.clone());
        let schema = Schema::new(parameters.clone())
            .map_err(|fault| place.fault(format!("this is not a JSON Schema: {fault}")))?;
        let mut scope = Scope::of_tool(parameters);
        let effect = match self.kind()? {
            Kind::Effect => {
                let effect = self.effect(&mut scope, Caller::Outside(schema.clone()), warnings)?;
                Some(Tool::effect(name, description, schema.clone(), effect))
            }
            Kind::Sequence => Some(self.sequence(description, &schema, &mut scope, warnings)?),
            Kind::Repeatable => None,
        };
        if let Some(tool) = effect {
            let tool = self.guarded(tool, &scope, warnings)?;
            return Ok((pace::placed(tool, self.node)?, scope));
        }
        if let Some(node) = KEYS[SHARED_KEYS..]
            .iter()
            .find_map(|key| self.node.get(key))
        {
            return Err(
                node.fault(r#"only an effect has this key. Remove it, or set kind = "effect""#)
            );
        }
        // Its gate comes before it runs, and so before its facts.
        let gate_scope = scope.clone();
        let reader = self.reader()?;
        let facts = Fact::read_all(self.node, reader, &mut scope)?;
        let call = self.call(&scope, Purpose::Read)?;
        let read = Arc::new(Read {
            facts,
            call,
            output: Output::read(self.node, &scope)?,
        });
        let tool = Tool::repeatable(name, description, schema, move |cx| read.clone().run(cx));
        Ok((
            self.gated(tool.timeout(reader.timeout), &gate_scope)?,
            scope,
        ))
    }

    /// `first` is the scope of the tool that it follows or undoes.
    pub(super) fn follow_up(
        &self,
        first: &Scope,
        warnings: &mut Vec<String>,
    ) -> Result<(Tool, Scope)> {
        if self.kind()? != Kind::Effect {
            return Err(self
                .node
                .fault(r#"a tool in a `then` must have kind = "effect""#));
        }
        let mut scope = Scope {
            facts: first.facts.clone(),
            ..Scope::of_tool(first.parameters.clone()).with(&[RESULT])
        };
        let tool = self.inner_effect(&mut scope, Caller::Effect, warnings)?;
        Ok((tool, scope))
    }

    /// An effect that the runtime calls, and no model.
    pub(super) fn inner_effect(
        &self,
        scope: &mut Scope,
        caller: Caller,
        warnings: &mut Vec<String>,
    ) -> Result<Tool> {
        let effect = self.effect(scope, caller, warnings)?;
        let description = self
            .node
            .optional("description", Node::text)?
            .unwrap_or_default();
        let schema =
            Schema::new(json!({"type": "object"})).map_err(|fault| self.node.fault(fault))?;
        let tool = Tool::effect(self.name, &description, schema, effect);
        self.guarded(tool, scope, warnings)
    }

    /// An effect with its undo, its gate, its budgets and its audit values.
    fn guarded(&self, mut effect: Tool, scope: &Scope, warnings: &mut Vec<String>) -> Result<Tool> {
        if let Some(item) = self.node.get("undo") {
            let undo = self.single_effect(&item)?;
            if let Some(further) = undo.node.get("undo") {
                return Err(further.fault("nothing undoes an undo. Remove this"));
            }
            effect = effect.undo(undo.follow_up(scope, warnings)?.0, Followed::of);
        }
        let scope = scope.with(&["key"]);
        warnings.extend(budget::warnings(self.node)?);
        let gate = self.node.get("approval");
        if self.node.get("key").is_none() && gate.is_some_and(|gate| gate.get("editable").is_some())
        {
            let fault = "an edited action has another default key, so a repeat of it is not recognised. Add a `key`";
            warnings.push(format!("{}: {fault}", self.node.place()));
        }
        budget::add_to(self.gated(effect, &scope)?, self.node, &scope)
    }

    fn kind(&self) -> Result<Kind> {
        let kinds = [
            ("effect", Kind::Effect),
            ("repeatable", Kind::Repeatable),
            ("sequence", Kind::Sequence),
        ];
        match self.node.get("kind") {
            Some(kind) => kind.one_of(&kinds),
            None if self.is_mcp() => Ok(Kind::Effect),
            None => Err(self.node.fault(format!("`kind` is missing: {KIND_HINT}"))),
        }
    }

    fn gated(&self, tool: Tool, scope: &Scope) -> Result<Tool> {
        let tool = pace::limited(tool, self.node)?;
        Ok(match self.node.get("approval") {
            Some(node) => tool.approval(approval::read(&node, scope)?),
            // Nobody has said what this MCP tool does, and its server's hints are not to be trusted.
            None if self.node.get("kind").is_none() => tool.approval(Approval::by_owner()),
            None => tool,
        })
    }

    pub(super) fn reader(&self) -> Result<Reader<'_>> {
        let timeout = self
            .node
            .optional("timeout", Node::duration)?
            .unwrap_or(DEFAULT_TIMEOUT);
        Ok(Reader {
            servers: self.servers,
            timeout,
        })
    }

    fn call(&self, scope: &Scope, purpose: Purpose) -> Result<Call> {
        match (
            self.is_mcp(),
            self.node.get("request"),
            self.node.get("arguments"),
        ) {
            (true, Some(request), _) => Err(request.fault(
                "a name with a dot is an MCP server's tool, which has no `request`. Rename it",
            )),
            (true, None, arguments) => self
                .reader()?
                .mcp(self.name, self.node, arguments, scope, purpose),
            (false, _, Some(arguments)) => {
                Err(arguments.fault("only an MCP server's tool has this key"))
            }
            (false, ..) => self
                .reader()?
                .request(&self.node.required("request")?, scope, purpose),
        }
    }

    /// Adds its facts to `scope`.
    fn effect(
        &self,
        scope: &mut Scope,
        caller: Caller,
        warnings: &mut Vec<String>,
    ) -> Result<FileEffect> {
        let node = self.node;
        if let Some(steps) = node.get("steps") {
            return Err(steps.fault(r#"only a sequence has this key. Set kind = "sequence""#));
        }
        let reader = self.reader()?;
        let feeds_effects = matches!(caller, Caller::Sequence(_))
            || node.get("then").is_some()
            || node.get("undo").is_some();
        let intending = Intending::read(node, reader, caller, scope, warnings)?;
        let mut sending = scope.with(&[KEY]);
        if intending.has_key() {
            sending = sending.with(&["key"]);
        }
        let call = self.call(&sending, Purpose::Effect)?;
        let sent = scope.with(&["key", KEY]);
        let output = Output::read(node, &sent)?.strict_if(feeds_effects);
        let mut recovery = node
            .optional("recovery", |node| {
                read_recovery(node, reader, &sent, &output)
            })?
            .unwrap_or_default();
        if recovery.resend_within.is_some() && !call.reads(KEY) && !call.reads("key") {
            let fault = "`resend_within` is set, but the request holds no {{ idempotency_key }}: a resend may repeat it";
            warnings.push(format!("{}: {fault}", node.place()));
        }
        if recovery.settle.is_some() && !recovery.search.as_ref().is_some_and(Search::can_be_absent)
        {
            return Err(node.fault_at("settle", "`settle` needs a look-up with `absent_when`"));
        }
        for fault in weaken_unsafe_recovery(&mut recovery, &call) {
            warnings.push(format!("{}: {fault}", node.place()));
        }
        let conditions = Conditions::read(node, &sent.with(&REPLY))?;
        if conditions.only_done_reads_the_body() {
            let fault = "a 2xx counts as done even where `done_when` is false. Add `refused_when` or `unknown_when`";
            warnings.push(format!("{}: {fault}", node.place()));
        }
        let policies = [("finish", OnCancel::Finish), ("abandon", OnCancel::Abandon)];
        Ok(FileEffect {
            kind: node.optional("effect_kind", Node::name)?,
            conditions,
            timeout: reader.timeout,
            on_cancel: node
                .optional("on_cancel", |node| node.one_of(&policies))?
                .unwrap_or_default(),
            uuid_v4: node.optional("uuid_v4", Node::flag)?.unwrap_or(false),
            intending,
            call,
            output,
            recovery,
        })
    }
}

pub(super) fn read_parameters(node: &Node<'_>) -> Result<Value> {
    node.fields()?;
    let mut schema = node.json()?;
    if schema["type"] != "object" {
        return Err(node.fault(r#"a tool's parameters are a JSON Schema with type = "object""#));
    }
    let composes = [
        "allOf",
        "anyOf",
        "oneOf",
        "$ref",
        "if",
        "patternProperties",
        "additionalProperties",
    ];
    let is_plain = composes.iter().all(|key| schema.get(key).is_none());
    if is_plain && schema.get("properties").is_none() {
        // It takes any arguments, and a template can read none of them by name.
        schema["properties"] = json!({});
    } else if is_plain {
        let known: Vec<&str> = node
            .fields_of("properties")?
            .into_iter()
            .map(|(name, _)| name)
            .collect();
        for item in node.items_of("required")? {
            let name = item.text()?;
            if !known.contains(&name.as_str()) {
                return Err(item.fault(format!(
                    "`{name}` is not in `properties`. {}",
                    choices(&name, &known)
                )));
            }
        }
        // An argument that nobody declared would make the same action look like another.
        schema["additionalProperties"] = false.into();
    }
    Ok(schema)
}

fn read_recovery(
    node: &Node<'_>,
    reader: Reader<'_>,
    scope: &Scope,
    output: &Output,
) -> Result<Declared> {
    node.with_keys(&[
        "resend_within",
        "settle",
        "look_up_first",
        "look_up",
        "not_taken_limit",
        "pending_limit",
    ])?;
    let declared = Declared {
        search: node.optional("look_up", |node| Search::read(node, reader, scope, output))?,
        resend_within: node.optional("resend_within", Node::duration)?,
        settle: node.optional("settle", Node::duration)?,
        look_up_first: node.optional("look_up_first", Node::flag)?.unwrap_or(false),
        not_taken_limit: node.optional("not_taken_limit", Node::duration)?,
        pending_limit: node.optional("pending_limit", Node::duration)?,
    };
    for (key, is_set) in [
        ("settle", declared.settle.is_some()),
        ("look_up_first", declared.look_up_first),
    ] {
        if is_set && declared.search.is_none() {
            return Err(node
                .required(key)?
                .fault("this needs a look-up. Add `look_up` beside it"));
        }
    }
    if declared
        .resend_within
        .is_some_and(|window| window <= reader.timeout)
    {
        return Err(node
            .required("resend_within")?
            .fault("this must be longer than the tool's `timeout`, or no resend fits"));
    }
    Ok(declared)
}

/// Drops a `settle` that would rest on a guess. Each warning names the fix.
fn weaken_unsafe_recovery(recovery: &mut Declared, call: &Call) -> Vec<String> {
    let mut warnings = Vec::new();
    if recovery.search.as_ref().is_some_and(Search::may_miss_pages) {
        let mut warning =
            "the look-up reads one page of a list, which proves nothing absent".to_owned();
        if recovery.settle.take().is_some() {
            warning += ", so `settle` is ignored";
        }
        if recovery.look_up_first {
            warning += ". `look_up_first` then lets nothing be sent";
        }
        warning += ". Give it a `next`, or `single_page = true` if the service always sends the whole list";
        warnings.push(warning);
    }
    if !call.can_be_stopped() && recovery.settle.take().is_some() {
        let warning = "`settle` is ignored: with no /bin/sh, nothing stops a stalled MCP server \
                       if Onceward is killed. Run the server over HTTP";
        warnings.push(warning.to_owned());
    }
    warnings
}

/// A repeatable tool.
struct Read {
    facts: Vec<Fact>,
    call: Call,
    output: Output,
}

impl Read {
    async fn run(self: Arc<Self>, cx: Context) -> Result<Value, StepError> {
        let args = cx.args::<Value>()?;
        let variables = &self.call.variables;
        let values = Values::of_turn(cx.turn()).with("args", &args);
        let facts = Fact::fetch_all(&self.facts, &values, &args, Map::new()).await?;
        let payload = self.call.render(&values.with("facts", &facts), &args)?;
        let reply = self.call.ask(&payload, &values).await?;
        if reply.task.is_some() {
            return Err("the server's task did not end in time".into());
        }
        if !reply.is_success() {
            return Err(self.output.explain(&reply, variables).into());
        }
        Ok(self.output.of(
            &reply,
            &values.with("facts", variables.redact_json(&facts)),
            variables,
        )?)
    }
}
