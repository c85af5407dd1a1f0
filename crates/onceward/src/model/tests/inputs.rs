use serde::Deserialize;

use super::*;
use crate::json::Schema;

#[test]
fn a_user_message_reads_each_form_and_writes_back() {
    let png = Image::base64("image/png", "AAAAAA==");
    let cases = [
        (json!("hi"), UserMessage::new("hi")),
        (
            json!({"text": "hi", "images": null}),
            UserMessage::new("hi"),
        ),
        (
            json!({"images": ["data:image/png;base64,AAAA\r\nAA=="]}),
            UserMessage::default().image(png.clone()),
        ),
        (
            json!({"text": "hi", "images": [{"url": "https://example.com/a"}, {"media_type": "image/png", "data": "AAAAAA=="}]}),
            UserMessage::new("hi")
                .image(Image::url("https://example.com/a"))
                .image(png),
        ),
    ];
    let schema = Schema::of::<UserMessage>().unwrap();
    for (value, expected) in cases {
        schema.check(&value).unwrap();
        assert_eq!(UserMessage::deserialize(&value).unwrap(), expected);
        assert_eq!(UserMessage::deserialize(json!(expected)).unwrap(), expected);
        assert_eq!(
            Story::new(value).request().user_messages().next(),
            Some(&expected)
        );
    }
}

#[test]
fn a_bad_user_message_is_refused_with_its_cause() {
    let cases = [
        (json!(" "), "is empty"),
        (json!(7), "a message is a string"),
        (json!({"txt": "hi"}), "no `txt`"),
        (json!("x".repeat((1 << 20) + 1)), "larger than 1 MiB"),
        (
            json!({"images": vec!["https://example.com/a"; 21]}),
            "at most 20",
        ),
        (
            json!({"images": ["file:///a.png"]}),
            "images[0]: the URL must be",
        ),
        (
            json!({"images": ["data:image/svg+xml;base64,AAAA"]}),
            "media type",
        ),
        (
            json!({"images": ["data:image/png;base64,AA!A"]}),
            "not standard",
        ),
        (
            json!({"images": [{"media_type": "image/png", "data": "AAAA".repeat(2 << 20)}]}),
            "larger than 5 MiB",
        ),
    ];
    for (value, cause) in cases {
        let error = UserMessage::deserialize(value).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_typed_input_is_json_unless_it_has_a_renderer() {
    #[derive(Deserialize)]
    struct Claim {
        order: u32,
    }
    let mut story = Story::new("an older shape");
    story.input(json!({"order": 7, "text": "late"}));
    assert_eq!(
        story.request().last_user_text(),
        r#"{"order":7,"text":"late"}"#
    );
    let messages = Messages::new().render_input(|claim: Claim| format!("Order {}", claim.order));
    assert_eq!(
        lines(&messages.build(&story.0).unwrap()),
        ["user: an older shape", "user: Order 7"]
    );
}

#[cfg(feature = "prompts")]
#[test]
fn a_prompt_renders_the_system_text_and_inputs_for_the_model() {
    let yaml = "system: Hi {{ user }}\ninput: Order {{ input.order }}\nvariants:\n  scripted:\n    input: '{{ user }}: {{ message }}'";
    let prompt = crate::prompt::Prompt::parse("p.yaml", yaml, &["user"]).unwrap();
    let script = crate::testing::ScriptedModel::new([]);
    let build = |model: Model, story: &Story| {
        Messages::new()
            .prompt(&prompt, &model, json!({"user": "u-1"}))
            .unwrap()
            .build(&story.0)
    };

    let mut story = Story::new(json!({"text": "see", "images": ["https://example.com/a"]}));
    let request = build(Model::from(script.clone()).alias("main"), &story).unwrap();
    let expected = UserMessage::new("u-1: see").image(Image::url("https://example.com/a"));
    assert_eq!(
        (&*request.system, request.user_messages().next()),
        ("Hi u-1", Some(&expected))
    );

    let other = Model::new("other", script);
    assert!(
        build(other.clone(), &story)
            .unwrap_err()
            .to_string()
            .starts_with("p.yaml:2: undefined value")
    );
    story.input(json!({"order": 7}));
    assert_eq!(
        lines(&build(other, &story).unwrap()),
        ["user: see", "user: Order 7"]
    );
}
