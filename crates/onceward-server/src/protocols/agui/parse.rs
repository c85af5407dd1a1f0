//! AG-UI's `RunAgentInput`. No I/O.

use onceward::OnBusy;
use serde_json::{Value, json};

use crate::protocols::body::{Fault, Field, Written};

#[derive(Debug)]
pub(super) struct Input {
    pub(super) thread_id: String,
    pub(super) run_id: String,
    /// The client's history. It tells what the client has been shown, and decides nothing.
    pub(super) history: Vec<Value>,
    /// The user messages that end the history, oldest first, each with a key that is the same on a retry.
    pub(super) last_words: Vec<(String, Written)>,
    pub(super) resume: Vec<Entry>,
    pub(super) model: Option<String>,
    pub(super) on_busy: Option<OnBusy>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Entry {
    pub(super) interrupt_id: String,
    /// `None` dismisses the request.
    pub(super) answer: Option<Value>,
}

/// Each costs a look through the trace, and an answer a write.
const MAX_IN_A_ROW: usize = 256;

pub(super) fn input(body: &Value) -> Result<Input, Fault> {
    let root = Field::root(body)?;
    let messages = root.get("messages").items()?;
    let props = root.get("forwardedProps");
    let resume = root.get("resume").items()?;
    if resume.len() > MAX_IN_A_ROW {
        return Err(root
            .get("resume")
            .fault(format!("a run takes at most {MAX_IN_A_ROW} answers")));
    }
    Ok(Input {
        thread_id: root.get("threadId").text()?.to_owned(),
        run_id: root.get("runId").text()?.to_owned(),
        last_words: last_words(&messages)?,
        history: messages
            .into_iter()
            .map(|message| message.value.clone())
            .collect(),
        resume: resume.iter().map(entry).collect::<Result<_, _>>()?,
        model: props.get("model").optional_text()?.map(str::to_owned),
        on_busy: props.get("onBusy").on_busy()?,
    })
}

fn entry(entry: &Field) -> Result<Entry, Fault> {
    let interrupt_id = entry.get("interruptId").text()?.to_owned();
    let status = entry.get("status");
    let resolved = status.choice(&[("resolved", true), ("cancelled", false)])?;
    let resolved =
        resolved.ok_or_else(|| status.fault("this must be one of: resolved, cancelled"))?;
    Ok(Entry {
        interrupt_id,
        answer: resolved.then(|| entry.get("payload").value.clone()),
    })
}

fn last_words(messages: &[Field]) -> Result<Vec<(String, Written)>, Fault> {
    let mut row = Vec::new();
    for message in messages.iter().rev() {
        match message.get("role").text()? {
            "user" if row.len() == MAX_IN_A_ROW => {
                return Err(message.fault(format!(
                    "a run takes at most {MAX_IN_A_ROW} user messages in a row"
                )));
            }
            "user" => {
                let written = Written::read(&message.get("content"), image)?;
                let key = json!([
                    "ag-ui",
                    message.get("id").text()?,
                    written.texts,
                    written.images
                ]);
                row.push((key.to_string(), written));
            }
            "assistant" | "tool" => break,
            _ => {}
        }
    }
    row.reverse();
    Ok(row)
}

fn image(part: &Field) -> Result<Value, Fault> {
    let source = part.get("source");
    let value = source.get("value").text()?;
    match source.get("type").text()? {
        "url" => Ok(json!({"url": value})),
        "data" => Ok(json!({"media_type": source.get("mimeType").text()?, "data": value})),
        _ => Err(source
            .get("type")
            .fault("an image's source must be `url` or `data`")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(field: &str, value: Value) -> Result<Input, Fault> {
        input(&json!({"threadId": "t", "runId": "r", field: value}))
    }

    #[test]
    fn only_user_messages_at_the_end_can_be_new() {
        let said = |role: &str, id: &str| json!({"id": id, "role": role, "content": "Hi"});
        let words = |messages| run("messages", messages).unwrap().last_words;
        assert!(words(json!([said("user", "1"), said("assistant", "2")])).is_empty());
        let row = words(json!([
            said("tool", "1"),
            said("user", "2"),
            said("system", "3"),
            said("user", "4")
        ]));
        assert_eq!(row.len(), 2);
        assert_ne!(row[0].0, row[1].0);
    }

    #[test]
    fn a_cancelled_entry_has_no_answer_whatever_it_carries() {
        let entries =
            json!([{"interruptId": "i", "status": "cancelled", "payload": {"approved": true}}]);
        assert_eq!(run("resume", entries).unwrap().resume[0].answer, None);
        assert_eq!(
            run("resume", json!([{"interruptId": "i"}]))
                .unwrap_err()
                .path,
            "/resume/0/status"
        );
    }
}
