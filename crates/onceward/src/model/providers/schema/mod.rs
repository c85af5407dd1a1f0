//! JSON Schema as providers take it. A schema here only guides the model: the whole schema is
//! checked when the reply is in, so whatever is left out is still enforced.

mod refs;
mod root;
mod subset;

use serde_json::{Map, Value, json};

pub(super) use subset::Subset;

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
const ONE_SCHEMA: [&str; 12] = [
    "items",
    "additionalItems",
    "unevaluatedItems",
    "unevaluatedProperties",
    "contentSchema",
    "additionalProperties",
    "not",
    "if",
    "then",
    "else",
    "contains",
    "propertyNames",
];
const SCHEMA_LISTS: [&str; 5] = ["anyOf", "oneOf", "allOf", "prefixItems", "items"];
const SCHEMA_MAPS: [&str; 4] = [
    "properties",
    "patternProperties",
    "dependentSchemas",
    "dependencies",
];

/// The schema in the terms of draft 2020-12, without what servers are known to refuse or misread.
pub(super) fn portable(schema: &Value) -> Value {
    let mut schema = refs::inlined(schema);
    simplify(&mut schema);
    schema
}

/// A tool's schema. Vendors want an object with `properties`, even if there are none.
pub(super) fn parameters(schema: &Value) -> Value {
    let mut fields = into_fields(portable(schema));
    root::flatten(&mut fields);
    fields.entry("properties").or_insert(json!({}));
    fields.into()
}

fn simplify(schema: &mut Value) {
    if let Value::Bool(allows_all) = schema {
        *schema = if *allows_all {
            json!({})
        } else {
            json!({"not": {}})
        };
    }
    let Some(fields) = schema.as_object_mut() else {
        return;
    };
    fields.remove("$schema");
    fields.remove("$comment");
    fields.retain(|key, value| key != "format" || FORMATS.iter().any(|format| value == format));
    if let Some(Value::String(pattern)) = fields.remove("pattern") {
        match plain_pattern(&pattern) {
            Some(plain) => drop(fields.insert("pattern".into(), plain.into())),
            None => describe(fields, &format!("It matches the pattern {pattern}")),
        }
    }
    if let Some(Value::Object(properties)) = fields.get_mut("properties") {
        properties.retain(|_, property| *property != false);
    }
    update_bounds(fields);
    update_items(fields);
    children(fields).for_each(simplify);
}

/// Draft 4 marks a bound as exclusive with a flag beside it.
fn update_bounds(fields: &mut Map<String, Value>) {
    for (flag, bound) in [
        ("exclusiveMinimum", "minimum"),
        ("exclusiveMaximum", "maximum"),
    ] {
        let Some(&Value::Bool(is_exclusive)) = fields.get(flag) else {
            continue;
        };
        fields.remove(flag);
        if is_exclusive && let Some(value) = fields.remove(bound) {
            fields.insert(flag.into(), value);
        }
    }
}

/// OpenAI wants one schema in `items` of every array. Older drafts write a tuple as a list there.
fn update_items(fields: &mut Map<String, Value>) {
    let others = fields.remove("additionalItems");
    if let Some(tuple) = fields.get_mut("items").filter(|items| items.is_array()) {
        let tuple = std::mem::replace(tuple, others.unwrap_or(json!({})));
        fields.insert("prefixItems".into(), tuple);
    }
    if fields.get("items") == Some(&Value::Bool(false)) {
        let tuple = fields.get("prefixItems").and_then(Value::as_array);
        let length = tuple.map_or(0, Vec::len);
        fields.entry("maxItems").or_insert(length.into());
        fields.insert("items".into(), json!({}));
    }
    let is_array = match fields.get("type") {
        Some(Value::Array(types)) => types.iter().any(|kind| kind == "array"),
        kind => kind.is_some_and(|kind| kind == "array"),
    };
    if is_array {
        fields.entry("items").or_insert(json!({}));
    }
}

fn children(fields: &mut Map<String, Value>) -> impl Iterator<Item = &mut Value> {
    fields
        .iter_mut()
        .flat_map(|(key, value)| schemas_under(key, value))
}

fn schemas_under<'a>(key: &str, value: &'a mut Value) -> Vec<&'a mut Value> {
    let is_flag = value.is_boolean() && key.ends_with("Properties");
    if ONE_SCHEMA.contains(&key) && !value.is_array() && !is_flag {
        return vec![value];
    }
    match value {
        Value::Array(list) if SCHEMA_LISTS.contains(&key) => list.iter_mut().collect(),
        Value::Object(map) if SCHEMA_MAPS.contains(&key) => map.values_mut().collect(),
        _ => Vec::new(),
    }
}

fn into_fields(schema: Value) -> Map<String, Value> {
    match schema {
        Value::Object(fields) => fields,
        _ => Map::new(),
    }
}

/// Adds a schema that must hold too. Where both have a keyword, the first one's stays.
fn merge(fields: &mut Map<String, Value>, more: Map<String, Value>) {
    for (key, value) in more {
        match (key.as_str(), fields.get_mut(&key), value) {
            ("properties", Some(Value::Object(own)), Value::Object(others)) => {
                for (name, other) in others {
                    if let Value::Object(property) = own.entry(name).or_insert(json!({})) {
                        merge(property, into_fields(other));
                    }
                }
            }
            ("required" | "allOf", Some(Value::Array(own)), Value::Array(mut others)) => {
                others.retain(|other| !own.contains(other));
                own.extend(others);
            }
            (_, Some(_), _) => {}
            (_, None, value) => drop(fields.insert(key, value)),
        }
    }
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

/// Moves these keywords into the description, where the model still reads them.
fn describe_keywords(fields: &mut Map<String, Value>, is_moved: impl Fn(&str) -> bool) {
    let (moved, kept): (Map<_, _>, Map<_, _>) = std::mem::take(fields)
        .into_iter()
        .partition(|(key, _)| is_moved(key));
    *fields = kept;
    if !moved.is_empty() {
        describe(fields, &format!("Also: {}", Value::from(moved)));
    }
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
