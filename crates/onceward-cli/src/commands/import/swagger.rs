//! Swagger 2 in the terms of OpenAPI 3, as far as the import reads them.

use serde_json::{Map, Value, json};

use super::document::resolve;
use super::operation::METHODS;

const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data";

pub(super) fn upgrade(root: &mut Value) {
    let mut paths = Map::new();
    for (path, item) in root["paths"].as_object().into_iter().flatten() {
        let mut operations = Map::new();
        for method in METHODS
            .into_iter()
            .filter(|method| item[method].is_object())
        {
            operations.insert(method.to_owned(), operation(root, item, &item[method]));
        }
        paths.insert(path.clone(), operations.into());
    }
    let mut schemes = Map::new();
    for (name, old) in root["securityDefinitions"]
        .as_object()
        .into_iter()
        .flatten()
    {
        let scheme = match old["type"].as_str() {
            Some("basic") => json!({"type": "http", "scheme": "basic"}),
            Some("oauth2") if old["flow"] == "application" => {
                json!({"type": "oauth2", "flows": {"clientCredentials": old}})
            }
            _ => old.clone(),
        };
        schemes.insert(name.clone(), scheme);
    }
    let is_plain = root["schemes"] == json!(["http"]);
    let scheme = if is_plain { "http" } else { "https" };
    let origin = root["host"]
        .as_str()
        .map(|host| format!("{scheme}://{host}"));
    let url = origin.unwrap_or_default() + root["basePath"].as_str().unwrap_or_default();
    root["servers"] = json!([{ "url": url }]);
    root["components"] = json!({ "securitySchemes": schemes });
    root["paths"] = paths.into();
}

fn operation(root: &Value, item: &Value, old: &Value) -> Value {
    let mut new = old.clone();
    let mut parameters = Vec::new();
    let mut fields = Map::new();
    let mut required = Vec::new();
    let lists = [&item["parameters"], &old["parameters"]];
    for written in lists.into_iter().filter_map(Value::as_array).flatten() {
        // A `$ref` that fails is left for the import to report.
        let parameter = resolve(root, written).unwrap_or(written);
        match (parameter["in"].as_str(), parameter["name"].as_str()) {
            (Some("body"), _) => {
                let content = json!({"application/json": {"schema": parameter["schema"]}});
                new["requestBody"] = json!({"content": content, "required": parameter["required"]});
            }
            (Some("formData"), Some(name)) => {
                fields.insert(name.to_owned(), parameter.clone());
                required.extend((parameter["required"] == true).then_some(name));
            }
            (Some(_), Some(_)) => parameters.push(with_schema(parameter)),
            _ => parameters.push(written.clone()),
        }
    }
    if !fields.is_empty() {
        let accepted = old.get("consumes").unwrap_or(&root["consumes"]);
        let kind = if *accepted == json!([MULTIPART]) {
            MULTIPART
        } else {
            FORM
        };
        let schema = json!({"type": "object", "properties": fields, "required": required});
        new["requestBody"] = json!({"content": {kind: {"schema": schema}}});
    }
    new["parameters"] = parameters.into();
    new
}

/// A parameter had its schema's keywords among its own.
fn with_schema(old: &Value) -> Value {
    let mut new = old.clone();
    new["schema"] = old.clone();
    new["explode"] = (old["collectionFormat"] == "multi").into();
    match old["collectionFormat"].as_str() {
        Some("ssv") => new["style"] = "spaceDelimited".into(),
        Some("pipes") => new["style"] = "pipeDelimited".into(),
        _ => {}
    }
    new
}
