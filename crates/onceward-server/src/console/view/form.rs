//! A form made from a JSON Schema, and the value that a filled one stands for.
//!
//! The form only helps a person to write a value. The runtime checks it against the whole schema.

use std::collections::BTreeMap;

use maud::{Markup, html};
use serde_json::{Value, json};

use super::text::{conceals, escaped_json, flat, label, text};
use super::value::{in_cents, is_cents};

/// What was typed into a form, by field name.
pub(crate) type Typed = BTreeMap<String, String>;

/// Past these a value is written as JSON. They also end a schema that refers to itself.
const MAX_DEPTH: usize = 3;
const MAX_FIELDS: usize = 100;
const MAX_RADIOS: usize = 4;

pub(crate) struct SchemaForm {
    fields: Vec<Field>,
}

struct Field {
    path: Vec<String>,
    label: String,
    help: String,
    control: Control,
    blank: Blank,
    initial: Option<Value>,
}

enum Control {
    Choice(Vec<(String, Value)>),
    Integer,
    Number,
    Line,
    Lines,
    Json,
}

/// What a field that is left blank stands for.
#[derive(Clone, Copy, PartialEq)]
enum Blank {
    Omitted,
    Null,
    Required,
}

impl SchemaForm {
    /// A form for any value of `schema`. `name` labels a value that has no fields.
    pub(crate) fn new(schema: &Value, name: &str) -> Self {
        let mut form = Self { fields: Vec::new() };
        form.add(schema, schema, Vec::new(), true);
        for field in form.fields.iter_mut().filter(|field| field.path.is_empty()) {
            field.label = name.to_owned();
        }
        form
    }

    /// A form for the editable arguments of an approval, filled with their values.
    pub(crate) fn editing(expects: &Value, args: &Value) -> Self {
        let editable = expects["properties"]["args"]["properties"]
            .as_object()
            .into_iter()
            .flatten();
        let field = |(name, schema): (&String, &Value)| {
            Field::new(
                expects,
                schema,
                vec![name.clone()],
                true,
                args.get(name).cloned(),
            )
        };
        Self {
            fields: editable.map(field).collect(),
        }
    }

    fn add(&mut self, root: &Value, schema: &Value, path: Vec<String>, required: bool) {
        let (resolved, nullable) = resolve(root, schema);
        let needed: Vec<_> = resolved["required"]
            .as_array()
            .into_iter()
            .flatten()
            .collect();
        let properties = resolved["properties"].as_object().filter(|properties| {
            let is_whole = path.is_empty() || (required && !nullable && !needed.is_empty());
            let lists_all = needed
                .iter()
                .filter_map(|name| name.as_str())
                .all(|name| properties.contains_key(name));
            let fits = path.len() < MAX_DEPTH && self.fields.len() + properties.len() <= MAX_FIELDS;
            is_whole && lists_all && fits && !properties.is_empty()
        });
        let Some(properties) = properties else {
            return self
                .fields
                .push(Field::new(root, schema, path, required, None));
        };
        // The list of required names is the only part of a schema that keeps its author's order.
        let place = |name: &String| needed.iter().position(|needed| *needed == name);
        let mut properties: Vec<_> = properties.iter().collect();
        properties.sort_by_key(|(name, _)| (place(name).unwrap_or(usize::MAX), *name));
        for (name, property) in properties {
            self.add(
                root,
                property,
                [&path[..], std::slice::from_ref(name)].concat(),
                place(name).is_some(),
            );
        }
    }

    /// `id` sets this form's fields apart from others on the page.
    pub(crate) fn render(&self, id: &str, typed: Option<&Typed>) -> Markup {
        html! {
            @for field in &self.fields {
                @let typed = typed.and_then(|typed| typed.get(&field.name())).cloned();
                (field.render(&format!("{id}-{}", field.name()), &typed.unwrap_or_else(|| field.initial_text())))
            }
        }
    }

