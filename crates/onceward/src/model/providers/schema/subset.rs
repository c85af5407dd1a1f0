//! Subsets of JSON Schema for servers that refuse the rest. What they leave out goes in descriptions.

use serde_json::{Map, Value, json};

use super::{children, describe_keywords, into_fields, merge};

const PLAIN: [&str; 6] = [
    "type",
    "description",
    "properties",
    "required",
    "items",
    "enum",
];
const GEMINI: [&str; 10] = [
    "anyOf",
    "prefixItems",
    "additionalProperties",
    "minItems",
    "maxItems",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "pattern",
];
/// They say nothing that helps a model to write a value.
const NOISE: [&str; 4] = ["title", "discriminator", "readOnly", "writeOnly"];

#[derive(Clone, Copy, PartialEq)]
pub(in crate::model::providers) enum Subset {
    Gemini,
    /// What every server takes: one type for each value, and no alternatives.
    Plain,
}

impl Subset {
    pub(in crate::model::providers) fn apply(self, schema: &mut Value) {
        let Some(fields) = schema.as_object_mut() else {
            return;
        };
        self.fold_combinators(fields);
        if let Some(value) = fields.remove("const") {
            fields.insert("enum".into(), json!([value]));
        }
        if self == Self::Plain {
            choose_one_type(fields);
        }
        self.fit_enum(fields);
        define_required(fields);
        fields.retain(|key, _| !NOISE.contains(&key.as_str()) && !key.starts_with("x-"));
        describe_keywords(fields, |key| {
            !(PLAIN.contains(&key) || self == Self::Gemini && GEMINI.contains(&key))
        });
        children(fields).for_each(|child| self.apply(child));
    }

    fn fold_combinators(self, fields: &mut Map<String, Value>) {
        if let Some(Value::Array(parts)) = fields.remove("allOf") {
            for part in parts {
                let mut part = into_fields(part);
                self.fold_combinators(&mut part);
                merge(fields, part);
            }
        }
        if !fields.contains_key("anyOf")
            && let Some(choices) = fields.remove("oneOf")
        {
            fields.insert("anyOf".into(), choices);
        }
        // An optional value is often written as a choice between it and null.
        if self == Self::Plain
            && let Some(Value::Array(choices)) = fields.get_mut("anyOf")
        {
            choices.retain(|choice| choice["type"] != "null");
            if choices.len() == 1 {
                let mut only = into_fields(choices.remove(0));
                fields.remove("anyOf");
                self.fold_combinators(&mut only);
                merge(fields, only);
            }
        }
    }

    fn fit_enum(self, fields: &mut Map<String, Value>) {
        let Some(Value::Array(values)) = fields.get("enum") else {
            return;
        };
        let is_word = |value: &Value| value.as_str().is_some_and(|text| !text.is_empty());
        if values.iter().all(is_word) {
            fields.entry("type").or_insert("string".into());
        } else if self == Self::Plain || !values.iter().all(Value::is_number) {
            describe_keywords(fields, |key| key == "enum");
        }
    }
}

fn choose_one_type(fields: &mut Map<String, Value>) {
    let Some(Value::Array(types)) = fields.get("type") else {
        return;
    };
    let first = types.iter().find(|kind| *kind != "null").cloned();
    describe_keywords(fields, |key| key == "type");
    fields.extend(first.map(|kind| ("type".into(), kind)));
}

/// Gemini refuses a required name that `properties` lacks.
fn define_required(fields: &mut Map<String, Value>) {
    let Some(Value::Array(required)) = fields.get("required").cloned() else {
        return;
    };
    if let Value::Object(properties) = fields.entry("properties").or_insert(json!({})) {
        for name in required.iter().filter_map(Value::as_str) {
            properties.entry(name).or_insert(json!({}));
        }
    }
}
