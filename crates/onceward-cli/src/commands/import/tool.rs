//! One operation as the tables of a tool.

use super::inputs::Inputs;
use super::operation::Operation;
use super::schema::Converter;
use super::service::Service;
use super::write::{inline, key, literal, one_line, quoted};

const MAX_DESCRIPTION_CHARS: usize = 400;

pub(super) struct Written {
    pub(super) tables: String,
    /// A table that it needs, and that other tools may need too.
    pub(super) shared: Option<String>,
}

/// The error says why no tool can stand for it.
pub(super) fn write<'d>(
    operation: &Operation<'d>,
    service: &Service<'_>,
    converter: &Converter<'d>,
) -> Result<Written, String> {
    let sign_in = service.sign_in(operation);
    let inputs = Inputs::of(operation, converter, &sign_in.fields)?;
    let table = format!("tools.{}", operation.name);
    let mut lines = vec![
        String::new(),
        format!("# {}", one_line(&operation.route(), 300)),
    ];
    if operation.own["deprecated"] == true {
        lines.push("# NOTE: it is deprecated".to_owned());
    }
    for note in &inputs.notes {
        lines.push(format!("# NOTE: {}", one_line(note, 300)));
    }
    let kind = if operation.is_read() {
        "repeatable"
    } else {
        "effect"
    };
    lines.push(format!("[{table}]"));
    lines.push(format!("kind = \"{kind}\""));
    lines.push(format!(
        "description = {}",
        quoted(&literal(&description(operation)))
    ));
    if !operation.is_read() {
        lines.extend(questions(operation, &inputs));
    }
    if !inputs.arguments.is_empty() {
        lines.push(format!("\n[{table}.parameters]\ntype = \"object\""));
    }
    if !inputs.required.is_empty() {
        lines.push(format!(
            "required = {}",
            inline(&inputs.required.clone().into())
        ));
    }
    for (name, schema) in &inputs.arguments {
        lines.push(format!("properties.{} = {}", key(name), inline(schema)));
    }
    let (base, question) = service.base_of(operation);
    let url = base + &inputs.path;
    lines.push(format!(
        "\n[{table}.request]\nmethod = \"{}\"",
        operation.method
    ));
    lines.extend(question);
    lines.push(format!("url = {}", quoted(&url)));
    lines.extend(sign_in.lines);
    lines.extend(inputs.lines);
    Ok(Written {
        tables: lines.join("\n") + "\n",
        shared: sign_in.shared,
    })
}

fn description(operation: &Operation<'_>) -> String {
    let text = |field: &str| {
        one_line(
            operation.own[field].as_str().unwrap_or_default(),
            MAX_DESCRIPTION_CHARS,
        )
    };
    let summary = text("summary");
    let summary = summary.trim_end_matches('.');
    match text("description") {
        details if details.is_empty() && summary.is_empty() => {
            one_line(&operation.route(), MAX_DESCRIPTION_CHARS)
        }
        details if details.starts_with(summary) => details,
        details => format!("{summary}. {details}").trim_end().to_owned(),
    }
}

/// What only the service's own docs, or its user, can say.
fn questions(operation: &Operation<'_>, inputs: &Inputs) -> Vec<String> {
    let mut lines = vec![
        "# QUESTION: Who approves it? With no role, the caller's own user does.".to_owned(),
        "approval = {}".to_owned(),
        "# QUESTION: Which arguments make two calls the same action? With no key, another thread can repeat it.".to_owned(),
        format!("# key = \"{}-{{{{ args.ARGUMENT }}}}\"", operation.name),
    ];
    match &inputs.key_field {
        Some(field) => lines.extend([
            format!(
                "# QUESTION: For how long does the service promise to remember `{}`? Until you say, a person decides after a lost reply.",
                one_line(field, 80)
            ),
            "# recovery.resend_within = \"TIME\"".to_owned(),
        ]),
        None => lines.extend([
            "# QUESTION: How can the service be asked whether it happened? Until you say, a person decides after a lost reply.".to_owned(),
            "# recovery.look_up = { request = { method = \"GET\", url = \"URL\" }, done_when = \"CONDITION\" }".to_owned(),
        ]),
    }
    if operation.own["responses"].get("202").is_some() {
        lines.push(
            "# QUESTION: Is its 202 the end? It counts as pending, unless you write:".to_owned(),
        );
        lines.push("# done_when = \"status == 202\"".to_owned());
    }
    lines
}
