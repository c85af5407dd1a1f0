//! The top level of a tool's schema. OpenAI and Anthropic take only a plain object there.

use serde_json::{Map, Value, json};

use super::{describe, describe_keywords, into_fields, merge};

const CONDITIONS: [&str; 6] = ["not", "if", "then", "else", "enum", "const"];

/// Moves the properties of every alternative up. The rule that chose among them goes in the description.
pub(super) fn flatten(fields: &mut Map<String, Value>) {
    for mut part in take_schemas(fields, "allOf") {
        flatten(&mut part);
        if let Some(Value::String(more)) = part.remove("description") {
            describe(fields, &more);
        }
        merge(fields, part);
    }
    for (key, how_many) in [("anyOf", "at least one"), ("oneOf", "exactly one")] {
        let choices = take_schemas(fields, key);
        if choices.is_empty() {
            continue;
        }
        let rule = format!(
            "The arguments must fit {how_many} of these: {}",
            json!(choices)
        );
        describe(fields, &rule);
        add_choices(fields, choices);
    }
    for key in ["then", "else"] {
        let Some(branch) = fields.get(key).cloned() else {
            continue;
        };
        // The empty choice stands for the other branch, so nothing becomes required.
        add_choices(fields, vec![into_fields(branch), Map::new()]);
    }
    describe_keywords(fields, |key| CONDITIONS.contains(&key));
    fields.insert("type".into(), "object".into());
}

fn take_schemas(fields: &mut Map<String, Value>, key: &str) -> Vec<Map<String, Value>> {
    match fields.remove(key) {
        Some(Value::Array(list)) => list.into_iter().map(into_fields).collect(),
        _ => Vec::new(),
    }
}

fn add_choices(fields: &mut Map<String, Value>, choices: Vec<Map<String, Value>>) {
    let mut forms = std::collections::BTreeMap::<String, Vec<Value>>::new();
    let mut required_by_all: Option<Vec<Value>> = None;
    for mut choice in choices {
        flatten(&mut choice);
        let required = match choice.remove("required") {
            Some(Value::Array(names)) => names,
            _ => Vec::new(),
        };
        required_by_all
            .get_or_insert_with(|| required.clone())
            .retain(|name| required.contains(name));
        for (name, form) in into_fields(choice.remove("properties").unwrap_or_default()) {
            let known = forms.entry(name).or_default();
            if !known.contains(&form) {
                known.push(form);
            }
        }
    }
    // What the object says of a property holds for every choice, so that stays as it is.
    let own = fields.get("properties");
    forms.retain(|name, _| own.is_none_or(|own| own.get(name).is_none()));
    let mut properties = Map::new();
    for (name, mut forms) in forms {
        let form = match forms.len() {
            1 => forms.remove(0),
            _ => json!({"anyOf": forms}),
        };
        properties.insert(name, form);
    }
    let mut more = into_fields(json!({"properties": properties}));
    if let Some(required) = required_by_all.filter(|names| !names.is_empty()) {
        more.insert("required".into(), required.into());
    }
    merge(fields, more);
}
