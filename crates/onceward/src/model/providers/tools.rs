//! Tools as a vendor takes them, and the way back from a call to the tool's own names.

use serde_json::{Value, json};

use super::Api;
use super::prepare::Target;
use super::quirk::Quirk;
use super::schema::{self, Subset};
use crate::model::{ModelRequest, ToolSpec};
use crate::trace::{ToolCall, digest};

const MAX_NAME_BYTES: usize = 64;
const MAX_PLAIN_DESCRIPTION_CHARS: usize = 1024;

pub(super) struct WireTool {
    pub(super) own_name: String,
    pub(super) name: String,
    pub(super) description: String,
    pub(super) schema: Value,
    /// The arguments that go by another name: each one's own, and that on the wire.
    renamed: Vec<(String, String)>,
}

impl WireTool {
    pub(super) fn new(
        target: &Target,
        quirks: &[Quirk],
        request: &ModelRequest,
        tool: &ToolSpec,
    ) -> Self {
        let mut wire = Self {
            own_name: tool.name.clone(),
            name: wire_name(target.api, request, &tool.name),
            description: tool.description.clone(),
            schema: schema::parameters(tool.parameters.as_value()),
            renamed: Vec::new(),
        };
        if wire.description.trim().is_empty() {
            wire.description.clone_from(&tool.name);
        }
        let is_plain = quirks.contains(&Quirk::PlainTools);
        if is_plain {
            Subset::Plain.apply(&mut wire.schema);
            let kept = wire.description.chars().take(MAX_PLAIN_DESCRIPTION_CHARS);
            wire.description = kept.collect();
        } else if target.is_gemini() {
            Subset::Gemini.apply(&mut wire.schema);
        }
        if is_plain || target.is_claude() {
            wire.rename_arguments();
        }
        wire
    }

    /// Stands for a tool that earlier messages call, and that is not on offer now.
    pub(super) fn retired(name: String) -> Self {
        Self {
            own_name: name.clone(),
            name,
            description: "Not available. Do not call it.".into(),
            schema: json!({"type": "object", "properties": {}}),
            renamed: Vec::new(),
        }
    }

    /// Anthropic refuses names such as `filter[id]` and `$top`.
    fn rename_arguments(&mut self) {
        let Some(properties) = self.schema["properties"].as_object_mut() else {
            return;
        };
        let is_odd = |name: &&String| !is_name(&name.replace('.', "_"));
        let odd: Vec<String> = properties.keys().filter(is_odd).cloned().collect();
        for own in odd {
            let mut wire = plain(&own);
            if !is_name(&wire) || properties.contains_key(&wire) {
                wire = with_hash(&wire, &own);
            }
            let property = properties.remove(&own).unwrap_or_default();
            properties.insert(wire.clone(), property);
            self.renamed.push((own, wire));
        }
        if let Some(Value::Array(required)) = self.schema.get_mut("required") {
            for name in required {
                if let Some((_, wire)) = self.renamed.iter().find(|(own, _)| *name == **own) {
                    *name = wire.as_str().into();
                }
            }
        }
    }

    /// Gives a recorded call's arguments their names on the wire.
    pub(super) fn disguise(&self, args: &mut Value) {
        let Some(fields) = args.as_object_mut() else {
            return;
        };
        for (own, wire) in &self.renamed {
            if let Some(value) = fields.remove(own) {
                fields.insert(wire.clone(), value);
            }
        }
    }

    /// Gives a model's call the tool's own names.
    pub(super) fn restore(&self, call: &mut ToolCall) {
        call.tool.clone_from(&self.own_name);
        let Some(fields) = call.args.as_object_mut() else {
            return;
        };
        for (own, wire) in &self.renamed {
            if let Some(value) = fields.remove(wire)
                && fields.insert(own.clone(), value).is_some()
            {
                call.problem = Some(format!("the argument `{wire}` is given twice"));
            }
        }
    }
}

pub(super) fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// A tool's name as vendors accept it: `bank.pay` goes out as `bank_pay`.
pub(super) fn wire_name(api: Api, request: &ModelRequest, name: &str) -> String {
    let fit = |name: &str| {
        let starts_well = name.starts_with(|c: char| !c.is_ascii_digit() && c != '-');
        if api == Api::Gemini && !starts_well {
            return format!("_{}", plain(name));
        }
        plain(name)
    };
    let short = fit(name);
    let is_rival = |other: &str| other != name && fit(other) == short;
    let is_free = short == name || !request.tools.iter().any(|other| is_rival(&other.name));
    if is_name(&short) && is_free {
        return short;
    }
    with_hash(&short, name)
}

fn plain(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

fn with_hash(short: &str, name: &str) -> String {
    let hash = digest::hex(&digest::of_parts(&[name])[..4]);
    format!("{short:.55}_{hash}")
}
