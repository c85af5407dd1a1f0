//! `test`.

use super::{assert_says, change, shop};
use crate::harness::Project;
use crate::manual::blocks;

const LARGE_REFUND: &str = r##"name: A large refund needs finance
tools:
  lookup: { returns: { id: "7", total: 9000 } }
  refund: { returns: { id: re_1 } }
  mail: { returns: null }
facts:
  order: { returns: { id: "7", total: 9000 } }
user: Refund 7 please
model:
  - { call: refund, args: { order: "7", cents: 9000 } }
  - { call: refund, args: { order: "#7", cents: 9000 } }
  - Refunded.
people: approve
expect:
  asked: [{ tool: refund, role: finance }]
  sent:
    - { tool: refund, args: { cents: 9000 } }
    - mail
"##;

#[tokio::test]
async fn the_first_case_of_each_starter_passes_offline() {
    for init in [&["init"][..], &["init", "--no-model"]] {
        let project = Project::empty().await;
        assert_says(&project.run(init).await, 0, &["onceward test"]);
        let ran = project.run(&["test", "--crash"]).await;
        assert_says(&ran, 0, &[" crashes", "1 case: 1 passed, 0 failed."]);
        assert!(!project.path("onceward.db").exists());
    }
}

#[tokio::test]
async fn the_cases_of_the_manual_pass() {
    let project = Project::empty().await;
    project.run(&["init"]).await;
    project.write(
        "page.yaml",
        blocks("how-to/testing.md", "yaml").join("---\n"),
    );
    let ran = project.run(&["test", "page.yaml", "--crash"]).await;
    assert_says(&ran, 0, &["0 failed"]);
}

#[tokio::test]
async fn a_case_catches_a_loosened_gate() {
    let (project, ..) = shop().await;
    project.write("case.yaml", LARGE_REFUND);
    assert_says(&project.run(&["test", "case.yaml"]).await, 0, &["ok  "]);

    change(&project, "> 5000", "> 50000");
    let ran = project.run(&["test", "case.yaml"]).await;
    let findings = [
        "case.yaml:13: nobody was asked for this answer",
        "case.yaml:15: what was asked differs:\n    - refund, role \"finance\"\n    + nothing was asked",
    ];
    assert_says(&ran, 1, &findings);
}

#[tokio::test]
async fn a_case_catches_a_key_that_a_model_can_vary() {
    let (project, ..) = shop().await;
    let case = LARGE_REFUND.replace(
        "people: approve",
        "people: [approve, { answer: approve, optional: true }]",
    );
    project.write("case.yaml", case);
    assert_says(&project.run(&["test", "case.yaml"]).await, 0, &[]);

    change(
        &project,
        "refund-{{ facts.order.id }}",
        "refund-{{ args.order }}",
    );
    let ran = project.run(&["test", "case.yaml"]).await;
    let second = r##"+ refund {"cents":9000,"order":"#7"}, key "refund-#7""##;
    assert_says(&ran, 1, &["case.yaml:16: what was sent differs", second]);
}

#[tokio::test]
async fn a_fact_passes_its_require_or_the_call_is_refused() {
    let (project, ..) = shop().await;
    let case = "
facts: { order: { returns: { id: '7', total: 100 } } }
user: Refund it
model: [{ call: refund, args: { order: '7', cents: 101 } }, No.]
expect: { sent: [], asked: [], said: no }
";
    project.write("case.yaml", case);
    assert_says(&project.run(&["test", "case.yaml"]).await, 0, &[]);
    project.write("case.yaml", case.replace("101", "100"));
    let ran = project.run(&["test", "case.yaml"]).await;
    assert_says(&ran, 1, &["the case has no reply for the effect refund"]);
}

#[tokio::test]
async fn the_real_model_runs_only_on_request_and_gets_a_pass_rate() {
    let (project, _, model) = shop().await;
    let (start, end) = (LARGE_REFUND.find("model:"), LARGE_REFUND.find("people:"));
    let mut unscripted = LARGE_REFUND.to_owned();
    unscripted.replace_range(start.unwrap()..end.unwrap(), "");
    project.write("case.yaml", unscripted);
    let ran = project.run(&["test", "case.yaml"]).await;
    assert_says(&ran, 1, &["no reply for the model"]);
    assert!(model.seen("").is_empty());

    let repeat = ["test", "case.yaml", "--repeat", "3", "--pass-rate", "60%"];
    let ran = project.run(&repeat).await;
    assert_says(&ran, 0, &["3 of 3 runs passed", "9,900 tokens"]);

    change(&project, "Refund 9000", "Refund 8000");
    let ran = project.run(&repeat).await;
    assert_says(
        &ran,
        1,
        &["0 of 3 runs passed", "args.cents is 8000, not 9000"],
    );
}

