//! `chat`.

use std::collections::HashSet;

use onceward::json::{self, Schema};
use serde_json::{Map, Value, json};

use super::args::Chat;
use super::client::NOT_FOUND;
use super::feed::Feed;
use super::keyboard::Keyboard;
use super::screen::{Flow, bold, dim, note, print, say};
use super::session::Session;
use super::show::{self, items};
use super::text::{self, plain};
use super::{answer, manage, trace};
use crate::{Error, Result};

const MARGIN: &str = "| ";
const CODE_CHARS: usize = 4;

pub(super) async fn run(session: &Session, args: Chat) -> Flow {
    let thread = match args.thread {
        Some(id) => session.client.thread(&id.to_string().into()).await?,
        None => Value::Null,
    };
    let agent = agent(session, thread["agent"].as_str().or(args.agent.as_deref())).await?;
    let mut chat = Conversation {
        session,
        agent,
        thread,
        model: args.model,
        on_busy: args.on_busy,
        keyboard: Keyboard::new(),
    };
    if let Some(message) = args.message {
        chat.keyboard.is_terminal = false;
        return chat.turn(&message).await;
    }
    if chat.keyboard.is_terminal {
        note(format!(
            "Talking to {}. Ctrl-D ends it.",
            plain(&chat.agent["name"])
        ));
        if chat.thread["state"] == "waiting" {
            chat.follow(chat.last_seq()).await?;
        }
    }
    while let Some(line) = chat.keyboard.ask(&bold("> ")).await? {
        if !line.is_empty() {
            chat.turn(&line).await?;
        }
    }
    Ok(())
}

async fn agent(session: &Session, name: Option<&str>) -> Result<Value> {
    let page = session.client.get("/agents").await?;
    let agents = items(&page["items"]);
    let found = agents
        .iter()
        .find(|agent| name.map_or(agent["default"] == true, |name| agent["name"] == name));
    if let Some(agent) = found {
        return Ok(agent.clone());
    }
    if agents.is_empty() {
        return Err(Error::with_code(NOT_FOUND, "there is no agent to talk to"));
    }
    let names: Value = agents.iter().map(|agent| agent["name"].clone()).collect();
    let names = plain(&names);
    Err(Error::usage(format!(
        "choose an agent with --agent: {names}"
    )))
}

/// Text as it is where the schema takes that, and otherwise as JSON.
fn typed(line: &str, schema: &Value) -> Value {
    let takes_text =
        Schema::new(schema.clone()).is_ok_and(|schema| schema.check(&line.into()).is_ok());
    json::parse(line)
        .ok()
        .filter(|_| !takes_text)
        .unwrap_or_else(|| line.into())
}

/// An answer starts with the end of its request's id. A line that was typed before the request was shown
/// cannot have that.
fn code_of(request: &Value) -> String {
    let id: Vec<char> = plain(&request["id"]).chars().collect();
    id[id.len().saturating_sub(CODE_CHARS)..].iter().collect()
}

fn after_code<'a>(line: &'a str, code: &str) -> Option<&'a str> {
    let (first, rest) = line.split_once(' ').unwrap_or((line, ""));
    (first == code).then_some(rest.trim_start())
}

struct Conversation<'a> {
    session: &'a Session,
    agent: Value,
    /// Null before the first turn.
    thread: Value,
    model: Option<String>,
    on_busy: Option<String>,
    keyboard: Keyboard,
}

