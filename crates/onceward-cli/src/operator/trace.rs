//! `trace`.

use serde_json::Value;

use super::args::Trace;
use super::feed::Feed;
use super::screen::{Flow, dim, note, pad, say};
use super::session::Session;
use super::show::{after, bare_thread_state, items, joined, state_of, subject};
use super::text::{self, plain};

pub(super) async fn run(session: &Session, args: Trace) -> Flow {
    let mut printer = Printer::default();
    if !args.follow {
        let (events, _) = session
            .client
            .pages(&format!("/threads/{}/events", args.id), &[])
            .take(0)
            .await?;
        return session.show(&events.into(), |events| {
            items(events)
                .iter()
                .try_for_each(|event| printer.print(event))
        });
    }
    let mut feed = Feed::open(&session.client, args.id.to_string(), -1).await?;
    loop {
        let message = feed.next().await?;
        match (message["type"].as_str(), message["state"].as_str()) {
            (Some("stopped"), Some("finished" | "cancelled")) => return Ok(()),
            (Some("stopped"), _) => note(format!(
                "The thread's state is {}; still following.",
                bare_thread_state(&message["state"])
            )),
            _ if message["seq"].is_u64() => session.show(&message, |event| printer.print(event))?,
            _ => {}
        }
    }
}

#[derive(Default)]
struct Printer {
    day: String,
}

impl Printer {
    fn print(&mut self, event: &Value) -> Flow {
        let time = plain(&event["time"]);
        let (day, clock) = time.split_once('T').unwrap_or_default();
        if self.day != day {
            day.clone_into(&mut self.day);
            say(dim(format!("{day}, UTC")))?;
        }
        let seq = plain(&event["seq"]);
        let clock = clock.trim_end_matches('Z');
        let who = if event["actor"].is_null() {
            dim(plain(&event["origin"]))
        } else {
            plain(&event["actor"])
        };
        let columns = [
            dim(format!("{seq:>3} {clock}")),
            pad(&state_of(&event["type"]), 14),
            pad(&who, 12),
            gist(event),
        ];
        say(columns.join(" ").trim_end())
    }
}

pub(super) fn call(call: &Value) -> String {
    format!("{} {}", plain(&call["tool"]), text::json(&call["args"]))
}

/// What an event says, on one line.
pub(super) fn gist(event: &Value) -> String {
    let of = |name: &str| plain(&event[name]);
    match event["type"].as_str().unwrap_or_default() {
        "opened" => joined(
            [
                after("agent", of("agent")),
                after("version", of("version")),
                after("tenant", of("tenant")),
                after("child of", of("parent_id")),
            ],
            ", ",
        ),
        "input" if event["dismissed"] == true => "dismisses the request".to_owned(),
        "input" if event["request_id"].is_null() => text::json(&event["value"]),
        "input" => format!(
            "{} {}",
            if event["decides"] == true {
                "decides"
            } else {
                "votes"
            },
            text::json(&event["value"])
        ),
        "model_output" => {
            let calls: Vec<_> = items(&event["calls"])
                .iter()
                .map(|it| after("calls", call(it)))
                .collect();
            let tokens = ["input_tokens", "output_tokens"]
                .map(|count| event["usage"][count].as_u64().unwrap_or(0));
            let tokens = if tokens == [0, 0] {
                String::new()
            } else {
                dim(format!("({} + {} tokens)", tokens[0], tokens[1]))
            };
            joined([of("text"), calls.join("; "), of("data"), tokens], " ")
        }
        "tool_output" => {
            let said = [after("error:", of("error")), of("text"), of("data")]
                .into_iter()
                .find(|it| !it.is_empty());
            joined([of("tool"), said.unwrap_or_default()], ": ")
        }
        "request" => joined(
            [
                state_of(&event["kind"]),
                subject(event),
                dim(of("request_id")),
            ],
            " ",
        ),
        "effect_intent" => {
            let attempt = format!(
                "attempt {} ({}) of {}",
                of("attempt"),
                of("basis"),
                plain(&event["action"]["key"])
            );
            joined(
                [
                    attempt,
                    text::json(&event["action"]["args"]),
                    after("approved by", of("approvers")),
                ],
                " ",
            )
        }
        "effect_result" => joined(
            [
                state_of(&event["outcome"]),
                after("known by", of("known_by")),
                of("reason"),
            ],
            ", ",
        ),
        "failure" => joined(
            [
                of("kind"),
                state_of(&event["attempt"]["end"]),
                of("message"),
            ],
            ": ",
        ),
        "subcall" => {
            let role = if event["index"].is_null() {
                "undoes"
            } else {
                "is a step of"
            };
            joined(
                [of("origin"), after(role, of("effect_id")), of("reason")],
                " ",
            )
        }
        "queued" => text::json(&event["value"]),
        "handoff" => after("to", of("agent")),
        "child" => joined(
            [
                of("name"),
                text::json(&event["input"]),
                dim(of("thread_id")),
            ],
            " ",
        ),
        "child_news" => joined(
            [bare_thread_state(&event["state"]), dim(of("thread_id"))],
            " ",
        ),
        "kept_news" if event["done"] == true => "says that it is done".to_owned(),
        "kept_news" => joined(["says that it failed".to_owned(), of("message")], ": "),
        "sleep" => format!("{}, until {}", of("reason"), of("until")),
        _ => joined(
            [
                of("finding"),
                of("end"),
                of("message"),
                of("reason"),
                of("text"),
                of("request_id"),
            ],
            " ",
        ),
    }
}
