//! From a description's schemas to JSON Schema with no `$ref`, of a size that a model can read.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use onceward::json::Schema;
use serde_json::{Map, Value, json};

use super::document::Document;
use super::write::{fits, one_line};

/// A schema with more parts than this is written again with fewer levels.
const MAX_PARTS: usize = 500;
const LEVELS: [usize; 5] = [8, 5, 3, 2, 1];
/// Of schemas within schemas, whether or not the value has a level for each.
const MAX_NESTING: usize = 20;
const MAX_DESCRIPTION_CHARS: usize = 200;
const TYPES: [&str; 7] = [
    "array", "boolean", "integer", "null", "number", "object", "string",
];
const FORMATS: [&str; 5] = ["binary", "date", "date-time", "email", "uuid"];
const COUNTS: [&str; 6] = [
    "maxItems",
    "maxLength",
    "maxProperties",
    "minItems",
    "minLength",
    "minProperties",
];

/// Those that narrow a value, and may be left out.
const UNCHECKED: [&str; 9] = [
    "contains",
    "dependentRequired",
    "dependentSchemas",
    "if",
    "multipleOf",
    "not",
    "patternProperties",
    "prefixItems",
    "propertyNames",
];

pub(super) struct Converter<'d> {
    pub(super) document: &'d Document,
    /// Whether each pattern is one that can be checked here.
    patterns: RefCell<BTreeMap<String, bool>>,
}

/// One try at converting a schema.
struct Walk<'c, 'd> {
    converter: &'c Converter<'d>,
    /// The schemas that the current one lies within.
    within: Vec<&'d Value>,
    parts: usize,
    notes: BTreeSet<String>,
}

impl<'d> Converter<'d> {
    pub(super) fn new(document: &'d Document) -> Self {
        Self {
            document,
            patterns: RefCell::default(),
        }
    }

    /// `notes` gets what the result checks less strictly than the description does.
    pub(super) fn convert(
        &self,
        schema: &'d Value,
        notes: &mut BTreeSet<String>,
    ) -> Result<Value, String> {
        for levels in LEVELS {
            let mut walk = Walk {
                converter: self,
                within: Vec::new(),
                parts: 0,
                notes: BTreeSet::new(),
            };
            let converted = walk.convert(schema, levels)?;
            if walk.parts <= MAX_PARTS {
                notes.extend(walk.notes);
                return Ok(converted);
            }
        }
        Err(format!(
            "a schema has over {MAX_PARTS} fields or alternatives at its top"
        ))
    }

    fn can_check(&self, pattern: &str) -> bool {
        let mut known = self.patterns.borrow_mut();
        let compiles = || Schema::new(json!({ "pattern": pattern })).is_ok();
        *known.entry(pattern.to_owned()).or_insert_with(compiles)
    }
}

