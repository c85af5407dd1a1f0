//! Config files as people save them, and the mistakes in them.

use crate::harness::*;

const SAMPLE: &str = r#"store = "sqlite://données/la base.db"

[models.main]
api = "openai-chat"
name = "mock"
base_url = "${MODEL_URL}"

[agents.main]
model = "main"
prompt = "mes invites/reçu.yaml"
tools = ["charge"]

[tools.charge]
kind = "effect"
description = """
Débite la carte.
Une fois."""
parameters = { type = "object", properties = { order = { type = "string" } }, required = ["order"] }
key = "charge-{{ args.order }}"
timeout = "20s"

[tools.charge.facts.order]
request = { method = "GET", url = "https://shop.example/orders/{{ args.order }}" }
require = "body.customer == user"

[tools.charge.request]
method = "POST"
url = "https://bank.example/charges"
json = { cents = "{{ facts.order.total }}", reference = "{{ idempotency_key }}" }

[tools.charge.approval]
role = "finance"
quorum = 2
message = """
Charge
{{ args.order | upper }}?"""

[tools.charge.recovery]
resend_within = "23h"
"#;

async fn sample(prompt: impl AsRef<[u8]>) -> Project {
    let project = Project::empty().await;
    for folder in ["données", "mes invites"] {
        std::fs::create_dir(project.path(folder)).unwrap();
    }
    project.write("mes invites/reçu.yaml", prompt);
    project
}

#[tokio::test]
async fn files_work_as_people_save_them() {
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let project = sample(windows("system: |\n  Aidez {{ user }}.\n  Soyez précis.\n")).await;
    let utf16: Vec<u8> = windows(SAMPLE)
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (index, bytes) in [SAMPLE.into(), windows(SAMPLE).into_bytes(), utf16]
        .into_iter()
        .enumerate()
    {
        project.write("onceward.toml", bytes);
        project.listen("dev").await.start("Hi").await;
        let request = project.model.seen("")[index].json();
        assert_eq!(
            request["messages"][0]["content"].as_str().unwrap().trim(),
            "Aidez local.\nSoyez précis."
        );
        assert_eq!(
            request["tools"][0]["function"]["description"],
            "Débite la carte.\nUne fois."
        );
    }
}

#[tokio::test]
async fn paths_start_at_the_file() {
    let project = sample("system: Hi").await;
    project.write("ma config.toml", SAMPLE);
    let mut command = project.command(&["check", "--config", "../ma config.toml"]);
    let output = command
        .current_dir(project.path("mes invites"))
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(project.path("données/la base.db").exists());
}

