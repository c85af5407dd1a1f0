//! An operation's parameters and body, as a tool's arguments and the fields of its request.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::operation::Operation;
use super::schema::{Converter, describe, items};
use super::write::{key, literal, quoted, unique};

const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data";
/// No model may set these. The last three would turn a read into a write.
const FIXED_HEADERS: [&str; 11] = [
    "accept",
    "authorization",
    "content-type",
    "content-length",
    "host",
    "transfer-encoding",
    "cookie",
    "proxy-authorization",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
];

#[derive(Default)]
pub(super) struct Inputs {
    /// Each argument with its schema, in the order of the description.
    pub(super) arguments: Vec<(String, Value)>,
    pub(super) required: Vec<String>,
    /// The path, with a template for each of its parameters.
    pub(super) path: String,
    /// For the `request` table.
    pub(super) lines: Vec<String>,
    /// The field that gets the idempotency key.
    pub(super) key_field: Option<String>,
    pub(super) notes: BTreeSet<String>,
    is_effect: bool,
    taken: BTreeSet<String>,
}

impl Inputs {
    /// `sign_in` names the fields that credentials fill, in lower case.
    pub(super) fn of<'d>(
        operation: &Operation<'d>,
        converter: &Converter<'d>,
        sign_in: &[String],
    ) -> Result<Self, String> {
        let mut inputs = Self {
            is_effect: !operation.is_read(),
            ..Self::default()
        };
        // An operation's own parameter replaces its path's.
        let mut parameters = BTreeMap::new();
        for written in
            items(&operation.item["parameters"]).chain(items(&operation.own["parameters"]))
        {
            let parameter = converter.document.resolve(written)?;
            let name = parameter["name"]
                .as_str()
                .ok_or("a parameter has no name")?;
            parameters.insert(
                (parameter["in"].as_str().unwrap_or_default(), name),
                parameter,
            );
        }
        inputs.read_path(operation.path, &parameters, converter)?;
        for (&(place, name), &parameter) in &parameters {
            let lower = name.to_lowercase();
            let table = match place {
                _ if place == "path" || sign_in.contains(&lower) => continue,
                "header" if FIXED_HEADERS.contains(&lower.as_str()) => continue,
                "header" => "headers",
                "query" => "query",
                _ if parameter["required"] != true => continue,
                _ => {
                    return Err(format!(
                        "it needs `{name}` in a {place}, which a tool cannot send"
                    ));
                }
            };
            let schema = inputs.schema_of(parameter, converter)?;
            inputs.add_parameter(table, name, parameter, schema);
        }
        if inputs.is_effect {
            inputs.read_body(
                converter.document.resolve(&operation.own["requestBody"])?,
                converter,
            )?;
        }
        Ok(inputs)
    }

    fn read_path<'d>(
        &mut self,
        path: &str,
        parameters: &BTreeMap<(&str, &str), &'d Value>,
        converter: &Converter<'d>,
    ) -> Result<(), String> {
        // Some descriptions tell two operations of one path apart by a fragment.
        let mut rest = path.split('#').next().unwrap_or_default();
        if !rest.starts_with('/') {
            return Err("its path does not start with a slash".to_owned());
        }
        while let Some((before, after)) = rest.split_once('{') {
            let (name, after) = after
                .split_once('}')
                .ok_or("a brace in its path is not closed")?;
            let schema = match parameters.get(&("path", name)) {
                Some(parameter) => self.schema_of(parameter, converter)?,
                None => json!({"type": "string"}),
            };
            let join = if is_of_type(&schema, "array") {
                " | join(',')"
            } else {
                ""
            };
            let argument = self.add_argument(name, schema, true);
            self.path += &format!("{}{{{{ args.{argument}{join} }}}}", literal(before));
            rest = after;
        }
        self.path += &literal(rest);
        Ok(())
    }

    fn schema_of<'d>(
        &mut self,
        parameter: &'d Value,
        converter: &Converter<'d>,
    ) -> Result<Value, String> {
        let written = parameter.get("schema");
        let written = written.unwrap_or(&parameter["content"]["application/json"]["schema"]);
        let mut schema = converter.convert(written, &mut self.notes)?;
        if let (Value::Object(schema), Some(text)) =
            (&mut schema, parameter["description"].as_str())
        {
            describe(schema, text);
        }
        Ok(schema)
    }

    /// It gives the argument's name, which a template can spell.
    fn add_argument(&mut self, field: &str, schema: Value, is_required: bool) -> String {
        let name = field.replace('<', "_lt").replace('>', "_gt");
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let name = name.trim_matches('_');
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic());
        let lead = if starts_well { "" } else { "arg_" };
        let name = unique(&format!("{lead}{name}"), &mut self.taken);
        self.arguments.push((name.clone(), schema));
        if is_required {
            self.required.push(name.clone());
        }
        name
    }

    fn add_line(&mut self, table: &str, field: &str, code: &str) {
        self.lines
            .push(format!("{table}.{} = \"{{{{ {code} }}}}\"", key(field)));
    }

    /// A model must not choose an idempotency key. To send Onceward's promises nothing.
    fn takes_key(&mut self, table: &str, field: &str) -> bool {
        let takes_key = self.is_effect && is_key_field(field);
        if takes_key {
            self.add_line(table, field, "idempotency_key");
            self.key_field = Some(field.to_owned());
        }
        takes_key
    }

    fn add_parameter(&mut self, table: &str, field: &str, parameter: &Value, schema: Value) {
        if self.takes_key(table, field) {
            return;
        }
        let filter = match parameter["style"].as_str() {
            _ if parameter["content"].is_object() => Some("tojson"),
            _ if !is_of_type(&schema, "array") || parameter["explode"] == true => None,
            Some("spaceDelimited") => Some("join(' ')"),
            Some("pipeDelimited") => Some("join('|')"),
            _ if parameter["explode"] == false || table == "headers" => Some("join(',')"),
            _ => None,
        };
        if is_of_type(&schema, "object") && filter.is_none() && parameter["style"] != "deepObject" {
            let note = format!(
                "`{field}` is sent as {field}[name]=value, which the service may not expect"
            );
            self.notes.insert(note);
        }
        let argument = self.add_argument(field, schema, parameter["required"] == true);
        let code = match filter {
            Some(filter) => format!(
                "args.{argument} | {filter} if args.{argument} is defined and args.{argument} is not none"
            ),
            None => format!("args.{argument}"),
        };
        self.add_line(table, field, &code);
    }

    fn read_body<'d>(&mut self, body: &'d Value, converter: &Converter<'d>) -> Result<(), String> {
        let Some(content) = body["content"]
            .as_object()
            .filter(|content| !content.is_empty())
        else {
            return Ok(());
        };
        let known = content
            .iter()
            .filter_map(|(kind, media)| Some((table_for(kind)?, kind, media)));
        let Some(((_, table), kind, media)) = known.min_by_key(|(choice, ..)| *choice) else {
            let kinds: Vec<&str> = content.keys().map(String::as_str).collect();
            return Err(format!(
                "its body is {}, which the import cannot write",
                kinds.join(" or ")
            ));
        };
        if table == "json" && kind != "application/json" && !kind.contains(['*', '{']) {
            self.lines
                .push(format!("headers.Content-Type = {}", quoted(kind)));
        }
        let schema = converter.convert(&media["schema"], &mut self.notes)?;
        let has_own_fields = |branch: &Value| branch.get("properties").is_some();
        let is_open = schema
            .get("additionalProperties")
            .is_some_and(|others| *others != false);
        let has_alternatives = schema.get("anyOf").is_some();
        let is_flat = has_own_fields(&schema) && !is_open && !has_alternatives;
        if table == "text" || (table == "json" && !is_flat) {
            let parts = items(&schema["anyOf"]).chain([&schema]);
            let fields = parts.filter_map(|part| part["properties"].as_object());
            for field in fields
                .flat_map(Map::keys)
                .filter(|field| is_key_field(field))
            {
                self.notes.insert(format!(
                    "a model chooses `{field}`. Send {{{{ idempotency_key }}}} there before you declare `resend_within`"
                ));
            }
            let schema = if table == "text" {
                json!({"type": "string"})
            } else {
                schema
            };
            let argument =
                self.add_argument("body", schema, body["required"] == true || table == "text");
            self.lines
                .push(format!("{table} = \"{{{{ args.{argument} }}}}\""));
            return Ok(());
        }
        if has_alternatives {
            let note = "its body has alternatives, and which fields go together is not checked";
            self.notes.insert(note.to_owned());
        }
        let has_lists = self.add_fields(table, &schema)?;
        let mut encodings = media["encoding"]
            .as_object()
            .into_iter()
            .flat_map(Map::values);
        if table == "form"
            && has_lists
            && !encodings.any(|encoding| encoding["style"] == "deepObject")
        {
            self.lines.push(r#"form_lists = "repeated""#.to_owned());
        }
        Ok(())
    }

    /// Makes an argument of each field of a body, and says whether any is a list.
    fn add_fields(&mut self, table: &str, schema: &Value) -> Result<bool, String> {
        let mut fields = Map::new();
        for part in items(&schema["anyOf"]).chain([schema]) {
            fields.extend(part["properties"].as_object().cloned().unwrap_or_default());
        }
        let mut has_lists = false;
        for (field, property) in fields {
            let is_required = items(&schema["required"]).any(|name| *name == field);
            let is_file = property["format"] == "binary" || property["items"]["format"] == "binary";
            if is_file && is_required {
                return Err(format!(
                    "it needs the file `{field}`, which a tool cannot send"
                ));
            }
            if is_file {
                self.notes
                    .insert(format!("the file `{field}` cannot be sent"));
            } else if !self.takes_key(table, &field) {
                has_lists |= is_of_type(&property, "array");
                let argument = self.add_argument(&field, property, is_required);
                self.add_line(table, &field, &format!("args.{argument}"));
            }
        }
        Ok(has_lists)
    }
}

/// The key of a request that sends this media type, after its rank among the choices.
fn table_for(kind: &str) -> Option<(u8, &'static str)> {
    match kind.split(';').next()?.trim() {
        "application/json" => Some((0, "json")),
        kind if kind.ends_with("json") || kind == "*/*" => Some((1, "json")),
        FORM => Some((2, "form")),
        MULTIPART => Some((3, "multipart")),
        "text/plain" => Some((4, "text")),
        _ => None,
    }
}

fn is_key_field(field: &str) -> bool {
    let name = field.to_lowercase().replace(['-', '_'], "");
    let ends = ["idempotencykey", "idempotencytoken", "paypalrequestid"];
    ends.iter().any(|end| name.ends_with(end))
}

fn is_of_type(schema: &Value, name: &str) -> bool {
    schema["type"] == name || items(&schema["type"]).any(|item| item == name)
}
