//! What a `key` template gave in 0.1, when arguments and facts reached it as they were written.

use std::collections::BTreeSet;

use onceward::json::{Schema, normalize_numbers};
use serde_json::Value;

use crate::config::template::Values;

/// Each field that is tried costs a check of the arguments.
const MAX_FIELDS: usize = 64;

/// The keys that `render` gives when whole numbers are floats, or defaults are left out.
pub(super) fn former_keys(
    values: &Values,
    args: &Value,
    facts: &Value,
    schema: Option<&Schema>,
    render: impl Fn(&Values) -> Option<String>,
) -> BTreeSet<String> {
    let mut all_args = vec![args.clone()];
    if let Some(schema) = schema.filter(|schema| schema.has_defaults()) {
        all_args.extend(without_defaults(args, schema));
    }
    let all_facts = [facts.clone(), with_floats(facts)];
    let mut keys = BTreeSet::new();
    for args in all_args {
        for args in [with_floats(&args), args] {
            let values = values.with("args", args);
            for facts in &all_facts {
                keys.extend(render(&values.with("facts", facts)));
            }
        }
    }
    keys
}

/// The arguments without each field that holds its default, and without all of those.
fn without_defaults(args: &Value, schema: &Schema) -> Vec<Value> {
    let mut fields = Vec::new();
    collect_fields(args, "", &mut fields);
    let mut spellings = Vec::new();
    let mut bare = args.clone();
    for field in fields {
        let mut shorter = args.clone();
        field.remove_from(&mut shorter);
        if schema.normalize(&shorter).as_ref() == Ok(args) {
            field.remove_from(&mut bare);
            spellings.push(shorter);
        }
    }
    spellings.push(bare);
    spellings
}

struct Field<'a> {
    /// The JSON Pointer of its object.
    object: String,
    name: &'a str,
}

impl Field<'_> {
    fn remove_from(&self, args: &mut Value) {
        if let Some(Value::Object(fields)) = args.pointer_mut(&self.object) {
            fields.remove(self.name);
        }
    }
}

/// An object's own fields come before those within them.
fn collect_fields<'a>(value: &'a Value, pointer: &str, found: &mut Vec<Field<'a>>) {
    let room = MAX_FIELDS - found.len();
    match value {
        _ if room == 0 => {}
        Value::Object(fields) => {
            for name in fields.keys().take(room) {
                let object = pointer.to_owned();
                found.push(Field { object, name });
            }
            for (name, field) in fields {
                let segment = name.replace('~', "~0").replace('/', "~1");
                collect_fields(field, &format!("{pointer}/{segment}"), found);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                collect_fields(item, &format!("{pointer}/{index}"), found);
            }
        }
        _ => {}
    }
}

fn with_floats(value: &Value) -> Value {
    match value {
        Value::Number(number) => {
            let float = Value::from(number.as_f64());
            // The float of a large integer may be its neighbour's.
            let mut back = float.clone();
            normalize_numbers(&mut back);
            if back == *value { float } else { value.clone() }
        }
        Value::Array(items) => items.iter().map(with_floats).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| (name.clone(), with_floats(field)))
            .collect(),
        _ => value.clone(),
    }
}
