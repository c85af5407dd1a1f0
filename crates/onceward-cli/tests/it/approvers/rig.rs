//! A server with both channels, and what people do on them.

use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::actions::submit;
use crate::harness::{Answer, Mock, OPERATOR, Project, Served, client, eventually, token};

const SCRIPT: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/it/approvers/services.py"
);
const NEW_CERTIFICATE: &str = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
    -keyout key.pem -out cert.pem -subj /CN=mail \
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
pub(super) const SIGNING_SECRET: &str = "signing-secret-for-tests";
pub(super) const MAIL_LOGIN: &str = "approvals%40shop.example:p%2Fss%20word";
/// Nothing calls it: a test puts the server's own address in its place.
const PUBLIC_URL: &str = "http://approvals.example";

pub(super) const FIRST: &str = "U01";
pub(super) const SECOND: &str = "U02";
pub(super) const FIRST_MAIL: &str = "first@shop.example";
pub(super) const SECOND_MAIL: &str = "second@shop.example";

/// The owner of every action has the gate's role too. `GATE` stands for more of the gate.
const TABLES: &str = r#"
    [server]
    public_url = "http://approvals.example"

    [slack]
    bot_token = "${SLACK_BOT_TOKEN}"
    signing_secret = "${SLACK_SIGNING_SECRET}"
    channels = { finance = "C0123", operator = "C0456" }
    api_url = "${SLACK_URL}"

    [email]
    smtp = "${SMTP_URL}"
    from = "Approvals <approvals@shop.example>"

    [[people]]
    user = "finance-1"
    name = "First desk"
    roles = ["finance"]
    slack = "U01"
    email = "first@shop.example"

    [[people]]
    user = "finance-2"
    name = "Second desk"
    roles = ["finance"]
    slack = "U02"
    email = "second@shop.example"

    [[people]]
    user = "customer-1"
    roles = ["finance"]
    slack = "U03"
    email = "owner@shop.example"

    [[people]]
    user = "operator-1"
    roles = ["operator"]
    slack = "U04"
    email = "operator@shop.example"

    [actions]
    tools = ["refund"]

    [tools.refund]
    kind = "effect"
    description = "Refund an order."
    parameters = { type = "object", properties = { order = { type = "string" }, cents = { type = "integer" }, why = { type = "string" } } }
    key = "refund-{{ args.order }}"
    facts.order.request = { method = "GET", url = "${BANK_URL}/orders/{{ args.order }}" }
    request = { method = "POST", url = "${BANK_URL}/refunds/{{ args.order }}", json = { payee = "{{ facts.order.payee }}" } }
    approval = { role = "finance" GATE }
    budget = [{ name = "daily", amount = "args.cents", limit = 1_000_000 }]
    then = ["thank"]

    [tools.thank]
    kind = "effect"
    request = { method = "POST", url = "${BANK_URL}/thanks" }
"#;

/// The project, with the services of `services.py` and a bank.
pub(super) struct Rig {
    pub(super) project: Project,
    pub(super) bank: Mock,
    pub(super) smtp_host: String,
    url: String,
    _services: Child,
}

/// The payee of the order `moving` changes after its first read, and the refund of `lost` gets no reply.
fn bank(target: &str, repeats: usize) -> Answer {
    match target {
        "/orders/moving" if repeats > 0 => Answer::json(200, json!({"payee": "account-2"})),
        "/refunds/lost" => Answer::DROP,
        _ => Answer::json(200, json!({"payee": "account-1"})),
    }
}

impl Rig {
    pub(super) async fn new(gate: &str) -> Self {
        Self::with_tls(gate, "starttls").await
    }

    pub(super) async fn with_tls(gate: &str, tls: &str) -> Self {
        let project = Project::new(&TABLES.replace("GATE", gate)).await;
        let made = Command::new("openssl")
            .args(NEW_CERTIFICATE.split_whitespace())
            .current_dir(project.path(""))
            .output();
        assert!(made.await.unwrap().status.success());
        let (services, url) = project.python_service(SCRIPT, tls).await;
        let bank = Mock::start(|seen| bank(&seen.target, seen.repeats)).await;
        let state = post(&format!("{url}/control"), json!({})).await;
        let smtp_host = format!("127.0.0.1:{}", state["smtp_port"]);
        let smtp_url = format!("smtp://{MAIL_LOGIN}@{smtp_host}?tls=required");
        let project = project
            .variable("SSL_CERT_FILE", "cert.pem")
            .variable("BANK_URL", &bank.url)
            .variable("SLACK_URL", &format!("{url}/api"))
            .variable("SLACK_BOT_TOKEN", "xoxb-for-tests")
            .variable("SLACK_SIGNING_SECRET", SIGNING_SECRET)
            .variable("SMTP_URL", &smtp_url);
        Self {
            project,
            bank,
            smtp_host,
            url,
            _services: services,
        }
    }

    /// Changes the text of the config file.
    pub(super) fn reconfigure(&self, old: &str, new: &str) {
        let config = std::fs::read_to_string(self.project.path("onceward.toml")).unwrap();
        assert!(config.contains(old), "{old}");
        self.project
            .write("onceward.toml", config.replace(old, new));
    }

    /// Sets how the services behave, and gives all that they have seen.
    pub(super) async fn control(&self, modes: Value) -> Value {
        let state = post(&format!("{}/control", self.url), modes).await;
        assert_eq!(state["invalid"], json!([]), "slack-sdk refused a block");
        state
    }

    pub(super) async fn all(&self, list: &str) -> Vec<Value> {
        self.control(json!({})).await[list]
            .as_array()
            .unwrap()
            .clone()
    }