    /// The label and the text of each field that a person wrote in.
    pub(crate) fn written<'a>(&self, typed: &'a Typed) -> Vec<(String, &'a str)> {
        let mut written = Vec::new();
        for field in &self.fields {
            if let Some(text) = typed.get(&field.name())
                && *text != field.initial_text()
                && !matches!(field.control, Control::Choice(_))
            {
                written.push((field.label.clone(), text.as_str()));
            }
        }
        written
    }

    /// The error is a sentence for the person who filled the form.
    pub(crate) fn read(&self, typed: &Typed) -> Result<Value, String> {
        self.collect(typed, |_| true)
    }

    /// Only the fields that the person changed, so that the others cannot drift by being written and read.
    pub(crate) fn read_changes(&self, typed: &Typed) -> Result<Value, String> {
        self.collect(typed, |field| {
            typed
                .get(&field.name())
                .is_some_and(|text| *text != field.initial_text())
        })
    }

    fn collect(&self, typed: &Typed, wanted: impl Fn(&Field) -> bool) -> Result<Value, String> {
        let mut whole = json!({});
        for field in self.fields.iter().filter(|field| wanted(field)) {
            let read = field.read(typed.get(&field.name()).map_or("", String::as_str));
            if let Some(value) = read.map_err(|fault| format!("{}: {fault}.", field.label))? {
                *field
                    .path
                    .iter()
                    .fold(&mut whole, |place, name| &mut place[name]) = value;
            }
        }
        Ok(whole)
    }
}

/// Follows references, and takes `null` out of a choice of types. The flag says that there was one.
fn resolve<'a>(root: &'a Value, mut schema: &'a Value) -> (&'a Value, bool) {
    let mut nullable = false;
    for _ in 0..8 {
        let target = schema["$ref"]
            .as_str()
            .and_then(|path| root.pointer(path.strip_prefix('#')?));
        let branches = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
        schema = match (target, branches.map(Vec::as_slice)) {
            (Some(target), _) => target,
            (_, Some([one, null] | [null, one])) if null["type"] == "null" => {
                nullable = true;
                one
            }
            _ => break,
        };
    }
    (
        schema,
        nullable
            || schema["type"]
                .as_array()
                .is_some_and(|types| types.contains(&json!("null"))),
    )
}

impl Control {
    fn of(schema: &Value, initial: Option<&Value>) -> Self {
        let option = |value: &Value| {
            (
                value.as_str().map_or_else(|| value.to_string(), label),
                value.clone(),
            )
        };
        let constants = |branches: &Vec<Value>| {
            branches
                .iter()
                .map(|branch| branch.get("const").map(option))
                .collect::<Option<Vec<_>>>()
        };
        let listed = schema["enum"]
            .as_array()
            .map(|values| values.iter().map(option).collect());
        if let Some(options) = listed.or_else(|| schema["oneOf"].as_array().and_then(constants)) {
            return Self::Choice(options);
        }
        let types = schema["type"]
            .as_array()
            .map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        let types: Vec<_> = types
            .iter()
            .filter_map(Value::as_str)
            .filter(|name| *name != "null")
            .collect();
        let words = initial.and_then(Value::as_str).unwrap_or_default();
        match types[..] {
            ["boolean"] => Self::Choice(vec![
                ("Yes".into(), json!(true)),
                ("No".into(), json!(false)),
            ]),
            ["integer"] => Self::Integer,
            ["number"] => Self::Number,
            // A text box would hide such characters, or drop them.
            ["string"] if conceals(words) => Self::Json,
            ["string"] if words.contains('\n') || schema["maxLength"].as_u64() > Some(200) => {
                Self::Lines
            }
            ["string"] => Self::Line,
            _ => Self::Json,
        }
    }
}

