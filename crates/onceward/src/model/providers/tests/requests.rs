use super::super::schema;
use super::*;
use crate::model::history::CANCELLED;
use crate::trace::{Body, Cancelled};

fn after_sample(api: Api, edit: impl Fn(&mut ModelOutput)) -> Story {
    let mut story = Story::new("pay both");
    let mut output = decode(api, &samples::stream(api)).unwrap();
    edit(&mut output);
    let seq = story.output(output);
    story.result((seq, 1), "two");
    story.result((seq, 0), "one");
    story
}

/// Two assistant messages in a row, an empty one, a broken call, a cancel, and the assistant last.
fn awkward() -> ModelRequest {
    let mut story = Story::new("pay");
    story.output(ModelOutput::text("Hello."));
    story.output(ModelOutput::text(" "));
    let mut output = ModelOutput::call("refund", json!({"order": "P-1"}))
        .and_call("no such tool", json!("{\"or"));
    output.calls[1].problem = Some("broken".into());
    let seq = story.output(output);
    story.push(None, Body::Cancelled(Cancelled {}));
    story.input(json!({"text": "hello", "images": ["data:image/png;base64,AAAA"]}));
    story.result((seq, 0), "paid");
    story.output(ModelOutput::text("Bye."));
    Messages::new().system("Be kind.").build(&story.0).unwrap()
}

const SILENCE: &str = super::super::prepare::SILENCE;
const NOT_RUN: &str = "This call was not run: broken";
const IDS: [&str; 2] = ["c00000400", "c00000401"];