impl Conversation<'_> {
    fn last_seq(&self) -> i64 {
        self.thread["seq"].as_i64().unwrap_or(-1)
    }

    async fn turn(&mut self, message: &str) -> Flow {
        let client = &self.session.client;
        let after = self.last_seq();
        let mut body = json!({"input": typed(message, &self.agent["input"]), "model": self.model});
        if self.thread.is_null() {
            body["agent"] = self.agent["name"].clone();
            self.thread = client.post("/threads", body).await?;
            note(format!("Thread {}", plain(&self.thread["id"])));
        } else {
            let path = format!("/threads/{}/inputs", plain(&self.thread["id"]));
            if let Some(on_busy) = &self.on_busy {
                body["on_busy"] = json!(on_busy);
            }
            self.thread = client.post(&path, body).await?;
            if self.thread["queued"]
                .as_u64()
                .is_some_and(|count| count > 0)
            {
                note("The message is queued. It opens a turn when the thread is free.");
            }
        }
        self.follow(after).await
    }

    /// Prints the turn until it is over, or until it waits and nobody is at the keyboard.
    async fn follow(&mut self, after: i64) -> Flow {
        let client = &self.session.client;
        let mut feed = Feed::open(client, plain(&self.thread["id"]), after).await?;
        let mut reply = Reply::default();
        let mut shown = HashSet::new();
        loop {
            let message = feed.next().await?;
            if message["type"] != "stopped" {
                if !self.session.json {
                    reply.print(&message)?;
                }
                continue;
            }
            self.thread = client.thread(&self.thread["id"]).await?;
            if self.thread["state"] == "running" || self.last_seq() > feed.after() {
                continue;
            }
            if self.thread["state"] != "waiting" || !self.keyboard.is_terminal || self.session.json
            {
                return self.end();
            }
            for request in items(&self.thread["requests"])
                .iter()
                .filter(|it| shown.insert(plain(&it["id"])))
            {
                self.ask(request).await?;
            }
        }
    }

    fn end(&self) -> Flow {
        self.session
            .show(&self.thread, |thread| match thread["state"].as_str() {
                Some("finished") => Ok(()),
                Some("waiting") => items(&thread["requests"])
                    .iter()
                    .try_for_each(show::request_with_hint),
                _ => show::thread(thread),
            })?;
        Ok(manage::check_not_failed(&self.thread)?)
    }

    async fn ask(&self, request: &Value) -> Flow {
        say("")?;
        show::request(request)?;
        let takes_verdict = show::takes_verdict(request);
        let code = code_of(request);
        let prompt = bold(if takes_verdict {
            format!("Approve? Type `{code} y` or `{code} n`: ")
        } else {
            format!("Type `{code}`, a space and your answer: ")
        });
        while request["role"].is_null() {
            let Some(line) = self.keyboard.ask(&prompt).await? else {
                return Err(Error::failed("the input ended, and the request is still open").into());
            };
            let Some(words) = after_code(&line, &code) else {
                note(format!(
                    "Not sent, since it does not start with {code}: {}",
                    text::line(&line)
                ));
                continue;
            };
            let answer = match words {
                _ if !takes_verdict => typed(words, &request["expects"]),
                "y" | "yes" => answer::verdict(request, true, None, Map::new())?,
                "n" | "no" => answer::verdict(request, false, None, Map::new())?,
                _ => continue,
            };
            match answer::send(self.session, request, answer).await {
                Ok(_) => return Ok(()),
                Err(error) if error.code() == super::client::CONFLICT => return say(dim(error)),
                Err(error) => note(error),
            }
        }
        note(format!(
            "\nWaiting for someone else to answer:\n{}",
            show::how_to_answer(request)
        ));
        Ok(())
    }
}

/// The model's reply as far as it is printed.
#[derive(Default)]
struct Reply(String);

impl Reply {
    fn print(&mut self, message: &Value) -> Flow {
        let text = message["text"].as_str().unwrap_or_default();
        match message["type"].as_str().unwrap_or_default() {
            "delta" => self.add(text),
            "reset" => self.break_off(),
            "model_output" if message["hidden"] != true => {
                if !text.starts_with(&self.0) {
                    self.break_off()?;
                }
                self.add(&text[self.0.len()..])?;
                if !std::mem::take(&mut self.0).is_empty() {
                    say("")?;
                }
                items(&message["calls"])
                    .iter()
                    .try_for_each(|call| say(dim(format!("  calls {}", trace::call(call)))))
            }
            "input" if !message["request_id"].is_null() => say(dim(format!(
                "  {} {}",
                plain(&message["actor"]),
                trace::gist(message)
            ))),
            "tool_output" if !message["call_id"].is_null() => {
                say(dim(format!("  {}", trace::gist(message))))
            }
            "handoff" => say(dim(format!("  hands over {}", trace::gist(message)))),
            "input" if !message["background"].is_null() => {
                say(dim(format!("  {}", plain(&message["value"]))))
            }
            "progress" => say(dim(format!("  {}", plain(&message["message"])))),
            _ => Ok(()),
        }
    }

    fn add(&mut self, text: &str) -> Flow {
        let margin = dim(MARGIN);
        let start = if self.0.is_empty() && !text.is_empty() {
            margin.as_str()
        } else {
            ""
        };
        self.0.push_str(text);
        print(format_args!("{start}{}", text::block(text, &margin)))
    }

    fn break_off(&mut self) -> Flow {
        if std::mem::take(&mut self.0).is_empty() {
            Ok(())
        } else {
            say(dim(" [broken off]"))
        }
    }
}
