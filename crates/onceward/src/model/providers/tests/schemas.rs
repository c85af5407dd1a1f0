//! A valid schema goes out in a form that each vendor takes.

use std::sync::Arc;

use serde_json::{Value, json};

use super::mock::{Mock, ok};
use super::{body, samples};
use crate::json::Schema;
use crate::model::providers::Api;
use crate::model::providers::schema::{Subset, parameters};
use crate::model::{Deltas, ModelRequest, ToolSpec};

fn request_with(name: &str, schema: Value) -> ModelRequest {
    let mut request = ModelRequest::new("hi");
    let tool = ToolSpec::new(name, "", Schema::new(schema).unwrap());
    request.tools.push(Arc::new(tool));
    request
}

#[test]
fn alternatives_at_the_top_become_one_object_that_takes_them_all() {
    let by = |kind: &str| json!({"properties": {"by": {"const": kind}, kind: {"type": "string"}}, "required": ["by", kind]});
    let adapted = parameters(&json!({
        "allOf": [{"$ref": "#/$defs/base"}],
        "oneOf": [by("charge"), by("invoice")],
        "if": {"required": ["invoice"]},
        "then": {"properties": {"line": {"type": "integer"}}, "required": ["line"]},
        "$defs": {"base": {"properties": {"cents": {"type": "integer"}}, "required": ["cents"]}},
    }));
    let keys = Vec::from_iter(adapted.as_object().unwrap().keys());
    assert_eq!(keys, ["description", "properties", "required", "type"]);
    assert_eq!(adapted["required"], json!(["cents", "by"]));
    assert_eq!(adapted["properties"].as_object().unwrap().len(), 5);
    assert!(
        adapted["description"]
            .as_str()
            .unwrap()
            .contains("exactly one")
    );
    let adapted = Schema::new(adapted).unwrap();
    adapted
        .check(&json!({"cents": 1, "by": "charge", "charge": "c"}))
        .unwrap();
    adapted
        .check(&json!({"cents": 1, "by": "invoice", "invoice": "i", "line": 2}))
        .unwrap();
}

#[test]
fn older_drafts_and_references_are_written_out() {
    let text = json!({"type": "string"});
    let cases = [
        (
            json!({"type": ["array", "null"]}),
            json!({"type": ["array", "null"], "items": {}}),
        ),
        (
            json!({"type": "array", "items": [text, {"type": "array"}], "additionalItems": false}),
            json!({"type": "array", "prefixItems": [text, {"type": "array", "items": {}}], "items": {}, "maxItems": 2}),
        ),
        (
            json!({"minimum": 0, "exclusiveMinimum": true}),
            json!({"exclusiveMinimum": 0}),
        ),
        (
            json!({"$ref": "#/properties/other", "description": "Mine."}),
            json!({"type": "string", "description": "Mine."}),
        ),
        (json!({"$ref": "#/definitions/a%20b"}), text.clone()),
        (json!({"$ref": "#word"}), text.clone()),
        (
            json!({"default": {"$ref": "#"}}),
            json!({"default": {"$ref": "#"}}),
        ),
        (
            json!({"properties": {"id": text, "never": false}}),
            json!({"properties": {"id": text}}),
        ),
        (
            json!({"$ref": "#"}),
            json!({"type": "object", "description": "It has the form of the value that holds it."}),
        ),
    ];
    for (property, expected) in cases {
        let adapted = parameters(&json!({
            "type": "object",
            "properties": {"it": property, "other": text},
            "definitions": {"a b": {"type": "string", "$anchor": "word"}},
        }));
        assert_eq!(
            adapted,
            json!({"type": "object", "properties": {"it": expected, "other": text}})
        );
    }
}

#[test]
fn references_that_multiply_stay_small() {
    let mut schema = json!({"$ref": "#/$defs/0"});
    for level in 0..60 {
        let next = json!({"$ref": format!("#/$defs/{}", level + 1)});
        schema["$defs"][level.to_string()] =
            json!({"type": "object", "properties": {"a": next, "b": next, "c": next}});
    }
    let text = parameters(&schema).to_string();
    assert!(
        text.len() < 200_000 && !text.contains("$ref"),
        "{}",
        text.len()
    );
}

#[test]
fn a_subset_keeps_what_it_leaves_out_in_the_description() {
    let schema = json!({"type": "object", "required": ["undefined"], "properties": {
        "cents": {"type": "integer", "exclusiveMinimum": 0, "title": "Cents"},
        "kind": {"const": "card"},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    }});
    let mut expected = json!({"type": "object", "required": ["undefined"], "properties": {
        "cents": {"type": "integer", "description": r#"Also: {"exclusiveMinimum":0}"#},
        "kind": {"type": "string", "enum": ["card"]},
        "note": schema["properties"]["note"],
        "undefined": {},
    }});
    let sent = body(Api::Gemini, &request_with("2fa", schema.clone()));
    let declared = &sent["tools"][0]["functionDeclarations"][0];
    assert_eq!(declared["parametersJsonSchema"], expected);
    assert_eq!(declared["name"], "_2fa");

    let mut plain = schema;
    Subset::Plain.apply(&mut plain);
    expected["properties"]["note"] = json!({"type": "string"});
    assert_eq!(plain, expected);
}

#[tokio::test]
async fn an_argument_that_anthropic_would_refuse_has_another_name_on_the_wire_only() {
    let schema = json!({"properties": {"filter[id]": {}, "$top": {}, "_top": {}}, "required": ["filter[id]"]});
    let mut request = request_with("refund", schema);
    let call = |args: &str| ok(&samples::one_call(Api::Anthropic, args, false));
    let mock = Mock::start([
        call(r#"{"filter_id_": 7, "_top": 1}"#),
        call(r#"{"filter_id_": 7, "filter[id]": 8}"#),
    ])
    .await;
    let model = mock.model(Api::Anthropic);
    let output = model.generate(&request, &Deltas::default()).await.unwrap();
    assert_eq!(output.calls[0].args, json!({"filter[id]": 7, "_top": 1}));

    request.correct(output, "Again.");
    let output = model.generate(&request, &Deltas::default()).await.unwrap();
    assert!(output.calls[0].problem.as_ref().unwrap().contains("twice"));
    assert!(!mock.last_text().contains("filter[id]") && !mock.last_text().contains("$top"));
    let schema = mock.bodies()[1]["tools"][0]["input_schema"].take();
    assert_eq!(schema["properties"].as_object().unwrap().len(), 3);
    assert_eq!(schema["required"], json!(["filter_id_"]));
}
