use super::mock::{KEY, Mock, ask, ok};
use super::*;

#[tokio::test]
async fn each_api_has_its_path_and_its_key_header() {
    let cases = [
        (
            Api::OpenAiChat,
            "/v1/",
            true,
            "/v1/chat/completions",
            "authorization: bearer ",
        ),
        (
            Api::OpenAiResponses,
            "/v1?api-version=1",
            false,
            "/v1/responses?api-version=1",
            "authorization: bearer ",
        ),
        (Api::Anthropic, "", true, "/v1/messages", "x-api-key: "),
        (Api::Anthropic, "/v1/", false, "/v1/messages", "x-api-key: "),
        (
            Api::Gemini,
            "",
            true,
            "/v1beta/models/m-1:streamgeneratecontent?alt=sse",
            "x-goog-api-key: ",
        ),
        (
            Api::Gemini,
            "/v1",
            false,
            "/v1/models/m-1:generatecontent",
            "x-goog-api-key: ",
        ),
    ];
    for (api, base, stream, path, header) in cases {
        let mock = Mock::start([ok(&samples::whole(api).to_string())]).await;
        let builder = mock
            .builder(api)
            .base_url(format!("{}{base}", mock.url))
            .api_key(format!("{KEY}\r\n"));
        assert_eq!(
            ask(&builder.stream(stream).build().unwrap())
                .await
                .unwrap()
                .text,
            samples::TEXT
        );
        let head = mock.head();
        assert!(
            head.starts_with(&format!("post {path} "))
                && head.contains(&format!("{header}{KEY}\r\n")),
            "{head}"
        );
    }
}

#[tokio::test]
async fn options_add_to_a_request_and_the_lowest_limit_holds() {
    let mock = Mock::start([]).await;
    let config = json!({"temperature": 0, "maxOutputTokens": 9999});
    let model = mock
        .builder(Api::Gemini)
        .max_output_tokens(100)
        .option("generationConfig", config)
        .build()
        .unwrap();
    for asked in [50, 500] {
        let request = ModelRequest {
            max_output_tokens: Some(asked),
            ..ModelRequest::new("hi")
        };
        model
            .generate(&request, &Deltas::default())
            .await
            .unwrap_err();
        let sent = mock.bodies().pop().unwrap();
        assert_eq!(
            sent["generationConfig"],
            json!({"temperature": 0, "maxOutputTokens": asked.min(100)})
        );
    }
}

#[tokio::test]
async fn the_environments_key_goes_only_to_the_environments_host() {
    for explicit in [false, true] {
        let mock = Mock::start([]).await;
        let variables = |name: &str| {
            Some(if name == "OPENAI_API_KEY" {
                KEY.into()
            } else {
                mock.url.clone()
            })
        };
        let builder = Model::builder(Api::OpenAiChat, "m-1");
        let builder = if explicit {
            builder.base_url(&mock.url)
        } else {
            builder
        };
        ask(&builder.variables(variables).build().unwrap())
            .await
            .unwrap_err();
        assert_eq!(mock.head().contains(KEY), !explicit);
    }
}

#[test]
fn bad_settings_are_refused_with_the_fix_and_no_secret() {
    let local = || Model::builder(Api::Gemini, "m").base_url("http://localhost");
    let cases = [
        (Model::from_env("gpt-4o"), "PREFIX:NAME"),
        (Model::from_env("opnai:gpt-4o"), "openai-responses"),
        (Model::from_env("openai:"), "name is empty"),
        (
            Model::builder(Api::Anthropic, "m").api_key(" ").build(),
            "ANTHROPIC_API_KEY",
        ),
        (local().base_url("localhost:8080").build(), "http://"),
        (
            local().base_url("http://u:hunter2@localhost").build(),
            "no user or password",
        ),
        (
            local().api_key("hunter2\nx").build(),
            "a header cannot hold",
        ),
        (local().max_output_tokens(0).build(), "above 0"),
    ];
    for (result, fix) in cases {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(fix) && !error.contains("hunter2"), "{error}");
    }
    assert!(!format!("{:?}", local().api_key("hunter2")).contains("hunter2"));
}
