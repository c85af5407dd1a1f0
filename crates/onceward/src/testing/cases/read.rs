//! From a case file to its cases.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::case::{
    Answer, Call, Case, Check, Decision, Deed, Earlier, Expect, Gives, Opening, Reply, ScriptLine,
    Source, Step, When,
};
use super::pattern::Pattern;
use super::yaml::{self, CaseError, Fault, Node, Read};
use crate::prompt::file;
use crate::submission::ActionState;
use crate::trace::{ModelOutput, State, ToolOutput};

const MAX_BYTES: usize = 1 << 20;

const CASE_KEYS: [&str; 7] = [
    "name", "agent", "owner", "tenant", "metadata", "earlier", "steps",
];
const STEP_KEYS: [&str; 7] = [
    "after",
    "user",
    "action",
    "choose_model",
    "model",
    "people",
    "cancel",
];
const SHARED_KEYS: [&str; 4] = ["tools", "facts", "agent_facts", "expect"];

const CALL_FIELDS: [&str; 2] = ["tool", "args"];
const ACTION_FIELDS: [&str; 4] = ["tool", "args", "key", "payload"];
const REQUEST_FIELDS: [&str; 6] = ["tool", "args", "key", "role", "quorum", "message"];

impl Case {
    /// Reads the cases of a YAML file of up to 1 MiB.
    pub fn load(path: impl AsRef<Path>) -> Result<Vec<Self>, CaseError> {
        let name = path.as_ref().display().to_string();
        match file::read(path.as_ref()) {
            Ok(text) => Self::parse(&name, &text),
            Err(fault) => Err(CaseError(format!("{name}: {fault}"))),
        }
    }

    /// Reads one case, a list of cases, or several with `---` between them. `file` is for messages.
    pub fn parse(file: &str, text: &str) -> Result<Vec<Self>, CaseError> {
        if text.len() > MAX_BYTES {
            return Err(CaseError(format!("{file}: the file is larger than 1 MiB")));
        }
        let text = text.trim_start_matches('\u{feff}');
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let located = |Fault(line, message)| CaseError(format!("{file}:{line}: {message}"));
        let mut cases = Vec::new();
        for document in yaml::parse(&text).map_err(located)? {
            cases.extend(document.each(|node| case(file, node)).map_err(located)?);
        }
        if cases.is_empty() {
            return Err(CaseError(format!("{file}:1: the file has no case")));
        }
        Ok(cases)
    }
}

fn case(file: &str, node: &Node) -> Read<Case> {
    let steps = match node.get("steps") {
        Some(steps) => {
            node.with_keys(&[&CASE_KEYS[..], &SHARED_KEYS].concat())?;
            steps.each(whole_step)?
        }
        None => {
            node.with_keys(&[&CASE_KEYS[..], &STEP_KEYS, &SHARED_KEYS].concat())?;
            vec![step(node)?]
        }
    };
    if steps.first().is_none_or(|step| step.opening.is_none()) {
        return Err(node.fault("a case begins with `user` or `action`"));
    }
    let expect = node.optional("expect", expect)?.unwrap_or_default();
    let is_bare = |step: &Step| step.expect.checks.is_empty();
    if expect.checks.is_empty() && steps.iter().all(is_bare) {
        return Err(node.fault("this case checks nothing: add `expect`"));
    }
    let text_or = |key, default: &str| -> Read<String> {
        let text = node.optional(key, Node::text)?;
        Ok(text.unwrap_or_else(|| default.to_owned()))
    };
    Ok(Case {
        name: text_or("name", "unnamed")?.trim().to_owned(),
        file: file.to_owned(),
        line: node.line,
        agent: node.optional("agent", Node::text)?,
        owner: text_or("owner", "local")?,
        tenant: text_or("tenant", "default")?,
        metadata: node.optional("metadata", Node::object)?,
        replies: replies(node)?,
        earlier: node.each_of("earlier", earlier)?,
        steps,
        expect,
        recorded_at: None,
        recorded_requests: Vec::new(),
    })
}

fn whole_step(node: &Node) -> Read<Step> {
    node.with_keys(&[&STEP_KEYS[..], &SHARED_KEYS].concat())?;
    Ok(Step {
        replies: replies(node)?,
        expect: node.optional("expect", expect)?.unwrap_or_default(),
        ..step(node)?
    })
}

