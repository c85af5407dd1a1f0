//! A mock HTTP service that can misbehave, and a mock model.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

/// A request as it arrived.
#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub(crate) method: String,
    /// The path and the query.
    pub(crate) target: String,
    /// With names in lower case.
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) body: String,
    /// How many earlier requests had this method and target.
    pub(crate) repeats: usize,
}

impl Seen {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

pub(crate) enum Answer {
    /// These bytes, and then the connection is closed.
    Raw(Vec<u8>),
    /// Keeps the connection open, and never replies.
    Silence,
    /// Passes the request on to `HOST:PORT`.
    Forward { to: String, drops_reply: bool },
}

impl Answer {
    /// Closes the connection without a reply.
    pub(crate) const DROP: Self = Self::Raw(Vec::new());

    pub(crate) fn json(status: u16, body: Value) -> Self {
        Self::with(status, "content-type: application/json", body.to_string())
    }

    pub(crate) fn with(status: u16, header: &str, body: impl AsRef<[u8]>) -> Self {
        let length = body.as_ref().len();
        let head = format!(
            "HTTP/1.1 {status} X\r\n{header}\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n"
        );
        Self::Raw([head.as_bytes(), body.as_ref()].concat())
    }
}

/// It serves until the test's runtime ends.
pub(crate) struct Mock {
    pub(crate) url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Mock {
    pub(crate) async fn start(answer: impl Fn(&Seen) -> Answer + Send + Sync + 'static) -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").await.unwrap(), answer)
    }

    pub(crate) fn on(
        listener: TcpListener,
        answer: impl Fn(&Seen) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let mock = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            seen: Arc::default(),
        };
        let (seen, answer) = (mock.seen.clone(), Arc::new(answer));
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (seen, answer) = (seen.clone(), answer.clone());
                tokio::spawn(async move { exchange(stream, &seen, &*answer).await });
            }
        });
        mock
    }

    /// A Chat Completions server. For each line `call TOOL JSON` of the user's message it calls that tool,
    /// and then it replies with what the tools gave. Any other message gets `You said: …`.
    pub(crate) async fn model() -> Self {
        Self::start(|request| model_answer(request, None)).await
    }

    /// As [`model`](Self::model), but it hears this message whatever the user says.
    pub(crate) async fn model_that_hears(message: String) -> Self {
        Self::start(move |request| model_answer(request, Some(&message))).await
    }

    /// The requests so far whose method and target start with this, such as `POST /charges`.
    pub(crate) fn seen(&self, start: &str) -> Vec<Seen> {
        let all = self.seen.lock();
        all.iter()
            .filter(|seen| format!("{} {}", seen.method, seen.target).starts_with(start))
            .cloned()
            .collect()
    }
}

/// The message that makes the [mock model](Mock::model) call a tool.
pub(crate) fn call(tool: &str, args: Value) -> String {
    format!("call {tool} {args}")
}

fn model_answer(request: &Seen, heard: Option<&str>) -> Answer {
    let (delta, finish) = model_reply(request.json()["messages"].as_array().unwrap(), heard);
    let chunk = json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]});
    Answer::with(
        200,
        "content-type: text/event-stream",
        format!("data: {chunk}\n\ndata: [DONE]\n\n"),
    )
}

fn model_reply(messages: &[Value], heard: Option<&str>) -> (Value, &'static str) {
    let results = messages
        .iter()
        .rev()
        .take_while(|message| message["role"] == "tool");
    let results: Vec<&str> = results
        .filter_map(|message| message["content"].as_str())
        .collect();
    if !results.is_empty() {
        return (json!({"content": results.join("\n")}), "stop");
    }
    let said = heard
        .or_else(|| messages.last()?["content"].as_str())
        .unwrap_or_default();
    let calls = said
        .lines()
        .filter_map(|line| line.strip_prefix("call ")?.split_once(' '))
        .enumerate();
    let calls: Vec<Value> = calls
        .map(|(index, (name, arguments))| {
            json!({"index": index, "id": format!("call-{index}"), "function": {"name": name, "arguments": arguments}})
        })
        .collect();
    if calls.is_empty() {
        (json!({"content": format!("You said: {said}")}), "stop")
    } else {
        (json!({"tool_calls": calls}), "tool_calls")
    }
}

async fn exchange(
    stream: TcpStream,
    seen: &Mutex<Vec<Seen>>,
    answer: &(impl Fn(&Seen) -> Answer + Sync),
) -> Option<()> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        stream
            .read_line(&mut head)
            .await
            .ok()
            .filter(|bytes| *bytes > 0)?;
    }
    let headers = head.lines().skip(1).filter_map(|line| line.split_once(':'));
    let headers: BTreeMap<_, _> = headers
        .map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()))
        .collect();
    let mut body = vec![
        0;
        headers
            .get("content-length")
            .map_or(0, |length| length.parse().unwrap())
    ];
    stream.read_exact(&mut body).await.ok()?;
    let mut words = head.split(' ').map(str::to_owned);
    let (method, target, body) = (
        words.next()?,
        words.next()?,
        String::from_utf8_lossy(&body).into_owned(),
    );
    let request = {
        let mut seen = seen.lock();
        let repeats = seen
            .iter()
            .filter(|other| other.method == method && other.target == target)
            .count();
        seen.push(Seen {
            method,
            target,
            headers,
            body,
            repeats,
        });
        seen.last()?.clone()
    };
    let reply = match answer(&request) {
        Answer::Raw(bytes) => bytes,
        Answer::Silence => std::future::pending().await,
        Answer::Forward { to, drops_reply } => {
            let (mut service, mut reply) = (TcpStream::connect(to).await.ok()?, Vec::new());
            let passed = format!(
                "{}\r\nconnection: close\r\n\r\n{}",
                head.trim_end(),
                request.body
            );
            service.write_all(passed.as_bytes()).await.ok()?;
            service.read_to_end(&mut reply).await.ok()?;
            if drops_reply { Vec::new() } else { reply }
        }
    };
    stream.write_all(&reply).await.ok()
}
