//! A request in the one shape that every API accepts: the user and the assistant take turns, the
//! user is first and last, no text is empty, and results come first in the user's message.

use std::collections::{BTreeSet, HashSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::host::Wrapping;
use super::omit::Omissions;
use super::quirk::Quirk;
use super::reply::Kept;
use super::schema::{self, Subset};
use super::tools::{WireTool, is_name, wire_name};
use super::{Api, Host};
use crate::model::messages::paragraphs;
use crate::model::{AssistantMessage, CallResult, Image, Message, ModelRequest};
use crate::trace::{CallId, ModelOutput, Native, ToolCall};

/// Stands where an API needs a message from the user. It must not read as consent.
pub(super) const SILENCE: &str = "(No new message from the user.)";

/// The model that a request goes to.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) api: Api,
    pub(super) name: String,
    /// The API and its host: two vendors that speak one API refuse each other's reasoning.
    origin: String,
    /// It is the vendor's own host, and no compatible server.
    pub(super) official: bool,
    pub(super) host: Option<Host>,
    pub(super) wrapping: Wrapping,
    /// Requests mark what the vendor should cache, where it caches only what is marked.
    pub(super) caches: bool,
    pub(super) stream: bool,
    pub(super) max_output_tokens: Option<u32>,
}

impl Target {
    pub(super) fn new(api: Api, name: &str, host: &str) -> Self {
        let official = api.adapter().base_url.split('/').nth(2) == Some(host);
        let origin = format!("{api}@{host}");
        Self {
            api,
            name: name.into(),
            origin,
            official,
            host: None,
            wrapping: Wrapping::None,
            caches: false,
            stream: true,
            max_output_tokens: None,
        }
    }

    /// Claude has its own rules through any gateway.
    pub(super) fn is_claude(&self) -> bool {
        self.api == Api::Anthropic || self.name.contains("claude")
    }

    pub(super) fn is_gemini(&self) -> bool {
        self.api == Api::Gemini || self.name.contains("gemini")
    }

    pub(super) fn keep(&self, kept: Kept) -> Option<Native> {
        (kept != Kept::default()).then(|| Native {
            api: self.origin.clone(),
            items: json!(kept),
        })
    }

    fn kept(&self, message: &AssistantMessage) -> Option<Kept> {
        Kept::deserialize(self.native(message)?).ok()
    }

    /// What was left out of the request that this message answered.
    pub(super) fn omissions(&self, message: &AssistantMessage) -> Option<Omissions> {
        Omissions::deserialize(self.native(message)?.get("omitted")?).ok()
    }

    fn native<'a>(&self, message: &'a AssistantMessage) -> Option<&'a Value> {
        let native = message.output().native.as_ref()?;
        (native.api == self.origin).then_some(&native.items)
    }
}

pub(super) struct Prepared<'a> {
    pub(super) target: &'a Target,
    pub(super) quirks: &'a [Quirk],
    pub(super) request: &'a ModelRequest,
    pub(super) system: Option<String>,
    pub(super) max_output_tokens: Option<u32>,
    /// The output schema, if it may go in the API's own field.
    pub(super) output_schema: Option<Value>,
    offered: Vec<WireTool>,
}

pub(super) enum Part<'a> {
    Text(&'a str),
    Image(&'a Image),
}

/// The user's side: results, and then what was said.
#[derive(Default)]
pub(super) struct Heard<'a> {
    pub(super) results: Vec<Call<'a>>,
    pub(super) parts: Vec<Part<'a>>,
}

/// The assistant's side.
pub(super) struct Said<'a> {
    pub(super) text: Option<&'a str>,
    pub(super) calls: Vec<Call<'a>>,
    /// The API's own items. If there are any, they hold the text and one item for each call.
    pub(super) items: Vec<Value>,
}

pub(super) enum Side<'a> {
    User(Heard<'a>),
    Assistant(Said<'a>),
}

#[derive(Clone)]
pub(super) struct Call<'a> {
    pub(super) id: String,
    /// The id is the one that the API gave it.
    pub(super) has_own_id: bool,
    pub(super) tool: String,
    /// Always an object, even where the model wrote something else.
    pub(super) args: Value,
    pub(super) result: &'a CallResult,
}

