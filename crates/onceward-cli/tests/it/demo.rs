//! `onceward demo`.

use std::process::Command;

const BINARY: &str = env!("CARGO_BIN_EXE_onceward");

#[test]
#[ignore = "needs Chromium and npm packages: scripts/test"]
fn in_a_browser() {
    let folder = tempfile::tempdir().unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/demo.mjs");
    let output = Command::new("node")
        .args([script, BINARY])
        .current_dir(&folder)
        .output()
        .expect("Node.js is installed");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
    assert_eq!(
        folder.path().read_dir().unwrap().count(),
        0,
        "the demo leaves no file"
    );
}

#[test]
fn a_taken_port_is_named() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let output = Command::new(BINARY)
        .args(["demo", "--port", &port])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&output.stderr).contains(&format!("cannot listen on port {port}"))
    );
}
