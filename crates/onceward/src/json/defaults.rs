//! Fills in a schema's defaults. A subschema is named by its pointer, such as `#/properties/cents`.

use serde_json::Value;

use super::{Invalid, MAX_BYTES, Schema, escape, normalize_numbers, size, too_big};

/// Fills in the defaults of a value that fits the schema.
pub(super) fn fill(schema: &Schema, value: &mut Value) -> Result<(), Invalid> {
    Filler::new(schema).fill_value("#", value)
}

/// Whether a property of the whole value has a default other than null, in any branch.
pub(super) fn has_default(schema: &Schema, name: &str) -> bool {
    let filler = Filler::new(schema);
    let mut seen = Vec::new();
    let mut due = vec!["#".to_owned()];
    while let Some(next) = due.pop() {
        for part in filler.parts(&next) {
            if seen.contains(&part) || !filler.at(&part).is_object() {
                continue;
            }
            let default = filler.default_of(&format!("{part}/properties/{}", escape(name)));
            if default.is_some_and(|default| !default.is_null()) {
                return true;
            }
            due.extend(filler.listed(&part, "anyOf"));
            due.extend(filler.listed(&part, "oneOf"));
            due.extend([format!("{part}/then"), format!("{part}/else")]);
            seen.push(part);
        }
    }
    false
}

struct Filler<'a> {
    schema: &'a Schema,
    added_bytes: usize,
    /// The properties whose defaults are being filled in, since a recursive one would never end.
    within_defaults: Vec<String>,
}

/// A property that has a default.
struct Property {
    name: String,
    pointer: String,
    default: Value,
}

impl<'a> Filler<'a> {
    fn new(schema: &'a Schema) -> Self {
        Self {
            schema,
            added_bytes: 0,
            within_defaults: Vec::new(),
        }
    }

    fn fill_value(&mut self, pointer: &str, value: &mut Value) -> Result<(), Invalid> {
        if !value.is_object() && !value.is_array() {
            return Ok(());
        }
        let mut applied = Vec::new();
        let mut due = vec![pointer.to_owned()];
        while let Some(next) = due.pop() {
            let mut parts = self.parts(&next);
            parts.retain(|part| !applied.contains(part));
            for part in &parts {
                self.fill_members(part, value)?;
            }
            self.fill_properties(pointer, &parts, value)?;
            // Branches are chosen only now, because a default may be what decides between them.
            for part in &parts {
                due.extend(self.branches(part, value));
            }
            applied.extend(parts);
        }
        Ok(())
    }

