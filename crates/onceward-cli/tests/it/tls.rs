//! An effect's own connection: TLS, HTTP/2 and proxies.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::harness::{BANK_KEY, Project, charge, charging, order_of};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/tls_bank.mjs");
const NEW_CERTIFICATE: &str = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
    -keyout key.pem -out cert.pem -subj /CN=bank \
    -addext subjectAltName=IP:127.0.0.2 -addext basicConstraints=critical,CA:FALSE";

struct Bank {
    url: String,
    proxy_url: String,
    _process: Child,
}

async fn with_tls_bank(kind: &str) -> (Project, Bank) {
    let project = Project::new(&charging("request.json.cents = '{{ args.cents }}'")).await;
    let made = Command::new("openssl")
        .args(NEW_CERTIFICATE.split_whitespace())
        .current_dir(project.path(""))
        .output();
    assert!(made.await.unwrap().status.success());
    let mut process = Command::new("node")
        .args([SCRIPT, kind])
        .current_dir(project.path(""))
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    let urls = lines.next_line().await.unwrap().expect("the script ended");
    let (url, proxy_url) = urls.split_once(' ').unwrap();
    let bank = Bank {
        url: url.to_owned(),
        proxy_url: proxy_url.to_owned(),
        _process: process,
    };
    let project = project
        .variable("BANK_URL", url)
        .variable("BANK_KEY", BANK_KEY);
    (project, bank)
}

/// How the bank saw a charge.
async fn seen(project: &Project, order: &str) -> Value {
    let told = project.serve().await.told("charge", order_of(order)).await;
    serde_json::from_str(&told).expect(&told)
}

#[tokio::test]
#[ignore = "needs Node.js and OpenSSL"]
async fn an_effect_reaches_its_service_directly_and_through_a_proxy() {
    for (kind, version) in [("http1", "1.1"), ("http2", "2.0"), ("plain", "1.1")] {
        let (project, bank) = with_tls_bank(kind).await;
        let project = project.variable("SSL_CERT_FILE", "cert.pem");
        let mut expected = json!({
            "version": version,
            "target": "/charges/1",
            "host": bank.url.split_once("//").unwrap().1,
            "proxyUser": null,
            "body": r#"{"cents":900}"#,
        });
        assert_eq!(seen(&project, "1").await, expected);

        let project = project
            .variable("HTTPS_PROXY", &bank.proxy_url)
            .variable("HTTP_PROXY", &bank.proxy_url);
        let origin = if kind == "plain" { &bank.url } else { "" };
        expected["target"] = format!("{origin}/charges/2").into();
        expected["proxyUser"] = "Basic dXNlcjpwYXNzd29yZA==".into();
        assert_eq!(seen(&project, "2").await, expected);
    }
}

#[tokio::test]
#[ignore = "needs Node.js and OpenSSL"]
async fn a_service_with_an_untrusted_certificate_is_sent_nothing() {
    let (project, _bank) = with_tls_bank("http1").await;
    let served = project.serve().await;
    let thread = served.start(&charge("1")).await;
    assert_eq!(thread["in_doubt"], json!([]));
    let failures = Value::from(served.events(&thread, "failure").await).to_string();
    assert!(failures.contains("invalid peer certificate"), "{failures}");
}