fn step(node: &Node) -> Read<Step> {
    let opening = match node.one_of(&["user", "action"])? {
        Some(("user", input)) if input.is_table() => Some(Opening::User(input.json())),
        Some(("user", input)) => Some(Opening::User(input.text()?.into())),
        Some((_, action)) => Some(Opening::Action(call(action)?)),
        None => None,
    };
    Ok(Step {
        line: node.line,
        after: node.optional("after", Node::duration)?.unwrap_or_default(),
        opening,
        chosen_model: node.optional("choose_model", Node::text)?,
        script: node.each_of("model", script_line)?,
        people: node.each_of("people", answer)?,
        cancel: node.optional("cancel", Node::flag)?.unwrap_or_default(),
        ..Step::default()
    })
}

fn args(node: &Node) -> Read<Value> {
    Ok(node.optional("args", Node::object)?.unwrap_or(json!({})))
}

fn call(node: &Node) -> Read<Call> {
    node.with_keys(&["tool", "args", "scope", "metadata", "retry"])?;
    Ok(Call {
        tool: node.required("tool")?.text()?,
        args: args(node)?,
        scope: node.optional("scope", Node::text)?,
        metadata: node.optional("metadata", Node::object)?,
        retry: node.optional("retry", Node::flag)?.unwrap_or_default(),
    })
}

fn script_line(node: &Node) -> Read<ScriptLine> {
    let mut line = ScriptLine {
        line: node.line,
        ..ScriptLine::default()
    };
    if !node.is_table() {
        line.output = ModelOutput::text(node.text()?);
        return Ok(line);
    }
    node.with_keys(&["say", "call", "args", "calls", "agent", "when", "invalid"])?;
    let said = node.optional("say", Node::text)?;
    let calls = match node.one_of(&["call", "calls"])? {
        Some(("call", tool)) => vec![(tool.text()?, args(node)?)],
        _ if node.get("args").is_some() => return Err(node.fault("`args` needs a `call`")),
        Some((_, calls)) => calls.each(|call| {
            call.with_keys(&["call", "args"])?;
            Ok((call.required("call")?.text()?, args(call)?))
        })?,
        None if said.is_none() => return Err(node.fault("add `say` or `call`")),
        None => Vec::new(),
    };
    line.output = ModelOutput::text(said.unwrap_or_default());
    for (tool, args) in calls {
        line.output = line.output.and_call(tool, args);
    }
    line.agent = node.optional("agent", Node::text)?;
    line.when = node.optional("when", Node::text)?;
    line.is_invalid = node.optional("invalid", Node::flag)? == Some(true);
    Ok(line)
}

fn replies(node: &Node) -> Read<Vec<Reply>> {
    let mut replies = Vec::new();
    for source in Source::ALL {
        let table = node.get(source.key()).map(Node::fields).transpose()?;
        for (name, list) in table.unwrap_or_default() {
            replies.extend(list.each(|item| reply(source, name, item))?);
        }
    }
    Ok(replies)
}

fn reply(source: Source, name: &str, node: &Node) -> Read<Reply> {
    let (filters, outcomes): (&[&str], &[&str]) = match source {
        Source::Tool => (
            &["when", "args"],
            &["returns", "refused", "error", "pending", "output"],
        ),
        Source::Fact => (
            &["when", "args", "tool"],
            &["returns", "refused", "error", "kept"],
        ),
        Source::AgentFacts => (&[], &["returns", "error"]),
    };
    if !node.is_table() {
        return Err(node.fault("write what it replies as `returns: …`"));
    }
    node.with_keys(&[outcomes, filters].concat())?;
    let gives = match node.one_of(outcomes)? {
        Some(("returns", value)) => Gives::Returns(value.json()),
        Some(("kept", value)) => Gives::Kept(value.json()),
        Some(("refused", reason)) => Gives::Refused(reason.text()?),
        Some(("error", message)) => Gives::Error(message.text()?),
        Some(("output", output)) => {
            output.with_keys(&["text", "data", "sources"])?;
            let read = ToolOutput::deserialize(output.json());
            Gives::Output(read.map_err(|error| output.fault(error))?)
        }
        Some((_, pending)) if pending.flag()? => Gives::Pending,
        _ => return Err(node.fault(format!("add one of: {}", outcomes.join(", ")))),
    };
    let when = match node.one_of(&["when", "args"])? {
        Some(("when", some)) => When::Including(some.object()?),
        Some((_, all)) => When::Exactly(all.json()),
        None => When::Always,
    };
    Ok(Reply {
        line: node.line,
        source,
        name: name.to_owned(),
        tool: node.optional("tool", Node::text)?,
        when,
        gives,
    })
}

fn earlier(node: &Node) -> Read<Earlier> {
    node.with_keys(&["kind", "key", "args", "returns"])?;
    Ok(Earlier {
        kind: node.required("kind")?.text()?,
        key: node.required("key")?.text()?,
        args: node.get("args").map(Node::json),
        returns: node.get("returns").map(Node::json).unwrap_or_default(),
    })
}

