//! JSON Schema as providers take it. A schema here only guides the model: the whole schema is
//! checked when the reply is in, so whatever is left out is still enforced.

use serde_json::{Map, Value, json};

const FORMATS: [&str; 10] = [
    "date-time",
    "time",
    "date",
    "duration",
    "email",
    "hostname",
    "uri",
    "ipv4",
    "ipv6",
    "uuid",
];
const ONE_SCHEMA: [&str; 8] = [
    "items",
    "additionalProperties",
    "not",
    "if",
    "then",
    "else",
    "contains",
    "propertyNames",
];
const SCHEMA_LISTS: [&str; 4] = ["anyOf", "oneOf", "allOf", "prefixItems"];
const SCHEMA_MAPS: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];

/// The schema without what servers are known to refuse or misread.
pub(super) fn portable(schema: &Value) -> Value {
    let mut schema = schema.clone();
    simplify(&mut schema);
    schema
}

/// A tool's schema. Vendors want an object with `properties`, even if there are none.
pub(super) fn parameters(schema: &Value) -> Value {
    let mut schema = portable(schema);
    if let Some(fields) = schema.as_object_mut() {
        fields.entry("type").or_insert("object".into());
        fields.entry("properties").or_insert(json!({}));
    }
    schema
}

fn simplify(schema: &mut Value) {
    if *schema == true {
        *schema = json!({});
    }
    let Some(fields) = schema.as_object_mut() else {
        return;
    };
    fields.remove("$schema");
    fields.retain(|key, value| key != "format" || FORMATS.iter().any(|format| value == format));
    if let Some(Value::String(pattern)) = fields.remove("pattern") {
        match plain_pattern(&pattern) {
            Some(plain) => drop(fields.insert("pattern".into(), plain.into())),
            None => describe(fields, &format!("It matches the pattern {pattern}")),
        }
    }
    children(fields).for_each(simplify);
}

fn children(fields: &mut Map<String, Value>) -> impl Iterator<Item = &mut Value> {
    fields
        .iter_mut()
        .flat_map(|(key, value)| match (key.as_str(), value) {
            ("additionalProperties", Value::Bool(_)) => Vec::new(),
            (key, value) if ONE_SCHEMA.contains(&key) => vec![value],
            (key, Value::Array(list)) if SCHEMA_LISTS.contains(&key) => list.iter_mut().collect(),
            (key, Value::Object(map)) if SCHEMA_MAPS.contains(&key) => map.values_mut().collect(),
            _ => Vec::new(),
        })
}

fn describe(fields: &mut Map<String, Value>, more: &str) {
    let before = fields
        .get("description")
        .and_then(Value::as_str)
        .unwrap_or_default();
    fields.insert(
        "description".into(),
        format!("{before} {more}").trim_start().into(),
    );
}

/// The pattern as llama.cpp can turn it into a grammar: anchored, with no class escapes or look-arounds.
/// One pattern that it cannot read makes it drop the grammar of every tool.
fn plain_pattern(pattern: &str) -> Option<String> {
    if !pattern.starts_with('^') || !pattern.ends_with('$') || pattern.contains("(?") {
        return None;
    }
    let mut plain = String::new();
    let mut in_class = false;
    let mut chars = pattern.chars();
    while let Some(next) = chars.next() {
        if next != '\\' {
            in_class = next == '[' || (in_class && next != ']');
            plain.push(next);
            continue;
        }
        let members = match chars.next()? {
            'd' => "0-9",
            'w' => "A-Za-z0-9_",
            's' => r" \t\r\n",
            other if other.is_ascii_alphanumeric() && !"trn".contains(other) => return None,
            other => {
                plain.extend(['\\', other]);
                continue;
            }
        };
        plain += &if in_class {
            members.into()
        } else {
            format!("[{members}]")
        };
    }
    Some(plain)
}

/// The schema in the subset that Anthropic enforces, if that can hold all of its values.
pub(super) fn closed(schema: &Value) -> Option<Value> {
    let mut schema = schema.clone();
    close(&mut schema).map(|()| schema)
}

fn close(schema: &mut Value) -> Option<()> {
    const KEPT: [&str; 9] = [
        "type",
        "description",
        "properties",
        "required",
        "items",
        "enum",
        "const",
        "anyOf",
        "format",
    ];
    let fields = schema.as_object_mut()?;
    if let Some(choices) = fields.remove("oneOf") {
        fields.insert("anyOf".into(), choices);
    }
    let has = |key: &str| fields.contains_key(key);
    let is_object = fields
        .get("type")
        .is_some_and(|kind| kind.to_string().contains("object"));
    let is_open = fields
        .get("additionalProperties")
        .map_or(!has("properties"), |others| *others != false);
    let is_typed = has("type") || has("enum") || has("const");
    if (is_object && is_open)
        || is_typed == has("anyOf")
        || ["$ref", "allOf", "prefixItems"].into_iter().any(has)
    {
        return None;
    }
    fields.retain(|key, _| KEPT.contains(&key.as_str()));
    if is_object {
        fields.insert("additionalProperties".into(), false.into());
    }
    children(fields).try_for_each(close)
}