    /// The latest item of a list whose JSON has all of these words, once there is one.
    pub(super) async fn wait_for(&self, list: &str, words: &[&str]) -> Value {
        let probe = async || {
            let mut items = self.all(list).await.into_iter();
            items.rfind(|item| words.iter().all(|word| item.to_string().contains(word)))
        };
        eventually(&format!("{list} with {words:?}"), probe).await
    }

    pub(super) async fn card(&self, words: &[&str]) -> Value {
        self.wait_for("messages", words).await
    }

    pub(super) fn refunds(&self) -> usize {
        self.bank.seen("POST /refunds").len()
    }

    pub(super) async fn sign(&self, payload: &Value, secret: &str, age: i64) -> Value {
        let asked = json!({"payload": payload, "secret": secret, "age": age});
        post(&format!("{}/control/sign", self.url), asked).await
    }

    /// Sends an interaction as Slack does, and gives the body of the reply.
    pub(super) async fn interact(&self, served: &Served, payload: &Value) -> String {
        let signed = self.sign(payload, SIGNING_SECRET, 0).await;
        let (status, body) = deliver(served, &signed).await;
        assert_eq!(status, 200, "{body}");
        body
    }

    /// The mailed link to a request, on this server.
    pub(super) async fn link(&self, served: &Served, to: &str, request: &str) -> String {
        let mail = self.wait_for("mails", &[to, request]).await;
        let mut links = links_in(&mail, served).into_iter();
        links.find(|link| link.contains(request)).unwrap()
    }
}

pub(super) fn links_in(mail: &Value, served: &Served) -> Vec<String> {
    let lines = mail["text"].as_str().unwrap().lines();
    let paths = lines.filter_map(|line| line.strip_prefix(PUBLIC_URL));
    paths.map(|path| format!("{}{path}", served.url)).collect()
}

async fn post(url: &str, body: Value) -> Value {
    let reply = client().post(url).body(body.to_string()).send().await;
    serde_json::from_str(&reply.unwrap().text().await.unwrap()).unwrap()
}

pub(super) async fn deliver(served: &Served, signed: &Value) -> (u16, String) {
    let field = |name: &str| signed[name].as_str().unwrap().to_owned();
    let request = client()
        .post(format!("{}/slack/interactions", served.url))
        .header("content-type", "application/x-www-form-urlencoded")
        .header("x-slack-request-timestamp", field("timestamp"))
        .header("x-slack-signature", field("signature"));
    let reply = request.body(field("body")).send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

pub(super) fn button(card: &Value, action: &str) -> Option<Value> {
    let blocks = card["blocks"].as_array().unwrap().iter();
    let mut elements = blocks
        .filter_map(|block| block["elements"].as_array())
        .flatten();
    elements
        .find(|element| element["action_id"] == action)
        .cloned()
}

/// What Slack sends when a member presses one of a card's buttons.
pub(super) fn press(member: &str, card: &Value, action: &str) -> Value {
    json!({
        "type": "block_actions",
        "user": {"id": member, "team_id": "T01"},
        "trigger_id": "12466734323.1395872398",
        "container": {"type": "message", "message_ts": card["ts"], "channel_id": card["channel"]},
        "channel": {"id": card["channel"]},
        "actions": [button(card, action).unwrap_or_else(|| panic!("no {action} in {card}"))],
    })
}

/// Submits a refund, and gives the id of its request.
pub(super) async fn ask(served: &Served, order: &str) -> String {
    ask_with(served, json!({"order": order, "cents": 5900})).await
}

pub(super) async fn ask_with(served: &Served, args: Value) -> String {
    let action = submit(served, &json!({"tool": "refund", "args": args})).await;
    let id = action["requests"][0]["id"].as_str();
    id.unwrap_or_else(|| panic!("no request: {action}"))
        .to_owned()
}

pub(super) async fn read_request(served: &Served, id: &str) -> Value {
    let path = format!("/requests/{id}");
    served.call(OPERATOR, Method::GET, &path, None).await
}

pub(super) async fn voters(served: &Served, id: &str) -> Vec<String> {
    let request = read_request(served, id).await;
    let votes = request["votes"].as_array().unwrap().iter();
    votes
        .map(|vote| vote["user"].as_str().unwrap().to_owned())
        .collect()
}

pub(super) async fn answer(served: &Served, user: &str, id: &str, answer: Value) {
    let path = format!("/requests/{id}/answer");
    let body = json!({"answer": answer});
    served.call(user, Method::POST, &path, Some(body)).await;
}

/// A page with forms, as a browser with no script has it.
pub(super) struct Page {
    pub(super) status: u16,
    pub(super) html: String,
    cookie: String,
    bearer: Option<String>,
}

impl Page {
    pub(super) async fn open(url: &str, user: Option<&str>) -> Self {
        let bearer = user.map(token);
        let mut request = client().get(url);
        if let Some(bearer) = &bearer {
            request = request.bearer_auth(bearer);
        }
        let reply = request.send().await.unwrap();
        let cookie = reply.headers()["set-cookie"].to_str().unwrap();
        Self {
            cookie: cookie.split(';').next().unwrap().to_owned(),
            status: reply.status().as_u16(),
            html: reply.text().await.unwrap(),
            bearer,
        }
    }

    /// Posts these fields with the page's token, and gives the status.
    pub(super) async fn post(&self, url: &str, fields: &str) -> u16 {
        let (_, rest) = self.html.split_once(r#"name="csrf" value=""#).unwrap();
        let (csrf, _) = rest.split_once('"').unwrap();
        let mut request = client().post(url).header("cookie", &self.cookie);
        if let Some(bearer) = &self.bearer {
            request = request.bearer_auth(bearer);
        }
        let reply = request.body(format!("csrf={csrf}&{fields}")).send().await;
        reply.unwrap().status().as_u16()
    }
}
