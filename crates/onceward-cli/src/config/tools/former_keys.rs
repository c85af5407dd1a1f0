//! How a `key` template's values may have been spelt in 0.1, when they reached it as they were written.

use std::collections::BTreeSet;

use onceward::json::{Schema, normalize_numbers};
use onceward::trace::{Event, ModelOutput, Trace};
use serde_json::{Value, json};

use crate::config::template::Template;

/// Up to this many differences are tried in every mix. Each key that a mix gives costs a read of the store.
const MAX_MIXED: usize = 8;
/// The most differences of one kind that are tried singly.
const MAX_SINGLES: usize = 64;
/// The most fields that are tested for a default. Each costs a check of the arguments.
const MAX_FIELDS: usize = 256;

pub(super) const MAY_MISS_FORMER_KEYS: &str = "`key` reads a whole list or table, or many values, so a key \
    that 0.1 took may not be recognised. If this tool ran under 0.1, see \"Old keys\" on the upgrade page";

/// Whether the values that `key` reads can differ in more ways than are mixed.
pub(super) fn may_miss_former_keys(key: &Template, parameters: &Value) -> bool {
    let mut differences = 0;
    for path in key.paths() {
        let mut names = path.split('.');
        let schema = match names.next() {
            Some("args") => names.fold(parameters, |schema, name| &schema["properties"][name]),
            Some("facts") => &Value::Null,
            _ => continue,
        };
        let is_collection = schema["type"] == "object" || schema["type"] == "array";
        if is_collection || path == "facts" || key.walks_a_collection() {
            return true;
        }
        differences += usize::from(schema["type"] != "string");
        differences += usize::from(schema.get("default").or(schema.get("$ref")).is_some());
    }
    differences > MAX_MIXED
}

/// The arguments as the model has just written them, which is how it likeliest wrote them before.
pub(super) fn as_written<'a>(
    trace: &'a Trace,
    args: &Value,
    schema: Option<&Schema>,
) -> Option<&'a Value> {
    let schema = schema?;
    let mut replies = trace.this_turn().filter_map(Event::get::<ModelOutput>);
    let mut all_written = replies.next_back()?.calls.iter().map(|call| &call.args);
    all_written.find(|written| schema.normalize(written).as_ref() == Ok(args))
}

/// One way in which the values may have differed. Each has a JSON Pointer into `{args, facts}`.
enum Difference {
    /// A whole number was a float.
    Float(String),
    /// A field that holds its default was left out.
    LeftOut { object: String, name: String },
    /// A field that is left out was null, which is its default.
    Null { object: String, name: String },
}

impl Difference {
    fn apply(&self, values: &mut Value) {
        let (Self::Float(pointer)
        | Self::LeftOut {
            object: pointer, ..
        }
        | Self::Null {
            object: pointer, ..
        }) = self;
        match (self, values.pointer_mut(pointer)) {
            (Self::Float(_), Some(number)) => *number = number.as_f64().into(),
            (Self::LeftOut { name, .. }, Some(Value::Object(fields))) => {
                fields.remove(name);
            }
            (Self::Null { name, .. }, Some(Value::Object(fields))) => {
                fields.insert(name.clone(), Value::Null);
                fields.sort_keys();
            }
            _ => {}
        }
    }
}

/// The other spellings of the values at these paths, each as `{args, facts}`.
pub(super) fn former_spellings<'a>(
    paths: impl Iterator<Item = &'a str>,
    args: &Value,
    facts: &Value,
    schema: Option<&Schema>,
) -> Box<dyn Iterator<Item = Value>> {
    let values = json!({"args": args, "facts": facts});
    let schema = schema.filter(|schema| schema.has_defaults());
    let to_pointer = |path: &str| format!("/{}/", path.replace('.', "/"));
    let mut finder = Finder {
        read: paths.map(to_pointer).collect(),
        args,
        schema,
        declared: BTreeSet::new(),
        fields_tested: 0,
        floats: Vec::new(),
        left_out: Vec::new(),
        nulls: Vec::new(),
    };
    if let Some(schema) = schema {
        collect_property_names(schema.as_value(), &mut finder.declared);
    }
    finder.search(&values, "");

    let kinds = [finder.floats, finder.left_out, finder.nulls];
    let mixes = mixes(kinds.each_ref().map(Vec::len));
    let differences: Vec<Difference> = kinds.into_iter().flatten().collect();
    Box::new(mixes.into_iter().map(move |mix| {
        let mut spelling = values.clone();
        for index in mix {
            differences[index].apply(&mut spelling);
        }
        spelling
    }))
}

/// Which differences to try together, given how many there are of each kind. Of many, each is tried
/// singly, and each kind as a whole.
fn mixes(counts: [usize; 3]) -> Vec<Vec<usize>> {
    let mut singles = Vec::new();
    let mut kinds: Vec<Vec<usize>> = Vec::new();
    let mut start = 0;
    for count in counts {
        let indices = start..start + count;
        singles.extend(indices.clone().take(MAX_SINGLES).map(|index| vec![index]));
        kinds.push(indices.collect());
        start += count;
    }
    if singles.len() <= MAX_MIXED {
        return unions(&singles);
    }
    [unions(&kinds), singles].concat()
}