#[tokio::test]
async fn junit_xml_keeps_text_as_text() {
    let (project, ..) = shop().await;
    let odd = "name: \"<b>&\\\"\\e[2J\"\nuser: Hi\nmodel: \"]]>\\0\"\nexpect: { said: bye }\n";
    project.write("case.yaml", format!("{LARGE_REFUND}---\n{odd}"));
    let ran = project
        .run(&["test", "case.yaml", "--junit", "out.xml"])
        .await;
    assert_says(&ran, 1, &["2 cases: 1 passed, 1 failed."]);
    let xml = std::fs::read_to_string(project.path("out.xml")).unwrap();
    for part in [
        r#"<testsuite name="case.yaml" tests="2" failures="1""#,
        r#"<testcase name="&lt;b&gt;&amp;&quot;\u001b[2J""#,
        r#"<failure message="case.yaml:23: this was not said:">"#,
        "]]&gt;",
    ] {
        assert!(xml.contains(part), "{part} in {xml}");
    }
    assert!(!(xml + &ran.stdout).contains(['\x1b', '\0']));
}

#[tokio::test]
async fn a_case_as_people_type_it_gives_the_same_result() {
    let (project, ..) = shop().await;
    let units = LARGE_REFUND.encode_utf16().flat_map(u16::to_le_bytes);
    let utf16: Vec<u8> = [0xff, 0xfe].into_iter().chain(units).collect();
    for bytes in [
        LARGE_REFUND.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{LARGE_REFUND}").into_bytes(),
        format!("---\n{LARGE_REFUND}---\n").into_bytes(),
        LARGE_REFUND.replace('\n', "  \n").into_bytes(),
        LARGE_REFUND.replace("approve", "Approve").into_bytes(),
        LARGE_REFUND
            .replace("9000 } }\n    -", "9000.0, order: 7 } }\n    -")
            .into_bytes(),
        utf16,
    ] {
        project.write("case.yaml", bytes);
        assert_says(&project.run(&["test", "case.yaml"]).await, 0, &["1 passed"]);
    }
}

#[tokio::test]
async fn a_slip_in_a_case_names_its_line() {
    let (project, ..) = shop().await;
    for (old, new, code, message) in [
        ("expect:", "expects:", 2, ":14: there is no key \"expects\""),
        (
            "Refund 7 please",
            "Refund #7",
            2,
            ":8: ` #` starts a comment",
        ),
        ("Refund 7 please", "Note: refund 7", 2, ":8: "),
        (
            "Refund 7 please",
            "“Refund 7”",
            2,
            ":8: these quotes are curly",
        ),
        (
            "people: approve",
            "people: yes",
            2,
            ":13: write approve, reject",
        ),
        ("people: approve", "people:", 2, ":13: this is empty"),
        ("people: approve", "user: again", 2, ":13: "),
        (
            "cents: 9000 } }\n    -",
            "cents:9000 } }\n    -",
            2,
            ":17: put a space",
        ),
        ("name: A", "name:\u{a0}A", 2, ":1: this line has a no-break"),
        (
            "    - mail",
            "    - mail\n  said: []",
            2,
            ":19: an empty list",
        ),
        ("  asked", "\tasked", 2, ":15: "),
        (
            "{ returns: null }",
            "{ id: 1 }",
            2,
            ":5: there is no key \"id\"",
        ),
        (
            "    - mail",
            "    - mail\n  not_sent: refnud",
            1,
            ":19: there is no tool named",
        ),
        (
            "    - mail",
            "    - mail\n  not_sent: lookup",
            1,
            ":19: \"lookup\" sends nothing",
        ),
        (
            "    - mail",
            "    - mail\n  not_sent: { tool: refund, args: { cent: 9000 } }",
            1,
            ":19: \"refund\" has no argument \"cent\"",
        ),
        (
            "order: \"#7\"",
            "order: [7]",
            1,
            ":10: \"The call did not run",
        ),
    ] {
        project.write("case.yaml", LARGE_REFUND.replace(old, new));
        let ran = project.run(&["test", "case.yaml"]).await;
        assert_says(&ran, code, &[&format!("case.yaml{message}")]);
    }
    project.write("case.yaml", "user: Hi\n");
    assert_says(
        &project.run(&["test", "case.yaml"]).await,
        2,
        &["checks nothing"],
    );
    project.write("case.yaml", "# later\n");
    assert_says(
        &project.run(&["test", "case.yaml"]).await,
        2,
        &["has no case"],
    );
}
