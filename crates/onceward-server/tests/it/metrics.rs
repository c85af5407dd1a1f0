//! What a scraper reads. Dashboards and alerts depend on these names and labels.

use serde_json::json;

use crate::harness::{FINANCE, Harness, MONITOR};

#[tokio::test]
async fn names_labels_and_buckets_stay_as_released() {
    let server = Harness::new().await;
    let thread = server.start("charge 1043 2500").await;
    let request = &thread["requests"][0];
    let approval = json!({"approved": true});
    server.answer(FINANCE, request, approval).await.expect(200);

    let reply = server.get(MONITOR, "/metrics").await;
    assert_eq!(
        reply.headers["content-type"],
        "text/plain; version=0.0.4; charset=utf-8"
    );
    let route = r#"method="POST",route="/api/v1/requests/{id}/answer""#;
    let duration = "onceward_http_request_duration_seconds";
    let mut starts = vec![
        "# TYPE onceward_http_requests_total counter".to_owned(),
        format!(r#"onceward_http_requests_total{{{route},status="200"}} 1"#),
        format!("# TYPE {duration} histogram"),
        format!("{duration}_count{{{route}}} 1"),
        format!("{duration}_sum{{{route}}} "),
    ];
    for bound in ["0.005", "0.025", "0.1", "0.5", "2.5", "10", "60", "+Inf"] {
        starts.push(format!(r#"{duration}_bucket{{{route},le="{bound}"}} "#));
    }
    let others = [
        r#"events_total{type="effect_intent"} 1"#,
        r#"effects_settled_total{outcome="done"} 1"#,
        r#"model_tokens_total{direction="input"} "#,
        r#"model_tokens_total{direction="output"} "#,
        "open_requests 0",
        "oldest_request_age_seconds 0",
        "effects_in_doubt 0",
        "oldest_effect_in_doubt_age_seconds 0",
        "alarms 0",
        "failed_threads 0",
        "holds 0",
    ];
    starts.extend(others.map(|sample| format!("onceward_{sample}")));
    for start in starts {
        let found = reply.text.lines().any(|line| line.starts_with(&start));
        assert!(found, "no {start} in {}", reply.text);
    }
}
