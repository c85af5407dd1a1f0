//! Arguments that a schema calls equal are one action.

use std::sync::Arc;

use onceward::json::Schema;
use onceward::{
    Approval, Attempt, Context, Effect, EffectError, Intent, Question, StepError, Store, Tool, tool,
};
use parking_lot::Mutex;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::desk::{catalog, catalog_on, decide, model, start, told, tool_loop};

/// Makes its key of the arguments' text, as a template does, and keeps the text that it sends.
#[derive(Clone)]
struct Refund {
    key: fn(&Value) -> String,
    sent: Arc<Mutex<Vec<String>>>,
}

impl Refund {
    fn new(key: fn(&Value) -> String) -> Self {
        Self {
            key,
            sent: Arc::default(),
        }
    }

    fn tool(&self) -> Tool {
        let schema = json!({
            "type": "object",
            "properties": {
                "order": {"type": "integer"},
                "cents": {"type": "number", "default": 500.0},
                "note": {"type": ["string", "null"], "default": null},
                "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
                "to": {"oneOf": [
                    {"required": ["card"], "properties": {"days": {"default": 0}}},
                    {"required": ["iban"], "properties": {"days": {"default": 3}}},
                ]},
            },
            "$defs": {"line": {"allOf": [{"properties": {"count": {"default": 1}}}]}},
        });
        Tool::effect(
            "refund",
            "Refund.",
            Schema::new(schema).unwrap(),
            self.clone(),
        )
    }
}

impl Effect for Refund {
    type Args = Value;
    type Output = ();

    async fn intend(&self, cx: &Context) -> Result<Intent<Value>, StepError> {
        let args: Value = cx.args()?;
        let key = (self.key)(&args);
        Ok(Intent::new(args).key(key))
    }

    async fn perform(&self, args: Value, _: &Attempt) -> Result<(), EffectError> {
        self.sent.lock().push(args.to_string());
        Ok(())
    }
}

fn by_order(args: &Value) -> String {
    format!("refund-{}", args["order"])
}

/// Writes a value in one of the ways that mean the same.
struct Speller(ChaCha8Rng);

impl Speller {
    fn below(&mut self, end: usize) -> usize {
        self.0.next_u32() as usize % end
    }

    fn number(&mut self, number: usize) -> String {
        match self.below(5) {
            0 => format!("{number}.0"),
            1 => format!("{:e}", number as f64),
            2 if number == 0 => "-0.0".to_owned(),
            2 => format!("{number}00E-2"),
            _ => number.to_string(),
        }
    }

    fn field(&mut self, name: &str, number: usize, default: Option<usize>) -> Option<String> {
        if default == Some(number) && self.below(2) == 0 {
            return None;
        }
        Some(format!("\"{name}\": {}", self.number(number)))
    }

    fn object(&mut self, fields: Vec<Option<String>>) -> String {
        let mut shuffled = Vec::new();
        for field in fields.into_iter().flatten() {
            let place = self.below(shuffled.len() + 1);
            shuffled.insert(place, field);
        }
        format!("{{{}}}", shuffled.join(", "))
    }

    fn refund(&mut self, order: usize, cents: usize, count: usize, days: usize) -> Value {
        let line = vec![
            self.field("item", order, None),
            self.field("count", count, Some(1)),
        ];
        let to = vec![
            self.field("iban", 22, None),
            self.field("days", days, Some(3)),
        ];
        let fields = vec![
            self.field("order", order, None),
            self.field("cents", cents, Some(500)),
            (self.below(2) == 0).then(|| "\"note\": null".to_owned()),
            Some(format!("\"lines\": [{}]", self.object(line))),
            Some(format!("\"to\": {}", self.object(to))),
        ];
        onceward::json::parse(&self.object(fields)).unwrap()
    }
}

