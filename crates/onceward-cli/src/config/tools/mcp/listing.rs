//! A server's tools. One that is listed oddly does not keep the others from working.

use std::collections::BTreeSet;

use onceward::json::Schema;
use serde_json::{Map, Value, json};

use super::protocol::Peer;

const MAX_PAGES: usize = 1000;
const MAX_TOOLS: usize = 10_000;
/// The keywords whose values are data, and not schemas.
const DATA_KEYWORDS: [&str; 4] = ["const", "default", "enum", "examples"];
/// The keywords whose values hold schemas under names of the author's choice.
const NAMING_KEYWORDS: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];

pub(super) struct ListedTool {
    pub(super) name: String,
    pub(super) description: String,
    /// As the server wrote it.
    pub(super) schema: Value,
    /// In the 2025 protocol, it must be called as a task.
    pub(super) needs_task: bool,
}

pub(super) async fn list_tools(peer: &impl Peer) -> Result<Vec<ListedTool>, String> {
    let mut tools = Vec::new();
    let mut cursors = BTreeSet::new();
    let mut params = json!({});
    while cursors.len() < MAX_PAGES && tools.len() <= MAX_TOOLS {
        let page = peer.ask("tools/list", params).await?.result()?;
        let items = page["tools"].as_array().into_iter().flatten();
        tools.extend(items.filter_map(ListedTool::read));
        // Some servers end with an empty cursor, and some give the last one again.
        let cursor = &page["nextCursor"];
        if cursor.is_null() || cursor == "" || !cursors.insert(cursor.to_string()) {
            return Ok(tools);
        }
        params = json!({ "cursor": cursor });
    }
    Err(format!(
        "its list has over {MAX_PAGES} pages or {MAX_TOOLS} tools"
    ))
}

impl ListedTool {
    fn read(item: &Value) -> Option<Self> {
        let description = item["description"].as_str().or(item["title"].as_str());
        Some(Self {
            name: item["name"].as_str()?.to_owned(),
            description: description.unwrap_or_default().to_owned(),
            schema: item["inputSchema"].clone(),
            needs_task: item["execution"]["taskSupport"] == "required",
        })
    }

    /// Its schema, without the slips whose meaning is plain.
    pub(super) fn parameters(&self) -> Value {
        let mut fields = self.schema.as_object().cloned().unwrap_or_default();
        fields.entry("type").or_insert("object".into());
        let mut schema = Value::Object(fields);
        if Schema::new(schema.clone()).is_err() {
            mend(&mut schema);
        }
        if Schema::new(schema.clone()).is_err()
            && let Some(fields) = schema.as_object_mut()
        {
            // It may name a dialect that cannot be fetched.
            fields.remove("$schema");
        }
        schema
    }
}

fn mend(schema: &mut Value) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(mend),
        Value::Object(fields) => {
            // Go and Java write null for a list or a table that is empty.
            fields.retain(|name, value| !value.is_null() || name == "const" || name == "default");
            lift_required(fields);
            for (name, value) in fields {
                match value {
                    Value::Object(named) if NAMING_KEYWORDS.contains(&name.as_str()) => {
                        named.values_mut().for_each(mend);
                    }
                    _ if DATA_KEYWORDS.contains(&name.as_str()) => {}
                    _ => mend(value),
                }
            }
        }
        _ => {}
    }
}

/// Draft 3 had `required: true` in the property itself.
fn lift_required(schema: &mut Map<String, Value>) {
    let mut lifted = Vec::new();
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    for (name, property) in properties.into_iter().flatten() {
        if property["required"] == true {
            lifted.push(Value::from(name.as_str()));
        }
    }
    let mut required = match schema.remove("required") {
        Some(Value::Array(names)) => names,
        _ => Vec::new(),
    };
    lifted.retain(|name| !required.contains(name));
    required.extend(lifted);
    if !required.is_empty() {
        schema.insert("required".to_owned(), required.into());
    }
}
