//! A recording as a case file.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::case::{Answer, Decision, Gives, Opening, Reply, ScriptLine, Source, Step, When};
use super::recording::{Recording, is_asked_by_tool};
use super::story::{Fate, Scene, THREAD};
use crate::trace::State;

/// A shorter pause between two messages is left out.
const MIN_PAUSE: Duration = Duration::from_secs(60);

/// Keys in the order in which a reader wants them. Those with `None` are left out.
type Fields<'a> = Vec<(&'a str, Option<Value>)>;

impl Recording {
    pub(super) fn to_yaml(&self) -> String {
        let case = &self.case;
        let mut lines = vec![
            "# Saved from a stored thread. It holds that thread's messages and results.".to_owned(),
        ];
        lines.extend(block(vec![
            ("name", Some(json!(case.name))),
            ("agent", case.agent.as_ref().map(|agent| json!(agent))),
            ("owner", Some(json!(case.owner))),
            ("tenant", Some(json!(case.tenant))),
            ("metadata", case.metadata.clone()),
        ]));
        let earlier = case.earlier.iter().map(|one| {
            block(vec![
                ("kind", Some(json!(one.kind))),
                ("key", Some(json!(one.key))),
                ("args", one.args.clone()),
                ("returns", Some(one.returns.clone())),
            ])
        });
        lines.extend(list("earlier", earlier));
        lines.extend(list("steps", case.steps.iter().map(step)));
        lines.extend(nested("expect", self.expectations()));
        lines.join("\n") + "\n"
    }

    fn expectations(&self) -> Vec<String> {
        let mut acts = self.story.acts();
        // A sequence sends nothing itself.
        acts.retain(|act| act.fate == Fate::Sent && act.shape["steps"] == json!([]));
        let sent = acts
            .iter()
            .map(|act| some_of(&act.shape, &["tool", "args", "key", "payload"]));
        let scenes = self
            .story
            .scenes()
            .filter(|scene| !is_asked_by_tool(*scene));
        let asked = scenes.filter_map(Scene::asked).map(|asked| {
            let mut lines = some_of(&asked, &["tool", "args", "quorum"]);
            lines.extend(block(vec![("role", Some(asked["role"].clone()))]));
            lines
        });
        let mut lines = Vec::new();
        for (key, items) in [
            ("asked", list("asked", asked)),
            ("sent", list("sent", sent)),
        ] {
            if items.is_empty() {
                lines.push(format!("{key}: []"));
            }
            lines.extend(items);
        }
        if self.case.agent.is_some() && self.root.state() == State::Finished {
            lines.push("state: finished".to_owned());
        }
        lines
    }
}

fn some_of(value: &Value, keys: &[&str]) -> Vec<String> {
    let field = |key| {
        value
            .get(key)
            .filter(|field| !field.is_null())
            .and_then(repeatable)
    };
    block(keys.iter().map(|key| (*key, field(*key))).collect())
}

/// Without the fields that hold a thread's id, which no other play has.
fn repeatable(value: &Value) -> Option<Value> {
    match value {
        Value::Object(fields) => {
            let kept = |(name, field): (&String, _)| Some((name.clone(), repeatable(field)?));
            Some(Value::Object(fields.iter().filter_map(kept).collect()))
        }
        _ => (!value.to_string().contains(THREAD)).then(|| value.clone()),
    }
}

fn step(step: &Step) -> Vec<String> {
    let pause = (step.after >= MIN_PAUSE).then(|| json!(format!("{}s", step.after.as_secs())));
    let mut lines = block(vec![("after", pause)]);
    match &step.opening {
        Some(Opening::User(input)) => lines.extend(block(vec![("user", Some(input.clone()))])),
        Some(Opening::Action(call)) => {
            let fields = vec![
                ("tool", Some(json!(call.tool))),
                ("args", Some(call.args.clone())),
                ("scope", call.scope.as_ref().map(|scope| json!(scope))),
                ("metadata", call.metadata.clone()),
                ("retry", call.retry.then_some(json!(true))),
            ];
            lines.extend(nested("action", block(fields)));
        }
        None => {}
    }
    let chosen = step.chosen_model.as_ref().map(|model| json!(model));
    lines.extend(block(vec![("choose_model", chosen)]));
    lines.extend(list("model", step.script.iter().map(script_line)));
    for source in Source::ALL {
        let mut by_name = BTreeMap::<&str, Vec<_>>::new();
        for one in step.replies.iter().filter(|one| one.source == source) {
            by_name.entry(&one.name).or_default().push(reply(one));
        }
        let lists = by_name.into_iter();
        let lists = lists.flat_map(|(name, replies)| list(&flow(&json!(name)), replies));
        lines.extend(nested(source.key(), lists.collect()));
    }
    lines.extend(list("people", step.people.iter().map(answer)));
    lines.extend(block(vec![("cancel", step.cancel.then_some(json!(true)))]));
    lines
}