#[test]
fn an_awkward_history_is_valid_for_chat() {
    let call = |id, name, arguments| json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
    let expected = json!([
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": "pay"},
        {"role": "assistant", "content": "Hello."},
        {"role": "user", "content": SILENCE},
        {"role": "assistant", "content": null,
         "tool_calls": [call(IDS[0], "refund", r#"{"order":"P-1"}"#), call(IDS[1], "invalid_tool_name", "{}")]},
        {"role": "tool", "tool_call_id": IDS[0], "content": "paid"},
        {"role": "tool", "tool_call_id": IDS[1], "content": format!("Error: {NOT_RUN}")},
        {"role": "user", "content": [
            {"type": "text", "text": CANCELLED},
            {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}, {"type": "text", "text": "hello"}]},
        {"role": "assistant", "content": "Bye."},
        {"role": "user", "content": SILENCE},
    ]);
    assert_eq!(body(Api::OpenAiChat, &awkward())["messages"], expected);
}

#[test]
fn an_awkward_history_is_valid_for_responses() {
    let body = body(Api::OpenAiResponses, &awkward());
    let expected = json!([
        {"type": "function_call", "call_id": IDS[0], "name": "refund", "arguments": r#"{"order":"P-1"}"#},
        {"type": "function_call", "call_id": IDS[1], "name": "invalid_tool_name", "arguments": "{}"},
        {"type": "function_call_output", "call_id": IDS[0], "output": "paid"},
        {"type": "function_call_output", "call_id": IDS[1], "output": format!("Error: {NOT_RUN}")},
        {"type": "message", "role": "user", "content": [
            {"type": "input_text", "text": CANCELLED},
            {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "auto"},
            {"type": "input_text", "text": "hello"}]},
        {"type": "message", "role": "assistant", "content": "Bye."},
    ]);
    assert_eq!(json!(body["input"].as_array().unwrap()[3..9]), expected);
    assert_eq!(
        (&body["instructions"], &body["store"]),
        (&json!("Be kind."), &json!(false))
    );
}

#[test]
fn anthropic_gets_all_results_first_and_no_empty_text() {
    let text = |role, text| json!({"role": role, "content": [{"type": "text", "text": text}]});
    let expected = json!([
        text("user", "pay"), text("assistant", "Hello."), text("user", SILENCE),
        {"role": "assistant", "content": [
            {"type": "tool_use", "id": IDS[0], "name": "refund", "input": {"order": "P-1"}},
            {"type": "tool_use", "id": IDS[1], "name": "invalid_tool_name", "input": {}}]},
        {"role": "user", "content": [
            {"type": "tool_result", "tool_use_id": IDS[0], "content": "paid", "is_error": false},
            {"type": "tool_result", "tool_use_id": IDS[1], "content": NOT_RUN, "is_error": true},
            {"type": "text", "text": CANCELLED},
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
            {"type": "text", "text": "hello"}]},
        text("assistant", "Bye."), text("user", SILENCE),
    ]);
    assert_eq!(body(Api::Anthropic, &awkward())["messages"], expected);
}

#[test]
fn gemini_gets_as_many_responses_as_calls_in_one_content() {
    let expected = json!([
        {"role": "model", "parts": [
            {"functionCall": {"name": "refund", "args": {"order": "P-1"}}, "thoughtSignature": "skip_thought_signature_validator"},
            {"functionCall": {"name": "invalid_tool_name", "args": {}}}]},
        {"role": "user", "parts": [
            {"functionResponse": {"name": "refund", "response": {"output": "paid"}}},
            {"functionResponse": {"name": "invalid_tool_name", "response": {"error": NOT_RUN}}}]},
        {"role": "user", "parts": [
            {"text": CANCELLED}, {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}, {"text": "hello"}]},
    ]);
    assert_eq!(
        json!(
            body(Api::Gemini, &awkward())["contents"]
                .as_array()
                .unwrap()[3..6]
        ),
        expected
    );
}

#[test]
fn reasoning_is_replayed_unchanged_and_in_order_from_the_stored_form() {
    let replayed = |api| body(api, &after_sample(api, |_| {}).request());
    assert_eq!(
        replayed(Api::OpenAiChat)["messages"][1]["reasoning_content"],
        "secret thought"
    );
    let input = replayed(Api::OpenAiResponses)["input"].take();
    assert_eq!(
        json!(input.as_array().unwrap()[1..5]),
        samples::items(Api::OpenAiResponses)
    );
    assert_eq!(
        input[5],
        json!({"type": "function_call_output", "call_id": "call_1", "output": "one"})
    );
    let messages = replayed(Api::Anthropic)["messages"].take();
    assert_eq!(messages[1]["content"], samples::items(Api::Anthropic));
    assert_eq!(messages[2]["content"][1]["tool_use_id"], "toolu_2");
    let contents = replayed(Api::Gemini)["contents"].take();
    assert_eq!(contents[1]["parts"], samples::items(Api::Gemini));
    assert_eq!(contents[2]["parts"][0]["functionResponse"]["id"], "g1");
}

#[test]
fn reasoning_goes_only_to_the_api_and_host_that_made_it() {
    for maker in APIS {
        let request = after_sample(maker, |_| {}).request();
        for (reader, host) in APIS
            .into_iter()
            .flat_map(|api| [(api, "localhost"), (api, "other.example")])
        {
            let sent = body_at(reader, host, &request).to_string();
            assert_eq!(
                sent.contains("secret"),
                reader == maker && host == "localhost",
                "{maker} to {reader} at {host}"
            );
            assert!(
                [samples::TEXT, "P-1", "P-2", "one", "two"]
                    .iter()
                    .all(|part| sent.contains(part))
            );
        }
    }
}

#[test]
fn an_output_that_a_step_changed_is_replayed_as_changed() {
    for api in APIS {
        let sent = body(
            api,
            &after_sample(api, |output| output.text = "[removed]".into()).request(),
        )
        .to_string();
        assert!(
            sent.contains("[removed]") && !sent.contains(samples::TEXT),
            "{api}"
        );
    }
}

#[test]
fn a_reused_or_odd_call_id_is_replaced_by_ours() {
    let reply = samples::stream(Api::Anthropic).replace("toolu_2", "not/valid");
    let mut story = Story::new("pay");
    (0..2).for_each(|_| _ = story.output(decode(Api::Anthropic, &reply).unwrap()));
    let messages = body(Api::Anthropic, &story.request())["messages"].take();
    let ids = |message: usize, field: &str| {
        Vec::from_iter(
            messages[message]["content"]
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|block| block[field].as_str()),
        )
    };
    assert_eq!(
        [ids(1, "id"), ids(3, "id")],
        [["toolu_1", "c00000201"], ["c00000300", "c00000301"]]
    );
    assert_eq!(
        [ids(1, "id"), ids(3, "id")],
        [ids(2, "tool_use_id"), ids(4, "tool_use_id")]
    );
}

#[test]
fn a_tools_schema_is_adapted_for_the_wire_and_whole_for_the_check() {
    let request = Messages::new()
        .tool(refund_tool())
        .build(&Story::new("pay").0)
        .unwrap();
    let places = [
        "function/parameters",
        "parameters",
        "input_schema",
        "functionDeclarations/0/parametersJsonSchema",
    ];
    for (api, place) in APIS.into_iter().zip(places) {
        let pattern = body(api, &request)
            .pointer(&format!("/tools/0/{place}/properties/order/pattern"))
            .cloned();
        assert_eq!(pattern, Some(json!("^P-[0-9]{4}$")), "{api}");
    }
    assert!(
        request.tools[0]
            .parameters
            .check(&json!({"order": "P-1"}))
            .is_err()
    );

    let properties = json!({
        "pattern": {"type": "string", "pattern": r"^[\w.]+\\d$"},
        "format": {"type": "integer", "format": "uint64", "default": {"format": "x"}},
        "loose": {"items": {"description": "A code.", "pattern": r"\bx"}},
        "any": true,
    });
    let expected = json!({
        "pattern": {"type": "string", "pattern": r"^[A-Za-z0-9_.]+\\d$"},
        "format": {"type": "integer", "default": {"format": "x"}},
        "loose": {"items": {"description": r"A code. It matches the pattern \bx"}},
        "any": {},
    });
    let adapted = schema::parameters(&json!({"$schema": "x", "properties": properties}));
    assert_eq!(adapted, json!({"type": "object", "properties": expected}));
}

#[test]
fn an_output_schema_goes_in_the_prompt_and_where_it_can_in_the_apis_field() {
    let stars =
        json!({"type": "object", "properties": {"stars": {"type": "integer", "maximum": 5}}});
    let messages = Messages::new().output_schema(Schema::new(stars.clone()).unwrap());
    let plain = messages.build(&Story::new("rate").0).unwrap();
    let with_tools = messages
        .tool(refund_tool())
        .build(&Story::new("rate").0)
        .unwrap();
    let closed = json!({"type": "object", "properties": {"stars": {"type": "integer"}}, "additionalProperties": false});
    let places = [
        ("/response_format/json_schema/schema", &stars),
        ("/text/format/schema", &stars),
        ("/output_config/format/schema", &closed),
        ("/generationConfig/responseJsonSchema", &stars),
    ];
    for (api, (place, expected)) in APIS.into_iter().zip(places) {
        let vendor = api.adapter().base_url.split('/').nth(2).unwrap();
        assert_eq!(body(api, &plain).pointer(place), Some(expected), "{api}");
        assert_eq!(
            body_at(api, vendor, &with_tools).pointer(place),
            Some(expected),
            "{api}"
        );
        let local = body(api, &with_tools);
        assert!(
            local.pointer(place).is_none() && local.to_string().contains("maximum"),
            "{api}"
        );
    }
    assert_eq!(
        schema::closed(&json!({"type": "object", "additionalProperties": {"type": "string"}})),
        None
    );
}
