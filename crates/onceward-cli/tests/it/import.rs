//! `onceward import openapi`.

use serde_json::{Value, json};

use crate::actions::submit;
use crate::harness::{Answer, Mock, OWNER, Project, Ran, eventually};

const SHOP: &str = r##"
openapi: 3.0.3
info: { title: "Shop API\n[evil]" }
servers: [{ url: "https://{region}.shop.example/v1/", variables: { region: { default: eu } } }]
security: [{ key: [] }]
paths:
  /orders/{order-id}:
    parameters: [{ name: order-id, in: path, required: true, schema: { type: string } }]
    get:
      operationId: getOrder
      tags: [orders]
      description: "Costs ${PRICE} {{ 1 }} \"\u007f"
      parameters:
        - { name: fields, in: query, explode: false, schema: { type: array, items: { enum: [id, NO] } } }
        - { name: limit, in: query, schema: { type: integer, default: 10, minimum: 0, exclusiveMinimum: true } }
      responses: { 200: { description: The order } }
  /refunds:
    post:
      operationId: createRefund
      parameters: [{ name: Idempotency-Key, in: header, required: true, schema: { type: string } }]
      requestBody:
        content: { application/json: { schema: { $ref: "#/components/schemas/Refund" } } }
  /loop:
    post:
      requestBody: { $ref: "#/components/requestBodies/Loop" }
components:
  securitySchemes: { key: { type: apiKey, in: header, name: X-Api-Key } }
  requestBodies: { Loop: { $ref: "#/components/requestBodies/Loop" } }
  schemas:
    Refund:
      allOf:
        - { required: [id, cents], properties: { id: { readOnly: true }, cents: { type: integer } } }
        - properties: { parent: { $ref: "#/components/schemas/Refund" }, note: { type: string, nullable: true } }
"##;

async fn import(project: &Project, words: &str) -> Ran {
    let words: Vec<&str> = ["import", "openapi"]
        .into_iter()
        .chain(words.split(' '))
        .collect();
    project.run(&words).await
}

async fn checked(project: &Project, config: &str) -> String {
    project.write("onceward.toml", config);
    let ran = project.run(&["check", "--offline"]).await;
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.stdout
}

#[tokio::test]
async fn imported_tools_call_their_api_and_promise_nothing() {
    let shop = Mock::start(|_| Answer::json(200, json!({}))).await;
    let project = Project::empty()
        .await
        .variable("SHOP_URL", &shop.url)
        .variable("SHOP_KEY", "k-1");
    project.write("shop.yaml", SHOP);
    let ran = import(&project, "shop.yaml").await;
    assert!(
        ran.stderr.contains("POST /loop is left out") && ran.stderr.contains("circle"),
        "{ran:?}"
    );
    for words in [
        "https://eu.shop.example/v1",
        "contains itself",
        "# key = ",
        "# recovery.resend_within",
    ] {
        assert!(ran.stdout.contains(words), "{words}: {}", ran.stdout);
    }
    let report = checked(&project, &ran.stdout).await;
    assert!(report.contains("get_order: repeatable"), "{report}");
    assert!(
        report.contains("create_refund: effect, with approval"),
        "{report}"
    );
    assert!(!report.contains("unattended"), "{report}");

    project.configure(&ran.stdout);
    let served = project.serve().await;
    let read = json!({"tool": "get_order", "args": {"order_id": "a/b", "fields": ["id", "NO"]}});
    assert_eq!(submit(&served, &read).await["state"], "done");
    let seen = &shop.seen("GET")[0];
    assert_eq!(seen.target, "/orders/a%2Fb?fields=id%2CNO");
    assert_eq!(seen.headers["x-api-key"], "k-1");

    let args = json!({"cents": 5, "parent": {"cents": 1}});
    let waiting = submit(&served, &json!({"tool": "create_refund", "args": args})).await;
    assert!(shop.seen("POST").is_empty());
    served.approve(OWNER, &waiting).await;
    let sent = eventually("it is sent", async || shop.seen("POST").pop()).await;
    assert_eq!(sent.json(), args);
    assert_eq!(sent.headers["idempotency-key"].len(), 36);
}