#[tokio::test]
async fn each_mistake_names_its_line_and_its_fix() {
    let project = sample("system: Hi").await;
    // Otherwise a mistake that is found after the store is opened follows the warning of a new store.
    project.write("onceward.toml", SAMPLE);
    assert_eq!(project.run(&["migrate"]).await.code, 0);
    let mistakes = [
        ("store =", "stor =", 1, "Did you mean `store`?"),
        ("sqlite://données", "mysql://données", 1, "sqlite://FILE"),
        (
            "openai-chat",
            "openai-caht",
            4,
            "Did you mean `openai-chat`?",
        ),
        ("\"mock\"", "“mock”", 5, "curly quotes"),
        ("name = ", "name\u{a0}= ", 5, "no-break"),
        ("MODEL_URL", "NO_SUCH_URL", 6, "NO_SUCH_URL is not set"),
        (
            "model = \"main\"",
            "model = \"mian\"",
            9,
            "Did you mean `main`?",
        ),
        ("reçu.yaml", "recu.yaml", 10, "there is no file"),
        (
            "[\"charge\"]",
            "[\n\"chrage\"]",
            12,
            "Did you mean `charge`?",
        ),
        (
            "[\"charge\"]",
            "[\"bank.pay\"]",
            11,
            "there is no [mcp.bank]",
        ),
        ("kind = \"effect\"\n", "", 13, "`kind` is missing"),
        (
            "\"effect\"",
            "\"repeatable\"",
            19,
            "only an effect has this key",
        ),
        ("[\"order\"]", "[\"ordre\"]", 18, "Did you mean `order`?"),
        ("\"string\"", "\"text\"", 18, "not a JSON Schema"),
        (
            "charge-{{ args.order }}",
            "{{ args.order_id }}",
            19,
            "`args.order_id` is not declared",
        ),
        (
            "charge-{{ args.order }}",
            "{{ args['id'] }}",
            19,
            "`args.id` is not declared",
        ),
        (
            "charge-{{ args.order }}",
            "{{ args.order",
            19,
            "syntax error",
        ),
        (
            "charge-{{ args.order }}",
            "{{ idempotency_key }}",
            19,
            "is known only",
        ),
        (
            "charge-{{ args.order }}",
            "{{ args.id[:8] }}",
            19,
            "`args.id` is not declared",
        ),
        ("\"20s\"", "20", 20, "with a unit"),
        (
            "timeout = \"20s\"",
            "then = ['mail']",
            20,
            "there is no [tools.mail]",
        ),
        ("timeout = \"20s\"", "key = 'again'", 20, "duplicate key"),
        (
            "shop.example/orders/",
            "shop.example",
            23,
            "cannot choose the host",
        ),
        ("== user", "== usr", 24, "Did you mean `user`?"),
        (
            "\"body.customer == user\"",
            "\"{{ body.paid }}\"",
            24,
            "Leave out the {{ }}",
        ),
        (
            "https://bank.example",
            "bank.example",
            28,
            "starts with https://",
        ),
        (
            "facts.order.total",
            "facts.ordre.total",
            29,
            "Did you mean `order`?",
        ),
        (
            "{{ idempotency_key }}",
            "{{ idempotency_key | upper }}",
            29,
            "must stand alone",
        ),
        (
            "{{ idempotency_key }}",
            "{{ idempotency_key[:8] }}",
            29,
            "must stand alone",
        ),
        (
            "{{ idempotency_key }}",
            "{{ '${MODEL_URL}' }}",
            29,
            "would be stored",
        ),
        (
            "role = \"finance\"",
            "roles = [\"finance\"]",
            32,
            "Did you mean `role`?",
        ),
        ("role = \"finance\"", "", 33, "needs a `role`"),
        (
            "quorum = 2",
            "editable = ['cents']",
            33,
            "`cents` is not declared",
        ),
        ("| upper", "| uper", 36, "no filter or test `uper`"),
        (
            "args.order | upper",
            "args.total",
            36,
            "`args.total` is not declared",
        ),
        ("\"23h\"", "\"10s\"", 39, "longer than the tool's `timeout`"),
        ("resend_within", "settle", 39, "needs a look-up"),
        (
            "\"23h\"",
            "\"23h\"\n[limits]\nbody_bytes = 0",
            41,
            "above 0",
        ),
        (
            "\"23h\"",
            "\"23h\"\n[auth.tokens]\nuser = 'a'",
            40,
            "write [[auth.tokens]]",
        ),
        (
            "\"23h\"",
            "\"23h\"\n[server]\ndefault_agent = 'mine'",
            41,
            "there is no agent",
        ),
        (
            "\"23h\"",
            "\"23h\"\n[server]\ncors = ['https://shop.example/']",
            41,
            "write the CORS origin",
        ),
        (
            "\"23h\"",
            "\"23h\"\n[[notify]]\nurl = 'nowhere'\nsecret = 'x'",
            40,
            "notify: ",
        ),
    ];
    for (right, wrong, line, fix) in mistakes {
        assert!(SAMPLE.contains(right), "{right}");
        project.write(
            "onceward.toml",
            SAMPLE.replacen(right, wrong, 1).replace('\n', "\r\n"),
        );
        let ran = project.run(&["check"]).await;
        let is_named = ran
            .stderr
            .starts_with(&format!("error: onceward.toml:{line}: "))
            && ran.stderr.contains(fix);
        assert!(ran.code == 2 && is_named, "{wrong}: {ran:?}");
    }
}

#[tokio::test]
async fn a_wrong_encoding_or_prompt_names_its_line() {
    let project = sample("system: |\n  Hi\n  {{ customer }}").await;
    project.write("onceward.toml", SAMPLE);
    assert!(
        project
            .run(&["check"])
            .await
            .stderr
            .contains("reçu.yaml:3: the template reads `customer`")
    );
    project.write("onceward.toml", b"store = 'memory:'\n# caf\xe9\n");
    assert!(
        project
            .run(&["check"])
            .await
            .stderr
            .contains("onceward.toml:2: this line is not UTF-8")
    );
}
