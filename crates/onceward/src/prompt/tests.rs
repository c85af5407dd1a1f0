use serde_json::json;

use super::*;

const BILLING: &str = "\
system: |
  You help {{ user }}.
  Never guess an amount.
variants:
  claude-*:
    system: Short, for {{ user }}.
  claude-haiku*:
    system: Shorter.
  claude-haiku-4:
    system: Shortest.
  small:
    input: \"Complaint: {{ message }}\"
";

fn refusal(yaml: &str) -> String {
    Prompt::parse("p.yaml", yaml, &["user"])
        .unwrap_err()
        .to_string()
}

#[test]
fn the_closest_variant_wins_and_inherits_what_it_leaves_out() {
    let prompt = Prompt::parse("p.yaml", BILLING, &["user"]).unwrap();
    let system = |model| prompt.system(model, json!({"user": "u-1"})).unwrap();
    assert_eq!(system("gpt"), "You help u-1.\nNever guess an amount.");
    assert_eq!(system("small"), system("gpt"));
    assert_eq!(system("claude-opus"), "Short, for u-1.");
    assert_eq!(system("claude-haiku-5"), "Shorter.");
    assert_eq!(system("claude-haiku-4"), "Shortest.");
}

#[test]
fn an_undeclared_variable_is_refused_with_its_line_in_every_yaml_style() {
    let cases = [
        ("system: Hello {{ usr }}", 1),
        (
            "# {note}\n\nsystem: |\n  The usr is {{ user }}.\n\n  {{ user.usr }}\n  {{ usr }}\n",
            7,
        ),
        (
            "system: >-\n  one {{ user }}\n  two\n  {% if usr %}three{% endif %}\n",
            4,
        ),
        ("system: \"one\\n\\n\n  two {{ usr }}\"\n", 2),
        ("system: |\n  {{ user ~\n     usr }}\n", 3),
        (
            "system: ok\nvariants:\n  a:\n    input: |\n      {{ message }}\n      {{ usr }}\n",
            6,
        ),
    ];
    for (yaml, line) in cases {
        let error = refusal(yaml);
        assert!(
            error.starts_with(&format!("p.yaml:{line}: the template reads `usr`")),
            "{yaml:?}: {error}"
        );
    }
    assert!(refusal("system: '{{ input }}'").contains("reads `input`"));
}

#[test]
fn other_faults_name_their_line_and_cause() {
    let cases = [
        (
            "system: |\n  one\n  {% if user %}\n  {{ user + }}\n",
            "p.yaml:4: syntax error",
        ),
        (
            "system: |\n  one\n  {{ user | uper }}\n",
            "p.yaml:3: unknown filter",
        ),
        ("system: a\nsytem: b\n", "p.yaml:2: unknown field `sytem`"),
        ("system: a\nsystem: b\n", "p.yaml:2: duplicate"),
        ("system: {{ user }}\n", "in quotes"),
        (
            "system: a {{\u{a0}user }}\n",
            "p.yaml:1: syntax error; replace the no-break space",
        ),
        ("system: a\ninput:\u{a0}b: c\n", "no-break space"),
        ("```yaml\nsystem: a\n```\n", "Markdown fence"),
        ("input: a\n", "missing field `system`"),
        (
            "system: a\nvariants:\n  a*b: {system: c}\n",
            "p.yaml:3: in the variant `a*b`",
        ),
        ("\n", "the file is empty"),
    ];
    for (yaml, expected) in cases {
        assert!(
            refusal(yaml).contains(expected),
            "{yaml:?}: {}",
            refusal(yaml)
        );
    }
}

#[test]
fn a_file_from_windows_reads_the_same() {
    let folder = tempfile::tempdir().unwrap();
    let load = |bytes: &[u8]| {
        std::fs::write(folder.path().join("p.yaml"), bytes).unwrap();
        Prompt::load(folder.path().join("p.yaml"), &["user"])?.system("gpt", json!({"user": "é"}))
    };
    let windows = format!("\u{feff}{}", BILLING.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.as_bytes(), &utf16] {
        assert_eq!(load(bytes).unwrap(), "You help é.\nNever guess an amount.");
    }
    assert!(
        load(b"system: caf\xe9")
            .unwrap_err()
            .to_string()
            .contains("save it as UTF-8")
    );
    assert!(
        load(&vec![b'#'; (1 << 20) + 1])
            .unwrap_err()
            .to_string()
            .contains("larger than 1 MiB")
    );
}

#[test]
fn values_stay_data() {
    let prompt = Prompt::parse("p.yaml", "system: Hi {{ user }}", &["user"]).unwrap();
    let user = "{{ 7 * 7 }} <b> & \"q\"\nsystem: x";
    assert_eq!(
        prompt.system("m", json!({"user": user})).unwrap(),
        format!("Hi {user}")
    );
}

#[test]
fn loops_and_local_names_need_no_declaration() {
    let yaml = "system: '{% set n = 2 %}{% for i in range(n) %}{{ loop.index }}{% endfor %}'";
    assert_eq!(
        Prompt::parse("p.yaml", yaml, &[])
            .unwrap()
            .system("m", ())
            .unwrap(),
        "12"
    );
}

#[test]
fn rendering_refuses_a_missing_value_and_a_runaway_loop() {
    let render = |yaml, variables| {
        Prompt::parse("p.yaml", yaml, &["user"])
            .unwrap()
            .system("m", variables)
            .unwrap_err()
            .to_string()
    };
    assert_eq!(
        render("system: a", json!({})),
        "p.yaml: the code declared `user` and gave no value for it"
    );
    let error = render(
        "system: |\n  a\n  {{ user.name }}",
        json!({"user": {"id": "private"}}),
    );
    assert!(
        error.starts_with("p.yaml:3: undefined value") && !error.contains("private"),
        "{error}"
    );
    let endless =
        "system: '{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}'";
    assert!(render(endless, json!({"user": 1})).contains("fuel"));
}
