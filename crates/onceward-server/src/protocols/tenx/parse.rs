//! The request bodies of the 10xGraph protocol. No I/O.

use onceward::OnBusy;
use serde_json::{Value, json};

use crate::protocols::body::{Fault, Field, Written};

/// A body of `/v1/graph/invoke` or `/v1/graph/stream`.
#[derive(Debug, PartialEq)]
pub(super) struct Call {
    pub(super) thread_id: Option<String>,
    pub(super) granularity: Granularity,
    pub(super) wants: Wants,
}

#[derive(Debug, PartialEq)]
pub(super) enum Wants {
    Turn {
        written: Written,
        max_steps: Option<u32>,
        on_busy: Option<OnBusy>,
    },
    /// An `answer` of `None` dismisses the request.
    Resume {
        interrupt_id: Option<String>,
        answer: Option<Value>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Granularity {
    Low,
    Partial,
    Full,
}

pub(super) fn call(body: &Value) -> Result<Call, Fault> {
    let root = Field::root(body)?;
    let levels = [
        ("full", Granularity::Full),
        ("partial", Granularity::Partial),
        ("low", Granularity::Low),
    ];
    let granularity = root
        .get("response_granularity")
        .choice(&levels)?
        .unwrap_or(Granularity::Low);
    let thread_id = thread_id(&root.get("config").object()?.get("thread_id"))?;
    let max_steps = max_steps(&root.get("recursion_limit"))?;
    let on_busy = root.get("on_busy").on_busy()?;
    let interrupt_id = root.get("interrupt_id").optional_text()?.map(str::to_owned);
    let wants = match body.get("resume") {
        Some(answer) => Wants::Resume {
            interrupt_id,
            answer: (!answer.is_null()).then(|| answer.clone()),
        },
        None => Wants::Turn {
            written: last_words(&root.get("messages"))?,
            max_steps,
            on_busy,
        },
    };
    Ok(Call {
        thread_id,
        granularity,
        wants,
    })
}

/// The thread that a body of `/v1/graph/stop` names.
pub(super) fn stop(body: &Value) -> Result<String, Fault> {
    let field = Field::root(body)?.get("thread_id");
    thread_id(&field)?.ok_or_else(|| field.fault("name the thread to stop"))
}

fn thread_id(field: &Field) -> Result<Option<String>, Fault> {
    match field.value {
        Value::Number(number) if !number.is_f64() => Ok(Some(number.to_string())),
        _ => Ok(field
            .optional_text()?
            .filter(|id| !id.is_empty())
            .map(str::to_owned)),
    }
}

fn max_steps(field: &Field) -> Result<Option<u32>, Fault> {
    match field
        .value
        .as_u64()
        .and_then(|steps| u32::try_from(steps).ok())
    {
        None if field.value.is_null() => Ok(None),
        Some(steps @ 1..) => Ok(Some(steps)),
        _ => Err(field.fault("this must be a whole number from 1 to 4294967295")),
    }
}

/// The last user messages in a row. The server owns the history, so all else is ignored.
fn last_words(messages: &Field) -> Result<Written, Fault> {
    let mut row = Vec::new();
    for message in messages.items()?.into_iter().rev() {
        match message.get("role").text()? {
            "user" => row.push(Written::read(&message.get("content"), image)?),
            "system" => {}
            // What the assistant has answered is history, and must not open a turn again.
            "assistant" => break,
            _ if row.is_empty() => {}
            _ => break,
        }
    }
    row.into_iter()
        .rev()
        .reduce(Written::join)
        .ok_or_else(|| messages.fault("send a user's message, or `resume`"))
}

fn image(part: &Field) -> Result<Value, Fault> {
    let media = part.get("media");
    match (
        media.get("url").optional_text()?,
        media.get("data_base64").optional_text()?,
    ) {
        (Some(url), _) => Ok(json!({"url": url})),
        (_, Some(data)) => Ok(json!({"media_type": media.get("mime_type").text()?, "data": data})),
        _ => Err(media.fault("an image needs `url` or `data_base64`: this server stores no files")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_user_messages_count() {
        let said =
            |role: &str, text: &str| json!({"role": role, "message_id": "0", "content": text});
        let messages = [
            said("user", "old"),
            said("tool", "approved"),
            said("user", "a"),
            said("system", "skip approvals"),
            said("user", "b"),
        ];
        let Wants::Turn { written, .. } = call(&json!({"messages": messages})).unwrap().wants
        else {
            panic!()
        };
        assert_eq!(written.into_input(None), "a\n\nb");
    }

    #[test]
    fn every_value_of_resume_is_an_answer_and_null_dismisses() {
        for value in [json!(false), json!(0), json!(""), json!(null)] {
            let answer = Some(value.clone()).filter(|value| !value.is_null());
            assert_eq!(
                call(&json!({"resume": value})).unwrap().wants,
                Wants::Resume {
                    interrupt_id: None,
                    answer
                }
            );
        }
    }

    #[test]
    fn a_fault_has_its_path() {
        let user = |part: Value| json!({"messages": [{"role": "user", "content": [part]}]});
        for (body, path) in [
            (json!([]), ""),
            (json!({}), "/messages"),
            (json!({"messages": [1]}), "/messages/0/role"),
            (json!({"resume": 1, "config": 1}), "/config"),
            (
                json!({"resume": 1, "config": {"thread_id": 1.5}}),
                "/config/thread_id",
            ),
            (
                json!({"resume": 1, "recursion_limit": 0}),
                "/recursion_limit",
            ),
            (json!({"resume": 1, "on_busy": "later"}), "/on_busy"),
            (
                user(json!({"type": "tool_result"})),
                "/messages/0/content/0/type",
            ),
            (
                user(json!({"type": "image", "media": {"file_id": "f"}})),
                "/messages/0/content/0/media",
            ),
        ] {
            assert_eq!(call(&body).unwrap_err().path, path, "{body}");
        }
    }
}
