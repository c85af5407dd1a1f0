//! Nothing of an attempt leaves after its deadline, or after Onceward is killed.

use std::collections::BTreeMap;

use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::harness::{BANK_KEY, Project, call, charge, charging, pay, with_stalling_server};

const STORE: &str = "sqlite://onceward.db";
/// More than a stalled service's buffer holds, and less than the sender's.
const BODY_BYTES: usize = 30_000;

#[tokio::test]
#[ignore = "needs Python"]
async fn a_stalled_mcp_server_is_replaced_and_never_reads_what_was_queued() {
    let (project, bank) = with_stalling_server(STORE, "4s").await;
    let served = project.serve().await;
    let mut threads = vec![served.begin(&pay("stall")).await];
    let mut expected = BTreeMap::from([("stall".to_owned(), 1)]);
    project.stalled_on("stall").await;
    for number in 0..10 {
        let order = format!("queued-{number}");
        threads.push(served.begin(&pay(&order)).await);
        expected.insert(order, 1);
    }
    for thread in &threads {
        served.until(thread, "finished").await;
    }
    project.write("wake", "");
    project.stall_ends("stall").await;
    assert_eq!(bank.payments(), expected);
}

#[tokio::test]
#[ignore = "needs Python"]
async fn an_mcp_server_that_hangs_on_a_repeatable_tool_is_replaced() {
    let (project, bank) = with_stalling_server(STORE, "4s").await;
    let served = project.serve().await;
    let arguments = json!({"order": "stall", "reference": "none"});
    served.begin(&call("bank.quote", arguments)).await;
    project.stalled_on("stall").await;
    let told = served
        .told(
            "bank.quote",
            json!({"order": "queued", "reference": "none"}),
        )
        .await;
    assert!(!told.contains("paid"), "{told}");

    served
        .until(&served.begin(&pay("1")).await, "finished")
        .await;
    project.stall_ends("stall").await;
    assert_eq!(bank.payments()["1"], 1);
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_stalled_mcp_server_dies_with_a_killed_onceward() {
    let (project, bank) = with_stalling_server(STORE, "1h").await;
    let served = project.serve().await;
    served.begin(&pay("stall")).await;
    project.stalled_on("stall").await;
    served.kill().await;
    project.stall_ends("stall").await;
    assert!(bank.payments().is_empty());
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_stalled_mcp_server_dies_at_the_deadline_while_onceward_is_frozen() {
    let (project, bank) = with_stalling_server(STORE, "4s").await;
    let served = project.serve().await;
    served.begin(&pay("stall")).await;
    project.stalled_on("stall").await;
    served.signal("STOP").await;
    project.stall_ends("stall").await;
    assert!(bank.payments().is_empty());
}

/// A bank that reads nothing yet, so that most of a request stays in the sender's kernel.
async fn with_stalled_bank(timeout: &str) -> (Project, TcpListener) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(2048).unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let padding = "x".repeat(BODY_BYTES);
    let tables = charging(&format!(
        "timeout = '{timeout}'\nrequest.json.note = '{padding}'"
    ));
    let project = Project::new(&tables)
        .await
        .variable("BANK_URL", &url)
        .variable("BANK_KEY", BANK_KEY);
    (project, socket.listen(8).unwrap())
}

async fn assert_the_rest_never_arrives(mut stream: TcpStream) {
    let mut arrived = Vec::new();
    let end = stream.read_to_end(&mut arrived).await;
    assert!(arrived.len() < BODY_BYTES, "the whole request arrived");
    assert!(end.is_err(), "the connection was not reset");
}

#[tokio::test]
async fn the_kernel_sends_nothing_of_a_request_after_its_deadline() {
    let (project, bank) = with_stalled_bank("2s").await;
    let served = project.serve().await;
    let thread = served.begin(&charge("1")).await;
    let (stream, _) = bank.accept().await.unwrap();
    served.until(&thread, "waiting").await;
    assert_the_rest_never_arrives(stream).await;
}

#[tokio::test]
async fn the_kernel_sends_nothing_of_a_request_after_onceward_is_killed() {
    let (project, bank) = with_stalled_bank("1h").await;
    let served = project.serve().await;
    served.begin(&charge("1")).await;
    let (stream, _) = bank.accept().await.unwrap();
    stream.peek(&mut [0]).await.unwrap();
    served.kill().await;
    assert_the_rest_never_arrives(stream).await;
}