    /// Fills in the fields or items that the value has already.
    fn fill_members(&mut self, part: &str, value: &mut Value) -> Result<(), Invalid> {
        match value {
            Value::Object(fields) => {
                for (name, field) in fields {
                    for pointer in self.field_schemas(part, name) {
                        self.fill_value(&pointer, field)
                            .map_err(|fault| fault.within(&escape(name)))?;
                    }
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    if let Some(pointer) = self.item_schema(part, index) {
                        self.fill_value(&pointer, item)
                            .map_err(|fault| fault.within(&index.to_string()))?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// `whole` is the schema that the object must go on fitting.
    fn fill_properties(
        &mut self,
        whole: &str,
        parts: &[String],
        object: &mut Value,
    ) -> Result<(), Invalid> {
        if !object.is_object() {
            return Ok(());
        }
        let mut changes = Vec::new();
        for mut property in self.properties_with_defaults(parts) {
            let given = object.get(&property.name);
            if property.default.is_null() {
                if given.is_some_and(Value::is_null) {
                    changes.push(property);
                }
            } else if given.is_none() && !self.within_defaults.contains(&property.pointer) {
                self.complete_default(&mut property)
                    .map_err(|fault| fault.within(&escape(&property.name)))?;
                changes.push(property);
            }
        }
        if changes.is_empty() {
            return Ok(());
        }
        if !self.apply(whole, &changes, object) {
            // Some are ruled out by the other fields, as with "either `cents` or `percent`".
            for change in changes.chunks(1) {
                self.apply(whole, change, object);
            }
        }
        Ok(())
    }

    /// Puts the default itself in normal form.
    fn complete_default(&mut self, property: &mut Property) -> Result<(), Invalid> {
        normalize_numbers(&mut property.default);
        if !self
            .schema
            .part_accepts(&property.pointer, &property.default)
        {
            return Err(Invalid::new(
                "this must be given, because its default does not fit its own schema",
            ));
        }
        self.added_bytes += property.name.len() + size(&property.default, 0)?;
        if self.added_bytes > MAX_BYTES {
            return Err(too_big());
        }
        self.within_defaults.push(property.pointer.clone());
        self.fill_value(&property.pointer, &mut property.default)?;
        self.within_defaults.pop();
        Ok(())
    }

    /// Makes all of the changes, or none if the object would no longer fit. It says whether it made them.
    fn apply(&self, whole: &str, changes: &[Property], object: &mut Value) -> bool {
        let mut changed = object.as_object().cloned().unwrap_or_default();
        for Property { name, default, .. } in changes {
            // A null that is the default is left out: sent along, it could clear a field at the service.
            if default.is_null() {
                changed.remove(name);
            } else {
                changed.insert(name.clone(), default.clone());
            }
        }
        let changed = Value::Object(changed);
        let fits = self.schema.part_accepts(whole, &changed);
        if fits {
            *object = changed;
        }
        fits
    }

    /// Where a property has several defaults, the outermost counts.
    fn properties_with_defaults(&self, parts: &[String]) -> Vec<Property> {
        let mut properties: Vec<Property> = Vec::new();
        for part in parts {
            let Some(declared) = self.at(part)["properties"].as_object() else {
                continue;
            };
            for name in declared.keys() {
                let pointer = format!("{part}/properties/{}", escape(name));
                if let Some(default) = self.default_of(&pointer)
                    && !properties.iter().any(|earlier| earlier.name == *name)
                {
                    properties.push(Property {
                        name: name.clone(),
                        pointer,
                        default: default.clone(),
                    });
                }
            }
        }
        properties
    }

    /// A property's own default, or else the one that its alternatives agree on.
    fn default_of(&self, pointer: &str) -> Option<&'a Value> {
        let own = |pointer: &str| {
            self.parts(pointer)
                .iter()
                .find_map(|part| self.at(part).get("default"))
        };
        if let Some(default) = own(pointer) {
            return Some(default);
        }
        let mut defaults = Vec::new();
        for part in self.parts(pointer) {
            for keyword in ["anyOf", "oneOf"] {
                defaults.extend(
                    self.listed(&part, keyword)
                        .iter()
                        .filter_map(|branch| own(branch)),
                );
            }
        }
        let first = *defaults.first()?;
        defaults
            .iter()
            .all(|other| *other == first)
            .then_some(first)
    }

    /// A subschema and all that always applies with it, through `$ref` and `allOf`, outermost first.
    fn parts(&self, pointer: &str) -> Vec<String> {
        let mut parts = vec![pointer.to_owned()];
        let mut next = 0;
        while let Some(part) = parts.get(next).cloned() {
            next += 1;
            let target = self.at(&part)["$ref"]
                .as_str()
                .and_then(|reference| self.resolve(&part, reference));
            for other in target.into_iter().chain(self.listed(&part, "allOf")) {
                if !parts.contains(&other) {
                    parts.push(other);
                }
            }
        }
        parts
    }

    /// The subschemas that apply because of what the value is. Of alternatives, that is the first that fits.
    fn branches(&self, part: &str, value: &Value) -> Vec<String> {
        let fits = |pointer: &String| self.schema.part_accepts(pointer, value);
        let mut branches = Vec::new();
        for keyword in ["anyOf", "oneOf"] {
            branches.extend(self.listed(part, keyword).into_iter().find(fits));
        }
        if self.at(part).get("if").is_some() {
            let keyword = if fits(&format!("{part}/if")) {
                "then"
            } else {
                "else"
            };
            branches.push(format!("{part}/{keyword}"));
        }
        for keyword in ["dependentSchemas", "dependencies"] {
            let Some(dependents) = self.at(part)[keyword].as_object() else {
                continue;
            };
            for name in dependents.keys().filter(|name| value.get(name).is_some()) {
                branches.push(format!("{part}/{keyword}/{}", escape(name)));
            }
        }
        branches
    }

    fn field_schemas(&self, part: &str, name: &str) -> Vec<String> {
        let schema = self.at(part);
        let mut pointers = Vec::new();
        if schema["properties"].get(name).is_some() {
            pointers.push(format!("{part}/properties/{}", escape(name)));
        }
        if let Some(patterns) = schema["patternProperties"].as_object() {
            for pattern in patterns.keys() {
                if self.schema.pattern_matches(pattern, name) {
                    pointers.push(format!("{part}/patternProperties/{}", escape(pattern)));
                }
            }
        }
        if pointers.is_empty() && schema["additionalProperties"].is_object() {
            pointers.push(format!("{part}/additionalProperties"));
        }
        pointers
    }

    fn item_schema(&self, part: &str, index: usize) -> Option<String> {
        let schema = self.at(part);
        // Draft 7 writes a tuple as a list of `items`.
        let (tuple, rest) = if schema["items"].is_array() {
            ("items", "additionalItems")
        } else {
            ("prefixItems", "items")
        };
        if schema[tuple].get(index).is_some() {
            return Some(format!("{part}/{tuple}/{index}"));
        }
        schema[rest].is_object().then(|| format!("{part}/{rest}"))
    }

    fn listed(&self, part: &str, keyword: &str) -> Vec<String> {
        let count = self.at(part)[keyword].as_array().map_or(0, Vec::len);
        (0..count)
            .map(|index| format!("{part}/{keyword}/{index}"))
            .collect()
    }

    /// The innermost subschema around `part` that has an `$id`. A `#` means that one.
    fn resource_of<'p>(&self, mut part: &'p str) -> &'p str {
        while let Some((parent, _)) = part.rsplit_once('/') {
            let id = self.at(part)["$id"].as_str();
            if id.is_some_and(|id| !id.starts_with('#')) {
                break;
            }
            part = parent;
        }
        part
    }

    /// The subschema with this `$id`. Either may be relative, and then is the other's end.
    fn with_id(&self, id: &str) -> Option<String> {
        let root = self.schema.as_value();
        let ends_in = |whole: &str, end: &str| {
            let end = end.trim_start_matches(['.', '/']);
            whole == end || whole.ends_with(&format!("/{end}"))
        };
        let is_alike = |schema: &Value| {
            let own = schema["$id"].as_str().map(|own| own.trim_end_matches('#'));
            own.is_some_and(|own| ends_in(own, id) || ends_in(id, own))
        };
        find(root, "#", &|schema| schema["$id"] == id).or_else(|| find(root, "#", &is_alike))
    }

    /// Follows the `$ref` of `part`: a pointer, an `$anchor` or an `$id`.
    fn resolve(&self, part: &str, reference: &str) -> Option<String> {
        let (id, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let base = match id {
            "" => self.resource_of(part).to_owned(),
            _ => self.with_id(id)?,
        };
        if fragment.is_empty() || fragment.starts_with('/') {
            let fragment = percent_encoding::percent_decode_str(fragment).decode_utf8_lossy();
            return Some(format!("{base}{fragment}"));
        }
        let is_anchor =
            |schema: &Value| schema["$anchor"] == fragment || schema["$id"] == reference;
        find(self.at(&base), &base, &is_anchor)
    }

    fn at(&self, pointer: &str) -> &'a Value {
        self.schema
            .as_value()
            .pointer(&pointer[1..])
            .unwrap_or(&Value::Null)
    }
}

/// The pointer of the first value in `schema` that is wanted.
pub(super) fn find(
    schema: &Value,
    pointer: &str,
    is_wanted: &dyn Fn(&Value) -> bool,
) -> Option<String> {
    if is_wanted(schema) {
        return Some(pointer.to_owned());
    }
    match schema {
        Value::Object(fields) => fields.iter().find_map(|(name, field)| {
            find(field, &format!("{pointer}/{}", escape(name)), is_wanted)
        }),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(index, item)| find(item, &format!("{pointer}/{index}"), is_wanted)),
        _ => None,
    }
}