/// The union of each choice of one or more groups.
fn unions(groups: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut unions: Vec<Vec<usize>> = vec![Vec::new()];
    for group in groups {
        let mut longer = unions.clone();
        for union in &mut longer {
            union.extend_from_slice(group);
        }
        unions.extend(longer);
    }
    unions.retain(|union| !union.is_empty());
    unions
}

struct Finder<'a> {
    /// The pointers that the key reads, each with a final slash.
    read: Vec<String>,
    args: &'a Value,
    schema: Option<&'a Schema>,
    /// The names of the properties in any part of the schema.
    declared: BTreeSet<&'a str>,
    fields_tested: usize,
    floats: Vec<Difference>,
    left_out: Vec<Difference>,
    nulls: Vec<Difference>,
}

impl Finder<'_> {
    /// Whether the key reads this value, a part of it, or something that holds it.
    fn is_read(&self, pointer: &str) -> bool {
        let pointer = format!("{pointer}/");
        self.read
            .iter()
            .any(|read| read.starts_with(&pointer) || pointer.starts_with(read))
    }

    fn search(&mut self, value: &Value, pointer: &str) {
        if !self.is_read(pointer) {
            return;
        }
        match value {
            Value::Number(_) if has_float_spelling(value) => {
                self.floats.push(Difference::Float(pointer.to_owned()));
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.search(item, &format!("{pointer}/{index}"));
                }
            }
            Value::Object(fields) => {
                if pointer.starts_with("/args") {
                    self.search_defaults(value, pointer);
                }
                for (name, field) in fields {
                    self.search(field, &field_pointer(pointer, name));
                }
            }
            _ => {}
        }
    }

    fn search_defaults(&mut self, value: &Value, pointer: &str) {
        for name in self.declared.clone() {
            if !self.is_read(&field_pointer(pointer, name)) || self.fields_tested == MAX_FIELDS {
                continue;
            }
            self.fields_tested += 1;
            let is_there = value.get(name).is_some();
            let object = pointer.to_owned();
            let name = name.to_owned();
            let difference = if is_there {
                Difference::LeftOut { object, name }
            } else {
                Difference::Null { object, name }
            };
            match (self.keeps_normal_form(&difference), is_there) {
                (true, true) => self.left_out.push(difference),
                (true, false) => self.nulls.push(difference),
                (false, _) => {}
            }
        }
    }

    fn keeps_normal_form(&self, difference: &Difference) -> bool {
        let mut changed = json!({"args": self.args});
        difference.apply(&mut changed);
        self.schema
            .is_some_and(|schema| schema.normalize(&changed["args"]).as_ref() == Ok(self.args))
    }
}

fn field_pointer(object: &str, name: &str) -> String {
    let segment = name.replace('~', "~0").replace('/', "~1");
    format!("{object}/{segment}")
}

fn collect_property_names<'a>(schema: &'a Value, names: &mut BTreeSet<&'a str>) {
    if let Some(properties) = schema["properties"].as_object() {
        names.extend(properties.keys().map(String::as_str));
    }
    let fields = schema.as_object().into_iter().flat_map(|all| all.values());
    let items = schema.as_array().into_iter().flatten();
    for part in fields.chain(items) {
        collect_property_names(part, names);
    }
}

/// The float of a large integer may be its neighbour's.
fn has_float_spelling(number: &Value) -> bool {
    let mut float = Value::from(number.as_f64());
    normalize_numbers(&mut float);
    !number.is_f64() && float == *number
}

#[cfg(test)]
mod tests {
    use onceward::json::Schema;
    use serde_json::{Value, json};

    use super::{MAX_SINGLES, former_spellings};

    fn spellings_of(read: &str, args: &Value) -> Vec<String> {
        let properties = json!({"line": {"default": null}, "cents": {"default": 5}, "note": {}});
        let schema = Schema::new(json!({"properties": properties})).unwrap();
        former_spellings([read].into_iter(), args, &Value::Null, Some(&schema))
            .map(|spelling| spelling["args"].to_string())
            .collect()
    }

    #[test]
    fn floats_defaults_and_nulls_come_in_every_mix() {
        let spellings = spellings_of("args", &json!({"cents": 5, "order": 7}));
        for expected in [
            r#"{"cents":5,"line":null,"order":7}"#,
            r#"{"cents":5.0,"line":null,"order":7}"#,
            r#"{"line":null,"order":7.0}"#,
        ] {
            assert!(spellings.iter().any(|one| one == expected), "{expected}");
        }
        assert!(!spellings.iter().any(|one| one.contains("note")));
    }

    #[test]
    fn only_what_the_key_reads_is_varied_and_within_bounds() {
        let args = json!({"cents": 5, "lines": vec![1; 1000], "order": 7});
        assert_eq!(spellings_of("args.order", &args).len(), 1);
        assert_eq!(spellings_of("args.lines", &args).len(), MAX_SINGLES + 4);
    }
}
