use super::*;

#[test]
fn arguments_may_be_empty_an_object_or_a_string() {
    let big = json!({"cents": 9_007_199_254_740_993_u64});
    let cases = [
        ("\"\"".into(), json!({})),
        ("null".into(), json!({})),
        (big.to_string(), big.clone()),
        (json!(big.to_string()).to_string(), big),
    ];
    for api in APIS {
        for (raw, expected) in &cases {
            let output = decode(api, &samples::one_call(api, raw, false)).unwrap();
            assert_eq!(
                output,
                ModelOutput::call("refund", expected.clone()),
                "{api}: nothing native is kept"
            );
        }
    }
}

#[test]
fn arguments_are_never_repaired() {
    let cases = [
        (r#"{"cents": 1, "cents": 900}"#, "twice"),
        (
            r#"{"cents": 123456789012345678901234567890}"#,
            "lose digits",
        ),
        (r#"{"cents": 1e999}"#, "not valid JSON"),
        (r#""{\"cents\": 1,}""#, "not valid JSON"),
        ("[1]", "must be a JSON object"),
    ];
    for api in APIS {
        for (raw, cause) in cases {
            let call = decode(api, &samples::one_call(api, raw, false))
                .unwrap()
                .calls
                .remove(0);
            assert!(
                call.problem
                    .as_ref()
                    .is_some_and(|problem| problem.contains(cause)),
                "{api} {raw}: {call:?}"
            );
        }
    }
}

#[test]
fn a_reply_is_cut_off_by_its_finish_reason_or_its_arguments() {
    for api in APIS {
        assert!(
            decode(api, &samples::one_call(api, "{}", true))
                .unwrap()
                .cut_off,
            "{api}"
        );
        assert!(
            decode(api, &samples::one_call(api, r#""{\"cents\": 9""#, false))
                .unwrap()
                .cut_off,
            "{api}"
        );
    }
}

/// A fragment's id, index, name and arguments.
type Piece = (&'static str, Option<u32>, &'static str, &'static str);

fn join(pieces: &[Piece]) -> Vec<Value> {
    let deltas = pieces.iter().map(|(id, index, name, arguments)| {
        json!({"tool_calls": [{"id": id, "index": index, "function": {"name": name, "arguments": arguments}}]})
    });
    let calls = decode(Api::OpenAiChat, &chat_stream(deltas, "tool_calls"))
        .unwrap()
        .calls;
    calls
        .into_iter()
        .map(|call| json!([call.tool, call.args]))
        .collect()
}

#[test]
fn fragments_are_joined_whatever_the_server_does_with_ids_and_indexes() {
    let ids = [
        ["a", "", "", "b", "", ""],
        ["a", "a", "a", "b", "b", "b"],
        ["a"; 6],
        [""; 6],
        ["a", "", "", "a", "", ""],
    ];
    let indexes = [
        [0, 0, 0, 1, 1, 1],
        [0; 6],
        [1, 0, 0, 2, 0, 0],
        [0, 0, 0, 0, 1, 1],
        [0, 0, 0, 1, 0, 0],
    ];
    let names = [["pay", "", "", "pay", "", ""], ["pay"; 6]];
    let arguments = ["", r#"{"n":"}"#, r#"\"1"}"#, "", r#"{"n":"#, "2}"];
    let expected = [json!(["pay", {"n": "}\"1"}]), json!(["pay", {"n": 2}])];
    for (ids, names) in ids
        .into_iter()
        .flat_map(|ids| names.map(|names| (ids, names)))
    {
        for indexes in indexes
            .map(|row| row.map(Some))
            .into_iter()
            .chain([[None; 6]])
        {
            let pieces =
                Vec::from_iter((0..6).map(|at| (ids[at], indexes[at], names[at], arguments[at])));
            assert_eq!(join(&pieces), expected, "{pieces:?}");
        }
    }
}

#[test]
fn interleaved_echoed_and_argumentless_calls_stay_apart() {
    let (first, second) = (Some(0), Some(1));
    let two = [json!(["a", {"n": 1}]), json!(["b", {"n": 2}])];
    let start = r#"{"n":"#;
    assert_eq!(
        join(&[
            ("x", first, "a", start),
            ("y", second, "b", start),
            ("", first, "", "1}"),
            ("", second, "", "2}")
        ]),
        two
    );
    assert_eq!(
        join(&[
            ("x", None, "a", start),
            ("y", None, "b", start),
            ("x", None, "", "1}"),
            ("y", None, "", "2}")
        ]),
        two
    );
    assert_eq!(
        join(&[("x", first, "a", r#"{"n":1}"#), ("x", first, "a", "")]),
        two[..1]
    );
    assert_eq!(
        join(&[("", first, "a", ""), ("", second, "a", "")]),
        [json!(["a", {}]), json!(["a", {}])]
    );
}