fn script_line(line: &ScriptLine) -> Vec<String> {
    let (text, calls) = (&line.output.text, &line.output.calls);
    let says = !text.is_empty() || calls.is_empty();
    let mut lines = block(vec![
        ("agent", line.agent.as_ref().map(|agent| json!(agent))),
        ("when", line.when.as_ref().map(|words| json!(words))),
        ("invalid", line.is_invalid.then_some(json!(true))),
        ("say", says.then(|| json!(text))),
    ]);
    let mut calls: Vec<_> = calls
        .iter()
        .map(|call| {
            // Arguments that were cut off or broken are not kept as an object.
            let args = Some(call.args.clone()).filter(Value::is_object);
            block(vec![("call", Some(json!(call.tool))), ("args", args)])
        })
        .collect();
    if calls.len() == 1 {
        lines.append(&mut calls[0]);
    } else {
        lines.extend(list("calls", calls));
    }
    lines
}

fn reply(reply: &Reply) -> Vec<String> {
    let when = match &reply.when {
        When::Always => ("when", None),
        When::Including(some) => ("when", Some(some.clone())),
        When::Exactly(all) => ("args", Some(all.clone())),
    };
    let (key, value) = match &reply.gives {
        Gives::Returns(value) => ("returns", value.clone()),
        Gives::Output(output) => ("output", json!(output)),
        Gives::Kept(value) => ("kept", value.clone()),
        Gives::Refused(reason) => ("refused", json!(reason)),
        Gives::Error(message) => ("error", json!(message)),
        Gives::Pending => ("pending", json!(true)),
    };
    let tool = reply.tool.as_ref().map(|tool| json!(tool));
    block(vec![("tool", tool), when, (key, Some(value))])
}

fn answer(answer: &Answer) -> Vec<String> {
    let word = |word: &str| ("answer", Some(json!(word)));
    let decision = match &answer.decision {
        Decision::Approve(edits) => vec![word("approve"), ("edit", edits.clone())],
        Decision::Reject(why) => vec![word("reject"), ("reason", why.clone().map(Value::from))],
        Decision::Value(value) => vec![("value", Some(value.clone()))],
        Decision::Dismiss => vec![word("dismiss")],
        Decision::Expire => vec![word("expire")],
    };
    let request = answer.request.fields.clone().into();
    [some_of(&request, &["tool", "args"]), block(decision)].concat()
}

fn block(fields: Fields<'_>) -> Vec<String> {
    let line = |(key, value): (&str, Option<Value>)| Some(format!("{key}: {}", flow(&value?)));
    fields.into_iter().filter_map(line).collect()
}

/// Nothing, if there are no lines.
fn nested(key: &str, lines: Vec<String>) -> Vec<String> {
    let head = (!lines.is_empty()).then(|| format!("{key}:"));
    let indented = lines.into_iter().map(|line| format!("  {line}"));
    head.into_iter().chain(indented).collect()
}

fn list(key: &str, items: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let mut lines = Vec::new();
    for item in items {
        for (index, line) in item.into_iter().enumerate() {
            let margin = if index == 0 { "- " } else { "  " };
            lines.push(format!("{margin}{line}"));
        }
    }
    nested(key, lines)
}

/// JSON is YAML, once the characters that only JSON allows as they are have been escaped.
fn flow(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(flow)).join(", ")),
        Value::Object(fields) => {
            let field =
                |(name, value): (&String, _)| format!("{}: {}", flow(&json!(name)), flow(value));
            format!(
                "{{{}}}",
                Vec::from_iter(fields.iter().map(field)).join(", ")
            )
        }
        plain => plain.to_string().chars().map(escaped).collect(),
    }
}

fn escaped(c: char) -> String {
    match c {
        // The reader takes curly quotes and no-break spaces for slips of the keyboard.
        '\u{7f}'..='\u{a0}'
        | '\u{2028}'..='\u{202e}'
        | '\u{feff}'
        | '\u{fffe}'
        | '\u{ffff}'
        | '“'
        | '‘' => {
            format!("\\u{:04x}", u32::from(c))
        }
        c => c.to_string(),
    }
}
