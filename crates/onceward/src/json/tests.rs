use serde_json::{Value, json};

use super::{Schema, float_spellings, parse};

/// The normal form as text, which tells `1` from `1.0`, or the fault.
fn normal(schema: &Value, text: &str) -> String {
    let schema = Schema::new(schema.clone()).unwrap();
    match schema.normalize(&parse(text).unwrap()) {
        Ok(value) => {
            assert_eq!(
                schema.normalize(&value).unwrap(),
                value,
                "a normal form stays as it is"
            );
            value.to_string()
        }
        Err(fault) => fault.to_string(),
    }
}

#[test]
fn whole_numbers_are_integers_under_any_type() {
    for items in [json!({"type": "number"}), json!({})] {
        assert_eq!(
            normal(
                &json!({"items": items}),
                "[1043.0, 1.043e3, -0.0, -0, -7e0, 0.5, 9007199254740993]"
            ),
            "[1043,1043,0,0,-7,0.5,9007199254740993]"
        );
    }
}

#[test]
fn a_large_float_is_refused_only_if_it_could_mean_two_integers() {
    assert_eq!(normal(&json!({}), "9007199254740992.0"), "9007199254740992");
    assert_eq!(normal(&json!({}), "-1e18"), "-1000000000000000000");
    assert_eq!(normal(&json!({}), "1e300"), json!(1e300).to_string());
    for number in ["1.2345678901234568e18", "-9.223372036854775e18"] {
        let fault = normal(&json!({}), &format!(r#"{{"a/b": [{number}]}}"#));
        assert!(
            fault.starts_with("/a~1b/0: ") && fault.contains("too large"),
            "{fault}"
        );
    }
}

#[test]
fn defaults_are_found_wherever_a_schema_can_put_them() {
    let part = json!({"properties": {"n": {"default": 5.0}}});
    let draft_7 = "http://json-schema.org/draft-07/schema#";
    let objects = [
        part.clone(),
        json!({"allOf": [{}, part]}),
        json!({"anyOf": [{"type": "string"}, part]}),
        json!({"oneOf": [{"required": ["x"], "properties": {"n": {"default": 6}}}, part]}),
        json!({"if": {"required": ["x"]}, "else": part}),
        json!({"$ref": "#/$defs/a%20b", "$defs": {"a b": part}}),
        json!({"$ref": "#here", "$defs": {"a": {"$anchor": "here", "allOf": [part]}}}),
        json!({"$ref": "urn:shop:a", "$defs": {"a": {"$id": "urn:shop:a", "allOf": [part]}}}),
        json!({"properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"default": 5}}}),
        json!({"properties": {"n": {"$ref": "#/$defs/n", "default": 5}}, "$defs": {"n": {"default": 6}}}),
        json!({"properties": {"n": {"anyOf": [{"type": "integer", "default": 5}, {"type": "null"}]}}}),
    ];
    for schema in objects {
        assert_eq!(normal(&schema, "{}"), r#"{"n":5}"#, "{schema}");
    }
    for schema in [
        json!({"items": part}),
        json!({"prefixItems": [part]}),
        json!({"$schema": draft_7, "items": [part]}),
    ] {
        assert_eq!(normal(&schema, "[{}]"), r#"[{"n":5}]"#, "{schema}");
    }
    let nested = [
        json!({"properties": {"a": part}}),
        json!({"additionalProperties": part}),
        json!({"patternProperties": {"^a": part, "^b": {"properties": {"m": {"default": 1}}}}}),
        json!({"dependentSchemas": {"a": {"properties": {"a": part}}}}),
    ];
    for schema in nested {
        assert_eq!(
            normal(&schema, r#"{"a": {}}"#),
            r#"{"a":{"n":5}}"#,
            "{schema}"
        );
    }
}

#[test]
fn a_ref_is_followed_from_the_id_around_it() {
    let inner = json!({
        "$id": "https://shop.example/inner",
        "properties": {"n": {"$ref": "#/$defs/n"}},
        "$defs": {"n": {"default": 5}},
    });
    for reference in ["#/$defs/inner", "inner", "https://shop.example/inner"] {
        let schema = json!({
            "$id": "https://shop.example/outer",
            "properties": {"a": {"$ref": reference}},
            "$defs": {"inner": inner, "n": {"default": 6}},
        });
        let filled = normal(&schema, r#"{"a": {}}"#);
        assert_eq!(filled, r#"{"a":{"n":5}}"#, "{reference}");
    }
}

#[test]
fn a_default_can_choose_the_branch_that_has_the_next() {
    let schema = json!({
        "properties": {"by": {"default": "post"}},
        "if": {"properties": {"by": {"const": "mail"}}},
        "then": {"properties": {"days": {"default": 0}}},
        "else": {"properties": {"days": {"default": 3}}},
    });
    assert_eq!(normal(&schema, "{}"), r#"{"by":"post","days":3}"#);
}

#[test]
fn odd_defaults_never_make_a_value_that_does_not_fit() {
    let misfit = json!({"properties": {"cents": {"type": "integer", "default": "500"}}});
    assert!(normal(&misfit, "{}").starts_with("/cents: this must be given"));
    assert_eq!(normal(&misfit, r#"{"cents": 1}"#), r#"{"cents":1}"#);

    let either = json!({
        "properties": {"cents": {"default": 500}, "note": {"default": ""}},
        "not": {"required": ["cents", "percent"]},
    });
    assert_eq!(
        normal(&either, r#"{"percent": 5}"#),
        r#"{"note":"","percent":5}"#
    );

    let required = json!({"properties": {"cents": {"default": 500}}, "required": ["cents"]});
    assert!(normal(&required, "{}").contains("required"));

    let endless =
        Schema::new(json!({"properties": {"next": {"$ref": "#", "default": {}}}})).unwrap();
    assert_eq!(endless.normalize(&json!({})).unwrap(), json!({"next": {}}));

    let large = json!({"items": {"properties": {"text": {"default": "x".repeat(1 << 20)}}}});
    assert!(normal(&large, "[{},{},{},{},{},{},{},{},{}]").contains("larger than"));
}

#[test]
fn null_equals_absent_only_where_it_is_the_default() {
    let schema = json!({"properties": {"a": {"default": null}, "b": {}, "c": {"default": 1}}});
    assert_eq!(
        normal(&schema, r#"{"a": null, "b": null, "c": null}"#),
        r#"{"b":null,"c":null}"#
    );
    assert_eq!(normal(&schema, "{}"), r#"{"c":1}"#);
}

#[test]
fn only_the_numbers_of_an_action_are_spelt_as_floats() {
    let args = json!({"order": 1043, "lines": [2], "shop": "7"});
    assert_eq!(
        float_spellings("é7-1043/2", &[&args]),
        ["é7-1043/2.0", "é7-1043.0/2", "é7-1043.0/2.0"]
    );
    let large = json!(1_000_000_000_000_000_000_u64);
    assert_eq!(
        float_spellings(&large.to_string(), &[&large]),
        [json!(1e18).to_string()]
    );
    assert!(float_spellings("refund-7", &[&args]).is_empty());
    assert_eq!(float_spellings(&"2-".repeat(100), &[&args]).len(), 31);
}