impl Field {
    fn new(
        root: &Value,
        schema: &Value,
        path: Vec<String>,
        required: bool,
        given: Option<Value>,
    ) -> Self {
        let (resolved, nullable) = resolve(root, schema);
        let either = |keyword: &str| schema.get(keyword).or(resolved.get(keyword));
        let initial = given
            .or(either("default").cloned())
            .filter(|value| !value.is_null());
        let control = Control::of(resolved, initial.as_ref());
        let mut help: Vec<_> = either("description")
            .and_then(Value::as_str)
            .map(str::to_owned)
            .into_iter()
            .collect();
        match (
            resolved.get("minimum").filter(|least| **least != 0),
            resolved.get("maximum"),
        ) {
            (Some(least), Some(most)) => help.push(format!("From {least} to {most}.")),
            (Some(least), None) => help.push(format!("At least {least}.")),
            (None, Some(most)) => help.push(format!("At most {most}.")),
            (None, None) => {}
        }
        if matches!(control, Control::Json) {
            help.push("Write it as JSON.".to_owned());
        }
        let named = path
            .iter()
            .map(|name| label(name))
            .collect::<Vec<_>>()
            .join(" › ");
        let label = schema["title"]
            .as_str()
            .map_or_else(|| named.replace(" cents", " in cents"), str::to_owned);
        let blank = match (required, nullable) {
            (false, _) => Blank::Omitted,
            (true, true) => Blank::Null,
            (true, false) => Blank::Required,
        };
        Self {
            path,
            label,
            help: help.join(" "),
            control,
            blank,
            initial,
        }
    }