#[tokio::test]
async fn operations_are_chosen_and_each_mistake_is_named() {
    let project = Project::empty().await;
    project.write("shop.yaml", SHOP);
    project.write("broken.json", "{\"openapi\": ");
    project.write("other.yaml", "name: no API");
    let huge = std::fs::File::create(project.path("huge.json")).unwrap();
    huge.set_len(1 << 30).unwrap();
    let mut aliases = "openapi: 3.0.0\na0: &a0 [x, x]\n".to_owned();
    for level in 1..40 {
        aliases += &format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
    }
    project.write("aliases.yaml", aliases);
    for (words, code, said) in [
        (
            "shop.yaml --list --tag orders",
            0,
            "get_order\tGET /orders/{order-id}\torders\n",
        ),
        (
            "shop.yaml --operation createRefund -o out.toml",
            0,
            "wrote out.toml",
        ),
        ("shop.yaml -o out.toml", 1, "exists already"),
        (
            "shop.yaml --operation getOrdr",
            2,
            "Did you mean `getOrder`?",
        ),
        ("shop.yaml --operation post_loop", 1, "goes in a circle"),
        ("shop.yaml --tag none", 2, "orders"),
        ("broken.json", 2, "not valid JSON"),
        ("other.yaml", 2, "neither OpenAPI 3 nor Swagger 2"),
        ("huge.json", 2, "at most 64 MiB"),
        ("aliases.yaml", 2, "cannot be read as YAML"),
    ] {
        let ran = import(&project, words).await;
        assert_eq!(ran.code, code, "{words}: {ran:?}");
        assert!(
            ran.stdout == said || ran.stderr.contains(said),
            "{words}: {ran:?}"
        );
    }
    let written = std::fs::read_to_string(project.path("out.toml")).unwrap();
    assert!(written.contains("create_refund") && !written.contains("get_order"));
}

#[tokio::test]
async fn swagger_2_with_references_that_multiply_gives_a_small_tool() {
    let mut definitions = json!({"d60": {"type": "string"}});
    for level in 0..60 {
        let next = json!({"$ref": format!("#/definitions/d{}", level + 1)});
        let properties: Value = (0..9)
            .map(|field| (format!("f{field}"), next.clone()))
            .collect();
        definitions[format!("d{level}")] = json!({"type": "object", "properties": properties});
    }
    let body = json!({"in": "body", "name": "body", "schema": {"$ref": "#/definitions/d0"}});
    let flow =
        json!({"type": "oauth2", "flow": "application", "tokenUrl": "https://pay.example/token"});
    let description = json!({
        "swagger": "2.0",
        "host": "pay.example",
        "securityDefinitions": {"oauth": flow},
        "security": [{"oauth": []}],
        "paths": {"/pay": {"post": {"parameters": [body]}}},
        "definitions": definitions,
    });
    let project = Project::empty().await;
    project.write("pay.json", description.to_string());
    let config = import(&project, "pay.json").await.stdout;
    assert!(
        config.len() < 20_000 && config.contains("its schema is large"),
        "{config}"
    );
    assert!(config.contains("oauth = \"api_oauth\""), "{config}");
    assert!(
        checked(&project, &config)
            .await
            .contains("post_pay: effect")
    );
}

#[tokio::test]
#[ignore = "needs npm: run scripts/test"]
async fn twilios_own_description_passes_check_from_json_and_from_yaml() {
    let modules =
        std::env::var("ONCEWARD_TEST_NODE_MODULES").expect("run this through scripts/node-tools");
    let project = Project::empty().await;
    let mut configs = Vec::new();
    for format in ["json", "yaml"] {
        let file = format!(
            "{modules}/@twilio-alpha/mcp/twilio-oai/spec/{format}/twilio_api_v2010.{format}"
        );
        let ran = project.run(&["import", "openapi", &file]).await;
        assert!(
            ran.code == 0 && !ran.stderr.contains("left out"),
            "{}",
            ran.stderr
        );
        let report = checked(&project, &ran.stdout).await;
        assert!(
            report.matches(": effect, with approval").count() > 90,
            "{report}"
        );
        assert!(report.contains("list_message: repeatable"), "{report}");
        configs.push(ran.stdout);
    }
    assert!(
        configs[0] == configs[1],
        "the two formats give different tools"
    );
}

#[tokio::test]
async fn no_limit_or_server_is_lost_in_silence() {
    let description = r##"
openapi: 3.1.0
info: { title: Shop }
servers: [{ url: "https://shop.example" }]
paths:
  /payouts:
    post:
      servers: [{ url: "https://live.shop.example" }]
      parameters:
        - { name: a, in: query, schema: { allOf: [{ $ref: "#/Cents" }, { maximum: 100 }] } }
        - { name: b, in: query, schema: { $ref: "#/Cents", maximum: 200, not: { const: 7 } } }
        - { name: X-HTTP-Method-Override, in: header, schema: { type: string } }
      requestBody:
        content:
          application/json:
            schema:
              properties: { amount: {}, full: {}, idempotency_key: {} }
              oneOf: [{ required: [amount] }, { required: [full] }]
Cents: { type: integer, maximum: 9999 }
"##;
    let project = Project::empty().await;
    project.write("shop.yaml", description);
    let config = import(&project, "shop.yaml").await.stdout;
    for words in [
        "maximum = 100",
        "maximum = 200",
        "a `not` is not checked",
        r#"required = ["full"]"#,
        "a model chooses `idempotency_key`",
        "SHOP_URL does not move it",
    ] {
        assert!(config.contains(words), "{words}: {config}");
    }
    assert!(!config.contains("9999") && !config.contains("Override"));
    checked(&project, &config).await;
}