impl Call<'_> {
    /// For an API that has no flag for errors.
    pub(super) fn result_text(&self) -> String {
        format!(
            "{}{}",
            if self.result.is_error { "Error: " } else { "" },
            self.result.text
        )
    }
}

/// The text in an API's kept items, and the id of each call in them.
pub(super) type Outline = fn(&[Value]) -> (String, Vec<Option<&str>>);

impl<'a> Prepared<'a> {
    pub(super) fn new(target: &'a Target, quirks: &'a [Quirk], request: &'a ModelRequest) -> Self {
        let mut system = request.system.clone();
        let schema = request
            .output_schema
            .as_ref()
            .map(crate::json::Schema::as_value);
        if let Some(schema) = schema {
            // No API enforces all of JSON Schema, and some servers never show the schema to the model.
            let ask = format!(
                "Give your final answer as JSON alone, which fits this JSON Schema:\n{schema}"
            );
            system = paragraphs(&system, &ask);
        }
        // A local server's grammar for the answer would rule out tool calls.
        let native = (target.official || request.tools.is_empty())
            && !quirks.contains(&Quirk::NoOutputSchema);
        let mut output_schema = schema.filter(|_| native).map(schema::portable);
        if let Some(schema) = output_schema.as_mut().filter(|_| target.is_gemini()) {
            Subset::Gemini.apply(schema);
        }
        let offered = request.tools.iter();
        let offered = offered.map(|tool| WireTool::new(target, quirks, request, tool));
        Self {
            offered: offered.collect(),
            target,
            quirks,
            request,
            system: Some(system).filter(|system| !system.trim().is_empty()),
            max_output_tokens: request
                .max_output_tokens
                .into_iter()
                .chain(target.max_output_tokens)
                .min(),
            output_schema,
        }
    }

    /// Each tool's name, description and schema, with the schema under this key.
    pub(super) fn tools(&self, schema_key: &str) -> Option<Vec<Value>> {
        let retired = self.retired_tools();
        let tools = self.offered.iter().chain(&retired).map(|tool| {
            json!({"name": tool.name, "description": tool.description, schema_key: tool.schema})
        });
        Some(tools.collect::<Vec<_>>()).filter(|tools| !tools.is_empty())
    }

    /// Earlier messages may call tools that are not on offer: another agent's, or the made-up call that
    /// tells of a background action. Claude's hosts refuse such calls in a request that has no tools.
    fn retired_tools(&self) -> Vec<WireTool> {
        let needs_some = self.target.api == Api::Anthropic && self.offered.is_empty();
        if !needs_some && !self.quirks.contains(&Quirk::RetiredTools) {
            return Vec::new();
        }
        let calls = self
            .request
            .assistant_messages()
            .flat_map(|message| &message.output().calls);
        let mut names: BTreeSet<String> = calls.map(|call| self.on_wire(call).0).collect();
        names.retain(|name| self.offered.iter().all(|tool| tool.name != *name));
        names.into_iter().map(WireTool::retired).collect()
    }

    /// A recorded call's tool and arguments, by their names on the wire.
    fn on_wire(&self, call: &ToolCall) -> (String, Value) {
        let mut args = if call.args.is_object() {
            call.args.clone()
        } else {
            json!({})
        };
        if let Some(tool) = self.offered.iter().find(|tool| tool.own_name == call.tool) {
            tool.disguise(&mut args);
            return (tool.name.clone(), args);
        }
        if call.problem.is_some() && !is_name(&call.tool) {
            return ("invalid_tool_name".into(), args);
        }
        (wire_name(self.target.api, self.request, &call.tool), args)
    }

    /// Gives the calls of a reply the names that their tools have here.
    pub(super) fn restore_names(&self, output: &mut ModelOutput) {
        for call in &mut output.calls {
            if let Some(tool) = self.offered.iter().find(|tool| tool.name == call.tool) {
                tool.restore(call);
            }
        }
    }

    pub(super) fn marks_cache(&self) -> bool {
        self.target.caches && !self.quirks.contains(&Quirk::NoCacheMarks)
    }

