//! Each host's address, key header and form of a request.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::Url;
use serde_json::{Value, json};

use super::mock::{KEY, Mock, ask, ok, refusal};
use super::{refund_tool, samples};
use crate::model::providers::decode::decode_reply;
use crate::model::providers::host::{Address, ollama_url};
use crate::model::providers::{Api, Host};
use crate::model::tests::Story;
use crate::model::{Deltas, Messages, Model};

#[test]
fn a_host_and_a_name_give_the_address() {
    let vertex = "aiplatform.googleapis.com/v1/projects/p/locations";
    let cases = [
        (Host::Bedrock, "anthropic.claude-v1:0", Some("eu-west-1"), "https://bedrock-runtime.eu-west-1.amazonaws.com/model/anthropic.claude-v1:0/invoke-with-response-stream".into()),
        (Host::Bedrock, "openai.gpt-oss", Some("eu-west-1"), "https://bedrock-runtime.eu-west-1.amazonaws.com/openai/v1/chat/completions".into()),
        (Host::Vertex, "gemini", None, format!("https://{vertex}/global/publishers/google/models/gemini:streamGenerateContent?alt=sse")),
        (Host::Vertex, "claude@1", Some("us-east5"), format!("https://us-east5-{vertex}/us-east5/publishers/anthropic/models/claude@1:streamRawPredict")),
        (Host::Vertex, "meta/llama", None, format!("https://{vertex}/global/endpoints/openapi/chat/completions")),
        (Host::OpenRouter, "anthropic/claude", None, "https://openrouter.ai/api/v1/chat/completions".into()),
        (Host::Ollama, "qwen3:8b", None, "http://127.0.0.1:11434/v1/chat/completions".into()),
    ];
    for (host, model, region, expected) in cases {
        let mut url = Url::parse(&host.default_url(region).unwrap()).unwrap();
        let address = Address {
            api: host.api(model),
            host: Some(host),
            model,
            stream: true,
            region,
            project: Some("p"),
        };
        address.complete(&mut url).unwrap();
        assert_eq!(String::from(url), expected);
    }
    assert_eq!(ollama_url("gpu"), "http://gpu:11434");
    assert_eq!(
        Host::at(&Url::parse("https://r.openai.azure.com/openai/v1").unwrap()),
        Some(Host::Azure)
    );
}

#[tokio::test]
async fn a_base_url_gets_only_what_it_lacks_and_the_key_goes_in_the_hosts_header() {
    let google = "/v1/projects/p/locations/l/publishers/google";
    let at_google = format!("{google}/models/m-1:streamgeneratecontent?alt=sse");
    let (azure, chat, bearer) = (Some(Host::Azure), Api::OpenAiChat, "authorization: bearer ");
    let cases = [
        (None, Api::Gemini, google, &*at_google, "x-goog-api-key: "),
        (
            None,
            Api::Anthropic,
            "/v1/gateway/anthropic",
            "/v1/gateway/anthropic/v1/messages",
            "x-api-key: ",
        ),
        (azure, chat, "/", "/openai/v1/chat/completions", "api-key: "),
        (
            azure,
            chat,
            "/openai/deployments/d?api-version=1",
            "/openai/deployments/d/chat/completions?api-version=1",
            "api-key: ",
        ),
        (
            azure,
            Api::Anthropic,
            "",
            "/anthropic/v1/messages",
            "x-api-key: ",
        ),
        (
            Some(Host::Bedrock),
            Api::Anthropic,
            "/anthropic",
            "/anthropic/v1/messages",
            "x-api-key: ",
        ),
        (
            Some(Host::Bedrock),
            Api::Anthropic,
            "",
            "/model/m-1/invoke-with-response-stream",
            bearer,
        ),
    ];
    for (host, api, base, path, header) in cases {
        let mock = Mock::start([ok(&samples::stream(api))]).await;
        let mut builder = mock.builder(api).base_url(format!("{}{base}", mock.url));
        if let Some(host) = host {
            builder = builder.host(host);
        }
        let model = builder
            .header("X-Team", "billing")
            .max_output_tokens(9)
            .build()
            .unwrap();
        ask(&model).await.unwrap();
        let head = mock.head();
        assert!(head.starts_with(&format!("post {path} ")), "{head}");
        assert!(
            head.contains(&format!("\n{header}{KEY}\r")) && head.contains("x-team: billing"),
            "{head}"
        );
        assert_eq!(
            mock.last_text().contains("max_completion_tokens"),
            api == chat
        );
    }
}

