//! A call, its result and a typed answer, against a real server. The variable that each test names
//! holds the model's name. The key and the base URL come from the vendor's usual variables.

use super::*;
use crate::model::ModelBuilder;

async fn converse(prefix: &str, variable: &str) {
    let name =
        std::env::var(variable).unwrap_or_else(|_| panic!("set {variable} to a model's name"));
    let builder = ModelBuilder::from_env(&format!("{prefix}:{name}")).unwrap();
    let (streamed, whole) = (
        builder.clone().build().unwrap(),
        builder.stream(false).build().unwrap(),
    );
    let deltas = Deltas::default();

    let mut story = Story::new("Refund order P-2041.");
    let messages = Messages::new().system("Use the tool.").tool(refund_tool());
    let output = streamed
        .generate(&messages.build(&story.0).unwrap(), &deltas)
        .await
        .unwrap();
    assert_eq!(
        output.calls,
        ModelOutput::call("refund", json!({"order": "P-2041"})).calls,
        "{output:?}"
    );
    assert!(
        output.usage.input_tokens > 0 && output.usage.output_tokens > 0,
        "{output:?}"
    );
    let seq = story.output(output);
    story.result((seq, 0), "Refunded 120 euros.");
    let output = whole
        .generate(&messages.build(&story.0).unwrap(), &deltas)
        .await
        .unwrap();
    assert!(output.text.contains("120"), "{output:?}");
    whole.check().await.unwrap();

    let mut story = Story::new("My refund was 120 euros.");
    story.output(ModelOutput::text("Noted."));
    story.input("How many euros was that? Answer in JSON.");
    let schema = json!({"type": "object", "properties": {"euros": {"type": "number"}}, "required": ["euros"]});
    let typed = Messages::new()
        .output_schema(Schema::new(schema).unwrap())
        .build(&story.0)
        .unwrap();
    let output = streamed.generate(&typed, &deltas).await.unwrap();
    assert!(
        output.text.contains("\"euros\"") && output.text.contains("120"),
        "{output:?}"
    );
}

#[tokio::test]
#[ignore = "needs OPENAI_MODEL and a key or a server"]
async fn live_openai_chat() {
    converse("openai-chat", "OPENAI_MODEL").await;
}

#[tokio::test]
#[ignore = "needs OPENAI_MODEL and a key or a server"]
async fn live_openai_responses() {
    converse("openai-responses", "OPENAI_MODEL").await;
}

#[tokio::test]
#[ignore = "needs ANTHROPIC_MODEL and a key or a server"]
async fn live_anthropic() {
    converse("anthropic", "ANTHROPIC_MODEL").await;
}

#[tokio::test]
#[ignore = "needs GEMINI_MODEL and a key"]
async fn live_gemini() {
    converse("gemini", "GEMINI_MODEL").await;
}