    /// A name that is safe in an attribute, and that no other path has.
    fn name(&self) -> String {
        let byte = |byte: u8| match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' => char::from(byte).to_string(),
            _ => format!("-{byte:02x}"),
        };
        self.path.iter().fold("value".to_owned(), |name, part| {
            name + "." + &part.bytes().map(byte).collect::<String>()
        })
    }

    fn initial_text(&self) -> String {
        match (&self.control, &self.initial) {
            (_, None) => String::new(),
            (Control::Choice(options), Some(value)) => options
                .iter()
                .position(|option| option.1 == *value)
                .map(|at| at.to_string())
                .unwrap_or_default(),
            (Control::Line | Control::Lines, Some(Value::String(words))) => words.clone(),
            (_, Some(value)) => escaped_json(&format!("{value:#}")),
        }
    }

    fn read(&self, typed: &str) -> Result<Option<Value>, String> {
        let is_text = matches!(self.control, Control::Line | Control::Lines);
        let typed = if is_text { typed } else { typed.trim() };
        match self.blank {
            _ if !typed.is_empty() => {}
            Blank::Omitted => return Ok(None),
            Blank::Null => return Ok(Some(Value::Null)),
            Blank::Required if is_text => {}
            Blank::Required => return Err("this needs a value".to_owned()),
        }
        let parsed = || onceward::json::parse(typed).map_err(|invalid| invalid.to_string());
        let is_digits = typed
            .strip_prefix('-')
            .unwrap_or(typed)
            .bytes()
            .all(|byte| byte.is_ascii_digit());
        Ok(Some(match &self.control {
            Control::Line | Control::Lines => json!(typed),
            Control::Choice(options) => typed
                .parse()
                .ok()
                .and_then(|at: usize| options.get(at))
                .ok_or("pick one of the choices")?
                .1
                .clone(),
            Control::Integer if !is_digits => {
                return Err("write a whole number, in digits only".to_owned());
            }
            Control::Integer => {
                let number = typed.parse().ok().and_then(serde_json::Number::from_i128);
                Value::Number(number.ok_or("this number is out of range")?)
            }
            Control::Number if typed.parse::<f64>().is_err() => {
                return Err("write a number, such as 12.5".to_owned());
            }
            Control::Number | Control::Json => parsed()?,
        }))
    }

    fn render(&self, id: &str, typed: &str) -> Markup {
        let name = self.name();
        let required = self.blank == Blank::Required;
        let help_id = (!self.help.is_empty()).then(|| format!("{id}-help"));
        let title = html! { (text(&self.label)) @if !required { span.soft { " (optional)" } } };
        let help =
            html! { @if let Some(id) = &help_id { p.soft.small id=(id) { (text(&self.help)) } } };
        let is_picked = |at: usize| typed == at.to_string();
        html! {
            @match &self.control {
                Control::Choice(options) if required && options.len() <= MAX_RADIOS => fieldset.field {
                    legend { (title) }
                    div {
                        @for (at, (option, _)) in options.iter().enumerate() {
                            label.option {
                                input type="radio" name=(name) value=(at) checked[is_picked(at)] required; (text(option))
                            }
                        }
                    }
                    (help)
                },
                control => div.field {
                    label for=(id) { (title) }
                    @match control {
                        Control::Choice(options) => select id=(id) name=(name) required[required] aria-describedby=[&help_id] {
                            option value="" { "Choose…" }
                            @for (at, (option, _)) in options.iter().enumerate() {
                                option value=(at) selected[is_picked(at)] { (flat(option)) }
                            }
                        },
                        // A browser drops the first line break of a text area.
                        Control::Lines | Control::Json => textarea.json[matches!(control, Control::Json)]
                            id=(id) name=(name) rows="3" aria-describedby=[&help_id] { "\n" (typed) },
                        _ => (self.line(id, typed, help_id.as_deref())),
                    }
                    (help)
                },
            }
        }
    }

    /// Numbers are text too: a browser would round a number field past 2^53.
    fn line(&self, id: &str, typed: &str, help_id: Option<&str>) -> Markup {
        let is_money = matches!(self.control, Control::Integer)
            && self.path.last().is_some_and(|name| is_cents(name));
        let preview = is_money.then(|| format!("{id}-money"));
        let required = self.blank == Blank::Required && !matches!(self.control, Control::Line);
        html! {
            input type="text" id=(id) name=(self.name()) value=(typed) required[required] autocomplete="off"
                inputmode=[is_money.then_some("numeric")] data-cents=[&preview] aria-describedby=[help_id];
            @if let Some(preview) = preview {
                output.small.scripted-only id=(preview) data-keep {
                    @if let Some(money) = typed.parse().ok().and_then(|cents| in_cents("cents", &cents)) {
                        "That is " (money)
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn typed(pairs: &[(&str, &str)]) -> Typed {
        pairs
            .iter()
            .map(|(name, text)| (name.to_string(), text.to_string()))
            .collect()
    }

    #[test]
    fn reads_each_kind_of_field() {
        let schema = json!({
            "$defs": {"To": {"properties": {"zip code": {"type": "string"}}, "required": ["zip code"]}},
            "properties": {
                "to": {"$ref": "#/$defs/To"}, "cents": {"type": "integer"}, "fast": {"type": "boolean"},
                "note": {"type": ["string", "null"]}, "size": {"enum": ["s", 2]}, "tags": {"type": "array"},
            },
            "required": ["to", "cents", "fast", "note"],
        });
        let form = SchemaForm::new(&schema, "Answer");
        let mut filled = typed(&[
            ("value.to.zip-20code", "007"),
            ("value.cents", "9007199254740993"),
            ("value.fast", "1"),
            ("value.size", "1"),
        ]);
        let expected = json!({"to": {"zip code": "007"}, "cents": 9_007_199_254_740_993_u64, "fast": false, "note": null, "size": 2});
        assert_eq!(form.read(&filled), Ok(expected));
        for bad in ["12.5", "1e3", "1,000", "-", "", "99999999999999999999"] {
            filled.insert("value.cents".to_owned(), bad.to_owned());
            assert!(
                form.read(&filled).unwrap_err().starts_with("Cents: "),
                "{bad}"
            );
        }
    }

    #[test]
    fn falsy_answers_are_answers() {
        for (kind, text, value) in [
            ("string", "", json!("")),
            ("integer", "0", json!(0)),
            ("null", "null", Value::Null),
        ] {
            assert_eq!(
                SchemaForm::new(&json!({"type": kind}), "Answer").read(&typed(&[("value", text)])),
                Ok(value)
            );
        }
    }

    #[test]
    fn a_schema_that_refers_to_itself_ends() {
        let schema = json!({"properties": {"next": {"$ref": "#"}}, "required": ["next"]});
        assert_eq!(SchemaForm::new(&schema, "Answer").fields.len(), 1);
    }

    #[test]
    fn an_edit_holds_only_what_changed() {
        let fields = json!({"memo": {"type": "string"}, "cents": {"type": "integer"}});
        let expects = json!({"properties": {"args": {"properties": fields}}});
        let form = SchemaForm::editing(&expects, &json!({"memo": "a\u{202e}", "cents": 900}));
        let filled = typed(&[("value.memo", r#""a\u202e""#), ("value.cents", "400")]);
        assert_eq!(form.read_changes(&filled), Ok(json!({"cents": 400})));
    }
}