#[tokio::test]
async fn claude_is_asked_to_cache_on_every_host() {
    let messages = Messages::new().system("Be kind.").tool(refund_tool());
    let request = messages.build(&Story::new("pay").0).unwrap();
    let cases = [
        (Host::Bedrock, 3, json!("bedrock-2023-05-31")),
        (Host::Vertex, 3, json!("vertex-2023-10-16")),
        (Host::Azure, 3, Value::Null),
        (Host::OpenRouter, 2, Value::Null),
    ];
    for (host, marks, version) in cases {
        for cache in [true, false] {
            let api = host.api("claude");
            let mock = Mock::start([ok(&samples::stream(api))]).await;
            let builder = Model::builder(api, "claude")
                .host(host)
                .base_url(&mock.url)
                .api_key(KEY);
            let project = |name: &str| (name == "GOOGLE_CLOUD_PROJECT").then(|| "p".into());
            let model = builder.variables(project).cache(cache).build().unwrap();
            model.generate(&request, &Deltas::default()).await.unwrap();
            let sent = mock.last_text().matches("cache_control").count();
            assert_eq!(sent, if cache { marks } else { 0 }, "{host}");
            let body = mock.bodies().remove(0);
            assert_eq!(body["anthropic_version"], version);
            assert_eq!(body["model"].is_string(), version.is_null());
            assert_eq!(body["stream"].is_null(), host == Host::Bedrock);
        }
    }
}

fn event(header: (&str, &str), payload: Value) -> Vec<u8> {
    let (name, value) = (header.0.as_bytes(), header.1.as_bytes());
    let headers = [&[name.len() as u8], name, &[7, 0, value.len() as u8], value].concat();
    let payload = payload.to_string().into_bytes();
    let lengths = [16 + headers.len() + payload.len(), headers.len()];
    let mut message = lengths.map(|length| (length as u32).to_be_bytes()).concat();
    message.extend([vec![0; 4], headers, payload, vec![0; 4]].concat());
    message
}

#[test]
fn bedrocks_event_stream_is_read_however_it_is_split() {
    let stream = samples::stream(Api::Anthropic);
    let frames = stream.lines().filter_map(|line| line.strip_prefix("data:"));
    let chunk = |frame| {
        event(
            (":event-type", "chunk"),
            json!({"bytes": BASE64_STANDARD.encode(frame)}),
        )
    };
    let bytes: Vec<u8> = frames.flat_map(chunk).collect();
    let expected = super::decode(Api::Anthropic, &stream).unwrap();
    for size in [1, 7, bytes.len()] {
        assert_eq!(
            decode_reply(Api::Anthropic, bytes.chunks(size)).unwrap(),
            expected
        );
    }
    let throttled = event(
        (":exception-type", "throttlingException"),
        json!({"message": "Slow down"}),
    );
    let cases = [
        (&throttled[..], "Slow down"),
        (&bytes[..bytes.len() - 1], "last frame"),
        (&[0; 20][..], "malformed"),
    ];
    for (broken, cause) in cases {
        let error = decode_reply(Api::Anthropic, [broken]).unwrap_err();
        assert!(
            error.is_transient() && error.to_string().contains(cause),
            "{error}"
        );
    }
}

#[tokio::test]
async fn an_applications_token_is_sent_and_never_shown() {
    let mock = Mock::start([refusal(401, "token-from-the-sdk is not valid")]).await;
    let builder = mock
        .builder(Api::Gemini)
        .token(|| async { Ok("token-from-the-sdk".into()) });
    let error = ask(&builder.build().unwrap()).await.unwrap_err();
    assert!(
        error.to_string().ends_with("[hidden] is not valid"),
        "{error}"
    );
    assert!(
        mock.head()
            .contains("authorization: bearer token-from-the-sdk")
    );
}

#[test]
fn what_a_host_lacks_is_named() {
    let at = |host: Host| Model::builder(host.api("m"), "m").host(host);
    let cases = [
        (at(Host::Azure), "AZURE_OPENAI_ENDPOINT"),
        (at(Host::Bedrock), "AWS_REGION"),
        (at(Host::Bedrock).region("eu-west-1"), "AWS_ACCESS_KEY_ID"),
        (
            at(Host::Bedrock).region("evil.example/"),
            "such as eu-west-1",
        ),
        (at(Host::Vertex), "GOOGLE_CLOUD_PROJECT"),
        (
            at(Host::Vertex).project("p"),
            "GOOGLE_APPLICATION_CREDENTIALS",
        ),
        (at(Host::OpenRouter), "OPENROUTER_API_KEY"),
        (at(Host::Ollama).region("eu"), "only for"),
        (at(Host::Ollama).header("a b", "c"), "no valid name"),
        (at(Host::Ollama).header("a", "b\nc"), "cannot hold"),
        (at(Host::Ollama).credentials_command([""; 0]), "is empty"),
    ];
    for (builder, fix) in cases {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(fix), "{error}");
    }
}
