//! Writes out `$ref`, which some servers refuse and others drop without a word.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::{children, describe};

/// A few definitions that each use the next twice would otherwise grow without bound.
const MAX_WRITTEN_SCHEMAS: usize = 4000;
/// How many references deep to go, tried in this order.
const DEPTHS: [usize; 6] = [12, 6, 4, 2, 1, 0];

/// The schema with no reference. Where one is cyclic or too deep, its type and description stand for it.
pub(super) fn inlined(root: &Value) -> Value {
    let mut bare = root.clone();
    drop_definitions(&mut bare);
    for max_depth in DEPTHS {
        let mut writer = Writer {
            root,
            open: vec!["#".to_owned()],
            max_depth,
            written: 0,
        };
        let mut schema = bare.clone();
        if writer.write(&mut schema).is_ok() {
            return schema;
        }
    }
    bare
}

struct TooLarge;

struct Writer<'a> {
    root: &'a Value,
    /// The root, and the references that are being written out.
    open: Vec<String>,
    max_depth: usize,
    written: usize,
}

impl Writer<'_> {
    fn write(&mut self, schema: &mut Value) -> Result<(), TooLarge> {
        self.written += usize::from(self.open.len() > 1);
        if self.written > MAX_WRITTEN_SCHEMAS {
            return Err(TooLarge);
        }
        drop_definitions(schema);
        let Some(fields) = schema.as_object_mut() else {
            return Ok(());
        };
        for child in children(fields) {
            self.write(child)?;
        }
        for key in ["$ref", "$dynamicRef", "$recursiveRef"] {
            if let Some(Value::String(reference)) = fields.remove(key) {
                let target = self.target(reference)?;
                super::merge(fields, target);
            }
        }
        Ok(())
    }

    fn target(&mut self, reference: String) -> Result<Map<String, Value>, TooLarge> {
        let Some(target) = find(self.root, &reference) else {
            return Ok(Map::new());
        };
        let is_cyclic = self.open.contains(&reference);
        if is_cyclic || self.open.len() > self.max_depth {
            let mut outline = Map::new();
            for key in ["type", "description"] {
                outline.extend(target.get(key).map(|value| (key.into(), value.clone())));
            }
            if is_cyclic {
                describe(&mut outline, "It has the form of the value that holds it.");
            }
            return Ok(outline);
        }
        let mut target = target.clone();
        self.open.push(reference);
        self.write(&mut target)?;
        self.open.pop();
        Ok(super::into_fields(target))
    }
}

fn drop_definitions(schema: &mut Value) {
    const KEYS: [&str; 7] = [
        "$defs",
        "definitions",
        "$id",
        "id",
        "$anchor",
        "$dynamicAnchor",
        "$recursiveAnchor",
    ];
    if let Some(fields) = schema.as_object_mut() {
        fields.retain(|key, _| !KEYS.contains(&key.as_str()));
    }
}

fn find<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    let (id, fragment) = reference.split_once('#').unwrap_or((reference, ""));
    let fragment = percent_decode_str(fragment).decode_utf8().ok()?;
    let mut document = root;
    if !id.is_empty() {
        document = search(root, &|schema| schema["$id"] == id)?;
    }
    if fragment.is_empty() || fragment.starts_with('/') {
        return document.pointer(&fragment);
    }
    search(document, &|schema| {
        schema["$anchor"] == *fragment
            || schema["$dynamicAnchor"] == *fragment
            || schema["$id"] == reference
    })
}

fn search<'a>(value: &'a Value, is_it: &dyn Fn(&Value) -> bool) -> Option<&'a Value> {
    match value {
        Value::Object(_) if is_it(value) => Some(value),
        Value::Object(fields) => fields.values().find_map(|field| search(field, is_it)),
        Value::Array(items) => items.iter().find_map(|item| search(item, is_it)),
        _ => None,
    }
}
