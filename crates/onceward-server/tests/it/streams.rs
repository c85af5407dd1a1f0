//! Live events, and the drain.

use serde_json::{Value, json};

use crate::harness::*;

struct Stream {
    response: reqwest::Response,
    unread: Vec<u8>,
}

impl Stream {
    async fn open(server: &Harness, thread: &Value, last_id: &str) -> Self {
        let request = server.request(
            OWNER,
            "GET",
            &format!("/api/v1/threads/{}/events", id(thread)),
        );
        let request = request
            .header("accept", "text/event-stream")
            .header("last-event-id", last_id);
        Self {
            response: request.send().await.unwrap(),
            unread: Vec::new(),
        }
    }

    async fn next(&mut self) -> Option<Value> {
        loop {
            let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") else {
                self.unread.extend(self.response.chunk().await.unwrap()?);
                continue;
            };
            let message = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
            let field = |name| message.lines().find_map(|line| line.strip_prefix(name));
            if let Some(data) = field("data: ") {
                let data: Value = serde_json::from_str(data).unwrap();
                assert_eq!(
                    field("id: ").map(|id| id.parse().unwrap()),
                    data["seq"].as_u64()
                );
                assert_eq!(field("event: "), data["type"].as_str());
                return Some(data);
            }
        }
    }

    async fn until(&mut self, last: &str) -> Vec<Value> {
        let mut all = Vec::<Value>::new();
        while all.last().is_none_or(|message| message["type"] != last) {
            all.push(self.next().await.expect("the stream ended"));
        }
        all
    }
}

#[tokio::test]
async fn a_stream_has_deltas_and_resumes_on_another_node_with_no_gap() {
    let server = Harness::new().await;
    let thread = server.start("hello").await;
    let mut stream = Stream::open(&server, &thread, "").await;
    let mut seen = stream.until("stopped").await;
    let (inputs, text) = (
        format!("/api/v1/threads/{}/inputs", id(&thread)),
        "one\n\ndata: two\r three",
    );
    server
        .post(OWNER, &inputs, json!({"input": text}))
        .await
        .expect(200);
    seen.extend(stream.until("stopped").await);
    let deltas: String = seen
        .iter()
        .filter(|it| it["type"] == "delta")
        .map(|it| it["text"].as_str().unwrap())
        .collect();
    assert_eq!(deltas, format!("You said: {text}"));

    seen.retain(|message| message["seq"].is_u64());
    let other = server.sibling(|server| server).await;
    let mut stream = Stream::open(&other, &thread, &seen.last().unwrap()["seq"].to_string()).await;
    server
        .post(OWNER, &inputs, json!({"input": "charge 1043 500"}))
        .await
        .expect(200);
    seen.extend(
        stream
            .until("request")
            .await
            .into_iter()
            .filter(|message| message["seq"].is_u64()),
    );
    let page = server
        .get(OWNER, &format!("/api/v1/threads/{}/events", id(&thread)))
        .await;
    assert!(
        page.json["items"] == json!(seen) && !page.text.contains("staff-only"),
        "{}",
        page.text
    );

    Reply::of(server.request(OWNER, "DELETE", &format!("/api/v1/threads/{}", id(&thread))))
        .await
        .expect(204);
    assert_eq!(
        stream.until("error").await.last().unwrap()["problem"]["code"],
        "not_found"
    );
    assert_eq!(stream.next().await, None);
}

#[tokio::test]
async fn open_streams_are_limited_and_closing_one_frees_its_place() {
    let server =
        Harness::with(|server| server.limits(onceward_server::Limits::new().streams_per_user(1)))
            .await;
    let thread = server.start("hello").await;
    let first = Stream::open(&server, &thread, "").await;
    assert_eq!(
        Stream::open(&server, &thread, "").await.response.status(),
        429
    );
    drop(first);
    eventually(async || {
        (Stream::open(&server, &thread, "").await.response.status() == 200).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_drain_ends_streams_and_waits_and_the_next_server_goes_on() {
    let server = Harness::new().await;
    let thread = server
        .post(OWNER, "/api/v1/threads", json!({"input": "block"}))
        .await
        .expect(201);
    let path = format!("/api/v1/threads/{}?wait=5m", id(&thread));
    let mut stream = Stream::open(&server, &thread, "").await;
    let wait = tokio::spawn(Reply::of(server.request(
        OWNER,
        "POST",
        &path.replace('?', "/resume?"),
    )));
    stream.until("model_output").await;
    // A round trip on a later connection shows that the wait's has been read.
    Reply::of(client().get(format!("{}/ready", server.url)))
        .await
        .expect(200);

    let server = server.restart().await;
    assert_eq!(stream.next().await, None);
    assert_eq!(wait.await.unwrap().expect(200)["state"], "running");
    server.billing.unblock();
    assert_eq!(server.get(OWNER, &path).await.json["state"], "finished");
}

#[tokio::test]
async fn a_drain_fails_readiness_and_waits_for_an_attempt_in_flight() {
    let server = Harness::new().await;
    server
        .billing
        .mails
        .fail_next(onceward::testing::Fault::Hang);
    let thread = server
        .post(OWNER, "/api/v1/threads", json!({"input": "mail"}))
        .await
        .expect(201);
    eventually(async || (server.billing.mails.requests() == 1).then_some(())).await;
    let (ready, catalog) = (format!("{}/ready", server.url), server.catalog.clone());
    let unready =
        eventually(async || (Reply::of(client().get(&ready)).await.status == 503).then_some(()));
    tokio::join!(server.stop(), unready);
    let effects = catalog
        .thread(id(&thread).parse().unwrap())
        .await
        .unwrap()
        .effects();
    assert!(effects[0].attempts()[0].end.is_some());
}