impl<'d> Walk<'_, 'd> {
    fn convert(&mut self, written: &'d Value, levels: usize) -> Result<Value, String> {
        self.parts += 1;
        if self.parts > MAX_PARTS {
            return Ok(json!({}));
        }
        let source = self.converter.document.resolve(written)?;
        let mut schema = self.keywords(source);
        if written.get("$ref").is_some() {
            merge(&mut schema, self.keywords(written));
        }
        if let Some(text) = written["description"]
            .as_str()
            .filter(|_| written.get("$ref").is_some())
        {
            describe(&mut schema, text);
        }
        if self.within.iter().any(|outer| std::ptr::eq(*outer, source)) {
            let name = written["$ref"].as_str().unwrap_or("a schema");
            self.notes.insert(format!(
                "{name} contains itself. The inner one is not checked"
            ));
            return Ok(schema.into());
        }
        self.within.push(source);
        self.add_parts(source, &mut schema, levels)?;
        self.within.pop();
        Ok(schema.into())
    }

    /// Those that hold no schema.
    fn keywords(&mut self, source: &Value) -> Map<String, Value> {
        let mut schema = Map::new();
        if let Some(types) = types_of(source) {
            schema.insert("type".to_owned(), types);
        }
        let mut description = one_line(
            source["description"].as_str().unwrap_or_default(),
            MAX_DESCRIPTION_CHARS,
        );
        // A `default` would be filled in and sent, and in an update it would overwrite what is there.
        if !source["default"].is_null() {
            description += &format!(" The default is {:.60}.", source["default"].to_string());
        }
        if !description.is_empty() {
            schema.insert("description".to_owned(), description.trim().into());
        }
        let constant = source.get("const").map(std::slice::from_ref);
        let options = constant.or(source["enum"].as_array().map(Vec::as_slice));
        let options: Vec<Value> = options
            .into_iter()
            .flatten()
            .filter(|option| fits(option))
            .cloned()
            .collect();
        if !options.is_empty() {
            schema.insert("enum".to_owned(), options.into());
        }
        for (name, value) in source.as_object().into_iter().flatten() {
            let is_kept = match name.as_str() {
                "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
                    value.is_number()
                }
                "multipleOf" => value.as_u64().is_some_and(|step| step > 0),
                "uniqueItems" => value.is_boolean(),
                "format" => FORMATS.iter().any(|format| value == format),
                "pattern" => value
                    .as_str()
                    .is_some_and(|pattern| self.can_check(pattern)),
                name => COUNTS.contains(&name) && value.is_u64(),
            };
            if is_kept && fits(value) {
                schema.insert(name.clone(), value.clone());
            } else if UNCHECKED.contains(&name.as_str()) {
                self.notes.insert(format!("a `{name}` is not checked"));
            }
        }
        // OpenAPI 3.0 has flags for these.
        for (flag, bound) in [
            ("exclusiveMinimum", "minimum"),
            ("exclusiveMaximum", "maximum"),
        ] {
            if source[flag] == true
                && let Some(limit) = schema.remove(bound)
            {
                schema.insert(flag.to_owned(), limit);
            }
        }
        if source["type"] == "file" {
            schema.insert("format".to_owned(), "binary".into());
        }
        schema
    }

    fn can_check(&mut self, pattern: &str) -> bool {
        let can_check = self.converter.can_check(pattern);
        if !can_check {
            self.notes
                .insert(format!("the pattern {pattern} cannot be checked here"));
        }
        can_check
    }

    fn add_parts(
        &mut self,
        source: &'d Value,
        schema: &mut Map<String, Value>,
        levels: usize,
    ) -> Result<(), String> {
        let has_parts = source.get("properties").or(source.get("items")).is_some();
        if levels == 0 || self.within.len() > MAX_NESTING {
            if has_parts {
                let note = "its schema is large, so its innermost parts are not checked";
                self.notes.insert(note.to_owned());
            }
            return Ok(());
        }
        self.add_properties(source, schema, levels - 1)?;
        if source["items"].is_object() {
            schema.insert(
                "items".to_owned(),
                self.convert(&source["items"], levels - 1)?,
            );
        }
        // `oneOf` would refuse a value that fits two alternatives, as one may once they are trimmed.
        let mut alternatives = Vec::new();
        for alternative in items(&source["oneOf"]).chain(items(&source["anyOf"])) {
            alternatives.push(self.convert(alternative, levels)?);
        }
        if !alternatives.is_empty() {
            schema.insert("anyOf".to_owned(), alternatives.into());
        }
        for part in items(&source["allOf"]) {
            if let Value::Object(part) = self.convert(part, levels)? {
                merge(schema, part);
            }
        }
        Ok(())
    }

    fn add_properties(
        &mut self,
        source: &'d Value,
        schema: &mut Map<String, Value>,
        levels: usize,
    ) -> Result<(), String> {
        let mut required: BTreeSet<&str> = items(&source["required"])
            .filter_map(Value::as_str)
            .collect();
        let mut properties = Map::new();
        for (name, property) in source["properties"].as_object().into_iter().flatten() {
            let target = self.converter.document.resolve(property)?;
            if property["readOnly"] == true || target["readOnly"] == true {
                required.remove(name.as_str());
            } else {
                properties.insert(name.clone(), self.convert(property, levels)?);
            }
        }
        if !properties.is_empty() {
            schema.insert("properties".to_owned(), properties.into());
        }
        if !required.is_empty() {
            schema.insert("required".to_owned(), required.into_iter().collect());
        }
        let others = match &source["additionalProperties"] {
            Value::Bool(flag) => Value::Bool(*flag),
            inner @ Value::Object(_) => self.convert(inner, levels)?,
            _ => return Ok(()),
        };
        schema.insert("additionalProperties".to_owned(), others);
        Ok(())
    }
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn describe(schema: &mut Map<String, Value>, text: &str) {
    let text = one_line(text, MAX_DESCRIPTION_CHARS);
    if !text.is_empty() {
        schema.insert("description".to_owned(), text.into());
    }
}

fn types_of(source: &Value) -> Option<Value> {
    let written = &source["type"];
    let is_named = |name: &&str| written == name || items(written).any(|item| item == name);
    let mut types: Vec<&str> = TYPES.into_iter().filter(is_named).collect();
    if source["nullable"] == true && !types.is_empty() && !types.contains(&"null") {
        types.push("null");
    }
    match types[..] {
        [] => None,
        [single] => Some(single.into()),
        _ => Some(types.into()),
    }
}

/// Adds one part of an `allOf`.
fn merge(schema: &mut Map<String, Value>, part: Map<String, Value>) {
    // What cannot be merged must hold too.
    let mut also = Vec::new();
    for (keyword, value) in part {
        match (keyword.as_str(), schema.get_mut(&keyword), value) {
            (_, None, value) => {
                schema.insert(keyword, value);
            }
            ("required", Some(Value::Array(names)), Value::Array(mut more)) => {
                more.retain(|name| !names.contains(name));
                names.extend(more);
            }
            ("properties", Some(Value::Object(properties)), Value::Object(more)) => {
                for (name, property) in more {
                    let known = properties.entry(name).or_insert_with(|| json!({}));
                    if let (Value::Object(known), Value::Object(property)) = (known, property) {
                        merge(known, property);
                    }
                }
            }
            ("description", ..) => {}
            (_, Some(known), value) if *known == value => {}
            (name, Some(known), Value::Number(bound)) if name != "multipleOf" => {
                let is_upper = name.starts_with("max") || name == "exclusiveMaximum";
                if (bound.as_f64() < known.as_f64()) == is_upper {
                    *known = bound.into();
                }
            }
            ("additionalProperties" | "format", ..) => {}
            (_, _, value) => also.push(json!({ keyword: value })),
        }
    }
    if !also.is_empty() {
        let all = schema.entry("allOf").or_insert_with(|| json!([]));
        all.as_array_mut()
            .into_iter()
            .for_each(|all| all.append(&mut also));
    }
}
