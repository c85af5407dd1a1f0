//! A server on loopback that gives canned replies.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::model::ModelBuilder;

pub(super) const KEY: &str = "sk-test-0123456789";

pub(super) struct Mock {
    pub(super) url: String,
    /// The head, in lower case, and the body of each request.
    seen: Arc<Mutex<Vec<(String, Value)>>>,
}

pub(super) fn http(status: u16, headers: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n{body}",
        body.len()
    )
}

pub(super) fn ok(body: &str) -> String {
    http(200, "", body)
}

pub(super) fn refusal(status: u16, message: &str) -> String {
    http(
        status,
        "retry-after: 0\r\n",
        &json!({"error": {"message": message}}).to_string(),
    )
}

impl Mock {
    /// It never closes a connection, so a reply that is shorter than it says stalls.
    pub(super) async fn start(replies: impl IntoIterator<Item = String>) -> Self {
        let mut replies = Vec::from_iter(replies).into_iter();
        Self::answering(move |_| {
            replies
                .next()
                .unwrap_or_else(|| refusal(418, "no more replies"))
        })
        .await
    }

    /// It refuses each request that `is_bad`, and says "Hello." to others in Chat Completions.
    pub(super) async fn refusing(
        status: u16,
        error: Value,
        is_bad: impl Fn(&str) -> bool + Send + 'static,
    ) -> Self {
        Self::answering(move |body| {
            if is_bad(&body.to_string()) {
                return http(status, "", &json!({"error": error}).to_string());
            }
            ok(&chat_stream([json!({"content": "Hello."})], "stop"))
        })
        .await
    }

    async fn answering(mut answer: impl FnMut(&Value) -> String + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mock = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            seen: Arc::default(),
        };
        let seen = mock.seen.clone();
        tokio::spawn(async move {
            let mut open = Vec::new();
            loop {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0);
                let request = read_request(&mut stream).await;
                let reply = answer(&request.1);
                seen.lock().push(request);
                stream.write_all(reply.as_bytes()).await.unwrap();
                open.push(stream);
            }
        });
        mock
    }

    pub(super) fn builder(&self, api: Api) -> ModelBuilder {
        Model::builder(api, "m-1").base_url(&self.url).api_key(KEY)
    }

    pub(super) fn model(&self, api: Api) -> Model {
        self.builder(api).build().unwrap()
    }

    pub(super) fn head(&self) -> String {
        self.seen.lock()[0].0.clone()
    }

    pub(super) fn last_text(&self) -> String {
        self.seen.lock().last().unwrap().1.to_string()
    }

    pub(super) fn bodies(&self) -> Vec<Value> {
        self.seen
            .lock()
            .iter()
            .map(|(_, body)| body.clone())
            .collect()
    }
}

async fn read_request(stream: &mut BufReader<TcpStream>) -> (String, Value) {
    let mut head = String::new();
    while stream.read_line(&mut head).await.unwrap() > 2 {}
    head.make_ascii_lowercase();
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "))
        .unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    stream.read_exact(&mut body).await.unwrap();
    (head, serde_json::from_slice(&body).unwrap())
}

pub(super) async fn ask(model: &Model) -> Result<ModelOutput, ModelError> {
    model
        .generate(&ModelRequest::new("hi"), &Deltas::default())
        .await
}