    pub(super) fn sides(&self, outline: Outline) -> Vec<Side<'a>> {
        let mut kept = self.kept_items().into_iter();
        let mut sides = Vec::new();
        let mut heard = Heard::default();
        let mut ids = HashSet::new();
        for message in &self.request.messages {
            match message {
                Message::User(user) => {
                    heard.parts.extend(user.images.iter().map(Part::Image));
                    heard.parts.extend(spoken(&user.text).map(Part::Text));
                }
                Message::Note(note) => heard.parts.extend(spoken(note).map(Part::Text)),
                Message::Assistant(assistant) => {
                    let said = self.said(
                        assistant,
                        kept.next().unwrap_or_default(),
                        outline,
                        &mut ids,
                    );
                    if said.text.is_some() || !said.calls.is_empty() {
                        let next = Heard {
                            results: said.calls.clone(),
                            parts: Vec::new(),
                        };
                        sides.extend([
                            std::mem::replace(&mut heard, next).into_side(),
                            Side::Assistant(said),
                        ]);
                    }
                }
            }
        }
        sides.push(heard.into_side());
        sides
    }

    /// The items to replay for each assistant message.
    fn kept_items(&self) -> Vec<Vec<Value>> {
        let mut void = self.quirks.contains(&Quirk::NoReasoning);
        let newest_first = self.request.assistant_messages().rev().map(|message| {
            let kept = if void {
                None
            } else {
                self.target.kept(message)
            }
            .unwrap_or_default();
            void |= kept.restarts;
            kept.items
        });
        let mut items: Vec<_> = newest_first.collect();
        items.reverse();
        items
    }

    fn said(
        &self,
        message: &'a AssistantMessage,
        items: Vec<Value>,
        outline: Outline,
        ids: &mut HashSet<String>,
    ) -> Said<'a> {
        let output = message.output();
        let (text, own_ids) = outline(&items);
        // A step may have changed the output before it recorded it, and then the output counts.
        let intact = text == output.text && own_ids.len() == output.calls.len();
        let calls = message.calls().enumerate().map(|(index, (call, result))| {
            let own = own_ids
                .get(index)
                .copied()
                .flatten()
                .filter(|id| intact && is_name(id) && !ids.contains(*id));
            let id = own.map_or_else(|| wire_id(result.call), str::to_owned);
            ids.insert(id.clone());
            let (tool, args) = self.on_wire(call);
            Call {
                id,
                has_own_id: own.is_some(),
                tool,
                args,
                result,
            }
        });
        let calls = calls.collect();
        Said {
            text: spoken(&output.text),
            calls,
            items: if intact { items } else { Vec::new() },
        }
    }
}

impl<'a> Heard<'a> {
    fn into_side(mut self) -> Side<'a> {
        if self.results.is_empty() && self.parts.is_empty() {
            self.parts.push(Part::Text(SILENCE));
        }
        Side::User(self)
    }

    /// The parts as one text, if none is an image.
    pub(super) fn plain_text(&self) -> Option<String> {
        let texts = self.parts.iter().map(|part| {
            if let Part::Text(text) = part {
                Some(*text)
            } else {
                None
            }
        });
        Some(texts.collect::<Option<Vec<_>>>()?.join("\n\n"))
    }
}

fn spoken(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.trim().is_empty())
}

/// Nine letters and digits, which is the narrowest form that a vendor demands.
fn wire_id(call: CallId) -> String {
    let digits = |number: u64, count: u32| {
        (0..count)
            .rev()
            .filter_map(move |place| char::from_digit((number / 36u64.pow(place) % 36) as u32, 36))
    };
    std::iter::once('c')
        .chain(digits(call.seq(), 6))
        .chain(digits(call.index().into(), 2))
        .collect()
}

/// Drops the top-level fields that are null, since some servers refuse them.
pub(super) fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, field| !field.is_null());
    }
    object
}

/// Asks Claude to cache the request up to the last of these blocks.
pub(super) fn mark_cache(blocks: Option<&mut Value>) {
    if let Some(Value::Array(blocks)) = blocks
        && let Some(last) = blocks.last_mut()
    {
        last["cache_control"] = json!({"type": "ephemeral"});
    }
}
