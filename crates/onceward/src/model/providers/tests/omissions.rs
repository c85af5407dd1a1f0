//! No message, image or result ends a thread for good.

use serde_json::{Value, json};

use super::mock::Mock;
use crate::model::providers::Api;
use crate::model::tests::Story;
use crate::model::{Deltas, Messages, ModelError};
use crate::trace::{Body, Cancelled};

/// Records the reply, and gives the number of HTTP requests that it took.
async fn step(mock: &Mock, story: &mut Story) -> Result<usize, ModelError> {
    let before = mock.bodies().len();
    let model = mock.model(Api::OpenAiChat);
    story.output(model.generate(&story.request(), &Deltas::default()).await?);
    Ok(mock.bodies().len() - before)
}

fn next_turn(story: &mut Story, text: &str) {
    story.push(None, Body::Cancelled(Cancelled {}));
    story.input(text);
}

fn photo(name: &str) -> Value {
    json!({"text": "Look", "images": [format!("https://photos.example/{name}")]})
}

async fn tolerant() -> Mock {
    Mock::refusing(400, Value::Null, |_| false).await
}

#[tokio::test]
async fn only_the_image_that_cannot_be_loaded_gives_way_to_a_note() {
    let error = json!({"message": "Error while downloading", "code": "invalid_image_url"});
    for (first, second) in [("expired", "good"), ("good", "expired")] {
        let mock = Mock::refusing(400, error.clone(), |body| body.contains("expired")).await;
        let mut story = Story::new(photo(first));
        step(&tolerant().await, &mut story).await.unwrap();
        story.input(photo(second));
        step(&mock, &mut story).await.unwrap();
        story.input("Any news?");
        assert_eq!(step(&mock, &mut story).await.unwrap(), 1);
        let sent = mock.last_text();
        assert!(
            sent.contains("/good") && sent.contains("An image is left out"),
            "{sent}"
        );
    }
}

#[tokio::test]
async fn a_result_past_the_window_is_cut_and_stays_cut() {
    let refusals = [
        (400, "prompt is too long: 250000 tokens"),
        (413, "Payload Too Large"),
        (500, "the request exceeds the available context size"),
    ];
    for (status, message) in refusals {
        let mock = Mock::refusing(status, json!({"message": message}), |body| {
            body.len() > 20_000
        })
        .await;
        let mut story = Story::new("List my orders");
        let seq = story.calls(&["read"]);
        story.result((seq, 0), &format!("first{}last", "é".repeat(300_000)));
        step(&mock, &mut story).await.unwrap();
        story.input("Thanks");
        assert_eq!(step(&mock, &mut story).await.unwrap(), 1);
        for part in ["List my orders", "first", "bytes are left out", "last"] {
            assert!(mock.last_text().contains(part), "{status}: {part}");
        }
    }
}

#[tokio::test]
async fn a_long_conversation_loses_its_oldest_messages() {
    let error = json!({"code": "context_length_exceeded"});
    let mock = Mock::refusing(400, error, |body| body.len() > 5000).await;
    let mut story = Story::new("oldest");
    for turn in 0..40 {
        story.input(format!("turn {turn}: {}", "x".repeat(300)));
        step(&mock, &mut story).await.unwrap();
    }
    let sent = mock.last_text();
    assert!(
        sent.contains("turn 38") && sent.contains("earlier messages") && !sent.contains("oldest")
    );
    assert!(mock.bodies().len() < 50, "{}", mock.bodies().len());
}

#[test]
fn a_result_past_the_history_budget_is_cut() {
    let mut story = Story::new("List my orders");
    let seq = story.calls(&["read", "count"]);
    story.result((seq, 0), &"x".repeat(600_000));
    story.result((seq, 1), "7");
    let request = Messages::new()
        .max_history_tokens(20_000)
        .build(&story.0)
        .unwrap();
    let results = request.last_results();
    assert!(results[0].text.len() < 60_000 && results[0].text.contains("left out"));
    assert_eq!(results[1].text, "7");
}

#[tokio::test]
async fn a_refused_message_or_result_fails_its_own_turn_and_no_later_one() {
    for code in ["content_filter", "unexplained"] {
        for is_result in [false, true] {
            let mock =
                Mock::refusing(400, json!({"code": code}), |body| body.contains("poison")).await;
            let mut story = Story::new("My order is 7");
            step(&mock, &mut story).await.unwrap();
            if is_result {
                story.input("Refund it");
                let mut output = crate::trace::ModelOutput::call("refund", json!({}));
                output.model = Some("m-1".into());
                let seq = story.output(output);
                story.result((seq, 0), "poison");
            } else {
                story.input("poison");
            }
            assert!(!step(&mock, &mut story).await.unwrap_err().is_transient());
            assert_eq!(mock.bodies().len(), 2);

            next_turn(&mut story, "Hello?");
            step(&mock, &mut story).await.unwrap();
            story.input("Thanks");
            assert_eq!(step(&mock, &mut story).await.unwrap(), 1);
            let sent = mock.last_text();
            assert!(
                sent.contains("My order is 7") && sent.contains("Hello?"),
                "{sent}"
            );
            assert_eq!(sent.contains("do not repeat it"), is_result);
        }
    }
}

#[tokio::test]
async fn a_message_that_was_once_taken_can_be_left_behind_too() {
    let mock = Mock::refusing(400, json!({"code": "content_filter"}), |body| {
        body.contains("poison")
    })
    .await;
    let mut story = Story::new("poison");
    step(&tolerant().await, &mut story).await.unwrap();
    story.input("Hello?");
    step(&mock, &mut story).await.unwrap_err();
    next_turn(&mut story, "Hello?");
    step(&mock, &mut story).await.unwrap();
    assert!(mock.last_text().contains("Hello?"));
}

#[tokio::test]
async fn a_conversation_that_the_vendor_halted_is_not_sent_in_parts() {
    let error = json!({"code": "misalignment_policy_violation"});
    let mock = Mock::refusing(403, error, |body| body.contains("poison")).await;
    let mut story = Story::new("poison");
    next_turn(&mut story, "Go on");
    step(&mock, &mut story).await.unwrap_err();
    assert_eq!(mock.bodies().len(), 1);
}