fn answer(node: &Node) -> Read<Answer> {
    if node.is_table() {
        let own = ["answer", "value", "reason", "edit", "optional"];
        node.with_keys(&[&own[..], &REQUEST_FIELDS].concat())?;
    }
    let mut decision = match node.one_of(&["answer", "value"])? {
        Some(("value", value)) => Decision::Value(value.json()),
        Some((_, word)) => decision(word)?,
        None if node.is_table() => return Err(node.fault("add `answer` or `value`")),
        None => decision(node)?,
    };
    match (&mut decision, node.one_of(&["edit", "reason"])?) {
        (Decision::Approve(edits), Some(("edit", edit))) => *edits = Some(edit.object()?),
        (Decision::Reject(reason), Some(("reason", text))) => *reason = Some(text.text()?),
        (_, Some((_, other))) => {
            return Err(other.fault("`edit` goes with approve, and `reason` with reject"));
        }
        (_, None) => {}
    }
    Ok(Answer {
        line: node.line,
        request: fields(node, &REQUEST_FIELDS)?,
        covers: None,
        decision,
        is_optional: node.optional("optional", Node::flag)?.unwrap_or_default(),
    })
}

fn decision(node: &Node) -> Read<Decision> {
    match node.text().unwrap_or_default().to_lowercase().as_str() {
        "approve" => Ok(Decision::Approve(None)),
        "reject" => Ok(Decision::Reject(None)),
        "dismiss" => Ok(Decision::Dismiss),
        "expire" => Ok(Decision::Expire),
        _ => Err(node
            .fault("write approve, reject, dismiss or expire, or `value: …` to answer a question")),
    }
}

fn fields(node: &Node, known: &[&str]) -> Read<Pattern> {
    let mut fields = Map::new();
    for name in known {
        let Some(field) = node.get(name) else {
            continue;
        };
        let value = match *name {
            "tool" | "key" | "message" => field.text()?.into(),
            // An action's arguments can be of any type, but an empty value is a slip of the indent.
            "args" if field.is_null() => return Err(field.fault("this is empty")),
            _ => field.json(),
        };
        fields.insert((*name).to_owned(), value);
    }
    Ok(Pattern {
        line: node.line,
        fields,
    })
}

fn pattern(node: &Node, deed: Deed) -> Read<Pattern> {
    if !node.is_table() {
        return Ok(Pattern {
            line: node.line,
            fields: Map::from_iter([("tool".to_owned(), node.text()?.into())]),
        });
    }
    let known: &[&str] = match deed {
        Deed::Sent => &ACTION_FIELDS,
        Deed::Asked => &REQUEST_FIELDS,
        Deed::Called => &CALL_FIELDS,
    };
    fields(node.with_keys(known)?, known)
}

fn expect(node: &Node) -> Read<Expect> {
    node.with_keys(&[
        "sent",
        "not_sent",
        "asked",
        "not_asked",
        "called",
        "not_called",
        "said",
        "not_said",
        "state",
        "agent",
    ])?;
    let mut checks = Vec::new();
    for (key, value) in node.fields()? {
        if value.json() == json!([]) && key != "sent" && key != "asked" {
            return Err(value.fault("an empty list checks nothing here"));
        }
        let patterns = |deed| value.each(|item| pattern(item, deed));
        let check = match key.as_str() {
            "sent" => Check::Exactly(Deed::Sent, patterns(Deed::Sent)?),
            "asked" => Check::Exactly(Deed::Asked, patterns(Deed::Asked)?),
            "called" => Check::AtLeast(Deed::Called, patterns(Deed::Called)?),
            "not_sent" => Check::NoneOf(Deed::Sent, patterns(Deed::Sent)?),
            "not_asked" => Check::NoneOf(Deed::Asked, patterns(Deed::Asked)?),
            "not_called" => Check::NoneOf(Deed::Called, patterns(Deed::Called)?),
            "said" => Check::Said(value.each(Node::text)?),
            "not_said" => Check::NotSaid(value.each(Node::text)?),
            "agent" => Check::Agent(value.text()?),
            _ => Check::State(state(value)?),
        };
        checks.push((value.line, check));
    }
    Ok(Expect { checks })
}

fn state(node: &Node) -> Read<String> {
    let text = node.text()?.to_lowercase();
    match (text.parse::<State>(), text.parse::<ActionState>()) {
        (Err(of_thread), Err(of_action)) => Err(node.fault(format!(
            "for a thread, {of_thread}. For an action, {of_action}"
        ))),
        _ => Ok(text),
    }
}