#[tokio::test(start_paused = true)]
async fn arguments_that_a_schema_calls_equal_give_one_key_and_one_request() {
    for seed in 0..60 {
        let mut speller = Speller(ChaCha8Rng::seed_from_u64(seed));
        let order = [0, 1043, speller.below(1 << 30)][speller.below(3)];
        let cents = [0, 500, 5900][speller.below(3)];
        let count = 1 + speller.below(2);
        let days = [0, 3][speller.below(2)];
        let expected = json!({
            "cents": cents,
            "lines": [{"count": count, "item": order}],
            "order": order,
            "to": {"days": days, "iban": 22},
        })
        .to_string();

        let mut call = || ("refund", speller.refund(order, cents, count, days));
        let script = model(&[&[call(), call(), call()], &[call()]]);
        let refund = Refund::new(Value::to_string);
        let tool = refund.tool().approval(Approval::by("finance"));
        let mut thread = start(&catalog(tool_loop(&script, [tool])), "refund").await;

        let requests = thread.requests();
        assert_eq!(requests.len(), 1, "seed {seed}");
        assert_eq!(
            requests[0].value["args"].to_string(),
            expected,
            "seed {seed}"
        );
        assert_eq!(requests[0].value["key"], expected, "seed {seed}");
        let unchanged = call().1;
        let answer = json!({"approved": true, "args": {"order": unchanged["order"]}});
        decide(&mut thread, answer).await.unwrap();
        assert_eq!(*refund.sent.lock(), [expected], "seed {seed}");
        assert!(told(&thread)[3].contains("already done"), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_is_normalized_and_resets_no_other_argument() {
    let refund = Refund::new(by_order);
    let gate = Approval::by("finance").editable(["order", "cents", "lines"]);
    let script = model(&[&[("refund", json!({"order": 1, "cents": 70}))]]);
    let mut thread = start(
        &catalog(tool_loop(&script, [refund.tool().approval(gate)])),
        "refund",
    )
    .await;
    let edit = |args: Value| json!({"approved": true, "args": args});

    let refused = decide(&mut thread, edit(json!({"order": 1.2345678901234568e18}))).await;
    assert!(refused.unwrap_err().to_string().contains("too large"));
    decide(&mut thread, edit(json!({"order": 1043.0, "lines": [{}]})))
        .await
        .unwrap();
    assert_eq!(
        *refund.sent.lock(),
        [r#"{"cents":70,"lines":[{"count":1}],"order":1043}"#]
    );
    assert_eq!(thread.effects()[0].intent().action.key, "refund-1043");
}

#[tokio::test(start_paused = true)]
async fn a_key_that_was_stored_with_a_float_stays_taken() {
    let store = Store::memory();
    let script = model(&[&[("refund", json!({"order": 1043}))]]);
    let before = Refund::new(|args| format!("refund-{}.0", args["order"]));
    start(
        &catalog_on(&store, tool_loop(&script, [before.tool()])),
        "refund",
    )
    .await;
    assert_eq!(before.sent.lock().len(), 1);

    let now = Refund::new(by_order);
    let thread = start(
        &catalog_on(&store, tool_loop(&script, [now.tool()])),
        "refund",
    )
    .await;
    assert!(now.sent.lock().is_empty());
    assert!(told(&thread)[0].contains("already done"));
}

#[tokio::test(start_paused = true)]
async fn an_approval_that_shows_a_float_is_asked_anew_and_pays_once() {
    let store = Store::memory();
    let desk = |refund: &Refund| {
        let script = model(&[&[("refund", json!({"order": 1043}))]]);
        let tool = refund.tool().approval(Approval::by("finance"));
        catalog_on(&store, tool_loop(&script, [tool]))
    };
    let before = Refund::new(|args| format!("refund-{}.0", args["order"]));
    let first = start(&desk(&before), "refund").await.id();
    let second = start(&desk(&before), "refund").await.id();

    let now = Refund::new(by_order);
    let catalog = desk(&now);
    let yes = json!({"approved": true});
    let mut first = catalog.thread(first).await.unwrap();
    decide(&mut first, yes.clone()).await.unwrap();
    assert!(now.sent.lock().is_empty());
    assert_eq!(first.requests()[0].value["key"], "refund-1043");
    decide(&mut first, yes.clone()).await.unwrap();

    let mut second = catalog.thread(second).await.unwrap();
    decide(&mut second, yes).await.unwrap();
    assert!(told(&second)[0].contains("already done"));
    assert_eq!(now.sent.lock().len(), 1);
}

/// It declares no key.
#[derive(Clone, Default)]
struct Goodwill(Arc<Mutex<Vec<Value>>>);

impl Effect for Goodwill {
    type Args = Value;
    type Output = ();

    async fn intend(&self, cx: &Context) -> Result<Intent<Value>, StepError> {
        Ok(Intent::new(cx.args()?))
    }

    async fn perform(&self, args: Value, _: &Attempt) -> Result<(), EffectError> {
        self.0.lock().push(args);
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_sent_an_action_without_its_default_does_not_send_it_again() {
    let store = Store::memory();
    let goodwill = Goodwill::default();
    let desk = |cents: Value| {
        let schema = Schema::new(json!({"properties": {"cents": cents}})).unwrap();
        let pay = Tool::effect("pay", "Pay.", schema, goodwill.clone());
        let pause = async |cx: Context| {
            cx.interrupt::<Value>(Question::new("Go on?").by("finance"))
                .await
        };
        let pause = Tool::repeatable("pause", "Pause.", Schema::new(json!({})).unwrap(), pause);
        let script = model(&[
            &[("pay", json!({}))],
            &[("pause", json!({}))],
            &[("pay", json!({})), ("pay", json!({"cents": 1}))],
        ]);
        catalog_on(&store, tool_loop(&script, [pay, pause]))
    };
    let id = start(&desk(json!({})), "pay").await.id();

    let mut thread = desk(json!({"default": 500})).thread(id).await.unwrap();
    decide(&mut thread, json!(true)).await.unwrap();
    assert_eq!(*goodwill.0.lock(), [json!({}), json!({"cents": 1})]);
}

async fn negated(_: &Context, level: f64) -> Result<Intent<f64>, StepError> {
    Ok(Intent::new(-level))
}

/// Set a level.
#[tool(effect, key = "set-{level}-{offset}", intend = negated)]
async fn set_level(level: f64, #[from_intend] offset: f64) -> Result<f64, EffectError> {
    Ok(level + offset)
}

#[tokio::test(start_paused = true)]
async fn a_float_in_a_rust_tools_key_has_one_spelling() {
    let call = |level: Value| ("set_level", json!({"level": level}));
    let script = model(&[
        &[call(json!(-0.0))],
        &[call(json!(0))],
        &[call(json!(1.2345678901234568e18))],
    ]);
    let thread = start(&catalog(tool_loop(&script, [set_level.into()])), "set").await;
    assert_eq!(thread.effects()[0].intent().action.key, "set-0-0");
    let told = told(&thread);
    assert!(
        told[1].contains("already done") && told[2].contains("too large"),
        "{told:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn an_answer_is_normalized_before_its_tool_reads_it() {
    let ask = async |cx: Context| {
        let expects = Schema::new(json!({"properties": {"days": {"default": 3}}}))?;
        let question = Question::new("Terms?").by("finance").expects(expects);
        cx.interrupt::<Value>(question).await
    };
    let tool = Tool::repeatable("ask", "Ask.", Schema::new(json!({})).unwrap(), ask);
    let mut thread = start(
        &catalog(tool_loop(&model(&[&[("ask", json!({}))]]), [tool])),
        "ask",
    )
    .await;
    decide(&mut thread, json!({"cents": 900.0})).await.unwrap();
    assert_eq!(told(&thread), [r#"{"cents":900,"days":3}"#]);
}
